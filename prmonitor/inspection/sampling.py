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
    messages: Messages | None = None
    """None if there are none."""
    total: int = 0
    """Messages in the topic."""
    since_ms: int | None = None
    """The sample has every message from here on. None if it is the whole topic."""
    damaged: int = 0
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
    """By topic. Raises `Failure` if Kafka cannot be read.

    On a busy topic the newest predictions have no labels yet, so older ones are added. Those from
    where the sample of labels begins have all of theirs in it, however long they took.
    """
    samples = _newest(kafka, clock, sorted({predictions, *labels}), limit)
    since_ms = max(earliest_ms, *(samples[topic].complete_from_ms for topic in labels))
    recent = samples[predictions]
    if recent.messages and 0 < since_ms < (recent.since_ms or 0):
        older = sample_topics(kafka, clock, [predictions], limit, since_ms)[predictions].messages
        samples[predictions] = replace(recent, messages=_union(older, recent.messages))
    return samples


def _newest(kafka: KafkaConfig, clock: Clock, topics: list[str], limit: int) -> dict[str, Sample]:
    try:
        found = sample_topics(kafka, clock, topics, limit)
    except TopicsMissing as missing:
        others = [topic for topic in topics if topic not in missing.topics]
        absent = {topic: Sample(problem=why) for topic, why in missing.topics.items()}
        return absent | (_newest(kafka, clock, others, limit) if others else {})
    return {topic: _sample(own, limit) for topic, own in found.items()}


def _union(older: Messages, recent: Messages) -> Messages:
    first = np.full(max(recent.partition.max(), older.partition.max(initial=0)) + 1, 2**62)
    np.minimum.at(first, recent.partition, recent.offset)
    older = older[older.offset < first[older.partition]]
    columns = {
        name: np.r_[column, getattr(recent, name) + len(older.data) * name.endswith("_start")]
        for name, column in vars(older).items()
        if name != "topic"
    }
    return Messages(recent.topic, **columns)


def _sample(found: TopicSample, limit: int) -> Sample:
    messages = found.messages
    if not len(messages):
        return Sample(damaged=found.damaged)
    is_whole = found.total <= limit and len(messages.data) < MAX_SAMPLE_BYTES
    return Sample(messages, found.total, None if is_whole else found.start_ms, found.damaged)
