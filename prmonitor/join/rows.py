"""The layout of a held row: a prediction with its standing label, or a label on its own.

A row is a run of 64-bit words, 40 bytes for one score and up to two segment fields. Rows are
stored as they are, so a change here is a change of the state format.

    ID     the id's hash
    TIME   prediction time << 16 | sampling level << 8 | flags
    LABEL  label time << 16 | source << 12 | value + 2; 0 without a label
    HOLD   the second from which it is held (32 bits), then 16 bits for each segment field
    ...    the scores, then the prediction's weight and the label's, if they are in use
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prmonitor.model.events import Floats, Ints, Labels, Predictions
from prmonitor.model.spec import JoinSpec

ID, TIME, LABEL, HOLD = range(4)
LEAST_WIDTH = 5
TIME_SHIFT, LEVEL_SHIFT, SOURCE_SHIFT = 16, 8, 12
LEVEL_MASK, SOURCE_MASK, VALUE_MASK, SECOND_MASK = 0xFF, 0xF, 0xFFF, 0xFFFF_FFFF
VALUE_OFFSET = 2

ALIVE = 1
PREDICTION = 2
DATED_AHEAD = 4
"""The prediction's own time is after its arrival, so its hold began earlier than HOLD says."""
EVER_LABELLED = 8
UNMATCHED = 16
"""An accepted label that has found no prediction yet."""
REMOVED = 32
"""Only in the log of changes: take this row out of the counts."""

UNKNOWN_SEGMENT = 0xFFFF
"""The row was read before its segment field was configured."""


def removals(rows: Ints) -> Ints:
    """Mark copies of rows to be taken out of the counts."""
    rows[:, TIME] |= REMOVED
    return rows


@dataclass(frozen=True)
class RowLayout:
    spec: JoinSpec

    @property
    def first_score(self) -> int:
        return HOLD + (2 + len(self.spec.segments) + 3) // 4

    @property
    def end_of_scores(self) -> int:
        return self.first_score + self.spec.scores

    @property
    def end_of_prediction(self) -> int:
        return self.end_of_scores + self.spec.prediction_weights

    @property
    def width(self) -> int:
        return self.end_of_prediction + self.spec.label_weights

    def segments(self, rows: Ints) -> NDArray[np.uint16]:
        first = 4 * HOLD + 2
        return rows.view(np.uint16)[:, first : first + len(self.spec.segments)]

    def scores(self, rows: Ints) -> Floats:
        return rows.view(np.float64)[:, self.first_score : self.end_of_scores]

    def weights(self, rows: Ints) -> tuple[Floats, Floats]:
        """The prediction's weight with that of sampling, and the same times the label's."""
        floats = rows.view(np.float64)
        base: Floats = np.exp2((rows[:, TIME] >> LEVEL_SHIFT) & LEVEL_MASK)
        if self.spec.prediction_weights:
            base *= floats[:, self.end_of_scores]
        if self.spec.label_weights:
            return base, np.where(rows[:, LABEL] != 0, base * floats[:, -1], base)
        return base, base

    def pack_predictions(
        self, events: Predictions, held: Ints, codes: list[NDArray[np.uint16]], level: int
    ) -> Ints:
        rows = self._blank(events, held)
        flags = (events.time > events.arrival) * DATED_AHEAD
        flags += ALIVE | PREDICTION | level << LEVEL_SHIFT
        rows[:, TIME] = events.time << TIME_SHIFT | flags
        for field, column in enumerate(codes):
            self.segments(rows)[:, field] = column
        self.scores(rows)[:] = events.score
        if self.spec.prediction_weights:
            rows.view(np.float64)[:, self.end_of_scores] = events.weight
        return rows

    def pack_labels(self, events: Labels, held: Ints) -> Ints:
        rows = self._blank(events, held)
        rows[:, TIME] = ALIVE
        claim = events.source.astype(np.int32) << SOURCE_SHIFT | (events.value + VALUE_OFFSET)
        rows[:, LABEL] = events.time << TIME_SHIFT | claim
        if self.spec.label_weights:
            rows.view(np.float64)[:, -1] = 1.0 if events.weight is None else events.weight
        return rows

    def _blank(self, events: Predictions | Labels, held: Ints) -> Ints:
        rows = np.zeros((len(events), self.width), np.int64)
        rows[:, ID] = events.id.view(np.int64)
        rows[:, HOLD] = held
        return rows

    def convert(self, rows: Ints, old: "RowLayout") -> Ints:
        """The same rows with other segment fields."""
        new = np.zeros((len(rows), self.width), np.int64)
        new[:, :HOLD] = rows[:, :HOLD]
        new[:, HOLD] = rows[:, HOLD] & SECOND_MASK
        new[:, self.first_score :] = rows[:, old.first_score :]
        before = dict(zip(old.spec.segments, old.segments(rows).T, strict=True))
        for field, name in enumerate(self.spec.segments):
            self.segments(new)[:, field] = before.get(name, UNKNOWN_SEGMENT)
        return new
