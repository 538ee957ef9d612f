"""A replica's share of the source topics. Each shard is assigned some of their partitions."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from kafka import TopicPartition

from prmonitor.alerting.plan import monitor_spec
from prmonitor.clock import Clock
from prmonitor.cluster.shuffle.batches import BatchOrigin
from prmonitor.cluster.shuffle.exchange import ShuffleWriter
from prmonitor.config.schema import Config
from prmonitor.daemon.counting import stragglers_until_ms
from prmonitor.ingest.kafka.progress import (
    AHEAD_MS,
    POSITION,
    PartitionPosition,
    TopicPosition,
    first_watermark_ms,
)
from prmonitor.ingest.kafka.source import KafkaSource
from prmonitor.model.batch import Problem, Rejection

AHEAD_EVENTS = 6_000_000
"""How much a replica may read beyond the cluster's watermark, which it learns some seconds late."""
_EXAMPLES = 30
_REVIEW_EVERY_S = 1.0


@dataclass(frozen=True)
class AssignedPosition:
    """A `TopicPosition` with only the partitions of one shard."""

    id: str | None
    since_ms: int
    count: int
    """Of all partitions that the topic was known to have."""
    partitions: dict[int, PartitionPosition]
    is_punctual: bool = False


@dataclass(frozen=True)
class ReadStatus:
    lag: Mapping[str, int]
    problems: tuple[Problem, ...]
    examples: list[Rejection]


@dataclass(frozen=True)
class AssignmentRecord:
    """How far one monitor has read the partitions of one shard. The fields' names are stored."""

    position: dict[str, AssignedPosition]
    clock_ms: int
    """The watermark of those partitions."""
    status: ReadStatus | None = None
    """Of the whole replica, so only its first shard has one."""


def assigned_shard(tp: TopicPartition, shards: int) -> int:
    """Each topic starts at another shard, so that small ones do not all fall to the first."""
    return int(tp.partition + zlib.crc32(tp.topic.encode())) % shards


def split_position(topic: str, whole: TopicPosition, shard: int, shards: int) -> AssignedPosition:
    partitions = {
        index: own
        for index, own in enumerate(whole.partitions)
        if own and assigned_shard(TopicPartition(topic, index), shards) == shard
    }
    count = len(whole.partitions)
    return AssignedPosition(whole.id, whole.since_ms, count, partitions, whole.is_punctual)


def merge_positions(
    topic: str, stored: Mapping[int, AssignmentRecord], shards: int
) -> TopicPosition:
    """One position, from those of shards that different replicas may have left."""
    known = {shard: record.position[topic] for shard, record in stored.items()}
    ids = {own.id for own in known.values()} - {None}
    since_ms = min(own.since_ms for own in known.values())

    def partition(index: int) -> PartitionPosition | None:
        own = known.get(shard := assigned_shard(TopicPartition(topic, index), shards))
        if own is None or not own.count:
            return PartitionPosition(None, since_ms, since_ms)
        return own.partitions.get(index) or PartitionPosition(0, stored[shard].clock_ms)

    # If only some shards saw the topic created anew, all are made to see it again.
    topic_id = "several" if len(ids) > 1 else next(iter(ids), None)
    whole = [*map(partition, range(max(own.count for own in known.values())))]
    return TopicPosition(topic_id, since_ms, whole, any(own.is_punctual for own in known.values()))


class SourceTask:
    """Reads our shards' partitions from where they were committed. Dropping it loses nothing."""

    def __init__(
        self,
        config: Config,
        ours: tuple[int, ...],
        shards: int,
        stored: Mapping[str, Mapping[int, AssignmentRecord]],
        clock: Clock,
    ) -> None:
        """`stored` is by monitor and shard, for those that have been committed before."""
        self.waiting = 0
        """Events read since the last commit."""
        self._ours, self._shards, self._clock = ours, shards, clock
        self._writers: dict[str, ShuffleWriter] = {}
        positions, watermarks_ms = {}, {}
        for name, monitor in config.monitors.items():
            own, first_ms = stored[name], first_watermark_ms(monitor, clock.earliest_ms())
            watermarks_ms[name] = min(own[n].clock_ms if n in own else first_ms for n in ours)
            topics = {topic for record in own.values() for topic in record.position}
            positions[name] = {topic: merge_positions(topic, own, shards) for topic in topics}
            self._writers[name] = ShuffleWriter(monitor_spec(monitor), shards, watermarks_ms[name])
        self._examples: dict[str, list[Rejection]] = {name: [] for name in positions}
        self._ahead: dict[str, deque[tuple[int, int]]] = {name: deque() for name in positions}
        self._review_at = 0.0
        self.source = KafkaSource(config, positions, watermarks_ms, clock, self._is_assigned)

    def is_far_ahead(self, cluster_watermarks_ms: Mapping[str, int]) -> bool:
        """Shards hold what is read ahead of the cluster's watermark, and cannot settle it."""
        is_awaited = False
        for name, ahead in self._ahead.items():
            horizon_ms = cluster_watermarks_ms[name] + AHEAD_MS
            while ahead and ahead[0][0] <= horizon_ms:
                ahead.popleft()
            # A replica that some monitor is waiting for goes on, or two could wait for each other.
            is_awaited |= self._writers[name].watermark_ms <= horizon_ms
        events = sum(size for ahead in self._ahead.values() for _, size in ahead)
        return not is_awaited and events >= AHEAD_EVENTS

    def read(self, timeout_s: float) -> None:
        for name, batch in self.source.poll(timeout_s).items():
            self._writers[name].add(batch)
            self._examples[name] = [*self._examples[name], *batch.rejections][:_EXAMPLES]
            self.waiting += batch.size
        if self._clock.timer_s() >= self._review_at:
            self._review_at, status = self._clock.timer_s() + _REVIEW_EVERY_S, self.source.status()
            held_up = filter(status.problems.get, status.caught_up)
            self.expect_stragglers(held_up, self._clock.now_ms())

    def expect_stragglers(self, monitors: Iterable[str], cut_off_ms: int) -> None:
        for writer in map(self._writers.__getitem__, monitors):
            writer.stragglers_until_ms = stragglers_until_ms(writer.spec, cut_off_ms)

    def batches(self, generation: int) -> Iterator[tuple[str, int, bytes]]:
        """Monitor, shard and shuffle batch of everything that is waiting."""
        caught_up, self.waiting = self.source.status().caught_up, 0
        for name, writer in self._writers.items():
            if writer.waiting.size:
                self._ahead[name].append((writer.watermark_ms, writer.waiting.size))
            origin = BatchOrigin(self._ours, generation if name in caught_up else None)
            yield from ((name, shard, value) for shard, value in writer.flush(origin))

    def positions(self) -> Iterator[tuple[str, int, AssignmentRecord]]:
        """Monitor, shard and what to commit for them together with the batches."""
        status = self.source.status()
        for name, position in self.source.positions().items():
            topics, writer = POSITION.validate_python(position).items(), self._writers[name]
            examples, self._examples[name] = self._examples[name], []
            said = {self._ours[0]: ReadStatus(status.lag[name], status.problems[name], examples)}
            for shard in self._ours:
                own = {t: split_position(t, whole, shard, self._shards) for t, whole in topics}
                yield name, shard, AssignmentRecord(own, writer.watermark_ms, said.get(shard))

    def _is_assigned(self, tp: TopicPartition) -> bool:
        return assigned_shard(tp, self._shards) in self._ours
