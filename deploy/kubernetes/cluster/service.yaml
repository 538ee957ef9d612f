apiVersion: v1
kind: Service
metadata:
  # The Prometheus Operator makes this the `job` label, which the shipped rules expect.
  name: prmonitor
  labels:
    app.kubernetes.io/name: prmonitor
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: prmonitor
  ports:
    - {name: web, port: 8990, targetPort: web}
