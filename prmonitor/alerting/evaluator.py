"""All the alerts, advice and estimates of one monitor."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import Check, checks_of
from prmonitor.alerting.episode import Episode
from prmonitor.alerting.estimates import Estimator, Record
from prmonitor.alerting.evidence import EvidenceRule
from prmonitor.alerting.gauges import GaugeRule
from prmonitor.alerting.group import RuleGroup
from prmonitor.alerting.health import LAG_MS, Health, HealthState
from prmonitor.alerting.histograms import estimated_windows
from prmonitor.alerting.readings import read_window
from prmonitor.alerting.rule import Rule
from prmonitor.alerting.verdict import Verdict
from prmonitor.config.schema import MonitorConfig
from prmonitor.model.batch import Problem
from prmonitor.model.counters import Counters
from prmonitor.model.spec import BUCKETS_PER_WINDOW

ADVICE_EVERY_MS = 10_000
"""Or every bucket, if that is shorter. Advice and estimates cost many times what alerts do."""
HELD_AFTER_MS = 5000
"""A clock that is this far behind and has not moved is held, whether or not a cause is known."""


@dataclass
class RuleState:
    settings: str
    """What the episodes were judged by; "" if they have yet to be."""
    episodes: dict[str, Episode]


@dataclass
class State:
    rules: dict[str, RuleState] = field(default_factory=dict)
    health: HealthState = field(default_factory=HealthState)
    estimates: dict[str, Record] = field(default_factory=dict)


_STATE = TypeAdapter(State)


class Evaluator:
    def __init__(
        self,
        config: MonitorConfig,
        *,
        evaluation_ms: int,
        state: Any = None,
        reference: Counts | None = None,
    ) -> None:
        """`evaluation_ms` is how often `evaluate` is called; `state` is from an earlier judge."""
        self._config, self._evaluation_ms, self._reference = config, evaluation_ms, reference
        self._start(_STATE.validate_python(state or {}))

    def _start(self, saved: State) -> None:
        config, evaluation_ms, reference = self._config, self._evaluation_ms, self._reference
        self._health = Health(config, saved.health)
        self._estimators = {
            (key := _estimator_key(window.ms, name)): Estimator(
                config, window, target, reference, saved.estimates.get(key, Record())
            )
            for window in estimated_windows(config)
            for target, name in enumerate(config.classes or [""])
        }
        self._rules = [self._rule(check, evaluation_ms, reference) for check in checks_of(config)]
        for rule in self._rules:
            if kept := saved.rules.get(_identity(rule.check)):
                rule.episodes = kept.episodes
                rule.knows_history = kept.settings == _settings(rule.check)
        entries = itertools.groupby(self._rules, lambda r: (r.check.bound.name, r.check.target))
        self._entries = [RuleGroup(list(rules)) for _, rules in entries]
        shortest_ms = min(window.ms for window in config.windows)
        self._advice_every_ms = min(ADVICE_EVERY_MS, shortest_ms // BUCKETS_PER_WINDOW)
        self._advised_ms: int | None = None
        self._watermark_ms: int | None = None
        self._behind_ms = 0
        self._verdict = Verdict()

    def evaluate(
        self,
        counts: Counts,
        counters: Counters,
        *,
        now_ms: int,
        problems: Sequence[Problem] = (),
        advise: bool = True,
    ) -> Verdict:
        """Return the same object as before if nothing has changed.

        Without `advise`, advice and estimates are left as they were.
        """
        if self._watermark_ms is not None and counts.watermark_ms < self._watermark_ms:
            self._start(State())  # What it remembers is of a time that has not come.
        changed = self._health.update(counts, counters, now_ms, problems)
        for entry in self._entries:
            changed |= entry.follow(counts)
        watermark_ms, behind_ms = counts.watermark_ms, now_ms - counts.watermark_ms
        is_late = bool(problems) or (behind_ms > HELD_AFTER_MS and self._watermark_ms is not None)
        if not is_late or self._watermark_ms not in (None, watermark_ms):
            at_ms, labelled = min(watermark_ms, now_ms), self._has_labels(counters)
            catching_up = max(behind_ms, self._behind_ms) > LAG_MS
            for entry in self._entries:
                changed |= entry.judge(counts, at_ms, labelled=labelled, catching_up=catching_up)
        self._watermark_ms, self._behind_ms = watermark_ms, behind_ms
        if changed or not self._verdict.alerts:
            alerts = [alert for entry in self._entries for alert in entry.alerts()]
            self._verdict = replace(self._verdict, alerts=(*alerts, *self._health.alerts()))
            self._advised_ms = None
        if advise:
            self._advise(counts, now_ms)
        return self._verdict

    def state(self) -> Any:
        """Fit for JSON."""
        rules = {
            _identity(rule.check): RuleState(
                _settings(rule.check) if rule.knows_history else "",
                {value: e for value, e in rule.episodes.items() if e != Episode()},
            )
            for rule in self._rules
        }
        records = {key: estimator.record for key, estimator in self._estimators.items()}
        state = State(rules, self._health.state, records)
        return _STATE.dump_python(state, mode="json", exclude_defaults=True)

    def _rule(self, check: Check, evaluation_ms: int, reference: Counts | None) -> Rule:
        if check.estimated:
            estimator = self._estimators[_estimator_key(check.bound.window.ms, check.class_name)]
            return GaugeRule(check, evaluation_ms, reference, estimator.read)
        if check.bound.rule == "plain" or check.metric == "average_precision":
            return GaugeRule(check, evaluation_ms, reference, read_window)
        return EvidenceRule(check, evaluation_ms, reference)

    def _has_labels(self, counters: Counters) -> bool:
        if counters.matched_labels:
            return not counters.feeds["labels"].stopped
        if counters.fates["assumed_negative"]:
            # With no label feed, or one with the wrong ids, these must not fire once it is mended.
            for rule in self._rules:
                if rule.check.needs_labels:
                    rule.skip_to(counters.watermark_ms)
        return False

    def _advise(self, counts: Counts, now_ms: int) -> None:
        if self._advised_ms is not None and abs(now_ms - self._advised_ms) < self._advice_every_ms:
            return
        self._advised_ms = now_ms
        advice = tuple(entry.advice(counts) for entry in self._entries)
        estimates = tuple(e for each in self._estimators.values() for e in each.estimates(counts))
        if (advice, estimates) != (self._verdict.advice, self._verdict.estimates):
            self._verdict = replace(self._verdict, advice=advice, estimates=estimates)


def _estimator_key(window_ms: int, class_name: str) -> str:
    return f"{window_ms} {class_name}"


def _identity(check: Check) -> str:
    return json.dumps([check.bound.name, check.name, check.kind, check.class_name, check.bound.per])


def _settings(check: Check) -> str:
    """When any of these is edited, the kept counts are judged afresh."""
    bound = check.bound
    settings: list[object] = [check.setting, bound.threshold, bound.window.ms, bound.rule]
    settings += [check.beta] if check.metric == "f_score" else []
    if check.kind == "max_drop":
        settings.append(getattr(bound.baseline, "ms", bound.baseline))
    return json.dumps(settings)
