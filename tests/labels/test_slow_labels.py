"""Labels that take ten days on average, with a wait of sixty."""

from dataclasses import replace

import numpy as np
import pytest

from prmonitor.aggregate.history.buckets import Span
from prmonitor.aggregate.history.past import Past
from prmonitor.alerting.plan import monitor_spec
from prmonitor.export import periods
from tests.support.feeds import DAY, HOUR, MONDAY, Cases, Run, in_office_hours
from tests.support.scenes import make_config
from tests.support.slow import add_errors, hits_first, projection_errors, slow_run

BOX = {"precision": {"min": 0.8}, "recall": {"min": 0.7}}


@pytest.mark.parametrize("weekends", [False, True])
def test_the_projection_of_a_young_cohort_is_unbiased_and_its_interval_holds(weekends):
    cases = Cases.draw(180 * DAY, 720_000, precision=0.8)
    for metric, (errors, held, _) in projection_errors(cases, weekends, range(68, 180)).items():
        assert len(errors) == 112, "None is withheld."
        assert abs(np.mean(errors)) < 0.01, metric
        assert np.mean(held) >= 0.9, metric


def test_a_period_with_too_few_labels_to_project_without_bias_is_withheld():
    cases = Cases.draw(150 * DAY, 60_000, precision=0.95)
    run = slow_run(cases, False, window="60d", step_ms=2 * DAY)
    shown, hidden = [], []
    for day in range(70, 150, 2):
        projected = run.until(day * DAY, evaluate=False).window("projected")
        assert not projected.total.pair(0)["precision"].reason
        table = projected.history()
        for row in range(-16, -1):
            final = cases.ratios(cases.between(*np.array(table.rows[row]) - MONDAY))["precision"]
            errors = hidden if table.reasons["precision"][row, 0] else shown
            errors.append(table.counts.precision[row, 0] - final)
    assert len(shown) > len(hidden) > 100
    assert np.mean(hidden) < -0.02 and abs(np.mean(shown)) < 0.01


@pytest.mark.parametrize(("metric", "weekends"), [("Recall", False), ("Precision", True)])
def test_each_of_two_collapses_pages_within_three_days_and_ends_before_the_next(metric, weekends):
    cases, days = Cases.draw(115 * DAY, 230_000, seed=1), (72, 92)
    for day in days:
        cases.score[cases.between(day * DAY, (day + 1) * DAY)] = metric == "Precision"
    run = slow_run(cases, weekends, BOX).until(115 * DAY)
    name = f"{metric}Low"
    assert {own for own, at_ms in run.episodes if at_ms > 8 * DAY} == {name}
    for day, fired_ms, resolved_ms in zip(days, run.fired(name), run.resolved(name), strict=True):
        assert day * DAY < fired_ms <= (day + 3) * DAY
        assert resolved_ms < (day + 20) * DAY
    assert "labels may be the cause" not in run.alert(name).description


@pytest.mark.parametrize(("before", "after"), [(10, 2), (2, 10)])
def test_another_wait_for_a_source_leaves_no_stale_projection(before, after):
    def config(days):
        source = {"sources": [{"topic": "chargebacks", "wait": f"{days}d"}]}
        return make_config(wait="10d", missing="negative", labels=source, windows=["1d"])

    cases, shown = Cases.draw(40 * DAY, 400_000), 0
    time = cases.delayed(2 * DAY)
    run = Run(config(before), cases.predictions(), cases.labels(time), step_ms=DAY)
    run.until(24 * DAY, evaluate=False).monitor.reconfigure(monitor_spec(config(after)))
    cases.truth &= time <= cases.time + after * DAY
    for day in range(25, 41):
        if window := run.until(day * DAY, evaluate=False).window("projected"):
            final = cases.ratios(cases.between((day - 1) * DAY, day * DAY))["precision"]
            assert window.total.counts.precision[0] == pytest.approx(final, abs=0.1), day
            shown += 1
    assert shown >= 3


