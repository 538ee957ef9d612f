"""Bounds that a history supports: a threshold for a goal, and limits that it would have kept."""

import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from prmonitor.aggregate.confusion import BASE, BELOW, FLAGGED, SQUARE, Confusion, ratio
from prmonitor.aggregate.withheld import EXPLANATIONS
from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.rules.sensitivity import HOUR_MS, smallest_fall, time_to_alert_ms
from prmonitor.alerting.rules.spans import SPANS
from prmonitor.alerting.verdict import Verdict
from prmonitor.config.monitor import Bound, MonitorConfig
from prmonitor.config.values import Duration
from prmonitor.errors import Failure
from prmonitor.export.report import MonitorReport
from prmonitor.export.windows import PAIR, RatioTable, WindowReport, decimal
from prmonitor.ingest.files.reading import Progress
from prmonitor.model.events import ASSUMED, NEGATIVE, POSITIVE, Floats, Predictions
from prmonitor.model.spec import BUCKETS_PER_WINDOW
from prmonitor.model.text import duration, iso
from prmonitor.replay.history import History
from prmonitor.replay.limits import Key, Limit, tightest_limits
from prmonitor.replay.totals import settle, totals_spec

MARGIN = 0.02
"""Room below the history's own uncertainty, for the slow wobble that every live model has."""
_OUTCOMES_PER_WINDOW = 20
_LONGER_WINDOWS = tuple(map(Duration.parse, ("1d", "7d")))
_LARGE_FALL = 0.2

Goals = Mapping[str, float]
"""The least precision, recall, or both."""


@dataclass(frozen=True)
class _Measured:
    value: float
    limit: float
    outcomes: float
    """The effective number of cases behind the value."""


@dataclass(frozen=True)
class _Proposal:
    target: str
    threshold: float
    ratios: Mapping[str, _Measured]


def suggest(
    config: MonitorConfig,
    history: History,
    goals: Goals,
    progress: Progress,
    warn: Callable[[str], None] = warnings.warn,
) -> str:
    """A `bounds:` block, with its reasons as comments. `warn` is called even if there is none."""
    monitor = settle(totals_spec(monitor_spec(config)), history, progress)
    report = MonitorReport("", config, monitor.snapshot(), Verdict())
    for warning in report.warnings:
        warn(warning)
    points = [_choose(config, window, goals) for window in report.windows()]
    span_ms = history.ordering.last_ms[Predictions] - history.first_ms if history.is_dated else 0
    bounds = [_bound(config, point, span_ms) for point in points]
    limits: Mapping[Key, Limit] = {}
    closing = "Without times, how soon a fall would be caught is unknown."
    if span_ms:
        by_class = {point.target: (point.threshold,) for point in points}
        thresholds = by_class if config.classes else by_class[""]
        trial = config.model_copy(update={"bounds": tuple(bounds), "thresholds": thresholds})
        limits, pages = tightest_limits(trial, history, progress)
        closing = f"Alerts that this would have raised on the same history: {pages}."
    lines = ["bounds:"]
    for bound, point in zip(bounds, points, strict=True):
        lines += _entry(bound, point, limits, span_ms)
    return "\n".join([*lines, f"# {closing}"])


def _choose(config: MonitorConfig, window: WindowReport, goals: Goals) -> _Proposal:
    listed = window.total
    on_curve = goals and config.predictions.has_score
    table = window.curve() if on_curve else listed
    merit = _merit_for_goals(table, listed, goals, window.target) if goals else _merit(listed)
    if not on_curve:
        bounded = [
            b.threshold for b in config.bounds if b.target in (None, window.target) and not b.at
        ]
        merit[np.isin(listed.rows, bounded)] += 10  # Above that of any without a bound.
    too_few = Failure(f"Too few labelled cases{_of(window.target)} to suggest any bound.")
    if np.isnan(merit).all():
        raise too_few
    # Of equally good thresholds, take the one that flags the fewest.
    strictest = 0 if config.predictions.lower_is_positive else -1
    best = int(np.flatnonzero(merit == np.nanmax(merit))[strictest])
    ratios = {}
    for metric in PAIR:
        lower = table.interval(metric)["lower"][best]
        limit = goals.get(metric, math.floor(100 * np.nan_to_num(lower - MARGIN)) / 100)
        if limit > 0 and (metric in goals or not _is_uneven(listed, metric)):
            value = float(table.ratios[metric][best])
            ratios[metric] = _Measured(value, limit, _outcomes(table.counts[best], metric))
    if not ratios:
        raise too_few
    return _Proposal(window.target, float(table.rows[best]), ratios)


def _merit(table: RatioTable) -> Floats:
    f1 = table.ratios["f1"]
    return np.array(table.ratios["precision"] if np.isnan(f1).all() else f1)


