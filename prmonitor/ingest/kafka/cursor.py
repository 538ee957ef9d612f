"""An offset in a partition, and how it is found again when Kafka no longer has it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from kafka.structs import OffsetAndTimestamp, TopicPartition

from prmonitor.ingest.kafka.connection import Connection
from prmonitor.ingest.kafka.requests import EARLIEST, LATEST, list_offsets
from prmonitor.model.batch import Problem

Cause = Literal["before_start", "expired", "truncated", "recreated"]


@dataclass(eq=False, slots=True)
class Cursor:
    """The reader moves it. Several may follow one partition, each for a different owner."""

    owner: str
    tp: TopicPartition
    topic_id: str | None
    offset: int | None
    """The next one to read. None until it is found by `since_ms`."""
    watermark_ms: int
    """Everything that reached the partition before this time has been read."""
    since_ms: int = 0
    epoch: int = -1
    """The leader epoch of the last record read."""
    recreated: bool = False
    """With no offset: the cursor was in an earlier topic of this name."""
    paused: bool = False
    """Nothing more is fetched for it. A fetch that is on its way is still delivered."""
    at_end: bool = False
    """The last fetch left nothing that could be read yet."""
    out_of_range: bool = False

    def is_placed(self) -> bool:
        return self.offset is not None and not self.out_of_range

    def seek_time_ms(self) -> int:
        return self.since_ms if self.offset is None else self.watermark_ms


@dataclass(frozen=True)
class Gap:
    """Records that reached a partition in this period may have gone unread."""

    cursor: Cursor
    cause: Cause
    start_ms: int
    end_ms: int


@dataclass(frozen=True)
class Extent:
    """What a partition holds."""

    start: int
    end: int
    first_ms: int
    """The time of its first record, or -1."""
    offsets: Mapping[int, int]
    """Where to read from to get everything since each time that was asked for."""


def measure(
    connection: Connection, epochs: Mapping[TopicPartition, int], times_ms: Collection[int]
) -> dict[TopicPartition, Extent | Problem]:
    # The end comes first: a record written between the questions must not be skipped.
    questions = dict.fromkeys([LATEST, EARLIEST, 0, *(max(time_ms, 0) for time_ms in times_ms)])
    answers = {time_ms: list_offsets(connection, epochs, time_ms) for time_ms in questions}

    def extent(tp: TopicPartition) -> Extent | Problem:
        found: dict[int, OffsetAndTimestamp] = {}
        for time_ms, by_partition in answers.items():
            answer = by_partition[tp]
            if isinstance(answer, Problem):
                return answer
            found[time_ms] = answer
        start, end = found[EARLIEST].offset, found[LATEST].offset
        offsets = {t: start if t <= 0 else found[t].offset for t in times_ms}
        offsets = {t: end if offset < 0 else offset for t, offset in offsets.items()}
        return Extent(start, end, found[0].timestamp, offsets)

    return {tp: extent(tp) for tp in epochs}


def place_cursor(cursor: Cursor, extent: Extent, now_ms: int) -> Gap | None:
    """Give an offset to a cursor that has none, or one that the broker refused."""
    cause: Cause | None = None
    if cursor.offset is None:
        cursor.offset = extent.offsets[cursor.since_ms]
        if cursor.recreated:
            cause = "recreated"
        elif extent.start > 0 and not 0 <= extent.first_ms <= cursor.since_ms:
            cause = "before_start"
    elif cursor.offset < extent.start:
        cursor.offset, cause = extent.start, "expired"
    elif cursor.offset > extent.end:
        cursor.offset, cause = extent.offsets[cursor.watermark_ms], "truncated"
    cursor.epoch, cursor.recreated, cursor.out_of_range = -1, False, False
    if cause is None:
        return None
    # What is gone came before the first record that is left, if that one's time can be believed.
    end_ms = extent.first_ms if cursor.watermark_ms <= extent.first_ms <= now_ms else now_ms
    return Gap(cursor, cause, cursor.watermark_ms, max(end_ms, cursor.watermark_ms))
