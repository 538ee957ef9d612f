"""Any past period equals the oracle's, at the resolution that its age allows."""

import random
from dataclasses import replace

import numpy as np
import pytest

from prmonitor.aggregate.history import cells as history_cells
from prmonitor.aggregate.history.buckets import Span
from prmonitor.aggregate.history.past import Past
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.model.events import Segment
from prmonitor.model.spec import Resolution
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.records import Header
from tests.support import oracle
from tests.support.monitors import (
    DAY,
    HOUR,
    MINUTE,
    T0,
    as_predictions,
    cells,
    feed,
    label,
    make_spec,
    predict,
    restore,
    save,
    traffic,
)
from tests.support.oracle import Label, Prediction

EVER = Span(0, T0 + 999 * DAY)


def with_history(days=90, **changes):
    return make_spec(history=Resolution(days * DAY, MINUTE), **changes)


def assert_period(past, period, pairs, assume=False):
    whole, [table] = past.tables(period)
    assert whole.start_ms <= period.start_ms and period.end_ms <= whole.end_ms
    pairs = [pair for pair in pairs if whole.start_ms <= pair[0].time < whole.end_ms]

    def expected(own, thresholds=table.thresholds):
        return pytest.approx(np.array([oracle.confusion(own, t, assume) for t in thresholds]))

    assert cells(table.total) == expected(pairs)
    assert [cells(table.curve.at(t)) for t in (0.1, 0.45)] == expected(pairs, (0.1, 0.45))
    values, counts = table.segments["region"]
    assert set(values) == {prediction.segment for prediction, _ in pairs}
    for value, own in zip(values, cells(counts), strict=True):
        assert own == expected([pair for pair in pairs if pair[0].segment == value])
    return whole


@pytest.mark.parametrize("seed", range(3))
def test_any_period_matches_the_oracle_through_restarts(seed):
    rng, end_ms, wait_ms = random.Random(seed), T0 + 40 * DAY, (10 * MINUTE, 3 * DAY, HOUR)[seed]
    predictions, labels = traffic(seed, T0, end_ms, 2500, wait_ms)
    if weighted := seed == 2:
        labels = [own._replace(weight=own.id % 7 / 3) for own in labels]
    spec = with_history(wait_ms=wait_ms, label_weights=weighted, thresholds=((0.2912, 0.5),))
    state, items = CheckpointedState(Monitor(spec, JoinState(T0)), Header()), {}
    for until_ms in range(T0 + 2 * DAY, end_ms + 1, 2 * DAY):
        feed(state.monitor, predictions, labels, until_ms, 12 * HOUR)
        save(state, items)
        state = restore(items) if rng.random() < 0.3 else state
    past = Past.of(state.monitor.counts)
    pairs = oracle.standing(predictions, [own for own in labels if own.time < end_ms], wait_ms)
    for age_ms, width_ms in ((2 * HOUR, MINUTE), (7 * DAY, HOUR), (39 * DAY, DAY)):
        for _ in range(5):
            start_ms = end_ms - rng.randrange(age_ms)
            period = Span(start_ms, rng.randrange(start_ms, end_ms) + 1)
            whole = assert_period(past, period, pairs)
            assert period.start_ms - whole.start_ms < width_ms > whole.end_ms - period.end_ms
    spans, counts = past.timeline(EVER, 0, "region", "b")
    assert {end - start for start, end in spans} == {DAY}
    for (start_ms, stop_ms), own in zip(spans, cells(counts[:, 1]), strict=True):
        day = [p for p in pairs if start_ms <= p[0].time < stop_ms and p[0].segment == "b"]
        assert own == pytest.approx(oracle.confusion(day, 0.5))


def test_a_label_finds_its_bucket_after_another_variant_has_aged_it():
    monitor = Monitor(with_history(wait_ms=DAY, max_variants=2), JoinState(T0))

    def score(key, time, variant):
        events = as_predictions([Prediction(key, time, 0.9)], 1)
        monitor.apply(Batch([replace(events, variant=Segment(np.zeros(1, np.int32), (variant,)))]))

    score(1, T0, "a"), score(2, T0, "b")
    Past.of(monitor.counts)
    label(monitor, [Label(2, T0, 1)])
    monitor.apply(Batch(watermark_ms=T0 + 5 * HOUR))
    score(3, T0 + 5 * HOUR, "a")
    monitor.counts.bring_past_up_to_date()
    table = Past.of(monitor.counts).tables(EVER)[1][1]
    assert (table.variant, table.total.both()[0], table.total.tp[0]) == ("b", 1, 1)


