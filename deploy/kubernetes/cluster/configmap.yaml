apiVersion: v1
kind: ConfigMap
metadata:
  name: prmonitor
  labels:
    app.kubernetes.io/name: prmonitor
data:
  config.yaml: |
    kafka:
      brokers: kafka:9092
    web:
      listen: "0.0.0.0:8990"
    cluster:
      name: prmonitor
      # Fixed for the life of the cluster. 12 divide evenly among 1, 2, 3, 4, 6 or 12 replicas.
      shards: 12
    # List every replica: Alertmanager must not be behind a load balancer.
    alertmanagers:
      - http://alertmanager-main-0.alertmanager-operated.monitoring:9093
    monitors:
      fraud:
        predictions: {topic: predictions}
        labels: {topic: labels, wait: 10m, missing: unknown}
        thresholds: [0.3, 0.5, 0.7, 0.9]
        bounds:
          - name: production
            threshold: 0.5
            precision: {min: 0.70}
            recall: {min: 0.80}
            severity: critical
