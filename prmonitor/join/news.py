"""When the changes in a join's log happened, and how many there were in each second."""

import numpy as np

from prmonitor.join.buffer import hold_of, time_of
from prmonitor.join.matching import source_of
from prmonitor.join.rows import ID, LABEL, REMOVED, SOURCE_MASK, TIME, TIME_SHIFT, RowLayout
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.labels.arrivals import (
    DELAY_BITS,
    FIRST_DELAY,
    FIRST_MATCHED,
    LOW,
    Slots,
    add_row,
    empty_slots,
)
from prmonitor.model.events import MAX_TIME_MS, Floats, Ints

_SOURCES = SOURCE_MASK + 1
_MIXER, _LOTS = 0x2545F4914F6CDD1D, (1 << 20) - 1
"""They draw a lot from an id. Above a delay, it still fits into a float."""
_NO_EXTREMES = np.array([[MAX_TIME_MS, 0]] * (_SOURCES + 1))


@inlined
def happened_ms(rows: Ints, row: int) -> int:
    """A log has the second only, and the label's own time may tell more."""
    return max(1000 * hold_of(rows, row) - 999, int(rows[row, LABEL]) >> TIME_SHIFT)


@kernel
def _summarise(
    rows: Ints, floats: Floats, word: int, threshold: float, slots: Slots, extremes: Ints, out: Ints
) -> int:
    used = 0
    for i in range(len(rows)):
        side, sign = int(floats[i, word] >= threshold), 1 - 2 * int(rows[i, TIME] & REMOVED != 0)
        used = add_row(out, used, slots, LOW + side, hold_of(rows, i), sign)
        extremes[_SOURCES, 0] = min(extremes[_SOURCES, 0], time_of(rows, i))
        if rows[i, LABEL]:
            source, second = source_of(rows[i, LABEL]), (happened_ms(rows, i) + 999) // 1000
            used = add_row(out, used, slots, FIRST_MATCHED + 2 * source + side, second, sign)
            delay_s = max(second - (time_of(rows, i) + 999) // 1000, 0)
            sample = (rows[i, ID] * _MIXER >> 44 & _LOTS) << DELAY_BITS | delay_s
            used = add_row(out, used, slots, FIRST_DELAY + source, second, sample)
            extremes[source, 0] = min(extremes[source, 0], time_of(rows, i))
            extremes[source, 1] = max(extremes[source, 1], 1000 * second - time_of(rows, i))
    return used


def summarise(rows: Ints, layout: RowLayout) -> tuple[Ints, Ints]:
    """As `Settlement.note_joined` takes them. A row that leaves and enters again adds nothing."""
    middle, extremes = layout.spec.middle, _NO_EXTREMES.copy()
    out = np.empty((3 * len(rows), 3), np.int64)
    scores = rows.view(np.float64), layout.first_score
    used = _summarise(rows, *scores, middle, empty_slots(), extremes, out)
    return out[:used].copy(), extremes
