"""Writes the dashboards: python -m deploy.grafana.generate"""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders.dashboard import (
    AnnotationQuery,
    Dashboard,
    DashboardLink,
    DatasourceVariable,
    QueryVariable,
    Row,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from deploy.grafana import panels, rollout
from deploy.grafana.panels import (
    COLOURS,
    RATIO,
    SOURCE,
    Panel,
    fixed,
    number,
    over_time,
    rows,
    settings,
    sorted_by,
    steps,
)
from deploy.grafana.queries import (
    ALERT,
    CLASS,
    DAEMON,
    MONITOR,
    OPERATING_POINT,
    POINT,
    TABLE,
    WINDOW,
    behind,
    cells,
    firing,
    measured,
    one,
    pair,
    rate,
    shortfall,
    worst,
)
from deploy.grafana.slow_labels import slow_labels

FOLDER = Path(__file__).with_name("dashboards")
MOST_CHARTED = 10


def variable(name: str, series: str) -> QueryVariable:
    found = QueryVariable(name).label(name.title()).datasource(SOURCE)
    found.query(f"label_values(prmonitor_{series}, {name})")
    found.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    return found.sort(model.VariableSort.ALPHABETICAL_ASC)


def ranked_variable(name: str, ranks: str) -> QueryVariable:
    """Grafana selects the first value, which is the one that this query ranks highest."""
    found = variable(name, "").query(f"query_result(sort_desc({ranks}))")
    return found.regex(f'/{name}="([^"]+)"/').sort(model.VariableSort.DISABLED)


def bounded_first(name: str, where: str) -> QueryVariable:
    """So that the dashboard opens on an operating point."""
    bounded, listed = (
        f"group by ({name}) (last_over_time(prmonitor_{series}{{{where}}}[$__range]))"
        for series in ("bound_ratio", "confusion")
    )
    return ranked_variable(name, f"{bounded} or 0 * {listed}")


def view_with_precision_first() -> QueryVariable:
    """Under `missing: negative` the live view has none."""

    def views(series: str, where: str = "") -> str:
        return f"group by (view) (last_over_time(prmonitor_{series}{{{MONITOR}{where}}}[$__range]))"

    settled, live = (views("confusion", f', view="{view}"') for view in ("settled", "live"))
    lacks = views("withheld", ', reason="negatives_pending"')
    ranked = f"2 * {settled} and on () {lacks} or {live} or 0 * {views('confusion')}"
    return ranked_variable("view", ranked)


def champion_first() -> QueryVariable:
    roles = f"max by (variant) (last_over_time(prmonitor_champion{{{MONITOR}}}[$__range]))"
    return ranked_variable("variant", roles)


def start(title: str, uid: str, description: str, scope: str) -> Dashboard:
    board = Dashboard(title).uid(uid).description(description).tags(["prmonitor"])
    board.time("now-1h", "now").refresh("30s").tooltip(model.DashboardCursorSync.CROSSHAIR)
    board.with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
    everything = model.VariableOption(selected=True, text="All", value="$__all")
    for name, series in ("job", "build_info"), ("instance", 'build_info{job=~"$job"}'):
        board.with_variable(
            variable(name, series).multi(True).include_all(True).current(everything)
        )
    links = DashboardLink("prmonitor").type(model.DashboardLinkType.DASHBOARDS)
    board.link(links.tags(["prmonitor"]).keep_time(True))
    alerts = AnnotationQuery().name("Alerts").datasource(SOURCE).icon_color("red")
    return board.annotation(
        alerts.expr(one("alert_firing", scope, "monitor", "alert", "bound") + " > 0")
    )


def add(board: Dashboard, title: str, *listed: Panel) -> None:
    board.with_row(Row(title))
    for panel in listed:
        board.with_panel(panel)


def alert_count(where: str, width: int) -> Panel:
    expr = f"sum({one('alert_firing', where, *ALERT)})"
    panel = number("Alerts firing", "Model and feed alerts.", expr, "none", "green", width)
    return panel.thresholds(steps("green", (1, "red")))


def alert_rows(where: str, labels: tuple[str, ...]) -> Panel:
    columns = {"": one("alert_firing", where, *labels) + " > 0"}
    about = "The cause and the counts are in the notification and on the daemon's page."
    panel = rows("Firing now", about, labels, columns, (12, 6), empty="None")
    return sorted_by(panel, "severity", descending=False)


def problem_rows(where: str, labels: tuple[str, ...]) -> Panel:
    expr = f"{one('source_problem', where, *labels)} or {one('daemon_problem', DAEMON, 'kind')}"
    about = "Faults that keep the daemon from reading or saving."
    return rows("Problems", about, labels, {"": expr}, (12, 6), empty="None")


def at_operating_points(metric: str) -> Panel:
    value, bound = measured(metric), f"prmonitor_bound_ratio{{{DAEMON}}}"
    by = ", ".join(OPERATING_POINT)
    points = f"{value} and on ({by}) {bound} or {value} unless on (monitor) {bound}"
    expr = f"({points}) and on (monitor) {worst(MOST_CHARTED)}"
    about = (
        "At each bound's threshold and window, or at all of them for a monitor without bounds. "
        "From the first view that has it: live, projected or settled."
    )
    legend = "{{monitor}} {{variant}} {{class}} at {{threshold}}, {{window}}"
    return over_time(metric.title(), about, RATIO, {legend: expr}).max(1)


def overview() -> Dashboard:
    board = start("prmonitor: overview", "prmonitor-overview", "All monitors.", DAEMON)
    accepted = f'{DAEMON}, outcome="accepted"'
    columns = {
        "Critical": firing(', severity="critical"') + f" or 0 * {firing()}",
        "Alerts": firing(),
        "Below bound": shortfall(),
        "Predictions/s": rate("events_total", f'{accepted}, stream="predictions"', "monitor"),
        "Labels/s": rate("events_total", f'{accepted}, stream="labels"', "monitor"),
        "Pending": one("pending_predictions", DAEMON, "monitor"),
        "Behind": behind(DAEMON, "monitor"),
    }
    about = (
        "Worst first. Each name leads to its dashboard. Below bound is how far precision or recall "
        "is under its lower limit, and negative while there is room."
    )
    monitors = rows("Monitors", about, ("monitor",), columns, (24, 12)).filterable(True)
    sorted_by(monitors, "Critical", "Alerts", "Below bound", descending=True)
    monitors.override_by_name("Below bound", settings({"unit": RATIO, "decimals": 1}))
    url = "/d/prmonitor-monitor?var-monitor=${__value.text:percentencode}&${__url_time_range}"
    link = {"title": "Open", "url": url + "&${datasource:queryparam}"}
    monitors.override_by_name("monitor", settings({"links": [link]}))
    monitors.override_by_name("Behind", settings({"unit": "s"}))
    monitors.override_by_regexp("/^(Predictions|Labels|Pending)/", settings({"unit": "short"}))
    coloured = {
        "thresholds": steps("green", (1, "red")).build(),
        "custom.cellOptions": {"type": "color-background"},
    }
    monitors.override_by_regexp("/^(Critical|Alerts)$/", settings(coloured))
    count = f"count({one('pending_predictions', DAEMON, 'monitor')})"
    add(
        board,
        "Now",
        alert_count(DAEMON, 6),
        number("Monitors", "Monitors in all configs.", count, "none", "text", 6),
        number("Daemons up", "Those that answer.", f"sum(up{{{DAEMON}}})", "none", "text", 6),
        number("Furthest behind", "The oldest clock's age.", behind(DAEMON), "s", "text", 6),
        monitors,
        alert_rows(DAEMON, ALERT),
        problem_rows(DAEMON, ("monitor", "kind", "topic")),
    )
    add(board, f"The {MOST_CHARTED} worst monitors over time", *map(at_operating_points, COLOURS))
    return board


def with_bounds(metric: str) -> Panel:
    point = f'{CLASS}, window="$window", threshold="$threshold"'
    lines = {
        metric.title(): one(f"{metric}_ratio", POINT),
        "95% {{side}}": one(f"{metric}_interval_ratio", POINT, "side"),
        "Bound {{bound}}, {{side}}": one(
            "bound_ratio", f'{point}, metric="{metric}"', "bound", "side"
        ),
        "Estimate, not measured": one(f"estimated_{metric}_ratio", point),
    }
    about = "With its 95% interval and the bounds on this window and threshold. A gap is withheld."
    panel = over_time(f"{metric.title()} at $threshold", about, RATIO, lines).max(1)
    colour = fixed(COLOURS[metric])
    band = {
        "custom.lineWidth": 0,
        "custom.hideFrom": {"legend": True, "tooltip": False, "viz": False},
    }
    fill = {"custom.fillBelowTo": "95% lower", "custom.fillOpacity": 15}
    dashed = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}, "custom.lineWidth": 1}
    dotted = {"custom.lineStyle": {"fill": "dot", "dash": [0, 10]}}
    panel.override_by_query("A", settings(colour)).override_by_query("B", settings(colour | band))
    panel.override_by_name("95% upper", settings(fill))
    panel.override_by_query("C", settings(fixed("red") | dashed))
    return panel.override_by_query("D", settings(fixed("purple") | dotted))


