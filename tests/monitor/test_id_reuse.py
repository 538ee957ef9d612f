"""A few ids, used again and again at coarse times, so that labels tie and holds overlap."""

import random

import pytest

from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.records import Header
from tests.support.monitors import (
    MINUTE,
    T0,
    cells,
    label,
    make_spec,
    picture,
    predict,
    restore,
    save,
    table,
)
from tests.support.oracle import Label, Prediction


@pytest.mark.parametrize("seeds", [range(start, start + 20) for start in range(0, 120, 20)])
def test_a_restart_changes_nothing(seeds):
    for seed in seeds:
        rng = random.Random(seed)
        spec = make_spec(wait_ms=2 * MINUTE, missing_is_negative=seed % 2 == 0, label_weights=True)
        steady, checkpointer, items = (
            Monitor(spec, JoinState(T0)),
            CheckpointedState(Monitor(spec, JoinState(T0)), Header()),
            {},
        )
        for minute in range(0, 24, 4):
            batches = [_batch(rng, T0 + minute * MINUTE) for _ in range(6)]
            for monitor in (steady, checkpointer.monitor):
                for add, events, arrivals in batches:
                    add(monitor, events, arrivals)
                monitor.apply(Batch(watermark_ms=T0 + (minute + 2) * MINUTE))
            save(checkpointer, items)
            checkpointer = restore(items)
            assert picture(checkpointer.monitor) == picture(steady), seed


def _batch(rng, start_ms):
    """Partitions are read at different speeds, so arrivals come in no order."""
    keys = rng.choices(range(12), k=20)
    arrivals = [start_ms + rng.randrange(8) * MINUTE for _ in keys]
    times = [(ms // (4 * MINUTE) - rng.randrange(2)) * 4 * MINUTE for ms in arrivals]
    if rng.random() < 0.3:
        events = [Prediction(*own, rng.choice([0.1, 0.9])) for own in zip(keys, times, strict=True)]
        return predict, events, arrivals
    events = [
        Label(key, time, rng.choice([0, 1, 1, None]), rng.choice([0, 0, 1]), rng.choice([1.0, 2.0]))
        for key, time in zip(keys, times, strict=True)
    ]
    return label, events, arrivals


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_labels_with_one_time_the_later_to_reach_kafka_stands(order):
    """They are too far apart to meet each other, and both meet the prediction."""
    monitor = Monitor(make_spec(), JoinState(T0))
    for value, minute in [(0, 1), (1, 19)][::order]:
        label(monitor, [Label(1, T0, value)], T0 + minute * MINUTE)
    predict(monitor, [Prediction(1, T0, 0.9)], T0 + 10 * MINUTE)
    label(monitor, [Label(1, T0 - 1, 0)], T0 + 10 * MINUTE)
    assert cells(table(monitor, "live").total)[0] == [1, 0, 0, 0]
