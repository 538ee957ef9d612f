# Critical alerts go to the pager and all others to Slack. None goes to both.
route:
  receiver: slack
  # One fault may break several limits of a bound, in several segments: that is one notification.
  group_by: [cluster, environment, namespace, monitor, bound, file]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    # A team's alerts, by its `alert_labels`, would go first:
    # - {matchers: ['team="payments"'], receiver: payments}
    - matchers: ['severity="critical"']
      receiver: pager

receivers:
  - name: pager
    webhook_configs:
      # Put your pager's address here, or use pagerduty_configs or opsgenie_configs.
      - url: http://pager.invalid/alerts
        send_resolved: true

  - name: slack
    slack_configs:
      # The file holds the address of a Slack incoming webhook.
      - api_url_file: /etc/alertmanager/slack-url
        send_resolved: true
        # Segment values come from events, so they are kept from becoming mentions or links.
        title: >-
          {{ .Status | toUpper }}:
          {{ or .GroupLabels.monitor .GroupLabels.file "prmonitor" }} {{ .GroupLabels.bound }}
        fallback: '{{ .Status }}: {{ or .GroupLabels.monitor "prmonitor" }}'
        text: |-
          {{ range .Alerts -}}
          *{{ or .Labels.alert .Labels.alertname }}* ({{ .Status }}): {{ .Annotations.summary | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
          {{ .Annotations.description | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
          {{ with .Annotations.episode_url }}<{{ . | reReplaceAll "&" "&amp;" }}|Episode> {{ end }}{{ with .Annotations.runbook_url }}Runbook: {{ . }}{{ end }}
          {{ end }}

# These match on `alert`, which is the same whether the daemon or Prometheus sends it.
# `equal` and `group_by` must name the labels that tell your daemons apart, or a stopped feed in
# staging would hold back a page for production.
inhibit_rules:
  # While a feed is broken, the feed is the fault and not the model.
  - source_matchers: ['alert="PredictionsStopped"']
    target_matchers: ['bound!=""']
    equal: [cluster, environment, namespace, monitor]
  # The flagged share and the estimates need no labels, so they still hold.
  - source_matchers: ['alert=~"LabelsStopped|LabelsUnmatched"']
    target_matchers: ['alert=~"(Precision|Recall|FScore|AveragePrecision)(Low|High)"']
    equal: [cluster, environment, namespace, monitor]
  # Without predictions, labels soon stop too.
  - source_matchers: ['alert="PredictionsStopped"']
    target_matchers: ['alert=~"Labels.+"']
    equal: [cluster, environment, namespace, monitor]
  # An estimate is an early warning of what has now been measured.
  - source_matchers: ['alert=~"(Precision|Recall|FScore)(Low|High)"']
    target_matchers: ['alert=~"Estimated.+"']
    equal: [cluster, environment, namespace, monitor, bound, variant, class, segment, segment_value]
