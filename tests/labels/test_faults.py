"""Feeds that fail while the model is sound, at 20 predictions a second under missing: negative."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.faults import BOX, END, FAULT, MENDED, faulty, start, traffic
from tests.support.feeds import DAY, HOUR, MINUTE, MONDAY, SECOND, Cases, Run, in_office_hours
from tests.support.scenes import make_config


@pytest.mark.parametrize(
    ("fault", "name", "says"),
    [
        ("ids", "LabelsUnmatched", "100% of labels find no prediction"),
        ("repeat", "LabelsStopped", "repeats labels that are known"),
        ("partitions", "LabelsMissing", "partition 0, 1, 2, 3"),
        ("one of twelve", "LabelsMissing", "partition 0 since"),
        ("rejected", "LabelsMissing", "is rejected"),
        ("late", "LabelsMissing", "find no prediction in time"),
        ("after settling", "LabelsMissing", "losing or delaying"),
        ("vanished", "LabelsMissing", "losing or delaying"),
    ],
)
def test_a_feed_fault_is_named_and_never_blamed_on_the_model(fault, name, says):
    run = faulty(traffic(), fault).until(MENDED)
    (alert,) = (a for a in run.verdict.alerts if a.name == name and a.firing)
    assert says in f"{alert.summary} {alert.description}"
    assert FAULT < run.fired(name)[0] <= FAULT + 2 * MINUTE
    precision = run.window("settled", "11m").total.pair(0)["precision"]
    assert precision.reason or precision.value > 0.86
    run.until(END)
    assert set(run.names) - {"EventsRejected"} == {name}
    assert run.resolved(name)[-1]


@pytest.mark.parametrize(
    "fault", ["ids", "repeat", "partitions", "rejected", "after settling", "vanished"]
)
def test_a_fault_is_named_as_soon_under_a_wait_of_minutes(fault):
    run = faulty(traffic(1), fault, wait="5m").until(FAULT, evaluate=False).until(MENDED)
    (name,) = set(run.names) - {"EventsRejected"}
    assert name.startswith("Labels") and FAULT < run.fired(name)[0] <= FAULT + 2 * MINUTE


@pytest.mark.parametrize(("fault", "metric"), [("rejected", "Recall"), ("partitions", "Precision")])
def test_a_model_fault_on_the_sound_part_still_pages(fault, metric):
    cases = traffic()
    broken = cases.between(FAULT + MINUTE) & cases.some(0.5)
    cases.score[broken] = 0.1 if metric == "Recall" else 0.9
    run = faulty(cases, fault).until(MENDED)
    assert set(run.names) - {"EventsRejected"} == {"LabelsMissing", f"{metric}Low"}


@pytest.mark.parametrize("change", ["flagged cases turn out false", "positives get rarer"])
def test_fewer_labels_for_a_reason_in_the_model_or_the_traffic_are_no_feed_fault(change):
    cases = traffic()
    turned = cases.between(FAULT) & cases.truth & cases.some(0.6)
    if change == "positives get rarer":
        cases.score[turned] = np.where(cases.some(0.04)[turned], 0.9, 0.1)
    else:
        turned &= cases.score > 0.5
    cases.truth[turned] = False
    run = faulty(cases, None, bound={"precision": {"min": 0.85}}).until(MENDED)
    assert run.names == ["PrecisionLow"]
    assert run.window("settled").total.counts.fp > 150


@pytest.mark.parametrize("seed", [26, 30])
def test_a_collapse_is_no_feed_fault_where_the_thin_side_is_unlucky_too(seed):
    cases = Cases.draw(END, 20 * END // SECOND, seed, recall=0.87)
    cases.truth &= ~(cases.between(FAULT) & (cases.score > 0.5) & cases.some(0.7))
    run = faulty(cases, None).until(MENDED)
    assert (run.names, run.monitor.counters().fates["unlabelled"]) == (["PrecisionLow"], 0)


def test_a_collapse_that_began_like_a_feed_fault_is_not_hidden_for_good():
    cases = traffic()
    sent = ~(cases.between(FAULT, FAULT + MINUTE) & cases.some(0.7))
    cases.truth &= ~(cases.between(FAULT + MINUTE) & (cases.score > 0.5) & cases.some(0.7))
    run = start(cases, cases.labels(cases.time, cases.truth & sent)).until(MENDED)
    assert run.names[:2] == ["LabelsMissing", "PrecisionLow"]
    assert run.resolved("LabelsMissing")[0]


def test_more_labels_for_other_models_do_not_make_rarer_positives_a_fault():
    cases = Cases.draw(END, 100 * END // SECOND)
    is_own = cases.some(0.2)
    turned = is_own & cases.between(FAULT) & cases.truth & cases.some(0.4)
    cases.score[turned], cases.truth[turned] = 0.1, False
    sent = cases.truth & (is_own | cases.between(FAULT) | cases.some(0.7))
    run = start(cases, cases.labels(cases.time, sent))
    run.events = run.events[0][is_own], run.events[1]
    assert (run.until(MENDED).names, run.monitor.counters().fates["unlabelled"]) == ([], 0)


@pytest.mark.parametrize(("is_lost", "pages"), [(True, 4), (False, 2)])
def test_stops_become_usual_only_if_their_labels_come_afterwards(is_lost, pages):
    cases = Cases.draw(100 * MINUTE, 30_000)
    time, sent = cases.time.copy(), cases.truth.copy()
    for start_ms in MINUTE * np.array([20, 40, 63, 85]):
        during = cases.between(start_ms, start_ms + 5 * MINUTE)
        time[during], sent[during & is_lost] = start_ms + 5 * MINUTE, False
    run = start(cases, cases.labels(time, sent), wait="6m")
    run.step_ms = MINUTE
    assert run.until(100 * MINUTE).names == ["LabelsStopped"] * pages
    precision = run.window("settled").total.pair(0)["precision"]
    assert precision.reason or precision.value > 0.86


@pytest.mark.parametrize("share", [1, 1 / 3])
@pytest.mark.parametrize("with_labels", [False, True])
def test_a_backlog_of_predictions_that_outlived_their_labels_has_no_negatives(share, with_labels):
    cases = traffic()
    is_late = cases.between(FAULT, MENDED) & cases.some(share)
    arrival = MONDAY + np.where(is_late, MENDED, cases.time)
    labels = cases.labels(cases.time)
    labels = replace(labels, arrival=arrival[cases.truth]) if with_labels else labels
    config = make_config(BOX, wait="2m", missing="negative", windows=["10m"])
    predictions = replace(cases.predictions(), arrival=arrival)
    run = Run(config, predictions, labels, step_ms=30 * SECOND).until(END)
    assert "PrecisionLow" not in run.names
    precision = run.window("settled").total.pair(0)["precision"]
    if with_labels:
        assert precision.value == pytest.approx(0.9, abs=0.02)
        assert run.monitor.counters().fates["unlabelled"] == 0
    else:
        assert precision.reason == "labels_missed"


def test_positives_that_grow_rare_at_night_leave_no_gap():
    cases = Cases.draw(3 * DAY, 75_000)
    share = 0.55 + 0.45 * np.sin(2 * np.pi * cases.time / DAY)
    sent = (~cases.truth & (cases.score < 0.5)) | cases.some(share)
    labels = cases.labels(cases.delayed(5 * MINUTE), cases.truth & sent)
    config = make_config(wait="1h", missing="negative", windows=["1d"], history="0s")
    run = Run(config, cases.predictions()[sent], labels, step_ms=2 * HOUR)
    assert run.until(3 * DAY, evaluate=False).monitor.counters().fates["unlabelled"] == 0


@pytest.mark.parametrize(("is_lost", "names"), [(False, []), (True, ["LabelsMissing"])])
def test_a_dip_in_traffic_that_shows_in_the_labels_later_is_no_fault(is_lost, names):
    cases = Cases.draw(3 * HOUR, 200_000)
    sent = ~(cases.between(2 * HOUR, 2 * HOUR + 20 * MINUTE) & cases.some(0.6))
    time = cases.time + cases.rng.integers(25 * MINUTE, 35 * MINUTE, len(sent))
    config = make_config(BOX, wait="40m", missing="negative", windows=["1h"])
    predictions, labels = (
        cases.predictions()[sent | is_lost],
        cases.labels(time, cases.truth & sent),
    )
    run = Run(config, predictions, labels, step_ms=2 * MINUTE).until(3 * HOUR)
    assert run.names == names
    assert bool(run.monitor.counters().fates["unlabelled"]) == is_lost


@pytest.mark.parametrize("delays_minutes", [(38, 38), (25, 35)])
def test_a_stop_in_the_predictions_has_no_echo_in_slow_labels(delays_minutes):
    cases = Cases.draw(3 * HOUR, 100_000)
    sent = ~cases.between(100 * MINUTE, 120 * MINUTE)
    least_ms, most_ms = MINUTE * np.array(delays_minutes)
    time = cases.time + cases.rng.integers(least_ms, most_ms + 1, len(sent))
    config = make_config(wait="40m", missing="negative", windows=["10m"])
    events = cases.predictions()[sent], cases.labels(time, cases.truth & sent)
    run = Run(config, *events, step_ms=2 * MINUTE).until(3 * HOUR)
    assert run.names == ["PredictionsStopped"]
    assert run.monitor.counters().feeds["labels"].blind_spots == ()


def test_a_tenfold_rise_in_traffic_is_no_silence_of_slow_labels():
    cases = Cases.draw(12 * HOUR, 200_000)
    sent = cases.between(10 * HOUR) | cases.some(0.1)
    time = cases.time + cases.rng.integers(60 * MINUTE, 90 * MINUTE, len(sent))
    config = make_config(wait="2h", missing="negative", windows=["1h"])
    events = cases.predictions()[sent], cases.labels(time, cases.truth & sent)
    run = Run(config, *events, step_ms=10 * MINUTE).until(12 * HOUR)
    assert run.names == []
    assert run.until(15 * HOUR).monitor.counters().fates["unlabelled"] == 0


def test_one_repeated_label_does_not_pass_for_a_sound_model():
    run = faulty(traffic(), "repeat", missing="unknown").until(MENDED)
    assert run.names == ["LabelsStopped"]
    assert run.fired("LabelsStopped")[0] <= FAULT + 2 * MINUTE


def test_a_partition_that_delivers_its_backlog_has_lost_nothing():
    cases = traffic()
    labels = cases.labels(cases.time, partition=cases.id % np.uint64(3))
    is_held = (labels.partition == 0) & cases.between(FAULT, MENDED)[cases.truth]
    labels = replace(labels, arrival=np.where(is_held, MONDAY + MENDED, labels.arrival))
    run = start(cases, labels).until(END)
    fates = run.monitor.counters().fates
    assert (run.names, fates["unlabelled"], fates["labelled"]) == (
        ["LabelsMissing"],
        0,
        len(labels),
    )


def test_a_producer_that_sticks_to_one_partition_for_a_while_is_sound():
    cases = traffic()
    turns = cases.rng.integers(6, size=END // SECOND)[cases.time // (20 * SECOND)]
    run = start(cases, cases.labels(cases.time, partition=turns)).until(END)
    assert (run.names, run.monitor.counters().fates["unlabelled"]) == ([], 0)


def test_predictions_dated_hours_ago_are_no_sign_of_life():
    cases = traffic()
    run = start(cases, cases.labels(cases.time))
    predictions, labels = run.events
    run.events = (
        replace(predictions, time=predictions.time - 3 * HOUR * cases.between(FAULT)),
        labels,
    )
    run.until(MENDED)
    assert sorted(run.names) == ["EventsRejected", "PredictionsStopped"]
    assert max(at_ms for _, at_ms in run.episodes) <= FAULT + 2 * MINUTE
    assert "clock" in run.alert("EventsRejected").description


@pytest.mark.parametrize("rule", [{}, {"rule": "plain", "min_labels": 100}])
@pytest.mark.parametrize("wait", ["20s", "15m"])
def test_predictions_from_before_the_label_feed_began_are_no_negatives(wait, rule):
    cases = traffic()
    labels = cases.labels(cases.time, cases.truth & cases.between(FAULT))
    run = start(cases, labels, wait=wait, bound=BOX | rule).until(END)
    assert set(run.names) <= {"LabelsStopped"}
    assert abs(run.monitor.counters().fates["unlabelled"] - cases.between(0, FAULT).sum()) < 30
    precision = run.window("settled", "11m").total.pair(0)["precision"]
    assert precision.reason == "labels_missed" if wait == "15m" else precision.value > 0.87


def test_a_label_feed_that_starts_three_hours_late_publishes_no_low_precision():
    cases = Cases.draw(6 * HOUR, 40_000)
    labels = cases.labels(cases.time, cases.truth & cases.between(3 * HOUR))
    bound = BOX | {"rule": "plain", "min_labels": 100}
    config = make_config(bound, wait="10m", missing="negative", windows=["2h"])
    run, shown = Run(config, cases.predictions(), labels, step_ms=10 * MINUTE), []
    for now_ms in range(HOUR, 6 * HOUR + 1, 20 * MINUTE):
        shown.append(run.until(now_ms).window("settled").total.pair(0)["precision"].value)
    assert run.names == ["LabelsStopped"]
    assert shown[-1] and min(value for value in shown if value is not None) > 0.87


def test_back_filled_corrections_hide_no_real_fall():
    cases = traffic()
    cases.score[cases.between(FAULT + 2 * MINUTE) & cases.some(0.5)] = 0.1
    old = cases.labels(cases.time + FAULT, cases.between(0, FAULT - MINUTE))
    run = start(cases, cases.labels(cases.time), replace(old, value=0 * old.value)).until(END)
    assert run.names == ["RecallLow"]


def test_a_canary_may_share_the_label_topic():
    cases = Cases.draw(END, 200 * END // SECOND)
    run = start(cases, cases.labels(cases.time))
    run.events = run.events[0][cases.some(0.05)], run.events[1]
    assert run.until(END).names == []


@pytest.mark.parametrize("wait_days", [30, 5])
def test_reviews_in_office_hours_warn_on_the_first_weekend_at_most(wait_days):
    cases = Cases.draw(50 * DAY, 50_000)
    reviewed = (cases.score > 0.5) & cases.some(0.6)
    reviews = cases.labels(in_office_hours(cases.rng, cases.time + HOUR), reviewed, source=1)
    time = np.minimum(cases.delayed(wait_days * DAY / 6), cases.time + wait_days * DAY)
    sources = {"sources": [{"topic": "chargebacks"}, {"topic": "reviews"}]}
    config = make_config(
        BOX, wait=f"{wait_days}d", missing="negative", labels=sources, windows=["7d"]
    )
    chargebacks = cases.labels(time, cases.truth & ~reviewed)
    run = Run(config, cases.predictions(), chargebacks, reviews, step_ms=3 * HOUR).until(50 * DAY)
    assert all(name == "LabelsStopped" and at_ms < 8 * DAY for name, at_ms in run.episodes)
    fates, settled = run.monitor.counters().fates, cases.between(0, (50 - wait_days) * DAY - SECOND)
    assert fates["unlabelled"] == 0
    assert fates["assumed_negative"] == (settled & ~cases.truth & ~reviewed).sum()
    counts, flagged = run.window("settled").total.counts, cases.score > 0.5
    inside = settled & (settled[::-1].cumsum()[::-1] <= counts.both().item())
    cells = {"tp": (1, 1), "fp": (1, 0), "fn": (0, 1), "tn": (0, 0)}
    assert inside.sum() > 6500
    for cell, (side, truth) in cells.items():
        assert getattr(counts, cell) == (inside & (flagged == side) & (cases.truth == truth)).sum()


def test_a_source_that_only_slows_at_weekends_warns_on_the_first_at_most():
    cases = Cases.draw(17 * DAY, 17 * 25_000)
    time = cases.time + HOUR
    is_held = (time // DAY % 7 >= 5) & cases.some(0.7)
    time = np.where(is_held, (time // DAY // 7 + 1) * 7 * DAY + time % DAY, time)
    config = make_config(wait="3d", missing="negative", windows=["1d"], history="0s")
    run = Run(config, cases.predictions(), cases.labels(time), step_ms=6 * HOUR).until(17 * DAY)
    assert all(at_ms < 7 * DAY for _, at_ms in run.episodes)
    unlabelled = run.monitor.counters().fates["unlabelled"]
    assert unlabelled == run.until(19 * DAY).monitor.counters().fates["unlabelled"] < 50_000


def test_a_first_weekend_is_a_warning_until_it_has_lasted_too_long():
    cases = Cases.draw(10 * DAY, 30_000)
    time = in_office_hours(cases.rng, cases.time)
    bound = BOX | {"severity": "critical"}
    config = make_config(bound, wait="30d", missing="negative", windows=["1d"])
    labels = cases.labels(time, cases.truth & (time < 5 * DAY))
    run = Run(config, cases.predictions(), labels, step_ms=3 * HOUR)
    for day, severity in ((7, "warning"), (8, "warning"), (9, "critical")):
        firing = [(a.name, a.severity) for a in run.until(day * DAY).verdict.alerts if a.firing]
        assert firing == [("LabelsStopped", severity)]


def test_a_weekend_does_not_excuse_a_tuesday():
    cases = Cases.draw(17 * DAY, 60_000)
    time, stop_ms = in_office_hours(cases.rng, cases.time), 15 * DAY + 11 * HOUR
    config = make_config(wait="30d", missing="negative", windows=["1d"])
    labels = cases.labels(time, cases.truth & (time < stop_ms))
    run = Run(config, cases.predictions(), labels, step_ms=HOUR).until(17 * DAY)
    # Its first night still counts for any hour, for the eight days that it is remembered.
    assert stop_ms < run.fired("LabelsStopped")[-1] < stop_ms + 3 * HOUR


def test_rare_labels_that_come_in_clumps_lose_nothing_until_they_really_stop():
    cases = Cases.draw(8 * DAY, 8000)
    # Some 15 positives would be usual in the first spell without any, and 30 in the second.
    cases.truth &= ~cases.between(2 * DAY, 2 * DAY + 70 * MINUTE)
    cases.truth &= ~cases.between(105 * HOUR, 105 * HOUR + 140 * MINUTE)
    labels = cases.labels(cases.time, cases.truth & ~cases.between(6 * DAY, 6 * DAY + 9 * HOUR))
    config = make_config(wait="12h", missing="negative", windows=["1d"])
    run = Run(config, cases.predictions(), labels, step_ms=30 * MINUTE).until(6 * DAY)
    assert (run.names, run.monitor.counters().fates["unlabelled"]) == ([], 0)
    (fired_ms,) = run.until(8 * DAY).fired("LabelsStopped")
    assert fired_ms <= 6 * DAY + 4 * HOUR
    lost = cases.between(6 * DAY, 6 * DAY + 9 * HOUR).sum()
    assert run.monitor.counters().fates["unlabelled"] >= lost


def with_sources(*sources, **labels):
    return make_config(wait="2m", missing="negative", labels={"sources": sources} | labels)


def test_max_silence_replaces_what_is_learned():
    cases = traffic()
    labels = cases.labels(cases.time, cases.truth & ~cases.between(FAULT, MENDED))
    for limit, fired_ms in (("4m", [FAULT + 4 * MINUTE]), ("15m", [])):
        config = with_sources({"max_silence": limit})
        run = Run(config, cases.predictions(), labels, step_ms=10 * SECOND).until(END)
        assert run.fired("LabelsStopped") == pytest.approx(fired_ms, abs=15 * SECOND)
        assert bool(run.monitor.counters().fates["unlabelled"]) == bool(fired_ms)


def test_a_source_counts_only_within_its_own_wait():
    cases = Cases.draw(5 * MINUTE, 3000)
    delay_ms, source = cases.rng.integers(MINUTE, size=3000), cases.some(0.5)
    labels = cases.labels(cases.time + delay_ms, source=source)
    config = with_sources({"topic": "a"}, {"topic": "b", "wait": "20s"})
    run = Run(config, cases.predictions(), labels, step_ms=10 * SECOND).until(10 * MINUTE)
    late, counters = (cases.truth & source & (delay_ms > 20 * SECOND)).sum(), run.monitor.counters()
    assert counters.events["labels", "late", ""] == late
    assert counters.fates["labelled"] == len(labels) - late
