"""Why a limit is breached, from the counts at every threshold. Pure functions of tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prmonitor.aggregate.confusion import BELOW, FLAGGED, SQUARE, STATES, Confusion, ratio
from prmonitor.alerting.checks import Check
from prmonitor.alerting.episode import Cause, Cells, Limit
from prmonitor.alerting.verdict import Point
from prmonitor.model.events import NEGATIVE, PENDING, POSITIVE, Floats

Box = Sequence[tuple[Check, Limit]]
"""The limits of one entry that depend on the threshold."""

MOVED_Z = 3
# At high traffic everything moves measurably, so a change of the odds by less is not counted.
NEGLIGIBLE_MOVE = 0.05
SUGGESTION_Z = 2.33
SUGGESTION_POSITIVES = 200
AMPLE_Z = 4


@dataclass(frozen=True)
class Tradeoff:
    thresholds: Floats
    table: Confusion
    """Shape (thresholds,)."""
    is_coarse: bool = False
    """A threshold between two of these may do better than either."""


@dataclass(frozen=True)
class Options:
    """What moving the threshold could do."""

    best_z: float = math.nan
    hoped_z: float = math.nan
    """The most that a threshold between the known ones could reach."""
    feasible: tuple[float, float] | None = None
    suggestion: Point | None = None


def margins(check: Check, limit: Limit, table: Confusion) -> Floats:
    """By how many standard errors each table meets the limit; -inf where it has no outcomes."""
    outcomes = check.outcomes(table)
    rate, bound = outcomes.rate, min(max(limit.value, 1e-9), 1 - 1e-9)
    divergence = sum(
        p * np.log(np.maximum(p, 1e-300) / q) for p, q in ((rate, bound), (1 - rate, 1 - bound))
    )
    side = np.sign(rate - limit.value) * (-1 if check.kind == "max" else 1)
    z = side * np.sqrt(2 * outcomes.size * np.maximum(divergence, 0))
    return np.where(np.isnan(z), -np.inf, z)


def options(box: Box, tradeoff: Tradeoff) -> Options:
    if not box or not len(tradeoff.thresholds):
        return Options()
    each = np.array([margins(check, limit, tradeoff.table) for check, limit in box])
    z = each.min(axis=0)
    best = float(z.max())
    if best == -math.inf:
        return Options()
    hoped = best
    if tradeoff.is_coarse:
        hoped = float(np.maximum(each[:, 1:], each[:, :-1]).min(axis=0).max())
    meeting = tradeoff.thresholds[z >= 0].tolist()
    feasible = (meeting[0], meeting[-1]) if meeting else None
    return Options(best, hoped, feasible, _suggest(box, tradeoff, z))


def _suggest(box: Box, tradeoff: Tradeoff, z: Floats) -> Point | None:
    table = tradeoff.table[0]
    positives = table.both(POSITIVE)
    enough = ratio(positives**2, table.both(POSITIVE, moment=SQUARE)) >= SUGGESTION_POSITIVES
    if z.max() < SUGGESTION_Z or not enough or box[0][0].monitor.predictions.decision:
        return None
    place = int(z.argmax())
    wants_higher = {(c.metric == "precision") != (c.kind == "max") for c, _ in box}
    if len(wants_higher) == 1 and all(check.metric != "f_score" for check, _ in box):
        # Limits that all pull one way are safest at an extreme, so take the least move instead.
        ample = np.flatnonzero(z >= min(z.max(), AMPLE_Z))
        distance = np.abs(tradeoff.thresholds[ample] - box[0][0].bound.threshold)
        place = int(ample[distance.argmin()])
    return point(float(tradeoff.thresholds[place]), cells_of(tradeoff.table[place]))


def cause_of(
    check: Check, limit: Limit, found: Options, now: Cells, healthy: Cells | None
) -> Cause:
    if healthy and _is_base_rate(check, limit, now, healthy):
        return "base_rate"
    if check.metric == "average_precision":
        return "model" if healthy and not _prevalence_moved(now, healthy) else "unclear"
    if found.best_z >= 1:
        return "threshold"
    return "model" if found.hoped_z < -1 else "unclear"


def _is_base_rate(check: Check, limit: Limit, now: Cells, healthy: Cells) -> bool:
    if check.metric == "recall" or not _prevalence_moved(now, healthy):
        return False
    unit = max(now.unit, healthy.unit)
    if _moved(now.tp, now.fn, healthy.tp, healthy.fn, unit):
        return False
    if _moved(now.fp, now.tn, healthy.fp, healthy.tn, unit):
        return False
    if check.metric == "average_precision":
        return True
    cells = np.zeros((2, STATES, 1))
    for state, flagged, below, before in (
        (POSITIVE, now.tp, now.fn, healthy.tp + healthy.fn),
        (NEGATIVE, now.fp, now.tn, healthy.fp + healthy.tn),
    ):
        if not flagged + below:
            return False
        cells[[FLAGGED, BELOW], state, 0] = np.array([flagged, below]) * before / (flagged + below)
    return bool(margins(check, limit, Confusion(cells)) >= 0)


def _prevalence_moved(now: Cells, healthy: Cells) -> bool:
    counts = (now.tp + now.fn, now.fp + now.tn, healthy.tp + healthy.fn, healthy.fp + healthy.tn)
    return _moved(*counts, max(now.unit, healthy.unit))


def _moved(yes: float, no: float, old_yes: float, old_no: float, unit: float) -> bool:
    size, old_size = yes + no, old_yes + old_no
    if not size or not old_size:
        return False
    pooled = (yes + old_yes) / (size + old_size)
    variance = pooled * (1 - pooled)
    chance = MOVED_Z * math.sqrt(variance * unit * (1 / size + 1 / old_size))
    return abs(yes / size - old_yes / old_size) > max(chance, NEGLIGIBLE_MOVE * variance)


def cells_of(table: Confusion) -> Cells:
    """From a single table."""
    weights = [table.of(side, s) for side in (BELOW, FLAGGED) for s in (POSITIVE, NEGATIVE)]
    squares = table.cells[:, [POSITIVE, NEGATIVE], -1].ravel()
    unit = np.nan_to_num(ratio(squares, np.array(weights))).max() or 1.0
    counts = (table.tp, table.fp, table.fn, table.tn, table.both(PENDING), unit)
    return Cells(*map(float, counts))


def point(threshold: float, cells: Cells) -> Point:
    flagged, positives = cells.tp + cells.fp, cells.tp + cells.fn
    precision = cells.tp / flagged if flagged else None
    return Point(threshold, precision, cells.tp / positives if positives else None)
