"""The ratios of one window, and which of them are withheld."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.cached import CachedConfusion
from prmonitor.aggregate.confusion import CASES, Confusion
from prmonitor.aggregate.counts import Timeline, WindowCounts
from prmonitor.aggregate.projection import Projection, by_cell
from prmonitor.aggregate.ranking import Ranking, ranking
from prmonitor.aggregate.withheld import (
    OF_THE_INPUT,
    Reasons,
    curve_withheld,
    doubted,
    immature,
    unprojected,
    withheld,
)
from prmonitor.config.monitor import DECISION
from prmonitor.model.counters import BlindSpot
from prmonitor.model.events import Floats
from prmonitor.model.spec import Kind, MonitorSpec, Part, View

CELLS = ("tp", "fp", "fn", "tn")
PAIR = ("precision", "recall")
_INHERITED = {"uneven_labels", "immature", *OF_THE_INPUT}


def decimal(threshold: float) -> str:
    """The shortest plain decimal that reads back as this number: `0.5`, `5`, `0.00001`."""
    if threshold == DECISION:
        return "decision"
    return np.format_float_positional(threshold + 0.0, trim="-")


def threshold_json(threshold: float) -> float | str:
    return "decision" if threshold == DECISION else threshold


@dataclass(frozen=True)
class Ratio:
    """One ratio, or the reason why there is none."""

    value: float | None
    reason: str = ""


@dataclass(frozen=True)
class RatioTable:
    """Confusion counts and their ratios. Segments and history have a second axis, of thresholds."""

    rows: Sequence[Any]
    """What the first axis stands for: thresholds, segment values, classes or times."""
    counts: Confusion
    ratios: Mapping[str, Floats]
    """`precision`, `recall` and `f1` in the counts' shape, NaN where withheld."""
    reasons: Mapping[str, Reasons]
    projection: Projection | None = None
    """If the counts are projected, the intervals are of where the ratios will end."""

    def cells(self) -> dict[str, Floats]:
        return {name: getattr(self.counts, name) for name in CELLS}

    def pair(self, *index: int) -> dict[str, Ratio]:
        """Precision and recall in one place of the table."""
        found = ((m, float(self.ratios[m][index]), str(self.reasons[m][index])) for m in PAIR)
        return {metric: Ratio(None if why else value, why) for metric, value, why in found}

    def interval(self, metric: str) -> dict[str, Floats]:
        """The `lower` and `upper` 95% limit of precision or recall, NaN where it is withheld."""
        own = self.projection
        limits = own.interval(metric) if own else getattr(self.counts, f"{metric}_interval")
        lower, upper = np.where(self.reasons[metric] == "", limits, np.nan)
        return {"lower": lower, "upper": upper}


def ratio_table(
    rows: Sequence[Any],
    counts: Confusion,
    view: View,
    spec: MonitorSpec,
    whole: RatioTable | None,
    doubts: Mapping[Kind, Confusion] | None = None,
    misread: str = "",
    projection: Projection | None = None,
) -> RatioTable:
    """`whole` is what the counts are a part of, by segment or by time.

    A part is often too small to prove the uneven labelling that the whole shows. `misread` is a
    reason to withhold every ratio.
    """
    counts = CachedConfusion(counts.cells)
    reasons = withheld(counts, view, spec.missing_is_negative)
    reasons = doubted(counts, doubts or {}, reasons)
    reasons = immature(projection, reasons) if projection else reasons
    if whole is not None:
        for metric, own in reasons.items():
            above = whole.reasons[metric]
            for why in set(above.flat) & _INHERITED:
                reasons[metric] = np.where((own == "") & (above == why), why, reasons[metric])
    if misread:
        reasons = {metric: np.where(own == "", misread, own) for metric, own in reasons.items()}
    return RatioTable(rows, counts, _shown(counts, reasons), reasons)


def _shown(counts: Confusion, reasons: Mapping[str, Reasons]) -> dict[str, Floats]:
    return {m: np.where(why == "", getattr(counts, m), np.nan) for m, why in reasons.items()}


