"""The values of one field across a batch, in the form that every format is brought to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from prmonitor.ingest.decode import kinds
from prmonitor.kernels.intrinsics import BLOCK, Bytes, between, buffer, byte, prefetch, unsigned
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.kernels.spans import copy_spans
from prmonitor.model.events import Ints, Rows

Mask = NDArray[np.bool_]

_NO_DATA = buffer(b"")
_SHOWN_CHARACTERS = 60
_HELD_IN_BINARY = kinds.INTEGER, kinds.FLOAT, kinds.INSTANT, kinds.LOCAL_TIME

# Past these, an event is rejected.
MAX_MESSAGE_BYTES = 8 << 20
MAX_DEPTH = 64
MAX_ID_BYTES = 1024
MAX_SEGMENT_BYTES = 256


@dataclass(frozen=True)
class Column:
    data: Bytes
    kind: NDArray[np.uint8]
    start: Ints
    end: Ints
    """Equal to `start` unless the cell is a span."""

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: Rows) -> "Column":
        return Column(self.data, self.kind[rows], self.start[rows], self.end[rows])

    @staticmethod
    def filled(count: int, kind: int, data: Bytes = _NO_DATA) -> "Column":
        nowhere = np.zeros(count, np.int64)
        return Column(data, np.full(count, kind, np.uint8), nowhere, nowhere.copy())

    @staticmethod
    def of_values(kind: NDArray[np.uint8], bits: Ints) -> "Column":
        return Column(_NO_DATA, kind, bits, bits)

    @staticmethod
    def of_spans(data: bytes | Bytes, lengths: Ints, kind: int) -> "Column":
        """From values laid end to end."""
        end = np.cumsum(lengths, dtype=np.int64)
        return Column(buffer(data), np.full(len(end), kind, np.uint8), end - lengths, end)

    @staticmethod
    def of_bytes(values: Sequence[bytes], kind: int = kinds.TEXT) -> "Column":
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return Column.of_spans(b"".join(values), lengths, kind)

    @staticmethod
    def of_strings(strings: pl.Series, kind: int) -> "Column":
        lengths = strings.str.len_bytes().fill_null(0).cast(pl.Int64).to_numpy()
        column = Column.of_spans(strings.str.join("").cast(pl.Binary).item(), lengths, kind)
        if strings.has_nulls():
            column.kind[strings.is_null().to_numpy()] = kinds.NULL
        return column

    @staticmethod
    def concatenate(parts: Sequence["Column"]) -> "Column":
        data = parts[0].data
        if any(part.data is not data for part in parts):
            parts = [part.packed() for part in parts]
            shifts = np.cumsum([0, *(len(part.data) for part in parts)])
            for part, shift in zip(parts, shifts, strict=False):
                moved = np.where(part.kind < kinds.INTEGER, shift, 0)
                part.start[:], part.end[:] = part.start + moved, part.end + moved
            data = buffer(np.concatenate([part.data for part in parts]))
        arrays = zip(*((part.kind, part.start, part.end) for part in parts), strict=True)
        return Column(data, *map(np.concatenate, arrays))

    @property
    def is_present(self) -> Mask:
        return self.kind > kinds.NULL

    @property
    def is_scalar(self) -> Mask:
        return (self.kind >= kinds.BOOLEAN) & (self.kind <= kinds.BARE)

    @property
    def is_container(self) -> Mask:
        return (self.kind >= kinds.LIST) & (self.kind <= kinds.MAP)

    def has(self, kind: int) -> bool:
        return kind in self.kind.tobytes()  # Several times quicker than numpy at any size.

    def has_only(self, kind: int) -> bool:
        return self.kind.tobytes() == bytes([kind]) * len(self.kind)

    def replaced(self, rows: Mask, others: "Column") -> "Column":
        """With `others`, in order, in these rows."""
        if len(others) in (0, len(self)):
            return others if len(others) else self
        picks = np.arange(len(self))
        picks[rows] = np.arange(len(self), len(self) + len(others))
        return Column.concatenate([self, others])[picks]

    def packed(self, gap: int = 0) -> "Column":
        """The same cells in a buffer of their own, each followed by `gap` zero bytes."""
        lengths = self.end - self.start
        start = np.cumsum(lengths + gap) - lengths - gap
        data = np.zeros(int(lengths.sum()) + gap * len(self), np.uint8)
        copy_spans(self.data, self.start, self.end, data, start)
        start = np.where(self.kind < kinds.INTEGER, start, self.start)
        return Column(buffer(data), self.kind, start, start + lengths)

    def spelled(self) -> "Column":
        """With every value that is held in binary written out as text."""
        column = self
        for kind in filter(self.kind.tobytes().__contains__, _HELD_IN_BINARY):
            rows = self.kind == kind
            bits = self.start[rows]
            values = pl.Series(bits.view(np.float64) if kind == kinds.FLOAT else bits)
            if kind >= kinds.INSTANT:
                values = values.cast(pl.Datetime("ms")).cast(pl.String)
                values = values.str.strip_suffix(" 00:00:00.000")
            spelling = kinds.TEXT if kind >= kinds.INSTANT else kinds.NUMBER
            column = column.replaced(rows, Column.of_strings(values.cast(pl.String), spelling))
        return column

    def utf8_checked(self) -> "Column":
        """With NOT_UTF8 for each TEXT that is not, since nobody can say what it equals."""
        if not self.has(kinds.TEXT):
            return self
        rows = np.empty(len(self), np.int64)
        if not (count := _unusual(self.data, self.kind, self.start, self.end, rows)):
            return self
        texts, kind = self[rows[:count]].packed(gap=1), self.kind.copy()
        # Each bad byte comes back as one question mark.
        mended = str(texts.data.data, "utf-8", "surrogateescape").encode(errors="replace")
        bad = np.flatnonzero(texts.data != np.frombuffer(mended, np.uint8))
        kind[rows[np.searchsorted(texts.end, bad)]] = kinds.NOT_UTF8
        return replace(self, kind=kind)

    def strings(self) -> pl.Series:
        """The text of each span. A NUL, like a byte that is not UTF-8, becomes U+FFFD."""
        packed = self.packed(gap=1).data
        data = packed - (packed == 0).view(np.uint8)  # 0 wraps to FF, which is never UTF-8.
        data[np.cumsum(self.end - self.start + 1) - 1] = 0
        text = data.tobytes().decode(errors="replace")
        return pl.Series(pl.Series([text]).str.split("\0")[0][: len(self)])

    def raw(self, row: int) -> bytes:
        return self.data[self.start[row] : self.end[row]].tobytes()

    def text(self, row: int) -> str:
        return self.raw(row).decode(errors="replace")

    def shown(self, row: int) -> str:
        """For a message to the user: short, on one line, and with no control characters."""
        cell = self[row : row + 1].spelled()
        text = cell.text(0)
        cut = "..." if len(text) > _SHOWN_CHARACTERS else ""
        quoted = json.dumps(text[:_SHOWN_CHARACTERS] + cut)
        is_text = cell.kind[0] in (kinds.TEXT, kinds.BARE)
        return quoted if is_text else quoted[1:-1].replace('\\"', '"')


@kernel
def _unusual(data: Bytes, kind: Any, start: Ints, end: Ints, rows: Ints) -> int:
    """Note and count the rows of TEXT with more than ASCII and plainly valid pairs and triples.

    Asking Python about every accent would slow decoding by a quarter.
    """
    count = 0
    for row in range(len(kind)):
        prefetch_ahead(data, start, row)
        odd, at, stop = 0, start[row], end[row] if kind[row] == kinds.TEXT else 0
        while at < stop:
            inside = (1 << min(stop - at, BLOCK)) - 1
            high = between(data, at, 0x80, 0xFF) & inside
            if high:
                triples = between(data, at, 0xE1, 0xEC) & inside
                leads = between(data, at, 0xC2, 0xDF) & inside | triples
                tails = between(data, at, 0x80, 0xBF) & inside
                odd |= high ^ (leads | tails) | tails ^ (leads << 1 | triples << 2)
            at += BLOCK
        if odd:
            rows[count], count = row, count + 1
    return count


@inlined
def prefetch_ahead(data: Bytes, start: Ints, row: int) -> None:
    """A batch is larger than the cache, and a loop over its cells would wait for each."""
    prefetch(data, start[unsigned(min(row + 16, len(start) - 1))])


@inlined
def trim(data: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and byte(data, start) <= 32:
        start += 1
    while start < end and byte(data, end - 1) <= 32:
        end -= 1
    return start, end
