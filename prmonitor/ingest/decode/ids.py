"""The text on which ids join, and its hash."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.core.events import Ints
from prmonitor.core.jit import inlined, kernel
from prmonitor.ingest.decode.cells import BARE, NULL, NUMBER, Cells, copy_spans, trim
from prmonitor.ingest.decode.limits import MAX_ID_BYTES
from prmonitor.ingest.decode.machine import Bytes, byte, word
from prmonitor.ingest.decode.tokens import MINUS, NINE, POINT, ZERO

Hashes = NDArray[np.uint64]

SPREAD = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio: multiples of it differ in their high bits."""

_P1, _P2, _P3, _P4, _P5 = map(
    np.uint64,
    (
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ),
)
_NOTHING, _LOW_HALF = np.uint64(0), np.uint64(0xFFFFFFFF)
_MAX_EXPONENT_DIGITS = 3


def hash_ids(ids: Sequence[str]) -> Hashes:
    return hashes(Cells.of_bytes([text.encode() for text in ids]))


def hashes(cells: Cells) -> Hashes:
    out = np.empty(len(cells), np.uint64)
    _hashes(cells.data, cells.start, cells.end, out)
    return out


def id_texts(cells: Cells) -> Cells:
    """Spell whole numbers alike: 42.0 and 4.2e1 become 42. An empty id becomes NULL."""
    cells = cells.spelled()
    cells = Cells(cells.data, cells.kind.copy(), cells.start.copy(), cells.end.copy())
    is_odd = np.zeros(len(cells), np.bool_)
    _tidy(cells.data, cells.kind, cells.start, cells.end, is_odd)
    if not is_odd.any():
        return cells
    plain = [plain_number(cells.text(row)).encode() for row in np.flatnonzero(is_odd).tolist()]
    spelled = Cells.of_bytes(plain)
    spelled.kind[spelled.start == spelled.end] = NULL
    return cells.replaced(is_odd, spelled)


def plain_number(text: str) -> str:
    """A JSON number without exponent or trailing zeros. NaN and Infinity give nothing."""
    exponent = text.lower().partition("e")[2].lstrip("+-")
    if len(text) > MAX_ID_BYTES or len(exponent) > _MAX_EXPONENT_DIGITS:
        return text
    number = Decimal(text)
    plain = f"{number:f}" if number.is_finite() else ""
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def composite_hashes(parts: Sequence[Cells]) -> Hashes:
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
    return hashes(Cells.of_spans(data, lengths, BARE))


@kernel
def _tidy(data: Bytes, kind: Any, start: Ints, end: Ints, is_odd: Any) -> None:
    for row in range(len(kind)):
        if kind[row] == BARE:
            start[row], end[row] = trim(data, start[row], end[row])
        if start[row] == end[row] and kind[row] > NULL:
            kind[row] = NULL
        elif kind[row] == NUMBER or kind[row] == BARE:
            first = point = start[row] + (byte(data, start[row]) == MINUS)
            while point < end[row] and ZERO <= byte(data, point) <= NINE:
                point += 1
            last = end[row] - 1
            while last > point and byte(data, last) == ZERO:
                last -= 1
            if first < point == last < end[row] - 1 and byte(data, point) == POINT:
                end[row] = point
            is_odd[row] = kind[row] == NUMBER and point < end[row]


@inlined
def _rotated(bits: np.uint64, by: int) -> np.uint64:
    return bits << np.uint64(by) | bits >> np.uint64(64 - by)


@inlined
def _round(state: np.uint64, lane: np.uint64) -> np.uint64:
    return _rotated(state + lane * _P2, 31) * _P1


@inlined
def xxh64(data: Bytes, at: int, end: int) -> np.uint64:
    """With seed 0. The xxhash package would cost a Python call for each id."""
    state, length = _P5, np.uint64(end - at)
    if end - at >= 32:
        a, b, c, d = _P1 + _P2, _P2, _NOTHING, _NOTHING - _P1
        while end - at >= 32:
            a, b = _round(a, word(data, at)), _round(b, word(data, at + 8))
            c, d = _round(c, word(data, at + 16)), _round(d, word(data, at + 24))
            at += 32
        state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(_NOTHING, lane)) * _P1 + _P4
    state += length
    while end - at >= 8:
        state, at = _rotated(state ^ _round(_NOTHING, word(data, at)), 27) * _P1 + _P4, at + 8
    if end - at >= 4:
        state, at = _rotated(state ^ (word(data, at) & _LOW_HALF) * _P1, 23) * _P2 + _P3, at + 4
    for i in range(at, end):
        state = _rotated(state ^ np.uint64(byte(data, i)) * _P5, 11) * _P1
    state = (state ^ state >> np.uint64(33)) * _P2
    state = (state ^ state >> np.uint64(29)) * _P3
    return state ^ state >> np.uint64(32)


@kernel
def _hashes(data: Bytes, start: Ints, end: Ints, out: Hashes) -> None:
    for row in range(len(out)):
        out[row] = xxh64(data, start[row], end[row])
