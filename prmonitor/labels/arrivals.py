"""What reached Kafka in each second. Every shard gets this summary of the whole feeds."""

import numpy as np
from numpy.typing import NDArray

from prmonitor.kernels.intrinsics import natural
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.batch import Batch
from prmonitor.model.events import Ints, Labels, Predictions
from prmonitor.model.spec import JoinSpec

PREDICTED = 0
"""The channel of predictions. Label source n has 2n + 1 for arrivals and 2n + 2 for own times."""
BACK_FILLED = 1021
"""Labels of any source that came more than the wait after their own time. Only their
seconds are read."""
REJECTED = 1022
"""Labels of any source that could not be read."""
LATE = 1023
"""Its seconds are how long after their own time predictions arrived."""
PER_PARTITION = 1024
"""Partition p of a source has that source's channels plus p + 1 times this."""
LOW, HIGH, REPEATED, FIRST_MATCHED = 900, 901, 902, 903
"""The channels of a join's own counts. Source n has FIRST_MATCHED + 2n, and the next, by side."""
FIRST_DELAY, DELAY_BITS = -16, 32
"""Source n has FIRST_DELAY + n. For a count it has a label's delay in seconds, below a random
number. The greatest in a second is a fair sample of it, however its labels were batched."""

Slots = NDArray[np.int32]
_SLOTS, _CHANNEL_STRIDE = 1 << 13, 1279
"""Room for twenty minutes each of six neighbouring channels."""


def summarise(batch: Batch, spec: JoinSpec, now_ms: int) -> Ints:
    """Rows of a channel, a second, and a number of events. A shard's batch comes with them."""
    if batch.arrivals is not None:
        return batch.arrivals
    parts = [np.zeros((0, 3), np.int64)]
    for predictions in filter(len, batch.predictions):
        parts += _of_predictions(predictions, spec)
    for labels in filter(len, batch.labels):
        parts += _of_labels(labels, spec, now_ms)
    if count := sum(n for key, n in batch.dropped.items() if key[:2] == ("labels", "rejected")):
        second = -(-max(now_ms, batch.watermark_ms or 0) // 1000)
        parts.append(np.array([[REJECTED, second, count]]))
    return np.concatenate(parts)


def _of_predictions(events: Predictions, spec: JoinSpec) -> list[Ints]:
    out = np.empty((2 * len(events), 3), np.int64)
    # Those dated before every window are no sign of life.
    most_ms = spec.wait_ms + 1.05 * spec.horizon.window_ms
    return [out[: _count_predictions(*events.times(), most_ms, empty_slots(), out)].copy()]


def _of_labels(events: Labels, spec: JoinSpec, now_ms: int) -> list[Ints]:
    channel = 2 * events.source.astype(np.int64) + 1
    if events.partition is not None:
        channel += PER_PARTITION * (events.partition.astype(np.int64) + 1)
    out, settings = np.empty((3 * len(events), 3), np.int64), (now_ms, spec.wait_ms)
    used = _count_labels(
        channel, *events.times(), spec.missing_is_negative, *settings, empty_slots(), out
    )
    rows = out[:used].copy()
    if events.partition is None:
        return [rows]
    return [rows, np.column_stack([rows[:, 0] % PER_PARTITION, rows[:, 1:]])]


def empty_slots() -> Slots:
    return np.zeros(_SLOTS, np.int32)


@inlined
def add_row(out: Ints, used: int, slots: Slots, channel: int, second: int, count: int) -> int:
    """Add to the row of this channel and second, and return the rows in use.

    A row that has lost its slot to another is begun again, which only takes room.
    """
    slot = (second + channel * _CHANNEL_STRIDE) & _SLOTS - 1
    row = natural(slots[slot])
    if row >= used or out[row, 1] != second or out[row, 0] != channel:
        row, slots[slot] = natural(used), used
        out[row, 0], out[row, 1], out[row, 2] = channel, second, 0
        used += 1
    out[row, 2] = max(out[row, 2], count) if channel < 0 else out[row, 2] + count
    return used


@kernel
def _count_labels(
    channel: Ints, time: Ints, arrival: Ints, with_times: bool, now_ms: int, wait_ms: int,
    slots: Slots, out: Ints,
) -> int:  # fmt: skip
    used = 0
    for i in range(len(time)):
        used = add_row(out, used, slots, channel[i], (arrival[i] + 999) // 1000, 1)
        if with_times:
            used = add_row(out, used, slots, channel[i] + 1, (time[i] + 999) // 1000, 1)
            if max(arrival[i], now_ms) - time[i] > wait_ms:
                used = add_row(out, used, slots, BACK_FILLED, (arrival[i] + 999) // 1000, 1)
    return used


@kernel
def _count_predictions(time: Ints, arrival: Ints, most_ms: float, slots: Slots, out: Ints) -> int:
    used = 0
    for i in range(len(time)):
        # Rounded down, so that a punctual feed has only zeros.
        late_ms = max(arrival[i] - time[i] - 999, 0)
        if late_ms <= most_ms:
            used = add_row(out, used, slots, PREDICTED, (arrival[i] + 999) // 1000, 1)
            used = add_row(out, used, slots, LATE, (late_ms + 999) // 1000, 1)
    return used
