"""The share of a cohort's final labels that has come by each age, by the chain ladder method.

A cell is one threshold, side of it and label value. Each step of age is learned from every cohort
that has passed it, so young ages follow recent cohorts and only the tail needs settled ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from prmonitor.model.events import Floats, Ints
from prmonitor.model.spec import AGE_STEPS

FEWEST_LABELS = 20
"""An age that fewer have passed is not known."""
CELLS = 4
"""For one threshold: unflagged and then flagged, each with positives and then negatives."""
_NEARLY_FINAL = 0.9
"""From this maturity on, a cohort shows how far its earlier ages were from the curve."""
_FEWEST_COHORTS = 4
_UNKNOWN_SWING = 0.5
"""Until there are so many, cohorts may differ by this much of what has yet to come."""
_PLAIN_Z = 4
_STALLED_LABELS = 10
"""So many fail to come by chance in one cohort of 20,000."""
_UNSEEN_LAG = 0.2
"""Of the lags, about this much again is averaged out within cohorts."""
_DAY_MS = 86_400_000
_WEEK_MS, _PHASES = 7 * _DAY_MS, 56
_LAG_FROM_MS = 2 * _DAY_MS
"""From this age on, a backlog sets all cohorts back by the same time."""
_BATCH_FROM_MS = 4 * _DAY_MS
"""Labels that have stalled until this age wait for a batch, and not for a weekend to end."""


def age_edges(wait_ms: int) -> Floats:
    return wait_ms * (np.arange(AGE_STEPS + 1) / AGE_STEPS) ** 4


@dataclass(frozen=True, eq=False)
class Maturity:
    """Arrays begin with the axes (ages, thresholds)."""

    ages_ms: Floats
    thresholds: tuple[float, ...]
    shares: Floats
    """Shape (..., CELLS)."""
    errors: Floats
    """The variance of those shares as estimates."""
    swings: Floats
    """Their covariance between cohorts beyond chance and lags. (..., CELLS, CELLS)."""
    setbacks: Floats
    """The most that any cohort has plainly lacked of them. Some do, though few."""
    lags_ms: Floats
    """How far labels are behind the curve by time of the week, in place of the ages."""
    rate: float
    """Final labels for each prediction."""
    is_complete: bool
    """Otherwise no cohort has reached the wait, and the shares are of what the oldest have."""

    @property
    def has_lags(self) -> bool:
        return bool(self.ages_ms[-1] >= _WEEK_MS)

    def nearest(self, thresholds: tuple[float, ...]) -> list[int]:
        distances = np.abs(np.subtract.outer(thresholds, self.thresholds))
        return list(distances.argmin(axis=1).tolist())

    def blend(self, ages_ms: Floats) -> Floats:
        """The weights on our ages that give the values at these. Shape (..., our ages)."""
        places = np.interp(ages_ms, self.ages_ms, np.arange(len(self.ages_ms)))
        distances: Floats = np.abs(places[..., None] - np.arange(len(self.ages_ms)))
        return np.maximum(1 - distances, 0)

    def behind(self, ages_ms: Floats, now_ms: float) -> Floats:
        """What the shares at these ages lack at this time of the week, as after a weekend."""
        if not self.has_lags:
            return np.zeros((len(ages_ms), *self.shares.shape[1:]))
        lags_ms = np.tensordot(_phases(np.array(now_ms)), self.lags_ms, 1)
        slopes = np.tensordot(self.blend(ages_ms), _slopes(self.shares, self.ages_ms), 1)
        return _felt_ms(lags_ms, self.lags_ms, np.maximum(ages_ms, 0)) * slopes

    def backlog_ms(self, now_ms: float) -> Floats:
        """How long labels have been held up at this time of the week. Shape (thresholds, CELLS)."""
        lags_ms = np.tensordot(_phases(np.array(now_ms)), self.lags_ms, 1)
        return cast(Floats, lags_ms - self.lags_ms.min(axis=0))

    def prompt(self, age_ms: float) -> Floats:
        """The shares at this young age, less what a backlog holds up."""
        shares = self.shares - age_ms * _slopes(self.shares, self.ages_ms)
        return np.maximum(np.tensordot(self.blend(np.array(age_ms)), shares, 1), 0)

    @cached_property
    def spreads(self) -> Floats:
        """`covariances`, and those of what cohorts average out of the lags: their hours."""
        slopes = _slopes(self.shares, self.ages_ms)
        lags = np.einsum("ptk,ptl->tkl", self.lags_ms, self.lags_ms) * _UNSEEN_LAG**2 / _PHASES
        return cast(Floats, self.covariances + slopes[..., None] * slopes[..., None, :] * lags)

    @property
    def covariances(self) -> Floats:
        """How far a new cohort's shares may be from ours, besides chance."""
        return self.swings + self.errors[..., None] * np.eye(CELLS)


