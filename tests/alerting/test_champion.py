"""`baseline: champion`. benchmarks/rollouts.py has the long simulations."""

import numpy as np
import polars as pl
import pytest

from prmonitor.aggregate.comparison.matching import Matching
from prmonitor.export.comparisons import comparisons
from tests.support import streams
from tests.support.histories import replayed
from tests.support.rollouts import (
    HOUR_S,
    START_S,
    Rollout,
    against_champion,
    as_inputs,
    canary,
    population,
    scored,
    shadow,
)

BOUND = against_champion(0.02)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def hours_of(cases):
    return (cases["time"].to_numpy() - START_S) / HOUR_S


@pytest.mark.parametrize("missing", ["unknown", "negative"])
def test_a_small_bad_canary_pages_within_200_of_its_positives(rng, missing):
    stream = canary(rng, population(rng, 8, 3000), 0.05, 0.94, 0.64).with_columns(delay=60)
    rollout = Rollout(stream, BOUND, missing=missing)
    assert rollout.positives_until_paged(stream) <= 200
    assert [(page.name, page.variant) for page in rollout.pages] == [("RecallLow", "new")]


def test_pairs_need_under_half_the_cases(rng):
    needed = []
    for _ in range(3):
        paired = shadow(rng, population(rng, 6, 3000), 0.85, 0.78)
        apart = canary(rng, population(rng, 6, 6000), 0.5, 0.85, 0.78)
        needed.append(
            [
                Rollout(s, against_champion(0), champion="old").positives_until_paged(s)
                for s in (paired, apart)
            ]
        )
    assert np.mean(needed, axis=0)[0] <= np.mean(needed, axis=0)[1] / 2 < np.inf


def test_a_canary_that_is_ramped_up_in_the_hard_hours_is_not_blamed_for_them(rng):
    stream = streams.simulated(4, 30_000, cycle=0.45).with_row_index("id")
    is_hard = np.sin(2 * np.pi * stream["time"].to_numpy() / streams.DAY_S) < 0
    is_new = rng.random(len(stream)) < np.where(is_hard, 0.5, 0.02)
    stream = stream.with_columns(model=np.where(is_new, "new", "old"))
    found = stream.filter(label=1).group_by("model").agg((pl.col("score") >= 0.5).mean())
    assert np.diff(found.sort("model")["score"]) > 0.1
    assert not Rollout(stream, against_champion(0), window="1d", champion="old").run().pages


def test_a_shadow_of_the_hard_cases_is_held_to_the_champion_on_those(rng):
    cases = population(rng, 2, 10_000)
    hard = cases.filter(pl.col("noise") < 0)
    stream = pl.concat([scored(rng, cases, "old", 0.8), scored(rng, hard, "new", 0.8)])
    assert not Rollout(stream, against_champion(0)).run().pages


@pytest.mark.parametrize("first", range(15))
def test_a_shadows_batch_is_paired_though_its_pairs_have_left_the_window(first):
    champion, batches = np.full(60, 100.0), np.where(np.arange(60) % 15 == first, 75.0, 0)
    assert Matching.of(champion, batches, champion / 20, np.arange(60), 8).is_paired.all()


def test_a_canary_is_not_paired_for_a_few_cases_that_both_scored_long_apart():
    champion = np.full(60, 1000.0)
    assert not Matching.of(champion, champion / 20, np.ones(60), np.arange(60), 600).is_paired.any()


@pytest.mark.parametrize("others", [1800, None])
def test_labels_that_follow_the_champions_flags_do_not_wrong_a_shadow(rng, others):
    cases = population(rng, 2, 10_000)
    old, new = scored(rng, cases, "old", 0.8), scored(rng, cases, "new", 0.8, 0.5)
    delay = pl.when(pl.col("score") >= 0.5).then(0).otherwise(others)
    stream = pl.concat([old.with_columns(delay=delay), new])
    bounds = [against_champion(0, metric) for metric in ("recall", "precision")]
    assert not Rollout(stream, *bounds, wait="40m", champion="old").run().pages


def test_one_fault_is_one_page_through_a_restart_and_its_text_has_both_ratios(rng):
    cases = population(rng, 9, 4000)
    is_bad = (hours_of(cases) > 1) & (hours_of(cases) < 5)
    stream = canary(rng, cases, 0.2, 0.9, np.where(is_bad, 0.7, 0.95))
    rollout = Rollout(stream, BOUND).run(3).restart().run(1)
    rollout.evaluate()
    rollout.run(0.1)
    (alert,) = (alert for alert in rollout.evaluate().alerts if alert.firing)
    own = stream.filter(
        (1000 * pl.col("time")).is_between(alert.from_ms, rollout.now_ms - 1), model="new", label=1
    )
    assert (
        f"over this episode ({len(own):,} cases), against 0.895 for champion old" in alert.summary
    )
    assert float(alert.details["value_since_onset"]) == pytest.approx(
        (own["score"] >= 0.5).mean(), abs=0.005
    )
    rollout.run()
    assert (len(rollout.pages), len(rollout.ends)) == (1, 1)
    assert 5.5 < (rollout.ends[0].resolved_at_ms / 1000 - START_S) / HOUR_S < 8


