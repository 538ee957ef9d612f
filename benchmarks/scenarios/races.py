"""The daemon against peers, on the same backlog."""

from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.bench import FULL, MEDIUM, SMALL, Bench
from benchmarks.daemon import Settings, one_monitor
from benchmarks.harness import interleave, run_daemon, run_peer
from benchmarks.registry import mock_registry
from benchmarks.report import Row, speed
from benchmarks.workload import Encoding, Workload

PEERS = {
    "tuned_loop": "Tuned loop",
    "java": "Tuned Java consumer, warm",
    "flink": "Flink, warm",
    "streams": "Kafka Streams in memory, warm",
    "bytewax": "Bytewax",
    "quix": "Quix Streams",
    "plain_loop": "kafka-python loop",
}


def race(
    bench: Bench,
    work: str,
    workload: Workload,
    peers: Sequence[str] = ("tuned_loop",),
    kafka: Settings | None = None,
) -> Iterator[Row]:
    backlog = bench.backlog(workload)
    settings = one_monitor(backlog) | {"kafka": kafka or {}}
    contenders = {"prmonitor": partial(run_daemon, backlog, settings)}
    contenders |= {peer: partial(run_peer, peer, backlog) for peer in peers}
    runs = interleave(contenders, bench.runs)
    ours = runs.pop("prmonitor")
    for peer, theirs in runs.items():
        yield Row(
            f"{work}, {len(backlog.pairs):,} pairs",
            f"{speed(ours, backlog.events)}, start {ours.start_s:.1f} s",
            f"{PEERS[peer]}: {speed(theirs, backlog.events)}, start {theirs.start_s:.1f} s",
            f"{theirs.cpu_s / ours.cpu_s:.2f}x as fast",
        )


def registry_race(bench: Bench, encoding: Encoding) -> Iterator[Row]:
    with mock_registry() as url:
        kafka = {"schema_registry": {"url": url}}
        yield from race(bench, encoding.title(), Workload(SMALL, encoding), kafka=kafka)


SCENARIOS = {
    "json": lambda bench: race(bench, "JSON", Workload(FULL)),
    "java": lambda bench: race(bench, "JSON", Workload(FULL), ["java"]),
    "flink": lambda bench: race(bench, "JSON", Workload(FULL), ["flink"]),
    "streams": lambda bench: race(bench, "JSON", Workload(MEDIUM), ["streams"]),
    "bytewax": lambda bench: race(bench, "JSON", Workload(SMALL), ["bytewax"]),
    "quix": lambda bench: race(bench, "JSON", Workload(500_000), ["quix"]),
    "plain": lambda bench: race(bench, "JSON", Workload(500_000), ["plain_loop"]),
    "lz4": lambda bench: race(bench, "JSON, lz4", Workload(MEDIUM, compression="lz4")),
    "zstd": lambda bench: race(bench, "JSON, zstd", Workload(MEDIUM, compression="zstd")),
    "iso": lambda bench: race(bench, "JSON, ISO times", Workload(MEDIUM, "iso")),
    "nested": lambda bench: race(bench, "JSON, 2 KB predictions", Workload(500_000, "nested")),
    "flat": lambda bench: race(bench, "JSON, flat 2 KB predictions", Workload(500_000, "flat")),
    "batches": lambda bench: race(bench, "JSON, batches of 10", Workload(SMALL, batch_records=10)),
    "avro": lambda bench: registry_race(bench, "avro"),
    "protobuf": lambda bench: registry_race(bench, "protobuf"),
}
