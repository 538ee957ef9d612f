"""The identity of an alert, which is the same in Prometheus and in Alertmanager."""

from prmonitor.alerting.verdict import Alert


def alert_labels(monitor: str, alert: Alert) -> dict[str, str]:
    return {
        "monitor": monitor,
        "alert": alert.name,
        "bound": alert.bound,
        "severity": alert.severity,
        "segment": alert.segment,
        "segment_value": alert.segment_value,
        "class": alert.target,
    }
