"""Rules on a whole window."""

import pytest

from tests.support.scenes import MINUTE, Scene, World, make_config, make_reference

PLAIN = {"rule": "plain", "recall": {"min": 0.8}}


def timeline(bound, **settings):
    return Scene(make_config(bound, windows=["10m"], **settings)).run(20).run(20, shift=-2).run(40)


def test_plain_compares_the_window():
    scene = timeline(PLAIN)
    assert scene.story == ["+RecallLow", "-RecallLow"]
    assert scene.minutes[0] in (21, 22)
    assert scene.minutes[1] in (49, 50)


def test_for_delays_firing_and_the_settled_view_delays_both():
    fired, resolved = timeline(PLAIN).minutes
    assert timeline(PLAIN | {"for": "5m"}).minutes == [fired + 5, resolved]
    assert timeline(PLAIN | {"for": "1h"}).minutes == []
    assert timeline(PLAIN | {"view": "settled"}).minutes == [fired + 10, resolved + 10]


def test_min_labels():
    assert timeline(PLAIN | {"min_labels": 1000}).story == []


def test_plain_ignores_a_withheld_ratio():
    bound = {"rule": "plain", "precision": {"max": 0.95}, "view": "live"}
    assert Scene(make_config(bound, missing="negative")).run(8).story == []
    assert Scene(make_config(PLAIN), labelled_flagged=0.1).run(8).story == []


def test_plain_stays_as_it_is_in_an_empty_window():
    scene = Scene(make_config(PLAIN, windows=["10m"])).run(10, shift=-2).run(30, per_minute=0)
    assert scene.alert("RecallLow").firing


@pytest.mark.parametrize(
    "bound",
    [
        {"average_precision": {"min": 0.85}},
        {"average_precision": {"min": 0.85}, "rule": "plain"},
        {"average_precision": {"max_drop": 0.05}, "baseline": "reference"},
        {"average_precision": {"max_drop": 0.05}, "baseline": "12m"},
    ],
)
def test_average_precision_sees_lost_separation_but_no_shift(bound):
    config = make_config(bound, windows=["10m"], wait="1m")
    scene = Scene(config, reference=make_reference(config, World()))
    scene.run(30).run(20, positive=-0.5).run(20)
    assert scene.story == ["+AveragePrecisionLow", "-AveragePrecisionLow"]
    assert scene.alert("AveragePrecisionLow").cause == "model"
    assert len(scene.run(20, shift=-0.5).story) == 2


def test_average_precision_by_segment():
    bound = {"average_precision": {"min": 0.85}, "per": "country"}
    scene = Scene(
        make_config(bound, windows=["10m"], wait="1m"), values=("DE",), delay_ms=MINUTE // 2
    )
    scene.run(20, positive=-0.5).run(20)
    assert scene.story == ["+AveragePrecisionLow DE", "-AveragePrecisionLow DE"]
