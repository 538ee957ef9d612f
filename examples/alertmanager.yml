# For the guides: alerts show in Alertmanager and go nowhere. deploy/alertmanager/ has real routes.
route:
  receiver: nobody
  group_by: [monitor, bound]
receivers:
  - name: nobody
