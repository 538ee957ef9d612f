"""Writing JSON text, for the kernels that read Avro and Protobuf.

They write text, integers and punctuation themselves. Any other value is *deferred*: its place is
noted, and all of its kind are spelled afterwards in one call. A kernel's `out` is the text, the
table of these notes, and their count. A write past the room in either is dropped, and counted.
"""

import binascii
import io
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import Column
from prmonitor.ingest.decode.json.tokens import BACKSLASH, CLOSE_MAP, COLON, MINUS, QUOTE
from prmonitor.ingest.decode.values.ids import typed_ids
from prmonitor.ingest.decode.values.numbers import unscaled_decimal
from prmonitor.kernels.intrinsics import (
    BLOCK,
    Bytes,
    between,
    buffer,
    byte,
    put_word,
    signed,
    trailing_zeros,
)
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.kernels.spans import copy
from prmonitor.model.events import Ints, Rows

# How a value is written. From DOUBLE on, it is deferred.
SKIP, INTEGER, UNSIGNED, STRING = range(4)
DOUBLE, FLOAT, DATE, LOCAL_MS, LOCAL_US, LOCAL_NS, BYTES, UUID, DECIMAL, MESSAGE = range(4, 14)

Spelling = Callable[[Column, Ints], Column]
"""From the bytes and the number of each deferred value to its text. TEXT gets quotes."""

_EIGHT_DIGITS = np.uint64(10**8)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8).astype(np.int64)
_CONTROL_ESCAPE = int.from_bytes(b"\\u00", "little")
_FIRST_DAY, _LAST_DAY = np.array(["0001-01-01", "9999-12-31"], "M8[D]").astype(np.int64).tolist()
_DAY_US = 86_400_000_000


