"""One monitor's counts over all shards.

A page that changed in any shard is added up again from every shard's absolute copy. Nothing is
ever subtracted, so weights leave no rounding dust and a count that is gone leaves no trace.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import Histogram, Page
from prmonitor.cluster.records import REPORT, Stored, item_name, json_of, value_of
from prmonitor.cluster.report import Layout, Report, add_counters, spec_name
from prmonitor.join.dictionary import OVERFLOW
from prmonitor.join.join import JoinState
from prmonitor.model.events import Ints
from prmonitor.model.spec import HistogramSpec, MonitorSpec
from prmonitor.monitor import Monitor
from prmonitor.state import pages
from prmonitor.state.checkpoint import RANGES
from prmonitor.state.records import histogram_key

_USUAL_SKEW_MS = 5000
"""Shards are saved at different moments, so their clocks always differ by a few seconds."""


class Total:
    def __init__(self, spec: MonitorSpec, start_ms: int) -> None:
        blank = Monitor(spec, JoinState(start_ms))
        self.counts, self.counters = blank.counts, blank.counters()
        self.is_whole = False
        """Every shard is there, and counts what we do. Otherwise `counts` is empty."""
        self.caught_up_in: int | None = None
        """The group's generation, if all lanes have been read to their ends in it.

        None while a shard is so far behind the others that the windows lack much of its share.
        """
        self._spec, self._furthest_ms = spec, 0
        self._skew_ms = max(_USUAL_SKEW_MS, min(ms for _, ms in spec.windows) // 10)
        self._layouts: list[Layout] = []
        self._histograms: list[dict[str, Histogram]] = []
        """For each shard, our histograms by its names for them."""
        self._codes: list[dict[str, Ints]] = []
        """For each shard and segment field, our code for each of its codes."""

    def update(self, shards: Sequence[Stored], changed: Collection[str]) -> None:
        """`changed` names the records that were written or deleted since the last update."""
        reports = [own for stored in shards if (own := Report.load(json_of(stored, REPORT)))]
        if len(reports) < len(shards):
            return
        self.counters = add_counters([report.counters for report in reports])
        furthest_ms = max(report.counters.watermark_ms for report in reports)
        generations = {report.caught_up_in for report in reports}
        is_level = furthest_ms - self.counters.watermark_ms <= self._skew_ms
        self.caught_up_in = generations.pop() if len(generations) == 1 and is_level else None
        layouts, was_whole = [report.layout for report in reports], self.is_whole
        self.is_whole = all(layout.spec == spec_name(self._spec) for layout in layouts)
        if not self.is_whole:
            if was_whole:
                self.counts, self._layouts = Counts(self._spec, self.counters.watermark_ms), []
            self.counts.slide(self.counters.watermark_ms)
            return
        # The shard that is furthest on has let its oldest bucket go, so we must too.
        is_rewound, self._furthest_ms = furthest_ms < self._furthest_ms, furthest_ms
        if layouts == self._layouts and not is_rewound:
            self.counts.slide(furthest_ms)
        else:
            self.counts, self._layouts = Counts(self._spec, furthest_ms), layouts
            self._match_values()
            self._match_histograms()
            changed = {name for stored in shards for name in stored}
        self.counts.watermark_ms = self.counters.watermark_ms
        self._add_up(shards, {item_name(name) for name in changed})

    def _match_values(self) -> None:
        self._codes = [{} for _ in self._layouts]
        for field, ours in self.counts.dictionaries.items():
            for name in _counted_everywhere(self._layouts, field):
                ours.code(name, self._spec.max_segment_values)
            code_of = {name: code for code, name in enumerate(ours.names)}
            for codes, layout in zip(self._codes, self._layouts, strict=True):
                codes[field] = np.array([code_of.get(v, OVERFLOW) for v in layout.values[field]])

    def _match_histograms(self) -> None:
        counts = self.counts
        self._histograms = [{} for _ in self._layouts]
        for place, (spec, histogram) in enumerate(counts.histograms.items()):
            heirs: dict[tuple[float, ...], Histogram] = {}
            for named, layout in zip(self._histograms, self._layouts, strict=True):
                named[histogram_key(spec)] = histogram
                for generation, edges in enumerate(map(tuple, layout.inherited[place]), 1):
                    if edges not in heirs:
                        heirs[edges] = counts.new_histogram(replace(spec, thresholds=edges))
                    named[histogram_key(spec, generation)] = heirs[edges]
            if heirs:
                counts.inherited[spec] = list(heirs.values())

    def _add_up(self, shards: Sequence[Stored], changed: set[str]) -> None:
        if RANGES in changed:
            ranges = np.stack([np.frombuffer(value_of(stored, RANGES)) for stored in shards])
            ours = self.counts.ranges.reshape(-1)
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
        if spec.segment is None:
            return page
        return page.recoded(self._codes[shard][spec.segment], len(self.counts.values(spec)))


def _counted_everywhere(layouts: list[Layout], field: str) -> list[str]:
    """A value that some shard may have put into its overflow goes there whole."""
    names = {name for layout in layouts for name in layout.values[field] if name}
    for layout in layouts:
        if field in layout.overflowed:
            names &= set(layout.values[field])
    return sorted(names)
