"""A daemon that has caught up: how fresh its metrics are, and what it costs at rest."""

import bisect
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.bench import Bench
from benchmarks.daemon import Daemon, one_monitor
from benchmarks.harness import SCRAPE_EVERY_S, WrongTotals, check_totals, drain
from benchmarks.producer import Producer, Round, rounds
from benchmarks.report import Row
from benchmarks.topics import Backlog, filled
from benchmarks.workload import STREAMS, Workload, generate

BUSY_RATE, TRICKLE_RATE = 100_000, 100
TICK_MS = 20
REST_S = 12
_HISTORY = Workload(100_000)
_LOOK_EVERY_S = 0.05


@dataclass(frozen=True)
class Tick:
    """The events of TICK_MS. Each label goes out just after its prediction."""

    batches: dict[str, list[Round]]
    labels: int


def _traffic(rate: int, seconds: float, seed: int) -> tuple[pl.DataFrame, list[Tick]]:
    """Built beforehand, so that sending takes little from the daemon."""
    workload = Workload(
        int(rate * seconds / 2), span_ms=int(1000 * seconds), max_delay_ms=0, seed=seed
    )
    pairs = generate(workload, time.time_ns() // 1_000_000)
    parts = pairs.iter_slices(rate * TICK_MS // 2000)
    return pairs, [Tick({s: rounds(p, s, workload) for s in STREAMS}, len(p)) for p in parts]


def _send(bench: Bench, backlog: Backlog, ticks: list[Tick]) -> list[float]:
    """Return when each tick was due, so that a broker or sender that is late counts against us."""
    with ExitStack() as stack:
        producers = {
            s: stack.enter_context(Producer(bench.kafka, t)) for s, t in backlog.topics.items()
        }
        began = time.monotonic()
        due = [began + number * TICK_MS / 1000 for number in range(len(ticks))]
        for moment, tick in zip(due, ticks, strict=True):
            time.sleep(max(moment - time.monotonic(), 0))
            for stream, producer in producers.items():
                for batches in tick.batches[stream]:
                    producer.send(batches)
    return due


@contextmanager
def _caught_up(bench: Bench) -> Iterator[tuple[Daemon, Backlog, list[pl.DataFrame]]]:
    """With some history in its window. Add what you send to the list, for the final check."""
    with filled(bench.kafka, _HISTORY) as backlog:
        settings, sent = one_monitor(backlog), [backlog.pairs]
        with Daemon(backlog.brokers, settings) as daemon:
            daemon.gate.open()
            drain(daemon, backlog.events)
            yield daemon, backlog, sent
            time.sleep(1)
            check_totals(daemon.scrape(), pl.concat(sent), settings)


def _delays(bench: Bench, seconds: float) -> list[float]:
    """For each tick, until the end of the first scrape whose matrix holds all labels so far."""
    with _caught_up(bench) as (daemon, backlog, sent), ThreadPoolExecutor(1) as pool:
        pairs, ticks = _traffic(BUSY_RATE, seconds, seed=2)
        sent.append(pairs)
        totals = len(backlog.pairs) + np.cumsum([tick.labels for tick in ticks])
        sending = pool.submit(_send, bench, backlog, ticks)
        deadline, counts, seen = time.monotonic() + seconds + 60, [0.0], [0.0]
        while counts[-1] < totals[-1]:
            if time.monotonic() > deadline:
                sending.result()
                raise WrongTotals(f"Only {counts[-1]:,.0f} of {totals[-1]:,} pairs were counted.")
            time.sleep(_LOOK_EVERY_S)
            counts.append(
                daemon.scrape().total("prmonitor_confusion", view="live", threshold="0.5")
            )
            seen.append(time.monotonic())
        due = sending.result()
    return [seen[bisect.bisect_left(counts, n)] - at for n, at in zip(totals, due, strict=True)]


def latency(bench: Bench) -> Iterator[Row]:
    seconds = 2 * bench.size(500_000) / BUSY_RATE
    runs = [np.percentile(_delays(bench, seconds), [50, 99, 100]) for _ in range(bench.runs)]
    p50, p99, longest = np.median(runs, axis=0)
    yield Row(
        f"Label produced to visible on `/metrics`, {BUSY_RATE:,} events a second for {seconds:g} s",
        f"p50 {p50:.2f} s, longest {longest:.2f} s",
        result=f"p99 {p99:.2f} s",
    )


def _share_of_a_core(daemon: Daemon) -> float:
    began, cpu_s = time.monotonic(), daemon.cpu_s()
    for _ in range(int(REST_S / SCRAPE_EVERY_S)):
        time.sleep(SCRAPE_EVERY_S)
        daemon.scrape()
    return (daemon.cpu_s() - cpu_s) / (time.monotonic() - began)


def idle(bench: Bench) -> Iterator[Row]:
    shares: dict[str, list[float]] = {"Idle": [], f"{TRICKLE_RATE} events a second": []}
    quiet, trickling = shares.values()
    with _caught_up(bench) as (daemon, backlog, sent), ThreadPoolExecutor(1) as pool:
        for run in range(bench.runs):
            pairs, ticks = _traffic(TRICKLE_RATE, REST_S, seed=2 + run)
            sent.append(pairs)
            quiet.append(_share_of_a_core(daemon))
            sending = pool.submit(_send, bench, backlog, ticks)
            trickling.append(_share_of_a_core(daemon))
            sending.result()
    for work, own in shares.items():
        yield Row(
            work, f"{statistics.median(own):.1%} of a core, scraped every {SCRAPE_EVERY_S:g} s"
        )


SCENARIOS = {"latency": latency, "idle": idle}
