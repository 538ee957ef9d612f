"""The evidence in spans of buckets: running sums over a tally, and the scan for the strongest."""

import math
from dataclasses import dataclass

import numpy as np

from prmonitor.alerting.checks import Check
from prmonitor.alerting.readings import Changes
from prmonitor.core.counts import Counts
from prmonitor.core.events import Floats
from prmonitor.core.jit import kernel
from prmonitor.core.spec import BUCKETS_PER_WINDOW, TallySpec

SPANS = (1, 2, 4, 8, 16, 32, 60, 120, 240, 480, 960)
# Real ratios wobble from bucket to bucket by more than sampling explains. At high traffic that
# would page, so each bucket is granted this much variance, relative to p (1 - p).
WOBBLE = 0.0025
BUDGET_PERIOD_MS = 30 * 86_400_000

LIMIT, DRIFT, START, FIRING, ONSET, FIRED_GOOD, FIRED_TOTAL = range(7)
"""The columns that say what to look for in each series. A LIMIT of NaN skips the series."""
QUESTION_COLUMNS = 7

_GOOD, _BAD, _SPREAD, _GOOD_SQUARES, _GOOD_WEIGHTS, _BAD_SQUARES, _BAD_WEIGHTS = range(7)
_BEST, _WORST = range(2)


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


@kernel
def _accumulate(
    bins: Floats, cases: Floats, moments: tuple[int, int, int], sums: Floats, at: int, since: int
) -> None:
    """Bring the sums up to date from row `since` of the bins, whose row 0 is at row `at`."""
    last = bins.shape[4] - 1
    summed, squares, weights = min(moments[0], last), min(moments[1], last), min(moments[2], last)
    for row in range(since, bins.shape[0]):
        for place in range(bins.shape[1]):
            for case in range(2):
                before, after = sums[place, case, at + row], sums[place, case, at + row + 1]
                good = bad = 0.0
                for side in range(2):
                    for state in range(5):
                        amount = bins[row, place, side, state, summed]
                        good += cases[case, 0, side, state] * amount
                        bad += cases[case, 1, side, state] * amount
                after[_GOOD] = before[_GOOD] + good
                after[_BAD] = before[_BAD] + bad
                after[_SPREAD] = before[_SPREAD] + (good + bad) ** 2
                for column in range(_GOOD_SQUARES, sums.shape[3]):
                    outcome, is_weight = divmod(column - _GOOD_SQUARES, 2)
                    added = 0.0
                    for side in range(2):
                        for state in range(5):
                            cell = bins[row, place, side, state, weights if is_weight else squares]
                            added += cases[case, outcome, side, state] * cell
                    after[column] = before[column] + added


@kernel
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


@kernel
def _episode_rate(best: Floats, question: Floats, onset: int, kept: int, stop: int) -> float:
    """The best-case rate of the episode before `stop`, which a recovery must stand out from."""
    start = min(max(onset, kept), stop)
    good = best[stop, _GOOD] - best[start, _GOOD]
    total = good + best[stop, _BAD] - best[start, _BAD]
    if onset < kept:
        good += question[FIRED_GOOD]
        total += question[FIRED_TOTAL]
    unit = max(_unit(best, start, stop), 1e-300)
    return float(min(question[LIMIT], (good + unit) / (total + 2 * unit)))


