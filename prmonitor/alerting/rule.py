"""What all rules share: an episode for each segment value, and when it fired and resolved."""

from abc import ABC, abstractmethod

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.baseline import Baseline
from prmonitor.alerting.checks import Check
from prmonitor.alerting.episode import Breach, Episode, Limit
from prmonitor.alerting.histograms import axis
from prmonitor.alerting.spans import evidence_needed
from prmonitor.model.spec import BUCKETS_PER_WINDOW


class Rule(ABC):
    def __init__(self, check: Check, evaluation_ms: int, reference: Counts | None) -> None:
        self.check = check
        self.episodes: dict[str, Episode] = {}
        """By segment value; "" without `per`."""
        self.knows_history = False
        """False until the kept counts have been judged against the present settings."""
        self.limits: dict[str, Limit] = {}
        self._evaluation_ms = evaluation_ms
        self._baseline = Baseline(check, reference) if check.kind == "max_drop" else None
        self._histogram = axis(check)[0]
        self._values: tuple[str, ...] | None = None
        self._places: dict[str, int] = {}
        self._needed = 0.0
        self._in_history = False
        self._swept_at: int | None = None

    def follow(self, counts: Counts) -> bool:
        """Take up new segment values and limits. True if the set of series changed."""
        values = counts.values(self._histogram)
        renamed = values != self._values
        if renamed:
            self._values = values
            per = self.check.bound.per
            self._places = {value: i for i, value in enumerate(values) if value or not per}
            firing = {value: e for value, e in self.episodes.items() if e.firing}
            known = {value: self.episodes.get(value) or Episode() for value in self._places}
            self.episodes = known | firing
            bound, series = self.check.bound, len(known) * self.check.classes_sharing_budget
            self._needed = evidence_needed(
                bound.window.ms, self._evaluation_ms, bound.false_alerts, series
            )
        if self._baseline is None:
            if renamed:
                self.limits = dict.fromkeys(self._places, Limit(self.check.setting))
                self._reconsider()
        elif self._baseline.has_moved(counts) or renamed:
            self.limits = self._baseline.limits(counts, self.episodes)
            self._reconsider()
        return renamed

    def judge(self, counts: Counts, at_ms: int, *, catching_up: bool) -> list[str]:
        """Return the values whose alert fired or resolved."""
        if self.knows_history and not catching_up:
            flipped = self._step(counts, at_ms)
        else:
            flipped = self._judge_history(counts, at_ms)
        if self.check.bound.per:
            flipped += self._resolve_vanished(counts, flipped)
        for value in flipped:
            episode = self.episodes[value]
            if episode.firing:
                episode.fired_at_ms, episode.resolved_at_ms = at_ms, None
            else:
                episode.resolved_at_ms = at_ms
        return flipped

    def skip_to(self, floor_ms: int) -> None:
        """Never fire on predictions before this time."""
        for episode in self.episodes.values():
            episode.floor_ms = max(episode.floor_ms, floor_ms)
        self._reconsider()

    def is_counted(self, value: str) -> bool:
        """False for a firing value that has lost its place to a newer one."""
        return value in self._places

    def limit_of(self, value: str) -> Limit | None:
        """While an alert fires its limit stands still, so that the baseline cannot absorb it."""
        episode = self.episodes.get(value)
        if episode and episode.firing and episode.breach:
            return episode.breach.limit
        return self.limits.get(value)

    def _judge_history(self, counts: Counts, at_ms: int) -> list[str]:
        """Pass in silence over episodes that are already over, and keep those that still stand."""
        before = {value: episode.firing for value, episode in self.episodes.items()}
        if not self.knows_history:
            self._take_up_settings()
        self._in_history = True
        self._reconsider()
        while self._step(counts, at_ms):
            pass
        self.knows_history, self._in_history = True, False
        return [value for value, e in self.episodes.items() if e.firing != before[value]]

    def _resolve_vanished(self, counts: Counts, flipped: list[str]) -> list[str]:
        """A value that no kept bucket holds can never show a recovery."""
        first = counts.histograms[self._histogram].first
        if first == self._swept_at:
            return []
        self._swept_at = first
        firing = [value for value, e in self.episodes.items() if e.firing and value not in flipped]
        # Others must have come for a window without it, or this may be the end of an outage.
        if not firing or not counts.cases(self._histogram)[:-BUCKETS_PER_WINDOW].any():
            return []
        for histogram in axis(self.check):
            cases = counts.cases(histogram)
            firing = [
                v for v in firing if not (self.is_counted(v) and cases[:, self._places[v]].any())
            ]
        for value in firing:
            self._resolve(self.episodes[value], counts.watermark_ms)
            self.episodes[value].traffic_ended = True
            self._reconsider()
        return firing

    def _fire(self, episode: Episode, breach: Breach) -> None:
        episode.firing, episode.breach, episode.mark_ms = True, breach, breach.end_ms
        episode.diagnosis, episode.refine_at_ms, episode.traffic_ended = None, 0, False

    def _resolve(self, episode: Episode, floor_ms: int) -> None:
        episode.firing, episode.floor_ms, episode.refine_at_ms = False, floor_ms, 0
        if self._baseline and episode.breach:
            self._baseline.leave_out(episode, episode.breach.start_ms, floor_ms)

    @abstractmethod
    def _take_up_settings(self) -> None:
        """The episodes were judged by other settings."""

    @abstractmethod
    def _reconsider(self) -> None:
        """Limits or episodes changed, so counts that did not may now decide otherwise."""

    @abstractmethod
    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        """Fire or resolve each series at most once, and return the values of those that did."""
