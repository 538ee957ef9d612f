"""The counts of one bucket of history. They name what they count, and so outlive a config."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import lz4.frame
import numpy as np

from prmonitor.aggregate.confusion import CASES
from prmonitor.aggregate.curve import fine_grid
from prmonitor.model.events import OTHER_SEGMENT, Floats, Ints
from prmonitor.model.spec import Kind, Part

CELL_BITS = 16
"""A key is the index of its series, and then in these bits `score bin * STATES + state`."""
CELL_MASK = (1 << CELL_BITS) - 1
MOST_VALUES = 1000
"""Of one segment field in one bucket or period, beside those that have a code now. A field whose
values come and go would otherwise fill the history."""
_CACHED_SERIES = 1 << 14
"""Most buckets have the same series, and parsing them again would be most of a long read."""


class Series(NamedTuple):
    kind: Literal["curve", "segment", "top"]
    target: int
    thresholds: str
    """Those configured at the time, with spaces between. Text is quick to read and to compare."""
    field: str = ""
    value: str = ""
    variant: str = ""
    counted: Kind = "scores"
    other: str = ""

    @property
    def part(self) -> Part:
        return Part(self.variant, self.counted, self.other)

    @property
    def edges(self) -> Floats:
        """Between its score bins."""
        return _edges(self.thresholds, self.kind == "curve")


@lru_cache(maxsize=1024)
def _edges(thresholds: str, is_fine: bool) -> Floats:
    own = np.array(thresholds.split(), np.float64)
    return np.union1d(fine_grid(), own) if is_fine else own


@lru_cache(maxsize=_CACHED_SERIES)
def _line_of(series: Series) -> bytes:
    return json.dumps(series).encode()


@lru_cache(maxsize=_CACHED_SERIES)
def _series_of(line: bytes) -> Series:
    return Series(*json.loads(line))


@dataclass(frozen=True)
class Cells:
    series: Sequence[Series]
    keys: Ints
    amounts: Floats
    """Shape (keys, moments)."""

    def encode(self) -> bytes:
        """The head has lines of JSON: the shape of the amounts, and then each series."""
        if not len(self.keys):
            return b""
        head = b"\n".join([json.dumps(self.amounts.shape).encode(), *map(_line_of, self.series)])
        parts = len(head).to_bytes(4), head, self.keys.tobytes(), self.amounts.tobytes()
        return bytes(lz4.frame.compress(b"".join(parts)))

    @staticmethod
    def decode(value: bytes) -> "Cells":
        data = lz4.frame.decompress(value)
        start = 4 + int.from_bytes(data[:4])
        first, *lines = data[4:start].split(b"\n")
        shape = json.loads(first)
        keys = np.frombuffer(data, np.int64, shape[0], start)
        amounts = np.frombuffer(data, np.float64, offset=start + keys.nbytes).reshape(shape)
        return Cells([*map(_series_of, lines)], keys, amounts)


def summed(parts: Sequence[Cells], named: Collection[tuple[str, str]]) -> Cells:
    """Sorted by key, without cells and series that are empty.

    The fields and values in `named` may still have cases taken out, so they keep their names.
    """
    total = _added(parts)
    if len(total.series) <= MOST_VALUES:
        return total
    cases = np.bincount(total.keys >> CELL_BITS, total.amounts[:, CASES], len(total.series))
    kept: dict[str, set[str]] = {}
    series = list(total.series)
    for index in np.argsort(-cases, kind="stable").tolist():
        own = series[index]
        values = kept.setdefault(own.field, set())
        if len(values) < MOST_VALUES or own.value in values or (own.field, own.value) in named:
            values.add(own.value)
        else:
            series[index] = own._replace(value=OTHER_SEGMENT)
    return _added([Cells(series, total.keys, total.amounts)])


def _added(parts: Sequence[Cells]) -> Cells:
    if not parts:
        return Cells([], np.zeros(0, np.int64), np.zeros((0, 1)))
    index: dict[Series, int] = {}
    moments, keys = max(part.amounts.shape[1] for part in parts), []
    for part in parts:
        codes = np.array([index.setdefault(own, len(index)) for own in part.series], np.int64)
        keys.append(codes[part.keys >> CELL_BITS] << CELL_BITS | part.keys & CELL_MASK)
    # Without weights, one moment stands for all.
    amounts = np.concatenate([np.broadcast_to(p.amounts, (len(p.keys), moments)) for p in parts])
    unique, places = np.unique(np.concatenate(keys), return_inverse=True)
    sums = np.column_stack([np.bincount(places, column, len(unique)) for column in amounts.T])
    # Removing weights leaves rounding dust, which must not pass for a count.
    used = sums[:, CASES] > 0
    present, codes = np.unique(unique[used] >> CELL_BITS, return_inverse=True)
    names = list(index)
    series = [names[code] for code in present.tolist()]
    return Cells(series, codes << CELL_BITS | unique[used] & CELL_MASK, sums[used].clip(0))
