"""The host's clock is wrong for a while. Producers, on other hosts, have the true time."""

import itertools
from contextlib import ExitStack

import pytest

from prmonitor.clock import wall_ms
from tests.support.daemon import SteppedDaemon
from tests.support.kafka_tap import MINUTE, FastClock, labels, monitor, predictions

HOUR = 60 * MINUTE


class Host(ExitStack):
    def __init__(self, kafka, folder):
        super().__init__()
        self.pairs, self._kafka, self._folder = 0, kafka, folder
        self._topics, self._ids = (kafka.topic(2), kafka.topic(2)), itertools.count()

    def start(self, clock, others=None, **settings):
        self.close()
        monitors = {"m": monitor(*self._topics, **settings), **(others or {})}
        config = {"kafka": {"brokers": self._kafka.brokers}, "monitors": monitors}
        self.clock, self.daemon = (
            clock,
            self.enter_context(SteppedDaemon(self._folder, config, clock)),
        )

    def send(self, ago_ms=0):
        ids, times = list(itertools.islice(self._ids, 50)), [wall_ms() - ago_ms] * 50
        for topic, events in zip(self._topics, (predictions(ids), labels(ids)), strict=True):
            self._kafka.produce(topic, events, timestamps=times)
        self.pairs += 50

    def read(self):
        return self.daemon.until(lambda m: m.value("events_total") >= 2 * self.pairs)

    def until_current(self):
        now_s = wall_ms() / 1000
        return self.daemon.until(
            lambda m: (
                now_s < m.value("clock_timestamp_seconds") <= wall_ms() / 1000
                and m.value("caught_up")
                and not m.find("daemon_problem")
            ),
            timeout_s=20,
        )

    def until_said(self):
        """Under traffic, because one late record proves nothing."""

        def is_said(metrics):
            self.send()
            return metrics.find("daemon_problem", kind="clock")

        self.daemon.until(is_said, timeout_s=20)

    def assert_nothing_lost(self):
        self.send()
        self.read()
        metrics = self.until_current()
        assert metrics.cells(view="live", window="1h") == [self.pairs, 0, 0, 0]
        assert metrics.firing() == set()
        return metrics


@pytest.fixture
def host(kafka, tmp_path):
    with Host(kafka, tmp_path) as host:
        yield host


@pytest.mark.parametrize("step_ms", [2 * HOUR, -10 * MINUTE, -20 * 365 * 24 * HOUR])
def test_a_step_loses_nothing_and_is_reported(host, step_ms, caplog):
    host.start(FastClock())
    host.assert_nothing_lost()
    host.clock.step_ms, until_ms = step_ms, wall_ms() + 1200
    host.send()
    host.read()
    host.daemon.until(lambda _: wall_ms() > until_ms)
    said = host.daemon.metrics().find("daemon_problem", kind="clock")
    host.clock.step_ms = 0
    assert host.assert_nothing_lost().value("events_total", outcome="accepted") == 2 * host.pairs
    assert said
    assert caplog.text.count("The host's clock is") == 1


@pytest.mark.parametrize("step_ms", [2 * HOUR, -10 * MINUTE])
def test_a_step_across_a_restart_loses_nothing(host, step_ms):
    host.start(FastClock())
    host.assert_nothing_lost()
    host.start(FastClock(step_ms=step_ms))
    for _ in range(3):
        host.send()
        metrics = host.read()
    assert metrics.value("events_total", outcome="accepted") == 2 * host.pairs
    host.until_said()
    host.daemon.until(lambda m: m.value("caught_up"), timeout_s=20)  # Or no alert could fire.
    host.start(FastClock())
    host.assert_nothing_lost()


def test_a_slow_clock_after_a_longer_downtime_rejects_nothing(host):
    host.send(ago_ms=30 * MINUTE)
    host.start(FastClock(ahead_ms=-30 * MINUTE))
    host.read()
    host.close()
    host.send()
    host.start(FastClock(step_ms=-10 * MINUTE))
    assert host.read().value("events_total", outcome="accepted") == 2 * host.pairs
    host.until_said()
    host.clock.step_ms = 0
    host.assert_nothing_lost()


@pytest.mark.parametrize("wait", ["10m", "30d"])
def test_state_that_is_in_the_future_recovers(host, wait, caplog):
    """With the short wait nothing is left of it. With the long one, the held events are."""
    host.start(FastClock(), wait=wait)
    host.assert_nothing_lost()
    host.clock.ahead_ms = 2 * HOUR
    host.daemon.until(lambda m: m.value("clock_timestamp_seconds") > (wall_ms() + HOUR) / 1000)
    host.send()
    assert host.read().cells(view="live", window="1h") == [0, 0, 0, 0]
    host.start(FastClock(), wait=wait)
    host.send()
    host.until_current()
    host.assert_nothing_lost()
    assert "in the future" in caplog.text
    host.start(FastClock(), wait=wait)
    host.assert_nothing_lost()


def test_a_first_start_under_a_fast_clock_recovers_once_it_is_set(host):
    host.send()
    host.start(FastClock(step_ms=2 * HOUR))
    host.daemon.until(lambda m: m.value("clock_timestamp_seconds") > (wall_ms() + HOUR) / 1000)
    host.clock.step_ms = 0
    host.send()
    host.until_current()
    host.assert_nothing_lost()


def test_after_a_downtime_a_blocked_monitor_keeps_no_other_in_the_past(host, kafka):
    others = {"blocked": monitor(kafka.name(), kafka.name())}
    host.send(ago_ms=8 * HOUR)
    host.start(FastClock(ahead_ms=-8 * HOUR), others)
    host.read()
    host.start(FastClock(), others)
    metrics = host.daemon.until(lambda m: m.value("caught_up", monitor="m"), timeout_s=30)
    assert metrics.value("clock_timestamp_seconds", monitor="m") > wall_ms() / 1000 - 60
