"""The good and bad outcomes of a histogram as prefix sums, so that any span is two lookups."""

import math
from dataclasses import dataclass

import numpy as np

from prmonitor.aggregate.confusion import STATES
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import ChangeTracker
from prmonitor.alerting.checks import BoundCheck
from prmonitor.alerting.episode import EffectiveLimit, Episode
from prmonitor.alerting.rules import search
from prmonitor.alerting.rules.habits import RECORDED_SPANS
from prmonitor.alerting.rules.spans import BAD, GOOD, GOOD_SQUARES, SPREAD
from prmonitor.kernels.intrinsics import natural
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats, Ints
from prmonitor.model.spec import BUCKETS_PER_WINDOW, HistogramSpec, bucket_at, bucket_from, start_of

_NO_ROWS = np.zeros(0, np.int64)


@inlined
def _weigh(cells: Floats, factors: Floats, moment: int, is_size: bool = False) -> float:
    moment, total = natural(min(moment, cells.shape[2] - 1)), 0.0
    for side in range(2):
        for state in range(STATES):
            factor = abs(factors[side, state]) if is_size else factors[side, state]
            total += factor * cells[side, state, moment]
    return total


@inlined
def _add_row(sums: Floats, column: int, row: int, stop: int, added: float) -> None:
    """The sums of the rows up to `stop` move with it."""
    before, after = sums[row + 1, column], sums[row, column] + added
    sums[row + 1, column] = after
    if after != before:
        for later in range(row + 2, stop):
            sums[natural(later), column] = after + (sums[natural(later), column] - before)


@kernel
def _accumulate(
    bins: Floats, changed: Ints, cases: Floats, moments: tuple[int, int, int], sums: Floats, at: int
) -> None:
    """Bring the sums up to date with the changed rows. Row 0 is at row `at` of the sums.

    `bins` begin with the first changed row. `cases` has `BoundCheck.cases` for each row, or once.
    """
    summed, squares, weights = moments
    for code in range(min(len(sums), bins.shape[1])):
        for case in range(2):
            own = sums[code, case]
            for i in range(len(changed)):
                cells, row = bins[natural(changed[i] - changed[0]), code], natural(at + changed[i])
                stop = at + (changed[i + 1] if i + 1 < len(changed) else changed[0] + len(bins)) + 1
                factors = cases[natural(min(changed[i], len(cases) - 1)), case]
                good, bad = _weigh(cells, factors[0], summed), _weigh(cells, factors[1], summed)
                _add_row(own, GOOD, row, stop, good)
                _add_row(own, BAD, row, stop, bad)
                _add_row(own, SPREAD, row, stop, (good + bad) ** 2)
                for column in range(GOOD_SQUARES, own.shape[1]):
                    outcome, is_weight = divmod(column - GOOD_SQUARES, 2)
                    added = _weigh(cells, factors[outcome], weights if is_weight else squares, True)
                    _add_row(own, column, row, stop, added)


@dataclass(frozen=True)
class EvidenceSpan:
    histogram: HistogramSpec
    code: int
    evidence: float
    good: float
    total: float
    start_ms: int
    end_ms: int
    is_projected: bool


class ScanParameters:
    """Series that are not named to `seek` are skipped."""

    def __init__(self, check: BoundCheck, series: int) -> None:
        self._check, self.rows = check, np.full((series, search.PARAMETERS), np.nan)

    def seek(
        self, code: int, limit: EffectiveLimit, start_ms: int, firing: Episode | None = None
    ) -> None:
        """A breach from that time on, or the end of an episode."""
        orient, window_ms, row = self._check.orient, self._check.bound.window.ms, self.rows[code]
        row[search.LIMIT], row[search.DRIFT] = orient(limit.value), limit.drift
        row[search.START], row[search.FIRING] = bucket_from(start_ms, window_ms), bool(firing)
        if firing and (fired := firing.breach):
            earlier = firing.earlier or fired
            row[search.ONSET] = bucket_at(fired.start_ms, window_ms)
            row[search.FIRED_GOOD] = orient(fired.value) * fired.total
            row[search.EARLIER_GOOD] = orient(earlier.value) * earlier.total
            row[search.FIRED_TOTAL], row[search.EARLIER_TOTAL] = fired.total, earlier.total


