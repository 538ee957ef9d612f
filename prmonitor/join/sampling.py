"""Keeping a share of the ids when memory runs out. Level n keeps one id in 2^n."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prmonitor.kernels.hashing import SPREAD, Hashes

HIGHEST_LEVEL = 32


def in_sample(ids: Hashes, level: int) -> NDArray[np.bool_]:
    """Each level's sample lies within that of the level below."""
    # The index and the shards use the hash too; an odd factor makes these bits independent.
    return ids * SPREAD <= np.uint64((1 << 64 - level) - 1)


@dataclass
class Sampling:
    """Going down a level takes three waits.

    Labels are let in first, so that no admitted prediction has lost its label. Predictions follow
    after one wait, and after two more the labels of those kept out are gone and not orphans.
    """

    level: int = 0
    changed_ms: int | None = None
    """None if there never was any sampling."""
    is_easing: bool = False

    @property
    def has_begun(self) -> bool:
        return self.changed_ms is not None

    @property
    def label_level(self) -> int:
        return self.level - self.is_easing

    def prediction_level(self, watermark_ms: int, wait_ms: int) -> int:
        return self.label_level if self.has_lasted(watermark_ms, wait_ms) else self.level

    def has_lasted(self, watermark_ms: int, duration_ms: int) -> bool:
        return self.changed_ms is not None and watermark_ms > self.changed_ms + duration_ms

    def tighten(self, watermark_ms: int) -> None:
        self.level = min(self.label_level + 1, HIGHEST_LEVEL)
        self.changed_ms, self.is_easing = watermark_ms, False

    def ease(self, watermark_ms: int, wait_ms: int) -> None:
        if self.level and not self.is_easing and self.has_lasted(watermark_ms, wait_ms):
            self.changed_ms, self.is_easing = watermark_ms, True

    def advance(self, watermark_ms: int, wait_ms: int) -> None:
        if self.is_easing and self.has_lasted(watermark_ms, 3 * wait_ms):
            self.level, self.is_easing = self.level - 1, False
