"""Join predictions to labels with Bytewax: one worker, recovery off (its default).

The join keeps one dict per shard of ids, which avoids one state object per id.
"""

import gc
import os
from bisect import bisect_right
from collections import Counter, defaultdict
from typing import Any

import bytewax.operators as op
import msgspec
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.run import cli_main

from benchmarks.peers.job import THRESHOLDS, Cell, arguments, clocks, report


class Event(msgspec.Struct, gc=False):
    """A prediction, or a label if `label` is set."""

    id: str
    timestamp: int
    score: float = 0.0
    country: str = ""
    label: int = -1


class Join(op.StatefulBatchLogic[list[Event], list[Cell], dict[str, Event]]):
    def __init__(self, pending: dict[str, Event] | None) -> None:
        self.pending = pending or {}

    def on_batch(self, values: list[list[Event]]) -> tuple[list[list[Cell]], bool]:
        pending, joined = self.pending, []
        for events in values:
            for event in events:
                if (other := pending.pop(event.id, None)) is None:
                    pending[event.id] = event
                    continue
                p, label = (event, other.label) if event.label < 0 else (other, event.label)
                rank = bisect_right(THRESHOLDS, p.score)
                joined.append((p.timestamp // 60_000, p.country, rank, label))
        return [joined], self.RETAIN

    def snapshot(self) -> dict[str, Event]:
        return dict(self.pending)


class Count(DynamicSink[Any], StatelessSinkPartition[Any]):
    def __init__(self, pairs: int) -> None:
        self.remaining = pairs
        self.cells: Counter[Cell] = Counter()
        self.start = clocks()  # Bytewax assigns partitions itself: there is no group to join.

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "Count":
        return self

    def write_batch(self, items: list[tuple[str, list[Cell]]]) -> None:
        for _, joined in items:
            self.cells.update(joined)
            self.remaining -= len(joined)
        if self.remaining <= 0:
            report(self.cells, self.start)
            os._exit(0)  # A dataflow that tails Kafka never ends by itself.


def main() -> None:
    args = arguments()
    os.environ.pop("BYTEWAX_DATAFLOW_API_ENABLED", None)  # No HTTP server.
    decode = msgspec.json.Decoder(Event).decode

    def shard(messages: list[Any]) -> list[tuple[str, list[Event]]]:
        shards = defaultdict(list)
        for message in messages:
            event = decode(message.value)
            shards[event.id[-1]].append(event)
        return list(shards.items())

    config = {"enable.metrics.push": "false", "statistics.interval.ms": "0"}
    topics = [args.predictions, args.labels]
    source = KafkaSource(args.brokers.split(","), topics, add_config=config)
    flow = Dataflow("peer")
    events = op.flat_map_batch("decode", op.input("kafka", flow, source), shard)
    joined = op.stateful_batch("join", events, Join)
    op.output("count", joined, Count(args.pairs))
    gc.freeze()
    gc.set_threshold(100_000)
    cli_main(flow)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    main()
