"""Tables for the terminal. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Mapping, Sequence

import numpy as np
from rich import box, get_console
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from prmonitor.aggregate.withheld import EXPLANATIONS
from prmonitor.alerting.verdict import Alert
from prmonitor.export.comparisons import ComparisonReport
from prmonitor.export.report import BoundReport, MonitorReport
from prmonitor.export.windows import (
    CELLS,
    PAIR,
    Ratio,
    RatioTable,
    TopClassReport,
    WindowReport,
    decimal,
)
from prmonitor.model.spec import View
from prmonitor.model.text import escaped, iso

BAR_WIDTH = 10
COLOURS = {"precision": "blue", "recall": "yellow"}
ABSENT = Text("-", "dim")


def tradeoff(monitor: MonitorReport, view: View = "settled", title: str = "") -> RenderableType:
    """Precision and recall in the first window, at each threshold and for each class."""
    parts = []
    for own in monitor.variants.values() or [monitor]:
        windows = _first_window(own, view)
        parts += [
            _thresholds(window, own.bounds, _heading(own, window, title)) for window in windows
        ]
        if top := own.top_class.get((windows[0].name, view)):
            parts.append(_top_class(top))
    return Group(*parts)


def _heading(monitor: MonitorReport, window: WindowReport, title: str = "") -> str:
    role = "champion" if monitor.variant == monitor.champion else "variant"
    variant, target = monitor.variant and f"{role} {monitor.variant}", window.target
    return ", ".join(filter(None, (title, variant, target and f"class {target}")))


def segments(monitor: MonitorReport) -> RenderableType:
    """The same, settled, for each value of each segment field."""
    parts: list[RenderableType] = []
    reports = monitor.variants.values() or [monitor]
    for own, window in ((r, w) for r in reports for w in _first_window(r, "settled")):
        for field, table in window.segments():
            grid = _grid(_heading(own, window), field, "threshold")
            for i, value in enumerate(table.rows):
                for j, threshold in enumerate(window.total.rows):
                    name, ratios = _text("" if j else value), _ratios(table.pair(i, j))
                    grid.add_row(name, decimal(threshold), *ratios, *_counts(table, i, j))
            parts += [grid, *_notes(table)]
    return Group(*parts)


def comparison(found: ComparisonReport) -> RenderableType:
    """The differences are the variant's ratios less the champion's."""
    (verdict, basis), names, target = found.verdict, found.names, found.variant.target
    of_class = f", class {target}" if target else ""
    title = f"{names['variant']} against {names['champion']}{of_class}: {verdict}"
    grid = _plain_grid(title + (f", by {basis.replace('_', ' ')}" if basis else ""))
    for name in ("", "champion", "variant", "difference", "95% interval", ""):
        grid.add_column(name, overflow="fold")
    for row in found.rows:
        own, name = row.difference, row.metric.replace("_", " ")
        if row.threshold is not None:
            at = "at the share of" if row.basis == "same_share" else "at"
            name += f" {at} {decimal(row.threshold)}"
        numbers = f"{own.champion:.3f}", f"{own.variant:.3f}", f"{own.value:+.3f}"
        interval = "{:+.3f} to {:+.3f}".format(*own.interval)
        cells = [ABSENT if "nan" in text else text for text in (*numbers, interval)]
        grid.add_row(name, *cells, row.judgement)
    note = "Compared on {variant:,} and {champion:,} predictions, {paired:,} of them in pairs."
    reasons = dict.fromkeys(EXPLANATIONS[row.withheld] for row in found.rows if row.withheld)
    return Group(grid, *(Text(text, "dim") for text in (note.format(**found.cases), *reasons)))


def alerts(fired: Sequence[Alert]) -> RenderableType:
    """Oldest first."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for alert in sorted(fired, key=lambda alert: alert.fired_at_ms or 0):
        scope = ", ".join(alert.scope)
        lines = [_text(f"{alert.name} ({scope})" if scope else alert.name, "bold")]
        if alert.fired_at_ms is not None:
            lines[0].append(f" from {iso(alert.fired_at_ms, 'seconds')}", "not bold dim")
        if alert.resolved_at_ms is not None and not alert.firing:
            lines[0].append(f" to {iso(alert.resolved_at_ms, 'seconds')}", "not bold dim")
        lines += [_text(text) for text in (alert.summary, _advice(alert)) if text]
        state = Text("FIRING", "bold red") if alert.firing else Text("resolved", "green")
        grid.add_row(state, Text("\n").join(lines))
    return grid if fired else Text("No alerts.", "green")


