"""A KafkaSource whose batches are kept for inspection."""

import json
from collections import Counter, defaultdict

from prmonitor.clock import Clock, monotonic_ms, wall_ms
from prmonitor.config.schema import Config
from prmonitor.ingest.kafka.source import KafkaSource
from tests.support.kafka import eventually

MINUTE = 60_000


class FastClock(Clock):
    """Its timers run ten times as fast. A test can let time pass, or step the wall clock alone."""

    def __init__(self, ahead_ms=0, step_ms=0):
        self.ahead_ms, self.step_ms = ahead_ms, step_ms
        super().__init__(
            lambda: wall_ms() + self.ahead_ms + self.step_ms,
            lambda: monotonic_ms() + self.ahead_ms,
            speed=10,
        )


def monitor(predictions, labels, wait="10m", missing="unknown", **settings):
    return {
        "predictions": {"topic": predictions},
        "labels": {"topic": labels, "wait": wait, "missing": missing},
        "thresholds": [0.5],
        **settings,
    }


def config(brokers, monitors, **kafka):
    return Config.model_validate({"kafka": {"brokers": brokers, **kafka}, "monitors": monitors})


def predictions(ids, score=0.9):
    return [{"id": id, "score": score} for id in ids]


def labels(ids):
    return [{"id": id, "label": 1} for id in ids]


class Received:
    """Everything delivered to one monitor. Events are counted by the hash of their id."""

    def __init__(self):
        self.predictions, self.labels, self.dropped = Counter(), Counter(), Counter()
        self.losses, self.examples, self.watermark_ms = [], [], 0

    def add(self, batch):
        for events in batch.predictions:
            self.predictions.update(events.id.tolist())
        for events in batch.labels:
            self.labels.update(events.id.tolist())
        self.dropped += batch.dropped
        self.losses += batch.losses
        self.examples += batch.rejections
        assert batch.watermark_ms >= self.watermark_ms, "the clock went back"
        self.watermark_ms = batch.watermark_ms

    def counts(self):
        """How many predictions and labels came. None may have come twice."""
        assert {*self.predictions.values(), *self.labels.values()} <= {1}
        return len(self.predictions), len(self.labels)


class Tap:
    """A context manager. With `after`, it restarts from where that tap stopped."""

    def __init__(self, config, clock=None, after=None):
        self.clock = clock or FastClock()
        self.received = after.received if after else defaultdict(Received)
        positions = json.loads(json.dumps(after.source.positions())) if after else {}
        clocks = {name: received.watermark_ms for name, received in self.received.items()}
        self.source = KafkaSource(config, positions, clocks, self.clock)
        self._names = list(config.monitors)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.source.close()

    def __getitem__(self, name):
        return self.received[name]

    def poll(self):
        for name, batch in self.source.poll(0.05).items():
            self.received[name].add(batch)

    def until(self, condition):
        return eventually(lambda: self.poll() or condition())

    def sync(self, *names):
        """Read until the clocks pass the present."""
        now_ms = self.clock.now_ms()
        self.until(lambda: all(self[name].watermark_ms > now_ms for name in names or self._names))

    def problem(self, name="m"):
        [problem] = self.until(lambda: self.source.status().problems[name])
        return problem
