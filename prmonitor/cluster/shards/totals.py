"""One monitor's counts over all shards.

A page that changed in any shard is added up again from every shard's absolute copy. Nothing is
ever subtracted, so weights leave no rounding dust and a count that is gone leaves no trace.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import model_validator

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import Histogram, Page
from prmonitor.cluster.kafka.assignor import spec_name
from prmonitor.cluster.kafka.records import SUMMARY, Stored, load, value_of
from prmonitor.join.dictionary import OVERFLOW
from prmonitor.model import variants
from prmonitor.model.counters import DELAY_BOUNDS_S, FATES, Counters, FeedState
from prmonitor.model.events import OTHER_SEGMENT, STREAMS, Ints, Stream
from prmonitor.model.spec import WHOLE, HistogramSpec, MonitorSpec, Part
from prmonitor.monitor import Monitor
from prmonitor.state import items, pages
from prmonitor.state.checkpoint import RANGES
from prmonitor.state.records import histogram_key, part_key

_USUAL_SKEW_MS = 5000
"""Shards are saved at different moments, so their watermarks always differ by a few seconds."""


Inherited = list[list[tuple[float, ...]]]
"""For each histogram of a spec, the thresholds of those that it inherited."""


@dataclass(frozen=True)
class PageLayout:
    """What the shard's pages mean."""

    spec: str
    values: dict[str, list[str]]
    """For each segment field, by code."""
    overflowed: list[str]
    """The segment fields that have had more values than their dictionaries hold."""
    inherited: Inherited
    parts: tuple[tuple[Part, Inherited], ...] = ()
    variants: tuple[str, ...] = ()
    """Those that it would count under their own names."""


@dataclass(frozen=True)
class ShardSummary:
    """What a shard tells every replica about one monitor, besides its counts."""

    counters: Counters
    layout: PageLayout
    caught_up_in: int | None
    """The group's generation, if all source partitions have been read to their ends in it."""

    @staticmethod
    def of(monitor: Monitor, caught_up_in: int | None) -> "ShardSummary":
        counts = monitor.counts
        layout = PageLayout(
            spec_name(counts.spec),
            {field: own.names for field, own in counts.dictionaries.items()},
            [field for field, own in counts.dictionaries.items() if own.last_held_s[OVERFLOW]],
            _inherited(counts),
            tuple((part, _inherited(own)) for part, own in counts.parts.items()),
            tuple(monitor.join.state.variants.dictionary.names),
        )
        return ShardSummary(monitor.counters(), layout, caught_up_in)

    @model_validator(mode="before")
    @staticmethod
    def _from_format_1(saved: Any) -> Any:
        """Its spec has another name, so its counts are not shown, but its watermark is followed."""
        if not isinstance(saved, list):
            return saved
        counters, layout, _ = saved
        counters["watermark_ms"] = counters["clock_ms"]
        counters["events"] = [[*key, count] for key, count in counters["events"]]
        counters["feeds"] = {stream: FeedState(*own) for stream, own in counters["feeds"].items()}
        return {"counters": counters, "layout": layout, "caught_up_in": None}


def _inherited(counts: Counts) -> Inherited:
    return [[t.spec.thresholds or () for t in counts.family(s)[1:]] for s in counts.histograms]


def _feeds(slowest: Counters, parts: Sequence[Counters]) -> dict[Stream, FeedState]:
    """Silences are the same in all shards. A shortfall that any finds in its own ids counts."""
    labels = slowest.feeds["labels"]
    found = [f for part in parts for f in part.feeds["labels"].faults if f.cause != "silent"]
    # One message that repeats goes to one shard, and the others see only that nothing matches.
    found.sort(key=lambda fault: (fault.cause == "repeated", -fault.since_ms))
    silent = (fault for fault in labels.faults if fault.cause == "silent")
    faults = *silent, *{fault.source: fault for fault in found}.values()
    blind_spots = (d for part in (slowest, *parts) for d in part.feeds["labels"].blind_spots)
    stopped = any(fault.is_total for fault in faults)
    labels = replace(
        labels, stopped=stopped, faults=faults, blind_spots=tuple(dict.fromkeys(blind_spots))
    )
    suspicions = tuple(own for part in parts for own in part.feeds["labels"].suspicions)
    return {**slowest.feeds, "labels": replace(labels, suspicions=suspicions)}


