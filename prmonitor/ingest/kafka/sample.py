"""A bounded look at topics, for `check` and `init`."""

import math
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from kafka import TopicPartition

from prmonitor.clock import Clock
from prmonitor.config.schema import KafkaConfig
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.deadline import RetryDeadline, TopicsMissing, find_topics
from prmonitor.ingest.kafka.reader import TICK_S, Read, Reader
from prmonitor.ingest.kafka.requests import Topic
from prmonitor.ingest.messages import Messages
from prmonitor.model.batch import Problem

MAX_SAMPLE_BYTES = 128 << 20
"""For each topic."""
_FETCH_BYTES = 256 << 10


@dataclass(frozen=True)
class Sample:
    messages: Messages | None = None
    """None if there are none."""
    total: int = 0
    """What the topic holds, from the time asked for if any, with markers and compacted gaps."""
    since_ms: int | None = None
    """Of the newest messages, none since this time was left out. None if it is the whole topic."""
    damaged: int = 0
    """Records in batches that could not be read."""
    problem: str = ""
    """Why there is no sample."""

    @property
    def complete_from_ms(self) -> int:
        return self.since_ms or (int(self.messages.timestamp.min()) if self.messages else 0)


def samples_of(
    kafka: KafkaConfig,
    clock: Clock,
    predictions: str,
    labels: Collection[str],
    limit: int,
    earliest_ms: int = 0,
) -> dict[str, Sample]:
    """By topic, chosen so that predictions and their labels meet. Raises `Failure`.

    On a busy topic the newest predictions have no labels yet, so older ones are added. Those from
    where the sample of labels begins have all of theirs in it, however long they took.
    """
    samples = _newest(kafka, clock, sorted({predictions, *labels}), limit)
    since_ms = max(earliest_ms, *(samples[topic].complete_from_ms for topic in labels))
    recent = samples[predictions]
    if recent.messages and 0 < since_ms < (recent.since_ms or 0):
        older = sample_topics(kafka, clock, [predictions], limit, since_ms)[predictions].messages
        if older:
            samples[predictions] = replace(recent, messages=_union(older, recent.messages))
    return samples


def _newest(kafka: KafkaConfig, clock: Clock, topics: list[str], limit: int) -> dict[str, Sample]:
    try:
        return sample_topics(kafka, clock, topics, limit)
    except TopicsMissing as missing:
        others = [topic for topic in topics if topic not in missing.topics]
        absent = {topic: Sample(problem=why) for topic, why in missing.topics.items()}
        return absent | (_newest(kafka, clock, others, limit) if others else {})


def _union(older: Messages, recent: Messages) -> Messages:
    first = np.full(max(recent.partition.max(), older.partition.max()) + 1, 2**62)
    np.minimum.at(first, recent.partition, recent.offset)
    older = older[older.offset < first[older.partition]]
    return Messages.concatenate([older, recent])


def sample_topics(
    config: KafkaConfig,
    clock: Clock,
    topics: Collection[str],
    limit: int = 50_000,
    since_ms: int | None = None,
) -> dict[str, Sample]:
    """The newest `limit` messages of each topic, or the first `limit` since a time.

    Raises `Failure` if Kafka cannot be read, and `TopicsMissing` if topics do not exist.
    """
    with closing(Reader(config, clock)) as reader:
        reader.brokers.options["max_partition_fetch_bytes"] = _FETCH_BYTES
        reader.watch(topics)
        samplers = {
            name: _Sampler(reader, name, topic, limit, since_ms)
            for name, topic in find_topics(reader).items()
        }
        deadline = RetryDeadline(clock)
        while unfinished := [sampler for sampler in samplers.values() if not sampler.advance()]:
            deadline.check([problem for sampler in unfinished for problem in sampler.problems()])
            for read in reader.read(TICK_S).reads:
                samplers[read.messages.topic].keep(read)
        return {name: sampler.result() for name, sampler in samplers.items()}


class _Sampler:
    """Finds the start of each partition, or the time asked for, and then chooses what to read."""

    def __init__(
        self, reader: Reader, name: str, topic: Topic, limit: int, since_ms: int | None
    ) -> None:
        self._reader, self._name, self._limit, self._since_ms = reader, name, limit, since_ms
        self._started_ms = reader.clock.now_ms()
        tps = (TopicPartition(name, index) for index in range(len(topic.leaders)))
        self._cursors = [
            Cursor("", tp, topic.id, None, 0, since_ms or 0, paused=True) for tp in tps
        ]
        self._available: list[range] = []
        self._wanted: list[range] = []
        self._parts: list[Messages] = []
        self._damaged = 0
        for cursor in self._cursors:
            reader.add(cursor)

    def advance(self) -> bool:
        """Say whether the sample is complete."""
        if not self._wanted and not self._choose():
            return False
        is_full = sum(len(part.data) for part in self._parts) >= MAX_SAMPLE_BYTES
        for cursor, wanted in zip(self._cursors, self._wanted, strict=True):
            cursor.paused = is_full or cursor.at_end or (cursor.offset or 0) >= wanted.stop
        return all(cursor.paused for cursor in self._cursors)

    def problems(self) -> list[Problem]:
        return self._reader.problems(self._name, self._cursors)

    def keep(self, read: Read) -> None:
        messages = read.messages
        stops = np.array([wanted.stop for wanted in self._wanted])
        kept = messages[messages.offset < stops[messages.partition]]
        self._parts.append(replace(kept, data=kept.data.copy()))
        self._damaged += sum(d.next_offset - d.first_offset for s in read.moves for d in s.damage)

    def result(self) -> Sample:
        if not any(self._parts):
            return Sample(damaged=self._damaged)
        messages, total = Messages.concatenate(self._parts), sum(map(len, self._available))
        if total <= self._limit and len(messages.data) < MAX_SAMPLE_BYTES:
            return Sample(messages, total, None, self._damaged)
        starts = [int(messages.timestamp.min(initial=self._started_ms))]
        for index, wanted in enumerate(self._wanted):
            times = messages.timestamp[messages.partition == index]
            if len(times) and wanted.start > self._available[index].start:
                starts.append(int(times[0]))
        return Sample(messages, total, max(starts), self._damaged)

    def _choose(self) -> bool:
        available = []
        for cursor in self._cursors:
            lag = self._reader.lag(cursor)
            if cursor.offset is None or lag is None:
                return False
            available.append(range(cursor.offset, cursor.offset + lag))
        self._available = available
        # Shares in proportion to size cover about the same period in every partition.
        fraction = self._limit / max(sum(map(len, available)), self._limit)
        for cursor, offsets in zip(self._cursors, available, strict=True):
            share = math.ceil(fraction * len(offsets))
            wanted = offsets[len(offsets) - share :] if self._since_ms is None else offsets[:share]
            self._wanted.append(wanted)
            cursor.offset, cursor.at_end = wanted.start, False
        return True
