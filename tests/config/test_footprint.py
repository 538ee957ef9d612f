import random
import re
import subprocess
import sys
import uuid
from math import comb, prod

import numpy as np
import polars as pl
import pytest

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.curve import fine_grid
from prmonitor.alerting.plan import monitor_spec
from prmonitor.config import footprint
from prmonitor.errors import InputError
from prmonitor.export.prometheus import render
from prmonitor.export.report import Report
from prmonitor.inspection.check.offline import size_notes
from prmonitor.join.join import JoinState
from prmonitor.model.spec import PAIR_FIELD, PAIR_VALUES
from prmonitor.monitor import Monitor
from tests.support.configs import config_text
from tests.support.examples import config_with, decoded
from tests.support.monitors import T0
from tests.support.oracle import Label, Prediction
from tests.support.rollouts import Rollout, population, scored

WIDE = {
    "thresholds": str([i / 100 for i in range(100)]),
    "monitor": "windows: [1h, 6h, 1d, 7d]\n    segments: [a, b, c, d, e, f, g, h]",
}
ADVICE = (
    "reduce this monitor's thresholds (100), windows (4), segments (8), max_segment_values (50)"
)


@pytest.mark.parametrize(
    "parts",
    [
        {},
        WIDE,
        WIDE | {"predictions": "weight: w"},
        {"monitor": "segments: [a, b]\n    estimate: true"},
        {"monitor": "classes: [x, y, z]", "bound": "recall: {min: 0.5}"},
        {"bound": "per: a, recall: {min: 0.5}"},
        {"bound": "per: a, recall: {max_drop: 0.1}", "labels": "wait: 30d, missing: unknown"},
        {"predictions": "variant: v", "monitor": "max_variants: 2"},
        {"predictions": "variant: v", "bound": "baseline: champion, recall: {max_drop: 0.1}"},
    ],
)
def test_the_estimate_is_near_the_size_of_the_real_tables_when_full(read, parts):
    config = read(config_text(**parts)).config.monitors["m"]
    scores = sum(0 <= edge <= 1 for edge in fine_grid().tolist())
    full, whole = 0, monitor_spec(config)
    variants = min(whole.max_variants, 3)
    parts = [whole] * (variants or 1) + [whole.of("pairs")] * comb(variants, 2)
    for spec, histogram in (item for own in parts for item in Counts(own, T0).histograms.items()):
        bins = scores if spec.thresholds is None else len(spec.thresholds) + 1
        moments = 4 if config.predictions.weight else 1
        values = {None: 1, PAIR_FIELD: len(PAIR_VALUES)}.get(spec.segment, 51)
        full += prod([histogram.shape[0] * 9 / 8, values, bins, 5, moments, 8])
    assert footprint.table_bytes(config, footprint.FULL) == pytest.approx(full, rel=0.25)


@pytest.mark.parametrize("weight", [False, True])
def test_the_estimate_is_near_the_size_of_a_full_history(weight):
    config = config_with(weight=weight, windows=["1h"])
    monitor, rng = Monitor(monitor_spec(config), JoinState(T0)), random.Random(1)
    predictions = [
        Prediction(uuid.UUID(int=rng.getrandbits(128)), T0, rng.random(), rng.choice("abc"), weight)
        for weight in (rng.expovariate(1) for _ in range(6000))
    ]
    labels = [Label(own.id, T0, rng.randrange(2)) for own in predictions]
    monitor.apply(decoded(config, predictions, labels, watermark_ms=T0 + 1000))
    (counts := monitor.counts).bring_past_up_to_date()
    stored = [*counts.history.buckets.values.values(), *counts.examples.buckets.values.values()]
    minutes = np.arange(T0 - config.history.ms, T0, 60_000)
    full = sum(map(len, stored)) * len(np.unique(counts.history.buckets.starts(minutes)))
    estimate = footprint.past_bytes(config, footprint.Occupancy(3, 940))
    assert estimate == pytest.approx(full, rel=0.4)
    neither = config_with(history="0s", examples=0)
    assert footprint.past_bytes(neither, footprint.FULL) == 0


@pytest.mark.parametrize("command", [["check", "--offline"], ["check"], ["run"]])
def test_a_config_that_cannot_fit_is_refused_with_what_to_reduce(read, command):
    top = (
        "state: {max_memory: 256MiB}\nkafka: {brokers: '127.0.0.1:1'}\nweb: {listen: '127.0.0.1:0'}"
    )
    path = read(config_text(top=top, **WIDE)).path
    command = [sys.executable, "-m", "prmonitor", *command, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert done.returncode == 2
    assert "c.yaml:2: monitors.m: count tables would grow to 4" in done.stderr
    assert f"state.max_memory is 268.4 MB; {ADVICE}; or raise state.max_memory" in done.stderr


def test_without_a_limit_the_cap_on_values_only_warns(read, monkeypatch):
    file = read(config_text(**WIDE))
    monkeypatch.setattr(footprint, "machine_bytes", lambda: 10**9)
    memory, _, series, warning = size_notes(footprint.fitting(file))
    assert re.fullmatch(r"count tables .* about 9\d\d\.\d MB; the limit is 500.0 MB", memory.text)
    assert series.text == f"at most about {70 + 4 * (4 + 6 + 100 * (38 + 12 * 8 * 51)):,}"
    assert (warning.level, ADVICE in warning.text) == ("warning", True)
    monkeypatch.setattr(footprint, "machine_bytes", lambda: 10**8)
    with pytest.raises(InputError, match="2 values in each segment field, and this machine has"):
        footprint.fitting(read(config_text(predictions="weight: w", **WIDE)))


def test_a_history_that_may_not_fit_is_stated_and_only_warns(read):
    file = read(
        config_text(top="state: {max_memory: 40MB}", monitor="examples: 200\n    history: 1000d")
    )
    size = footprint.past_bytes(file.config.monitors["m"], footprint.FULL)
    _, history, _, warning = size_notes(footprint.fitting(file))
    assert footprint.size_text(size) in history.text
    assert warning.text.endswith("reduce this monitor's history or examples")


def test_a_generous_cap_or_a_tiny_limit_refuses_no_ordinary_config(read):
    generous = "segments: [a, b]\n    max_segment_values: 10000"
    for top in ("state: {max_memory: 256MiB}", "state: {max_memory: 1MB}"):
        file = read(config_text(top=top, monitor=generous, bound="per: a, recall: {min: 0.5}"))
        assert footprint.fitting(file) is file.config


def test_an_ordinary_config_with_variants_gets_no_warning(read):
    monitor, bound = (
        "windows: [1h, 1d]\n    segments: [a]",
        "baseline: champion, recall: {max_drop: 0.1}",
    )
    top = "state: {max_memory: 256MiB}"
    file = read(config_text(top=top, predictions="variant: v", monitor=monitor, bound=bound))
    memory, _, _ = size_notes(file.config)
    assert "with 3 variants" in memory.text


def test_the_series_of_variants_include_their_comparisons():
    rng = np.random.default_rng(0)
    cases = population(rng, 0.5, 4000)
    stream = pl.concat([scored(rng, cases, name, 0.8, 0.9) for name in "abc"])
    report = Rollout(stream, thresholds=[0.3, 0.5, 0.7], wait="1m").leap().report()
    lines = b"".join(render(Report(now_ms=T0, monitors=(report,)))).splitlines()
    exported = sum(not line.startswith(b"#") for line in lines)
    assert footprint.series(report.config) == pytest.approx(exported, rel=0.1)