def _add_counters(parts: Sequence[Counters], start_ms: int = 0) -> Counters:
    """Every shard hears of the whole feeds and of every loss, so those do not add."""
    slowest = min(parts, key=lambda part: part.watermark_ms, default=None)
    events: Counter[Any] = Counter()
    for part in parts:
        events.update(part.events)
    delays = range(len(DELAY_BOUNDS_S) + 1)
    return Counters(
        watermark_ms=slowest.watermark_ms if slowest else start_ms,
        feeds=_feeds(slowest, parts) if slowest else dict.fromkeys(STREAMS, FeedState()),
        events=events,
        fates={fate: sum(part.fates[fate] for part in parts) for fate in FATES},
        matched_labels=sum(part.matched_labels for part in parts),
        orphan_labels=sum(part.orphan_labels for part in parts),
        delay_counts=tuple(sum(part.delay_counts[i] for part in parts) for i in delays),
        delay_sum_s=sum(part.delay_sum_s for part in parts),
        held=sum(part.held for part in parts),
        held_bytes=sum(part.held_bytes for part in parts),
        sample_share=min((part.sample_share for part in parts), default=1.0),
        losses=max((part.losses for part in parts), default=0),
        last_loss_ms=max(filter(None, (part.last_loss_ms for part in parts)), default=None),
        variants=variants.added(part.variants for part in parts),
    )


