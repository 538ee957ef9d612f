"""Put any amount of events in order of arrival, in little memory: an external merge sort."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from prmonitor.kernels.hashing import Hashes
from prmonitor.model.batch import Batch
from prmonitor.model.events import Events, Ints, Labels, Predictions, Segment

# Shuffled input keeps about one block of each chunk in memory while it is merged.
BLOCK_ROWS = 1 << 13
BATCH_ROWS = 1 << 18
_PREFIX_SHIFT = 46

E = TypeVar("E", bound=Events)


def first_ms(batch: Batch) -> int:
    """Here and below, each part of a batch is sorted by arrival."""
    return min(int(part.arrival[0]) for part in batch.parts)


def last_ms(batch: Batch) -> int:
    return max(int(part.arrival[-1]) for part in batch.parts)


def split(batch: Batch, at_ms: int) -> tuple[Batch, Batch]:
    """What arrives before this time, and the rest."""
    predictions, labels = _split(batch.predictions, at_ms), _split(batch.labels, at_ms)
    return Batch(predictions[0], labels[0]), Batch(predictions[1], labels[1])


def find(known: Hashes, ids: Hashes) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each id its first place among the sorted known ones, or a neighbour's, and which."""
    # Searching in order stays within the cache.
    order, places = ids.argsort(), np.empty(len(ids), np.intp)
    places[order] = np.minimum(known.searchsorted(ids[order]), len(known) - 1)
    return places, known[places] == ids


@dataclass(frozen=True, order=True)
class _Block:
    first_ms: int
    is_labels: bool
    offset: int
    rows: int

    @property
    def rank(self) -> tuple[bool, int]:
        """Among events that arrive together: predictions first, then as they were read."""
        return self.is_labels, self.offset


class Ordering:
    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._blocks: list[_Block] = []
        self._size = 0
        self._first_ms: int | None = None
        self.last_ms: dict[type[Events], int] = {}
        """The latest arrival of each kind of event."""

    @property
    def first_ms(self) -> int:
        return self._first_ms or 0

    def add(self, events: Predictions | Labels) -> None:
        events = _sorted(events)
        if not len(events):
            return
        self._scratch.seek(self._size)
        is_in_order = events.arrival[0] >= self.last_ms.get(type(events), 0)
        rows = BATCH_ROWS // 4 if is_in_order else BLOCK_ROWS
        has_one_time = np.array_equal(events.time, events.arrival)
        for start in range(0, len(events), rows):
            block = events[start : start + rows]
            if isinstance(block, Predictions):
                segments = tuple(map(_compact, block.segments))
                variant = block.variant and _compact(block.variant)
                block = replace(block, segments=segments, variant=variant)
            if has_one_time:
                block = replace(block, arrival=block.time)  # One array is stored once.
            first, last = map(int, block.arrival[[0, -1]])
            self._blocks.append(_Block(first, isinstance(block, Labels), self._size, len(block)))
            self.last_ms[type(block)] = max(last, self.last_ms.get(type(block), 0))
            self._first_ms = first if self._first_ms is None else min(first, self._first_ms)
            pickle.dump(block, self._scratch, protocol=5)
            self._size = self._scratch.tell()

    def events(self, kind: type[E]) -> Iterator[E]:
        """Parts in the order of reading, each sorted by arrival."""
        for block in self._blocks:
            if block.is_labels == (kind is Labels):
                yield self._load(block)

    def rows(self, kind: type[Events]) -> int:
        return sum(block.rows for block in self._blocks if block.is_labels == (kind is Labels))

    def having(self, kind: type[E], ids: Hashes) -> Iterator[E]:
        """Of each part, the events with one of these sorted ids."""
        # A table of the ids' first bits rules out most events ten times faster than a search.
        may_have = np.zeros(1 << 64 - _PREFIX_SHIFT, np.bool_)
        may_have[(ids >> _PREFIX_SHIFT).view(np.int64)] = True
        for part in self.events(kind):
            rows = np.flatnonzero(may_have[(part.id >> _PREFIX_SHIFT).view(np.int64)])
            yield part[rows[find(ids, part.id[rows])[1]]]

    def prediction_arrivals(self) -> tuple[Hashes, Ints]:
        """Ids and arrivals, sorted in that order."""
        parts = [pl.DataFrame({"id": p.id, "arrival": p.arrival}) for p in self.events(Predictions)]
        table = pl.concat(parts).sort("id", "arrival")
        return table["id"].to_numpy(), table["arrival"].to_numpy()

    def batches(self) -> Iterator[Batch]:
        waiting = sorted(self._blocks, reverse=True)
        loaded: dict[_Block, Events] = {}
        while waiting:
            # Loading as much as is carried over keeps the work linear.
            wanted = max(BATCH_ROWS, sum(map(len, loaded.values())))
            while waiting and wanted > 0:
                block = waiting.pop()
                loaded[block] = self._load(block)
                wanted -= block.rows
            ready = _take_ready(loaded, waiting[-1] if waiting else None)
            yield Batch(
                _merged([part for part in ready if isinstance(part, Predictions)]),
                _merged([part for part in ready if isinstance(part, Labels)]),
            )

    def _load(self, block: _Block) -> Any:
        self._scratch.seek(block.offset)
        return pickle.load(self._scratch)


def _take_ready(loaded: dict[_Block, Events], following: _Block | None) -> list[Events]:
    """Remove the events that come before everything in the blocks still on disk."""
    ready = []
    for block in sorted(loaded, key=lambda block: block.rank):
        before = [loaded.pop(block)]
        if following:
            before, after = _split(before, following.first_ms + (block.rank < following.rank))
            loaded.update((block, events) for events in after)
        ready += before
    return ready


def _split(parts: list[E], at_ms: int) -> tuple[list[E], list[E]]:
    cuts = [(part, int(part.arrival.searchsorted(at_ms))) for part in parts]
    return (
        [part if cut == len(part) else part[:cut] for part, cut in cuts if cut],
        [part[cut:] if cut else part for part, cut in cuts if cut < len(part)],
    )


def _compact(segment: Segment) -> Segment:
    """Otherwise every block would carry all the values of an unbounded field."""
    return segment.compacted() if len(segment.values) > BLOCK_ROWS // 8 else segment


def _merged(parts: list[E]) -> list[E]:
    """Ties keep the order in which they were read."""
    return [_sorted(type(parts[0]).concatenate(parts))] if parts else []


def _sorted(events: E) -> E:
    arrival = events.arrival
    if (arrival[1:] >= arrival[:-1]).all():
        return events
    offsets, bits = arrival - arrival.min(), len(arrival).bit_length()
    if int(offsets.max()).bit_length() + bits > 63:
        return events[arrival.argsort(kind="stable")]
    # Sorting values is several times faster than a stable argsort, so the row rides in the key.
    keys = offsets << bits | np.arange(len(arrival))
    keys.sort()
    return events[keys & ((1 << bits) - 1)]
