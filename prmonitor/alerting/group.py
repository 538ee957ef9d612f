"""One bound for one class: its rules, the alerts that they make together, and its advice."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.tradeoff import point_at
from prmonitor.aggregate.withheld import withheld
from prmonitor.alerting.checks import BoundCheck, Outcomes
from prmonitor.alerting.diagnosis.causes import Constraints, point
from prmonitor.alerting.diagnosis.diagnoser import Diagnoser
from prmonitor.alerting.diagnosis.wording import broken_most_days, model_alert
from prmonitor.alerting.episode import Episode, Measurement
from prmonitor.alerting.plan import gauge_histogram
from prmonitor.alerting.rules.champion import ChampionRule
from prmonitor.alerting.rules.rule import NEW_FAULT, Rule
from prmonitor.alerting.verdict import Advice, Alert, ChosenPoint, Identity
from prmonitor.config.monitor import At
from prmonitor.model.counters import FeedState
from prmonitor.model.spec import BUCKETS_PER_WINDOW

MOST_UPDATES = 20


class RuleGroup:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = self._evaluated = rules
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

    def evaluate(
        self, counts: Counts, feed: FeedState, at_ms: int, *, labelled: bool, catching_up: bool
    ) -> bool:
        """True if any alert changed. Unless `labelled`, the rules that need labels stand still."""
        self._evaluated = [rule for rule in self.rules if labelled or not rule.check.needs_labels]
        for rule in self._evaluated:
            if catching_up or not rule.knows_history:
                self._due_ms = 0
            rule.filled_ms = self._filled_ms(feed, counts.watermark_ms)
            for value in rule.evaluate(counts, at_ms, catching_up=catching_up):
                self._share_page(rule, value)
                self._due_ms = 0
        if at_ms < self._due_ms or self._awaits_counts(counts):
            return False
        due = []
        for rule, value in self._alerts:
            refine_at_ms = rule.episodes[value].refine_at_ms
            if refine_at_ms is not None and at_ms >= refine_at_ms:
                self._diagnose(rule, value, counts, at_ms)
                due.append((rule, value))
        for rule, value in list(due):
            firing = self._firing_with(rule, value)
            self._tell_cause([own.episodes[value] for own in firing])
            due += [(own, value) for own in firing if (own, value) not in due]
        times = (rule.episodes[value].refine_at_ms for rule, value in self._alerts)
        self._due_ms = min((ms for ms in times if ms is not None), default=math.inf)
        return self._describe(due, counts)

    def refresh(self, counts: Counts) -> bool:
        """Bring the figures of the firing alerts up to date. True if any changed."""
        return self._describe([key for key, alert in self._alerts.items() if alert.firing], counts)

    def first_paged(self, pages: Collection[Identity]) -> None:
        for (rule, value), alert in self._alerts.items():
            if alert.firing and alert.identity in pages:
                episodes = [own.episodes[value] for own in self._firing_with(rule, value)]
                episodes[-1].updates, episodes[-1].told = (), None
                self._tell_cause(episodes)
                self._alerts[rule, value] = replace(alert, updates=())

    def due_ms(self, counts: Counts) -> float:
        diagnosis_ms = math.inf if self._awaits_counts(counts) else self._due_ms
        return min([diagnosis_ms, *(rule.due_ms(counts) for rule in self._evaluated)])

    def warnings(self) -> Iterator[str]:
        for rule in self.rules:
            days = rule.learned.days
            if broken := days.mostly_broken():
                worst = max(broken, key=broken.__getitem__)
                yield broken_most_days(rule.check, worst, broken[worst], len(days.seen))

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
        if check.bound.at:
            chosen = _chosen(check, check.bound.at, counts)
            return Advice(check.bound.name, limits=limits, target=check.class_name, chosen=chosen)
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

    def _awaits_counts(self, counts: Counts) -> bool:
        """An alert that outlasts all kept buckets is not diagnosed again until there are some."""
        return 0 < self._due_ms < math.inf and counts.is_untouched

    def _filled_ms(self, feed: FeedState, watermark_ms: int) -> int | None:
        """Where all predictions are about equally late, those that have come are a fair sample."""
        window_ms = self._check.bound.window.ms
        if 10 * (feed.latest_ms - feed.earliest_ms) <= window_ms // BUCKETS_PER_WINDOW:
            return None
        return watermark_ms - min(feed.latest_ms, window_ms)

    def _firing_with(self, rule: Rule, value: str) -> list[Rule]:
        """The rules that make this one's alert fire. It shows the episode of the last."""
        same = (own for own in self.rules if own.check.name == rule.check.name)
        return [own for own in same if value in own.episodes and own.episodes[value].firing]

    def _share_page(self, rule: Rule, value: str) -> None:
        """A second rule that joins a firing alert does not start it again."""
        episode = rule.episodes[value]
        for other in self._firing_with(rule, value):
            if other is rule or not episode.firing:
                continue
            if episode.updates:
                other.share_page(value, episode)
            else:
                episode.take_page_of(other.episodes[value])

    def _tell_cause(self, episodes: Sequence[Episode]) -> None:
        """Of one alert. A cause is an update unless it is the one that the receiver last heard."""
        if not episodes:
            return
        shown = episodes[-1]
        cause = shown.diagnosis.cause if shown.diagnosis else "unclear"
        if shown.told and cause not in (shown.told, "unclear"):
            # An update that an earlier fault has used would reach nobody.
            faults = [update for update in shown.updates if update.startswith(NEW_FAULT)]
            news = " for the ".join([f"cause is {cause}", *faults[-1:]])
            shown.updates, shown.told = (*dict.fromkeys([*shown.updates, news]),), cause
        shown.updates, shown.told = shown.updates[-MOST_UPDATES:], shown.told or cause
        for episode in episodes:
            episode.take_page_of(shown)

    def _diagnose(self, rule: Rule, value: str, counts: Counts, at_ms: int) -> None:
        episode = rule.episodes[value]
        is_kept = rule.code_of(value) is not None and not episode.traffic_ended
        if (breach := episode.breach) and is_kept:
            diagnoser = Diagnoser(rule.check, counts, value)
            if isinstance(rule, ChampionRule):
                found = diagnoser.beside(partial(rule.champions_table, counts), episode, breach)
            elif rule.check.bound.at:
                found = diagnoser.on_the_curve(rule.check.bound.at, episode, breach)
            else:
                found = diagnoser.diagnose(episode, breach, self._constraints(value))
            episode.diagnosis = found
            if not episode.firing and found.cause in ("threshold", "model"):
                episode.healthy_since_ms = episode.floor_ms
        episode.refine_at_ms = at_ms + self._pause_ms(episode, at_ms) if episode.firing else None

    def _describe(self, series: Sequence[tuple[Rule, str]], counts: Counts) -> bool:
        """Measure these, and word their alerts. True if any changed."""
        windows = {rule: rule.shown_window(counts) for rule in {rule for rule, _ in series}}
        before = [self._alerts[key] for key in series]
        for rule, value in series:
            check, episode = rule.check, rule.episodes[value]
            episode.window = _window(rule, value, windows[rule], counts.watermark_ms)
            has_ratio = not (check.reads_curve or check.estimated)
            if isinstance(rule, ChampionRule):
                rule.measure(counts)
            elif episode.breach and has_ratio and rule.code_of(value) is not None:
                Diagnoser(check, counts, value).measure(episode, episode.breach)
            self._alerts[rule, value] = model_alert(check, value, episode)
        return before != [self._alerts[key] for key in series]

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


def _chosen(check: BoundCheck, at: At, counts: Counts) -> ChosenPoint | None:
    """None where the ratio that is bounded is withheld."""
    found = point_at(counts.select(gauge_histogram(check)).curves()[0], *at.goal)
    if not check.trusted(check.outcomes(found.table), check.view).total > 0:
        return None
    reasons = withheld(found.table, check.view, check.missing_is_negative)
    ratios = {
        m: float(getattr(found.table, m)) for m in ("precision", "recall") if reasons[m] == ""
    }
    return ChosenPoint(found.threshold, ratios | {"flagged": float(found.table.flagged_share)})


def _window(rule: Rule, value: str, outcomes: Outcomes | None, end_ms: int) -> Measurement | None:
    if outcomes is None or (code := rule.code_of(value)) is None or not outcomes.total[code] > 0:
        return None
    cases = round(rule.check.cases_in(outcomes.table[code]))
    return Measurement(float(outcomes.rate[code]), float(outcomes.total[code]), cases, end_ms)