def learn(
    changes: Floats,
    predictions: Floats,
    ages_ms: Floats,
    middles_ms: Floats,
    wait_ms: int,
    thresholds: tuple[float, ...],
) -> Maturity | None:
    """From the labels gained in shape (cohorts, AGE_STEPS, thresholds, CELLS).

    `predictions` is each cohort's size, `ages_ms` the age of its youngest, `middles_ms` its time.
    """
    edges, used = age_edges(wait_ms), (predictions > 0) & (ages_ms >= 0)
    reached = edges.searchsorted(ages_ms[used], side="right") - 1
    totals = np.zeros((len(reached), AGE_STEPS + 1, *changes.shape[2:]))
    np.maximum(changes[used].cumsum(axis=1), 0, out=totals[:, 1:])
    has_passed = (np.arange(1, AGE_STEPS + 1) <= reached[:, None]).astype(np.float64)
    before, after = (
        np.einsum("ca,catk->atk", has_passed, t) for t in (totals[:, :-1], totals[:, 1:])
    )
    is_known = after[:, 0].sum(axis=1) >= FEWEST_LABELS
    if not is_known.any():
        return None
    pooled = before[:, 0].sum(axis=1) / np.maximum(after[:, 0].sum(axis=1), 1)
    pooled[(last := np.flatnonzero(is_known)[-1]) + 1 :] = 1
    # A cell with next to no labels ripens as the others do.
    links = (before + pooled[:, None, None]) / (after + 1)
    links[last + 1 :] = 1
    shares, whole = _backwards(links), _backwards(pooled)
    # Greenwood's formula, and a label's worth for a step that may have gone unseen.
    noise = np.abs(1 - links) / (links * (after + 1) + 1) + (after + 2) ** -2.0 / AGE_STEPS
    noise[last + 1 :] = 0
    errors = np.zeros_like(shares)
    errors[:-1] = shares[:-1] ** 2 * noise[::-1].cumsum(axis=0)[::-1]
    latest = totals[np.arange(len(reached)), reached]
    is_ripe = whole[reached] >= _NEARLY_FINAL
    finals = latest[is_ripe] / np.maximum(shares[reached[is_ripe]], 1e-9)
    has_reached = np.arange(AGE_STEPS + 1) <= reached[is_ripe, None]
    residuals = (totals[is_ripe] - finals[:, None] * shares) * has_reached[..., None, None]
    lags_ms = np.zeros((_PHASES, *shares.shape[1:]))
    if wait_ms >= _WEEK_MS:
        phases = _phases(middles_ms[used][is_ripe, None] + edges) * has_reached[..., None]
        lags_ms = _lags_ms(finals, residuals, shares, edges, phases)
        lacking = _felt_ms(np.tensordot(phases, lags_ms, 1), lags_ms, edges) * _slopes(
            shares, edges
        )
        residuals += finals[:, None] * np.minimum(lacking, shares) * has_reached[..., None, None]
    swings, setbacks = _swings(finals, residuals, shares), _setbacks(finals, residuals, shares)
    rate = latest[:, 0].sum() / max(predictions[used] @ whole[reached], 1)
    is_batch = _is_stalled(totals, rate * predictions[used, None] * whole, reached, edges)
    setbacks = np.where(is_batch[:, None, None], shares, setbacks)
    is_complete = bool(last == AGE_STEPS - 1)
    return Maturity(edges, thresholds, shares, errors, swings, setbacks, lags_ms, rate, is_complete)


def _backwards(links: Floats) -> Floats:
    """Each age's share is the next one's, times the part of that which had already come."""
    return np.concatenate([links[::-1].cumprod(axis=0)[::-1], np.ones_like(links[:1])])


