"""How far one monitor has read its topics: its cursors, its watermark and its stored position."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field

from kafka import TopicPartition
from pydantic import TypeAdapter

from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.values import Duration
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.reader import Reader
from prmonitor.ingest.kafka.requests import Topic
from prmonitor.model.batch import Loss, Problem
from prmonitor.model.events import Stream
from prmonitor.model.spec import BUCKETS_PER_WINDOW

AHEAD_MS = 10_000
AHEAD_RECORDS = 250_000
"""Partitions this far ahead of the watermark are paused once so many records were read ahead."""
_BASELINE_READ_BACK_FACTOR = 10
"""No alert is sent until a first start has caught up, and a week of a busy topic takes hours."""

Assignment = Callable[[TopicPartition], bool] | None
"""Says which partitions are ours to read. With None, all are."""


@dataclass(frozen=True)
class PartitionPosition:
    """The fields of a `Cursor`, in its order. They are stored under these names."""

    offset: int | None
    reached_ms: int
    """The cursor's watermark."""
    since_ms: int = 0
    epoch: int = -1
    recreated: bool = False


@dataclass(frozen=True)
class TopicPosition:
    id: str | None
    since_ms: int
    partitions: list[PartitionPosition | None]
    """None for those that are not ours. Empty until the topic has been found."""
    is_punctual: bool = False


POSITION = TypeAdapter(dict[str, TopicPosition])


def read_back_ms(config: MonitorConfig) -> int:
    """Enough to fill the settled view of the longest window, and trailing baselines in reach."""
    wait_ms, window_ms = config.labels.wait.ms, max(window.ms for window in config.windows)
    for_windows = wait_ms + window_ms + window_ms // BUCKETS_PER_WINDOW  # One is in progress.
    for_baselines = [
        wait_ms + bound.window.ms + bound.baseline.ms
        for bound in config.bounds
        if isinstance(bound.baseline, Duration)
        and any(limit.max_drop is not None for limit in bound.limits.values())
    ]
    return min(max([for_windows, *for_baselines]), _BASELINE_READ_BACK_FACTOR * for_windows)


def first_watermark_ms(config: MonitorConfig, now_ms: int) -> int:
    return max(now_ms - read_back_ms(config), 0)


def streams_by_topic(config: MonitorConfig) -> dict[str, list[Stream]]:
    streams: dict[str, list[Stream]] = {str(config.predictions.topic): ["predictions"]}
    for topic in dict.fromkeys(str(source.topic) for source in config.labels.sources):
        streams.setdefault(topic, []).append("labels")
    return streams


@dataclass
class _TopicProgress:
    name: str
    since_ms: int
    id: str | None = None
    partitions: int = 0
    """How many it is known to have. Each of them that is ours has a cursor."""
    cursors: list[Cursor] = field(default_factory=list)
    listed_ms: int = 0
    """When a metadata refresh last listed them."""
    missing_ms: tuple[int, int] | None = None
    """When it was first and last seen not to exist, if it has never been read."""

    def position(self, is_punctual: bool = False) -> TopicPosition:
        stored: list[PartitionPosition | None] = [None] * self.partitions
        for c in self.cursors:
            own = PartitionPosition(c.offset, c.watermark_ms, c.since_ms, c.epoch, c.recreated)
            stored[c.tp.partition] = own
        return TopicPosition(self.id, self.since_ms, stored, is_punctual)

    def watermark_ms(self) -> int:
        marks = [cursor.watermark_ms for cursor in self.cursors]
        if len(marks) < self.partitions:
            # We may have no cursor here, and a partition added since the refresh may be ours.
            marks.append(self.listed_ms)
        return min(marks, default=0)


