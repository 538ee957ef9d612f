"""What one label source has brought by each second, beside what was due from it.

A prediction falls due bit by bit, as its source's labels are delayed. So `DUE` is the predictions
convolved with those delays, and labels are to be expected in proportion to it.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from prmonitor.kernels.jit import inlined, kernel
from prmonitor.labels import arrivals
from prmonitor.labels.delays import (
    KNOTS,
    MIDDLE,
    SLICES,
    STEP_COLUMNS,
    STEPS,
    WEIGHT,
    WIDTH,
    StoredFloats,
    add_delay,
    count_at,
    fit,
    locate,
    thin,
)
from prmonitor.model.events import Floats, Ints

SECONDS, DUE, LOW_DUE, HIGH_DUE, PREDICTED, OWN = range(6)
LOW_MATCHED, HIGH_MATCHED, REPEATED, ARRIVED, REJECTED, PACE = range(6, 12)
"""The columns of the totals. DUE, PREDICTED, ARRIVED and REJECTED are of all shards, and OWN is
this join's predictions. PACE is no sum: it is how many have lately fallen due in a second."""
COLUMNS = PACE + 1
_FIRST_S, _KNOTS, _SLICES, _FITTED_S, _SAMPLES, _FIT_AT, _SAMPLE, _MATCHED = range(8)
_RECENT_S, _RECENT_DUE = 8, 9
"""The registers. _SAMPLE is that of the latest second, and _MATCHED the count before it."""
_SAMPLES_PER_FIT, _SAMPLES_KEPT, _LEAST_MEMORY_S = 64, 2000, 3600
_PACE_S, _PACE_PREDICTIONS = 300, 200
_LULL = 3
"""While predictions fall due this many times more slowly than usual, time counts for less."""


@inlined
def _of_both_sides(sums: Floats, low: int) -> float:
    """Retractions can take a period's sum below zero."""
    return float(max(sums[low] + sums[low + 1], 0.0))


@kernel
def matched(sums: Floats) -> float:
    return _of_both_sides(sums, LOW_MATCHED)


@kernel
def own_due(sums: Floats) -> float:
    return _of_both_sides(sums, LOW_DUE)


@kernel
def unanswered(before: Floats, now: Floats) -> float:
    """The predictions that fell due between two totals.

    At most as many as came then: delays change, so the past alone does not show a feed to be down.
    """
    return float(min(now[DUE] - before[DUE], now[PREDICTED] - before[PREDICTED]))


def busy_s(length_s: float, predictions: float, pace: float) -> int:
    """The length of a period in which so many fell due, less what a lull in those explains."""
    return int(min(length_s, _LULL * predictions / pace) if pace else length_s)


@inlined
def _fall_due(past: Floats, slices: Floats, length_s: float, now: Floats) -> None:
    """Up to the second before this one, whose predictions are not all known yet."""
    for own in slices:
        width = max(own[WIDTH], length_s)
        middle = now[SECONDS] - length_s / 2 - max(own[MIDDLE], 1.0)
        start, end = locate(past, middle - width / 2), locate(past, middle + width / 2)
        for column in (DUE, LOW_DUE, HIGH_DUE):
            count = count_at(past, end, column) - count_at(past, start, column)
            now[column] += own[WEIGHT] * count * length_s / width


@kernel
def _learn(
    registers: Floats, past: Floats, steps: Floats, slices: Floats, now: Floats, wait_s: int,
    late_s: int,
) -> None:  # fmt: skip
    """From the sample of the second that has ended. It stands for all of that second's matches."""
    labels, sample = matched(now) - registers[_MATCHED], int(registers[_SAMPLE])
    registers[_MATCHED], registers[_SAMPLE] = matched(now), 0
    delay_s = min(max(sample % (1 << arrivals.DELAY_BITS) - late_s, 0), wait_s)
    if not sample or labels <= 0 or delay_s > now[SECONDS] - registers[_FIRST_S]:
        return
    add_delay(steps, delay_s, labels)
    registers[_SAMPLES] += 1
    if registers[_SAMPLES] >= registers[_FIT_AT]:
        samples, since_s = min(registers[_SAMPLES] / 8, _SAMPLES_PER_FIT), registers[_FITTED_S]
        age = (now[SECONDS] - since_s) / max(2 * wait_s, _LEAST_MEMORY_S)
        kept = math.exp(-min(age, samples / _SAMPLES_KEPT))
        registers[_SLICES] = fit(steps, past, since_s, now[SECONDS], kept, slices)
        registers[_FITTED_S], registers[_FIT_AT] = now[SECONDS], registers[_SAMPLES] + samples


