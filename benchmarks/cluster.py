"""What replicas cost beside a single daemon: CPU, memory each, and the time to take over.

python -m benchmarks.cluster [--pairs N] [--runs N]
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from benchmarks import report, topics
from benchmarks.daemon import Scrape, monitor_settings
from benchmarks.harness import check_totals, progress
from benchmarks.topics import Backlog
from benchmarks.workload import Workload
from tests.support.daemon import DaemonProcess
from tests.support.kafka import Kafka, eventually
from tests.support.replicas import Replicas

SHARDS = 6
COUNTS = (1, 2, 3)
TIMEOUT_S = 900
IDLE_S = 10


class Dammed(Kafka):
    """Its topics begin with an open transaction, so nothing is read before everyone has started."""

    def __init__(self, brokers: str) -> None:
        super().__init__(brokers)
        self._dam = self.producer(transactional_id=self.name(), transaction_timeout_ms=900_000)
        self._dam.init_transactions()
        self._dam.begin_transaction()

    def topic(self, partitions: int = 1, **settings: object) -> str:
        name = super().topic(partitions, **settings)
        for partition in range(partitions):
            self._dam.produce(name, b"", partition=partition, timestamp=1)
        self._dam.flush()
        return name

    def release(self) -> None:
        self._dam.abort_transaction()


@contextmanager
def prepared(
    kafka: Kafka, workload: Workload, is_cluster: bool, **changes: object
) -> Iterator[tuple[Backlog, Replicas, Dammed]]:
    """A backlog that cannot be read yet, and daemons for it that have not been started."""
    with ExitStack() as stack:
        dammed = Dammed(kafka.brokers)
        backlog = stack.enter_context(topics.filled(dammed, workload))
        monitors = {"m": monitor_settings(backlog, **changes)}
        settings = {"kafka": {"brokers": kafka.brokers}, "monitors": monitors}
        if is_cluster:
            settings["cluster"] = {"name": (name := kafka.name()), "shards": SHARDS}
            for role in ("shuffle", "state", "results"):
                stack.callback(kafka.delete_topic, f"{name}-{role}")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield backlog, stack.enter_context(Replicas(folder, settings)), dammed


def cpu_s(replicas: Replicas) -> float:
    return sum(time.clock_gettime(~each.process.pid << 3 | 2) for each in replicas.running)


def scrape_until(daemon: DaemonProcess, holds: Callable[[Scrape], bool], every_s: float) -> Scrape:
    def look() -> Scrape | None:
        time.sleep(every_s)
        return scrape if holds(scrape := Scrape(daemon.get("/metrics").text)) else None

    return eventually(look, TIMEOUT_S)


def drain(backlog: Backlog, replicas: Replicas, dammed: Dammed) -> float:
    """The CPU time of all daemons until the totals are right."""
    before = cpu_s(replicas)
    dammed.release()
    scrape = scrape_until(
        replicas.running[0], lambda s: s.total("prmonitor_events_total") >= backlog.events, 1
    )
    spent = cpu_s(replicas) - before
    check_totals(scrape, backlog.pairs, replicas.settings)
    return spent


def cost(kafka: Kafka, workload: Workload, count: int) -> tuple[float, float]:
    """CPU seconds for the backlog, and then for each idle second. Count 0 is a single daemon."""
    with prepared(kafka, workload, is_cluster=count > 0) as (backlog, replicas, dammed):
        replicas.start(count or 1)
        if count:
            replicas.wait_until_shared()
        spent = drain(backlog, replicas, dammed)
        time.sleep(IDLE_S / 2)
        before = cpu_s(replicas)
        time.sleep(IDLE_S)
        progress(f"  {count or 'no'} replicas: {spent:.2f} s of CPU")
        return spent, (cpu_s(replicas) - before) / IDLE_S


def cpu_rows(kafka: Kafka, workload: Workload, runs: int) -> Iterator[report.Row]:
    turns = [{count: cost(kafka, workload, count) for count in (0, *COUNTS)} for _ in range(runs)]
    ns = {c: statistics.median(t[c][0] for t in turns) / (2e-9 * workload.pairs) for c in turns[0]}
    idle = {count: statistics.median(turn[count][1] for turn in turns) for count in turns[0]}
    for count in COUNTS:
        yield report.Row(
            f"CPU of {count} replica(s) together",
            f"{ns[count]:,.0f} ns an event; idle, {idle[count]:.1%} of a core",
            f"one daemon: {ns[0]:,.0f} ns; idle, {idle[0]:.1%}",
            f"{ns[count] / ns[0]:.2f}x",
        )


def held_events(replica: DaemonProcess) -> int:
    return int(re.findall(r"Holding shards .* with (\d+) events", replica.log)[-1])


def resident_mib(replica: DaemonProcess) -> float:
    status = Path(f"/proc/{replica.process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def until_watermark_passes(replica: DaemonProcess, since_s: float) -> float:
    scrape_until(replica, lambda s: s.total("prmonitor_clock_timestamp_seconds") > since_s, 0.1)
    return time.time() - since_s


def state_rows(kafka: Kafka, workload: Workload) -> Iterator[report.Row]:
    """With a wait so long that every prediction is held."""
    with prepared(kafka, workload, True, labels={"wait": "3h"}) as (backlog, replicas, dammed):
        empty_mib = resident_mib(replicas.start())
        drain(backlog, replicas, dammed)
        for count in COUNTS:
            replicas.stop(*replicas.running)
            replicas.start(count)
            replicas.wait_until_shared()
            until_watermark_passes(replicas.running[0], time.time())
            shares = [held_events(each) / workload.pairs for each in replicas.running]
            sizes = [resident_mib(each) for each in replicas.running]
            yield report.Row(
                f"State of each of {count} replica(s), {workload.pairs:,} held",
                ", ".join(f"{share:.1%}" for share in shares),
                f"empty: {empty_mib:,.0f} MiB",
                ", ".join(f"{size:,.0f}" for size in sizes) + " MiB",
            )
        for signal, end in (("SIGTERM", replicas.stop), ("kill -9", replicas.kill)):
            began = time.time()
            end(replicas.running[0])
            # Later than anything that the replica can have committed.
            until_watermark_passes(replicas.running[0], time.time())
            yield report.Row(
                f"Takeover after {signal} of 1 in 3",
                f"the watermark holds {time.time() - began:.1f} s",
            )
            replicas.start()
            replicas.wait_until_shared()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    workload = Workload(arguments.pairs)
    with topics.open_kafka() as kafka, redirect_stdout(None):
        rows = [*cpu_rows(kafka, workload, arguments.runs), *state_rows(kafka, workload)]
    print(report.hardware(), "", report.HEADER, *rows, sep="\n")


if __name__ == "__main__":
    main()
