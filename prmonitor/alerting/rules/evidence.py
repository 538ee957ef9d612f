"""The evidence rule, which acts on spans that leave no reasonable doubt, and its sensitivity."""

import bisect

import numpy as np

from prmonitor.aggregate.confusion import CASES, Confusion
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.withheld import recall_is_biased
from prmonitor.alerting.checks import BoundCheck
from prmonitor.alerting.episode import Breach, EffectiveLimit, Episode
from prmonitor.alerting.plan import LONGEST_SPAN, scanned_histograms
from prmonitor.alerting.rules.prefix_sums import (
    WOBBLE,
    EvidenceSpan,
    PrefixSums,
    ScanParameters,
    evidence_needed,
    log_likelihood_ratio,
)
from prmonitor.alerting.rules.rule import Rule
from prmonitor.model.events import PENDING, UNLABELLED
from prmonitor.model.spec import BUCKETS_PER_WINDOW, bucket_at, start_of

HOUR_MS = 3_600_000
_STEPS = 1000


class EvidenceRule(Rule):
    def __init__(self, check: BoundCheck, evaluation_ms: int, reference: Counts | None) -> None:
        super().__init__(check, evaluation_ms, reference)
        self._window_ms = check.bound.window.ms
        self._prefix_sums = [PrefixSums(check, spec) for spec in scanned_histograms(check)]
        self._parameters: ScanParameters | None = None
        """None when everything must be scanned again."""
        self._wake_ms: float = np.inf

    def _take_up_settings(self) -> None:
        for episode in self.episodes.values():
            if episode.firing:
                episode.firing, episode.refine_at_ms = False, 0

    def _reconsider(self) -> None:
        self._parameters = None

    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        for sums in self._prefix_sums:
            sums.follow(counts)
        values, flipped = self._values or (), []
        while found := [s for s in self._search(at_ms) if values[s.code] not in flipped]:
            flipped += [values[s.code] for s in found if self._act_on(s, values[s.code], counts)]
            self._parameters = None
        if flipped:
            self._parameters = None
        return flipped

    def _search(self, at_ms: int) -> list[EvidenceSpan]:
        """The strongest span of each series that asks for a change."""
        everything = self._parameters is None or at_ms >= self._wake_ms
        if self._parameters is None or everything:
            self._parameters = self._scan_parameters(at_ms)
        # A trailing baseline has risen over older counts, which are not to be held to it.
        since_ms = self._baseline.end_ms if self._baseline else 0
        return self._strongest(self._parameters, since_ms, news=not everything)

    def _strongest(
        self, parameters: ScanParameters, since_ms: int, *, news: bool
    ) -> list[EvidenceSpan]:
        best: dict[int, EvidenceSpan] = {}
        for sums in self._prefix_sums:
            for span in sums.scan(parameters, self._needed, since_ms, news=news):
                if span.evidence >= best.get(span.code, span).evidence:
                    best[span.code] = span
        return list(best.values())

    def _scan_parameters(self, at_ms: int) -> ScanParameters:
        parameters, self._wake_ms = ScanParameters(self.check, len(self._values or ())), np.inf
        for value, code in self._codes.items():
            episode, limit = self.episodes[value], self.limit_of(value)
            if limit is None:
                continue
            if not (episode.firing and episode.breach):
                start_ms = max(episode.floor_ms, self._baseline.start_ms if self._baseline else 0)
                parameters.seek(code, limit, start_ms, None)
            elif at_ms < (shown_ms := self._shown_until(episode)):
                self._wake_ms = min(self._wake_ms, shown_ms)
            else:
                parameters.seek(code, limit, episode.mark_ms, episode.breach)
        return parameters

    def _shown_until(self, episode: Episode) -> int:
        """One batch of labels can reveal a fault and its end. It is shown for a bucket at least."""
        fired_at_ms, breach = episode.fired_at_ms, episode.breach
        if fired_at_ms is None or breach is None or self._in_history:
            return 0
        if self._still_open(breach.end_ms, fired_at_ms) < breach.end_ms:
            return 0
        return fired_at_ms + self._window_ms // BUCKETS_PER_WINDOW

    def _still_open(self, end_ms: int, watermark_ms: int) -> int:
        """A span's end, or the start of its last bucket if more predictions may fall into that."""
        return min(end_ms, start_of(bucket_at(watermark_ms + 1, self._window_ms), self._window_ms))

    def _act_on(self, span: EvidenceSpan, value: str, counts: Counts) -> bool:
        """Fire or resolve, or else move the floor or mark past the span and return False."""
        episode, limit = self.episodes[value], self.limit_of(value)
        assert limit is not None
        start_ms, end_ms = span.start_ms, span.end_ms
        if self.check.needs_even_labels and self._is_biased(span, counts):
            if episode.firing:
                episode.mark_ms = end_ms
            else:
                episode.floor_ms = end_ms
            return False
        if not episode.firing:
            rate = self.check.orient(span.good / span.total)
            self._fire(episode, Breach(start_ms, end_ms, rate, span.total, limit))
            episode.mark_ms = self._still_open(end_ms, counts.watermark_ms)
        elif relapse := self._breach_since(span, limit):
            episode.mark_ms = relapse.end_ms
            return False
        else:
            self._resolve(episode, self._still_open(end_ms, counts.watermark_ms))
        return True

    def _breach_since(self, recovery: EvidenceSpan, limit: EffectiveLimit) -> EvidenceSpan | None:
        parameters = ScanParameters(self.check, len(self._values or ()))
        parameters.seek(recovery.code, limit, recovery.start_ms, None)
        return next(iter(self._strongest(parameters, recovery.start_ms, news=False)), None)

    def _is_biased(self, span: EvidenceSpan, counts: Counts) -> bool:
        """The coverage check, over the span and over its window: a short span can hide a bias."""
        totals = []
        for start_ms in (span.start_ms, span.end_ms - self._window_ms):
            series = counts.select(span.histogram, (start_ms, span.end_ms)).series(span.code)
            # Until a bucket begins to settle, the best and worst cases allow for any bias.
            pending, unlabelled = (series.both(s, moment=CASES) > 0 for s in (PENDING, UNLABELLED))
            totals.append(series[unlabelled | ~pending].sum())
        return bool(recall_is_biased(Confusion.stack(totals)).any())


