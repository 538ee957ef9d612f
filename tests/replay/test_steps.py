"""Cutting a history into steps."""

import math
from contextlib import ExitStack

import numpy as np
import pytest

from prmonitor.model.batch import Batch
from prmonitor.model.events import Predictions
from prmonitor.replay import ordering
from prmonitor.replay.history import History, Wanted
from prmonitor.replay.steps import steps
from tests.support.scenes import make_config

STEP_MS = 100


def stepped(arrival, time, due_ms=math.inf):
    """Each watermark with the arrivals that come with it."""
    ids, taken = np.arange(len(time), dtype=np.uint64), {}
    events = Predictions(id=ids, time=time, arrival=arrival, score=np.zeros((len(ids), 1)))

    def due():
        return due_ms if due_ms > max(taken, default=0) else math.inf

    with ExitStack() as cleanup:
        history = History.empty(make_config(), Wanted(), cleanup)
        history.add(Batch([events]))
        for step in steps(history, STEP_MS, due):
            assert step.watermark_ms > max(taken, default=0)
            taken[step.watermark_ms] = [ms for own in step.parts for ms in own.arrival.tolist()]
    return taken


@pytest.mark.parametrize("seed", range(5))
def test_each_event_comes_in_its_own_step_wherever_batches_end(monkeypatch, seed):
    monkeypatch.setattr(ordering, "BATCH_ROWS", 8)
    arrival = 1000 + np.random.default_rng(seed).choice([0, 1, 50, 100, 900], 200).cumsum()
    expected = {}
    for ms in arrival.tolist():
        expected.setdefault(min(ms - ms % STEP_MS + STEP_MS, arrival[-1] + 1), []).append(ms)
    assert {ms: own for ms, own in stepped(arrival, arrival).items() if own} == expected


def test_a_leap_stops_for_what_is_due_and_for_an_event_that_is_dated_ahead():
    taken = stepped(np.array([1000, 9000]), np.array([3000, 9000]), due_ms=5050)
    assert list(taken) == [1100, 3000, 3100, 5000, 5100, 9000, 9001]
