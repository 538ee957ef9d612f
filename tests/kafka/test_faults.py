"""The faults of docs/operations.md, through the daemon, on Apache Kafka."""

import json
import logging
import shutil
from contextlib import ExitStack

import pytest

from prmonitor.clock import wall_ms
from prmonitor.errors import Failure
from prmonitor.ingest.kafka import brokers
from prmonitor.ingest.kafka.sample import sample_topics
from tests.support.daemon import SteppedDaemon
from tests.support.kafka import Kafka
from tests.support.kafka_cluster import KafkaCluster
from tests.support.kafka_tap import MINUTE, FastClock, Tap, config, labels, monitor, predictions

LIVE = {"window": "1d", "view": "live", "threshold": 0.5}
PENDING = range(100, 120)


class Story:
    """A monitor with RecallLow firing, and 20 flagged predictions whose labels are yet to come.

    The wall clock is put past their wait during a fault. If the monitor's clock followed, they
    would turn into negatives.
    """

    def __init__(self, kafka, folder, **options):
        self.kafka, self.clock, self._folder = kafka, FastClock(), folder
        self.predictions, self.labels = kafka.topic(3), kafka.topic(1)
        bound = {"threshold": 0.5, "recall": {"min": 0.9}, "rule": "plain", "view": "live"}
        settings = monitor(self.predictions, self.labels, "10m", "negative", windows=["1d"])
        self._settings = {
            "kafka": {"brokers": kafka.brokers, "options": options},
            "monitors": {"m": settings | {"bounds": [bound]}},
        }
        self._stack = ExitStack()

    def __enter__(self):
        # Missed positives, 20 minutes apart, so that such a silence is no stopped feed.
        times = [wall_ms() - 20 * MINUTE * i for i in range(50, 0, -1)]
        self.kafka.produce(self.predictions, predictions(range(50), 0.1), timestamps=times)
        self.kafka.produce(self.labels, labels(range(50)), timestamps=times)
        self.kafka.produce(self.predictions, predictions(PENDING))
        self.start()
        self.sync()
        self.until(lambda m: "RecallLow" in m.firing())
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        self.daemon = self._stack.enter_context(
            SteppedDaemon(self._folder, self._settings, self.clock)
        )

    def stop(self):
        self._stack.close()

    def until(self, condition):
        def checked(metrics):
            # The daemon judges once a second of this clock.
            self.clock.ahead_ms += 200
            return condition(metrics)

        return self.daemon.until(checked)

    def sync(self):
        now_s = self.clock.now_ms() / 1000
        return self.until(
            lambda m: m.value("clock_timestamp_seconds") > now_s and not m.find("source_problem")
        )

    def pass_the_wait(self):
        self.clock.ahead_ms += 12 * MINUTE

    def assert_held(self, kind):
        fault_s = self.clock.now_ms() / 1000
        self.until(lambda m: m.find("source_problem", kind=kind) or self.later())
        self.pass_the_wait()
        metrics = self.until(lambda m: "MonitorLagging" in m.firing() or self.later())
        assert metrics.find("source_problem", kind=kind)
        assert metrics.value("clock_timestamp_seconds") <= fault_s + 5
        assert metrics.value("pending_predictions") == 20
        assert metrics.cells(**LIVE) == [0, 0, 50, 0]
        assert "RecallLow" in metrics.firing()

    def assert_exact(self):
        """The labels have been produced, and every event counts once."""
        self.pass_the_wait()
        metrics = self.sync()
        assert metrics.cells(**LIVE) == [20, 0, 50, 0]
        assert (
            metrics.value("events_total")
            == metrics.value("events_total", outcome="accepted")
            == 140
        )
        assert metrics.value("data_losses_total") == 0

    def assert_lost(self):
        """The labels are gone, and their absence proves nothing."""
        self.until(lambda m: "DataLost" in m.firing())
        self.pass_the_wait()
        metrics = self.until(lambda m: m.value("pending_predictions") == 0)
        assert metrics.value("accepted_predictions", fate="unlabelled") == 20
        assert metrics.cells(**LIVE) == [0, 0, 50, 0]
        assert "RecallLow" in metrics.firing()

    def later(self):
        self.clock.ahead_ms += 10_000


