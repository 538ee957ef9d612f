"""All the histograms of a monitor, and reading them. Counts add, across time and across shards."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from prmonitor.aggregate.comparison.entries import SideBySide
from prmonitor.aggregate.confusion import STATES, Confusion
from prmonitor.aggregate.curve import Curve, fine_grid
from prmonitor.aggregate.histogram import Histogram
from prmonitor.aggregate.history.recorder import Recorder
from prmonitor.aggregate.history.sampler import Sampler
from prmonitor.aggregate.projection import Projection, maturity_of
from prmonitor.aggregate.query import CountRange
from prmonitor.join.dictionary import OVERFLOW, Dictionary
from prmonitor.labels.maturity import Maturity
from prmonitor.model.batch import Batch
from prmonitor.model.counters import Counters
from prmonitor.model.spec import (
    AGE_STEPS,
    FOREVER_MS,
    PAIR_FIELD,
    PAIR_VALUES,
    WHOLE,
    HistogramSpec,
    Kind,
    MonitorSpec,
    Part,
    View,
    bucket_at,
    bucket_from,
    start_of,
)

_FEWEST_OPEN, _MOST_OPEN = 15, 120
"""Buckets of history that the watermark passes before they are closed."""
_BUSY_EVENTS = 50_000
"""For each bucket. Beside so many, an open one is small, and would soon be opened again."""
_NO_CURVE = Curve(np.zeros(0), np.zeros((0, STATES, 1)), np.zeros(0), np.zeros(0))
_COHORTS_PER_TURN = 8
"""A maturity that is complete changes slowly, and is learned again only so often."""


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
    highest_ever: float = np.nan
    """Of all the scores since the start."""
    variant: str = ""
    beside: Mapping[Kind, "WindowCounts"] = field(default_factory=dict)
    """The same of the decisions, and of the predictions that are in doubt, where there are any."""
    projection: Projection | None = None
    """For the live view, once anything is known of how fast labels come."""


def by_variant(parts: Mapping[Part, Sequence[WindowCounts]]) -> tuple[WindowCounts, ...]:
    """The tables of each variant that has predictions in any. If none has, those of the whole."""
    scored = (part for part in parts if part.variant and part.kind == "scores")
    shown = sorted(part for part in scored if any(t.total.cells.any() for t in parts[part]))
    found = []
    for part in shown or [WHOLE]:
        others = {p.kind: parts[p] for p in parts if p.variant == part.variant and p != part}
        for i, table in enumerate(parts[part]):
            beside = {kind: tables[i] for kind, tables in others.items()}
            found.append(replace(table, variant=part.variant, beside=beside))
    return tuple(found)


@dataclass(frozen=True)
class Snapshot:
    """Safe to hand to any thread."""

    spec: MonitorSpec
    tables: tuple[WindowCounts, ...]
    counters: Counters
    sides: Mapping[tuple[str, View, int], SideBySide] = field(default_factory=dict)
    """By window, view and class, where there are variants to compare."""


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
    part: Part = WHOLE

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
        self.watermark_ms = self._closed_ms = watermark_ms
        self.histograms = {own: self.new_histogram(own) for own in spec.histograms()}
        self.inherited: dict[HistogramSpec, list[Histogram]] = {}
        """Settled counts from before a histogram gained a threshold, for the thresholds it had."""
        self.dictionaries = dictionaries or {name: Dictionary() for name in spec.segments}
        if spec.kind == "pairs":
            self.dictionaries = {PAIR_FIELD: Dictionary([*PAIR_VALUES])}
        self.parts: dict[Part, Counts] = {}
        """Those that have had predictions. With variants, the whole itself counts nothing."""
        self.reference: Counts | None = None
        """Its maturity stands in until ours is complete."""
        self._maturities: dict[int, tuple[int, Maturity | None]] = {}
        """By class, with the cohort from which it is out of date."""
        self.ranges = np.tile([np.inf, -np.inf], (len(spec.thresholds), len(fine_grid()) + 1, 1))
        """By class and fine bin, the lowest and highest score seen."""
        self._open_events = 0
        self.history = Recorder(spec, self.dictionaries, watermark_ms)
        self.examples, self.part = Sampler(spec, self.dictionaries, watermark_ms), WHOLE

    def open(self, part: Part) -> "Counts":
        """The counts of a part, which begin now if it has none."""
        if part != WHOLE and part not in self.parts:
            new = Counts(self.spec.of(part.kind), self.watermark_ms, self.dictionaries)
            for spec in new.histograms.keys() & self.histograms.keys():
                new.histograms[spec].first = self.histograms[spec].first
            self.adopt(part, new)
        return self.parts.get(part, self)

    def adopt(self, part: Part, counts: "Counts") -> None:
        self.parts[part], counts.history = counts, self.history.branch(part, counts.spec)
        counts.examples, counts.part = self.examples, part

    def close(self, part: Part) -> None:
        """Its history stays."""
        del self.parts[part]
        self.history.branches.pop(part).flush()

    def every(self) -> dict[Part, "Counts"]:
        """The whole and its parts."""
        return {WHOLE: self, **self.parts}

    @property
    def is_untouched(self) -> bool:
        """Nothing was ever counted in the buckets that it has."""
        return not self.inherited and not any(own.stamps.any() for own in self.histograms.values())

    def end_ms(self, view: View) -> int:
        return self.watermark_ms - (self.spec.wait_ms if view == "settled" else 0)

    def new_histogram(self, spec: HistogramSpec) -> Histogram:
        return Histogram(spec, self.end_ms(spec.view), self.spec.ahead_ms)

    def slide(self, watermark_ms: int) -> None:
        self.watermark_ms = watermark_ms
        for part in self.parts.values():
            part.slide(watermark_ms)
        for histogram in self.histograms.values():
            histogram.slide(self.end_ms(histogram.spec.view))
        for spec, older in list(self.inherited.items()):
            for histogram in older:
                histogram.slide(self.end_ms(spec.view))
            older[:] = [histogram for histogram in older if histogram.stamps.any()]
            if not older:
                del self.inherited[spec]

    def end_batch(self, batch: Batch) -> None:
        """In catch-up, many monitors would hold hours of open buckets until the next checkpoint."""
        self.examples.end_batch(batch, self.watermark_ms)
        resolution = self.spec.examples.resolution if self.spec.examples else self.spec.history
        width_ms = resolution.finest_ms if resolution else FOREVER_MS
        passed = (self.watermark_ms - self._closed_ms) // width_ms
        # Labels keep opening the buckets of a whole wait, so closing them sooner frees little.
        most = max(_FEWEST_OPEN, min(2 * self.spec.wait_ms // width_ms, _MOST_OPEN))
        self._open_events += batch.size
        if passed > most and self._open_events < passed * _BUSY_EVENTS:
            self.bring_past_up_to_date()

    def bring_past_up_to_date(self) -> None:
        self._closed_ms, self._open_events = self.watermark_ms, 0
        self.history.buckets.age(self.watermark_ms)
        self.history.flush()
        self.examples.age(self.watermark_ms)

    def vacate(self, field: str, codes: Sequence[int]) -> None:
        """Move the counts of these segment values into the overflow."""
        self._recode(field, dict.fromkeys(codes, OVERFLOW))

    def recode(self, dictionaries: Mapping[str, Dictionary]) -> None:
        """Give the histograms these codes for the same values. `reconfigured` must follow."""
        for name, new in dictionaries.items():
            code_of = {value: code for code, value in enumerate(new.names)}
            old = enumerate(self.dictionaries[name].names)
            self._recode(name, {code: code_of[value] for code, value in old if value})

    def pin(self, owner: object, values: Collection[tuple[str, str]]) -> None:
        """These segment values, with their fields, keep their places against busier ones."""
        for name, own in self.dictionaries.items():
            own.pins[owner] = {value for of, value in values if of == name}

    def _recode(self, field: str, codes: Mapping[int, int]) -> None:
        for own in self.every().values():
            for spec in (spec for spec in own.histograms if spec.segment == field):
                for histogram in own.family(spec):
                    histogram.move(codes)

    def family(self, spec: HistogramSpec) -> list[Histogram]:
        return [self.histograms[spec], *self.inherited.get(spec, ())]

    def values(self, spec: HistogramSpec) -> tuple[str, ...]:
        if spec.ages_ms:
            return ("",) * AGE_STEPS
        return ("",) if spec.segment is None else tuple(self.dictionaries[spec.segment].names)

    @property
    def nbytes(self) -> int:
        parts = self.every().values()
        tables = (
            h for own in parts for h in chain(own.histograms.values(), *own.inherited.values())
        )
        return (
            sum(own.nbytes for own in tables)
            + self.history.buckets.nbytes
            + self.examples.buckets.nbytes
        )

    @property
    def weights_bytes(self) -> int:
        """About what the histograms would grow by, if they had to count weights."""
        histograms = (own for part in self.every().values() for own in part.histograms.values())
        return sum(histogram.weights_bytes for histogram in histograms)

    def select(self, spec: HistogramSpec, period: tuple[int, int] | None = None) -> CountRange:
        """The kept buckets, up to the one in progress, that overlap [start_ms, end_ms)."""
        family, values = self.family(spec), self.values(spec)
        for histogram in family if spec.segment or spec.ages_ms else ():
            histogram.fit(len(values), range(0), 1)  # A value may have a code, but no count yet.
        buckets = range(family[0].first, family[0].first + spec.buckets)
        found = CountRange(spec, buckets, values, family, self.ranges, self.spec.lower_is_positive)
        if period:
            found.buckets = buckets[found.indexes(*period)]
        return found

    def within(
        self, choices: Iterable[HistogramSpec], start_ms: int, end_ms: int
    ) -> CountRange | None:
        """Whole buckets inside that time, of the histogram in which they cover most of it."""
        best, covered_ms = None, 0
        for spec in choices:
            first, now_ms = self.histograms[spec].first, self.end_ms(spec.view)
            start = max(bucket_from(start_ms, spec.window_ms), first)
            stop = first + spec.buckets if end_ms >= now_ms else bucket_at(end_ms, spec.window_ms)
            period = start_of(start, spec.window_ms), start_of(stop, spec.window_ms)
            if (length_ms := min(period[1], now_ms + 1) - period[0]) > covered_ms:
                best, covered_ms = (spec, period), length_ms
        return self.select(*best) if best else None

    def maturity(self, target: int) -> Maturity | None:
        """As it was at the last turn, so that it does not depend on when it is asked for."""
        if not self.spec.learns_maturity or self.spec.kind not in ("scores", "decisions"):
            return None
        cohort = bucket_at(self.watermark_ms, self.spec.cohorts_ms)
        until, found = self._maturities.get(target, (0, None))
        if cohort >= until:
            spec, turn = self.spec.development(target), cohort - cohort % _COHORTS_PER_TURN
            found, until = self._learned(spec, turn), turn + _COHORTS_PER_TURN
            if not (found and found.is_complete):
                found, until = self._learned(spec, cohort) if cohort > turn else found, cohort + 1
            self._maturities[target] = until, found
        if self.reference and not (found and found.is_complete):
            known = self.reference.maturity(target)
            return known if known and known.is_complete else found
        return found

    def _learned(self, spec: HistogramSpec, cohort: int) -> Maturity | None:
        if not self.histograms[spec].stamps.any():
            return None
        start_ms, end_ms = (
            start_of(own, spec.window_ms)
            for own in (cohort + _COHORTS_PER_TURN - spec.buckets, cohort)
        )
        return maturity_of(self.select(spec, (start_ms, end_ms)), end_ms)

    def projection(self, counts: CountRange, code: int = 0) -> Projection | None:
        """Of one segment value in a range of the live view."""
        if (maturity := self.maturity(counts.spec.target)) is None or not counts.buckets:
            return None
        return Projection.of(
            maturity, counts, code, self.watermark_ms, self.spec.missing_is_negative
        )

    def timeline(self, spec: HistogramSpec) -> Timeline:
        found = self.select(spec)
        return Timeline(spec, found.buckets.start, found.values, found.by_bucket())

    def timelines(self, specs: Iterable[HistogramSpec]) -> tuple[Timeline, ...]:
        """Of these windows' totals, for each variant's scores and decisions."""
        return tuple(
            replace(
                own.timeline(replace(spec, thresholds=own.spec.thresholds[spec.target])), part=part
            )
            for spec in specs
            for part, own in self.every().items()
            if part.kind in ("scores", "decisions")
        )

    def tables(self, is_brief: bool = False) -> tuple[WindowCounts, ...]:
        """Brief ones have no segments, and a curve only in the longest window."""
        return by_variant(
            {
                part: [own._table(name, spec, is_brief) for name, spec in own.spec.window_specs()]
                for part, own in self.every().items()
                if part.kind != "pairs"
            }
        )

    def _table(self, window: str, spec: HistogramSpec, is_brief: bool) -> WindowCounts:
        segments = {}
        for name in () if is_brief else self.spec.segments:
            found = self.select(replace(spec, segment=name))
            values, counts = found.values, found.total()
            # The overflow value is shown only while it holds something.
            shown = [i for i, value in enumerate(values) if value and (i or counts.cells[i].any())]
            shown.sort(key=values.__getitem__)
            segments[name] = tuple(values[i] for i in shown), counts[shown]
        top, fine = replace(spec, thresholds=(1.0,), top=True), replace(spec, thresholds=None)
        has_curve = not is_brief or spec.window_ms == self.spec.longest_ms
        return WindowCounts(
            window=window,
            view=spec.view,
            target=self.spec.classes[spec.target] if self.spec.classes else "",
            thresholds=self.spec.thresholds[spec.target],
            total=self.select(spec).total()[0],
            segments=segments,
            curve=self.select(fine).curves()[0] if has_curve else _NO_CURVE,
            top=self.select(top).total()[0, 0] if self.spec.has_top_class else None,
            projection=self.projection(self.select(spec)) if spec.view == "live" else None,
            highest_ever=float(self.ranges[spec.target, :, 1].max()),
        )
