"""From rows to entries: the score bin and state of each, for one class."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.curve import fine_grid
from prmonitor.aggregate.histogram import Entries
from prmonitor.join.rows import LABEL, REMOVED, TIME, TIME_SHIFT, VALUE_MASK, VALUE_OFFSET
from prmonitor.kernels.intrinsics import unsigned
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import NEGATIVE, PENDING, POSITIVE, Floats, Ints

# Scores that share sign, exponent and this many more bits share a place in the guide.
_GUIDE_SHIFT = 52 - 7
_GUIDE_MASK = (1 << 64 - _GUIDE_SHIFT) - 1
_STATES = np.array([PENDING, NEGATIVE, POSITIVE], np.int8)
_MARGIN = 32
"""The fine grid is kept in runs of this many bins, so that histograms are seldom widened."""


@inlined
def _place(edges: Floats, guide: NDArray[np.uint16], score: float, bits: int) -> int:
    """How many edges are at or below the score. The guide only narrows the search."""
    key = bits >> _GUIDE_SHIFT & _GUIDE_MASK
    low, high = int(np.int64(guide[key, 0])), int(np.int64(guide[key, 1]))
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if edges[middle] <= score else (low, middle)
    return low + int((low < high) & (edges[unsigned(low)] <= score))


@kernel
def _classify(
    rows: Ints, floats: Floats, word: int, positive: int, edges: Floats,
    guide: NDArray[np.uint16], fine: NDArray[np.int32], ranges: Floats, out: Entries,
) -> tuple[int, int]:  # fmt: skip
    """Fill in the entries, widen the score ranges, and return the span of fine bins met."""
    first, last = len(ranges), 0
    for i in range(len(rows)):
        score, value = floats[i, word], rows[i, LABEL] & VALUE_MASK
        place = _place(edges, guide, score, rows[i, word])
        out.time[i] = rows[i, TIME] >> TIME_SHIFT
        out.place[i] = place
        # Labels and removals come in no order that a branch predictor could learn.
        out.state[i] = _STATES[int(value != 0) + int(value == positive)]
        out.amount[i, 0] = 1 - 2 * int(rows[i, TIME] & REMOVED != 0)
        cell = fine[unsigned(place)]
        lowest, highest = ranges[unsigned(cell), 0], ranges[unsigned(cell), 1]
        if (score < lowest) | (score > highest):
            ranges[cell, 0], ranges[cell, 1] = min(lowest, score), max(highest, score)
        first, last = min(first, cell), max(last, cell)
    return first, last


def empty_ranges() -> Floats:
    """The lowest and highest score seen in each fine bin."""
    return np.tile([np.inf, -np.inf], (len(fine_grid()) + 1, 1))


class Bins:
    """Edges at the fine grid and at every threshold, so one search serves all histograms."""

    def __init__(self, thresholds: frozenset[float]) -> None:
        self._edges = np.append(np.union1d(fine_grid(), list(thresholds)), np.inf)
        starts = np.arange(_GUIDE_MASK + 1, dtype=np.uint64) << np.uint64(_GUIDE_SHIFT)
        ends = starts + np.uint64((1 << _GUIDE_SHIFT) - 1)
        limits = np.stack([starts, ends], axis=1).view(np.float64)
        places = np.searchsorted(self._edges[:-1], limits, side="right")
        self._guide = np.sort(places, axis=1).astype(np.uint16)
        self._fine = self.bin_of(None)

    def bin_of(self, thresholds: Iterable[float] | None) -> NDArray[np.int32]:
        """For each of our bins, the bin among these thresholds, or in the fine grid."""
        lower_edges = np.append(-np.inf, self._edges[:-1])
        coarse = fine_grid() if thresholds is None else list(thresholds)
        return np.searchsorted(coarse, lower_edges, side="right").astype(np.int32)

    def classify(
        self, rows: Ints, word: int, positive: int, moments: int, ranges: Floats
    ) -> tuple[Entries, range]:
        """Entries for the score in this word, with only CASES filled in, and their fine bins."""
        n = len(rows)
        out = Entries(
            np.empty(n, np.int64),
            np.empty(n, np.int32),
            np.empty(n, np.int8),
            np.empty((n, moments)),
        )
        first, last = _classify(
            rows, rows.view(np.float64), word, positive + VALUE_OFFSET, self._edges, self._guide,
            self._fine, ranges, out,
        )  # fmt: skip
        stop = min((last // _MARGIN + 1) * _MARGIN, len(ranges))
        return out, range(first // _MARGIN * _MARGIN, stop)


shared_bins = lru_cache(maxsize=32)(Bins)
