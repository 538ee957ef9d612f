"""Reports on any period of a monitor's history, and on the episodes in it."""

from dataclasses import replace

import numpy as np

from prmonitor.aggregate.confusion import CASES
from prmonitor.aggregate.history.buckets import Span
from prmonitor.aggregate.history.past import Past
from prmonitor.alerting.verdict import Alert
from prmonitor.export.report import MonitorReport, urgency
from prmonitor.export.windows import RatioTable, ratio_table
from prmonitor.model.events import PENDING
from prmonitor.model.spec import Kind, Part


def over(monitor: MonitorReport, period: Span, *, is_settled: bool = False) -> MonitorReport:
    """With one table for each class instead of the windows'.

    If `is_settled`, the period ends with the last bucket that the settled view has passed.
    """
    past = _past_of(monitor)
    if is_settled:
        end_ms = monitor.snapshot.counters.watermark_ms - past.spec.wait_ms
        end_ms = min([end_ms, *(span.start_ms for span in past.buckets if span.end_ms > end_ms)])
        period = Span(min(period.start_ms, end_ms), min(period.end_ms, end_ms))
    whole, tables = past.tables(period)
    snapshot = replace(monitor.snapshot, tables=tables)
    return replace(monitor, snapshot=snapshot, timelines=(), period=whole)


def timeline(
    monitor: MonitorReport,
    period: Span,
    target: str,
    field: str = "",
    value: str = "",
    kind: Kind = "scores",
) -> RatioTable:
    """By `Span`, for a class or one segment value. A row with none pending is settled."""
    spec = monitor.snapshot.spec
    index = spec.classes.index(target) if spec.classes else 0
    past, events = _past_of(monitor), monitor.snapshot.counters.events
    variant = monitor.chosen or monitor.variant
    spans, counts = past.timeline(period, index, field, value, Part(variant, kind))
    causes: dict[Kind, int] = {
        "conflicts": events["predictions", "conflict", ""],
        "relabelled": events["labels", "correction", ""] * bool(spec.classes),
    }
    doubts = {
        own: past.timeline(period, index, field, value, Part(variant, own))[1].sum()
        for own in causes
        if causes[own] and kind == "scores"
    }
    whole = ratio_table((), counts.sum(), "live", spec, None, doubts, monitor.unread(target))
    projection = past.projection(spans, counts, index, Part(variant, kind))
    rows = projection.buckets if projection else None
    live = ratio_table(spans, counts, "live", spec, whole, projection=rows)
    settled = ratio_table(spans, counts, "settled", spec, whole)
    is_open = counts.both(PENDING, moment=CASES) > 0
    ratios = {m: np.where(is_open, live.ratios[m], own) for m, own in settled.ratios.items()}
    reasons = {m: np.where(is_open, live.reasons[m], own) for m, own in settled.reasons.items()}
    return RatioTable(spans, counts, ratios, reasons)


def episodes(monitor: MonitorReport) -> list[Alert]:
    """Those that fire, worst first, then the latest, with segment values after the others."""
    known = {alert.episode_id: alert for alert in (*monitor.past_episodes, *monitor.fired_alerts)}
    firing = [alert for alert in monitor.fired_alerts if alert.firing]
    ongoing = {alert.episode_id for alert in firing}
    ended = [alert for key, alert in known.items() if key not in ongoing]
    ended.sort(key=lambda alert: (bool(alert.segment), -(alert.fired_at_ms or 0)))
    return sorted(firing, key=urgency) + ended


def period_of(alert: Alert) -> tuple[int | None, int | None]:
    """The predictions that an episode is about. A health alert is about those while it fires."""
    end_ms = None if alert.firing else alert.to_ms or alert.resolved_at_ms
    return alert.fired_at_ms if alert.from_ms is None else alert.from_ms, end_ms


def _past_of(monitor: MonitorReport) -> Past:
    assert monitor.past, "The report's scope must ask for it."
    return monitor.past
