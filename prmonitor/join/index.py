"""From an id to the rows that have it.

Each cache line has 15 slots and a count of the entries that passed it because it was full. A
search ends at a line that nothing passed, so removal needs no tombstones. A slot holds the row
number plus one in its low `bits`, and part of the hash above them, so other rows are seldom read.
"""

import numpy as np
from numpy.typing import NDArray

from prmonitor.join.rows import ALIVE, ID, TIME
from prmonitor.kernels.intrinsics import match16, natural, prefetch, trailing_zeros
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Ints

Slots = NDArray[np.uint32]

LINE, PASSED = 16, 15
_SLOTS_MASK = (1 << PASSED) - 1
_WORD = 0xFFFF_FFFF
LOOKAHEAD = 16
"""How many ids ahead a line is prefetched: enough to hide a trip to memory."""


def allocate(lines: int) -> Slots:
    memory = np.zeros((lines + 1) * LINE, np.uint32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + lines * LINE]


@inlined
def home(slots: Slots, key: int) -> int:
    spread = (key * 0x2545F4914F6CDD1D >> 32) & _WORD
    return natural(spread * (len(slots) // LINE) >> 32) * LINE


@inlined
def _after(slots: Slots, line: int) -> int:
    return natural(line + LINE) if line + LINE < len(slots) else 0


@inlined
def _tag(key: int, bits: int) -> int:
    return key << bits & _WORD


@inlined
def _tagged(slots: Slots, line: int, key: int, bits: int) -> int:
    return match16(slots, line, _tag(-1, bits), _tag(key, bits)) & _SLOTS_MASK


@inlined
def _equal(slots: Slots, line: int, entry: int) -> int:
    return match16(slots, line, _WORD, entry) & _SLOTS_MASK


@inlined
def _first_row(slots: Slots, line: int, places: int, bits: int) -> int:
    """-1 for an empty slot."""
    return (int(slots[line + trailing_zeros(places)]) & (1 << bits) - 1) - 1


@inlined
def prefetch_row(slots: Slots, bits: int, rows: Ints, key: int) -> None:
    line = home(slots, key)
    places = _tagged(slots, line, key, bits)
    if places:
        start = _first_row(slots, line, places, bits) * rows.shape[1]
        prefetch(rows, start)
        prefetch(rows, start + rows.shape[1] - 1)
    if slots[line + PASSED]:
        prefetch(slots, line + LINE)


@inlined
def find(slots: Slots, bits: int, rows: Ints, key: int, found: Ints) -> int:
    """Write the rows with this id to `found`, and return how many there are."""
    count, line = 0, home(slots, key)
    for _ in range(len(slots) // LINE):
        places = _tagged(slots, line, key, bits)
        while places:
            row = _first_row(slots, line, places, bits)
            if row >= 0 and rows[row, ID] == key and count < len(found):
                found[count] = row
                count += 1
            places &= places - 1
        if not slots[line + PASSED]:
            break
        line = _after(slots, line)
    return count


@inlined
def insert(slots: Slots, bits: int, key: int, row: int) -> None:
    line = home(slots, key)
    while not _equal(slots, line, 0):
        slots[line + PASSED] += 1
        line = _after(slots, line)
    slots[line + trailing_zeros(_equal(slots, line, 0))] = _tag(key, bits) | row + 1


@inlined
def remove(slots: Slots, bits: int, key: int, row: int) -> None:
    line, entry = home(slots, key), _tag(key, bits) | row + 1
    while not _equal(slots, line, entry):
        slots[line + PASSED] -= 1
        line = _after(slots, line)
    slots[line + trailing_zeros(_equal(slots, line, entry))] = 0


@kernel
def insert_all(slots: Slots, bits: int, rows: Ints) -> None:
    for row in range(len(rows)):
        if row + 2 * LOOKAHEAD < len(rows):
            prefetch(slots, home(slots, rows[row + 2 * LOOKAHEAD, ID]))
        if rows[row, TIME] & ALIVE:
            insert(slots, bits, rows[row, ID], row)
