"""Replicas against a single daemon, on three brokers, through faults.

PRMONITOR_CHAOS_ROUNDS=30 adds that many rounds of faults in a seeded order.
"""

import os
import random
import signal
import time
from contextlib import ExitStack

import pytest

from tests.export import programs
from tests.support.daemon import DaemonProcess
from tests.support.kafka import Kafka, eventually
from tests.support.kafka_cluster import KafkaCluster, KafkaUnavailable, free_ports
from tests.support.replicas import Replicas, Traffic, counted, shards_of

ROUNDS = int(os.environ.get("PRMONITOR_CHAOS_ROUNDS", 0))
WAIT_S = 30
BUCKET_S = 120
"""Of the window that is compared."""
BOUND = {"name": "b", "threshold": 0.5, "window": "1m", "recall": {"min": 0.8}}


class Scene(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.rng, self.expected = folder, random.Random(7), []

    def open(self):
        try:
            self.brokers = self.enter_context(KafkaCluster(self.folder / "kafka", 3))
        except KafkaUnavailable as error:
            pytest.skip(str(error))
        kafka = Kafka(self.brokers.brokers)
        topics = kafka.topic(5), kafka.topic(3)
        monitor = {
            "predictions": {"topic": topics[0]},
            "labels": {"topic": topics[1], "wait": f"{WAIT_S}s", "missing": "unknown"},
            "thresholds": [0.3, 0.5],
            "windows": ["1m", "2h"],
            "segments": ["country"],
            "bounds": [BOUND | {"severity": "critical"}],
        }
        settings = {"kafka": {"brokers": kafka.brokers}, "monitors": {"m": monitor}}
        self.pager, slack = (self.enter_context(programs.Webhook()) for _ in range(2))
        routing = programs.routing(self.folder, self.pager, slack)
        url = self.enter_context(programs.alertmanager(routing, *free_ports(1)))
        self.slack, self.traffic = slack, Traffic(kafka, *topics)
        self.single = self.push(DaemonProcess(self.folder / "single", settings)).start(wait=False)
        shared = {"cluster": {"name": "chaos", "shards": 6}, "alertmanagers": [url]}
        self.replicas = self.enter_context(Replicas(self.folder, settings | shared))
        self.replicas.start()
        self.single.wait_until_ready()

    def round(self, *faults, turn=False):
        """With `turn`, an incident begins or ends just as the faults strike."""
        began = time.monotonic()
        with self.traffic:
            if turn:
                self.traffic.is_drifted ^= True
                self.expected.append("firing" if self.traffic.is_drifted else "resolved")
            for fault in faults:
                fault()
            self.replicas.wait_until_shared()
            firing = {"RecallLow"} if self.traffic.is_drifted else set()
            for replica in self.replicas.running:
                replica.until(lambda metrics: metrics.firing() == firing, 180)
        self.compare(view="live")
        names = " and ".join(fault.__name__ for fault in faults)
        print(f"{names}: {len(self.replicas.running)} left, {time.monotonic() - began:.0f} s")

    def compare(self, **labels):
        labels["window"] = "2h"
        last_bucket_s = time.time() // BUCKET_S * BUCKET_S

        def has_all(metrics):
            """A window ends with the watermark's bucket, and after a restart that lags."""
            if (metrics.value("events_total") or 0) < self.traffic.sent:
                return False
            return metrics.value("clock_timestamp_seconds") >= last_bucket_s

        expected = self.single.until(has_all, 180)
        assert expected.cells(window="2h", view="live", threshold=0.5) == self.traffic.cells()
        for replica in self.replicas.running:
            found = replica.until(has_all, 180)
            assert found.value("events_total") == self.traffic.sent
            assert counted(found, **labels) == counted(expected, **labels)
        eventually(lambda: len(self.pager.posts) >= len(self.expected))
        alerts = [alert for post in self.pager.posts for alert in post["alerts"]]
        told = [(a["labels"]["alertname"], a["labels"].get("update"), a["status"]) for a in alerts]
        assert told == [("RecallLow", None, status) for status in self.expected]
        assert not self.slack.posts

    def victim(self):
        """Half of the time, the one that decides the alerts."""
        running = self.replicas.running
        deciders = [replica for replica in running if 0 in shards_of(replica)]
        return self.rng.choice(deciders if deciders and self.rng.random() < 0.5 else running)

    def grow(self):
        self.replicas.start()

    def shrink(self):
        self.replicas.stop(self.victim())

    def kill(self):
        self.replicas.kill(self.victim())

    def pause(self):
        """It wakes, and tries to commit, once the others have counted on with its shards."""
        self.replicas.running.remove(paused := self.victim())
        paused.process.send_signal(signal.SIGSTOP)
        self.replicas.wait_until_shared()
        now_s = time.time()
        self.replicas.running[0].until(lambda m: m.value("clock_timestamp_seconds") > now_s, 180)
        before = paused.log.count("Holding shards")
        paused.process.send_signal(signal.SIGCONT)
        eventually(lambda: paused.log.count("Holding shards") > before, 180)
        self.replicas.running.append(paused)

    def restart_all(self):
        count = len(self.replicas.running)
        end = self.rng.choice([self.replicas.kill, self.replicas.stop])
        end(*self.replicas.running)
        self.replicas.start(count)

    def lose_broker(self):
        self.brokers.start()
        kafka = Kafka(self.brokers.brokers)

        def are_in_sync():
            topics = kafka.admin.list_topics(timeout=30).topics.values()
            return all(len(p.isrs) == 3 for topic in topics for p in topic.partitions.values())

        eventually(are_in_sync, 180)
        self.brokers.kill(self.rng.choice(self.brokers.nodes))


def test_replicas_count_and_notify_as_one_daemon(tmp_path):
    with Scene(tmp_path) as scene:
        scene.open()
        scene.round()
        scene.round(scene.grow, turn=True)
        scene.round(scene.grow)
        scene.round(scene.pause)
        scene.round(scene.kill, scene.lose_broker)
        scene.round(scene.restart_all)
        scene.round(scene.shrink, turn=True)
        for _ in range(ROUNDS):
            count = len(scene.replicas.running)
            faults = [scene.restart_all, scene.lose_broker] + [scene.grow] * 3 * (count < 3)
            faults += [scene.kill, scene.kill, scene.pause, scene.pause, scene.shrink] * (count > 1)
            scene.round(scene.rng.choice(faults), turn=scene.rng.random() < 0.3)
        if ROUNDS:
            for daemon in (scene.single, *scene.replicas.running):
                daemon.until(lambda m: m.value("pending_predictions") == 0, 180)
                now_s = time.time()
                daemon.until(lambda m, now_s=now_s: m.value("clock_timestamp_seconds") > now_s + 2)
            scene.compare()