class ReadProgress:
    def __init__(
        self,
        name: str,
        config: MonitorConfig,
        reader: Reader,
        watermark_ms: int,
        position: Mapping[str, TopicPosition] | None = None,
        assignment: Assignment = None,
    ) -> None:
        """Without a position, reading starts at the watermark."""
        self.name, self.watermark_ms, self.streams = name, watermark_ms, streams_by_topic(config)
        self.held: set[str] = set()
        """Topics that must not be read for now."""
        self.awaits_turn = False
        """No topic must be, while other monitors read back."""
        self._reader, self._assignment, self._wait_ms = reader, assignment, config.labels.wait.ms
        self._ahead: list[tuple[int, str, int]] = []
        self._records_ahead: Counter[str] = Counter()
        since_ms = watermark_ms - self._wait_ms if position else watermark_ms
        self._topics = [_TopicProgress(topic, since_ms) for topic in self.streams]
        for topic in self._topics:
            if position and (stored := position.get(topic.name)):
                topic.id, topic.since_ms = stored.id, stored.since_ms
                self._extend(topic, stored.partitions)

    def __iter__(self) -> Iterator[Cursor]:
        return (cursor for topic in self._topics for cursor in topic.cursors)

    def position(self) -> dict[str, TopicPosition]:
        return {t.name: t.position(t.name in self._reader.clock.punctual) for t in self._topics}

    def follow(self) -> list[Loss]:
        """Keep a cursor in every partition of ours that the topics have now."""
        brokers, losses = self._reader.brokers, []
        for topic in self._topics:
            found, at_ms = brokers.topics.get(topic.name), brokers.refreshed_ms
            if not isinstance(found, Topic):
                if found and found.kind == "topic_missing" and not topic.partitions:
                    topic.missing_ms = topic.missing_ms[0] if topic.missing_ms else at_ms, at_ms
                continue
            if not topic.partitions:
                start = PartitionPosition(None, topic.since_ms, topic.since_ms)
                self._restart(topic, found.id, [start] * len(found.leaders))
                losses += self._absence(topic)
            elif topic.id != found.id:
                self._replace(topic, found)
            if (added := len(found.leaders) - topic.partitions) > 0:
                # They are read from their first offsets, whatever their dates.
                self._extend(topic, [PartitionPosition(0, self.watermark_ms)] * added)
            topic.listed_ms = at_ms
        return losses

    def note_read(self, cursor: Cursor, records: int) -> None:
        if records and cursor.watermark_ms > self.watermark_ms + AHEAD_MS:
            heapq.heappush(self._ahead, (cursor.watermark_ms, cursor.tp.topic, records))
            self._records_ahead[cursor.tp.topic] += records

    def advance(self) -> None:
        """Move the watermark to the slowest partition, and pause those that are far ahead of it.

        The slowest is never paused for being ahead, so nothing waits in a circle.
        """
        self.watermark_ms = max(self.watermark_ms, min(t.watermark_ms() for t in self._topics))
        horizon_ms = self.watermark_ms + AHEAD_MS
        while self._ahead and self._ahead[0][0] <= horizon_ms:
            _, topic, records = heapq.heappop(self._ahead)
            self._records_ahead[topic] -= records
        for cursor in self:
            # Or a topic of small records would use it all, and one of large records come in drips.
            is_full = self._records_ahead[cursor.tp.topic] * len(self._topics) >= AHEAD_RECORDS
            is_held = self.awaits_turn or cursor.tp.topic in self.held
            cursor.paused = is_held or (is_full and cursor.watermark_ms > horizon_ms)
            if cursor.paused:
                cursor.at_end = False

    def rewind(self, to_ms: int, read_again: bool) -> None:
        """Take back every claim to have read beyond this time."""
        self.watermark_ms, self._ahead, self._records_ahead = to_ms, [], Counter()
        for topic in self._topics:
            topic.since_ms = to_ms if read_again else min(topic.since_ms, to_ms)
            topic.listed_ms = min(topic.listed_ms, to_ms)
            if read_again:
                self._restart(topic, None, [])
        for cursor in self:
            cursor.watermark_ms = min(cursor.watermark_ms, to_ms)

    def is_at_end(self) -> bool:
        is_listed = all(topic.partitions and topic.listed_ms for topic in self._topics)
        return is_listed and all(cursor.at_end for cursor in self)

    def lag(self) -> dict[str, int]:
        lags = {t.name: [*map(self._reader.lag, t.cursors)] for t in self._topics if t.partitions}
        return {topic: sum(filter(None, own)) for topic, own in lags.items() if None not in own}

    def problems(self) -> list[Problem]:
        found = (p for t in self._topics for p in self._reader.problems(t.name, t.cursors))
        return list(dict.fromkeys(found))

    def _extend(
        self, topic: _TopicProgress, partitions: Sequence[PartitionPosition | None]
    ) -> None:
        for index, own in enumerate(partitions, topic.partitions):
            tp = TopicPartition(topic.name, index)
            if own and (self._assignment is None or self._assignment(tp)):
                topic.cursors.append(Cursor(self.name, tp, topic.id, *astuple(own)))
                self._reader.add(topic.cursors[-1])
        topic.partitions += len(partitions)

    def _restart(
        self, topic: _TopicProgress, id: str | None, partitions: Sequence[PartitionPosition | None]
    ) -> None:
        while topic.cursors:
            self._reader.remove(topic.cursors.pop())
        topic.id, topic.partitions = id, 0
        self._extend(topic, partitions)

    def _absence(self, topic: _TopicProgress) -> list[Loss]:
        """A prediction whose whole wait passed with no topic for its label is no negative."""
        (first_ms, last_ms), topic.missing_ms = topic.missing_ms or (0, 0), None
        if last_ms - first_ms <= self._wait_ms or "labels" not in self.streams[topic.name]:
            return []
        return [Loss("labels", topic.since_ms, last_ms - self._wait_ms, unread=False)]

    def _replace(self, topic: _TopicProgress, found: Topic) -> None:
        if topic.id is None or found.id is None:
            # The brokers were upgraded to a version with topic ids. It is the same topic.
            return self._restart(topic, found.id, topic.position().partitions)
        # The new topic may be a copy of the old. Events since this time are still held, and so
        # are recognised as duplicates; earlier ones would count twice.
        since_ms = max(self.watermark_ms - self._wait_ms, topic.since_ms)
        watermark_ms = min((c.watermark_ms for c in topic.cursors), default=self.watermark_ms)
        start = PartitionPosition(None, watermark_ms, since_ms, recreated=True)
        self._restart(topic, found.id, [start] * len(found.leaders))
