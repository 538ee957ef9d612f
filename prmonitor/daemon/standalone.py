"""Counting in one process, with state in a folder."""

import gc
import json
import logging
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any, Protocol

from pydantic import TypeAdapter

from prmonitor.clock import Clock
from prmonitor.config.last_good import LastGood
from prmonitor.config.schema import Config
from prmonitor.daemon import counting
from prmonitor.daemon.announcer import AlertState, AlertStore, Leadership, pages
from prmonitor.daemon.counting import MonitorCounts
from prmonitor.daemon.memory import MemoryLimit, release_freed
from prmonitor.daemon.notes import NoteStore
from prmonitor.daemon.resets import ResetRequests
from prmonitor.daemon.sharing.group import decoding
from prmonitor.daemon.sharing.groups import Groups
from prmonitor.model.batch import Batch, Problem, Rejection, SourceStatus
from prmonitor.model.text import first_few
from prmonitor.state.items import IncompleteState
from prmonitor.state.sqlite import SHARED, Store, WriteError

log = logging.getLogger(__name__)

CHECKPOINT_EVERY_MS = 5000
# Under load, checkpoints come sooner, so that each is a short pause. In catch-up a pause harms
# nobody, and rows that change twice between checkpoints are written once.
_BUSY_CHECKPOINT_MS, _BUSY_EVENTS = 1000, 50_000
_IDLE_CHECKPOINT_MS = 30_000
"""While no event comes, a crash costs only the moving of watermarks."""
_QUIET_AFTER_MS = 10_000
_MERGE_EVERY_MS, _MERGE_REST = 30_000, 50
"""An attempt may read every held row, so the next also waits this many times as long as it took."""
_LAST_GOOD = "last-good"
_ALERT_STATE = TypeAdapter(AlertState)


class EventSource(Protocol):
    """All methods are called by one thread, and none raises because Kafka is unwell."""

    def poll(self, timeout_s: float) -> Mapping[str, Batch]:
        """Return what is new, by monitor, waiting at most about this long for it."""

    def positions(self) -> Mapping[str, Any]:
        """For each monitor, JSON from which to resume just after what `poll` has returned."""

    def checkpointed(self) -> None:
        """The latest `positions` are now durable."""

    def status(self) -> SourceStatus: ...

    def close(self) -> None: ...


OpenSource = Callable[[Config, Mapping[str, Any], Mapping[str, int], Clock], EventSource]
"""Given the config, and each monitor's position (None at first) and watermark."""


def _what_is_read(config: Config) -> object:
    return config.kafka, {
        name: (decoding(own), own.segments, own.windows) for name, own in config.monitors.items()
    }


