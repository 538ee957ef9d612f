# For the guides: deploy/prometheus/prometheus.yml with everything on this machine.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [../deploy/prometheus/rules.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["127.0.0.1:9093"]}]
scrape_configs:
  - job_name: prmonitor
    honor_labels: true
    static_configs: [{targets: ["127.0.0.1:8990"]}]
