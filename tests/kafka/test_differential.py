"""Our reader beside librdkafka's, while several producers write, commit and abort.

PRMONITOR_DIFFERENTIAL_S=300 makes it the long run, and PRMONITOR_DIFFERENTIAL_SEED varies it.
"""

import os
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import confluent_kafka
from kafka import TopicPartition

from prmonitor.config.schema import KafkaConfig
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.deadline import find_topics
from prmonitor.ingest.kafka.reader import Reader
from tests.support.kafka import eventually
from tests.support.kafka_tap import FastClock

SECONDS = float(os.environ.get("PRMONITOR_DIFFERENTIAL_S", 3))
SEED = int(os.environ.get("PRMONITOR_DIFFERENTIAL_SEED", 1))
PARTITIONS = 3
PRODUCERS = [("none", False), ("lz4", False), ("zstd", True), ("snappy", True), ("gzip", True)]
"""The codec of each, and whether it uses transactions."""


def write(kafka, topic, codec, is_transactional):
    """Return the numbers of records that were kept and aborted."""
    rng = random.Random(f"{SEED} {codec}")
    settings = {"transactional_id": kafka.name()} if is_transactional else {}
    producer = kafka.producer(compression_type=codec, linger_ms=0, retry_backoff_ms=5, **settings)
    producer.list_topics(topic, timeout=30)
    if is_transactional:
        producer.init_transactions()
    counts, deadline, turn = [0, 0], time.monotonic() + SECONDS, 0
    while time.monotonic() < deadline or turn < 3:
        if is_transactional:
            producer.begin_transaction()
        count = 0
        for _ in range(rng.randint(1, 3)):
            for _ in range(rng.choice([1, 3, 40])):
                value, key = (rng.choice([None, rng.randbytes(rng.randrange(n))]) for n in (300, 9))
                producer.produce(topic, value, key, partition=rng.randrange(PARTITIONS))
                count += 1
            assert producer.flush(60) == 0
        aborts = is_transactional and (turn == 1 or rng.random() < 0.3)
        if is_transactional:
            (producer.abort_transaction if aborts else producer.commit_transaction)()
        counts[aborts] += count
        turn += 1
    return counts


class Ours:
    def __init__(self, kafka, topic, **options):
        self.records = defaultdict(list)
        self.reader = Reader(KafkaConfig(brokers=kafka.brokers, options=options), FastClock())
        self.reader.watch([topic])
        topic_id = find_topics(self.reader)[topic].id
        self.cursors = [
            Cursor("test", TopicPartition(topic, i), topic_id, 0, 0) for i in range(PARTITIONS)
        ]
        for cursor in self.cursors:
            self.reader.add(cursor)

    def poll(self):
        done = self.reader.read(0.02)
        assert not done.gaps
        for read in done.reads:
            assert not any(step.damage for step in read.moves)
            m = read.messages
            for i in range(len(m)):
                key, value = (
                    None if length[i] < 0 else m.data[start[i] :][: length[i]].tobytes()
                    for start, length in [
                        (m.key_start, m.key_length),
                        (m.value_start, m.value_length),
                    ]
                )
                row = int(m.offset[i]), int(m.timestamp[i]), hash((key, value))
                self.records[int(m.partition[i])].append(row)

    def close(self):
        self.reader.close()


class Theirs:
    def __init__(self, kafka, topic):
        self.records = defaultdict(list)
        settings = {"isolation.level": "read_committed", "enable.auto.commit": False}
        settings |= {"bootstrap.servers": kafka.brokers, "group.id": kafka.name()}
        self.consumer = confluent_kafka.Consumer(settings | {"check.crcs": True})
        self.consumer.assign(
            [confluent_kafka.TopicPartition(topic, i, 0) for i in range(PARTITIONS)]
        )

    def poll(self):
        for m in self.consumer.consume(10_000, 0):
            assert not m.error()
            row = m.offset(), m.timestamp()[1], hash((m.key(), m.value()))
            self.records[m.partition()].append(row)

    def close(self):
        self.consumer.close()


def test_the_same_records_as_librdkafka_under_live_transactions(kafka):
    topic = kafka.topic(PARTITIONS)
    with (
        closing(Theirs(kafka, topic)) as theirs,
        closing(Ours(kafka, topic)) as whole,
        closing(Ours(kafka, topic, max_partition_fetch_bytes=5000)) as piecemeal,
        ThreadPoolExecutor(len(PRODUCERS)) as pool,
    ):

        def poll():
            for consumer in (theirs, whole, piecemeal):
                consumer.poll()

        def is_finished():
            poll()
            watermark_ms = min(cursor.watermark_ms for cursor in whole.cursors + piecemeal.cursors)
            counts = (sum(map(len, c.records.values())) for c in (theirs, whole, piecemeal))
            return watermark_ms > written_ms and min(counts) >= kept

        writers = [pool.submit(write, kafka, topic, *producer) for producer in PRODUCERS]
        while not all(writer.done() for writer in writers):
            poll()
        kept, aborted = map(sum, zip(*(writer.result() for writer in writers), strict=True))
        written_ms = whole.reader.clock.now_ms()
        eventually(is_finished, 60 + SECONDS)
    print(f"{kept:,} records kept and {aborted:,} aborted")
    assert aborted > 0 and sum(map(len, theirs.records.values())) == kept
    assert whole.records == theirs.records
    assert piecemeal.records == theirs.records
