"""The limits of the config, one by one, each as a rate of good outcomes among all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from prmonitor.aggregate.confusion import (
    BASE,
    BELOW,
    CASES,
    FLAGGED,
    SQUARE,
    WEIGHT,
    Confusion,
    outcome_factors,
    ratio,
)
from prmonitor.aggregate.query import CountRange
from prmonitor.aggregate.tradeoff import point_at
from prmonitor.aggregate.withheld import withheld
from prmonitor.config.monitor import Bound, Metric, MonitorConfig
from prmonitor.model.events import NEGATIVE, PENDING, POSITIVE, UNLABELLED, Floats
from prmonitor.model.spec import View

Kind = Literal["min", "max", "max_drop"]
KINDS: tuple[Kind, ...] = ("min", "max", "max_drop")
ESTIMATED_METRICS: tuple[Metric, ...] = ("precision", "recall", "f_score")


@dataclass(frozen=True)
class Outcomes:
    """Weighted sums, for any number of tables at once."""

    good: Floats
    total: Floats
    unit: Floats
    """The weight of one independent outcome."""
    table: Confusion
    error: float = 0.0
    """Of an estimate."""

    @property
    def rate(self) -> Floats:
        return ratio(self.good, self.total)

    @property
    def size(self) -> Floats:
        """How many independent outcomes would be as precise."""
        return ratio(self.total, self.unit)


@dataclass(frozen=True, eq=False)
class BoundCheck:
    """One limit on one metric of one class."""

    monitor: MonitorConfig
    bound: Bound
    metric: Metric
    kind: Kind
    setting: float
    target: int
    estimated: bool = False

    @property
    def name(self) -> str:
        metric = self.metric.title().replace("_", "")
        return "Estimated" * self.estimated + metric + ("High" if self.kind == "max" else "Low")

    @property
    def class_name(self) -> str:
        return self.monitor.classes[self.target] if self.monitor.classes else ""

    @property
    def beta(self) -> float:
        return self.bound.f_score.beta if self.bound.f_score else 1.0

    @property
    def needs_labels(self) -> bool:
        return (self.metric != "flagged" or bool(self.bound.at)) and not self.estimated

    @property
    def reads_curve(self) -> bool:
        return self.metric == "average_precision" or bool(self.bound.at)

    @property
    def is_against_champion(self) -> bool:
        return self.kind == "max_drop" and self.bound.baseline == "champion"

    @property
    def missing_is_negative(self) -> bool:
        return self.monitor.labels.missing == "negative"

    @property
    def needs_even_labels(self) -> bool:
        """Is it biased when labels reach flagged and unflagged cases at different rates?"""
        return self.needs_labels and self.metric != "precision" and not self.missing_is_negative

    @property
    def view(self) -> View:
        """For the rules that read one window."""
        if self.bound.rule == "plain" and self.bound.view:
            return self.bound.view
        if self.bound.rule == "evidence":
            return "settled" if self.needs_labels else "live"
        awaits_negatives = self.missing_is_negative and (
            self.metric != "recall" or self.reads_curve
        )
        return "settled" if self.needs_labels and awaits_negatives else "live"

    def orient(self, rate: float) -> float:
        """Turn a ratio into one where lower is worse, or back."""
        return 1 - rate if self.kind == "max" else rate

    @cached_property
    def seen(self) -> Floats:
        return outcome_factors(self.metric, self.beta)

    @property
    def open_states(self) -> list[int]:
        # Where no label means "no", a prediction is unlabelled only if its label may be lost.
        return [PENDING, UNLABELLED] if self.missing_is_negative else [PENDING]

    @cached_property
    def cases(self) -> Floats:
        """`seen` in the best and in the worst case for open labels, oriented. Shape (2, 2, ...)."""
        open_states = self.open_states
        high, low = self.seen.copy(), self.seen.copy()
        for table, flagged, below in ((high, POSITIVE, NEGATIVE), (low, NEGATIVE, POSITIVE)):
            table[:, FLAGGED, open_states] = self.seen[:, FLAGGED, [flagged]]
            table[:, BELOW, open_states] = self.seen[:, BELOW, [below]]
        return np.array([low[::-1], high[::-1]] if self.kind == "max" else [high, low])

    @cached_property
    def moments(self) -> tuple[int, int, int]:
        """The moment that is summed, and the two whose quotient is the weight of one outcome."""
        if self.metric != "flagged":
            return WEIGHT, SQUARE, WEIGHT
        if self.monitor.predictions.weight:
            return BASE, SQUARE, WEIGHT
        return BASE, BASE, CASES

    def outcomes(self, table: Confusion) -> Outcomes:
        """From the labels that have come. Not oriented."""
        summed, squares, weights = table.weigh(self.seen, *self.moments)
        unit = np.fmax(ratio(squares[0], weights[0]), ratio(squares[1], weights[1]))
        return Outcomes(summed[0], summed[0] + summed[1], unit * self.seen.max(), table)

    def read(self, counts: CountRange, weights: Floats | None = None) -> Outcomes:
        """For each segment value, at the bound's threshold or at the one that reaches its goal."""
        if at := self.bound.at:
            points = (point_at(curve, *at.goal) for curve in counts.curves(weights))
            return self.outcomes(Confusion.stack(point.table for point in points))
        if self.metric != "average_precision":
            return self.outcomes(counts.at(self.bound.threshold, weights))
        # It is a mean over the positives, and varies like a rate among them.
        curves = counts.curves(weights)
        table = Confusion.stack(curve.at(self.bound.threshold) for curve in curves)
        positives = table.both(POSITIVE)
        rate = np.nan_to_num([curve.average_precision for curve in curves])
        unit = ratio(table.both(POSITIVE, moment=SQUARE), positives)
        return Outcomes(rate * positives, positives, unit, table)

    def trusted(self, outcomes: Outcomes, view: View) -> Outcomes:
        """With no outcomes where the exported ratio would be withheld."""
        if not self.needs_labels:
            return outcomes
        reasons = withheld(outcomes.table, view, self.missing_is_negative)
        shown = reasons.get(self.metric, reasons["f1"]) == ""
        if at := self.bound.at:
            # Where no threshold reaches a precision, nothing is flagged, and recall is truly 0.
            named = [reasons[name] for name in (self.metric, at.goal[0]) if name in reasons]
            shown = np.isin(named, ("", "undefined")).all(axis=0)
            shown &= outcomes.table.both(POSITIVE) + outcomes.table.fp > 0
        return replace(outcomes, total=outcomes.total * shown)

    def cases_in(self, table: Confusion, factors: Floats | None = None) -> float:
        """How many the ratio rests on, whatever their weights."""
        if self.metric == "average_precision":
            return float(table.both(POSITIVE, moment=CASES))
        return float(
            table.weigh(np.sign(self.seen if factors is None else factors), CASES)[0].sum()
        )


def targets_of(config: MonitorConfig, bound: Bound | None = None) -> list[int]:
    if bound and bound.target is not None:
        return [config.classes.index(bound.target)]
    return list(range(len(config.classes) or 1))


def checks_of(config: MonitorConfig) -> Iterator[BoundCheck]:
    for bound in config.bounds:
        for target in targets_of(config, bound):
            for metric, limit in bound.limits.items():
                for kind in KINDS:
                    if (setting := getattr(limit, kind)) is None:
                        continue
                    yield (check := BoundCheck(config, bound, metric, kind, setting, target))
                    if bound.estimated and metric in ESTIMATED_METRICS:
                        yield replace(check, estimated=True)
