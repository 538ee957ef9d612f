"""One monitor's counts over all shards.

A page that changed in any shard is added up again from every shard's absolute copy. Nothing is
ever subtracted, so weights leave no rounding dust and a count that is gone leaves no trace.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from prmonitor.cluster.ledgers import add_ledgers, ledger_from_json
from prmonitor.cluster.records import LEDGER, Stored, item_name, json_of, value_of
from prmonitor.core import pages
from prmonitor.core.checkpoint import RANGES, SUMMARY
from prmonitor.core.counts import Counts
from prmonitor.core.events import Ints
from prmonitor.core.monitor import Monitor
from prmonitor.core.pages import Page
from prmonitor.core.segments import OVERFLOW, Places
from prmonitor.core.spec import MonitorSpec, TallySpec
from prmonitor.core.tally import Tally

Summary = dict[str, Any]


class Total:
    def __init__(self, spec: MonitorSpec, start_ms: int) -> None:
        blank = Monitor(spec, start_ms)
        self.counts, self.ledger = blank.counts, blank.ledger()
        self.is_whole = False
        """Every shard is there, and counts what we do. Otherwise `counts` is empty."""
        self.caught_up_in: int | None = None
        """The group's generation, if all lanes have been read to their ends in it."""
        self._spec, self._spec_as_stored = spec, json.loads(json.dumps(asdict(spec)))
        self._shape: Any = None
        self._tallies: list[dict[str, Tally]] = []
        """For each shard, our tallies by its names for them."""
        self._codes: list[dict[str, Ints]] = []
        """For each shard and segment field, our code for each of its codes."""

    def update(self, shards: Sequence[Stored], changed: Collection[str]) -> None:
        """`changed` names the records that were written or deleted since the last update."""
        if not all(SUMMARY in stored for stored in shards):
            return
        reports = [json_of(stored, LEDGER) for stored in shards]
        self.ledger = add_ledgers([ledger_from_json(report["ledger"]) for report in reports])
        generations = {report["caught_up_in"] for report in reports}
        self.caught_up_in = generations.pop() if len(generations) == 1 else None
        summaries = [json_of(stored, SUMMARY) for stored in shards]
        was_whole = self.is_whole
        self.is_whole = all(summary["spec"] == self._spec_as_stored for summary in summaries)
        if not self.is_whole:
            if was_whole:
                self.counts, self._shape = Counts(self._spec, self.ledger.clock_ms), None
            self.counts.slide(self.ledger.clock_ms)
            return
        # The shard that is furthest on has let its oldest bucket go, so we must too.
        furthest_ms = max(summary["clock_ms"] for summary in summaries)
        if (shape := [_shape(summary) for summary in summaries]) != self._shape:
            self._shape = shape
            self._lay_out(summaries, furthest_ms)
            changed = {name for stored in shards for name in stored}
        else:
            self.counts.slide(furthest_ms)
        self.counts.clock_ms = self.ledger.clock_ms
        self._add_up(shards, {item_name(name) for name in changed})

    def _lay_out(self, summaries: list[Summary], clock_ms: int) -> None:
        self.counts = counts = Counts(self._spec, clock_ms)
        self._codes = [{} for _ in summaries]
        for field in self._spec.segments:
            places = [Places(**summary["places"][field]) for summary in summaries]
            ours = counts.places[field]
            for name in _counted_everywhere(places):
                ours.place(name, self._spec.max_segment_values)
            code_of = {name: code for code, name in enumerate(ours.names)}
            for codes, own in zip(self._codes, places, strict=True):
                codes[field] = np.array([code_of.get(name, OVERFLOW) for name in own.names])
        inherited: dict[tuple[TallySpec, tuple[float, ...]], Tally] = {}
        self._tallies = [{} for _ in summaries]
        for spec, tally in counts.tallies.items():
            for named, summary in zip(self._tallies, summaries, strict=True):
                named[name := pages.tally_name(spec)] = tally
                for generation, (_, edges) in enumerate(summary["tallies"][name][1:], 1):
                    if (key := (spec, tuple(edges))) not in inherited:
                        inherited[key] = counts.new_tally(replace(spec, thresholds=key[1]))
                        counts.inherited.setdefault(spec, []).append(inherited[key])
                    named[pages.tally_name(spec, generation)] = inherited[key]

    def _add_up(self, shards: Sequence[Stored], changed: set[str]) -> None:
        if RANGES in changed:
            ranges = np.stack([np.frombuffer(value_of(stored, RANGES)) for stored in shards])
            ours = self.counts.ranges.reshape(-1)
            ours[0::2], ours[1::2] = ranges[:, 0::2].min(axis=0), ranges[:, 1::2].max(axis=0)
        keys = [pages.parse_key(key) for key in changed if key.startswith(pages.PREFIX)]
        stale = {(t[name], page) for name, page in keys for t in self._tallies if name in t}
        names: dict[Tally, list[tuple[int, str]]] = {tally: [] for tally, _ in stale}
        for shard, named in enumerate(self._tallies):
            for name, tally in named.items():
                names.get(tally, []).append((shard, name))
        for tally, number in stale:
            keyed = [(shard, f"{pages.PREFIX}{name}/{number}") for shard, name in names[tally]]
            _replace(
                tally,
                [
                    self._recode(Page.from_bytes(value_of(shards[shard], key)), tally.spec, shard)
                    for shard, key in keyed
                    if key in shards[shard]
                ],
            )

    def _recode(self, page: Page, spec: TallySpec, shard: int) -> Page:
        if spec.segment is None:
            return page
        buckets, groups, *rest = page.cells.shape
        cells = np.zeros((buckets, len(self.counts.values(spec)), *rest))
        codes = self._codes[shard][spec.segment][:groups]
        named = codes != OVERFLOW
        cells[:, codes[named]] = page.cells[:, named]
        cells[:, OVERFLOW] = page.cells[:, ~named].sum(axis=1)
        return page._replace(cells=cells)


def _shape(summary: Summary) -> Any:
    """When this changes, the shard's pages mean something else."""
    places = [
        (own["names"], own["last_held_s"][OVERFLOW] > 0) for own in summary["places"].values()
    ]
    return places, [[edges for _, edges in family[1:]] for family in summary["tallies"].values()]


def _counted_everywhere(shards: list[Places]) -> list[str]:
    """A value that some shard may have put into its overflow goes there whole."""
    names = {name for places in shards for name in places.names if name}
    for places in shards:
        if places.last_held_s[OVERFLOW]:
            names &= set(places.names)
    return sorted(names)


def _replace(tally: Tally, parts: list[Page]) -> None:
    """Only buckets whose counts differ are marked as changed: alert rules rescan from there."""
    if not parts:
        return
    start = max(min(page.first for page in parts) - tally.first, 0)
    span = slice(start, max(max(p.first + len(p.cells) for p in parts) - tally.first, start))
    before, stamps, lowest_bin = (
        tally.cells[span].copy(),
        tally.stamps[span].copy(),
        tally.lowest_bin,
    )
    tally.cells[span] = 0
    for page in parts:
        tally.absorb(*page)
    tally.version += 1
    tally.stamps[span] = tally.version
    if before.shape == tally.cells[span].shape and lowest_bin == tally.lowest_bin:
        same = (before == tally.cells[span]).all(axis=(1, 2, 3, 4))
        tally.stamps[span][same] = stamps[same]
