"""The evidence rule, as timelines. The model's precision is 0.86 and its recall 0.88."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest

from prmonitor.model.batch import Batch, Loss, Problem
from tests.support.scenes import DAY, HOUR, MINUTE, START, Scene, World, make_config, make_reference
from tests.support.trials import Trials, amounts, audit, fault

RECALL = {"recall": {"min": 0.8}}
PRECISION = {"precision": {"min": 0.75}}


def test_known_series_are_listed_before_any_event():
    scene = Scene(make_config(RECALL | {"precision": {"min": 0.7, "max": 0.99}}))
    alerts = [alert for alert in scene.evaluate().alerts if alert.bound]
    assert [alert.name for alert in alerts] == ["PrecisionHigh", "PrecisionLow", "RecallLow"]
    assert not any(alert.firing for alert in scene.verdict.alerts)


@pytest.mark.parametrize(
    ("limits", "change", "name"),
    [
        (RECALL, {"shift": -1}, "RecallLow"),
        (PRECISION, {"shift": 1}, "PrecisionLow"),
        ({"recall": {"max": 0.93}}, {"shift": 1}, "RecallHigh"),
        ({"precision": {"max": 0.91}}, {"shift": -1}, "PrecisionHigh"),
        ({"f_score": {"min": 0.8, "beta": 2}}, {"shift": -1}, "FScoreLow"),
        ({"flagged": {"max": 0.4}}, {"shift": 1}, "FlaggedHigh"),
        ({"flagged": {"min": 0.25}}, {"shift": -1}, "FlaggedLow"),
    ],
)
def test_one_fault_is_one_episode(limits, change, name):
    scene = Scene(make_config(limits), delay_ms=MINUTE).run(20).run(30, **change).run(30)
    assert scene.story == [f"+{name}", f"-{name}"]
    assert 20 < scene.minutes[0] <= 30
    assert 50 < scene.minutes[1] <= 65


def first_breach(good, bad, limit):
    """The test of chance in docs/alerts.md, for a 1-hour window evaluated once a minute."""
    level = math.log(30 * 24 * 60 - 960)
    for end in range(1, len(good) + 1):
        for length in (1, 2, 3, 4, 6, 8, 12, 16, 23, 32, 44, 60, 120, 240):
            span = slice(max(end - length, 0), end)
            g, m = sum(good[span]), sum(bad[span])
            if g < limit * (n := g + m):
                llr = sum(k * math.log(k / (n * p)) for k, p in ((g, limit), (m, 1 - limit)) if k)
                x = sum((a + b) ** 2 for a, b in zip(good[span], bad[span], strict=True)) / n
                x = min(x, n / 60) if length >= 60 else x
                if llr / (1 + 0.0025 * x) > level - math.log(level) / 3:
                    return end
    return None


@pytest.mark.parametrize("per_hour", [300, 3000, 60_000])
def test_it_fires_when_the_formula_does(per_hour):
    trials, drawn = Trials(8, RECALL, per_hour), []
    draw = trials._draw
    trials._draw = lambda shares: drawn.append(draw(shares)) or drawn[-1]
    trials.run(20, 0.85).run(180, 0.79 - 1.5 / per_hour**0.5)
    positives = np.concatenate(drawn)[..., 2, 0]
    expected = [first_breach(*positives[:, i, ::-1].T.tolist(), 0.8) for i in range(8)]
    assert [fired[0] if fired else None for fired in trials.fired] == expected
    assert sum(end is not None for end in expected) >= 4


@pytest.mark.parametrize(
    "options", [{}, {"weights": amounts}, {"weights": audit}], ids=["plain", "amounts", "audit"]
)
def test_a_model_on_its_limit_stays_near_the_budget(options):
    """Two trials' worth of a month. The gauge compared with the limit would give 330."""
    assert Trials(50, RECALL, 2000, **options).run(1728, 0.8).alerts <= 7


def test_delay_and_episodes_match_the_documented_table():
    delays, episodes = fault(40, 2000, 0.65, 60)
    assert 5 <= np.median(delays) <= 8
    assert np.mean(episodes) < 1.1


@pytest.mark.parametrize("wait", ["8h", "24h", "60d"])
def test_it_fires_and_resolves_without_sitting_out_the_wait(wait):
    scene = Scene(make_config(RECALL, wait=wait), delay_ms=2 * MINUTE)
    scene.run(20).run(30, shift=-1).run(30)
    assert scene.story == ["+RecallLow", "-RecallLow"]
    assert scene.minutes[0] <= 28


