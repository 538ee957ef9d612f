"""Tables for the terminal. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Iterable, Sequence

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from prmonitor.aggregate.counts import Snapshot, WindowCounts
from prmonitor.aggregate.withheld import EXPLANATIONS
from prmonitor.alerting.verdict import Alert
from prmonitor.config.schema import Bound
from prmonitor.export.limits import written_limits
from prmonitor.export.readings import (
    CELLS,
    PAIR,
    Readings,
    average_precision,
    decimal,
    read,
    read_segments,
    top_class,
)
from prmonitor.model.spec import MonitorSpec, View
from prmonitor.model.text import escaped, iso

BAR_WIDTH = 10
COLOURS = {"precision": "blue", "recall": "yellow"}
ABSENT = Text("-", "dim")


def tradeoff(
    snapshot: Snapshot,
    window: str | None = None,
    view: View = "settled",
    bounds: Sequence[Bound] = (),
    title: str = "",
) -> RenderableType:
    """Precision and recall at each threshold, for each class. The default window is the first."""
    tables = _tables(snapshot, window, view)
    parts = [_thresholds(table, snapshot.spec, bounds, title) for table in tables]
    if snapshot.spec.classes:
        parts.append(_top_class(snapshot, tables[0].window, view))
    return Group(*parts)


def segments(
    snapshot: Snapshot, window: str | None = None, view: View = "settled"
) -> RenderableType:
    """The same for each value of each segment field."""
    parts: list[RenderableType] = []
    for table in _tables(snapshot, window, view):
        total = read(table.total, view, snapshot.spec.missing_is_negative)
        for field, values, part in read_segments(table, snapshot.spec, total):
            grid = _grid(
                table.target and f"class {table.target}", field, "threshold", *PAIR, *CELLS
            )
            for i in sorted(range(len(values)), key=values.__getitem__):
                for j, threshold in enumerate(table.thresholds):
                    name = _text(values[i] if j == 0 else "")
                    ratios = [_ratio(part.ratios[metric][i, j]) for metric in PAIR]
                    grid.add_row(name, decimal(threshold), *ratios, *_counts(part, (i, j)))
            parts += [grid, *_notes(part)]
    return Group(*parts)


def alerts(listed: Iterable[Alert]) -> RenderableType:
    """Those that fire or have fired, oldest first."""
    grid = Grid.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    fired = [alert for alert in listed if alert.firing or alert.fired_at_ms is not None]
    for alert in sorted(fired, key=lambda alert: alert.fired_at_ms or 0):
        segment = alert.segment and f"{alert.segment}={alert.segment_value}"
        scope = ", ".join(filter(None, (alert.bound, alert.target, segment)))
        lines = [_text(f"{alert.name} ({scope})" if scope else alert.name, "bold")]
        if alert.fired_at_ms is not None:
            lines[0].append(f" from {_second(alert.fired_at_ms)}", "not bold dim")
        if alert.resolved_at_ms is not None and not alert.firing:
            lines[0].append(f" to {_second(alert.resolved_at_ms)}", "not bold dim")
        lines += [_text(alert.summary)] if alert.summary else []
        lines += [Text(advice)] if (advice := _advice(alert)) else []
        state = Text("FIRING", "bold red") if alert.firing else Text("resolved", "green")
        grid.add_row(state, Text("\n").join(lines))
    return grid if fired else Text("No alerts.", "green")


def _advice(alert: Alert) -> str:
    parts = [f"Cause: {alert.cause}."] if alert.cause else []
    if alert.suggested_threshold is not None:
        parts.append(f"Suggested threshold: {decimal(alert.suggested_threshold)}.")
    return " ".join(parts)


def _tables(snapshot: Snapshot, window: str | None, view: View) -> list[WindowCounts]:
    window = snapshot.spec.windows[0][0] if window is None else window
    return [table for table in snapshot.tables if (table.window, table.view) == (window, view)]


def _thresholds(
    table: WindowCounts, spec: MonitorSpec, bounds: Sequence[Bound], title: str
) -> Group:
    total = read(table.total, table.view, spec.missing_is_negative)
    heading = ", ".join(filter(None, (title, table.target and f"class {table.target}")))
    grid = _grid(heading, "threshold", *PAIR, *CELLS)
    notes = _notes(total)
    for i, threshold in enumerate(table.thresholds):
        own = [b for b in bounds if b.threshold == threshold and b.target in (None, table.target)]
        ratios = [_bar(metric, total.ratios[metric][i], own) for metric in PAIR]
        name = Text(decimal(threshold), "bold").append(" *") if own else Text(decimal(threshold))
        grid.add_row(name, *ratios, *_counts(total, i))
        notes += [_text(f"* {bound.name}: {_limits(bound)}", "dim") for bound in own]
    if (area := average_precision(table, spec).value) is not None:
        notes.append(Text(f"Average precision {area:.3f}", "dim"))
    return Group(grid, *notes)


def _top_class(snapshot: Snapshot, window: str, view: View) -> Group:
    top = top_class(snapshot, window, view)
    grid = _grid("By highest score", "class", *PAIR, *CELLS)
    for i, name in enumerate(snapshot.spec.classes):
        ratios = [_ratio(top.classes.ratios[metric][i]) for metric in PAIR]
        grid.add_row(_text(name), *ratios, *_counts(top.classes, i))
    for average, readings in top.averages.items():
        grid.add_row(f"{average} average", *(_ratio(readings[m].value) for m in PAIR), style="bold")
    return Group(grid, *_notes(top.classes))


def _grid(title: str, first: str, *columns: str) -> Grid:
    grid = Grid(
        title=_text(title, "bold") if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    grid.add_column(_text(first), overflow="fold")
    for name in columns:
        if name in CELLS:
            grid.add_column(name.upper(), justify="right", no_wrap=True)
        else:
            grid.add_column(name, overflow="fold")
    return grid


def _text(text: str, style: str = "") -> Text:
    return Text(escaped(text), style)


def _ratio(value: float | None) -> Text:
    return ABSENT if value is None or np.isnan(value) else Text(f"{value:.3f}")


def _bar(metric: str, value: float, bounds: Sequence[Bound]) -> Text:
    if np.isnan(value):
        return ABSENT
    limits = [written_limits(bound) for bound in bounds]
    inside = all(
        x.get((metric, "lower"), 0) <= value <= x.get((metric, "upper"), 1) for x in limits
    )
    filled = round(value * BAR_WIDTH)
    return Text.assemble(
        (f"{value:.3f} ", "" if inside else "bold red"),
        ("━" * filled, COLOURS[metric] if inside else "red"),
        ("·" * (BAR_WIDTH - filled), "dim"),
    )


def _counts(readings: Readings, index: int | tuple[int, int]) -> list[str]:
    counts = readings.counts[index]
    return [f"{getattr(counts, cell):,.2f}".removesuffix(".00") for cell in CELLS]


def _limits(bound: Bound) -> str:
    signs = {"lower": ">=", "upper": "<="}
    parts = [f"{m} {signs[side]} {value:g}" for (m, side), value in written_limits(bound).items()]
    parts += [f"{m} drops <= {x.max_drop:g}" for m, x in bound.limits.items() if x.max_drop]
    return ", ".join(parts)


def _notes(readings: Readings) -> list[Text]:
    return [
        Text(f"- No {metric}: {EXPLANATIONS[reason]}", "dim")
        for metric in PAIR
        for reason in np.unique(readings.reasons[metric]).tolist()
        if reason
    ]


def _second(ms: int) -> str:
    return iso(ms - ms % 1000)
