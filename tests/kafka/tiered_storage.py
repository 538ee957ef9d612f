"""Records that only remote storage holds. `python -m tests.kafka.brokers` runs this."""

import json

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from prmonitor.clock import wall_ms
from tests.support.kafka import Kafka, eventually
from tests.support.kafka_cluster import KafkaCluster
from tests.support.kafka_tap import MINUTE, Tap, config, monitor, predictions

REMOTE = {"remote.storage.enable": "true", "local.retention.ms": "1", "segment.bytes": "100000"}
COUNT, PARTITIONS = 20_000, 3


@pytest.fixture
def own(tmp_path):
    with KafkaCluster(tmp_path) as cluster:
        yield cluster


def test_remote_segments_are_searched_by_time_and_read(own):
    kafka = Kafka(own.brokers)
    topics = [kafka.topic(PARTITIONS, config=REMOTE) for _ in range(2)]
    # The first quarter is older than a first start reads back.
    times = [wall_ms() - (300 if i < COUNT // 4 else 5) * MINUTE for i in range(COUNT)]
    kafka.produce(topics[0], predictions(range(COUNT)), timestamps=times, batch_size=10_000)
    producer = kafka.producer(transactional_id=kafka.name(), batch_size=10_000)
    producer.init_transactions()
    for turn in range(20):
        producer.begin_transaction()
        for i in range(1000 * turn, 1000 * turn + 1000):
            value = json.dumps({"id": i, "label": 1})
            producer.produce(topics[1], value, partition=i % PARTITIONS, timestamp=times[-1])
        producer.flush()
        (producer.commit_transaction if turn % 2 else producer.abort_transaction)()

    first_segments = [
        own.folder / "data-1" / f"{topic}-{index}" / f"{0:020}.log"
        for topic in topics
        for index in range(PARTITIONS)
    ]
    eventually(lambda: not any(path.exists() for path in first_segments), 180)
    starts = kafka.admin.list_offsets({TopicPartition(t, 0): OffsetSpec.earliest() for t in topics})
    assert [start.result().offset for start in starts.values()] == [0, 0]

    with Tap(config(kafka.brokers, {"m": monitor(*topics)})) as tap:
        tap.sync()
    assert tap["m"].counts() == (COUNT * 3 // 4, 10_000)
    assert (tap["m"].dropped, tap["m"].losses) == ({}, [])
