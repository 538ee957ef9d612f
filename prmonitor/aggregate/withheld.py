"""Which ratios are left out, and why. A reason is a string; the empty one means "shown"."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.confusion import (
    BASE,
    BELOW,
    CASES,
    FLAGGED,
    SQUARE,
    WEIGHT,
    Confusion,
    ratio,
)
from prmonitor.aggregate.projection import Projection
from prmonitor.model.events import ASSUMED, NEGATIVE, POSITIVE, UNLABELLED, Floats
from prmonitor.model.spec import Kind, View

Reasons = NDArray[np.str_]

EXPLANATIONS = {
    "undefined": "There are no cases to divide by.",
    "negatives_pending": "Only positives get labels, so negatives are known once they settle.",
    "labels_missed": "Labels may have been missed, so some negatives are unknown.",
    "immature": "Some labels come sooner than others, so this will move as the rest come.",
    "too_young": "Too few of the labels have come to project from.",
    "uneven_labels": "Labels reach flagged and unflagged cases at different rates.",
    "conflicts": "Ids repeat with other scores, as when several models share a topic.",
    "several_labels": "Cases get a second class at once, which may be a tag or a correction.",
    "decisions_unread": "No decision has ever matched the labels' positive values.",
}
DOUBTS: dict[Kind, str] = {"conflicts": "conflicts", "relabelled": "several_labels"}
"""The reason that each part of the counts can give."""
OF_THE_INPUT = (*DOUBTS.values(), "decisions_unread")
"""Reasons that come from how the events are read, and so touch all that is made of them."""

# A bias below one point is not worth a gap in the chart.
TOLERATED_BIAS = 0.01
COVERAGE_Z = 4
MATURITY_Z = 3


def _coverage(table: Confusion, side: int, moment: int) -> Floats:
    labelled = table.of(side, POSITIVE, NEGATIVE, ASSUMED, moment=moment)
    return ratio(labelled, table.of(side, moment=BASE))


def _coverages_differ(table: Confusion, moment: int) -> NDArray[np.bool_]:
    """A two-proportion test, with each side as uncertain as its weights make it."""
    pooled = ratio(table.both(POSITIVE, NEGATIVE, moment=moment), table.both(moment=BASE))

    def variance(side: int) -> Floats:
        total = table.of(side, moment=BASE)
        unit = mean = ratio(total, table.of(side, moment=CASES))
        if moment == WEIGHT:
            squares = table.of(side, POSITIVE, NEGATIVE, moment=SQUARE)
            unit = np.fmax(ratio(squares, table.of(side, POSITIVE, NEGATIVE)), mean)
        return ratio(pooled * np.maximum(unit - pooled * mean, 0), total)

    gap = _coverage(table, FLAGGED, moment) - _coverage(table, BELOW, moment)
    return gap**2 > COVERAGE_Z**2 * (variance(FLAGGED) + variance(BELOW))


def recall_is_biased(table: Confusion) -> NDArray[np.bool_]:
    """The coverage check: does correcting for each side's labelled share move recall?"""
    covered_below, recall = _coverage(table, BELOW, WEIGHT), table.recall
    found = ratio(table.tp, _coverage(table, FLAGGED, WEIGHT))
    corrected = ratio(found, found + ratio(table.fn, covered_below))
    is_defined = ~np.isnan(recall)
    moves = is_defined & ~(np.abs(corrected - recall) <= TOLERATED_BIAS)
    if moves.any():  # Seldom, and the test is the dearer half.
        moves = moves & _coverages_differ(table, WEIGHT)
        if table.cells.shape[-1] > 1:
            # Where labels reach both sides alike, their weights are amounts and correct nothing.
            moves = moves & _coverages_differ(table, BASE)
    return np.asarray(moves | (is_defined & (covered_below == 0)))


def leeway(kind: Kind, table: Confusion, doubts: Confusion) -> dict[str, Floats]:
    """How far each ratio could be from the truth, given the table of the cases in doubt."""
    if kind == "relabelled":
        # Which classes were lost is not known, only that each such case lost one.
        share = ratio(doubts.both(), table.both(POSITIVE, NEGATIVE))
        return dict.fromkeys(("precision", "recall", "f1"), share)
    # Each conflict could lie on either side: at best on the right one, at worst on the wrong.
    ends = [
        (table.tp + doubts.fn, table.fp - doubts.fp),
        (table.tp - doubts.tp, table.fp + doubts.tn),
    ]
    precision = np.fmax(*(abs(ratio(tp, tp + fp) - table.precision) for tp, fp in ends))
    recall = ratio(np.maximum(doubts.tp, doubts.fn), table.tp + table.fn)
    return {"precision": precision, "recall": recall, "f1": np.fmax(precision, recall)}


def doubted(
    table: Confusion, doubts: Mapping[Kind, Confusion], reasons: dict[str, Reasons]
) -> dict[str, Reasons]:
    """With further reasons, given the tables of those predictions that are in doubt."""
    reasons = dict(reasons)
    for kind in (kind for kind in DOUBTS if kind in doubts):
        for metric, room in leeway(kind, table, doubts[kind]).items():
            is_new = (room > TOLERATED_BIAS) & (reasons[metric] == "")
            reasons[metric] = np.where(is_new, DOUBTS[kind], reasons[metric])
    return reasons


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
    return {
        metric: np.where((reason == "") & np.isnan(getattr(table, metric)), "undefined", reason)
        for metric, reason in {"precision": precision, "recall": recall, "f1": f1}.items()
    }


def immature(projection: Projection, reasons: dict[str, Reasons]) -> dict[str, Reasons]:
    """With further reasons, where the live ratio is not what it will end at, beyond chance."""
    moved = {}
    for metric in ("precision", "recall"):
        live, final = getattr(projection.seen, metric), getattr(projection.final, metric)
        moved[metric] = np.abs(live - final) > TOLERATED_BIAS
        if (moved[metric] & (reasons[metric] == "")).any():
            moved[metric] &= projection.is_uneven(metric, MATURITY_Z)
    moved["f1"] = moved["precision"] | moved["recall"]
    return {m: np.where(moved[m] & (why == ""), "immature", why) for m, why in reasons.items()}


def unprojected(projection: Projection, is_short: NDArray[np.bool_]) -> dict[str, Reasons]:
    """The reasons of the projected view. `is_short` where labels are known to be missing."""
    reasons = withheld(projection.final, "settled", projection.missing_is_negative)
    for metric in ("precision", "recall"):
        reasons[metric] = np.where(projection.is_too_young(metric), "too_young", reasons[metric])
    if projection.missing_is_negative:
        is_missed = is_short & (reasons["precision"] == "")
        reasons["precision"] = np.where(is_missed, "labels_missed", reasons["precision"])
    first, second = reasons["precision"], reasons["recall"]
    return reasons | {
        "f1": np.where(first != "", first, np.where(second != "", second, reasons["f1"]))
    }


def curve_withheld(table: Confusion, reasons: Mapping[str, Reasons]) -> str:
    """The reason for average precision, from the table at the configured thresholds."""
    for reason in reasons["f1"].tolist():
        if reason not in ("", "undefined", "immature", *OF_THE_INPUT):
            return str(reason)
    return "" if table.both(POSITIVE).any() else "undefined"
