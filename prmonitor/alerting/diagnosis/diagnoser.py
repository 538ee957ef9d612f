"""Choosing the counts that explain an alert, or that show a bound's room to move."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from prmonitor.aggregate.confusion import CASES, Confusion
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.projection import Projection
from prmonitor.aggregate.withheld import withheld
from prmonitor.alerting import plan
from prmonitor.alerting.checks import BoundCheck
from prmonitor.alerting.diagnosis import causes, traffic
from prmonitor.alerting.diagnosis.causes import Constraints, ThresholdOptions, counts_of
from prmonitor.alerting.episode import (
    Breach,
    Cause,
    ConfusionCounts,
    Diagnosis,
    Episode,
    Measurement,
)
from prmonitor.config.monitor import At, Metric
from prmonitor.model.events import PENDING, POSITIVE, UNLABELLED, Floats
from prmonitor.model.spec import BUCKETS_PER_WINDOW, FOREVER_MS, VIEWS, bucket_at, start_of

# Labels may come sooner for one kind of case. So few pending cannot move a ratio by much.
PENDING_PER_POSITIVE = 0.05
WORST_SEGMENTS = 3
SEGMENT_Z = 2
LATEST_BUCKETS = (BUCKETS_PER_WINDOW, BUCKETS_PER_WINDOW // 4, BUCKETS_PER_WINDOW // 15)
_PAIR: tuple[Metric, ...] = ("precision", "recall")


class Diagnoser:
    """The kept counts of one rule group and segment value."""

    def __init__(self, check: BoundCheck, counts: Counts, value: str = "") -> None:
        self._check, self._counts = check, counts
        self._scanned = plan.scanned_histograms(check)
        self._code = counts.values(self._scanned[0]).index(value)
        self._window_ms = check.bound.window.ms

    def diagnose(self, episode: Episode, breach: Breach, constraints: Constraints) -> Diagnosis:
        """Refine the episode's diagnosis. Where the counts are gone, the earlier one stands."""
        check, limit = self._check, breach.limit.value
        if (known := episode.diagnosis) is None:
            table = self._table(breach.start_ms, breach.end_ms)
            healthy = self.healthy(episode.floor_ms, breach.start_ms)
            known = Diagnosis("unclear", None if table is None else counts_of(table), healthy)
            known = replace(known, labels_short=self._labels_short(breach))
        start_ms, end_ms = self._worst_period(breach)
        known = replace(known, worst_segments=self._worst_segments(limit, start_ms, end_ms))
        if (table := self._unbiased_table(start_ms, end_ms)) is None:
            return known
        found = self._options(constraints, start_ms, end_ms)
        if found.hoped_z < -1:
            found = self._latest_options(constraints, start_ms, end_ms) or found
        if np.isnan(found.best_z) and known.cause != "unclear":
            return known
        cause = causes.cause_of(check, limit, found, counts_of(table), known.healthy)
        if cause != "base_rate" and check.metric != "average_precision":
            cause = self._reconsidered(cause, episode, breach, start_ms, end_ms)
        return replace(known, cause=cause, feasible=found.feasible, suggestion=found.suggestion)

    def beside(
        self, champion: Callable[[int, int], Confusion | None], episode: Episode, breach: Breach
    ) -> Diagnosis:
        """Would another threshold match the champion, whose table this gives for a period?

        The two have like cases, so the traffic is never the cause.
        """
        check, period = self._check, self._worst_period(breach)
        known = episode.diagnosis or Diagnosis("unclear", None, None)
        if not check.monitor.predictions.has_score or self._unbiased_table(*period) is None:
            return known
        theirs = champion(*period)
        if theirs is None or np.isnan(theirs.precision + theirs.recall):
            return known
        # Any threshold that is low enough has the champion's recall.
        both = (replace(check, metric=metric) for metric in _PAIR)
        limits = [(own, float(own.outcomes(theirs).rate) - check.setting) for own in both]
        found = self._options(limits, *period)
        if np.isnan(found.best_z):
            return known
        return Diagnosis(found.cause, None, None, found.feasible, found.suggestion)

    def on_the_curve(self, at: At, episode: Episode, breach: Breach) -> Diagnosis:
        """No threshold mends an `at` bound, but the cases of the window before its onset might."""
        check, onset_ms = self._check, breach.start_ms
        if (known := episode.diagnosis) is None:
            table = self._unbiased_table(onset_ms - self._window_ms, onset_ms)
            is_healthy = table is not None and episode.floor_ms <= onset_ms - self._window_ms
            known = Diagnosis("unclear", None, counts_of(table) if table and is_healthy else None)
        curve = self._counts.select(plan.gauge_histogram(check)).curves()[0]
        cause = causes.cause_at(check, at, breach.limit.value, curve, known.healthy)
        return replace(known, cause=cause or known.cause)

    def measure(self, episode: Episode, breach: Breach) -> None:
        """Bring the episode's own ratio up to date."""
        earlier = episode.earlier or Measurement(0, 0, 0, breach.start_ms)
        if episode.recovered_ms is not None:
            end_ms = episode.recovered_ms
        elif self._check.needs_labels:
            end_ms = self._mature_until(breach.start_ms)
        else:
            end_ms = FOREVER_MS
        end_ms = max(end_ms, breach.end_ms)
        old = bucket_at(self._counts.end_ms("settled"), self._window_ms) - plan.LONGEST_SPAN // 2
        if (old_ms := min(start_of(old, self._window_ms), end_ms)) > earlier.end_ms:
            earlier = episode.earlier = earlier.then(self._measured(earlier.end_ms, old_ms))
        so_far = earlier.then(self._measured(earlier.end_ms, end_ms, breach.is_projected))
        episode.so_far = so_far if so_far.total else episode.so_far

    def _projection(self, start_ms: int, end_ms: int) -> Projection | None:
        live = (spec for spec in self._scanned if spec.view == "live")
        found = self._counts.within(live, start_ms, end_ms)
        return self._counts.projection(found, self._code) if found else None

    def _labels_short(self, breach: Breach) -> float:
        """A model moves labels from one side to the other. A feed that is slow leaves fewer."""
        own = self._projection(breach.start_ms, breach.end_ms) if breach.is_projected else None
        return own.shortfall if own else 0.0

    def _measured(self, start_ms: int, end_ms: int, is_projected: bool = False) -> Measurement:
        """Where the labels that have come would mislead, open ones count in the model's favour."""
        check, table = self._check, self._table(start_ms, end_ms)
        if table is None:
            return Measurement(0, 0, 0, end_ms)
        factors = check.seen
        if is_projected and (projection := self._projection(start_ms, end_ms)):
            table = projection.final[0]
        elif check.needs_labels and (check.missing_is_negative or self._is_biased(table)):
            factors = check.cases[0][:: -1 if check.kind == "max" else 1]
        (good, bad), cases = (
            table.weigh(factors, check.moments[0])[0],
            check.cases_in(table, factors),
        )
        return Measurement(float(good / (good + bad or 1)), float(good + bad), int(cases), end_ms)

    def _reconsidered(
        self, cause: Cause, episode: Episode, breach: Breach, start_ms: int, end_ms: int
    ) -> Cause:
        choices, known = plan.diagnosis_histograms(self._check), episode.diagnosis
        until_ms = min(breach.start_ms, self._mature_until(0))
        healthy = self._counts.within(choices, episode.healthy_since_ms, until_ms)
        fallen = self._counts.within(choices, start_ms, end_ms)
        if healthy is None or fallen is None:
            return "traffic" if known and known.cause == "traffic" else cause
        return traffic.reconsidered(cause, self._check, healthy, fallen, self._code)

    def room(self, constraints: Constraints) -> ThresholdOptions:
        """Over the latest window whose labels are in."""
        end_ms = self._mature_until(0)
        if self._unbiased_table(end_ms - self._window_ms, end_ms) is None:
            return ThresholdOptions()
        return self._options(constraints, end_ms - self._window_ms, end_ms)

    def healthy(self, floor_ms: int, until_ms: int | None = None) -> ConfusionCounts | None:
        """The last period with its labels in that no episode has claimed."""
        end_ms = self._mature_until(0)
        end_ms = end_ms if until_ms is None else min(end_ms, until_ms)
        start_ms = max(floor_ms, end_ms - start_of(plan.LONGEST_SPAN, self._window_ms))
        table = self._unbiased_table(start_ms, end_ms)
        return counts_of(table) if table is not None and table.both(POSITIVE) else None

    def _unbiased_table(self, start_ms: int, end_ms: int) -> Confusion | None:
        table = self._table(start_ms, end_ms)
        return None if table is None or self._is_biased(table) else table

    def _is_biased(self, table: Confusion) -> bool:
        if not table.both(PENDING, UNLABELLED, moment=CASES):
            return False
        negative = self._check.missing_is_negative
        if negative and table.both(PENDING) > PENDING_PER_POSITIVE * table.both(POSITIVE):
            return True
        return withheld(table, "settled", negative)["f1"].item() not in ("", "undefined")

    def _mature_until(self, start_ms: int) -> int:
        """Up to this time nearly all labels are in. Settled predictions always count."""
        counts, window_ms = self._counts, self._window_ms
        settled_ms = start_of(bucket_at(counts.end_ms("settled"), window_ms), window_ms)
        recent = counts.select(self._scanned[0], (max(start_ms, settled_ms), FOREVER_MS))
        series = recent.series(self._code)
        pending, positives = (_window_sums(series, state) for state in (PENDING, POSITIVE))
        mature = np.flatnonzero((pending <= PENDING_PER_POSITIVE * positives) & (positives > 0))
        return recent.edge_ms(int(mature[-1]) + 1) if len(mature) else settled_ms

    def _worst_period(self, breach: Breach) -> tuple[int, int]:
        """The part of the episode that falls shortest of the limit.

        A span can begin before the fault, and an alert outlasts it. Healthy counts at either
        end would dilute the diagnosis.
        """
        mature_ms = self._mature_until(breach.start_ms)
        if self._check.missing_is_negative and mature_ms > breach.start_ms:
            end_ms = mature_ms
        else:
            end_ms = max(breach.end_ms, mature_ms)
        check, found = self._check, self._counts.within(self._scanned, breach.start_ms, end_ms)
        if found is None or check.metric == "average_precision":
            return breach.start_ms, end_ms
        good, bad = found.series(self._code).weigh(check.seen, check.moments[0])[0]
        shortfall = (breach.limit.value * (good + bad) - good) * (-1 if check.kind == "max" else 1)
        level = np.concatenate([[0], np.cumsum(shortfall)])
        stop = int((level - np.minimum.accumulate(level)).argmax())
        if not stop:
            return breach.start_ms, end_ms
        return found.edge_ms(int(level[:stop].argmin())), found.edge_ms(stop)

    def _worst_segments(
        self, limit: float, start_ms: int, end_ms: int
    ) -> tuple[tuple[str, str, float], ...]:
        """The values that breach the limit and do clearly worse than the whole."""
        check, found = self._check, []
        if check.bound.per or check.metric == "average_precision" or check.estimated:
            return ()
        for field in self._counts.spec.segments:
            views = [plan.window_histogram(check, view, field) for view in reversed(VIEWS)]
            if not (best := self._counts.within(views, start_ms, end_ms)):
                continue
            tables = self._counts.select(best.spec, (start_ms, end_ms)).at(check.bound.threshold)
            rates, whole = check.outcomes(tables).rate, float(check.outcomes(tables.sum()).rate)
            z = causes.margins(check, whole, tables)
            worse = (z < -SEGMENT_Z) & (causes.margins(check, limit, tables) < 0) & (z > -np.inf)
            found += [(z[i], field, best.values[i], float(rates[i])) for i in np.flatnonzero(worse)]
        return tuple(segment[1:] for segment in sorted(found)[:WORST_SEGMENTS])

    def _options(self, constraints: Constraints, start_ms: int, end_ms: int) -> ThresholdOptions:
        found = self._counts.within(plan.diagnosis_histograms(self._check), start_ms, end_ms)
        if found is None:
            return ThresholdOptions()
        return causes.options(
            constraints, *found.sweep(self._code), is_coarse=bool(found.spec.thresholds)
        )

    def _latest_options(
        self, constraints: Constraints, start_ms: int, end_ms: int
    ) -> ThresholdOptions | None:
        """While scores keep moving no threshold suits a whole period, but one suits its end."""
        for buckets in LATEST_BUCKETS:
            since_ms = end_ms - start_of(buckets, self._window_ms)
            if since_ms > start_ms:
                found = self._options(constraints, since_ms, end_ms)
                if found.suggestion:
                    return found
        return None

    def _table(self, start_ms: int, end_ms: int) -> Confusion | None:
        """At the bound's threshold."""
        found = self._counts.within(self._scanned, start_ms, end_ms)
        return None if found is None else found.series(self._code).sum()


def _window_sums(series: Confusion, state: int) -> Floats:
    """The cases in the window that ends with each bucket."""
    sums = np.cumsum(series.both(state, moment=CASES))
    sums[BUCKETS_PER_WINDOW:] = sums[BUCKETS_PER_WINDOW:] - sums[:-BUCKETS_PER_WINDOW]
    return sums
