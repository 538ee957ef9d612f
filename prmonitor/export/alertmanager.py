"""Pushes alerts to every Alertmanager, each from a thread of its own."""

import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import httpx

from prmonitor.alerting.verdict import Alert, ended
from prmonitor.clock import Clock
from prmonitor.config.http import http_client
from prmonitor.config.schema import Endpoint
from prmonitor.errors import InputError
from prmonitor.export.report import Sends, alert_labels
from prmonitor.export.routing import Routing
from prmonitor.export.windows import decimal
from prmonitor.model.text import iso

log = logging.getLogger(__name__)

RESEND_MS = 60_000
# Three resends may fail, or the daemon may restart, before Alertmanager lets an alert lapse.
VALID_MS = 4 * RESEND_MS
REPEAT_RESOLVED_MS = 5 * RESEND_MS
FIRST_RETRY_MS, LAST_RETRY_MS = 1_000, 16_000
CLOSE_S = 0.5
_PAUSED_S, _AFTER_PAUSE_S = 5, 10
_NO_ROUTING = Routing()


@dataclass(frozen=True)
class _Notice:
    owner: str
    alert: Alert
    configured: Mapping[str, str]
    """The annotations that `Routing` gives it."""
    starts_ms: int
    ended_ms: int | None = None

    def as_json(self, labels: Iterable[tuple[str, str]], now_ms: int) -> dict[str, Any]:
        ends_ms = now_ms + VALID_MS if self.ended_ms is None else self.ended_ms
        link = self.configured.get("episode_url")
        return ({"generatorURL": link} if link else {}) | {
            "labels": {"alertname": self.alert.name} | {k: v for k, v in labels if v},
            "annotations": {**_annotations(self.alert), **self.configured},
            # Alertmanager refuses an end before the start, as after a step of the clock.
            "startsAt": iso(min(self.starts_ms, ends_ms)),
            "endsAt": iso(ends_ms),
        }


class AlertsToSend:
    """What Alertmanagers should be told. It is a state, not a queue, so it cannot pile up."""

    def __init__(self) -> None:
        self._notices: dict[tuple[tuple[str, str], ...], _Notice] = {}

    def update(
        self, alerts: Mapping[str, Sequence[Alert]], now_ms: int, routing: Routing = _NO_ROUTING
    ) -> bool:
        """Returns whether there is news that should not wait for the next resend."""
        notices, news = {}, False
        for owner, listed in alerts.items():
            for alert in (alert for alert in listed if alert.firing):
                own = routing.labels(owner, alert) | alert_labels(alert)
                # Receivers hear only of new labels, so each update is an alert beside the first.
                for update in ("", *alert.updates):
                    labels = tuple(sorted({**own, "update": update}.items()))
                    old = self._notices.get(labels)
                    ongoing = old if old and old.ended_ms is None else None
                    starts_ms = alert.fired_at_ms or (ongoing.starts_ms if ongoing else now_ms)
                    configured = routing.annotations(owner, alert)
                    notices[labels] = _Notice(owner, alert, configured, starts_ms)
                    news |= ongoing is None or ongoing.alert.cause != alert.cause
        for labels, old in self._notices.items():
            if labels in notices:
                continue
            if old.ended_ms is None:
                # The notice that it has resolved must not repeat what it said while it fired.
                resolved = ended([old.alert], alerts.get(old.owner, ()), now_ms)
                last = next(iter(resolved), old.alert)
                notices[labels], news = replace(old, alert=last, ended_ms=now_ms), True
            elif now_ms - old.ended_ms < REPEAT_RESOLVED_MS:
                notices[labels] = old
        # Clients read without a lock: they see either the old mapping or the new one.
        self._notices = notices
        return news

    def body(self, now_ms: int) -> list[dict[str, Any]]:
        return [notice.as_json(labels, now_ms) for labels, notice in self._notices.items()]


