"""Held rows as stored items: each holds the rows that changed between two checkpoints.

Later items overwrite earlier ones, row by row. An item is deleted once its own rows and those of
all earlier items have settled, so an outdated copy of a row can never come back.
"""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from prmonitor.join.buffer import JoinBuffer, copy_row
from prmonitor.join.rows import HOLD, SECOND_MASK
from prmonitor.kernels import paging
from prmonitor.kernels.intrinsics import prefetch
from prmonitor.kernels.jit import kernel
from prmonitor.model.events import Ints
from prmonitor.state.items import IncompleteState, StoredItems

PREFIX = "rows/"
_ROWS_PER_ITEM = 1 << 14
# A trickle would leave millions of tiny items over a long wait, so each run of them is merged.
_SMALL_ITEM_ROWS, _SMALL_RUN = 512, 64

Numbers = NDArray[np.uint32]


@kernel
def _gather(rows: Ints, numbers: Numbers, out: Ints) -> int:
    """Copy out these rows, and return their latest hold."""
    latest = 0
    for i in range(len(numbers)):
        prefetch(rows, numbers[min(i + 16, len(numbers) - 1)] * rows.shape[1])
        copy_row(out, i, rows, numbers[i])
        latest = max(latest, out[i, HOLD] & SECOND_MASK)
    return latest


@kernel
def _scatter(rows: Ints, numbers: Numbers, images: Ints) -> None:
    for i in range(len(numbers)):
        copy_row(rows, numbers[i], images, i)


def _key(number: int, latest_hold_s: int) -> str:
    return f"{PREFIX}{number:012}/{latest_hold_s}"


class Journal:
    def __init__(self, held: JoinBuffer) -> None:
        self._held = held
        self._items: deque[tuple[int, int]] = deque()
        """The number of each stored item, and the latest hold in it or any before it."""
        self._small: list[Numbers] = []
        """The row numbers in the run of small items at the end."""
        self._next = 0
        self._pending: tuple[int, int, list[tuple[int, int]], list[Numbers]] = 0, 0, [], []

    def __len__(self) -> int:
        """The number of items, once the latest `changes` are saved."""
        expired, merged, added, _ = self._pending
        return len(self._items) - expired - merged + len(added)

    def changes(self, settled_before_s: int) -> Iterator[tuple[str, memoryview | None]]:
        """Items to write, and with None, to delete. Nothing is forgotten until `saved`."""
        held, items = self._held, self._items
        expired = sum(1 for _ in takewhile(lambda item: item[1] < settled_before_s, items))
        small = self._small[max(len(self._small) - (len(items) - expired), 0) :]
        numbers, merged = held.dirty_rows(), 0
        if held.is_rewritten:
            numbers, expired, small = held.alive_rows(), len(items), []
        elif len(small) >= _SMALL_RUN:
            numbers, merged, small = np.unique(np.concatenate([numbers, *small])), len(small), []
        elif len(numbers):
            small = [*small, numbers] if len(numbers) < _SMALL_ITEM_ROWS else []
        for place in (*range(expired), *range(len(items) - merged, len(items))):
            yield _key(*items[place]), None

        added: list[tuple[int, int]] = []
        latest, rows = items[-1][1] if len(items) > expired else 0, held.table.rows
        for start in range(0, len(numbers), _ROWS_PER_ITEM):
            part = numbers[start : start + _ROWS_PER_ITEM]
            item = np.empty(len(part) * (2 * rows.shape[1] + 1), np.uint32)
            images, item[-len(part) :] = item[: -len(part)].view(np.int64), part
            latest = max(latest, _gather(rows, part, images.reshape(len(part), -1)))
            added.append((self._next + len(added), latest))
            yield _key(*added[-1]), item.view(np.uint8).data
        self._pending = expired, merged, added, small

    def saved(self) -> None:
        expired, merged, added, self._small = self._pending
        for _ in range(expired):
            self._items.popleft()
        for _ in range(merged):
            self._items.pop()
        self._items.extend(added)
        self._next += len(added)
        self._pending = 0, 0, [], self._small
        self._held.table.dirty[:] = 0
        self._held.is_rewritten = False

    def keys(self) -> list[str]:
        """Of the items that are stored."""
        return [_key(*item) for item in self._items]

    def restore(self, items: StoredItems, count: int, rows: int, settled_before_s: int) -> None:
        """From so many items, into a buffer of so many rows."""
        self._held.grow_to(rows)
        paging.fault_in_background(self._held.table.rows)
        for key, value in items:
            self._load(key, value)
        if len(self._items) != count:
            raise IncompleteState
        self._held.rebuild(settled_before_s)

    def _load(self, key: str, value: bytes) -> None:
        number, latest = map(int, key.removeprefix(PREFIX).split("/"))
        self._items.append((number, latest))
        self._next = number + 1
        width = self._held.table.rows.shape[1]
        size = len(value) // (8 * width + 4)
        numbers = np.frombuffer(value, np.uint32, offset=8 * width * size)
        self._held.grow_to(int(numbers.max()) + 1)
        images = np.frombuffer(value, np.int64, size * width).reshape(size, width)
        _scatter(self._held.table.rows, numbers, images)