def _advice(alert: Alert) -> str:
    parts = [f"Cause: {alert.cause}."] if alert.cause else []
    if alert.suggested_threshold is not None:
        parts.append(f"Suggested threshold: {decimal(alert.suggested_threshold)}.")
    return " ".join(parts)


def _first_window(monitor: MonitorReport, view: View) -> list[WindowReport]:
    name, _ = monitor.snapshot.spec.windows[0]
    return [window for window in monitor.windows() if (window.name, window.view) == (name, view)]


def _thresholds(window: WindowReport, bounds: Sequence[BoundReport], heading: str) -> Group:
    grid, notes = _grid(heading, "threshold"), _notes(window.total)
    tables = [own.total for own in (window, window.decisions()) if own]
    notes += [
        _chosen(entry) for entry in bounds if entry.bound.at and entry.target == window.target
    ]
    bounds = [entry for entry in bounds if not entry.bound.at]
    for table, i, threshold in ((t, *row) for t in tables for row in enumerate(t.rows)):
        own = [b for b in bounds if (b.bound.threshold, b.target) == (threshold, window.target)]
        bars = [_bar(metric, ratio.value, own) for metric, ratio in table.pair(i).items()]
        name = Text(decimal(threshold), "bold").append(" *") if own else Text(decimal(threshold))
        grid.add_row(name, *bars, *_counts(table, i))
        notes += [_text(f"* {entry.bound.name}: {_limits(entry)}", "dim") for entry in own]
    if (area := window.average_precision().value) is not None:
        notes.append(Text(f"Average precision {area:.3f}", "dim"))
    return Group(grid, *notes)


def _chosen(entry: BoundReport) -> Text:
    assert entry.bound.at
    text = f"{entry.bound.name}: {_limits(entry)} {entry.bound.at.text}"
    if chosen := entry.advice.chosen:
        ratios = ", ".join(f"{metric} {value:.3f}" for metric, value in chosen.ratios.items())
        found = "none" if chosen.threshold is None else f"{decimal(chosen.threshold)} ({ratios})"
        text += f". Threshold in the last {entry.bound.window.text}: {found}"
    return _text(text, "dim")


def _top_class(top: TopClassReport) -> Group:
    grid = _grid("By highest score", "class")
    for i, name in enumerate(top.classes.rows):
        grid.add_row(_text(name), *_ratios(top.classes.pair(i)), *_counts(top.classes, i))
    for average, ratios in top.averages.items():
        grid.add_row(f"{average} average", *_ratios(ratios), style="bold")
    return Group(grid, *_notes(top.classes))


def _plain_grid(title: str) -> Table:
    return Table(
        title=_text(title, "bold") if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def _grid(title: str, first: str, *others: str) -> Table:
    """With the given columns, then those of the ratios and the counts."""
    grid = _plain_grid(title)
    grid.add_column(_text(first), overflow="fold")
    for name in (*others, *PAIR):
        grid.add_column(name, overflow="fold")
    for name in CELLS:
        grid.add_column(name.upper(), justify="right", no_wrap=True)
    return grid


def _text(text: str, style: str = "") -> Text:
    return Text(escaped(text), style)


def _ratios(ratios: Mapping[str, Ratio]) -> list[Text]:
    return [ABSENT if ratio.reason else Text(f"{ratio.value:.3f}") for ratio in ratios.values()]


def _bar(metric: str, value: float | None, bounds: Sequence[BoundReport]) -> Text:
    if value is None:
        return ABSENT
    lower, upper = (metric, "lower"), (metric, "upper")
    inside = all(b.configured.get(lower, 0) <= value <= b.configured.get(upper, 1) for b in bounds)
    filled = round(value * BAR_WIDTH)
    full, empty = ("=", ".") if get_console().options.ascii_only else ("━", "·")
    return Text.assemble(
        (f"{value:.3f} ", "" if inside else "bold red"),
        (full * filled, COLOURS[metric] if inside else "red"),
        (empty * (BAR_WIDTH - filled), "dim"),
    )


def _counts(table: RatioTable, *index: int) -> list[str]:
    return [f"{counts[index]:,.2f}".removesuffix(".00") for counts in table.cells().values()]


def _limits(entry: BoundReport) -> str:
    signs = {"lower": ">=", "upper": "<="}
    parts = [f"{m} {signs[side]} {value:g}" for (m, side), value in entry.configured.items()]
    parts += [f"{m} drops <= {x.max_drop:g}" for m, x in entry.bound.limits.items() if x.max_drop]
    return ", ".join(parts)


def _notes(table: RatioTable) -> list[Text]:
    return [
        Text(f"- No {metric}: {EXPLANATIONS[reason]}", "dim")
        for metric in PAIR
        for reason in np.unique(table.reasons[metric]).tolist()
        if reason
    ]