def _annotations(alert: Alert) -> dict[str, str]:
    annotations = {**alert.details, "summary": alert.summary, "description": alert.description}
    if alert.cause:
        annotations["cause"] = alert.cause
    if alert.suggested_threshold is not None:
        annotations["suggested_threshold"] = decimal(alert.suggested_threshold)
    return annotations


def wait_awake(news: threading.Event, timeout_s: float, clock: Clock) -> None:
    """A replica that was paused must learn what the others resolved before it repeats itself."""
    while timeout_s > 0:
        began = clock.timer_s()
        if news.wait(clock.real_s(min(timeout_s, 1))):
            return
        timeout_s -= 1
        if clock.real_s(clock.timer_s() - began) > _PAUSED_S:
            timeout_s = max(timeout_s, _AFTER_PAUSE_S)


class _AlertmanagerClient:
    def __init__(self, endpoint: Endpoint, to_send: AlertsToSend, clock: Clock) -> None:
        self.name = endpoint.url.rstrip("/")
        self.sends = Sends()
        self.news = threading.Event()
        self.closing = False
        self._to_send, self._clock = to_send, clock
        try:
            self._http = http_client(endpoint)
        except OSError as error:
            files = filter(None, (endpoint.ca_file, endpoint.cert_file, endpoint.key_file))
            listed = " or ".join(map(str, files))
            raise InputError(f"alertmanagers: cannot use {listed}: {error}") from error
        self.thread = threading.Thread(target=self._run, name="alertmanager", daemon=True)

    def _run(self) -> None:
        retry_ms = 0
        with self._http:
            while True:
                wait_awake(self.news, (retry_ms or RESEND_MS) / 1000, self._clock)
                self.news.clear()
                if self.closing:
                    return
                # By a slow clock, a firing alert would have ended before it arrived.
                if not (body := self._to_send.body(self._clock.latest_ms())):
                    retry_ms = 0
                    continue
                failure = self._post(body)
                failed = self.sends.failed + (1 if failure else 0)
                self.sends = Sends(self.sends.total + 1, failed, failure or "")
                if failure and not retry_ms:
                    log.warning("Cannot send alerts to %s: %s. Retrying.", self.name, failure)
                elif retry_ms and not failure:
                    log.info("Alerts reach %s again.", self.name)
                retry_ms = min(2 * retry_ms or FIRST_RETRY_MS, LAST_RETRY_MS) if failure else 0

    def _post(self, body: list[dict[str, Any]]) -> str | None:
        """Returns what went wrong. After a 400, Alertmanager has kept the valid alerts."""
        try:
            response = self._http.post(f"{self.name}/api/v2/alerts", json=body)
        except httpx.HTTPError as error:
            return str(error) or type(error).__name__
        if response.is_success:
            return None
        detail = f" {response.text[:200]!r}" if response.status_code == 400 else ""
        return f"HTTP {response.status_code} {response.reason_phrase}{detail}"


class Notifier:
    def __init__(self, endpoints: Sequence[Endpoint], clock: Clock) -> None:
        self._clock = clock
        self._to_send = AlertsToSend()
        self._clients = [_AlertmanagerClient(e, self._to_send, clock) for e in endpoints]
        for client in self._clients:
            client.thread.start()

    def update(self, alerts: Mapping[str, Sequence[Alert]], routing: Routing = _NO_ROUTING) -> None:
        """Take all alerts, by their owners. One that was firing and is not listed is resolved."""
        if self._clients and self._to_send.update(alerts, self._clock.now_ms(), routing):
            for client in self._clients:
                client.news.set()

    def sends(self) -> dict[str, Sends]:
        """By URL."""
        return {client.name: client.sends for client in self._clients}

    def close(self) -> None:
        """Stop sending. Firing alerts stay valid for long enough to bridge a restart."""
        deadline = self._clock.timer_s() + CLOSE_S
        for client in self._clients:
            client.closing = True
            client.news.set()
        for client in self._clients:
            client.thread.join(self._clock.real_s(deadline - self._clock.timer_s()))
