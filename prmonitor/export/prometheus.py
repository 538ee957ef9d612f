"""A report in Prometheus's text format. The metrics are declared in metric_names.py."""

import math
import platform
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import chain, compress, islice, product
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import ProcessCollector, generate_latest

from prmonitor.aggregate.comparison.differences import Judgement
from prmonitor.alerting.verdict import Alert
from prmonitor.export import metric_names as names
from prmonitor.export.comparisons import ComparisonReport, comparisons
from prmonitor.export.metric_names import Family
from prmonitor.export.report import MonitorReport, Report, alert_labels
from prmonitor.export.routing import Routing
from prmonitor.export.windows import PAIR, ProjectedReport, Ratio, RatioTable, WindowReport, decimal
from prmonitor.model.counters import DELAY_BOUNDS_S, FATES, Counters
from prmonitor.model.events import Floats

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PIECE_BYTES, _LINES_AT_ONCE = 1 << 19, 512
_MONITOR = '\n"'
"""Stands for the name and its closing quote in cached lines. No escaped text has a newline."""
_AGES_SHOWN = [8, 12, 16, 20, 24, 28, 32, 36]

Labels = dict[str, str | tuple[str, ...]]
"""A tuple stands for an axis of the values, in the order of the mapping."""
_Samples = tuple[str, Labels, list[float] | Floats]
"""A suffix for the family's name, labels, and values."""


class Exposition:
    """One scrape. None and NaN are left out. Values stay numbers until `pieces` writes them.

    prometheus-client wants an object for each series and the whole text in memory, and takes about
    ten times as long. The tests hold this writer to that library's output.
    """

    def __init__(self) -> None:
        self._families: dict[Family, list[_Samples]] = {family: [] for family in names.ALL}

    def add(self, family: Family, labels: Labels, value: float | None, suffix: str = "") -> None:
        if value is not None:
            self._families[family].append((suffix, labels, [float(value)]))

    def add_each(self, family: Family, labels: Labels, values: ArrayLike, suffix: str = "") -> None:
        self._families[family].append((suffix, labels, np.asarray(values, float).ravel()))

    def pieces(self) -> Iterator[bytes]:
        texts, size = [], 0
        for text in self._texts():
            texts.append(text)
            if (size := size + len(text)) >= _PIECE_BYTES:
                yield "".join(texts).encode()
                texts, size = [], 0
        yield "".join(texts).encode()

    def _texts(self) -> Iterator[str]:
        for family, groups in self._families.items():
            header = f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.kind}\n"
            for suffix, labels, values in groups:
                for text in _written(family.name + suffix, labels, values):
                    yield header + text
                    header = ""


def _written(name: str, labels: Labels, values: list[float] | Floats) -> Iterator[str]:
    """Fill the values and the monitor's name into the lines, and drop the lines of NaNs."""
    numbers = values if isinstance(values, list) else values.tolist()
    monitor = _escaped(str(labels.get("monitor"))) + '"'
    shared = labels | {"monitor": None} if "monitor" in labels else labels
    lines_of = _cached_lines if len(numbers) <= _LINES_AT_ONCE else _lines
    lines = iter(lines_of(name, *shared.items()))
    for start in range(0, len(numbers), _LINES_AT_ONCE):
        own = numbers[start : start + _LINES_AT_ONCE]
        template: Iterable[str] = islice(lines, len(own))
        if math.isnan(sum(own)):
            is_known = [value == value for value in own]
            template, own = compress(template, is_known), [*compress(own, is_known)]
        if text := "".join(template) % tuple(own):
            yield text.replace(_MONITOR, monitor)


def _lines(name: str, *labels: tuple[str, str | tuple[str, ...] | None]) -> Iterator[str]:
    """Each with `%r` for its value. A label of None is the monitor's name."""
    order = sorted(range(len(labels)), key=lambda i: labels[i][0])
    for pairs in product(*(_pairs(key, own) for key, own in labels)):
        listed = ",".join([pairs[i] for i in order])
        yield name + ("{" + listed + "}" if listed else "") + " %r\n"


@lru_cache(maxsize=256)
def _cached_lines(name: str, *labels: tuple[str, str | tuple[str, ...] | None]) -> Sequence[str]:
    """Most monitors have the same series."""
    return [*_lines(name, *labels)]


