"""Counts over the whole of a history, with everything settled."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import islice

from prmonitor.ingest.files.reading import Progress
from prmonitor.join.changes import Changes
from prmonitor.join.traffic import Traffic
from prmonitor.model.batch import Batch
from prmonitor.model.events import Predictions
from prmonitor.model.spec import FOREVER_MS, MonitorSpec, Resolution
from prmonitor.monitor import Monitor
from prmonitor.replay.history import History
from prmonitor.replay.ordering import last_ms, split

WINDOW = "all"
_ROUND_WIDTHS_S = (1, 5, 15, 60, 300, 900, 3600, 10_800, 21_600, 86_400)
_MOST_BUCKETS, _FEWEST_BUCKETS, _MOST_CURVES = 120, 12, 480
"""A report holds a curve for each bucket and class."""


def totals_spec(spec: MonitorSpec) -> MonitorSpec:
    """One window that holds everything, and nothing else."""
    spec = replace(spec, decisions=None if spec.decisions is None else (), paired=())
    spec = replace(spec, learns_maturity=False, examples=None)
    return replace(spec, windows=((WINDOW, FOREVER_MS),), extra=(), history=None)


def resolution_for(history: History, classes: int, cuts_ms: Iterable[int]) -> Resolution:
    """Round buckets across the predictions. They are also cut at the first few of these times."""
    first_ms, last_ms = history.predicted_ms or (0, 0)
    buckets = min(max(_MOST_CURVES // classes, _FEWEST_BUCKETS), _MOST_BUCKETS)
    least_s = (last_ms - first_ms) // 1000 // buckets + 1
    whole_days_s = math.ceil(least_s / 86_400) * 86_400
    width_s = next((w for w in _ROUND_WIDTHS_S if w >= least_s), whole_days_s)
    width_ms = 1000 * width_s
    edges = range(first_ms // width_ms * width_ms, last_ms + width_ms + 1, width_ms)
    cuts = islice((ms for ms in cuts_ms if edges[0] < ms < edges[-1]), buckets)
    return Resolution(FOREVER_MS, width_ms, tuple(sorted({*edges, *cuts})))


def settle(
    spec: MonitorSpec,
    history: History,
    progress: Progress,
    *subscribers: Callable[[Changes], None],
    alerted: Collection[tuple[str, str]] = (),
) -> Monitor:
    """Places go to the `alerted` segment values, and then to the busiest of the whole history."""
    monitor = history.new_monitor(spec, *subscribers)
    common = {field: sorted(v for of, v in alerted if of == field) for field in spec.segments}
    for field, traffic in zip(spec.segments, _traffic(spec, history), strict=True):
        common[field] += traffic.busiest(spec.max_segment_values)
    monitor.apply(Batch(common_values=common, dropped=history.dropped))
    for batch in history.batches():
        watermark_ms, share = watermark_after(batch, spec), history.share_before(last_ms(batch))
        if history.count_before_ms is not None:
            ripe, waiting = split(Batch(batch.predictions), history.count_before_ms)
            batch.predictions = ripe.predictions
            batch.dropped["predictions", "filtered", ""] = waiting.size
        monitor.apply(replace(batch, watermark_ms=watermark_ms))
        progress("Counting", share)
    monitor.finish()
    return monitor


def _traffic(spec: MonitorSpec, history: History) -> list[Traffic]:
    fields = [Traffic() for _ in spec.segments]
    for events in history.ordering.events(Predictions) if fields else ():
        for traffic, segment in zip(fields, events.segments, strict=True):
            traffic.add(segment.sizes(), (), 2 * spec.max_segment_values)
    return fields


def watermark_after(batch: Batch, spec: MonitorSpec) -> int:
    """It never rests inside a silence of the labels that could pass for an outage.

    So the end of the labels is none, and a real one counts the same wherever batches are cut.
    """
    if not spec.missing_is_negative:
        return last_ms(batch)
    return last_ms(Batch(labels=batch.labels)) if batch.labels else 0
