"""The report of a replay, in Chromium."""

import json
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from prmonitor.export.web.page import html_report
from prmonitor.export.web.tables import asked_for, tables
from prmonitor.model.text import iso
from prmonitor.replay import replay
from tests.export import scenes
from tests.export.page.browsing import drag, expect_cells, period, traces
from tests.export.page.test_live import expect_markup_as_text
from tests.export.scenes import MARKUP
from tests.support.histories import HOUR, MINUTE, START_MS, apart, cases, config_of


def show(page, folder, text):
    path = folder / f"{len(list(folder.iterdir()))}.html"
    path.write_text(text, encoding="utf-8")
    page.goto(path.as_uri())


def test_a_report_stands_alone(page, tmp_path):
    show(page, tmp_path, html_report([scenes.marked_up().report], MARKUP))
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect_markup_as_text(page)


def test_the_green_range_is_where_the_bounds_are_met_and_red_is_for_alerts(page, tmp_path):
    score = [0.95, 0.9, 0.85, 0.75, 0.65, 0.55, 0.5, 0.45, 0.35, 0.3, 0.2, 0.1]
    frame = pl.DataFrame({"score": score, "label": [pet == "C" for pet in "CCCDCDCCDDDD"]})
    bound = {"name": "b", "threshold": 0.55, "precision": {"min": 0.7}, "recall": {"min": 0.6}}
    show(page, tmp_path, replay(config_of(bounds=[bound]), frame).to_html())
    expect(page.locator("#curve-panel")).to_contain_text("Outside b, without an alert.")
    shapes = page.evaluate("document.getElementById('tradeoff').layout.shapes")
    green = [(shape["x0"], shape["x1"]) for shape in shapes if shape.get("name") == "meets"]
    assert green == [(0.35, 0.5), (0.55, 0.65)]
    assert "1970" not in page.locator("main").inner_text()


def test_episodes_notes_and_segments_on_screen_and_on_paper(page, tmp_path):
    faults = [(HOUR, HOUR + 20 * MINUTE), (3 * HOUR - 110_000, 3 * HOUR)]
    frame = cases(30_000, 3 * HOUR, faults=faults, shift=-4)
    frame = frame.with_columns(shop=pl.format("shop-{}-x", pl.col("id") % 40))
    bounds = [{"name": "b", "recall": {"min": 0.8}}, {"per": "shop", "recall": {"min": 0.6}}]
    predictions, labels = apart(frame)
    result = replay(config_of(bounds=bounds), predictions, labels.drop("timestamp"))
    found = result.to_dict()["monitors"]["m"]
    show(page, tmp_path, result.to_html())
    expect(page.locator("#notices")).to_contain_text(found["notes"][0])
    first, last = (alert for alert in found["alerts"] if alert["bound"] == "b")
    assert last["fired_at"] >= iso(START_MS + 3 * HOUR - MINUTE)
    assert len(traces(page, "history", "episode")) == len(found["alerts"]) > 20
    expect(page.locator("#firing")).to_contain_text("still firing when the input ends")
    expect(page.locator(f"#episodes time[datetime='{first['resolved_at']}']").first).to_be_visible()
    text = page.locator("#app").inner_text()
    assert [word for word in (" ago", " yet", "Updated", "Waiting") if word in text] == []

    page.pdf(path=tmp_path / "report.pdf")
    printed = "".join(own.extract_text() for own in PdfReader(tmp_path / "report.pdf").pages)
    printed = "".join(printed.split())
    assert printed.count("Recallforshop=") >= len(found["alerts"]) - 2
    assert all(
        f"shop-{i}-x" in printed.partition("Byshop")[2].partition("Calibration")[0]
        for i in range(40)
    )

    drag(page, 0.3, 0.5)
    start, end = (1000 * datetime.fromisoformat(time).timestamp() for time in period(page))
    within = frame.filter(pl.col("timestamp").is_between(start, end, "left"))
    flagged, positive = within["score"] >= 0.5, within["label"] == 1
    expect_cells(page, [(flagged & positive).sum(), (flagged & ~positive).sum()])
    missed = set(within.filter(~flagged & positive)["id"].cast(str))
    shown = page.locator("#false_negative code").all_text_contents()
    assert len(shown) == 20 and missed.issuperset(shown)
    assert 0.19 < len(within) / len(frame) < 0.24


