"""Why a limit is breached, from the counts at every threshold. Pure functions of tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from prmonitor.aggregate.confusion import BELOW, FLAGGED, SQUARE, STATES, WEIGHT, Confusion, ratio
from prmonitor.aggregate.curve import Curve
from prmonitor.aggregate.tradeoff import point_at
from prmonitor.alerting.checks import BoundCheck
from prmonitor.alerting.episode import Cause, ConfusionCounts
from prmonitor.alerting.verdict import Point
from prmonitor.config.monitor import At
from prmonitor.model.events import NEGATIVE, PENDING, POSITIVE, Floats

Constraints = Sequence[tuple[BoundCheck, float]]
"""The limits of one rule group that depend on the threshold."""

MOVED_Z = 3
# At high traffic everything moves measurably, so a change of the odds by less is not counted.
NEGLIGIBLE_MOVE = 0.05
SUGGESTION_Z = 2.33
SUGGESTION_POSITIVES = 200
AMPLE_Z = 4


@dataclass(frozen=True)
class ThresholdOptions:
    """What moving the threshold could do."""

    best_z: float = math.nan
    hoped_z: float = math.nan
    """The most that a threshold between the known ones could reach."""
    feasible: tuple[float, float] | None = None
    suggestion: Point | None = None

    @property
    def cause(self) -> Cause:
        if self.best_z >= 1:
            return "threshold"
        return "model" if self.hoped_z < -1 else "unclear"


def margins(check: BoundCheck, limit: float, table: Confusion) -> Floats:
    """By how many standard errors each table meets the limit; -inf where it has no outcomes."""
    outcomes = check.outcomes(table)
    rate, bound = outcomes.rate, min(max(limit, 1e-9), 1 - 1e-9)
    divergence = sum(
        p * np.log(np.maximum(p, 1e-300) / q) for p, q in ((rate, bound), (1 - rate, 1 - bound))
    )
    side = np.sign(rate - limit) * (-1 if check.kind == "max" else 1)
    z = side * np.sqrt(2 * outcomes.size * np.maximum(divergence, 0))
    return np.where(np.isnan(z), -np.inf, z)


def options(
    constraints: Constraints, thresholds: Floats, tables: Confusion, *, is_coarse: bool
) -> ThresholdOptions:
    """If `is_coarse`, a threshold between two of these may do better than either."""
    if not constraints or not len(thresholds):
        return ThresholdOptions()
    each = np.array([margins(check, limit, tables) for check, limit in constraints])
    z = each.min(axis=0)
    best = float(z.max())
    if best == -math.inf:
        return ThresholdOptions()
    hoped = best
    if is_coarse:
        hoped = float(np.maximum(each[:, 1:], each[:, :-1]).min(axis=0).max())
    feasible = _run_around_best(thresholds, z) if best >= 0 else None
    return ThresholdOptions(best, hoped, feasible, _suggest(constraints, thresholds, tables, z))


def _run_around_best(thresholds: Floats, z: Floats) -> tuple[float, float]:
    """Precision is not monotonic, so others may pass beyond one that fails."""
    failures = np.cumsum(z < 0)
    run = thresholds[(z >= 0) & (failures == failures[z.argmax()])]
    return float(run.min()), float(run.max())


def _suggest(
    constraints: Constraints, thresholds: Floats, tables: Confusion, z: Floats
) -> Point | None:
    table, first = tables[0], constraints[0][0]
    positives = table.both(POSITIVE)
    enough = ratio(positives**2, table.both(POSITIVE, moment=SQUARE)) >= SUGGESTION_POSITIVES
    if z.max() < SUGGESTION_Z or not enough or first.monitor.predictions.decision:
        return None
    index = int(z.argmax())
    wants_higher = {(c.metric == "precision") != (c.kind == "max") for c, _ in constraints}
    if len(wants_higher) == 1 and all(check.metric != "f_score" for check, _ in constraints):
        # Limits that all pull one way are safest at an extreme, so take the least move instead.
        ample = np.flatnonzero(z >= min(z.max(), AMPLE_Z))
        distance = np.abs(thresholds[ample] - first.bound.threshold)
        index = int(ample[distance.argmin()])
    return point(float(thresholds[index]), counts_of(tables[index]))


def cause_of(
    check: BoundCheck,
    limit: float,
    found: ThresholdOptions,
    now: ConfusionCounts,
    healthy: ConfusionCounts | None,
) -> Cause:
    if healthy and _is_base_rate(check, limit, now, healthy):
        return "base_rate"
    if check.metric == "average_precision":
        return "model" if healthy and not _prevalence_moved(now, healthy) else "unclear"
    return found.cause


def cause_at(
    check: BoundCheck, at: At, limit: float, curve: Curve, healthy: ConfusionCounts | None
) -> Cause | None:
    """Of a bound on the tradeoff. None unless this curve breaks it."""

    def margin(own: Curve) -> float:
        return float(margins(check, limit, point_at(own, *at.goal).table))

    now = counts_of(curve.at(check.bound.threshold))
    if not (now.tp + now.fn and now.fp + now.tn) or margin(curve) >= 0:
        return None
    if healthy is None:
        return "model"
    # The present scores, for the healthy numbers of positives and negatives.
    factors = np.full((STATES, 1), (healthy.fp + healthy.tn) / (now.fp + now.tn))
    factors[POSITIVE] = (healthy.tp + healthy.fn) / (now.tp + now.fn)
    z = margin(replace(curve, bins=curve.bins * factors))
    if z < -1:
        return "model"
    return "base_rate" if z >= 0 and _prevalence_moved(now, healthy) else "unclear"


def _is_base_rate(
    check: BoundCheck, limit: float, now: ConfusionCounts, healthy: ConfusionCounts
) -> bool:
    if check.metric == "recall" or not _prevalence_moved(now, healthy):
        return False
    unit = max(now.unit, healthy.unit)
    if _moved(now.tp, now.fn, healthy.tp, healthy.fn, unit):
        return False
    if _moved(now.fp, now.tn, healthy.fp, healthy.tn, unit):
        return False
    if check.metric == "average_precision":
        return True
    if not now.tp + now.fn or not now.fp + now.tn:
        return False
    # The present rates, at the healthy numbers of positives and negatives.
    tp, fn = (x * (healthy.tp + healthy.fn) / (now.tp + now.fn) for x in (now.tp, now.fn))
    fp, tn = (x * (healthy.fp + healthy.tn) / (now.fp + now.tn) for x in (now.fp, now.tn))
    return bool(margins(check, limit, Confusion.from_counts(tp, fp, fn, tn)) >= 0)


def _prevalence_moved(now: ConfusionCounts, healthy: ConfusionCounts) -> bool:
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


def counts_of(table: Confusion) -> ConfusionCounts:
    """From a single table."""
    cells = list(product((BELOW, FLAGGED), (POSITIVE, NEGATIVE)))
    squares, weights = (np.array([table.of(*c, moment=m) for c in cells]) for m in (SQUARE, WEIGHT))
    unit = np.nan_to_num(ratio(squares, weights)).max() or 1.0
    counts = (table.tp, table.fp, table.fn, table.tn, table.both(PENDING), unit)
    return ConfusionCounts(*map(float, counts))


def point(threshold: float, cells: ConfusionCounts) -> Point:
    flagged, positives = cells.tp + cells.fp, cells.tp + cells.fn
    precision = cells.tp / flagged if flagged else None
    return Point(threshold, precision, cells.tp / positives if positives else None)