def _pairs(key: str, values: str | tuple[str, ...] | None) -> list[str]:
    if values is None:
        return [f'{key}="{_MONITOR}']
    texts = map(_escaped, [values] if isinstance(values, str) else values)
    return [f'{key}="{text}"'.replace("%", "%%") for text in texts]


@lru_cache(maxsize=4096)
def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def render(report: Report) -> Iterator[bytes]:
    """The text is written as it is read."""
    out = Exposition()
    _daemon(out, report)
    for file, alert in report.file_alerts.items():
        _alert(out, report.routing, file, alert)
    for monitor in report.monitors:
        labels: Labels = {"monitor": monitor.name}
        _source(out, labels, monitor)
        for alert in monitor.verdict.alerts:
            is_shown = not alert.variant or alert.variant in monitor.variants
            if alert.firing or (monitor.has_counts and is_shown):
                _alert(out, report.routing, monitor.name, alert)
        if not monitor.has_counts:
            continue
        for name, own in monitor.variants.items() or [("", monitor)]:
            _ratios(out, labels | ({"variant": name} if name else {}), own)
        for name in monitor.variants:
            out.add(names.CHAMPION, labels | {"variant": name}, name == monitor.champion)
        for comparison in comparisons(monitor):
            _comparison(out, labels, comparison)
        _counters(out, labels, monitor.snapshot.counters)
    return chain(out.pieces(), [generate_latest(ProcessCollector(registry=None))])


def _ratios(out: Exposition, labels: Labels, monitor: MonitorReport) -> None:
    """Of one variant, if there are any."""
    for window in monitor.windows():
        _window(out, labels, window)
        wanted = monitor.config.segment_thresholds(window.name, window.target or None)
        for own in filter(None, (window, window.decisions())):
            _at_thresholds(out, labels, own)
            if projected := monitor.projected(own):
                _projected(out, labels, projected)
                if own is window and window.name == monitor.config.windows[0].text:
                    _maturity_curve(out, labels, projected)
            if shown := tuple(threshold for threshold in own.total.rows if threshold in wanted):
                _segments(out, labels, own, shown)
    _top_class(out, labels, monitor)
    _verdict(out, labels, monitor)


@lru_cache(maxsize=1024)
def _decimals(thresholds: tuple[float, ...]) -> tuple[str, ...]:
    return tuple(map(decimal, thresholds))


def _of_class(target: str) -> Labels:
    return {"class": target} if target else {}


def _of_window(window: WindowReport) -> Labels:
    return {"window": window.name, "view": window.view, **_of_class(window.target)}


def _alert(out: Exposition, routing: Routing, owner: str, alert: Alert) -> None:
    labels: Labels = {**routing.labels(owner, alert), **alert_labels(alert)}
    out.add(names.ALERT_FIRING, labels, alert.firing)
    if alert.firing:
        fired_s = _seconds(alert.fired_at_ms or 0)
        for name, text in routing.annotations(owner, alert).items():
            out.add(names.ANNOTATION, labels | {"annotation": name, "text": text}, fired_s)


def _window(out: Exposition, monitor: Labels, window: WindowReport) -> None:
    labels = monitor | _of_window(window)
    _ratio(out, names.COVERAGE, labels, window.label_coverage())
    _ratio(out, names.AVERAGE_PRECISION, labels, window.average_precision())


def _at_thresholds(out: Exposition, monitor: Labels, window: WindowReport) -> None:
    rows = monitor | _of_window(window) | {"threshold": _decimals(window.total.rows)}
    _with_intervals(out, rows, window.total)
    out.add_each(names.FLAGGED, rows, window.total.counts.flagged_share)
    if reason := window.label_coverage().reason:
        flagged = rows | {"metric": "flagged", "reason": reason}
        out.add_each(names.WITHHELD, flagged, np.ones(len(window.total.rows)))


def _with_intervals(out: Exposition, rows: Labels, table: RatioTable) -> None:
    _table(out, rows, table, names.TOTAL)
    for metric, family in names.INTERVAL.items():
        limits = table.interval(metric)
        out.add_each(family, {"side": tuple(limits), **rows}, [*limits.values()])


def _projected(out: Exposition, monitor: Labels, projected: ProjectedReport) -> None:
    window, thresholds = projected.live, _decimals(projected.total.rows)
    rows: Labels = {**monitor, **_of_window(window), "view": "projected", "threshold": thresholds}
    _with_intervals(out, rows, projected.total)
    shares = projected.maturity()
    out.add_each(names.MATURITY, {"cell": tuple(shares), **rows}, [*shares.values()])


