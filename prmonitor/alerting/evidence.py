"""The evidence rule: fire and resolve on spans of buckets that leave no reasonable doubt."""

import numpy as np

from prmonitor.aggregate.confusion import CASES, Confusion
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.withheld import recall_is_biased
from prmonitor.alerting import spans
from prmonitor.alerting.checks import Check
from prmonitor.alerting.episode import Breach, Episode, Limit
from prmonitor.alerting.histograms import axis
from prmonitor.alerting.rule import Rule
from prmonitor.alerting.stretch import Span, Stretch
from prmonitor.model.events import PENDING, UNLABELLED, Floats
from prmonitor.model.spec import BUCKETS_PER_WINDOW, bucket_at, bucket_from, start_of


class EvidenceRule(Rule):
    def __init__(self, check: Check, evaluation_ms: int, reference: Counts | None) -> None:
        super().__init__(check, evaluation_ms, reference)
        self._window_ms = check.bound.window.ms
        self._stretches = [Stretch(check, histogram) for histogram in axis(check)]
        self._questions: Floats | None = None
        """None when everything must be scanned again."""
        self._wake_ms: float = np.inf

    def _take_up_settings(self) -> None:
        for episode in self.episodes.values():
            if episode.firing:
                episode.firing, episode.refine_at_ms = False, 0

    def _reconsider(self) -> None:
        self._questions = None

    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        for stretch in self._stretches:
            stretch.follow(counts)
        values, flipped = self._values or (), []
        while found := [s for s in self._search(at_ms) if values[s.place] not in flipped]:
            flipped += [values[s.place] for s in found if self._act_on(s, values[s.place], counts)]
            self._questions = None
        if flipped:
            self._questions = None
        return flipped

    def _search(self, at_ms: int) -> list[Span]:
        """The strongest span of each series that asks for a change."""
        everything = self._questions is None or at_ms >= self._wake_ms
        if self._questions is None or everything:
            self._questions = self._ask(at_ms)
        # A trailing baseline has risen over older counts, which are not to be held to it.
        earliest = bucket_at(self._baseline.end_ms, self._window_ms) if self._baseline else 0
        return self._strongest(self._questions, earliest, news=not everything)

    def _strongest(self, questions: Floats, since: int, *, news: bool) -> list[Span]:
        best: dict[int, Span] = {}
        for stretch in self._stretches:
            for span in stretch.scan(questions, self._needed, since, news=news):
                if span.evidence >= best.get(span.place, span).evidence:
                    best[span.place] = span
        return list(best.values())

    def _ask(self, at_ms: int) -> Floats:
        window_ms, self._wake_ms = self._window_ms, np.inf
        questions = self._no_questions()
        for value, place in self._places.items():
            episode, limit = self.episodes[value], self.limit_of(value)
            breach = episode.breach if episode.firing else None
            if limit is None:
                continue
            row = questions[place]
            if breach is None:
                start_ms = max(episode.floor_ms, self._baseline.start_ms if self._baseline else 0)
            elif at_ms < (shown_ms := self._shown_until(episode)):
                self._wake_ms = min(self._wake_ms, shown_ms)
                continue
            else:
                start_ms = episode.mark_ms
                row[spans.FIRING], row[spans.ONSET] = 1, bucket_at(breach.start_ms, window_ms)
                row[spans.FIRED_GOOD] = self.check.orient(breach.value) * breach.total
                row[spans.FIRED_TOTAL] = breach.total
            row[spans.LIMIT], row[spans.DRIFT] = self.check.orient(limit.value), limit.drift
            row[spans.START] = bucket_from(start_ms, window_ms)
        return questions

    def _no_questions(self) -> Floats:
        questions = np.zeros((len(self._values or ()), spans.QUESTION_COLUMNS))
        questions[:, spans.LIMIT] = np.nan
        return questions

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

    def _act_on(self, span: Span, value: str, counts: Counts) -> bool:
        """Fire or resolve, or else move the floor or mark past the span and return False."""
        episode, limit = self.episodes[value], self.limit_of(value)
        assert limit is not None
        start_ms, end_ms = (start_of(edge, self._window_ms) for edge in (span.start, span.stop))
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
            episode.mark_ms = start_of(relapse.stop, self._window_ms)
            return False
        else:
            self._resolve(episode, self._still_open(end_ms, counts.watermark_ms))
        return True

    def _breach_since(self, recovery: Span, limit: Limit) -> Span | None:
        questions = self._no_questions()
        row = questions[recovery.place]
        row[spans.LIMIT], row[spans.DRIFT] = self.check.orient(limit.value), limit.drift
        row[spans.START] = recovery.start
        return next(iter(self._strongest(questions, recovery.start, news=False)), None)

    def _is_biased(self, span: Span, counts: Counts) -> bool:
        """The coverage check, over the span and over its window: a short span can hide a bias."""
        first, bins = counts.bins(span.histogram, span.place)
        width = span.histogram.window_ms // self._window_ms
        totals = []
        for start in (span.start, span.stop - BUCKETS_PER_WINDOW):
            cells = bins[max(start // width - first, 0) : span.stop // width - first]
            # Until a bucket begins to settle, the best and worst cases allow for any bias.
            pending, unlabelled = (cells[:, :, s, CASES].any(axis=1) for s in (PENDING, UNLABELLED))
            totals.append(cells[unlabelled | ~pending].sum(axis=0))
        return bool(recall_is_biased(Confusion(np.array(totals))).any())
