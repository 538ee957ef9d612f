# yaml-language-server: $schema=schema.json
# The least that runs. It reads, from Kafka on localhost:9092,
#   predictions: {"id": "a1", "score": 0.93}
#   labels:      {"id": "a1", "label": true}
monitors:
  model:
    predictions:
      topic: predictions
    labels:
      topic: labels
      wait: 10m           # how long after a prediction its label may come
      missing: unknown    # or `negative`, if no label within the wait means no
    thresholds: [0.5]
