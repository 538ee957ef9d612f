"""State survives a restart, and an edit changes only what it must."""

import json

import pytest

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.plan import monitor_spec
from tests.support.scenes import MINUTE, Scene, make_config

RECALL = {"recall": {"min": 0.8}}


@pytest.mark.parametrize(
    ("bound", "settings"),
    [
        (RECALL, {}),
        (RECALL, {"wait": "3h"}),
        (RECALL | {"per": "country"}, {}),
        (RECALL | {"rule": "plain", "for": "3m"}, {}),
        (RECALL | {"estimated": True}, {}),
        (RECALL, {"classes": ["a", "b"], "predictions": {"weight": "w"}}),
        ({"recall": {"max_drop": 0.05}, "baseline": "10m"}, {}),
        ({"average_precision": {"min": 0.85}}, {}),
    ],
)
def test_restarts_change_nothing(bound, settings):
    config = make_config(bound, **{"windows": ["10m"], "wait": "3m"} | settings)
    steady, restarted = (Scene(config, delay_ms=2 * MINUTE) for _ in range(2))
    for change in [{}] * 10 + [{"positive": -0.6}] * 5 + [{}] * 8:
        steady.run(3, **change)
        restarted.run(3, **change).restart()
    assert len(steady.changes) >= 2
    assert restarted.changes == steady.changes
    times = [
        [(a.fired_at_ms, a.resolved_at_ms) for a in s.verdict.alerts] for s in (steady, restarted)
    ]
    assert times[0] == times[1]


def firing(*others):
    return Scene(make_config(RECALL, *others)).run(20).run(20, shift=-0.8)


def test_a_firing_alert_is_there_even_while_the_watermark_is_held():
    scene = firing()
    before = scene.alert("RecallLow")
    scene.evaluator = Evaluator(scene.config, evaluation_ms=MINUTE, state=scene.evaluator.state())
    scene.monitor._aggregator.use(
        Counts(scene.monitor.counts.spec, scene.monitor.counts.watermark_ms),
        scene.monitor.join.layout,
    )
    scene.evaluate()
    assert scene.alert("RecallLow") == before


@pytest.mark.parametrize("rule", ["evidence", "plain"])
def test_a_loosened_limit_resolves(rule):
    scene = firing()
    scene.restart(make_config({"recall": {"min": 0.5}, "rule": rule}))
    assert scene.story == ["+RecallLow", "-RecallLow"]


def test_a_limit_that_is_still_breached_keeps_its_episode():
    scene = firing()
    fired_at = scene.alert("RecallLow").fired_at_ms
    scene.restart(make_config({"recall": {"min": 0.78}}))
    assert scene.alert("RecallLow").fired_at_ms == fired_at
    assert scene.alert("RecallLow").details["limit"] == "0.78"
    assert scene.run(20).story == ["+RecallLow", "-RecallLow"]


def test_other_bounds_come_and_go():
    scene = firing({"name": "gone", "precision": {"min": 0.5}})
    before = scene.alert("RecallLow")
    scene.restart(make_config({"name": "new", "flagged": {"max": 0.9}}, RECALL))
    assert scene.alert("RecallLow").fired_at_ms == before.fired_at_ms
    assert scene.story == ["+RecallLow"]


def test_a_new_bound_is_silent_on_a_fault_that_is_over():
    scene = Scene(make_config({"precision": {"min": 0.5}})).run(20, shift=-1).run(30)
    scene.restart(make_config(RECALL))
    assert scene.run(5).story == []


def test_state_is_small():
    scene = Scene(make_config(RECALL | {"per": "country"}), values=tuple(map(str, range(50))))
    assert len(json.dumps(scene.run(12).evaluator.state())) < 1000


def test_unused_features_ask_for_no_histograms():
    assert monitor_spec(make_config(segments=["country"])).extra == ()
    two_limits = make_config(RECALL | {"precision": {"min": 0.7}}, segments=["country"])
    assert len(monitor_spec(two_limits).extra) == 2


@pytest.mark.parametrize(("recovered", "story"), [(30, []), (0, ["+RecallLow"])])
def test_catching_up_shows_only_what_still_stands(recovered, story):
    scene = Scene(make_config(RECALL)).run(10)
    scene.evaluate(late_ms=50 * MINUTE)
    evaluate, scene.evaluate = scene.evaluate, lambda **_: None
    scene.run(20, shift=-1).run(recovered)
    evaluate()
    assert scene.story == story


def test_a_batch_of_labels_that_reveals_a_whole_fault_shows_it():
    scene = Scene(make_config(RECALL, wait="1d")).run(10)
    evaluate, scene.evaluate = scene.evaluate, lambda **_: None
    scene.run(20, shift=-1).run(30).evaluate = evaluate
    scene.step_ms = 10_000
    scene.run(2)
    assert scene.story == ["+RecallLow", "-RecallLow"]
    alert = scene.alert("RecallLow")
    assert (alert.resolved_at_ms - alert.fired_at_ms, alert.cause) == (MINUTE, "threshold")


def test_a_short_baseline_beside_a_long_window_asks_for_few_buckets():
    config = make_config({"recall": {"max_drop": 0.05}, "baseline": "1s"}, windows=["7d"])
    assert max(histogram.buckets for histogram in monitor_spec(config).extra) < 2500