def _maturity_curve(out: Exposition, labels: Labels, projected: ProjectedReport) -> None:
    """At the middle threshold and a few ages, which is enough to draw it."""
    (ages_ms, shares), rows = projected.curve(), projected.total.rows
    middle, labels = (len(rows) - 1) // 2, labels | _of_class(projected.live.target)
    ages = tuple(f"{age_ms / 1000:.6g}" for age_ms in ages_ms[_AGES_SHOWN])
    axes: Labels = {"cell": tuple(shares), "age_seconds": ages, "threshold": decimal(rows[middle])}
    values = np.array([own[_AGES_SHOWN, middle] for own in shares.values()])
    out.add_each(names.MATURITY_CURVE, axes | labels, values)


def _segments(
    out: Exposition, monitor: Labels, window: WindowReport, thresholds: tuple[float, ...]
) -> None:
    columns = [i for i, threshold in enumerate(window.total.rows) if threshold in thresholds]
    labels = monitor | _of_window(window)
    for field, table in window.segments():
        split: Labels = {**labels, "segment": field, "segment_value": tuple(table.rows)}
        _table(out, split | {"threshold": _decimals(thresholds)}, table, names.SEGMENT, columns)


def _table(
    out: Exposition,
    rows: Labels,
    table: RatioTable,
    families: names.TableFamilies,
    columns: list[int] | slice = slice(None),
) -> None:
    """`columns` chooses along the table's last axis."""
    cells = table.cells()
    counts = np.array([*cells.values()])[..., columns]
    out.add_each(families.confusion, {"cell": tuple(cells), **rows}, counts)
    for metric, family in families.ratios.items():
        out.add_each(family, rows, table.ratios[metric][..., columns])
        reasons = table.reasons[metric][..., columns]
        for reason in sorted(set(reasons.ravel().tolist()) - {""}):
            labels = rows | {"metric": families.prefix + metric, "reason": reason}
            out.add_each(families.withheld, labels, np.where(reasons == reason, 1.0, np.nan))


def _ratio(out: Exposition, family: Family, labels: Labels, ratio: Ratio) -> None:
    out.add(family, labels, ratio.value)
    if ratio.reason:
        metric = family.name.removeprefix("prmonitor_").removesuffix("_ratio")
        out.add(names.WITHHELD, labels | {"metric": metric, "reason": ratio.reason}, 1)


def _top_class(out: Exposition, owner: Labels, monitor: MonitorReport) -> None:
    for (window, view), top in monitor.top_class.items():
        labels = owner | {"window": window, "view": view}
        _table(out, labels | {"class": tuple(top.classes.rows)}, top.classes, names.TOP_CLASS)
        for average, ratios in top.averages.items():
            for metric, family in names.TOP_MEAN.items():
                _ratio(out, family, labels | {"average": average}, ratios[metric])


def _verdict(out: Exposition, owner: Labels, monitor: MonitorReport) -> None:
    for entry in monitor.bounds:
        bound, advice = entry.bound, entry.advice
        labels = owner | {"bound": bound.name, "window": bound.window.text}
        labels |= _of_class(entry.target)
        labels["threshold"] = "" if bound.at else decimal(bound.threshold)
        if advice.chosen:
            out.add(names.CHOSEN_THRESHOLD, labels, advice.chosen.threshold)
            for metric, value in advice.chosen.ratios.items():
                out.add(names.CHOSEN, labels | {"metric": metric}, value)
        for (metric, side), limit in entry.limits.items():
            out.add(names.BOUND, labels | {"metric": metric, "side": side}, limit)
        for side, threshold in zip(("lower", "upper"), advice.feasible or (), strict=False):
            out.add(names.FEASIBLE, labels | {"side": side}, threshold)
        if advice.suggestion:
            out.add(names.SUGGESTED_THRESHOLD, labels, advice.suggestion.threshold)
        points = (advice.suggestion, names.SUGGESTED), (advice.baseline, names.BASELINE)
        for (point, families), metric in product(points, PAIR):
            out.add(families[metric], labels, getattr(point, metric) if point else None)
    for estimate in (own for own in monitor.verdict.estimates if own.variant == monitor.variant):
        labels = owner | {"window": estimate.window}
        labels |= {"threshold": decimal(estimate.threshold)} | _of_class(estimate.target)
        out.add(names.ESTIMATED[estimate.metric], labels, estimate.value)
        out.add(names.ESTIMATE_ERROR, labels | {"metric": estimate.metric}, estimate.error)


