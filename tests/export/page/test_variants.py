"""Variants, their comparison and decisions, in Chromium."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from prmonitor.alerting.verdict import Alert, Estimate
from prmonitor.replay import replay
from tests.export import scenes
from tests.export.page.browsing import traces
from tests.export.page.test_report import show
from tests.export.scenes import MARKUP, report_of
from tests.support.histories import cases, config_of
from tests.support.rollouts import as_inputs, population, shadow


def test_the_live_page_has_a_choice_of_variant_their_comparison_and_the_decisions(page, serve):
    scene = scenes.rollout()
    page.goto(serve(report_of(scene)).url + "#window=1h&view=live")
    expect(page.locator("#comparisons h3")).to_contain_text(f"{MARKUP} against v1 too early")
    is_canary = np.arange(len(scene.truth)) % 10 == 9
    for name, rows in (MARKUP, is_canary), ("v1 (champion)", ~is_canary):
        page.get_by_role("button", name=name, exact=True).click()
        expect(page.locator("#controls")).to_contain_text(f"{rows.sum():,} predictions")
        (point,), decided = traces(page, "curve", "decision"), scene.score[rows, 0] > 0.6
        assert point["y"] == [pytest.approx(scene.truth[rows][decided].mean())]
    expect(page.locator("#curve-panel")).to_contain_text("Chosen for a goal")
    assert page.locator("img").count() == 0


def test_estimates_and_suggestions_are_shown_only_with_their_own_variant(page, serve):
    scene = scenes.rollout()
    now_ms = scene.report.snapshot.counters.watermark_ms
    estimate = Estimate("recall", "1h", "", 0.5, 0.123, None, "v1")
    alert = Alert("RecallLow", "warning", bound="production", variant="v1", firing=True)
    alert = replace(alert, fired_at_ms=now_ms - 300_000, suggested_threshold=0.345)
    verdict = replace(scene.report.verdict, alerts=(alert,), estimates=(estimate,))
    url = serve(report_of(replace(scene, report=replace(scene.report, verdict=verdict)))).url
    for address, text in ("window=1h", "scores alone: 12.3%"), ("", "◆ 0.345"):
        page.goto("about:blank")
        page.goto(f"{url}#{address}")
        expect(page.locator("#matrix")).to_contain_text(text)
        page.get_by_role("button", name=MARKUP, exact=True).click()
        expect(page.locator("#matrix")).not_to_contain_text(text, timeout=10_000)


def test_examples_say_so_when_only_the_decisions_have_errors(page, tmp_path):
    frame = cases(500).with_columns(action=pl.col("score") > 0.6, score=pl.col("label") * 1.0)
    bound = {"threshold": "decision", "recall": {"min": 0.1}}
    config = config_of(predictions={"score": "score", "decision": "action"}, bounds=[bound])
    show(page, tmp_path, replay(config, frame).to_html())
    expect(page.locator("#false_negative h3")).to_contain_text("of the decisions")


def test_a_report_has_both_curves_and_the_differences(page, tmp_path):
    rng = np.random.default_rng(0)
    stream = shadow(rng, population(rng, 1, 3000), 0.9, 0.7)
    result = replay(config_of(predictions={"variant": "model"}, champion="old"), *as_inputs(stream))
    show(page, tmp_path, result.to_html())
    expect(page.locator("#comparisons h3")).to_contain_text("new against old worse")
    expect(page.locator("#comparisons .js-line")).to_have_count(2)
    found = stream.filter(label=1).partition_by("model")
    old, new = ((own["score"] >= 0.5).mean() for own in found)
    row = page.locator("#comparisons tr", has_text="Recall at 0.5")
    expect(row).to_contain_text(f"{old:.1%}{new:.1%}\N{MINUS SIGN}{100 * (old - new):.1f}")
