"""Finding the few rows that may change a sample of examples.

A kernel keeps the ranks of each sample, and passes over every row that is no error or that ranks
below a full one. Only the others become Python objects, so the cost grows with the logarithm of
the traffic.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.cells import Columns
from prmonitor.aggregate.confusion import STATES, WEIGHT
from prmonitor.aggregate.history import ids
from prmonitor.aggregate.history.buckets import Span
from prmonitor.aggregate.history.examples import NO_ERROR, SUSPECT, Sample, error_of, rooms
from prmonitor.aggregate.history.pending import Codes
from prmonitor.kernels.intrinsics import unsigned
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import ASSUMED, Floats, Ints
from prmonitor.model.spec import ExampleGroup, MonitorSpec

_CUTOFF, _SIZE, _RANKS = range(3)
"""The words of a sample: the lowest rank that may enter it, how many it has, and those, falling."""
ROW, PLACE, RANK, ID_HASH, TIME, SCORE, STATE, ROW_WEIGHT, _WORDS = range(9)
"""Of a listed row. The place is that of its sample, and the rank is infinite if it leaves."""
_rank = inlined(ids.rank)


class ChangedRows(NamedTuple):
    """Rows that enter or leave the counts of one class."""

    id_hashes: NDArray[np.uint64]
    times: Ints
    scores: Floats
    columns: Columns
    codes: Codes


@inlined
def _enter(samples: Floats, at: int, room: int, rank: float) -> None:
    """The cut-off never falls, or each label of a suspect would let more rows through."""
    first, size = at + _RANKS, min(int(samples[at + _SIZE]) + 1, room)
    place, samples[at + _SIZE] = first + size - 1, size
    while place > first and samples[place - 1] < rank:
        samples[place], place = samples[place - 1], place - 1
    samples[place] = rank
    if size == room:
        samples[at + _CUTOFF] = samples[first + size - 1]


@inlined
def _place_of(samples: Floats, at: int, rank: float) -> int:
    """Or -1 if the sample lacks it."""
    for place in range(at + _RANKS + int(samples[at + _SIZE]) - 1, at + _RANKS - 1, -1):
        if samples[place] >= rank:
            return place if samples[place] == rank else -1
    return -1


@inlined
def _leave(samples: Floats, at: int, rank: float) -> bool:
    place = _place_of(samples, at, rank)
    if place >= 0:
        samples[at + _SIZE] -= 1
        for later in range(place, at + _RANKS + int(samples[at + _SIZE])):
            samples[later] = samples[later + 1]
    return place >= 0


@inlined
def _span_at(spans: Ints, time: int, inverse_width: float) -> int:
    """The last that starts at this time or before. Mostly they are as wide as the latest."""
    guess = max(len(spans) - 1 - max(int((spans[-1, 1] - 0.5 - time) * inverse_width), 0), 0)
    if spans[unsigned(guess), 0] <= time < spans[unsigned(guess), 1]:
        return guess
    low, size = 0, len(spans)
    while size > 1:
        half = size >> 1
        low, size = low + half * int(spans[unsigned(low + half), 0] <= time), size - half
    return low


@kernel
def _errors(
    columns: Columns, error_at: NDArray[np.int8], rows: NDArray[np.uint32], errors: NDArray[np.int8]
) -> int:
    """List the rows that are errors. Without a branch, as no predictor could learn which are."""
    (bin_indexes, states, _), found = columns, unsigned(0)
    for row in range(len(states)):
        error = error_at[unsigned(bin_indexes[row] * STATES + states[row])]
        rows[found], errors[found] = row, error
        found += unsigned(error != NO_ERROR)
    return int(np.int64(found))


@kernel
def _select(
    id_hashes: NDArray[np.uint64], times: Ints, scores: Floats, columns: Columns,
    rows: NDArray[np.uint32], errors: NDArray[np.int8], codes: NDArray[np.uint16] | None,
    spans: Ints, layout: Ints, samples: Floats, has_suspects: bool, first: int, found: int,
    out: Ints, floats: Floats,
) -> tuple[int, int]:  # fmt: skip
    """List those of `rows` that change a sample. Stop at an unknown bucket.

    Return the next of them, and how many are listed. `layout` has each error's offset and room.
    """
    (_, states, amounts), width = columns, layout[-1, 0]
    moment = min(WEIGHT, amounts.shape[1] - 1)
    inverse_width = 1 / max(spans[-1, 1] - spans[-1, 0], 1)
    for row in range(first, len(rows)):
        i, error = rows[unsigned(row)], unsigned(errors[unsigned(row)])
        span = unsigned(_span_at(spans, times[i], inverse_width))
        if not spans[span, 0] <= times[i] < spans[span, 1]:
            return row, found
        # Rows from before their field was configured count as its overflow.
        value = 0 if codes is None or codes[i] >= layout[-1, 1] else np.int64(codes[i])
        start = spans[span, 2] + value * width
        at, rank = start + layout[error, 0], _rank(id_hashes[i], abs(amounts[i, moment]))
        if rank < samples[unsigned(at + _CUTOFF)]:
            continue
        if amounts[i, 0] < 0:
            if not _leave(samples, at, rank):
                continue
            rank = np.inf
        else:
            needs_suspect = has_suspects & (states[i] == ASSUMED)
            if needs_suspect and _place_of(samples, start + layout[SUSPECT, 0], rank) < 0:
                continue
            _enter(samples, at, layout[error, 1], rank)
        out[found, ROW], out[found, PLACE], out[found, ID_HASH] = i, at, id_hashes[i]
        out[found, TIME], out[found, STATE], floats[found, RANK] = times[i], states[i], rank
        floats[found, SCORE], floats[found, ROW_WEIGHT] = scores[i], amounts[i, moment]
        found += 1
    return len(rows), found


class Candidates:
    """A filter of rows for one group and variant, and the buckets that its rows have touched."""

    def __init__(self, spec: MonitorSpec, group: ExampleGroup, names: Sequence[str]) -> None:
        """`names` are those of the segment codes, or one empty name."""
        assert spec.examples
        self.names, self._field = list(names), group.per
        self._codes = {name: code for code, name in enumerate(names)}
        self._has_suspects = spec.missing_is_negative and not spec.examples.has_ids_on_disk
        room = rooms(spec.examples.size, len(names), self._has_suspects)
        offsets = np.cumsum([0, *(_RANKS + own for own in room)])
        self._layout = np.column_stack([offsets, [*room, len(names)]])
        """For each error its offset and room, and last the width of all and how many values."""
        self._spans = np.full((1, 3), -1)
        """Sorted: a start, an end, and where its samples begin. The first is empty."""
        self._samples, self._used = np.zeros(0), 0
        is_lower = spec.lower_is_positive and group.counted == "scores"
        errors = [
            [error_of(state, is_flagged, self._has_suspects) for state in range(STATES)]
            for is_flagged in (is_lower, not is_lower)
        ]
        self._errors = np.array(errors, np.int8)
        self._side_of, self._error_at = np.zeros(0, np.int32), np.zeros(0, np.int8)

    def rows(
        self,
        changed: ChangedRows,
        side_of: NDArray[np.int32],
        load: Callable[[int], tuple[Span, Iterable[Sample]]],
    ) -> Ints:
        """`side_of` is 1 for score bins above the threshold. `load` gives the bucket of a time."""
        if side_of is not self._side_of:
            self._side_of, self._error_at = side_of, self._errors[side_of].ravel()
        rows, errors = np.empty(len(changed.times), np.uint32), np.empty_like(changed.columns[1])
        size, done, found = _errors(changed.columns, self._error_at, rows, errors), 0, 0
        out = np.empty((size, _WORDS), np.int64)
        while done < size:
            done, found = _select(
                changed.id_hashes, changed.times, changed.scores, changed.columns, rows[:size],
                errors, changed.codes.get(self._field), self._spans, self._layout, self._samples,
                self._has_suspects, done, found, out, out.view(np.float64),
            )  # fmt: skip
            if done < size:
                self._add(*load(int(changed.times[rows[done]])))
        return out[:found].copy()

    def still_in(self, listed: Ints) -> NDArray[np.bool_]:
        """False for the rows that later ones have pushed out."""
        return listed.view(np.float64)[:, RANK] >= self._samples[listed[:, PLACE] + _CUTOFF]

    def cutoff(self, span: Span, sample: Sample) -> float:
        """Examples below it must go, even if there is room: a correction would miss them."""
        start_ms, _, start = self._spans[self._spans[:, 0].searchsorted(span.start_ms, "right") - 1]
        if start_ms != span.start_ms or sample.value not in self._codes:
            return 0.0
        start += self._codes[sample.value] * self._layout[-1, 0] + self._layout[sample.error, 0]
        return float(self._samples[start + _CUTOFF])

    def _add(self, span: Span, samples: Iterable[Sample]) -> None:
        start, (width, values) = self._used, self._layout[-1].tolist()
        self._used += width * values
        if self._used > len(self._samples):
            self._samples = np.concatenate([self._samples, np.zeros(self._used)])
        at = self._spans[:, 0].searchsorted(span.start_ms)
        self._spans = np.concatenate([self._spans[:at], [(*span, start)], self._spans[at:]])
        words = self._samples[start : self._used].reshape(values, width)
        for sample in (sample for sample in samples if sample.value in self._codes):
            offset, room = self._layout[sample.error].tolist()
            own = words[self._codes[sample.value], offset:]
            ranks = [example.rank for example in sample.examples]
            own[_CUTOFF] = ranks[-1] if len(ranks) == room else 0
            own[_SIZE] = len(ranks)
            own[_RANKS : _RANKS + len(ranks)] = ranks
