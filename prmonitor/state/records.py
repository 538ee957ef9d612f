"""What is stored beside a monitor's rows and pages. The fields' names are the format.

A new field with a default needs nothing else. Any other change needs a migration.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter

from prmonitor.join.join import JoinState
from prmonitor.model.counters import CounterOffset
from prmonitor.model.spec import WHOLE, HistogramSpec, MonitorSpec, Part

FORMAT_VERSION = 2


@dataclass
class Header:
    """What the monitor's owner keeps with it."""

    identity: dict[str, str] = field(default_factory=dict)
    """The settings that its state cannot survive a change of."""
    position: Any = None
    """The source's, matching the counts."""
    alerts: Any = None
    join: str = ""
    """The name under which its join is stored, if it does not have that among its own items."""
    counts: int = 0
    """Monitors on one join that have the same number here have the same counts."""
    offset: CounterOffset | None = None
    """From its join's counters to its own, if it began on another join."""
    settings: str = ""
    since_ms: int = 0
    """A hash of the settings that a shared join needs, and since when it has had them."""

    def __post_init__(self) -> None:
        """Sources that share a topic are told apart by their `where`, which may hold a secret.

        It stands in brackets, which no topic's name has. Format 1 stored it as it was.
        """
        if "(" in (sources := self.identity.get("labels.sources", "")):
            digest = hashlib.sha256(sources.encode()).hexdigest()[:16]
            hidden = f"sources whose order, label and where have the hash {digest}"
            self.identity = self.identity | {"labels.sources": hidden}


@dataclass(frozen=True)
class HistogramRecord:
    key: str
    """Of its pages."""
    first: int
    thresholds: tuple[float, ...] | None


@dataclass(frozen=True)
class MonitorRecord:
    spec: MonitorSpec
    join: JoinState | None
    histograms: dict[str, list[HistogramRecord]]
    """By `histogram_key`: the histogram itself, and then those that it inherited."""
    rows: int
    """The size of the join buffer."""
    items: int
    """How many the monitor has, so that a missing one is noticed."""
    parts: tuple[Part, ...] = ()
    format: int = FORMAT_VERSION


HEADER, MONITOR = TypeAdapter(Header), TypeAdapter(MonitorRecord)


def part_key(part: Part) -> str:
    """What the keys of a part's items end with. Nothing, for the whole."""
    return "" if part == WHOLE else "".join(f";{quote(text, safe='')}" for text in part)


def histogram_key(spec: HistogramSpec, generation: int = 0, part: Part = WHOLE) -> str:
    return _settings_key(spec, generation) + part_key(part)


@cache
def _settings_key(spec: HistogramSpec, generation: int) -> str:
    """Settings that are not in use are left out, so that a new one changes no stored key."""
    edges = " ".join(float(edge).hex() for edge in spec.thresholds or ())
    settings = {
        "window": spec.window_ms,
        "buckets": spec.buckets,
        "class": spec.target,
        "thresholds": edges and hashlib.sha256(edges.encode()).hexdigest()[:16],
        "top": int(spec.top),
        "segment": quote(spec.segment or "", safe=""),
        "ages": spec.ages_ms,
        "inherited": generation,
    }
    return ",".join([spec.view, *(f"{name}={value}" for name, value in settings.items() if value)])
