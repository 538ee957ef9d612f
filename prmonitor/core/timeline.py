"""Counts over time."""

from dataclasses import dataclass

from prmonitor.core.confusion import Confusion
from prmonitor.core.spec import BUCKETS_PER_WINDOW, TallySpec


@dataclass(frozen=True)
class Timeline:
    """Consecutive buckets of one tally, oldest first."""

    spec: TallySpec
    first: int
    """The number of the first bucket."""
    values: tuple[str, ...]
    """The segment values, or ("",) when the tally is not split. An unused place is ""."""
    counts: Confusion
    """Shape (buckets, values, thresholds)."""

    def start_ms(self, bucket: int) -> int:
        return -(-bucket * self.spec.window_ms // BUCKETS_PER_WINDOW)
