"""The alerts that a history would have raised."""

import os
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.plan import monitor_spec
from prmonitor.config.load import config_from
from prmonitor.errors import InputError
from prmonitor.join.join import Join
from prmonitor.replay import backtest
from prmonitor.replay.reference import read_reference
from tests.support.histories import DAY, HOUR, MINUTE, START_MS, apart, cases, config_of, replayed

RECALL = {"name": "production", "recall": {"min": 0.8}}
BOX = {**RECALL, "precision": {"min": 0.7}}


def offset_ms(instant):
    return datetime.fromisoformat(instant).timestamp() * 1000 - START_MS


def episodes(result):
    keys = ("alert", "segment_value", "fired_at", "resolved_at")
    return [tuple(map(alert.get, keys)) for alert in result["alerts"]]


@pytest.fixture
def evaluations(monkeypatch):
    calls, evaluate = [], Evaluator.evaluate
    monkeypatch.setattr(Evaluator, "evaluate", lambda *a, **k: calls.append(1) or evaluate(*a, **k))
    return calls


def test_a_fault_is_one_episode_with_its_cause_and_cure():
    frame = cases(40_000, 6 * HOUR, faults=[(2 * HOUR, 4 * HOUR)])
    [alert] = replayed(*apart(frame), bounds=[BOX])["alerts"]
    fired_ms, resolved_ms = offset_ms(alert["fired_at"]), offset_ms(alert["resolved_at"])
    assert (alert["alert"], alert["bound"], alert["cause"]) == (
        "RecallLow",
        "production",
        "threshold",
    )
    assert 2 * HOUR < fired_ms <= 2 * HOUR + 5 * MINUTE
    assert 4 * HOUR < resolved_ms <= 4 * HOUR + 15 * MINUTE
    assert alert["duration_seconds"] == (resolved_ms - fired_ms) / 1000
    # Logits fell by 2, so what was 0.5 is now 0.12.
    assert 0.08 < alert["suggested_threshold"] < 0.2


@pytest.mark.parametrize("missing", ["unknown", "negative"])
@pytest.mark.parametrize("longer", ["predictions", "labels"])
def test_the_end_of_a_file_fires_and_resolves_nothing(longer, missing):
    frame = cases(20_000, 5 * HOUR, faults=[(2 * HOUR, DAY)])
    predictions, labels = apart(frame)
    early = pl.col("timestamp") < START_MS + 3 * HOUR
    if longer == "labels":
        predictions = predictions.filter(early)
    else:
        labels = labels.filter(early)
    result = replayed(predictions, labels, missing=missing, bounds=[BOX])
    assert [(a["alert"], a["resolved_at"]) for a in result["alerts"]] == [("RecallLow", None)]


def in_bursts(seed):
    """Silences of minutes and of an hour, faults, lost labels, and values and variants that end."""
    random, rows = np.random.default_rng(seed), 6000
    starts = random.integers(15, 50, 2) * MINUTE
    frame = cases(rows, seed=seed, faults=[(start, start + 6 * MINUTE) for start in starts])
    gaps = MINUTE * random.permutation([0, 0, 0, 0, 0, 1, 7, 7, 12, 45])
    in_fault = pl.col("timestamp") > START_MS + starts[0] + 5 * MINUTE
    frame = frame.with_columns(
        pl.col("timestamp") + gaps.cumsum()[np.arange(rows) * 10 // rows],
        country=pl.when(in_fault).then(pl.lit("DE")).otherwise("country"),
        version=pl.when(in_fault).then(pl.lit("new")).otherwise(pl.lit("old")),
    )
    predictions, labels = apart(frame, random.integers(2 * MINUTE, size=rows))
    lost = random.integers(rows)
    return predictions, labels.filter(~pl.col("id").is_between(lost, lost + 500))


LEAPT = {
    "per": ({**BOX, "per": "country"}, {}),
    "per, until values vanish": ({**RECALL, "per": "country"}, {"windows": ["4m"], "wait": "2m"}),
    "clicks": (BOX, {"missing": "negative"}),
    "long wait": (BOX, {"wait": "3h"}),
    "wait of a window": ({**BOX, "threshold": 0.5}, {"wait": "10m", "thresholds": [0.1, 0.5, 0.9]}),
    "plain": ({**RECALL, "rule": "plain", "min_labels": 20}, {}),
    "plain, for": ({**BOX, "rule": "plain", "for": "2m", "view": "settled"}, {}),
    "max_drop": ({"recall": {"max_drop": 0.1}, "baseline": "40m"}, {}),
    "curve": ({"average_precision": {"min": 0.88}, "rule": "plain"}, {}),
    "variants": (RECALL, {"predictions": {"variant": "version"}}),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("PRMONITOR_TEST_SEEDS", "1"))))
