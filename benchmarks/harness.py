"""Reading a backlog: one run of the daemon or of a peer, checked, and runs in turn."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
import polars as pl

from benchmarks.daemon import PRMONITOR, WINDOW, Daemon, Scrape, Settings
from benchmarks.peers.commands import ROOT, peer_command
from benchmarks.peers.job import TIMEOUT_S, peak_rss
from benchmarks.topics import Backlog
from benchmarks.workload import (
    CELLS,
    STREAMS,
    expected_by_period,
    expected_cells,
    expected_confusion,
)

SCRAPE_EVERY_S = 3.0
SCRAPED = {"/metrics": SCRAPE_EVERY_S}
_GLANCE_S = 0.05
_QUIET_S = 0.4


class WrongTotals(Exception):
    """A run that counted wrongly has no speed."""


@dataclass(frozen=True)
class Run:
    start_s: float
    """Until it was ready to read. The other times begin there."""
    cpu_s: float
    wall_s: float
    peak_rss: float
    loopback_bytes: float
    """The whole machine's, so it means something only when nothing else is running."""


def interleave(contenders: Mapping[str, Callable[[], Run]], runs: int) -> dict[str, Run]:
    """The median of each figure. Taking turns spreads the machine's drift over all of them."""
    results: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(runs):
        for name, run in contenders.items():
            results[name].append(result := run())
            progress(f"  {name}: {result.cpu_s:.2f} s of CPU in {result.wall_s:.2f} s")
    return {
        name: Run(*(statistics.median(getattr(run, f.name) for run in own) for f in fields(Run)))
        for name, own in results.items()
    }


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_peer(name: str, backlog: Backlog) -> Run:
    with peer_command(name, backlog) as command:
        began, traffic = time.monotonic(), _loopback_bytes()
        output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        ended = time.monotonic()
    result = json.loads(output.splitlines()[-1])
    if {tuple(cell): count for cell, count in result["cells"]} != expected_cells(backlog.pairs):
        raise WrongTotals(f"The counts of {name} are not those of the workload.")
    cost = result["cost"]
    # A JVM compiles as it goes. We leave out our compiling, so it is judged by its second half.
    cpu_s = 2 * cost["second_half_cpu_s"] if "second_half_cpu_s" in cost else cost["cpu_s"]
    start_s = result.get("started", ended - cost["wall_s"]) - began
    return Run(start_s, cpu_s, cost["wall_s"], cost["peak_rss"], _loopback_bytes() - traffic)


def run_daemon(
    backlog: Backlog,
    settings: Settings,
    visits: Mapping[str, float] = SCRAPED,
    inspect: Callable[[Daemon, Scrape], None] = lambda daemon, scrape: None,
    program: Sequence[str] = PRMONITOR,
) -> Run:
    """`visits` gives the seconds between requests for each path, while it reads."""
    with Daemon(backlog.brokers, settings, program=program) as daemon:
        if daemon.scrape().total("prmonitor_events_total"):
            raise WrongTotals("The daemon read events before its clock was started.")
        cpu_s, traffic = daemon.cpu_s(), _loopback_bytes()
        daemon.gate.open()
        wall_s, scrape = drain(daemon, backlog.events * len(settings["monitors"]), visits)
        memory, traffic = peak_rss(daemon.process.pid), _loopback_bytes() - traffic
        # Asking brings the history up to date, which is the daemon's work. The rest is ours.
        _history(daemon, next(iter(settings["monitors"])), settings, backlog.workload.countries[0])
        asked_s = daemon.cpu_s()
        check_minutes(daemon, backlog.pairs, settings)
        asked_s = daemon.cpu_s() - asked_s
        cpu_s = daemon.stop() - cpu_s - asked_s
        check_totals(scrape, backlog.pairs, settings)
        inspect(daemon, scrape)
        return Run(daemon.start_s, cpu_s, wall_s, memory, traffic)


