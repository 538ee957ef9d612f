"""The text on which ids join, and its hash."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from prmonitor.config.values import IdType
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_ID_BYTES, Column, Mask, trim
from prmonitor.ingest.decode.json.tokens import COMMA, LOWER_CASE, MINUS, PLUS, POINT, ZERO, digits
from prmonitor.kernels.hashing import Hashes, hash_spans
from prmonitor.kernels.intrinsics import Bytes, buffer, byte
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.kernels.spans import copy_spans
from prmonitor.model.events import Ints

ROUNDED = kinds.FLOAT
"""Among the texts of ids, the kind of one that has lost digits."""
WIDTHS = {"integer": (2, 4, 8), "uuid": (16,)}
"""In bytes. The integers are Java's Short, Integer and Long."""

_MAX_EXPONENT_DIGITS = 3
_EXACT_BELOW = 2**53
"""From here on, several whole numbers share one float."""
_EXACT_DIGITS = len(str(_EXACT_BELOW))
_SPREADSHEET_DIGITS = 11
"""A spreadsheet writes a longer number as 1.23457E+11."""
_PRINTF_DIGITS = 6
"""What C's `%g` keeps. With more, and a small `e`, a float is written with all that it has."""
_FLOAT = re.compile(r"-?\d+\.0|-?\d\.\d+[eE]\d\d|-?\d([.,]\d+)?[eE]\+\d\d\d?")
"""A spreadsheet may write a decimal comma, and LibreOffice three digits in the exponent."""
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\udc80-\udcff]")
_E = ord("e")
_NUMBER, _MAYBE_ROUNDED, _MAYBE_BINARY = 1, 2, 4
"""What `_tidy` leaves to Python."""


def hashes(column: Column) -> Hashes:
    out = np.empty(len(column), np.uint64)
    hash_spans(column.data, column.start, column.end, out)
    return out


def id_texts(column: Column) -> Column:
    """Spell whole numbers alike: 42.0 and 4.2e1 become 42. An empty id becomes NULL."""
    given = column.spelled()
    column = Column(given.data, given.kind.copy(), given.start.copy(), given.end.copy())
    doubts = np.zeros(len(column), np.uint8)
    _tidy(column.data, column.kind, column.start, column.end, doubts)
    if not np.count_nonzero(doubts):
        return column
    for row in np.flatnonzero(doubts & _MAYBE_BINARY).tolist():
        # Beside C's closing NULs all else is kept, so little-endian numbers stay apart too.
        if (is_whole := is_binary(raw := given.raw(row))) or raw.endswith(b"\0"):
            column.kind[row], column.start[row] = kinds.BARE, given.start[row]
            column.end[row] = given.start[row] + len(raw if is_whole else raw.rstrip(b"\0"))
    for row in np.flatnonzero(doubts & _MAYBE_ROUNDED).tolist():
        if _has_lost_digits(given.text(row).strip()):
            column.kind[row], column.end[row], doubts[row] = ROUNDED, column.start[row], 0
    is_odd = doubts & _NUMBER > 0
    plain = [plain_number(column.text(row)).encode() for row in np.flatnonzero(is_odd).tolist()]
    spelled = Column.of_bytes(plain)
    spelled.kind[spelled.start == spelled.end] = kinds.NULL
    return column.replaced(is_odd, spelled)


def is_binary(raw: bytes) -> bool:
    """Then no byte of it is padding. Text may end in NULs, as C and fixed widths leave it."""
    return bool(_CONTROL.search((raw.rstrip(b"\0") or raw).decode(errors="surrogateescape")))


def binary_text(raw: bytes) -> bytes:
    """A cell of a binary column, which is how Parquet and Arrow hold a UUID."""
    is_uuid = len(raw) in WIDTHS["uuid"] and is_binary(raw)
    return str(uuid.UUID(bytes=raw)).encode() if is_uuid else raw


def _has_lost_digits(text: str) -> bool:
    if len(text) > MAX_ID_BYTES or not _FLOAT.fullmatch(text):
        return False
    number = Decimal(text.replace(",", "."))
    kept = len(number.as_tuple().digits)
    is_rounded = "E+" in text or ("e+" in text and kept <= _PRINTF_DIGITS)
    is_cut = is_rounded and number.adjusted() >= max(kept, _SPREADSHEET_DIGITS)
    return is_cut or abs(number) >= _EXACT_BELOW


def typed_ids(raw: Column, id_type: IdType) -> Column:
    """The text of binary ids. Those of another width become MALFORMED."""
    if id_type == "bytes":
        is_empty = raw.is_present & (raw.start == raw.end)
        return replace(raw, kind=np.where(is_empty, kinds.NULL, raw.kind))
    texts = replace(raw, kind=np.where(raw.is_present, kinds.MALFORMED, raw.kind))
    for width in WIDTHS[id_type]:
        if (rows := raw.is_present & (raw.end - raw.start == width)).any():
            cells = raw.data[raw.start[rows][:, None] + np.arange(width)]
            texts = texts.replaced(rows, _uuids(cells) if id_type == "uuid" else _integers(cells))
    return texts


