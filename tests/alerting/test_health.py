import pathlib
import re
from dataclasses import replace

import numpy as np

from prmonitor.alerting.health.conditions import NAMES
from prmonitor.model.batch import Batch, Loss, Problem
from tests.support.scenes import DAY, HOUR, MINUTE, START, Scene, make_config

PRECISION = {"precision": {"min": 0.75}}
NO_LABELS = {"labelled_flagged": 0, "labelled_below": 0}
DOWN = [Problem("unreachable", "labels", "no broker answers")]


def wrong_ids(labels):
    return replace(labels, id=labels.id + np.uint64(1))


def test_a_stopped_click_feed_is_not_a_bad_model():
    scene = Scene(make_config(PRECISION, missing="negative")).run(30).run(40, **NO_LABELS).run(40)
    assert scene.story == ["+LabelsStopped", "-LabelsStopped"]


def test_no_label_ever_is_said_after_the_wait_and_never_blamed_on_the_model():
    scene = Scene(make_config(PRECISION, missing="negative")).run(30, **NO_LABELS)
    assert "no label ever has" in scene.alert("LabelsStopped").summary
    assert 10 < scene.minutes[0] < 20
    assert scene.run(60).story == ["+LabelsStopped", "-LabelsStopped"]


def test_stopped_predictions_are_one_alert_as_severe_as_the_bounds():
    scene = Scene(make_config(PRECISION | {"severity": "critical"}, windows=["10m"]))
    scene.run(30).run(10, per_minute=0)
    assert scene.alert("PredictionsStopped").severity == "critical"
    assert scene.run(20).story == ["+PredictionsStopped", "-PredictionsStopped"]


def test_nightly_labels_are_no_outage():
    def nightly(labels):
        night = (labels.time // DAY + 1) * DAY + 3 * HOUR
        return replace(labels, time=night, arrival=night)

    scene = Scene(make_config(PRECISION, wait="2d"), step_ms=HOUR, per_minute=5)
    assert scene.run(6 * DAY // MINUTE, tamper=nightly).story == []


def test_a_wrong_id_field():
    scene = Scene(make_config()).run(40, tamper=wrong_ids)
    assert scene.alert("LabelsUnmatched").summary == "100% of labels find no prediction"
    assert "-LabelsUnmatched" in scene.run(15).story


def test_ids_that_stop_matching_are_noticed_long_before_the_wait_ends():
    scene = Scene(make_config(wait="60d")).run(20).run(20, tamper=wrong_ids)
    assert scene.story == ["+LabelsUnmatched"]


def test_labels_for_predictions_from_before_the_first_start_are_expected():
    assert Scene(make_config(wait="1h")).run(55, tamper=wrong_ids).run(30).story == []


def test_labels_of_other_models_are_expected_when_where_leaves_those_out():
    scene = Scene(make_config())
    for _ in range(40):
        scene.monitor.apply(Batch(dropped={("predictions", "filtered", ""): 800}))
        scene.run(1, tamper=lambda own: own.concatenate(
            [own, *(replace(own, id=own.id + np.uint64(i)) for i in range(1, 5))]
        ))  # fmt: skip
    assert scene.story == []


def reject(scene, minutes, per_minute):
    for _ in range(minutes):
        scene.monitor.apply(Batch(dropped={("predictions", "rejected", "bad_score"): per_minute}))
        scene.run(1)
    return scene


def test_rejections_must_last():
    assert reject(reject(Scene(make_config()).run(7), 1, 300), 30, 2).story == []
    scene = reject(Scene(make_config()), 15, 50)
    alert = scene.alert("EventsRejected")
    assert alert.summary == "20% of predictions are refused"
    assert "bad_score" in alert.description
    scene.restart()
    assert scene.run(12).story == ["+EventsRejected", "-EventsRejected"]


def test_a_held_watermark_pages_with_its_cause_but_a_blip_does_not():
    scene = Scene(make_config()).run(5)
    for second in range(0, 150, 10):
        scene.evaluate(1000 * second, problems=DOWN)
    assert scene.run(3).story == []
    for second in range(0, 200, 10):
        scene.evaluate(1000 * second, problems=DOWN)
    assert "labels: no broker answers" in scene.alert("MonitorLagging").description
    assert scene.run(1).story == ["+MonitorLagging", "-MonitorLagging"]


def catch_up(speed):
    scene = Scene(make_config())
    for step in range(20):
        scene.monitor.apply(Batch(watermark_ms=START + round(step * speed * MINUTE)))
        scene.evaluate(START + DAY + step * MINUTE - scene.monitor.counts.watermark_ms)
    return scene.story


def test_catching_up_is_quiet_while_it_gains():
    assert catch_up(5) == []
    assert catch_up(0.5) == catch_up(0) == ["+MonitorLagging"]


def test_lost_data_shows_for_an_hour_and_old_history_not_at_all():
    scene = Scene(make_config())
    scene.monitor.apply(Batch(losses=[Loss("predictions", 0, START, unread=False)]))
    scene.run(2).monitor.apply(Batch(losses=[Loss("predictions", START, START + MINUTE)]))
    assert scene.run(70).changes == [(3, "DataLost", True), (62, "DataLost", False)]


def test_sampling():
    scene = Scene(make_config(PRECISION)).run(20)
    scene.monitor.shed()
    assert scene.run(30).story == ["+MonitorSampling"]


def test_uneven_labels_matter_only_to_a_bound_on_recall():
    assert Scene(make_config(PRECISION), labelled_below=0).run(40).story == []
    scene = Scene(make_config({"recall": {"min": 0.8}}, windows=["10m"]))
    scene.run(30, labelled_below=0).run(40)
    assert scene.story == ["+RecallUnmeasurable", "-RecallUnmeasurable"]


def test_the_runbook_has_an_entry_for_every_alert():
    both = {"min": 0.1, "max": 0.9}
    metrics = ("precision", "recall", "f_score", "average_precision", "flagged")
    scene = Scene(make_config(dict.fromkeys(metrics, both) | {"estimated": True}))
    names = {alert.name for alert in scene.evaluate().alerts}
    runbook = (pathlib.Path(__file__).parents[2] / "docs/runbook.md").read_text()
    assert set(NAMES) < names <= set(re.findall(r"^#+ (\w+)$", runbook, re.MULTILINE))
