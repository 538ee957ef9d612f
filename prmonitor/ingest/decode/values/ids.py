"""The text on which ids join, and its hash."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_ID_BYTES, Column, copy_spans, trim
from prmonitor.ingest.decode.json.tokens import MINUS, NINE, POINT, ZERO
from prmonitor.kernels.hashing import Hashes, hash_spans
from prmonitor.kernels.intrinsics import Bytes, byte
from prmonitor.kernels.jit import kernel
from prmonitor.model.events import Ints

_MAX_EXPONENT_DIGITS = 3


def hashes(column: Column) -> Hashes:
    out = np.empty(len(column), np.uint64)
    hash_spans(column.data, column.start, column.end, out)
    return out


def id_texts(column: Column) -> Column:
    """Spell whole numbers alike: 42.0 and 4.2e1 become 42. An empty id becomes NULL."""
    column = column.spelled()
    column = Column(column.data, column.kind.copy(), column.start.copy(), column.end.copy())
    is_odd = np.zeros(len(column), np.bool_)
    _tidy(column.data, column.kind, column.start, column.end, is_odd)
    if not is_odd.any():
        return column
    plain = [plain_number(column.text(row)).encode() for row in np.flatnonzero(is_odd).tolist()]
    spelled = Column.of_bytes(plain)
    spelled.kind[spelled.start == spelled.end] = kinds.NULL
    return column.replaced(is_odd, spelled)


def plain_number(text: str) -> str:
    """A JSON number without exponent or trailing zeros. NaN and Infinity give nothing."""
    exponent = text.lower().partition("e")[2].lstrip("+-")
    if len(text) > MAX_ID_BYTES or len(exponent) > _MAX_EXPONENT_DIGITS:
        return text
    number = Decimal(text)
    plain = f"{number:f}" if number.is_finite() else ""
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def composite_hashes(parts: Sequence[Column]) -> Hashes:
    """Of the parts joined by the byte FF, which no UTF-8 text holds: (1, 23) is not (12, 3)."""
    if len(parts) == 1:
        return hashes(parts[0])
    sizes = [np.minimum(part.end - part.start, MAX_ID_BYTES) for part in parts]
    lengths = np.sum(sizes, axis=0) + len(parts) - 1
    data = np.full(int(lengths.sum()), 0xFF, np.uint8)
    at = np.cumsum(lengths) - lengths
    for part, size in zip(parts, sizes, strict=True):
        copy_spans(part.data, part.start, part.start + size, data, at)
        at = at + size + 1
    return hashes(Column.of_spans(data, lengths, kinds.BARE))


@kernel
def _tidy(data: Bytes, kind: Any, start: Ints, end: Ints, is_odd: Any) -> None:
    for row in range(len(kind)):
        if kind[row] == kinds.BARE:
            start[row], end[row] = trim(data, start[row], end[row])
        if start[row] == end[row] and kind[row] > kinds.NULL:
            kind[row] = kinds.NULL
        elif kind[row] == kinds.NUMBER or kind[row] == kinds.BARE:
            first = point = start[row] + (byte(data, start[row]) == MINUS)
            while point < end[row] and ZERO <= byte(data, point) <= NINE:
                point += 1
            last = end[row] - 1
            while last > point and byte(data, last) == ZERO:
                last -= 1
            if first < point == last < end[row] - 1 and byte(data, point) == POINT:
                end[row] = point
            is_odd[row] = kind[row] == kinds.NUMBER and point < end[row]
