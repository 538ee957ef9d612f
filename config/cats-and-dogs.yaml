# yaml-language-server: $schema=schema.json
# A model scores how likely each picture is to show a cat, and people say later what it showed.
#   predictions: {"id": 1, "score": 0.95}
#   labels:      {"id": 1, "label": "cat"}
kafka:
  brokers: localhost:9092

monitors:
  cats:
    predictions:
      topic: predictions
    labels:
      topic: labels
      positive: cat
      negative: dog
      wait: 10m
      missing: unknown
    thresholds: [0.8, 0.6, 0.4]
    bounds:
      - name: production
        threshold: 0.6
        precision: {min: 0.70}
        recall: {min: 0.60}
