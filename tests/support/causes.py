"""Faults of a known cause, through `replay`."""

from dataclasses import replace

import numpy as np
import polars as pl

from prmonitor.replay import replay
from tests.support.scenes import START, World

LIMITS = {"threshold": 0.5, "precision": {"min": 0.75}, "recall": {"min": 0.8}}
MONITOR = {"labels": {"wait": "1m", "missing": "unknown"}, "thresholds": [0.5], "bounds": [LIMITS]}
CAUSES = ("threshold", "base_rate", "model")


def fault(cause, rng):
    healthy = World()
    if cause == "threshold":
        return replace(healthy, shift=rng.choice([-1, 1]) * rng.uniform(0.7, 1.5))
    if cause == "base_rate":
        return replace(healthy, prevalence=rng.uniform(0.05, 0.13))
    # Past a loss of 0.7 no threshold meets both limits.
    lost = rng.uniform(0.8, 1.5)
    return replace(
        healthy, positive=healthy.positive - lost / 2, negative=healthy.negative + lost / 2
    )


def trial(cause, seed, positives=2000):
    """Return the cause that was named, and whether a suggestion held on fresh data, if made."""
    rng = np.random.default_rng(seed)
    world = fault(cause, rng)
    size = round(positives / world.prevalence)
    parts = [World().draw(rng, 15_000), world.draw(rng, size), World().draw(rng, 5000)]
    score, truth, _ = map(np.concatenate, zip(*parts, strict=True))
    time = START + 300 * np.arange(len(score))
    frame = pl.DataFrame({"score": score, "label": truth, "timestamp": time})
    alerts = replay({"monitors": {"m": MONITOR}}, frame).to_dict()["monitors"]["m"]["alerts"]
    if not alerts:
        return "no alert", None
    threshold = alerts[0]["suggested_threshold"]
    if threshold is None:
        return alerts[0]["cause"], None
    score, truth, _ = world.draw(rng, size)
    flagged = score >= threshold
    return alerts[0]["cause"], bool(truth[flagged].mean() >= 0.75 and flagged[truth].mean() >= 0.8)
