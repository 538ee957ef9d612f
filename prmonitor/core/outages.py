"""Noticing that a feed has stopped, and what that means for labels that never came."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.core.events import Ints
from prmonitor.core.feeds import DAY_S, Feed, distinct
from prmonitor.core.snapshot import STREAMS, FeedState, Stream
from prmonitor.core.spec import MonitorSpec

LONGEST_HOLD_S = DAY_S
"""How long past their wait predictions are kept for a label feed that has stopped."""
_MISSED_LABELS = 20
"""Fewer labels than this can fail to appear by chance."""
_DRAIN_S = 300
"""A feed that is back has this long between labels of its backlog, or the wait if that is less."""
_BUSY_GAP_S = 60
_REACH = 100
"""A gap matters to predictions while it is more than a hundredth of their age."""


@dataclass
class Outages:
    """Seconds throughout, except in `blind`."""

    predictions: Feed = field(default_factory=Feed)
    labels: Feed = field(default_factory=Feed)
    predicted_at_label: int = 0
    """How many predictions had arrived when the latest label did."""
    resumed_s: int = 0
    """When predictions last came back from a stop. Labels cannot be expected at once."""
    gaps: list[list[int]] = field(default_factory=list)
    """Start, end and limit of each label outage whose backlog may still come."""
    hold_until_s: int = 0
    label_times: list[int] = field(default_factory=list)
    """The labels' own times that could fall into an outage, and so fill it."""
    blind: list[list[int]] = field(default_factory=list)
    """Labels may be missing for predictions held from the first ms and dated up to the second."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {stream: getattr(self, stream).to_json() for stream in STREAMS}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Outages":
        feeds: dict[str, Any] = {name: Feed(**saved[name]) for name in STREAMS}
        return Outages(**(saved | feeds))

    def note_label_times(self, spec: MonitorSpec, seconds: Ints, now_s: int) -> None:
        times = distinct(seconds)[0]
        self.label_times += times[times > self._fillable_from()].tolist()
        if any(((start < times) & (times < end)).any() for start, end, _ in self.gaps):
            self.hold_until_s = max(self.hold_until_s, now_s + min(spec.wait_s, _DRAIN_S))

    def advance(self, spec: MonitorSpec, now_s: int) -> None:
        before = self.predictions.events
        predicted_s, predicted = self.predictions.take(now_s)
        resumptions = [self.resumed_s, *self._pass_predictions(spec, predicted_s, predicted)]
        seconds, totals = self.labels.take(now_s)
        if len(seconds):
            places = np.searchsorted(predicted_s, seconds, side="right")
            self._pass_labels(
                spec, seconds, totals, np.append(before, predicted)[places], resumptions
            )
        self.resumed_s = resumptions[-1]
        if self.gaps and now_s >= self.hold_until_s:
            self.close_gaps(spec)
        if self.label_times:
            start = self._fillable_from()
            self.label_times = [second for second in set(self.label_times) if second > start]

    def is_holding(self, spec: MonitorSpec, now_s: int) -> bool:
        """Must unlabelled predictions wait longer before they are taken for negatives?"""
        if not spec.missing_is_negative:
            return False
        return now_s < self.hold_until_s or self._is_overdue(now_s, self.predictions.events)

    def settles_before(self, spec: MonitorSpec, now_s: int) -> int:
        """Rows held since before this second are due."""
        if self.is_holding(spec, now_s):
            return now_s - spec.wait_s - LONGEST_HOLD_S
        feed = self.labels
        # It takes a moment to tell that a busy feed has stopped, and nothing settles in it.
        is_busy = spec.missing_is_negative and feed.usual_gap_s <= _BUSY_GAP_S and feed.has_rhythm
        is_quiet = feed.is_late(now_s) and self.predictions.is_late(now_s)
        if is_busy and feed.last_s is not None and not is_quiet:
            return max(feed.last_s, now_s - _DRAIN_S) - spec.wait_s
        return now_s - spec.wait_s

    def is_blind(
        self, spec: MonitorSpec, now_s: int, held_ms: Ints, time: Ints
    ) -> NDArray[np.bool_]:
        periods = [*self.blind, *(self._period(spec, start, end) for start, end, _ in self.gaps)]
        if self.labels.last_s is not None and self._labels_stopped(spec, now_s):
            periods.append(self._period(spec, self.labels.last_s, now_s))
        blind = np.zeros(len(time), np.bool_)
        for start, end in periods:
            blind |= (held_ms >= start) & (time <= end)
        return blind

    def states(self, spec: MonitorSpec, now_s: int) -> dict[Stream, FeedState]:
        def state(feed: Feed, stopped: bool) -> FeedState:
            last_ms = None if feed.last_s is None else 1000 * feed.last_s
            return FeedState(last_ms, 1000 * feed.usual_gap_s, stopped)

        return {
            "predictions": state(self.predictions, self._predictions_stopped(spec, now_s)),
            "labels": state(self.labels, self._labels_stopped(spec, now_s)),
        }

    def _fillable_from(self) -> int:
        return self.gaps[0][0] if self.gaps else self.labels.last_s or 0

    def _predictions_stopped(self, spec: MonitorSpec, now_s: int) -> bool:
        feed = self.predictions
        patience_s = max(spec.wait_s, spec.longest_window_ms // 1000)
        return feed.last_s is not None and now_s - feed.last_s > feed.limit_s(patience_s)

    def _is_overdue(self, now_s: int, predicted: int) -> bool:
        """Labels are late, and enough predictions have gone without."""
        feed, answered = self.labels, self.predicted_at_label
        if feed.last_s is None or (predicted - answered) * feed.events <= _MISSED_LABELS * answered:
            return False
        return feed.has_rhythm and feed.is_late(now_s) and predicted - answered > _MISSED_LABELS

    def _labels_stopped(self, spec: MonitorSpec, now_s: int, predicted: int | None = None) -> bool:
        if not self._is_overdue(now_s, self.predictions.events if predicted is None else predicted):
            return False
        last_s = self.labels.last_s or 0
        restarting = last_s < self.resumed_s and now_s <= self.resumed_s + min(spec.wait_s, DAY_S)
        return not restarting and now_s - last_s > self.labels.limit_s(spec.wait_s)

    def _pass_predictions(self, spec: MonitorSpec, seconds: Ints, totals: Ints) -> list[int]:
        """Return the seconds at which they came back from a stop."""
        feed, resumptions, i = self.predictions, [], 0
        while i < len(seconds) and (i := i + feed.pass_over(seconds[i:], totals[i:])) < len(
            seconds
        ):
            second = int(seconds[i])
            if stopped := self._predictions_stopped(spec, second):
                resumptions.append(second)
            feed.arrive(second, int(totals[i]), stopped)
            i += 1
        return resumptions

    def _pass_labels(
        self,
        spec: MonitorSpec,
        seconds: Ints,
        totals: Ints,
        predicted: Ints,
        resumptions: list[int],
    ) -> None:
        feed, i = self.labels, 0
        while i < len(seconds) and (i := i + feed.pass_over(seconds[i:], totals[i:])) < len(
            seconds
        ):
            second = int(seconds[i])
            if i:
                self.predicted_at_label = int(predicted[i - 1])
            self.resumed_s = max(resumed for resumed in [0, *resumptions] if resumed <= second)
            stopped = self._labels_stopped(spec, second, int(predicted[i]))
            if feed.last_s is None:
                # The time until the first label is the only hint of a nightly batch.
                lead_s = second - (self.predictions.first_s or second)
                feed.learn(second, min(max(lead_s, 0), spec.wait_s, DAY_S), was_stop=False)
            elif spec.missing_is_negative and self._is_overdue(second, int(predicted[i])):
                drain_s = min(second - feed.last_s, spec.wait_s, _DRAIN_S)
                self.hold_until_s = max(self.hold_until_s, second + drain_s)
                if stopped:
                    self.gaps.append([feed.last_s, second, int(feed.limit_s(0))])
            # A silence that the predictions shared says nothing of the labels' own rhythm.
            shared = (feed.last_s or second) < self.resumed_s
            feed.arrive(second, int(totals[i]), stopped or shared)
            i += 1
        self.predicted_at_label = int(predicted[-1])

    def close_gaps(self, spec: MonitorSpec) -> None:
        """What the backlog has not filled is lost."""
        times = np.unique(np.array(self.label_times, np.int64))
        for start, end, limit in self.gaps:
            points = np.concatenate([[start], times[(start < times) & (times < end)], [end]])
            for i in np.flatnonzero(np.diff(points) > limit):
                self.blind.append(self._period(spec, int(points[i]), int(points[i + 1])))
        self.gaps.clear()

    @staticmethod
    def _period(spec: MonitorSpec, start_s: int, end_s: int) -> list[int]:
        return [1000 * (start_s - min(spec.wait_s, _REACH * (end_s - start_s))), 1000 * end_s]
