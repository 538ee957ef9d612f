"""Shares of a monitor's events over successive periods, from counters that only ever grow."""

from dataclasses import dataclass, field

from prmonitor.model.counters import Counters
from prmonitor.model.events import Stream

PERIOD_MS = 300_000
FEWEST_EVENTS = 20
"""A period lasts until it has this many, so a quiet night decides nothing."""
REJECTED_SHARE = 0.05
MOST = 0.5


@dataclass
class Periods:
    start_ms: int | None = None
    counters: dict[str, int] = field(default_factory=dict)
    """As they stood at the start of the open period."""
    share: float = 0.0
    reason: str = ""
    """Both are of the last closed one."""
    bad_in_a_row: int = 0
    is_bad: bool = False

    def is_due(self, watermark_ms: int) -> bool:
        if self.start_ms is None:
            self.start_ms = watermark_ms
        return watermark_ms >= self.start_ms + PERIOD_MS

    def gains(self, counters: dict[str, int]) -> dict[str, int]:
        return {key: count - self.counters.get(key, 0) for key, count in counters.items()}

    def close(
        self, watermark_ms: int, counters: dict[str, int], *, bad: bool, plain: bool, good: bool
    ) -> None:
        """It takes two bad periods, or one that is `plain`ly so, and then a good one to clear."""
        self.start_ms, self.counters = watermark_ms, counters
        self.bad_in_a_row = self.bad_in_a_row + 1 if bad else 0
        self.is_bad = (self.is_bad and not good) or (bad and (plain or self.bad_in_a_row > 1))


def rejected_share(periods: Periods, counters: Counters, stream: Stream) -> bool:
    """True if a period was closed."""
    if not periods.is_due(counters.watermark_ms):
        return False
    totals = {"read": 0}
    for (own, outcome, reason), count in counters.events.items():
        if own == stream and outcome != "filtered":
            totals["read"] += count
            if outcome in ("rejected", "conflict"):
                totals[f"{outcome} {reason}".strip()] = count
    rejected = periods.gains(totals)
    read = rejected.pop("read")
    if read < FEWEST_EVENTS:
        return False
    total = sum(rejected.values())
    share = periods.share = total / read
    periods.reason = max(rejected, key=rejected.__getitem__, default="")
    # One bad event among twenty is an accident, not a share.
    bad = share > REJECTED_SHARE and total >= FEWEST_EVENTS // 4
    good = share <= REJECTED_SHARE / 2
    periods.close(counters.watermark_ms, totals, bad=bad, plain=share > MOST, good=good)
    return True


def none_has_matched(counters: Counters) -> bool:
    """Enough labels have given up on finding a prediction, and not one has found any."""
    events = counters.events
    own, filtered = (events["predictions", kind, ""] for kind in ("accepted", "filtered"))
    failed = counters.orphan_labels + events["labels", "late", ""]
    return not counters.matched_labels and failed * own >= FEWEST_EVENTS * max(own + filtered, 1)


def unmatched_share(periods: Periods, counters: Counters, sources: int) -> bool:
    """Evaluated as labels arrive, because an orphan is certain only after the whole wait."""
    if not periods.is_due(counters.watermark_ms):
        return False
    events = counters.events
    totals = {
        "labels": sum(events["labels", outcome, ""] for outcome in ("accepted", "late")),
        "matched": counters.matched_labels,
        "predictions": events["predictions", "accepted", ""],
        "filtered": events["predictions", "filtered", ""],
    }
    labels, matched, predictions, filtered = periods.gains(totals).values()
    # Labels for the predictions that `where` leaves out are expected to find nothing.
    expected = labels * predictions / (predictions + filtered) if predictions > 0 else 0
    # Only a prediction's first label is known to have matched, and each source may send one.
    expected /= sources
    if expected < FEWEST_EVENTS:
        return False
    periods.share = max(1 - matched / labels, 0)
    bad, good = matched < MOST * expected, matched > 1.2 * MOST * expected
    plain = not counters.matched_labels
    periods.close(counters.watermark_ms, totals, bad=bad, plain=plain, good=good)
    return True
