"""What all rules share: for each segment value, the limit in force and an episode."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import ChangeTracker
from prmonitor.aggregate.query import CountRange
from prmonitor.aggregate.withheld import immature, withheld
from prmonitor.alerting.checks import BoundCheck, Outcomes, targets_of
from prmonitor.alerting.episode import Breach, EffectiveLimit, Episode
from prmonitor.alerting.plan import (
    baseline_buckets,
    baseline_histogram,
    scanned_histograms,
    window_histogram,
)
from prmonitor.alerting.rules.record import Learned
from prmonitor.alerting.rules.spans import evidence_needed
from prmonitor.alerting.rules.tradeoff import variance_at
from prmonitor.model.counters import BlindSpot
from prmonitor.model.events import OTHER_SEGMENT, UNLABELLED, Floats
from prmonitor.model.spec import BUCKETS_PER_WINDOW, HistogramSpec, View, start_of
from prmonitor.model.text import iso

NEW_FAULT = "new fault"
# On fewer outcomes the baseline's own error is too far from normal to be allowed for.
FEWEST_OUTCOMES = 200
OUTLIER = 30
"""A bucket holds one if its outcomes weigh this many times those of nineteen buckets in twenty."""


def _has_outlier(units: Floats) -> NDArray[np.bool_]:
    """By bucket and value; 0 is an empty bucket. One huge weight would void the whole baseline."""
    filled = (units > 0).sum(axis=0)
    usual: Floats = np.sort(units, axis=0)[-1 - (filled + 18) // 20, np.arange(units.shape[1])]
    return units > OUTLIER * usual


def passing_ms(counts: Counts, spec: HistogramSpec, *indexes: int) -> float:
    """When time alone next slides a bucket with counts to before one of these indexes."""
    histogram = counts.histograms[spec]
    used = histogram.stamps.nonzero()[0]
    places = zip(indexes, used.searchsorted(indexes).tolist(), strict=True)
    slides = [int(used[place]) - index for index, place in places if place < len(used)]
    if not slides:
        return math.inf
    behind_ms = counts.watermark_ms - counts.end_ms(spec.view)
    return start_of(histogram.first + spec.buckets + min(slides), spec.window_ms) + behind_ms


class Baseline:
    """The limit of `max_drop`, from a trailing period or from the reference."""

    def __init__(self, check: BoundCheck, reference: Counts | None) -> None:
        self.start_ms = self.end_ms = 0
        """The trailing period. It ends a window early, so that it is not what is evaluated."""
        self._check = check
        self._histogram = baseline_histogram(check)
        self._trailing = check.bound.baseline != "reference"
        self._reference = reference
        self._length = baseline_buckets(check)
        self._is_stale = True
        self._changes = ChangeTracker()

    def has_moved(self, counts: Counts) -> bool:
        if not self._trailing:
            return False
        changed = self._changes.changed(counts.histograms[self._histogram])
        if not len(changed) and not self._is_stale:
            return False
        kept, before = counts.select(self._histogram), self.start_ms
        self.start_ms, self.end_ms = kept.start_ms, kept.edge_ms(self._length)
        stale, self._is_stale = self._is_stale, False
        return stale or self.start_ms != before or bool(changed[0] < self._length)

    def due_ms(self, counts: Counts) -> float:
        """When it next moves by time alone."""
        if not self._trailing or not counts.histograms[self._histogram].stamps.any():
            return math.inf
        behind_ms = counts.watermark_ms - counts.end_ms(self._histogram.view)
        return 0 if self._is_stale else counts.select(self._histogram).end_ms + behind_ms

    def leave_out(self, episode: Episode, start_ms: int, end_ms: int) -> None:
        if self._trailing:
            episode.past = [span for span in episode.past if span[1] > self.start_ms]
            episode.past.append((start_ms, end_ms))
            self._is_stale = True

    def limits(self, counts: Counts, episodes: Mapping[str, Episode]) -> dict[str, EffectiveLimit]:
        """Only for the values whose baseline is known."""
        source = counts if self._trailing else self._reference
        if source is None:
            return {}
        kept = source.select(self._histogram)
        weights = self._healthy_buckets(kept, episodes) if self._trailing else None
        outcomes = self._check.trusted(self._check.read(kept, weights), kept.spec.view)
        rates, sizes, limits = outcomes.rate.tolist(), outcomes.size.tolist(), {}
        for value, rate, size in zip(kept.values, rates, sizes, strict=True):
            limit = rate - self._check.setting
            if value in episodes and size >= FEWEST_OUTCOMES and 0 < limit < 1:
                # A baseline without a single error is not free of doubt.
                variance = max(rate * (1 - rate), 1 / size) / size
                if self._check.bound.at:
                    variance = max(
                        variance, variance_at(self._check, kept.curves(weights)[0], rate)
                    )
                limits[value] = EffectiveLimit(limit, variance / (limit * (1 - limit)), rate)
        return limits

    def _healthy_buckets(self, kept: CountRange, episodes: Mapping[str, Episode]) -> Floats:
        """1 or 0, in shape (buckets, values). For a curve, only their longest unbroken run."""
        chosen = np.zeros((len(kept.buckets), len(kept.values)))
        chosen[: self._length] = 1
        if self._check.missing_is_negative and self._check.needs_labels:
            # By weight, since an unobservable case has none.
            chosen *= kept.weights(UNLABELLED) == 0
        if not self._check.reads_curve:
            units = self._check.outcomes(kept.by_bucket()[:, :, 0]).unit
            chosen *= ~_has_outlier(chosen * np.nan_to_num(units))
        for value, column in zip(kept.values, chosen.T, strict=True):
            for period in episodes[value].past if value in episodes else ():
                column[kept.indexes(*period)] = 0
            if self._check.reads_curve:
                runs = np.flatnonzero(np.diff(column, prepend=0, append=0)).reshape(-1, 2)
                start, stop = max(runs.tolist(), key=lambda run: run[1] - run[0], default=[0, 0])
                column[:start] = column[stop:] = 0
        return chosen


class Rule(ABC):
    def __init__(self, check: BoundCheck, evaluation_ms: int, reference: Counts | None) -> None:
        self.check = check
        self.episodes: dict[str, Episode] = {}
        """By segment value; "" without `per`."""
        self.knows_history = False
        """False until the kept counts have been evaluated against the present settings."""
        self.limits: dict[str, EffectiveLimit] = {}
        self.learned = Learned()
        self.filled_ms: int | None = None
        """Later buckets are still waiting for predictions that are unlike those they have."""
        self.blind_spots: tuple[BlindSpot, ...] = ()
        self._evaluation_ms = evaluation_ms
        has_baseline = check.kind == "max_drop" and not check.is_against_champion
        self._baseline = Baseline(check, reference) if has_baseline else None
        self._histogram = scanned_histograms(check)[0]
        self._values: tuple[str, ...] | None = None
        self._codes: dict[str, int] = {}
        self._needed = 0.0
        self._in_history = False
        self._swept_at: int | None = None
        self._is_swept = False
        """The latest evaluation looked at every firing value, to see whether it had vanished."""

    def follow(self, counts: Counts) -> bool:
        """Take up new segment values and limits. True if the set of series changed."""
        values = counts.values(self._histogram)
        renamed = values != self._values
        if renamed:
            self._values = values
            per = self.check.bound.per
            self._codes = {value: i for i, value in enumerate(values) if value or not per}
            firing = {value: e for value, e in self.episodes.items() if e.firing}
            known = {value: self.episodes.get(value) or Episode() for value in self._codes}
            if other := known.get(OTHER_SEGMENT):
                # It takes over the counts of values that lost their place, old faults included.
                lost = (e.floor_ms for value, e in self.episodes.items() if value not in known)
                other.floor_ms = max([other.floor_ms, *lost])
            self.episodes = known | firing
            bound = self.check.bound
            series = len(known) * len(targets_of(self.check.monitor, bound))
            self._needed = evidence_needed(
                bound.window.ms, self._evaluation_ms, bound.false_alerts, series
            )
        if self._baseline is None:
            if renamed:
                self.limits = dict.fromkeys(self._codes, EffectiveLimit(self.check.setting))
                self._reconsider()
        elif self._baseline.has_moved(counts) or renamed:
            self.limits = self._baseline.limits(counts, self.episodes)
            self._reconsider()
        return renamed

    def evaluate(self, counts: Counts, at_ms: int, *, catching_up: bool) -> list[str]:
        """Return the values whose alert fired, fired anew or resolved."""
        if self.knows_history and not catching_up:
            flipped = self._step(counts, at_ms)
        else:
            flipped = self._evaluate_history(counts, at_ms)
        if self.check.bound.per:
            flipped += self._resolve_vanished(counts, flipped)
        for value in flipped:
            episode = self.episodes[value]
            if episode.firing:
                was_open = episode.fired_at_ms is not None and episode.resolved_at_ms is None
                news = f"{NEW_FAULT} at {iso(at_ms, 'seconds')}"
                episode.updates = (*episode.updates, news) if was_open else ()
                episode.fired_at_ms, episode.resolved_at_ms, episode.told = at_ms, None, None
            else:
                episode.resolved_at_ms = at_ms
        return flipped

    def due_ms(self, counts: Counts) -> float:
        """Until this time an evaluation changes nothing, unless the counts gain or lose events."""
        dues = [self._baseline.due_ms(counts) if self._baseline else math.inf]
        if self.check.bound.per and any(episode.firing for episode in self.episodes.values()):
            # The value may vanish.
            dues += [] if self._is_swept else [counts.select(self._histogram).end_ms]
            for spec in scanned_histograms(self.check):
                dues.append(passing_ms(counts, spec, 0, max(spec.buckets - BUCKETS_PER_WINDOW, 0)))
        return min(dues)

    def share_page(self, value: str, paged: Episode) -> None:
        """Another rule of the same alert has found a new fault, which is no news twice."""
        episode = self.episodes[value]
        episode.mark_ms, episode.refine_at_ms = max(episode.mark_ms, paged.mark_ms), 0
        episode.take_page_of(paged)
        self._reconsider()

    def skip_to(self, floor_ms: int) -> None:
        """Never fire on predictions before this time."""
        for episode in self.episodes.values():
            episode.floor_ms = max(episode.floor_ms, floor_ms)
        self._reconsider()

    def code_of(self, value: str) -> int | None:
        """None for a firing value that has lost its code to a newer one."""
        return self._codes.get(value)

    def limit_of(self, value: str) -> EffectiveLimit | None:
        """While an alert fires its limit stands still, so that the baseline cannot absorb it."""
        episode = self.episodes.get(value)
        if episode and episode.firing and episode.breach:
            return episode.breach.limit
        return self.limits.get(value)

    def _evaluate_history(self, counts: Counts, at_ms: int) -> list[str]:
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
        kept = counts.select(self._histogram)
        self._is_swept = kept.start_ms != self._swept_at and not flipped
        if kept.start_ms == self._swept_at:
            return []
        self._swept_at = kept.start_ms
        firing = [value for value, e in self.episodes.items() if e.firing and value not in flipped]
        for spec in scanned_histograms(self.check) if firing else ():
            own, codes = counts.select(spec), self._codes
            firing = [v for v in firing if not (v in codes and own.series(codes[v]).cells.any())]
        # Others must have come for a window without it, or this may be the end of an outage.
        if not firing or not kept.cases()[:, :-BUCKETS_PER_WINDOW].any():
            return []
        for value in firing:
            self._resolve(self.episodes[value], counts.watermark_ms, counts.watermark_ms)
            self.episodes[value].traffic_ended = True
            self._reconsider()
        return firing

    def _trusted(self, counts: Counts, outcomes: Outcomes, view: View) -> Outcomes:
        """Of the bound's window, with none where the exported ratio would be withheld."""
        check, outcomes = self.check, self.check.trusted(outcomes, view)
        if view == "settled" or not check.needs_labels:
            return outcomes
        window = window_histogram(check, view, None)
        if (projection := counts.projection(counts.select(window))) is None:
            return outcomes
        reasons = immature(projection, withheld(projection.seen, view, check.missing_is_negative))
        own = reasons.get(check.metric, reasons["f1"])
        own = (
            own
            if check.reads_curve
            else own[(window.thresholds or ()).index(check.bound.threshold)]
        )
        return replace(outcomes, total=outcomes.total * np.all(own != "immature"))

    def _fire(self, episode: Episode, breach: Breach) -> None:
        episode.firing, episode.breach, episode.mark_ms = True, breach, breach.end_ms
        episode.diagnosis, episode.refine_at_ms, episode.traffic_ended = None, 0, False
        episode.so_far = episode.earlier = episode.window = episode.recovered_ms = None
        episode.versus = None

    def _resolve(self, episode: Episode, floor_ms: int, recovered_ms: int) -> None:
        episode.firing, episode.floor_ms, episode.refine_at_ms = False, floor_ms, 0
        episode.recovered_ms = recovered_ms
        if self._baseline and episode.breach:
            self._baseline.leave_out(episode, episode.breach.start_ms, floor_ms)

    @abstractmethod
    def shown_window(self, counts: Counts) -> Outcomes | None:
        """The bound's window as a dashboard shows it, for each segment value."""

    @abstractmethod
    def _take_up_settings(self) -> None:
        """The episodes were evaluated under other settings."""

    @abstractmethod
    def _reconsider(self) -> None:
        """Limits or episodes changed, so counts that did not may now decide otherwise."""

    @abstractmethod
    def _step(self, counts: Counts, at_ms: int) -> list[str]:
        """Fire or resolve each series at most once, and return the values of those that did."""