def test_slow_labels_for_some_cases_never_page():
    """Among the labels that are in, recall is 0 for half an hour."""
    scene = Scene(make_config(RECALL, wait="1h"), delay_ms=30 * MINUTE, miss_delay_ms=-30 * MINUTE)
    assert scene.run(120).story == []


def test_labels_that_come_between_the_two_views_fire_it():
    """The live histogram reaches back 16 minutes, the settled one starts after 90."""
    scene = Scene(make_config(RECALL, wait="90m", windows=["1m"]), delay_ms=40 * MINUTE)
    scene.run(10).run(10, shift=-1).run(130)
    assert scene.story == ["+RecallLow", "-RecallLow"]
    assert 50 < scene.minutes[0] < 55 < 60 < scene.minutes[1] < 70


@pytest.mark.parametrize("wait", ["5m", "30m"])
def test_prompt_clicks_are_evaluated_whatever_the_wait(wait):
    config = make_config(PRECISION, wait=wait, missing="negative", windows=["1m"])
    scene = Scene(config).run(40).run(10, shift=1.2).run(70)
    assert scene.story == ["+PrecisionLow", "-PrecisionLow"]
    assert 0 < scene.minutes[0] - 40 <= 5


def test_lost_clicks_are_no_false_alarms():
    scene = Scene(make_config(PRECISION, missing="negative")).run(30)
    scene.monitor.apply(Batch(losses=[Loss("labels", START + 30 * MINUTE, START + 60 * MINUTE)]))
    scene.run(30, labelled_flagged=0.3).run(30)
    assert scene.story == ["+DataLost"]


def test_one_nightly_batch_fires():
    scene = Scene(make_config(RECALL)).run(1, per_minute=100_000, shift=-0.45)
    assert scene.story == ["+RecallLow"]


