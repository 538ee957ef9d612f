"""Monitors on the same topics hold each label once, and each counts as it would alone."""

import random
from dataclasses import replace

import pytest

from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.pools import PREFIX, Pools
from prmonitor.state.records import Header
from tests.monitor.test_join_properties import messy_events
from tests.support.monitors import (
    DAY,
    MINUTE,
    T0,
    feed,
    label,
    make_spec,
    outcomes,
    picture,
    predict,
    traffic,
    with_variants,
)
from tests.support.oracle import Label, Prediction


class Group:
    """Monitors with a pool and a store, and for each a twin that has neither."""

    def __init__(self, specs):
        self.states, self.alone, self.store, self.pools = {}, {}, {}, Pools(self.items)
        self.pool_of = {}
        for name, spec in specs.items():
            self.add(name, spec)

    def add(self, name, spec):
        self.states[name] = CheckpointedState(Monitor(spec, JoinState(T0)), Header())
        self.store.pop(name, None)
        self.alone[name] = Monitor(spec, JoinState(T0))
        self.arrange()

    def arrange(self):
        named = {n: (own.join, PREFIX + self.pool_of.get(n, "")) for n, own in self.states.items()}
        self.pools.arrange(named, [n for n in self.store if self.store[n]])

    def items(self, name):
        return sorted(self.store.get(name, {}).items())

    def restart(self, names=None):
        own = [(n, *change) for n, state in self.states.items() for change in state.changes()]
        for name, key, value in (*own, *self.pools.changes()):
            items = self.store.setdefault(name, {})
            items.pop(key, None)
            items |= {} if value is None else {key: bytes(value)}
        self.states = {n: CheckpointedState.restore(self.items(n)) for n in names or self.states}
        self.pools = Pools(self.items)
        self.arrange()

    def both(self, name):
        return self.states[name].monitor, self.alone[name]

    def held(self):
        return sum(state.monitor.counters().held for state in self.states.values())

    def assert_as_alone(self, name):
        (ours, tables), (theirs, expected) = map(picture, self.both(name))
        assert tables == expected
        aside = {"held": 0, "held_bytes": 0, "orphan_labels": 0}
        assert replace(ours, **aside) == replace(theirs, **aside)


@pytest.mark.parametrize("seed", range(9))
def test_in_any_order_and_through_restarts_each_counts_as_alone(seed):
    rng = random.Random(seed)
    predictions, labels = messy_events(rng, 300, weighted=seed % 3 == 1)
    base = {"label_weights": seed % 3 == 1}
    if seed % 3 == 2:
        base = {"classes": ("x", "y"), "thresholds": ((0.5,),) * 2, "multilabel": True}
        predictions = [p._replace(score=(p.score, -p.score)) for p in predictions]
        labels = [
            own._replace(value=frozenset([own.value]), adds=rng.random() < 0.8)
            if own.value is not None
            else own
            for own in labels
        ]
    specs = {"a": {}, "b": {"missing_is_negative": True}, "c": {"segments": ("x", "y", "region")}}
    group = Group({name: make_spec(**base, **own) for name, own in specs.items()})
    events = predictions + labels
    rng.shuffle(events)
    unread = dict.fromkeys(specs, events)
    while names := [name for name in unread if unread[name]]:
        name, size = rng.choice(names), rng.choice([1, 30, 200])
        batch, unread[name] = unread[name][:size], unread[name][size:]
        kept = [e for e in batch if isinstance(e, Prediction) and name in (e.segment, "c")]
        for monitor in group.both(name):
            label(monitor, [e for e in batch if isinstance(e, Label)], T0)
            predict(monitor, kept, T0)
        if rng.random() < 0.1:
            group.restart()
    for name in specs:
        for monitor in group.both(name):
            monitor.apply(Batch(watermark_ms=T0 + 11 * MINUTE))
        assert picture(group.both(name)[0])[1] == picture(group.alone[name])[1]
        assert sum(outcomes(group.both(name)[0], "labels").values()) == len(labels)
    assert group.held() == 0


def test_a_label_is_held_once_and_is_no_orphan_if_anyone_has_its_prediction():
    group = Group(dict.fromkeys(map(str, range(70)), make_spec(segments=())))
    labels = [Label(i, T0, 1) for i in range(770)]
    for name in group.states:
        monitor = group.states[name].monitor
        steps = [
            (predict, [Prediction(i, T0, 0.9) for i in range(int(name), 700, 70)]),
            (label, labels),
        ]
        for add, events in steps[:: 1 if int(name) % 2 else -1]:
            add(monitor, events)
    assert group.held() == 700 + 770
    for state in group.states.values():
        state.monitor.apply(Batch(watermark_ms=T0 + 11 * MINUTE))
    counters = [state.monitor.counters() for state in group.states.values()]
    assert {(own.matched_labels, own.orphan_labels, own.held) for own in counters} == {(10, 70, 0)}


def test_monitors_come_and_go_and_disturb_no_other():
    predictions, labels = traffic(1, T0, T0 + 40 * MINUTE, 2000, 5 * MINUTE, labelled=1)
    labels = [
        own._replace(time=own.time - 2 * MINUTE) for own in labels if own.time > T0 + 2 * MINUTE
    ]
    events = {name: [p for p in predictions if p.segment == name] for name in "abc"}
    events["c"] = with_variants(1, events["c"])
    group = Group({"a": make_spec(), "b": make_spec(missing_is_negative=True)})

    def run(minutes):
        for minute in minutes:
            for name in group.states:
                for monitor in group.both(name):
                    feed(monitor, events[name], labels, T0 + minute * MINUTE, MINUTE)
        for name in group.states:
            group.assert_as_alone(name)

    run(range(1, 15))
    group.add("c", make_spec(max_variants=3, decisions=()))
    run(range(15, 20))
    group.restart(["b", "c"])
    run([21])
    group.restart(["a", "b", "c"])
    run([22])
    group.add("b", make_spec())  # As a reset does.
    run([23, 24])
    group.pool_of["a"] = "for another wait"
    group.restart()
    run([25, 26])
    for monitor in group.both("c"):
        monitor.shed()
    run([27, 28])
    group.restart(["a", "b"])
    run(range(29, 60, 5))
    group.restart()
    group.restart()
    assert {name for name in group.store if group.store[name]} == {"a", "b", "c"}


def test_waiting_labels_come_back_from_the_future():
    group = Group(dict.fromkeys("ab", make_spec(wait_ms=DAY)))
    for name in "ab":
        for monitor in group.both(name):
            monitor.apply(Batch(watermark_ms=T0 + 300 * DAY))
            label(monitor, [Label(1, T0 + 300 * DAY, 1)])
            monitor.apply(Batch(rewind_ms=T0))
    for name in "ab":
        for monitor in group.both(name):
            monitor.apply(Batch(watermark_ms=T0 + MINUTE))
            label(monitor, [Label(2, T0 + MINUTE, 1), Label(3, T0 + MINUTE, 1)])
            predict(monitor, [Prediction(2, T0 + MINUTE, 0.9)])
        group.assert_as_alone(name)
        assert group.both(name)[0].counters().matched_labels == 1
