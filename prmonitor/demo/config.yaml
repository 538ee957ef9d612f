# The demo's monitor. Its times are short so that a whole incident fits into two minutes.
monitors:
  fraud:
    predictions: {topic: prmonitor-demo-predictions}
    labels: {topic: prmonitor-demo-labels, wait: 5s, missing: unknown}
    thresholds: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    windows: [1m, 5m]
    segments: [country]
    bounds:
      - name: production
        threshold: 0.5
        window: 1m
        precision: {min: 0.70}
        recall: {min: 0.80}
        severity: critical
