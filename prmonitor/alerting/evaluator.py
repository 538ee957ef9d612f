"""All the alerts, advice and estimates of one monitor, from a group of rules for each bound."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import BoundCheck, checks_of
from prmonitor.alerting.diagnosis.causes import Constraints, point
from prmonitor.alerting.diagnosis.diagnoser import Diagnoser
from prmonitor.alerting.diagnosis.wording import model_alert
from prmonitor.alerting.episode import Episode
from prmonitor.alerting.estimates.estimator import Estimator, EstimatorState
from prmonitor.alerting.health.conditions import LAG_MS, HealthRules, HealthState
from prmonitor.alerting.plan import estimated_windows
from prmonitor.alerting.rules.evidence import EvidenceRule
from prmonitor.alerting.rules.gauges import GaugeRule
from prmonitor.alerting.rules.rule import Rule
from prmonitor.alerting.verdict import Advice, Alert, Verdict
from prmonitor.config.monitor import MonitorConfig
from prmonitor.model.batch import Problem
from prmonitor.model.counters import Counters
from prmonitor.model.spec import BUCKETS_PER_WINDOW

ADVICE_EVERY_MS = 10_000
"""Or every bucket, if that is shorter. Advice and estimates cost many times what alerts do."""
HELD_AFTER_MS = 5000
"""A watermark this far behind that has not moved is held, whether or not a cause is known."""


@dataclass
class RuleState:
    settings: str
    """What the episodes were evaluated under; "" if they have yet to be."""
    episodes: dict[str, Episode]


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
    ) -> None:
        """`evaluation_ms` is how often `evaluate` is called; `state` is from an earlier one."""
        self._config, self._evaluation_ms, self._reference = config, evaluation_ms, reference
        self._start(_STATE.validate_python(state or {}))

    def _start(self, saved: EvaluatorState) -> None:
        config = self._config
        self._health = HealthRules(config, saved.health)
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
        groups = itertools.groupby(self._rules, lambda r: (r.check.bound.name, r.check.target))
        self._groups = [RuleGroup(list(rules)) for _, rules in groups]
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
            self._start(EvaluatorState())  # What it remembers is of a time that has not come.
        changed = self._health.update(counts, counters, now_ms, problems)
        for group in self._groups:
            changed |= group.follow(counts)
        watermark_ms, behind_ms = counts.watermark_ms, now_ms - counts.watermark_ms
        is_late = bool(problems) or (behind_ms > HELD_AFTER_MS and self._watermark_ms is not None)
        if not is_late or self._watermark_ms not in (None, watermark_ms):
            at_ms, labelled = min(watermark_ms, now_ms), self._has_labels(counters)
            catching_up = max(behind_ms, self._behind_ms) > LAG_MS
            for group in self._groups:
                changed |= group.evaluate(counts, at_ms, labelled=labelled, catching_up=catching_up)
        self._watermark_ms, self._behind_ms = watermark_ms, behind_ms
        if changed or not self._verdict.alerts:
            alerts = [alert for group in self._groups for alert in group.alerts()]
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
        estimates = {key: estimator.state for key, estimator in self._estimators.items()}
        state = EvaluatorState(rules, self._health.state, estimates)
        return _STATE.dump_python(state, mode="json", exclude_defaults=True)

    def _rule(self, check: BoundCheck) -> Rule:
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
        if (advice, estimates) != (self._verdict.advice, self._verdict.estimates):
            self._verdict = replace(self._verdict, advice=advice, estimates=estimates)


def _estimator_key(window_ms: int, class_name: str) -> str:
    return f"{window_ms} {class_name}"


def _identity(check: BoundCheck) -> str:
    return json.dumps([check.bound.name, check.name, check.kind, check.class_name, check.bound.per])


def _settings(check: BoundCheck) -> str:
    """When any of these is edited, the kept counts are evaluated afresh."""
    bound = check.bound
    settings: list[object] = [check.setting, bound.threshold, bound.window.ms, bound.rule]
    settings += [check.beta] if check.metric == "f_score" else []
    if check.kind == "max_drop":
        settings.append(getattr(bound.baseline, "ms", bound.baseline))
    return json.dumps(settings)


class RuleGroup:
    """One bound for one class: its rules, their diagnosis, and its advice."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self._check = rules[0].check
        self._alerts: dict[tuple[Rule, str], Alert] = {}
        self._due_ms: float = 0
        """The earliest time at which any diagnosis is due."""

    def follow(self, counts: Counts) -> bool:
        """True if the set of series changed."""
        renamed = [rule.follow(counts) for rule in self.rules]
        if any(renamed):
            self._alerts = {
                (rule, value): self._alerts.get((rule, value)) or model_alert(rule.check, value, e)
                for rule in self.rules
                for value, e in rule.episodes.items()
            }
        return any(renamed)

    def evaluate(self, counts: Counts, at_ms: int, *, labelled: bool, catching_up: bool) -> bool:
        """True if any alert changed. Unless `labelled`, the rules that need labels stand still."""
        for rule in self.rules:
            if labelled or not rule.check.needs_labels:
                if catching_up or not rule.knows_history:
                    self._due_ms = 0
                for value in rule.evaluate(counts, at_ms, catching_up=catching_up):
                    self._share_start(rule, value)
                    self._due_ms = 0
        if at_ms < self._due_ms:
            return False
        changed, self._due_ms = False, math.inf
        for rule, value in self._alerts:
            episode = rule.episodes[value]
            if episode.refine_at_ms is not None and at_ms >= episode.refine_at_ms:
                changed |= self._refine(rule, value, counts, at_ms)
            if episode.refine_at_ms is not None:
                self._due_ms = min(self._due_ms, episode.refine_at_ms)
        return changed

    def alerts(self) -> list[Alert]:
        """`min` and `max_drop` on one metric are two rules, but one alert."""
        merged: dict[tuple[str, str], Alert] = {}
        for alert in sorted(self._alerts.values(), key=lambda a: (a.firing, a.resolved_at_ms or 0)):
            merged[alert.name, alert.segment_value] = alert
        return [merged[key] for key in sorted(merged)]

    def advice(self, counts: Counts) -> Advice:
        check, per = self._check, self._check.bound.per
        limits: dict[tuple[str, str], float] = {}
        for rule in self.rules:
            if rule.check.kind != "max_drop":
                limit = rule.check.setting
            elif not per and (found := rule.limit_of("")):
                limit = found.value
            else:
                continue
            key = (rule.check.metric, "upper" if rule.check.kind == "max" else "lower")
            limits[key] = max(limit, limits.get(key, limit))
        if per:
            return Advice(check.bound.name, limits=limits, target=check.class_name)
        episodes = [rule.episodes[""] for rule in self.rules]
        diagnoser = Diagnoser(check, counts)
        diagnoses = [e.diagnosis for e in episodes if e.firing and e.diagnosis]
        if diagnoses:
            room = next((d for d in diagnoses if d.feasible), diagnoses[0])
            feasible, suggestion, healthy = room.feasible, room.suggestion, room.healthy
        else:
            options = diagnoser.room(self._constraints(""))
            feasible, suggestion = options.feasible, options.suggestion
            healthy = diagnoser.healthy(max(episode.floor_ms for episode in episodes))
        baseline = point(check.bound.threshold, healthy) if healthy else None
        return Advice(check.bound.name, feasible, suggestion, baseline, limits, check.class_name)

    def _share_start(self, rule: Rule, value: str) -> None:
        """A second rule that joins a firing alert does not start it again."""
        episode = rule.episodes[value]
        for other in self.rules:
            sibling = other.episodes.get(value)
            same = other is not rule and other.check.name == rule.check.name
            if same and episode.firing and sibling and sibling.firing:
                episode.fired_at_ms = sibling.fired_at_ms

    def _refine(self, rule: Rule, value: str, counts: Counts, at_ms: int) -> bool:
        episode = rule.episodes[value]
        if episode.breach and rule.is_counted(value) and not episode.traffic_ended:
            diagnoser, constraints = Diagnoser(rule.check, counts, value), self._constraints(value)
            episode.diagnosis = diagnoser.diagnose(episode, episode.breach, constraints)
        episode.refine_at_ms = at_ms + self._pause_ms(episode, at_ms) if episode.firing else None
        before = self._alerts[rule, value]
        self._alerts[rule, value] = model_alert(rule.check, value, episode)
        return self._alerts[rule, value] != before

    def _pause_ms(self, episode: Episode, at_ms: int) -> int:
        """A diagnosis changes ever less as its data grows, and `per` may have many to make."""
        window_ms, age_ms = self._check.bound.window.ms, at_ms - (episode.fired_at_ms or at_ms)
        pause_ms = age_ms if self._check.bound.per else age_ms // 4
        return min(max(pause_ms, window_ms // BUCKETS_PER_WINDOW), 4 * window_ms)

    def _constraints(self, value: str) -> Constraints:
        return [
            (rule.check, limit.value)
            for rule in self.rules
            if rule.check.metric != "average_precision" and not rule.check.estimated
            if (limit := rule.limit_of(value))
        ]
