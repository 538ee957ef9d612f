"""What a replay found, and its JSON."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rich.console import Console, Group, RenderableType

from prmonitor.aggregate.counts import Snapshot, WindowCounts
from prmonitor.alerting.verdict import Alert
from prmonitor.export.readings import (
    CELLS,
    PAIR,
    Reading,
    Readings,
    average_precision,
    read,
    read_segments,
    top_class,
)
from prmonitor.export.report import html_report
from prmonitor.export.status import MonitorStatus
from prmonitor.model.counters import Counters
from prmonitor.model.events import STREAMS
from prmonitor.model.spec import MonitorSpec
from prmonitor.model.text import iso
from prmonitor.replay.display import summary
from prmonitor.replay.totals import WINDOW

Json = dict[str, Any]


@dataclass(frozen=True)
class Replayed:
    """One monitor. Its snapshot has one window, `all`, and its verdict one alert per episode."""

    status: MonitorStatus
    span_ms: tuple[int, int] | None
    """The first and the last event, if the input has times."""
    notes: tuple[str, ...]

    def to_dict(self) -> Json:
        snapshot = self.status.snapshot
        spec, counters = snapshot.spec, snapshot.counters
        tables = {table.target: _table(table, spec) for table in snapshot.tables}
        result: Json = {"thresholds": [], "average_precision": None, "segments": {}, "classes": {}}
        result |= (
            {"classes": tables, **_top_class(snapshot, tables)} if spec.classes else tables[""]
        )
        first, last = map(iso, self.span_ms) if self.span_ms else (None, None)
        return result | {
            "events": _events(counters),
            "predictions": {
                k: counters.fates[k] for k in ("labelled", "assumed_negative", "unlabelled")
            },
            "orphan_labels": counters.orphan_labels,
            "rejections": [vars(refusal).copy() for refusal in self.status.rejections],
            "alerts": [_alert(alert) for alert in self.status.verdict.alerts],
            "first_event_at": first,
            "last_event_at": last,
            "notes": list(self.notes),
        }


@dataclass(frozen=True, repr=False)
class Result:
    monitors: Mapping[str, Replayed]

    def to_dict(self) -> Json:
        """What `prmonitor replay --json` prints."""
        return {"monitors": {name: each.to_dict() for name, each in self.monitors.items()}}

    def to_html(self, title: str = "Replay") -> str:
        """The report of `prmonitor replay --html`."""
        return html_report([each.status for each in self.monitors.values()], title)

    def __rich__(self) -> RenderableType:
        parts = [
            p for each in self.monitors.values() for p in ("", summary(each.status, each.span_ms))
        ]
        return Group(*parts[1:])

    def __repr__(self) -> str:
        console = Console(file=(text := io.StringIO()), width=100, force_jupyter=False)
        console.print(self)
        notes = (note for each in self.monitors.values() for note in each.notes)
        return "\n".join([text.getvalue().rstrip(), *notes])


def _table(table: WindowCounts, spec: MonitorSpec) -> Json:
    def rows(readings: Readings, *index: int) -> list[Json]:
        return [
            {"threshold": threshold, **_row(readings, (*index, i))}
            for i, threshold in enumerate(table.thresholds)
        ]

    total = read(table.total, table.view, spec.missing_is_negative)
    segments = {
        field: {value: {"thresholds": rows(part, i)} for i, value in enumerate(values)}
        for field, values, part in read_segments(table, spec, total)
    }
    area = _ratios({"average_precision": average_precision(table, spec)})
    return {"thresholds": rows(total), **area, "segments": segments}


def _top_class(snapshot: Snapshot, tables: Mapping[str, Json]) -> Json:
    top = top_class(snapshot, WINDOW, "settled")
    each = {name: _row(top.classes, (i,)) for i, name in enumerate(tables)}
    averages = {name: _ratios(readings) for name, readings in top.averages.items()}
    return {"top_class": {"classes": each, **averages}}


def _row(readings: Readings, index: tuple[int, ...]) -> Json:
    counts = readings.counts[index]
    cells = {name: float(getattr(counts, name)) for name in CELLS}
    ratios = {
        metric: Reading(float(readings.ratios[metric][index]), str(readings.reasons[metric][index]))
        for metric in PAIR
    }
    return {name: int(n) if n.is_integer() else n for name, n in cells.items()} | _ratios(ratios)


def _ratios(readings: Mapping[str, Reading]) -> Json:
    """`withheld` gives the reason for each null, unless the counts show it to be 0/0."""
    values = {name: None if r.reason else r.value for name, r in readings.items()}
    reasons = {name: r.reason for name, r in readings.items() if r.reason not in ("", "undefined")}
    return {**values, "withheld": reasons} if reasons else values


def _events(counters: Counters) -> Json:
    events: Json = {stream: {"accepted": 0} for stream in STREAMS}
    for (stream, outcome, _), count in counters.events.items():
        if count:
            events[stream][outcome] = events[stream].get(outcome, 0) + count
    return events


def _alert(alert: Alert) -> Json:
    fired_ms, resolved_ms = alert.fired_at_ms or 0, None if alert.firing else alert.resolved_at_ms
    scope = {"segment": alert.segment, "segment_value": alert.segment_value, "class": alert.target}
    return {
        "alert": alert.name,
        "bound": alert.bound or None,
        **{key: value for key, value in scope.items() if value},
        "severity": alert.severity,
        "fired_at": iso(fired_ms),
        "resolved_at": None if resolved_ms is None else iso(resolved_ms),
        "duration_seconds": None if resolved_ms is None else (resolved_ms - fired_ms) / 1000,
        "cause": alert.cause,
        "suggested_threshold": alert.suggested_threshold,
        "summary": alert.summary,
    }
