"""The ledgers of shards, stored and added up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

from prmonitor.core.snapshot import FeedState, Ledger


def ledger_to_json(ledger: Ledger) -> dict[str, Any]:
    return vars(ledger) | {
        "events": list(ledger.events.items()),
        "feeds": {stream: astuple(feed) for stream, feed in ledger.feeds.items()},
    }


def ledger_from_json(saved: dict[str, Any]) -> Ledger:
    typed: dict[str, Any] = {
        "events": {tuple(key): count for key, count in saved["events"]},
        "feeds": {stream: FeedState(*feed) for stream, feed in saved["feeds"].items()},
    }
    return Ledger(**(saved | typed))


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
