"""One voice for all replicas.

Replicas that each judged for themselves would differ by a second, and now and then in their
verdict, and Alertmanager would notify again. So one decides, and all announce what it committed.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.verdict import Alert, Verdict
from prmonitor.daemon.announcer import ABOUT_THE_DAEMON, as_announced
from prmonitor.model.batch import Problem
from prmonitor.model.counters import Counters


class SharedJudge:
    def __init__(
        self,
        make: Callable[[Any], Evaluator],
        committed: Callable[[], Any],
        mandate: Callable[[], object | None],
        is_caught_up: Callable[[], bool],
    ) -> None:
        """`mandate` gives the same object for as long as this replica decides, else None."""
        self._make, self._committed = make, committed
        self._mandate, self._is_caught_up = mandate, is_caught_up
        self._judge = make(None)
        self._basis: object = None
        self._firing: list[dict[str, Any]] = []

    def evaluate(
        self, counts: Counts, counters: Counters, *, now_ms: int, problems: Sequence[Problem] = ()
    ) -> Verdict:
        """Followers judge too, for advice, and for the alerts that need no Kafka to be sent."""
        saved = self._committed() or {"rules": None, "announced": []}
        agreed = [Alert(**alert) for alert in saved["announced"]]
        mandate = self._mandate()
        basis = mandate or [(a.name, a.bound, a.fired_at_ms) for a in agreed]
        if basis != self._basis:
            self._basis, self._firing = basis, saved["announced"]
            self._judge = self._make(saved["rules"])
        verdict = self._judge.evaluate(counts, counters, now_ms=now_ms, problems=problems)
        if mandate and self._is_caught_up():
            shared = (a for a in verdict.alerts if a.name not in ABOUT_THE_DAEMON)
            self._firing = [asdict(alert) for alert in shared if alert.firing]
        return replace(verdict, alerts=as_announced(verdict.alerts, agreed))

    def state(self) -> Any:
        return self._judge.state()

    def decision(self) -> Any:
        """What to commit, or None if it is not for us to say."""
        if self._basis is None or self._basis is not self._mandate():
            return None
        return {"rules": self.state(), "announced": self._firing}
