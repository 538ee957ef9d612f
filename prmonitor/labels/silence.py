"""Gaps in what a label source, or one of its partitions, delivers at all.

A feed is judged, and learns its usual gap, only by silences in which labels were due. So rare
positives, quiet nights and the echo of a stop in the predictions need no learning.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from prmonitor.kernels.jit import kernel
from prmonitor.labels.delays import StoredFloats
from prmonitor.labels.expectation import (
    ARRIVED,
    COLUMNS,
    DUE,
    HIGH_DUE,
    LOW_DUE,
    LOW_MATCHED,
    PACE,
    PREDICTED,
    REPEATED,
    SECONDS,
    Expectation,
    busy_s,
    unanswered,
)
from prmonitor.labels.gaps import Debt, Gap, GapLog, least_loss_s
from prmonitor.labels.rhythm import DAY_S, SLOW_GAP_S, Rhythm, doubt_after_s
from prmonitor.model.events import Floats, Ints
from prmonitor.model.spec import SourceSpec

MISSED_LABELS = 20
"""Fewer labels than this can fail to appear by chance."""
_CLUMPED_LABELS, _CLUMPED_S = 12, 22 * DAY_S
"""Independent labels fail to bring so many once in 160,000 gaps. Those of a feed that has done it
in a slow gap come in clumps, and for this long a loss takes twice MISSED_LABELS."""
_LOST_LABELS = 200
"""No clumps explain a gap that so many never came for."""
_STEADY_Z, _STICKY_Z = 2.5, 4.5
"""A silent partition is a fault if its whole source is this far short. One that has paused before
may have a producer that sticks to each in turn, which gives chance many more tries."""
DRAIN_S = 300
"""A feed that is back has this long between labels of its backlog, or the wait if that is less."""


@kernel
def missed(before: Floats, now: Floats, labels: int) -> float:
    """The labels that were due between two totals, of a feed that had brought so many before."""
    return float(unanswered(before, now) * min(labels / max(before[PREDICTED], 1.0), 1.0))


@kernel
def _follow(
    rows: Ints, totals: Floats, before: Floats, labels: int, missed_since_s: int, notable: int,
    found: Ints,
) -> int:  # fmt: skip
    """For each row of labels find its totals, since when it was missed, and the shortest gap
    before it that is of note: any, once `notable` labels were due. Return since when labels are
    missed at the end."""
    at = 0
    for i in range(len(rows) + 1):
        while at + 1 < len(totals) and (i == len(rows) or totals[at + 1, SECONDS] <= rows[i, 1]):
            at += 1
            if not missed_since_s and missed(before, totals[at], labels) > MISSED_LABELS / 2:
                missed_since_s = int(totals[at, SECONDS])
        if i < len(rows):
            found[0, i], found[1, i] = at, missed_since_s
            found[2, i] = 2 if missed(before, totals[at], labels) > notable else SLOW_GAP_S
            before, labels, missed_since_s = totals[at], labels + rows[i, 2], 0
    return missed_since_s


def warm_up() -> None:
    """The kernels that Python calls only once a feed has paused."""
    totals = np.zeros(COLUMNS)
    missed(totals, totals, 0)
    unanswered(totals, totals)


@dataclass
class LabelFeed(GapLog):
    is_partition: bool = False
    feed: Rhythm = field(default_factory=Rhythm)
    before: StoredFloats = field(default_factory=lambda: np.zeros(COLUMNS))
    """Its source's totals when its latest label arrived."""
    missed_since_s: int = 0
    """When half of MISSED_LABELS had fallen due since. A silence is timed from then."""
    short_since_s: int = 0
    """For a partition, the start of its latest silence in which its source was plainly short."""
    clumped_until_s: int = 0
    times: list[int] = field(default_factory=list)
    """Its labels' own times that could fall into a gap, and so fill it."""

    def is_filling(self, times: Ints) -> bool:
        """Is any of these own times that of a backlog?"""
        gaps = (gap for gap in self.gaps if gap.hole_s)
        return any(((gap.start_s < times) & (times < gap.end_s)).any() for gap in gaps)

    def open_gap(
        self, spec: SourceSpec, source: Expectation, or_doubtful: bool = False
    ) -> tuple[Gap, int] | None:
        """If it is overdue: the gap, and how long it has left predictions without labels.

        That time is 0 for a partition whose labels may have gone to the others.
        """
        feed, now = self.feed, source.now
        is_missed = bool(self.missed_since_s) and feed.has_rhythm
        is_missed = is_missed and missed(self.before, now, feed.events) > MISSED_LABELS
        if not is_missed and (spec.max_silence_s is None or self.is_partition):
            return None
        start_s = feed.last_s if feed.events else source.first_s
        silence_s = self._silence_s(spec, start_s, now)
        after_s = spec.max_silence_s or feed.late_after_s
        if or_doubtful and is_missed:
            after_s = min(after_s, doubt_after_s(feed.usual_gap_s))
        if silence_s <= after_s:
            return None
        share, is_plain = self._share_missing(spec, now, source.spread_s)
        return (Gap(start_s, int(now[SECONDS]), share), silence_s * is_plain) if share else None

    def loss_after_s(self, spec: SourceSpec) -> float:
        return spec.max_silence_s or max(self.feed.broken_after_s, least_loss_s(spec.wait_s))

    def advance(self, spec: SourceSpec, rows: Ints, totals: Floats, source: Expectation) -> int:
        """Pass its rows of a summary. Return until when a backlog is to be waited for."""
        feed, hold_until_s, found = self.feed, 0, np.empty((3, len(rows)), np.int64)
        labels, notable = feed.events, MISSED_LABELS if self.is_partition else _CLUMPED_LABELS
        missed_since_s = _follow(
            rows, totals, self.before, labels, self.missed_since_s, notable, found
        )
        for i in feed.walk(rows, found[2]):
            self.before = totals[found[0, i - 1]] if i else self.before
            self.missed_since_s = found.item(1, i)
            hold_until_s = self._end_gap(spec, totals[found[0, i]], source.spread_s) or hold_until_s
        self.missed_since_s = missed_since_s
        if len(rows):
            self.before = totals[found[0, -1]].copy()
            if self.gaps:
                seconds, due = totals[found[0]].T[[SECONDS, DUE]]
                self.repay(seconds, labels + rows[:, 2].cumsum(dtype=float), due)
                for gap in self.gaps if feed.stops else ():
                    if gap.taught_s and gap.is_lost(seconds[-1]):
                        feed.unlearn(gap.taught_s)
        # What was plain a moment ago is not undone by a few labels.
        if self.is_partition and (overdue := self.open_gap(spec, source)) and overdue[1]:
            self.short_since_s = feed.last_s
        return hold_until_s

    def keep_times(self, rows: Ints, is_drained: bool) -> None:
        """Take in rows of own times. Once a backlog has drained, what it has not filled is lost."""
        if not (self.gaps or self.times or (len(rows) and rows[-1, 1] > self.feed.last_s)):
            return
        self.times += rows[rows[:, 1] > self._fillable_from_s, 1].tolist()
        if is_drained and any(gap.hole_s for gap in self.gaps):
            times = np.unique(np.array(self.times, np.int64))
            self.gaps = [hole for gap in self.gaps for hole in _holes(gap, times)]
        start_s = self._fillable_from_s
        self.times = [second for second in set(self.times) if second > start_s]

    @property
    def _fillable_from_s(self) -> int:
        return next((gap.start_s for gap in self.gaps if gap.hole_s), self.feed.last_s)

    def _silence_s(self, spec: SourceSpec, start_s: int, now: Floats) -> int:
        since_s = start_s if spec.max_silence_s else self.missed_since_s
        return busy_s(now[SECONDS] - since_s, unanswered(self.before, now), self.before[PACE])

    def _end_gap(self, spec: SourceSpec, now: Floats, spread_s: float) -> int:
        """A label has come. Return until when a backlog is to be waited for, or 0."""
        feed, start_s, end_s, hold_until_s = self.feed, self.feed.last_s, int(now[SECONDS]), 0
        if (labels := missed(self.before, now, feed.events)) <= _CLUMPED_LABELS:
            feed.date(start_s, end_s)
            return 0
        silence_s = self._silence_s(spec, start_s, now)
        if labels <= MISSED_LABELS:
            if end_s - start_s >= SLOW_GAP_S:
                self.clumped_until_s = end_s + _CLUMPED_S
            feed.learn(start_s, end_s, silence_s, is_outage=False)
            return 0
        share, is_plain = self._share_missing(spec, now, spread_s)
        if share and feed.has_rhythm and silence_s > (spec.max_silence_s or feed.late_after_s):
            hold_until_s = end_s + min(end_s - start_s, spec.wait_s, DRAIN_S)
            if is_plain and silence_s > (loss_s := self.loss_after_s(spec)):
                taught_s = silence_s * (labels > _LOST_LABELS and spec.missing_is_negative)
                gap = Gap(start_s, end_s, share, hole_s=max(int(loss_s), 1), taught_s=taught_s)
                self.gaps.append(self._with_debt(gap, spec, now))
        self.forgive(feed.learn_gap(end_s, silence_s, spec.wait_s))
        return hold_until_s

    def _with_debt(self, gap: Gap, spec: SourceSpec, now: Floats) -> Gap:
        """Labels that were held up for the whole wait count only by their own times."""
        if gap.end_s - gap.start_s >= spec.wait_s:
            return gap
        labels, due = self.feed.events, float(self.before[DUE])
        rate = labels / max(due, 1)
        owed = rate * float(now[DUE] - due)
        return replace(gap, debt=Debt(labels, due, rate, owed, gap.due_s()))

    def _share_missing(self, spec: SourceSpec, now: Floats, spread_s: float) -> tuple[float, bool]:
        """Its share of its source's labels, and whether they are plainly missing.

        A partition's share is 0 if others got them, or if those are hardly busier.
        """
        before, feed, labels = self.before, self.feed, self.feed.events
        is_plain = bool(spec.max_silence_s) or feed.last_s >= self.clumped_until_s
        is_plain = is_plain or missed(before, now, labels) > 2 * MISSED_LABELS
        if not self.is_partition:
            return 1.0, is_plain
        share, came = labels / max(before[ARRIVED], 1), now[ARRIVED] - before[ARRIVED]
        if came * share <= MISSED_LABELS * (1 - share) or share >= 1 or not before[DUE]:
            return 0.0, False
        expected, deviation = _expected(before, now, spread_s)
        is_steady = feed.last_s - feed.first_s > 2 * (now[SECONDS] - feed.last_s)
        z = _STEADY_Z if is_steady and not (feed.ordinary or feed.stops) else _STICKY_Z
        is_short = expected - came > max(z * deviation, share * expected / 2)
        is_plain &= bool(is_short) or self.short_since_s == feed.last_s
        return float(share * (came < (1 - share) * expected + 2 * _STEADY_Z * deviation)), is_plain


def _expected(before: Floats, now: Floats, spread_s: float) -> tuple[float, float]:
    """A source's labels between two totals, and their standard deviation."""
    since, sides = now - before, slice(LOW_DUE, HIGH_DUE + 1)
    scale = since[DUE] / before[DUE]
    expected = variance = scale * before[ARRIVED]
    # Most of the chance lies in how many are flagged, which is known, unless the model has changed.
    rates = np.clip(before[LOW_MATCHED:REPEATED] / np.maximum(before[sides], 1), 0, 1)
    shift, explained = rates @ (since[sides] - scale * before[sides]), rates**2 @ since[sides]
    if shift**2 < 9 * explained:
        expected += shift
        variance -= explained * max(1 - (spread_s + 1) / since[SECONDS], 0)
    return float(expected), math.sqrt(max(variance, 1) * (1 + scale))


def _holes(gap: Gap, times: Ints) -> list[Gap]:
    if not gap.hole_s:
        return [gap]
    points = [gap.start_s, *times[(gap.start_s < times) & (times < gap.end_s)].tolist(), gap.end_s]
    starts = np.flatnonzero(np.diff(points) > gap.hole_s).tolist()
    return [replace(gap, start_s=points[i], end_s=points[i + 1], hole_s=0) for i in starts]
