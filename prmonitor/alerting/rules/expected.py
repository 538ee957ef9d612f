"""The best and worst case for open labels, if they come no slower or faster than they ever have.

Scaling a young bucket's few labels up would pass them off as many. So each kind of outcome is
scaled down to the maturity of the slowest, which leaves the same ratio and honest evidence.
"""

import numpy as np

from prmonitor.aggregate.confusion import BELOW, FLAGGED, STATES
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.projection import FN, FP, TP
from prmonitor.alerting.checks import BoundCheck
from prmonitor.alerting.rules.prefix_sums import PrefixSums
from prmonitor.labels.maturity import Maturity
from prmonitor.model.counters import BlindSpot
from prmonitor.model.events import ASSUMED, NEGATIVE, PENDING, POSITIVE, UNLABELLED, Floats, Ints
from prmonitor.model.spec import BUCKETS_PER_WINDOW, HistogramSpec, start_of

_SWINGS, _SLACK = 2.5, 0.05
"""The margin: so many of the cohorts' deviations, and this much of what has yet to come."""
_LAG_SHARE, _LEAST_LAG_MS = 0.005, 120_000
"""Labels may be behind the curve by this share of the wait: a cohort averages its hours out, and a
fault in the feed takes a moment to show."""
_RIPENING = 1.1
"""A span is tried again and again as it ripens, so it gets a third of the budget of false alerts.
Where negatives are assumed, the margin alone makes up for that."""
_SHARE_MARGIN, _SHARE_STEP = 1.15, 0.05
_TYPICAL_RATE = 0.95
_TICKS_PER_WAIT, _LEAST_TICK = 480, 3
"""Rows ripen in ticks of a few buckets, since all young ones must then be summed again."""
_PHASE_MS = 2 * 3_600_000
"""The time of the week is followed this closely."""
_BLUR_MS = 6 * 3_600_000
"""The week's lags are smoothed, so a weekly batch shows in them this long before it comes."""


