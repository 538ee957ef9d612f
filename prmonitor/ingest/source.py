"""What the daemon needs from wherever events come from."""

from collections.abc import Mapping
from typing import Any, Protocol

from prmonitor.model.batch import Batch, SourceStatus


class Source(Protocol):
    """All methods are called by one thread, and none raises because Kafka is unwell."""

    def poll(self, timeout_s: float) -> Mapping[str, Batch]:
        """Return what is new, by monitor, waiting at most about this long for it."""

    def positions(self) -> Mapping[str, Any]:
        """For each monitor, JSON from which to resume just after what `poll` has returned."""

    def checkpointed(self) -> None:
        """The latest `positions` are now durable."""

    def status(self) -> SourceStatus: ...

    def close(self) -> None: ...
