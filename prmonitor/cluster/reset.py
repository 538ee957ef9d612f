"""Deleting one monitor's state from a cluster's topics."""

from collections.abc import Iterator
from contextlib import closing

from kafka import KafkaAdminClient, TopicPartition, errors

from prmonitor.clock import Clock
from prmonitor.cluster.kafka import records
from prmonitor.cluster.kafka.member import open_producer, write
from prmonitor.cluster.kafka.records import CommitMarker, InternalRecord, ItemWriter, dumps
from prmonitor.cluster.kafka.topics import InternalTopics
from prmonitor.cluster.shards.table import GlobalTable
from prmonitor.config.schema import Config
from prmonitor.errors import Failure, InputError
from prmonitor.ingest.kafka.deadline import RetryDeadline, find_topics
from prmonitor.ingest.kafka.reader import TICK_S, Reader


def reset_monitor(config: Config, monitor: str, clock: Clock) -> None:
    assert config.cluster
    topics = InternalTopics(config.kafka, config.cluster)
    try:
        with closing(Reader(config.kafka, clock)) as reader:
            reader.watch(topics.names)
            find_topics(reader)
            topics.prepare(reader)
            _require_stopped(topics)
            # This also ends a transaction that the last replica may have left open.
            with closing(open_producer(topics, 0)) as producer:
                changes = list(_deletions(topics, reader, monitor))
                _require_stopped(topics)
                write(producer, changes)
                producer.commit_transaction()
    except errors.KafkaError as error:
        raise Failure(f"Monitor {monitor} was not reset: {error}") from None


def _require_stopped(topics: InternalTopics) -> None:
    with closing(topics.client(KafkaAdminClient)) as admin:
        members = admin.describe_groups([topics.group])[topics.group]["members"]
    if members:
        raise InputError(
            f"Cluster {topics.group} has {len(members)} replica(s) running. Stop them first."
        )


def _deletions(topics: InternalTopics, reader: Reader, monitor: str) -> Iterator[InternalRecord]:
    table, shards = GlobalTable(topics, reader), range(topics.shards)
    table.load()
    offsets = [table.markers.get(shard, CommitMarker()).offset for shard in shards]
    starts = {TopicPartition(topics.state, shard): 0 for shard in shards}
    starts |= {TopicPartition(topics.shuffle, shard): offsets[shard] for shard in shards}
    cursors = [records.follow(reader, tp, offset) for tp, offset in starts.items()]
    open_cursors, deadline = [table.cursor, *filter(None, cursors)], RetryDeadline(reader.clock)
    rows: dict[str, InternalRecord] = {}
    # Up to the very ends, past any transaction that is yet to time out.
    while any(reader.lag(cursor) != 0 for cursor in open_cursors):
        for record in records.records_of(reader.read(TICK_S)):
            if record.topic == topics.results:
                table.receive(record)
            elif record.topic == topics.state and records.parse_key(record.key)[1] == monitor:
                rows[record.key] = record._replace(value=None)
        deadline.check([p for c in open_cursors for p in reader.problems(c.tp.topic, [c])])
    known = {n for shard in table.stored for n, own in shard.items() if records.ASSIGNMENT in own}
    if monitor not in known and not rows:
        raise InputError(
            f"Cluster {topics.group} has no state for monitor {monitor!r}. "
            f"It has: {', '.join(sorted(known)) or 'none'}."
        )
    yield from rows.values()
    ends = {cursor.tp: cursor.offset for cursor in open_cursors}
    for shard in shards:
        for name in table.stored[shard][monitor]:
            yield InternalRecord(topics.results, 0, f"{shard}/{monitor}/{name}", None)
        # Batches that are still in the shuffle belong to the old state.
        end = dumps(ends[TopicPartition(topics.shuffle, shard)])
        yield from ItemWriter(topics, shard, {}).records(monitor, records.RESET, end)
        yield CommitMarker(offsets[shard]).record(topics, shard)
