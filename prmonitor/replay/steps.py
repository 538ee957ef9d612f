"""A history cut into steps of one bucket, or of several."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from prmonitor.model.batch import Batch
from prmonitor.model.events import Labels, Predictions
from prmonitor.replay.history import History


def steps(history: History, step_ms: int, due_ms: Callable[[], float]) -> Iterator[Batch]:
    """Watermarks are multiples of `step_ms`, but for the last, which is the history's end.

    Steps in which nothing arrives are passed over until `due_ms()`.
    """
    now_ms, end_ms, ahead_ms = history.first_ms, history.last_ms + 1, list[int]()
    for step in _by_step(history.batches(), step_ms, end_ms):
        until_ms = step.watermark_ms or end_ms
        while (following := now_ms // step_ms + 1) * step_ms < until_ms:
            while ahead_ms and ahead_ms[0] <= now_ms:
                heapq.heappop(ahead_ms)
            # The step before is taken too, so that this one starts where it would without the leap.
            last = math.ceil(min([until_ms, *ahead_ms[:1]]) / step_ms) - 1
            if last > following:
                last = math.ceil(min(last + 1, due_ms() / step_ms)) - 1
            now_ms = max(last, following) * step_ms
            yield Batch(watermark_ms=now_ms)
        now_ms = until_ms
        yield step
        # An event that is dated ahead takes effect at its own time.
        for part in step.parts:
            for time_ms in part.time[part.time >= now_ms].tolist():
                heapq.heappush(ahead_ms, time_ms + 1)


def _by_step(batches: Iterable[Batch], step_ms: int, end_ms: int) -> Iterator[Batch]:
    """The steps in which events arrive. Those of one step may lie in two batches."""
    step = Batch()
    for parts in filter(None, (batch.parts for batch in batches)):
        ends_ms = [(part.arrival // step_ms + 1) * step_ms for part in parts]
        busy_ms = np.unique(np.concatenate(ends_ms))
        cuts = (pairwise([0, *own.searchsorted(busy_ms, "right").tolist()]) for own in ends_ms)
        for watermark_ms, *spans in zip(busy_ms.clip(max=end_ms).tolist(), *cuts, strict=True):
            if watermark_ms != step.watermark_ms:
                yield from [step] if step.watermark_ms else ()
                step = Batch(watermark_ms=watermark_ms)
            for part, (start, stop) in zip(parts, spans, strict=True):
                if start < stop and isinstance(part, Predictions):
                    step.predictions.append(part[start:stop])
                elif start < stop and isinstance(part, Labels):
                    step.labels.append(part[start:stop])
    yield step
