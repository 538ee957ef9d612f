"""Counts over the whole of a history, with everything settled."""

from dataclasses import replace

import numpy as np

from prmonitor.core.events import MAX_TIME_MS
from prmonitor.core.monitor import Monitor
from prmonitor.core.snapshot import Snapshot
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
        # The clock never rests inside a silence of the labels. So the end of the labels is no
        # outage, and a real one counts the same wherever the batches happen to be cut.
        paced_by = batch.labels if spec.missing_is_negative else batch.predictions or batch.labels
        if paced_by is not None:
            monitor.advance(int(paced_by.arrival[-1]))
        progress("Counting", history.share_before(batch.last_ms))
    monitor.settle_all()
    return monitor


def _ripe(batch: Batch, before_ms: int | None, monitor: Monitor) -> Batch:
    if before_ms is None:
        return batch
    ripe, waiting = batch.split(before_ms)
    monitor.refuse({("predictions", "filtered", ""): len(waiting.predictions or ())})
    return Batch(ripe.predictions, batch.labels)


def final_snapshot(monitor: Monitor, history: History) -> Snapshot:
    """A label is late if its prediction is anywhere in the input, still in memory or not."""
    snapshot = monitor.snapshot()
    ledger = snapshot.ledger
    if not ledger.orphan_labels or not monitor.orphan_ids:
        return snapshot
    orphans, copies = np.unique(np.concatenate(monitor.orphan_ids), return_counts=True)
    late, waiting = np.zeros((2, len(orphans)), np.bool_)
    for predictions in history.ordering.predictions():
        cut = predictions.arrival.searchsorted(history.count_before_ms or MAX_TIME_MS)
        for found, ids in ((late, predictions.id[:cut]), (waiting, predictions.id[cut:])):
            # Searching in order stays within the cache.
            ids = np.sort(ids)
            places = np.minimum(orphans.searchsorted(ids), len(orphans) - 1)
            found[places[orphans[places] == ids]] = True
    events = dict(ledger.events)
    for outcome, found in (("late", late & ~waiting), ("filtered", waiting)):
        events["labels", "accepted", ""] -= (count := int(copies[found].sum()))
        events["labels", outcome, ""] += count
    ledger = replace(ledger, events=events, orphan_labels=int(copies[~late & ~waiting].sum()))
    return replace(snapshot, ledger=ledger)
