"""The cells of a histogram: a hash table of those in use, or an array once that pays."""

from math import prod
from typing import cast

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.confusion import CASES, MOMENTS, STATES
from prmonitor.kernels.hashing import SPREAD
from prmonitor.kernels.intrinsics import unsigned
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats, Ints

Shape = tuple[int, int, int, int, int]
"""Buckets, segment values, score bins, states and moments. A cell's key is its flat index in
the first four."""
Columns = tuple[NDArray[np.int32], NDArray[np.int8], Floats]
"""Each entry's bin among all edges, its state, and its amounts, negative for a removal."""

_EMPTY = -1
_SMALL = 1 << 14
"""So few cells are always an array."""
_ARRAY_CELLS_PER_USED = 4
"""Here an array is as large as a hash table that is half full."""
_BUSY_CASES = 1 << 17
"""Up to this many, each case counts as a used cell: a busy table of a few megabytes is an array,
which is faster."""
_SCANNED_ROWS = 1000
"""Tables so long are the evidence rule's, which reads them every second and keeps running sums of
their size. A hash table would make it many times slower."""


@inlined
def _slot(keys: Ints, key: int) -> int:
    """Where the key is, or the empty slot that it would take."""
    mixed = unsigned(key) * SPREAD >> unsigned(32)
    slot = int(np.int64(mixed * unsigned(len(keys)) >> unsigned(32)))
    while keys[slot] != key and keys[slot] != _EMPTY:
        slot = slot + 1 if slot + 1 < len(keys) else 0
    return slot


@kernel
def _insert(keys: Ints, new: Ints, slots: Ints) -> None:
    for i in range(len(new)):
        slots[i] = _slot(keys, new[i])
        keys[slots[i]] = new[i]


@inlined
def _add_weighted(cells: Floats, cell: int, amounts: Floats, entry: int) -> None:
    cells[cell * MOMENTS] += amounts[entry * MOMENTS]
    for moment in range(1, MOMENTS):
        # Removing weights leaves rounding dust, which must not pass for a count.
        total = max(cells[cell * MOMENTS + moment] + amounts[entry * MOMENTS + moment], 0.0)
        cells[cell * MOMENTS + moment] = total if cells[cell * MOMENTS] else 0.0


@kernel
def _add(
    cells: Floats, keys: Ints | None, free: int, shape: Shape, corner: tuple[int, int, int],
    stamps: Ints, stamp: int, buckets: Ints, groups: NDArray[np.uint16] | None,
    bin_of: NDArray[np.int32], columns: Columns,
) -> tuple[int, int]:  # fmt: skip
    """Add entries until the free slots run out. Return how many, and the slots still free."""
    (_, values, bins, _, moments), (first, start, lowest_bin) = shape, corner
    bin_indexes, states, amounts = columns
    cells = cells if keys is not None else cells[start * values * bins * STATES * moments :]
    for i in range(len(buckets)):
        bucket, group = buckets[i] - first, 0 if groups is None else groups[i]
        if unsigned(bucket) < unsigned(len(stamps)) and (groups is None or group < values):
            score_bin = bin_of[unsigned(bin_indexes[i])] - lowest_bin
            cell = ((bucket * values + group) * bins + score_bin) * STATES + states[i]
            if keys is not None:
                if not free:
                    return i, 0
                key = cell + start * values * bins * STATES
                cell = _slot(keys, key)
                free -= keys[cell] == _EMPTY
                keys[cell] = key
            stamps[unsigned(bucket)] = stamp
            if moments == 1:
                cells[unsigned(cell)] += amounts[i]
            else:
                _add_weighted(cells, cell, amounts, i)
    return len(buckets), free


