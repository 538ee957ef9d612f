"""Variants come and go."""

from dataclasses import replace

from prmonitor.join.join import JoinState
from prmonitor.join.rows import RowLayout
from prmonitor.model.variants import incumbent, retired
from prmonitor.monitor import Monitor
from tests.support import oracle
from tests.support.monitors import (
    BY_TIME,
    HOUR,
    MINUTE,
    T0,
    assert_variants,
    cells,
    feed,
    label,
    make_spec,
    predict,
    table,
    traffic,
    with_variants,
)
from tests.support.oracle import Label, Prediction


def serving(*phases):
    """An hour of predictions for each phase, with each variant's share of them in tenths."""
    return [
        Prediction((hour * 600 + i) * 10 + n, T0 + hour * HOUR + 6000 * i, 0.6, variant=name)
        for hour, shares in enumerate(phases)
        for i in range(600)
        for n, (name, tenths) in enumerate(shares.items())
        if i % 10 < tenths
    ]


def test_a_shadow_takes_a_row_like_any_other_and_its_label_takes_none():
    scored = [Prediction(i, T0, 0.5) for i in range(100)]
    plain, shadowed = (Monitor(make_spec(max_variants=n), JoinState(T0)) for n in (0, 2))
    predict(plain, scored)
    predict(shadowed, [p._replace(variant="a") for p in scored])
    for monitor in (plain, shadowed):
        label(monitor, [Label(i, T0, 1) for i in range(100)])
    predict(shadowed, [p._replace(variant="b") for p in scored])
    assert shadowed.counters().held_bytes == 2 * plain.counters().held_bytes
    assert cells(table(shadowed, "live", variant="b").total)[1] == [100, 0, 0, 0]


def test_a_row_has_its_40_bytes_unless_a_variant_or_a_decision_needs_more():
    def size(**changes):
        return 8 * RowLayout(make_spec(**changes).join).width

    assert size(segments=("a", "b")) == size(max_variants=2) == size(decisions=()) == 40
    assert size(segments=("a", "b"), max_variants=2, decisions=()) == 48


def test_a_label_matches_once_however_many_variants_it_serves():
    predictions, labels = traffic(1, T0, T0 + 5 * MINUTE, 500, MINUTE)
    monitor = Monitor(make_spec(max_variants=3), JoinState(T0))
    feed(monitor, with_variants(1, predictions), labels, T0 + 7 * MINUTE, 10_000)
    predict(monitor, [p._replace(variant="shadow", time=p.time + MINUTE) for p in predictions])
    counters = monitor.counters()
    assert counters.matched_labels == len({own.id for own in labels})
    assert counters.matched_labels == counters.events["labels", "accepted", ""]
    assert sum(counters.delay_counts) == 2 * counters.matched_labels


def test_a_variant_that_has_ended_gives_its_place_up():
    phases = [{"v1": 10}, {"v1": 9, "v2": 1}, *[{"v2": 10}] * 2, {"v2": 9, "v3": 1, "v4": 1}]
    monitor, predictions = Monitor(make_spec(max_variants=2), JoinState(T0)), serving(*phases)
    seen = []
    for hour in range(1, 6):
        feed(monitor, predictions, [], T0 + hour * HOUR, 5 * MINUTE)
        seen.append(sorted({own.variant for own in monitor.counts.tables()}))
    assert seen == [["v1"], ["v1", "v2"], ["v1", "v2"], ["v2"], ["__other__", "v2", "v3"]]
    assert not any(part.variant == "v1" for part in monitor.counts.parts)


def test_the_champion_is_the_one_that_served_before_the_newest_came():
    ramp = [{"v9": 10}] * 3 + [{"v9": 9, "v10": 1}] + [{"v9": 1, "v10": 9}] * 2
    phases = [*ramp, {"v9": 1, "v10": 9, "v11": 10}, *[{"v11": 10}] * 2]
    monitor, predictions = Monitor(make_spec(max_variants=4), JoinState(T0)), serving(*phases)
    champions = []
    for hour in (4, 6, 7, 9):
        feed(monitor, predictions, [], T0 + hour * HOUR, 20 * MINUTE)
        champions.append(incumbent(monitor.counters().variants, HOUR))
    assert champions == ["v9", "v9", "v10", "v11"]


def test_reading_one_variant_ahead_of_the_watermark_retires_no_other():
    monitor = Monitor(make_spec(max_variants=2), JoinState(T0))
    predict(monitor, serving({"v1": 9, "v2": 1}, {"v2": 1}, {"v2": 1}))
    assert not retired(monitor.counters().variants, HOUR)


def test_of_variants_that_were_there_from_the_start_the_busiest_is_champion():
    monitor = Monitor(make_spec(max_variants=4), JoinState(T0))
    feed(monitor, serving({"a-canary": 1, "main": 9}), [], T0 + HOUR, MINUTE)
    assert incumbent(monitor.counters().variants, HOUR) == "main"


def test_new_thresholds_and_segments_recount_held_variants_and_their_pairs():
    predictions, labels = traffic(1, T0, T0 + 5 * MINUTE, 500, MINUTE)
    predictions, spec = with_variants(1, predictions), make_spec(max_variants=3, decisions=())
    monitor = Monitor(spec, JoinState(T0))
    feed(monitor, predictions, labels, T0 + 3 * MINUTE, MINUTE)
    monitor.reconfigure(replace(spec, thresholds=((0.4, 0.5),), segments=("x", "y", "region")))
    feed(monitor, predictions, labels, T0 + 20 * MINUTE, MINUTE)
    assert_variants(monitor, "settled", oracle.by_variant(predictions, labels, 10 * MINUTE))


def test_variant_can_be_switched_on_and_off_while_predictions_are_held():
    monitor = Monitor(make_spec(), JoinState(T0))
    predict(monitor, [Prediction(0, T0, 0.9)])
    monitor.reconfigure(make_spec(max_variants=2))
    both = [Prediction(1, T0, 0.9, variant="a"), Prediction(1, T0 + 1, 0.1, variant="b")]
    predict(monitor, sorted(both, key=BY_TIME))
    label(monitor, [Label(0, T0, 1)])
    assert cells(table(monitor, "live", variant="__other__").total)[1] == [1, 0, 0, 0]
    monitor.reconfigure(make_spec())
    label(monitor, [Label(1, T0, 1)])
    found = table(monitor, "live")
    assert cells(found.total)[1] == [2, 0, 0, 0]
    assert cells(found.beside["conflicts"].total)[1] == [1, 0, 0, 0]
