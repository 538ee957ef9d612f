"""Rules on the ratio of one whole window: `rule: plain`, the curve's figures, and estimates."""

import math
from dataclasses import replace

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import BoundCheck, Outcomes
from prmonitor.alerting.episode import Breach, EffectiveLimit, Episode
from prmonitor.alerting.estimates.estimator import Estimator
from prmonitor.alerting.plan import gauge_histogram, scanned_histograms
from prmonitor.alerting.rules.rule import Rule, passing_ms
from prmonitor.alerting.rules.spans import WOBBLE, log_likelihood_ratio
from prmonitor.alerting.rules.tradeoff import is_ruled_out
from prmonitor.model.spec import BUCKETS_PER_WINDOW, bucket_at, start_of

# Reading a curve takes about a millisecond, and a window hardly moves in this many buckets.
_BUCKETS_PER_CURVE = 5


class GaugeRule(Rule):
    def __init__(
        self,
        check: BoundCheck,
        evaluation_ms: int,
        reference: Counts | None,
        estimator: Estimator | None,
    ) -> None:
        super().__init__(check, evaluation_ms, reference)
        self._estimator, self._window = estimator, gauge_histogram(check)
        self._reads_curves = check.estimated or check.reads_curve
        self._read_at: int | None = None
        self._is_wanting = False
        """The latest ratio asked for a change, which may wait for `for`, or for labels to ripen."""

    def shown_window(self, counts: Counts) -> Outcomes | None:
        outcomes = self._read(counts)
        return outcomes and self._trusted(counts, outcomes, self.check.view)

    def _read(self, counts: Counts) -> Outcomes | None:
        if self._estimator:
            return self._estimator.read(self.check, counts)
        return self.check.read(counts.select(self._window))

    def due_ms(self, counts: Counts) -> float:
        if self._read_at is None or (self._is_wanting and not self._reads_curves):
            return counts.watermark_ms
        waits = any(episode.breached_since_ms is not None for episode in self.episodes.values())
        due_ms = passing_ms(counts, self._window, 0, self._window.buckets)
        # An estimate also moves as its calibration fades.
        if self._reads_curves and (waits or self._estimator or due_ms < math.inf):
            due_ms = start_of((self._read_at + 1) * _BUCKETS_PER_CURVE, self.check.bound.window.ms)
        return min(due_ms, super().due_ms(counts))

    def _reconsider(self) -> None:
        self._read_at = None

    def _take_up_settings(self) -> None:
        for value, episode in self.episodes.items():
            if episode.versus:
                episode.versus = episode.so_far = None
            if episode.firing and episode.breach and (limit := self.limits.get(value)):
                episode.breach, episode.refine_at_ms = replace(episode.breach, limit=limit), 0

    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        now = bucket_at(counts.watermark_ms, self.check.bound.window.ms) // _BUCKETS_PER_CURVE
        if self._reads_curves and now == self._read_at:
            return []
        self._read_at = now
        if (outcomes := self._read(counts)) is None:
            return []
        # Whether a ratio is withheld costs more than the ratio, and seldom matters.
        wanting = self._wanting_change(counts, outcomes)
        self._is_wanting = bool(wanting)
        if wanting and self.check.needs_labels:
            wanting = self._wanting_change(counts, self._trusted(counts, outcomes, self.check.view))
        window_ms, end_ms = self.check.bound.window.ms, counts.end_ms(self.check.view)
        start_ms = max(start_of(bucket_at(end_ms, window_ms), window_ms) - window_ms, 0)
        flipped = []
        for value, code in self._codes.items():
            episode = self.episodes[value]
            if value not in wanting:
                episode.breached_since_ms = None
            elif not self._has_lasted(episode, at_ms):
                continue
            elif episode.firing:
                self._resolve(episode, end_ms, start_ms)
                flipped.append(value)
            else:
                rate, total = float(outcomes.rate[code]), float(outcomes.total[code])
                self._fire(episode, Breach(start_ms, end_ms, rate, total, wanting[value]))
                flipped.append(value)
        return flipped

    def _wanting_change(self, counts: Counts, outcomes: Outcomes) -> dict[str, EffectiveLimit]:
        rates, totals = outcomes.rate.tolist(), outcomes.total.tolist()
        wanting = {}
        for value, code in self._codes.items():
            episode, limit = self.episodes[value], self.limit_of(value)
            if limit is None or totals[code] <= 0:
                continue
            rate = rates[code]
            breached = rate > limit.value if self.check.kind == "max" else rate < limit.value
            if breached == episode.firing:
                continue
            if self.check.bound.rule == "plain":
                sure = self.check.cases_in(outcomes.table[code]) >= self.check.bound.min_labels
            else:
                sure = self._is_sure(counts, episode, outcomes, code, limit)
            if sure:
                wanting[value] = limit
        return wanting

    def _is_sure(
        self, counts: Counts, episode: Episode, outcomes: Outcomes, code: int, limit: EffectiveLimit
    ) -> bool:
        total, rate = float(outcomes.total[code]), float(outcomes.rate[code])
        noise = outcomes.unit[code] + total * (WOBBLE / BUCKETS_PER_WINDOW + limit.drift)
        divergence = self._divergence(episode, rate, limit.value, outcomes.error)
        return bool(total * divergence / noise > self._needed)

    def _patience_ms(self, episode: Episode) -> int:
        """How long a change must be wanted."""
        return 0 if episode.firing else self.check.bound.for_.ms

    def _divergence(self, episode: Episode, rate: float, limit: float, error: float) -> float:
        """The evidence in one outcome: against the limit, or against the ratio that fired."""
        rate, against = self.check.orient(rate), self.check.orient(limit)
        if episode.firing and episode.breach:
            fired = self.check.orient(episode.breach.value)
            # After the limit was loosened, the ratio that fired may be no breach at all.
            return float("inf") if fired >= against else log_likelihood_ratio(rate, 1 - rate, fired)
        rate = min(rate + error, against)
        return log_likelihood_ratio(rate, 1 - rate, against)

    def _has_lasted(self, episode: Episode, at_ms: int) -> bool:
        if episode.breached_since_ms is None:
            episode.breached_since_ms = at_ms
        if at_ms - episode.breached_since_ms < self._patience_ms(episode):
            return False
        episode.breached_since_ms = None
        return True


class TradeoffRule(GaugeRule):
    """For `at`."""

    def _read(self, counts: Counts) -> Outcomes | None:
        """The top cases of a window that has only begun to fill are a larger share, and worse."""
        if self.check.bound.at and self.check.bound.at.top:
            start_ms = counts.select(self._window).start_ms
            earlier = (counts.select(s, (0, start_ms)) for s in scanned_histograms(self.check))
            if not any(own.cases().any() for own in earlier):
                return None
        return super()._read(counts)

    def _is_sure(
        self, counts: Counts, episode: Episode, outcomes: Outcomes, code: int, limit: EffectiveLimit
    ) -> bool:
        if episode.firing:
            return super()._is_sure(counts, episode, outcomes, code, limit)
        return is_ruled_out(self.check, counts.select(self._window), limit, self._needed)

    def _patience_ms(self, episode: Episode) -> int:
        """The ratio at a chosen threshold swings widely, so one good look is no recovery."""
        if episode.firing and self.check.bound.rule == "evidence":
            return self.check.bound.window.ms
        return super()._patience_ms(episode)
