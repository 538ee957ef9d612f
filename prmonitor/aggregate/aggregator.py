"""Counting the changes of a join into histograms."""

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.bins import shared_bins
from prmonitor.aggregate.carry_over import rewound
from prmonitor.aggregate.confusion import BASE, CASES, MOMENTS, SQUARE, WEIGHT
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import Histogram
from prmonitor.join.join import Changes
from prmonitor.join.rows import RowLayout
from prmonitor.model.events import PENDING, Ints
from prmonitor.model.spec import BUCKETS_PER_WINDOW, VIEWS, View

_FLAGS = np.array([0, 1], np.int32)


class Aggregator:
    def __init__(self, counts: Counts) -> None:
        self.use(counts)

    def use(self, counts: Counts) -> None:
        self.counts, self._layout = counts, RowLayout(counts.spec.join)
        self._bins = shared_bins(
            frozenset(edge for spec in counts.histograms for edge in spec.thresholds or ())
        )
        self._targets: dict[View, dict[int, list[tuple[Histogram, NDArray[np.int32]]]]]
        self._targets = {view: {} for view in VIEWS}
        for spec, histogram in counts.histograms.items():
            bin_of = _FLAGS if spec.top else self._bins.bin_of(spec.thresholds)
            self._targets[spec.view].setdefault(spec.target, []).append((histogram, bin_of))

    def __call__(self, changes: Changes) -> None:
        if changes.watermark_ms > self.counts.watermark_ms:
            self.counts.slide(changes.watermark_ms)
        elif changes.watermark_ms < self.counts.watermark_ms:
            self.use(rewound(self.counts, changes.watermark_ms))
        if len(changes.rows) and self._targets[changes.view]:
            self._count(changes)

    def _count(self, changes: Changes) -> None:
        spec, layout = self.counts.spec, self._layout
        rows, by_target = changes.rows, self._targets[changes.view]
        weighted = changes.is_sampled or spec.prediction_weights or spec.label_weights
        moments = MOMENTS if weighted else 1
        weights = layout.weights(rows) if weighted else None
        codes = dict(zip(spec.segments, layout.segments(rows).T.copy(), strict=True))
        top = layout.scores(rows).argmax(axis=1) if spec.classes else None
        buckets: dict[int, Ints] = {}
        for target, histograms in by_target.items():
            positive = target if spec.classes else 1
            entries, fine = self._bins.classify(
                rows, layout.first_score + target, positive, moments, self.counts.ranges[target]
            )
            if changes.fates is not None:
                np.copyto(entries.state, changes.fates, where=entries.state == PENDING)
            if weights is not None:
                amount = entries.amount
                amount[:, BASE] = amount[:, CASES] * weights[0]
                amount[:, WEIGHT] = amount[:, CASES] * weights[1]
                amount[:, SQUARE] = amount[:, WEIGHT] * weights[1]
            for histogram, bin_of in histograms:
                if (window_ms := histogram.spec.window_ms) not in buckets:
                    buckets[window_ms] = entries.time * BUCKETS_PER_WINDOW // window_ms
                field = histogram.spec.segment
                groups = 1 if field is None else len(self.counts.dictionaries[field].names)
                histogram.fit(
                    groups, fine if histogram.spec.thresholds is None else range(0), moments
                )
                place = np.asarray(top == target, np.int32) if histogram.spec.top else entries.place
                own = None if field is None else codes[field]
                histogram.add(
                    (place, entries.state, entries.amount), buckets[window_ms], own, bin_of
                )