def test_assumed_negatives_enter_as_they_settle():
    monitor = Monitor(with_history(missing_is_negative=True), JoinState(T0))
    predictions, labels = traffic(1, T0, T0 + HOUR, 2000, MINUTE)
    labels = [own for own in labels if own.value]
    feed(monitor, predictions, labels, T0 + HOUR, MINUTE)
    past, pairs = Past.of(monitor.counts), oracle.standing(predictions, labels, 10 * MINUTE)
    assert_period(past, Span(T0, T0 + 45 * MINUTE), pairs, assume=True)
    views = [past.tables(Span(T0, T0 + minutes * MINUTE))[1][0].view for minutes in (45, 55)]
    assert views == ["settled", "live"]


def test_it_stays_bounded_and_an_idle_checkpoint_writes_none_of_it():
    state, items = CheckpointedState(Monitor(with_history(10), JoinState(T0)), Header()), {}
    predictions = [Prediction(i, T0 + i * MINUTE, 0.5) for i in range(30 * 1440)]
    for day in range(1, 31):
        feed(state.monitor, predictions, [], T0 + day * DAY, DAY)
        save(state, items)
    spans = state.monitor.counts.history.buckets.values
    assert 0 <= T0 + 20 * DAY - min(spans).start_ms < DAY
    assert len(spans) == sum(key.startswith("history/") for key in items) < 520
    assert not [key for key, _ in state.changes() if key.startswith("history/")]


def test_a_new_threshold_has_a_past_only_where_it_is_exact():
    monitor = Monitor(with_history(thresholds=((0.5,),)), JoinState(T0))
    predictions, labels = traffic(1, T0, T0 + HOUR, 500, MINUTE)
    feed(monitor, predictions, labels, T0 + 2 * HOUR, HOUR)
    monitor.reconfigure(with_history(thresholds=((0.3, 0.4321, 0.5),)))
    [table] = Past.of(monitor.counts).tables(EVER)[1]
    pairs = oracle.standing(predictions, labels, 10 * MINUTE)
    on_grid, kept = oracle.confusion(pairs, 0.3), oracle.confusion(pairs, 0.5)
    assert cells(table.total) == [on_grid, [0] * 4, kept]
    assert cells(table.segments["region"][1].sum()) == [[0] * 4, [0] * 4, kept]
    monitor.reconfigure(replace(monitor.counts.spec, history=None))
    assert not Past.of(monitor.counts).buckets


def test_held_predictions_enter_when_history_is_switched_on():
    monitor = Monitor(make_spec(), JoinState(T0))
    predict(monitor, predictions := [Prediction(1, T0, 0.9)])
    monitor.reconfigure(with_history())
    label(monitor, labels := [Label(1, T0 + 1, 1)])
    assert_period(Past.of(monitor.counts), EVER, oracle.standing(predictions, labels, MINUTE))


def test_values_keep_their_names_when_codes_are_used_again(monkeypatch):
    monitor, pairs = Monitor(with_history(max_segment_values=1), JoinState(T0)), []
    for day in range(5):
        monitor.apply(Batch(watermark_ms=T0 + day * DAY))
        own = [Prediction(10 * day + i, T0 + day * DAY, 0.9, f"v{day}") for i in range(day + 1)]
        predict(monitor, own)
        label(monitor, labels := [Label(p.id, p.time, 1) for p in own])
        pairs += zip(own, labels, strict=True)
    assert_period(past := Past.of(monitor.counts), EVER, pairs)
    monkeypatch.setattr(history_cells, "MOST_VALUES", 2)
    values, counts = past.tables(EVER)[1][0].segments["region"]
    assert (values, counts.tp[:, 0].tolist()) == (("__other__", "v3", "v4"), [6, 4, 5])
