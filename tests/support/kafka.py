"""Topics and producers for tests. Run as a module, it serves Kafka on 127.0.0.1:9092."""

import contextlib
import functools
import json
import signal
import sys
import tempfile
import time
import uuid

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support.kafka_cluster import KafkaCluster, KafkaUnavailable


def eventually(condition, timeout_s=60):
    """Poll until the condition returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def _encode(value):
    return value if value is None or isinstance(value, bytes | str) else json.dumps(value)


class Kafka:
    """A running Kafka, as its users see it."""

    def __init__(self, brokers):
        self.brokers = brokers
        self._client = {"bootstrap.servers": brokers, "reconnect.backoff.max.ms": 200}
        self._client["log_level"] = 0

    @functools.cached_property
    def admin(self):
        return AdminClient(self._client)

    def name(self):
        """A topic name that nothing has used."""
        return f"test-{uuid.uuid4().hex[:12]}"

    def topic(self, partitions=1, *, name=None, config=None):
        """Create a topic, wait until it can be read, and return its name."""
        name = name or self.name()
        wanted = [NewTopic(name, partitions, config=config or {})]
        # With ZooKeeper, this fails for a moment after a deletion or a lost session.
        eventually(lambda: not self.admin.create_topics(wanted)[name].exception())
        eventually(lambda: self._serves(name, partitions))
        return name

    def add_partitions(self, topic, total):
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        eventually(lambda: self._serves(topic, total))

    def delete_topic(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.admin.list_topics(timeout=30).topics)

    def delete_records(self, topic, before_offset, partition=0):
        """As retention would."""
        place = TopicPartition(topic, partition, before_offset)
        for future in self.admin.delete_records([place]).values():
            future.result()

    def producer(self, **settings):
        """A librdkafka producer. Write `compression_type` for `compression.type`."""
        named = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer(self._client | {"enable.idempotence": True} | named)

    def produce(
        self, topic, values, *, keys=None, headers=None, timestamps=None, partition=None, **settings
    ):
        """Send the values, as JSON unless bytes, text or None, and wait until Kafka has them.

        `keys`, `headers` and `timestamps` (ms) have one entry per value. Without keys or a
        `partition`, values go to the partitions in turn.
        """
        producer = self.producer(**settings)
        count = eventually(
            lambda: len(producer.list_topics(topic, timeout=30).topics[topic].partitions)
        )
        errors = []
        for i, value in enumerate(values):
            columns = {"key": keys, "headers": headers, "timestamp": timestamps}
            record = {name: column[i] for name, column in columns.items() if column is not None}
            record["key"] = _encode(record.get("key"))
            if partition is not None or keys is None:
                record["partition"] = i % count if partition is None else partition
            if len(producer) > 50_000:
                producer.flush(60)
            producer.produce(
                topic, _encode(value), on_delivery=lambda error, _: errors.append(error), **record
            )
        assert producer.flush(60) == 0 and not any(errors), next(filter(None, errors), "timed out")

    def _serves(self, topic, partitions):
        known = self.admin.list_topics(timeout=30).topics.get(topic)
        if not known or len(known.partitions) < partitions:
            return False
        ends = {TopicPartition(topic, index): OffsetSpec.latest() for index in range(partitions)}
        with contextlib.suppress(KafkaException):
            return all(future.result() for future in self.admin.list_offsets(ends).values())
        return False


class MockKafka(Kafka):
    """librdkafka's mock broker: four partitions a topic, no transactions, no seeking by time."""

    def __init__(self):
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        [broker] = self._owner.list_topics(timeout=30).brokers.values()
        super().__init__(f"{broker.host}:{broker.port}")

    def topic(self, partitions=4, *, name=None, config=None):
        name = name or self.name()
        self._owner.list_topics(name, timeout=30)
        return name


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = {"auto.create.topics.enable": "true", "num.partitions": 3}
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            KafkaCluster(folder, port=9092, settings=settings, jvm=["-Xmx1g"]) as cluster,
        ):
            print(
                f"Kafka is on {cluster.brokers}. Ctrl-C stops it and deletes its data.", flush=True
            )
            signal.pause()
    except (KafkaUnavailable, RuntimeError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
