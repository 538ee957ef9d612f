"""Selectors over the dashboards' variables, and the PromQL that is built on them."""

from deploy.grafana.panels import COLOURS

DAEMON = 'job=~"$job", instance=~"$instance"'
MONITOR = f'{DAEMON}, monitor="$monitor"'
# Without classes the variable is empty, and class="" matches series that have no such label.
CLASS = f'{MONITOR}, class="$class"'
WINDOW = f'{MONITOR}, window="$window", view="$view"'
TABLE = f'{CLASS}, window="$window", view="$view"'
POINT = f'{TABLE}, threshold="$threshold"'
ALERT = ("monitor", "alert", "severity", "bound", "class", "segment", "segment_value")


def one(name: str, where: str, *by: str) -> str:
    """Replicas serve the same values, so `max` leaves one series of each."""
    return f"max by ({', '.join(by)}) (prmonitor_{name}{{{where}}})"


def rate(name: str, where: str, *by: str) -> str:
    return f"max by ({', '.join(by)}) (rate(prmonitor_{name}{{{where}}}[$__rate_interval]))"


def pair(prefix: str, where: str, *by: str) -> dict[str, str]:
    return {m.title(): one(f"{prefix}{m}_ratio", where, *by) for m in COLOURS}


def cells(name: str, where: str, *by: str) -> dict[str, str]:
    return {c.upper(): one(name, f'{where}, cell="{c}"', *by) for c in ("tp", "fp", "fn")}


def behind(where: str, *by: str) -> str:
    clock = f"prmonitor_clock_timestamp_seconds{{{where}}}"
    return f"max by ({', '.join(by)}) (timestamp({clock}) - {clock})"