class GlobalCounts:
    def __init__(self, spec: MonitorSpec, start_ms: int) -> None:
        self.counts, self.counters = Counts(spec, start_ms), _add_counters((), start_ms)
        self.is_whole = False
        """Every shard is there, and counts what we do. Otherwise `counts` is empty."""
        self.caught_up_in: int | None = None
        """The group's generation, if all source partitions have been read to their ends in it.

        None while a shard is so far behind the others that the windows lack much of its share.
        """
        self._spec, self._furthest_ms = spec, 0
        self._skew_ms = max(_USUAL_SKEW_MS, min(ms for _, ms in spec.windows) // 10)
        self._layouts: list[PageLayout] = []
        self._is_new = True
        self._histograms: list[dict[str, Histogram]] = []
        """For each shard, our histograms by its names for them."""
        self._ranges: dict[Part, list[tuple[int, str]]] = {}
        """For each of our parts, the shards and keys of the score ranges that make it up."""
        self._codes: list[dict[str, Ints]] = []
        """For each shard and segment field, our code for each of its codes."""

    def update(self, shards: Sequence[Stored], changed: Collection[str]) -> None:
        """`changed` names the records that were written or deleted since the last update."""
        if self._is_new:
            self._is_new, changed = False, {name for stored in shards for name in stored}
        self._add_up_past(shards, changed)
        summaries = [own for stored in shards if (own := load(ShardSummary, stored, SUMMARY))]
        if len(summaries) < len(shards):
            return
        self.counters = _add_counters([summary.counters for summary in summaries])
        furthest_ms = max(summary.counters.watermark_ms for summary in summaries)
        generations = {summary.caught_up_in for summary in summaries}
        is_level = furthest_ms - self.counters.watermark_ms <= self._skew_ms
        self.caught_up_in = generations.pop() if len(generations) == 1 and is_level else None
        layouts, was_whole = [summary.layout for summary in summaries], self.is_whole
        self.is_whole = all(layout.spec == spec_name(self._spec) for layout in layouts)
        if not self.is_whole:
            if was_whole:
                self._start_over(self.counters.watermark_ms, [])
            self.counts.slide(self.counters.watermark_ms)
            return
        # The shard that is furthest on has let its oldest bucket go, so we must too.
        is_rewound, self._furthest_ms = furthest_ms < self._furthest_ms, furthest_ms
        if layouts == self._layouts and not is_rewound:
            self.counts.slide(furthest_ms)
        else:
            self._start_over(furthest_ms, layouts)
            self._match_values()
            self._match_histograms()
            changed = {name for stored in shards for name in stored}
        self.counts.watermark_ms = self.counters.watermark_ms
        self._add_up(shards, {name.partition("#")[0] for name in changed})

    def _start_over(self, watermark_ms: int, layouts: list[PageLayout]) -> None:
        """The past names what it counts, so it stands whatever the layouts."""
        old, self.counts, self._layouts = self.counts, Counts(self._spec, watermark_ms), layouts
        for prefix, buckets in items.by_prefix(self.counts).items():
            buckets.values = items.by_prefix(old)[prefix].values

    def _add_up_past(self, shards: Sequence[Stored], changed: Collection[str]) -> None:
        for key in {name.partition("#")[0] for name in changed if name.startswith(items.PREFIXES)}:
            prefix, span = items.parse_key(key)
            parts = [value_of(stored, key) for stored in shards if key in stored]
            items.by_prefix(self.counts)[prefix].put(span, parts)

    def _match_values(self) -> None:
        self._codes = [{} for _ in self._layouts]
        for field, ours in self.counts.dictionaries.items():
            for name in _counted_everywhere(self._layouts, field):
                ours.code(name, self._spec.max_segment_values)
            code_of = {name: code for code, name in enumerate(ours.names)}
            for codes, layout in zip(self._codes, self._layouts, strict=True):
                codes[field] = np.array([code_of.get(v, OVERFLOW) for v in layout.values[field]])

    def _match_histograms(self) -> None:
        self._histograms, self._ranges = [{} for _ in self._layouts], {}
        for shard, layout in enumerate(self._layouts):
            for part, inherited in ((WHOLE, layout.inherited), *layout.parts):
                if (ours := _our_part(part, self._layouts)) is not None:
                    self._ranges.setdefault(ours, []).append((shard, RANGES + part_key(part)))
                    self._histograms[shard] |= _by_key(self.counts.open(ours), part, inherited)

    def _add_up(self, shards: Sequence[Stored], changed: set[str]) -> None:
        for part, own in self._ranges.items():
            if any(key in changed for _, key in own):
                ranges = np.stack([np.frombuffer(value_of(shards[n], key)) for n, key in own])
                ours = self.counts.open(part).ranges.reshape(-1)
                ours[0::2], ours[1::2] = ranges[:, 0::2].min(axis=0), ranges[:, 1::2].max(axis=0)
        keys = [pages.parse_key(key) for key in changed if key.startswith(pages.PREFIX)]
        stale = {(t[name], page) for name, page in keys for t in self._histograms if name in t}
        names: dict[Histogram, list[tuple[int, str]]] = {histogram: [] for histogram, _ in stale}
        for shard, named in enumerate(self._histograms):
            for name, histogram in named.items():
                names.get(histogram, []).append((shard, name))
        for histogram, number in stale:
            keyed = [(shard, f"{pages.PREFIX}{name}/{number}") for shard, name in names[histogram]]
            parts = [
                self._recode(pages.decode(value_of(shards[shard], key)), histogram.spec, shard)
                for shard, key in keyed
                if key in shards[shard]
            ]
            if parts:
                histogram.replace(parts)

    def _recode(self, page: Page, spec: HistogramSpec, shard: int) -> Page:
        if spec.segment is None or spec.segment not in self._spec.segments:
            return page
        return page.recoded(self._codes[shard][spec.segment], len(self.counts.values(spec)))


def _by_key(counts: Counts, part: Part, inherited: Inherited) -> dict[str, Histogram]:
    """Our histograms by the keys of a shard's part. We inherit whatever it has."""
    named = {}
    for (spec, histogram), older in zip(counts.histograms.items(), inherited, strict=True):
        named[histogram_key(spec, 0, part)] = histogram
        for generation, edges in enumerate(map(tuple, older), 1):
            heirs = counts.inherited.setdefault(spec, [])
            if not (heir := next((h for h in heirs if h.spec.thresholds == edges), None)):
                heirs.append(heir := counts.new_histogram(replace(spec, thresholds=edges)))
            named[histogram_key(spec, generation, part)] = heir
    return named


def _our_part(part: Part, layouts: list[PageLayout]) -> Part | None:
    """As with segment values, a variant that some shard had no room for is all overflow."""
    full = [own for own in layouts if any(p.variant == OTHER_SEGMENT for p, _ in own.parts)]
    if all({part.variant, part.other} <= {"", *own.variants} for own in full):
        return part
    return None if part.kind == "pairs" else part._replace(variant=OTHER_SEGMENT)


def _counted_everywhere(layouts: list[PageLayout], field: str) -> list[str]:
    """A value that some shard may have put into its overflow goes there whole."""
    names = {name for layout in layouts for name in layout.values[field] if name}
    for layout in layouts:
        if field in layout.overflowed:
            names &= set(layout.values[field])
    return sorted(names)