class ExpectedSums(PrefixSums):
    """They are scanned beside the plain sums, which need no history but wait for nearly all."""

    projects = True

    def __init__(self, check: BoundCheck, histogram: HistogramSpec) -> None:
        super().__init__(check, histogram)
        self.blind_spots: tuple[BlindSpot, ...] = ()
        self._has_assumed = check.missing_is_negative and check.seen[1, FLAGGED, ASSUMED] > 0
        self.extra_evidence = 0.0 if self._has_assumed else _RIPENING
        self._wait_ms = check.monitor.labels.wait.ms
        self._row_ms = histogram.window_ms / BUCKETS_PER_WINDOW
        self._ages_ms = self._row_ms * np.arange(histogram.buckets - 1, -1, -1)
        """Of each row's start, as a tick begins."""
        self._lag_ms = max(_LAG_SHARE * self._wait_ms, _LEAST_LAG_MS)
        self._tick = max(int(self._wait_ms / _TICKS_PER_WAIT / self._row_ms), _LEAST_TICK)
        ripe = int((self._wait_ms + self._lag_ms) / self._row_ms) + 2 * self._tick
        self._young = np.arange(max(histogram.buckets - 1 - ripe, 0), histogram.buckets)
        self._basis: object = None
        self._table, self._ticked = np.zeros(0), 0

    def is_of_use(self, counts: Counts) -> bool:
        """Otherwise the plain sums know as much within a window."""
        is_slow = self._wait_ms >= self._check.bound.window.ms
        is_partial = self._check.missing_is_negative and any(d.share < 1 for d in self.blind_spots)
        maturity = counts.maturity(self._check.target) if is_slow or is_partial else None
        if not (is_known := bool(maturity and maturity.is_complete)):
            self._basis = None
        return is_known

    def ripens_at_ms(self, counts: Counts) -> float:
        """When time alone may next change the cases."""
        histogram = counts.histograms[self.histogram]
        if self._wait_ms < self._check.bound.window.ms and not self.blind_spots:
            return np.inf
        if not histogram.stamps[self._young[0] :].any():
            return np.inf
        tick = (histogram.first + self.histogram.buckets - 1) // self._tick
        return start_of((tick + 1) * self._tick, self.histogram.window_ms)

    def _cases(self, counts: Counts, changed: Ints) -> tuple[Floats, Ints]:
        rows, maturity = self.histogram.buckets, counts.maturity(self._check.target)
        assert maturity
        tick, since = divmod(counts.histograms[self.histogram].first + rows - 1, self._tick)
        now_ms = tick * self._tick * self._row_ms
        phase_ms = (now_ms // _PHASE_MS + 0.5) * _PHASE_MS if maturity.has_lags else 0
        spots = [(own.start_ms, own.end_ms, _rounded_up(own.share)) for own in self.blind_spots]
        if (basis := (maturity, phase_ms, spots, tick if spots else 0)) != self._basis:
            starts_ms, kept = now_ms - self._ages_ms, np.ones(rows)
            for start_ms, end_ms, share in spots:
                is_reached = (start_ms < starts_ms + self._row_ms) & (starts_ms <= end_ms)
                kept[is_reached] = np.minimum(kept[is_reached], 1 - share)
            table = self._expected(maturity, kept, phase_ms)
            # Rows that begin within a tick count for nothing until the next.
            self._table = np.concatenate([table, np.zeros_like(table[: self._tick])])
            self._basis, changed = basis, np.arange(rows)
        elif tick != self._ticked:
            young = self._young if tick == self._ticked + 1 else np.arange(rows)
            changed = np.concatenate([changed[: changed.searchsorted(young[0])], young])
        self._ticked = tick
        return self._table[since : since + rows], changed

    def _expected(self, maturity: Maturity, kept: Floats, now_ms: float) -> Floats:
        """As `BoundCheck.cases` for each row. `kept` is the least share of labels not lost."""
        check, (column,) = self._check, maturity.nearest((self._check.bound.threshold,))
        # What is open after the wait may be anything, unless a gap says how much is missing.
        is_open = (kept < 1) | (self._ages_ms <= self._wait_ms + self._lag_ms)
        youngest = self._ages_ms[is_open] - self._row_ms - self._lag_ms
        oldest = self._ages_ms[is_open] + self._tick * self._row_ms + self._lag_ms / 2
        young, old = maturity.blend(youngest), maturity.blend(oldest)
        before, after = (
            [maturity.behind(ages, now_ms + ms)[:, column] for ms in (0, blur_ms)]
            for ages, blur_ms in ((youngest, -_BLUR_MS), (oldest, _BLUR_MS))
        )
        least = np.maximum(young @ maturity.shares[:, column] - np.max(before, axis=0), 0)
        if maturity.has_lags:
            # A weekend's own predictions have no labels at all, and lags are not that exact.
            backlog_ms = np.maximum(*(maturity.backlog_ms(now_ms - ms) for ms in (0, _BLUR_MS)))
            prompt = np.minimum(least, maturity.prompt(self._lag_ms)[column])
            least = np.where(youngest[:, None] < backlog_ms[column], prompt, least)
        most = np.maximum(old @ maturity.shares[:, column] - np.min(after, axis=0), 0)
        bad, has_assumed = check.seen[1], self._has_assumed
        others = [FN] * int(bad[BELOW, POSITIVE] > 0)
        others += [FP] * int(bad[FLAGGED, NEGATIVE] > 0 and not has_assumed)
        margin = _margin(maturity, column, young, least, others, has_assumed)
        least *= kept[is_open, None]
        high, low = most.copy(), least.copy()
        high[:, TP], low[:, TP] = least[:, TP] * margin, most[:, TP] / np.maximum(margin, 1e-9)
        cases = [self._factors(own, others, has_assumed) for own in (high, low)]
        ordered = [own[:, ::-1] for own in cases[::-1]] if check.kind == "max" else cases
        table = check.cases[None].repeat(len(kept), axis=0)
        table[is_open] = np.stack(ordered, axis=1)
        return table

    def _factors(self, shares: Floats, others: list[int], has_assumed: bool) -> Floats:
        """If these shares of the final labels have come. Shape (rows, good or bad, side, state)."""
        check = self._check
        common = np.minimum(shares[:, [TP, *others]].min(axis=1), 1)
        scales = common[:, None] / np.maximum(shares, 1e-12)
        table = np.zeros((len(shares), 2, 2, STATES))
        table[:, 0, FLAGGED, POSITIVE] = check.seen[0, FLAGGED, POSITIVE] * scales[:, TP]
        table[:, 1, BELOW, POSITIVE] = (
            check.seen[1, BELOW, POSITIVE] * scales[:, FN] * (FN in others)
        )
        cost = check.seen[1, FLAGGED, NEGATIVE]
        if not has_assumed:
            table[:, 1, FLAGGED, NEGATIVE] = cost * scales[:, FP] * (FP in others)
            return table
        # The false ones are all flagged cases less the true ones.
        table[:, 1, FLAGGED, [PENDING, UNLABELLED, POSITIVE, NEGATIVE, ASSUMED]] = (
            cost * common[:, None]
        )
        table[:, 1, FLAGGED, POSITIVE] -= cost * scales[:, TP]
        # That makes them as noisy as the true ones, which are many more.
        rate = _TYPICAL_RATE if check.kind == "max_drop" else min(check.setting, _TYPICAL_RATE)
        table *= ((1 - rate) / (1 - rate * common))[:, None, None, None]
        return table


def _rounded_up(share: float) -> float:
    """An open gap's share is an estimate, and changes a little with every label."""
    return min(float(np.ceil(_SHARE_MARGIN * share / _SHARE_STEP + 0.5)) * _SHARE_STEP, 1.0)


def _setbacks(maturity: Maturity, column: int, blend: Floats) -> Floats:
    """The part of each share that may be lacking. Between two ages the curve is only a guess.

    A batch, or a fixed delay, may bring all of a step's labels at its very end. So a step is
    trusted to rise no faster than the one before, and to keep the setback that it began with.
    """
    edges, shares = maturity.ages_ms, maturity.shares[:, column]
    step = (blend > 0).argmax(axis=1)
    slopes = np.maximum(np.diff(shares, axis=0) / np.diff(edges)[:, None], 0)
    rise = slopes[np.maximum(step - 1, 0)] * (blend @ edges - edges[step])[:, None]
    jump = 1 - (shares[step] + rise) / np.maximum(blend @ shares, 1e-9)
    lacked = maturity.setbacks[:, column] / np.maximum(shares, 1e-9)
    return np.asarray(np.maximum(jump, 0) + np.maximum(lacked[step], blend @ lacked))


def _margin(
    maturity: Maturity,
    column: int,
    blend: Floats,
    least: Floats,
    others: list[int],
    has_assumed: bool,
) -> Floats:
    """The least that the true positives' maturity may be beside the others', against the curve."""
    shares = np.maximum(blend @ maturity.shares[:, column], 1e-9)
    covariances = np.tensordot(blend, maturity.covariances[:, column], 1)
    sizes = np.maximum(shares, least)  # On a weekday, more has come than the curve says.
    relative = covariances / (sizes[:, :, None] * sizes[:, None, :])
    own = relative[:, TP, TP]
    # What delays both kinds alike, as a weekend may, leaves their ratio as it is.
    variances = [own + relative[:, o, o] - 2 * relative[:, TP, o] for o in others]
    deviation = np.sqrt(np.max([0 * own, *variances, own * has_assumed], axis=0))
    # Setbacks are measured beyond the week's lags, so they come out of what those leave.
    setbacks = _setbacks(maturity, column, blend) * shares / np.clip(least, 1e-9, shares)
    setback = setbacks[:, [TP, *others]].max(axis=1)
    slack = _SLACK * np.abs(1 - shares[:, [TP, *others]].min(axis=1))
    return np.asarray(np.maximum(1 - np.maximum(_SWINGS * deviation, setback) - slack, 0))
