"""A Status as plain data: what /api/v1/monitors serves and what the page and reports draw."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from prmonitor.aggregate.confusion import CASES
from prmonitor.aggregate.counts import Timeline, WindowCounts
from prmonitor.aggregate.withheld import EXPLANATIONS
from prmonitor.alerting.verdict import Alert
from prmonitor.errors import Failure
from prmonitor.export.limits import Box, boxes
from prmonitor.export.readings import (
    CELLS,
    PAIR,
    Readings,
    average_precision,
    read,
    read_segments,
    top_class,
)
from prmonitor.export.status import MonitorStatus, Status
from prmonitor.model.counters import FATES, OUTCOMES, Counters
from prmonitor.model.events import STREAMS, Floats
from prmonitor.model.spec import FOREVER_MS, View
from prmonitor.model.text import iso

Json = dict[str, Any]
FILTERS = ("monitor", "window", "view", "class")


def document(status: Status, only: Mapping[str, str]) -> Json:
    """Every monitor, with those of its tables that match `only`, whose keys are FILTERS."""
    if not (monitors := [monitor for monitor in status.monitors if monitor.has_counts]):
        problems = (*status.problems, *(p for own in status.monitors for p in own.problems))
        details = dict.fromkeys(problem.detail for problem in problems)
        raise Failure(" ".join(["This replica has no counts yet.", *details]))
    return {
        "now": iso(status.now_ms),
        "problems": [asdict(problem) for problem in status.problems],
        "reload_ok": status.reload_ok,
        "alertmanagers": {url: asdict(sends) for url, sends in status.sends.items()},
        "reasons": EXPLANATIONS,
        "monitors": [_monitor(monitor, only) for monitor in monitors],
    }


def _monitor(monitor: MonitorStatus, only: Mapping[str, str]) -> Json:
    def wanted(table: WindowCounts) -> bool:
        own = dict(
            zip(FILTERS, (monitor.name, table.window, table.view, table.target), strict=True)
        )
        return only.items() <= own.items()

    snapshot, labels = monitor.snapshot, monitor.config.labels
    alerts = [a for a in monitor.verdict.alerts if a.firing or a.fired_at_ms is not None]
    return {
        "name": monitor.name,
        "state": _state(monitor),
        "clock": iso(snapshot.counters.watermark_ms),
        "settled_until": iso(snapshot.counters.watermark_ms - snapshot.spec.wait_ms),
        "topics": {
            "predictions": [topic] if (topic := monitor.config.predictions.topic) else [],
            "labels": list(dict.fromkeys(s.topic for s in labels.sources if s.topic)),
        },
        "wait": labels.wait.text,
        "missing": labels.missing,
        "windows": [name for name, _ in snapshot.spec.windows],
        "classes": list(snapshot.spec.classes),
        "headline": _headline(monitor),
        "bounds": [_bound(box) for box in boxes(monitor)],
        "alerts": [_alert(alert) for alert in alerts],
        "estimates": [_with_class(asdict(estimate)) for estimate in monitor.verdict.estimates],
        "problems": [asdict(problem) for problem in monitor.problems],
        "lag": dict(monitor.lag),
        "rejections": [asdict(refusal) for refusal in monitor.rejections],
        **_counters(snapshot.counters),
        "tables": [_table(monitor, table) for table in snapshot.tables if wanted(table)],
    }


def _state(monitor: MonitorStatus) -> str:
    if any(alert.firing for alert in monitor.verdict.alerts):
        return "firing"
    if monitor.problems:
        return "blocked"
    if not monitor.caught_up:
        return "catching_up"
    measured = any(
        (t.total.tp + t.total.fp + t.total.fn + t.total.tn).any() for t in monitor.snapshot.tables
    )
    return "ok" if measured else "waiting"


def _headline(monitor: MonitorStatus) -> Json:
    """The operating point to look at first: a firing bound's, else the first bound's."""
    spec = monitor.snapshot.spec
    firing = {(alert.bound, alert.target) for alert in monitor.verdict.alerts if alert.firing}
    box = min(boxes(monitor), key=lambda b: (b.bound.name, b.target) not in firing, default=None)
    tables = [t for t in monitor.snapshot.tables if box is None or t.target == box.target]
    in_window = [t for t in tables if box and t.window == box.bound.window.text]
    best_view: View = "settled" if spec.missing_is_negative else "live"
    table = min(in_window or tables, key=lambda t: (not t.total.both().any(), t.view != best_view))
    known = box and box.bound.threshold in table.thresholds
    i = (
        table.thresholds.index(box.bound.threshold)
        if box and known
        else (len(table.thresholds) - 1) // 2
    )
    ratios = read(table.total[i], table.view, spec.missing_is_negative).ratios
    place = {"window": table.window, "view": table.view, "class": table.target}
    return place | {"threshold": table.thresholds[i]} | {m: _plain(ratios[m]) for m in PAIR}


def _bound(box: Box) -> Json:
    bound, advice = box.bound, box.advice
    limits: dict[str, dict[str, float]] = {}
    for (metric, side), value in box.limits.items():
        limits.setdefault(metric, {})[side] = value
    return {
        "name": bound.name,
        "class": box.target,
        "threshold": bound.threshold,
        "window": bound.window.text,
        "severity": bound.severity,
        "per": bound.per,
        "limits": limits,
        "feasible": advice.feasible,
        "suggestion": advice.suggestion and asdict(advice.suggestion),
        "baseline": advice.baseline and asdict(advice.baseline),
    }


def _alert(alert: Alert) -> Json:
    return {
        "alert": alert.name,
        "severity": alert.severity,
        "bound": alert.bound,
        "segment": alert.segment,
        "segment_value": alert.segment_value,
        "class": alert.target,
        "firing": alert.firing,
        "fired_at": _instant(alert.fired_at_ms),
        "resolved_at": None if alert.firing else _instant(alert.resolved_at_ms),
        "summary": alert.summary,
        "description": alert.description,
        "cause": alert.cause,
        "suggested_threshold": alert.suggested_threshold,
        "details": dict(alert.details),
    }


def _counters(counters: Counters) -> Json:
    events = {stream: dict.fromkeys((*OUTCOMES, "rejected"), 0) for stream in STREAMS}
    rejected: Json = {stream: {} for stream in STREAMS}
    for (stream, outcome, reason), count in counters.events.items():
        events[stream][outcome] += count
        if reason and count:
            rejected[stream][reason] = count
    return {
        "events": events,
        "rejected": rejected,
        "fates": {fate: counters.fates.get(fate, 0) for fate in FATES},
        "matched_labels": counters.matched_labels,
        "orphan_labels": counters.orphan_labels,
        "last_event": {stream: _instant(feed.last_ms) for stream, feed in counters.feeds.items()},
        "sample_share": counters.sample_share,
    }


def _table(monitor: MonitorStatus, table: WindowCounts) -> Json:
    spec = monitor.snapshot.spec
    total = read(table.total, table.view, spec.missing_is_negative)
    curve = read(table.curve.confusion, table.view, spec.missing_is_negative)
    return {
        "window": table.window,
        "view": table.view,
        "class": table.target,
        "predictions": float(table.total.both(moment=CASES)[0]),
        "label_coverage": _plain(table.total.label_coverage[0]),
        "average_precision": asdict(average_precision(table, spec)),
        "thresholds": {"threshold": table.thresholds} | _columns(total),
        "curve": {"threshold": table.curve.thresholds.tolist()} | _columns(curve),
        "history": _history(monitor, table, total),
        "segments": {
            field: {"value": values} | _columns(part)
            for field, values, part in read_segments(table, spec, total)
        },
        "top_class": _top_class(monitor, table) if spec.classes else None,
    }


def _history(monitor: MonitorStatus, table: WindowCounts, total: Readings) -> Json | None:
    spec = monitor.snapshot.spec
    window_ms = dict(spec.windows)[table.window]
    target = spec.classes.index(table.target) if spec.classes else 0

    def fits(timeline: Timeline) -> bool:
        # A window that never ends has one bucket, so its history is kept in a finer histogram.
        same_span = window_ms in (timeline.spec.window_ms, FOREVER_MS)
        return same_span and (timeline.spec.view, timeline.spec.target) == (table.view, target)

    timeline = next(filter(fits, monitor.timelines), None)
    if timeline is None:
        return None
    counts = timeline.counts[:, 0]
    buckets = range(timeline.first, timeline.first + len(counts.cells))
    starts = [iso(timeline.start_ms(bucket)) for bucket in buckets]
    return {"start": starts} | _columns(read(counts, table.view, spec.missing_is_negative, total))


def _top_class(monitor: MonitorStatus, table: WindowCounts) -> Json:
    top = top_class(monitor.snapshot, table.window, table.view)
    averages = {
        average: {metric: asdict(reading) for metric, reading in readings.items()}
        for average, readings in top.averages.items()
    }
    return {"class": monitor.snapshot.spec.classes} | _columns(top.classes) | averages


def _columns(readings: Readings) -> Json:
    columns: Json = {cell: readings.cell(cell).tolist() for cell in CELLS}
    columns |= {metric: _plain(values) for metric, values in readings.ratios.items()}
    for metric in PAIR:
        columns[f"{metric}_lower"], columns[f"{metric}_upper"] = map(
            _plain, readings.interval(metric)
        )
    columns["flagged"] = _plain(readings.counts.flagged_share)
    return columns | {f"{m}_withheld": reasons.tolist() for m, reasons in readings.reasons.items()}


def _plain(values: Floats) -> Any:
    """Nested lists, with None for NaN."""
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _with_class(fields: Json) -> Json:
    return {"class" if key == "target" else key: value for key, value in fields.items()}


def _instant(ms: int | None) -> str | None:
    return None if ms is None else iso(ms)
