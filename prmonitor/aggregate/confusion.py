"""Confusion counts and the ratios that follow from them, for any number of tables at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, cast

import numpy as np

from prmonitor.model.events import ASSUMED, NEGATIVE, POSITIVE, Floats

STATES = 5

CASES, BASE, WEIGHT, SQUARE = range(4)
"""Sums in a cell: of 1, of prediction weights, of those times label weights, of the squares."""
MOMENTS = 4

BELOW, FLAGGED = range(2)
"""BELOW is short of the threshold, which is above it if lower scores are positive."""
Z_95 = 1.959963984540054
_ZERO, _NAN = np.array(0.0), np.array(np.nan)
"""Python's numbers would be converted in each call, which small tables notice."""


def ratio(part: Floats, whole: Floats) -> Floats:
    """NaN where the whole is 0."""
    return np.asarray(part / np.where(whole > _ZERO, whole, _NAN))


def sum_states(cells: Floats, states: tuple[int, ...], moment: int) -> Floats:
    """Of cells of shape (..., state, moment). Without weights, one moment stands for all."""
    cells = cells[..., min(moment, cells.shape[-1] - 1)]
    # Adding slices is several times faster than indexing with a list.
    return cast(Floats, sum(cells[..., state] for state in states) if states else cells.sum(-1))


def _running_sums(bins: Floats) -> Floats:
    """Along the score bins. numpy starts a loop for each cell, which is slow if bins are few."""
    if bins.size < 200 * bins.shape[-3] ** 2 or not bins.size:
        return np.cumsum(bins, axis=-3)
    return np.stack([*accumulate(np.moveaxis(bins, -3, 0))], axis=-3)


def outcome_factors(metric: str, beta: float = 1.0) -> Floats:
    """What each cell adds to a ratio's good and bad outcomes. Shape (2, side, state)."""
    good, bad = table = np.zeros((2, 2, STATES))
    if metric == "flagged":
        good[FLAGGED] = bad[BELOW] = 1
        return table
    miss, false_alarm = {"precision": (0, 1), "recall": (1, 0)}.get(metric, (beta**2, 1))
    good[FLAGGED, POSITIVE] = miss + false_alarm
    bad[BELOW, POSITIVE] = miss
    bad[FLAGGED, [NEGATIVE, ASSUMED]] = false_alarm
    return table


@dataclass(frozen=True)
class Confusion:
    """Cells of shape (..., BELOW or FLAGGED, state, moment). Results have the leading shape.

    Without weights all moments are equal, and the last axis has length 1. Undefined is NaN.
    """

    cells: Floats

    @staticmethod
    def from_bins(bins: Floats, lower_is_positive: bool = False) -> "Confusion":
        """Turn (..., n + 1 score bins, state, moment) into a table at each of the n edges."""
        low = _running_sums(bins[..., :-1, :, :])
        high = _running_sums(bins[..., :0:-1, :, :])[..., ::-1, :, :]
        return Confusion(np.stack([high, low] if lower_is_positive else [low, high], axis=-3))

    @staticmethod
    def from_counts(tp: float, fp: float, fn: float, tn: float) -> "Confusion":
        cells = np.zeros((2, STATES, 1))
        cells[:, POSITIVE, 0], cells[:, NEGATIVE, 0] = (fn, tp), (tn, fp)
        return Confusion(cells)

    @staticmethod
    def stack(tables: Iterable["Confusion"]) -> "Confusion":
        return Confusion(np.array([table.cells for table in tables]))

    def __getitem__(self, index: Any) -> "Confusion":
        return Confusion(self.cells[index])

    def sum(self, axis: int = 0) -> "Confusion":
        """Add up along a leading axis, counted from the front."""
        return Confusion(self.cells.sum(axis=axis))

    def of(self, side: int, *states: int, moment: int = WEIGHT) -> Floats:
        """The sum over some states, or over all if none is named."""
        return sum_states(self.cells[..., side, :, :], states, moment)

    def both(self, *states: int, moment: int = WEIGHT) -> Floats:
        return self.of(BELOW, *states, moment=moment) + self.of(FLAGGED, *states, moment=moment)

    def weigh(self, factors: Floats, *moments: int) -> list[Floats]:
        """For each moment, n weighted sums of the cells. `factors` has shape (n, side, state)."""
        sums = np.einsum("gsk,...skm->mg...", factors, self.cells)
        return [sums[min(moment, len(sums) - 1)] for moment in moments]

    @property
    def tp(self) -> Floats:
        return self.of(FLAGGED, POSITIVE)

    @property
    def fp(self) -> Floats:
        return self.of(FLAGGED, NEGATIVE, ASSUMED)

    @property
    def fn(self) -> Floats:
        return self.of(BELOW, POSITIVE)

    @property
    def tn(self) -> Floats:
        return self.of(BELOW, NEGATIVE, ASSUMED)

    @property
    def precision(self) -> Floats:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Floats:
        return ratio(self.tp, self.tp + self.fn)

    @property
    def f1(self) -> Floats:
        return ratio(2 * self.tp, 2 * self.tp + self.fn + self.fp)

    @property
    def flagged_share(self) -> Floats:
        return ratio(self.of(FLAGGED, moment=BASE), self.both(moment=BASE))

    @property
    def label_coverage(self) -> Floats:
        return ratio(self.both(POSITIVE, NEGATIVE, moment=BASE), self.both(moment=BASE))

    @property
    def precision_interval(self) -> tuple[Floats, Floats]:
        return self._wilson(self.fp, self.of(FLAGGED, NEGATIVE, ASSUMED, moment=SQUARE))

    @property
    def recall_interval(self) -> tuple[Floats, Floats]:
        return self._wilson(self.fn, self.of(BELOW, POSITIVE, moment=SQUARE))

    def _wilson(self, bad: Floats, bad_squares: Floats) -> tuple[Floats, Floats]:
        """95% limits of tp / (tp + bad), at the sample size that gives the weighted variance."""
        good, good_squares = self.tp, self.of(FLAGGED, POSITIVE, moment=SQUARE)
        p = ratio(good, good + bad)
        unit = (1 - p) * ratio(good_squares, good) + p * ratio(bad_squares, bad)
        unit = np.where(np.isnan(unit), ratio(good_squares + bad_squares, good + bad), unit)
        k = Z_95**2 * ratio(unit, good + bad)
        centre, half = p + k / 2, np.sqrt(k * p * (1 - p) + k**2 / 4)
        return np.clip((centre - half) / (1 + k), 0, p), np.clip((centre + half) / (1 + k), p, 1)
