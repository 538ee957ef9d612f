"""Putting rows into tallies."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from prmonitor.core.bins import shared_bins
from prmonitor.core.confusion import BASE, CASES, MOMENTS, PENDING, SQUARE, WEIGHT
from prmonitor.core.counts import Counts
from prmonitor.core.events import Ints
from prmonitor.core.rows import Layout
from prmonitor.core.spec import BUCKETS_PER_WINDOW
from prmonitor.core.tally import Tally

_FLAGS = np.array([0, 1], np.int32)


class Counting:
    """Feeds some tallies of a `Counts`."""

    def __init__(self, counts: Counts, tallies: Iterable[Tally]) -> None:
        self._counts, self._layout = counts, Layout(counts.spec)
        self._bins = shared_bins(
            frozenset(edge for spec in counts.tallies for edge in spec.thresholds or ())
        )
        self._by_target: dict[int, list[tuple[Tally, NDArray[np.int32]]]] = {}
        for tally in tallies:
            bin_of = _FLAGS if tally.spec.top else self._bins.bin_of(tally.spec.thresholds)
            self._by_target.setdefault(tally.spec.target, []).append((tally, bin_of))

    def add(self, rows: Ints, sampled: bool, fates: NDArray[np.int8] | None = None) -> None:
        """Count rows, or uncount those marked REMOVED. `fates` replaces the state PENDING."""
        if not len(rows) or not self._by_target:
            return
        spec, layout = self._counts.spec, self._layout
        weighted = sampled or spec.prediction_weights or spec.label_weights
        moments = MOMENTS if weighted else 1
        weights = layout.weights(rows) if weighted else None
        codes = dict(zip(spec.segments, layout.segments(rows).T.copy(), strict=True))
        top = layout.scores(rows).argmax(axis=1) if spec.classes else None
        buckets: dict[int, Ints] = {}
        for target, tallies in self._by_target.items():
            positive = target if spec.classes else 1
            entries, fine = self._bins.classify(
                rows, layout.first_score + target, positive, moments, self._counts.ranges[target]
            )
            if fates is not None:
                np.copyto(entries.state, fates, where=entries.state == PENDING)
            if weights is not None:
                amount = entries.amount
                amount[:, BASE] = amount[:, CASES] * weights[0]
                amount[:, WEIGHT] = amount[:, CASES] * weights[1]
                amount[:, SQUARE] = amount[:, WEIGHT] * weights[1]
            for tally, bin_of in tallies:
                if (window_ms := tally.spec.window_ms) not in buckets:
                    buckets[window_ms] = entries.time * BUCKETS_PER_WINDOW // window_ms
                field = tally.spec.segment
                groups = 1 if field is None else len(self._counts.places[field].names)
                tally.fit(groups, fine if tally.spec.thresholds is None else range(0), moments)
                place = np.asarray(top == target, np.int32) if tally.spec.top else entries.place
                own = None if field is None else codes[field]
                tally.add((place, entries.state, entries.amount), buckets[window_ms], own, bin_of)
