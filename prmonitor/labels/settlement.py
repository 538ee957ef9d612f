"""When predictions settle, and whether a label that never came means "no".

It does, unless a gap in the labels reaches the prediction. A gap is where a source falls short of
its `Expectation`: a silence in the summary of the whole feeds, or a shortfall in a join's matches.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prmonitor.labels import arrivals
from prmonitor.labels.arrivals import PER_PARTITION
from prmonitor.labels.expectation import OWN, Expectation, matched
from prmonitor.labels.gaps import HICCUP_S, Gap
from prmonitor.labels.lateness import Lateness
from prmonitor.labels.rhythm import DAY_S, Rhythm
from prmonitor.labels.shortfall import LONG_AGO_MS, Shortfall
from prmonitor.labels.silence import DRAIN_S, MISSED_LABELS, LabelFeed
from prmonitor.labels.upcoming import NO_ROWS, Upcoming, by_channel, postpone, take_due
from prmonitor.model.counters import ALL, BlindSpot, FeedState, LabelFault, Suspicion
from prmonitor.model.events import MAX_TIME_MS, Ints, Stream
from prmonitor.model.spec import FOREVER_MS, JoinSpec

LONGEST_HOLD_S = DAY_S
"""How long past their wait predictions are kept for a label feed that has stopped."""
_NOTICE_S = 30
"""A source with a label a second is found overdue within this time."""
_RESTART_S = 90
"""A producer's restart is not reported, unless the wait is even shorter."""
_PARTIAL_S = 60
"""The start of a fall is not exact, so at first a total one may look partial."""
_UNANSWERED = 100
"""So many predictions may go without any label at all by chance."""


class _Found(NamedTuple):
    source: int
    partition: int | None
    gap: Gap
    is_open: bool = False
    is_certain: bool = True


def _with_overlapping(gaps: list[_Found]) -> Iterator[_Found]:
    """Each gap of a partition, with the share of all of its source's that were missing with it."""
    for source in {found.source for found in gaps}:
        own = sorted((f for f in gaps if f.source == source), key=lambda f: f.partition or 0)
        rows = [(f.partition, f.gap.start_s, f.gap.end_s, f.gap.share) for f in own]
        partitions, starts, ends, shares = np.array(rows).T
        overlaps = (starts < ends[:, None]) & (starts[:, None] < ends)
        firsts = np.flatnonzero(np.diff(partitions, prepend=-1))
        totals = np.maximum.reduceat(overlaps * shares, firsts, axis=1).sum(axis=1)
        for found, share in zip(own, totals.tolist(), strict=True):
            yield found._replace(gap=replace(found.gap, share=min(share, 1)))


