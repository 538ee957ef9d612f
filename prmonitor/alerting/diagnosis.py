"""Choosing the counts that explain an alert, or that show an entry's room to move."""

from dataclasses import replace

import numpy as np

from prmonitor.aggregate.confusion import CASES, Confusion
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.withheld import withheld
from prmonitor.alerting import histograms
from prmonitor.alerting.causes import Box, Options, Tradeoff, cause_of, cells_of, margins, options
from prmonitor.alerting.checks import Check
from prmonitor.alerting.episode import Breach, Cells, Diagnosis, Episode
from prmonitor.model.events import PENDING, POSITIVE, UNLABELLED, Floats
from prmonitor.model.spec import (
    BUCKETS_PER_WINDOW,
    VIEWS,
    HistogramSpec,
    bucket_at,
    bucket_from,
    start_of,
)

# Labels may come sooner for one kind of case. So few pending cannot move a ratio by much.
PENDING_PER_POSITIVE = 0.05
WORST_SEGMENTS = 3
SEGMENT_Z = 2


class History:
    """The kept counts of one entry, class and segment value."""

    def __init__(self, check: Check, counts: Counts, value: str = "") -> None:
        self._check, self._counts, self._value = check, counts, value
        self._window_ms = check.bound.window.ms

    def diagnose(self, episode: Episode, breach: Breach, box: Box) -> Diagnosis:
        """Refine the episode's diagnosis. Where the counts are gone, the earlier one stands."""
        check = self._check
        known = episode.diagnosis or Diagnosis(
            "unclear",
            self._cells(breach.start_ms, breach.end_ms),
            self.healthy(episode.floor_ms, breach.start_ms),
        )
        start_ms, end_ms = self._worst_stretch(breach)
        known = replace(known, worst_segments=self._worst_segments(breach, start_ms, end_ms))
        table = self._table(start_ms, end_ms)
        if table is None or not self._is_unbiased(table):
            return known
        found = self._options(box, start_ms, end_ms)
        if np.isnan(found.best_z) and known.cause != "unclear":
            return known
        rate = float(check.outcomes(table).rate)
        cause = cause_of(check, breach.limit, found, cells_of(table), known.healthy)
        return replace(
            known,
            cause=cause,
            value=None if np.isnan(rate) or check.metric == "average_precision" else rate,
            feasible=found.feasible,
            suggestion=found.suggestion,
        )

    def room(self, box: Box) -> Options:
        """Over the latest window whose labels are in."""
        end_ms = self._mature_until(0)
        table = self._table(end_ms - self._window_ms, end_ms)
        if table is None or not self._is_unbiased(table):
            return Options()
        return self._options(box, end_ms - self._window_ms, end_ms)

    def healthy(self, floor_ms: int, until_ms: int | None = None) -> Cells | None:
        """The last stretch with its labels in that no episode has claimed."""
        end_ms = self._mature_until(0)
        end_ms = end_ms if until_ms is None else min(end_ms, until_ms)
        start_ms = max(floor_ms, end_ms - start_of(histograms.LONGEST_SPAN, self._window_ms))
        table = self._table(start_ms, end_ms)
        if table is None or not table.both(POSITIVE) or not self._is_unbiased(table):
            return None
        return cells_of(table)

    def _is_unbiased(self, table: Confusion) -> bool:
        if not table.both(PENDING, UNLABELLED, moment=CASES):
            return True
        negative = self._check.missing_is_negative
        if negative and table.both(PENDING) > PENDING_PER_POSITIVE * table.both(POSITIVE):
            return False
        return withheld(table, "settled", negative)["f1"].item() in ("", "undefined")

    def _mature_until(self, start_ms: int) -> int:
        """Up to this time nearly all labels are in. Settled predictions always count."""
        settled_ms = start_of(
            bucket_at(self._counts.end_ms("settled"), self._window_ms), self._window_ms
        )
        histogram = histograms.axis(self._check)[0]
        first, bins = self._own_bins(histogram)
        skipped = max(bucket_at(max(start_ms, settled_ms), self._window_ms) - first, 0)
        cases = bins[skipped:, ..., CASES].sum(axis=1)
        pending, positives = (np.cumsum(cases[:, state]) for state in (PENDING, POSITIVE))
        recent = np.arange(len(cases)) - BUCKETS_PER_WINDOW
        pending, positives = (
            sums - np.where(recent >= 0, sums[recent.clip(0)], 0) for sums in (pending, positives)
        )
        mature = np.flatnonzero((pending <= PENDING_PER_POSITIVE * positives) & (positives > 0))
        if not len(mature):
            return settled_ms
        return start_of(first + skipped + int(mature[-1]) + 1, self._window_ms)

    def _worst_stretch(self, breach: Breach) -> tuple[int, int]:
        """The part of the episode that falls shortest of the limit.

        A span can begin before the fault, and an alert outlasts it. Healthy counts at either
        end would dilute the diagnosis.
        """
        mature_ms = self._mature_until(breach.start_ms)
        if self._check.missing_is_negative and mature_ms > breach.start_ms:
            end_ms = mature_ms
        else:
            end_ms = max(breach.end_ms, mature_ms)
        found = self._bins(histograms.axis(self._check), breach.start_ms, end_ms)
        if found is None or self._check.metric == "average_precision":
            return breach.start_ms, end_ms
        histogram, first, bins = found
        amounts = bins[..., min(self._check.moments[0], bins.shape[-1] - 1)]
        good, bad = np.einsum("gsk,bsk->gb", self._check.seen, amounts)
        shortfall = (breach.limit.value * (good + bad) - good) * (
            -1 if self._check.kind == "max" else 1
        )
        level = np.concatenate([[0], np.cumsum(shortfall)])
        stop = int((level - np.minimum.accumulate(level)).argmax())
        if not stop:
            return breach.start_ms, end_ms
        start = int(level[:stop].argmin())
        return start_of(first + start, histogram.window_ms), start_of(
            first + stop, histogram.window_ms
        )

    def _worst_segments(
        self, breach: Breach, start_ms: int, end_ms: int
    ) -> tuple[tuple[str, str, float], ...]:
        """The values that breach the limit and do clearly worse than the whole."""
        check, found = self._check, []
        if check.bound.per or check.metric == "average_precision" or check.estimated:
            return ()
        for field in self._counts.spec.segments:
            views = [histograms.window_histogram(check, view, field) for view in reversed(VIEWS)]
            if not (covering := self._covering(views, start_ms, end_ms)):
                continue
            histogram = covering[0]
            values, tables = self._counts.total(histogram, start_ms, end_ms)
            tables = tables[:, (histogram.thresholds or ()).index(check.bound.threshold)]
            rates, whole = check.outcomes(tables).rate, float(check.outcomes(tables.sum()).rate)
            z = margins(check, replace(breach.limit, value=whole), tables)
            worse = (z < -SEGMENT_Z) & (margins(check, breach.limit, tables) < 0) & (z > -np.inf)
            found += [(z[i], field, values[i], float(rates[i])) for i in np.flatnonzero(worse)]
        return tuple(entry[1:] for entry in sorted(found)[:WORST_SEGMENTS])

    def _options(self, box: Box, start_ms: int, end_ms: int) -> Options:
        covering = self._covering(histograms.diagnosis_histograms(self._check), start_ms, end_ms)
        if covering is None:
            return Options()
        histogram, first, stop = covering
        if histogram.thresholds:
            kept, bins = self._own_bins(histogram)
            table = Confusion.from_bins(bins[first - kept : stop - kept].sum(axis=0))
            return options(box, Tradeoff(np.array(histogram.thresholds), table, is_coarse=True))
        start_ms, end_ms = start_of(first, histogram.window_ms), start_of(stop, histogram.window_ms)
        curve = self._counts.curve(histogram, start_ms, end_ms)
        return options(box, Tradeoff(curve.thresholds, curve.confusion))

    def _cells(self, start_ms: int, end_ms: int) -> Cells | None:
        table = self._table(start_ms, end_ms)
        return None if table is None else cells_of(table)

    def _table(self, start_ms: int, end_ms: int) -> Confusion | None:
        """At the bound's threshold."""
        found = self._bins(histograms.axis(self._check), start_ms, end_ms)
        return None if found is None else Confusion(found[2].sum(axis=0))

    def _own_bins(self, histogram: HistogramSpec) -> tuple[int, Floats]:
        return self._counts.bins(histogram, self._counts.values(histogram).index(self._value))

    def _bins(
        self, choices: list[HistogramSpec], start_ms: int, end_ms: int
    ) -> tuple[HistogramSpec, int, Floats] | None:
        if not (covering := self._covering(choices, start_ms, end_ms)):
            return None
        histogram, start, stop = covering
        first, bins = self._own_bins(histogram)
        return histogram, start, bins[start - first : stop - first]

    def _covering(
        self, choices: list[HistogramSpec], start_ms: int, end_ms: int
    ) -> tuple[HistogramSpec, int, int] | None:
        """The histogram whose whole buckets cover most of that time, and those buckets."""
        best, covered_ms = None, 0
        for histogram in choices:
            first = self._counts.histograms[histogram].first
            start = max(bucket_from(start_ms, histogram.window_ms), first)
            kept_ms = self._counts.end_ms(histogram.view)
            stop = (
                first + histogram.buckets
                if end_ms >= kept_ms
                else bucket_at(end_ms, histogram.window_ms)
            )
            length_ms = min(start_of(stop, histogram.window_ms), kept_ms + 1) - start_of(
                start, histogram.window_ms
            )
            if length_ms > covered_ms:
                best, covered_ms = (histogram, start, stop), length_ms
        return best
