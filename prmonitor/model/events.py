"""Decoded events, in columns. Every time is in milliseconds since the Unix epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Rows = slice | NDArray[np.bool_] | NDArray[np.integer[Any]]

Stream = Literal["predictions", "labels"]
STREAMS: tuple[Stream, ...] = ("predictions", "labels")
PENDING, UNLABELLED, POSITIVE, NEGATIVE, ASSUMED = range(5)
"""A prediction is held with no label, settled with none, labelled, or assumed negative."""

MAX_AHEAD_MS = 300_000
"""An event dated further ahead of the wall clock is rejected."""
MAX_TIME_MS = 4_102_444_800_000
"""Times lie between the epoch and the year 2100."""
MAX_WEIGHT = 1e12
"""Taking a larger weight out of a sum again could take the small ones with it."""
RETRACTED = -1
"""The label value that withdraws what its source said before."""
TAGS, MORE_TAGS = 1000, 1001
"""Label values, beyond any class: its `tags` are the whole truth, or add to what was said."""
MISSING_SEGMENT = "__missing__"
OTHER_SEGMENT = "__other__"


@dataclass(frozen=True)
class Segment:
    """One segment field: row i has the value `values[codes[i]]`."""

    codes: NDArray[np.int32]
    values: tuple[str, ...]

    def __getitem__(self, rows: Rows) -> "Segment":
        return Segment(self.codes[rows], self.values)

    def by_frequency(self) -> dict[int, str]:
        """The codes that rows have, the most frequent first, with names that are never empty."""
        frequency = np.bincount(self.codes, minlength=len(self.values))
        codes = np.argsort(-frequency, kind="stable")[: np.count_nonzero(frequency)]
        return {code: self.values[code] or " " for code in codes.tolist()}

    def sizes(self) -> dict[str, int]:
        """How many rows each value has, under the names of `by_frequency`."""
        frequency = np.bincount(self.codes, minlength=len(self.values)).tolist()
        return {name or " ": n for name, n in zip(self.values, frequency, strict=True) if n}

    def compacted(self) -> "Segment":
        """Without the values that no row has."""
        used = np.bincount(self.codes, minlength=len(self.values)) > 0
        if used.all():
            return self
        codes = (np.cumsum(used, dtype=np.int32) - 1).take(self.codes)
        return Segment(codes, tuple(self.values[i] for i in np.flatnonzero(used)))

    @staticmethod
    def concatenate(parts: Sequence["Segment"]) -> "Segment":
        known: dict[str, int] = {}
        codes = []
        for part in parts:
            recoded = [known.setdefault(value, len(known)) for value in part.values]
            codes.append(np.array(recoded, np.int32)[part.codes])
        return Segment(np.concatenate(codes), tuple(known))


@dataclass(frozen=True, kw_only=True)
class Events:
    id: NDArray[np.uint64]
    """XXH64, seed 0, of the id's UTF-8 text. It is stored, so it must never change."""
    time: Ints
    arrival: Ints
    """The Kafka record's time. In files it is the event's own."""
    weight: Floats | None = None
    """From 0 to MAX_WEIGHT. None stands for 1 each."""

    def times(self) -> tuple[Ints, Ints]:
        """`time` and `arrival` as one type of array, so that a kernel is compiled only once."""
        return np.require(self.time, None, ["C", "W"]), np.require(self.arrival, None, ["C", "W"])

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Rows) -> Self:
        # Past `__init__`, which takes longer than slicing the columns.
        picked = object.__new__(type(self))
        columns = vars(picked)
        for name, column in vars(self).items():
            if isinstance(column, tuple):
                columns[name] = tuple([segment[rows] for segment in column])
            else:
                columns[name] = None if column is None else column[rows]
        return picked

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        def join(name: str) -> Any:
            columns = [getattr(part, name) for part in parts]
            if isinstance(columns[0], tuple):
                return tuple(map(Segment.concatenate, zip(*columns, strict=True)))
            if (known := next((own for own in columns if own is not None), None)) is None:
                return None
            if isinstance(known, Segment):
                return Segment.concatenate(columns)
            # Only some parts may have weights, or tags.
            blank = np.full_like(known, name == "weight", shape=(1, *known.shape[1:]))
            sized = zip(columns, map(len, parts), strict=True)
            return np.concatenate([blank.repeat(n, 0) if own is None else own for own, n in sized])

        if len(parts) == 1:
            return parts[0]
        return cls(**{f.name: join(f.name) for f in fields(cls)})


@dataclass(frozen=True, kw_only=True)
class Predictions(Events):
    score: Floats
    """Finite; shape (events, classes), or (events, 1) without classes. A decision is 1 or 0."""
    segments: tuple[Segment, ...] = ()
    """In the order of the monitor's segment fields."""
    variant: Segment | None = None
    decision: NDArray[np.bool_] | None = None
    """Beside the score. Whether there is one, and then whether it flags, for each score."""
    unobservable: NDArray[np.bool_] | None = None
    """Whether it is of a kind that gets no label."""


@dataclass(frozen=True, kw_only=True)
class Labels(Events):
    value: NDArray[np.int16]
    """1 for positive and 0 for negative, the index of a class, RETRACTED, TAGS or MORE_TAGS."""
    source: NDArray[np.uint8]
    """The index of the label source. A lower one overrides a higher one."""
    tags: NDArray[np.uint64] | None = None
    """For TAGS and MORE_TAGS, a bit for each class. Shape (events, words)."""
    partition: NDArray[np.int32] | None = None
    """Of its topic."""


def tag_bits(value: NDArray[np.int16], classes: int) -> NDArray[np.uint64]:
    """As `Labels.tags`, with the bit of each value that is a class."""
    word, bit = np.divmod(value, 64)
    is_own = (word[:, None] == np.arange(-(-classes // 64))) & (value < classes)[:, None]
    return np.where(is_own, np.uint64(1) << bit.astype(np.uint64)[:, None], np.uint64(0))