@dataclass
class Settlement:
    """Seconds throughout, except where a name says otherwise."""

    watches_labels: bool = True
    """False where labels have no arrival times, and so cannot show that their feed was down."""
    predictions: Rhythm = field(default_factory=Rhythm)
    lateness: Lateness = field(default_factory=Lateness)
    sources: list[LabelFeed] = field(default_factory=list)
    partitions: dict[int, LabelFeed] = field(default_factory=dict)
    """By the channel of their arrivals."""
    expectations: list[Expectation] = field(default_factory=list)
    shortfalls: list[Shortfall] = field(default_factory=list)
    """Both for each source."""
    upcoming: Upcoming = field(default_factory=list)
    first_predicted_ms: int = MAX_TIME_MS
    hold_until_s: int = 0
    back_filled_s: int = 0
    """When a label last came more than the wait after its own time."""
    blind: list[list[int]] = field(default_factory=list)
    """Labels were deleted for predictions held from the first ms and dated up to the second."""

    def note(self, spec: JoinSpec, summary: Ints, now_s: int) -> None:
        """Take in what `summarise` gave."""
        self._add_source(max(len(spec.sources), 1) - 1)
        self.upcoming.append(summary)
        if now_s < self.hold_until_s:  # No gap waits for a backlog at any other time.
            for channel, feed in self._feeds().items():
                if feed.gaps and feed.is_filling(summary[summary[:, 0] == channel + 1, 1]):
                    self._hold(now_s + min(spec.wait_s, DRAIN_S))

    def note_joined(self, counts: Ints, extremes: Ints | None = None) -> None:
        """Rows like a summary's. And the earliest time of a prediction and the longest delay,
        among each source's labelled predictions and then among all."""
        if not self.watches_labels or not len(counts):
            return
        self.upcoming.append(counts)
        if extremes is None:
            return
        self.first_predicted_ms = min(self.first_predicted_ms, int(extremes[-1, 0]))
        for own, (time_ms, delay_ms) in zip(self.shortfalls, extremes.tolist(), strict=False):
            own.longest_delay_ms = max(own.longest_delay_ms, delay_ms)
            if time_ms < (own.first_answered_ms or MAX_TIME_MS):
                own.first_answered_ms = time_ms

    def advance(self, spec: JoinSpec, before_s: int, now_s: int) -> None:
        """The watermark has moved from the one second to the other."""
        self._add_source(max(len(spec.sources), 1) - 1)
        channels: dict[int, Ints] = {}
        if len(rows := take_due(self.upcoming, now_s)):
            self.lateness.note(rows, before_s)
            postpone(rows, before_s)
            channels = by_channel(rows)
            if arrivals.BACK_FILLED in channels:
                self.back_filled_s = channels[arrivals.BACK_FILLED].item(-1, 1)
            self._pass_predictions(spec, channels.get(arrivals.PREDICTED, NO_ROWS))
            self._pass_labels(spec, rows, channels, now_s - before_s + 1, now_s)
        for channel, feed in self._feeds().items():
            feed.keep_times(channels.get(channel + 1, NO_ROWS), now_s >= self.hold_until_s)

    def forget(self, before_ms: int) -> None:
        """No prediction that is still counted lies before then."""
        if self.blind:
            self.blind = [period for period in self.blind if period[1] >= before_ms]
        for log in (*self.sources, *self.partitions.values(), *self.shortfalls):
            if log.gaps:
                log.gaps = [gap for gap in log.gaps if 1000 * gap.end_s >= before_ms]

    def rewound(self, spec: JoinSpec, to_ms: int) -> "Settlement":
        """A new one, which knows only which sources have begun, and what was missed before then."""
        blind_spots = (
            own for own in self._blind_spots(spec) if own.is_certain and own.start_ms < to_ms
        )
        begun = (own.first_answered_ms and LONG_AGO_MS for own in self.shortfalls)
        return Settlement(
            sources=[LabelFeed() for _ in self.sources],
            expectations=[Expectation() for _ in self.sources],
            shortfalls=[Shortfall(first_answered_ms=time_ms) for time_ms in begun],
            blind=[[own.start_ms, min(own.end_ms, to_ms)] for own in blind_spots],
        )

    def finish(self) -> None:
        """The input has ended: no backlog will come, and its end is no outage."""
        late = by_channel(take_due(self.upcoming, MAX_TIME_MS))
        for channel, feed in self._feeds().items():
            feed.keep_times(late.get(channel + 1, NO_ROWS), is_drained=True)
        self.watches_labels = False

    def settles_before(self, spec: JoinSpec, now_s: int) -> int:
        """Rows held since before this second are due."""
        if not spec.missing_is_negative:
            return now_s - spec.wait_s
        # Once a shortfall is known to be partial, waiting would only hide the sound part.
        is_open = any(
            own.open and (not own.fault or own.open.share >= ALL) for own in self.shortfalls
        )
        is_quiet = now_s - self.predictions.last_s > self.predictions.late_after_s
        gaps = (gap for feed in self.sources for gap in feed.gaps)
        is_open |= any(gap.debt and now_s <= gap.debt.due_s for gap in gaps)
        is_open |= self._is_unanswered and not is_quiet
        if now_s < self.hold_until_s or is_open or any(self._silences(spec)):
            return now_s - spec.wait_s - LONGEST_HOLD_S
        # It takes a moment to tell that a busy source has stopped, and nothing settles in it.
        for feed in (source.feed for source in self.sources if not is_quiet):
            if feed.has_rhythm and feed.events > feed.last_s - feed.first_s:
                now_s = feed.last_s if now_s - _NOTICE_S <= feed.last_s < now_s else now_s
        return now_s - spec.wait_s

    def is_blind(self, spec: JoinSpec, held_ms: Ints, time: Ints) -> NDArray[np.bool_]:
        blind = self._outlived_labels(spec, held_ms, time)
        for spot in (spot for spot in self._blind_spots(spec) if spot.is_certain):
            blind |= (held_ms >= spot.start_ms) & (time <= spot.end_ms)
        return blind

    def states(self, spec: JoinSpec, now_s: int) -> dict[Stream, FeedState]:
        feed, least_s = self.predictions, max(min(spec.wait_s, _RESTART_S), HICCUP_S)
        longest_s = max(least_s, feed.allowance_s(_patience_s(spec)), feed.broken_after_s)
        stopped = now_s - feed.last_s > longest_s
        is_due = not stopped and longest_s < math.inf
        due_ms = 1000 * (feed.last_s + int(longest_s)) + 1 if is_due else None
        predictions = FeedState(
            _last_ms(feed), 1000 * feed.usual_gap_s, stopped, *self.lateness.range_ms, due_ms
        )
        faults = tuple(self._faults(spec, now_s, least_s))
        stops = [fault for fault in faults if fault.is_total]
        feeds = [self.sources[f.source].feed for f in stops] or [own.feed for own in self.sources]
        feed = max(feeds, key=lambda own: own.last_s, default=None) or Rhythm()
        labels = FeedState(
            _last_ms(feed), 1000 * feed.usual_gap_s, bool(stops),
            stops_at_ms=1000 * self.hold_until_s if now_s < self.hold_until_s else None,
            faults=faults, blind_spots=tuple(self._blind_spots(spec)),
            suspicions=tuple(self._suspicions()),
        )  # fmt: skip
        return {"predictions": predictions, "labels": labels}

    def _outlived_labels(self, spec: JoinSpec, held_ms: Ints, time: Ints) -> NDArray[np.bool_]:
        """Which came so late that a punctual label had gone, while no labels came as late?"""
        is_late = held_ms - time > spec.wait_ms + 1000
        if not is_late.any():
            return is_late
        begun = (own.feed.first_s for own in self.sources if own.feed.events)
        since_ms = 1000 * max(min(begun, default=MAX_TIME_MS // 1000), self.back_filled_s)
        return is_late & (held_ms - spec.wait_ms > since_ms)

    def _hold(self, until_s: int) -> None:
        self.hold_until_s = max(self.hold_until_s, until_s)

    def _add_source(self, index: int) -> None:
        while len(self.sources) <= index:
            self.sources.append(LabelFeed())
            self.expectations.append(Expectation())
            self.shortfalls.append(Shortfall())

    def _feeds(self) -> dict[int, LabelFeed]:
        """By the channel of their arrivals. Whole sources come first."""
        return {2 * index + 1: feed for index, feed in enumerate(self.sources)} | self.partitions

    @property
    def _is_unanswered(self) -> bool:
        """No label has ever found its prediction, so the feed may not have begun."""
        if not self.watches_labels or any(matched(own.now) for own in self.expectations):
            return False
        return any(own.now[OWN] >= _UNANSWERED for own in self.expectations)

    def _silences(
        self, spec: JoinSpec, or_doubtful: bool = False
    ) -> Iterator[tuple[int, int | None, LabelFeed, Gap, int]]:
        """Each feed that is overdue, with its gap and for how long it has been silent."""
        for channel, feed in self._feeds().items() if self.watches_labels else ():
            index, partition = _place(channel)
            if found := feed.open_gap(spec.source(index), self.expectations[index], or_doubtful):
                yield index, partition, feed, *found

    def _faults(self, spec: JoinSpec, now_s: int, least_s: int) -> Iterator[LabelFault]:
        """Those that have lasted long enough to tell someone."""
        for index, partition, feed, gap, silence_s in self._silences(spec):
            own = spec.source(index)
            usual_s = max(least_s, feed.feed.allowance_s(own.wait_s), feed.feed.broken_after_s)
            if silence_s > (own.max_silence_s or usual_s):
                yield LabelFault("silent", 1000 * gap.start_s, gap.share, index, partition)
        for index, short in enumerate(self.shortfalls):
            after_s = least_s // 2 if short.fault and short.fault.is_total else _PARTIAL_S
            if short.fault and short.open and short.open.end_s - short.open.start_s > after_s:
                yield replace(short.fault, source=index)

    def _suspicions(self) -> Iterator[Suspicion]:
        for index, own in enumerate(self.shortfalls):
            if own.suspicion and own.open and own.open.end_s - own.open.start_s > _PARTIAL_S:
                yield own.suspicion._replace(fault=replace(own.suspicion.fault, source=index))

    def _blind_spots(self, spec: JoinSpec) -> Iterator[BlindSpot]:
        yield from (BlindSpot(start_ms, end_ms) for start_ms, end_ms in self.blind)
        gaps = [_Found(*_place(c), gap) for c, feed in self._feeds().items() for gap in feed.gaps]
        for index, partition, feed, gap, silence_s in self._silences(spec, or_doubtful=True):
            is_certain = silence_s > feed.loss_after_s(spec.source(index))
            gaps.append(_Found(index, partition, gap, True, is_certain))
        for index, own in enumerate(self.shortfalls):
            gaps += [_Found(index, None, gap) for gap in own.gaps]
            if own.open:
                gaps.append(_Found(index, None, own.open, True, own.fault is not None))
            if self._began_late(index):
                yield BlindSpot(self.first_predicted_ms, (own.first_answered_ms or 0) - 1)
        if gaps:
            whole = [found for found in gaps if found.partition is None]
            partial = _with_overlapping([found for found in gaps if found.partition is not None])
            yield from (self._reached_by(spec, found) for found in (*whole, *partial))
        if self._is_unanswered:
            yield BlindSpot(self.first_predicted_ms, MAX_TIME_MS)

    def _reached_by(self, spec: JoinSpec, found: _Found) -> BlindSpot:
        gap, labels = found.gap, [source.feed.events for source in self.sources]
        weight = labels[found.source] / sum(labels) if labels[found.source] else 1.0
        reach_s = self.shortfalls[found.source].reach_s(self.expectations[found.source])
        reach_s = min(reach_s, spec.source(found.source).wait_s)
        start_ms, end_ms = gap.period_ms(reach_s, weight)
        end_ms = MAX_TIME_MS if found.is_open else end_ms
        return BlindSpot(start_ms, end_ms, gap.share, found.is_certain)

    def _began_late(self, source: int) -> bool:
        """At its pace since, would it have labelled many of the predictions before its first?"""
        if (began_ms := self.shortfalls[source].first_answered_ms) is None:
            return False
        before_s = (began_ms - self.first_predicted_ms) / 1000
        since_s = max(self.predictions.last_s - began_ms / 1000, 1)
        labels = matched(self.expectations[source].now)
        labels -= 3 * math.sqrt(labels)  # At the least.
        return before_s > HICCUP_S and labels * before_s > MISSED_LABELS * since_s

    def _pass_predictions(self, spec: JoinSpec, rows: Ints) -> None:
        feed = self.predictions
        for i in feed.walk(rows):
            feed.learn_gap(rows.item(i, 1), rows.item(i, 1) - feed.last_s, _patience_s(spec))

    def _pass_labels(
        self, spec: JoinSpec, rows: Ints, channels: dict[int, Ints], seconds: int, now_s: int
    ) -> None:
        for channel in channels.keys() - self.partitions.keys():
            if channel > PER_PARTITION and channel % 2:
                self.partitions[channel] = LabelFeed(is_partition=True)
            elif 0 < channel < arrivals.LOW and channel % 2:
                self._add_source(channel // 2)
        if not self.watches_labels:
            rows = rows[rows[:, 0] != arrivals.PREDICTED]  # Then no label is ever due.
        was_unanswered, late_s = self._is_unanswered, self.lateness.range_ms[1] // 1000
        feeds = self._feeds()
        for index, source in enumerate(self.expectations):
            own, shortfall = spec.source(index), self.shortfalls[index]
            totals = source.advance(rows, seconds, index, own.wait_s, late_s)
            for channel, feed in feeds.items():
                if channel % PER_PARTITION // 2 == index:
                    until_s = feed.advance(own, channels.get(channel, NO_ROWS), totals, source)
                    self._hold(until_s * spec.missing_is_negative)
            if not (self.sources[index].gaps or shortfall.gaps):
                shortfall.usual_delay_ms = shortfall.longest_delay_ms
            shortfall.advance(own, totals, source)
        if was_unanswered and not self._is_unanswered and spec.missing_is_negative:
            # It takes some labels to tell whether those before them are missing.
            self._hold(now_s + min(spec.wait_s, _RESTART_S))


def _place(channel: int) -> tuple[int, int | None]:
    """Its source and partition."""
    block, channel = divmod(channel, PER_PARTITION)
    return channel // 2, block - 1 if block else None


def _last_ms(feed: Rhythm) -> int | None:
    return 1000 * feed.last_s if feed.events else None


def _patience_s(spec: JoinSpec) -> int:
    """Predictions that come in batches are watched over a window at least as long."""
    window_ms = spec.horizon.window_ms
    return max(spec.wait_s, 0 if window_ms == FOREVER_MS else window_ms // 1000)