@dataclass(frozen=True)
class WindowReport:
    """One window, view and class."""

    name: str
    view: View
    target: str
    """The class, or "" without classes."""
    _counts: WindowCounts
    _spec: MonitorSpec
    _timelines: Sequence[Timeline]
    _misread: str = ""
    _alerted: Collection[tuple[str, str]] = ()
    """Segment values whose alert fires, with their fields."""

    @property
    def part(self) -> Part:
        return Part(self._counts.variant, self._spec.kind)

    @cached_property
    def total(self) -> RatioTable:
        """By configured threshold."""
        counts, doubts = self._counts, {k: own.total for k, own in self._counts.beside.items()}
        return ratio_table(
            counts.thresholds, counts.total, self.view, self._spec, None, doubts, self._misread,
            counts.projection,
        )  # fmt: skip

    @cached_property
    def misread(self) -> str:
        """The reason, if the way that events are read puts a ratio in doubt at any threshold."""
        if not (self._misread or self._counts.beside.keys() - {"decisions"}):
            return ""
        reasons = self.total.reasons.values()
        return next((why for why in OF_THE_INPUT if any(why in own for own in reasons)), "")

    def decisions(self) -> "WindowReport | None":
        """Of those beside the scores, with the one threshold DECISION."""
        if (counts := self._counts.beside.get("decisions")) is None:
            return None
        counts = replace(counts, thresholds=(DECISION,), variant=self._counts.variant)
        return replace(
            self, _counts=counts, _spec=self._spec.of("decisions"), _misread=self.misread
        )

    def projected(self, blind_spots: Sequence[BlindSpot]) -> "ProjectedReport | None":
        """None until some cohort has shown how many labels come by the end of the wait."""
        if (own := self._counts.projection) is None or not own.maturity.is_complete:
            return None
        lost = [spot for spot in blind_spots if spot.is_certain]
        return ProjectedReport(self, own, lost)

    @property
    def _immature(self) -> str:
        return "immature" * any("immature" in own.tolist() for own in self.total.reasons.values())

    def predictions(self) -> float:
        return float(self.total.counts.both(moment=CASES)[0])

    def label_coverage(self) -> Ratio:
        share = float(self.total.counts.label_coverage[0])
        return Ratio(None, "undefined") if np.isnan(share) else Ratio(share)

    def average_precision(self) -> Ratio:
        reason = curve_withheld(self.total.counts, self.total.reasons)
        reason = reason or self.misread or self._immature
        return Ratio(None, reason) if reason else Ratio(self._counts.curve.average_precision)

    def segments(self) -> Iterator[tuple[str, RatioTable]]:
        """Each field, by its values that have predictions in the window or an alert, in order."""
        for name, (values, counts) in self._counts.segments.items():
            has_alert = np.array([(name, value) in self._alerted for value in values], np.bool_)
            used = np.flatnonzero(counts.both().any(axis=-1) | has_alert)
            rows = [values[i] for i in used]
            doubts = {
                kind: _of_values(*own.segments[name], rows)
                for kind, own in self._counts.beside.items()
            }
            yield name, ratio_table(rows, counts[used], self.view, self._spec, self.total, doubts)

    def curve(self) -> RatioTable:
        """By each threshold of the fine grid that has scores, ascending."""
        curve = self._counts.curve
        rising = slice(None, None, -1 if curve.lower_is_positive else 1)
        return self._table(curve.thresholds[rising].tolist(), curve.confusion[rising])

    def ranking(self) -> Ranking | None:
        """None where the labels would give a biased one."""
        reason = curve_withheld(self.total.counts, self.total.reasons)
        return None if reason or self.misread else ranking(self._counts.curve)

    def history(self) -> RatioTable | None:
        """By the span of each bucket, if the monitor's report has timelines."""
        window_ms = dict(self._spec.windows).get(self.name)
        target = self._spec.classes.index(self.target) if self.target else 0
        for line in self._timelines:
            if (line.spec.window_ms, line.spec.view, line.spec.target, line.part) == (
                window_ms, self.view, target, self.part,
            ):  # fmt: skip
                edges = [line.start_ms(line.first + i) for i in range(len(line.counts.cells) + 1)]
                return self._table(list(pairwise(edges)), line.counts[:, 0], self.total)
        return None

    def _table(
        self, rows: Sequence[Any], counts: Confusion, whole: RatioTable | None = None
    ) -> RatioTable:
        misread = "" if whole else self.misread
        table = ratio_table(rows, counts, self.view, self._spec, whole, misread=misread)
        if whole or not self._immature:
            return table
        # The curve has other thresholds, and what is immature at ours may be at any.
        reasons = {
            metric: np.where(
                (why == "") & ("immature" in self.total.reasons[metric]), "immature", why
            )
            for metric, why in table.reasons.items()
        }
        return RatioTable(rows, counts, _shown(counts, reasons), reasons)


