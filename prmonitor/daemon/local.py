"""Counting in one process, with state in a folder."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.plan import monitor_spec
from prmonitor.clock import Clock
from prmonitor.config.monitor import counting_identity
from prmonitor.config.schema import Config, MonitorConfig
from prmonitor.daemon import memory
from prmonitor.errors import InputError
from prmonitor.ingest.kafka.progress import read_back_ms
from prmonitor.ingest.source import Source
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Problem, Rejection, SourceStatus
from prmonitor.model.counters import Counters
from prmonitor.model.spec import MonitorSpec
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState, IncompleteState
from prmonitor.state.records import Header
from prmonitor.state.sqlite import Store, WriteError

log = logging.getLogger(__name__)

OpenSource = Callable[[Config, Mapping[str, Any], Mapping[str, int], Clock], Source]
"""Given the config, and each monitor's position (None at first) and clock."""

CHECKPOINT_EVERY_MS = 5000
# Under load, checkpoints come sooner, so that each is a short pause. In catch-up a pause harms
# nobody, and rows that change twice between checkpoints are written once.
_BUSY_CHECKPOINT_MS, _BUSY_EVENTS = 1000, 50_000
_STRAGGLERS_MS = 30_000


def stragglers_until_ms(spec: MonitorSpec, now_ms: int) -> int:
    """While we cannot reach Kafka, the label producers probably cannot either."""
    return now_ms + min(spec.wait_ms, _STRAGGLERS_MS)


def fresh_state(config: MonitorConfig, now_ms: int) -> CheckpointedState:
    monitor = Monitor(monitor_spec(config), JoinState(max(now_ms - read_back_ms(config), 0)))
    return CheckpointedState(monitor, Header(counting_identity(config)))


def refuse_conflicts(
    identities: Mapping[str, Mapping[str, str]], config: Config, config_name: str
) -> None:
    """Raise for the changes in this config that the monitors' stored state cannot survive."""
    refusals = []
    for name, identity in identities.items():
        conflicts = [
            f"{key} changed from {identity[key]!r} to {value!r}"
            for key, value in counting_identity(config.monitors[name]).items()
            if value != identity.get(key, value)
        ]
        if conflicts:
            refusals.append(
                f"Monitor {name} cannot keep its state: {'; '.join(conflicts)}.\n"
                f"To start it afresh, stop {'all replicas' if config.cluster else 'the daemon'} "
                f"and run: prmonitor reset {config_name} --monitor {name}"
            )
    if refusals:
        raise InputError("\n".join(refusals))


def _what_is_read(config: Config) -> object:
    return config.kafka, {
        name: (own.predictions, own.labels, own.segments, own.classes, own.windows)
        for name, own in config.monitors.items()
    }


class LocalEngine:
    def __init__(
        self, config: Config, config_name: str, open_source: OpenSource, clock: Clock
    ) -> None:
        self.lock = threading.RLock()
        self.checkpointed_at_ms: int | None = None
        self._config_name, self._open_source = config_name, open_source
        self._clock, self._now = clock, clock.now_ms
        self._kept: dict[str, CheckpointedState] = {}
        self._attempted_ms, self._unsaved = self._now(), 0
        self._write_error: str | None = None
        self._store = Store(config.state.path)
        try:
            self._adopt(config)
        except BaseException:
            self._store.close()
            raise
        self._source = self._connect(config)

    def step(self, timeout_s: float) -> Mapping[str, Sequence[Rejection]]:
        if self._write_error:
            # What cannot be stored is not read: Kafka keeps it until there is room.
            threading.Event().wait(self._clock.real_s(timeout_s))
            return {}
        batches, status = self._source.poll(timeout_s), self._source.status()
        for name, batch in batches.items():
            monitor = self._kept[name].monitor
            if name in status.caught_up and status.problems.get(name):
                batch.stragglers_until_ms = stragglers_until_ms(monitor.counts.spec, self._now())
            with self.lock:
                monitor.apply(batch)
            self._unsaved += batch.size
        with self.lock:
            self._limit.enforce({n: kept.monitor for n, kept in self._kept.items()})
        return {name: batch.rejections for name, batch in batches.items()}

    def counts(self, monitor: str) -> Counts:
        return self._kept[monitor].monitor.counts

    def counters(self, monitor: str) -> Counters:
        return self._kept[monitor].monitor.counters()

    def has_counts(self, monitor: str) -> bool:
        return True

    def is_ready(self) -> bool:
        return True

    def status(self) -> SourceStatus:
        return self._source.status()

    def problems(self) -> tuple[Problem, ...]:
        return (Problem("state_not_writable", "", self._write_error),) if self._write_error else ()

    def saved_alerts(self, monitor: str) -> Any:
        return self._kept[monitor].header.alerts

    def judge(self, monitor: str, make: Callable[[Any], Evaluator]) -> Evaluator:
        return make((self.saved_alerts(monitor) or {}).get("rules"))

    def is_checkpoint_due(self) -> bool:
        is_busy = self._unsaved >= _BUSY_EVENTS and all(
            kept.monitor.counts.watermark_ms > self._now() - CHECKPOINT_EVERY_MS
            for kept in self._kept.values()
        )
        every_ms = _BUSY_CHECKPOINT_MS if is_busy else CHECKPOINT_EVERY_MS
        return abs(self._now() - self._attempted_ms) >= every_ms

    def checkpoint(self, alerts: Mapping[str, Any]) -> None:
        positions = self._source.positions()
        for name, kept in self._kept.items():
            kept.header.position, kept.header.alerts = positions.get(name), alerts[name]
        try:
            self._store.write(
                (name, *change) for name, kept in self._kept.items() for change in kept.changes()
            )
        except WriteError as error:
            if not self._write_error:
                log.error("%s Reading stops until it can be written.", error)
            self._write_error = str(error)
        else:
            for kept in self._kept.values():
                kept.saved()
            self._source.checkpointed()
            if self._write_error:
                log.info("The state can be written again. Reading resumes.")
            self._write_error, self._unsaved, self.checkpointed_at_ms = None, 0, self._now()
        self._attempted_ms = self._now()

    def reconfigure(self, config: Config) -> None:
        if self._write_error:
            raise WriteError(self._write_error)
        self._adopt(config)
        if _what_is_read(config) != self._read:
            self._source.close()
            self._source = self._connect(config)

    def close(self) -> None:
        self._source.close()
        self._store.close()

    def _adopt(self, config: Config) -> None:
        stored = self._store.monitors()
        known = {
            name: self._kept.get(name) or self._restore(name)
            for name in config.monitors
            if name in stored or name in self._kept
        }
        identities = {name: kept.header.identity for name, kept in known.items()}
        refuse_conflicts(identities, config, self._config_name)
        for name, settings in config.monitors.items():
            if name in known:
                known[name].monitor.reconfigure(monitor_spec(settings))
            else:
                known[name] = fresh_state(settings, self._clock.earliest_ms())
        for name in sorted(set(stored) - set(known)):
            log.info("Monitor %s is not in the config. `prmonitor reset` deletes its state.", name)
        self._kept = known
        self._limit = memory.MemoryLimit(config)

    def _restore(self, name: str) -> CheckpointedState:
        try:
            return CheckpointedState.restore(self._store.items(name))
        except IncompleteState:
            raise self._store.damaged(f"items of monitor {name!r} are missing") from None

    def _connect(self, config: Config) -> Source:
        self._read = _what_is_read(config)
        positions = {name: kept.header.position for name, kept in self._kept.items()}
        clocks = {name: kept.monitor.counts.watermark_ms for name, kept in self._kept.items()}
        return self._open_source(config, positions, clocks, self._clock)
