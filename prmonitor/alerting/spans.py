"""The evidence in spans of buckets: kernels that keep running sums and find the strongest."""

import math
from typing import Any, NamedTuple

import numpy as np

from prmonitor.aggregate.confusion import STATES
from prmonitor.alerting.histograms import LONGEST_SPAN
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats, Ints
from prmonitor.model.spec import BUCKETS_PER_WINDOW

SPANS = np.array([1, 2, 4, 8, 16, 32, 60, 120, 240, 480, LONGEST_SPAN])
# Real ratios wobble from bucket to bucket by more than sampling explains. At high traffic that
# would page, so each bucket is granted this much variance, relative to p (1 - p).
WOBBLE = 0.0025
BUDGET_PERIOD_MS = 30 * 86_400_000

LIMIT, DRIFT, START, FIRING, ONSET, FIRED_GOOD, FIRED_TOTAL = range(7)
"""The columns that say what to look for in each series. A LIMIT of NaN skips the series."""
QUESTION_COLUMNS = 7

_GOOD, _BAD, _SPREAD, _GOOD_SQUARES, _GOOD_WEIGHTS, _BAD_SQUARES, _BAD_WEIGHTS = range(7)
_BEST, _WORST = range(2)


class _View(NamedTuple):
    """Which rows of the sums to scan. Passed as a plain tuple, which numba takes in faster."""

    origin: int
    """The bucket at row 0."""
    kept: int
    first_stop: int
    last_stop: int
    width: int
    """Of a row, in buckets of the bound's window."""
    scale: float
    """The largest factor on one case, which is above 1 for F-beta."""


def evidence_needed(window_ms: int, evaluation_ms: int, budget: float, series: int = 1) -> float:
    """The level that a series on its limit passes `budget / series` times in 30 days."""
    bucket_ms = window_ms / BUCKETS_PER_WINDOW
    looks = BUDGET_PERIOD_MS / bucket_ms * math.sqrt(max(1, bucket_ms / evaluation_ms))
    level = math.log(max(20, series * looks / budget))
    return level - math.log(level) / 2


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
def _weigh(cells: Floats, factors: Floats, moment: int) -> float:
    moment, total = min(moment, cells.shape[2] - 1), 0.0
    for side in range(2):
        for state in range(STATES):
            total += factors[side, state] * cells[side, state, moment]
    return total


@kernel
def accumulate(
    bins: Floats, changed: Ints, cases: Floats, moments: tuple[int, int, int], sums: Floats, at: int
) -> None:
    """Bring the sums up to date with the changed rows of the bins, whose row 0 is at row `at`."""
    summed, squares, weights = moments
    for place in range(bins.shape[1]):
        for case in range(2):
            own, factors = sums[place, case], cases[case]
            for i in range(len(changed)):
                cells, row = bins[changed[i], place], at + changed[i]
                stop = at + (changed[i + 1] if i + 1 < len(changed) else len(bins)) + 1
                good, bad = _weigh(cells, factors[0], summed), _weigh(cells, factors[1], summed)
                for column in range(own.shape[1]):
                    if column >= _GOOD_SQUARES:
                        outcome, is_weight = divmod(column - _GOOD_SQUARES, 2)
                        added = _weigh(cells, factors[outcome], weights if is_weight else squares)
                    else:
                        added = (good, bad, (good + bad) ** 2)[column]
                    before, after = own[row + 1, column], own[row, column] + added
                    own[row + 1, column] = after
                    if after != before:
                        for later in range(row + 2, stop):
                            own[later, column] = after + (own[later, column] - before)


@inlined
def _unit(sums: Floats, start: int, stop: int) -> float:
    """The larger of sum(w^2) / sum(w) among good and among bad outcomes."""
    if sums.shape[1] <= _GOOD_SQUARES:
        return 1.0
    unit = 0.0
    for squares in (_GOOD_SQUARES, _BAD_SQUARES):
        weights = sums[stop, squares + 1] - sums[start, squares + 1]
        if weights > 0:
            unit = max(unit, (sums[stop, squares] - sums[start, squares]) / weights)
    return unit