def test_a_busy_weekend_without_any_label_does_not_page():
    cases = Cases.draw(71 * DAY, 71 * 15_000, seed=1)
    run = slow_run(cases, True, {"precision": {"min": 0.8}}, step_ms=3 * DAY)
    run.until(69 * DAY, evaluate=False).step_ms = 6 * HOUR
    assert run.until(71 * DAY).names == []
    assert run.monitor.counts.maturity(0).is_complete


@pytest.mark.parametrize("at_all_hours", [0, 0.2])
def test_a_holiday_after_a_weekend_is_not_blamed_on_the_model(at_all_hours):
    cases = Cases.draw(24 * DAY, 24 * 30_000, precision=0.85)
    due = cases.delayed(2 * DAY)
    time = in_office_hours(cases.rng, due)
    time = np.where(cases.some(at_all_hours), due, time + DAY * (time // DAY == 21))
    config = make_config(BOX, wait="12d", missing="negative", windows=["1d"], history="0s")
    run = Run(config, cases.predictions(), cases.labels(time), step_ms=3 * DAY)
    run.until(21 * DAY, evaluate=False).step_ms = 3 * HOUR
    assert set(run.until(24 * DAY).names) <= {"LabelsStopped", "LabelsMissing"}
    assert run.monitor.counts.maturity(0).is_complete


def test_a_model_on_both_limits_keeps_to_the_budget_of_a_page_a_month():
    cases = Cases.draw(180 * DAY, 180_000, precision=0.8, recall=0.7)
    run = slow_run(cases, True, BOX, step_ms=2 * DAY).until(60 * DAY, evaluate=False)
    run.until(180 * DAY)
    assert run.monitor.counts.maturity(0).is_complete
    assert max(run.names.count(name) for name in ("PrecisionLow", "RecallLow")) <= 4


@pytest.mark.parametrize(
    ("delay_ms", "batch_ms", "prompt", "wait_ms", "window"),
    [
        (7 * DAY, 1, 0, 30 * DAY, "1d"),
        (0, DAY, 0, 30 * HOUR, "1h"),
        (0, 7 * DAY, 0, 14 * DAY, "1d"),
        (0, 7 * DAY, 0.3, 14 * DAY, "1d"),
    ],
    ids=["a fixed delay", "nightly", "weekly", "mostly weekly"],
)
def test_labels_that_come_all_at_once_page_for_a_collapse_only(
    delay_ms, batch_ms, prompt, wait_ms, window
):
    cases, fault_ms = Cases.draw(3 * wait_ms, 90_000), 2 * wait_ms
    cases.score[cases.between(fault_ms)] = 0.9
    time = ((cases.time + delay_ms) // batch_ms + 1) * batch_ms
    labels = cases.labels(np.where(cases.some(prompt), cases.time + HOUR, time))
    config = make_config(
        BOX, wait=f"{wait_ms}ms", missing="negative", windows=[window], history="0s"
    )
    run = Run(config, cases.predictions(), labels, step_ms=wait_ms // 60).until(3 * wait_ms)
    assert set(run.names) == {"PrecisionLow"}
    assert min(run.fired("PrecisionLow")) > fault_ms


@pytest.mark.parametrize("prompt", [0, 0.3])
def test_monthly_batches_do_not_page_as_the_maturity_completes(prompt):
    cases = Cases.draw(56 * DAY, 56_000)
    time = ((cases.time + 12 * DAY) // (30 * DAY) + 1) * 30 * DAY - 12 * DAY
    labels = cases.labels(np.where(cases.some(prompt), cases.time + HOUR, time))
    config = make_config(BOX, wait="45d", missing="negative", windows=["1d"], history="0s")
    run = Run(config, cases.predictions(), labels, step_ms=DAY).until(56 * DAY)
    assert run.monitor.counts.maturity(0).is_complete
    assert run.names == []


def test_the_interval_of_a_window_holds_where_the_rate_of_misses_wanders():
    cases = Cases.draw(80 * DAY, 160_000)
    # Spells of twelve hours, in which few or many of the unflagged cases are positive.
    rates = cases.rng.uniform(0.01, 0.2, 160)[cases.time // (12 * HOUR)]
    cases.truth = np.where(cases.score > 0.5, cases.truth, cases.some(rates))
    labels = cases.labels(cases.time + cases.rng.integers(12 * HOUR, DAY, len(rates)))
    config = make_config(wait="30h", missing="negative", windows=["6d"], history="0s")
    run, found = Run(config, cases.predictions(), labels, step_ms=DAY), ([], [], [])
    for now_ms in range(8 * DAY, 80 * DAY, DAY):
        projected = run.until(now_ms, evaluate=False).window("projected")
        chosen = cases.between(projected.projection.edges_ms[0] - MONDAY, now_ms)
        add_errors(found, projected.total, "recall", 0, cases.ratios(chosen)["recall"])
    assert np.mean(found[1]) >= 0.9


def test_a_page_that_slower_labels_could_explain_says_so():
    cases = Cases.draw(100 * DAY, 200_000)
    mean_ms = np.where(cases.between(70 * DAY), 15 * DAY, 10 * DAY)
    run = slow_run(cases, False, BOX, mean_ms=mean_ms).until(100 * DAY)
    assert run.names == ["PrecisionLow"]
    assert "the labels may be the cause" in run.alert("PrecisionLow").description


@pytest.mark.parametrize("missing", ["negative", "unknown"])
def test_a_live_ratio_that_early_hits_flatter_is_withheld_and_projected(missing):
    cases, run = hits_first(missing)
    live = run.until(8 * DAY).window("live")
    assert live.total.counts.recall > 0.7
    assert live.total.pair(0)["recall"].reason and live.average_precision().reason
    assert live.curve().reasons["recall"][-1]
    assert run.window("projected") is None
    assert run.until(30 * DAY).window("live").total.pair(0)["recall"].reason
    projected, final = run.window("projected").total, cases.ratios(cases.between(27 * DAY))
    for metric, ratio in projected.pair(0).items():
        assert ratio.value == pytest.approx(final[metric], abs=0.02)


def test_a_period_of_the_history_is_withheld_while_early_hits_flatter_it():
    run = hits_first("negative")[1].until(30 * DAY, evaluate=False)
    report = replace(run.report(), past=Past.of(run.monitor.counts))
    old, young = (Span(MONDAY + start * DAY, MONDAY + (start + 3) * DAY) for start in (17, 27))
    (ripe,), (flattered,) = (periods.over(report, own).windows() for own in (old, young))
    assert ripe.total.pair(0)["recall"].value == pytest.approx(0.6, abs=0.03)
    assert flattered.total.counts.recall > 0.7
    assert flattered.total.pair(0)["recall"].reason == "immature"
    reasons = periods.timeline(report, Span(old.start_ms, young.end_ms), "").reasons["recall"]
    assert (reasons[0, 0], reasons[-1, 0]) == ("", "immature")


def test_the_plain_rule_does_not_act_on_an_immature_ratio():
    bound = {"recall": {"max": 0.68}, "rule": "plain", "for": "4d"}
    run = hits_first("negative", bound)[1].until(30 * DAY)
    assert run.window("live").total.counts.recall > 0.7
    assert run.names == []


def test_labels_that_are_all_equally_slow_withhold_nothing():
    cases = Cases.draw(30 * DAY, 60_000)
    labels = cases.labels(in_office_hours(cases.rng, cases.delayed(2 * DAY)))
    config = make_config(wait="14d", missing="negative", windows=["7d"])
    run = Run(config, cases.predictions(), labels, step_ms=12 * HOUR)
    reasons = [
        run.until(d * DAY).window("live").total.pair(0)["recall"].reason for d in range(3, 30)
    ]
    assert set(reasons) == {""}