def matrix() -> list[Panel]:
    """Four numbers in a square, to the right of the two charts that start their row."""
    meanings = {
        "tp": ("True positives", "Flagged and positive.", "green"),
        "fn": ("False negatives", "Positive but not flagged.", COLOURS["recall"]),
        "fp": ("False positives", "Flagged but negative.", COLOURS["precision"]),
        "tn": ("True negatives", "Negative and not flagged.", "text"),
    }
    return [
        number(title, about, one("confusion", f'{POINT}, cell="{cell}"'), "locale", colour, 3)
        for cell, (title, about, colour) in meanings.items()
    ]


def tradeoff(board: Dashboard) -> None:
    both = pair("", f'{TABLE}, threshold!="decision"', "threshold")
    precision, recall = both.values()
    whole = {"Precision": f"{precision} and {recall}", "Recall": f"{recall} and {precision}"}
    about = "One point for each configured threshold. The daemon's page has the full curve."
    charts = panels.against_threshold("Against threshold", about, both)
    add(board, "The tradeoff", charts, panels.curve("Precision against recall", about, whole))
    top = charts.build().grid_pos.y
    for i, panel in enumerate(matrix()):
        board.with_panel(panel.grid_pos(model.GridPos(5, 3, 18 + 3 * (i % 2), top + 5 * (i // 2))))
    # The SDK's layout has counted the square as two lines, so the next row is placed by hand.
    board.with_row(Row("Alerts and advice").grid_pos(model.GridPos(1, 24, 0, top + 10)))


def advice() -> Panel:
    by = ("bound", "threshold")
    columns = {
        "Lowest that holds": one("feasible_threshold", f'{CLASS}, side="lower"', *by),
        "Highest that holds": one("feasible_threshold", f'{CLASS}, side="upper"', *by),
        "Suggested": one("suggested_threshold", CLASS, *by),
        "Reaches its goal": one("at_threshold", CLASS, *by),
    }
    about = "Thresholds that meet each bound, and what the suggested one would give."
    return rows("Advice", about, by, columns | pair("suggested_", CLASS, *by), (12, 6))


def breakdown(board: Dashboard) -> None:
    segment, by = f'{POINT}, segment="$segment"', "segment_value"
    columns = pair("segment_", segment, by) | cells("segment_confusion", segment, by)
    about = "Empty unless the monitor has `segments`, and `export.segments` has them at this point."
    lines = pair("segment_", segment, by)
    add(
        board,
        "Segments",
        sorted_by(rows("By $segment", about, (by,), columns, (10, 8)), "Recall", descending=False),
        *(
            over_time(f"{m} by $segment", about, RATIO, {"{{segment_value}}": e}, 7)
            for m, e in lines.items()
        ),
    )
    about = "When the highest score decides. Empty unless the monitor has `classes`."
    columns = pair("top_class_", WINDOW, "class") | cells("top_class_confusion", WINDOW, "class")
    means = {
        f"{m}, {{{{average}}}}": e for m, e in pair("top_class_mean_", WINDOW, "average").items()
    }
    add(
        board,
        "Classes",
        rows("By class", about, ("class",), columns),
        over_time("Over all classes", about, RATIO, means),
    )


def labels(board: Dashboard) -> None:
    buckets = rate("label_delay_seconds_bucket", MONITOR, "le")
    delays = {f"p{q}": f"histogram_quantile(0.{q}, {buckets})" for q in (50, 90, 99)}
    coverage = {"{{view}}": one("label_coverage_ratio", f'{CLASS}, window="$window"', "view")}
    joins = {
        "Matched": rate("matched_labels_total", MONITOR),
        "Never matched": rate("orphan_labels_total", MONITOR),
    }
    add(
        board,
        "Labels",
        over_time("Label coverage", "The share of predictions with a label.", RATIO, coverage, 8),
        over_time("Label delay", "From a prediction to its first label.", "s", delays, 8),
        over_time("Labels joined", "Whether labels find their prediction.", "cps", joins, 8),
    )


def health(board: Dashboard) -> None:
    by = ("stream", "outcome", "reason")
    seen = f"{rate('events_total', MONITOR, *by)} and {one('events_total', MONITOR, *by)} > 0"
    events = {"{{stream}} {{outcome}} {{reason}}": seen}
    lag = {"{{topic}}": one("consumer_lag_messages", MONITOR, "topic")}
    saved = f"prmonitor_checkpoint_timestamp_seconds{{{DAEMON}}}"
    ages = {"Clock": behind(MONITOR), "Checkpoint": f"max(timestamp({saved}) - {saved})"}
    memory = {
        "Held events": one("held_bytes", MONITOR),
        "Process {{instance}}": f"process_resident_memory_bytes{{{DAEMON}}}",
    }
    cpu = {"{{instance}}": f"rate(process_cpu_seconds_total{{{DAEMON}}}[$__rate_interval])"}
    kept = {"Kept": one("sample_ratio", MONITOR)}
    add(
        board,
        "The daemon",
        over_time("Events", "Every event read, by outcome.", "cps", events, 8),
        over_time("Unread messages", "Consumer lag by topic.", "short", lag, 8),
        over_time("Age", "Of the monitor's clock and of the last checkpoint.", "s", ages, 8),
        over_time("Memory", "This monitor's held events, and the process.", "bytes", memory, 8),
        over_time("CPU", "As a share of one core.", RATIO, cpu, 8),
        over_time("Sample", "The share of ids kept: all, until memory runs out.", RATIO, kept, 8),
    )


def monitor() -> Dashboard:
    board = start("prmonitor: monitor", "prmonitor-monitor", "One monitor in detail.", MONITOR)
    board.with_variable(variable("monitor", f"confusion{{{DAEMON}}}"))
    board.with_variable(champion_first())
    board.with_variable(bounded_first("window", MONITOR))
    board.with_variable(view_with_precision_first())
    board.with_variable(variable("class", f"confusion{{{MONITOR}}}"))
    board.with_variable(bounded_first("threshold", CLASS))
    board.with_variable(variable("segment", f"segment_confusion{{{MONITOR}}}"))
    ratios = [
        ("Precision", "precision", POINT, "Of flagged cases, the share that is positive."),
        ("Recall", "recall", POINT, "Of positive cases, the share that is flagged."),
        ("F1", "f1", POINT, "The harmonic mean of the two."),
        ("Flagged", "flagged", POINT, "The share that the threshold flags. It needs no labels."),
        ("Average precision", "average_precision", TABLE, "The area under the full curve."),
    ]
    numbers = [
        number(title, about, one(f"{name}_ratio", where), RATIO, COLOURS.get(name, "text"))
        for title, name, where, about in ratios
    ]
    left_out = {"": one("withheld", TABLE, "metric", "threshold", "reason")}
    about = (
        "Undefined or biased ratios. For `negatives_pending`, choose the settled or projected view."
    )
    add(
        board,
        "Now",
        alert_count(MONITOR, 4),
        *numbers,
        *map(with_bounds, COLOURS),
    )
    tradeoff(board)
    for panel in (
        alert_rows(MONITOR, ALERT[2:]),
        advice(),
        rows("Withheld", about, ("metric", "threshold", "reason"), left_out, (12, 6), "Nothing"),
        problem_rows(MONITOR, ("kind", "topic")),
    ):
        board.with_panel(panel)
    add(board, "Variants", *rollout.panels())
    breakdown(board)
    labels(board)
    add(board, "Slow labels", *slow_labels())
    health(board)
    return board


def text(board: Dashboard) -> str:
    data: dict[str, Any] = json.loads(JSONEncoder().encode(board.build()))
    for i, panel in enumerate(data["panels"], 1):
        panel["id"] = i
    # Options of the Prometheus data source, which the SDK's annotation does not know.
    data["annotations"]["list"][0] |= {
        "titleFormat": "{{alert}}",
        "textFormat": "{{monitor}} {{bound}}",
    }
    return json.dumps(data, indent=1) + "\n"


def dashboards() -> dict[str, str]:
    return {"overview.json": text(overview()), "monitor.json": text(monitor())}


if __name__ == "__main__":
    for file, content in dashboards().items():
        (FOLDER / file).write_text(content)
