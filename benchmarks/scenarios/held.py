"""A long wait, with very many predictions held: memory, checkpoints and restarts.

The daemon reads them from Kafka and restarts. Checkpoints are timed on state built in this
process, so that the same amount changes between them at either size.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import FULL, Bench
from benchmarks.daemon import Daemon, Scrape, Settings, one_monitor
from benchmarks.harness import WrongTotals, drain
from benchmarks.peers.job import peak_rss
from benchmarks.report import Row
from benchmarks.topics import Backlog, empty_topics, send
from benchmarks.workload import COUNTRIES, Workload, generate
from prmonitor.alerting.plan import monitor_spec
from prmonitor.clock import wall_ms
from prmonitor.config.load import config_from
from prmonitor.config.monitor import counting_identity
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.model.events import Labels, Predictions, Segment
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.records import Header
from prmonitor.state.sqlite import Store

HELD = 50_000_000
FEW = 1_000_000
CHANGE = 50_000
"""Between two checkpoints come so many predictions, and as many labels for any held ones."""
_CHECKPOINTS = 3
"""For each run."""
_SPAN_MS = 30 * 86_400_000
_BATCH = 250_000


def _ids(numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Distinct, and as scattered as hashes."""
    ids = numbers.astype(np.uint64)
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        ids = (ids ^ ids >> np.uint64(30)) * np.uint64(odd)
    return ids ^ ids >> np.uint64(31)


class _State:
    """The state folder of a monitor that has seen a month of predictions."""

    def __init__(self, folder: Path, settings: Settings, count: int) -> None:
        [(self._name, config)] = config_from(settings, needs_kafka=False).monitors.items()
        start_ms = wall_ms() - _SPAN_MS
        self._monitor = Monitor(monitor_spec(config), JoinState(start_ms))
        self._state = CheckpointedState(self._monitor, Header(counting_identity(config)))
        self._store, self._rng, self.count = Store(folder), np.random.default_rng(1), 0
        for first in range(0, count, _BATCH):
            numbers = np.arange(first, min(first + _BATCH, count))
            self._predict(start_ms + numbers * _SPAN_MS // count)
            self._checkpoint()

    def pause_s(self) -> float:
        """Of the checkpoint after CHANGE, in which the watermark moves by a second."""
        times = np.full(CHANGE, self._monitor.counts.watermark_ms + 2000)
        self._predict(times)
        labels = Labels(
            id=_ids(self._rng.integers(self.count, size=CHANGE)),
            time=times,
            arrival=times,
            value=(self._rng.random(CHANGE) < 0.1).astype(np.int16),
            source=np.zeros(CHANGE, np.uint8),
        )
        self._monitor.apply(Batch(labels=[labels]))
        began = time.monotonic()
        self._checkpoint()
        return time.monotonic() - began

    def close(self) -> None:
        self._store.close()

    def _predict(self, times: NDArray[np.int64]) -> None:
        size, rng = len(times), self._rng
        country = Segment(rng.integers(len(COUNTRIES), size=size, dtype=np.int32), tuple(COUNTRIES))
        ids, scores = _ids(self.count + np.arange(size)), rng.random((size, 1))
        self._monitor.apply(Batch(watermark_ms=int(times[-1]) - 1000))
        self._monitor.apply(
            Batch(
                [Predictions(id=ids, time=times, arrival=times, score=scores, segments=(country,))]
            )
        )
        self.count += size

    def _checkpoint(self) -> None:
        self._store.write((self._name, *change) for change in self._state.changes())
        self._state.saved()


def _pauses(bench: Bench, settings: Settings, many: int) -> Row:
    few = min(FEW, many // 10)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        states = [
            stack.enter_context(closing(_State(Path(folder, str(count)), settings, count)))
            for count in (few, many)
        ]
        pauses = [[s.pause_s() for s in states] for _ in range(_CHECKPOINTS * bench.runs)]
    short_s, long_s = np.median(pauses, axis=0)
    return Row(
        f"Checkpoint after {2 * CHANGE:,} events, {many:,} predictions held",
        f"{1000 * long_s:.0f} ms",
        f"{few:,} held: {1000 * short_s:.0f} ms",
        f"{long_s / short_s:.2f}x the pause",
    )


def _require_held(scrape: Scrape, count: int) -> None:
    if (found := scrape.total("prmonitor_held_events")) != count:
        raise WrongTotals(f"{found:,.0f} events are held, not {count:,}.")


def _read_and_restart(brokers: str, settings: Settings, count: int) -> list[float]:
    """Seconds to start empty, to read and to restart; peak memory when empty and when full."""
    with tempfile.TemporaryDirectory() as folder:
        settings = settings | {"state": {"path": folder}}
        with Daemon(brokers, settings) as first:
            empty = peak_rss(first.process.pid)
            first.gate.open()
            read_s, scrape = drain(first, count)
            full = peak_rss(first.process.pid)
            _require_held(scrape, count)
            first.stop()
        with Daemon(brokers, settings) as second:
            _require_held(second.scrape(), count)
            full = max(full, peak_rss(second.process.pid))
            return [first.start_s, read_s, second.start_s, empty, full]


def held(bench: Bench) -> Iterator[Row]:
    parts = -(-bench.size(HELD) // FULL)
    part = Workload(bench.size(HELD) // parts)
    count, began_ms = parts * part.pairs, wall_ms() - parts * part.span_ms
    with empty_topics(bench.kafka) as topics:
        for seed in range(parts):
            pairs = generate(replace(part, seed=seed), began_ms + seed * part.span_ms)
            backlog = Backlog(part, pairs, bench.kafka.brokers, topics)
            send(bench.kafka, backlog, "predictions")
        settings = one_monitor(backlog, labels={"wait": "60d"})
        runs = [_read_and_restart(backlog.brokers, settings, count) for _ in range(bench.runs)]
    start_s, read_s, restart_s, empty, full = np.median(runs, axis=0)
    yield Row(
        f"Peak resident memory, {count:,} predictions held",
        f"{full / 2**20:,.0f} MiB",
        f"None held: {empty / 2**20:,.0f} MiB",
        f"{(full - empty) / count:.1f} bytes a prediction",
    )
    yield Row(
        f"Restart until it serves, {count:,} predictions held",
        f"{restart_s:.1f} s, of which {start_s:.1f} s is any start",
        f"Reading them from Kafka: {start_s + read_s:.1f} s",
        f"{(start_s + read_s) / restart_s:.1f}x as fast; "
        f"{read_s / (restart_s - start_s):.1f}x without start-up",
    )
    yield _pauses(bench, settings, count)


SCENARIOS = {"held": held}
