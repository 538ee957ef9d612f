"""A monitor as items in a key-value store. A checkpoint costs what changed since the last one."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from prmonitor.core import journal, pages, paging
from prmonitor.core.counts import Counts
from prmonitor.core.events import Floats
from prmonitor.core.held import WITH_LABEL, WITHOUT_LABEL
from prmonitor.core.monitor import Monitor, Totals
from prmonitor.core.outages import Outages
from prmonitor.core.sampling import Sampling
from prmonitor.core.segments import Places
from prmonitor.core.spec import MonitorSpec, TallySpec
from prmonitor.core.tally import Tally

Change = tuple[str, bytes | memoryview | None]
"""A key and its new value, or None to delete it."""

SUMMARY, RANGES = "about", "bins"
"""Keys that sort before those of pages and rows, which need them to be loaded."""


class IncompleteState(Exception):
    """Some of the items are missing."""


class Checkpointer:
    """Write all of `changes` in one transaction, and call `saved` if it commits."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self._journal = journal.Journal(monitor.held)
        self._pages = pages.Pages()
        self._ranges: Floats | None = None

    def changes(self) -> Iterator[Change]:
        counts = self.monitor.counts
        yield from self._journal.changes(self.monitor.totals.settled_before_s)
        yield from self._pages.changes(counts)
        if self._ranges is None or not np.array_equal(self._ranges, counts.ranges):
            yield RANGES, counts.ranges.tobytes()
        items = len(self._journal) + len(self._pages) + 2
        yield SUMMARY, json.dumps(_summarise(self.monitor) | {"items": items}).encode()

    def saved(self) -> None:
        self._journal.saved()
        self._pages.saved()
        self._ranges = self.monitor.counts.ranges.copy()

    @staticmethod
    def restore(items: Iterable[tuple[str, bytes]]) -> "Checkpointer":
        """From all of a monitor's items, in the order of their keys."""
        items = iter(items)
        key, value = next(items, ("", b""))
        if key != SUMMARY:
            raise IncompleteState
        summary = json.loads(value)
        monitor, tallies = from_summary(summary)
        monitor.held.grow_to(summary["rows"])
        paging.fault_in_background(monitor.held.table.rows)
        restored, missing = Checkpointer(monitor), summary["items"] - 1
        for key, value in items:
            missing -= 1
            if key.startswith(journal.PREFIX):
                restored._journal.load(key, value)
            elif key.startswith(pages.PREFIX):
                restored._pages.load(tallies, key, value)
            else:
                monitor.counts.ranges.reshape(-1)[:] = np.frombuffer(value)
        if missing:
            raise IncompleteState
        monitor.held.rebuild(monitor.totals.settled_before_s)
        return restored


def _summarise(monitor: Monitor) -> dict[str, Any]:
    counts = monitor.counts
    return {
        "spec": vars(monitor.spec) | {"extra": [vars(tally) for tally in monitor.spec.extra]},
        "clock_ms": monitor.clock_ms,
        "tallies": {
            pages.tally_name(spec): [[t.first, t.spec.thresholds] for t in counts.family(spec)]
            for spec in counts.tallies
        },
        "places": {name: asdict(places) for name, places in counts.places.items()},
        "rows": len(monitor.held.table.rows),
        "labelled": monitor.held.table.registers[[WITHOUT_LABEL, WITH_LABEL]].tolist(),
        "totals": asdict(monitor.totals),
        "outcomes": {stream: counted.tolist() for stream, counted in monitor.outcomes.items()},
        "refused": list(monitor.refused.items()),
        "delays": monitor.delays.tolist(),
        "outages": monitor.outages.to_json(),
        "sampling": asdict(monitor.sampling),
    }


def _frozen(value: Any) -> Any:
    """JSON with its lists turned back into tuples."""
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def from_summary(summary: dict[str, Any]) -> tuple[Monitor, dict[str, Tally]]:
    """The monitor without its rows and counts, and its tallies by their stored names."""
    settings = _frozen(summary["spec"])
    extra = tuple(TallySpec(**tally) for tally in settings["extra"])
    monitor = Monitor(
        MonitorSpec(**(settings | {"extra": extra})),
        summary["clock_ms"],
        totals=Totals(**summary["totals"]),
        refused=Counter(dict(_frozen(summary["refused"]))),
        outages=Outages.from_json(summary["outages"]),
        sampling=Sampling(**summary["sampling"]),
    )
    monitor.held.table.registers[[WITHOUT_LABEL, WITH_LABEL]] = summary["labelled"]
    monitor.delays[:] = summary["delays"]
    for stream, counted in monitor.outcomes.items():
        counted[:] = summary["outcomes"][stream]
    monitor.counts.places = {name: Places(**saved) for name, saved in summary["places"].items()}
    return monitor, _place_tallies(monitor.counts, _frozen(summary["tallies"]))


def _place_tallies(counts: Counts, saved: dict[str, Any]) -> dict[str, Tally]:
    named = {}
    for spec, tally in counts.tallies.items():
        for generation, (first, thresholds) in enumerate(saved[pages.tally_name(spec)]):
            if generation:
                tally = counts.new_tally(replace(spec, thresholds=thresholds))
                counts.inherited.setdefault(spec, []).append(tally)
            tally.first = first
            named[pages.tally_name(spec, generation)] = tally
    return named
