"""Summaries of a sample: values as short text for a person, and how well a score separates."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from prmonitor.config.document import printable
from prmonitor.model.events import Floats

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))


def duration_text(ms: float) -> str:
    unit, size = next((u for u in _UNITS if abs(ms) >= 2 * u[1]), _UNITS[-1])
    return f"{round(ms / size, 1 if abs(ms) >= 1000 else 3):g}{unit}"


def percent(part: float, whole: float) -> str:
    """Never 0% or 100% unless it is exactly that."""
    share = 100 * part / whole
    if 0 < part < whole:
        share = min(max(round(share, 1), 0.1), 99.9)
    return f"{share:g}%"


def some(values: Iterable[str], most: int = 5) -> str:
    texts = [printable(value) for value in values]
    return _listed(texts[:most], len(texts))


def value_counts(counts: Counter[str], most: int = 6) -> str:
    shown = [f"{printable(value)} ({count:,})" for value, count in counts.most_common(most)]
    return _listed(shown, len(counts))


def _listed(shown: list[str], total: int) -> str:
    text = ", ".join(shown)
    return f"{text} and {total - len(shown):,} more" if total > len(shown) else text


@dataclass(frozen=True)
class Separation:
    auc: float
    """The chance that a positive scores above a negative, with ties counted as half."""
    error: float
    """The standard error of `auc` for a score that tells nothing."""
    has_enough: bool
    """Cases of both kinds, for `auc` to be worth quoting."""


def separation(positives: Floats, negatives: Floats) -> Separation:
    positives, ordered = (np.sort(x[np.isfinite(x)]) for x in (positives, negatives))
    m, n = len(positives), len(ordered)
    if not m or not n:
        return Separation(0.5, 1.0, False)
    below = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    error = ((m + n + 1) / (12 * m * n)) ** 0.5
    return Separation(float(below.mean()) / (2 * n), error, min(m, n) >= 5)
