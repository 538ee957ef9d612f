"""Predictions that are waiting when their monitor starts to follow matches anew."""

import numpy as np
import pytest
from pydantic import TypeAdapter

from prmonitor.labels.expectation import PREDICTED
from prmonitor.labels.settlement import Settlement
from prmonitor.model.batch import Batch
from prmonitor.state.migrations import upgrade_outages
from tests.support.feeds import DAY, HOUR, MONDAY, Cases, Run
from tests.support.scenes import make_config

FEED_1 = "first_s", "last_s", "events", "gaps_seen", "ordinary", "stops"


def two_sources(reviews_end_ms=np.inf):
    """Slow chargebacks and prompt reviews, after ten days."""
    cases = Cases.draw(16 * DAY, 16_000)
    reviewed = (cases.score > 0.5) & cases.some(0.6)
    reviews = cases.labels(cases.time + HOUR, reviewed & cases.between(0, reviews_end_ms), source=1)
    time = np.minimum(cases.delayed(DAY), cases.time + 4 * DAY)
    sources = {"sources": [{"topic": "chargebacks"}, {"topic": "reviews"}]}
    config = make_config(wait="5d", missing="negative", labels=sources, windows=["7d"])
    labels = cases.labels(time, cases.truth & ~reviewed), reviews
    return Run(config, cases.predictions(), *labels, step_ms=6 * HOUR).until(10 * DAY)


def as_feed_1(rhythm):
    return {name: rhythm[name] for name in FEED_1} | {"upcoming": []}


def upgrade(run):
    """Through the fields that format 1 has."""
    adapter, state = TypeAdapter(Settlement), run.monitor.join.state
    saved = adapter.dump_python(state.settlement, mode="json")
    old = {name: saved[name] for name in ("watches_labels", "hold_until_s", "blind")}
    old["predictions"] = as_feed_1(saved["predictions"])
    old["sources"] = [
        {name: own[name] for name in ("gaps", "times")}
        | {"answered": int(own["before"][PREDICTED]), "feed": as_feed_1(own["feed"])}
        for own in saved["sources"]
    ]
    state.settlement = adapter.validate_python(upgrade_outages(old))


def rewind(run):
    run.monitor.apply(Batch(rewind_ms=MONDAY + 10 * DAY - run.step_ms - run.lag_ms))


@pytest.mark.parametrize("interrupt", [upgrade, rewind])
def test_a_prompt_source_is_not_taken_to_have_begun_late(interrupt):
    interrupt(run := two_sources())
    fates = run.until(16 * DAY).monitor.counters().fates
    assert (run.names, fates["unlabelled"]) == ([], 0)
    assert fates == two_sources().until(16 * DAY).monitor.counters().fates


def test_format_1_opens_while_a_source_is_overdue():
    upgrade(run := two_sources(reviews_end_ms=9 * DAY))
    assert run.monitor.counters().feeds["labels"].stopped
