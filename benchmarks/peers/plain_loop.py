"""Join predictions to labels with a hand-written loop: kafka-python, json and dicts."""

import json
import uuid
from bisect import bisect_right
from collections import defaultdict
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer

from benchmarks.peers.job import THRESHOLDS, Cell, arguments, clocks, report


class StartClock(ConsumerRebalanceListener):  # type: ignore[misc]
    start = (0.0, 0.0)

    def on_partitions_assigned(self, assigned: object) -> None:
        if self.start == (0.0, 0.0):
            self.start = clocks()

    def on_partitions_revoked(self, revoked: object) -> None:
        pass


def main() -> None:
    args = arguments()
    consumer = KafkaConsumer(
        bootstrap_servers=args.brokers.split(","),
        group_id=f"peer-loop-{uuid.uuid4()}",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        check_crcs=False,  # As in librdkafka.
        max_poll_records=5000,
    )
    clock = StartClock()
    consumer.subscribe([args.predictions, args.labels], listener=clock)

    predictions: dict[str, tuple[int, str, int]] = {}
    labels: dict[str, int] = {}
    cells: dict[Cell, int] = defaultdict(int)
    joined = 0
    while joined < args.pairs:
        for partition, records in consumer.poll(timeout_ms=1000).items():
            is_prediction = partition.topic == args.predictions
            for record in records:
                event: dict[str, Any] = json.loads(record.value.decode())
                key = event["id"]
                if is_prediction:
                    rank = bisect_right(THRESHOLDS, event["score"])
                    prediction = (event["timestamp"] // 60_000, event["country"], rank)
                    if key not in labels:
                        predictions[key] = prediction
                        continue
                    cells[*prediction, labels.pop(key)] += 1
                else:
                    if key not in predictions:
                        labels[key] = event["label"]
                        continue
                    cells[*predictions.pop(key), event["label"]] += 1
                joined += 1
    report(cells, clock.start)
    consumer.close()


if __name__ == "__main__":
    main()
