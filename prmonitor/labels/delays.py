"""The delays of one source's labels, and so which of the past predictions are due for theirs.

As in the chain ladder, the labels that came at an age are divided by the predictions that have
reached it. So neither a young monitor nor a rise in traffic makes labels seem faster.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats

StoredFloats = Annotated[
    Floats, PlainValidator(lambda saved: np.array(saved, float)), PlainSerializer(np.ndarray.tolist)
]

STEPS, _STEPS_PER_DOUBLING = 112, 4
"""Of age. They reach past seven years."""
_LABELS, _SUM, _SQUARES, _REACHED, _SHARE = range(5)
"""The columns of a step. The sum and squares of its delays place a fixed delay exactly."""
STEP_COLUMNS = _SHARE + 1
_LEAST_REACHED = 0.05
"""Of the predictions. One label at an age that fewer have reached would outweigh all others."""
SLICES = 16
"""The distribution is cut into equal parts. One more, the slowest, is too thin to rely on."""
MIDDLE, WIDTH, WEIGHT = range(3)
KNOTS = 128
"""The past is a line through so many points: a second, then the counts up to it."""


@inlined
def step_of(seconds: float) -> int:
    return min(math.ceil(_STEPS_PER_DOUBLING * math.log2(seconds + 1)), STEPS - 1)


@inlined
def age_s(step: float) -> float:
    """At its end."""
    return float(2.0 ** (step / _STEPS_PER_DOUBLING) - 1)


@inlined
def locate(past: Floats, second: float) -> tuple[int, float]:
    """The knot before this time, and how far it is towards the next. There are two at least."""
    low, high = 0, len(past) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if past[middle, 0] <= second else (low, middle)
    return low, min(max((second - past[low, 0]) / (past[high, 0] - past[low, 0]), 0.0), 1.0)


@inlined
def count_at(past: Floats, place: tuple[int, float], column: int) -> float:
    knot, part = place
    return float(past[knot, column] + part * (past[knot + 1, column] - past[knot, column]))


@kernel
def thin(past: Floats, wait_s: int) -> int:
    """Drop a quarter of the knots or more, and return how many are left.

    Those nearest to the line between their neighbours go first, so the edges of a stop stay. The
    tolerance grows with age as chance does, so steady traffic is kept the finer the younger it is.
    """
    size, now_s, tolerance = len(past), past[-1, 0], 0.001
    while 4 * size > 3 * len(past):
        kept, has_dropped = 1, False
        for i in range(1, size):
            is_needed = has_dropped or i == size - 1
            if not is_needed and now_s - past[i + 1, 0] <= wait_s:
                left, right = past[kept - 1], past[i + 1]
                part = (past[i, 0] - left[0]) / (right[0] - left[0])
                for column in range(1, past.shape[1]):
                    error = past[i, column] - left[column] - part * (right[column] - left[column])
                    is_needed |= error**2 > tolerance * (now_s - past[i, 0])
            for column in range(past.shape[1]):
                past[kept, column] = past[i, column]
            kept, has_dropped = kept + is_needed, not is_needed
        size, tolerance = kept, 4 * tolerance
    return size


@inlined
def add_delay(steps: Floats, delay_s: float, labels: float) -> None:
    step = steps[step_of(delay_s)]
    step[_LABELS] += labels
    step[_SUM] += labels * delay_s
    step[_SQUARES] += labels * delay_s**2


@kernel
def _quantile(steps: Floats, share: float) -> tuple[float, float]:
    """The delay by which this much has come, and the seconds for each unit of share there."""
    delay_s = slope = 0.0
    for step in steps:
        if step[_SHARE] > 0:
            mean = step[_SUM] / step[_LABELS]
            width = math.sqrt(12 * max(step[_SQUARES] / step[_LABELS] - mean**2, 0.0))
            slope = width / step[_SHARE]
            delay_s, share = mean - width / 2 + slope * share, share - step[_SHARE]
            if share < 0:
                break
    return max(delay_s, 0.0), slope


@kernel
def fit(
    steps: Floats, past: Floats, since_s: float, now_s: float, kept: float, slices: Floats
) -> int:
    """Fill in the slices and return their number. Then all but `kept` of the counts fades."""
    total = 0.0
    for index, step in enumerate(steps):
        age = age_s(max(index - 0.5, 0.0))
        step[_REACHED] += count_at(past, locate(past, now_s - age), 1)
        step[_REACHED] -= count_at(past, locate(past, since_s - age), 1)
        reached = max(step[_REACHED], _LEAST_REACHED * steps[0, _REACHED], 1.0)
        step[_SHARE] = step[_LABELS] / reached
        total += step[_SHARE]
    used, each = 0, total / (SLICES + 1)
    for i in range(SLICES):
        # A slice between two clusters of delays keeps to the one that has its middle.
        middle, slope = _quantile(steps, (i + 0.5) * each)
        start = max(_quantile(steps, i * each)[0], middle - slope * each)
        end = min(_quantile(steps, (i + 1) * each)[0], middle + slope * each)
        if not used or (start + end) / 2 > slices[used - 1, MIDDLE] + 0.01:
            slices[used, MIDDLE], slices[used, WIDTH] = (start + end) / 2, end - start
            slices[used, WEIGHT], used = 0.0, used + 1
        slices[used - 1, WEIGHT] += 1 / SLICES
    for step in steps:
        for column in range(_SHARE):
            step[column] *= kept if step[column] > 1e-9 else 0.0
    return used
