"""Rules for bounds: each by itself, and beside the rest of its monitor."""

from prmonitor.config.draft import Rule, Violation, either, is_set, says, unless_broken
from prmonitor.config.monitor import DECISION, GOALS, METRICS, At, Bound, Goal, Limit, MonitorConfig
from prmonitor.config.rules.common import Violations, exclusive, not_a_class
from prmonitor.model.text import first_few

_TRADED_FOR: dict[Goal, tuple[str, ...]] = {
    "precision": ("recall",),
    "recall": ("precision", "flagged"),
    "flagged": ("precision", "recall"),
    "top": ("precision", "recall"),
}


def _limit_is_set(limit: Limit) -> Violations:
    if limit.min is None and limit.max is None and limit.max_drop is None:
        yield says(that="expected min, max or max_drop")


def _limit_can_be_met(limit: Limit) -> Violations:
    if limit.min is not None and limit.max is not None and limit.min > limit.max:
        yield Violation(("min",), f"expected at most max, which is {limit.max:g}")


def _has_one_goal(at: At) -> Violations:
    if sum(is_set(at, goal) for goal in GOALS) != 1:
        yield says(that=f"expected one of {either(GOALS)}, such as {{precision: 0.9}}")


def _bounds_something(bound: Bound) -> Violations:
    if not is_set(bound, *METRICS, "f1"):
        yield says(that=f"expected a limit on {either(METRICS)}, such as recall: {{min: 0.8}}")


def _keys_fit_rule(bound: Bound) -> Violations:
    plain = bound.rule == "plain"
    for key in ("false_alerts",) if plain else ("view", "for", "min_labels"):
        if is_set(bound, key):
            yield says(key, that=f"applies only with rule: {'evidence' if plain else 'plain'}")


def _baseline_is_used(bound: Bound) -> Violations:
    limits = (*bound.limits.values(), bound.f1)
    if is_set(bound, "baseline") and all(x is None or x.max_drop is None for x in limits):
        yield says("baseline", that="applies only to a limit with max_drop")


def _estimate_is_used(bound: Bound) -> Violations:
    if bound.estimated and not is_set(bound, "precision", "recall", "f_score", "f1"):
        yield says("estimated", that="applies only to a limit on precision, recall or f_score")


def _at_fits_bound(bound: Bound) -> Violations:
    goals = [goal for goal in GOALS if bound.at and is_set(bound.at, goal)]
    if len(goals) != 1:
        return
    goal, traded = goals[0], _TRADED_FOR[goals[0]]
    for key in ("precision", "recall", "f_score", "f1", "average_precision", "flagged"):
        if (limit := getattr(bound, key)) is None:
            continue
        if key not in traded:
            yield says(key, that=f"cannot be bounded at a given {goal}; {either(traded)} can")
            continue
        allowed = ["max"] if key == "flagged" else ["min"]
        if key != "flagged" and goal != "top":
            allowed.append("max_drop")
        for kind in ("min", "max", "max_drop"):
            if kind not in allowed and is_set(limit, kind):
                yield says(
                    key, kind, that=f"does not apply at a given {goal}; use {either(allowed)}"
                )
    for key in ("per", "estimated"):
        if getattr(bound, key):
            yield says(key, that="needs a threshold, and does not go with at")


def _champion_fits_bound(bound: Bound) -> Violations:
    if bound.baseline != "champion":
        return
    for key in ("at", "per", "estimated", "average_precision"):
        if getattr(bound, key):
            yield says(key, that="does not go with baseline: champion; give it a bound of its own")
    if bound.rule == "plain":
        yield says("rule", that="baseline: champion needs the evidence rule")


def _decision_bounds_fit(monitor: MonitorConfig) -> Violations:
    for i, bound in enumerate(monitor.bounds):
        with unless_broken:
            if bound.threshold != DECISION:
                continue
            if monitor.predictions.decision is None:
                yield says("bounds", i, "threshold", that="needs predictions.decision")
            elif monitor.predictions.has_score and (bound.estimated or bound.average_precision):
                key = "estimated" if bound.estimated else "average_precision"
                yield says("bounds", i, key, that="applies to scores, not to threshold: decision")


def _bounds_fit_monitor(monitor: MonitorConfig) -> Violations:
    for i, bound in enumerate(monitor.bounds):
        with unless_broken:
            if bound.target is not None and bound.target not in monitor.classes:
                yield says("bounds", i, "class", that=not_a_class(bound.target, monitor.classes))
        with unless_broken:
            if bound.needs_threshold and len(choices := monitor.candidates(bound)) > 1:
                some = first_few([f"{x:g}" for x in choices], 10)
                message = f"required. The monitor has several ({some}), so say which one is bounded"
                yield says("bounds", i, "threshold", that=message)
        with unless_broken:
            if bound.baseline == "reference" and monitor.reference is None:
                yield says("bounds", i, "baseline", that="needs reference files on the monitor")


def _bounds_have_their_fields(monitor: MonitorConfig) -> Violations:
    for i, bound in enumerate(monitor.bounds):
        with unless_broken:
            if bound.baseline == "champion" and monitor.predictions.variant is None:
                message = "needs predictions.variant, the field that names each model"
                yield says("bounds", i, "baseline", that=message)
            if is_set(bound, "at") and not monitor.predictions.has_score:
                yield says(
                    "bounds", i, "at", that="needs predictions.score; a decision has no curve"
                )


def _bound_names_differ(monitor: MonitorConfig) -> Violations:
    names = set()
    for i, bound in enumerate(monitor.bounds):
        with unless_broken:
            if not bound.name and not is_set(bound, *METRICS, "f1"):
                continue
            name = bound.name or monitor.filled(bound).name
            if name in names and bound.name:
                yield Violation(("bounds", i, "name"), "expected a name that no other bound has")
            elif name in names:
                yield says("bounds", i, that=f"needs a name: an earlier bound is also {name}")
            names.add(name)


RULES: dict[type, list[Rule]] = {
    Limit: [_limit_is_set, _limit_can_be_met],
    At: [_has_one_goal],
    Bound: [
        _bounds_something,
        exclusive("f_score", "f1"),
        _keys_fit_rule,
        _baseline_is_used,
        _estimate_is_used,
        exclusive("threshold", "at"),
        _at_fits_bound,
        _champion_fits_bound,
    ],
    MonitorConfig: [
        _decision_bounds_fit,
        _bounds_fit_monitor,
        _bounds_have_their_fields,
        _bound_names_differ,
    ],
}
