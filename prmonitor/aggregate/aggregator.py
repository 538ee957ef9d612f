"""Counting the changes of a join: each row gets a score bin and a state, and enters histograms."""

import math
from collections.abc import Mapping
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.cells import Columns
from prmonitor.aggregate.confusion import BASE, CASES, MOMENTS, SQUARE, WEIGHT
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.curve import fine_grid
from prmonitor.aggregate.histogram import Histogram
from prmonitor.aggregate.history.candidates import ChangedRows
from prmonitor.join.changes import Changes
from prmonitor.join.news import happened_ms
from prmonitor.join.rows import (
    ID,
    LABEL,
    LEVEL_MASK,
    LEVEL_SHIFT,
    REMOVED,
    TIME,
    TIME_SHIFT,
    VALUE_MASK,
    VALUE_OFFSET,
    RowLayout,
)
from prmonitor.kernels.intrinsics import unsigned
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import NEGATIVE, PENDING, POSITIVE, Floats, Ints
from prmonitor.model.spec import AGE_STEPS, BUCKETS_PER_WINDOW, VIEWS, View

# Scores that share sign, exponent and this many more bits share a row of the guide.
_GUIDE_SHIFT = 52 - 7
_GUIDE_MASK = (1 << 64 - _GUIDE_SHIFT) - 1
_STATES = np.array([PENDING, NEGATIVE, POSITIVE], np.int8)
_FLAGS = np.array([0, 1], np.int32)
_MARGIN = 32
"""The fine grid is kept in runs of this many bins, so that histograms are seldom widened."""


@inlined
def _bin_index(edges: Floats, guide: NDArray[np.uint16], score: float, bits: int) -> int:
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
    guide: NDArray[np.uint16], fine: NDArray[np.int32], ranges: Floats, times: Ints, out: Columns,
) -> tuple[int, int]:  # fmt: skip
    """Fill in times and entries, widen the score ranges, and return the span of fine bins met."""
    (bin_indexes, states, amounts), first, last = out, len(ranges), 0
    for i in range(len(rows)):
        score, value = floats[i, word], rows[i, LABEL] & VALUE_MASK
        bin_index = bin_indexes[i] = _bin_index(edges, guide, score, rows[i, word])
        times[i] = rows[i, TIME] >> TIME_SHIFT
        # Labels and removals come in no order that a branch predictor could learn.
        states[i] = _STATES[int(value != 0) + int(value == positive)]
        amounts[i, 0] = 1 - 2 * int(rows[i, TIME] & REMOVED != 0)
        cell = fine[unsigned(bin_index)]
        lowest, highest = ranges[unsigned(cell), 0], ranges[unsigned(cell), 1]
        if (score < lowest) | (score > highest):
            ranges[cell, 0], ranges[cell, 1] = min(lowest, score), max(highest, score)
        first, last = min(first, cell), max(last, cell)
    return first, last


@kernel
def _place_in_time(
    rows: Ints,
    wait_ms: int,
    window_ms: int,
    cohorts: Ints,
    steps: NDArray[np.uint16],
    cases: Floats,
) -> None:
    """Each change's cohort, its step of age, and how many cases it stands for."""
    per_wait, per_cohort = 1 / wait_ms, BUCKETS_PER_WINDOW / window_ms
    for i in range(len(rows)):
        time = rows[i, TIME] >> TIME_SHIFT
        age = min(max(happened_ms(rows, i) - time, 0) * per_wait, 1.0)
        steps[i] = min(int(AGE_STEPS * math.sqrt(math.sqrt(age))), AGE_STEPS - 1)
        cohorts[i] = int((time + 0.5) * per_cohort)
        sign = 1 - 2 * int(rows[i, TIME] & REMOVED != 0)
        cases[i, 0] = sign << (rows[i, TIME] >> LEVEL_SHIFT & LEVEL_MASK)


def _develop(histogram: Histogram, bin_of: NDArray[np.int32], rows: Ints, columns: Columns) -> None:
    """Weights are left out: they would make a few labels decide the curve."""
    spec, n = histogram.spec, len(rows)
    cohorts, steps, cases = np.empty(n, np.int64), np.empty(n, np.uint16), np.empty((n, 1))
    _place_in_time(rows, spec.ages_ms, spec.window_ms, cohorts, steps, cases)
    histogram.fit(AGE_STEPS, range(0), 1)
    histogram.add((columns[0], columns[1], cases), cohorts, steps, bin_of)