class Standalone:
    """A `CountSource`, and its own `AlertStore` and `NoteStore`."""

    is_ready = True

    def __init__(
        self, config: Config, config_name: str, open_source: OpenSource, clock: Clock
    ) -> None:
        self.lock = threading.RLock()
        self.alerts: AlertStore = self
        self.notes: NoteStore = self
        self.checkpointed_at_ms: int | None = None
        self._config_name, self._open_source = config_name, open_source
        self._clock, self._now = clock, clock.now_ms
        self._attempted_ms, self._unsaved = self._now(), 0
        self._write_error: str | None = None
        self._store, self._requests = Store(config.state.path), ResetRequests(config.state.path)
        self._groups = Groups(self._store, {})
        self._merged_ms, self._merge_took_ms = self._now(), 0
        self._read: object = None
        self._status = SourceStatus()
        self._heard_ms: dict[str, int] = {}
        """When each group last had an event."""
        self._connection = ExitStack()
        self._unsaved_shared: list[tuple[str, str, bytes]] = []

    def step(self, timeout_s: float) -> Mapping[str, Sequence[Rejection]]:
        if is_due := self._is_checkpoint_due():
            self._checkpoint()
            self._merge()
        if self._write_error:
            # What cannot be stored is not read: Kafka keeps it until there is room.
            threading.Event().wait(self._clock.real_s(timeout_s))
            return {}
        caught_up = self._status.caught_up
        batches, self._status = self._source.poll(timeout_s), self._source.status()
        now_ms, unsaved = self._now(), self._unsaved
        for name, batch in batches.items():
            self._apply(name, batch)
            if events := batch.size + batch.dropped.total():
                self._unsaved, self._heard_ms[name] = self._unsaved + events, now_ms
        if self._groups.at_odds(batches):
            self._go_back()
            return {}
        if self._status.caught_up - caught_up:
            release_freed()
        if is_due or self._unsaved > unsaved:
            self._keep_to_limit()
        return self._groups.for_each({name: batch.rejections for name, batch in batches.items()})

    def counts(self, monitor: str) -> MonitorCounts:
        group = self._groups.by_monitor[monitor]
        return MonitorCounts(group.states[monitor].monitor.counts, group.counters(monitor))

    def status(self) -> SourceStatus:
        status, for_each = self._status, self._groups.for_each
        caught_up = frozenset(for_each(dict.fromkeys(status.caught_up)))
        return SourceStatus(for_each(status.lag), for_each(status.problems), caught_up)

    def quiet(self) -> Collection[str]:
        since_ms = self._now() - _QUIET_AFTER_MS
        return self._groups.for_each({n: ms for n, ms in self._heard_ms.items() if ms < since_ms})

    def problems(self) -> tuple[Problem, ...]:
        return (Problem("state_not_writable", "", self._write_error),) if self._write_error else ()

    def reconfigure(self, config: Config) -> None:
        if self._read:
            self._checkpoint()
        if self._write_error:
            raise WriteError(self._write_error)
        afresh = set(self.resets())
        self._adopt(config, afresh)
        if afresh or _what_is_read(self._groups.as_read(config)) != self._read:
            self._connect()
        self._requests.done()

    def resets(self) -> Collection[str]:
        self._requests.collect(lambda: {*self._store.monitors(), *self._groups.by_monitor})
        return () if self._write_error else self._requests.monitors

    def last_good(self) -> LastGood:
        stored: LastGood = json.loads(dict(self._store.items(SHARED)).get(_LAST_GOOD, "{}"))
        return stored

    def keep_last_good(self, last_good: LastGood) -> None:
        if last_good != self.last_good():
            self._unsaved_shared = [(SHARED, _LAST_GOOD, json.dumps(last_good).encode())]
            self._checkpoint()

    def close(self, is_clean: bool = False) -> None:
        with closing(self._store), self._connection:
            if is_clean:
                self._checkpoint()

    def committed(self, monitor: str) -> AlertState:
        return _ALERT_STATE.validate_python(self._groups.state(monitor).header.alerts or {})

    def leadership(self, monitor: str) -> Leadership:
        group = self._groups.by_monitor[monitor]
        return Leadership(group.token, group.leader in self._status.caught_up)

    def propose(self, monitor: str, state: AlertState) -> bool:
        """True even if the disk is full, which is just when someone must be told."""
        before, self._groups.state(monitor).header.alerts = self.committed(monitor), state
        if pages(state.announced) != pages(before.announced):
            # Before anyone hears of it, so that a crash cannot announce it twice.
            self._checkpoint()
        return True

    def note(self, monitor: str, name: str) -> bytes | None:
        return self._groups.state(monitor).notes.get(name)

    def keep(self, monitor: str, name: str, value: bytes) -> None:
        self._groups.state(monitor).notes[name] = value

    def _apply(self, leader: str, batch: Batch) -> None:
        monitor = self._groups.by_leader[leader].monitor
        is_caught_up = leader in self._status.caught_up
        if is_caught_up and self._status.problems.get(leader):
            spec = monitor.counts.spec
            batch.stragglers_until_ms = counting.stragglers_until_ms(spec, self._now())
        with self.lock:
            monitor.apply(batch)
            if is_caught_up:
                # At once, so that the next monitor to catch up can have the room.
                monitor.join.buffer.shrink()

    def _keep_to_limit(self) -> None:
        groups = {first_few([*own.states], 3): own for own in self._groups.by_leader.values()}
        copies = [name for name, own in groups.items() if own.leader in self._groups.latecomers]
        with self.lock:
            self._limit.enforce({name: own.monitor for name, own in groups.items()}, copies=copies)

    def _is_checkpoint_due(self) -> bool:
        is_busy = self._unsaved >= _BUSY_EVENTS and all(
            group.monitor.counts.watermark_ms > self._now() - CHECKPOINT_EVERY_MS
            for group in self._groups.by_leader.values()
        )
        every_ms = _BUSY_CHECKPOINT_MS if is_busy else CHECKPOINT_EVERY_MS
        if not self._unsaved and not self._write_error:
            every_ms = _IDLE_CHECKPOINT_MS
        return abs(self._now() - self._attempted_ms) >= every_ms

    def _checkpoint(self) -> None:
        for name, position in self._groups.for_each(self._source.positions()).items():
            self._groups.state(name).header.position = position
        try:
            with self.lock:
                self._store.write(chain(self._unsaved_shared, self._groups.changes()))
                self._groups.saved()
                self._unsaved_shared = []
        except WriteError as error:
            if not self._write_error:
                log.error("%s Reading stops until it can be written.", error)
            self._write_error = str(error)
        else:
            self._source.checkpointed()
            if self._write_error:
                log.info("The state can be written again. Reading resumes.")
            self._write_error, self._unsaved, self.checkpointed_at_ms = None, 0, self._now()
        self._attempted_ms = self._now()

    def _adopt(self, config: Config, afresh: Collection[str] = ()) -> None:
        try:
            self._groups.adopt(config, self._config_name, afresh, self._clock.earliest_ms())
        except IncompleteState:
            raise self._store.damaged("items that monitors share are missing") from None
        self._config, self._limit = config, MemoryLimit(config)

    def _merge(self) -> None:
        """Just after a checkpoint, which has the positions for the next connection."""
        every_ms = _MERGE_EVERY_MS + _MERGE_REST * self._merge_took_ms
        if self._write_error or abs(self._now() - self._merged_ms) < every_ms:
            return
        self._merged_ms = self._now()
        with self.lock:
            if self._groups.merge(self._status):
                self._merge_took_ms = 0
                self._connect()
            else:
                self._merge_took_ms = min(max(self._now() - self._merged_ms, 0), _MERGE_EVERY_MS)

    def _go_back(self) -> None:
        """To the last checkpoint, where those that disagree part before they read this again."""
        with self.lock:
            self._groups = Groups(self._store, self._groups.disputes)
            self._adopt(self._config)
            self._connect()

    def _connect(self) -> None:
        config = self._groups.as_read(self._config)
        leaders = {name: self._groups.state(name) for name in config.monitors}
        positions = {name: own.header.position for name, own in leaders.items()}
        watermarks = {name: own.monitor.counts.watermark_ms for name, own in leaders.items()}
        self._heard_ms = dict.fromkeys(leaders, self._now())
        self._connection.close()
        self._source = self._open_source(config, positions, watermarks, self._clock)
        self._connection.callback(self._source.close)
        if self._read:
            gc.collect()  # The old source has large buffers, in cycles that are seldom looked for.
        self._read, self._status = _what_is_read(config), self._source.status()
