"""The tables of the API: counts and ratios in columns."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from prmonitor.aggregate.history.buckets import Span
from prmonitor.export import examples, periods
from prmonitor.export.comparisons import comparisons
from prmonitor.export.report import Json, MonitorReport
from prmonitor.export.web.query import SEGMENT, TABLE_FILTERS, Query, has_period, period_of
from prmonitor.export.windows import (
    PAIR,
    ProjectedReport,
    RatioTable,
    TopClassReport,
    WindowReport,
    threshold_json,
)
from prmonitor.model.events import Floats
from prmonitor.model.spec import BUCKETS_PER_WINDOW, bucket_at, start_of
from prmonitor.model.text import iso

_PROJECTED = {"view": "projected"}


def asked_for(monitor: MonitorReport, query: Query, now_ms: int) -> MonitorReport:
    """The report on the query's period, if it has one. The functions below take this."""
    if not has_period(query):
        return monitor
    is_settled = query.get("view") == "settled"
    return periods.over(monitor, period_of(query, now_ms), is_settled=is_settled)


def tables(monitor: MonitorReport, query: Query) -> Iterator[Json]:
    """Those that match the query."""
    only = _filters(query)
    if (variant := only.pop("variant", None)) is not None:
        if variant not in monitor.variants:
            return
        monitor = monitor.variants[variant]
    for window in monitor.windows():
        if only.items() <= identity(window).items():
            yield _table(monitor, window, query)
        is_asked = only.items() <= (identity(window) | _PROJECTED).items()
        if is_asked and (projected := monitor.projected(window)):
            yield _projected(monitor, projected)


def compared(monitor: MonitorReport, query: Query) -> Iterator[Json]:
    """Likewise, each variant beside the champion."""
    for found in comparisons(monitor, **_filters(query)):
        period = monitor.period or _period(monitor, found.variant)
        ends = {"from": iso(period.start_ms), "to": iso(period.end_ms)}
        yield identity(found.variant) | ends | found.to_json()


def _filters(query: Query) -> dict[str, str]:
    """With a period, the view has already chosen where it ends."""
    applied = ("monitor", "view") if has_period(query) else ("monitor",)
    return {key: query[key] for key in TABLE_FILTERS if key in query and key not in applied}


def identity(window: WindowReport) -> Json:
    variant = {"variant": window.part.variant} if window.part.variant else {}
    return {"window": window.name, "view": window.view, "class": window.target, **variant}


def timeline(table: RatioTable) -> Json:
    """Of a table whose rows are spans."""
    starts, ends = ([iso(span[side]) for span in table.rows] for side in (0, 1))
    return _columns("start", table) | {"start": starts, "end": ends}


def _table(monitor: MonitorReport, window: WindowReport, query: Query) -> Json:
    top = monitor.top_class.get((window.name, window.view))
    period = monitor.period or _period(monitor, window)
    decisions, (segment, value) = window.decisions(), (query.get(key, "") for key in SEGMENT)
    return identity(window) | {
        "from": iso(period.start_ms),
        "to": iso(period.end_ms),
        "label_coverage": window.label_coverage().value,
        "average_precision": asdict(window.average_precision()),
        **_at_thresholds(monitor, window),
        "curve": _columns("threshold", window.curve()),
        "top_class": top and _top_class(top),
        "decision": decisions and _at_thresholds(monitor, decisions),
        "examples": examples.of_period(monitor, period, window.target, segment, value),
    }


def _projected(monitor: MonitorReport, projected: ProjectedReport) -> Json:
    """With the keys of any table. It has no curve, segments, top class or examples."""
    window = projected.live
    period, decisions = _period(monitor, window), window.decisions()
    decided = decisions and monitor.projected(decisions)
    return identity(window) | _PROJECTED | {
        "from": iso(period.start_ms),
        "to": iso(period.end_ms),
        "label_coverage": window.label_coverage().value,
        "average_precision": {"value": None, "reason": "undefined"},
        **_projected_at_thresholds(projected),
        "curve": {key: [] for key in _columns("threshold", projected.total)},
        "top_class": None,
        "decision": decided and _projected_at_thresholds(decided),
        "examples": None,
    }  # fmt: skip


def _projected_at_thresholds(projected: ProjectedReport) -> Json:
    (ages_ms, curve), thresholds = projected.curve(), [*map(threshold_json, projected.total.rows)]
    return {
        "predictions": projected.live.predictions(),
        "thresholds": _columns("threshold", projected.total) | {"threshold": thresholds},
        "history": timeline(projected.history()),
        "segments": {},
        "maturity": {cell: shares.tolist() for cell, shares in projected.maturity().items()},
        "maturity_curve": {"age_seconds": (ages_ms / 1000).tolist()}
        | {cell: shares.tolist() for cell, shares in curve.items()},
    }


def _at_thresholds(monitor: MonitorReport, window: WindowReport) -> Json:
    history = window.history()
    if monitor.period:
        history = periods.timeline(monitor, monitor.period, window.target, kind=window.part.kind)
    thresholds = [*map(threshold_json, window.total.rows)]
    return {
        "predictions": window.predictions(),
        "thresholds": _columns("threshold", window.total) | {"threshold": thresholds},
        "history": history and timeline(history),
        "segments": {field: _columns("value", table) for field, table in window.segments()},
    }


def _period(monitor: MonitorReport, window: WindowReport) -> Span:
    spec, end_ms = monitor.snapshot.spec, monitor.snapshot.counters.watermark_ms
    if window.view == "settled":
        end_ms = max(end_ms - spec.wait_ms, 0)
    window_ms = dict(spec.windows)[window.name]
    last = bucket_at(end_ms, window_ms)
    # The live view has all of its last bucket, with predictions that are ahead of the watermark.
    end_ms = start_of(last + 1, window_ms) if window.view == "live" else end_ms
    return Span(start_of(max(last - BUCKETS_PER_WINDOW, 0), window_ms), end_ms)


def _top_class(top: TopClassReport) -> Json:
    return _columns("class", top.classes) | {
        average: {metric: asdict(ratio) for metric, ratio in ratios.items()}
        for average, ratios in top.averages.items()
    }


def _columns(first: str, table: RatioTable) -> Json:
    return {
        first: table.rows,
        **{cell: counts.tolist() for cell, counts in table.cells().items()},
        **{metric: _plain(values) for metric, values in table.ratios.items()},
        **{f"{m}_{side}": _plain(limit) for m in PAIR for side, limit in table.interval(m).items()},
        "flagged": _plain(table.counts.flagged_share),
        **{f"{metric}_withheld": reasons.tolist() for metric, reasons in table.reasons.items()},
    }


def _plain(values: Floats) -> Any:
    """Nested lists, with None for NaN."""
    return np.where(np.isnan(values), np.array(None), values).tolist()