def time_to_alert_ms(
    outcomes_per_hour: float,
    healthy: float,
    fallen: float,
    limit: float,
    window_ms: int = HOUR_MS,
    evaluation_ms: int = 1000,
) -> int | None:
    """From a fall to its alert under `min: limit`; None if the longest span cannot show it.

    Outcomes are positives for recall, and labelled flagged cases for precision, at a steady rate.
    The answer is for the expected counts, which is close to the median over real ones. The time
    that labels take comes on top.
    """
    bucket_ms = window_ms / BUCKETS_PER_WINDOW
    per_bucket = outcomes_per_hour * bucket_ms / HOUR_MS
    needed = evidence_needed(window_ms, evaluation_ms, budget=1) * (1 + WOBBLE * per_bucket)

    def fires(buckets: int) -> bool:
        # A fall begins within a bucket, whose first half is still healthy.
        rate = fallen + (healthy - fallen) / (2 * buckets)
        evidence = buckets * per_bucket * log_likelihood_ratio(rate, 1 - rate, limit)
        return rate < limit and evidence > needed

    buckets = bisect.bisect_left(range(LONGEST_SPAN + 1), True, lo=1, key=fires)
    return round(buckets * bucket_ms) if buckets <= LONGEST_SPAN else None


def smallest_fall(
    outcomes_per_hour: float, healthy: float, limit: float, within_ms: int, window_ms: int = HOUR_MS
) -> float | None:
    """The highest ratio, to 0.001, that alerts within that time; None if not even 0 does."""

    def is_missed(step: int) -> bool:
        delay_ms = time_to_alert_ms(outcomes_per_hour, healthy, step / _STEPS, limit, window_ms)
        return delay_ms is None or delay_ms > within_ms

    missed = bisect.bisect_left(range(_STEPS + 1), True, key=is_missed)
    return (missed - 1) / _STEPS if missed else None
