"""A source that reads only the partitions that are assigned to it."""

from contextlib import closing

from prmonitor.clock import Clock, wall_ms
from prmonitor.config.load import config_from
from prmonitor.ingest.kafka.source import KafkaSource
from tests.support.kafka import eventually


def test_with_no_partition_it_keeps_time_and_misses_none_that_is_added(kafka):
    topic = kafka.topic(2)
    labels = {"topic": kafka.topic(1), "wait": "1m", "missing": "unknown"}
    monitor = {"predictions": {"topic": topic}, "labels": labels, "thresholds": [0.5]}
    config = config_from({"kafka": {"brokers": kafka.brokers}, "monitors": {"m": monitor}})
    kafka.produce(topic, [{"id": i, "score": 0.9} for i in range(10)])
    source = KafkaSource(config, {}, {}, Clock(speed=4), lambda place: place == (topic, 2))

    def read_until_now():
        now_ms, sizes = wall_ms(), []

        def has_passed():
            batch = source.poll(0.1)["m"]
            sizes.append(batch.size)
            return batch.watermark_ms > now_ms

        eventually(has_passed)
        return sum(sizes)

    with closing(source):
        assert not source.status().caught_up
        assert read_until_now() == 0
        assert source.status().caught_up == {"m"}
        assert source.status().lag["m"] == {topic: 0, labels["topic"]: 0}
        kafka.add_partitions(topic, 4)
        kafka.produce(topic, [{"id": i, "score": 0.9} for i in range(10, 22)])
        assert read_until_now() == 3
        partitions = source.positions()["m"][topic]["partitions"]
        assert [own and own["offset"] for own in partitions] == [None, None, 3, None]
