"""Which ratios are left out, and why. A reason is a string; the empty one means "shown"."""

import numpy as np
from numpy.typing import NDArray

from prmonitor.core.confusion import (
    ASSUMED,
    BASE,
    BELOW,
    CASES,
    FLAGGED,
    NEGATIVE,
    POSITIVE,
    SQUARE,
    UNLABELLED,
    Confusion,
    ratio,
)
from prmonitor.core.events import Floats
from prmonitor.core.spec import View

Reasons = NDArray[np.str_]

EXPLANATIONS = {
    "undefined": "There are no cases to divide by.",
    "negatives_pending": "Only positives get labels, so negatives are known once they settle.",
    "labels_missed": "Labels may have been missed, so some negatives are unknown.",
    "uneven_labels": "Labels reach flagged and unflagged cases at different rates.",
}

# A bias below one point is not worth a gap in the chart.
TOLERATED_BIAS = 0.01
COVERAGE_Z = 4


def recall_is_biased(table: Confusion) -> NDArray[np.bool_]:
    """The coverage check: does correcting for each side's labelled share move recall?"""
    above, below = table.of(FLAGGED, moment=BASE), table.of(BELOW, moment=BASE)
    covered_above = ratio(table.tp + table.fp, above)
    covered_below = ratio(table.fn + table.tn, below)
    pooled = ratio(table.both(POSITIVE, NEGATIVE), above + below)

    def variance(side: int) -> Floats:
        labelled = table.of(side, POSITIVE, NEGATIVE)
        unit = ratio(table.of(side, POSITIVE, NEGATIVE, moment=SQUARE), labelled)
        total = table.of(side, moment=BASE)
        mean = ratio(total, table.of(side, moment=CASES))
        return ratio(pooled * np.maximum(np.fmax(unit, mean) - pooled * mean, 0), total)

    differ = (covered_above - covered_below) ** 2 > COVERAGE_Z**2 * (
        variance(FLAGGED) + variance(BELOW)
    )
    found, missed = ratio(table.tp, covered_above), ratio(table.fn, covered_below)
    harmless = np.abs(ratio(found, found + missed) - table.recall) <= TOLERATED_BIAS
    return np.asarray(~np.isnan(table.recall) & ((covered_below == 0) | (differ & ~harmless)))


def withheld(table: Confusion, view: View, missing_is_negative: bool) -> dict[str, Reasons]:
    """Reasons for `precision`, `recall` and `f1`, in the table's leading shape."""
    precision = recall = np.full(np.shape(table.tp), "")
    if not missing_is_negative:
        recall = np.where(recall_is_biased(table), "uneven_labels", "")
    elif view == "live":
        precision = np.full(precision.shape, "negatives_pending")
    else:
        worst = ratio(table.tp, table.of(FLAGGED, POSITIVE, NEGATIVE, ASSUMED, UNLABELLED))
        precision = np.where(table.precision - worst > TOLERATED_BIAS, "labels_missed", "")
    f1 = np.where(precision != "", precision, recall)
    found = {
        "precision": (precision, table.precision),
        "recall": (recall, table.recall),
        "f1": (f1, table.f_score()),
    }
    return {
        metric: np.where((reason == "") & np.isnan(value), "undefined", reason)
        for metric, (reason, value) in found.items()
    }


def curve_withheld(table: Confusion, view: View, missing_is_negative: bool) -> str:
    """The reason for average precision, from the table at the configured thresholds."""
    for reason in withheld(table, view, missing_is_negative)["f1"].ravel().tolist():
        if reason not in ("", "undefined"):
            return str(reason)
    return "" if table.both(POSITIVE).any() else "undefined"