class ScoreBins:
    """Edges at the fine grid and at every threshold, so one search serves all histograms."""

    def __init__(self, thresholds: frozenset[float], lower_is_positive: bool) -> None:
        self._thresholds = np.union1d(fine_grid(), list(thresholds))
        # A score that equals a threshold goes to its flagged side.
        edges = np.nextafter(self._thresholds, np.inf) if lower_is_positive else self._thresholds
        self._edges = np.append(edges, np.inf)
        starts = np.arange(_GUIDE_MASK + 1, dtype=np.uint64) << np.uint64(_GUIDE_SHIFT)
        ends = starts + np.uint64((1 << _GUIDE_SHIFT) - 1)
        limits = np.stack([starts, ends], axis=1).view(np.float64)
        bin_indexes = np.searchsorted(self._edges[:-1], limits, side="right")
        self._guide = np.sort(bin_indexes, axis=1).astype(np.uint16)
        self.bin_of = cache(self._bin_of)
        self._fine = self.bin_of(None)

    def _bin_of(
        self, thresholds: tuple[float, ...] | None, also: tuple[float, ...] = ()
    ) -> NDArray[np.int32]:
        """For each of our bins, the bin among these thresholds or the fine grid, and `also`."""
        lower_edges = np.append(-np.inf, self._thresholds)
        coarse = np.union1d(fine_grid() if thresholds is None else thresholds, also)
        return np.searchsorted(coarse, lower_edges, side="right").astype(np.int32)

    def classify(
        self, rows: Ints, word: int, positive: int, moments: int, ranges: Floats
    ) -> tuple[Ints, Columns, range]:
        """Times, entries with only CASES filled in, and fine bins, for the score in this word."""
        n = len(rows)
        times = np.empty(n, np.int64)
        out = np.empty(n, np.int32), np.empty(n, np.int8), np.empty((n, moments))
        first, last = _classify(
            rows, rows.view(np.float64), word, positive + VALUE_OFFSET, self._edges, self._guide,
            self._fine, ranges, times, out,
        )  # fmt: skip
        stop = min((last // _MARGIN + 1) * _MARGIN, len(ranges))
        return times, out, range(first // _MARGIN * _MARGIN, stop)


shared_bins = lru_cache(maxsize=32)(ScoreBins)


class Aggregator:
    """Of one part of a monitor."""

    def __init__(self, counts: Counts, layout: RowLayout) -> None:
        self.counts, self._layout = counts, layout
        self._slots = {name: layout.spec.segments.index(name) for name in counts.spec.segments}
        self._bins = shared_bins(
            frozenset(edge for spec in counts.histograms for edge in spec.thresholds or ()),
            counts.spec.lower_is_positive,
        )
        self._targets: dict[View, dict[int, list[tuple[Histogram, NDArray[np.int32]]]]]
        self._targets = {view: {} for view in VIEWS}
        for spec, histogram in counts.histograms.items():
            histograms = self._targets[spec.view].setdefault(spec.target, [])
            if spec.ages_ms:
                continue
            bin_of = _FLAGS if spec.top else self._bins.bin_of(spec.thresholds)
            histograms.append((histogram, bin_of))

        self._developments = {
            spec.target: (histogram, self._bins.bin_of(spec.thresholds))
            for spec, histogram in counts.histograms.items()
            if spec.ages_ms
        }

    def count(
        self, changes: Changes, codes: Mapping[str, NDArray[np.uint16]] | None = None
    ) -> None:
        """`codes` stand in for those of the rows' segment fields."""
        spec, layout = self.counts.spec, self._layout
        rows, by_target = changes.rows, self._targets[changes.view]
        weighted = changes.is_sampled or spec.prediction_weights or spec.label_weights
        weighted |= spec.has_unobservable
        moments = MOMENTS if weighted else 1
        weights = layout.weights(rows) if weighted else None
        slots = layout.segments(rows)
        codes = codes or {name: slots[:, i].copy() for name, i in self._slots.items()}
        best = np.argmin if spec.lower_is_positive else np.argmax
        top = best(layout.scores(rows), axis=1) if spec.has_top_class else None
        buckets: dict[int, Ints] = {}
        for target, histograms in by_target.items():
            positive = target if spec.classes else 1
            times, (bin_indexes, states, amount), fine = self._bins.classify(
                rows, layout.first_score + target, positive, moments, self.counts.ranges[target]
            )
            if rows.shape[1] > layout.first_tag:
                states[layout.is_positive(rows, target)] = POSITIVE
            if changes.fates is not None:
                np.copyto(states, changes.fates, where=states == PENDING)
            if weights is not None:
                amount[:, BASE] = amount[:, CASES] * weights[0]
                amount[:, WEIGHT] = amount[:, CASES] * weights[1]
                amount[:, SQUARE] = amount[:, WEIGHT] * weights[1]
            is_top = None if top is None else np.asarray(top == target, np.int32)
            if spec.history and spec.history.view == changes.view:
                self.counts.history.add(
                    target, times, (bin_indexes, states, amount), codes, is_top,
                    self._bins.bin_of, changes.watermark_ms,
                )  # fmt: skip
            if spec.examples and spec.examples.resolution.view == changes.view:
                id_hashes, scores = rows.view(np.uint64)[:, ID], layout.scores(rows)[:, target]
                columns = bin_indexes, states, amount
                changed = ChangedRows(id_hashes, times, scores, columns, codes)
                self.counts.examples.add(self.counts.part, target, changed, self._bins.bin_of)
            if changes.is_news and target in self._developments:
                _develop(*self._developments[target], rows, (bin_indexes, states, amount))
            for histogram, bin_of in histograms:
                own, field = histogram.spec, histogram.spec.segment or ""
                if (window_ms := own.window_ms) not in buckets:
                    buckets[window_ms] = times * BUCKETS_PER_WINDOW // window_ms
                groups = len(self.counts.dictionaries[field].names) if field else 1
                histogram.fit(groups, fine if own.thresholds is None else range(0), moments)
                bins = is_top if own.top and is_top is not None else bin_indexes
                histogram.add((bins, states, amount), buckets[window_ms], codes.get(field), bin_of)
