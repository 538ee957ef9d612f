"""Each variant beside the champion: the part of a report that says better, worse or too early."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prmonitor.aggregate.comparison.differences import Comparison, Difference, Judgement, Side
from prmonitor.aggregate.comparison.sources import of_period
from prmonitor.aggregate.confusion import CASES
from prmonitor.aggregate.tradeoff import point_at
from prmonitor.config.monitor import MOST_COMPARED
from prmonitor.export.report import Json, MonitorReport
from prmonitor.export.windows import PAIR, WindowReport
from prmonitor.model.events import OTHER_SEGMENT
from prmonitor.model.variants import lag_ms

BASES = ("average_precision", "same_share", "same_threshold")
_DECIDING = ("average_precision", "recall", "f1")
"""For each of the bases, in the order in which they decide."""
_NOTHING = Difference(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Row:
    """One figure of both."""

    basis: str
    metric: str
    threshold: float | None
    """The champion's. None for average precision."""
    difference: Difference
    withheld: str = ""

    @property
    def judgement(self) -> Judgement | None:
        """None for the flagged share, of which more is neither better nor worse."""
        return None if self.metric == "flagged" else self.difference.judgement

    def to_json(self) -> Json:
        found = self.difference
        numbers = found.champion, found.variant, found.value, *found.interval
        names = "champion", "variant", "difference", "lower", "upper"
        return {
            **{name: None if np.isnan(x) else x for name, x in zip(names, numbers, strict=True)},
            "verdict": self.judgement,
            **({"withheld": self.withheld} if self.withheld else {}),
        }


@dataclass(frozen=True)
class ComparisonReport:
    """One variant, window, view and class."""

    champion: WindowReport
    variant: WindowReport
    _comparison: Comparison
    _columns: Sequence[int]

    @property
    def names(self) -> dict[str, str]:
        return {"variant": self.variant.part.variant, "champion": self.champion.part.variant}

    @property
    def cases(self) -> dict[str, int]:
        """Those that were compared: of each, and how many of them as pairs."""
        found = self._comparison
        each = {"champion": found.champion, "variant": found.variant}
        counted = {name: round(side.curve.bins[..., CASES].sum()) for name, side in each.items()}
        return counted | {"paired": round(found.paired_cases)}

    @cached_property
    def rows(self) -> Sequence[Row]:
        found, why = self._comparison, self._curve_withheld
        area = _NOTHING if why else found.average_precision()
        rows = [Row("average_precision", "average_precision", None, area, why)]
        figures = [("same_threshold", m, found.at_threshold) for m in (*PAIR, "f1", "flagged")]
        figures += [("same_share", metric, found.at_share) for metric in PAIR]
        for column in self._columns:
            for basis, metric, measure in figures:
                why, threshold = self._withheld(metric, column), self.champion.total.rows[column]
                own = _NOTHING if why else measure(metric, column)
                rows.append(Row(basis, metric, threshold, own, why))
        return rows

    @cached_property
    def verdict(self) -> tuple[Judgement, str | None]:
        """With the first basis on which the variant differs, and does so in one direction."""
        for basis, metric in zip(BASES, _DECIDING, strict=True):
            rows = (row for row in self.rows if (row.basis, row.metric) == (basis, metric))
            if len(found := {row.difference.judgement for row in rows} - {"too early"}) == 1:
                return found.pop(), basis
        return "too early", None

    @cached_property
    def equivalents(self) -> Mapping[float, float | None]:
        """For each threshold, the variant's that flags the share that the champion does there."""
        found, thresholds = self._comparison, self.champion.total.rows
        points = {
            i: point_at(found.variant.curve, "flagged", found.share(i)) for i in self._columns
        }
        return {thresholds[i]: point.threshold for i, point in points.items()}

    def to_json(self) -> Json:
        """As the API and `replay --json` give it."""
        thresholds: dict[float | None, Json] = {
            threshold: {
                "threshold": threshold,
                "same_threshold": {},
                "same_share": {"threshold": own},
            }
            for threshold, own in self.equivalents.items()
        }
        for row in self.rows[1:]:
            thresholds[row.threshold][row.basis][row.metric] = row.to_json()
        sides = {"champion": self._comparison.champion, "variant": self._comparison.variant}
        return {
            **self.names,
            "class": self.variant.target,
            "verdict": self.verdict[0],
            "decided_by": self.verdict[1],
            "cases": self.cases,
            "average_precision": self.rows[0].to_json(),
            "thresholds": list(thresholds.values()),
            "curves": None if self._curve_withheld else {n: _curve(s) for n, s in sides.items()},
        }

    @cached_property
    def _curve_withheld(self) -> str:
        return self.champion.average_precision().reason or self.variant.average_precision().reason

    def _withheld(self, metric: str, column: int) -> str:
        """Labels that follow the champion's flags also bias the precision of its shadow."""
        metrics = [] if metric == "flagged" else [metric]
        if metric == "precision" and self._comparison.paired_cases:
            metrics.append("recall")
        tables = self.champion.total, self.variant.total
        reasons = (str(table.reasons[own][column]) for own in metrics for table in tables)
        return next((why for why in reasons if why not in ("", "undefined")), "")


def _curve(side: Side) -> Json:
    table = side.curve.confusion
    known = np.flatnonzero(table.precision + table.recall >= 0)
    known = known[side.curve.thresholds[known].argsort()]
    columns = {"threshold": side.curve.thresholds, **{m: getattr(table, m) for m in PAIR}}
    return {name: column[known].tolist() for name, column in columns.items()}


def comparisons(monitor: MonitorReport, **only: str) -> Iterator[ComparisonReport]:
    """Of the windows or the period in which both have predictions. `only` has a table's names."""
    champion = monitor.variants.get(monitor.champion or "")
    if champion is None or len(monitor.variants) < 2:
        return
    spec, by_class = monitor.snapshot.spec, None
    if monitor.period and monitor.past:
        by_class = of_period(monitor.past, monitor.period)
    for name, report in monitor.variants.items():
        for theirs, own in zip(champion.windows(), report.windows(), strict=True):
            names = {"window": own.name, "view": own.view, "class": own.target, "variant": name}
            is_wanted = (
                name not in (champion.variant, OTHER_SEGMENT) and only.items() <= names.items()
            )
            if not (is_wanted and theirs.predictions() and own.predictions()):
                continue
            target = spec.classes.index(own.target) if own.target else 0
            counts = (
                by_class[target] if by_class else monitor.snapshot.sides[own.name, own.view, target]
            )
            lag = lag_ms(monitor.snapshot.counters.variants, champion.variant, name)
            found = Comparison.of(
                counts, champion.variant, name, len(own.total.rows), spec.lower_is_positive, lag
            )
            if len(found.variant.curve.bins):
                yield ComparisonReport(theirs, own, found, _columns(monitor, own.total.rows))


def _columns(monitor: MonitorReport, thresholds: Sequence[float]) -> Sequence[int]:
    if len(thresholds) <= MOST_COMPARED:
        return range(len(thresholds))
    wanted = {bound.threshold for bound in monitor.config.bounds if bound.needs_threshold}
    wanted.add(thresholds[(len(thresholds) - 1) // 2])
    return [column for column, threshold in enumerate(thresholds) if threshold in wanted]