def uneven(frame):
    """In the second half hour, few unflagged cases get a label."""
    hidden = (pl.col("timestamp") > START_MS + HOUR // 2) & (pl.col("score") < 0.5)
    label = pl.when(~hidden | (pl.col("id") % 5 == 0)).then("label")
    weighted = frame.with_columns(label=label, amount=1 + pl.col("id") % 7 / 2)
    return weighted, {"labels": {"weight": "amount"}}


def lower(frame):
    flipped = frame.with_columns(score=(1 - pl.col("score")).round(2))
    settings = {"missing": "negative", "predictions": {"lower_is_positive": True}}
    return flipped.with_columns(label=pl.when(pl.col("label") == 1).then(1)), settings


def classes(frame):
    label = pl.col("label").replace_strict({1: "cat", 0: "dog"})
    both = frame.with_columns(label=label, score=pl.concat_list("score", 1 - pl.col("score")))
    return both, {"classes": ["cat", "dog"]}


def rollout(frame):
    """A shadow scores every id, decisions stand beside the scores, and some ids conflict."""
    both = pl.concat(
        [
            frame.with_columns(model=pl.lit("a")),
            frame.with_columns(model=pl.lit("b"), score=pl.col("score") ** 2),
        ]
    )
    early = both.filter(pl.col("timestamp") < START_MS + 8 * MINUTE).with_columns(
        score=1 - pl.col("score")
    )
    both = pl.concat([both, early]).with_columns(action=pl.col("score") > 0.6)
    return both, {"predictions": {"variant": "model", "score": "score", "decision": "action"}}


def unread(frame):
    """No decision is worded like a label."""
    label = pl.col("label").replace_strict({1: "fraud", 0: "legit"})
    coded = frame.drop("score").with_columns(label=label, action=pl.lit("D"))
    labels = {"positive": "fraud", "negative": "other"}
    return coded, {"predictions": {"decision": "action"}, "labels": labels, "thresholds": [0.5]}


def assert_alike(found, expected, path=""):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        if "value" in expected and "tp" in expected:  # The page orders segment values itself.
            order = np.argsort(found["value"])
            found = {key: [column[i] for i in order] for key, column in found.items()}
        for key, own in expected.items():
            assert_alike(found[key], own, f"{path}.{key}")
    elif isinstance(expected, list):
        for own, other in zip(found, expected, strict=True):
            assert_alike(own, other, path)
    elif isinstance(expected, float):
        assert abs(found - expected) <= 1e-9 * max(1, expected), path
    else:
        assert found == expected, path


@pytest.mark.parametrize("kind", [uneven, lower, classes, rollout, unread])
def test_a_report_works_out_a_period_as_the_api_does(page, tmp_path, kind):
    frame, settings = kind(cases(3000))
    config = config_of(**{"segments": ["country"], "thresholds": [0.3, 0.5123], **settings})
    predictions, labels = apart(frame)
    inputs = (predictions, labels.unique("id")) if kind is rollout else (frame,)
    result = replay(config, *inputs)
    show(page, tmp_path, result.to_html())
    for start, end in ((3.1, 25.2), (31, 59), (40, 40.1)):
        query = {"monitor": "m", "class": "dog" if kind is classes else ""}
        query |= {
            "from": iso(START_MS + round(start * MINUTE)),
            "to": iso(START_MS + round(end * MINUTE)),
        }
        query |= {"variant": "b"} if kind is rollout else {}
        report = asked_for(result.monitors["m"].report, query, 0)
        [expected] = json.loads(json.dumps(list(tables(report, query))))
        answer = page.evaluate("async query => JSON.stringify(await ask('tables', query))", query)
        assert_alike(json.loads(answer)["tables"][0], expected)
        reason = {(uneven, 31): "uneven_labels", (rollout, 3.1): "conflicts"}.get((kind, start), "")
        if kind is unread:
            reason = "decisions_unread"
            assert {why for [why] in expected["history"]["recall_withheld"]} <= {
                reason,
                "undefined",
            }
        assert start == 40 or expected["thresholds"]["recall_withheld"][-1] == reason
