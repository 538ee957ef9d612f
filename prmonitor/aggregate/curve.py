"""The precision-recall curve, from counts on a fixed fine grid of scores."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.confusion import CASES, WEIGHT, Confusion
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import ASSUMED, NEGATIVE, POSITIVE, Floats

_MANTISSAS = [*range(10, 20), *range(20, 50, 2), *range(50, 100, 5)]


@cache
def fine_grid() -> Floats:
    """Short decimals, dense wherever scores crowd. Stored counts refer to them by position."""

    def decades(first: int, last: int, mantissas: list[int] = _MANTISSAS) -> list[float]:
        return [float(f"{m}e{e - 1}") for e in range(first, last) for m in mantissas]

    tail = [x for x in decades(-15, -9, [10, 15, 20, 30, 50, 70]) + decades(-9, -1) if x < 0.05]
    unit = [*tail, *(i / 200 for i in range(10, 191)), *(round(1 - x, 16) for x in tail)]
    tiny = decades(-300, -45, [10])[::5] + decades(-45, -15, [10, 30])
    large = [i / 20 for i in range(20, 200)] + [i / 2 for i in range(20, 200)]
    large += [*range(100, 1000, 2), *decades(3, 9), *decades(9, 19, [10, 20, 50])]
    # Probabilities written per cent or per mille crowd below 100 and 1000.
    scaled = [round(top - x, 8) for top in (100, 1000) for x in decades(-5, 1)[::2]]
    negative = [-x for x in [*tail[::2], *(i / 100 for i in range(5, 100)), *large]]
    return np.unique([*negative, 0.0, *tiny, *unit, *large, *scaled])


@dataclass(frozen=True)
class Curve:
    """Counts in the occupied bins of the fine grid, from the last to be flagged to the first."""

    thresholds: Floats
    """The edge at which each bin is flagged. Counts at these thresholds are exact."""
    bins: Floats
    """Shape (thresholds, state, moment)."""
    lowest: Floats
    highest: Floats
    """The range of scores ever seen in each bin. Where they are equal, the bin is one tie."""
    lower_is_positive: bool = False

    @staticmethod
    def of_bins(bins: Floats, lowest_bin: int, ranges: Floats, lower_is_positive: bool) -> "Curve":
        """From a run of the fine grid's bins, and the range of scores in each of all its bins."""
        occupied = np.flatnonzero(bins[..., CASES].any(axis=-1))
        fine = occupied + lowest_bin
        lowest, highest = ranges[fine].T
        if lower_is_positive:
            edges = np.where(fine < len(fine_grid()), fine_grid().take(fine, mode="clip"), highest)
            return Curve(edges[::-1], bins[occupied[::-1]], lowest[::-1], highest[::-1], True)
        edges = np.where(fine > 0, fine_grid()[fine - 1], lowest)
        return Curve(edges, bins[occupied], lowest, highest)

    @property
    def confusion(self) -> Confusion:
        """Shape (thresholds,)."""
        nothing_below = np.zeros((1, *self.bins.shape[1:]))
        return Confusion.from_bins(np.concatenate([nothing_below, self.bins]))

    def at(self, threshold: float) -> Confusion:
        """Shape (). A bin is flagged if its edge is."""
        sign = -1 if self.lower_is_positive else 1
        split = np.searchsorted(sign * self.thresholds, sign * threshold)
        return Confusion(np.array([self.bins[:split].sum(axis=0), self.bins[split:].sum(axis=0)]))

    @property
    def average_precision(self) -> float:
        """As scikit-learn defines it, taking different scores in one bin to be in random order."""
        return _average_precision(np.ascontiguousarray(self.bins), self.lowest == self.highest)


@kernel
def _average_precision(bins: Floats, is_tie: NDArray[np.bool_]) -> float:
    weight = min(WEIGHT, bins.shape[2] - 1)
    total = tp = flagged = 0.0
    for i in range(len(bins) - 1, -1, -1):
        gain, own = bins[i, POSITIVE, weight], bins[i]
        size = gain + own[NEGATIVE, weight] + own[ASSUMED, weight]
        if gain > 0:
            size = max(size, gain)  # Against rounding.
            cases = own[POSITIVE, CASES] + own[NEGATIVE, CASES] + own[ASSUMED, CASES]
            if is_tie[i] or cases <= 1:
                total += gain * (tp + gain) / (flagged + size)
            else:
                total += gain * _mixed(tp, max(flagged, 0.0), gain, size, size / cases)
        tp, flagged = tp + gain, flagged + size
    return total / tp if total else np.nan


@inlined
def _mixed(tp: float, before: float, gain: float, size: float, unit: float) -> float:
    """The mean precision at a bin's positives, after `before` flagged cases of which `tp` are true.

    A positive at rank k of the bin counts itself and a share of the k - 1 cases before it.
    Precision is then share + excess / (flagged so far), whose mean over k is a log.
    """
    share = min(max((gain - unit) / (size - unit), 0.0), 1.0)
    excess = tp + min(unit, gain) - share * (before + unit)
    rest = math.log((before + size + unit / 2) / (before + 1.5 * unit))
    return min(max(share + excess * (unit / (before + unit) + rest) / size, 0.0), 1.0)
