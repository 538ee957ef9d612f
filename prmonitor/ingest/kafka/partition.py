"""One partition as the reader knows it: its leader, its end, and the watermark of each cursor."""

import bisect
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from kafka import TopicPartition

from prmonitor.ingest.kafka.batches import Damage, FetchOutcome
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.requests import Leader, PartitionFetch
from prmonitor.ingest.messages import Messages
from prmonitor.model.batch import Problem
from prmonitor.model.events import Ints

OPEN_TRANSACTION_MS = 60_000
"""Shorter transactions hold the watermark too, but are ordinary."""
STALE_REFRESHES = 60
"""Long enough to ask other brokers. After that, the cluster really is back at an earlier epoch."""
_MAX_ENDS = 1000
_WITNESSES = 32
"""Fewer records than this could all be misdated, and do not move a watermark."""


class EndOffset(NamedTuple):
    """Whatever reached the partition before this time lies before this offset."""

    offset: int
    time_ms: int
    by_ms: int
    """The latest that the true time may have been."""


@dataclass(frozen=True)
class CursorMove:
    """One cursor's part in a poll, and where it was before."""

    cursor: Cursor
    rows: range
    damage: tuple[Damage, ...]
    offset: int
    epoch: int
    watermark_ms: int


class Partition:
    def __init__(self, tp: TopicPartition, topic_id: str | None) -> None:
        self.tp = tp
        self.topic_id = topic_id
        self.cursors: list[Cursor] = []
        self.leader = Leader(None, -1)
        self.stale_since: int | None = None
        """Since this metadata refresh, brokers have named an earlier leader than we know of."""
        self.end: int | None = None
        """The high watermark."""
        self.problems: dict[str, Problem] = {}
        """By the kind of request that failed."""
        self.served = 0
        """When it last had its turn in a fetch, as a count of turns."""
        self._ends: list[EndOffset] = []
        self._stable_end = 0
        self._blocked: EndOffset | None = None
        self._is_turn_of_lowest = False
        self._askers: set[Cursor] = set()
        self._oddities: set[tuple[int, Hashable]] = set()
        self._recent: dict[int, Ints] = {}
        """The times of the last records before the offset of each cursor that is catching up."""

    def follow(self, leader: Leader | None, refresh: int) -> None:
        """Take the leader that a metadata refresh names, unless it has been deposed.

        Such a one would call its shorter log complete, and our offset out of range. Without a
        topic id, an earlier epoch may be that of a new topic.
        """
        leader = leader or Leader(None, self.leader.epoch)
        newest = max([self.leader.epoch, *(cursor.epoch for cursor in self.cursors)])
        if self.topic_id and 0 <= leader.epoch < newest and leader.epoch != self.leader.epoch:
            self.stale_since = self.stale_since or refresh
            if refresh - self.stale_since < STALE_REFRESHES:
                return
        self.stale_since = None
        if leader != self.leader:
            self.leader, self.problems = leader, {}

    def doubt(self, *oddities: tuple[int, Hashable]) -> int | None:
        """Note what is odd about an answer, by offset, and return the first that is new.

        Whatever would skip records or move a cursor back takes two answers in a row.
        """
        earlier, self._oddities = self._oddities, set(oddities)
        return min((offset for offset, _ in self._oddities - earlier), default=None)

    def confirmed(self, outcome: FetchOutcome, messages: Messages) -> FetchOutcome:
        """The outcome up to where it has to be fetched again."""
        end = self.doubt(*outcome.jumps, *((batch.first_offset, batch) for batch in outcome.damage))
        if end is None:
            return outcome
        count = messages.offset[outcome.rows.start : outcome.rows.stop].searchsorted(end)
        damage = tuple(batch for batch in outcome.damage if batch.first_offset < end)
        return FetchOutcome(outcome.rows[:count], end, -1, damage)

    def note_end_offset(self, offset: int, time_ms: int, by_ms: int) -> None:
        self.end = offset
        while self._ends and self._ends[-1].offset >= offset:
            self._ends.pop()
        lowest = min((cursor.offset or 0 for cursor in self.cursors), default=offset)
        del self._ends[: max(self._passed(lowest) - 1, 0)]
        if len(self._ends) >= _MAX_ENDS:
            del self._ends[1::2]
        self._ends.append(EndOffset(offset, time_ms, by_ms))
        for cursor in self.cursors:
            self.update_watermark(cursor)

    def note_ends(self, end: int, stable_end: int, now_ms: int) -> None:
        """The stable end is where the first open transaction begins."""
        self.end, self._stable_end = end, stable_end
        if stable_end >= end:
            self._blocked = None
        elif not self._blocked or self._blocked.offset != stable_end:
            self._blocked = EndOffset(stable_end, now_ms, now_ms)
        for cursor in self.cursors:
            cursor.at_end = cursor.is_placed() and (cursor.offset or 0) >= stable_end

    def advance(
        self, fetched_from: int, outcome: FetchOutcome, messages: Messages
    ) -> list[CursorMove]:
        """Move every cursor that lies within what was fetched to the end of it."""
        first, last = outcome.rows.start, outcome.rows.stop
        times = messages.timestamp[first:last]
        recent = self._recent_times(fetched_from, outcome.next_offset, times)
        self.end = max(self.end or 0, outcome.next_offset)
        moves = []
        for cursor in self.cursors:
            offset = cursor.offset
            if offset is None or not fetched_from <= offset < outcome.next_offset:
                continue
            if cursor.out_of_range or (cursor.paused and cursor not in self._askers):
                continue
            seen = 0 if offset == fetched_from else messages.offset[first:last].searchsorted(offset)
            damage = tuple(
                replace(batch, first_offset=max(batch.first_offset, offset))
                for batch in outcome.damage
                if batch.next_offset > offset
            )
            before = offset, cursor.epoch, cursor.watermark_ms
            moves.append(CursorMove(cursor, range(first + seen, last), damage, *before))
            cursor.offset, cursor.epoch = outcome.next_offset, outcome.epoch
            cursor.at_end = outcome.next_offset >= self._stable_end
            cursor.watermark_ms = _watermark_ms(cursor.watermark_ms, recent)
            self.update_watermark(cursor)
        return moves

    def update_watermark(self, cursor: Cursor) -> None:
        """Move a cursor's watermark to the last end offset that it has passed."""
        # A cursor beyond the end is in a log that no longer exists, and has passed nothing.
        if cursor.offset is None or cursor.out_of_range or cursor.offset > (self.end or 0):
            return
        if passed := self._passed(cursor.offset):
            cursor.watermark_ms = max(cursor.watermark_ms, self._ends[passed - 1].time_ms)

    def is_behind(self) -> bool:
        waiting = (c for c in self.cursors if not c.at_end and not c.paused)
        return bool(self._ends) and any(map(Cursor.is_placed, waiting))

    def want(self) -> PartitionFetch | None:
        """Where to fetch. Cursors further on join in when the fetches get to them.

        One that is nearly up to date takes every other turn, so that a monitor reading back
        does not stop the others.
        """
        self._askers = {c for c in self.cursors if c.is_placed() and not c.paused}
        ready = [(cursor.offset or 0, cursor.epoch) for cursor in self._askers]
        if not ready or not self._ends:
            return None
        lowest, highest = min(ready), max(ready)
        is_live = 10 * ((self.end or 0) - highest[0]) < highest[0] - lowest[0]
        chosen = highest if is_live and not self._is_turn_of_lowest else lowest
        return PartitionFetch(self.tp, self.topic_id, self.leader.epoch, *chosen)

    def serve(self, turn: int) -> None:
        self.served, self._is_turn_of_lowest = turn, not self._is_turn_of_lowest

    def problem(self, now_ms: int) -> Problem | None:
        topic, index = self.tp
        if self.leader.address is None:
            return Problem("no_leader", topic, f"{topic} partition {index} has no leader")
        if self.problems:
            return next(iter(self.problems.values()))
        if self._blocked and now_ms - self._blocked.time_ms > OPEN_TRANSACTION_MS:
            detail = f"an open transaction holds {topic} partition {index}"
            return Problem("open_transaction", topic, f"{detail} at offset {self._blocked.offset}")
        return None

    def is_leaderless(self, now_ms: int) -> bool:
        """Its leader is not where the metadata says."""
        kind = (problem := self.problem(now_ms)) and problem.kind
        return bool(self.stale_since) or kind in ("no_leader", "unreachable")

    def _passed(self, offset: int) -> int:
        return bisect.bisect_right(self._ends, offset, key=lambda end: end.offset)

    def _recent_times(self, start: int, end: int, timestamps: Ints) -> Ints:
        """The times of the later half of the records between two offsets, in ascending order.

        They matter only while an end offset lies ahead. They were written before it was listed, so
        a later date is a date in the future. A short fetch is made up with the ones before it.
        """
        earlier = self._recent.pop(start, timestamps[:0])
        passed = self._passed(end)
        if passed == len(self._ends):
            return timestamps[:0]
        times = np.concatenate([earlier, timestamps[timestamps <= self._ends[passed].by_ms]])
        offsets = {cursor.offset for cursor in self.cursors}
        self._recent = {offset: own for offset, own in self._recent.items() if offset in offsets}
        self._recent[end] = times[-_WITNESSES:].copy()
        return np.sort(times[-max(len(timestamps) // 2, _WITNESSES) :])


def _watermark_ms(before_ms: int, recent: Ints) -> int:
    """The earliest of the recent times, because records yet to be read may be as early.

    A few that are older than the time already reached are misdated, and hold nothing back. Many
    mean that the partition is not in order of time, and then only an end offset can tell.
    """
    if len(recent) < _WITNESSES:
        return before_ms
    older = int(recent.searchsorted(before_ms))
    return int(recent[older]) if older <= len(recent) // 10 else before_ms
