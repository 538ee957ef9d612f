"""A monitor as items in a key-value store. A checkpoint costs what changed since the last one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import Histogram
from prmonitor.kernels import paging
from prmonitor.model.events import Floats
from prmonitor.monitor import Monitor
from prmonitor.state import journal, pages, records
from prmonitor.state.migrations import read_monitor_record
from prmonitor.state.records import Header, HistogramRecord, MonitorRecord, histogram_key

HEADER, MONITOR, RANGES = "_reader", "about", "bins"
"""Keys that sort before those of pages and rows, which need them to be loaded."""


class IncompleteState(Exception):
    """Some of the items are missing."""


class CheckpointedState:
    """Write all of `changes` in one transaction, and call `saved` if it commits."""

    def __init__(self, monitor: Monitor, header: Header) -> None:
        self.monitor, self.header = monitor, header
        self._journal = journal.Journal(monitor.join.buffer)
        self._pages = pages.Pages()
        self._ranges: Floats | None = None

    def changes(self) -> Iterator[tuple[str, bytes | memoryview | None]]:
        """Each key with its new value, or with None to delete it."""
        counts, join = self.monitor.counts, self.monitor.join
        yield from self._journal.changes(join.state.settled_before_s)
        yield from self._pages.changes(counts)
        if self._ranges is None or not np.array_equal(self._ranges, counts.ranges):
            yield RANGES, counts.ranges.tobytes()
        histograms = {
            histogram_key(spec): [
                HistogramRecord(histogram_key(spec, generation), own.first, own.spec.thresholds)
                for generation, own in enumerate(counts.family(spec))
            ]
            for spec in counts.histograms
        }
        items = len(self._journal) + len(self._pages) + 2
        record = MonitorRecord(
            counts.spec, join.state, histograms, len(join.buffer.table.rows), items
        )
        yield MONITOR, records.MONITOR.dump_json(record)
        yield HEADER, records.HEADER.dump_json(self.header)

    def saved(self) -> None:
        self._journal.saved()
        self._pages.saved()
        self._ranges = self.monitor.counts.ranges.copy()

    @staticmethod
    def restore(items: Iterable[tuple[str, bytes]]) -> "CheckpointedState":
        """From all of a monitor's items, in the order of their keys."""
        items = iter(items)
        first = dict(islice(items, 2))
        if list(first) != [HEADER, MONITOR]:
            raise IncompleteState
        record = read_monitor_record(first[MONITOR])
        monitor = Monitor(record.spec, record.join)
        buffer, histograms = monitor.join.buffer, _histograms(monitor.counts, record)
        buffer.grow_to(record.rows)
        paging.fault_in_background(buffer.table.rows)
        restored = CheckpointedState(monitor, records.HEADER.validate_json(first[HEADER]))
        missing = record.items - 1
        for key, value in items:
            missing -= 1
            if key.startswith(journal.PREFIX):
                restored._journal.load(key, value)
            elif key.startswith(pages.PREFIX):
                restored._pages.load(histograms, key, value)
            else:
                monitor.counts.ranges.reshape(-1)[:] = np.frombuffer(value)
        if missing:
            raise IncompleteState
        buffer.rebuild(record.join.settled_before_s)
        return restored


def _histograms(counts: Counts, record: MonitorRecord) -> dict[str, Histogram]:
    """Put each where it was, and return them by the keys of their stored pages."""
    keyed = {}
    for spec, histogram in counts.histograms.items():
        for generation, stored in enumerate(record.histograms.get(histogram_key(spec), ())):
            if generation:
                histogram = counts.new_histogram(replace(spec, thresholds=stored.thresholds))
                counts.inherited.setdefault(spec, []).append(histogram)
            histogram.first, keyed[stored.key] = stored.first, histogram
    return keyed
