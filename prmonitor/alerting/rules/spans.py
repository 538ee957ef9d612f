"""What one span of buckets shows, read from prefix sums. A span is the rows [start, stop)."""

import math
from typing import NamedTuple

import numpy as np

from prmonitor.alerting.plan import LONGEST_SPAN
from prmonitor.kernels.intrinsics import natural
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats
from prmonitor.model.spec import BUCKETS_PER_WINDOW

SPANS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 23, 32, 44, 60, 120, 240, 480, LONGEST_SPAN])
# Real ratios wobble from bucket to bucket by more than sampling explains. At high traffic that
# would page, so each bucket is granted this much variance, relative to p (1 - p).
WOBBLE = 0.0025
BUDGET_PERIOD_MS = 30 * 86_400_000
WINDOW_OUTCOMES = 20
"""A window's ratio on fewer says nothing."""
_TYPICAL_OF_BUCKETS = 64

GOOD, BAD, SPREAD, GOOD_SQUARES, GOOD_WEIGHTS, BAD_SQUARES, BAD_WEIGHTS = range(7)
"""The columns of the sums. The last four are there only with weights."""


class Series(NamedTuple):
    """One segment value, in the best or the worst case for open labels."""

    sums: Floats
    first: int
    last: int
    """Spans lie between these rows."""
    width: int
    """Of a row, in buckets of the bound's window."""
    window: int
    """In rows."""
    row_ms: float
    scale: float
    """The largest factor on one case, which is above 1 for F-beta."""
    unit: float
    """The weight of one independent outcome in a typical bucket."""


def evidence_needed(window_ms: int, evaluation_ms: int, budget: float, series: int = 1) -> float:
    """The level that a series on its limit passes `budget / series` times in 30 days."""
    bucket_ms, share = window_ms / BUCKETS_PER_WINDOW, budget / series
    buckets = BUDGET_PERIOD_MS / bucket_ms
    # A false alert can last as long as the longest span, and no other fires meanwhile.
    buckets = max(buckets - share * LONGEST_SPAN, buckets / 2)
    level = math.log(max(20, buckets * math.sqrt(max(1, bucket_ms / evaluation_ms)) / share))
    return level - math.log(level) / 3


@kernel
def log_likelihood_ratio(good: float, bad: float, rate: float) -> float:
    """Of the observed rate against `rate`."""
    # At a rate of exactly 0 or 1, a rounding error in a weighted sum would be infinite evidence.
    rate = min(max(rate, 1e-9), 1 - 1e-9)
    total, evidence = good + bad, 0.0
    if good > 0:
        evidence += good * math.log(good / (total * rate))
    if bad > 0:
        evidence += bad * math.log(bad / (total * (1 - rate)))
    return evidence


@inlined
def rise(before: tuple[float, float], after: tuple[float, float]) -> float:
    """The evidence that the rate of good outcomes has risen. Negative for a fall."""
    direction = after[0] * before[1] - before[0] * after[1]
    if direction == 0:
        return 0.0
    pooled = (before[0] + after[0]) / (before[0] + before[1] + after[0] + after[1])
    evidence = log_likelihood_ratio(before[0], before[1], pooled)
    return math.copysign(evidence + log_likelihood_ratio(after[0], after[1], pooled), direction)


@inlined
def outcomes(series: Series, start: int, stop: int) -> tuple[float, float]:
    """The good and the bad."""
    sums, start, stop = series.sums, natural(start), natural(stop)
    return sums[stop, GOOD] - sums[start, GOOD], sums[stop, BAD] - sums[start, BAD]


@inlined
def is_empty(series: Series, start: int, stop: int) -> bool:
    good, bad = outcomes(series, start, stop)
    return good + bad <= 0


@inlined
def typical_unit(sums: Floats, first: int, last: int, scratch: Floats) -> float:
    """The upper quartile of the latest buckets' units, among good or among bad outcomes.

    A span may lack the heavy cases by chance, so its own weights are not enough. A mean would let
    one outlier blunt every span.
    """
    if sums.shape[1] <= GOOD_SQUARES:
        return 1.0
    typical = 0.0
    for squares in (GOOD_SQUARES, BAD_SQUARES):
        count = 0
        for row in range(last - 1, first - 1, -1):
            weights = sums[row + 1, squares + 1] - sums[row, squares + 1]
            if weights > 0:
                unit, place = (sums[row + 1, squares] - sums[row, squares]) / weights, count
                while place and scratch[place - 1] > unit:
                    scratch[place] = scratch[place - 1]
                    place -= 1
                scratch[place] = unit
                count += 1
                if count == _TYPICAL_OF_BUCKETS:
                    break
        if count:
            typical = max(typical, scratch[3 * (count - 1) // 4])
    return typical


@inlined
def unit_of(series: Series, start: int, stop: int) -> float:
    """The larger of sum(w^2) / sum(w) among good and among bad outcomes, or the typical one."""
    sums, unit = series.sums, series.unit
    for squares in range(GOOD_SQUARES, sums.shape[1], 2):
        weights = sums[stop, squares + 1] - sums[start, squares + 1]
        if weights > 0:
            unit = max(unit, series.scale * (sums[stop, squares] - sums[start, squares]) / weights)
    return unit


@kernel
def independent(series: Series, start: int, stop: int, drift: float) -> tuple[float, float]:
    """The good and bad outcomes of weight 1 that would be as telling, were they independent."""
    good, bad = outcomes(series, start, stop)
    total = good + bad
    if total <= 0:
        return 0.0, 0.0
    crowd = (series.sums[stop, SPREAD] - series.sums[start, SPREAD]) / (total * series.width)
    if stop - start >= series.window:
        # Otherwise one nightly batch, however large, would count as a single wobbly bucket.
        crowd = min(crowd, total / BUCKETS_PER_WINDOW)
    noise = unit_of(series, start, stop) + WOBBLE * crowd + drift * total
    return good / noise, bad / noise


@inlined
def shortfall(
    series: Series, start: int, stop: int, limit: float, drift: float, least: float
) -> float:
    """The evidence that the span's rate is under the limit, or 0 if that is at most `least`."""
    good, bad = outcomes(series, start, stop)
    gap = limit * (good + bad) - good
    # The chi-square is never below the log likelihood ratio, and is cheaper.
    if gap <= 0 or gap**2 <= least * series.unit * (good + bad) * limit * (1 - limit):
        return 0.0
    good, bad = independent(series, start, stop, drift)
    evidence = log_likelihood_ratio(good, bad, limit)
    return evidence if evidence > least else 0.0


@inlined
def window_is_past(series: Series, stop: int, limit: float) -> bool:
    """Is the ratio of the window that ends here under the limit?"""
    start = max(stop - series.window, series.first)
    good, bad = outcomes(series, start, stop)
    if good >= limit * (good + bad):
        return False
    return good + bad >= WINDOW_OUTCOMES * unit_of(series, start, stop)
