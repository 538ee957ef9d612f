"""The demo's traffic, handed straight to the daemon or sent to Kafka."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from prmonitor.config.schema import Config
from prmonitor.demo.traffic import Event, SimulatedTraffic
from prmonitor.errors import Failure
from prmonitor.ingest.decode.values.ids import hash_ids
from prmonitor.ingest.kafka.client import client_options
from prmonitor.model.batch import Batch, SourceStatus
from prmonitor.model.events import Labels, Predictions, Segment

MONITOR = "fraud"
_SEND_EVERY_S = 0.1
_TIMEOUT_MS = 10_000


class SimulatedSource:
    def __init__(self, traffic: SimulatedTraffic, now: Callable[[], int]) -> None:
        self._traffic, self._now = traffic, now

    def poll(self, timeout_s: float) -> Mapping[str, Batch]:
        threading.Event().wait(timeout_s)
        now_ms = self._now()
        events = dict(self._traffic.until(now_ms))
        predictions, labels = _predictions(events["predictions"]), _labels(events["labels"])
        return {MONITOR: Batch([predictions], [labels], watermark_ms=now_ms)}

    def positions(self) -> Mapping[str, Any]:
        return {}

    def checkpointed(self) -> None:
        pass

    def status(self) -> SourceStatus:
        return SourceStatus(caught_up=frozenset([MONITOR]))

    def close(self) -> None:
        pass


def _columns(events: list[Event]) -> dict[str, Any]:
    time = np.array([event["timestamp"] for event in events], np.int64)
    return {"id": hash_ids([event["id"] for event in events]), "time": time, "arrival": time}


def _predictions(events: list[Event]) -> Predictions:
    countries, codes = np.unique([event["country"] for event in events], return_inverse=True)
    return Predictions(
        **_columns(events),
        score=np.array([event["score"] for event in events]).reshape(-1, 1),
        segments=(Segment(codes.astype(np.int32), tuple(countries.tolist())),),
    )


def _labels(events: list[Event]) -> Labels:
    value = np.array([event["label"] for event in events], np.int16)
    return Labels(**_columns(events), value=value, source=np.zeros(len(events), np.uint8))


@contextmanager
def producing(config: Config, traffic: SimulatedTraffic, now: Callable[[], int]) -> Iterator[None]:
    """Create the topics, send the history, and keep sending in the background."""
    monitor, options = config.monitors[MONITOR], client_options(config.kafka)
    topics = {"predictions": monitor.predictions.topic, "labels": monitor.labels.sources[0].topic}
    options["bootstrap_timeout_ms"] = _TIMEOUT_MS
    stop = threading.Event()

    def send() -> None:
        # History too goes a second at a time, or its labels would miss their predictions' wait.
        for until_ms in (*range(traffic.next_ms, now(), 1000), now()):
            for stream, events in traffic.until(until_ms):
                for event in events:
                    value = json.dumps(event).encode()
                    producer.send(topics[stream], value, timestamp_ms=event["timestamp"])

    def keep_sending() -> None:
        while not stop.wait(_SEND_EVERY_S):
            send()

    try:
        with closing(KafkaAdminClient(**options)) as admin:
            if missing := set(topics.values()) - set(admin.list_topics()):
                admin.create_topics({topic: {"num_partitions": 3} for topic in missing})
        producer = KafkaProducer(**options, linger_ms=20)
        send()
        producer.flush()
    except KafkaError as error:
        brokers = ", ".join(config.kafka.brokers)
        raise Failure(f"Cannot write the demo's topics at {brokers}: {error}") from None
    thread = threading.Thread(target=keep_sending, name="traffic", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(1)
        producer.close(1)
