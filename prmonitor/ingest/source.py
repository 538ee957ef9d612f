"""What the daemon needs from wherever events come from."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from prmonitor.core.events import Labels, Predictions
from prmonitor.core.monitor import Monitor
from prmonitor.core.reports import Loss, Refusal, SourceStatus
from prmonitor.core.rewind import rewind
from prmonitor.core.snapshot import Stream


@dataclass
class Delivery:
    """What one monitor gets from one read. Apply its fields in their order."""

    rewind_ms: int | None = field(default=None, kw_only=True)
    """The clock was in the future, and goes back to this time."""
    predictions: list[Predictions] = field(default_factory=list)
    labels: list[Labels] = field(default_factory=list)
    refused: Counter[tuple[Stream, str, str]] = field(default_factory=Counter)
    """By stream, outcome (`filtered` or `rejected`) and reason (only for `rejected`)."""
    examples: list[Refusal] = field(default_factory=list)
    """A few of the rejected events for each reason."""
    losses: list[Loss] = field(default_factory=list)
    clock_ms: int | None = None
    """Everything that reached the monitor's topics before this time has been delivered."""

    @property
    def size(self) -> int:
        return sum(map(len, self.predictions)) + sum(map(len, self.labels))

    def apply(self, monitor: Monitor) -> None:
        if self.rewind_ms is not None:
            rewind(monitor, self.rewind_ms)
        for predictions in self.predictions:
            monitor.add_predictions(predictions)
        for labels in self.labels:
            monitor.add_labels(labels)
        monitor.refuse(self.refused)
        for loss in self.losses:
            monitor.lose(loss)
        if self.clock_ms is not None:
            monitor.advance(self.clock_ms)


class Source(Protocol):
    """All methods are called by one thread, and none raises because Kafka is unwell."""

    def poll(self, timeout_s: float) -> Mapping[str, Delivery]:
        """Return what is new, by monitor, waiting at most about this long for it."""

    def positions(self) -> Mapping[str, Any]:
        """For each monitor, JSON from which to resume just after what `poll` has returned."""

    def checkpointed(self) -> None:
        """The latest `positions` are now durable."""

    def status(self) -> SourceStatus: ...

    def close(self) -> None: ...
