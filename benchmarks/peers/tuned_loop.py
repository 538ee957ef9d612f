"""Join predictions to labels with a tuned loop: confluent-kafka batches, msgspec and dicts.

Nothing is durable and nothing expires.
"""

import gc
import uuid
from bisect import bisect_right
from collections import defaultdict

from confluent_kafka import Consumer

from benchmarks.peers.decoders import Prediction, decoders
from benchmarks.peers.job import THRESHOLDS, Cell, Clocks, arguments, clocks, report


def main() -> None:
    args = arguments()
    decode_prediction, decode_label = decoders(args.encoding)
    consumer = Consumer({
        "bootstrap.servers": args.brokers,
        "group.id": f"peer-tuned-{uuid.uuid4()}",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.metrics.push": False,
        "queued.min.messages": 10_000,
        "fetch.queue.backoff.ms": 10,  # The default of 1 s starves a fast consumer.
    })  # fmt: skip
    starts: list[Clocks] = []
    topics = [args.predictions, args.labels]
    consumer.subscribe(topics, on_assign=lambda *_: starts.append(clocks()))

    predictions: dict[str, Prediction] = {}
    labels: dict[str, int] = {}
    cells: dict[Cell, int] = defaultdict(int)
    prediction_topic, joined = args.predictions, 0
    gc.disable()  # The loop makes no reference cycles.
    while joined < args.pairs:
        for message in consumer.consume(1000, 0.05):
            if (value := message.value()) is None or message.error():
                raise RuntimeError(f"unusable message: {message.error()}")
            if message.topic() == prediction_topic:
                p = decode_prediction(value)
                if (label := labels.pop(p.id, None)) is None:
                    predictions[p.id] = p
                    continue
            else:
                event = decode_label(value)
                if (waiting := predictions.pop(event.id, None)) is None:
                    labels[event.id] = event.label
                    continue
                p, label = waiting, event.label
            cells[p.timestamp // 60_000, p.country, bisect_right(THRESHOLDS, p.score), label] += 1
            joined += 1
    report(cells, starts[0])
    consumer.close()


if __name__ == "__main__":
    main()
