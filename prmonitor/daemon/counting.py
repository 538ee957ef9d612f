"""Where the daemon's counts come from, and the rules that one process and a cluster share."""

import hashlib
import json
import shlex
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.plan import monitor_spec
from prmonitor.config.last_good import LastGood
from prmonitor.config.monitor import MonitorConfig, counting_identity, join_identity
from prmonitor.config.schema import Config
from prmonitor.daemon.announcer import AlertStore
from prmonitor.daemon.notes import NoteStore
from prmonitor.errors import MonitorsRefused
from prmonitor.ingest.kafka.progress import first_watermark_ms
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Problem, Rejection, SourceStatus
from prmonitor.model.counters import Counters
from prmonitor.model.spec import MonitorSpec
from prmonitor.monitor import Monitor
from prmonitor.state import pools
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.records import Header

_STRAGGLERS_MS = 30_000


class MonitorCounts(NamedTuple):
    counts: Counts
    counters: Counters
    is_whole: bool = True
    """If not, `counts` is empty and must not be shown."""


class CountSource(Protocol):
    """One thread drives it. Others may call `counts` and `problems` while they hold `lock`.

    It counts once it has been given a config by `reconfigure`.
    """

    lock: threading.RLock
    alerts: AlertStore
    """Commits in the same transactions as the counts."""
    notes: NoteStore
    """Likewise."""
    is_ready: bool
    """The stored state has been read."""
    checkpointed_at_ms: int | None

    def step(self, timeout_s: float) -> Mapping[str, Sequence[Rejection]]:
        """Count and store what is new, waiting about this long. Return examples of rejections."""

    def counts(self, monitor: str) -> MonitorCounts: ...

    def status(self) -> SourceStatus: ...

    def quiet(self) -> Collection[str]:
        """Monitors for which only time has passed of late, so that they need evaluating less."""

    def problems(self) -> tuple[Problem, ...]:
        """Of the daemon as a whole, such as a failure to store."""

    def reconfigure(self, config: Config) -> None:
        """Also carries out the `resets`. Raises `Failure`, and then changes nothing."""

    def resets(self) -> Collection[str]:
        """The monitors that `prmonitor reset` has named since the last `reconfigure`."""

    def last_good(self) -> LastGood:
        """As it was stored, once `is_ready`."""

    def keep_last_good(self, last_good: LastGood) -> None:
        """Store it, for a start at which an included file is broken."""

    def close(self, is_clean: bool = False) -> None:
        """After an exception the counts may not match the offsets, and must not be saved."""


def stragglers_until_ms(spec: MonitorSpec, now_ms: int) -> int:
    """While we cannot reach Kafka, the label producers probably cannot either."""
    return now_ms + min(spec.wait_ms, _STRAGGLERS_MS)


def fresh_state(config: MonitorConfig, now_ms: int) -> CheckpointedState:
    monitor = Monitor(monitor_spec(config), JoinState(first_watermark_ms(config, now_ms)))
    return CheckpointedState(monitor, Header(counting_identity(config)))


def pool_name(config: MonitorConfig) -> str:
    identity = json.dumps(join_identity(config)).encode()
    return pools.PREFIX + hashlib.sha256(identity).hexdigest()[:16]


def refuse_conflicts(headers: Mapping[str, Header], config: Config, config_name: str) -> None:
    """Raise for the changes in this config that the monitors' stored state cannot survive."""
    causes = {}
    for name, header in headers.items():
        conflicts = [
            f"{key} changed from {header.identity[key]!r} to {value!r}"
            for key, value in Header(counting_identity(config.monitors[name])).identity.items()
            if value != header.identity.get(key, value)
        ]
        if conflicts:
            causes[name] = f"cannot keep its state: {'; '.join(conflicts)}."
    if causes:
        # In one command, as the config is refused for as long as any of them has its state.
        options = (word for name in causes for word in ("--monitor", name))
        remedy = (
            f"To start afresh, run: {shlex.join(['prmonitor', 'reset', config_name, *options])}"
        )
        lines = [f"Monitor {name} {cause}" for name, cause in causes.items()]
        reasons = {name: f"{cause} {remedy}" for name, cause in causes.items()}
        raise MonitorsRefused("\n".join([*lines, remedy]), reasons)
