import pytest

from prmonitor.join.join import JoinState
from prmonitor.monitor import Monitor
from tests.support import oracle
from tests.support.monitors import (
    DAY,
    HOUR,
    MINUTE,
    T0,
    assert_counts,
    between,
    cells,
    feed,
    make_spec,
    predict,
    table,
    traffic,
)

WAIT, CHANGE = 10 * MINUTE, T0 + 30 * MINUTE
EVENTS = traffic(2, T0, T0 + 2 * HOUR, 4000, WAIT)
VIEWS = ("live", "settled")


def changed(**changes):
    monitor = Monitor(make_spec(), JoinState(T0))
    feed(monitor, *EVENTS, CHANGE, MINUTE)
    monitor.reconfigure(make_spec(**changes))
    feed(monitor, *EVENTS, CHANGE + 15 * MINUTE, MINUTE)
    return monitor


def pairs(monitor, view, since=0):
    predictions, labels = (
        [e for e in own if e.time < monitor.counts.watermark_ms] for own in EVENTS
    )
    end = (
        monitor.counts.watermark_ms
        if view == "live"
        else monitor.counts.watermark_ms - monitor.counts.spec.wait_ms - 999
    )
    return oracle.standing([p for p in predictions if since <= p.time < end], labels, WAIT)


@pytest.mark.parametrize("view", VIEWS)
def test_a_new_threshold_has_the_held_predictions_and_the_others_keep_everything(view):
    monitor = changed(thresholds=((0.4, 0.5, 0.7),))
    held = pairs(monitor, view, since=CHANGE - WAIT - 999)
    everything = pairs(monitor, view)
    expected = [oracle.confusion(held, 0.4), *(oracle.confusion(everything, t) for t in (0.5, 0.7))]
    assert cells(table(monitor, view).total) == expected

    monitor.reconfigure(make_spec(thresholds=((0.4, 0.45, 0.5),)))
    assert cells(table(monitor, view).total)[::2] == expected[:2]
    feed(monitor, *EVENTS, T0 + 2 * HOUR, MINUTE)
    assert_counts(monitor, view, pairs(monitor, view))
    assert not monitor.counts.inherited


@pytest.mark.parametrize("view", VIEWS)
def test_a_longer_window_starts_with_the_history_of_a_shorter_one(view):
    monitor = changed(windows=(("1h", HOUR), ("1d", DAY), ("2h", 2 * HOUR)))
    for window in ("1h", "1d", "2h"):
        assert_counts(monitor, view, pairs(monitor, view), window)
    curves = [table(monitor, view, window).curve.average_precision for window in ("1h", "1d")]
    assert curves[0] == curves[1] > 0.5


def test_a_new_segment_field_counts_only_events_that_were_read_with_it():
    monitor = changed(segments=("a", "b", "region"))
    assert_counts(monitor, "live", pairs(monitor, "live"))
    _, counts = table(monitor, "live").segments["a"]
    assert cells(counts.sum())[1] == oracle.confusion(pairs(monitor, "live", since=CHANGE), 0.5)


def test_a_longer_wait_applies_to_held_predictions():
    monitor = changed(wait_ms=HOUR)
    assert monitor.counters().fates["unlabelled"] == sum(
        found is None and p.time <= CHANGE - WAIT - 1000 for p, found in pairs(monitor, "live")
    )
    assert_counts(monitor, "live", pairs(monitor, "live"))


def test_a_longer_wait_with_a_new_threshold_keeps_what_had_settled():
    plain, extended = changed(wait_ms=HOUR), changed(wait_ms=HOUR, thresholds=((0.5, 0.6),))
    assert cells(table(extended, "settled").total)[0] == cells(table(plain, "settled").total)[1]
    assert table(plain, "settled").total.tp.min() > 100


@pytest.mark.parametrize("windows", [[(HOUR,), (HOUR, 6000)], [(HOUR, 6000), (HOUR,)]])
def test_predictions_read_ahead_of_the_clock_survive_a_change_of_the_shortest_window(windows):
    before, after = (
        make_spec(windows=tuple(zip(("1h", "6s"), own, strict=False))) for own in windows
    )
    monitor = Monitor(before, JoinState(T0))
    feed(monitor, *EVENTS, CHANGE, MINUTE)
    predict(monitor, between(EVENTS[0], CHANGE, CHANGE + 6 * MINUTE))
    monitor.reconfigure(after)
    feed(monitor, [], EVENTS[1], CHANGE + 6 * MINUTE, 3000)
    assert_counts(monitor, "live", pairs(monitor, "live"))
    assert all(h.block(slice(None)).min() >= 0 for h in monitor.counts.histograms.values())