class PrefixSums:
    """The good and bad outcomes of one histogram, kept up to date with its changes."""

    projects = False
    extra_evidence = 0.0
    """What its spans need beyond the rule's level."""

    def __init__(self, check: BoundCheck, histogram: HistogramSpec) -> None:
        self.histogram, self._check = histogram, check
        self._changes = ChangeTracker()
        self._width = histogram.window_ms // check.bound.window.ms
        self._scale = float(check.seen.max())
        self._sums = np.zeros((0, 2, 0, 0))
        """By segment value, best or worst case, and bucket from `_origin` on."""
        self._found, self._scratch = np.zeros((0, search.FINDINGS)), np.zeros(0)
        self._origin = self.first = self._stop = 0
        """Buckets. Spans lie between `first` and `_stop`."""
        self._changed, self._is_held = _NO_ROWS, False

    def follow(self, counts: Counts, filled_ms: int | None) -> None:
        """Buckets that end after `filled_ms` are passed over, since predictions are missing."""
        spec = self.histogram
        histogram, rows, values = counts.histograms[spec], spec.buckets, len(counts.values(spec))
        first, moments = histogram.first, histogram.shape[4]
        cases, changed = self._cases(counts, self._changes.changed(histogram))
        shape = (values, 2, rows + rows // 4 + 2, 3 if moments == 1 else 7)
        # Starting afresh now and then also sheds the rounding error of a huge weight.
        if self._sums.shape != shape or not 0 <= first - self._origin < shape[2] - rows:
            self._sums, self._found = np.zeros(shape), np.zeros((values, search.FINDINGS))
            self._scratch = np.zeros(shape[2])
            self._origin, changed = first, np.arange(rows)
        if len(changed):
            bins = histogram.block(slice(int(changed[0]), rows))
            # The kernel takes the second of the two score bins for the flagged one.
            bins = bins[:, :, ::-1].copy() if counts.spec.lower_is_positive else bins
            _accumulate(bins, changed, cases, self._check.moments, self._sums, first - self._origin)
        # A coarse bucket in progress ends in the future, and the fine ones cover it.
        stop = first + rows - (self._width > 1)
        if filled_ms is not None:
            stop = max(min(stop, bucket_at(filled_ms, spec.window_ms)), first)
        if stop > self._stop and self._is_held:
            changed = np.union1d(changed, np.arange(max(self._stop - first, 0), stop - first))
        self._is_held = filled_ms is not None
        self.first, self._stop, self._changed = first, stop, changed

    def scan(
        self,
        parameters: ScanParameters,
        needed: float,
        records: Floats,
        since_ms: int,
        *,
        news: bool,
    ) -> list[EvidenceSpan]:
        """Look at spans that end after `since_ms`; for `news`, at the changed ones."""
        spec, rows = self.histogram, self._rows
        first = max(bucket_at(since_ms, spec.window_ms) - self.first, 0)
        if news:
            if not len(self._changed):
                return []
            first = max(first, int(self._changed[0]))
        changed, found = self._changed if news else _NO_ROWS, self._found
        where = rows, parameters.rows, rows[1] + first + 1, changed
        if not search.scan(self._sums, *where, needed, records, self._scratch, found):
            return []
        spans = []
        for code, (evidence, good, total, *edges) in enumerate(found.tolist()):
            if evidence > needed:
                start_ms, end_ms = (start_of(self._origin + int(e), spec.window_ms) for e in edges)
                outcomes = evidence, min(good, total), total
                spans.append(EvidenceSpan(spec, code, *outcomes, start_ms, end_ms, self.projects))
        return spans

    def survey(self, parameters: ScanParameters, least: float) -> tuple[Floats, Floats]:
        """By segment value, as `search.survey` gives them: dips by span, and windows by bucket."""
        dips = np.zeros((len(self._sums), RECORDED_SPANS))
        past = np.zeros((len(self._sums), self.histogram.buckets))
        search.survey(self._sums, self._rows, parameters.rows, least, self._scratch, dips, past)
        return dips, past

    def due_ms(self, counts: Counts, turn_ms: int) -> float:
        """When time alone may next matter: as a bucket is filled, or else at the next turn."""
        if not self._sums.size:
            return math.inf
        spec, (_, first, last, *_) = self.histogram, self._rows
        spread = self._sums[:, :, (first, last, first + spec.buckets), SPREAD].sum(axis=(0, 1))
        if spread[2] > spread[1]:
            behind_ms = counts.watermark_ms - counts.end_ms(spec.view)
            return start_of(self._stop + 1, spec.window_ms) + behind_ms
        return turn_ms if spread[1] > spread[0] else math.inf

    def _cases(self, counts: Counts, changed: Ints) -> tuple[Floats, Ints]:
        """As `_accumulate` takes them, and the changed rows with any whose cases have changed."""
        return self._check.cases[None], changed

    @property
    def _rows(self) -> tuple[int, int, int, int, float, float]:
        origin, row_ms = self._origin, self.histogram.window_ms / BUCKETS_PER_WINDOW
        return origin, self.first - origin, self._stop - origin, self._width, row_ms, self._scale