def drain(
    daemon: Daemon, events: int, visits: Mapping[str, float] = SCRAPED
) -> tuple[float, Scrape]:
    """Wait until it has read so many events. Return how long it was busy, and its metrics.

    Asking would cost it CPU, so we ask only when its CPU clock says that it has gone quiet.
    """
    began = busy_at = time.monotonic()
    due, cpu_s = {path: began + every_s for path, every_s in visits.items()}, daemon.cpu_s()
    quiet_at = began + _QUIET_S
    while (now := time.monotonic()) < began + TIMEOUT_S:
        before_s, cpu_s = cpu_s, daemon.cpu_s()
        if cpu_s - before_s > _GLANCE_S / 4:
            busy_at, quiet_at = now, now + _QUIET_S
        elif now >= quiet_at:
            scrape = daemon.scrape()
            is_caught_up = all(value for _, value in scrape.find("prmonitor_caught_up"))
            if is_caught_up or scrape.total("prmonitor_events_total") >= events:
                return busy_at - began, scrape
            quiet_at, cpu_s = time.monotonic() + _QUIET_S, daemon.cpu_s()
        for path in [path for path, at in due.items() if now >= at]:
            daemon.get(path)
            due[path] = now + visits[path]
            if now - busy_at > 2 * _GLANCE_S:  # Answering us is not reading.
                cpu_s = daemon.cpu_s()
        time.sleep(_GLANCE_S)
    raise WrongTotals("The daemon did not finish:\n" + "".join(daemon.log[-30:]))


def check_totals(scrape: Scrape, pairs: pl.DataFrame, settings: Settings) -> None:
    """Every event's outcome, and every cell at every threshold, overall and by country."""
    for name, monitor in settings["monitors"].items():
        thresholds, kept = monitor["thresholds"], _kept(pairs, monitor)
        expected = expected_confusion(kept, thresholds, "weight" in monitor["predictions"])
        if monitor.get("segments") == []:
            expected = {"": expected[""]}
        for stream, own in zip(STREAMS, (kept, pairs), strict=True):
            malformed = int(own[f"{stream}_malformed"].sum())
            for outcome, count in (("accepted", len(own) - malformed), ("rejected", malformed)):
                labels = {"monitor": name, "stream": stream, "outcome": outcome}
                if (total := scrape.total("prmonitor_events_total", **labels)) != count:
                    raise WrongTotals(f"The daemon counts {total:,.0f} of {labels}, not {count:,}.")
        found = {country: np.zeros_like(cells) for country, cells in expected.items()}
        wanted = {"monitor": name, "view": "live"}
        wanted |= {"window": monitor["windows"][0]} if "windows" in monitor else {}
        wanted |= {"class": monitor["classes"][0]} if "classes" in monitor else {}
        for labels, value in scrape.find("prmonitor_(?:segment_)?confusion", **wanted):
            place = thresholds.index(float(labels["threshold"])), CELLS.index(labels["cell"])
            found[labels.get("segment_value", "")][place] = value
        for country, cells in expected.items():
            if not np.array_equal(found[country], cells):
                raise WrongTotals(
                    f"Monitor {name} has, for {country or 'all countries'},\n{found[country]}\n"
                    f"where the workload gives\n{cells}"
                )


def _kept(pairs: pl.DataFrame, monitor: Settings) -> pl.DataFrame:
    where = monitor["predictions"].get("where")
    return pairs.filter(**where) if where else pairs


def _history(daemon: Daemon, name: str, settings: Settings, country: str) -> dict[str, Any]:
    query = {"monitor": name, "from": WINDOW, "segment": "country", "value": country}
    if classes := settings["monitors"][name].get("classes"):
        query["class"] = classes[0]
    return json.loads(daemon.get(f"/api/v1/history?{urlencode(query)}"))


def check_minutes(daemon: Daemon, pairs: pl.DataFrame, settings: Settings) -> None:
    """As finely as a peer: every cell at every threshold, for each minute and country."""
    name, monitor = next(iter(settings["monitors"].items()))
    for (country,), own in _kept(pairs, monitor).group_by("country"):
        found = _history(daemon, name, settings, country)
        starts_ms = [datetime.fromisoformat(start).timestamp() * 1000 for start in found["start"]]
        weighted = "weight" in monitor["predictions"]
        expected = expected_by_period(own, starts_ms, monitor["thresholds"], weighted)
        if not np.array_equal(np.stack([found[cell] for cell in CELLS], axis=-1), expected):
            raise WrongTotals(f"Monitor {name} has other counts by minute for {country}.")


def _loopback_bytes() -> int:
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])
