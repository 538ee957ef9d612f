"""What a receiver hears of alerts that were evaluated while the daemon caught up."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from prmonitor.alerting.parts import MonitorEvaluator
from prmonitor.daemon.announcer import AlertState, Announcer, Leadership
from prmonitor.model.events import Segment
from tests.support.scenes import MINUTE, Scene, make_config, make_events

LIMITS = {"recall": {"min": 0.8}, "precision": {"min": 0.75}}


class Daemon(Scene):
    """The scene's evaluator is an announcer, and the scene is its store."""

    def __init__(self, **settings):
        super().__init__(make_config(LIMITS, missing="negative", **settings))
        self.state, self.is_caught_up = AlertState(), True
        self.restart()

    def restart(self):
        new = partial(MonitorEvaluator, self.config, evaluation_ms=MINUTE)
        self.announcer = Announcer("m", self, new)
        return self

    def evaluate(self, **_):
        counts = self.monitor.counts
        self.announcer.evaluate(counts, self.monitor.counters(), counts.watermark_ms)
        self.verdict = self.announcer.verdict

    def committed(self, monitor):
        return self.state

    def leadership(self, monitor):
        return Leadership(self, self.is_caught_up)

    def propose(self, monitor, state):
        self.state = state
        return True

    def catch_up(self, minutes, **changes):
        """The last minute is evaluated once it has caught up."""
        self.is_caught_up = False
        self.run(minutes - 1, **changes)
        self.is_caught_up = True
        return self.run(1, **changes)

    def page(self):
        alert = self.alert("RecallLow")
        assert alert.firing
        return alert.cause, alert.updates


@pytest.mark.parametrize("restarts", [False, True])
def test_a_cause_that_is_found_before_the_first_page_is_no_update(restarts):
    daemon = Daemon().run(30).catch_up(25, shift=-1.5)
    assert daemon.page() == ("threshold", ())
    if restarts:
        daemon.restart()
    for _ in range(20):
        assert daemon.run(1, shift=-1.5).page() == ("threshold", ())


def test_nor_is_it_for_a_variant(monkeypatch):
    def as_canary(*arguments):
        predictions, labels = make_events(*arguments)
        variant = Segment(np.zeros(len(predictions), np.int32), ("canary",))
        return replace(predictions, variant=variant), labels

    monkeypatch.setattr("tests.support.scenes.make_events", as_canary)
    daemon = Daemon(predictions={"variant": "model"}).run(30).catch_up(25, shift=-1.5)
    assert daemon.alert("RecallLow").variant == "canary"
    assert daemon.page() == daemon.run(5, shift=-1.5).page() == ("threshold", ())


def test_a_new_fault_before_the_first_page_is_no_update():
    daemon = Daemon(windows=["10m"]).run(30)
    daemon.is_caught_up = False
    assert daemon.run(30, shift=-0.7).catch_up(15, shift=-3).page() == ("threshold", ())


def test_a_cause_that_is_found_after_a_late_first_page_is_an_update():
    daemon = Daemon().run(30).catch_up(5, shift=-1.5)
    assert daemon.page() == ("unclear", ())
    assert daemon.run(20, shift=-1.5).page() == ("threshold", ("cause is threshold",))


def test_a_cause_that_is_found_in_catch_up_is_an_update_to_an_earlier_page():
    daemon = Daemon().run(30).run(5, shift=-1.5)
    assert daemon.page() == ("unclear", ())
    daemon.restart().catch_up(20, shift=-1.5)
    assert daemon.page() == ("threshold", ("cause is threshold",))
