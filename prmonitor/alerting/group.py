"""One entry of `bounds` for one class: its rules, their diagnosis, and its advice."""

import math
from collections.abc import Sequence

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.causes import Box, point
from prmonitor.alerting.diagnosis import History
from prmonitor.alerting.episode import Episode
from prmonitor.alerting.rule import Rule
from prmonitor.alerting.verdict import Advice, Alert
from prmonitor.alerting.wording import model_alert
from prmonitor.model.spec import BUCKETS_PER_WINDOW


class RuleGroup:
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

    def judge(self, counts: Counts, at_ms: int, *, labelled: bool, catching_up: bool) -> bool:
        """True if any alert changed. Unless `labelled`, the rules that need labels stand still."""
        for rule in self.rules:
            if labelled or not rule.check.needs_labels:
                if catching_up or not rule.knows_history:
                    self._due_ms = 0
                for value in rule.judge(counts, at_ms, catching_up=catching_up):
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
        for alert in sorted(self._alerts.values(), key=_prominence):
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
            key = (rule.check.metric, rule.check.side)
            limits[key] = max(limit, limits.get(key, limit))
        if per:
            return Advice(check.bound.name, limits=limits, target=check.class_name)
        episodes = [rule.episodes[""] for rule in self.rules]
        history = History(check, counts)
        diagnoses = [e.diagnosis for e in episodes if e.firing and e.diagnosis]
        if diagnoses:
            room = next((d for d in diagnoses if d.feasible), diagnoses[0])
            feasible, suggestion, healthy = room.feasible, room.suggestion, room.healthy
        else:
            options = history.room(self._box(""))
            feasible, suggestion = options.feasible, options.suggestion
            healthy = history.healthy(max(episode.floor_ms for episode in episodes))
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
            history = History(rule.check, counts, value)
            episode.diagnosis = history.diagnose(episode, episode.breach, self._box(value))
        episode.refine_at_ms = at_ms + self._pause_ms(episode, at_ms) if episode.firing else None
        before = self._alerts[rule, value]
        self._alerts[rule, value] = model_alert(rule.check, value, episode)
        return self._alerts[rule, value] != before

    def _pause_ms(self, episode: Episode, at_ms: int) -> int:
        """A diagnosis changes ever less as its data grows, and `per` may have many to make."""
        window_ms, age_ms = self._check.bound.window.ms, at_ms - (episode.fired_at_ms or at_ms)
        return min(
            max(age_ms // (1 if self._check.bound.per else 4), window_ms // BUCKETS_PER_WINDOW),
            4 * window_ms,
        )

    def _box(self, value: str) -> Box:
        return [
            (rule.check, limit)
            for rule in self.rules
            if rule.check.metric != "average_precision" and not rule.check.estimated
            if (limit := rule.limit_of(value))
        ]


def _prominence(alert: Alert) -> tuple[bool, int]:
    return alert.firing, alert.resolved_at_ms or 0
