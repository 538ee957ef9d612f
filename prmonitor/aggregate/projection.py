"""The counts that a period will end with, once its labels are in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from prmonitor.aggregate.cached import CachedConfusion
from prmonitor.aggregate.confusion import (
    BASE,
    BELOW,
    CASES,
    FLAGGED,
    SQUARE,
    WEIGHT,
    Z_95,
    Confusion,
    ratio,
)
from prmonitor.aggregate.query import CountRange
from prmonitor.labels.maturity import CELLS, FEWEST_LABELS, Maturity, learn
from prmonitor.model.events import ASSUMED, NEGATIVE, PENDING, POSITIVE, UNLABELLED, Floats
from prmonitor.model.spec import AGE_STEPS, BUCKETS_PER_WINDOW

FN, TN, TP, FP = range(CELLS)
LEAST_MATURITY = 0.02
"""With less of its labels in, a period is not projected."""
_MOST_ERROR = 0.1
"""Nor with a greater standard error. A ratio ends at 0 and 1, so that much noise becomes bias."""
_LEAST_VARIANCE = 1e-5
"""Shares are interpolated between ages, so they are never exact."""
_LAGS = 15
"""Buckets up to a quarter of a window apart may have alike rates of labels."""
_TAPER = 1 - np.abs(np.arange(-_LAGS, _LAGS + 1)) / (2 * _LAGS)
_LABELLED = slice(POSITIVE, NEGATIVE + 1)
_WITHIN_BUCKET = np.array([1, 3, 5, 7]) / 8


def maturity_of(development: CountRange, now_ms: int) -> Maturity | None:
    """As it was then. Later changes lie at ages that their cohorts had not reached."""
    spec, counts = development.spec, development.by_bucket()
    labelled = counts.cells[..., _LABELLED, CASES]
    changes = labelled.reshape(len(labelled), AGE_STEPS, -1, CELLS)
    predictions = counts.cells[:, :, 0].sum(axis=(1, 2, 3, 4))
    edges_ms = _edges_ms(development)
    times = now_ms - edges_ms[1:], (edges_ms[:-1] + edges_ms[1:]) / 2
    return learn(changes, predictions, *times, spec.ages_ms, spec.thresholds or ())


def by_cell(shares: Floats, missing_is_negative: bool) -> dict[str, Floats]:
    """Negatives that are assumed have no labels to come."""
    cells = {"tp": TP, "fn": FN} | ({} if missing_is_negative else {"fp": FP, "tn": TN})
    return {name: shares[..., cell] for name, cell in cells.items()}


def _place(cell: int) -> tuple[int, int]:
    """Its side and state."""
    return (BELOW, FLAGGED)[cell // 2], POSITIVE + cell % 2


def _labels(table: Confusion) -> Floats:
    """Shape (..., CELLS)."""
    return table.cells[..., _LABELLED, CASES].reshape(*table.cells.shape[:-3], CELLS)


def _lagged_products(series: Floats) -> Floats:
    """From shape (..., series, buckets) to (..., series, series, lags up to _LAGS either way)."""
    padded = np.zeros((*series.shape[:-1], series.shape[-1] + 2 * _LAGS))
    padded[..., _LAGS:-_LAGS] = series
    shifted = sliding_window_view(padded, series.shape[-1], -1)
    return np.asarray(np.einsum("...ib,...jlb->...ijl", padded[..., _LAGS:-_LAGS], shifted))


def _edges_ms(counts: CountRange) -> Floats:
    buckets = np.arange(counts.buckets.start, counts.buckets.stop + 1, dtype=np.float64)
    return buckets * counts.spec.window_ms / BUCKETS_PER_WINDOW


@dataclass(frozen=True)
class Projection:
    """Arrays have the leading shape of `seen`, which ends with the thresholds."""

    seen: Confusion
    shares: Floats
    """Of each cell's final labels, those that have come. Shape (..., CELLS)."""
    covariances: Floats
    expected: Floats
    """Those final labels, from its predictions on each side at the whole range's rates."""
    missing_is_negative: bool

    maturity: Maturity
    edges_ms: Floats
    buckets: "Projection | None" = None
    """For a whole range, that of each bucket between the edges."""

    @staticmethod
    def of(
        maturity: Maturity, counts: CountRange, code: int, now_ms: int, is_negative: bool
    ) -> "Projection":
        is_split = len(counts.values) > 1 and len(counts.spec.thresholds or ()) == 1
        tables = counts.series(code)[:, None] if is_split else counts.by_bucket()[:, code]
        spans_ms, thresholds = sliding_window_view(_edges_ms(counts), 2), counts.spec.thresholds
        return Projection.over(maturity, tables, spans_ms, thresholds or (), now_ms, is_negative)

    @staticmethod
    def over(
        maturity: Maturity, tables: Confusion, spans_ms: Floats, thresholds: tuple[float, ...],
        now_ms: int, is_negative: bool,
    ) -> "Projection":  # fmt: skip
        """Of tables in shape (buckets, thresholds), each with its start and end."""
        past_ms = np.minimum(spans_ms, now_ms)
        times_ms = past_ms[:, :1] + np.diff(past_ms) * _WITHIN_BUCKET
        blend = maturity.blend(now_ms - times_ms).mean(axis=1)
        columns = maturity.nearest(thresholds)
        shares, covariances = (
            (blend @ own.reshape(len(own), -1)).reshape(-1, *own.shape[1:])
            for own in (maturity.shares[:, columns], maturity.spreads[:, columns])
        )
        behind = maturity.behind(now_ms - times_ms.mean(axis=1), now_ms)[:, columns]
        shares = np.clip(shares - behind, 0, np.maximum(shares, 1))
        # Each bucket's labels are expected in proportion to its predictions on that side.
        sides = tables.cells[..., CASES].sum(axis=-1)
        weights = np.repeat(sides, 2, axis=-1) + 1e-9
        sizes = weights[:, 0].sum(axis=-1)
        rates = _labels(tables).sum(axis=0) / np.maximum((shares * weights).sum(axis=0), 1e-9)
        common = is_negative, maturity, np.append(spans_ms[:, 0], spans_ms[-1, 1])
        return Projection(
            CachedConfusion(tables.sum().cells),
            (shares * weights).sum(axis=0) / weights.sum(axis=0),
            np.einsum("b,b...->...", sizes / sizes.sum(), covariances),
            rates * weights.sum(axis=0),
            *common,
            Projection(tables, shares, covariances, rates * weights, *common),
        )

    @cached_property
    def final(self) -> Confusion:
        """Pending cases become labelled ones, and the rest meet the fate of those without."""
        cells = self.seen.cells.copy()
        labelled, pending = cells[..., _LABELLED, :], self.seen.cells[..., PENDING, :]
        growth = 1 / np.maximum(self.shares, LEAST_MATURITY / 2) - 1
        growth = growth.reshape(*labelled.shape[:-1], 1)
        wanted = (np.maximum(growth, 0) * labelled).sum(axis=-2)[..., CASES]
        room = np.where(pending[..., CASES] > 0, np.fmin(ratio(pending[..., CASES], wanted), 1), 0)
        gained = growth * room[..., None, None] * labelled
        labelled += gained
        taken = gained.sum(axis=-2)
        if cells.shape[-1] > 1:  # Pending cases have no label's weight.
            mean = np.nan_to_num(ratio(pending[..., SQUARE], pending[..., WEIGHT]))
            taken[..., WEIGHT], taken[..., SQUARE] = taken[..., BASE], taken[..., BASE] * mean
        fate = ASSUMED if self.missing_is_negative else UNLABELLED
        cells[..., fate, :] += np.maximum(pending - taken, 0)
        cells[..., PENDING, :] = 0
        return CachedConfusion(cells)

    def is_too_young(self, metric: str) -> NDArray[np.bool_]:
        cells = (TP, FN) if metric == "recall" else (TP,) if self.missing_is_negative else (TP, FP)
        is_early = self.shares[..., cells].min(axis=-1) < LEAST_MATURITY
        return np.asarray(is_early | (self._worst_variance(*cells) > _MOST_ERROR**2))

    @property
    def shortfall(self) -> float:
        """For one table: the share of the usual labels that it lacks, if that is beyond chance."""
        usual = self.maturity.rate * self.seen.both(moment=CASES).item()
        final, seen = (
            t.both(POSITIVE, NEGATIVE, moment=CASES).item() for t in (self.final, self.seen)
        )
        short, variance = 1 - final / (usual or 1), 1 / (seen + 1) + self._relative(TP, TP).item()
        return short if short > min(2 * variance**0.5, 1 / 2) else 0.0

    def is_uneven(self, metric: str, z: float) -> NDArray[np.bool_]:
        """Are a ratio's two kinds of label unequally mature, beyond the error of the curve?"""
        other, shares = FN if metric == "recall" else FP, self.shares
        if self.buckets:  # At the same ages: a model that has just changed is no bias of labels.
            sizes = self.buckets.seen.both(moment=CASES)[:, 0] + 1e-9
            shares = np.average(self.buckets.shares, axis=0, weights=sizes)
        shares = np.maximum(shares, 1e-9)
        variance = self._relative(TP, TP) + self._relative(other, other)
        gap = np.log(shares[..., TP] / shares[..., other])
        variance = np.maximum(variance - 2 * self._relative(TP, other), _LEAST_VARIANCE)
        return np.asarray(gap**2 > z**2 * variance)

    def interval(self, metric: str) -> tuple[Floats, Floats]:
        """Where the ratio will end: it allows for the labels to come, and for the curve's error."""
        value, (good, good_noise) = getattr(self.final, metric), self._final_and_noise(TP)
        variance = good_noise + self._relative(TP, TP)
        if metric == "precision" and self.missing_is_negative:
            # The flagged cases are all there, so only the true ones are in doubt.
            spread = np.exp(Z_95 * np.sqrt(variance + self._unevenness(TP)))
            centre = ratio(good, self.final.tp + self.final.fp)
            lower, upper = centre / spread, centre * spread
        else:
            other = FN if metric == "recall" else FP
            bad, bad_noise = self._final_and_noise(other)
            variance += bad_noise + self._relative(other, other) - 2 * self._relative(TP, other)
            spread = np.exp(Z_95 * np.sqrt(np.maximum(variance, 0) + self._unevenness(TP, other)))
            lower, upper = ratio(good, good + bad * spread), ratio(good, good + bad / spread)
        return np.clip(lower, 0, value), np.clip(upper, value, 1)

    def _worst_variance(self, good: int, bad: int | None = None) -> Floats:
        """Of a ratio, whatever its value. To go by its own interval would show the lucky ones."""
        shares = np.clip(self.shares, LEAST_MATURITY / 2, 1)
        to_come = 1 / shares - 1
        if bad is None:  # Of the flagged cases, and at its worst where all are true.
            cases = self.final.of(FLAGGED, POSITIVE, NEGATIVE, ASSUMED, moment=CASES)
            variance = self._relative(good, good) + ratio(to_come[..., good], cases)
            return variance * (self.seen.of(FLAGGED, PENDING, moment=CASES) > 0)
        cases = self.expected[..., good] + self.expected[..., bad]
        variance = self._relative(good, good) + self._relative(bad, bad)
        variance += ratio(to_come[..., good] + to_come[..., bad], cases / 2)
        variance -= 2 * self._relative(good, bad)
        # That is of the odds' logarithm. The ratio follows it most steeply at a half, by a quarter.
        return variance / 16 * (self.seen.both(PENDING, moment=CASES) > 0)

    def _unevenness(self, good: int, bad: int | None = None) -> Floats | float:
        """The variance of the logarithm of a cell, or of the odds, from rates that wander.

        A range is scaled up as a whole, as if its young buckets had the rates of its old ones.
        """
        if (buckets := self.buckets) is None:
            return 0.0
        cells = [good] if bad is None else [good, bad]
        signs, expected = np.array([1, -1][: len(cells)]), buckets.expected[..., cells]
        due = expected * buckets.shares[..., cells]
        surprises = _labels(buckets.seen)[..., cells] - due
        # How much more each bucket counts in the projection than it will in the end.
        excess = ratio(due, due.sum(axis=0)) - ratio(expected, self.expected[..., cells])
        excess[np.isnan(excess)] = 0
        series = np.array([surprises, due, excess]).transpose(0, 2, 3, 1)
        products, sizes, weights = _lagged_products(series)
        products[..., _LAGS] -= due.sum(axis=0)[..., None] * np.eye(len(cells))  # By chance.
        variance = (products / np.maximum(sizes, 1) * weights) @ _TAPER @ signs @ signs
        # The young buckets' own labels may already show that they differ.
        shift = (excess * surprises / (due + FEWEST_LABELS)).sum(axis=0) @ signs
        return np.asarray(np.maximum(variance, 0) + shift**2)

    def _relative(self, first: int, second: int) -> Floats:
        shares = np.maximum(self.shares, LEAST_MATURITY / 2)
        return ratio(self.covariances[..., first, second], shares[..., first] * shares[..., second])

    def _final_and_noise(self, cell: int) -> tuple[Floats, Floats]:
        """A cell's final weight, and the variance of its logarithm by chance."""
        side, state = _place(cell)
        share = np.clip(self.shares[..., cell], LEAST_MATURITY / 2, 1)
        rest = (1 - share) * (self.seen.of(side, PENDING, moment=CASES) > 0)
        seen, squares = (self.seen.of(side, state, moment=m) for m in (WEIGHT, SQUARE))
        unit = np.where(seen > 0, ratio(squares, seen), 1)
        # Half a label more, so that a cell that has none so far is not taken to stay empty.
        final = self.final.of(side, state) + unit * rest / (2 * share)
        return final, rest / np.maximum(seen / unit + rest / 2, 0.25)
