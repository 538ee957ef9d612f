"""Join predictions to labels with Quix Streams and its default RocksDB state and changelog.

Pending events are durable. The counts stay in memory, which saves a repartition topic.
"""

import argparse
import gc
import tempfile
import uuid
from bisect import bisect_right
from collections import defaultdict
from typing import Any

from confluent_kafka.admin import AdminClient
from quixstreams import Application, State

from benchmarks.peers.job import THRESHOLDS, Cell, Clocks, arguments, clocks, report


def run(args: argparse.Namespace, state_dir: str) -> None:
    group = f"peer-quix-{uuid.uuid4()}"
    app = Application(
        broker_address=args.brokers,  # With an address, Quix Cloud is never contacted.
        consumer_group=group,
        auto_offset_reset="earliest",
        state_dir=state_dir,
        consumer_extra_config={"enable.metrics.push": False},
        producer_extra_config={"enable.metrics.push": False},
        loglevel="WARNING",
    )
    cells: dict[Cell, int] = defaultdict(int)
    starts: list[Clocks] = []
    joined = 0

    def join(event: dict[str, Any], state: State[str, Any]) -> None:
        """State is scoped to the message key, which is the id."""
        nonlocal joined
        if not starts:
            starts.append(clocks())
        is_label = "label" in event
        if is_label:
            mine = event["label"]
        else:
            rank = bisect_right(THRESHOLDS, event["score"])
            mine = (event["timestamp"] // 60_000, event["country"], rank)
        if (other := state.get("p")) is None:
            state.set("p", mine)
            return
        state.delete("p")
        (minute, country, rank), label = (other, mine) if is_label else (mine, other)
        cells[minute, country, rank, label] += 1
        joined += 1
        if joined == args.pairs:
            app.stop()

    predictions = app.dataframe(app.topic(args.predictions))
    predictions.concat(app.dataframe(app.topic(args.labels))).update(join, stateful=True)
    gc.freeze()
    gc.set_threshold(100_000)
    app.run()
    report(cells, starts[0])  # After the last checkpoint, so that every state write is counted.
    admin = AdminClient({"bootstrap.servers": args.brokers, "enable.metrics.push": False})
    changelogs = [name for name in admin.list_topics(timeout=30).topics if group in name]
    for deletion in admin.delete_topics(changelogs).values():
        deletion.result()


def main() -> None:
    args = arguments()
    with tempfile.TemporaryDirectory(prefix="peer-quix-") as state_dir:
        run(args, state_dir)


if __name__ == "__main__":
    main()
