"""The daemon against itself: what a setting or a kind of load adds."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from benchmarks.bench import FULL, MEDIUM, SMALL, Bench
from benchmarks.daemon import BOUND, WINDOW, Daemon, Scrape, Settings, monitor_settings, one_monitor
from benchmarks.encodings import CLASSES
from benchmarks.harness import SCRAPED, Run, interleave, run_daemon
from benchmarks.report import Row, speed
from benchmarks.topics import Backlog
from benchmarks.workload import COUNTRIES, MORE_COUNTRIES, Workload

_REQUESTS = (
    "overview", "monitor?monitor=fraud", f"tables?monitor=fraud&window={WINDOW}&view=live",
    "tables?monitor=fraud&from=8h&to=4h", "history?monitor=fraud&from=12h",
)  # fmt: skip
PAGE = {f"/api/v1/{request}": 3.0 for request in _REQUESTS}
"""What an open page asks for, and how often."""
FEATURES: dict[str, Settings] = {
    "Weights": {"predictions": {"weight": "amount"}},
    "Three classes": {
        "classes": CLASSES,
        "predictions": {"score": "scores"},
        "labels": {"label": "verdict"},
    },
    "A bound with `per`": {"bounds": [BOUND | {"per": "country"}]},
    "A bound with `max_drop`": {"bounds": [BOUND | {"recall": {"max_drop": 0.05}}]},
    "Estimates": {"bounds": [BOUND | {"estimated": True}]},
}


def _cost(ours: Run, base: Run) -> str:
    return f"{ours.cpu_s / base.cpu_s:.2f}x the CPU"


def _compare(
    bench: Bench,
    events: int,
    contenders: Mapping[str, Callable[[], Run]],
    result: Callable[[Run, Run], str] = _cost,
) -> Iterator[Row]:
    """Each of the others against the first."""
    (base_name, base), *others = interleave(contenders, bench.runs).items()
    for name, run in others:
        against = f"{base_name}: {speed(base, events)}"
        yield Row(f"{name}, {events // 2:,} pairs", speed(run, events), against, result(run, base))


def _thresholds(count: int) -> list[float]:
    return [i / 100 for i in range(count)]


def _varied(backlog: Backlog, i: int, windows: Sequence[str]) -> Settings:
    """No two have the same thresholds or bound. Half have a second window, a third no segments."""
    threshold = (40 + i) / 100
    bound = {"threshold": threshold, "precision": {"min": 0.2}, "recall": {"min": 0.5}}
    return monitor_settings(
        backlog,
        thresholds=[(10 + i) / 100, threshold, (70 + i) / 100],
        windows=[WINDOW, *[windows[i // 2 % len(windows)]] * (i % 2)],
        segments=["country"] * (i % 3 < 2),
        bounds=[bound],
    )


def monitors(bench: Bench) -> Iterator[Row]:
    def compared(backlog: Backlog, kinds: Mapping[str, list[Settings]]) -> Iterator[Row]:
        contenders = {"One monitor": partial(run_daemon, backlog, one_monitor(backlog))}
        for name, each in kinds.items():
            many = {"monitors": {f"model-{i}": own for i, own in enumerate(each)}}
            contenders[f"20 monitors {name}"] = partial(run_daemon, backlog, many)
        return _compare(bench, backlog.events, contenders, result)

    def result(ours: Run, base: Run) -> str:
        return f"{_cost(ours, base)}, {ours.loopback_bytes / base.loopback_bytes:.2f}x the traffic"

    backlog = bench.backlog(Workload(SMALL))
    kinds = {
        "on two topics": [monitor_settings(backlog) for _ in range(20)],
        "that count differently": [_varied(backlog, i, ["15m", "1h"]) for i in range(20)],
        "with three longest windows": [_varied(backlog, i, ["6h", "1d"]) for i in range(20)],
    }
    yield from compared(backlog, kinds)
    backlog = bench.backlog(Workload(SMALL, countries=(*COUNTRIES, *MORE_COUNTRIES)))
    wheres = ({"where": {"country": own}} for own in backlog.workload.countries)
    split = [monitor_settings(backlog, predictions=where) for where in wheres]
    yield from compared(backlog, {"that split a topic by `where`": split})


def wait(bench: Bench) -> Iterator[Row]:
    contenders = {}
    for minutes in (3, 30):
        workload = Workload(FULL, max_delay_ms=minutes * 60_000)
        backlog = bench.backlog(workload)
        held = len(backlog.pairs) * workload.max_delay_ms // workload.span_ms
        name = f"A wait that holds {held:,} predictions"
        contenders[name] = partial(run_daemon, backlog, one_monitor(backlog))
    yield from _compare(bench, backlog.events, contenders)


def thresholds(bench: Bench) -> Iterator[Row]:
    backlog = bench.backlog(Workload(FULL))
    many = one_monitor(backlog, thresholds=_thresholds(100))
    contenders = {
        "9 thresholds": partial(run_daemon, backlog, one_monitor(backlog)),
        "100 thresholds": partial(run_daemon, backlog, many),
    }
    yield from _compare(bench, backlog.events, contenders)


def malformed(bench: Bench) -> Iterator[Row]:
    clean, damaged = (bench.backlog(Workload(SMALL, malformed=share)) for share in (0, 0.01))
    lines: list[int] = []

    def count_lines(daemon: Daemon, _: Scrape) -> None:
        lines.append(len(daemon.log))

    def result(ours: Run, base: Run) -> str:
        return f"{base.cpu_s / ours.cpu_s:.2f}x as fast, {max(lines)} lines of log"

    contenders = {
        "Clean": partial(run_daemon, clean, one_monitor(clean)),
        "1% malformed": partial(run_daemon, damaged, one_monitor(damaged), inspect=count_lines),
    }
    yield from _compare(bench, clean.events, contenders, result)


def scrape(bench: Bench) -> Iterator[Row]:
    backlog = bench.backlog(Workload(FULL))
    settings = one_monitor(backlog, thresholds=_thresholds(84))
    series: list[int] = []
    run = partial(run_daemon, backlog, settings, inspect=lambda _, last: series.append(last.series))

    def result(ours: Run, base: Run) -> str:
        slower = ours.wall_s / base.wall_s
        return f"{_cost(ours, base)}, {slower:.2f}x the time, at {max(series):,} series"

    contenders = {
        "Neither": partial(run, visits={}),
        "A scrape and a page refresh every 3 s": partial(run, visits=SCRAPED | PAGE),
    }
    yield from _compare(bench, backlog.events, contenders, result)


def features(bench: Bench) -> Iterator[Row]:
    backlog = bench.backlog(Workload(MEDIUM, "rich"))
    contenders = {
        name: partial(run_daemon, backlog, one_monitor(backlog, **changes))
        for name, changes in ({"Without": {}} | FEATURES).items()
    }
    yield from _compare(bench, backlog.events, contenders)


def past(bench: Bench) -> Iterator[Row]:
    """A shorter backlog is as dense, because each of its minutes begins new samples."""
    hour = Workload(FULL)
    backlog = bench.backlog(replace(hour, span_ms=hour.span_ms * bench.size(FULL) // FULL))
    program, spent_s = (sys.executable, "-m", "benchmarks.timed_past"), []

    def read_stopwatch(daemon: Daemon, _: Scrape) -> None:
        log = "".join(daemon.log)
        began, ended = re.findall(r"(?:Serving on|Stopped\.).*\[past: (.*)\]", log)
        spent_s.append(float(ended) - float(began))

    runs = [
        run_daemon(backlog, one_monitor(backlog), inspect=read_stopwatch, program=program)
        for _ in range(bench.runs)
    ]
    shares = [own / run.cpu_s for own, run in zip(spent_s, runs, strict=True)]
    yield Row(
        f"History and examples, {len(backlog.pairs):,} pairs",
        speed(sorted(runs, key=lambda run: run.cpu_s)[len(runs) // 2], backlog.events),
        result=f"{median(shares):.1%} of the CPU ({min(shares):.1%} to {max(shares):.1%})",
    )


_ALL = monitors, wait, thresholds, malformed, scrape, features, past
SCENARIOS = {run.__name__: run for run in _ALL}
