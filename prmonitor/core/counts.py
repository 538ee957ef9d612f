"""All the tallies of a monitor, and reading them. Counts add, across time and across shards."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from prmonitor.core.bins import empty_ranges
from prmonitor.core.confusion import CASES, Confusion
from prmonitor.core.curve import Curve, fine_grid
from prmonitor.core.events import Floats
from prmonitor.core.segments import Places
from prmonitor.core.snapshot import Table
from prmonitor.core.spec import VIEWS, MonitorSpec, TallySpec, View
from prmonitor.core.tally import Tally
from prmonitor.core.timeline import Timeline


class Counts:
    def __init__(self, spec: MonitorSpec, clock_ms: int) -> None:
        self.spec = spec
        self.clock_ms = clock_ms
        self.tallies = {tally: self.new_tally(tally) for tally in spec.tallies()}
        self.inherited: dict[TallySpec, list[Tally]] = {}
        """Settled counts from before a tally gained a threshold, for the thresholds it had."""
        self.places = {name: Places() for name in spec.segments}
        self.ranges = np.stack([empty_ranges() for _ in spec.thresholds])
        """By class and fine bin, the lowest and highest score seen."""

    def end_ms(self, view: View) -> int:
        return self.clock_ms - (self.spec.wait_ms if view == "settled" else 0)

    def new_tally(self, spec: TallySpec) -> Tally:
        return Tally(spec, self.end_ms(spec.view), self.spec.ahead_ms)

    def slide(self, clock_ms: int) -> None:
        self.clock_ms = clock_ms
        ends = {view: self.end_ms(view) for view in VIEWS}
        for tally in self.tallies.values():
            tally.slide(ends[tally.spec.view])
        for spec, older in list(self.inherited.items()):
            for tally in older:
                tally.slide(ends[spec.view])
            older[:] = [tally for tally in older if tally.stamps.any()]
            if not older:
                del self.inherited[spec]

    def family(self, spec: TallySpec) -> list[Tally]:
        return [self.tallies[spec], *self.inherited.get(spec, ())]

    def values(self, spec: TallySpec) -> tuple[str, ...]:
        return ("",) if spec.segment is None else tuple(self.places[spec.segment].names)

    @property
    def nbytes(self) -> int:
        return sum(tally.nbytes for tally in chain(self.tallies.values(), *self.inherited.values()))

    @property
    def weights_bytes(self) -> int:
        """About what the tallies would grow by, if they had to count weights."""
        return sum(tally.weights_bytes for tally in self.tallies.values())

    def tally(self, spec: TallySpec) -> Tally:
        """For reading: with room for every segment value that has a place."""
        return self._widened(self.tallies[spec])

    def _widened(self, tally: Tally) -> Tally:
        if tally.spec.segment is not None:
            tally.fit(len(self.places[tally.spec.segment].names), range(0), 1)
        return tally

    def bins(self, spec: TallySpec, value: int) -> tuple[int, Floats]:
        """The first bucket's number, and one value's cells up to the bucket in progress."""
        tally = self.tally(spec)
        return tally.first, tally.block(slice(spec.buckets), value)

    def cases(self, spec: TallySpec) -> Floats:
        """Shape (buckets, values, state), up to the bucket in progress."""
        return self.tally(spec).cases()[: spec.buckets]

    def _confusion(self, spec: TallySpec, bins_of: Callable[[Tally], Floats]) -> Confusion:
        def read(tally: Tally) -> Floats:
            return Confusion.from_bins(bins_of(self._widened(tally))).cells

        own, *older = self.family(spec)
        cells = read(own)
        for tally in older:
            part = read(tally)
            cells = cells + np.zeros(part.shape[-1])
            places = np.searchsorted(spec.thresholds or (), tally.spec.thresholds or ())
            cells[..., places, :, :, :] += part
        return Confusion(cells)

    def _between(self, spec: TallySpec, start_ms: int | None, end_ms: int | None) -> slice:
        tally = self.tallies[spec]
        stop = spec.buckets if end_ms is None else tally.bucket(end_ms - 1) + 1 - tally.first
        start = 0 if start_ms is None else tally.bucket(start_ms) - tally.first
        return slice(max(start, 0), min(max(stop, 0), spec.buckets))

    def timeline(self, spec: TallySpec) -> Timeline:
        counts = self._confusion(spec, lambda tally: tally.block(slice(spec.buckets)))
        return Timeline(spec, self.tallies[spec].first, self.values(spec), counts)

    def total(
        self, spec: TallySpec, start_ms: int | None = None, end_ms: int | None = None
    ) -> tuple[tuple[str, ...], Confusion]:
        """Shape (values, thresholds), over the buckets that overlap [start_ms, end_ms)."""
        buckets = self._between(spec, start_ms, end_ms)
        return self.values(spec), self._confusion(spec, lambda tally: tally.sum(buckets))

    def curve(
        self, spec: TallySpec, start_ms: int | None = None, end_ms: int | None = None
    ) -> Curve:
        """From a tally on the fine grid, over all segment values."""
        buckets = self._between(spec, start_ms, end_ms)
        return self._curve(spec, self.tallies[spec].sum(buckets).sum(axis=0))

    def curves(self, spec: TallySpec, weights: Floats | None = None) -> list[Curve]:
        """One for each segment value. `weights` has the shape (buckets, values)."""
        by_value = self.tally(spec).sum(slice(spec.buckets), weights)
        return [self._curve(spec, bins) for bins in by_value]

    def _curve(self, spec: TallySpec, bins: Floats) -> Curve:
        occupied = np.flatnonzero(bins[..., CASES].any(axis=-1))
        places = occupied + self.tallies[spec].lowest_bin
        lowest, highest = self.ranges[spec.target, places].T
        edges = np.where(places > 0, fine_grid()[places - 1], lowest)
        return Curve(edges, bins[occupied], lowest, highest)

    def window_specs(self) -> list[tuple[str, TallySpec]]:
        """Each window's name with its unsplit tally, for every view and class."""
        specs = [
            (name, TallySpec(view, window_ms, thresholds, target=target))
            for name, window_ms in self.spec.windows
            for view in VIEWS
            for target, thresholds in enumerate(self.spec.thresholds)
        ]
        return [(name, spec) for name, spec in specs if spec in self.tallies]

    def tables(self) -> tuple[Table, ...]:
        return tuple(self._table(name, spec) for name, spec in self.window_specs())

    def _table(self, window: str, spec: TallySpec) -> Table:
        segments = {}
        for field in self.spec.segments:
            values, counts = self.total(replace(spec, segment=field))
            # The overflow value is shown only while it holds something.
            shown = [i for i, value in enumerate(values) if value and (i or counts.cells[i].any())]
            shown.sort(key=values.__getitem__)
            segments[field] = tuple(values[i] for i in shown), counts[shown]
        top = replace(spec, thresholds=(1.0,), top=True)
        return Table(
            window=window,
            view=spec.view,
            target=self.spec.classes[spec.target] if self.spec.classes else "",
            thresholds=self.spec.thresholds[spec.target],
            total=self.total(spec)[1][0],
            segments=segments,
            curve=self.curve(replace(spec, thresholds=None)),
            top=self.total(top)[1][0, 0] if self.spec.classes else None,
        )
