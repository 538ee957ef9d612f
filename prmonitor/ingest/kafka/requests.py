"""The questions we ask a broker. Each blocks, so each runs on a `ConnectionWorker`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kafka import errors
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetCommitRequest
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest
from kafka.structs import OffsetAndTimestamp, TopicPartition

from prmonitor.ingest.kafka.connection import Address, Connection, Options
from prmonitor.ingest.kafka.faults import Fault, problem_of
from prmonitor.model.batch import Problem

LATEST, EARLIEST = -1, -2
READ_COMMITTED = 1
_SEARCHES_PER_REQUEST = 4
"""A broker searches one partition after another, and each may have to read remote storage."""


@dataclass(frozen=True)
class Leader:
    address: Address | None
    epoch: int


@dataclass(frozen=True)
class Topic:
    id: str | None
    """None before Kafka 2.8."""
    leaders: tuple[Leader, ...]
    """By partition."""


@dataclass(frozen=True)
class Metadata:
    brokers: tuple[Address, ...]
    topics: Mapping[str, Topic | Problem]


@dataclass(frozen=True)
class PartitionFetch:
    """One partition of a fetch."""

    tp: TopicPartition
    topic_id: str | None
    leader_epoch: int
    offset: int
    last_epoch: int
    """That of the record before `offset`, by which the broker notices a truncated log."""


def describe(connection: Connection, names: Iterable[str] | None) -> Metadata:
    """Without names, every topic that we may see."""
    entry = MetadataRequest.MetadataRequestTopic
    wanted = None if names is None else [entry(name=name) for name in names]
    request = MetadataRequest(
        topics=wanted, allow_auto_topic_creation=False, min_version=4, max_version=12
    )
    response = connection.ask(request)
    # Before Kafka 2.4, epochs go stale during a reassignment, and the leader then refuses them.
    has_epochs = request.API_VERSION >= 9
    brokers = {broker.node_id: Address(broker.host, broker.port) for broker in response.brokers}

    def read(topic: Any) -> Topic | Problem:
        if topic.error_code:
            return problem_of(topic.error_code, topic.name)
        partitions = sorted(topic.partitions, key=lambda partition: partition.partition_index)
        leaders = tuple(
            Leader(brokers.get(p.leader_id), p.leader_epoch if has_epochs else -1)
            for p in partitions
        )
        return Topic(str(topic.topic_id) if topic.topic_id else None, leaders)

    return Metadata(tuple(brokers.values()), {t.name: read(t) for t in response.topics})


def list_offsets(
    connection: Connection, epochs: Mapping[TopicPartition, int], time_ms: int
) -> dict[TopicPartition, OffsetAndTimestamp | Problem]:
    """The first offset since a time (-1 if none), LATEST or EARLIEST. Open transactions count."""
    topic = ListOffsetsRequest.ListOffsetsTopic

    def entry(tp: TopicPartition) -> Any:
        return topic.ListOffsetsPartition(
            partition_index=tp.partition, current_leader_epoch=epochs[tp], timestamp=time_ms
        )

    def ask(tps: Iterable[TopicPartition]) -> Any:
        topics = [topic(name=n, partitions=[*map(entry, own)]) for n, own in _by_topic(tps)]
        return connection.ask(
            ListOffsetsRequest(isolation_level=0, topics=topics, min_version=1, max_version=5)
        )

    tps, step = list(epochs), _SEARCHES_PER_REQUEST if time_ms >= 0 else len(epochs)
    asked = (ask(tps[start : start + step]).topics for start in range(0, len(tps), step))
    found = {}
    for tp, p in (item for own in asked for item in _by_partition(own, lambda t: t.name).items()):
        answer = OffsetAndTimestamp(p.offset, p.timestamp, -1)
        found[tp] = problem_of(p.error_code, *tp) if p.error_code else answer
    return found


def fetch(
    connection: Connection, wants: Sequence[PartitionFetch], options: Options, is_behind: bool
) -> dict[TopicPartition, Any]:
    """Committed records, without waiting for more. Earlier wants are filled first.

    Asked for no bytes at least, Kafka answers at once. Before 3.8, `max_wait_ms` still limits a
    read of remote storage. It is short when up to date, for brokers that wait it out regardless.
    """
    topic = FetchRequest.FetchTopic
    asked = {want.tp: want for want in wants}
    ids = {want.tp.topic: want.topic_id for want in wants}

    def entry(tp: TopicPartition) -> Any:
        return topic.FetchPartition(
            partition=tp.partition,
            current_leader_epoch=asked[tp].leader_epoch,
            fetch_offset=asked[tp].offset,
            last_fetched_epoch=asked[tp].last_epoch,
            partition_max_bytes=options["max_partition_fetch_bytes"],
        )

    longest_ms = options["request_timeout_ms"] * 4 // 5
    request = FetchRequest(
        max_wait_ms=longest_ms if is_behind else min(longest_ms, 500),
        min_bytes=0,
        max_bytes=options["fetch_max_bytes"],
        isolation_level=READ_COMMITTED,
        topics=[
            topic(topic=name, topic_id=ids[name], partitions=[*map(entry, tps)])
            for name, tps in _by_topic(asked)
        ],
        min_version=4,
        # Asking by topic id, from version 13, cannot read a recreated topic at the old offsets.
        max_version=13 if all(ids.values()) else 12,
    )
    response = connection.ask(request)
    if response.error_code:
        raise errors.for_code(response.error_code)()
    names = {topic_id: name for name, topic_id in ids.items()}
    return _by_partition(response.responses, lambda t: t.topic or names[str(t.topic_id)])


def find_coordinator(connection: Connection, group: str) -> Address:
    response = connection.ask(FindCoordinatorRequest(key=group, max_version=2))
    _check_group(response.error_code)
    return Address(response.host, response.port)


def commit(connection: Connection, group: str, offsets: Mapping[TopicPartition, int]) -> None:
    topic = OffsetCommitRequest.OffsetCommitRequestTopic

    def entry(tp: TopicPartition) -> Any:
        return topic.OffsetCommitRequestPartition(
            partition_index=tp.partition, committed_offset=offsets[tp], committed_metadata=""
        )

    topics = [topic(name=name, partitions=[*map(entry, tps)]) for name, tps in _by_topic(offsets)]
    request = OffsetCommitRequest(group_id=group, member_id="", topics=topics, max_version=7)
    for answered in connection.ask(request).topics:
        for partition in answered.partitions:
            _check_group(partition.error_code)


def _check_group(code: int) -> None:
    error = errors.for_code(code)
    if error is errors.UnknownMemberIdError:
        raise Fault("group", "other consumers are using it")
    if code:
        raise Fault("group", error.message)


def _by_topic(tps: Iterable[TopicPartition]) -> list[tuple[str, list[TopicPartition]]]:
    """Topics come in the order of their first partitions."""
    topics: dict[str, list[TopicPartition]] = {}
    for tp in tps:
        topics.setdefault(tp.topic, []).append(tp)
    return list(topics.items())


def _by_partition(topics: Any, name: Callable[[Any], str]) -> dict[TopicPartition, Any]:
    return {TopicPartition(name(t), p.partition_index): p for t in topics for p in t.partitions}
