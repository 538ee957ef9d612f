import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from prmonitor.aggregate.confusion import Confusion
from prmonitor.aggregate.withheld import withheld
from prmonitor.join.join import JoinState
from prmonitor.join.matching import MAX_LABELS_PER_ID
from prmonitor.model.batch import Batch
from prmonitor.model.events import OTHER_SEGMENT
from prmonitor.monitor import Monitor
from tests.support.monitors import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    T0,
    cells,
    label,
    make_spec,
    outcomes,
    predict,
    table,
)
from tests.support.oracle import Label, Prediction

WAIT = 10 * MINUTE


def at_half(monitor, view="live"):
    return cells(table(monitor, view).total)[1]


def test_each_event_gets_the_outcome_that_describes_it():
    monitor = Monitor(make_spec(), JoinState(T0))
    old = T0 - 2 * HOUR
    predict(monitor, [Prediction(1, T0, 0.9), Prediction(1, T0, 0.9), Prediction(1, T0 + 1, 0.1)])
    predict(monitor, [Prediction(2, old, 0.9), Prediction(3, T0 - 30 * MINUTE, 0.9)], T0)
    label(monitor, [Label(1, T0, 1), Label(1, T0, 1), Label(1, T0 + 5, 0), Label(1, T0, 1)])
    label(monitor, [Label(3, T0, 1), Label(2, old, 1), Label(4, T0, 1)], T0)
    assert outcomes(monitor, "predictions") == {
        "accepted": 2,
        "duplicate": 1,
        "conflict": 1,
        "too_old": 1,
    }
    assert outcomes(monitor, "labels") == {
        "accepted": 2,
        "duplicate": 2,
        "correction": 1,
        "late": 1,
        "too_old": 1,
    }
    assert at_half(monitor) == [0, 1, 0, 0]
    monitor.apply(Batch(watermark_ms=T0 + WAIT + SECOND))
    counters = monitor.counters()
    assert (counters.matched_labels, counters.orphan_labels, counters.fates["unlabelled"]) == (
        1,
        1,
        1,
    )


def test_a_settled_prediction_never_changes():
    monitor = Monitor(make_spec(missing_is_negative=True), JoinState(T0))
    predict(monitor, [Prediction(1, T0, 0.9), Prediction(2, T0, 0.9)])
    monitor.apply(Batch(watermark_ms=T0 + WAIT))
    label(monitor, [Label(1, T0 + WAIT, 1)])
    assert at_half(monitor, "settled") == [0, 0, 0, 0]
    monitor.apply(Batch(watermark_ms=T0 + WAIT + 1))
    label(monitor, [Label(2, T0 + SECOND, 1), Label(1, T0 + WAIT, 0)], T0 + WAIT + 1)
    assert at_half(monitor, "settled") == at_half(monitor) == [1, 1, 0, 0]


@pytest.mark.parametrize("labels_first", [False, True])
def test_a_prediction_dated_ahead_joins_its_label_and_delays_no_other(labels_first):
    monitor = Monitor(make_spec(wait_ms=5 * SECOND), JoinState(T0))
    labels = [Label(1, T0, 1), Label(2, T0, 1)]
    label(monitor, labels if labels_first else [])
    predict(monitor, [Prediction(1, T0 + 4 * MINUTE, 0.9), Prediction(2, T0, 0.1)], T0)
    label(monitor, [] if labels_first else labels)
    monitor.apply(Batch(watermark_ms=T0 + 6 * SECOND))
    assert at_half(monitor) == at_half(monitor, "settled") == [0, 0, 1, 0]
    monitor.apply(Batch(watermark_ms=T0 + 5 * MINUTE))
    assert at_half(monitor) == at_half(monitor, "settled") == [1, 0, 1, 0]