@pytest.mark.parametrize("name", LEAPT)
def test_passing_over_idle_buckets_changes_no_episode(monkeypatch, evaluations, name, seed):
    (bound, settings), inputs = LEAPT[name], in_bursts([seed, len(name)])
    settings = {"bounds": [bound], "windows": ["10m"], "wait": "4m"} | settings
    leaping, leaps = replayed(*inputs, **settings)["alerts"], len(evaluations)
    monkeypatch.setattr(Join, "due_ms", 0)
    monkeypatch.setattr(backtest, "alerts_spec", monitor_spec)
    assert leaping == replayed(*inputs, **settings)["alerts"]
    assert any(alert["bound"] for alert in leaping)
    assert leaps < len(evaluations) - leaps


@pytest.mark.parametrize(
    "bound", [RECALL, {**RECALL, "rule": "plain"}, {**RECALL, "per": "country"}], ids=str
)
def test_a_sparse_year_takes_steps_in_proportion_to_its_events(evaluations, bound):
    firing = cases(1000, 10 * MINUTE, faults=[(0, DAY)])
    sparse = cases(12, 365 * DAY).with_columns(pl.col("id") + 1000)
    alerts = replayed(*apart(pl.concat([firing, sparse])), bounds=[bound])["alerts"]
    assert any(alert["alert"] == "RecallLow" for alert in alerts)
    # A rule takes stock of the kept buckets once a window, and keeps them for 18.
    assert len(evaluations) < 150 + len(sparse) * (15 if "rule" in bound else 60)


def test_more_data_changes_no_earlier_episode():
    faults = [(10 * HOUR, 10 * HOUR + 20 * MINUTE), (11 * HOUR, 11 * HOUR + 20 * MINUTE)]
    frame = cases(80_000, 35 * HOUR, faults=faults)
    shorter = frame.filter(pl.col("timestamp") < START_MS + 13 * HOUR)
    whole, part = (episodes(replayed(own, bounds=[RECALL])) for own in (frame, shorter))
    assert whole == part
    assert len(whole) == 2


@pytest.mark.parametrize("rule", ["evidence", "plain"])
def test_an_empty_year_takes_few_steps(evaluations, rule):
    later = pl.col("timestamp") + 365 * DAY, pl.col("id") + 10_000
    frame = pl.concat([cases(3000, 2 * HOUR), cases(3000, faults=[(0, DAY)]).with_columns(later)])
    result = replayed(
        frame, bounds=[{**RECALL, "rule": rule, **({"min_labels": 200} if rule == "plain" else {})}]
    )
    assert [alert["alert"] for alert in result["alerts"]] == ["PredictionsStopped", "RecallLow"]
    assert offset_ms(result["alerts"][0]["resolved_at"]) == 365 * DAY + MINUTE
    assert len(evaluations) < 1000


def test_a_drop_is_measured_against_the_reference(tmp_path):
    bound = {"recall": {"max_drop": 0.05}, "baseline": "reference"}
    settings = {"bounds": [bound], "reference": {"predictions": str(tmp_path / "reference.csv")}}
    worse = {"faults": [(0, DAY)], "shift": -0.8}
    cases(10_000, seed=1).select("score", "label").write_csv(tmp_path / "reference.csv")
    assert [a["alert"] for a in replayed(cases(8000, **worse), **settings)["alerts"]] == [
        "RecallLow"
    ]
    cases(10_000, seed=1, **worse).write_csv(tmp_path / "reference.csv")
    assert replayed(cases(8000, **worse), **settings)["alerts"] == []


def test_an_empty_reference_is_refused(tmp_path):
    (path := tmp_path / "reference.csv").write_text("score,label\n")
    config = config_from(config_of(reference={"predictions": str(path)}), needs_kafka=False)
    with pytest.raises(InputError, match="holds no predictions"):
        read_reference(config.monitors["m"])
