"""These also run on the mock broker, where Apache Kafka cannot be had."""

from contextlib import closing

import pytest
from kafka import TopicPartition

from prmonitor.clock import wall_ms
from prmonitor.config.schema import KafkaConfig
from prmonitor.ingest.decode.topic import all_headers
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.deadline import find_topics
from prmonitor.ingest.kafka.reader import Reader
from tests.support.kafka import MockKafka, eventually
from tests.support.kafka_relay import Relay
from tests.support.kafka_tap import FastClock, Tap, config, labels, monitor, predictions


@pytest.fixture(params=["best", "mock"])
def broker(request, any_kafka):
    return any_kafka if request.param == "best" else MockKafka()


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_records_arrive_as_they_were_produced(broker, codec):
    topic = broker.topic()
    sent = [(1000 + i, b"k%d" % i, None if i % 7 == 0 else b"value %d" % i) for i in range(300)]
    times, keys, values = zip(*sent, strict=True)
    headers = [{"n": str(i)} for i in range(300)]
    columns = {"keys": keys, "timestamps": times, "headers": headers}
    broker.produce(topic, values, **columns, partition=0, compression_type=codec, linger_ms=20)
    found, started_ms = [], wall_ms()

    def read():
        for one in reader.read(0.1).reads:
            m = one.messages
            for i in range(len(m)):
                key = m.data[m.key_start[i] :][: m.key_length[i]].tobytes()
                value = m.data[m.value_start[i] :][: m.value_length[i]].tobytes()
                found.append((m.timestamp[i], key, value if m.value_length[i] >= 0 else None))
                assert all_headers(m.data, int(m.headers_start[i])) == headers[m.offset[i]]
        return cursor.watermark_ms >= started_ms

    with closing(Reader(KafkaConfig(brokers=broker.brokers), FastClock())) as reader:
        reader.watch([topic])
        cursor = Cursor("test", TopicPartition(topic, 0), find_topics(reader)[topic].id, 13, 0)
        reader.add(cursor)
        eventually(read)
    assert found == sent[13:]


@pytest.mark.parametrize("options", [{}, {"api_version": "2.3"}])
def test_a_restart_resumes_exactly(broker, options):
    topics = broker.topic(4), broker.topic(4)
    settings = config(broker.brokers, {"m": monitor(*topics)}, options=options)
    with Tap(settings) as first:
        first.sync()
        broker.produce(topics[0], predictions(range(100)))
        first.sync()
    broker.produce(topics[0], predictions(range(100, 150)))
    broker.produce(topics[1], labels(range(70)))
    with Tap(settings, after=first) as second:
        second.sync()
        assert second["m"].counts() == (150, 70)
        assert second.source.status().lag == {"m": dict.fromkeys(topics, 0)}


def test_brokers_are_reached_through_a_proxy(any_kafka):
    topics = any_kafka.topic(), any_kafka.topic()
    with Relay(any_kafka.brokers) as proxy:
        settings = config(any_kafka.brokers, {"m": monitor(*topics)}, options=proxy.options)
        with Tap(settings) as tap:
            tap.sync()
            any_kafka.produce(topics[0], predictions(range(10)))
            tap.sync()
    assert (tap["m"].counts(), proxy.targets) == ((10, 0), {any_kafka.brokers})
