"""How long the commands take to start, and what they load."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.daemon import PRMONITOR, Daemon, one_monitor
from benchmarks.harness import check_totals, drain
from benchmarks.peers.job import peak_rss
from benchmarks.report import Row
from benchmarks.topics import Backlog
from benchmarks.workload import Workload
from tests.support.daemon import write_config

_TRACE_CACHE = {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}


def _command(bench: Bench, work: str, *arguments: str) -> Row:
    times = []
    for _ in range(bench.runs):
        began = time.monotonic()
        subprocess.run([*PRMONITOR, *arguments], capture_output=True, check=True)
        times.append(time.monotonic() - began)
    traced = [sys.executable, "-X", "importtime", *PRMONITOR[1:], *arguments]
    imports = subprocess.run(traced, capture_output=True, text=True, check=True).stderr
    heavy = re.findall(r"\| +(numba|polars)$", imports, re.MULTILINE)
    result = f"imports {' and '.join(heavy) or 'neither numba nor polars'}"
    return Row(work, f"{statistics.median(times):.2f} s", result=result)


def _first_start(bench: Bench, backlog: Backlog) -> Row:
    times, settings = [], one_monitor(backlog)
    for _ in range(bench.runs):
        with (
            tempfile.TemporaryDirectory() as empty,
            Daemon(backlog.brokers, settings, {"NUMBA_CACHE_DIR": empty}) as daemon,
        ):
            daemon.gate.open()
            reading_s, scrape = drain(daemon, backlog.events)
            check_totals(scrape, backlog.pairs, settings)
            times.append(daemon.start_s + reading_s)
            memory = peak_rss(daemon.process.pid)
    return Row(
        f"The first start after an install, until it has counted {backlog.events:,} events",
        f"{statistics.median(times):.1f} s",
        result=f"the daemon takes {memory / 1e6:.0f} MB",
    )


def _second_start(bench: Bench, backlog: Backlog) -> Row:
    times, settings = [], one_monitor(backlog)
    for _ in range(bench.runs):
        with Daemon(backlog.brokers, settings) as daemon:
            times.append(daemon.start_s)
    with Daemon(backlog.brokers, settings, _TRACE_CACHE) as daemon:
        early = len(daemon.log)
        daemon.gate.open()
        check_totals(drain(daemon, backlog.events)[1], backlog.pairs, settings)
    compiled = sum("data saved" in line for line in daemon.log)
    loaded = ["data loaded" in line for line in daemon.log]
    return Row(
        "A second start of `run`, until it serves",
        f"{statistics.median(times):.2f} s",
        result=f"{compiled} kernels compiled, {sum(loaded)} loaded from the cache "
        f"({sum(loaded[early:])} of them after the start)",
    )


def startup(bench: Bench) -> Iterator[Row]:
    backlog = bench.backlog(Workload(100_000))
    yield _command(bench, "`--help`", "--help")
    with tempfile.TemporaryDirectory() as folder:
        path = write_config(folder, one_monitor(backlog) | {"kafka": {"brokers": backlog.brokers}})
        yield _command(bench, "`check --offline`", "check", "--offline", str(path))
    yield _first_start(bench, backlog)
    yield _second_start(bench, backlog)


SCENARIOS = {"startup": startup}
