"""All the histograms of a monitor, and reading them. Counts add, across time and across shards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from prmonitor.aggregate.bins import empty_ranges
from prmonitor.aggregate.confusion import CASES, Confusion
from prmonitor.aggregate.curve import Curve, fine_grid
from prmonitor.aggregate.histogram import Histogram
from prmonitor.join.dictionary import Dictionary
from prmonitor.model.counters import Counters
from prmonitor.model.events import Floats
from prmonitor.model.spec import VIEWS, HistogramSpec, MonitorSpec, View, start_of


@dataclass(frozen=True)
class WindowCounts:
    """One window, view and class."""

    window: str
    view: View
    target: str
    """The class, or "" without classes."""
    thresholds: tuple[float, ...]
    total: Confusion
    """Shape (thresholds,)."""
    segments: Mapping[str, tuple[tuple[str, ...], Confusion]]
    """For each field, its values and their counts in shape (values, thresholds)."""
    curve: Curve
    top: Confusion | None
    """With classes: the counts when "flagged" means having the highest score. Shape ()."""


@dataclass(frozen=True)
class Snapshot:
    """Safe to hand to any thread."""

    spec: MonitorSpec
    tables: tuple[WindowCounts, ...]
    counters: Counters


@dataclass(frozen=True)
class Timeline:
    """Consecutive buckets of one histogram, oldest first."""

    spec: HistogramSpec
    first: int
    """The number of the first bucket."""
    values: tuple[str, ...]
    """The segment values, or ("",) when the histogram is not split. An unused code is ""."""
    counts: Confusion
    """Shape (buckets, values, thresholds)."""

    def start_ms(self, bucket: int) -> int:
        return start_of(bucket, self.spec.window_ms)


class Counts:
    def __init__(
        self,
        spec: MonitorSpec,
        watermark_ms: int,
        dictionaries: Mapping[str, Dictionary] | None = None,
    ) -> None:
        """The dictionaries are those of the join whose changes are counted."""
        self.spec = spec
        self.watermark_ms = watermark_ms
        self.histograms = {
            histogram: self.new_histogram(histogram) for histogram in spec.histograms()
        }
        self.inherited: dict[HistogramSpec, list[Histogram]] = {}
        """Settled counts from before a histogram gained a threshold, for the thresholds it had."""
        self.dictionaries = dictionaries or {name: Dictionary() for name in spec.segments}
        self.ranges = np.stack([empty_ranges() for _ in spec.thresholds])
        """By class and fine bin, the lowest and highest score seen."""

    def end_ms(self, view: View) -> int:
        return self.watermark_ms - (self.spec.wait_ms if view == "settled" else 0)

    def new_histogram(self, spec: HistogramSpec) -> Histogram:
        return Histogram(spec, self.end_ms(spec.view), self.spec.ahead_ms)

    def slide(self, watermark_ms: int) -> None:
        self.watermark_ms = watermark_ms
        ends = {view: self.end_ms(view) for view in VIEWS}
        for histogram in self.histograms.values():
            histogram.slide(ends[histogram.spec.view])
        for spec, older in list(self.inherited.items()):
            for histogram in older:
                histogram.slide(ends[spec.view])
            older[:] = [histogram for histogram in older if histogram.stamps.any()]
            if not older:
                del self.inherited[spec]

    def family(self, spec: HistogramSpec) -> list[Histogram]:
        return [self.histograms[spec], *self.inherited.get(spec, ())]

    def values(self, spec: HistogramSpec) -> tuple[str, ...]:
        return ("",) if spec.segment is None else tuple(self.dictionaries[spec.segment].names)

    @property
    def nbytes(self) -> int:
        return sum(
            histogram.nbytes
            for histogram in chain(self.histograms.values(), *self.inherited.values())
        )

    @property
    def weights_bytes(self) -> int:
        """About what the histograms would grow by, if they had to count weights."""
        return sum(histogram.weights_bytes for histogram in self.histograms.values())

    def histogram(self, spec: HistogramSpec) -> Histogram:
        """For reading: with room for every segment value that has a place."""
        return self._widened(self.histograms[spec])

    def _widened(self, histogram: Histogram) -> Histogram:
        if histogram.spec.segment is not None:
            histogram.fit(len(self.dictionaries[histogram.spec.segment].names), range(0), 1)
        return histogram

    def bins(self, spec: HistogramSpec, value: int) -> tuple[int, Floats]:
        """The first bucket's number, and one value's cells up to the bucket in progress."""
        histogram = self.histogram(spec)
        return histogram.first, histogram.block(slice(spec.buckets), value)

    def cases(self, spec: HistogramSpec) -> Floats:
        """Shape (buckets, values, state), up to the bucket in progress."""
        return self.histogram(spec).cases()[: spec.buckets]

    def _confusion(self, spec: HistogramSpec, bins_of: Callable[[Histogram], Floats]) -> Confusion:
        def read(histogram: Histogram) -> Floats:
            return Confusion.from_bins(bins_of(self._widened(histogram))).cells

        own, *older = self.family(spec)
        cells = read(own)
        for histogram in older:
            part = read(histogram)
            cells = cells + np.zeros(part.shape[-1])
            places = np.searchsorted(spec.thresholds or (), histogram.spec.thresholds or ())
            cells[..., places, :, :, :] += part
        return Confusion(cells)

    def _between(self, spec: HistogramSpec, start_ms: int | None, end_ms: int | None) -> slice:
        histogram = self.histograms[spec]
        stop = (
            spec.buckets if end_ms is None else histogram.bucket(end_ms - 1) + 1 - histogram.first
        )
        start = 0 if start_ms is None else histogram.bucket(start_ms) - histogram.first
        return slice(max(start, 0), min(max(stop, 0), spec.buckets))

    def timeline(self, spec: HistogramSpec) -> Timeline:
        counts = self._confusion(spec, lambda histogram: histogram.block(slice(spec.buckets)))
        return Timeline(spec, self.histograms[spec].first, self.values(spec), counts)

    def total(
        self, spec: HistogramSpec, start_ms: int | None = None, end_ms: int | None = None
    ) -> tuple[tuple[str, ...], Confusion]:
        """Shape (values, thresholds), over the buckets that overlap [start_ms, end_ms)."""
        buckets = self._between(spec, start_ms, end_ms)
        return self.values(spec), self._confusion(spec, lambda histogram: histogram.sum(buckets))

    def curve(
        self, spec: HistogramSpec, start_ms: int | None = None, end_ms: int | None = None
    ) -> Curve:
        """From a histogram on the fine grid, over all segment values."""
        buckets = self._between(spec, start_ms, end_ms)
        return self._curve(spec, self.histograms[spec].sum(buckets).sum(axis=0))

    def curves(self, spec: HistogramSpec, weights: Floats | None = None) -> list[Curve]:
        """One for each segment value. `weights` has the shape (buckets, values)."""
        by_value = self.histogram(spec).sum(slice(spec.buckets), weights)
        return [self._curve(spec, bins) for bins in by_value]

    def _curve(self, spec: HistogramSpec, bins: Floats) -> Curve:
        occupied = np.flatnonzero(bins[..., CASES].any(axis=-1))
        places = occupied + self.histograms[spec].lowest_bin
        lowest, highest = self.ranges[spec.target, places].T
        edges = np.where(places > 0, fine_grid()[places - 1], lowest)
        return Curve(edges, bins[occupied], lowest, highest)

    def window_specs(self) -> list[tuple[str, HistogramSpec]]:
        """Each window's name with its unsplit histogram, for every view and class."""
        specs = [
            (name, HistogramSpec(view, window_ms, thresholds, target=target))
            for name, window_ms in self.spec.windows
            for view in VIEWS
            for target, thresholds in enumerate(self.spec.thresholds)
        ]
        return [(name, spec) for name, spec in specs if spec in self.histograms]

    def tables(self) -> tuple[WindowCounts, ...]:
        return tuple(self._table(name, spec) for name, spec in self.window_specs())

    def _table(self, window: str, spec: HistogramSpec) -> WindowCounts:
        segments = {}
        for field in self.spec.segments:
            values, counts = self.total(replace(spec, segment=field))
            # The overflow value is shown only while it holds something.
            shown = [i for i, value in enumerate(values) if value and (i or counts.cells[i].any())]
            shown.sort(key=values.__getitem__)
            segments[field] = tuple(values[i] for i in shown), counts[shown]
        top = replace(spec, thresholds=(1.0,), top=True)
        return WindowCounts(
            window=window,
            view=spec.view,
            target=self.spec.classes[spec.target] if self.spec.classes else "",
            thresholds=self.spec.thresholds[spec.target],
            total=self.total(spec)[1][0],
            segments=segments,
            curve=self.curve(replace(spec, thresholds=None)),
            top=self.total(top)[1][0, 0] if self.spec.classes else None,
        )
