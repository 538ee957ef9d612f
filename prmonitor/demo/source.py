"""The demo's traffic, handed straight to the daemon or sent to Kafka."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from prmonitor.clock import Clock
from prmonitor.config.schema import Config
from prmonitor.demo.traffic import SimulatedTraffic
from prmonitor.errors import Failure
from prmonitor.ingest.decode.mapping import Role
from prmonitor.ingest.decode.table import TableDecoder
from prmonitor.ingest.kafka.client import client_options
from prmonitor.model.batch import Batch, SourceStatus

MONITOR = "fraud"
_SEND_EVERY_S = 0.1
_TIMEOUT_MS = 10_000


class SimulatedSource:
    def __init__(self, config: Config, traffic: SimulatedTraffic, clock: Clock) -> None:
        self._monitor, self._traffic, self._clock = config.monitors[MONITOR], traffic, clock

    def poll(self, timeout_s: float) -> Mapping[str, Batch]:
        threading.Event().wait(self._clock.real_s(timeout_s))
        batch = Batch(watermark_ms=(now_ms := self._clock.now_ms()))
        for stream, events in self._traffic.until(now_ms):
            decoder = TableDecoder(self._monitor, now_ms, [Role(0 if stream == "labels" else None)])
            batch.extend(decoder.decode("\n".join(map(json.dumps, events)).encode(), str))
        return {MONITOR: batch}

    def positions(self) -> Mapping[str, Any]:
        return {}

    def checkpointed(self) -> None:
        pass

    def status(self) -> SourceStatus:
        return SourceStatus(caught_up=frozenset([MONITOR]))

    def close(self) -> None:
        pass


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
