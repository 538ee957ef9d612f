"""How well a score tells two groups apart."""

from dataclasses import dataclass

import numpy as np

from prmonitor.core.events import Floats


@dataclass(frozen=True)
class Separation:
    auc: float
    """The chance that a positive scores above a negative, with ties counted as half."""
    error: float
    """The standard error of `auc` for a score that tells nothing."""

    @property
    def z(self) -> float:
        return (self.auc - 0.5) / self.error


def separation(positives: Floats, negatives: Floats) -> Separation:
    m, n = len(positives), len(negatives)
    if not m or not n:
        return Separation(0.5, 1.0)
    ordered = np.sort(negatives)
    below = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    return Separation(float(below.mean()) / (2 * n), ((m + n + 1) / (12 * m * n)) ** 0.5)
