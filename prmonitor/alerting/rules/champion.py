"""`baseline: champion`: the evidence that a variant has fallen behind it, on like cases."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from prmonitor.aggregate.comparison.matching import Matched, Matching, cases_by_bucket
from prmonitor.aggregate.confusion import Confusion
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.paired import paired
from prmonitor.aggregate.query import CountRange
from prmonitor.alerting.checks import BoundCheck, Outcomes
from prmonitor.alerting.episode import Breach, EffectiveLimit, Episode, Measurement, Versus
from prmonitor.alerting.plan import LONGEST_SPAN, scanned_histograms
from prmonitor.alerting.rules.gaps import Gaps, favoured, is_biased
from prmonitor.alerting.rules.rule import Rule
from prmonitor.alerting.rules.spans import SPANS, WINDOW_OUTCOMES
from prmonitor.model.events import OTHER_SEGMENT, Floats, Ints
from prmonitor.model.spec import BUCKETS_PER_WINDOW, FOREVER_MS, HistogramSpec, Part

_LOOK_EVERY_MS = 60_000
"""Or every bucket, if that is shorter. A look takes a few milliseconds."""
_LAGS = np.append(0, SPANS)
"""How far back spans end, so that some lie wholly among the predictions that have their labels."""
_MARGIN = math.log(2)
"""Of evidence, which halves the false pages. Without it, a small canary takes its whole budget."""


@dataclass(frozen=True)
class Rivalry:
    """One part of a monitor, and whom it is held against."""

    part: Part
    champion: str | None
    whole: Counts
    lag_ms: int
    """How long one of the two usually scores a case after the other."""

    @property
    def champions_counts(self) -> Counts | None:
        """None where there is none, for itself, and for the overflow, which has no pairs."""
        if self.champion is None or self.part.variant in ("", OTHER_SEGMENT, self.champion):
            return None
        return self.whole.parts.get(self.part._replace(variant=self.champion))


@dataclass(frozen=True)
class _Buckets:
    """The kept buckets of one histogram, matched."""

    kept: CountRange
    matched: Matched
    width: int
    """Of one, in buckets of the bound's window."""

    def row(self, time_ms: int) -> int:
        """The first that starts at this time or later."""
        return min(self.kept.indexes(0, time_ms).stop, len(self.kept.buckets))


def _covering(found: list[_Buckets], start_ms: int, end_ms: int) -> tuple[_Buckets, int, int]:
    """The finest that has this period, or else the longest, and its rows."""
    reaching = (own for own in found if own.kept.start_ms <= start_ms)
    buckets = next((own for own in reaching if own.kept.end_ms >= end_ms), found[-1])
    return buckets, buckets.row(start_ms), buckets.row(end_ms)


