"""`kill -9` on real Kafka. PRMONITOR_TEST_KILLS=100 runs the long version."""

import json
import os
import random
import threading
import time
from collections import Counter
from datetime import datetime

from tests.support import oracle
from tests.support.daemon import DaemonProcess
from tests.support.kafka import eventually
from tests.support.oracle import Label, Prediction

KILLS = int(os.environ.get("PRMONITOR_TEST_KILLS", "4"))
WAIT_MS = 10_000


class Stream(threading.Thread):
    """A model with low recall. Some events come twice, and some labels are corrected."""

    def __init__(self, kafka, topics):
        super().__init__(daemon=True)
        self.producer, self.topics = kafka.producer(linger_ms=5), topics
        self.predictions, self.labels, self.outcomes = [], [], Counter()
        self.stopping = threading.Event()

    def send(self, stream, outcome, event, **fields):
        getattr(self, stream).append(event)
        self.outcomes[stream, outcome] += 1
        self.outbox.append((stream, {"id": event.id, "timestamp": event.time, **fields}))

    def run(self):
        rng = random.Random(0)
        while not self.stopping.wait(0.02):
            now, self.outbox = time.time_ns() // 10**6, []
            for _ in range(20):
                p = Prediction(len(self.predictions), now, rng.random(), rng.choice("abc"))
                for outcome in rng.choice([["accepted"], ["accepted", "duplicate"]]):
                    self.send("predictions", outcome, p, score=p.score, region=p.segment)
                first = Label(p.id, now, rng.randrange(2))
                again = {"duplicate": first, "correction": Label(p.id, now + 1, 1 - first.value)}
                story = [("accepted", first), rng.choice(list(again.items()))]
                for outcome, label in story[: rng.choice([0, 1, 1, 2])]:
                    self.send("labels", outcome, label, label=label.value)
            rng.shuffle(self.outbox)
            for stream, event in self.outbox:
                self.producer.produce(self.topics[stream], json.dumps(event))
            self.producer.poll(0)
        assert self.producer.flush(60) == 0


def kill_in_a_checkpoint(daemon):
    """Return whether the kill left an unfinished transaction."""
    journal = daemon.folder / "state" / "state.sqlite-journal"
    deadline = time.monotonic() + 30
    while not (journal.exists() and journal.stat().st_size) and time.monotonic() < deadline:
        os.sched_yield()
    daemon.kill()
    return journal.stat().st_size > 0


def test_kills_lose_and_invent_nothing(kafka, tmp_path, inbox):
    topics = {"predictions": kafka.topic(3), "labels": kafka.topic(2)}
    monitor = {
        "predictions": {"topic": topics["predictions"]},
        "labels": {"topic": topics["labels"], "wait": f"{WAIT_MS}ms", "missing": "unknown"},
        "thresholds": [0.2, 0.5],
        "segments": ["region"],
        "bounds": [{"threshold": 0.5, "recall": {"min": 0.9}}],
    }
    # The second shares the join of the first, and the third only its waiting labels.
    plain = {stream: monitor[stream] for stream in topics}
    monitors = {"m": monitor, "shared": plain | {"thresholds": [0.7]}}
    monitors["pooled"] = plain | {"thresholds": [0.9], "windows": ["2h"]}
    settings = {"kafka": {"brokers": kafka.brokers}, "monitors": monitors}
    stream, rng, torn = Stream(kafka, topics), random.Random(1), 0
    with DaemonProcess(tmp_path, settings | {"alertmanagers": [inbox.url]}) as daemon:
        stream.start()
        daemon.until(lambda metrics: "RecallLow" in metrics.firing())
        for kill in range(KILLS):
            if kill % 4 == 1:
                torn += kill_in_a_checkpoint(daemon)
            else:
                stream.stopping.wait(rng.uniform(0, 7 if kill % 4 == 3 else 0.5))
                daemon.kill()
            assert "RecallLow" in daemon.start().metrics().firing()
        stream.stopping.set()
        stream.join()
        total = stream.outcomes.total()
        metrics = daemon.until(
            lambda m: m.value("events_total") >= 3 * total and m.value("held_events") == 0
        )
        assert daemon.stop() == 0
    print(f"{KILLS} kills, {torn} of them inside a transaction, {total} events")

    events = metrics.find("events_total", monitor="m")
    counted = {(s.labels["stream"], s.labels["outcome"]): s.value for s in events}
    assert {key: count for key, count in counted.items() if count} == stream.outcomes
    pairs = oracle.standing(stream.predictions, stream.labels, WAIT_MS)
    for view in ("live", "settled"):
        for threshold in (0.2, 0.5, 0.7, 0.9):
            assert metrics.cells(view=view, threshold=threshold) == oracle.confusion(
                pairs, threshold
            )
    for region in "abc":
        own = [pair for pair in pairs if pair[0].segment == region]
        found = metrics.value(
            "segment_confusion", view="settled", threshold=0.5, segment_value=region, cell="tp"
        )
        assert found == oracle.confusion(own, 0.5)[0]

    sent = eventually(lambda: [a for a in inbox.alerts if a["labels"]["alertname"] == "RecallLow"])
    assert len({alert["startsAt"] for alert in sent}) == 1
    # A resolution would end when it was sent; a firing alert ends minutes after the latest start.
    ends = [datetime.fromisoformat(alert["endsAt"]).timestamp() for alert in sent]
    assert ends == sorted(ends) and ends[-1] > time.time()
    assert [line.count("is firing") for line in daemon.log.splitlines() if "RecallLow" in line] == [
        1
    ]
