"""A monitor as items in a key-value store. A checkpoint costs what changed since the last one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import Histogram
from prmonitor.aggregate.history.buckets import Span
from prmonitor.join.join import Join
from prmonitor.model.events import Floats
from prmonitor.model.spec import WHOLE
from prmonitor.monitor import Monitor
from prmonitor.state import journal, pages, records
from prmonitor.state.items import (
    NOTES,
    PREFIXES,
    IncompleteState,
    Items,
    StoredItems,
    by_prefix,
    parse_key,
)
from prmonitor.state.migrations import read_monitor_record
from prmonitor.state.records import Header, HistogramRecord, MonitorRecord, histogram_key, part_key

HEADER, MONITOR, RANGES = "_reader", "about", "bins"
"""Keys that sort before those of pages and rows, which need them to be loaded."""


class CheckpointedState:
    """Write all of `changes` in one transaction, and call `saved` if it commits."""

    def __init__(self, monitor: Monitor, header: Header) -> None:
        self.monitor, self.header = monitor, header
        self._journal = None if header.join else journal.Journal(monitor.join.buffer)
        self._deleted: list[str] = []
        self.notes: dict[str, bytes] = {}
        """What the owner keeps beside the header, because it is large or seldom changes."""
        self._pages = pages.Pages()
        self._past = {prefix: Items[Span](prefix) for prefix in PREFIXES}
        self._notes = Items[str](NOTES)
        self._ranges: dict[str, bytes] = {}

    @property
    def join(self) -> Join:
        return self.monitor.join

    @property
    def _parts(self) -> list[journal.Journal | pages.Pages | Items[Any]]:
        rows = [] if self._journal is None else [self._journal]
        return [*rows, self._pages, self._notes, *self._past.values()]

    def share_join(self, name: str) -> None:
        """From now on its join is stored under this name, and by someone else."""
        if self._journal is not None:
            self._deleted = self._journal.keys()
        self._journal, self.header.join = None, name

    def changes(self) -> Iterator[tuple[str, bytes | memoryview | None]]:
        """Each key with its new value, or with None to delete it."""
        counts, join = self.monitor.counts, self.monitor.join
        yield from ((key, None) for key in self._deleted)
        if self._journal is not None:
            yield from self._journal.changes(join.state.settled_before_s)
        yield from self._pages.changes(counts)
        counts.bring_past_up_to_date()
        for prefix, buckets in by_prefix(counts).items():
            yield from self._past[prefix].changes(buckets.values)
        yield from self._notes.changes(self.notes)
        ranges = {key: own.tobytes() for key, own in _ranges(counts).items()}
        yield from ((key, None) for key in self._ranges.keys() - ranges.keys())
        yield from ((key, own) for key, own in ranges.items() if own != self._ranges.get(key))
        histograms = {
            histogram_key(spec, 0, part): [
                HistogramRecord(histogram_key(spec, generation, part), h.first, h.spec.thresholds)
                for generation, h in enumerate(own.family(spec))
            ]
            for part, own in counts.every().items()
            for spec in own.histograms
        }
        items, rows = sum(map(len, self._parts)) + len(ranges) + 1, len(join.buffer.table.rows)
        state = None if self.header.join else join.state
        record = MonitorRecord(counts.spec, state, histograms, rows, items, (*counts.parts,))
        yield MONITOR, records.MONITOR.dump_json(record)
        yield HEADER, records.HEADER.dump_json(self.header)

    def saved(self) -> None:
        for part in self._parts:
            part.saved()
        self._deleted = []
        self._ranges = {key: own.tobytes() for key, own in _ranges(self.monitor.counts).items()}

    @staticmethod
    def restore(items: StoredItems, shared: Join | None = None) -> "CheckpointedState":
        """`shared` is the join that its header names."""
        items = iter(items)
        header, (key, value) = read_header(items), next(items, ("", b""))
        if key != MONITOR:
            raise IncompleteState
        record = read_monitor_record(value)
        if (join := record.join or shared) is None:
            raise IncompleteState
        restored = CheckpointedState(Monitor(record.spec, join), header)
        restored._load(items, record)
        return restored

    def _load(self, items: Iterator[tuple[str, bytes]], record: MonitorRecord) -> None:
        counts, missing = self.monitor.counts, record.items - 1
        histograms, ranges = _histograms(counts, record), _ranges(counts)
        for key, value in items:
            if key.startswith(journal.PREFIX):  # They sort last.
                items = chain([(key, value)], items)
                break
            missing -= 1
            if key.startswith(pages.PREFIX):
                self._pages.load(histograms, key, value)
            elif key.startswith(PREFIXES):
                prefix, span = parse_key(key)
                by_prefix(counts)[prefix].values[span] = self._past[prefix].stored[span] = value
            elif key.startswith(NOTES):
                name = key.removeprefix(NOTES)
                self.notes[name] = self._notes.stored[name] = value
            else:
                ranges[key].reshape(-1)[:], self._ranges[key] = np.frombuffer(value), value
        if record.join and self._journal is not None:
            self._journal.restore(items, missing, record.rows, record.join.settled_before_s)
        elif missing:
            raise IncompleteState


def read_header(items: Iterator[tuple[str, bytes]]) -> Header:
    """From the first of a monitor's items."""
    key, value = next(items, ("", b""))
    if key != HEADER:
        raise IncompleteState
    return records.HEADER.validate_json(value)


def _ranges(counts: Counts) -> dict[str, Floats]:
    return {RANGES + part_key(part): own.ranges for part, own in counts.every().items()}


def _histograms(whole: Counts, record: MonitorRecord) -> dict[str, Histogram]:
    """Put each where it was, and return them by the keys of their stored pages."""
    keyed = {}
    parts = {part: whole.open(part) for part in (WHOLE, *record.parts)}
    for part, counts, spec in ((p, own, s) for p, own in parts.items() for s in own.histograms):
        histogram, key = counts.histograms[spec], histogram_key(spec, 0, part)
        for generation, stored in enumerate(record.histograms.get(key, ())):
            if generation:
                histogram = counts.new_histogram(replace(spec, thresholds=stored.thresholds))
                counts.inherited.setdefault(spec, []).append(histogram)
            histogram.first, keyed[stored.key] = stored.first, histogram
    return keyed
