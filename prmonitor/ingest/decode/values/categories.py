"""Fields with few values: labels, segments and conditions. Python sees each value once a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import Column
from prmonitor.ingest.decode.values.ids import plain_number
from prmonitor.kernels.hashing import SPREAD, xxh64
from prmonitor.kernels.intrinsics import Bytes, repeats, word
from prmonitor.kernels.jit import kernel
from prmonitor.model.events import Ints


@dataclass(frozen=True)
class Categories:
    codes: NDArray[np.int32]
    values: list[str | None]
    """The text for each code. None stands for no value, and also for a list or a map."""

    def map(self, meaning: Callable[[str | None], Any], dtype: type) -> NDArray[Any]:
        return np.array([meaning(value) for value in self.values], dtype).take(self.codes)


def grouped(column: Column) -> tuple[NDArray[np.int32], Ints]:
    """A code for each row, shared by equal cells, and the first row with each code."""
    codes, first = np.empty(len(column), np.int32), np.empty(len(column), np.int64)
    slots = np.zeros(1 << (len(column) * 3 // 2).bit_length(), np.int32)
    keys = np.empty(len(column), np.uint64)
    count = _number_values(
        column.data, column.kind, column.start, column.end, slots, keys, first, codes
    )
    return codes, first[:count]


def categories(column: Column) -> Categories:
    codes, first = grouped(column)
    distinct = column[first].spelled()
    data = distinct.data.data
    spans = zip(distinct.kind.tolist(), distinct.start.tolist(), distinct.end.tolist(), strict=True)
    return Categories(codes, [_text(kind, data[start:end]) for kind, start, end in spans])


def _text(kind: int, raw: memoryview) -> str | None:
    if kind <= kinds.NULL or kind in (kinds.LIST, kinds.MAP):
        return None
    # A key or a header may hold any bytes, and different ones must stay different.
    text = str(raw, "utf-8", "backslashreplace")
    if kind == kinds.NUMBER and not text.isdigit():
        return plain_number(text) or None
    return text


@kernel
def are_equal(data: Bytes, start: Ints, end: Ints) -> bool:
    """Of one or more spans. It is quicker than `grouped`."""
    length = end[0] - start[0]
    for row in range(1, len(start)):
        if end[row] - start[row] != length or not repeats(data, start[row], start[0], length):
            return False
    return True


@kernel
def _number_values(
    data: Bytes, kind: Any, start: Ints, end: Ints, slots: Any, keys: Any, first: Ints, codes: Any
) -> int:
    """Give equal cells one code, note the first row of each, and return how many there are."""
    count = 0
    for row in range(len(kind)):
        length = end[row] - start[row]
        if kind[row] >= kinds.INTEGER:
            key = np.uint64(start[row])
            key = key if kind[row] != kinds.FLOAT else key ^ key >> np.uint64(32)
        elif kind[row] <= kinds.NULL or kind[row] >= kinds.LIST:
            key = np.uint64(0)
        elif length < 8:
            key = np.uint64(np.int64(word(data, start[row])) & (1 << 8 * length) - 1 | length << 56)
        else:
            key = xxh64(data, start[row], end[row])
        slot = np.int64(key * SPREAD >> np.uint64(32)) & len(slots) - 1
        while slots[slot] and (
            keys[slots[slot] - 1] != key or kind[first[slots[slot] - 1]] != kind[row]
        ):
            slot = slot + 1 & len(slots) - 1
        if not slots[slot]:
            keys[count], first[count], slots[slot] = key, row, count + 1
            count += 1
        codes[row] = slots[slot] - 1
    return count
