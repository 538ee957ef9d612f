"""Choosing the counts that explain an alert, or that show an entry's room to move."""

from dataclasses import replace

import numpy as np

from prmonitor.alerting import tallies
from prmonitor.alerting.causes import Box, Options, Tradeoff, cause_of, cells_of, margins, options
from prmonitor.alerting.checks import Check
from prmonitor.alerting.episode import Breach, Cells, Diagnosis, Episode
from prmonitor.alerting.tallies import bucket_at, bucket_from, start_of
from prmonitor.core.confusion import CASES, PENDING, POSITIVE, UNLABELLED, Confusion
from prmonitor.core.counts import Counts
from prmonitor.core.events import Floats
from prmonitor.core.spec import BUCKETS_PER_WINDOW, VIEWS, TallySpec
from prmonitor.core.withheld import withheld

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
        start_ms = max(floor_ms, end_ms - start_of(tallies.LONGEST_SPAN, self._window_ms))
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
        tally = tallies.axis(self._check)[0]
        first, bins = self._own_bins(tally)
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
        found = self._bins(tallies.axis(self._check), breach.start_ms, end_ms)
        if found is None or self._check.metric == "average_precision":
            return breach.start_ms, end_ms
        tally, first, bins = found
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
        return start_of(first + start, tally.window_ms), start_of(first + stop, tally.window_ms)

    def _worst_segments(
        self, breach: Breach, start_ms: int, end_ms: int
    ) -> tuple[tuple[str, str, float], ...]:
        """The values that breach the limit and do clearly worse than the whole."""
        check, found = self._check, []
        if check.bound.per or check.metric == "average_precision" or check.estimated:
            return ()
        for field in self._counts.spec.segments:
            views = [tallies.window_tally(check, view, field) for view in reversed(VIEWS)]
            if not (covering := self._covering(views, start_ms, end_ms)):
                continue
            tally = covering[0]
            values, tables = self._counts.total(tally, start_ms, end_ms)
            tables = tables[:, (tally.thresholds or ()).index(check.bound.threshold)]
            rates, whole = check.outcomes(tables).rate, float(check.outcomes(tables.sum()).rate)
            z = margins(check, replace(breach.limit, value=whole), tables)
            worse = (z < -SEGMENT_Z) & (margins(check, breach.limit, tables) < 0) & (z > -np.inf)
            found += [(z[i], field, values[i], float(rates[i])) for i in np.flatnonzero(worse)]
        return tuple(entry[1:] for entry in sorted(found)[:WORST_SEGMENTS])

    def _options(self, box: Box, start_ms: int, end_ms: int) -> Options:
        covering = self._covering(tallies.diagnosis_tallies(self._check), start_ms, end_ms)
        if covering is None:
            return Options()
        tally, first, stop = covering
        if tally.thresholds:
            kept, bins = self._own_bins(tally)
            table = Confusion.from_bins(bins[first - kept : stop - kept].sum(axis=0))
            return options(box, Tradeoff(np.array(tally.thresholds), table, is_coarse=True))
        start_ms, end_ms = start_of(first, tally.window_ms), start_of(stop, tally.window_ms)
        curve = self._counts.curve(tally, start_ms, end_ms)
        return options(box, Tradeoff(curve.thresholds, curve.confusion))

    def _cells(self, start_ms: int, end_ms: int) -> Cells | None:
        table = self._table(start_ms, end_ms)
        return None if table is None else cells_of(table)

    def _table(self, start_ms: int, end_ms: int) -> Confusion | None:
        """At the bound's threshold."""
        found = self._bins(tallies.axis(self._check), start_ms, end_ms)
        return None if found is None else Confusion(found[2].sum(axis=0))

    def _own_bins(self, tally: TallySpec) -> tuple[int, Floats]:
        return self._counts.bins(tally, self._counts.values(tally).index(self._value))

    def _bins(
        self, choices: list[TallySpec], start_ms: int, end_ms: int
    ) -> tuple[TallySpec, int, Floats] | None:
        if not (covering := self._covering(choices, start_ms, end_ms)):
            return None
        tally, start, stop = covering
        first, bins = self._own_bins(tally)
        return tally, start, bins[start - first : stop - first]

    def _covering(
        self, choices: list[TallySpec], start_ms: int, end_ms: int
    ) -> tuple[TallySpec, int, int] | None:
        """The tally whose whole buckets cover most of that time, and those buckets."""
        best, covered_ms = None, 0
        for tally in choices:
            first = self._counts.tallies[tally].first
            start = max(bucket_from(start_ms, tally.window_ms), first)
            kept_ms = self._counts.end_ms(tally.view)
            stop = (
                first + tally.buckets if end_ms >= kept_ms else bucket_at(end_ms, tally.window_ms)
            )
            length_ms = min(start_of(stop, tally.window_ms), kept_ms + 1) - start_of(
                start, tally.window_ms
            )
            if length_ms > covered_ms:
                best, covered_ms = (tally, start, stop), length_ms
        return best
