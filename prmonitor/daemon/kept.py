"""A monitor with everything that is stored beside it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prmonitor.alerting.plan import monitor_spec
from prmonitor.config.monitor import counting_identity
from prmonitor.config.schema import Config, MonitorConfig
from prmonitor.core.checkpoint import Change, Checkpointer, IncompleteState
from prmonitor.core.monitor import Monitor
from prmonitor.errors import InputError
from prmonitor.ingest.kafka.progress import read_back_ms

KEY = "_reader"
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
        yield KEY, json.dumps(own).encode()

    @staticmethod
    def afresh(config: MonitorConfig, now_ms: int) -> "Kept":
        monitor = Monitor(monitor_spec(config), max(now_ms - read_back_ms(config), 0))
        return Kept(Checkpointer(monitor), counting_identity(config))

    @staticmethod
    def restore(items: Iterable[tuple[str, bytes]]) -> "Kept":
        """From all of its items, in the order of their keys."""
        items = iter(items)
        key, value = next(items, ("", b""))
        if key != KEY:
            raise IncompleteState
        return Kept(Checkpointer.restore(items), **json.loads(value))


def refuse_conflicts(
    identities: Mapping[str, Mapping[str, str]], config: Config, config_name: str
) -> None:
    """Raise for the changes in this config that the monitors' stored state cannot survive."""
    refusals = []
    for name, identity in identities.items():
        conflicts = [
            f"{key} changed from {identity[key]!r} to {value!r}"
            for key, value in counting_identity(config.monitors[name]).items()
            if value != identity[key]
        ]
        if conflicts:
            refusals.append(
                f"Monitor {name} cannot keep its state: {'; '.join(conflicts)}.\n"
                f"To start it afresh, stop {'all replicas' if config.cluster else 'the daemon'} "
                f"and run: prmonitor reset {config_name} --monitor {name}"
            )
    if refusals:
        raise InputError("\n".join(refusals))
