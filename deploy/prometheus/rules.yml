groups:
  - name: prmonitor
    rules:
      # A daemon with `alertmanagers:` in its config sends its own alerts, with their diagnosis,
      # and exports a request counter. This rule speaks only for the others, so a fault pages once.
      # The look back keeps a failed scrape or a restart from resolving an alert.
      - alert: PrmonitorAlert
        expr: |
          max by (monitor, alert, bound, severity, segment, segment_value, class) (
            last_over_time(prmonitor_alert_firing[4m])
            unless on (job, instance) last_over_time(prmonitor_alertmanager_requests_total[4m])
          ) == 1
        annotations:
          summary: "{{ $labels.alert }} is firing for {{ $labels.monitor }}."
          description: The daemon's own page has the counts, the cause and any suggested threshold.

      - alert: PrmonitorDown
        expr: up{job="prmonitor"} == 0 or absent(up{job="prmonitor"})
        # Shorter than the four minutes after which the daemon's alerts lapse.
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape prmonitor.
          description: No model is being watched, and an alert that resolves now has not recovered.

      - alert: PrmonitorAlertsUndelivered
        expr: |
          sum by (job, instance) (rate(prmonitor_alertmanager_failures_total[2m])) > 0
          unless
          sum by (job, instance) (
            rate(prmonitor_alertmanager_requests_total[2m])
            - rate(prmonitor_alertmanager_failures_total[2m])
          ) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: prmonitor has alerts that no Alertmanager accepts.
          description: The daemon's page shows the alerts, and its log says why sending fails.

      - alert: PrmonitorReloadFailed
        expr: prmonitor_config_last_reload_successful == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: prmonitor refused its new config.
          description: It runs on the previous one and would not survive a restart. The log says why.
