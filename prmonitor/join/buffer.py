"""The table of held rows: memory, and finding those whose time has come.

Rows are filled a block at a time, so the rows of a block are of about one age, and a sweep visits
only blocks whose oldest row is due. Changes to what is counted are copied to a log.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prmonitor.join import index
from prmonitor.join.rows import (
    ALIVE,
    HOLD,
    ID,
    LABEL,
    LEAST_WIDTH,
    PREDICTION,
    REMOVED,
    SECOND_MASK,
    TIME,
    TIME_SHIFT,
    UNMATCHED,
)
from prmonitor.kernels import paging
from prmonitor.kernels.intrinsics import natural, prefetch, trailing_zeros
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Ints

BLOCK = 256
OLDEST, SOONEST, HOLES = range(3)
"""For each block: its earliest hold, its earliest time beyond the horizon, its unclaimed rows."""
NEVER = 1 << 62

USED, BITS, NEXT_VACANT, LOGGED, HORIZON, NOW, WITHOUT_LABEL, WITH_LABEL = range(8)
"""Registers. Predictions dated after HORIZON stay out of the counts until it reaches them.
NOW is the second of the event being joined, which `count` logs in place of a row's hold.
The last two gather changes to the number of predictions, for the join to take."""

BATCH = 32768
"""Events joined at once: few enough for their rows and log to stay in the CPU's cache."""
_SPARE_ROWS = 8192
# Between these loads the index costs 5 to 7 bytes a row.
_LOWEST_LOAD, _HIGHEST_LOAD = 0.63, 0.84
INDEX_BYTES_PER_ROW = 7


class Arrays(NamedTuple):
    """What kernels work on."""

    rows: Ints
    slots: index.Slots
    blocks: Ints
    dirty: Ints
    """One bit for each row that changed since the last checkpoint."""
    vacant: Ints
    log: Ints
    registers: Ints


@inlined
def hold_of(rows: Ints, row: int) -> int:
    return int(rows[row, HOLD]) & SECOND_MASK


@inlined
def time_of(rows: Ints, row: int) -> int:
    return int(rows[row, TIME]) >> TIME_SHIFT


@inlined
def copy_row(rows: Ints, row: int, source: Ints, original: int) -> None:
    # A loop of known length is unrolled, and the usual row ends there.
    for word in range(LEAST_WIDTH):
        rows[row, word] = source[original, word]
    for word in range(LEAST_WIDTH, rows.shape[1]):
        rows[row, word] = source[original, word]


@inlined
def _schedule(t: Arrays, row: int) -> None:
    block = row // BLOCK
    t.blocks[OLDEST, block] = min(t.blocks[OLDEST, block], hold_of(t.rows, row))
    if time_of(t.rows, row) > t.registers[HORIZON]:
        t.blocks[SOONEST, block] = min(t.blocks[SOONEST, block], time_of(t.rows, row))


@inlined
def touch(t: Arrays, row: int) -> None:
    """Call after changing a row."""
    t.dirty[row >> 6] |= 1 << (row & 63)
    _schedule(t, row)


@inlined
def _append(t: Arrays, row: int, flags: int) -> None:
    entry = natural(t.registers[LOGGED])
    copy_row(t.log, entry, t.rows, row)
    t.log[entry, TIME] |= flags
    t.registers[LOGGED] = entry + 1


@inlined
def count(t: Arrays, row: int, sign: int) -> None:
    """Put a prediction into the counts (1) or take it out (-1), as it is now."""
    t.registers[WITH_LABEL if t.rows[row, LABEL] else WITHOUT_LABEL] += sign
    if time_of(t.rows, row) <= t.registers[HORIZON]:
        _append(t, row, REMOVED if sign < 0 else 0)
        t.log[t.registers[LOGGED] - 1, HOLD] += t.registers[NOW] - hold_of(t.rows, row)


@inlined
def create(t: Arrays, source: Ints, original: int) -> int:
    """Hold a copy of a row."""
    row = natural(t.vacant[natural(t.registers[NEXT_VACANT])])
    t.registers[NEXT_VACANT] += 1
    t.registers[USED] += 1
    copy_row(t.rows, row, source, original)
    index.insert(t.slots, t.registers[BITS], t.rows[row, ID], row)
    touch(t, row)
    return row