@pytest.fixture
def story(kafka, tmp_path):
    with Story(kafka, tmp_path) as story:
        yield story


def warnings(caplog):
    assert not [record for record in caplog.records if record.name.startswith("kafka")]
    ours = [record for record in caplog.records if record.name.startswith("prmonitor.ingest")]
    return [record.getMessage() for record in ours if record.levelno >= logging.WARNING]


def test_without_a_fault_the_same_predictions_do_become_negatives(story):
    story.pass_the_wait()
    assert story.sync().cells(**LIVE) == [0, 20, 50, 0]


def test_down_for_a_while_and_down_at_start(cluster, tmp_path, caplog):
    with Story(Kafka(cluster.brokers), tmp_path) as story:
        cluster.kill()
        story.assert_held("unreachable")
        story.stop()
        caplog.clear()
        story.start()
        story.assert_held("unreachable")
        [warning] = warnings(caplog)
        assert f"cannot connect to Kafka at {cluster.brokers}" in warning
        cluster.start()
        story.kafka.produce(story.labels, labels(PENDING))
        story.assert_exact()


def test_a_broker_that_stops_answering(cluster, tmp_path):
    kafka = Kafka(cluster.brokers)
    with (
        Story(kafka, tmp_path / "story", request_timeout_ms=1000) as story,
        Story(kafka, tmp_path / "patient", request_timeout_ms=300_000) as patient,
    ):
        cluster.freeze()
        try:
            # Its requests are still out, and it steps, serves and stops all the same.
            patient.pass_the_wait()
            metrics = patient.until(lambda m: "MonitorLagging" in m.firing() or patient.later())
            assert not metrics.find("source_problem")
            assert metrics.value("pending_predictions") == 20
            patient.stop()
            story.assert_held("unreachable")
        finally:
            cluster.thaw()
        story.kafka.produce(story.labels, labels(PENDING))
        story.assert_exact()


def test_a_leader_advertises_an_address_that_cannot_be_reached(cluster):
    topic = Kafka(cluster.brokers).topic()
    settings = config(cluster.address("ASTRAY"), {"m": monitor(topic, topic)})
    advertised = cluster.advertised["ASTRAY"]
    with Tap(settings) as tap:
        assert advertised in tap.problem().detail
    assert tap["m"].watermark_ms < wall_ms() - 60 * MINUTE
    with pytest.raises(Failure, match=f"{advertised}.* a leader of {topic} advertises"):
        sample_topics(settings.kafka, FastClock(), [topic])


def test_a_truncated_log(cluster, tmp_path, caplog):
    """One log stays shorter than our offset. The other grows past it again before we look."""
    kafka = Kafka(cluster.brokers)
    with Story(kafka, tmp_path / "short") as short, Story(kafka, tmp_path / "regrown") as regrown:
        stories = short, regrown
        logs = [cluster.folder / "data-1" / f"{story.labels}-0" for story in stories]
        for story, log in zip(stories, logs, strict=True):
            shutil.copy(log / f"{0:020}.log", tmp_path / log.name)
            kafka.produce(story.labels, labels(range(900, 910)))
            story.sync()
        cluster.kill()
        for log in logs:
            shutil.copy(tmp_path / log.name, log / f"{0:020}.log")
        cluster.start_as_new_leader(short.labels, regrown.labels)
        kafka.produce(regrown.labels, labels(range(910, 940)))
        for story in stories:
            story.assert_lost()
        assert regrown.sync().value("events_total", stream="labels", outcome="accepted") == 90
    assert sum("the log was truncated" in warning for warning in warnings(caplog)) == 2


