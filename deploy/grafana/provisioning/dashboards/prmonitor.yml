apiVersion: 1
providers:
  - name: prmonitor
    folder: prmonitor
    type: file
    options:
      path: /etc/grafana/dashboards