@inlined
def _keep_pace(registers: Floats, length_s: float, due: float, now: Floats) -> None:
    kept = 1 / (1 + min(length_s / _PACE_S, due / _PACE_PREDICTIONS))
    registers[_RECENT_S] = kept * registers[_RECENT_S] + length_s
    registers[_RECENT_DUE] = kept * registers[_RECENT_DUE] + due
    # After a back-fill, ordinary traffic is no lull.
    ever = now[DUE] / (now[SECONDS] - registers[_FIRST_S])
    now[PACE] = min(registers[_RECENT_DUE] / registers[_RECENT_S], ever)


@inlined
def _knot(registers: Floats, past: Floats, second: int, wait_s: int) -> int:
    """The knot of this second. One before it marks the end of a pause."""
    size = int(registers[_KNOTS])
    for knot_s in (second - 1, second):
        if past[size - 1, 0] < knot_s:
            size = thin(past, wait_s) if size == KNOTS else size
            for column in range(past.shape[1]):
                past[size, column] = past[size - 1, column]
            past[size, 0], size = knot_s, size + 1
    registers[_KNOTS] = size
    return size - 1


@inlined
def _column(channel: int, source: int) -> int:
    """SECONDS for a sample of the delays, and -1 for what is not this source's concern."""
    if channel == arrivals.PREDICTED:
        return PREDICTED
    if arrivals.LOW <= channel <= arrivals.HIGH:
        return OWN
    if 0 <= channel - arrivals.FIRST_MATCHED - 2 * source <= 1:
        return LOW_MATCHED + channel - arrivals.FIRST_MATCHED - 2 * source
    if channel == 2 * source + 1:
        return ARRIVED
    if channel == arrivals.FIRST_DELAY + source:
        return SECONDS
    if channel == arrivals.REPEATED:
        return REPEATED
    return REJECTED if channel == arrivals.REJECTED else -1


@kernel
def _add_up(
    rows: Ints, source: int, wait_s: int, late_s: int, registers: Floats, past: Floats,
    steps: Floats, slices: Floats, totals: Floats,
) -> int:  # fmt: skip
    used = 1
    for i in range(len(rows)):
        column, second, count = _column(rows[i, 0], source), rows[i, 1], rows[i, 2]
        if column < 0 or not count:
            continue
        if not registers[_FIRST_S]:
            totals[0, SECONDS] = registers[_FIRST_S] = second - 1
        before = totals[used - 1]
        length_s = second - before[SECONDS]
        if used == 1 or length_s > 0:
            now, used, known = totals[used], used + 1, past[: int(registers[_KNOTS])]
            for each in range(COLUMNS):
                now[each] = before[each]
            if length_s > 0:
                _learn(registers, known, steps, slices, before, wait_s, late_s)
                now[SECONDS] = second
                _fall_due(known, slices[: int(registers[_SLICES])], length_s, now)
                _keep_pace(registers, length_s, now[DUE] - before[DUE], now)
        if column == SECONDS:
            registers[_SAMPLE] = max(registers[_SAMPLE], count)
            continue
        totals[used - 1, column] += count
        if column in (PREDICTED, OWN):
            side = DUE if column == PREDICTED else LOW_DUE + rows[i, 0] - arrivals.LOW
            past[_knot(registers, past, second, wait_s), side] += count
    return used


def _first_registers() -> Floats:
    registers = np.zeros(_RECENT_DUE + 1)
    registers[_KNOTS], registers[_SLICES] = 2, 1
    return registers


def _first_knots() -> Floats:
    past = np.zeros((KNOTS, HIGH_DUE + 1))
    past[1, SECONDS] = 1
    return past


@dataclass
class Expectation:
    """Until it has seen labels, it takes them to come at once."""

    now: StoredFloats = field(default_factory=lambda: np.zeros(COLUMNS))
    """The totals up to the latest second in which anything happened."""
    registers: StoredFloats = field(default_factory=_first_registers)
    past: StoredFloats = field(default_factory=_first_knots)
    """Its columns are the first four of the totals, as if labels came at once."""
    steps: StoredFloats = field(default_factory=lambda: np.zeros((STEPS, STEP_COLUMNS)))
    slices: StoredFloats = field(default_factory=lambda: np.eye(SLICES, WEIGHT + 1, WEIGHT))

    @property
    def first_s(self) -> int:
        return int(self.registers[_FIRST_S])

    @property
    def spread_s(self) -> float:
        """Between its fastest and its slowest labels."""
        return float(self.slices[int(self.registers[_SLICES]) - 1, MIDDLE] - self.slices[0, MIDDLE])

    def advance(self, rows: Ints, seconds: int, source: int, wait_s: int, late_s: int) -> Floats:
        """The totals before these rows, and after each of their seconds, of which there are at
        most so many. Predictions arrive up to `late_s` after the time that delays count from."""
        totals = np.empty((min(len(rows), seconds) + 1, COLUMNS))
        totals[0] = self.now
        state = self.registers, self.past, self.steps, self.slices
        totals = totals[: _add_up(rows, source, wait_s, late_s, *state, totals)]
        self.now = totals[-1].copy()
        return totals
