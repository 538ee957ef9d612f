"""Turns what the reader returns into deliveries for monitors."""

import logging
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from prmonitor.config.schema import Config
from prmonitor.core.reports import Loss, Problem, Refusal
from prmonitor.ingest.decode.decoder import Decoder, RegistryUnavailable
from prmonitor.ingest.kafka.batches import Damage
from prmonitor.ingest.kafka.cursor import Gap
from prmonitor.ingest.kafka.partition import Step
from prmonitor.ingest.kafka.progress import Progress
from prmonitor.ingest.kafka.reader import Read, Reader, Round
from prmonitor.ingest.source import Delivery

log = logging.getLogger(__name__)

REGISTRY_RETRY_S = 2.0
_MAX_EXAMPLES = 10
_GAP_CAUSES = {
    "expired": "records were deleted before they were read",
    "truncated": "the log was truncated",
    "recreated": "the topic was deleted and created again",
}


class Feed:
    def __init__(
        self,
        config: Config,
        reader: Reader,
        monitors: Mapping[str, Progress],
        now: Callable[[], int],
    ) -> None:
        self._reader = reader
        self._monitors = monitors
        self._now = now
        configs = {name: config.monitors[name] for name in monitors}
        self._decoder = Decoder(configs, config.kafka.schema_registry)
        self._registry_retry_at = 0.0
        self._registry_problems: dict[tuple[str, str], Problem] = {}
        """By monitor and topic, until its messages have been decoded."""
        reader.watch(topic for progress in monitors.values() for topic in progress.streams)

    def deliver(self, done: Round) -> dict[str, Delivery]:
        """Every monitor gets a delivery, if only for its clock."""
        deliveries = {name: Delivery() for name in self._monitors}
        if time.monotonic() >= self._registry_retry_at:
            for progress in self._monitors.values():
                progress.held.clear()
        for read in done.reads:
            self._decode(read, deliveries)
        for gap in done.gaps:
            self._lose(gap, deliveries[gap.cursor.owner])
        for name, progress in self._monitors.items():
            progress.follow(self._reader.brokers.topics)
            progress.advance()
            deliveries[name].clock_ms = progress.clock_ms
        return deliveries

    def problems(self, name: str) -> list[Problem]:
        registry = [p for (owner, _), p in self._registry_problems.items() if owner == name]
        return self._monitors[name].problems() + registry

    def _decode(self, read: Read, deliveries: Mapping[str, Delivery]) -> None:
        topic = read.messages.topic
        try:
            decoded = (
                self._decoder.decode(read.messages, self._now(), read.owners)
                if read.messages
                else {}
            )
        except RegistryUnavailable as error:
            read.undo()
            self._registry_retry_at = time.monotonic() + REGISTRY_RETRY_S
            for name in read.owners:
                self._monitors[name].held.add(topic)
                self._registry_problems[name, topic] = Problem("schema_registry", topic, str(error))
            return
        for name, part in decoded.items():
            self._registry_problems.pop((name, topic), None)
            delivery = deliveries[name]
            delivery.predictions += part.predictions
            delivery.labels += part.labels
            delivery.refused += part.refused
            delivery.examples += part.examples
        for step in read.steps:
            self._monitors[step.cursor.owner].note_read(step.cursor, len(step.rows))
            for damage in step.damage:
                self._reject(step, damage, deliveries[step.cursor.owner])

    def _reject(self, step: Step, damage: Damage, delivery: Delivery) -> None:
        """The records of a damaged batch are rejected, and labels among them are missed."""
        topic, partition = step.cursor.place
        where = f"{topic} partition {partition} offset {damage.first_offset}"
        period = damage.first_ms, damage.last_ms
        if not step.reached_ms <= damage.first_ms <= damage.last_ms <= self._now():
            period = step.reached_ms, self._now()
        count = damage.next_offset - damage.first_offset
        for stream in self._monitors[step.cursor.owner].streams[topic]:
            delivery.refused[stream, "rejected", damage.reason] += count
            delivery.losses.append(Loss(stream, *period))
            if len(delivery.examples) < _MAX_EXAMPLES:
                delivery.examples.append(Refusal(stream, damage.reason, damage.detail, where))

    def _lose(self, gap: Gap, delivery: Delivery) -> None:
        name, (topic, partition) = gap.cursor.owner, gap.cursor.place
        streams = self._monitors[name].streams[topic]
        if gap.cause == "before_start":
            if "labels" in streams:
                delivery.losses.append(Loss("labels", gap.start_ms, gap.end_ms, unread=False))
            return
        delivery.losses += [Loss(stream, gap.start_ms, gap.end_ms) for stream in streams]
        period = f"{_instant(gap.start_ms)} to {_instant(gap.end_ms)}"
        log.warning(
            "%s: %s partition %d: %s; events from %s may be lost",
            *(name, topic, partition, _GAP_CAUSES[gap.cause], period),
        )


def _instant(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
