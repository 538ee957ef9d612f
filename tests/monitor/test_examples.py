"""Examples are real errors, under the ids that were written, and the heaviest of them."""

import random

import pytest

from prmonitor.aggregate.history.buckets import Span
from prmonitor.aggregate.history.past import Past
from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.verdict import Verdict
from prmonitor.export.examples import of_period
from prmonitor.export.report import MonitorReport
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.records import Header
from tests.support import oracle
from tests.support.examples import config_with, decoded, errors_of, weighted_traffic
from tests.support.monitors import DAY, HOUR, MINUTE, T0, between, restore, save
from tests.support.oracle import Label, Prediction


def shown(monitor, config, period=Span(0, T0 + DAY), *where):  # noqa: B008
    report = MonitorReport("m", config, monitor.snapshot(), Verdict(), past=Past.of(monitor.counts))
    found = {"false_positive": [], "false_negative": []}
    for example in of_period(report, period, "", *where):
        found[example["kind"]].append(example["id"])
    return found


def started(config):
    return Monitor(monitor_spec(config), JoinState(T0))


@pytest.mark.parametrize("seed", range(3))
def test_any_period_has_its_heaviest_errors_through_restarts(seed):
    rng, config = random.Random(seed), config_with(weight=True, examples=5)
    predictions, labels = weighted_traffic(seed, 6000, 30 * MINUTE)
    state, items = CheckpointedState(started(config), Header()), {}
    step_ms = (20_000, MINUTE, 15 * MINUTE)[seed]
    for start in range(T0, T0 + 45 * MINUTE, step_ms):
        due = (between(events, start, start + step_ms) for events in (predictions, labels))
        state.monitor.apply(decoded(config, *due, watermark_ms=start + step_ms))
        save(state, items)
        state = restore(items) if rng.random() < 0.1 else state
    pairs = oracle.standing(predictions, labels, 5 * MINUTE)
    for first, last, value in ((0, 30, ""), (4, 5, ""), (10, 17, "b")):
        period = Span(T0 + first * MINUTE, T0 + last * MINUTE)
        own = [p for p in pairs if period[0] <= p[0].time < period[1] and value in p[0].segment]
        found = shown(state.monitor, config, period, value and "region", value)
        assert found == {kind: ids[:5] for kind, ids in errors_of(own).items()}
    state.monitor.apply(Batch(watermark_ms=T0 + 40 * DAY))
    save(state, items)
    assert sum(key.startswith("examples/") for key in items) == 1
    assert shown(state.monitor, config) == {k: ids[:5] for k, ids in errors_of(pairs).items()}


def test_a_correction_removes_one_and_other_changes_do_not():
    monitor = started(config := config_with())
    monitor.apply(decoded(config, [], [Label(1, T0, 1)]))
    monitor.apply(decoded(config, [Prediction(i, T0, i / 4) for i in range(4)], []))
    monitor.apply(decoded(config, [], [Label(0, T0, 1), Label(2, T0, 0), Label(3, T0, 1)]))
    before = shown(monitor, config)
    assert sorted(before["false_negative"]) == ["Ü-0", "Ü-1"] and before["false_positive"] == [
        "Ü-2"
    ]
    monitor.reconfigure(monitor_spec(config := config_with(windows=["2h"], examples=7)))
    assert shown(monitor, config) == before
    monitor.apply(
        decoded(config, [], [Label(0, T0 + 1, 0), Label(2, T0 + 1, 1), Label(3, T0 + 1, 0)])
    )
    assert shown(monitor, config) == {"false_negative": ["Ü-1"], "false_positive": ["Ü-3"]}


@pytest.mark.parametrize("seed", range(3))
def test_no_example_is_ever_wrong_however_labels_change(seed):
    rng, bounds = (
        random.Random(seed),
        [{"threshold": t, "recall": {"min": 0.5}} for t in (0.3, 0.6)],
    )
    config = config_with(examples=2, bounds=[*bounds, bounds[0] | {"per": "region"}])
    state, items, labels = CheckpointedState(started(config), Header()), {}, []
    predictions = [Prediction(i, T0 + i * 1000, rng.random(), f"r{i // 8}") for i in range(120)]
    for step in range(40):
        new = [
            Label(rng.randrange(3 * step + 3), T0 + 120_000 + step, rng.randrange(2))
            for _ in range(30)
        ]
        state.monitor.apply(decoded(config, predictions[3 * step : 3 * step + 3], new))
        labels += new
        if rng.random() < 0.3:
            save(state, items)
            state = restore(items) if rng.random() < 0.3 else state
            truth = {f"Ü-{label.id}": label.value for label in labels}
            found = shown(state.monitor, config)
            assert {truth[text] for text in found["false_negative"]} <= {1}
            assert {truth[text] for text in found["false_positive"]} <= {0}
    assert found["false_negative"] and found["false_positive"]


def test_assumed_negatives_keep_their_ids_through_a_restart():
    state = CheckpointedState(started(config := config_with(missing="negative")), Header())
    predictions = [Prediction(i, T0 + i, 0.9 if i % 2 else 0.1) for i in range(20_000)]
    state.monitor.apply(decoded(config, predictions, []))
    save(state, items := {})
    held = [value for key, value in items.items() if key.startswith("examples/")]
    assert 0 < sum(map(len, held)) < len(predictions)
    monitor = restore(items).monitor
    for minute in range(1, 8):
        labels = [Label(i, T0 + minute * MINUTE, 1) for i in range(1, 20_000, 4)]
        assert minute > 5 or shown(monitor, config)["false_positive"] == []
        monitor.apply(
            decoded(config, [], labels[minute - 1 :: 4], watermark_ms=T0 + minute * MINUTE)
        )
    found = shown(monitor, config)["false_positive"]
    assert len(found) == 20 and all(int(text[2:]) % 4 == 3 for text in found)


def test_ids_wait_for_the_watermark_in_catch_up():
    monitor = started(config := config_with())
    monitor.apply(decoded(config, [Prediction(1, T0 + HOUR, 0.1)], [Label(1, T0 + HOUR, 1)]))
    monitor.apply(Batch(watermark_ms=T0 + MINUTE))
    monitor.apply(Batch(watermark_ms=T0 + HOUR))
    assert shown(monitor, config)["false_negative"] == ["Ü-1"]


def test_ids_outlast_their_batches_until_the_examples_are_read():
    config = config_with(weight=True, examples=5)
    predictions, labels = weighted_traffic(7, 3000, 8 * MINUTE)
    monitor = started(config)
    for start in range(T0, T0 + 12 * MINUTE, 10_000):
        due = (between(events, start, start + 10_000) for events in (predictions, labels))
        monitor.apply(decoded(config, *due, watermark_ms=start + 10_000))
    pairs = oracle.standing(predictions, labels, 5 * MINUTE)
    assert shown(monitor, config) == {kind: ids[:5] for kind, ids in errors_of(pairs).items()}


def test_with_no_examples_no_id_is_kept():
    state = CheckpointedState(started(config := config_with()), Header())
    state.monitor.apply(decoded(config, [Prediction(1, T0, 0.1)], [Label(1, T0, 1)]))
    save(state, items := {})
    assert any(key.startswith("examples/") for key in items)
    state.monitor.reconfigure(monitor_spec(config := config_with(examples=0)))
    state.monitor.apply(decoded(config, [Prediction(2, T0, 0.1)], [Label(2, T0, 1)]))
    save(state, items)
    assert not any(key.startswith("examples/") for key in items)
    assert shown(state.monitor, config) == {"false_positive": [], "false_negative": []}