@pytest.mark.parametrize("window_ms", [7 * SECOND, HOUR, 7 * DAY])
def test_a_window_is_sixty_buckets_and_the_one_in_progress(window_ms):
    def start(bucket):
        return -(-bucket * window_ms // 60)

    bucket = T0 * 60 // window_ms + 1
    monitor = Monitor(make_spec(windows=(("1h", window_ms),)), JoinState(start(bucket)))
    events = [Prediction(1, start(bucket) - 1, 0.1), Prediction(2, start(bucket), 0.9)]
    predict(monitor, events)
    label(monitor, [Label(p.id, p.time, 1) for p in events])
    for clock, expected in [
        (start(bucket + 60) - 1, [1, 0, 1, 0]),
        (start(bucket + 60), [1, 0, 0, 0]),
        (start(bucket + 61), [0, 0, 0, 0]),
    ]:
        monitor.apply(Batch(watermark_ms=clock))
        assert at_half(monitor) == expected


def test_scores_next_to_any_threshold_fall_on_the_right_side():
    thresholds = (-1e300, -2.5, 0.0, 5e-324, 1e-5, 0.29, 0.1 + 0.2, 1 - 1e-16, 1.0, 731.0, 1e300)
    scores = [np.nextafter(t, t + side * (1 + abs(t))) for t in thresholds for side in (-1, 0, 1)]
    scores.append(-0.0)
    monitor = Monitor(make_spec(thresholds=(thresholds,)), JoinState(T0))
    predict(monitor, [Prediction(i, T0, score) for i, score in enumerate(scores)])
    label(monitor, [Label(i, T0, 1) for i in range(len(scores))])
    expected = [sum(score >= t for score in scores) for t in thresholds]
    assert table(monitor, "live").total.tp.tolist() == expected


def test_one_id_cannot_fill_the_memory_and_its_latest_label_stands():
    monitor = Monitor(make_spec(), JoinState(T0))
    label(monitor, [Label(1, T0 + i, i % 2) for i in range(50_000)])
    predict(monitor, [Prediction(1, T0, 0.9)] * 50_000)
    assert monitor.counters().held <= MAX_LABELS_PER_ID
    assert at_half(monitor) == [1, 0, 0, 0]


def test_segment_values_overflow_and_idle_ones_give_up_their_place():
    def shown():
        values, counts = table(monitor, "live").segments["region"]
        return dict(zip(values, counts.both()[:, 0].tolist(), strict=True))

    monitor = Monitor(make_spec(max_segment_values=2), JoinState(T0))
    predict(monitor, [Prediction(i, T0, 0.9, value) for i, value in enumerate("abbbcc")])
    assert shown() == {OTHER_SEGMENT: 1, "b": 3, "c": 2}
    monitor.apply(Batch(watermark_ms=T0 + HOUR))
    predict(monitor, [Prediction(10, T0 + HOUR, 0.9, "b"), Prediction(11, T0 + HOUR, 0.9, "d")])
    assert shown() == {OTHER_SEGMENT: 2, "b": 4, "c": 2}
    monitor.apply(Batch(watermark_ms=T0 + 90 * MINUTE))
    predict(monitor, [Prediction(12, T0 + 90 * MINUTE, 0.9, "d")])
    assert shown() == {OTHER_SEGMENT: 1, "b": 1, "d": 1}


def test_weighted_ratios_match_scikit_learn_and_leave_no_dust():
    rng = np.random.default_rng(1)
    score, truth, weight = rng.random(500), rng.integers(2, size=500), rng.random(500) * 99
    monitor = Monitor(make_spec(prediction_weights=True), JoinState(T0))
    predict(monitor, [Prediction(i, T0, score[i], "a", weight[i]) for i in range(500)])
    label(monitor, [Label(i, T0, truth[i]) for i in range(500)])
    total = table(monitor, "live").total[1]
    assert total.precision == pytest.approx(
        precision_score(truth, score >= 0.5, sample_weight=weight)
    )
    assert total.recall == pytest.approx(recall_score(truth, score >= 0.5, sample_weight=weight))
    label(monitor, [Label(i, T0 + 1, None) for i in range(500)])
    assert at_half(monitor) == [0, 0, 0, 0]


def confusion(tp=0, fp=0, fn=0, tn=0, unlabelled_above=0, unlabelled_below=0):
    rows = [[0, unlabelled_below, fn, tn, 0], [0, unlabelled_above, tp, fp, 0]]
    return Confusion(np.array(rows, float)[..., None])


def test_the_interval_is_wilsons():
    assert confusion(tp=81, fp=182).precision_interval == pytest.approx((0.2553, 0.3662), abs=5e-5)
    assert confusion(fn=20).recall_interval == pytest.approx((0.0, 0.1611), abs=5e-5)


@pytest.mark.parametrize(
    ("counts", "view", "negative", "precision", "recall"),
    [
        (confusion(4, 1, 2, 5), "live", False, "", ""),
        (confusion(), "live", False, "undefined", "undefined"),
        (confusion(fn=3, tn=9), "live", False, "undefined", ""),
        (confusion(tp=8, fn=2), "live", True, "negatives_pending", ""),
        (confusion(80, 20, 9, 0, unlabelled_above=9), "settled", True, "labels_missed", ""),
        (confusion(80, 20, unlabelled_below=900), "settled", False, "", "uneven_labels"),
        (confusion(800, 200, 20, 880, 0, 8100), "settled", False, "", "uneven_labels"),
        (confusion(80, 20, 20, 880, 900, 8100), "settled", False, "", ""),
    ],
)
def test_undefined_and_biased_ratios_are_withheld(counts, view, negative, precision, recall):
    reasons = withheld(counts, view, negative)
    assert (reasons["precision"], reasons["recall"]) == (precision, recall)


@pytest.mark.parametrize(
    ("audited", "weight", "reason"), [(1, 30.0, ""), (10, 10.0, ""), (10, 1.0, "uneven_labels")]
)
def test_label_weights_are_amounts_or_make_up_for_an_audit_sample(audited, weight, reason):
    monitor = Monitor(make_spec(label_weights=True), JoinState(T0))
    predict(monitor, [Prediction(i, T0, 0.9 if i < 1000 else 0.1) for i in range(5000)])
    label(monitor, [Label(i, T0, 1) for i in range(1000)])
    label(monitor, [Label(i, T0, i < 2000, 0, weight) for i in range(1000, 5000, audited)])
    assert withheld(table(monitor, "live").total[1], "live", False)["recall"] == reason
