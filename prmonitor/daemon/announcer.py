"""Which alerts the world is told about, and the log of their changes."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from prmonitor.alerting.verdict import Alert, Verdict

log = logging.getLogger(__name__)

ABOUT_THE_DAEMON = ("MonitorLagging", "MonitorSampling", "DataLost")
"""These are true of now, even while the clock is in the past."""

Identity = tuple[str, str, str, str, str, str]


def _identity(alert: Alert) -> Identity:
    return alert.name, alert.severity, alert.bound, alert.segment, alert.segment_value, alert.target


def as_announced(alerts: tuple[Alert, ...], firing: Iterable[Alert]) -> tuple[Alert, ...]:
    """The same series, of which only these fire, and those about the daemon."""
    quiet = {_identity(a): Alert(*_identity(a)) for a in alerts}
    current = {_identity(a): a for a in alerts if a.name in ABOUT_THE_DAEMON}
    return tuple((quiet | {_identity(a): a for a in firing} | current).values())


class Announcer:
    """During catch-up, alerts stay as they were last announced, whatever history does to them."""

    def __init__(self, monitor: str, saved: list[dict[str, Any]]) -> None:
        self._monitor = monitor
        self._firing = {_identity(alert): alert for alert in (Alert(**own) for own in saved)}
        self.verdict = Verdict(tuple(self._firing.values()))

    def state(self) -> list[dict[str, Any]]:
        return [asdict(alert) for alert in self._firing.values()]

    def update(self, verdict: Verdict, caught_up: bool) -> bool:
        """Return whether any alert fired or resolved."""
        if verdict is self.verdict:
            return False
        if not caught_up:
            verdict = replace(verdict, alerts=as_announced(verdict.alerts, self._firing.values()))
        before = self._firing
        self.verdict, self._firing = verdict, {_identity(a): a for a in verdict.alerts if a.firing}
        for key in self._firing.keys() - before.keys():
            self._log(logging.WARNING, "firing", self._firing[key])
        for key in before.keys() - self._firing.keys():
            self._log(logging.INFO, "resolved", replace(before[key], summary=""))
        return before.keys() != self._firing.keys()

    def _log(self, level: int, state: str, alert: Alert) -> None:
        segment = alert.segment and f"{alert.segment}={alert.segment_value}"
        scope = ", ".join(filter(None, (self._monitor, alert.bound, alert.target, segment)))
        fields = {
            "monitor": self._monitor,
            "alert": alert.name,
            "bound": alert.bound,
            "state": state,
        }
        log.log(
            level,
            f"{alert.name} (%s) is {state}. %s",
            scope,
            alert.summary,
            extra={"fields": fields},
        )
