"""The limits in force for each bound and class."""

from collections.abc import Iterator
from dataclasses import dataclass

from prmonitor.alerting.verdict import Advice
from prmonitor.config.schema import Bound
from prmonitor.export.status import MonitorStatus


@dataclass(frozen=True)
class Box:
    bound: Bound
    target: str
    limits: dict[tuple[str, str], float]
    """By metric and side."""
    advice: Advice


def written_limits(bound: Bound) -> dict[tuple[str, str], float]:
    return {
        (metric, side): value
        for metric, limit in bound.limits.items()
        for side, value in (("lower", limit.min), ("upper", limit.max))
        if value is not None
    }


def boxes(monitor: MonitorStatus) -> Iterator[Box]:
    """What the config says holds from the start; `max_drop` joins once it has a baseline."""
    given = {(a.bound, a.target): a for a in monitor.verdict.advice}
    for bound in monitor.config.bounds:
        for target in (bound.target,) if bound.target else monitor.config.classes or ("",):
            advice = given.get((bound.name, target), Advice(bound.name))
            yield Box(bound, target, written_limits(bound) | dict(advice.limits), advice)
