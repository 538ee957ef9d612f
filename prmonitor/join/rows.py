"""The layout of a held row: a prediction with its standing label, or a label on its own.

A row is a run of 64-bit words, 40 bytes for one score and up to two segment fields. Rows are
stored as they are, so a change here is a change of the state format.

    ID     the id's hash
    TIME   prediction time << 16 | sampling level << 8 | flags
    LABEL  label time << 16 | source << 12 | RELABELLED | value + 2; 0 without a label
    HOLD   the second from which it is held (32 bits), then 16 bits for each segment field,
           for the variant, and for the bits of a decision beside the score
    ...    the scores, then the prediction's weight and the label's, if they are in use,
           then the bits of the label's tags, once any label has had tags
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from prmonitor.kernels.jit import kernel
from prmonitor.model.events import Floats, Ints, Labels, Predictions, tag_bits
from prmonitor.model.spec import JoinSpec

ID, TIME, LABEL, HOLD = range(4)
LEAST_WIDTH = 5
TIME_SHIFT, LEVEL_SHIFT, SOURCE_SHIFT = 16, 8, 12
LEVEL_MASK, SOURCE_MASK, VALUE_MASK, SECOND_MASK = 0xFF, 0xF, 0x7FF, 0xFFFF_FFFF
VALUE_OFFSET = 2
RELABELLED = 0x800
"""Another class was given at almost the same time, so both may be true."""

ALIVE = 1
PREDICTION = 2
DATED_AHEAD = 4
"""The prediction's own time is after its arrival, so its hold began earlier than HOLD says."""
EVER_LABELLED = 8
UNMATCHED = 16
"""An accepted label that has found no prediction yet."""
REMOVED = 32
"""Only in the log of changes: take this row out of the counts."""
CONFLICTED = 64
"""Another copy of the prediction lies on the other side of a threshold."""
UNOBSERVABLE = 128
"""It is of a kind that gets no label, so without one it weighs nothing and is no negative."""

_NO_CLAIMS = np.zeros(0, np.int32)
_FIRST_SLOT = 4 * HOLD + 2
UNKNOWN_SEGMENT = 0xFFFF
"""The row was read before its segment field was configured."""


def removals(rows: Ints) -> Ints:
    """Mark copies of rows to be taken out of the counts."""
    rows[:, TIME] |= REMOVED
    return rows


@kernel
def _fill(
    ids: Ints, time: Ints, arrival: Ints, now_ms: int, flags: int, claims: NDArray[np.int32],
    rows: Ints,
) -> None:  # fmt: skip
    """The first four words. A label has a claim: its source and value."""
    for i in range(len(rows)):
        rows[i, ID] = ids[i]
        rows[i, HOLD] = (max(arrival[i], time[i], now_ms) + 999) // 1000
        if flags & PREDICTION:
            rows[i, TIME] = time[i] << TIME_SHIFT | flags | DATED_AHEAD * (time[i] > arrival[i])
        else:
            rows[i, TIME], rows[i, LABEL] = flags, time[i] << TIME_SHIFT | claims[i]


