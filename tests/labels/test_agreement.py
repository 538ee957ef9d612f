"""The daemon's monitor, shards and replay learn the same, and a restart forgets nothing."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from prmonitor.alerting.health.labels import label_alerts
from prmonitor.alerting.parts import MonitorEvaluator
from prmonitor.cluster.shuffle.batches import BatchOrigin
from prmonitor.config.load import config_from
from prmonitor.errors import InputError
from prmonitor.replay import replay
from prmonitor.replay.reference import read_reference
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.records import Header
from tests.cluster.test_sums import Paper
from tests.support.faults import END, FAULT, MENDED, faulty, traffic
from tests.support.feeds import DAY, HOUR, MINUTE, MONDAY, Cases, Run
from tests.support.histories import replayed
from tests.support.monitors import T0
from tests.support.scenes import make_config

BOUND = {"name": "main", "precision": {"min": 0.8}}
SLOW = {
    "labels": {"wait": "6d", "missing": "negative"},
    "windows": ["1d"],
    "bounds": [BOUND],
    "thresholds": [0.5],
}


def slow_collapse():
    cases = Cases.draw(14 * DAY, 40_000)
    cases.score[cases.between(9 * DAY, 9 * DAY + 6 * HOUR)] = 0.9
    labels = cases.labels(cases.delayed(DAY))
    config = config_from({"monitors": {"m": SLOW}}, needs_kafka=False).monitors["m"]
    return Run(config, cases.predictions(), labels, step_ms=24 * MINUTE, lag_ms=0)


def restart(run):
    run.monitor.join.buffer.is_rewritten = True  # It goes into an empty store.
    changes = CheckpointedState(run.monitor, Header()).changes()
    run.monitor = CheckpointedState.restore(sorted((k, bytes(v)) for k, v in changes if v)).monitor
    state = json.loads(json.dumps(run.evaluator.state()))
    run.evaluator = MonitorEvaluator(run.config, state, evaluation_ms=run.step_ms)
    return run


def frames(run):
    predictions, labels = run.events
    return (
        pl.DataFrame(
            {"id": predictions.id, "timestamp": predictions.time, "score": predictions.score[:, 0]}
        ),
        pl.DataFrame({"id": labels.id, "timestamp": labels.time, "label": labels.value}),
    )


def on_shards(run, until_ms, paper=None):
    """The same batches, with the time at which a paper cluster starts."""
    paper, shift_ms = paper or Paper(run.config), T0 - MONDAY
    for number, batch in enumerate(run.batches(until_ms)):
        if batch.watermark_ms + shift_ms <= paper.single.counts.watermark_ms:
            continue
        for parts in (batch.predictions, batch.labels):
            parts[:] = [
                replace(e, time=e.time + shift_ms, arrival=e.arrival + shift_ms) for e in parts
            ]
        batch.watermark_ms += shift_ms
        paper.single.apply(batch)
        paper.writers[0].add(batch)
        for shard, value in paper.writers[0].flush(BatchOrigin(tuple(paper.numbers), 1)):
            paper.shuffle[shard].append(value)
        if number % 50 == 0:
            paper.commit()
    paper.commit()
    paper.add_up()
    return paper


def test_replay_and_a_restarted_monitor_page_as_one_that_runs_through():
    whole = slow_collapse().until(13 * DAY)
    restarted = restart(restart(slow_collapse().until(8 * DAY + HOUR)).until(10 * DAY)).until(
        13 * DAY
    )
    (fired_ms,), (resolved_ms,) = whole.fired("PrecisionLow"), whole.resolved("PrecisionLow")
    assert fired_ms < 10 * DAY and resolved_ms < 12 * DAY
    assert [*restarted.episodes] == [*whole.episodes]
    assert restarted.resolved("PrecisionLow") == [resolved_ms]
    figures = (run.window("projected").total.interval("precision") for run in (whole, restarted))
    np.testing.assert_array_equal(*(list(own.values()) for own in figures))
    (alert,) = replay({"monitors": {"m": SLOW}}, *frames(whole)).to_dict()["monitors"]["m"][
        "alerts"
    ]
    times = [
        np.datetime64(alert[key][:-1], "ms").astype(int) for key in ("fired_at", "resolved_at")
    ]
    assert times == [MONDAY + fired_ms, MONDAY + resolved_ms]


def test_shards_add_up_to_the_same_maturity():
    run = slow_collapse()
    run.step_ms = 3 * HOUR
    paper = on_shards(run, 10 * DAY)
    total, single = (own.counts.maturity(0) for own in (paper.total, paper.single))
    assert total.is_complete and np.array_equal(total.shares, single.shares)
    one_day = total.blend(np.array(DAY)) @ total.shares[:, 0, 2]
    assert one_day == pytest.approx(1 - np.exp(-1), abs=0.02)


@pytest.mark.parametrize("fault", ["repeat", "partitions", "rejected", "late", "vanished"])
def test_shards_find_the_fault_that_one_monitor_does(fault):
    run = faulty(traffic(), fault)
    paper = on_shards(run, FAULT + 2 * MINUTE)
    total, single = paper.total.counters, paper.single.counters()
    alerts = [label_alerts(run.config, own, None, False) for own in (total, single)]
    assert alerts[0].keys() == alerts[1].keys() != set()
    paper = on_shards(run, FAULT + 5 * MINUTE, paper)
    total, single = paper.total.counters, paper.single.counters()
    causes = [{f.cause for f in own.feeds["labels"].faults} - {"fewer"} for own in (total, single)]
    assert causes[0] == causes[1] and bool(causes[0]) == (fault != "vanished")
    assert total.feeds["labels"].stopped == single.feeds["labels"].stopped
    assumed = [own.fates["assumed_negative"] for own in (total, single)]
    assert assumed[0] == pytest.approx(assumed[1], rel=0.01)


def test_a_fault_and_what_it_cost_survive_a_restart():
    whole, run = (faulty(traffic(), "rejected") for _ in range(2))
    restart(restart(run.until(FAULT + 3 * MINUTE)).until(MENDED + MINUTE)).until(END)
    assert [*run.episodes] == [*whole.until(END).episodes]
    assert run.monitor.counters() == whole.monitor.counters()


def test_replay_leaves_unlabelled_what_the_daemon_does():
    run = faulty(traffic(), "ids").until(END + 10 * MINUTE)
    settings = {"labels": {"wait": "20s", "missing": "negative"}, "thresholds": [0.5]}
    found = replay({"monitors": {"m": settings}}, *frames(run)).to_dict()["monitors"]["m"]
    # The daemon has settled a second or two by the time that it can tell.
    unlabelled = run.monitor.counters().fates["unlabelled"]
    assert 10_000 < unlabelled <= found["predictions"]["unlabelled"] < unlabelled + 60


@pytest.mark.parametrize("missing", ["negative", "unknown"])
def test_a_canary_with_its_own_where_may_share_the_labels_in_replay(missing):
    cases = Cases.draw(20 * MINUTE, 60_000)
    is_canary, config = cases.some(0.05), make_config(wait="20s", missing=missing)
    labels = cases.labels(cases.time + 1000, cases.truth | (missing == "unknown"))
    predictions, labels = frames(Run(config, cases.predictions(), labels, step_ms=MINUTE))
    predictions = predictions.with_columns(model=np.where(is_canary, "canary", "main"))
    found = replayed(
        predictions, labels, wait="20s", missing=missing, windows=["10m"],
        predictions={"where": {"model": "canary"}}, bounds=[BOUND],
    )  # fmt: skip
    assert (found["alerts"], found["predictions"].get("unlabelled", 0)) == ([], 0)
    (row,) = found["thresholds"]
    assert {metric: row[metric] for metric in ("precision", "recall")} == cases.ratios(is_canary)


def test_reference_files_give_a_projection_from_the_first_day(tmp_path):
    files = {name: tmp_path / f"{name}.parquet" for name in ("predictions", "labels")}
    for path, frame in zip(files.values(), frames(slow_collapse()), strict=True):
        frame.write_parquet(path)
    settings = SLOW | {"reference": {name: str(path) for name, path in files.items()}}
    config = config_from({"monitors": {"m": settings}}, needs_kafka=False).monitors["m"]
    cases = Cases.draw(DAY, 20_000, seed=1, precision=0.6)
    events = cases.predictions(), cases.labels(cases.delayed(DAY))
    run = Run(config, *events, step_ms=HOUR, reference=read_reference(config)).until(DAY)
    assert run.window("projected").total.ratios["precision"] == pytest.approx(0.6, abs=0.04)


def test_unobservable_cases_are_in_no_cell_unless_they_get_a_label():
    rows = [(0.9, "decline", None)] * 5 + [
        (0.9, "decline", 1),
        (0.9, "review", 1),
        (0.9, "review", None),
    ]
    rows += [(0.1, "allow", None), (0.1, "allow", 1)]
    frame = pl.DataFrame(rows, ["score", "action", "label"], orient="row")
    labels = {"wait": "1h", "missing": "negative", "unobservable": {"action": "decline"}}
    found = replay({"monitors": {"m": {"labels": labels, "thresholds": [0.5]}}}, frame).to_dict()[
        "monitors"
    ]["m"]
    (row,) = found["thresholds"]
    assert [row[cell] for cell in ("tp", "fp", "fn", "tn")] == [2, 1, 1, 1]
    assert (row["precision"], found["predictions"]["unlabelled"]) == (2 / 3, 5)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"missing": "unknown", "unobservable": {"a": 1}}, "only with missing: negative"),
        ({"missing": "negative", "sources": [{"wait": "2h"}]}, "expected at most 1h"),
    ],
)
def test_settings_that_could_not_work_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        config_from({"monitors": {"m": {"labels": {"wait": "1h"} | labels}}}, needs_kafka=False)
