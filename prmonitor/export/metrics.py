"""A Status in Prometheus's text format."""

import platform
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import accumulate, chain

import numpy as np
from prometheus_client import ProcessCollector, generate_latest

from prmonitor.aggregate.confusion import BASE
from prmonitor.aggregate.counts import WindowCounts
from prmonitor.aggregate.withheld import Reasons
from prmonitor.export import names
from prmonitor.export.exposition import Exposition
from prmonitor.export.labels import alert_labels
from prmonitor.export.limits import boxes
from prmonitor.export.readings import (
    CELLS,
    PAIR,
    SIDES,
    Reading,
    Readings,
    average_precision,
    decimal,
    read,
    read_segments,
    top_class,
)
from prmonitor.export.status import MonitorStatus, Status
from prmonitor.model.counters import DELAY_BOUNDS_S, FATES, OUTCOMES, Counters
from prmonitor.model.events import STREAMS
from prmonitor.model.spec import MonitorSpec

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Labels = dict[str, str | tuple[str, ...]]


def render(status: Status) -> Iterator[bytes]:
    """The text is written as it is read."""
    out = Exposition()
    _daemon(out, status)
    for monitor in status.monitors:
        labels: Labels = {"monitor": monitor.name}
        _source(out, labels, monitor)
        for alert in monitor.verdict.alerts:
            if monitor.has_counts or alert.firing:
                out.add(names.ALERT_FIRING, alert_labels(monitor.name, alert), alert.firing)
        if not monitor.has_counts:
            continue
        for table in monitor.snapshot.tables:
            _table(out, labels, table, monitor.snapshot.spec)
        _top_class(out, monitor)
        _verdict(out, monitor)
        _counters(out, labels, monitor.snapshot.counters)
    return chain(out.pieces(), [generate_latest(ProcessCollector(registry=None))])


@lru_cache(maxsize=1024)
def _decimals(thresholds: tuple[float, ...]) -> tuple[str, ...]:
    return tuple(map(decimal, thresholds))


def _of_class(target: str) -> Labels:
    return {"class": target} if target else {}


def _table(out: Exposition, monitor: Labels, table: WindowCounts, spec: MonitorSpec) -> None:
    labels = monitor | {"window": table.window, "view": table.view} | _of_class(table.target)
    rows = labels | {"threshold": _decimals(table.thresholds)}
    total = read(table.total, table.view, spec.missing_is_negative)
    _matrix(out, rows, total, names.RATIO, names.CONFUSION, names.WITHHELD)
    for metric, name in names.INTERVAL.items():
        for side, limit in zip(SIDES, total.interval(metric), strict=True):
            out.add_each(name, rows | {"side": side}, limit)
    if total.counts.both(moment=BASE).any():
        out.add_each(names.FLAGGED, rows, total.counts.flagged_share)
        out.add(names.COVERAGE, labels, total.counts.label_coverage[0])
    else:
        _withheld(out, names.WITHHELD, rows, "flagged", np.full(len(table.thresholds), "undefined"))
        _withheld(out, names.WITHHELD, labels, "label_coverage", np.array("undefined"))
    _single(out, names.AVERAGE_PRECISION, labels, average_precision(table, spec))
    for field, values, part in read_segments(table, spec, total):
        split: Labels = {"segment": field, "segment_value": tuple(values), **rows}
        _matrix(
            out, split, part, names.SEGMENT_RATIO, names.SEGMENT_CONFUSION, names.SEGMENT_WITHHELD
        )


def _matrix(
    out: Exposition,
    rows: Labels,
    readings: Readings,
    ratios: dict[str, names.Name],
    confusion: names.Name,
    withheld: names.Name,
    prefix: str = "",
) -> None:
    for cell in CELLS:
        out.add_each(confusion, rows | {"cell": cell}, readings.cell(cell))
    for metric, name in ratios.items():
        out.add_each(name, rows, readings.ratios[metric])
        _withheld(out, withheld, rows, prefix + metric, readings.reasons[metric])


def _withheld(
    out: Exposition, name: names.Name, rows: Labels, metric: str, reasons: Reasons
) -> None:
    for reason in np.unique(reasons[reasons != ""]).tolist():
        labels = rows | {"metric": metric, "reason": reason}
        out.add_each(name, labels, np.where(reasons == reason, 1.0, np.nan))


def _single(out: Exposition, name: names.Name, labels: Labels, reading: Reading) -> None:
    out.add(name, labels, reading.value)
    metric = name.text.removeprefix("prmonitor_").removesuffix("_ratio")
    _withheld(out, names.WITHHELD, labels, metric, np.array(reading.reason))


