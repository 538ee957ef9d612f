# yaml-language-server: $schema=schema.json
# A model with three classes. Each is counted against the rest.
#   predictions: {"id": "t1", "probabilities": [0.1, 0.7, 0.2]}
#   labels:      {"id": "t1", "queue": "outage"}
monitors:
  tickets:
    classes: [billing, outage, other]
    predictions:
      topic: ticket-predictions
      score: probabilities        # a list in the order of `classes`, or a map by class
    labels:
      topic: ticket-resolutions
      label: queue                # names a class
      wait: 2d
      missing: unknown
    thresholds:                   # or one list for every class
      billing: [0.5]
      outage: [0.2, 0.5]
      other: [0.5]
    windows: [1d]
    bounds:
      - name: catch-outages
        class: outage
        threshold: 0.2
        recall: {min: 0.95}
        severity: critical
      - name: every-class         # without `class`, each one is bounded
        threshold: 0.5
        precision: {min: 0.70}
