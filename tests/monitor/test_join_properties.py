import random
from collections import defaultdict

import pytest

from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.records import Header
from tests.support import oracle
from tests.support.monitors import (
    BY_TIME,
    HOUR,
    MINUTE,
    T0,
    assert_counts,
    assert_variants,
    feed,
    label,
    make_spec,
    outcomes,
    predict,
    restore,
    save,
    table,
    traffic,
    with_variants,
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


def read_shuffled(rng, monitor, events, restarts=0.0):
    """Return the monitor, and the labels in the order of reading.

    After this share of the batches, it is restored from a checkpoint.
    """
    rng.shuffle(events)
    read, state, items = [], CheckpointedState(monitor, Header()), {}
    while events:
        size = rng.choice([1, 7, 500])
        batch, events = events[:size], events[size:]
        own = [e for e in batch if isinstance(e, Label)]
        read += own
        label(monitor, own, T0)
        predict(monitor, [e for e in batch if isinstance(e, Prediction)], T0)
        if restarts:
            save(state, items)
            state = restore(items) if rng.random() < restarts else state
            monitor = state.monitor
    return monitor, read


@pytest.mark.parametrize("seed", range(60))
def test_any_order_and_batching_gives_the_oracles_counts(seed):
    rng = random.Random(seed)
    negative, weighted = seed % 2 == 1, seed % 3 == 0
    predictions, labels = messy_events(rng, rng.choice([3, 60, 900]), weighted)
    spec = make_spec(
        missing_is_negative=negative, prediction_weights=weighted, label_weights=weighted
    )
    monitor, read = read_shuffled(rng, Monitor(spec, JoinState(T0)), predictions + labels)
    pairs = oracle.standing(predictions, read, WAIT)

    assert_counts(monitor, "live", pairs)
    assert_counts(monitor, "settled", [])
    monitor.apply(Batch(watermark_ms=T0 + WAIT + 1))
    assert_counts(monitor, "live", pairs, assume=negative)
    assert_counts(monitor, "settled", pairs, assume=negative)

    counters = monitor.counters()
    assert sum(outcomes(monitor, "predictions").values()) == len(predictions)
    assert sum(outcomes(monitor, "labels").values()) == len(labels)
    assert (
        counters.events["predictions", "accepted", ""] == sum(counters.fates.values()) == len(pairs)
    )
    assert counters.fates["labelled"] == sum(found is not None for _, found in pairs)
    assert (counters.held, counters.fates["pending"]) == (0, 0)


@pytest.mark.parametrize("seed", range(12))
def test_in_any_order_each_variant_counts_as_if_it_were_alone(seed):
    rng = random.Random(seed)
    negative, weighted = seed % 2 == 1, seed % 3 == 0
    once, labels = messy_events(rng, rng.choice([60, 400]), weighted)
    delays = {"a": 0, "b": 7, "c": 3 * MINUTE + 3}
    predictions = [
        p._replace(
            variant=name,
            time=p.time - 3 * MINUTE - 3 + delay,
            score=rng.choice([p.score, rng.random()]),
            decision=[True, False, None][(p.id + delay) % 3],
        )
        for p in once
        for name, delay in delays.items()
        if rng.random() < 0.7
    ]
    weights = {"prediction_weights": weighted, "label_weights": weighted}
    spec = make_spec(missing_is_negative=negative, max_variants=3, decisions=(), **weights)
    monitor = Monitor(spec, JoinState(T0))
    monitor, read = read_shuffled(rng, monitor, predictions + labels, restarts=0.5 * (seed >= 9))
    variants = oracle.by_variant(predictions, read, WAIT)

    assert_variants(monitor, "live", variants)
    monitor.apply(Batch(watermark_ms=T0 + WAIT + 1))
    for view in ("live", "settled"):
        assert_variants(monitor, view, variants, assume=negative)
    counters, pairs = monitor.counters(), [pair for own in variants.values() for pair in own]
    assert sum(outcomes(monitor, "labels").values()) == len(labels)
    assert counters.events["predictions", "accepted", ""] == len(pairs)
    assert counters.fates["labelled"] == sum(found is not None for _, found in pairs)
    assert (counters.held, counters.fates["pending"]) == (0, 0)


@pytest.mark.parametrize("seed", range(8))
def test_in_any_order_tags_give_the_oracles_counts(seed):
    rng = random.Random(seed)
    classes = tuple(f"c{i}" for i in range(70 if seed == 0 else 3))
    used = [0, 1, len(classes) - 1]
    predictions, labels = messy_events(rng, 200, weighted=False)
    predictions = [
        p._replace(score=tuple(rng.random() for _ in classes), variant=variant)
        for p in predictions
        for variant in ([""], ["a", "b"])[seed % 2]
    ]
    labels = [
        own._replace(value=frozenset(rng.sample(used, rng.randrange(3))), adds=rng.random() < 0.7)
        if own.value is not None
        else own
        for own in labels
    ]
    thresholds = ((0.5,),) * len(classes)
    spec = make_spec(
        classes=classes, thresholds=thresholds, multilabel=True, max_variants=seed % 2 * 2
    )
    monitor = Monitor(spec, JoinState(T0))
    monitor, read = read_shuffled(rng, monitor, predictions + labels, restarts=0.5 * (seed >= 6))
    firsts = [p._replace(score=p.score[0], decision=p.score) for p in predictions]
    for variant, pairs in oracle.by_variant(firsts, read, WAIT).items():
        for tag in used:
            own = [
                (p._replace(score=p.decision[tag]), told and told._replace(value=tag in told.value))
                for p, told in pairs
            ]
            found = table(monitor, "live", variant=variant, target=classes[tag])
            assert_counts(monitor, "live", own, found=found)


@pytest.mark.parametrize("step", [MINUTE // 4, 5 * HOUR])
def test_variants_catch_up_as_they_read_live_even_when_ids_are_reused(step):
    predictions, labels, variants = [], [], defaultdict(list)
    for start in range(T0, T0 + 3 * HOUR, 45 * MINUTE):
        own, answers = traffic(1, start, start + 10 * MINUTE, 300, 14 * MINUTE)
        own = with_variants(start, own)
        predictions, labels = predictions + own, labels + answers
        for name, pairs in oracle.by_variant(own, answers, WAIT).items():
            variants[name] += pairs
    monitor = Monitor(make_spec(max_variants=3, decisions=()), JoinState(T0))
    feed(monitor, predictions, labels, T0 + 170 * MINUTE, step)
    for view in ("live", "settled"):
        assert_variants(monitor, view, variants)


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
        pairs += oracle.standing(own, sorted(answers, key=BY_TIME), WAIT)
    end = T0 + 160 * MINUTE + WAIT
    monitor = Monitor(make_spec(), JoinState(T0 - 5 * MINUTE))
    feed(monitor, sorted(predictions, key=BY_TIME), sorted(labels, key=BY_TIME), end, step)
    assert_counts(monitor, "live", pairs)
    assert_counts(monitor, "settled", pairs)
    assert monitor.counters().fates["labelled"] == sum(found is not None for _, found in pairs)
