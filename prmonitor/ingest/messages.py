"""Kafka records in columns, still undecoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from prmonitor.model.events import Ints, Rows


@dataclass(frozen=True)
class Messages:
    """Records of one topic, in offset order within each partition.

    Keys, values and headers are spans of `data`. A length of -1 is a null.
    """

    topic: str
    data: NDArray[np.uint8]
    partition: NDArray[np.int32]
    offset: Ints
    timestamp: Ints
    key_start: Ints
    key_length: Ints
    value_start: Ints
    value_length: Ints
    headers_start: Ints
    """Where the record's header count begins, in Kafka's encoding. Its lengths are checked."""

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, rows: Rows) -> "Messages":
        columns = {k: v[rows] for k, v in vars(self).items() if k not in ("topic", "data")}
        return replace(self, **columns)

    @staticmethod
    def concatenate(parts: Sequence["Messages"]) -> "Messages":
        """Of one or more parts of one topic."""
        shifts = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
        columns = {name: [vars(p)[name] for p in parts] for name in list(vars(parts[0]))[1:]}
        for name in ("key_start", "value_start", "headers_start"):
            columns[name] = [own + shift for own, shift in zip(columns[name], shifts, strict=True)]
        return Messages(parts[0].topic, *map(np.concatenate, columns.values()))
