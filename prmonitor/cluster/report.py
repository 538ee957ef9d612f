"""What a shard tells every replica about one monitor, besides its counts."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from typing import Any

from prmonitor.core.monitor import Monitor
from prmonitor.core.segments import OVERFLOW
from prmonitor.core.snapshot import FeedState, Ledger
from prmonitor.core.spec import MonitorSpec


@dataclass(frozen=True)
class Layout:
    """What the shard's pages mean."""

    spec: str
    values: dict[str, list[str]]
    """For each segment field, by code."""
    overflowed: list[str]
    """The segment fields that have had more values than places."""
    inherited: list[list[tuple[float, ...]]]
    """For each tally of the spec, the thresholds of those that it inherited."""


@dataclass(frozen=True)
class Report:
    ledger: Ledger
    layout: Layout
    caught_up_in: int | None
    """The group's generation, if all lanes have been read to their ends in it."""

    @staticmethod
    def of(monitor: Monitor, caught_up_in: int | None) -> "Report":
        counts = monitor.counts
        layout = Layout(
            spec_name(monitor.spec),
            {field: own.names for field, own in counts.places.items()},
            [field for field, own in counts.places.items() if own.last_held_s[OVERFLOW]],
            [[t.spec.thresholds or () for t in counts.family(s)[1:]] for s in counts.tallies],
        )
        return Report(monitor.ledger(), layout, caught_up_in)

    def to_json(self) -> Any:
        ledger = vars(self.ledger) | {
            "events": list(self.ledger.events.items()),
            "feeds": {stream: astuple(feed) for stream, feed in self.ledger.feeds.items()},
        }
        return ledger, vars(self.layout), self.caught_up_in

    @staticmethod
    def from_json(saved: Any) -> "Report":
        ledger, layout, caught_up_in = saved
        ledger["events"] = {tuple(key): count for key, count in ledger["events"]}
        ledger["feeds"] = {stream: FeedState(*feed) for stream, feed in ledger["feeds"].items()}
        return Report(Ledger(**ledger), Layout(**layout), caught_up_in)


@cache
def spec_name(spec: MonitorSpec) -> str:
    return hashlib.sha256(repr(spec).encode()).hexdigest()[:16]


def add_ledgers(parts: Sequence[Ledger]) -> Ledger:
    """Every shard hears of the whole feeds and of every loss, so those do not add."""

    def total(field: str) -> Any:
        return sum(getattr(part, field) for part in parts)

    def totals(field: str) -> dict[Any, int]:
        summed: Counter[Any] = Counter()
        for part in parts:
            summed.update(getattr(part, field))
        return dict(summed)

    sums = ("matched_labels", "orphan_labels", "delay_sum_s", "held", "held_bytes")
    return replace(
        min(parts, key=lambda part: part.clock_ms),
        events=totals("events"),
        fates=totals("fates"),
        delay_counts=tuple(map(sum, zip(*(part.delay_counts for part in parts), strict=True))),
        sample_share=min(part.sample_share for part in parts),
        losses=max(part.losses for part in parts),
        last_loss_ms=max(filter(None, (part.last_loss_ms for part in parts)), default=None),
        **{field: total(field) for field in sums},
    )