@inlined
def release(t: Arrays, row: int) -> None:
    index.remove(t.slots, t.registers[BITS], t.rows[row, ID], row)
    t.rows[row, TIME] = 0
    t.blocks[HOLES, row // BLOCK] += 1
    t.registers[USED] -= 1


@kernel
def _sweep(t: Arrays, block: int, before_s: int, counted_to: int) -> int:
    """Log rows held since before `before_s` and let them go; log predictions that the horizon
    passed since `counted_to`. Return the block at which the log was full."""
    horizon = t.registers[HORIZON]
    while block < t.blocks.shape[1] and t.registers[LOGGED] + BLOCK <= len(t.log):
        if t.blocks[OLDEST, block] < before_s or t.blocks[SOONEST, block] <= horizon:
            t.blocks[OLDEST, block] = t.blocks[SOONEST, block] = NEVER
            for row in range(natural(block) * BLOCK, (natural(block) + 1) * BLOCK):
                if t.rows[row, TIME] & ALIVE and hold_of(t.rows, row) < before_s:
                    prefetch(t.slots, index.home(t.slots, t.rows[row, ID]))
            for row in range(natural(block) * BLOCK, (natural(block) + 1) * BLOCK):
                if not t.rows[row, TIME] & ALIVE:
                    continue
                if hold_of(t.rows, row) < before_s:
                    if t.rows[row, TIME] & (PREDICTION | UNMATCHED):
                        _append(t, row, 0)
                    release(t, row)
                    continue
                if counted_to < time_of(t.rows, row) <= horizon:
                    _append(t, row, 0)
                _schedule(t, row)
        block += 1
    return block


@kernel
def _recount(t: Arrays, before_s: int) -> None:
    """Work out USED and the blocks from the rows, clearing those held since before `before_s`."""
    t.registers[USED] = 0
    for block in range(t.blocks.shape[1]):
        t.blocks[OLDEST, block] = t.blocks[SOONEST, block] = NEVER
        t.blocks[HOLES, block] = BLOCK
        for row in range(natural(block) * BLOCK, (natural(block) + 1) * BLOCK):
            if t.rows[row, TIME] & ALIVE and hold_of(t.rows, row) >= before_s:
                t.registers[USED] += 1
                t.blocks[HOLES, block] -= 1
                _schedule(t, row)
            else:
                t.rows[row, TIME] = 0


@kernel
def _set_bits(words: Ints, positions: NDArray[np.uint32]) -> None:
    found = 0
    for i in range(len(words)):
        word = words[i]
        while word:
            positions[found] = 64 * i + trailing_zeros(word)
            found += 1
            word &= word - 1


class JoinBuffer:
    def __init__(self, width: int, horizon_ms: int) -> None:
        registers = np.zeros(WITH_LABEL + 1, np.int64)
        registers[HORIZON] = horizon_ms
        self.table = Arrays(
            rows=np.zeros((0, width), np.int64),
            slots=index.allocate(1),
            blocks=np.zeros((3, 0), np.int64),
            dirty=np.zeros(0, np.int64),
            vacant=np.zeros(0, np.int64),
            log=np.empty((2 * BATCH, width), np.int64),
            registers=registers,
        )
        self.is_rewritten = False
        """Every row may have changed since the last checkpoint, whatever `dirty` says."""

    def __len__(self) -> int:
        return int(self.table.registers[USED])

    @property
    def nbytes(self) -> int:
        return len(self) * (8 * int(self.table.rows.shape[1]) + INDEX_BYTES_PER_ROW)

    @property
    def oldest_s(self) -> int:
        """No row is held since before then."""
        return int(self.table.blocks[OLDEST].min(initial=NEVER))

    def reserve(self, rows: int) -> Arrays:
        """Make sure that a kernel can create this many rows."""
        t = self.table
        if len(t.vacant) - t.registers[NEXT_VACANT] < rows:
            self._claim(max(rows, 4 * BLOCK))
            t = self.table
        full = len(self) + rows > _HIGHEST_LOAD * len(t.slots) / index.LINE * index.PASSED
        if full or len(t.rows) >> int(t.registers[BITS]):
            self._reindex(len(self) + rows)
        return self.table

    def take_log(self) -> Ints:
        """Valid until the next kernel runs."""
        entries = self.table.log[: self.table.registers[LOGGED]]
        self.table.registers[LOGGED] = 0
        return entries

    def reveal(self, horizon_ms: int) -> Iterator[Ints]:
        """Move the horizon, and yield the predictions that it passes."""
        counted_to = int(self.table.registers[HORIZON])
        self.table.registers[HORIZON] = max(horizon_ms, counted_to)
        return self._sweep(0, counted_to)

    def expire(self, before_s: int) -> Iterator[Ints]:
        """Let old rows go, and yield those that are predictions or unmatched labels."""
        return self._sweep(before_s, NEVER)

    def _sweep(self, before_s: int, counted_to: int) -> Iterator[Ints]:
        block = 0
        while block < self.table.blocks.shape[1]:
            block = _sweep(self.table, block, before_s, counted_to)
            if len(entries := self.take_log()):
                yield entries

    def slices(self) -> Iterator[Ints]:
        """All rows, vacant ones too. After changing any, call `rebuild`."""
        for start in range(0, len(self.table.rows), 2 * BATCH):
            yield self.table.rows[start : start + 2 * BATCH]

    def predictions(self, before_s: int = NEVER) -> Iterator[Ints]:
        """The row numbers of those that are held since before this second."""
        for numbers in self._predictions_in(self.table.blocks[OLDEST] < before_s):
            yield numbers[self.table.rows[numbers, HOLD] & SECOND_MASK < before_s]

    def hidden(self, horizon_ms: int) -> Iterator[Ints]:
        """The row numbers of the predictions that this horizon would reveal."""
        t = self.table
        for numbers in self._predictions_in(t.blocks[SOONEST] <= horizon_ms):
            time = t.rows[numbers, TIME] >> TIME_SHIFT
            yield numbers[(t.registers[HORIZON] < time) & (time <= horizon_ms)]

    def _predictions_in(self, is_chosen: NDArray[np.bool_]) -> Iterator[Ints]:
        blocks, step = np.flatnonzero(is_chosen), BATCH // BLOCK
        for start in range(0, len(blocks), step):
            numbers = (blocks[start : start + step, None] * BLOCK + np.arange(BLOCK)).ravel()
            yield numbers[self.table.rows[numbers, TIME] & PREDICTION != 0]

    def counted(self, rows: Ints) -> NDArray[np.bool_]:
        revealed = rows[:, TIME] >> TIME_SHIFT <= self.table.registers[HORIZON]
        return np.asarray(revealed & (rows[:, TIME] & PREDICTION != 0))

    def dirty_rows(self) -> NDArray[np.uint32]:
        words = self.table.dirty
        rows = np.empty(np.bitwise_count(words.view(np.uint64)).sum(), np.uint32)
        _set_bits(words, rows)
        return rows

    def alive_rows(self) -> NDArray[np.uint32]:
        return np.flatnonzero(self.table.rows[:, TIME] & ALIVE).astype(np.uint32)

    def replace_rows(self, rows: Ints) -> None:
        """With as many, of another width."""
        log = np.empty((len(self.table.log), rows.shape[1]), np.int64)
        self.table = self.table._replace(rows=rows, log=log)
        self.is_rewritten = True

    def grow_to(self, rows: int) -> None:
        t = self.table
        added = -(-rows // BLOCK) - t.blocks.shape[1]
        if added > 0:
            t = t._replace(rows=paging.grown(t.rows, len(t.rows) + added * BLOCK))
            t.dirty.resize(len(t.rows) // 64, refcheck=False)
            fresh = np.repeat([[NEVER], [NEVER], [BLOCK]], added, axis=1)
            self.table = t._replace(blocks=np.hstack([t.blocks, fresh]))

    def shrink(self) -> None:
        """Give back the room of a burst, once most of it is vacant. Rows get new numbers."""
        t = self.table
        if len(t.rows) > 4 * len(self) + _SPARE_ROWS:
            kept, none = t.rows[self.alive_rows()], np.zeros(0, np.int64)
            blocks, log = none.reshape(3, 0), paging.untouched_like(t.log)
            self.table = t._replace(rows=kept[:0], blocks=blocks, dirty=none.copy(), log=log)
            self.grow_to(len(kept))
            self.table.rows[: len(kept)], self.is_rewritten = kept, True
            self.rebuild()

    def rebuild(self, before_s: int = 0) -> None:
        """Derive everything else from the rows."""
        self.table = self.table._replace(vacant=np.zeros(0, np.int64))
        self.table.registers[NEXT_VACANT] = 0
        _recount(self.table, before_s)
        self._reindex(len(self))

    def _claim(self, rows: int) -> None:
        holes = self.table.blocks[HOLES]
        usable = np.flatnonzero(holes == BLOCK)
        if len(usable) * BLOCK < rows:
            # Mixing ages in a block makes sweeps dearer, so it is done only to save real memory.
            usable = np.flatnonzero(holes >= BLOCK // 4)
            if holes[usable].sum() < max(2 * rows, len(self.table.rows) // 32):
                size = len(self.table.rows)
                self.grow_to(size + max(rows, size // 64))
                holes = self.table.blocks[HOLES]
                usable = np.flatnonzero(holes == BLOCK)
        t = self.table
        chosen = usable[: np.searchsorted(np.cumsum(holes[usable]), rows) + 1]
        candidates = (chosen[:, None] * BLOCK + np.arange(BLOCK)).ravel()
        left = t.vacant[t.registers[NEXT_VACANT] :]
        if holes[chosen].sum() < len(candidates):
            free = t.rows[candidates, TIME] & ALIVE == 0
            candidates = candidates[free & ~np.isin(candidates, left)]
        holes[chosen] = 0
        t.registers[NEXT_VACANT] = 0
        self.table = t._replace(vacant=np.concatenate([left, candidates]))

    def _reindex(self, rows: int) -> None:
        lines = int(rows / index.PASSED / _LOWEST_LOAD) + 1
        # A small index may be sparse; that spares most of the rebuilds.
        lines = max(lines, min(4 * lines, 1 << 11))
        self.table.registers[BITS] = min((2 * len(self.table.rows)).bit_length(), 32)
        self.table = self.table._replace(slots=index.allocate(0))  # Never two at once.
        self.table = self.table._replace(slots=index.allocate(lines))
        index.insert_all(self.table.slots, int(self.table.registers[BITS]), self.table.rows)
