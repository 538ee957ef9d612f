"""Reading each kind of field from a batch, and rejecting the events where it is unusable."""

import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from prmonitor.config.schema import Scalar, StreamConfig
from prmonitor.config.values import Field, Path, spelling
from prmonitor.core.events import (
    MAX_AHEAD_MS,
    MAX_TIME_MS,
    MAX_WEIGHT,
    MISSING_SEGMENT,
    Floats,
    Ints,
    Segment,
)
from prmonitor.ingest.decode.categories import categories
from prmonitor.ingest.decode.cells import ABSENT, NULL, Cells, Mask
from prmonitor.ingest.decode.ids import composite_hashes, id_texts
from prmonitor.ingest.decode.limits import MAX_ID_BYTES, MAX_SEGMENT_BYTES
from prmonitor.ingest.decode.numbers import numbers
from prmonitor.ingest.decode.records import Items, Records
from prmonitor.ingest.decode.screen import Screen, named
from prmonitor.ingest.decode.times import NO_TIME, times
from prmonitor.kernels.hashing import Hashes

DEFAULT_TIME = Field.parse("timestamp")


class Conditions:
    """`where` or `retract`: every path has one of its values."""

    def __init__(self, settings: Mapping[Path, Sequence[Scalar]]) -> None:
        self._tests = [
            (Field((path,)), {spelling(value) for value in values})
            for path, values in settings.items()
        ]

    def judge(self, records: Records) -> tuple[Mask, list[Cells]]:
        """Where a condition is known to fail, and the cells that were looked at."""
        fails = np.zeros(records.count, np.bool_)
        for field, wanted in self._tests:
            cells, found = records.cells(field), records.read(categories, field)
            differs = np.array([spelling(value) not in wanted for value in found.values], np.bool_)
            fails |= (differs.take(found.codes) | cells.is_container) & (cells.kind >= ABSENT)
        return fails, [records.cells(field) for field, _ in self._tests]


def unusable_ids(texts: Cells) -> Mask:
    return ~texts.is_scalar | (texts.end - texts.start > MAX_ID_BYTES)


def read_ids(screen: Screen, parts: tuple[Field, ...]) -> Hashes:
    records = screen.records
    texts = [records.read(id_texts, part) for part in parts]
    for part, text in zip(parts, texts, strict=True):
        expected = f"not a text or number of 1 to {MAX_ID_BYTES} bytes"
        screen.reject_field(unusable_ids(text), part, "id", expected)
    if isinstance(records, Items):
        own = np.any([records.has_own(path) for part in parts for path in part.paths], axis=0)
        shared = screen.standing & ~own
        sharers = np.bincount(records.owner[shared], minlength=records.messages.count)
        screen.reject(
            shared & (sharers[records.owner] > 1),
            "several_rows",
            lambda _: f"several items share the message's {named(parts[0])}; each needs its own id",
        )
    return records.once((composite_hashes, parts), lambda: composite_hashes(texts))


def read_times(screen: Screen, config: StreamConfig, now_ms: int, undated: Mask | None) -> Ints:
    """Events in `undated` may lack their time field, as all may when `time` is not set."""
    records, field = screen.records, config.time or DEFAULT_TIME
    time = records.read(times, field, config.time_unit, config.time_format, config.time_zone)
    latest = min(now_ms + MAX_AHEAD_MS, MAX_TIME_MS - 1)
    if time.min(initial=0) >= 0 and time.max(initial=0) <= latest:
        return time
    cells = records.cells(field)
    if records.arrival is not None:
        lacking = (cells.kind == ABSENT) | (cells.kind == NULL)
        lacking &= config.time is None
        if undated is not None:
            lacking |= undated & ~cells.is_present
        time = np.where(lacking, records.arrival, time)
    expected = (
        f"not a time in the format {config.time_format}"
        if config.time_format
        else "not an epoch number or an ISO 8601 time; other layouts need `time_format`"
    )
    screen.reject_field(time == NO_TIME, field, "time", expected)
    screen.reject_field(time < 0, field, "time", "which is before 1970")

    def explain(row: int) -> str:
        source = f"{named(field)} is {cells.shown(row)}, which" if cells.kind[row] > NULL else ""
        return f"{source or 'the Kafka time'} is {(time[row] - now_ms) // 60_000} minutes ahead"

    screen.reject(time > latest, "future_time", explain)
    return time


def read_weights(screen: Screen, field: Field, exempt: Mask | None) -> Floats:
    weight = screen.records.read(numbers, field)
    if exempt is not None:
        weight = np.where(exempt, 1.0, weight)
    screen.reject_field(
        ~((weight >= 0) & (weight <= MAX_WEIGHT)),
        field,
        "weight",
        f"not a number from 0 to {MAX_WEIGHT:g}",
    )
    return weight


def read_segment(screen: Screen, field: Field) -> Segment:
    segment, unusable = screen.records.once((Segment, field), lambda: _segment(screen, field))
    expected = f"not a single value of at most {MAX_SEGMENT_BYTES} bytes"
    screen.reject_field(unusable, field, "segment", expected)
    return segment


def _segment(screen: Screen, field: Field) -> tuple[Segment, Mask]:
    cells, found = screen.records.cells(field), screen.records.read(categories, field)
    unusable = cells.end - cells.start > MAX_SEGMENT_BYTES
    if None in found.values:
        unusable = unusable & cells.is_present | cells.is_container | (cells.kind < ABSENT)
    names = tuple(map(_segment_name, found.values))
    segment = Segment(found.codes, names)
    # Cells that differ may have one name, as 1 and "1" do, and concatenating merges them.
    return (segment if len(set(names)) == len(names) else Segment.concatenate([segment])), unusable


def _segment_name(value: str | None) -> str:
    """Composed, or "é" could be two values that look alike."""
    return (
        unicodedata.normalize("NFC", (value or "")[:MAX_SEGMENT_BYTES].strip()) or MISSING_SEGMENT
    )
