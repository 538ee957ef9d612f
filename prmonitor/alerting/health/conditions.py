"""The conditions that health alerts fire on, and their text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from prmonitor.aggregate.confusion import BELOW, CASES
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.withheld import recall_is_biased
from prmonitor.alerting.checks import BoundCheck, checks_of
from prmonitor.alerting.health import labels, shares
from prmonitor.alerting.health.labels import Text
from prmonitor.alerting.health.shares import Periods
from prmonitor.alerting.plan import window_histogram
from prmonitor.alerting.verdict import Alert
from prmonitor.config.monitor import MonitorConfig
from prmonitor.model.batch import Problem
from prmonitor.model.counters import Counters
from prmonitor.model.events import NEGATIVE, POSITIVE, Stream
from prmonitor.model.text import duration, iso

BLINDING = ("PredictionsStopped", *labels.NAMES, "MonitorLagging")
"""While one of these fires a bound may be unable to, so they are as severe as a critical bound."""
NAMES = (*BLINDING, "EventsRejected", "RecallUnmeasurable", "DataLost", "MonitorSampling")

LAG_MS = 60_000
STALL_MS = 120_000
"""Longer than a broker's restart or a rebalance."""
LOSS_SHOWN_MS = 3_600_000
COVERAGE_CHECKS_PER_WINDOW = 6
_UNEVEN = "RecallUnmeasurable"
_LABELS_EXPECTED = 10
_TOO_OLD = "They are dated before every window, so check the producer's clock and the time field."


@dataclass
class HealthCondition:
    firing: bool = False
    fired_at_ms: int | None = None
    resolved_at_ms: int | None = None
    text: Text = ("", "")
    warns_until_ms: int | None = None
    """It is no more than a warning until then, whatever the bounds are."""


@dataclass
class HealthState:
    conditions: dict[str, HealthCondition] = field(default_factory=dict)
    first_prediction_ms: int | None = None
    rejected: dict[Stream, Periods] = field(default_factory=dict)
    uneven_checks: int = 0
    """Coverage checks in a row that disagree with the state of RecallUnmeasurable."""