class CellTable:
    """Buckets are rows, counted from 0. The shape and the form are fixed: see `rearranged`."""

    def __init__(self, shape: Shape, used: int = 0, cases: float = 0) -> None:
        """Empty, in the form that suits this many cells in use and this many cases in them."""
        self.shape = shape
        self._row = prod(shape[1:4])
        slots = shape[0] * self._row
        self._keys: Ints | None = None
        worth = _ARRAY_CELLS_PER_USED * max(used, min(cases, _BUSY_CASES))
        if slots > max(worth, _SMALL) and shape[0] < _SCANNED_ROWS:
            slots = 2 * used + 256
            self._keys = np.full(slots, _EMPTY)
        self._amounts: Floats = np.zeros((slots, shape[4]))
        self._free = slots * 3 // 4 - used
        self._entries_until_review = 16 * slots
        self.nbytes = self._amounts.nbytes + (0 if self._keys is None else self._keys.nbytes)
        self.weights_bytes = 8 * slots * (MOMENTS - shape[4])
        """What it would take more with weights."""

    def add(
        self, corner: tuple[int, int, int], stamps: Ints, stamp: int, buckets: Ints,
        groups: NDArray[np.uint16] | None, bin_of: NDArray[np.int32], columns: Columns,
    ) -> int:  # fmt: skip
        """Return how many entries were taken. The rest need a `rearranged` table.

        `corner` is the first bucket, its row and the lowest bin. `stamps` begin at that bucket.
        """
        if self._keys is not None:
            # Cases may pile up in the same few cells, until they call for an array.
            if self._entries_until_review < 0:
                return 0
            self._entries_until_review -= len(buckets)
        taken, self._free = _add(
            self._amounts.reshape(-1), self._keys, self._free, self.shape, corner, stamps, stamp,
            buckets, groups, bin_of, (columns[0], columns[1], columns[2].reshape(-1)),
        )  # fmt: skip
        return taken

    def rearranged(self, shape: Shape, start: int = 0, offset: int = 0) -> "CellTable":
        """The rows from `start` on in a shape that is no smaller, with bins raised by `offset`."""
        rows, values, bins = range(start, self.shape[0]), *self.shape[1:3]
        if self._keys is None:
            kept = self.block(rows)
            new = CellTable(shape, int(np.count_nonzero(kept[..., CASES])), kept[..., CASES].sum())
            if new._keys is None:
                new.block(range(len(rows)))[:, :values, offset : offset + bins] = kept
                return new
        keys, amounts = self.used(rows)
        row, value, score_bin, state = self._coordinates(keys)
        keys = np.ravel_multi_index((row, value, score_bin + offset, state), shape[:4])
        new = CellTable(shape, len(keys), amounts[:, CASES].sum())
        slots = keys.copy()
        if new._keys is not None:
            _insert(new._keys, keys, slots)
        new._amounts[slots] = amounts
        return new

    def clear(self, rows: range) -> None:
        self._amounts[self._slots(rows)] = 0

    def used(self, rows: range) -> tuple[Ints, Floats]:
        """Keys, counted from the first of these rows, and amounts.

        They are sorted, so that sums of weights round alike wherever the cells were stored.
        """
        slots = self._slots(rows)
        amounts = self._amounts[slots]
        order = np.flatnonzero(amounts[:, CASES] != 0)
        if self._keys is None:
            return order, amounts[order]
        keys = self._keys[slots]
        order = order[np.argsort(keys[order])]
        return keys[order] - rows.start * self._row, amounts[order]

    def block(self, rows: range, value: int | None = None) -> Floats:
        """These rows as an array, perhaps a view. For one segment value, it lacks their axis."""
        shape: tuple[int, ...] = (len(rows), *self.shape[1:])
        if self._keys is None:
            cells = self._amounts[self._slots(rows)].reshape(shape)
            return cells if value is None else cells[:, value]
        slots = np.asarray(self._slots(rows))
        keys = self._keys[slots] - rows.start * self._row
        if value is not None:
            size, shape = self._row // self.shape[1], (len(rows), *self.shape[2:])
            chosen = np.flatnonzero(keys // size - keys // self._row * self.shape[1] == value)
            slots, keys = slots[chosen], keys[chosen] // self._row * size + keys[chosen] % size
        cells = np.zeros(shape)
        cells.reshape(-1, shape[-1])[keys] = self._amounts[slots]
        return cells

    def sum(self, rows: range, weights: Floats | None = None) -> Floats:
        """Over these rows. `weights` has the shape (rows, values)."""
        if self._keys is None:
            if weights is None:
                return cast(Floats, self.block(rows).sum(axis=0))
            return cast(Floats, np.einsum("bv,bv...->v...", weights, self.block(rows)))
        keys, amounts = self.used(rows)
        if weights is not None:
            amounts = amounts * weights[self._coordinates(keys)[:2]][:, None]
        return _summed(keys % self._row, amounts, self.shape[1:])

    def cases(self, rows: range) -> Floats:
        """Over all score bins. Shape (rows, values, states)."""
        if self._keys is None:
            return cast(Floats, np.einsum("bvks->bvs", self.block(rows)[..., CASES]))
        (keys, amounts), values = self.used(rows), self.shape[1]
        keys = keys // (self.shape[2] * STATES) * STATES + keys % STATES
        return _summed(keys, amounts[:, :1], (len(rows), values, STATES, 1))[..., CASES]

    def _slots(self, rows: range) -> slice | Ints:
        low, high = rows.start * self._row, rows.stop * self._row
        if self._keys is None:
            return slice(low, high)
        return np.flatnonzero((self._keys >= low) & (self._keys < high))

    def _coordinates(self, keys: Ints) -> tuple[Ints, ...]:
        return np.unravel_index(keys, self.shape[:4])


def _summed(keys: Ints, amounts: Floats, shape: tuple[int, ...]) -> Floats:
    cells = np.zeros((prod(shape[:-1]), shape[-1]))
    for moment in range(shape[-1]):
        np.add.at(cells[:, moment], keys, amounts[:, moment])
    return cells.reshape(shape)
