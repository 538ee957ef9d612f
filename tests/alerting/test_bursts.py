"""A few hundred events fed by hand to the whole daemon, with silence between the bursts."""

import itertools

import pytest

from tests.support.monitors import SECOND, T0
from tests.support.oracle import Label, Prediction
from tests.support.script import Script, settings

RECALL, PRECISION = {"recall": {"min": 0.8}}, {"precision": {"min": 0.8}}
_ids = itertools.count(1)


def burst(second, tp=0, fn=0, fp=0, *, delay_s=0, id_error=0):
    predictions, labels, time = [], [], T0 + second * SECOND
    for count, score, truth in ((tp, 0.9, 1), (fn, 0.1, 1), (fp, 0.9, 0)):
        for key in itertools.islice(_ids, count):
            predictions.append(Prediction(key, time, score, "a"))
            labels.append(Label(key + id_error, time + delay_s * SECOND, truth))
    return predictions, labels


def story(folder, bound, *bursts, missing="unknown"):
    """Each change within 30 seconds, which is half of one bucket, and the second it showed at."""
    script = Script(*(list(itertools.chain(*side)) for side in zip(*bursts, strict=True)))
    labels = {"topic": "l", "wait": "3s", "missing": missing}
    changes, before = [], set()
    with script.daemon(folder, settings(labels=labels, bounds=[bound])) as daemon:
        for second in range(1, 30):
            script.now_ms += SECOND
            daemon.step(0)
            firing = {a.name for a in daemon.status().monitors[0].verdict.alerts if a.firing}
            changes += [(second, "+" + name) for name in sorted(firing - before)]
            changes += [(second, "-" + name) for name in sorted(before - firing)]
            before = firing
    return changes


@pytest.mark.parametrize("rule", ["evidence", "plain"])
def test_an_alert_follows_the_bucket_in_progress(tmp_path, rule):
    bursts = burst(2, tp=20, fn=80), burst(10, tp=600), burst(20, fn=400)
    changes = story(tmp_path, RECALL | {"rule": rule}, *bursts)
    assert changes == [(3, "+RecallLow"), (11, "-RecallLow"), (21, "+RecallLow")]


def test_too_little_good_news_resolves_nothing(tmp_path):
    assert story(tmp_path, RECALL, burst(2, tp=20, fn=80), burst(10, tp=250)) == [(3, "+RecallLow")]


@pytest.mark.parametrize("missing", ["unknown", "negative"])
@pytest.mark.parametrize("rule", ["evidence", "plain"])
def test_wrong_ids_are_named_after_the_wait_and_not_blamed_on_the_model(tmp_path, missing, rule):
    events = burst(2, tp=1000, id_error=10**9)
    changes = story(tmp_path, PRECISION | {"rule": rule}, events, missing=missing)
    assert changes == [(6, "+LabelsUnmatched")]


def test_labels_that_all_come_late_are_named_until_one_is_in_time(tmp_path):
    changes = story(tmp_path, RECALL, burst(2, tp=200, delay_s=8), burst(20, tp=200))
    assert changes[-2:] == [(14, "+LabelsUnmatched"), (21, "-LabelsUnmatched")]
