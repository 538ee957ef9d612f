"""The limit of `max_drop`, from a trailing period or from the reference."""

from collections.abc import Mapping

import numpy as np

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import Check
from prmonitor.alerting.episode import Episode, Limit
from prmonitor.alerting.histograms import baseline_buckets, baseline_histogram
from prmonitor.alerting.readings import Changes, Mask, read_buckets
from prmonitor.model.events import UNLABELLED
from prmonitor.model.spec import bucket_at, bucket_from, start_of

# On fewer outcomes the baseline's own error is too far from normal to be allowed for.
FEWEST_OUTCOMES = 200


class Baseline:
    def __init__(self, check: Check, reference: Counts | None) -> None:
        self.start_ms = self.end_ms = 0
        """The trailing period. It ends a window early, so that it is not what is being judged."""
        self._check = check
        self._histogram = baseline_histogram(check)
        self._trailing = check.bound.baseline != "reference"
        self._reference = reference
        self._buckets = range(0)
        self._changes = Changes(self._histogram)

    def has_moved(self, counts: Counts) -> bool:
        if not self._trailing:
            return False
        histogram = self._histogram
        first = counts.histograms[histogram].first
        buckets = range(first, first + baseline_buckets(self._check))
        changed = self._changes.rows(counts)
        if buckets == self._buckets and not (len(changed) and changed[0] < len(buckets)):
            return False
        self._buckets = buckets
        self.start_ms = start_of(first, histogram.window_ms)
        self.end_ms = start_of(buckets.stop, histogram.window_ms)
        return True

    def leave_out(self, episode: Episode, start_ms: int, end_ms: int) -> None:
        if self._trailing:
            episode.past = [span for span in episode.past if span[1] > self.start_ms]
            episode.past.append((start_ms, end_ms))
            self._buckets = range(0)

    def limits(self, counts: Counts, episodes: Mapping[str, Episode]) -> dict[str, Limit]:
        """Only for the values whose baseline is known."""
        source = counts if self._trailing else self._reference
        if source is None:
            return {}
        values = source.values(self._histogram)
        chosen = self._healthy_buckets(source, episodes)
        outcomes = read_buckets(self._check, source, self._histogram, chosen).trusted()
        limits = {}
        for value, rate, size in zip(
            values, outcomes.rate.tolist(), outcomes.size.tolist(), strict=True
        ):
            limit = rate - self._check.setting
            if value in episodes and size >= FEWEST_OUTCOMES and 0 < limit < 1:
                # A baseline without a single error is not free of doubt.
                variance = max(rate * (1 - rate), 1 / size) / size
                limits[value] = Limit(limit, variance / (limit * (1 - limit)), rate)
        return limits

    def _healthy_buckets(self, counts: Counts, episodes: Mapping[str, Episode]) -> Mask:
        """Shape (buckets, values)."""
        first, values = counts.histograms[self._histogram].first, counts.values(self._histogram)
        window_ms, chosen = (
            self._histogram.window_ms,
            np.ones((self._histogram.buckets, len(values)), bool),
        )
        if not self._trailing:
            return chosen
        chosen[len(self._buckets) :] = False
        if self._check.missing_is_negative and self._check.needs_labels:
            chosen &= counts.cases(self._histogram)[..., UNLABELLED] == 0
        for place, value in enumerate(values):
            for start_ms, end_ms in episodes[value].past if value in episodes else ():
                start, stop = bucket_at(start_ms, window_ms), bucket_from(end_ms, window_ms)
                chosen[max(start - first, 0) : max(stop - first, 0), place] = False
        return chosen