@kernel
def _scan(
    sums: Floats,
    questions: Floats,
    rows: tuple[int, int, int, int],
    origin: int,
    width: int,
    scale: float,
    needed: float,
    found: Floats,
) -> int:
    """For each series, the strongest breach or, if it is firing, the strongest recovery."""
    kept, first_stop, last_stop, longest = rows
    count = 0
    for place in range(sums.shape[0]):
        question = questions[place]
        limit, firing = question[LIMIT], question[FIRING] > 0
        if math.isnan(limit):
            continue
        own = sums[place, _WORST if firing else _BEST]
        floor = math.ceil(question[START] / width) - origin
        onset = math.ceil(question[ONSET] / width) - origin
        kept_unit = _unit(own, kept, last_stop)
        strongest = needed
        for stop in range(max(first_stop, floor + 1), last_stop + 1):
            for length in SPANS:
                start = max(stop - length, floor)
                if start < kept or length > longest:
                    break
                good = own[stop, _GOOD] - own[start, _GOOD]
                bad = own[stop, _BAD] - own[start, _BAD]
                total = good + bad
                if total > 0 and (good >= limit * total) == firing:
                    rate = limit
                    if firing:
                        rate = _episode_rate(sums[place, _BEST], question, onset, kept, start)
                    # The chi-square is never below the log likelihood ratio, and is cheaper.
                    excess, variance = (good - rate * total) ** 2, total * rate * (1 - rate)
                    if excess > strongest * scale * kept_unit * variance and kept_unit > 0:
                        crowd = (own[stop, _SPREAD] - own[start, _SPREAD]) / (total * width)
                        if (stop - start) * width >= BUCKETS_PER_WINDOW:
                            crowd = min(crowd, total / BUCKETS_PER_WINDOW)
                        unit = scale * max(kept_unit, _unit(own, start, stop))
                        noise = unit + WOBBLE * crowd + question[DRIFT] * total
                        evidence = log_likelihood_ratio(good, bad, rate) / noise
                        if evidence > strongest:
                            strongest = evidence
                            row = found[count]
                            row[0], row[1], row[2] = place, evidence, good
                            row[3], row[4], row[5] = total, origin + start, origin + stop
                if start == floor:
                    break
        count += strongest > needed
    return count


@dataclass(frozen=True)
class Span:
    place: int
    evidence: float
    good: float
    total: float
    start: int
    stop: int
    """In buckets of the bound's window; `stop` is the first one after the span."""
    tally: TallySpec


class Stretch:
    """Running sums over one tally of the axis, redone only from the first bucket that changed."""

    def __init__(self, check: Check, tally: TallySpec) -> None:
        self.unscanned = 0
        """Spans that end in this bucket or later have changed since `mark_scanned`."""
        self._tally, self._check = tally, check
        self._changes = Changes(tally)
        self._width = tally.window_ms // check.bound.window.ms
        self._scale = float(check.seen.max())
        self._sums = np.zeros((0, 2, 0, 0))
        self._found = np.zeros((0, 6))
        self._origin = self._first = self._stop = 0

    def follow(self, counts: Counts) -> None:
        first, bins = counts.bins(self._tally)
        rows, places = bins.shape[:2]
        changed = self._changes.earliest(counts)
        since = self._stop if changed is None else min(changed, self._stop)
        shape = (places, 2, rows + rows // 4 + 2, 3 if bins.shape[4] == 1 else 7)
        if self._sums.shape != shape:
            self._sums, self._found, since = np.zeros(shape), np.zeros((places, 6)), first
        # Starting afresh now and then also sheds the rounding error of a huge weight.
        if since <= first or first + rows - self._origin >= shape[2]:
            self._origin = since = first
        self._first, self._stop = first, first + rows
        self.unscanned = min(self.unscanned, since * self._width)
        if since < self._stop:
            at = first - self._origin
            _accumulate(bins, self._check.cases, self._check.moments, self._sums, at, since - first)

    def mark_scanned(self) -> None:
        self.unscanned = self._last * self._width

    @property
    def _last(self) -> int:
        """A coarse bucket in progress ends in the future, and the fine ones cover it."""
        return self._stop - (self._width > 1)

    def scan(self, questions: Floats, needed: float, since: int) -> list[Span]:
        """Look at the spans that end in bucket `since` or later."""
        width, origin, last = self._width, self._origin, self._last
        first = max(since // width, self._first)
        if first >= last:
            return []
        longest = max(1, SPANS[-1] // width)
        rows = (self._first - origin, first + 1 - origin, last - origin, longest)
        count = _scan(self._sums, questions, rows, origin, width, self._scale, needed, self._found)
        return [
            Span(int(place), evidence, good, total, int(a) * width, int(b) * width, self._tally)
            for place, evidence, good, total, a, b in (
                self._found[:count].tolist() if count else ()
            )
        ]
