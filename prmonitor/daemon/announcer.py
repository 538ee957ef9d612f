"""Alert state on its one path: from the evaluator to the store, and from there to the world.

Replicas that each decided for themselves would differ by a second, and now and then in their
verdict, and Alertmanager would notify again. So a leader decides, and all announce what it has
committed. A single daemon is always the leader.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.parts import MonitorEvaluator
from prmonitor.alerting.verdict import Alert, Identity, Verdict, ended
from prmonitor.daemon.notes import EpisodeLog
from prmonitor.model.batch import Problem
from prmonitor.model.counters import Counters

log = logging.getLogger(__name__)

ABOUT_THE_DAEMON = ("MonitorLagging", "MonitorSampling", "DataLost")
"""These are true of now, even in catch-up, and each replica raises them for itself."""


@dataclass(frozen=True)
class AlertState:
    """Of one monitor. It is stored under these names."""

    rules: Any = None
    """As `Evaluator.state` gives it."""
    announced: tuple[Alert, ...] = ()
    """Those that fire."""


class Leadership(NamedTuple):
    token: object
    """The same for as long as nobody else can have decided."""
    is_caught_up: bool
    """Until then, alerts stay as they were last announced, whatever history does to them."""


class AlertStore(Protocol):
    def committed(self, monitor: str) -> AlertState: ...

    def leadership(self, monitor: str) -> Leadership | None:
        """None unless this process decides the monitor's alerts."""

    def propose(self, monitor: str, state: AlertState) -> bool:
        """For the leader. Return whether it may be announced before `committed` shows it."""


def firing(alerts: Iterable[Alert]) -> dict[Identity, Alert]:
    return {alert.identity: alert for alert in alerts if alert.firing}


def pages(alerts: Iterable[Alert]) -> set[tuple[Identity, tuple[str, ...]]]:
    """What receivers are told of. Other changes to an alert reach nobody."""
    return {(alert.identity, alert.updates) for alert in alerts if alert.firing}


def _held_to(verdict: Verdict, announced: Iterable[Alert]) -> Verdict:
    """The same series, of which only these fire, and those about the daemon."""
    quiet = {a.identity: Alert(*a.identity) if a.firing else a for a in verdict.alerts}
    current = {a.identity: a for a in verdict.alerts if a.name in ABOUT_THE_DAEMON}
    return replace(verdict, alerts=tuple((quiet | firing(announced) | current).values()))


class Announcer:
    def __init__(
        self,
        monitor: str,
        store: AlertStore,
        new_evaluator: Callable[[Any], MonitorEvaluator],
        episodes: EpisodeLog | None = None,
    ) -> None:
        """`new_evaluator` builds one from the stored `rules`."""
        self._monitor, self._store, self._new_evaluator = monitor, store, new_evaluator
        self._episodes = episodes
        self._basis: object = None
        """What the evaluator was restored for: a leadership, or another's decisions."""
        self.verdict = Verdict(store.committed(monitor).announced)
        """What the world is told."""

    def evaluate(
        self, counts: Counts, counters: Counters, now_ms: int, problems: Sequence[Problem] = ()
    ) -> None:
        """Followers evaluate too, for advice, and for the alerts that need no Kafka to be sent."""
        monitor, store = self._monitor, self._store
        committed, leadership = store.committed(monitor), store.leadership(monitor)
        episodes = [(alert.identity, alert.fired_at_ms) for alert in committed.announced]
        if (basis := leadership.token if leadership else episodes) != self._basis:
            self._basis, self._decided = basis, committed.announced
            self._evaluator = self._new_evaluator(committed.rules)
        verdict = self._evaluator.evaluate(counts, counters, now_ms=now_ms, problems=problems)
        if leadership:
            is_held = not leadership.is_caught_up
            own = _held_to(verdict, self._decided) if is_held else self._paged(verdict)
            if self._episodes and (over := ended(self._decided, own.alerts, now_ms)):
                self._episodes.add(over, now_ms)
            self._decided = tuple(firing(own.alerts).values())
            if store.propose(monitor, AlertState(self._evaluator.state(), self._decided)):
                return self._announce(own)
        self._announce(_held_to(verdict, committed.announced))

    def _paged(self, verdict: Verdict) -> Verdict:
        """An alert may have fired unheard, as in catch-up. Its first page has all the news."""
        new, heard = firing(verdict.alerts), firing(self._decided)
        new = {key: replace(a, updates=()) for key, a in new.items() if key not in heard}
        if not new:
            return verdict
        self._evaluator.first_paged(list(new.values()))
        return replace(verdict, alerts=tuple(new.get(a.identity, a) for a in verdict.alerts))

    def _announce(self, verdict: Verdict) -> None:
        before, after = firing(self.verdict.alerts), firing(verdict.alerts)
        self.verdict = verdict
        for key, alert in after.items():
            if key not in before or before[key].fired_at_ms != alert.fired_at_ms:
                self._log(logging.WARNING, "firing", alert)
        for key in before.keys() - after.keys():
            self._log(logging.INFO, "resolved", replace(before[key], summary=""))

    def _log(self, level: int, state: str, alert: Alert) -> None:
        scope = ", ".join([self._monitor, *alert.scope])
        fields = {"monitor": self._monitor, "alert": alert.name, "bound": alert.bound}
        message = f"{alert.name} (%s) is {state}. %s"
        log.log(level, message, scope, alert.summary, extra={"fields": fields | {"state": state}})
