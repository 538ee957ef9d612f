"""A report as plain data: what the API serves and what the page draws."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

from prmonitor.aggregate.withheld import EXPLANATIONS
from prmonitor.alerting.verdict import Alert
from prmonitor.errors import Failure, InputError
from prmonitor.export import examples, periods
from prmonitor.export.report import (
    BoundReport,
    Json,
    MonitorReport,
    Report,
    Scope,
    alert_json,
    urgency,
)
from prmonitor.export.web import tables
from prmonitor.export.web.query import PERIOD, SEGMENT, TABLE_FILTERS, Query, has_period, period_of
from prmonitor.export.windows import WindowReport, threshold_json
from prmonitor.model.counters import FATES, OUTCOMES, Counters
from prmonitor.model.events import STREAMS
from prmonitor.model.text import iso

_WORST_FIRST = ("firing", "blocked", "unmatched", "catching_up", "waiting", "ok")


class NotFound(InputError):
    """No monitor has the name that was asked for."""


def document(report: Report, query: Query) -> Json:
    """Every monitor, with those of its tables that match the query."""
    monitors = [_with_tables(own, query, report.now_ms) for own in _counted(report)]
    return _daemon(report) | {"monitors": monitors}


def _with_tables(monitor: MonitorReport, query: Query, now_ms: int) -> Json:
    fields: Json = _monitor(monitor) | {"tables": [], "comparisons": []}
    for entry, alert in zip(fields["alerts"], monitor.fired_alerts, strict=True):
        entry["examples"] = examples.of_alert(monitor, alert)
    for entry in fields["variants"].values():
        entry["tables"] = []
    if query.get("monitor", monitor.name) != monitor.name:
        return fields
    asked = tables.asked_for(monitor, query, now_ms)
    fields["tables"] = list(tables.tables(asked, query))
    fields["comparisons"] = list(tables.compared(asked, query))
    for name, entry in fields["variants"].items():
        if name == query.get("variant", asked.variant):
            entry["tables"] = fields["tables"]
        elif "variant" not in query:
            entry["tables"] = list(tables.tables(asked, {**query, "variant": name}))
    return fields


def worst_first(monitors: Sequence[MonitorReport]) -> list[MonitorReport]:
    def rank(monitor: MonitorReport) -> tuple[object, ...]:
        severities = [urgency(alert)[0] for alert in monitor.verdict.alerts if alert.firing]
        return _WORST_FIRST.index(monitor.state), min(severities, default=0), not monitor.warnings

    return sorted(monitors, key=rank)


def _overview(report: Report, _: Query) -> Json:
    return _daemon(report) | {"monitors": [*map(_card, worst_first(_counted(report)))]}


def _one_monitor(report: Report, query: Query) -> Json:
    return _monitor(_named(report, query))


def _tables(report: Report, query: Query) -> Json:
    monitor = tables.asked_for(_named(report, query), query, report.now_ms)
    return {"tables": list(tables.tables(monitor, query))}


def _comparisons(report: Report, query: Query) -> Json:
    monitor = tables.asked_for(_named(report, query), query, report.now_ms)
    return {"comparisons": list(tables.compared(monitor, query))}


def _history(report: Report, query: Query) -> Json:
    monitor, period = _named(report, query), period_of(query, report.now_ms)
    spec, (field, value) = monitor.snapshot.spec, (query.get(k, "") for k in SEGMENT)
    if (target := query.get("class", "")) not in (spec.classes or ("",)):
        raise InputError(f"class must be one of: {', '.join(spec.classes) or 'none'}.")
    if field and field not in spec.segments:
        raise InputError(f"segment must be one of: {', '.join(spec.segments) or 'none'}.")
    monitor = replace(monitor, chosen=query.get("variant"))
    return tables.timeline(periods.timeline(monitor, period, target, field, value))


class Endpoint(NamedTuple):
    parameters: tuple[str, ...]
    scope: Callable[[Query], Scope]
    answer: Callable[[Report, Query], Json]


def _for_tables(query: Query, monitor: str | None = None) -> Scope:
    return Scope(monitor, is_brief=has_period(query), timelines=not has_period(query), past=True)


def _for_tables_of_one(query: Query) -> Scope:
    return _for_tables(query, query.get("monitor", ""))


def _for_one(query: Query) -> Scope:
    return Scope(query.get("monitor", ""), is_brief=True, past=True)


ENDPOINTS = {
    "monitors": Endpoint(TABLE_FILTERS + PERIOD, _for_tables, document),
    "overview": Endpoint((), lambda _: Scope(is_brief=True), _overview),
    "monitor": Endpoint(("monitor",), _for_one, _one_monitor),
    "tables": Endpoint(TABLE_FILTERS + PERIOD + SEGMENT, _for_tables_of_one, _tables),
    "comparisons": Endpoint(TABLE_FILTERS + PERIOD, _for_tables_of_one, _comparisons),
    "history": Endpoint(("monitor", "class", "variant", *SEGMENT, *PERIOD), _for_one, _history),
}
"""By their names under /api/v1/."""


def _counted(report: Report) -> Sequence[MonitorReport]:
    monitors = [monitor for monitor in report.monitors if monitor.has_counts]
    if report.monitors and not monitors:
        problems = (*report.problems, *(p for own in report.monitors for p in own.problems))
        details = dict.fromkeys(problem.detail for problem in problems)
        raise Failure(" ".join(["This replica has no counts yet.", *details]))
    return monitors


def _named(report: Report, query: Query) -> MonitorReport:
    name = query.get("monitor", "")
    if not (own := tuple(monitor for monitor in report.monitors if monitor.name == name)):
        raise NotFound(f"No monitor is named {name!r}.")
    return _counted(Report(report.now_ms, own, report.problems))[0]


def _daemon(report: Report) -> Json:
    return {
        "now": iso(report.now_ms),
        "problems": [asdict(problem) for problem in report.problems],
        "reload_ok": report.reload_ok,
        "alertmanagers": {url: asdict(sends) for url, sends in report.sends.items()},
        "reasons": EXPLANATIONS,
    }


def _card(monitor: MonitorReport) -> Json:
    firing = sorted((alert for alert in monitor.verdict.alerts if alert.firing), key=urgency)
    return {
        "name": monitor.name,
        "state": monitor.state,
        "firing": len(firing),
        "severity": firing[0].severity if firing else None,
        "has_bounds": bool(monitor.config.bounds),
        "headline": _headline(*monitor.headline()),
        "warnings": list(monitor.warnings),
    }


def _monitor(monitor: MonitorReport) -> Json:
    spec, counters, labels = monitor.snapshot.spec, monitor.snapshot.counters, monitor.config.labels
    span = monitor.past and monitor.past.span
    return _card(monitor) | {
        "clock": iso(counters.watermark_ms),
        "settled_until": iso(counters.watermark_ms - spec.wait_ms),
        "history_from": iso(span.start_ms) if span else None,
        "topics": {
            "predictions": [topic] if (topic := monitor.config.predictions.topic) else [],
            "labels": list(dict.fromkeys(s.topic for s in labels.sources if s.topic)),
        },
        "wait": labels.wait.text,
        "missing": labels.missing,
        "lower_is_positive": spec.lower_is_positive,
        "windows": [name for name, _ in spec.windows],
        "classes": list(spec.classes),
        "segments": list(spec.segments),
        "bounds": [_bound(bound) for bound in monitor.bounds],
        "champion": monitor.champion,
        "variants": {name: _variant(own) for name, own in monitor.variants.items()},
        "alerts": [_episode(alert) for alert in monitor.fired_alerts],
        "episodes": [_episode(alert) for alert in periods.episodes(monitor)],
        "estimates": [
            {"class" if key == "target" else key: value for key, value in asdict(estimate).items()}
            for estimate in monitor.verdict.estimates
        ],
        "problems": [asdict(problem) for problem in monitor.problems],
        "lag": dict(monitor.lag),
        "rejections": [asdict(rejection) for rejection in monitor.rejections],
        **_counters(counters),
    }


def _variant(monitor: MonitorReport) -> Json:
    traffic = monitor.snapshot.counters.variants.get(monitor.variant)
    return {
        "first_seen": traffic and iso(traffic.first_ms),
        "last_seen": traffic and iso(traffic.last_ms),
        "headline": _headline(*monitor.headline()),
        "bounds": [_bound(bound) for bound in monitor.bounds],
    }


def _headline(window: WindowReport, row: int) -> Json:
    ratios = {metric: ratio.value for metric, ratio in window.total.pair(row).items()}
    return {**tables.identity(window), "threshold": window.total.rows[row], **ratios}


def _episode(alert: Alert) -> Json:
    ends = zip(PERIOD, periods.period_of(alert), strict=True)
    period = {name: None if ms is None else iso(ms) for name, ms in ends}
    return {"id": alert.episode_id, **alert_json(alert), **period}


def _bound(entry: BoundReport) -> Json:
    bound, advice = entry.bound, entry.advice
    limits: dict[str, dict[str, float]] = {}
    for (metric, side), value in entry.limits.items():
        limits.setdefault(metric, {})[side] = value
    return {
        "name": bound.name,
        "class": entry.target,
        "threshold": None if bound.at else threshold_json(bound.threshold),
        "at": entry.at,
        "window": bound.window.text,
        "severity": bound.severity,
        "per": bound.per,
        "limits": limits,
        "beta": bound.f_score and bound.f_score.beta,
        "feasible": advice.feasible,
        "suggestion": advice.suggestion and asdict(advice.suggestion),
        "baseline": advice.baseline and asdict(advice.baseline),
    }


def _counters(counters: Counters) -> Json:
    events = {stream: dict.fromkeys((*OUTCOMES, "rejected"), 0) for stream in STREAMS}
    rejected: Json = {stream: {} for stream in STREAMS}
    for (stream, outcome, reason), count in counters.events.items():
        events[stream][outcome] += count
        if reason and count:
            rejected[stream][reason] = count
    last_ms = {stream: feed.last_ms for stream, feed in counters.feeds.items()}
    return {
        "events": events,
        "rejected": rejected,
        "fates": {fate: counters.fates.get(fate, 0) for fate in FATES},
        "matched_labels": counters.matched_labels,
        "orphan_labels": counters.orphan_labels,
        "last_event": {stream: None if ms is None else iso(ms) for stream, ms in last_ms.items()},
        "sample_share": counters.sample_share,
    }
