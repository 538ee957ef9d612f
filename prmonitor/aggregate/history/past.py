"""Reading the history: the tables of any period, and counts over time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prmonitor.aggregate.confusion import CASES, STATES, Confusion
from prmonitor.aggregate.counts import Counts, WindowCounts, by_variant
from prmonitor.aggregate.curve import Curve, fine_grid
from prmonitor.aggregate.history.buckets import Span, covering
from prmonitor.aggregate.history.cells import CELL_BITS, CELL_MASK, Cells, Series, summed
from prmonitor.aggregate.history.examples import Example, decode
from prmonitor.aggregate.projection import Projection
from prmonitor.labels.maturity import Maturity
from prmonitor.model.events import PENDING, Floats, Ints
from prmonitor.model.spec import HISTORY_TIERS, WHOLE, ExampleGroup, MonitorSpec, Part

MOST_POINTS = 240
"""Of a timeline, as far as buckets of a day allow."""

SeriesCells = tuple[Series, Ints, Floats]
"""A series with its cells and their amounts."""


@dataclass(frozen=True)
class Past:
    """A monitor's history at one instant. Safe to hand to any thread."""

    spec: MonitorSpec
    buckets: Mapping[Span, bytes]
    _ranges: Mapping[Part, Floats]
    _named: set[tuple[str, str]]
    _examples: Mapping[Span, bytes]
    _decoded: dict[Span, list[Example]]
    _maturities: Mapping[tuple[Part, int], Maturity | None]
    _now_ms: int

    @staticmethod
    def of(counts: Counts) -> "Past":
        (history := counts.history).flush()
        ranges = {part: own.ranges.copy() for part, own in counts.every().items()}
        counts.examples.flush()
        buckets, examples = dict(history.buckets.values), dict(counts.examples.buckets.values)
        maturities = {
            (part, target): own.maturity(target)
            for part, own in counts.every().items()
            for target in range(len(own.spec.thresholds))
        }
        named, now_ms = history.named(), counts.watermark_ms
        return Past(counts.spec, buckets, ranges, named, examples, {}, maturities, now_ms)

    @property
    def span(self) -> Span | None:
        """From the first bucket with data to the last."""
        ends = [end_ms for _, end_ms in self.buckets]
        return Span(min(self.buckets).start_ms, max(ends)) if ends else None

    def tables(self, period: Span) -> tuple[Span, tuple[WindowCounts, ...]]:
        """The period widened to whole buckets, and its counts for each variant and class."""
        whole, spans = covering(self.buckets, period)
        targets = range(len(self.spec.thresholds))
        found: dict[Part, list[list[SeriesCells]]] = {WHOLE: [[] for _ in targets]}
        for part in parts_of(summed([Cells.decode(self.buckets[s]) for s in spans], self._named)):
            found.setdefault(part[0].part, [[] for _ in targets])[part[0].target].append(part)
        tables = {
            part: [self._projected(self._table(part, t, own[t]), whole, t, part) for t in targets]
            for part, own in found.items()
            if part.kind != "pairs"
        }
        return whole, by_variant(tables)

    def timeline(
        self, period: Span, target: int, field: str = "", value: str = "", of: Part = WHOLE
    ) -> tuple[list[Span], Confusion]:
        """Stretches of one width that have data, with counts of shape (stretches, thresholds)."""
        _, spans = covering(self.buckets, period)
        width_ms, rows, found = self._width_ms(spans), dict[int, int](), []
        wanted = ("segment" if field else "curve", target, field, of)

        def is_wanted(own: Series) -> bool:
            # The value comes first, because it rules out nearly all.
            return own.value == value and (own.kind, own.target, own.field, own.part) == wanted

        for span in spans:
            for part in parts_of(Cells.decode(self.buckets[span]), is_wanted):
                found.append((rows.setdefault(span.start_ms // width_ms, len(rows)), part))
        stretches = [Span(number * width_ms, (number + 1) * width_ms) for number in rows]
        spec = self.spec.of(of.kind)
        return stretches, _confusion(
            found, len(rows), spec.thresholds[target], spec.lower_is_positive
        )

    def projection(
        self, spans: Sequence[Span], counts: Confusion, target: int, of: Part
    ) -> Projection | None:
        """Of a timeline, if labels are still to come and anything is known of how fast."""
        maturity, spec = self._maturities.get((of, target)), self.spec.of(of.kind)
        if maturity is None or not counts.both(PENDING, moment=CASES).any():
            return None
        times = np.array(spans, float), spec.thresholds[target], self._now_ms
        return Projection.over(maturity, counts, *times, spec.missing_is_negative)

    def examples(
        self, period: Span, variant: str, group: ExampleGroup, where: tuple[str, str], error: int
    ) -> list[Example]:
        """All that are kept, highest first. `where` is a segment field and a value, or empty."""
        spans = [span for span in self._examples if span.overlaps(period)]
        for span in spans - self._decoded.keys():
            self._decoded[span] = decode(self._examples[span])
        found = (
            own
            for span in spans
            for own in self._decoded[span]
            if period.start_ms <= own.time_ms < period.end_ms
            and (own.variant, own.counted, own.target) == (variant, group.counted, group.target)
            and own.segments.get(where[0], "") == where[1]
            and own.error_at(group.threshold, self.spec) == error
        )
        return sorted(found, key=lambda own: -own.rank)

    def _projected(self, table: WindowCounts, period: Span, target: int, of: Part) -> WindowCounts:
        """Only what is within the wait is read again. All before it is as good as one stretch."""
        if table.view == "settled" or not self._maturities.get((of, target)):
            return table
        start_ms = min(max(period.start_ms, self._now_ms - self.spec.wait_ms), period.end_ms)
        spans, young = self.timeline(Span(start_ms, period.end_ms), target, of=of)
        old = table.total.cells - young.sum().cells
        counts = Confusion(np.concatenate([old[None], young.cells]))
        return replace(table, projection=self.projection([Span(0, 0), *spans], counts, target, of))

    def _width_ms(self, spans: Sequence[Span]) -> int:
        """Points of different widths would differ in noise, which looks like a change."""
        if not spans or not self.spec.history:
            return 1
        if self.spec.history.edges_ms:
            return self.spec.history.finest_ms
        least_ms = max(end - start for start, end in spans)
        least_ms = max(least_ms, (spans[-1].end_ms - spans[0].start_ms) // MOST_POINTS)
        widths = [width_ms for width_ms, _ in HISTORY_TIERS]
        return next((width_ms for width_ms in widths if width_ms >= least_ms), widths[-1])

    def _table(self, of: Part, target: int, parts: Sequence[SeriesCells]) -> WindowCounts:
        spec = self.spec.of(of.kind)
        thresholds = spec.thresholds[target]
        curves = [part for part in parts if part[0].kind == "curve"]
        total = _confusion(((0, part) for part in curves), 1, thresholds, spec.lower_is_positive)
        segments = {}
        for field in spec.segments:
            own = [part for part in parts if part[0].field == field]
            rows = {v: row for row, v in enumerate(sorted({part[0].value for part in own}))}
            by_value = ((rows[part[0].value], part) for part in own)
            segments[field] = (
                tuple(rows),
                _confusion(by_value, len(rows), thresholds, spec.lower_is_positive),
            )
        tops = [(0, part) for part in parts if part[0].kind == "top"]
        curve = self._curve(of, target, curves)
        return WindowCounts(
            window="",
            view="live" if curve.bins[:, PENDING, CASES].any() else "settled",
            target=spec.classes[target] if spec.classes else "",
            thresholds=thresholds,
            total=total[0],
            segments=segments,
            curve=curve,
            top=_confusion(tops, 1, (1.0,), False)[0, 0] if spec.has_top_class else None,
            highest_ever=self._ranges[of][target, :, 1].max() if of in self._ranges else np.nan,
        )

    def _curve(self, of: Part, target: int, parts: Sequence[SeriesCells]) -> Curve:
        bins = score_bins([(0, part) for part in parts], 1, fine_grid())[0]
        ranges = self.ranges(of, target)
        return Curve.of_bins(bins, 0, ranges, self.spec.of(of.kind).lower_is_positive)

    def ranges(self, of: Part, target: int) -> Floats:
        """Of the scores in each fine bin. Of a variant that has ended, the bins' own limits."""
        grid = np.pad(fine_grid(), 1, "edge")
        limits = np.c_[grid[:-1], grid[1:]]
        return np.asarray(self._ranges[of][target] if of in self._ranges else limits)


def parts_of(
    cells: Cells, is_wanted: Callable[[Series], bool] = lambda _: True
) -> Iterator[SeriesCells]:
    for index, own in enumerate(cells.series):
        if is_wanted(own):
            rows = slice(*cells.keys.searchsorted([index << CELL_BITS, index + 1 << CELL_BITS]))
            yield own, cells.keys[rows] & CELL_MASK, cells.amounts[rows]


def score_bins(found: Sequence[tuple[int, SeriesCells]], rows: int, edges: Floats) -> Floats:
    """Shape (rows, bins, state, moment)."""
    moments = max((amounts.shape[1] for _, (_, _, amounts) in found), default=1)
    bins = np.zeros((rows, len(edges) + 1, STATES, moments))
    for row, (series, cells, amounts) in found:
        np.add.at(bins[row], (bins_among(edges, series, cells), cells % STATES), amounts)
    return bins


def bins_among(edges: Floats, series: Series, cells: Ints) -> Ints:
    """A series' bin goes where its lower edge lies."""
    lower_edges: Floats = np.append(-np.inf, series.edges)[cells // STATES]
    return edges.searchsorted(lower_edges, "right")


def _confusion(
    found: Iterable[tuple[int, SeriesCells]],
    rows: int,
    thresholds: Sequence[float],
    lower_is_positive: bool,
) -> Confusion:
    """Shape (rows, thresholds). A series adds nothing at a threshold that is none of its edges."""
    alike = defaultdict(list)
    for row, part in found:
        alike[part[0].thresholds].append((row, part))
    cells = np.zeros((rows, len(thresholds), 2, STATES, 1))
    for own in alike.values():
        bins = score_bins(own, rows, np.array(thresholds))
        part_cells = Confusion.from_bins(bins, lower_is_positive).cells
        part_cells[:, ~np.isin(thresholds, own[0][1][0].edges)] = 0
        cells = cells + part_cells
    return Confusion(cells)