def _comparison(out: Exposition, monitor: Labels, found: ComparisonReport) -> None:
    labels: Labels = {**monitor, **found.names, **_of_window(found.variant)}
    for verdict in get_args(Judgement):
        out.add(names.COMPARISON, labels | {"verdict": verdict}, verdict == found.verdict[0])
    for whose, cases in found.cases.items():
        out.add(names.COMPARED, labels | {"of": whose}, cases)
    for threshold, equivalent in found.equivalents.items():
        out.add(names.EQUIVALENT, labels | {"threshold": decimal(threshold)}, equivalent)
    for row in found.rows:
        own = labels | {"basis": row.basis, "metric": row.metric}
        own["threshold"] = "" if row.threshold is None else decimal(row.threshold)
        out.add(names.DIFFERENCE, own, row.difference.value)
        limits = np.array(row.difference.interval)
        out.add_each(names.DIFFERENCE_INTERVAL, own | {"side": ("lower", "upper")}, limits)


def _counters(out: Exposition, labels: Labels, counters: Counters) -> None:
    for (stream, outcome, reason), count in counters.events.items():
        own = labels | {"stream": stream, "outcome": outcome, "reason": reason}
        out.add(names.EVENTS, own, count)
    out.add(names.PENDING, labels, counters.fates.get("pending", 0))
    out.add_each(names.FATES, labels | {"fate": FATES}, [counters.fates.get(f, 0) for f in FATES])
    out.add(names.MATCHED, labels, counters.matched_labels)
    out.add(names.ORPHANS, labels, counters.orphan_labels)
    edges = *(f"{seconds}.0" for seconds in DELAY_BOUNDS_S), "+Inf"
    out.add_each(names.DELAY, labels | {"le": edges}, np.cumsum(counters.delay_counts), "_bucket")
    out.add(names.DELAY, labels, sum(counters.delay_counts), "_count")
    out.add(names.DELAY, labels, counters.delay_sum_s, "_sum")
    for stream, feed in counters.feeds.items():
        out.add(names.LAST_EVENT, labels | {"stream": stream}, _seconds(feed.last_ms))
    out.add(names.WATERMARK, labels, _seconds(counters.watermark_ms))
    out.add(names.LOSSES, labels, counters.losses)
    out.add(names.HELD, labels, counters.held)
    out.add(names.HELD_BYTES, labels, counters.held_bytes)
    out.add(names.SAMPLE, labels, counters.sample_share)


def _source(out: Exposition, labels: Labels, monitor: MonitorReport) -> None:
    for topic, lag in monitor.lag.items():
        out.add(names.LAG, labels | {"topic": topic}, lag)
    out.add(names.CAUGHT_UP, labels, monitor.caught_up)
    # Several partitions may have the same fault, and a series may appear only once.
    for kind, topic in dict.fromkeys(problem.key for problem in monitor.problems):
        out.add(names.SOURCE_PROBLEM, labels | {"kind": kind, "topic": topic}, 1)


def _daemon(out: Exposition, report: Report) -> None:
    for kind in dict.fromkeys(problem.kind for problem in report.problems):
        out.add(names.DAEMON_PROBLEM, {"kind": kind}, 1)
    out.add(names.CHECKPOINT, {}, _seconds(report.checkpointed_at_ms))
    # The shipped rules make alerts of the series that have these.
    labels: Labels = {**report.routing.daemon_labels}
    out.add(names.RELOAD_OK, labels, report.reload_ok)
    out.add(names.RELOADED, {}, _seconds(report.reloaded_at_ms))
    for url, sends in report.sends.items():
        out.add(names.SENDS, labels | {"alertmanager": url}, sends.total)
        out.add(names.FAILED_SENDS, labels | {"alertmanager": url}, sends.failed)
    out.add(names.RUNBOOK, {"url": report.routing.daemon_runbook}, 1)
    out.add(names.BUILD, _versions(), 1)


@cache
def _versions() -> Labels:
    return {"version": version("prmonitor"), "python": platform.python_version()}


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000