class ChampionRule(Rule):
    def __init__(self, check: BoundCheck, evaluation_ms: int) -> None:
        self._look_ms = max(min(_LOOK_EVERY_MS, check.bound.window.ms // BUCKETS_PER_WINDOW), 1)
        super().__init__(check, max(evaluation_ms, self._look_ms), None)
        self.rivalry: Rivalry | None = None
        self._scanned = scanned_histograms(check)
        self._looked_at: int | None = None
        self._versions: list[int] = []

    def follow(self, counts: Counts) -> bool:
        if renamed := super().follow(counts):
            self.limits = {}
        return renamed

    def due_ms(self, counts: Counts) -> float:
        if self._looked_at is None:
            return counts.watermark_ms if self._versions_of(counts) else math.inf
        has_news = self._versions_of(counts) != self._versions
        return (self._looked_at + 1) * self._look_ms if has_news else math.inf

    def shown_window(self, counts: Counts) -> Outcomes | None:
        return None

    def measure(self, counts: Counts) -> None:
        """Bring the episode's own ratios up to date."""
        episode, window_ms = self.episodes[""], self.check.bound.window.ms
        versus, breach = episode.versus, episode.breach
        if not (versus and breach and self.rivalry and self.rivalry.champion == versus.champion):
            return
        if not (found := list(self._buckets(counts))):
            return
        nothing = Measurement(0, 0, 0, breach.start_ms)
        earlier = versus.earlier or (nothing, nothing)
        end_ms = max(episode.recovered_ms or FOREVER_MS, breach.end_ms)
        old_ms = counts.end_ms("settled") - window_ms * LONGEST_SPAN // BUCKETS_PER_WINDOW // 2
        earlier = self._extended(found, earlier, min(old_ms, end_ms))
        theirs, own = self._extended(found, earlier, end_ms)
        if own.total and theirs.total:
            episode.so_far, episode.versus = own, replace(versus, so_far=theirs, earlier=earlier)

    def champions_table(self, counts: Counts, start_ms: int, end_ms: int) -> Confusion | None:
        """On cases like those that the variant had in this period."""
        if not (found := list(self._buckets(counts))):
            return None
        buckets, start, stop = _covering(found, start_ms, end_ms)
        return buckets.matched.between(start, stop).champion if start < stop else None

    def _extended(
        self, found: list[_Buckets], known: tuple[Measurement, Measurement], end_ms: int
    ) -> tuple[Measurement, Measurement]:
        """The champion's ratio and the variant's until that time, from where they are known."""
        buckets, start, stop = _covering(found, known[0].end_ms, end_ms)
        if stop <= start:
            return known
        matched, later = buckets.matched.between(start, stop), []
        if self.check.missing_is_negative and self.check.metric != "recall":
            matched = favoured(self.check, matched, is_best=True)
        for table in (matched.champion, matched.variant):
            outcomes, cases = self.check.outcomes(table), round(self.check.cases_in(table))
            rate, total = float(np.nan_to_num(outcomes.rate)), float(outcomes.total)
            later.append(Measurement(rate, total, cases, buckets.kept.edge_ms(stop)))
        return known[0].then(later[0]), known[1].then(later[1])

    def _take_up_settings(self) -> None:
        for episode in self.episodes.values():
            if episode.firing:
                episode.firing, episode.refine_at_ms = False, 0

    def _reconsider(self) -> None:
        self._looked_at, self._versions = None, []

    def _versions_of(self, counts: Counts) -> list[int]:
        """Pairs change only when one of the two does."""
        if not (champion := self.rivalry and self.rivalry.champions_counts):
            return []
        return [own.histograms[s].version for own in (counts, champion) for s in self._scanned]

    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        episode = self.episodes[""]
        if self._take_up_champion(episode, counts.watermark_ms):
            return [""]
        look, versions = at_ms // self._look_ms, self._versions_of(counts)
        if look == self._looked_at or versions == self._versions:
            return []
        self._looked_at, self._versions = look, versions
        found = list(self._buckets(counts))
        self._note_limit(found)
        if episode.firing:
            if not (
                recovery := next(filter(None, (self._recovery(b, episode) for b in found)), ())
            ):
                return []
            self._resolve(episode, min(recovery[1], counts.watermark_ms), recovery[0])
        else:
            breaches = filter(None, (self._breach(own, episode.floor_ms) for own in found))
            if not (strongest := max(breaches, key=lambda own: own[0], default=None)):
                return []
            self._fire(episode, strongest[1])
            episode.versus = Versus(episode.champion)
        self._reconsider()
        return [""]

    def _take_up_champion(self, episode: Episode, watermark_ms: int) -> bool:
        """What came before a promotion is held against no one. True if that ends the episode."""
        champion = (self.rivalry and self.rivalry.champion) or ""
        if champion == episode.champion:
            return False
        if episode.champion:
            episode.floor_ms = watermark_ms
        episode.champion, self.limits = champion, {}
        self._reconsider()
        if not (episode.firing and episode.versus):
            return False
        self._resolve(episode, watermark_ms, watermark_ms)
        episode.versus = replace(episode.versus, is_replaced=True)
        return True

    def _buckets(self, counts: Counts) -> Iterator[_Buckets]:
        if self.rivalry and (champion := self.rivalry.champions_counts):
            for spec in self._scanned:
                kept = counts.select(spec)
                cells = champion.select(spec).series(0).cells, kept.series(0).cells
                shared = self._shared(self.rivalry, spec, cells[0].shape)
                theirs, own, both = map(cases_by_bucket, (*cells, shared))
                matching = Matching.of(theirs, own, both, kept.starts_ms, self.rivalry.lag_ms)
                width = spec.window_ms // self.check.bound.window.ms
                yield _Buckets(kept, Matched.of(*cells, shared, matching), width)

    @staticmethod
    def _shared(rivalry: Rivalry, spec: HistogramSpec, shape: tuple[int, ...]) -> Floats:
        """Decisions are never paired: only one variant's is carried out."""
        names = rivalry.champion or "", rivalry.part.variant
        if rivalry.part.kind == "scores" and (pairs := paired(rivalry.whole, *names, spec)):
            return pairs.by_bucket().cells[:, 0]
        return np.zeros((shape[0], 2, *shape[1:]))

    def _note_limit(self, found: list[_Buckets]) -> None:
        """For the metrics: the champion's latest window, less `max_drop`."""
        self.limits = {}
        for buckets in found:
            end_ms = buckets.kept.end_ms
            if self.check.missing_is_negative and self.check.metric not in ("recall", "flagged"):
                end_ms -= self.check.monitor.labels.wait.ms * (buckets.kept.spec.view == "live")
            rows = buckets.row(end_ms - self.check.bound.window.ms), buckets.row(end_ms)
            table = Confusion(buckets.matched[slice(*rows)].champion.cells.sum(axis=0))
            if (rate := float(self.check.outcomes(table).rate)) > self.check.setting:
                self.limits = {"": EffectiveLimit(rate - self.check.setting, baseline=rate)}
                return

    def _spans(self, buckets: _Buckets, floor: int) -> tuple[Ints, Ints]:
        kept = buckets.kept
        wait_ms = self.check.monitor.labels.wait.ms * (kept.spec.view == "live")
        ends = np.append(len(kept.buckets) - _LAGS, buckets.row(kept.end_ms - wait_ms) - 1)
        lengths = SPANS[: max(np.searchsorted(SPANS * buckets.width, LONGEST_SPAN, "right"), 1)]
        stops = ends[ends > floor].repeat(len(lengths))
        return np.maximum(stops - np.resize(lengths, len(stops)), floor), stops

    def _breach(self, buckets: _Buckets, floor_ms: int) -> tuple[float, Breach] | None:
        starts, stops = self._spans(buckets, buckets.row(floor_ms))
        gaps = Gaps.of(self.check, buckets.matched, starts, stops, buckets.width, is_best=True)
        evidence = gaps.evidence_of_more(self.check.setting)
        for span in np.argsort(-evidence)[: (evidence > self._needed + _MARGIN).sum()]:
            if not self._is_biased(buckets, starts[span], stops[span]):
                rate, baseline = float(gaps.variant.rate[span]), float(gaps.champion.rate[span])
                limit = EffectiveLimit(baseline - self.check.setting, baseline=baseline)
                edges = (buckets.kept.edge_ms(int(own[span])) for own in (starts, stops))
                total = float(gaps.variant.total[span])
                return evidence[span], Breach(next(edges), next(edges), rate, total, limit)
        return None

    def _recovery(self, buckets: _Buckets, episode: Episode) -> tuple[int, int] | None:
        """The start and end of a span that keeps to the limit, as does every window from its last.

        It must also rule out that the fault goes on, unless it is of the longest.
        """
        assert episode.breach
        drop, width = self.check.setting, buckets.width
        window = max(BUCKETS_PER_WINDOW // width, 1)
        starts, stops = self._spans(buckets, buckets.row(episode.mark_ms))
        worst = Gaps.of(self.check, buckets.matched, starts, stops, width, is_best=False)
        onsets = np.minimum(buckets.row(episode.breach.start_ms), starts)
        before = Gaps.of(self.check, buckets.matched, onsets, starts, width, is_best=True)
        is_sure = worst.evidence_of_less(drop) > self._needed
        is_sure |= (before.gap - worst.gap).clip(0) ** 2 > (
            2 * self._needed * (before.variance + worst.variance)
        )
        is_sure |= 2 * (stops - starts) * width > LONGEST_SPAN
        is_sure &= (
            (worst.gap <= drop) & (worst.size >= WINDOW_OUTCOMES) & (stops - starts >= window)
        )
        if not is_sure.any():
            return None
        ends = stops[stops >= window]
        windows = Gaps.of(self.check, buckets.matched, ends - window, ends, width, is_best=True)
        past = ends[(windows.gap > drop) & (windows.size >= WINDOW_OUTCOMES)]
        for span in np.flatnonzero(is_sure & (stops > past.max(initial=0))):
            start, stop = int(starts[span]), int(stops[span])
            start_ms = buckets.kept.edge_ms(start)
            if not self._is_biased(buckets, start, stop) and not self._breach(buckets, start_ms):
                return start_ms, buckets.kept.edge_ms(stop)
        return None

    def _is_biased(self, buckets: _Buckets, start: int, stop: int) -> bool:
        """Over the span, and over all that is kept: a short span can hide a bias."""
        return any(
            is_biased(self.check, own) for own in (buckets.matched[start:stop], buckets.matched)
        )
