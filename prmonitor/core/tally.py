"""One table of counts that slides with the clock."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prmonitor.core.confusion import MOMENTS, STATES
from prmonitor.core.events import Floats, Ints
from prmonitor.core.spec import BUCKETS_PER_WINDOW, TallySpec
from prmonitor.kernels.intrinsics import unsigned
from prmonitor.kernels.jit import inlined, kernel


class Entries(NamedTuple):
    """Changes to the counts of one class."""

    time: Ints
    place: NDArray[np.int32]
    """The bin among every edge that any tally has."""
    state: NDArray[np.int8]
    amount: Floats
    """Shape (entries, moments); negative for a removal."""


@inlined
def _add_weighted(cells: Floats, cell: int, amounts: Floats, entry: int) -> None:
    cells[cell * MOMENTS] += amounts[entry * MOMENTS]
    for moment in range(1, MOMENTS):
        # Removing weights leaves rounding dust, which must not pass for a count.
        total = max(cells[cell * MOMENTS + moment] + amounts[entry * MOMENTS + moment], 0.0)
        cells[cell * MOMENTS + moment] = total if cells[cell * MOMENTS] else 0.0


@kernel
def _add(
    cells: Floats,
    shape: tuple[int, int, int, int, int],
    corner: tuple[int, int],
    stamps: Ints,
    stamp: int,
    buckets: Ints,
    groups: NDArray[np.uint16] | None,
    bin_of: NDArray[np.int32],
    entries: tuple[NDArray[np.int32], NDArray[np.int8], Floats],
) -> None:
    """`cells` and the amounts are flat. `corner` is the first bucket and the lowest bin."""
    (length, values, bins, _, moments), (first, lowest_bin) = shape, corner
    places, states, amounts = entries
    for i in range(len(buckets)):
        bucket, group = buckets[i] - first, 0 if groups is None else groups[i]
        if unsigned(bucket) < unsigned(length) and (groups is None or group < values):
            stamps[unsigned(bucket)] = stamp
            score_bin = bin_of[unsigned(places[i])] - lowest_bin
            cell = ((bucket * values + group) * bins + score_bin) * STATES + states[i]
            if moments == 1:
                cells[unsigned(cell)] += amounts[i]
            else:
                _add_weighted(cells, cell, amounts, i)


class Tally:
    """Cells of shape (buckets, segment values, score bins, state, moment).

    Only the time axis has a fixed length. The others grow to fit what has been counted.
    """

    def __init__(self, spec: TallySpec, end_ms: int, ahead_ms: int) -> None:
        self.spec = spec
        self.first = self.bucket(end_ms) - spec.buckets + 1
        self.lowest_bin = 0
        """Of the fine grid, only the stretch that scores have reached is kept."""
        self.version = 0
        ahead = self.bucket(ahead_ms) + 1 if spec.view == "live" else 0
        self._length = spec.buckets + ahead
        # Spare buckets at the end make sliding a matter of moving `_start`, most of the time.
        room = self._length + self._length // 8 + 1
        bins = 0 if spec.thresholds is None else len(spec.thresholds) + 1
        self._cells: Floats = np.zeros((room, 1, bins, STATES, 1))
        self._stamps = np.zeros(room, np.int64)
        self._start = 0

    def bucket(self, time_ms: int) -> int:
        return max(time_ms, 0) * BUCKETS_PER_WINDOW // self.spec.window_ms

    @property
    def cells(self) -> Floats:
        """From bucket `first` on, with those that lie ahead of the clock."""
        return self._cells[self._start : self._start + self._length]

    @property
    def stamps(self) -> Ints:
        """The version at which each bucket last changed."""
        return self._stamps[self._start : self._start + self._length]

    def slide(self, end_ms: int) -> None:
        steps = self.bucket(end_ms) - self.spec.buckets + 1 - self.first
        if steps <= 0:
            return
        self.first += steps
        if self._start + steps + self._length <= len(self._cells):
            self._start += steps
            return
        for array in (self._cells, self._stamps):
            kept = array[self._start + steps : self._start + self._length]
            array[: len(kept)] = kept
            array[len(kept) :] = 0
        self._start = 0

    def fit(self, groups: int, bins: range, moments: int) -> None:
        """Make room for this many segment values and moments, and these bins."""
        room, old_groups, width, _, old_moments = self._cells.shape
        low, high = self.lowest_bin, self.lowest_bin + width
        if not bins or (low <= bins.start and bins.stop <= high):
            if groups <= old_groups and moments <= old_moments:
                return
        elif width:
            low, high = min(low, bins.start), max(high, bins.stop)
        else:
            low, high = bins.start, bins.stop
        shape = (room, max(groups, old_groups), high - low, STATES, max(moments, old_moments))
        cells, offset = np.zeros(shape), self.lowest_bin - low
        if self.version:
            cells[:, :old_groups, offset : offset + width] = self._cells
        self._cells, self.lowest_bin = cells, low

    def add(
        self,
        entries: Entries,
        buckets: Ints,
        groups: NDArray[np.uint16] | None,
        bin_of: NDArray[np.int32],
    ) -> None:
        """`fit` must have made room. Entries of other buckets or groups are passed over."""
        self.version += 1
        cells, corner = self.cells, (self.first, self.lowest_bin)
        columns = entries.place, entries.state, entries.amount.reshape(-1)
        table = cells.reshape(-1), cells.shape, corner, self.stamps, self.version
        _add(*table, buckets, groups, bin_of, columns)

    def absorb(self, first: int, lowest_bin: int, cells: Floats) -> None:
        """Add a block of cells that begins at this bucket and bin."""
        skipped = max(self.first - first, 0)
        start = first + skipped - self.first
        cells = cells[skipped : skipped + max(self._length - start, 0)]
        if not cells.size:
            return
        buckets, groups, bins, _, moments = cells.shape
        self.fit(groups, range(lowest_bin, lowest_bin + bins), moments)
        self.version += 1
        offset = lowest_bin - self.lowest_bin
        self.cells[start : start + buckets, :groups, offset : offset + bins] += cells
        self.stamps[start : start + buckets][cells.any(axis=(1, 2, 3, 4))] = self.version

    def inherit(self, other: "Tally", before_ms: int | None = None) -> None:
        """Add the counts of a tally whose buckets and bins each lie within one of ours."""
        cells = other.cells
        if before_ms is not None:
            cells = cells[: max(other.bucket(before_ms) - other.first, 0)]
            if not len(cells):
                return
        if self.spec.thresholds and other.spec.thresholds:
            edges = [other.spec.thresholds.index(edge) + 1 for edge in self.spec.thresholds]
            cells = np.add.reduceat(cells, [0, *edges], axis=2)
        buckets = (other.first + np.arange(len(cells))) * other.spec.window_ms
        numbers, starts = np.unique(buckets // self.spec.window_ms, return_index=True)
        self.absorb(int(numbers[0]), other.lowest_bin, np.add.reduceat(cells, starts, axis=0))

    def pages(self, size: int, since: int) -> Iterator[tuple[int, int, Floats]]:
        """Number, first bucket and cells of each run of `size` buckets changed after `since`."""
        changed = self.first + np.flatnonzero(self.stamps > since)
        for page in np.unique(changed // size).tolist():
            start = max(page * size - self.first, 0)
            yield page, self.first + start, self.cells[start : (page + 1) * size - self.first]
