"""Keeping examples up to date with a join's changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.history import examples
from prmonitor.aggregate.history.buckets import Buckets, Span
from prmonitor.aggregate.history.candidates import (
    ID_HASH,
    ROW,
    ROW_WEIGHT,
    SCORE,
    STATE,
    TIME,
    Candidates,
    ChangedRows,
)
from prmonitor.aggregate.history.examples import Example, Sample
from prmonitor.aggregate.history.ids import IdFinder
from prmonitor.aggregate.history.pending import BinOf, Codes
from prmonitor.join.dictionary import Dictionary
from prmonitor.model.batch import Batch
from prmonitor.model.events import OTHER_SEGMENT, Ints
from prmonitor.model.spec import ExampleGroup, MonitorSpec, Part

_MOST_OPEN = 1024
"""Buckets, in catch-up. Then they are put away, though no checkpoint has come."""
_MOST_QUEUED = 1 << 14
"""Rows. The longer they wait, the more are pushed out before they become Python objects."""


class _Queue:
    """Rows of one part and class that changed samples."""

    def __init__(self) -> None:
        self._runs: dict[Candidates, list[tuple[int, Ints, list[NDArray[Any]]]]] = defaultdict(list)

    def add(self, candidates: Candidates, first: int, listed: Ints, codes: Codes) -> None:
        """`first` is the number of row 0, among all rows that the sampler has seen."""
        own_codes = [own[listed[:, ROW]] for own in codes.values()]
        self._runs[candidates].append((first, listed, own_codes))

    def columns(self) -> list[NDArray[Any]]:
        """Of those still in: hashes, times, scores, states, weights, and each field's codes."""
        found = []
        for candidates, runs in self._runs.items():
            firsts, parts, codes = zip(*runs, strict=True)
            listed = np.concatenate(parts)
            listed[:, ROW] += np.repeat(firsts, [*map(len, parts)])
            fields = map(np.concatenate, zip(*codes, strict=True))
            is_in = candidates.still_in(listed)
            found.append([own[is_in] for own in (listed, *fields)])
        listed, *each = map(np.concatenate, zip(*found, strict=True))
        # Once each and in their order, though several filters have listed them.
        _, order = np.unique(listed[:, ROW], return_index=True)
        ints = listed[order].T
        hashes, floats = ints[ID_HASH].view(np.uint64), ints.view(np.float64)
        columns = [hashes, ints[TIME], floats[SCORE], ints[STATE], floats[ROW_WEIGHT]]
        return columns + [own[order] for own in each]


