import random

import pytest

from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch, Loss
from prmonitor.monitor import Monitor
from tests.support.monitors import (
    BY_TIME,
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    T0,
    feed,
    label,
    make_spec,
    predict,
)
from tests.support.oracle import Label, Prediction

WAIT = 2 * MINUTE
STOP, BACK, END = T0 + 10 * MINUTE, T0 + 20 * MINUTE, T0 + 30 * MINUTE


def clicks(share=0.3):
    rng = random.Random(0)
    predictions = [Prediction(t, t, 0.9) for t in range(T0, END, 50)]
    clicked = [p for p in predictions if rng.random() < share]
    labels = [Label(p.id, p.time + rng.randrange(20 * SECOND), 1) for p in clicked]
    return predictions, sorted(labels, key=BY_TIME)


def start(wait_ms=WAIT):
    return Monitor(make_spec(wait_ms=wait_ms, missing_is_negative=True), JoinState(T0))


def stopped(monitor):
    return {stream for stream, state in monitor.counters().feeds.items() if state.stopped}


def test_clicks_count_when_a_stopped_feed_delivers_its_backlog():
    predictions, labels = clicks()
    monitor = start()
    feed(monitor, predictions, [e for e in labels if e.time < STOP], BACK, SECOND)
    assert stopped(monitor) == {"labels"}
    label(monitor, [e for e in labels if STOP <= e.time < BACK], BACK)
    feed(monitor, predictions, labels, END + 2 * WAIT, SECOND)
    fates = monitor.counters().fates
    assert fates["labelled"] == len(labels)
    assert fates["assumed_negative"] == len(predictions) - len(labels)


@pytest.mark.parametrize("step", [SECOND, HOUR])
def test_clicks_that_never_come_make_no_negatives(step):
    predictions, labels = clicks()
    kept = [e for e in labels if not STOP <= e.time < BACK]
    monitor = start()
    feed(monitor, predictions, kept, END + 2 * WAIT, step)
    clicked = {e.id for e in labels}
    certain = [p for p in predictions if not STOP - WAIT <= p.time <= BACK]
    negatives = sum(p.id not in clicked for p in certain)
    # The ends of an outage are known to the second, and are taken generously.
    assert negatives - 40 <= monitor.counters().fates["assumed_negative"] <= negatives
    assert monitor.counters().fates["pending"] == 0


def test_a_feed_that_stays_away_is_waited_for_a_day():
    predictions, labels = clicks()
    monitor = start()
    feed(monitor, predictions, [e for e in labels if e.time < STOP], END, SECOND)
    before = monitor.counters().fates
    monitor.apply(Batch(watermark_ms=END + DAY + 2 * WAIT))
    after = monitor.counters().fates
    assert after["assumed_negative"] == before["assumed_negative"]
    assert (after["unlabelled"], after["pending"]) == (before["pending"], 0)


def test_predictions_settle_when_both_feeds_go_quiet_and_labels_get_time_afterwards():
    predictions, labels = clicks()
    monitor = start()
    feed(monitor, predictions, labels, END + 2 * HOUR, 5 * SECOND)
    assert monitor.counters().fates["assumed_negative"] == len(predictions) - len(labels)
    assert stopped(monitor) == {"predictions"}
    again = [Prediction(t, t, 0.9) for t in range(monitor.counts.watermark_ms, END + 3 * HOUR, 50)]
    feed(monitor, again, [], monitor.counts.watermark_ms + MINUTE, SECOND)
    assert stopped(monitor) == set()
    feed(monitor, again, [], monitor.counts.watermark_ms + 2 * WAIT, SECOND)
    assert stopped(monitor) == {"labels"}


def test_rare_positives_are_no_outage():
    predictions, labels = clicks(share=0.002)
    monitor = start()
    while monitor.counts.watermark_ms < END:
        feed(monitor, predictions, labels, monitor.counts.watermark_ms + 5 * SECOND, 5 * SECOND)
        assert stopped(monitor) == set()
    assert monitor.counters().fates["unlabelled"] == 0


def test_nightly_batches_are_no_outage_until_they_end():
    predictions = [Prediction(t, t, 0.9) for t in range(T0, T0 + 9 * DAY, MINUTE)]
    labels = [
        Label(p.id, night + i * SECOND, 1)
        for night in range(T0 + 3 * HOUR, T0 + 6 * DAY, DAY)
        for i, p in enumerate(p for p in predictions[::3] if night - DAY <= p.time < night)
    ]
    monitor = start(wait_ms=30 * HOUR)
    while monitor.counts.watermark_ms < T0 + 6 * DAY + 12 * HOUR:
        feed(monitor, predictions, labels, monitor.counts.watermark_ms + HOUR, HOUR)
        assert stopped(monitor) == set()
    feed(monitor, predictions, labels, T0 + 7 * DAY, HOUR)
    assert stopped(monitor) == {"labels"}


