"""Text for people: instants, durations, escaping and "did you mean"."""

import difflib
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
_MAX_COMPARED = 100
"""Characters. Comparing takes quadratic time."""


def iso(ms: int, precision: Literal["seconds", "milliseconds"] | None = None) -> str:
    """RFC 3339 in UTC. By default with milliseconds only where there are any."""
    instant = _EPOCH + timedelta(milliseconds=ms)
    timespec = precision or ("milliseconds" if ms % 1000 else "seconds")
    return instant.isoformat(timespec=timespec).replace("+00:00", "Z")


def duration(ms: float) -> str:
    """In its two largest units, such as 1h30m."""
    seconds = round(ms / 1000)
    parts: list[str] = []
    for unit, size in _UNITS:
        count, seconds = divmod(seconds, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def escaped(text: str) -> str:
    """Control characters are spelled out, so that text cannot forge a line or steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_few(items: Sequence[object], most: int) -> str:
    return ", ".join(map(str, items[:most])) + ", ..." * (len(items) > most)


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known name that was probably meant. Case and the kind of separator do not count."""
    spellings = {_folded(name): name for name in known}
    found = difflib.get_close_matches(_folded(word), spellings, n=1, cutoff=cutoff)
    return spellings[found[0]] if found else None


def _folded(name: str) -> str:
    return re.sub(r"[-. ]", "_", name[:_MAX_COMPARED].lower())
