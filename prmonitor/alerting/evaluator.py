"""All the alerts, advice and estimates of one monitor, from a group of rules for each bound."""

import itertools
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import BoundCheck, checks_of
from prmonitor.alerting.episode import Episode
from prmonitor.alerting.estimates.estimator import Estimator, EstimatorState
from prmonitor.alerting.group import RuleGroup
from prmonitor.alerting.health.conditions import LAG_MS, HealthRules, HealthState
from prmonitor.alerting.plan import estimated_windows
from prmonitor.alerting.rules.champion import ChampionRule, Rivalry
from prmonitor.alerting.rules.evidence import EvidenceRule
from prmonitor.alerting.rules.gauges import GaugeRule, TradeoffRule
from prmonitor.alerting.rules.record import Learned
from prmonitor.alerting.rules.rule import Rule
from prmonitor.alerting.verdict import Identity, Verdict
from prmonitor.config.monitor import MonitorConfig
from prmonitor.model.batch import Problem
from prmonitor.model.counters import Counters
from prmonitor.model.spec import BUCKETS_PER_WINDOW

ADVICE_EVERY_MS = 10_000
"""Or every bucket, if that is shorter. Advice and estimates cost many times what alerts do."""
REFRESH_EVERY_MS = 60_000
"""Likewise for the figures in an alert's text. Alertmanager is told that often."""
HELD_AFTER_MS = 5000
"""A watermark this far behind that has not moved is held, whether or not a cause is known."""


@dataclass
class RuleState:
    settings: str
    """What the episodes were evaluated under; "" if they have yet to be."""
    episodes: dict[str, Episode]
    learned: Learned = field(default_factory=Learned)


@dataclass
class EvaluatorState:
    rules: dict[str, RuleState] = field(default_factory=dict)
    health: HealthState = field(default_factory=HealthState)
    estimates: dict[str, EstimatorState] = field(default_factory=dict)


_STATE = TypeAdapter(EvaluatorState)