@inlined
def _episode_rate(best: Floats, question: Floats, view: _View, stop: int) -> float:
    """The best-case rate of the episode before `stop`, which a recovery must stand out from."""
    onset = math.ceil(question[ONSET] / view.width) - view.origin
    start = min(max(onset, view.kept), stop)
    good = best[stop, _GOOD] - best[start, _GOOD]
    total = good + best[stop, _BAD] - best[start, _BAD]
    if onset < view.kept:
        good += question[FIRED_GOOD]
        total += question[FIRED_TOTAL]
    unit = max(_unit(best, start, stop), 1e-300)
    return float(min(question[LIMIT], (good + unit) / (total + 2 * unit)))


@inlined
def _noise(sums: Floats, view: _View, start: int, stop: int, total: float, unit: float) -> float:
    """The span's variance over that of as many independent outcomes of weight 1."""
    crowd = (sums[stop, _SPREAD] - sums[start, _SPREAD]) / (total * view.width)
    if (stop - start) * view.width >= BUCKETS_PER_WINDOW:
        # Otherwise one nightly batch, however large, would count as a single wobbly bucket.
        crowd = min(crowd, total / BUCKETS_PER_WINDOW)
    return float(max(unit, view.scale * _unit(sums, start, stop)) + WOBBLE * crowd)


@inlined
def _scan_series(sums: Floats, question: Floats, changed: Ints, view: _View, found: Floats) -> None:
    """Leave in `found` the strongest breach or, if it is firing, recovery that beats it."""
    limit, firing = question[LIMIT], question[FIRING] > 0
    own = sums[_WORST if firing else _BEST]
    floor = math.ceil(question[START] / view.width) - view.origin
    unit = view.scale * _unit(own, view.kept, view.last_stop)
    following = shortest = reach = 0
    for stop in range(max(view.first_stop, floor + 1), view.last_stop + 1):
        # A breach is new only if it holds a changed row. A recovery depends on earlier ones too.
        while following < len(changed) and view.kept + changed[following] < stop:
            reach, shortest, following = view.kept + changed[following], 0, following + 1
        while following and not firing and shortest < len(SPANS) and stop - SPANS[shortest] > reach:
            shortest += 1
        for i in range(shortest, len(SPANS)):
            start = max(stop - SPANS[i], floor)
            if start < view.kept or (i and SPANS[i] * view.width > LONGEST_SPAN):
                break
            good, bad = own[stop, _GOOD] - own[start, _GOOD], own[stop, _BAD] - own[start, _BAD]
            total = good + bad
            if total > 0 and unit > 0 and (good >= limit * total) == firing:
                rate = _episode_rate(sums[_BEST], question, view, start) if firing else limit
                # The chi-square is never below the log likelihood ratio, and is cheaper.
                if (good - rate * total) ** 2 > found[0] * unit * total * rate * (1 - rate):
                    noise = _noise(own, view, start, stop, total, unit) + question[DRIFT] * total
                    evidence = log_likelihood_ratio(good, bad, rate) / noise
                    if evidence > found[0]:
                        found[0], found[1], found[2] = evidence, good, total
                        found[3], found[4] = view.origin + start, view.origin + stop
            if start == floor:
                break


@kernel
def scan(
    sums: Floats, questions: Floats, changed: Ints, packed: Any, needed: float, found: Floats
) -> bool:
    """With no `changed` rows, every span is looked at. True if any has more than `needed`."""
    view, any_found = _View(*packed), False
    for place in range(len(sums)):
        found[place, 0] = needed
        if not math.isnan(questions[place, LIMIT]):
            _scan_series(sums[place], questions[place], changed, view, found[place])
            any_found |= found[place, 0] > needed
    return any_found