def _top_class(out: Exposition, monitor: MonitorStatus) -> None:
    classes = monitor.snapshot.spec.classes
    for window, view in dict.fromkeys((t.window, t.view) for t in monitor.snapshot.tables if t.top):
        labels: Labels = {"monitor": monitor.name, "window": window, "view": view}
        top = top_class(monitor.snapshot, window, view)
        rows = labels | {"class": classes}
        _matrix(
            out,
            rows,
            top.classes,
            names.TOP_RATIO,
            names.TOP_CONFUSION,
            names.WITHHELD,
            "top_class_",
        )
        for average, readings in top.averages.items():
            for metric, name in names.TOP_MEAN.items():
                _single(out, name, labels | {"average": average}, readings[metric])


def _verdict(out: Exposition, monitor: MonitorStatus) -> None:
    for box in boxes(monitor):
        bound, advice = box.bound, box.advice
        labels: Labels = {"monitor": monitor.name, "bound": bound.name, "window": bound.window.text}
        labels |= {"threshold": decimal(bound.threshold)} | _of_class(box.target)
        for (metric, side), limit in box.limits.items():
            out.add(names.BOUND, labels | {"metric": metric, "side": side}, limit)
        for side, threshold in zip(SIDES, advice.feasible or (), strict=False):
            out.add(names.FEASIBLE, labels | {"side": side}, threshold)
        if advice.suggestion:
            out.add(names.SUGGESTED_THRESHOLD, labels, advice.suggestion.threshold)
        for point, ratios in (
            (advice.suggestion, names.SUGGESTED),
            (advice.baseline, names.BASELINE),
        ):
            for metric in PAIR if point else ():
                out.add(ratios[metric], labels, getattr(point, metric))
    for estimate in monitor.verdict.estimates:
        labels = {"monitor": monitor.name, "window": estimate.window}
        labels |= {"threshold": decimal(estimate.threshold)} | _of_class(estimate.target)
        out.add(names.ESTIMATED[estimate.metric], labels, estimate.value)
        out.add(names.ESTIMATE_ERROR, labels | {"metric": estimate.metric}, estimate.error)


def _counters(out: Exposition, labels: Labels, counters: Counters) -> None:
    known = {(stream, outcome, ""): 0 for stream in STREAMS for outcome in OUTCOMES}
    for (stream, outcome, reason), count in (known | dict(counters.events)).items():
        out.add(
            names.EVENTS, labels | {"stream": stream, "outcome": outcome, "reason": reason}, count
        )
    out.add(names.PENDING, labels, counters.fates.get("pending", 0))
    for fate in FATES:
        out.add(names.FATES, labels | {"fate": fate}, counters.fates.get(fate, 0))
    out.add(names.MATCHED, labels, counters.matched_labels)
    out.add(names.ORPHANS, labels, counters.orphan_labels)
    edges = [*(f"{seconds}.0" for seconds in DELAY_BOUNDS_S), "+Inf"]
    for edge, count in zip(edges, accumulate(counters.delay_counts), strict=True):
        out.add(names.DELAY, labels | {"le": edge}, count, "_bucket")
    out.add(names.DELAY, labels, sum(counters.delay_counts), "_count")
    out.add(names.DELAY, labels, counters.delay_sum_s, "_sum")
    for stream, feed in counters.feeds.items():
        out.add(names.LAST_EVENT, labels | {"stream": stream}, _seconds(feed.last_ms))
    out.add(names.CLOCK, labels, _seconds(counters.watermark_ms))
    out.add(names.LOSSES, labels, counters.losses)
    out.add(names.HELD, labels, counters.held)
    out.add(names.HELD_BYTES, labels, counters.held_bytes)
    out.add(names.SAMPLE, labels, counters.sample_share)


def _source(out: Exposition, labels: Labels, monitor: MonitorStatus) -> None:
    for topic, lag in monitor.lag.items():
        out.add(names.LAG, labels | {"topic": topic}, lag)
    out.add(names.CAUGHT_UP, labels, monitor.caught_up)
    # Several partitions may have the same fault, and a series may appear only once.
    for kind, topic in dict.fromkeys((p.kind, p.topic) for p in monitor.problems):
        out.add(names.SOURCE_PROBLEM, labels | {"kind": kind, "topic": topic}, 1)


def _daemon(out: Exposition, status: Status) -> None:
    for kind in dict.fromkeys(problem.kind for problem in status.problems):
        out.add(names.DAEMON_PROBLEM, {"kind": kind}, 1)
    out.add(names.CHECKPOINT, {}, _seconds(status.checkpointed_at_ms))
    out.add(names.RELOAD_OK, {}, status.reload_ok)
    out.add(names.RELOADED, {}, _seconds(status.reloaded_at_ms))
    for url, sends in status.sends.items():
        out.add(names.SENDS, {"alertmanager": url}, sends.total)
        out.add(names.FAILED_SENDS, {"alertmanager": url}, sends.failed)
    out.add(names.BUILD, _versions(), 1)


@cache
def _versions() -> Labels:
    return {"version": version("prmonitor"), "python": platform.python_version()}


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000
