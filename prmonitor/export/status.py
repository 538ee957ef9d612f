"""Everything that the exporters show, at one instant."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from prmonitor.aggregate.counts import Snapshot, Timeline
from prmonitor.alerting.verdict import Verdict
from prmonitor.config.schema import MonitorConfig
from prmonitor.model.batch import Problem, Rejection


@dataclass(frozen=True)
class MonitorStatus:
    name: str
    config: MonitorConfig
    snapshot: Snapshot
    verdict: Verdict
    timelines: tuple[Timeline, ...] = ()
    """Filled only when the reader asks for history."""
    lag: Mapping[str, int] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    """The most recent few for each reason."""
    caught_up: bool = True
    has_counts: bool = True
    """False in a replica that has yet to get them. Its snapshot is blank, and is not shown."""


@dataclass(frozen=True)
class Sends:
    """Requests to one Alertmanager."""

    total: int = 0
    failed: int = 0


@dataclass(frozen=True)
class Status:
    now_ms: int
    monitors: tuple[MonitorStatus, ...]
    problems: tuple[Problem, ...] = ()
    """Of the daemon as a whole, such as a full disk."""
    reload_ok: bool = True
    reloaded_at_ms: int = 0
    checkpointed_at_ms: int | None = None
    sends: Mapping[str, Sends] = field(default_factory=dict)
    """By Alertmanager, as `Notifier.sends` gives them."""