def test_a_promotion_ends_the_alert_and_the_past_is_held_against_no_one(rng):
    cases = population(rng, 3, 4000)
    late = hours_of(cases) > 1
    bounds = BOUND, against_champion(0.02, "flagged")
    worse = Rollout(shadow(rng, cases, 0.9, 0.6), *bounds, champion="old").run(1)
    assert len(worse.pages) == 2
    worse.restart(champion="new").run(0.5)
    assert len(worse.pages) == len(worse.ends) == 2
    assert all("the champion has changed" in end.description for end in worse.ends)
    stream = shadow(rng, cases, np.where(late, 0.9, 0.6), 0.9)
    assert not Rollout(stream, BOUND, champion="old").run(1).restart(champion="new").run(1).pages


def test_a_floor_beside_the_comparison_is_the_same_page_and_outlives_it(rng):
    both = BOUND | {"recall": {"min": 0.8, "max_drop": 0.02}}
    stream = shadow(rng, population(rng, 1, 4000), 0.9, 0.6)
    rollout = Rollout(stream, both, champion="old").run(0.5)
    rollout.restart(champion="new").run()
    assert ([page.variant for page in rollout.pages], rollout.ends) == (["new"], [])
    (alert,) = (alert for alert in rollout.evaluate().alerts if alert.firing)
    assert "below 0.8" in alert.summary and "champion" not in alert.summary


def test_without_the_champion_nothing_pages_and_a_warning_says_so(rng):
    rollout = Rollout(shadow(rng, population(rng, 1, 2000), 0.9, 0.5), BOUND, champion="olt").run()
    assert not rollout.pages
    assert "champion olt has no recent predictions" in rollout.evaluate().warnings[0]


@pytest.mark.parametrize(
    ("settings", "sign"),
    [({"wait": "30d"}, 1), ({"predictions": {"variant": "model", "lower_is_positive": True}}, -1)],
)
def test_replay_pages_under_a_long_wait_and_on_lower_scores(rng, settings, sign):
    stream = shadow(rng, population(rng, 1, 2000), 0.9, 0.7).with_columns(
        score=0.5 + sign * (pl.col("score") - 0.5)
    )
    settings = {"predictions": {"variant": "model"}, "champion": "old"} | settings
    alerts = replayed(*as_inputs(stream), bounds=[BOUND], **settings)["alerts"]
    assert [(alert["alert"], alert["variant"]) for alert in alerts] == [("RecallLow", "new")]


def test_a_shadow_on_the_limit_keeps_to_the_budget_when_looked_at_often(rng):
    """A budget of 3,000 a month allows 25 in these six hours, and so can be told from none."""
    stream = shadow(rng, population(rng, 6, 3000), 0.85, 0.83)
    bounds = [BOUND | {"name": "usual"}, BOUND | {"name": "generous", "false_alerts": 3000}]
    pages = [page.bound for page in Rollout(stream, *bounds, looks=2).run().pages]
    assert "usual" not in pages and len(pages) <= 25


def test_a_shadow_past_max_variants_is_not_compared_and_a_warning_says_so(rng):
    """It cannot be paired, so its hard cases would be held against it."""
    cases = population(rng, 1, 10_000)
    hard = cases.filter(pl.col("noise") < 0)
    stream = pl.concat([scored(rng, cases, "old", 0.8), scored(rng, hard, "new", 0.8)])
    rollout = Rollout(stream, BOUND, max_variants=1, champion="old").run()
    assert not rollout.pages and not list(comparisons(rollout.report()))
    assert "Raise `max_variants`" in rollout.evaluate().warnings[0]


@pytest.mark.parametrize("share", [0.3, None])
@pytest.mark.parametrize(("recall", "shift", "cause"), [(0.93, -1, "threshold"), (0.7, 0, "model")])
def test_the_cause_says_whether_another_threshold_would_match_the_champion(
    rng, share, recall, shift, cause
):
    cases = population(rng, 1, 10_000)
    old, new = scored(rng, cases, "old", 0.9), scored(rng, cases, "new", recall, 0.9, shift)
    is_new = rng.random(len(cases)) < (share or 1)
    stream = pl.concat([old.filter(~is_new) if share else old, new.filter(is_new)])
    rollout = Rollout(stream, BOUND, champion="old").run()
    (alert,) = (alert for alert in rollout.evaluate().alerts if alert.firing)
    assert alert.cause == cause
    if cause == "threshold":
        assert 0.25 < alert.suggested_threshold < 0.4
