"""How well a score tells two groups apart."""

from dataclasses import dataclass

import numpy as np

from prmonitor.model.events import Floats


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


def agreement(positives: Floats, negatives: Floats) -> tuple[float, float | None]:
    """From 0 for none beyond chance to 1, and the ROC AUC. An inverted score counts for less."""
    positives, negatives = (x[np.isfinite(x)] for x in (positives, negatives))
    if not len(positives) or not len(negatives):
        return 0, None
    found = separation(positives, negatives)
    lead = found.auc - 0.5
    # The small signed part settles the direction even when there are only a few pairs.
    strength = 2 * max(abs(lead) - 3 * found.error, 0) * (1 if lead > 0 else 0.8) + lead / 100
    return strength, found.auc if min(len(positives), len(negatives)) >= 5 else None
