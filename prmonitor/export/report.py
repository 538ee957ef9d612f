"""Everything that is shown, at one instant: the daemon, its monitors, and their windows.

/metrics, the API, the page, the terminal and replay only render this, so all withhold the same
ratios. A report is made from snapshots, which is all that happens under the daemon's lock. Its
ratios are worked out as they are read, so a scrape pays nothing for the page's curves.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from prmonitor.aggregate.confusion import Confusion
from prmonitor.aggregate.counts import Snapshot, Timeline, WindowCounts
from prmonitor.aggregate.history.buckets import Span
from prmonitor.aggregate.history.past import Past
from prmonitor.aggregate.ranking import Ranking
from prmonitor.alerting.verdict import Advice, Alert, ChosenPoint, Verdict, segment_values
from prmonitor.config.monitor import Bound, MonitorConfig
from prmonitor.export.misreadings import misranked, misreadings
from prmonitor.export.routing import Routing
from prmonitor.export.windows import (
    PAIR,
    ProjectedReport,
    TopClassReport,
    WindowReport,
    top_class_report,
)
from prmonitor.model.batch import Problem, Rejection
from prmonitor.model.events import STREAMS
from prmonitor.model.spec import View
from prmonitor.model.text import iso
from prmonitor.model.variants import incumbent

SEVERITIES = {"critical": 0, "page": 0, "warning": 2, "info": 3, "none": 3}
"""The usual ones, worst first. Any other ranks just above a warning."""

Json = dict[str, Any]


@dataclass(frozen=True)
class BoundReport:
    """One entry of `bounds`, for one class."""

    bound: Bound
    target: str
    advice: Advice

    @property
    def configured(self) -> dict[tuple[str, str], float]:
        """The limits that hold from the start, by metric and side."""
        return {
            (metric, side): value
            for metric, limit in self.bound.limits.items()
            for side, value in (("lower", limit.min), ("upper", limit.max))
            if value is not None
        }

    @property
    def limits(self) -> dict[tuple[str, str], float]:
        """Those in force: `max_drop` joins once it has a baseline."""
        return self.configured | dict(self.advice.limits)

    @property
    def at(self) -> Json | None:
        """The goal of an `at` bound, and the threshold and ratios at which its window meets it."""
        if self.bound.at is None:
            return None
        chosen = self.advice.chosen or ChosenPoint(None, {})
        ratios = {metric: chosen.ratios.get(metric) for metric in (*PAIR, "flagged")}
        return {"goal": dict([self.bound.at.goal]), "threshold": chosen.threshold, **ratios}


@dataclass(frozen=True)
class MonitorReport:
    name: str
    config: MonitorConfig
    snapshot: Snapshot
    verdict: Verdict
    timelines: tuple[Timeline, ...] = ()
    """Filled only when the reader asks for history."""
    lag: Mapping[str, int] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    """The most recent few for each reason."""
    caught_up: bool = True
    has_counts: bool = True
    """False in a replica that has yet to get them. Its snapshot is blank, and is not shown."""
    past: Past | None = None
    past_episodes: Sequence[Alert] = ()
    """Both are filled only when the reader asks for them."""
    period: Span | None = None
    """What the tables cover, if they are not of the windows."""
    chosen: str | None = None
    """The variant whose windows and bounds it gives, if not the champion."""

    @cached_property
    def champion(self) -> str | None:
        spec, counters = self.snapshot.spec, self.snapshot.counters
        return self.config.champion or incumbent(counters.variants, spec.longest_ms)

    @cached_property
    def variants(self) -> Mapping[str, "MonitorReport"]:
        """A report on each that has predictions in any window."""
        names = dict.fromkeys(table.variant for table in self.snapshot.tables if table.variant)
        return {name: replace(self, chosen=name) for name in names}

    @cached_property
    def variant(self) -> str:
        """That of `windows`, `top_class` and `bounds`: if the champion has no counts, any other."""
        names = [table.variant for table in self.snapshot.tables]
        wanted = self.chosen or self.champion
        return wanted if wanted and wanted in names else names[0]

    @cached_property
    def _tables(self) -> Sequence[WindowCounts]:
        return [table for table in self.snapshot.tables if table.variant == self.variant]

    def windows(self) -> Iterator[WindowReport]:
        """One at a time, so that a reader never holds the ratios of all."""
        return map(self._window, self._tables)

    def projected(self, window: WindowReport) -> ProjectedReport | None:
        blind_spots = self.snapshot.counters.feeds["labels"].blind_spots
        return None if self.period else window.projected(blind_spots)

    @cached_property
    def top_class(self) -> Mapping[tuple[str, View], TopClassReport]:
        """By window and view. Empty without classes."""
        tops: dict[tuple[str, View], list[Confusion]] = {}
        misread: dict[tuple[str, View], str] = {}
        for table in self._tables:
            if table.top:
                tops.setdefault(key := (table.window, table.view), []).append(table.top)
                misread[key] = misread.get(key) or self._window(table).misread
        return {
            k: top_class_report(own, k[1], self.snapshot.spec, misread[k])
            for k, own in tops.items()
        }

    @cached_property
    def bounds(self) -> Sequence[BoundReport]:
        advice = {(a.bound, a.target): a for a in self.verdict.advice if a.variant == self.variant}
        return [
            BoundReport(bound, target, advice.get((bound.name, target), Advice(bound.name)))
            for bound in self.config.bounds
            for target in ((bound.target,) if bound.target else self.config.classes or ("",))
        ]

    @property
    def fired_alerts(self) -> Sequence[Alert]:
        """Those that fire or have fired."""
        return [a for a in self.verdict.alerts if a.firing or a.fired_at_ms is not None]

    @property
    def warnings(self) -> Sequence[str]:
        """Sentences about what is probably set up wrongly. They page nobody."""
        return [*self.misreadings, *self.ranking_warnings, *self.verdict.warnings]

    @cached_property
    def rankings(self) -> Mapping[str, Ranking]:
        """For each class, or for "", in the window that has the most labels."""
        found = [(window.target, own) for window in self.windows() if (own := window.ranking())]
        return dict(sorted(found, key=lambda pair: pair[1].positives + pair[1].negatives))

    @property
    def ranking_warnings(self) -> Sequence[str]:
        reports = [self, *(own for name, own in self.variants.items() if name != self.variant)]
        return [
            misranked(self.config, report.variant, target, found)
            for report in reports
            for target, found in sorted(report.rankings.items())
            if found.fault
        ]

    @property
    def misreadings(self) -> Sequence[str]:
        """Those of the warnings that say which setting the events call for."""
        reasons = {self._window(table).misread for table in self.snapshot.tables}
        return list(misreadings(self.config, self.snapshot.counters, self.rejections, reasons))

    @property
    def state(self) -> str:
        if any(alert.firing for alert in self.verdict.alerts):
            return "firing"
        if self.problems:
            return "blocked"
        if not self.caught_up:
            return "catching_up"
        counters = self.snapshot.counters
        if not counters.matched_labels:
            came = {
                stream
                for (stream, outcome, _), n in counters.events.items()
                if n and outcome in ("accepted", "rejected")
            }
            return "unmatched" if came == set(STREAMS) else "waiting"
        totals = (table.total for table in self.snapshot.tables)
        return "ok" if any((t.tp + t.fp + t.fn + t.tn).any() for t in totals) else "waiting"

    def headline(self) -> tuple[WindowReport, int]:
        """The window and row to look at first: the worst firing bound's, else the first bound's."""
        by_name = {(b.bound.name, b.target): b for b in self.bounds}
        firing = sorted((alert for alert in self.verdict.alerts if alert.firing), key=urgency)
        listed = [*(by_name.get((alert.bound, alert.target)) for alert in firing), *self.bounds]
        first = next(filter(None, listed), None)
        tables = [t for t in self._tables if first is None or t.target == first.target]
        in_window = [t for t in tables if first and t.window == first.bound.window.text]
        view = "settled" if self.snapshot.spec.missing_is_negative else "live"
        table = min(in_window or tables, key=lambda t: (not t.total.both().any(), t.view != view))
        if first and not first.bound.at and first.bound.threshold in table.thresholds:
            return self._window(table), table.thresholds.index(first.bound.threshold)
        return self._window(table), (len(table.thresholds) - 1) // 2

    @cached_property
    def _alerted(self) -> Collection[tuple[str, str]]:
        return segment_values(alert for alert in self.verdict.alerts if alert.firing)

    def unread(self, target: str) -> str:
        """The reason to withhold every ratio of a class, if its decisions were never understood."""
        return next(self._unread(table) for table in self._tables if table.target == target)

    def _unread(self, table: WindowCounts) -> str:
        is_unread = self.config.decision_borrows_other and table.highest_ever == 0
        return "decisions_unread" if is_unread else ""

    def _window(self, table: WindowCounts) -> WindowReport:
        where, spec = (table.window, table.view, table.target), self.snapshot.spec
        return WindowReport(*where, table, spec, self.timelines, self._unread(table), self._alerted)


@dataclass(frozen=True)
class Sends:
    """Requests to one Alertmanager."""

    total: int = 0
    failed: int = 0
    failure: str = ""
    """What went wrong with the latest, if anything did."""


@dataclass(frozen=True)
class Scope:
    """What a reader needs of a report. The rest is left out, because copying holds the lock."""

    monitor: str | None = None
    """Only this one."""
    is_brief: bool = False
    """Enough for headlines and warnings: see `Counts.tables`."""
    timelines: bool = False
    past: bool = False


@dataclass(frozen=True)
class Report:
    now_ms: int
    monitors: tuple[MonitorReport, ...]
    problems: tuple[Problem, ...] = ()
    """Of the daemon as a whole, such as a full disk."""
    reload_ok: bool = True
    reloaded_at_ms: int = 0
    checkpointed_at_ms: int | None = None
    sends: Mapping[str, Sends] = field(default_factory=dict)
    """By Alertmanager, as `Notifier.sends` gives them."""
    routing: Routing = field(default_factory=Routing)
    file_alerts: Mapping[str, Alert] = field(default_factory=dict)
    """One for each included config file, firing or not."""


def urgency(alert: Alert) -> tuple[int, bool, float]:
    """Lowest for the worst: by severity, the whole before a segment, then by how far off it is."""
    value, limit = (float(alert.details.get(key, 0)) for key in ("value", "limit"))
    return SEVERITIES.get(alert.severity, 1), bool(alert.segment), -abs(value - limit)


def alert_labels(alert: Alert) -> dict[str, str]:
    """With the monitor's name, an alert's identity in Prometheus, Alertmanager and JSON alike."""
    return {
        "alert": alert.name,
        "severity": alert.severity,
        "bound": alert.bound,
        "segment": alert.segment,
        "segment_value": alert.segment_value,
        "class": alert.target,
        **({"variant": alert.variant} if alert.variant else {}),
    }


def alert_json(alert: Alert) -> Json:
    """As the API gives it. `replay --json` gives a selection."""
    resolved_ms = None if alert.firing else alert.resolved_at_ms
    return {
        **alert_labels(alert),
        "firing": alert.firing,
        "fired_at": None if alert.fired_at_ms is None else iso(alert.fired_at_ms),
        "resolved_at": None if resolved_ms is None else iso(resolved_ms),
        "summary": alert.summary,
        "description": alert.description,
        "cause": alert.cause,
        "suggested_threshold": alert.suggested_threshold,
        "details": dict(alert.details),
    }