def _integers(cells: Bytes) -> Column:
    values = pl.Series(cells.view(f">i{cells.shape[1]}")[:, 0].astype(np.int64))
    return Column.of_strings(values.cast(pl.String), kinds.TEXT)


def _uuids(cells: Bytes) -> Column:
    hexadecimal = np.frombuffer(cells.tobytes().hex().encode(), np.uint8).reshape(len(cells), -1)
    texts = np.insert(hexadecimal, [8, 12, 16, 20], MINUS, axis=1)
    return Column.of_spans(texts.tobytes(), np.full(len(texts), texts.shape[1]), kinds.TEXT)


def lower_case(texts: Column) -> Column:
    texts = texts.packed()
    if not np.count_nonzero(texts.data - 32 >= 0x80 - 32):  # It is all printable ASCII.
        is_upper = (texts.data - ord("A") < 26).view(np.uint8)
        return replace(texts, data=buffer(texts.data | is_upper * LOWER_CASE))
    rows = texts.is_scalar
    cells = map(texts.raw, np.flatnonzero(rows).tolist())
    each = [raw if is_binary(raw) else raw.decode().lower().encode() for raw in cells]
    return texts.replaced(rows, Column.of_bytes(each))


def plain_number(text: str) -> str:
    """A JSON number without exponent or trailing zeros. NaN and Infinity give nothing."""
    exponent = text.lower().partition("e")[2].lstrip("+-")
    if len(text) > MAX_ID_BYTES or len(exponent) > _MAX_EXPONENT_DIGITS:
        return text
    number = Decimal(text)
    plain = f"{number:f}" if number.is_finite() else ""
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def id_examples(parts: Sequence[Column], usable: Mask, most: int) -> list[bytes]:
    """Some ids from all over a batch, as they are hashed."""
    rows = np.flatnonzero(usable)
    spread = rows[:: len(rows) // most + 1].tolist()
    return [b"\xff".join(part.raw(row) for part in parts) for row in spread]


def composite_hashes(parts: Sequence[Column]) -> Hashes:
    return hashes(composite(parts))


def composite(parts: Sequence[Column]) -> Column:
    """The parts joined by the byte FF, which no UTF-8 text holds: (1, 23) is not (12, 3)."""
    if len(parts) == 1:
        return parts[0]
    sizes = [np.minimum(part.end - part.start, MAX_ID_BYTES) for part in parts]
    lengths = np.sum(sizes, axis=0) + len(parts) - 1
    data = np.full(int(lengths.sum()), 0xFF, np.uint8)
    at = np.cumsum(lengths) - lengths
    for part, size in zip(parts, sizes, strict=True):
        copy_spans(part.data, part.start, part.start + size, data, at)
        at = at + size + 1
    return Column.of_spans(data, lengths, kinds.BARE)


@inlined
def _has_exponent(data: Bytes, first: int, end: int) -> bool:
    """Is it laid out like 1.5E+18, 1,5E+018, 1.5e18 or 1E+18?"""
    if end - first < 5:
        return False
    if byte(data, first + 1) != POINT and byte(data, first + 1) != COMMA:
        return byte(data, first + 2) == PLUS
    is_signed = byte(data, end - 3) == PLUS or byte(data, end - 4) == PLUS
    return is_signed or byte(data, end - 3) | LOWER_CASE == _E


@kernel
def _tidy(data: Bytes, kind: Any, start: Ints, end: Ints, doubts: Any) -> None:
    for row in range(len(kind)):
        at, stop = start[row], end[row]
        if kind[row] == kinds.TEXT and at < stop:
            if _has_exponent(data, at, stop):
                doubts[row] = _MAYBE_ROUNDED
            continue
        if kind[row] == kinds.BARE:
            if at < stop and byte(data, at) == 0:  # As Java's numbers begin. Python need not look.
                continue
            start[row], end[row] = trim(data, at, stop)
        if start[row] == end[row] and kind[row] > kinds.NULL:
            kind[row] = kinds.NULL
        elif kind[row] == kinds.NUMBER or kind[row] == kinds.BARE:
            first = start[row] + (byte(data, start[row]) == MINUS)
            point = digits(data, first, end[row])
            if point < end[row]:
                is_long = point - first >= _EXACT_DIGITS and byte(data, point) == POINT
                if is_long or _has_exponent(data, first, end[row]):
                    doubts[row] = _MAYBE_ROUNDED
                last = end[row] - 1
                while last > point and byte(data, last) == ZERO:
                    last -= 1
                if first < point == last < end[row] - 1 and byte(data, point) == POINT:
                    end[row] = point
                doubts[row] |= _NUMBER * (kind[row] == kinds.NUMBER and point < end[row])
        if start[row] != at or end[row] != stop:
            for i in range(at, stop):
                if not 32 <= byte(data, i) < 0x80:
                    doubts[row] |= _MAYBE_BINARY