def _slopes(shares: Floats, edges: Floats) -> Floats:
    """What a millisecond's lag costs. Prompt labels are not behind, so they are left out."""
    slopes = np.gradient(shares, edges, axis=0)
    first = min(int(edges.searchsorted(_LAG_FROM_MS)), AGE_STEPS)
    slopes[:first], slopes[-1] = slopes[first], 0
    return cast(Floats, slopes)


def _phases(times_ms: Floats) -> Floats:
    """The weights of the two nearest times of the week. Shape (..., _PHASES)."""
    apart = (times_ms[..., None] * (_PHASES / _WEEK_MS) - np.arange(_PHASES) + 1) % _PHASES - 1
    return cast(Floats, np.maximum(1 - np.abs(apart), 0))


def _felt_ms(lags_ms: Floats, week_ms: Floats, ages_ms: Floats) -> Floats:
    """Those lags at these ages. A backlog sets a cohort back by its own age at most."""
    oldest_ms = ages_ms[:, None, None] + week_ms.min(axis=0)
    usual_ms = np.minimum(week_ms[:, None], oldest_ms).mean(axis=0)
    return cast(Floats, np.minimum(lags_ms, oldest_ms) - usual_ms)


def _lags_ms(
    finals: Floats, residuals: Floats, shares: Floats, edges: Floats, phases: Floats
) -> Floats:
    """By least squares on the ripe cohorts, shrunk to 0 as far as chance explains them."""
    ages = edges >= _LAG_FROM_MS
    slopes, phases = _slopes(shares, edges)[ages], phases[:, ages]
    weights = slopes / np.maximum(shares[ages] * (1 - shares[ages]), 0.05)
    precision = np.tensordot(phases, finals[:, None] * slopes * weights, ((0, 1), (0, 1))) + 1e-30
    lags_ms = -np.tensordot(phases, residuals[:, ages] * weights, ((0, 1), (0, 1))) / precision
    evidence = np.mean(lags_ms**2 * precision, axis=0)
    return cast(Floats, lags_ms * np.maximum(1 - 1.5 / (evidence + 1e-9), 0))


def _is_stalled(totals: Floats, usual: Floats, reached: Ints, edges: Floats) -> NDArray[np.bool_]:
    """For each age, has a cohort plainly had none of the labels that are usual after its first day?

    Those that still wait count too, and for two more steps, in which the curve is not learned
    again: the first cohorts to ripen may all have come just before a batch.
    """
    steps, day = np.arange(AGE_STEPS + 1), min(int(edges.searchsorted(_DAY_MS)), AGE_STEPS)
    labels = np.take_along_axis(
        totals[:, :, 0].sum(axis=-1), np.minimum(steps, reached[:, None]), 1
    )
    is_stalled = (labels <= labels[:, [day]]) & (usual - usual[:, [day]] > _STALLED_LABELS)
    # Unless its batch came on that day, and it has nearly all or far more than is usual by then.
    is_stalled &= labels < np.minimum(0.8 * usual, 3 * usual[:, [day]] + _PLAIN_Z)
    is_stalled &= (steps <= reached[:, None] + 2) & (edges[reached, None] >= _BATCH_FROM_MS)
    return np.asarray(is_stalled.any(axis=0) & (edges >= _BATCH_FROM_MS))


def _setbacks(finals: Floats, residuals: Floats, shares: Floats) -> Floats:
    is_plain = residuals**2 > _PLAIN_Z**2 * (finals[:, None] * shares * np.abs(1 - shares) + 1)
    lacked = -residuals * is_plain / np.maximum(finals[:, None], 1)
    return cast(Floats, lacked.max(axis=0, initial=0))


def _swings(finals: Floats, residuals: Floats, shares: Floats) -> Floats:
    if np.count_nonzero(finals.any(axis=(1, 2))) < _FEWEST_COHORTS:
        swing = _UNKNOWN_SWING * shares * (1 - shares)
        return swing[..., None] ** 2 * np.eye(CELLS)
    spread = residuals.transpose(1, 2, 3, 0) @ residuals.transpose(1, 2, 0, 3)
    chance = finals.sum(axis=0) * shares * np.abs(1 - shares)
    spread -= chance[..., None] * np.eye(CELLS)
    swings = spread / np.maximum(np.einsum("ctk,ctl->tkl", finals, finals), 1)
    deviations = np.sqrt(np.maximum(np.einsum("atkk->atk", swings), 0))
    limits = deviations[..., None] * deviations[..., None, :]
    return cast(Floats, np.clip(swings, -limits, limits))