class HealthRules:
    def __init__(self, config: MonitorConfig, state: HealthState, is_critical: bool) -> None:
        self.state = state
        self._config, self._is_critical = config, is_critical
        self._conditions = {
            name: state.conditions.setdefault(name, HealthCondition()) for name in NAMES
        }
        self._recall_checks = {
            (check.bound.name, check.target): check
            for check in checks_of(config)
            if check.needs_even_labels
        }
        shortest_ms = min(window.ms for window in config.windows)
        self._coverage_every_ms = max(shortest_ms // COVERAGE_CHECKS_PER_WINDOW, 1)
        self._coverage_turn: int | None = None
        self._behind: tuple[int, int, int] | None = None
        """Wall time, watermark and events read when progress was last evaluated."""
        self._now_ms, self._changed = 0, False

    def alerts(self) -> list[Alert]:
        critical = BLINDING if self._is_critical else ()
        return [
            Alert(
                name=name,
                severity="warning"
                if condition.warns_until_ms or name not in critical
                else "critical",
                firing=condition.firing,
                fired_at_ms=condition.fired_at_ms,
                resolved_at_ms=condition.resolved_at_ms,
                summary=condition.text[0],
                description=condition.text[1],
            )
            for name, condition in self._conditions.items()
        ]

    def update(
        self, counts: Counts, counters: Counters, now_ms: int, problems: Sequence[Problem]
    ) -> bool:
        """True if any alert or its text changed."""
        self._now_ms, self._changed = now_ms, False
        if self.state.first_prediction_ms is None:
            self.state.first_prediction_ms = counters.feeds["predictions"].last_ms
        self._set("PredictionsStopped", _stopped(counters))
        first_ms, missing = self.state.first_prediction_ms, self._conditions[labels.MISSING]
        texts = labels.label_alerts(self._config, counters, first_ms, missing.firing)
        weekend_ends_ms = labels.weekend_ends_ms(self._config, counters, first_ms)
        for name in labels.NAMES:
            self._set(name, texts.get(name), weekend_ends_ms)
        self._set("DataLost", _lost(counters))
        self._set("MonitorSampling", _sampling(counters))
        self._evaluate_lag(counters, problems)
        self._evaluate_rejections(counters)
        self._evaluate_coverage(counts, counters)
        return self._changed

    def due_ms(self, counts: Counts, counters: Counters) -> float:
        """When time alone may next change an alert, while the watermark keeps up."""
        state, now_ms = self.state, counters.watermark_ms
        periods = state.rejected.values()
        times = [own.start_ms + shares.PERIOD_MS for own in periods if own.start_ms is not None]
        times += [feed.stops_at_ms or 0 for feed in counters.feeds.values()]
        times += [own.warns_until_ms or 0 for own in self._conditions.values()]
        times.append((counters.last_loss_ms or 0) + LOSS_SHOWN_MS)
        settled = (window_histogram(c, "settled", None) for c in self._recall_checks.values())
        may_be_uneven = self._conditions[_UNEVEN].firing or counters.fates["unlabelled"]
        if may_be_uneven and any(counts.histograms[spec].stamps.any() for spec in settled):
            times.append((now_ms // self._coverage_every_ms + 1) * self._coverage_every_ms)
        return min((ms for ms in times if ms > now_ms), default=math.inf)

    def _set(self, name: str, text: Text | None, warns_until_ms: int | None = None) -> None:
        condition = self._conditions[name]
        if text is None:
            if condition.firing:
                condition.firing, condition.resolved_at_ms = False, self._now_ms
                self._changed = True
        elif not condition.firing or (text, warns_until_ms) != (
            condition.text,
            condition.warns_until_ms,
        ):
            condition.warns_until_ms = warns_until_ms
            if not condition.firing:
                condition.fired_at_ms, condition.resolved_at_ms = self._now_ms, None
            condition.firing, condition.text, self._changed = True, text, True

    def _evaluate_lag(self, counters: Counters, problems: Sequence[Problem]) -> None:
        now_ms, watermark_ms = self._now_ms, counters.watermark_ms
        if now_ms - watermark_ms <= LAG_MS:
            self._behind = None
            self._set("MonitorLagging", None)
            return
        read, lagging = sum(counters.events.values()), self._conditions["MonitorLagging"].firing
        self._behind = self._behind or (now_ms, watermark_ms, read)
        then_ms, watermark_then_ms, read_then = self._behind
        if now_ms - then_ms >= STALL_MS:
            self._behind, gained_ms = (now_ms, watermark_ms, read), watermark_ms - watermark_then_ms
            gaining = gained_ms > now_ms - then_ms
            # A back-fill writes a great many events at one time, and the watermark waits for all.
            busy = gained_ms < STALL_MS // 10 and read > read_then and not problems
            lagging = lagging or not (gaining or busy)
        if lagging:
            behind = duration((now_ms - watermark_ms) // LAG_MS * LAG_MS)
            causes = " ".join(map(_problem, problems))
            causes = causes or "Events are arriving faster than they are read."
            description = f"Its counts and alerts are as old as that. {causes}"
            self._set("MonitorLagging", (f"The monitor is {behind} behind", description))

    def _evaluate_rejections(self, counters: Counters) -> None:
        periods, closed = self.state.rejected, False
        for stream in ("predictions", "labels"):
            closed |= shares.rejected_share(periods.setdefault(stream, Periods()), counters, stream)
        if not closed:
            return
        bad = {stream: p for stream, p in periods.items() if p.is_bad}
        summary = " and ".join(f"{p.share:.0%} of {stream}" for stream, p in bad.items())
        reasons = "; ".join(f"{stream}: {p.reason}" for stream, p in bad.items())
        description = f"Most often, {reasons}. The log gives the topic, offset and cause."
        if any(own.reason == "too_old" for own in bad.values()):
            description = f"Most often, {reasons}. {_TOO_OLD}"
        self._set("EventsRejected", (f"{summary} are refused", description) if bad else None)

    def _evaluate_coverage(self, counts: Counts, counters: Counters) -> None:
        turn = counters.watermark_ms // self._coverage_every_ms
        condition = self._conditions[_UNEVEN]
        if not self._recall_checks:
            self._set(_UNEVEN, None)
        if turn == self._coverage_turn or not (condition.firing or counters.fates["unlabelled"]):
            return
        self._coverage_turn = turn
        found = {key: _is_uneven(check, counts) for key, check in self._recall_checks.items()}
        uneven = sorted({name for (name, _), is_uneven in found.items() if is_uneven})
        if all(is_uneven is None for is_uneven in found.values()):
            return
        state = self.state
        state.uneven_checks = state.uneven_checks + 1 if bool(uneven) != condition.firing else 0
        # The check sits at its own limit for a mild bias, so it takes a window to clear.
        if state.uneven_checks >= (COVERAGE_CHECKS_PER_WINDOW if condition.firing else 2):
            state.uneven_checks = 0
            text = (
                "Recall cannot be measured from these labels",
                "Labels reach flagged and unflagged cases at different rates, so recall is "
                f"biased and cannot fire or resolve these bounds: {', '.join(uneven)}.",
            )
            self._set(_UNEVEN, text if uneven else None)


def _is_uneven(check: BoundCheck, counts: Counts) -> bool | None:
    """None while the settled window is too thin to tell."""
    table = counts.select(window_histogram(check, "settled", None)).at(check.bound.threshold)[0]
    labelled = table.both(POSITIVE, NEGATIVE, moment=CASES)
    if labelled * table.of(BELOW, moment=CASES) <= _LABELS_EXPECTED * table.both(moment=CASES):
        return None
    return bool(recall_is_biased(table))


def _stopped(counters: Counters) -> Text | None:
    feed = counters.feeds["predictions"]
    if not feed.stopped or feed.last_ms is None:
        return None
    return (
        f"No predictions since {iso(feed.last_ms, 'seconds')}",
        f"The longest usual gap is {duration(feed.usual_gap_ms)}. Kafka is reachable and has "
        "been read to its end, so look at the producer. Rejected predictions, and those dated "
        "before every window, do not count. Nothing new is measured until they return.",
    )


def _lost(counters: Counters) -> Text | None:
    lost_ms = counters.last_loss_ms
    if lost_ms is None or counters.watermark_ms >= lost_ms + LOSS_SHOWN_MS:
        return None
    return (
        "Events in Kafka were deleted or damaged before they were read",
        f"Counts up to {iso(lost_ms, 'seconds')} are incomplete. Predictions whose labels "
        "may be among the lost are left unlabelled, never taken for negatives. The log says where.",
    )


def _sampling(counters: Counters) -> Text | None:
    if counters.sample_share >= 1:
        return None
    return (
        f"Memory is full: one id in {round(1 / counters.sample_share)} is kept",
        "Ratios stay unbiased, but counts are estimates and alerts take longer. "
        "Raise state.max_memory or shorten the wait.",
    )


def _problem(problem: Problem) -> str:
    where = f"{problem.topic}: " if problem.topic else ""
    return f"{where}{problem.detail.rstrip('.')} ({problem.kind})."
