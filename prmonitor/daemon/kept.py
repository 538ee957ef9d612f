"""A monitor with everything that is stored beside it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from prmonitor.config.identity import counting_identity
from prmonitor.config.schema import MonitorConfig
from prmonitor.core.checkpoint import Change, Checkpointer, IncompleteState
from prmonitor.core.monitor import Monitor

_KEY = "_reader"
"""Sorts before the monitor's own items."""


@dataclass
class Kept:
    checkpointer: Checkpointer
    identity: dict[str, str]
    position: Any = None
    """The source's, matching the counts."""
    alerts: Any = None

    @property
    def monitor(self) -> Monitor:
        return self.checkpointer.monitor

    def changes(self) -> Iterator[Change]:
        yield from self.checkpointer.changes()
        own = {"identity": self.identity, "position": self.position, "alerts": self.alerts}
        yield _KEY, json.dumps(own).encode()

    @staticmethod
    def restore(items: Iterable[tuple[str, bytes]]) -> "Kept":
        """From all of its items, in the order of their keys."""
        items = iter(items)
        key, value = next(items, ("", b""))
        if key != _KEY:
            raise IncompleteState
        return Kept(Checkpointer.restore(items), **json.loads(value))

    def conflicts(self, config: MonitorConfig) -> list[str]:
        """The changes in this config that the state cannot survive."""
        return [
            f"{key} changed from {self.identity[key]!r} to {value!r}"
            for key, value in counting_identity(config).items()
            if value != self.identity[key]
        ]