class Sampler:
    """For a monitor and all its parts. It follows the same view as the history."""

    def __init__(
        self, spec: MonitorSpec, dictionaries: Mapping[str, Dictionary], watermark_ms: int
    ) -> None:
        resolution = spec.examples.resolution if spec.examples else None
        self.buckets, self.ids = Buckets(self._merge, resolution, watermark_ms), IdFinder()
        self._spec, self._dictionaries = spec, dictionaries
        self._groups = defaultdict[tuple[str, int], list[ExampleGroup]](list)
        for group in spec.examples.groups if spec.examples else ():
            self._groups[group.counted, group.target].append(group)
        self._filters: dict[tuple[str, ExampleGroup], Candidates] = {}
        self._queues = defaultdict[tuple[Part, int], _Queue](_Queue)
        self._unnamed: list[Ints] = []
        """The rows that were queued in this batch."""
        self._seen = self._queued = 0
        self._open: dict[Span, dict[tuple[object, ...], Example]] = {}
        """The buckets that have changed since the last flush, with more than they will keep."""

    def add(self, part: Part, target: int, changed: ChangedRows, bin_of: BinOf) -> None:
        groups = self._groups.get((part.kind, target), ())
        # Making a filter empties the queues, which must not part one row's listings.
        for group, candidates in [(group, self._filter(part, group)) for group in groups]:
            load = partial(self._load, part.variant, group)
            if len(listed := candidates.rows(changed, bin_of((group.threshold,), ()), load)):
                self._queues[part, target].add(candidates, self._seen, listed, changed.codes)
                self._unnamed.append(listed)
                self._queued += len(listed)
        self._seen += len(changed.times)

    def end_batch(self, batch: Batch, watermark_ms: int) -> None:
        if self._spec.examples:
            if self._queued > _MOST_QUEUED or self.ids.is_full or self.ids.dropped:
                self._drain()
            horizon_ms = watermark_ms + self._spec.join.horizon.ahead_ms
            wanted = [listed.view(np.uint64)[:, ID_HASH] for listed in self._unnamed]
            self.ids.end_batch(batch, wanted, horizon_ms)
            self._unnamed = []
        if len(self._open) > _MOST_OPEN:
            self.age(watermark_ms)

    def flush(self) -> None:
        """Bring `buckets` up to date."""
        self._drain()
        for span, own in self._open.items():
            self.buckets.put(span, [self._thinned(own.values(), span)])
        self._open = {}

    def age(self, watermark_ms: int) -> None:
        self.flush()
        if self.buckets.age(watermark_ms):
            self._filters = {}

    def fill_in(self, find: Callable[[set[int]], Mapping[int, str]]) -> None:
        """The ids of a replay, which looks them up once it knows which it needs."""
        self.flush()
        found = {span: examples.decode(value) for span, value in self.buckets.values.items()}
        texts = find({example.id_hash for own in found.values() for example in own})
        for span, own in found.items():
            named = [example._replace(id=texts[example.id_hash]) for example in own]
            self.buckets.put(span, [examples.encode(named)])

    def _filter(self, part: Part, group: ExampleGroup) -> Candidates:
        names = self._dictionaries[group.per].names if group.per else [""]
        candidates = self._filters.get((part.variant, group))
        if candidates is None or candidates.names != names:
            self.flush()  # A new filter learns what is kept from the buckets.
            candidates = self._filters[part.variant, group] = Candidates(self._spec, group, names)
        return candidates

    def _load(
        self, variant: str, group: ExampleGroup, time_ms: int
    ) -> tuple[Span, Iterable[Sample]]:
        [span] = self.buckets.spans(np.array([time_ms]))
        own = [example for example in self._opened(span).values() if example.variant == variant]
        return span, examples.samples(own, [group], self._spec, self._dictionaries)

    def _drain(self) -> None:
        """Bring the open buckets up to date. The texts of ids are looked up together."""
        if self._queues and (spec := self._spec.examples):
            found = {key: queue.columns() for key, queue in self._queues.items()}
            spans = {key: self.buckets.spans(columns[1]) for key, columns in found.items()}
            touched = {span for own in spans.values() for span in own}
            known = {own.id_hash: own.id for span in touched for own in self._opened(span).values()}
            new = (hashes[~np.signbit(weights)] for hashes, _, _, _, weights, *_ in found.values())
            wanted = {key for hashes in new for key in hashes.tolist()} - known.keys()
            if spec.has_ids_on_disk:
                known |= dict.fromkeys(wanted, "")
            else:
                known |= self.ids.find(wanted, spec.id_fields)
            for (part, target), columns in found.items():
                self._change(part, target, spans[part, target], columns, known)
        self._queues.clear()
        self._unnamed, self._queued, self.ids.earlier = [], 0, []

    def _change(
        self,
        part: Part,
        target: int,
        spans: list[Span],
        columns: list[NDArray[Any]],
        known: dict[int, str],
    ) -> None:
        fields = [(field, self._dictionaries[field].names) for field in self._spec.segments]
        rows = zip(
            spans, np.signbit(columns[4]).tolist(), *(own.tolist() for own in columns), strict=True
        )
        where = part.variant, part.kind, target
        for span, leaves, id_hash, time_ms, score, state, weight, *codes in rows:
            key = id_hash, time_ms, state, *where
            if leaves and (old := self._open[span].pop(key, None)):
                self.ids.dropped[id_hash] = old.id
            elif not leaves and id_hash in known:
                segments = {
                    field: names[code] if code < len(names) else OTHER_SEGMENT
                    for (field, names), code in zip(fields, codes, strict=True)
                }
                self._open[span][key] = Example(
                    known[id_hash], id_hash, time_ms, score, state, weight, segments, *where
                )

    def _opened(self, span: Span) -> dict[tuple[object, ...], Example]:
        if span not in self._open:
            stored = self.buckets.values.get(span)
            self._open[span] = {own.key: own for own in examples.decode(stored)} if stored else {}
        return self._open[span]

    def _thinned(self, found: Iterable[Example], span: Span | None = None) -> bytes:
        groups = self._spec.examples.groups if self._spec.examples else ()
        kept: dict[tuple[object, ...], Example] = {}
        for sample in examples.samples(found, groups, self._spec, self._dictionaries):
            candidates = self._filters.get((sample.variant, sample.group))
            cutoff = candidates.cutoff(span, sample) if candidates and span else 0
            ranked = sample.examples
            while ranked and ranked[-1].rank < cutoff:
                ranked.pop()
            kept |= {own.key: own for own in ranked}
        return examples.encode(list(kept.values()))

    def _merge(self, values: Sequence[bytes]) -> bytes:
        return self._thinned(example for value in values for example in examples.decode(value))