class Evaluator:
    def __init__(
        self,
        config: MonitorConfig,
        *,
        evaluation_ms: int,
        state: Any = None,
        reference: Counts | None = None,
        monitor: MonitorConfig | None = None,
    ) -> None:
        """`evaluation_ms` is how often `evaluate` is called; `state` is from an earlier one.

        `monitor` is the whole config, where this one has only some of its bounds.
        """
        self._is_critical = any(own.severity == "critical" for own in (monitor or config).bounds)
        self._config, self._evaluation_ms, self._reference = config, evaluation_ms, reference
        self._start(_STATE.validate_python(state or {}))

    def _start(self, saved: EvaluatorState) -> None:
        config = self._config
        self._health = HealthRules(config, saved.health, self._is_critical)
        self._estimators = {
            _estimator_key(window.ms, name): Estimator(config, window, target, self._reference)
            for window in estimated_windows(config)
            for target, name in enumerate(config.classes or [""])
        }
        for key, estimator in self._estimators.items():
            estimator.state = saved.estimates.get(key, estimator.state)
        self._rules = [self._rule(check) for check in checks_of(config)]
        for rule in self._rules:
            if stored := saved.rules.get(_identity(rule.check)):
                rule.episodes = stored.episodes
                rule.knows_history = stored.settings == _settings(rule.check)
                rule.learned = stored.learned if rule.knows_history else Learned()
        groups = itertools.groupby(self._rules, lambda r: (r.check.bound.name, r.check.target))
        self._groups = [RuleGroup(list(rules)) for _, rules in groups]
        shortest_ms = min(window.ms for window in config.windows)
        self._advice_every_ms = min(ADVICE_EVERY_MS, shortest_ms // BUCKETS_PER_WINDOW)
        self._advised_ms: int | None = None
        self._refresh_every_ms = min(REFRESH_EVERY_MS, shortest_ms // BUCKETS_PER_WINDOW)
        self._refreshed_ms: int | None = None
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
        rivalry: Rivalry | None = None,
    ) -> Verdict:
        """Return the same object as before if nothing has changed.

        Without `advise`, advice, estimates and the figures of firing alerts are left as they were.
        """
        if self._watermark_ms is not None and counts.watermark_ms < self._watermark_ms:
            self._start(EvaluatorState())  # What it remembers is of a time that has not come.
        for rule in self._rules:
            if isinstance(rule, ChampionRule):
                rule.rivalry = rivalry
        counts.reference = self._reference
        changed = self._health.update(counts, counters, now_ms, problems)
        for group in self._groups:
            changed |= group.follow(counts)
        watermark_ms, behind_ms = counts.watermark_ms, now_ms - counts.watermark_ms
        is_late = bool(problems) or (behind_ms > HELD_AFTER_MS and self._watermark_ms is not None)
        if not is_late or self._watermark_ms not in (None, watermark_ms):
            at_ms, labelled = min(watermark_ms, now_ms), self._has_labels(counters)
            feed = counters.feeds["predictions"]
            for rule in self._rules:
                rule.blind_spots = counters.feeds["labels"].blind_spots
            catching_up = max(behind_ms, self._behind_ms) > LAG_MS
            for group in self._groups:
                changed |= group.evaluate(
                    counts, feed, at_ms, labelled=labelled, catching_up=catching_up
                )
        self._watermark_ms, self._behind_ms = watermark_ms, behind_ms
        self._refreshed_ms = self._refreshed_ms or now_ms
        if advise and not is_late and abs(now_ms - self._refreshed_ms) >= self._refresh_every_ms:
            self._refreshed_ms = now_ms
            changed |= any([group.refresh(counts) for group in self._groups])  # noqa: C419
        if changed or not self._verdict.alerts:
            self._collect_alerts()
            self._advised_ms = None
        if advise:
            self._advise(counts, now_ms)
        return self._verdict

    def first_paged(self, pages: Collection[Identity]) -> None:
        """Receivers hear of these only now, so what was found until now is no update."""
        for group in self._groups:
            group.first_paged(pages)
        self._collect_alerts()

    def due_ms(self, counts: Counts, counters: Counters) -> float:
        """Until this time `evaluate` changes nothing more, unless events come or settle."""
        dues = (group.due_ms(counts) for group in self._groups)
        return min([self._health.due_ms(counts, counters), *dues])

    def state(self) -> Any:
        """Fit for JSON."""
        rules = {
            _identity(rule.check): RuleState(
                _settings(rule.check) if rule.knows_history else "",
                {value: e for value, e in rule.episodes.items() if e != Episode()},
                rule.learned,
            )
            for rule in self._rules
        }
        estimates = {key: estimator.state for key, estimator in self._estimators.items()}
        state = EvaluatorState(rules, self._health.state, estimates)
        return _STATE.dump_python(state, mode="json", exclude_defaults=True)

    def _collect_alerts(self) -> None:
        alerts = [alert for group in self._groups for alert in group.alerts()]
        self._verdict = replace(self._verdict, alerts=(*alerts, *self._health.alerts()))

    def _rule(self, check: BoundCheck) -> Rule:
        if check.is_against_champion:
            return ChampionRule(check, self._evaluation_ms)
        if check.bound.at:
            return TradeoffRule(check, self._evaluation_ms, self._reference, None)
        estimator = None
        if check.estimated:
            estimator = self._estimators[_estimator_key(check.bound.window.ms, check.class_name)]
        if estimator or check.bound.rule == "plain" or check.metric == "average_precision":
            return GaugeRule(check, self._evaluation_ms, self._reference, estimator)
        return EvidenceRule(check, self._evaluation_ms, self._reference)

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
        advice = tuple(group.advice(counts) for group in self._groups)
        estimates = tuple(e for each in self._estimators.values() for e in each.estimates(counts))
        warnings = tuple(dict.fromkeys(w for group in self._groups for w in group.warnings()))
        advised = replace(self._verdict, advice=advice, estimates=estimates, warnings=warnings)
        if advised != self._verdict:
            self._verdict = advised


def _estimator_key(window_ms: int, class_name: str) -> str:
    return f"{window_ms} {class_name}"


def _identity(check: BoundCheck) -> str:
    return json.dumps([check.bound.name, check.name, check.kind, check.class_name, check.bound.per])


def _settings(check: BoundCheck) -> str:
    """When any of these is edited, the kept counts are evaluated afresh."""
    bound = check.bound
    settings: list[object] = [check.setting, bound.threshold, bound.window.ms, bound.rule]
    settings += [check.beta] if check.metric == "f_score" else []
    settings += bound.at.goal if bound.at else ()
    if check.kind == "max_drop":
        settings.append(getattr(bound.baseline, "ms", bound.baseline))
    return json.dumps(settings)
