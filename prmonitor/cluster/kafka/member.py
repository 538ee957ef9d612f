"""A replica in the consumer group, and its transactions. All of it may block on Kafka.

A turn is one commit followed by a look at the group, and turns never overlap. So a rebalance
waits for the commit in progress, and only a replica that the group has given up on is refused.

Three places reach into private parts of kafka-python's clients, so its version is pinned.
"""

import contextlib
import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.structs import OffsetAndMetadata, TopicPartition

from prmonitor.clock import Clock
from prmonitor.cluster.kafka.assignor import ShardAssignor
from prmonitor.cluster.kafka.records import InternalRecord
from prmonitor.cluster.kafka.topics import InternalTopics

log = logging.getLogger(__name__)

SESSION_MS = 10_000
"""A replica that is silent for this long loses its shards."""
TRANSACTION_MS = 60_000
TRIM_EVERY_S = 60.0
_CLOSE_S = 3.0


@dataclass(frozen=True, eq=False)
class Generation:
    """From a rebalance or a failed commit to the next."""

    number: int
    """The group's. After a failed commit it may be the same again."""
    shards: tuple[int, ...]
    ends: Mapping[TopicPartition, int]
    """Whatever earlier owners have committed, or still can, lies before these offsets."""
    is_outvoted: bool
    outvoted: int


@dataclass(frozen=True)
class Commit:
    records: Sequence[InternalRecord]
    offsets: Mapping[int, int]
    """In the shuffle, by shard."""


def open_producer(topics: InternalTopics, shard: int) -> Any:
    """It ends any transaction left open under the same id, and fences whoever began it."""
    producer = topics.client(
        KafkaProducer,
        transactional_id=topics.transactional_id(shard),
        transaction_timeout_ms=TRANSACTION_MS,
        delivery_timeout_ms=TRANSACTION_MS,
        # Batches stay under the topics' limit, since a larger value gets one to itself.
        batch_size=256 << 10,
        max_request_size=8 << 20,
        linger_ms=1000,
        retry_backoff_ms=20,
    )
    _survive_dead_coordinators(producer)
    try:
        producer.init_transactions()
    except BaseException:
        _abandon(producer)
        raise
    return producer


def write(producer: Any, records: Sequence[InternalRecord]) -> None:
    """Begin a transaction, and return once the brokers have all of these."""
    producer.begin_transaction()
    sent = [producer.send(r.topic, r.value, r.key.encode(), partition=r.partition) for r in records]
    producer.flush()
    for future in sent:
        future.get()


class GroupMember:
    def __init__(self, topics: InternalTopics, counting: str, clock: Clock) -> None:
        self._topics, self._clock = topics, clock
        self._assignor = ShardAssignor(topics.shuffle, topics.shards, counting)
        self._consumer: Any = None
        self._producer: Any = None
        self._group: Any = None
        self._turn: Future[Generation] | None = None
        self._trim_at = self._clock.timer_s() + TRIM_EVERY_S
        self._is_closed = False

    def turn(
        self, current: Generation | None, commit: Commit | None, writers: Collection[int]
    ) -> Future[Generation]:
        """The result is `current` if that still holds, and without one, a new generation.

        `writers` are the shards whose transactional ids were last in use.
        """
        future = self._turn = Future[Generation]()

        def run() -> None:
            try:
                if commit:
                    self._commit(commit)
                self._join()
                holds = current and current.number == self._assignor.claim.generation
                future.set_result(current if current and holds else self._begin(writers))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, name="group", daemon=True).start()
        return future

    def close(self) -> None:
        """Leave the group, so that others need not wait for the session to end."""

        def run() -> None:
            if self._producer:
                _abandon(self._producer)
            if self._consumer:
                with contextlib.suppress(errors.KafkaError):
                    self._consumer.close(autocommit=False, timeout_ms=2000)

        self._is_closed = True
        if self._turn:
            wait([self._turn], _CLOSE_S)
        closer = threading.Thread(target=run, name="group", daemon=True)
        closer.start()
        closer.join(_CLOSE_S)

    def _commit(self, commit: Commit) -> None:
        # The group checks our generation only after the records are in the log. A successor that
        # reads to the ends it finds therefore waits for, and sees, any commit that passed.
        write(self._producer, commit.records)
        offsets = {TopicPartition(self._topics.shuffle, s): o for s, o in commit.offsets.items()}
        consumed = {tp: OffsetAndMetadata(offset, "", -1) for tp, offset in offsets.items()}
        self._producer.send_offsets_to_transaction(consumed, self._group)
        self._producer.commit_transaction()
        if self._clock.timer_s() >= self._trim_at:
            self._trim_at = self._clock.timer_s() + TRIM_EVERY_S
            threading.Thread(target=self._trim, args=[offsets], name="trim", daemon=True).start()

    def _trim(self, offsets: Mapping[Any, int]) -> None:
        try:
            with contextlib.closing(self._topics.client(KafkaAdminClient)) as admin:
                admin.delete_records(offsets)
        except errors.KafkaError as error:
            log.warning("Topic %s cannot be trimmed, and grows: %s", self._topics.shuffle, error)

    def _join(self) -> None:
        if self._consumer is None:
            self._consumer = self._topics.client(
                KafkaConsumer,
                group_id=self._topics.group,
                enable_auto_commit=False,
                partition_assignment_strategy=[self._assignor],
                session_timeout_ms=SESSION_MS,
                heartbeat_interval_ms=1000,
                max_poll_interval_ms=TRANSACTION_MS + SESSION_MS,
            )
            self._consumer.subscribe([self._topics.shuffle])
        while not self._is_closed:
            # This returns at once, or after a rebalance. The public `poll` would fetch too, and
            # discards a join that ends between two of its calls.
            self._consumer._coordinator.poll()
            self._group = self._consumer.group_metadata()
            if self._group.generation_id == self._assignor.claim.generation:
                return
        raise errors.Cancelled

    def _begin(self, writers: Collection[int]) -> Generation:
        topics, assignor = self._topics, self._assignor
        shards, ends = assignor.claim.shards, {}
        if self._producer:
            _abandon(self._producer)
            self._producer = None
        if shards:
            # A transaction that a dead owner left open would block every reader until its timeout.
            for shard in set(shards[1:]).intersection(writers):
                _abandon(open_producer(topics, shard))
            self._producer = open_producer(topics, shards[0])
            state = [TopicPartition(topics.state, shard) for shard in shards]
            ends = self._consumer.end_offsets([TopicPartition(topics.results, 0), *state])
        number = self._group.generation_id
        return Generation(number, shards, ends, assignor.is_outvoted, assignor.outvoted)


def _survive_dead_coordinators(producer: Any) -> None:
    """The sender retries a request when `await_ready` returns False, but drops it when that
    raises, as it does for a dead broker. The transaction would then wait for ever."""
    client = producer._sender._client
    stock = client.await_ready

    def await_ready(node_id: Any, timeout_ms: int) -> bool:
        try:
            return bool(stock(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            client.poll(timeout_ms=producer.config["retry_backoff_ms"])
            return False

    client.await_ready = await_ready


def _abandon(producer: Any) -> None:
    """`close` flushes first, and leaves the producer running if that fails."""
    producer._unregister_cleanup()
    producer._sender.force_close()
    producer._closed = True