def last_hold_s(events: Predictions | Labels, now_ms: int) -> int:
    return -(-max(int(events.arrival.max()), int(events.time.max()), now_ms) // 1000)


@dataclass(frozen=True)
class RowLayout:
    spec: JoinSpec
    has_tags: bool = False
    """Readers need not know: tags are whatever follows the other words."""

    @cached_property
    def fields(self) -> object:
        """Those that a row may gain or lose. If they are the same, it needs no converting."""
        return self.spec.segments, bool(self.spec.max_variants), self.spec.decisions, self.has_tags

    @cached_property
    def variant_slot(self) -> int:
        """Among the row's runs of 16 bits."""
        return _FIRST_SLOT + len(self.spec.segments)

    @cached_property
    def _decision_slots(self) -> slice:
        start = self.variant_slot + bool(self.spec.max_variants)
        return slice(start, start + self.spec.decisions * (self.spec.scores // 16 + 1))

    @cached_property
    def first_score(self) -> int:
        return (int(self._decision_slots.stop) + 3) // 4

    @cached_property
    def end_of_scores(self) -> int:
        return self.first_score + self.spec.scores

    @cached_property
    def end_of_prediction(self) -> int:
        return self.end_of_scores + self.spec.prediction_weights

    @cached_property
    def first_tag(self) -> int:
        return self.end_of_prediction + self.spec.label_weights

    @cached_property
    def width(self) -> int:
        return self.first_tag + self.has_tags * -(-self.spec.scores // 64)

    def segments(self, rows: Ints) -> NDArray[np.uint16]:
        return rows.view(np.uint16)[:, _FIRST_SLOT : self.variant_slot]

    def variants(self, rows: Ints) -> NDArray[np.uint16]:
        """Their codes, in a monitor that has variants."""
        return rows.view(np.uint16)[:, self.variant_slot]

    def decisions(self, rows: Ints) -> NDArray[np.uint8]:
        """As `Predictions.decision`."""
        bits = self._decision_bytes(rows)
        return np.unpackbits(bits, axis=1, count=self.spec.scores + 1, bitorder="little")

    def _decision_bytes(self, rows: Ints) -> NDArray[np.uint8]:
        slots = self._decision_slots
        return rows.view(np.uint8)[:, 2 * slots.start : 2 * slots.stop]

    def is_positive(self, rows: Ints, target: int) -> NDArray[np.bool_]:
        """Does the label name this class? Without classes, a positive is class 1."""
        if rows.shape[1] == self.first_tag:
            return np.asarray(rows[:, LABEL] & VALUE_MASK == target + VALUE_OFFSET)
        tags = rows[:, self.first_tag + target // 64]
        return np.asarray((tags >> target % 64 & 1 != 0) & (rows[:, LABEL] != 0))

    def scores(self, rows: Ints) -> Floats:
        return rows.view(np.float64)[:, self.first_score : self.end_of_scores]

    def weights(self, rows: Ints) -> tuple[Floats, Floats]:
        """The prediction's weight with that of sampling, and the same times the label's."""
        floats = rows.view(np.float64)
        base: Floats = np.exp2((rows[:, TIME] >> LEVEL_SHIFT) & LEVEL_MASK)
        if self.spec.prediction_weights:
            base *= floats[:, self.end_of_scores]
        if not (self.spec.label_weights or self.spec.has_unobservable):
            return base, base
        weight = base * floats[:, self.end_of_prediction] if self.spec.label_weights else base
        return base, np.where(rows[:, LABEL] != 0, weight, base * self.is_observable(rows))

    def is_observable(self, rows: Ints) -> NDArray[np.bool_]:
        return np.asarray(rows[:, TIME] & UNOBSERVABLE * self.spec.has_unobservable == 0)

    def pack_predictions(
        self, events: Predictions, now_ms: int, codes: list[NDArray[np.uint16]], level: int
    ) -> Ints:
        """`codes` are those of the segment fields, and then of the variant."""
        rows = self._begin(events, now_ms, ALIVE | PREDICTION | level << LEVEL_SHIFT, _NO_CLAIMS)
        if events.unobservable is not None:
            rows[:, TIME] |= events.unobservable * UNOBSERVABLE
        for slot, column in enumerate(codes, _FIRST_SLOT):
            rows.view(np.uint16)[:, slot] = column
        if self.spec.decisions and events.decision is not None:
            bits = np.packbits(events.decision, axis=1, bitorder="little")
            self._decision_bytes(rows)[:, : bits.shape[1]] = bits
        self.scores(rows)[:] = events.score
        if self.spec.prediction_weights:
            rows.view(np.float64)[:, self.end_of_scores] = events.weight
        return rows

    def pack_labels(self, events: Labels, now_ms: int) -> Ints:
        claims = events.source.astype(np.int32) << SOURCE_SHIFT | (events.value + VALUE_OFFSET)
        rows = self._begin(events, now_ms, ALIVE, claims.astype(np.int32, copy=False))
        if self.spec.label_weights:
            weight = 1.0 if events.weight is None else events.weight
            rows.view(np.float64)[:, self.end_of_prediction] = weight
        if events.tags is not None:
            rows[:, self.first_tag :] = events.tags.view(np.int64)
        return self.with_class_tags(rows)

    def with_class_tags(self, rows: Ints) -> Ints:
        """Where there are tags, a label that names one class gets its bit. In place."""
        if self.has_tags:
            value = (rows[:, LABEL] & VALUE_MASK).astype(np.int16) - VALUE_OFFSET
            rows[:, self.first_tag :] |= tag_bits(value, self.spec.scores).view(np.int64)
        return rows

    def _begin(
        self, events: Predictions | Labels, now_ms: int, flags: int, claims: NDArray[np.int32]
    ) -> Ints:
        rows = np.zeros((len(events), self.width), np.int64)
        _fill(
            np.require(events.id, None, ["C", "W"]).view(np.int64),
            *events.times(),
            now_ms,
            flags,
            claims,
            rows,
        )
        return rows

    def convert(self, rows: Ints, old: "RowLayout") -> Ints:
        """The same rows with other segment fields, or with or without variants, decisions, tags."""
        new = np.zeros((len(rows), self.width), np.int64)
        new[:, :HOLD] = rows[:, :HOLD]
        new[:, HOLD] = rows[:, HOLD] & SECOND_MASK
        new[:, self.first_score :][:, : old.width - old.first_score] = rows[:, old.first_score :]
        if self.spec.max_variants and old.spec.max_variants:
            self.variants(new)[:] = old.variants(rows)
        if self.spec.decisions and old.spec.decisions:
            self._decision_bytes(new)[:] = old._decision_bytes(rows)
        before = dict(zip(old.spec.segments, old.segments(rows).T, strict=True))
        for field, name in enumerate(self.spec.segments):
            self.segments(new)[:, field] = before.get(name, UNKNOWN_SEGMENT)
        return self.with_class_tags(new)
