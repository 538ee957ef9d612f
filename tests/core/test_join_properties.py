import random

import pytest

from prmonitor.core.monitor import Monitor
from tests.support import oracle
from tests.support.monitors import (
    HOUR,
    MINUTE,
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


def messy_events(rng, ids, weighted):
    def weight():
        return rng.choice([0.5, 1.0, 4.0]) if weighted else 1.0

    predictions, labels = [], []
    for key in range(ids):
        time, own = T0 - rng.randrange(40 * MINUTE), (rng.choice("abc"), weight())
        for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
            score = rng.choice([0.29, 0.5, 0.7, 0.0, -0.0, -3.0, 1e9, rng.random(), rng.random()])
            predictions.append(
                Prediction(key, time + rng.choice([0, 0, 1, 5 * MINUTE]), score, *own)
            )
        for _ in range(rng.choice([0, 1, 1, 2, 3, 6])):
            delay = rng.choice([-MINUTE, 0, WAIT, WAIT + 1, rng.randrange(2 * WAIT)])
            value = rng.choice([0, 0, 1, 1, None])
            labels.append(Label(key, min(time + delay, T0), value, rng.choice([0, 0, 1]), weight()))
    predictions = [p._replace(time=min(p.time, T0)) for p in predictions]
    return predictions, labels


def assert_matches(monitor, view, pairs, assume):
    found = table(monitor, view)
    pairs = oracle.in_window(pairs, monitor.counts.end_ms(view), HOUR)
    assert cells(found.total) == [oracle.confusion(pairs, t, assume) for t in found.thresholds]
    values, counts = found.segments["region"]
    for value, own in zip(values, cells(counts), strict=True):
        subset = [pair for pair in pairs if pair[0].segment == value]
        assert own == [oracle.confusion(subset, t, assume) for t in found.thresholds]
    assert set(values) >= {p.segment for p, _ in pairs}


@pytest.mark.parametrize("seed", range(60))
def test_any_order_and_batching_gives_the_oracles_counts(seed):
    rng = random.Random(seed)
    negative, weighted = seed % 2 == 1, seed % 3 == 0
    predictions, labels = messy_events(rng, rng.choice([3, 60, 900]), weighted)
    spec = make_spec(
        missing_is_negative=negative, prediction_weights=weighted, label_weights=weighted
    )
    monitor = Monitor(spec, T0)
    events = predictions + labels
    rng.shuffle(events)
    read = []
    while events:
        size = rng.choice([1, 7, 500])
        batch, events = events[:size], events[size:]
        own = [e for e in batch if isinstance(e, Label)]
        read += own
        label(monitor, own, T0)
        predict(monitor, [e for e in batch if isinstance(e, Prediction)], T0)
    pairs = oracle.standing(predictions, read, WAIT)

    assert_matches(monitor, "live", pairs, assume=False)
    assert_matches(monitor, "settled", [], assume=False)
    monitor.advance(T0 + WAIT + 1)
    assert_matches(monitor, "live", pairs, negative)
    assert_matches(monitor, "settled", pairs, negative)

    ledger = monitor.ledger()
    assert sum(outcomes(monitor, "predictions").values()) == len(predictions)
    assert sum(outcomes(monitor, "labels").values()) == len(labels)
    assert ledger.events["predictions", "accepted", ""] == sum(ledger.fates.values()) == len(pairs)
    assert ledger.fates["labelled"] == sum(found is not None for _, found in pairs)
    assert (ledger.held, ledger.fates["pending"]) == (0, 0)


@pytest.mark.parametrize("step", [MINUTE // 4, 7 * MINUTE, 5 * HOUR])
@pytest.mark.parametrize("seed", range(3))
def test_catching_up_counts_like_reading_live_even_when_ids_are_reused(seed, step):
    rng = random.Random(seed)
    predictions, labels, pairs = [], [], []
    for start in range(T0, T0 + 3 * HOUR, 45 * MINUTE):
        own = [
            Prediction(key, start + rng.randrange(10 * MINUTE), rng.random(), rng.choice("ab"))
            for key in range(400)
        ]
        answers = [
            Label(p.id, p.time + rng.randrange(-5 * MINUTE, 14 * MINUTE), rng.randrange(2))
            for p in rng.choices(own, k=500)
        ]
        predictions += own
        labels += answers
        pairs += oracle.standing(own, sorted(answers, key=lambda e: e.time), WAIT)
    end = T0 + 160 * MINUTE + WAIT
    monitor = Monitor(make_spec(), T0 - 5 * MINUTE)
    while monitor.clock_ms < end:
        now = min(monitor.clock_ms + step, end)
        for add, events in ((predict, predictions), (label, labels)):
            due = [e for e in events if monitor.clock_ms <= e.time < now]
            add(monitor, sorted(due, key=lambda e: e.time))
        monitor.advance(now)
    assert_matches(monitor, "live", pairs, assume=False)
    assert_matches(monitor, "settled", pairs, assume=False)
    assert monitor.ledger().fates["labelled"] == sum(found is not None for _, found in pairs)
