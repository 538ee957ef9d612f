"""One histogram of the evidence rule's axis, as running sums that follow its changes."""

from dataclasses import dataclass

import numpy as np

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting import spans
from prmonitor.alerting.checks import Check
from prmonitor.alerting.readings import Changes
from prmonitor.model.events import Floats
from prmonitor.model.spec import HistogramSpec

_NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Span:
    place: int
    evidence: float
    good: float
    total: float
    start: int
    stop: int
    """In buckets of the bound's window; `stop` is the first one after the span."""
    histogram: HistogramSpec


class Stretch:
    def __init__(self, check: Check, histogram: HistogramSpec) -> None:
        self._histogram, self._check = histogram, check
        self._changes = Changes(histogram)
        self._width = histogram.window_ms // check.bound.window.ms
        self._scale = float(check.seen.max())
        self._sums = np.zeros((0, 2, 0, 0))
        """By segment value, best or worst case, and bucket from `_origin` on."""
        self._found = np.zeros((0, 5))
        self._origin = self._first = 0
        self._changed = _NO_ROWS

    def follow(self, counts: Counts) -> None:
        histogram, rows = counts.histogram(self._histogram), self._histogram.buckets
        first, (_, places, _, _, moments) = histogram.first, histogram.shape
        changed = self._changes.rows(counts)
        shape = (places, 2, rows + rows // 4 + 2, 3 if moments == 1 else 7)
        # Starting afresh now and then also sheds the rounding error of a huge weight.
        if self._sums.shape != shape or not 0 <= first - self._origin < shape[2] - rows:
            self._sums, self._found = np.zeros(shape), np.zeros((places, 5))
            self._origin, changed = first, np.arange(rows)
        self._first, self._changed = first, changed
        if len(changed):
            check, start = self._check, int(changed[0])
            bins, at = histogram.block(slice(start, rows)), first - self._origin + start
            spans.accumulate(bins, changed - start, check.cases, check.moments, self._sums, at)

    def scan(self, questions: Floats, needed: float, since: int, *, news: bool) -> list[Span]:
        """Look at spans that end in bucket `since` or later; for `news`, at the changed ones."""
        width, kept = self._width, self._first - self._origin
        first = max(since // width - self._first, 0)
        if news:
            if not len(self._changed):
                return []
            first = max(first, int(self._changed[0]))
        # A coarse bucket in progress ends in the future, and the fine ones cover it.
        last = self._histogram.buckets - (width > 1)
        view = (self._origin, kept, kept + first + 1, kept + last, width, self._scale)
        changed = self._changed if news else _NO_ROWS
        if not spans.scan(self._sums, questions, changed, view, needed, self._found):
            return []
        return [
            Span(
                place, evidence, good, total, int(start) * width, int(stop) * width, self._histogram
            )
            for place, (evidence, good, total, start, stop) in enumerate(self._found.tolist())
            if evidence > needed
        ]
