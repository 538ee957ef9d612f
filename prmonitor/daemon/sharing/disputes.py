"""What a join decides for all of its monitors, though each might decide otherwise alone.

On most streams none of it ever comes up. Where it does, only those that agree share a join.
"""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from prmonitor.config.monitor import MonitorConfig
from prmonitor.model.spec import MonitorSpec
from prmonitor.monitor import Monitor

_ROUTING = {"name", "severity", "alert_labels", "annotations"}


class Dispute(NamedTuple):
    kind: Literal["rejection", "conflict", "places"]
    field: str = ""

    def __str__(self) -> str:
        return {
            "rejection": "A segment field has unusable values",
            "conflict": "Copies of a prediction lie on both sides of a threshold",
            "places": f"The segment field {self.field} has more values than places",
        }[self.kind]


REJECTION, CONFLICT = Dispute("rejection"), Dispute("conflict")


def arisen(monitor: Monitor) -> set[Dispute]:
    """Those that its join and counts show. Only a batch shows a REJECTION."""
    dictionaries = monitor.join.state.dictionaries
    found = {Dispute("places", name) for name, own in dictionaries.items() if own.has_overflowed}
    parts = (part for own in monitor.with_followers for part in own.counts.parts)
    return found | {CONFLICT for part in parts if part.kind == "conflicts"}


def agree(
    disputes: Iterable[Dispute], monitors: Collection[tuple[MonitorConfig, MonitorSpec]]
) -> bool:
    """Would all that are concerned decide these alike?"""
    for dispute in disputes:
        stances = [own for monitor in monitors if (own := _stance(dispute, *monitor)) is not None]
        if any(own != stances[0] for own in stances):
            return False
    return True


def _stance(dispute: Dispute, config: MonitorConfig, spec: MonitorSpec) -> object:
    """The settings that decide it, or None for a monitor that it does not concern."""
    if dispute == REJECTION:
        return {*spec.segments}
    if dispute == CONFLICT:
        return spec.join.thresholds
    if dispute.field not in spec.segments:
        return None
    # A value keeps its place for as long as it has counts, and while its alert fires.
    kept_ms = spec.join.horizon.segments_ms[spec.segments.index(dispute.field)]
    bounds = (own for own in config.bounds if own.per == dispute.field)
    return kept_ms, [[value for key, value in own if key not in _ROUTING] for own in bounds]
