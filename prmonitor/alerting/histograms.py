"""The histograms that rules, diagnosis and estimates read."""

import math
from dataclasses import replace

import numpy as np

from prmonitor.aggregate.curve import fine_grid
from prmonitor.alerting.checks import Check
from prmonitor.config.schema import MonitorConfig
from prmonitor.config.values import Duration
from prmonitor.model.spec import BUCKETS_PER_WINDOW, FOREVER_MS, VIEWS, HistogramSpec, View

LONGEST_SPAN = 16 * BUCKETS_PER_WINDOW
CATCH_UP_BUCKETS = 120
"""The clock may jump this far, and the longest spans that ended meanwhile are still whole."""
CALIBRATION_WINDOWS = 16
_LADDER_STEPS = (1, 2, 4, 6, 8, 12, 16, 24, 32, 44, 56, 72, 90, 128, 192, 320)


def ladder(threshold: float) -> tuple[float, ...]:
    """A few thresholds, dense around this one. The fine grid is too large to keep by segment."""
    grid = fine_grid()
    steps = np.array(_LADDER_STEPS)
    places = np.searchsorted(grid, threshold) + np.concatenate([-steps, steps])
    return tuple(sorted({threshold, *grid.take(places, mode="clip").tolist()}))


def _wait_buckets(check: Check) -> int:
    return math.ceil(check.monitor.labels.wait.ms * BUCKETS_PER_WINDOW / check.bound.window.ms)


def _at_threshold(check: Check, view: View, window_ms: int, buckets: int) -> HistogramSpec:
    bound = check.bound
    return HistogramSpec(
        view, window_ms, (bound.threshold,), buckets, check.target, segment=bound.per
    )


def axis(check: Check) -> list[HistogramSpec]:
    """The stretches of prediction time that the evidence rule scans, finest and newest first."""
    window_ms, wait = check.bound.window.ms, _wait_buckets(check)
    reach = LONGEST_SPAN + CATCH_UP_BUCKETS
    if wait <= LONGEST_SPAN:
        return [_at_threshold(check, "live", window_ms, reach + wait + 1)]
    ends = [_at_threshold(check, view, window_ms, reach + 1) for view in VIEWS]
    if not check.needs_labels:
        return ends[:1]
    width = math.ceil(wait / LONGEST_SPAN)
    buckets = math.ceil((wait + reach) / width) + 1
    return [*ends, _at_threshold(check, "live", window_ms * width, buckets)]


def window_histogram(check: Check, view: View, segment: str | None) -> HistogramSpec:
    """One of the monitor's own, at all of its thresholds."""
    thresholds = check.monitor.thresholds_of(check.target)
    return HistogramSpec(
        view, check.bound.window.ms, thresholds, target=check.target, segment=segment
    )


def diagnosis_histograms(check: Check) -> list[HistogramSpec]:
    """Counts at other thresholds: fine in time for a window, coarse for an episode."""
    bound, wait = check.bound, _wait_buckets(check)
    thresholds = ladder(bound.threshold) if bound.per else None
    live = HistogramSpec(
        "live", bound.window.ms, thresholds, target=check.target, segment=bound.per
    )
    half = BUCKETS_PER_WINDOW // 2
    width = max(half, math.ceil(wait / 32))
    history = math.ceil((wait + LONGEST_SPAN) / width) + 1
    found = [live, replace(live, window_ms=live.window_ms * width, buckets=history)]
    if wait > half or not bound.per:
        found.append(replace(live, view="settled"))
    if width > BUCKETS_PER_WINDOW:
        found.append(replace(live, view="settled", window_ms=live.window_ms * half, buckets=33))
    return found


def curve_histogram(check: Check, view: View) -> HistogramSpec:
    """For average precision. By segment value it moves in quarter windows, to save memory."""
    whole = HistogramSpec(view, check.bound.window.ms, None, target=check.target)
    if not check.bound.per:
        return whole
    return replace(whole, window_ms=whole.window_ms * 15, buckets=5, segment=check.bound.per)


def baseline_histogram(check: Check) -> HistogramSpec:
    """What `max_drop` compares with: a trailing period and the window after it, or a reference."""
    period = check.bound.baseline
    view: View = "live" if check.metric == "flagged" else "settled"
    histogram = _at_threshold(check, "settled", FOREVER_MS, 1)
    if isinstance(period, Duration):
        steps = baseline_buckets(check)
        gap = min(math.ceil(check.bound.window.ms * steps / period.ms), 4 * steps)
        histogram = _at_threshold(
            check, view, period.ms * BUCKETS_PER_WINDOW // steps, steps + gap + 1
        )
    return replace(histogram, thresholds=None) if check.metric == "average_precision" else histogram


def baseline_buckets(check: Check) -> int:
    return 6 if check.metric == "average_precision" else BUCKETS_PER_WINDOW


def score_histograms(
    config: MonitorConfig, view: View, window_ms: int, target: int
) -> list[HistogramSpec]:
    """For estimates: the fine grid, then a ladder for each segment field."""
    thresholds = config.thresholds_of(target)
    edges = tuple(sorted({*thresholds, *ladder(thresholds[len(thresholds) // 2])}))
    whole = HistogramSpec(view, window_ms, None, target=target)
    split = [replace(whole, thresholds=edges, segment=field.text) for field in config.segments]
    return [whole, *split]


def calibration_histograms(
    config: MonitorConfig, window_ms: int, target: int
) -> list[HistogramSpec]:
    """The same, settled, with a bucket for each of the last windows."""
    histograms = score_histograms(config, "settled", window_ms * BUCKETS_PER_WINDOW, target)
    return [replace(histogram, buckets=CALIBRATION_WINDOWS + 1) for histogram in histograms]


def estimated_windows(config: MonitorConfig) -> list[Duration]:
    if config.estimate:
        return list(config.windows)
    return list(dict.fromkeys(bound.window for bound in config.bounds if bound.estimated))
