"""Reading a check's ratio out of the counts."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.confusion import CASES, SQUARE, Confusion, ratio
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.curve import Curve
from prmonitor.aggregate.histogram import Histogram
from prmonitor.aggregate.withheld import withheld
from prmonitor.alerting.checks import Check, Outcomes
from prmonitor.alerting.histograms import curve_histogram, window_histogram
from prmonitor.model.events import POSITIVE, Ints
from prmonitor.model.spec import HistogramSpec, View

Mask = NDArray[np.bool_]


class Changes:
    """Tells one reader what has changed in a histogram since it last asked."""

    def __init__(self, spec: HistogramSpec) -> None:
        self._spec = spec
        self._seen: Histogram | None = None
        self._version = self._first = 0

    def rows(self, counts: Counts) -> Ints:
        """Rows of the histogram: those that changed, and those that time has completed or begun."""
        histogram, rows = counts.histograms[self._spec], self._spec.buckets
        changed = histogram.stamps[:rows] > self._version
        if histogram is not self._seen:
            changed[:] = True
        elif histogram.first != self._first:
            changed[max(self._first + rows - 1 - histogram.first, 0) :] = True
        self._seen, self._version, self._first = histogram, histogram.version, histogram.first
        return changed.nonzero()[0]


@dataclass(frozen=True)
class Reading:
    """For each segment value."""

    check: Check
    view: View
    outcomes: Outcomes
    table: Confusion
    """At the bound's threshold."""
    error: float = 0.0
    """Of an estimate."""

    def trusted(self) -> Outcomes:
        """With no outcomes where the exported ratio would be withheld."""
        if not self.check.needs_labels:
            return self.outcomes
        reasons = withheld(self.table, self.view, self.check.missing_is_negative)
        shown = reasons.get(self.check.metric, reasons["f1"]) == ""
        return replace(self.outcomes, total=self.outcomes.total * shown)


def read_window(check: Check, counts: Counts) -> Reading:
    if check.metric == "average_precision":
        histogram = curve_histogram(check, check.view)
        return _from_curves(check, histogram.view, counts.curves(histogram))
    histogram = window_histogram(check, check.view, check.bound.per)
    table = counts.total(histogram)[1][:, (histogram.thresholds or ()).index(check.bound.threshold)]
    return Reading(check, histogram.view, check.outcomes(table), table)


def read_buckets(check: Check, counts: Counts, histogram: HistogramSpec, chosen: Mask) -> Reading:
    """From the chosen buckets of each value; for a curve, from their longest unbroken run."""
    if histogram.thresholds:
        table = Confusion(
            counts.histogram(histogram).sum(slice(histogram.buckets), chosen.astype(float))
        )
        return Reading(check, histogram.view, check.outcomes(table), table)
    weights = np.zeros(chosen.shape)
    for place, column in enumerate(chosen.T):
        edges = np.flatnonzero(np.diff(column, prepend=False, append=False)).reshape(-1, 2)
        start, stop = max(edges.tolist(), key=lambda run: run[1] - run[0], default=[0, 0])
        weights[start:stop, place] = 1
    return _from_curves(check, histogram.view, counts.curves(histogram, weights))


def _from_curves(check: Check, view: View, curves: list[Curve]) -> Reading:
    """Average precision is a mean over the positives, and varies like a rate among them."""
    splits = [np.searchsorted(curve.thresholds, check.bound.threshold) for curve in curves]
    cells = [
        [curve.bins[:split].sum(axis=0), curve.bins[split:].sum(axis=0)]
        for curve, split in zip(curves, splits, strict=True)
    ]
    table = Confusion(np.array(cells))
    positives = table.both(POSITIVE)
    rate = np.nan_to_num([curve.average_precision for curve in curves])
    unit = ratio(table.both(POSITIVE, moment=SQUARE), positives)
    outcomes = Outcomes(rate * positives, positives, unit, table.both(POSITIVE, moment=CASES))
    return Reading(check, view, outcomes, table)
