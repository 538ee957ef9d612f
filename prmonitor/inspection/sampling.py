"""Samples of topics, chosen so that predictions and their labels meet."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from prmonitor.clock import Clock
from prmonitor.config.schema import KafkaConfig
from prmonitor.ingest.kafka.deadline import TopicsMissing
from prmonitor.ingest.kafka.sample import Sample, sample_topics
from prmonitor.ingest.messages import Messages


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
