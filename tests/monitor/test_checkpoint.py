import random
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import precision_score

from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.items import IncompleteState
from prmonitor.state.records import Header
from prmonitor.state.sqlite import Store
from tests.support import oracle
from tests.support.monitors import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    T0,
    as_predictions,
    assert_counts,
    feed,
    label,
    make_spec,
    picture,
    restore,
    save,
    traffic,
    with_variants,
)


@pytest.mark.parametrize("seed", range(8))
def test_a_monitor_that_keeps_restarting_equals_one_that_never_does(seed):
    rng = random.Random(seed)
    base = {"missing_is_negative": seed % 2 == 0, "label_weights": seed % 3 == 0}
    events = traffic(seed, T0, T0 + 80 * MINUTE, 3000, 12 * MINUTE)
    if seed >= 6:
        base |= {"max_variants": 3, "decisions": ()}
        events = with_variants(seed, events[0]), events[1]
    steady, restarted, items = (
        Monitor(make_spec(**base), JoinState(T0)),
        Monitor(make_spec(**base), JoinState(T0)),
        {},
    )
    checkpointer = CheckpointedState(restarted, Header())
    changes = {
        20: Monitor.shed,
        35: lambda m: m.reconfigure(make_spec(thresholds=((0.1, 0.5),), **base)),
        50: lambda m: m.reconfigure(make_spec(segments=("x", "y", "region"), **base)),
        60: lambda m: m.join.ease_sampling(),
    }
    for minute in range(1, 100):
        for monitor in (steady, checkpointer.monitor):
            feed(monitor, *events, T0 + minute * MINUTE, MINUTE)
            changes.get(minute, id)(monitor)
        if rng.random() < 0.2:
            list(checkpointer.changes())  # A write that failed.
        elif rng.random() < 0.7:
            save(checkpointer, items)
            if rng.random() < 0.3:
                checkpointer = restore(items)
                assert picture(checkpointer.monitor) == picture(steady)
    assert picture(checkpointer.monitor) == picture(steady)


def test_a_checkpoint_costs_what_changed_and_a_trickle_leaves_few_items():
    monitor, items = Monitor(make_spec(wait_ms=DAY), JoinState(T0)), {}
    checkpointer = CheckpointedState(monitor, Header())
    feed(monitor, *traffic(1, T0, T0 + HOUR, 20_000, 1), T0 + 2 * HOUR, HOUR)
    whole = save(checkpointer, items)
    trickle = traffic(
        2, monitor.counts.watermark_ms, monitor.counts.watermark_ms + 300 * SECOND, 900, SECOND
    )
    for _ in range(300):
        feed(monitor, *trickle, monitor.counts.watermark_ms + SECOND, SECOND)
        assert save(checkpointer, items) < whole / 10
    assert sum(key.startswith("rows/") for key in items) < 64
    assert picture(restore(items).monitor) == picture(monitor)


def test_classes_and_weights_survive_a_restart_between_a_prediction_and_its_label():
    rng = np.random.default_rng(0)
    scores, truth, weight = rng.random((300, 3)), rng.integers(3, size=300), rng.random(300)
    spec = make_spec(classes=tuple("xyz"), thresholds=((0.5,),) * 3, prediction_weights=True)
    monitor, items = Monitor(spec, JoinState(T0)), {}
    events = as_predictions([oracle.Prediction(i, T0, 0.0) for i in range(300)], fields=1)
    monitor.apply(Batch([replace(events, score=scores, weight=weight)]))
    save(CheckpointedState(monitor, Header()), items)
    monitor = restore(items).monitor
    label(monitor, [oracle.Label(i, T0, value) for i, value in enumerate(truth)])
    live = [table for table in monitor.snapshot().tables if table.view == "live"]
    expected = precision_score(truth, scores.argmax(axis=1), average=None, sample_weight=weight)
    assert [float(table.top.precision) for table in live] == pytest.approx(expected)


def test_a_missing_item_is_noticed():
    monitor, items = Monitor(make_spec(), JoinState(T0)), {}
    feed(monitor, *traffic(1, T0, T0 + MINUTE, 50, MINUTE), T0 + MINUTE, MINUTE)
    save(CheckpointedState(monitor, Header()), items)
    for lost in items:
        with pytest.raises(IncompleteState):
            restore({key: value for key, value in items.items() if key != lost})


def test_ninety_days_with_a_sixty_day_wait_match_the_oracle_in_flat_memory_and_disk(tmp_path):
    windows = (("1h", HOUR), ("1d", DAY), ("7d", 7 * DAY))
    spec = make_spec(wait_ms=60 * DAY, windows=windows, max_segment_values=200)
    values = [f"v{i}" for i in range(200)]
    # Most labels come within days, as chargebacks do; a few take almost the whole wait.
    quick = traffic(1, T0, T0 + 90 * DAY, 45_000, 2 * DAY, values)
    slow = traffic(2, T0, T0 + 90 * DAY, 5000, 62 * DAY, values)
    events = [sorted(a + b, key=lambda e: e.time) for a, b in zip(quick, slow, strict=True)]
    checkpointer, store, memory, disk = (
        CheckpointedState(Monitor(spec, JoinState(T0)), Header()),
        Store(tmp_path),
        {},
        {},
    )
    for day in range(1, 91):
        feed(checkpointer.monitor, *events, T0 + day * DAY, 6 * HOUR)
        store.write(("m", *change) for change in checkpointer.changes())
        checkpointer.saved()
        if day in (25, 50):
            checkpointer = CheckpointedState.restore(store.items("m"))
        table = checkpointer.monitor.join.buffer.table
        memory[day] = table.rows.nbytes + table.slots.nbytes
        disk[day] = (tmp_path / "state.sqlite").stat().st_size

    monitor = CheckpointedState.restore(store.items("m")).monitor
    store.close()
    pairs = oracle.standing(
        events[0], [e for e in events[1] if e.time < monitor.counts.watermark_ms], 60 * DAY
    )
    settled = [pair for pair in pairs if pair[0].time <= T0 + 30 * DAY - SECOND]
    for window, _ in windows:
        assert_counts(monitor, "live", pairs, window)
        assert_counts(monitor, "settled", settled, window)
    assert memory[90] < 1.05 * memory[61]
    # The settled view of the 7-day window begins to fill on day 60.
    assert disk[90] < 1.05 * disk[68]
