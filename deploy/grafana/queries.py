"""Selectors over the dashboards' variables, and the PromQL that is built on them."""

from deploy.grafana.panels import COLOURS

DAEMON = 'job=~"$job", instance=~"$instance"'
MONITOR = f'{DAEMON}, monitor="$monitor"'
# Without classes or variants the variable is empty, which matches series that have no such label.
VARIANT = f'{MONITOR}, variant="$variant"'
CLASS = f'{VARIANT}, class="$class"'
EVERY_VARIANT = f'{MONITOR}, class="$class", window="$window", view="$view"'
WINDOW = f'{VARIANT}, window="$window", view="$view"'
TABLE = f'{CLASS}, window="$window", view="$view"'
POINT = f'{TABLE}, threshold="$threshold"'
ALERT = (
    "monitor",
    "file",
    "alert",
    "severity",
    "bound",
    "variant",
    "class",
    "segment",
    "segment_value",
)
OPERATING_POINT = ("monitor", "variant", "class", "window", "threshold")


def one(name: str, where: str, *by: str, at: str = "") -> str:
    """Replicas serve the same values, so `max` leaves one series of each."""
    return f"max by ({', '.join(by)}) (prmonitor_{name}{{{where}}}{at})"


def rate(name: str, where: str, *by: str) -> str:
    return f"max by ({', '.join(by)}) (rate(prmonitor_{name}{{{where}}}[$__rate_interval]))"


def pair(prefix: str, where: str, *by: str) -> dict[str, str]:
    return {m.title(): one(f"{prefix}{m}_ratio", where, *by) for m in COLOURS}


def cells(name: str, where: str, *by: str) -> dict[str, str]:
    return {c.upper(): one(name, f'{where}, cell="{c}"', *by) for c in ("tp", "fp", "fn")}


def behind(where: str, *by: str) -> str:
    clock = f"prmonitor_clock_timestamp_seconds{{{where}}}"
    return f"max by ({', '.join(by)}) (timestamp({clock}) - {clock})"


def firing(where: str = "", at: str = "") -> str:
    """How many alerts, by monitor."""
    alerts = one("alert_firing", f'{DAEMON}, monitor!=""{where}', *ALERT, at=at)
    return f"sum by (monitor) ({alerts})"


def measured(metric: str, at: str = "") -> str:
    """From the first view that has it. The settled one may be months old."""
    views = (
        one(f"{metric}_ratio", f'{DAEMON}, view="{view}"', *OPERATING_POINT, at=at)
        for view in ("live", "projected", "settled")
    )
    return f"({' or '.join(views)})"


def shortfall(at: str = "") -> str:
    """By monitor, how far precision or recall is below its lower limit, at worst."""
    gaps = []
    for metric in COLOURS:
        where = f'{DAEMON}, metric="{metric}", side="lower"'
        limit = one("bound_ratio", where, *OPERATING_POINT, "metric", at=at)
        gaps.append(f"{limit} - ignoring (metric) group_left () {measured(metric, at)}")
    return f"max by (monitor) ({' or '.join(gaps)})"


def worst(count: int) -> str:
    """The monitors that head the overview's table at the end of the time range."""
    at = " @ end()"
    alerts, critical = firing(at=at), firing(', severity="critical"', at)
    # A shortfall lies within 1 of 0, so it only decides between equal numbers of alerts.
    terms = f"1e6 * ({critical} or 0 * {alerts})", f"10 * {alerts}"
    return f"topk({count}, {' + '.join(terms)} + ({shortfall(at)} or 0 * {alerts} - 2))"
