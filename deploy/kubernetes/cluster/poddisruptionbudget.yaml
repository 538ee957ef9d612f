apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: prmonitor
  labels:
    app.kubernetes.io/name: prmonitor
spec:
  # Those that stay must hold the shards of those that go.
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: prmonitor
