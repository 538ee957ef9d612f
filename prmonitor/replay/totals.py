"""Counts over the whole of a history, with everything settled."""

from dataclasses import replace

from prmonitor.core.monitor import Monitor
from prmonitor.core.spec import BUCKETS_PER_WINDOW, FOREVER_MS, MonitorSpec, TallySpec
from prmonitor.ingest.files.reading import Progress
from prmonitor.replay.history import History
from prmonitor.replay.ordering import Batch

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
        TallySpec("settled", width_ms * BUCKETS_PER_WINDOW, thresholds, buckets, target)
        for target, thresholds in enumerate(spec.thresholds)
    )
    return replace(spec, windows=((WINDOW, FOREVER_MS),), extra=timelines if span_s else ())


def settle(spec: MonitorSpec, history: History, progress: Progress) -> Monitor:
    monitor = history.new_monitor(spec)
    monitor.orphan_ids = []
    monitor.refuse(history.refused)
    # The clock stops short of settling the last predictions, so the tallies go on ahead of it.
    for tally in spec.extra:
        monitor.counts.tallies[tally].slide(history.last_ms)
    for batch in history.batches():
        _ripe(batch, history.count_before_ms, monitor).feed(monitor)
        monitor.advance(clock_after(batch, spec))
        progress("Counting", history.share_before(batch.last_ms))
    monitor.settle_all()
    return monitor


def clock_after(batch: Batch, spec: MonitorSpec) -> int:
    """The clock never rests inside a silence of the labels that could pass for an outage.

    So the end of the labels is none, and a real one counts the same wherever batches are cut.
    """
    if not spec.missing_is_negative:
        return batch.last_ms
    return 0 if batch.labels is None else int(batch.labels.arrival[-1])


def _ripe(batch: Batch, before_ms: int | None, monitor: Monitor) -> Batch:
    if before_ms is None:
        return batch
    ripe, waiting = batch.split(before_ms)
    monitor.refuse({("predictions", "filtered", ""): len(waiting.predictions or ())})
    return Batch(ripe.predictions, batch.labels)
