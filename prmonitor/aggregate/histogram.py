"""One table of counts that slides with the watermark."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.cells import CellTable, Columns, Shape
from prmonitor.aggregate.confusion import STATES
from prmonitor.model.events import Floats, Ints
from prmonitor.model.spec import HistogramSpec, bucket_at


class Page(NamedTuple):
    """The cells in use within a block that begins at some bucket and bin."""

    first: int
    lowest_bin: int
    shape: Shape
    keys: Ints
    amounts: Floats
    """Shape (keys, moments). Those of a key that repeats add up."""

    def recoded(self, codes: Ints, values: int) -> "Page":
        """With `codes[v]` instead of each segment value v, among this many."""
        bucket, value, *rest = np.unravel_index(self.keys, self.shape[:4])
        shape = (self.shape[0], values, *self.shape[2:])
        keys = np.ravel_multi_index((bucket, codes[value], *rest), shape[:4])
        return self._replace(shape=shape, keys=keys)


class Histogram:
    """Cells of shape (buckets, segment values, score bins, state, moment).

    Only the time axis has a fixed length. The others grow to fit what has been counted.
    Reads take a slice of the buckets, counted from `first`.
    """

    def __init__(self, spec: HistogramSpec, end_ms: int, ahead_ms: int) -> None:
        self.spec = spec
        self.first = self.bucket(end_ms) - spec.buckets + 1
        self.lowest_bin = 0
        """Of the fine grid, only the part that scores have reached is kept."""
        self.version = 0
        ahead = self.bucket(ahead_ms) + 1 if spec.view == "live" else 0
        self._length = spec.buckets + ahead
        # Spare buckets at the end make sliding a matter of moving `_start`, most of the time.
        room = self._length + self._length // 8 + 1
        bins = 0 if spec.thresholds is None else len(spec.thresholds) + 1
        self._table = CellTable((room, 1, bins, STATES, 1))
        self._stamps = np.zeros(room, np.int64)
        self._start = 0

    def bucket(self, time_ms: int) -> int:
        return bucket_at(max(time_ms, 0), self.spec.window_ms)

    @property
    def shape(self) -> Shape:
        return (self._length, *self._table.shape[1:])

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    @property
    def weights_bytes(self) -> int:
        return self._table.weights_bytes

    @property
    def stamps(self) -> Ints:
        """The version at which each bucket last changed."""
        return self._stamps[self._start : self._start + self._length]

    def block(self, buckets: slice, value: int | None = None) -> Floats:
        """Only for reading. For one segment value, it lacks their axis."""
        return self._table.block(self._rows(buckets), value)

    def sum(self, buckets: slice, weights: Floats | None = None) -> Floats:
        """Shape (values, bins, state, moment). `weights` has the shape (buckets, values)."""
        return self._table.sum(self._rows(buckets), weights)

    def cases(self) -> Floats:
        """Shape (buckets, values, state), with the buckets ahead of the watermark."""
        return self._table.cases(self._rows(slice(None)))

    def slide(self, end_ms: int) -> None:
        steps = self.bucket(end_ms) - self.spec.buckets + 1 - self.first
        if steps <= 0:
            return
        self.first += steps
        self._start += steps
        room = len(self._stamps)
        if self._start + self._length > room:
            start, self._start = min(self._start, room), 0
            self._table = self._table.rearranged(self._table.shape, start)
            self._stamps = np.concatenate([self._stamps[start:], np.zeros(start, np.int64)])

    def fit(self, groups: int, bins: range, moments: int) -> None:
        """Make room for this many segment values and moments, and these bins."""
        room, old_groups, width, _, old_moments = self._table.shape
        low, high = self.lowest_bin, self.lowest_bin + width
        if not bins or (low <= bins.start and bins.stop <= high):
            if groups <= old_groups and moments <= old_moments:
                return
        elif width:
            low, high = min(low, bins.start), max(high, bins.stop)
        else:
            low, high = bins.start, bins.stop
        shape = (room, max(groups, old_groups), high - low, STATES, max(moments, old_moments))
        self._table = self._table.rearranged(shape, offset=self.lowest_bin - low if width else 0)
        self.lowest_bin = low

    def add(
        self,
        columns: Columns,
        buckets: Ints,
        groups: NDArray[np.uint16] | None,
        bin_of: NDArray[np.int32],
    ) -> None:
        """`fit` must have made room. Entries of other buckets or groups are passed over."""
        self.version += 1
        where = (self.first, self._start, self.lowest_bin), self.stamps, self.version
        while (taken := self._table.add(*where, buckets, groups, bin_of, columns)) < len(buckets):
            self._table = self._table.roomier()
            buckets, groups = buckets[taken:], None if groups is None else groups[taken:]
            columns = columns[0][taken:], columns[1][taken:], columns[2][taken:]

    def merge(self, page: Page) -> None:
        """Add the counts of a page. Those of other buckets are passed over."""
        bins = page.lowest_bin + np.arange(page.shape[2])
        self._merge(page, page.first + np.arange(page.shape[0]), bins)

    def inherit(self, other: "Histogram", before_ms: int | None = None) -> None:
        """Add the counts of a histogram whose buckets and bins each lie within one of ours."""
        stop = None if before_ms is None else max(other.bucket(before_ms) - other.first, 0)
        page = other.page(slice(stop))
        bins = page.lowest_bin + np.arange(page.shape[2])
        if self.spec.thresholds and other.spec.thresholds:
            bins = np.searchsorted(self.spec.thresholds, [-np.inf, *other.spec.thresholds], "right")
        buckets = (page.first + np.arange(page.shape[0])) * other.spec.window_ms
        self._merge(page, buckets // self.spec.window_ms, bins)

    def replace(self, parts: Sequence[Page]) -> None:
        """Set the buckets that these pages span to their sum.

        Only buckets whose counts differ are marked as changed: alert rules rescan from there.
        """
        for page in parts:
            _, groups, bins, _, moments = page.shape
            self.fit(groups, range(page.lowest_bin, page.lowest_bin + bins), moments)
        start = max(min(page.first for page in parts) - self.first, 0)
        span = slice(start, max(max(p.first + p.shape[0] for p in parts) - self.first, start))
        before, stamps = self.block(span).copy(), self.stamps[span].copy()
        self._table.clear(self._rows(span))
        for page in parts:
            self.merge(page)
        self.version += 1
        same = (before == self.block(span)).all(axis=(1, 2, 3, 4))
        self.stamps[span] = np.where(same, stamps, self.version)

    def move(self, to: Mapping[int, int]) -> None:
        """Count what these segment values have under others."""
        page = self.page(slice(None))
        codes = np.array([to.get(code, code) for code in range(self.shape[1])])
        self._table.clear(self._rows(slice(None)))
        self.merge(page.recoded(codes, int(codes.max()) + 1))

    def pages(self, size: int, since: int) -> Iterator[tuple[int, Page]]:
        """Each run of `size` buckets that changed after version `since`, with its number."""
        changed = self.first + np.flatnonzero(self.stamps > since)
        for number in np.unique(changed // size).tolist():
            start = number * size - self.first
            yield number, self.page(slice(max(start, 0), start + size))

    def _rows(self, buckets: slice) -> range:
        start, stop, _ = buckets.indices(self._length)
        return range(self._start + start, self._start + max(start, stop))

    def page(self, buckets: slice) -> Page:
        rows = self._rows(buckets)
        first, shape = self.first + rows.start - self._start, (len(rows), *self._table.shape[1:])
        return Page(first, self.lowest_bin, shape, *self._table.used(rows))

    def _merge(self, page: Page, buckets: Ints, bins: Ints) -> None:
        """`buckets` and `bins` are ours for each of the page's, and never fall."""
        if not prod(page.shape):
            return
        self.fit(page.shape[1], range(int(bins[0]), int(bins[-1]) + 1), page.shape[4])
        bucket, value, score_bin, state = np.unravel_index(page.keys, page.shape[:4])
        amounts = np.empty((len(page.keys), self._table.shape[4]))
        amounts[:] = page.amounts
        columns = score_bin.astype(np.int32), state.astype(np.int8), amounts
        self.add(columns, buckets[bucket], value.astype(np.uint16), bins.astype(np.int32))


class ChangeTracker:
    """Tells one reader what has changed in a histogram since it last asked."""

    def __init__(self) -> None:
        self._seen: Histogram | None = None
        self._version = self._first = 0

    def changed(self, histogram: Histogram) -> Ints:
        """Indexes of the buckets that changed, and of those that time has completed or begun."""
        rows, seen = histogram.spec.buckets, (self._seen, self._version, self._first)
        if seen == (histogram, histogram.version, histogram.first):
            return np.zeros(0, np.int64)
        changed = histogram.stamps[:rows] > self._version
        if histogram is not self._seen:
            changed[:] = True
        elif histogram.first != self._first:
            changed[max(self._first + rows - 1 - histogram.first, 0) :] = True
        self._seen, self._version, self._first = histogram, histogram.version, histogram.first
        return changed.nonzero()[0]
