"""Totals against scikit-learn and the plain-Python oracle."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from prmonitor.errors import InputError
from prmonitor.ingest.files.formats import frames
from prmonitor.labels.settlement import Settlement
from prmonitor.replay import history, ordering
from tests.support import oracle
from tests.support.histories import DAY, HOUR, MINUTE, START_MS, apart, cases, cells, replayed


def expected_cells(truth, flagged, weight=None):
    tn, fp, fn, tp = metrics.confusion_matrix(truth, flagged, sample_weight=weight).ravel()
    return [tp, fp, fn, tn]


def use_batches_of(monkeypatch, rows):
    monkeypatch.setattr(frames, "CHUNK_ROWS", rows)
    monkeypatch.setattr(ordering, "BLOCK_ROWS", max(rows // 8, 1))
    monkeypatch.setattr(ordering, "BATCH_ROWS", rows)


def test_counts_and_segments_match_scikit_learn():
    frame = cases(5000, DAY).with_columns(pl.col("score").round(2))
    thresholds = [0.29, 0.5, 0.9]
    result = replayed(*apart(frame), thresholds=thresholds, segments=["country"])
    parts = [(frame, result)]
    parts += [(frame.filter(country=c), result["segments"]["country"][c]) for c in ("DE", "US")]
    for part, found in parts:
        for i, threshold in enumerate(thresholds):
            truth, flagged = part["label"], part["score"] >= threshold
            assert cells(found, i) == expected_cells(truth, flagged)
            assert found["thresholds"][i]["precision"] == metrics.precision_score(truth, flagged)
            assert found["thresholds"][i]["recall"] == metrics.recall_score(truth, flagged)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


SCALES = {
    "probabilities": sigmoid,
    "crowded near 0": lambda x: sigmoid(x - 12),
    "crowded near 1": lambda x: sigmoid(x + 12),
    "crowded at both ends": lambda x: sigmoid(5 * x),
    "logits": lambda x: x,
    "wide logits": lambda x: 20 * x - 50,
    "0 to 1000": lambda x: 1000 * sigmoid(x),
    "whole points": lambda x: np.round(1000 * sigmoid(x)),
    "ten ties": lambda x: np.round(sigmoid(x), 1),
    "one tie": np.ones_like,
}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("rows", "prevalence"), [(1000, 0.3), (30_000, 0.02)])
def test_average_precision_on_any_scale(scale, rows, prevalence):
    random = np.random.default_rng(3)
    truth = random.random(rows) < prevalence
    scores = SCALES[scale](random.normal(np.where(truth, 1.0, -1.0), 1.2))
    found = replayed(pl.DataFrame({"score": scores, "label": truth}))["average_precision"]
    assert found == pytest.approx(metrics.average_precision_score(truth, scores), abs=0.002)


def test_weights_match_scikit_learn():
    frame = cases(2000).with_columns(amount=np.random.default_rng(1).lognormal(3, 1, 2000))
    truth, scores, weight = frame["label"], frame["score"], frame["amount"]
    result = replayed(frame, predictions={"weight": "amount"})
    assert cells(result) == pytest.approx(expected_cells(truth, scores >= 0.5, weight), rel=1e-9)
    area = metrics.average_precision_score(truth, scores, sample_weight=weight)
    assert result["average_precision"] == pytest.approx(area, abs=0.002)


def test_classes_match_scikit_learn():
    random, names = np.random.default_rng(2), ["cat", "dog", "fox"]
    truth = random.choice(3, 3000, p=[0.6, 0.3, 0.1])
    odds = np.exp(random.normal(1.5 * np.eye(3)[truth]))
    scores = odds / odds.sum(axis=1, keepdims=True)
    frame = pl.DataFrame({"score": scores, "label": np.array(names)[truth]})
    thresholds = {"cat": [0.6], "dog": [0.4], "fox": [0.2]}
    result = replayed(frame, classes=names, thresholds=thresholds)
    top = scores.argmax(axis=1)
    for i, name in enumerate(names):
        flagged = scores[:, i] >= thresholds[name][0]
        assert cells(result["classes"][name]) == expected_cells(truth == i, flagged)
        own = result["top_class"]["classes"][name]
        assert own["recall"] == metrics.recall_score(truth == i, top == i)
    for average in ("macro", "micro"):
        precision, recall, *_ = metrics.precision_recall_fscore_support(truth, top, average=average)
        assert result["top_class"][average] == pytest.approx(
            {"precision": precision, "recall": recall}
        )


@pytest.mark.parametrize("missing", ["unknown", "negative"])
@pytest.mark.parametrize("batch_rows", [40, 300, 100_000])
def test_untidy_history_matches_the_oracle_however_it_is_cut(monkeypatch, batch_rows, missing):
    use_batches_of(monkeypatch, batch_rows)
    random, frame = np.random.default_rng(4), cases(1500, 5 * HOUR)
    copies = frame.sample(100, seed=1).with_columns(pl.col("timestamp") + 5000, score=0.99)
    predictions = pl.concat([frame, copies]).sample(fraction=1, shuffle=True, seed=2).drop("label")
    labels = frame.sample(2000, with_replacement=True, seed=3).select(
        "id",
        # Whole minutes make ties, at which the label that is read last stands.
        timestamp=pl.col("timestamp") + MINUTE * pl.Series(random.integers(0, 14, 2000)),
        label=pl.Series(random.integers(0, 2, 2000)),
    )
    result = replayed(predictions, labels, missing=missing)
    pairs = oracle.standing(
        [oracle.Prediction(*row) for row in predictions["id", "timestamp", "score"].rows()],
        [oracle.Label(*row) for row in labels.rows()],
        10 * MINUTE,
    )
    assert cells(result) == oracle.confusion(pairs, 0.5, missing == "negative")
    assert result["events"]["predictions"] == {"accepted": 1500, "conflict": 100}
    delays = labels.join(frame, on="id").select(pl.col("timestamp") - pl.col("timestamp_right"))
    assert result["events"]["labels"]["late"] == (delays.to_series() > 10 * MINUTE).sum()
    assert sum(result["events"]["labels"].values()) == 2000


@pytest.mark.parametrize("batch_rows", [40, 100_000])
def test_a_label_days_late_is_late_and_one_with_no_prediction_is_an_orphan(monkeypatch, batch_rows):
    use_batches_of(monkeypatch, batch_rows)
    frame = cases(600, 6 * DAY)
    predictions, labels = apart(frame)
    late = apart(frame[:20], 3 * DAY)[1]
    strangers = labels[100:107].with_columns(pl.col("id") + 10_000)
    result = replayed(predictions, pl.concat([late, late[:5], labels[20:], strangers]))
    assert result["events"]["labels"] == {"accepted": 587, "late": 25}
    assert result["orphan_labels"] == 7
    assert result["predictions"] == {"labelled": 580, "assumed_negative": 0, "unlabelled": 20}


@pytest.mark.parametrize("batch_rows", [500, 100_000])
def test_the_end_of_the_labels_is_no_outage(monkeypatch, batch_rows):
    use_batches_of(monkeypatch, batch_rows)
    predictions, labels = apart(cases(20_000, 4 * DAY))
    labels = labels.filter(pl.col("timestamp") < START_MS + DAY, label=1)
    result = replayed(predictions, labels, missing="negative")
    assert result["predictions"]["unlabelled"] == 0
    assert any("labels end" in note for note in result["notes"])


def test_an_outage_of_the_labels_invents_no_negatives_however_it_is_cut(monkeypatch):
    predictions, labels = apart(cases(20_000, 10 * HOUR))
    down = pl.col("timestamp").is_between(START_MS + 4 * HOUR, START_MS + 6 * HOUR)
    labels = labels.filter(~down, label=1)
    whole = replayed(predictions, labels, missing="negative")
    assert whole["predictions"]["unlabelled"] >= len(predictions.filter(down)) - 1
    assert whole["thresholds"][0]["precision"] is None
    assert whole["thresholds"][0]["withheld"] == {"precision": "labels_missed"}
    use_batches_of(monkeypatch, 200)
    assert replayed(predictions, labels, missing="negative") == whole


def test_looking_for_gaps_changes_no_total_where_a_missing_label_is_unknown(monkeypatch):
    predictions, labels = apart(cases(20_000, 10 * HOUR))
    down = pl.col("timestamp").is_between(START_MS + 4 * HOUR, START_MS + 6 * HOUR)
    use_batches_of(monkeypatch, 500)
    inputs = predictions, labels.filter(~down)
    skipped = replayed(*inputs, segments=["country"])
    monkeypatch.setattr(history, "Settlement", lambda watches_labels: Settlement(True))
    assert replayed(*inputs, segments=["country"]) == skipped
    assert skipped["predictions"]["unlabelled"] > 3000


def test_a_stretch_of_empty_label_cells_is_no_outage():
    quiet = pl.col("timestamp").is_between(START_MS + 4 * HOUR, START_MS + 6 * HOUR)
    frame = cases(20_000, 10 * HOUR).with_columns(label=pl.when(~quiet, label=1).then(1))
    result = replayed(frame, missing="negative")
    assert cells(result) == expected_cells(frame["label"].fill_null(0), frame["score"] >= 0.5)


def test_recall_is_withheld_when_only_flagged_cases_get_labels():
    predictions, labels = apart(frame := cases(2000))
    [row] = replayed(predictions, labels.filter(frame["score"] >= 0.5))["thresholds"]
    assert (row["recall"], row["withheld"]) == (None, {"recall": "uneven_labels"})
    assert row["precision"] > 0.7


@pytest.mark.parametrize("undated", ["predictions", "labels", "both"])
def test_files_without_times_still_join(undated):
    frame = cases(1000, 30 * DAY)
    predictions, labels = apart(frame.sample(fraction=1, shuffle=True, seed=1), 5 * DAY)
    predictions = predictions if undated == "labels" else predictions.drop("timestamp")
    labels = labels.reverse() if undated == "predictions" else labels.drop("timestamp")
    result = replayed(predictions, labels)
    assert cells(result) == expected_cells(frame["label"], frame["score"] >= 0.5)
    assert (result["first_event_at"] is not None) == (undated == "labels")
    assert len(result["notes"]) == 1


def test_times_of_labels_alone_decide_which_one_stands():
    labels = pl.DataFrame({"id": [1, 1], "label": [1, 0], "timestamp": [START_MS + DAY, START_MS]})
    assert cells(replayed(pl.DataFrame({"id": [1], "score": [0.9]}), labels)) == [1, 0, 0, 0]


def test_each_label_source_has_its_own_input():
    predictions = pl.DataFrame({"id": [1, 2, 3], "score": [0.9, 0.9, 0.1]})
    chargebacks = pl.DataFrame({"id": [1]})
    reviews = pl.DataFrame({"id": [1, 2, 3], "verdict": [0, 0, 1]})
    source = {"sources": [{"value": 1}, {"label": "verdict"}]}
    assert cells(replayed(predictions, [chargebacks, reviews], source=source)) == [1, 1, 1, 0]
    with pytest.raises(InputError, match="every row of labels would get that label"):
        replayed(predictions, reviews, source=source)
    with pytest.raises(InputError, match="Got 3 files of labels"):
        replayed(predictions, [reviews] * 3, source=source)
