"""Counts over the whole of a history, with everything settled."""

from collections.abc import Callable
from dataclasses import replace

from prmonitor.ingest.files.reading import Progress
from prmonitor.join.join import Changes
from prmonitor.model.batch import Batch
from prmonitor.model.spec import BUCKETS_PER_WINDOW, FOREVER_MS, HistogramSpec, MonitorSpec
from prmonitor.monitor import Monitor
from prmonitor.replay.history import History
from prmonitor.replay.ordering import last_ms, split

WINDOW = "all"
_TIMELINE_BUCKETS = 120
_ROUND_WIDTHS_S = (1, 5, 15, 60, 300, 900, 3600, 10_800, 21_600, 86_400)


def totals_spec(spec: MonitorSpec, history: History) -> MonitorSpec:
    """One window that holds everything, and a timeline across the history for each class."""
    span_s = (history.last_ms - history.first_ms) // 1000
    least_s = span_s // _TIMELINE_BUCKETS + 1
    width_s = next((w for w in _ROUND_WIDTHS_S if w >= least_s), -(-least_s // 86_400) * 86_400)
    width_ms = 1000 * width_s
    buckets = history.last_ms // width_ms - history.first_ms // width_ms + 1
    timelines = tuple(
        HistogramSpec("settled", width_ms * BUCKETS_PER_WINDOW, thresholds, buckets, target)
        for target, thresholds in enumerate(spec.thresholds)
    )
    return replace(spec, windows=((WINDOW, FOREVER_MS),), extra=timelines if span_s else ())


def settle(
    spec: MonitorSpec, history: History, progress: Progress, *subscribers: Callable[[Changes], None]
) -> Monitor:
    monitor = history.new_monitor(spec, *subscribers)
    monitor.apply(Batch(dropped=history.dropped))
    # The watermark stops short of settling the last predictions, so the timelines go on ahead.
    for histogram in spec.extra:
        monitor.counts.histograms[histogram].slide(history.last_ms)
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


def watermark_after(batch: Batch, spec: MonitorSpec) -> int:
    """It never rests inside a silence of the labels that could pass for an outage.

    So the end of the labels is none, and a real one counts the same wherever batches are cut.
    """
    if not spec.missing_is_negative:
        return last_ms(batch)
    return last_ms(Batch(labels=batch.labels)) if batch.labels else 0