def _merit_for_goals(table: RatioTable, listed: RatioTable, goals: Goals, target: str) -> Floats:
    """NaN where the lower end of the 95% interval misses a goal, which would not last."""
    if "recall" in goals and _is_uneven(listed, "recall"):
        raise Failure(f"Recall{_of(target)} cannot be measured. {EXPLANATIONS['uneven_labels']}")
    lower = {metric: table.interval(metric)["lower"] for metric in goals}
    if _is_uneven(listed, "recall"):
        # Below the threshold in use few cases get labels, so precision there says little.
        covered = _covered(table.counts) >= 0.95 * np.nanmax(_covered(listed.counts))
        lower = {metric: np.where(covered, limit, np.nan) for metric, limit in lower.items()}
    room: Floats = np.min([lower[metric] - goal for metric, goal in goals.items()], axis=0)
    if np.isnan(room).all():
        return room
    if np.nanmax(room) < 0:
        wanted = " and ".join(f"{metric} {goal:g}" for metric, goal in goals.items())
        nearest = " and ".join(f"{m} {x[np.nanargmax(room)]:.3f}" for m, x in lower.items())
        raise Failure(
            f"No threshold gives {wanted}{_of(target)} with confidence. "
            f"The nearest that this history supports is {nearest}."
        )
    other = table.counts.tp if "precision" in goals else table.counts.precision
    return np.where(room >= 0, room if len(goals) > 1 else other, np.nan)


def _is_uneven(table: RatioTable, metric: str) -> bool:
    return bool((table.reasons[metric] == "uneven_labels").any())


def _covered(counts: Confusion) -> Floats:
    return ratio(counts.tp + counts.fp, counts.of(FLAGGED, moment=BASE))


def _outcomes(counts: Confusion, metric: str) -> float:
    side, *bad = (FLAGGED, NEGATIVE, ASSUMED) if metric == "precision" else (BELOW, POSITIVE)
    squares = counts.of(FLAGGED, POSITIVE, moment=SQUARE) + counts.of(side, *bad, moment=SQUARE)
    return float((counts.tp + counts.of(side, *bad)) ** 2 / squares)


def _of(target: str) -> str:
    return target and f" for class {target!r}"


def _bound(config: MonitorConfig, point: _Proposal, span_ms: int) -> Bound:
    """In the monitor's first window, unless that holds too few cases to ever show a fall."""
    fewest = min(measured.outcomes for measured in point.ratios.values())
    windows = [config.windows[0], *(w for w in _LONGER_WINDOWS if w.ms > config.windows[0].ms)]
    enough = (w for w in windows if fewest * w.ms >= _OUTCOMES_PER_WINDOW * span_ms)
    name = f"suggested-{point.target}"[:128] if point.target else "suggested"
    limits = {metric: {"min": measured.limit} for metric, measured in point.ratios.items()}
    at = {"threshold": point.threshold, "window": next(enough, windows[-1]).text}
    return Bound.model_validate({"name": name, "class": point.target or None, **at, **limits})


def _entry(
    bound: Bound, point: _Proposal, limits: Mapping[Key, Limit], span_ms: int
) -> Iterator[str]:
    yield f"  - name: {_quoted(bound.name)}"
    if point.target:
        yield f"    class: {_quoted(point.target)}"
    yield f"    threshold: {decimal(bound.threshold)}"
    yield f"    window: {bound.window.text}"
    for metric, measured in point.ratios.items():
        yield f"    # It was {measured.value:.3f}, on {measured.outcomes:,.0f} cases."
        limit, wanted = limits.get((bound.name, metric)), decimal(measured.limit)
        if limit and limit.value < measured.limit:
            yield f"    # It varies too much for a limit of {wanted}."
            if page := limit.first_page:
                since, until = (iso(ms, "seconds") for ms in (page.start_ms, page.end_ms))
                yield f"    # That first pages on the predictions from {since} to {until}."
                yield "    # If this was a fault, leave it out with --since or --until."
            measured = replace(measured, limit=limit.value)
        if span_ms:
            yield f"    # {_sensitivity(measured, bound.window.ms, span_ms)}"
        yield f"    {metric}: {{min: {decimal(measured.limit)}}}"


def _quoted(name: str) -> str:
    return name if name == "suggested" else json.dumps(name, ensure_ascii=False)


def _sensitivity(measured: _Measured, window_ms: int, span_ms: int) -> str:
    traffic = measured.outcomes * HOUR_MS / span_ms, measured.value
    longest_ms = window_ms * SPANS[-1] // BUCKETS_PER_WINDOW
    falls = [
        max(math.floor(100 * (measured.limit - _LARGE_FALL)) / 100, 0),
        smallest_fall(*traffic, measured.limit, window_ms, window_ms=window_ms),
        smallest_fall(*traffic, measured.limit, longest_ms, window_ms=window_ms),
    ]
    caught = [
        f"to {fall:g} in {duration(delay_ms)}"
        for fall in sorted({fall for fall in falls if fall is not None})
        if (delay_ms := time_to_alert_ms(*traffic, fall, measured.limit, window_ms=window_ms))
    ]
    if not caught:
        return "There are too few cases for any fall to be caught."
    return f"Once labels are in, a fall is caught: {', '.join(caught)}."