def test_silence_neither_resolves_nor_repeats():
    scene = Scene(make_config(RECALL)).run(10).run(10, shift=-1)
    scene.step_ms = HOUR
    scene.run(2 * DAY // MINUTE, per_minute=0)
    assert scene.alert("RecallLow").firing
    scene.step_ms = MINUTE
    scene.run(5, shift=-0.6)
    assert scene.alert("RecallLow").firing
    assert not scene.run(10).alert("RecallLow").firing
    assert scene.story.count("+RecallLow") == 1


def test_a_held_watermark_changes_nothing():
    scene = Scene(make_config(RECALL)).run(10)
    apply = scene.monitor.apply
    scene.monitor.apply = lambda batch: apply(replace(batch, watermark_ms=None))
    evaluate = scene.evaluate
    scene.evaluate = lambda **_: evaluate(problems=[Problem("unreachable", "labels", "down")])
    scene.run(1, shift=-2)
    apply(Batch(watermark_ms=scene.monitor.counts.watermark_ms))
    assert scene.story == []
    apply(Batch(watermark_ms=scene.monitor.counts.watermark_ms + MINUTE))
    assert evaluate() and scene.story == ["+RecallLow"]


def test_biased_recall_neither_fires_nor_resolves():
    deflated = Scene(make_config(RECALL), labelled_flagged=0.1).run(120)
    assert deflated.story == ["+RecallUnmeasurable"]
    inflated = Scene(make_config(RECALL)).run(10, shift=-1).run(120, shift=-1, labelled_below=0.05)
    assert inflated.story == ["+RecallLow", "+RecallUnmeasurable"]


def test_an_audit_sample_makes_recall_measurable():
    config = make_config(RECALL, labels={"weight": "w"})
    scene = Scene(config, per_minute=1000, labelled_below=0.1).run(60).run(30, shift=-1).run(60)
    assert scene.story == ["+RecallLow", "-RecallLow"]


def test_amounts():
    config = make_config(RECALL, predictions={"weight": "amount"})
    scene = Scene(config).run(30).run(30, shift=-1).run(40)
    assert scene.story == ["+RecallLow", "-RecallLow"]


def test_per_alerts_on_the_one_value():
    scene = Scene(make_config(RECALL | {"per": "country"}), only="FR")
    scene.run(20).run(30, shift=-1).run(30)
    assert scene.story == ["+RecallLow FR", "-RecallLow FR"]
    assert scene.alert("RecallLow", "FR").segment == "country"
    assert scene.alert("RecallLow", "FR").cause == "threshold"


def test_a_value_that_takes_over_a_code_does_not_take_over_its_alert():
    config = make_config(
        RECALL | {"per": "version"}, wait="1m", windows=["1m"], max_segment_values=1
    )
    scene = Scene(config).run(5, values=("old",), shift=-1).run(60, values=("new",))
    assert scene.monitor.counts.dictionaries["version"].names == ["__other__", "new"]
    assert scene.story == ["+RecallLow old", "-RecallLow old"]
    assert not scene.alert("RecallLow", "new").firing


def test_each_class_is_bounded():
    scene = Scene(make_config(RECALL, classes=["cat", "dog"])).run(10).run(15, shift=-1)
    scene.run(15).run(15, shift=1.5)
    assert scene.story == ["+RecallLow cat", "-RecallLow cat", "+RecallLow dog"]
    assert [advice.target for advice in scene.evaluate().advice] == ["cat", "dog"]


DROP = {"recall": {"max_drop": 0.05}}


def test_a_trailing_baseline_does_not_absorb_an_episode():
    scene = Scene(make_config(DROP | {"baseline": "30m"}, windows=["10m"]))
    scene.run(60).run(120, shift=-0.8)
    assert scene.story == ["+RecallLow"]
    assert float(scene.alert("RecallLow").details["baseline"]) == pytest.approx(0.885, abs=0.02)
    scene.run(40).run(10, shift=-0.8)
    assert scene.story == ["+RecallLow", "-RecallLow", "+RecallLow"]
    assert scene.evaluate().advice[0].limits["recall", "lower"] == pytest.approx(0.835, abs=0.03)


def test_a_model_that_improved_is_not_blamed_for_its_past():
    scene = Scene(make_config(DROP | {"baseline": "30m"}, windows=["10m"]))
    assert scene.run(60, shift=-1).run(90).restart() and scene.story == []


def test_a_reference_is_a_baseline_from_the_first_minute():
    config = make_config(DROP | {"baseline": "reference", "per": "country"})
    scene = Scene(config, reference=make_reference(config, World()), only="US")
    assert scene.run(20, shift=-1).run(30).story == ["+RecallLow US", "-RecallLow US"]


def test_min_and_max_drop_are_one_alert():
    config = make_config({"recall": {"min": 0.6, "max_drop": 0.05}, "baseline": "reference"})
    scene = Scene(config, reference=make_reference(config, World())).run(10, shift=-0.7)
    fired_at = scene.alert("RecallLow").fired_at_ms
    scene.run(10, shift=-2).run(10, shift=-0.7)
    assert scene.alert("RecallLow").fired_at_ms == fired_at
    assert scene.run(20).story == ["+RecallLow", "-RecallLow"]


@pytest.mark.parametrize(
    "settings",
    [{"wait": "8m"}, {"wait": "40m"}, {"wait": "8m", "predictions": {"weight": "w"}}],
    ids=["fine", "coarse", "weights"],
)
def test_rescanning_what_changed_finds_what_a_full_scan_does(settings):
    def scattered(labels):
        late = labels.time + (labels.id % np.uint64(4)).astype(np.int64) * 2 * MINUTE
        return replace(labels, time=late, arrival=late)

    config = make_config(RECALL | {"false_alerts": 1000}, windows=["1m"], **settings)
    scenes = [Scene(config, per_minute=900) for _ in range(2)]
    for shift in np.random.default_rng(1).choice([-1.5, -0.6, 0.5], 15).repeat(3):
        for scene in scenes:
            scene.run(1, tamper=scattered, shift=shift)
        # New histograms, as a replica gets when it sums the shards, are scanned from the start.
        counts = scenes[1].monitor.counts
        counts.histograms = {
            spec: copy.copy(histogram) for spec, histogram in counts.histograms.items()
        }
        scenes[1].monitor._aggregator.use(counts, scenes[1].monitor.join.layout)
    assert len(scenes[0].changes) >= 3
    assert scenes[0].changes == scenes[1].changes


def test_a_flawless_baseline_sets_no_impossible_limit():
    config = make_config({"recall": {"max_drop": 0}, "baseline": "reference"})
    scene = Scene(config, reference=make_reference(config, World(positive=9)))
    assert scene.run(3, positive=3).story == []
