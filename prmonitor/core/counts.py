"""All the tallies of a monitor, and reading them. Counts add, across time and across shards."""

from dataclasses import replace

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

    def bins(self, spec: TallySpec) -> tuple[int, Floats]:
        """The first bucket's number, and a view of the cells up to the bucket in progress."""
        tally = self.tallies[spec]
        if spec.segment is not None:
            tally.fit(len(self.values(spec)), range(0), 1)
        return tally.first, tally.cells[: spec.buckets]

    def _confusion(self, spec: TallySpec, buckets: slice, summed: bool) -> Confusion:
        def read(tally: Tally) -> Floats:
            tally.fit(len(self.values(spec)), range(0), 1)
            cells = tally.cells[: spec.buckets][buckets]
            return Confusion.from_bins(cells.sum(axis=0) if summed else cells).cells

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
        return slice(
            None if start_ms is None else max(tally.bucket(start_ms) - tally.first, 0),
            None if end_ms is None else max(tally.bucket(end_ms - 1) + 1 - tally.first, 0),
        )

    def timeline(self, spec: TallySpec) -> Timeline:
        counts = self._confusion(spec, slice(None), summed=False)
        return Timeline(spec, self.tallies[spec].first, self.values(spec), counts)

    def total(
        self, spec: TallySpec, start_ms: int | None = None, end_ms: int | None = None
    ) -> tuple[tuple[str, ...], Confusion]:
        """Shape (values, thresholds), over the buckets that overlap [start_ms, end_ms)."""
        buckets = self._between(spec, start_ms, end_ms)
        return self.values(spec), self._confusion(spec, buckets, summed=True)

    def curve(
        self,
        spec: TallySpec,
        start_ms: int | None = None,
        end_ms: int | None = None,
        value: str | None = None,
    ) -> Curve:
        """From a tally on the fine grid, for one segment value or all."""
        cells = self.bins(spec)[1][self._between(spec, start_ms, end_ms)]
        if value is not None:
            cells = cells[:, np.array(self.values(spec)) == value]
        bins = cells.sum(axis=(0, 1))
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
