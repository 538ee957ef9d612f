"""The evidence rule, which acts on spans that leave no reasonable doubt."""

import math
from dataclasses import replace

import numpy as np

from prmonitor.aggregate.confusion import CASES, Confusion
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.withheld import recall_is_biased
from prmonitor.alerting.checks import BoundCheck, Outcomes
from prmonitor.alerting.episode import Breach, EffectiveLimit, Episode
from prmonitor.alerting.plan import scanned_histograms, window_histogram
from prmonitor.alerting.rules.expected import ExpectedSums
from prmonitor.alerting.rules.habits import RECORD_MARGIN
from prmonitor.alerting.rules.prefix_sums import EvidenceSpan, PrefixSums, ScanParameters
from prmonitor.alerting.rules.record import DAY_MS, Record
from prmonitor.alerting.rules.rule import Rule
from prmonitor.alerting.rules.spans import WINDOW_OUTCOMES
from prmonitor.model.events import PENDING, UNLABELLED, Floats
from prmonitor.model.spec import BUCKETS_PER_WINDOW, View, bucket_at, start_of


class EvidenceRule(Rule):
    def __init__(self, check: BoundCheck, evaluation_ms: int, reference: Counts | None) -> None:
        super().__init__(check, evaluation_ms, reference)
        self._window_ms = check.bound.window.ms
        self._prefix_sums = [PrefixSums(check, spec) for spec in scanned_histograms(check)]
        live = (s for s in scanned_histograms(check) if s.view == "live" and check.needs_labels)
        self._expected = [ExpectedSums(check, spec) for spec in live]
        self._scanned = self._prefix_sums
        """With the expected sums, while they are of use."""
        self._parameters: ScanParameters | None = None
        """None when everything must be scanned again."""
        self._unsound_until_ms = 0
        """Spans of the expected sums that end by then are passed over: coverage is uneven."""
        self._wake_ms = math.inf
        self._records: list[Floats] = []
        """What was learned of each histogram, by code and span."""
        self._turn_ms, self._next_turn_ms = min(self._window_ms, DAY_MS), 0

    def shown_window(self, counts: Counts) -> Outcomes:
        check = self.check
        awaits_negatives = check.missing_is_negative and check.metric not in ("recall", "flagged")
        view: View = "settled" if awaits_negatives else "live"
        window = counts.select(window_histogram(check, view, check.bound.per))
        return self._trusted(counts, check.read(window), view)

    def due_ms(self, counts: Counts) -> float:
        if self._parameters is None:
            return counts.watermark_ms
        own = (sums.due_ms(counts, self._next_turn_ms) for sums in self._prefix_sums)
        ripening = (sums.ripens_at_ms(counts) for sums in self._expected)
        return min(super().due_ms(counts), self._wake_ms, *own, *ripening)

    def share_page(self, value: str, paged: Episode) -> None:
        """This episode starts anew too, since the alert may be worded from it."""
        episode, limit, fault = self.episodes[value], self.limit_of(value), paged.breach
        assert limit and fault
        mark_ms = episode.mark_ms
        self._resolve(episode, fault.start_ms, fault.start_ms)
        self._fire(episode, replace(fault, limit=limit))
        episode.mark_ms = mark_ms
        super().share_page(value, paged)

    def _take_up_settings(self) -> None:
        for episode in self.episodes.values():
            if episode.firing:
                episode.firing, episode.refine_at_ms = False, 0

    def _reconsider(self) -> None:
        self._parameters = None

    def _awaits_a_page(self, counts: Counts) -> bool:
        """Is the whole window past the limit, for a series whose alert does not fire?"""
        window, orient = self.shown_window(counts), self.check.orient
        rates, sizes = window.rate.tolist(), window.size.tolist()
        return any(
            sizes[code] >= WINDOW_OUTCOMES and orient(rates[code]) < orient(limit.value)
            for value, code in self._codes.items()
            if not self.episodes[value].firing and (limit := self.limit_of(value))
        )

    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        # One back-fill looks like late traffic, and must not hold back what a dashboard shows.
        filled_ms = None if self.filled_ms and self._awaits_a_page(counts) else self.filled_ms
        for expected in self._expected:
            expected.blind_spots = self.blind_spots
        scanned = [*self._prefix_sums, *(own for own in self._expected if own.is_of_use(counts))]
        if len(scanned) != len(self._scanned):
            self._scanned, self._parameters = scanned, None
        for sums in scanned:
            sums.follow(counts, filled_ms)
        if self._parameters is None or at_ms >= self._next_turn_ms:
            self._learn(at_ms)
        values, flipped = self._values or (), []
        while found := [s for s in self._search(at_ms) if values[s.code] not in flipped]:
            flipped += [values[s.code] for s in found if self._act_on(s, values[s.code], counts)]
            self._parameters = None
        if flipped:
            self._parameters = None
        return flipped

    def _learn(self, at_ms: int) -> None:
        """Once a turn, note what the kept buckets show, before they go."""
        values, records = self._values or (), self.learned.records
        records[len(self._prefix_sums) + len(self._expected) :] = []
        records += [Record() for _ in self._scanned[len(records) :]]
        if at_ms >= self._next_turn_ms:
            self._next_turn_ms = (at_ms // self._turn_ms + 1) * self._turn_ms
            parameters = ScanParameters(self.check, len(values))
            for value, code in self._codes.items():
                if limit := self.limit_of(value):
                    parameters.seek(code, limit, 0)
            for sums, record in zip(self._scanned, records, strict=False):
                dips, past = sums.survey(parameters, self._needed / RECORD_MARGIN)
                record.learn(at_ms, values, dips)
                if sums.projects:
                    continue
                buckets = sums.first + np.arange(past.shape[1])
                starts_ms = buckets * sums.histogram.window_ms // BUCKETS_PER_WINDOW
                past[:, starts_ms < self._since_ms] = 0
                self.learned.days.learn(values, starts_ms // DAY_MS, past)
        self._records = [record.table(values) for record in records]

    @property
    def _since_ms(self) -> int:
        """A trailing baseline has risen over older counts, which are not to be held to it."""
        return self._baseline.end_ms if self._baseline else 0

    def _search(self, at_ms: int) -> list[EvidenceSpan]:
        """The strongest span of each series that asks for a change."""
        everything = self._parameters is None or at_ms >= self._wake_ms
        if self._parameters is None or everything:
            self._parameters = self._scan_parameters(at_ms)
        return self._strongest(self._parameters, self._since_ms, news=not everything)

    def _strongest(
        self, parameters: ScanParameters, since_ms: int, *, news: bool
    ) -> list[EvidenceSpan]:
        best: dict[int, EvidenceSpan] = {}
        for sums, records in zip(self._scanned, self._records, strict=False):
            start_ms = max(since_ms, self._unsound_until_ms * sums.projects)
            needed = self._needed + sums.extra_evidence
            for span in sums.scan(parameters, needed, records, start_ms, news=news):
                if span.evidence >= best.get(span.code, span).evidence:
                    best[span.code] = span
        return list(best.values())

    def _scan_parameters(self, at_ms: int) -> ScanParameters:
        parameters, self._wake_ms = ScanParameters(self.check, len(self._values or ())), math.inf
        for value, code in self._codes.items():
            episode, limit = self.episodes[value], self.limit_of(value)
            if limit is None:
                continue
            if not (episode.firing and episode.breach):
                start_ms = max(episode.floor_ms, self._baseline.start_ms if self._baseline else 0)
                parameters.seek(code, limit, start_ms)
            elif at_ms < (shown_ms := self._shown_until(episode)):
                self._wake_ms = min(self._wake_ms, shown_ms)
            else:
                parameters.seek(code, limit, episode.mark_ms, episode)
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
            if span.is_projected:
                self._unsound_until_ms = end_ms
            elif episode.firing:
                episode.mark_ms = end_ms
            else:
                episode.floor_ms = end_ms
            return False
        if span.good < self.check.orient(limit.value) * span.total:
            if episode.firing:
                self._resolve(episode, start_ms, start_ms)
            rate = self.check.orient(span.good / span.total)
            self._fire(
                episode, Breach(start_ms, end_ms, rate, span.total, limit, span.is_projected)
            )
            episode.mark_ms = self._still_open(end_ms, counts.watermark_ms)
        elif relapse := self._breach_since(span, limit):
            episode.mark_ms = relapse.end_ms
            return False
        else:
            recovered_ms = max(start_ms, end_ms - self._window_ms)
            self._resolve(episode, self._still_open(end_ms, counts.watermark_ms), recovered_ms)
        return True

    def _breach_since(self, recovery: EvidenceSpan, limit: EffectiveLimit) -> EvidenceSpan | None:
        parameters = ScanParameters(self.check, len(self._values or ()))
        parameters.seek(recovery.code, limit, recovery.start_ms)
        return next(iter(self._strongest(parameters, recovery.start_ms, news=False)), None)

    def _is_biased(self, span: EvidenceSpan, counts: Counts) -> bool:
        """The coverage check, over the span and over its window: a short span can hide a bias."""
        totals = []
        for start_ms in (span.start_ms, span.end_ms - self._window_ms):
            found = counts.select(span.histogram, (start_ms, span.end_ms))
            if span.is_projected and (projection := counts.projection(found, span.code)):
                totals.append(projection.final[0])
                continue
            series = found.series(span.code)
            # Until a bucket begins to settle, the best and worst cases allow for any bias.
            pending, unlabelled = (series.both(s, moment=CASES) > 0 for s in (PENDING, UNLABELLED))
            totals.append(series[unlabelled | ~pending].sum())
        return bool(recall_is_biased(Confusion.stack(totals)).any())