def test_leaders_move(kafka, tmp_path):
    with KafkaCluster(tmp_path / "kafka", 3) as cluster:
        kafka = Kafka(cluster.brokers)
        with Story(kafka, tmp_path / "daemon") as story:

            def leader():
                return kafka.admin.list_topics(timeout=30).topics[story.labels].partitions[0].leader

            first = leader()
            kafka.produce(story.labels, labels(PENDING[:7]))
            story.sync()
            kafka.produce(story.labels, labels(PENDING[7:14]))
            cluster.kill(first)
            story.until(lambda _: leader() not in (first, -1))
            kafka.produce(story.labels, labels(PENDING[14:]))
            story.assert_exact()


def test_partitions_are_added(story):
    story.kafka.add_partitions(story.labels, 3)
    # Dated before the clock, which a search by time would skip.
    story.kafka.produce(story.labels, labels(PENDING), timestamps=[wall_ms() - MINUTE] * 20)
    story.assert_exact()


@pytest.mark.parametrize(("minutes", "fate"), [(2, "assumed_negative"), (12, "unlabelled")])
def test_a_label_topic_is_created_after_the_start(kafka, tmp_path, monkeypatch, minutes, fate):
    """Only predictions whose whole wait has passed by then had no chance of a label."""
    story = Story(kafka, tmp_path)
    kafka.delete_topic(story.labels)
    kafka.produce(story.predictions, predictions(PENDING))
    refreshes, describe = [], brokers.describe
    monkeypatch.setattr(
        brokers, "describe", lambda *a, **k: refreshes.append(1) or describe(*a, **k)
    )
    story.start()
    with ExitStack() as stack:
        stack.callback(story.stop)
        story.until(lambda m: m.find("source_problem", kind="topic_missing"))
        story.clock.ahead_ms += minutes * MINUTE
        refreshes.clear()
        story.until(lambda _: len(refreshes) > 3)
        kafka.topic(name=story.labels)
        kafka.produce(story.labels, labels([999]), timestamps=[story.clock.now_ms()])
        story.sync()
        story.pass_the_wait()
        metrics = story.sync()
    assert metrics.value("accepted_predictions", fate=fate) == 20
    assert metrics.value("data_losses_total") == 0


def test_a_topic_is_deleted_and_created_again(story, caplog):
    story.kafka.produce(story.labels, labels(PENDING))
    story.kafka.delete_topic(story.labels)
    story.stop()
    story.start()
    story.assert_held("topic_missing")
    story.kafka.topic(2, name=story.labels)
    story.assert_lost()
    assert f"topic {story.labels} does not exist" in warnings(caplog)[0]


def test_a_topic_is_recreated_unseen_and_grows_past_the_old_offset(story):
    story.kafka.delete_topic(story.labels)
    story.kafka.topic(name=story.labels)
    story.kafka.produce(story.labels, labels(range(1000, 1080)))
    story.assert_lost()
    assert story.sync().value("events_total", stream="labels") == 130


def test_offsets_expire(story, caplog):
    story.stop()
    story.kafka.produce(story.labels, labels([*PENDING, 999]))
    story.kafka.delete_records(story.labels, 70)
    story.start()
    story.assert_lost()
    assert story.sync().value("events_total", stream="labels") == 51
    [warning] = warnings(caplog)
    assert "partition 0: records were deleted before they were read" in warning


def test_a_long_open_transaction(story):
    producer = story.kafka.producer(transactional_id=story.kafka.name())
    producer.init_transactions()
    producer.begin_transaction()
    for label in labels(PENDING):
        producer.produce(story.labels, json.dumps(label))
    producer.flush()
    story.assert_held("open_transaction")
    producer.commit_transaction()
    story.assert_exact()


def test_a_damaged_batch(cluster, tmp_path):
    with Story(Kafka(cluster.brokers), tmp_path) as story:
        story.stop()
        story.kafka.produce(story.labels, labels(PENDING), linger_ms=500)
        with open(cluster.folder / "data-1" / f"{story.labels}-0" / f"{0:020}.log", "r+b") as log:
            log.seek(-5, 2)
            log.write(b"#")
        story.start()
        story.assert_lost()
        assert story.sync().value("events_total", reason="corrupt_batch") == 20
