"""Numbers and users' values, as short text for a person."""

from collections import Counter
from collections.abc import Iterable

from prmonitor.config.document import printable

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))


def span(ms: float) -> str:
    unit, size = next((u for u in _UNITS if abs(ms) >= 2 * u[1]), _UNITS[-1])
    return f"{round(ms / size, 1 if abs(ms) >= 1000 else 3):g}{unit}"


def percent(part: float, whole: float) -> str:
    """Never 0% or 100% unless it is exactly that."""
    share = 100 * part / whole
    return f"{min(max(round(share, 1), 0.1), 99.9) if 0 < part < whole else share:g}%"


def some(values: Iterable[str], most: int = 5) -> str:
    shown = [printable(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" * (len(shown) > most))


def tally(counts: Counter[str], most: int = 6) -> str:
    shown = [f"{printable(value)} ({count:,})" for value, count in counts.most_common(most)]
    return ", ".join(shown) + (f" and {len(counts) - most:,} more" * (len(counts) > most))