def test_lost_label_history_spares_the_predictions_that_were_waiting():
    monitor = start()
    predict(monitor, [Prediction(i, T0 + i * MINUTE, 0.9) for i in range(10)])
    monitor.apply(Batch(losses=[Loss("labels", T0 + 5 * MINUTE, T0 + 6 * MINUTE)]))
    monitor.apply(Batch(watermark_ms=T0 + HOUR))
    counters = monitor.counters()
    assert (counters.fates["unlabelled"], counters.fates["assumed_negative"], counters.losses) == (
        4,
        6,
        1,
    )


def test_producers_get_time_to_retry_after_kafka_was_away():
    monitor = start()
    predict(monitor, [Prediction(1, T0, 0.9), Prediction(2, T0, 0.9)])
    monitor.apply(Batch(stragglers_until_ms=BACK + 30 * SECOND))
    monitor.apply(Batch(watermark_ms=BACK))
    label(monitor, [Label(1, T0 + SECOND, 1)])
    monitor.apply(Batch(watermark_ms=BACK + MINUTE))
    fates = monitor.counters().fates
    assert (fates["labelled"], fates["assumed_negative"]) == (1, 1)


def test_catching_up_over_an_outage_counts_its_backlog():
    predictions, labels = clicks()
    monitor = start()
    arrivals = [BACK if STOP <= e.time < BACK else e.time for e in labels]
    label(monitor, labels[::2], arrivals[::2])
    predict(monitor, predictions)
    label(monitor, labels[1::2], arrivals[1::2])
    monitor.apply(Batch(watermark_ms=END + 2 * WAIT))
    fates = monitor.counters().fates
    assert (fates["labelled"], fates["unlabelled"]) == (len(labels), 0)


def half_clicked(seconds, lost, source=0):
    """Twenty predictions in each of these seconds, and at once a click for every other one."""
    predictions = [
        Prediction(t, t, 0.9) for s in seconds for t in range(s * 1000, s * 1000 + 1000, 50)
    ]
    predictions = [p._replace(time=T0 + p.time) for p in predictions]
    clicked = [p for p in predictions[::2] if (p.time - T0) // 1000 not in lost]
    return predictions, [Label(p.id, p.time, 1, source) for p in clicked]


@pytest.mark.parametrize(
    ("seconds", "lost", "wait_ms"),
    [
        pytest.param(range(90), range(10, 50), 3 * SECOND, id="soon after the start"),
        pytest.param(range(90), range(30, 36), 3 * SECOND, id="for a few seconds"),
        pytest.param(
            [*range(200), *range(900, 1100), *range(1800, 2900)],
            range(2200, 2500),
            MINUTE,
            id="after longer pauses in all traffic",
        ),
    ],
)
def test_lost_clicks_are_noticed(seconds, lost, wait_ms):
    predictions, labels = half_clicked(seconds, lost)
    monitor = start(wait_ms)
    feed(monitor, predictions, labels, predictions[-1].time + 5 * wait_ms, SECOND)
    fates = monitor.counters().fates
    assert fates["pending"] == 0
    assert len(labels) / 2 < fates["assumed_negative"] <= len(labels)


def test_one_source_cannot_hide_that_another_has_stopped():
    predictions, labels = half_clicked(range(900), lost=range(300, 900))
    others = half_clicked(range(900), lost=(), source=1)[1][::10]
    monitor = start()
    feed(monitor, predictions, sorted(labels + others, key=BY_TIME), T0 + 900 * SECOND, SECOND)
    assert stopped(monitor) == {"labels"}
    assert monitor.counters().fates["assumed_negative"] <= len(labels)


def test_predictions_that_end_just_after_their_labels_are_no_outage():
    predictions, labels = half_clicked(range(60), lost=())
    predictions += [Prediction(-i % 2**40, T0 + 61 * SECOND, 0.9) for i in range(1, 200)]
    monitor = start(5 * SECOND)
    feed(monitor, predictions, labels, T0 + 5 * MINUTE, SECOND)
    assert (stopped(monitor), monitor.counters().fates["pending"]) == (set(), 0)
