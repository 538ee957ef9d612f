"""How long after their own time predictions reach Kafka, so how long a bucket takes to fill."""

from dataclasses import dataclass, field

import numpy as np

from prmonitor.kernels.jit import kernel
from prmonitor.labels.arrivals import LATE, PREDICTED
from prmonitor.labels.delays import STEPS, StoredFloats, age_s, step_of
from prmonitor.model.events import Floats, Ints

HALF_LIFE_S = 600
STRAGGLERS = 0.01
"""The earliest and the latest share of predictions that nobody waits for."""


@kernel
def _count(counts: Floats, fading: float, rows: Ints, now_s: int) -> tuple[int, int]:
    """Return the least and the greatest lateness of all but the stragglers, in milliseconds."""
    for step in range(STEPS):
        counts[step] *= fading
    for i in range(len(rows)):
        if rows[i, 0] == LATE:
            counts[step_of(rows[i, 1])] += rows[i, 2]
        # A record's own timestamp can be as old as the prediction in it.
        elif rows[i, 0] == PREDICTED and rows[i, 1] < now_s:
            counts[step_of(now_s - rows[i, 1])] += rows[i, 2]
    total, below, least, most = 0.0, 0.0, 0, 0
    for step in range(STEPS):  # With `sum`, loading this would import a quarter second of numba.
        total += counts[step]
    for step in range(STEPS):
        below += counts[step]
        least += below < STRAGGLERS * total
        most += below < (1 - STRAGGLERS) * total
    return round(1000 * age_s(least)), round(1000 * age_s(most))


@dataclass
class Lateness:
    counts: StoredFloats = field(default_factory=lambda: np.zeros(STEPS))
    """By step of lateness. They fade."""
    at_s: int = 0
    range_ms: tuple[int, int] = (0, 0)

    def note(self, rows: Ints, now_s: int) -> None:
        """Rows of a summary that was read at this time."""
        fading, self.at_s = 0.5 ** min(max(now_s - self.at_s, 0) / HALF_LIFE_S, 100), now_s
        self.range_ms = _count(self.counts, fading, rows, now_s)
