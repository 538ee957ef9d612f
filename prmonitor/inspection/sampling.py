"""Samples of topics, chosen so that predictions and their labels meet."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from prmonitor.clock import Clock
from prmonitor.config.schema import KafkaConfig
from prmonitor.ingest.kafka.sample import (
    MAX_SAMPLE_BYTES,
    TopicSample,
    TopicsMissing,
    sample_topics,
)
from prmonitor.ingest.messages import Messages


@dataclass(frozen=True)
class Sample:
    batches: tuple[Messages, ...] = ()
    total: int = 0
    """Messages in the topic."""
    since_ms: int | None = None
    """The sample has every message from here on. None if it is the whole topic."""
    damaged: int = 0
    problem: str = ""
    """Why there is no sample."""

    @property
    def count(self) -> int:
        return sum(map(len, self.batches))

    @property
    def newest_ms(self) -> int:
        return max(int(batch.timestamp.max()) for batch in self.batches)

    @property
    def complete_from_ms(self) -> int:
        return self.since_ms or min((int(b.timestamp.min()) for b in self.batches), default=0)


def newest(
    kafka: KafkaConfig, clock: Clock, topics: Collection[str], limit: int
) -> dict[str, Sample]:
    """Raises `Failure` if Kafka cannot be read."""
    try:
        return {
            topic: _sample(s, limit)
            for topic, s in sample_topics(kafka, clock, topics, limit).items()
        }
    except TopicsMissing as missing:
        others = [topic for topic in topics if topic not in missing.topics]
        absent = {topic: Sample(problem=why) for topic, why in missing.topics.items()}
        return absent | (newest(kafka, clock, others, limit) if others else {})


def with_earlier(
    kafka: KafkaConfig, clock: Clock, sample: Sample, since_ms: int, limit: int
) -> Sample:
    """Add a stretch of older predictions.

    On a busy topic the newest have no labels yet. Those from where the sample of labels begins
    have all of theirs in it, however long they took.
    """
    if sample.since_ms is None or not 0 < since_ms < sample.since_ms:
        return sample
    (recent,) = sample.batches
    older = sample_topics(kafka, clock, [recent.topic], limit, since_ms)[recent.topic].messages
    first = np.full(max(recent.partition.max(), older.partition.max(initial=0)) + 1, 2**62)
    np.minimum.at(first, recent.partition, recent.offset)
    older = older[older.offset < first[older.partition]]
    return replace(sample, batches=(older, recent)) if len(older) else sample


def _sample(found: TopicSample, limit: int) -> Sample:
    messages = found.messages
    if not len(messages):
        return Sample(damaged=found.damaged)
    is_whole = found.total <= limit and len(messages.data) < MAX_SAMPLE_BYTES
    return Sample((messages,), found.total, None if is_whole else found.start_ms, found.damaged)
