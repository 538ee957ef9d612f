import pytest

from prmonitor.join.join import JoinState
from prmonitor.model.events import ASSUMED
from prmonitor.monitor import Monitor
from tests.support import oracle
from tests.support.monitors import MINUTE, T0, cells, feed, make_spec, outcomes, table, traffic

WAIT, END = 5 * MINUTE, T0 + 50 * MINUTE


@pytest.fixture(scope="module")
def events():
    return traffic(1, T0, END, 40_000, WAIT, labelled=1.0)


def run(events, changes):
    monitor = Monitor(make_spec(wait_ms=WAIT, missing_is_negative=True), JoinState(T0))
    for minute, change in changes:
        feed(monitor, *events, T0 + minute * MINUTE, MINUTE)
        change(monitor)
    feed(monitor, *events, END + 2 * WAIT, MINUTE)
    return monitor


def test_shedding_halves_the_memory(events):
    sizes = []

    def shed(monitor):
        sizes.append(monitor.join.buffer.nbytes)
        monitor.shed()
        sizes.append(monitor.join.buffer.nbytes)

    run(events, [(10, shed)])
    assert sizes[1] / sizes[0] == pytest.approx(0.5, abs=0.03)


def test_a_sample_keeps_counts_unbiased_widens_intervals_and_is_given_up_again(events):
    changes = [(7, Monitor.shed), (9, Monitor.shed), (15, lambda m: m.join.ease_sampling())]
    monitor = run(events, [*changes, (32, lambda m: m.join.ease_sampling())])
    whole, sample = (table(m, "settled").total[1] for m in (run(events, []), monitor))
    assert cells(whole) == oracle.confusion(oracle.standing(*events, WAIT), 0.5)
    assert cells(sample) == pytest.approx(cells(whole), rel=0.06)
    (low, high), (whole_low, whole_high) = sample.recall_interval, whole.recall_interval
    assert low < whole.recall < high
    assert high - low > 1.4 * (whole_high - whole_low)

    counters = monitor.counters()
    # Every prediction has a label, so a negative or an orphan would be one that sampling made up.
    assert (sample.both(ASSUMED), counters.orphan_labels, counters.sample_share) == (0, 0, 1)
    assert sum(outcomes(monitor, "predictions").values()) == len(events[0])
    assert sum(counters.fates.values()) == outcomes(monitor, "predictions")["accepted"]
