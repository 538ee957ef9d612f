"""What to ask each broker next, for the partitions that it leads."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from kafka.structs import OffsetAndTimestamp, TopicPartition

from prmonitor.ingest.kafka.brokers import Brokers
from prmonitor.ingest.kafka.connection import Address
from prmonitor.ingest.kafka.cursor import Cursor, Extent, Gap, measure, place_cursor
from prmonitor.ingest.kafka.faults import Fault
from prmonitor.ingest.kafka.partition import Partition
from prmonitor.ingest.kafka.requests import LATEST, PartitionFetch, fetch, list_offsets
from prmonitor.model.batch import Problem

RETRY_AFTER_S = 1.0
_MAX_FRUITLESS, _SPARE_WANTS = 3, 2
_LEAST_SHARE_BYTES = 1 << 20
"""Each partition in an answer has a fixed cost."""
_IDLE_AFTER_FETCHES, _IDLE_TICKS = 20, 4
"""A broker that has had nothing for so many fetches is asked only once in so many ticks."""

Answer = tuple[Partition, PartitionFetch, Any]
"""A partition, what was asked of it, and its part of the fetch response."""


class Fetcher:
    """Asks one broker for end offsets after each metadata refresh, missing offsets, and records."""

    def __init__(self, address: Address, brokers: Brokers) -> None:
        self.partitions: list[Partition] = []
        self.answers: list[Answer] = []
        """Nothing is asked until they are taken, because they move the offsets."""
        self.gaps: list[Gap] = []
        self.is_fetching = False
        self.has_news = False
        self.fruitless_fetches = 0
        self._address = address
        self._brokers = brokers
        self._clock = brokers.clock
        self._listed_refresh = 0
        self._listed_tick = self._sought_tick = self._fetched_tick = -1
        self._retry_at = 0.0
        self._room: int | None = None
        """While answers come full, asking for more partitions than this only costs time."""

    def assign(self, partitions: list[Partition]) -> None:
        """Their cursors may be new, and need not wait a tick for an offset."""
        self.partitions, self._sought_tick = partitions, -1

    def ask(self, tick: int) -> None:
        """Send what is due: each request at most once a tick, and fetches at once when behind."""
        if not self.partitions or self.answers or self._clock.timer_s() < self._retry_at:
            return
        if self._brokers.worker(self._address).busy:
            return
        # Not twice in a row, or a slow broker would be asked for nothing else.
        is_turn = self._fetched_tick >= self._listed_tick
        if self._listed_refresh < self._brokers.refreshes and is_turn:
            self._listed_refresh, self._listed_tick = self._brokers.refreshes, tick
            job = partial(list_offsets, epochs=_epochs(self.partitions), time_ms=LATEST)
            done = partial(self._listed, self._brokers.refreshed_ms, self._brokers.refreshed_by_ms)
            self._submit("ends", job, done, self.partitions)
        elif self._sought_tick < tick and (unplaced := self._unplaced(tick)):
            times_ms = {c.seek_time_ms() for p in unplaced for c in p.cursors if not c.is_placed()}
            seek = partial(measure, epochs=_epochs(unplaced), times_ms=times_ms)
            self._submit("seek", seek, self._measured, unplaced)
        elif self._is_due(tick) or self._is_behind():
            self._fetched_tick = tick
            self._fetch()

    @property
    def is_idle(self) -> bool:
        return self.fruitless_fetches >= _IDLE_AFTER_FETCHES

    def _is_due(self, tick: int) -> bool:
        # The next end offsets wait for a fetch, and the watermark must not wait for them.
        ticks = _IDLE_TICKS if self.is_idle and self._fetched_tick >= self._listed_tick else 1
        return tick >= self._fetched_tick + ticks

    def _is_behind(self) -> bool:
        """A broker that has records but sends none, as under a quota, is not pressed."""
        if self.fruitless_fetches >= _MAX_FRUITLESS:
            return False
        return any(not p.problems and p.is_behind() for p in self.partitions)

    def _unplaced(self, tick: int) -> list[Partition]:
        self._sought_tick = tick
        return [p for p in self.partitions if not all(map(Cursor.is_placed, p.cursors))]

    def _fetch(self) -> None:
        # A response is filled in order, so those that have waited longest go first.
        queue = sorted(self.partitions, key=lambda partition: partition.served)
        wants: dict[Partition, PartitionFetch] = {}
        for partition in queue:
            if len(wants) == self._room:
                break
            if want := partition.want():
                wants[partition] = want
            else:
                partition.problems.pop("fetch", None)
        options = self._brokers.options | {"max_partition_fetch_bytes": self._share_bytes()}

        def fetched(found: Mapping[Partition, Any]) -> None:
            self.is_fetching = False
            self.answers = [(p, wants[p], answer) for p, answer in found.items()]
            sizes = [len(answer.records) for answer in found.values() if answer.records]
            is_full = len(sizes) > 1 and sum(sizes) + max(sizes) > options["fetch_max_bytes"]
            self._room = len(sizes) + _SPARE_WANTS if is_full else None

        if wants:
            self.is_fetching = True
            self.fruitless_fetches += 1
            is_behind = any(want.offset < (p.end or 0) for p, want in wants.items())
            job = partial(fetch, wants=list(wants.values()), options=options, is_behind=is_behind)
            self._submit("fetch", job, fetched, list(wants))

    def _share_bytes(self) -> int:
        """Partitions with a backlog share an answer, since what is read far ahead must be held."""
        behind = sum(any(not own.at_end for own in p.cursors) for p in self.partitions)
        options = self._brokers.options
        share = max(options["fetch_max_bytes"] // max(behind, 1), _LEAST_SHARE_BYTES)
        return int(min(share, options["max_partition_fetch_bytes"]))

    def _submit(
        self,
        request: str,
        job: Callable[..., Any],
        done: Callable[[dict[Partition, Any]], None],
        partitions: list[Partition],
    ) -> None:
        def still_ours() -> list[Partition]:
            return [p for p in partitions if p.leader.address == self._address]

        def succeeded(result: Mapping[TopicPartition, Any]) -> None:
            for partition in still_ours():
                partition.problems.pop(request, None)
                if isinstance(answer := result.get(partition.tp), Problem):
                    partition.problems[request] = answer
            found = {p: result[p.tp] for p in still_ours() if p.tp in result}
            done({p: answer for p, answer in found.items() if request not in p.problems})

        def failed(fault: Fault) -> None:
            self.is_fetching = False
            self._retry_at = self._clock.timer_s() + RETRY_AFTER_S
            for partition in still_ours():
                topic = partition.tp.topic
                detail = f"{fault} (this is the address that a leader of {topic} advertises)"
                partition.problems[request] = replace(fault.problem, topic=topic, detail=detail)

        self._brokers.worker(self._address).submit(self._address, job, succeeded, failed)

    def _listed(
        self, time_ms: int, by_ms: int, ends: Mapping[Partition, OffsetAndTimestamp]
    ) -> None:
        self.has_news = True
        for partition, end in ends.items():
            partition.note_end_offset(end.offset, time_ms, by_ms)

    def _measured(self, extents: Mapping[Partition, Extent]) -> None:
        self.has_news = True
        for partition, extent in extents.items():
            for cursor in partition.cursors:
                if not cursor.is_placed() and cursor.seek_time_ms() in extent.offsets:
                    if gap := place_cursor(cursor, extent, self._clock.now_ms()):
                        self.gaps.append(gap)
                    partition.update_watermark(cursor)


def _epochs(partitions: list[Partition]) -> dict[TopicPartition, int]:
    return {partition.tp: partition.leader.epoch for partition in partitions}
