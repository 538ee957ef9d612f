"""Rows of a channel, a second and a count, which wait for the watermark to reach their second."""

from itertools import pairwise
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from prmonitor.kernels.jit import kernel
from prmonitor.labels.arrivals import LOW, PER_PARTITION, Slots, add_row, empty_slots
from prmonitor.model.events import Ints

NO_ROWS = np.zeros((0, 3), np.int64)


@kernel
def _merge(rows: Ints, slots: Slots) -> int:
    """In place."""
    used = 0
    for i in range(len(rows)):
        used = add_row(rows, used, slots, rows[i, 0], rows[i, 1], rows[i, 2])
    return used


def _merged(parts: list[Ints]) -> Ints:
    rows = np.concatenate([NO_ROWS, *parts])
    return rows[: _merge(rows, empty_slots())]


def _saved(parts: list[Ints]) -> list[int]:
    """Row after row. A list for each would take ten times as long."""
    return list(_merged(parts).ravel().tolist())


def _loaded(numbers: list[int]) -> list[Ints]:
    return [np.array(numbers, np.int64).reshape(-1, 3)] if numbers else []


Upcoming = Annotated[list[Ints], PlainValidator(_loaded), PlainSerializer(_saved)]


def take_due(upcoming: list[Ints], now_s: int) -> Ints:
    """Remove the rows up to this second, and return them in its order."""
    if not upcoming:
        return NO_ROWS
    rows = _merged(upcoming)
    rows = rows.take(rows[:, 1].argsort(kind="stable"), axis=0)
    due = rows[:, 1].searchsorted(now_s, side="right")
    upcoming[:] = [rows[due:]] if due < len(rows) else []
    return rows[:due]


@kernel
def postpone(rows: Ints, to_s: int) -> None:
    """What is read after the watermark has passed it counts from then. Labels' own times stay."""
    for i in range(len(rows)):
        channel = rows[i, 0] % PER_PARTITION
        if channel % 2 or not 0 < channel < LOW:
            rows[i, 1] = max(rows[i, 1], to_s)


def by_channel(rows: Ints) -> dict[int, Ints]:
    """The rows of each, in their order."""
    rows = rows.take(rows[:, 0].argsort(kind="stable"), axis=0)
    names = rows[:, 0]
    starts = [0, *((names[1:] != names[:-1]).nonzero()[0] + 1).tolist(), len(rows)]
    return {names.item(start): rows[start:stop] for start, stop in pairwise(starts) if stop}