class Literals:
    """The fixed texts of a schema, such as `,"score":`, laid end to end."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, text: str) -> tuple[int, int]:
        start = len(self._data)
        self._data += text.encode()
        return start, len(self._data)

    def data(self) -> Bytes:
        return buffer(bytes(self._data))


def transcode(
    read: Callable[..., int], payloads: Column, more: Mapping[int, Spelling] | None = None
) -> Column:
    """The JSON text of each payload, or its fault.

    `read` is a kernel that fills in the kind and the end of each text, and returns the last end.
    """
    kind, end = np.empty(len(payloads), np.uint8), np.empty(len(payloads), np.int64)
    size = int((payloads.end - payloads.start).sum())
    # A guess. A kernel that runs out of room still says how much it needs.
    length, count = 2 * size + 128 * len(payloads), size // 32 + 2 * len(payloads)
    while True:
        text, deferred = np.empty(length + BLOCK, np.uint8), np.empty((6, count + 1), np.int64)
        out = text, deferred, (noted := np.zeros(1, np.int64))
        written = read(payloads.data, payloads.start, payloads.end, out, (kind, end))
        if written <= length and noted[0] <= count:
            break
        length, count = written, int(noted[0])
    text, ways = buffer(text[: written + BLOCK]), {**_SPELLINGS, **(more or {})}
    if noted[0]:
        text = _with_deferred(text, kind, end, payloads.data, deferred[:, : noted[0]], ways)
    return Column(text, kind, np.append(0, end[:-1]), end)


def _with_deferred(
    text: Bytes, kind: Any, end: Ints, data: Bytes, deferred: Ints, ways: Mapping[int, Spelling]
) -> Bytes:
    """`kind` and `end` change to match."""
    row, place, how, number, first, last = deferred
    values = Column(data, np.full(len(row), kinds.BARE, np.uint8), first, last)
    found = np.flatnonzero(np.bincount(how)).tolist()
    groups: list[Rows] = (
        [np.flatnonzero(how == own) for own in found] if found[1:] else [slice(None)]
    )
    parts = [ways[own](values[rows], number[rows]) for own, rows in zip(found, groups, strict=True)]
    shift = 0
    for rows, part in zip(groups, parts, strict=True):
        values.kind[rows], first[rows], last[rows] = part.kind, part.start + shift, part.end + shift
        shift += len(part.data)
    spelled = buffer(np.concatenate([part.data for part in parts])), values.kind, first, last
    out = np.empty(len(text) + int((last - first).sum()) + 2 * len(row), np.uint8)
    return buffer(out[: _insert(text, kind, end, row, place, spelled, out) + BLOCK])


def _floats(dtype: type, _: Column, bits: Ints) -> Column:
    """The shortest decimals, so that a float32 0.7 meets a threshold of 0.7. NaN is null."""
    numbers: Any = bits.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)
    pl.DataFrame({"": numbers}).write_json(file := io.BytesIO())  # As [{"":0.7},{"":null}].
    data = buffer(file.getvalue())
    start, end = np.flatnonzero(data == COLON) + 1, np.flatnonzero(data == CLOSE_MAP)
    return Column(data, np.full(len(bits), kinds.NUMBER, np.uint8), start, end)


def _local_times(a_day: int, layout: str, _: Column, numbers: Ints) -> Column:
    """`a_day` is in the unit of the numbers."""
    days, rest = np.divmod(numbers, a_day)
    is_valid = (days >= _FIRST_DAY) & (days <= _LAST_DAY)
    within = rest * max(_DAY_US // a_day, 1) // max(a_day // _DAY_US, 1)
    times = pl.Series((days * _DAY_US + within) * is_valid).cast(pl.Datetime("us"))
    texts = Column.of_strings(times.dt.to_string(layout).str.strip_suffix(".000000"), kinds.TEXT)
    texts.kind[~is_valid] = kinds.MALFORMED
    return texts


def _base64(values: Column, _: Ints) -> Column:
    cells = map(values.raw, range(len(values)))
    return Column.of_bytes([binascii.b2a_base64(cell, newline=False) for cell in cells])


def _decimals(values: Column, scales: Ints) -> Column:
    def spelled(row: int, scale: int) -> bytes:
        try:
            return str(unscaled_decimal(values.raw(row), scale)).encode()
        except ValueError:
            return b""

    texts = Column.of_bytes([*map(spelled, range(len(values)), scales.tolist())], kinds.NUMBER)
    texts.kind[texts.start == texts.end] = kinds.MALFORMED
    return texts


_ISO = "%Y-%m-%dT%H:%M:%S%.6f"
_SPELLINGS: dict[int, Spelling] = {
    DOUBLE: partial(_floats, np.float64),
    FLOAT: partial(_floats, np.float32),
    DATE: partial(_local_times, 1, "%Y-%m-%d"),
    LOCAL_MS: partial(_local_times, _DAY_US // 1000, _ISO),
    LOCAL_US: partial(_local_times, _DAY_US, _ISO),
    LOCAL_NS: partial(_local_times, _DAY_US * 1000, _ISO),
    BYTES: _base64,
    UUID: lambda values, _: typed_ids(values, "uuid"),
    DECIMAL: _decimals,
}


@inlined
def put(text: Any, to: int, character: int) -> int:
    """Like all that write here, it returns the new end, and may overwrite a word past that."""
    put_word(text, to, character)
    return to + 1


@inlined
def _string(text: Any, to: int, data: Bytes, at: int, end: int) -> int:
    to = put(text, to, QUOTE)
    while at < end:
        marks = between(data, at, QUOTE, QUOTE) | between(data, at, BACKSLASH, BACKSLASH)
        plain = min(trailing_zeros(marks | between(data, at, 0, 31) | 1 << BLOCK), end - at)
        to, at = copy(text, to, data, at, at + plain), at + plain
        if plain < BLOCK and at < end:
            own = byte(data, at)
            if own < 32:
                put_word(text, to, _CONTROL_ESCAPE | _HEX[own >> 4] << 32 | _HEX[own & 15] << 40)
            else:
                put_word(text, to, BACKSLASH | own << 8)
            to, at = to + (6 if own < 32 else 2), at + 1
    return put(text, to, QUOTE)


@inlined
def _digits(text: Any, to: int, number: np.uint64, is_first: Any) -> int:
    """Eight of them, split in halves three times. The first eight lose their leading zeros."""
    high = signed(number // np.uint64(10_000))
    lanes = high | signed(number) - 10_000 * high << 32
    high = lanes * 10_486 >> 20 & 0x0000007F0000007F
    lanes = high | lanes - 100 * high << 16
    high = lanes * 103 >> 10 & 0x000F000F000F000F
    lanes = high | lanes - 10 * high << 8
    zeros = trailing_zeros(lanes | 1 << 56) >> 3 if is_first else 0
    put_word(text, to, (lanes | 0x3030303030303030) >> 8 * zeros)
    return to + 8 - zeros


@inlined
def integer(text: Any, to: int, bits: int, is_signed: bool) -> int:
    if is_signed and bits < 0:
        to, bits = put(text, to, MINUS), -bits
    number = np.uint64(bits)
    high = number // _EIGHT_DIGITS
    if high >= _EIGHT_DIGITS:
        to = _digits(text, to, high // _EIGHT_DIGITS, True)
    if high:
        to = _digits(text, to, high % _EIGHT_DIGITS, high < _EIGHT_DIGITS)
    return _digits(text, to, number % _EIGHT_DIGITS, not high)


@inlined
def write(
    out: Any, row: int, to: int, how: int, number: int, data: Bytes, at: int, end: int
) -> int:
    """One value, which is a number or a span of `data`."""
    text, deferred, count = out
    if how == STRING:
        return _string(text, to, data, at, end)
    if how >= DOUBLE:
        slot = min(count[0], deferred.shape[1] - 1)
        deferred[0, slot], deferred[1, slot], deferred[2, slot] = row, to, how
        deferred[3, slot], deferred[4, slot], deferred[5, slot] = number, at, end
        count[0] += 1
    elif how != SKIP:
        return integer(text, to, number, how == INTEGER)
    return to


@kernel
def _insert(
    text: Bytes, kind: Any, end: Ints, rows: Ints, places: Ints, values: Any, out: Any
) -> int:
    """Copy the text with each value in its place. A value that is a fault becomes its row's."""
    data, value_kind, value_start, value_end = values
    at = to = i = 0
    for row in range(len(end)):
        while i < len(rows) and rows[i] == row:
            if value_kind[i] < kinds.ABSENT:
                kind[row] = value_kind[i]
            to, at = copy(out, to, text, at, places[i]), places[i]
            quotes = value_kind[i] == kinds.TEXT
            put(out, to, QUOTE)
            to = copy(out, to + quotes, data, value_start[i], value_end[i])
            put(out, to, QUOTE)
            to, i = to + quotes, i + 1
        to, at = copy(out, to, text, at, end[row]), end[row]
        end[row] = to
    return to
