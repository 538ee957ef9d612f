"""What a shard tells every replica about one monitor, besides its counts."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from prmonitor.join.dictionary import OVERFLOW
from prmonitor.model.counters import Counters
from prmonitor.model.spec import MonitorSpec
from prmonitor.monitor import Monitor


@dataclass(frozen=True)
class Layout:
    """What the shard's pages mean."""

    spec: str
    values: dict[str, list[str]]
    """For each segment field, by code."""
    overflowed: list[str]
    """The segment fields that have had more values than places."""
    inherited: list[list[tuple[float, ...]]]
    """For each histogram of the spec, the thresholds of those that it inherited."""


@dataclass(frozen=True)
class Report:
    counters: Counters
    layout: Layout
    caught_up_in: int | None
    """The group's generation, if all lanes have been read to their ends in it."""

    @staticmethod
    def of(monitor: Monitor, caught_up_in: int | None) -> "Report":
        counts = monitor.counts
        layout = Layout(
            spec_name(counts.spec),
            {field: own.names for field, own in counts.dictionaries.items()},
            [field for field, own in counts.dictionaries.items() if own.last_held_s[OVERFLOW]],
            [[t.spec.thresholds or () for t in counts.family(s)[1:]] for s in counts.histograms],
        )
        return Report(monitor.counters(), layout, caught_up_in)

    @staticmethod
    def load(saved: Any) -> "Report | None":
        """None for one of an older format, which the shard's next commit replaces."""
        return _REPORT.validate_python(saved) if isinstance(saved, dict) else None

    def dump(self) -> bytes:
        return _REPORT.dump_json(self)


_REPORT, _SPEC = TypeAdapter(Report), TypeAdapter(MonitorSpec)


@cache
def spec_name(spec: MonitorSpec) -> str:
    """Defaults are left out, so that replicas agree across a release that adds a field."""
    return hashlib.sha256(_SPEC.dump_json(spec, exclude_defaults=True)).hexdigest()[:16]


def add_counters(parts: Sequence[Counters]) -> Counters:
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
        min(parts, key=lambda part: part.watermark_ms),
        events=Counter(totals("events")),
        fates=totals("fates"),
        delay_counts=tuple(map(sum, zip(*(part.delay_counts for part in parts), strict=True))),
        sample_share=min(part.sample_share for part in parts),
        losses=max(part.losses for part in parts),
        last_loss_ms=max(filter(None, (part.last_loss_ms for part in parts)), default=None),
        **{field: total(field) for field in sums},
    )
