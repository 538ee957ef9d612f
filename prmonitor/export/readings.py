"""Ratios as they may be shown. Every output reads them here, so that all withhold the same ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from prmonitor.aggregate.confusion import WEIGHT, Confusion
from prmonitor.aggregate.counts import Snapshot, WindowCounts
from prmonitor.aggregate.withheld import Reasons, curve_withheld, withheld
from prmonitor.model.events import Floats
from prmonitor.model.spec import MonitorSpec, View

CELLS = ("tp", "fp", "fn", "tn")
SIDES = ("lower", "upper")
PAIR = ("precision", "recall")


def decimal(threshold: float) -> str:
    """The shortest plain decimal that reads back as this number: `0.5`, `5`, `0.00001`."""
    return np.format_float_positional(threshold + 0.0, trim="-")


@dataclass(frozen=True)
class _Remembering(Confusion):
    """The ratios of one table ask for the same few sums about a hundred times."""

    sums: dict[tuple[int, ...], Floats] = field(default_factory=dict)

    def of(self, side: int, *states: int, moment: int = WEIGHT) -> Floats:
        key = side, min(moment, self.cells.shape[-1] - 1), *states
        if key not in self.sums:
            self.sums[key] = super().of(side, *states, moment=moment)
        return self.sums[key]


@dataclass(frozen=True)
class Readings:
    counts: Confusion
    ratios: Mapping[str, Floats]
    """`precision`, `recall` and `f1` in the counts' shape, NaN where withheld."""
    reasons: Mapping[str, Reasons]

    def cell(self, name: str) -> Floats:
        counts: Floats = getattr(self.counts, name)
        return counts

    def interval(self, metric: str) -> list[Floats]:
        """The lower and upper 95% limit of precision or recall, NaN where it is withheld."""
        limits = getattr(self.counts, f"{metric}_interval")
        return [np.where(self.reasons[metric] == "", limit, np.nan) for limit in limits]


def read(
    counts: Confusion, view: View, missing_is_negative: bool, whole: Readings | None = None
) -> Readings:
    """`whole` is what the counts are a part of, by segment or by time.

    A part is often too small to prove the uneven labelling that the whole shows.
    """
    counts = _Remembering(counts.cells)
    reasons = withheld(counts, view, missing_is_negative)
    if whole is not None:
        for metric, own in reasons.items():
            inherited = (own == "") & (whole.reasons[metric] == "uneven_labels")
            reasons[metric] = np.where(inherited, "uneven_labels", own)
    values = {"precision": counts.precision, "recall": counts.recall, "f1": counts.f_score()}
    shown = {metric: np.where(reasons[metric] == "", v, np.nan) for metric, v in values.items()}
    return Readings(counts, shown, reasons)


def read_segments(
    table: WindowCounts, spec: MonitorSpec, whole: Readings
) -> Iterator[tuple[str, list[str], Readings]]:
    """Each field, its values that have predictions in the window, and their readings."""
    for name, (values, counts) in table.segments.items():
        used = np.flatnonzero(counts.both().any(axis=-1))
        readings = read(counts[used], table.view, spec.missing_is_negative, whole)
        yield name, [values[i] for i in used], readings


@dataclass(frozen=True)
class Reading:
    """One ratio, or the reason why there is none."""

    value: float | None
    reason: str = ""


def average_precision(table: WindowCounts, spec: MonitorSpec) -> Reading:
    reason = curve_withheld(_Remembering(table.total.cells), table.view, spec.missing_is_negative)
    return Reading(None, reason) if reason else Reading(table.curve.average_precision)


@dataclass(frozen=True)
class TopClass:
    """Precision and recall when each prediction stands for the class with its highest score."""

    classes: Readings
    """Shape (classes,)."""
    averages: Mapping[str, Mapping[str, Reading]]
    """By `macro` or `micro`, then by metric."""


def top_class(snapshot: Snapshot, window: str, view: View) -> TopClass:
    """For a monitor with classes. The macro average passes over classes whose ratio is 0/0."""
    tops = {t.target: t.top for t in snapshot.tables if (t.window, t.view) == (window, view)}
    counts = Confusion(np.stack([top.cells for c in snapshot.spec.classes if (top := tops[c])]))
    each = read(counts, view, snapshot.spec.missing_is_negative)
    macro, micro = {}, {}
    for metric in PAIR:
        reasons = set(each.reasons[metric].tolist())
        if biases := reasons - {"", "undefined"}:
            macro[metric] = micro[metric] = Reading(None, min(biases))
        elif "" not in reasons:
            macro[metric] = micro[metric] = Reading(None, "undefined")
        else:
            macro[metric] = Reading(float(np.nanmean(each.ratios[metric])))
            micro[metric] = Reading(float(getattr(counts.sum(), metric)))
    return TopClass(each, {"macro": macro, "micro": micro})
