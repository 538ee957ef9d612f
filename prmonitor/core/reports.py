"""What a source says about itself, besides the events."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from prmonitor.core.snapshot import Stream


@dataclass(frozen=True)
class Refusal:
    stream: Stream
    reason: str
    """From a small fixed set, because it becomes a metric label."""
    detail: str
    """A short sentence naming the field and the offending value."""
    where: str
    """Topic, partition and offset, or file and line."""


@dataclass(frozen=True)
class Loss:
    """Events that reached Kafka in this period may be gone."""

    stream: Stream
    start_ms: int
    end_ms: int
    unread: bool = True
    """False for history that was already deleted at the first start, which is no incident."""


@dataclass(frozen=True)
class Problem:
    kind: str
    """From a small fixed set, because it becomes a metric label."""
    topic: str
    """Empty when it concerns no topic in particular."""
    detail: str


@dataclass(frozen=True)
class SourceStatus:
    """By monitor."""

    lag: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """Unread messages by topic, where known."""
    problems: Mapping[str, tuple[Problem, ...]] = field(default_factory=dict)
    """What holds the clock now."""
    caught_up: frozenset[str] = frozenset()
    """Those that have, since this start, once read every partition to its end."""
