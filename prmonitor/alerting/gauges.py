"""Rules on the ratio of one whole window: `rule: plain`, average precision and estimates."""

from collections.abc import Callable
from dataclasses import replace

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import Check, Outcomes
from prmonitor.alerting.episode import Breach, Episode, Limit
from prmonitor.alerting.readings import Reading
from prmonitor.alerting.rule import Rule
from prmonitor.alerting.spans import WOBBLE, log_likelihood_ratio
from prmonitor.model.spec import BUCKETS_PER_WINDOW, bucket_at, start_of

# Reading a curve takes about a millisecond, and a window hardly moves in this many buckets.
_BUCKETS_PER_CURVE = 5

Reader = Callable[[Check, Counts], Reading | None]


class GaugeRule(Rule):
    def __init__(
        self, check: Check, evaluation_ms: int, reference: Counts | None, read: Reader
    ) -> None:
        super().__init__(check, evaluation_ms, reference)
        self._read = read
        self._reads_curves = check.estimated or check.metric == "average_precision"
        self._read_at: int | None = None

    def _reconsider(self) -> None:
        self._read_at = None

    def _take_up_settings(self) -> None:
        for value, episode in self.episodes.items():
            if episode.firing and episode.breach and (limit := self.limits.get(value)):
                episode.breach, episode.refine_at_ms = replace(episode.breach, limit=limit), 0

    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        now = bucket_at(counts.watermark_ms, self.check.bound.window.ms) // _BUCKETS_PER_CURVE
        if self._reads_curves and now == self._read_at:
            return []
        self._read_at = now
        reading = self._read(self.check, counts)
        if reading is None:
            return []
        # Whether a ratio is withheld costs more than the ratio, and seldom matters.
        wanting = self._wanting_change(reading.outcomes, reading.error)
        if wanting and self.check.needs_labels:
            wanting = self._wanting_change(reading.trusted(), reading.error)
        flipped = []
        for value, place in self._places.items():
            episode = self.episodes[value]
            if value not in wanting:
                episode.breached_since_ms = None
            elif self._change(episode, wanting[value], reading.outcomes, place, counts, at_ms):
                flipped.append(value)
        return flipped

    def _wanting_change(self, outcomes: Outcomes, error: float) -> dict[str, Limit]:
        rates, totals = outcomes.rate.tolist(), outcomes.total.tolist()
        wanting = {}
        for value, place in self._places.items():
            episode, limit = self.episodes[value], self.limit_of(value)
            if limit is None or totals[place] <= 0:
                continue
            rate = rates[place]
            breached = rate > limit.value if self.check.kind == "max" else rate < limit.value
            if breached == episode.firing:
                continue
            if self.check.bound.rule == "plain":
                sure = outcomes.cases[place] >= self.check.bound.min_labels
            else:
                noise = outcomes.unit[place] + totals[place] * (
                    WOBBLE / BUCKETS_PER_WINDOW + limit.drift
                )
                evidence = totals[place] * self._divergence(episode, rate, limit, error) / noise
                sure = evidence > self._needed
            if sure:
                wanting[value] = limit
        return wanting

    def _divergence(self, episode: Episode, rate: float, limit: Limit, error: float) -> float:
        """The evidence in one outcome: against the limit, or against the ratio that fired."""
        rate, against = self.check.orient(rate), self.check.orient(limit.value)
        if episode.firing and episode.breach:
            fired = self.check.orient(episode.breach.value)
            # After the limit was loosened, the ratio that fired may be no breach at all.
            return float("inf") if fired >= against else log_likelihood_ratio(rate, 1 - rate, fired)
        rate = min(rate + error, against)
        return log_likelihood_ratio(rate, 1 - rate, against)

    def _change(
        self,
        episode: Episode,
        limit: Limit,
        outcomes: Outcomes,
        place: int,
        counts: Counts,
        at_ms: int,
    ) -> bool:
        window_ms, end_ms = self.check.bound.window.ms, counts.end_ms(self.check.view)
        if episode.firing:
            self._resolve(episode, end_ms)
            return True
        if episode.breached_since_ms is None:
            episode.breached_since_ms = at_ms
        if at_ms - episode.breached_since_ms < self.check.bound.for_.ms:
            return False
        episode.breached_since_ms = None
        start_ms = start_of(bucket_at(end_ms, window_ms) - BUCKETS_PER_WINDOW, window_ms)
        rate, total = float(outcomes.rate[place]), float(outcomes.total[place])
        self._fire(episode, Breach(max(start_ms, 0), end_ms, rate, total, limit))
        return True