@dataclass(frozen=True)
class ProjectedReport:
    """What a live window will end at."""

    live: WindowReport
    projection: Projection
    _blind_spots: Sequence[BlindSpot]

    @cached_property
    def total(self) -> RatioTable:
        """By configured threshold."""
        is_short = np.asarray(self._is_short().any())
        return self._table(self.live.total.rows, self.projection, is_short)

    def history(self) -> RatioTable:
        """By the span of each bucket."""
        assert self.projection.buckets
        edges = np.ceil(self.projection.edges_ms).astype(np.int64).tolist()
        return self._table([*pairwise(edges)], self.projection.buckets, self._is_short()[:, None])

    def maturity(self) -> dict[str, Floats]:
        """For each threshold, the share of a cell's final labels that has come."""
        return by_cell(self.projection.shares, self.projection.missing_is_negative)

    def curve(self) -> tuple[Floats, dict[str, Floats]]:
        """Ages in milliseconds, and that share at each, in shape (ages, thresholds)."""
        own = self.projection.maturity
        thresholds = tuple(0.5 if t == DECISION else t for t in self.live.total.rows)
        shares = own.shares[:, own.nearest(thresholds)]
        return own.ages_ms, by_cell(shares, self.projection.missing_is_negative)

    def _is_short(self) -> NDArray[np.bool_]:
        edges = self.projection.edges_ms
        is_short = np.zeros(len(edges) - 1, np.bool_)
        for spot in self._blind_spots:
            is_short |= (spot.start_ms < edges[1:]) & (edges[:-1] <= spot.end_ms)
        return is_short

    def _table(
        self, rows: Sequence[Any], own: Projection, is_short: NDArray[np.bool_]
    ) -> RatioTable:
        reasons = unprojected(own, is_short)
        for metric, why in reasons.items() if self.live.misread else ():
            live = self.live.total.reasons[metric]
            reasons[metric] = np.where((why == "") & np.isin(live, OF_THE_INPUT), live, why)
        return RatioTable(rows, own.final, _shown(own.final, reasons), reasons, own)


def _of_values(values: Sequence[str], counts: Confusion, wanted: Sequence[str]) -> Confusion:
    """A row for each of the wanted values, empty where there is none."""
    places = {value: place for place, value in enumerate(values)}
    cells = np.concatenate([counts.cells, np.zeros((1, *counts.cells.shape[1:]))])
    return Confusion(cells[[places.get(value, -1) for value in wanted]])


@dataclass(frozen=True)
class TopClassReport:
    """Precision and recall when each prediction stands for the class with its highest score."""

    classes: RatioTable
    averages: Mapping[str, Mapping[str, Ratio]]
    """By `macro` or `micro`, then by metric."""


def top_class_report(
    tops: Sequence[Confusion], view: View, spec: MonitorSpec, misread: str
) -> TopClassReport:
    """The macro average passes over classes whose ratio is 0/0."""
    counts = Confusion.stack(tops)
    each = ratio_table(spec.classes, counts, view, spec, None, misread=misread)
    macro, micro = {}, {}
    for metric in PAIR:
        reasons = set(each.reasons[metric].tolist())
        if biases := reasons - {"", "undefined"}:
            macro[metric] = micro[metric] = Ratio(None, min(biases))
        elif "" not in reasons:
            macro[metric] = micro[metric] = Ratio(None, "undefined")
        else:
            macro[metric] = Ratio(float(np.nanmean(each.ratios[metric])))
            micro[metric] = Ratio(float(getattr(counts.sum(), metric)))
    return TopClassReport(each, {"macro": macro, "micro": micro})
