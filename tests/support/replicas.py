"""Replicas of one config as real processes, and steady traffic for them."""

import itertools
import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack

from tests.support.daemon import DaemonProcess
from tests.support.kafka import eventually

COUNTED = ("confusion", "segment_confusion", "events_total", "label_delay_seconds_bucket")


class Replicas(ExitStack):
    """Each starts in a new, empty folder."""

    def __init__(self, folder, settings):
        super().__init__()
        self.settings, self.running = settings, []
        self._folders = (folder / f"replica-{i}" for i in itertools.count())

    def start(self, count=1, settings=None):
        started = [self.create(settings).start(wait=False) for _ in range(count)]
        self.running += [replica.wait_until_ready() for replica in started]
        return started[0]

    def create(self, settings=None):
        return self.push(DaemonProcess(next(self._folders), settings or self.settings))

    def kill(self, *replicas):
        for replica in replicas:
            replica.kill()
            self.running.remove(replica)

    def stop(self, *replicas):
        for replica in replicas:
            assert replica.stop() == 0
            self.running.remove(replica)

    def wait_until_shared(self, timeout_s=120):
        """Until each replica holds its part of the shards."""

        def is_shared():
            held = [shards_of(replica) for replica in self.running]
            shards = sorted(itertools.chain(*held))
            return all(held) and shards == list(range(self.settings["cluster"]["shards"]))

        eventually(is_shared, timeout_s)


def shards_of(replica):
    said = re.findall(r"Holding shards ([\d, ]+) of", replica.log)
    return [int(shard) for shard in said[-1].split(", ")] if said else []


def counted(metrics, **labels):
    """Every count on /metrics that has these labels, or has no label of those names."""
    return {
        (name, *sorted(sample.labels.items())): sample.value
        for name in COUNTED
        for sample in metrics.find(name)
        if all(sample.labels.get(key, value) == value for key, value in labels.items())
    }


class Traffic:
    """Unkeyed events with duplicates, corrections and rubbish, ten times a second."""

    def __init__(self, kafka, predictions, labels):
        self.is_drifted = False
        self.sent = 0
        self._topics = predictions, labels
        self._producer = kafka.producer(sticky_partitioning_linger_ms=0)
        self._truth = Counter()
        self._rng, self._ids = random.Random(1), itertools.count()
        self._stop, self._thread = threading.Event(), None

    def __enter__(self):
        self._stop.clear()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()
        assert self._producer.flush(120) == 0

    def cells(self):
        """At threshold 0.5: tp, fp, fn and tn."""
        return [self._truth[flagged, positive] for flagged in (1, 0) for positive in (1, 0)]

    def send(self, pairs):
        rng, now_ms = self._rng, time.time_ns() // 1_000_000
        for key in itertools.islice(self._ids, pairs):
            positive = rng.random() < 0.4
            found = rng.random() < ((0.3 if self.is_drifted else 0.95) if positive else 0.1)
            score = round((found + rng.random() * 0.99) / 2, 3)
            prediction = {"id": key, "score": score, "country": rng.choice(["DE", "US", "FR"])}
            for _ in range(1 + (rng.random() < 0.05)):
                self._produce(0, json.dumps(prediction | {"timestamp": now_ms, "one": 1}))
            if rng.random() < 0.01:
                self._produce(0, "{rubbish")
            if rng.random() < 0.9:
                self._truth[found, positive] += 1
                for i, value in enumerate([positive] + [not positive] * (rng.random() < 0.02)):
                    self._produce(
                        1, json.dumps({"id": key, "label": value, "timestamp": now_ms - i})
                    )

    def _produce(self, stream, value):
        self._producer.produce(self._topics[stream], value)
        self.sent += 1

    def _run(self):
        while not self._stop.wait(0.1):
            self.send(60)
            self._producer.poll(0)
