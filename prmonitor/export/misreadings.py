"""Warnings about events that call for a setting which the config lacks."""

from collections.abc import Collection, Iterator, Sequence

from prmonitor.aggregate.ranking import Ranking
from prmonitor.aggregate.withheld import EXPLANATIONS
from prmonitor.config.monitor import MonitorConfig
from prmonitor.model.batch import TAGS_OR_CORRECTIONS, Rejection, conflict_advice
from prmonitor.model.counters import Counters
from prmonitor.model.events import OTHER_SEGMENT
from prmonitor.model.text import first_few

MANY_CORRECTIONS = 0.05
"""Of the cases that have a label. Reviewers seldom change their minds so often."""
DECISION_VALUES = "List the decision's own values, as `decision: {field: ..., positive: [...]}`"


def misreadings(
    config: MonitorConfig,
    counters: Counters,
    examples: Sequence[Rejection],
    withheld: Collection[str],
) -> Iterator[str]:
    """`withheld` are the reasons why any of the monitor's ratios are."""
    if "conflicts" in withheld:
        advice = conflict_advice(examples, bool(config.predictions.variant), counters.variants)
        yield f"{EXPLANATIONS['conflicts']} {advice}."
    corrections = counters.events["labels", "correction", ""]
    has_many = config.classes and corrections > MANY_CORRECTIONS * max(counters.matched_labels, 100)
    if "several_labels" in withheld or (has_many and config.multilabel is None):
        yield f"{TAGS_OR_CORRECTIONS}."
    if "decisions_unread" in withheld:
        yield f"{EXPLANATIONS['decisions_unread']} {DECISION_VALUES}."
    if OTHER_SEGMENT in counters.variants:
        yield (
            f"There are more variants than `max_variants` ({config.max_variants}), so some are "
            f"counted together as {OTHER_SEGMENT}."
        )
    if config.champion and counters.variants and config.champion not in counters.variants:
        known = first_few(sorted(counters.variants), 8)
        yield f"The champion, {config.champion}, has no predictions. The variants are {known}."


def misranked(config: MonitorConfig, variant: str, target: str, found: Ranking) -> str:
    predictions = config.predictions
    is_decision = not predictions.has_score
    subject = "The decision" if is_decision else "The score"
    if variant:
        subject += f" of {variant}"
    if target:
        subject += f" for {target}"
    cases = f"{found.positives:,} positives and {found.negatives:,} negatives"
    if is_decision:
        advice = "Check which of its values are positive"
    elif target:
        advice = "Check the names and the order of `classes`"
    elif found.fault == "chance":
        advice = (
            "Check that the ids match the right cases, and that `score` is neither a position in a"
            " sorted list nor the confidence in a predicted class, which needs `confidence_of`"
        )
    else:
        change = "remove" if predictions.lower_is_positive else "set"
        advice = f"Read the other class's score, or {change} `lower_is_positive: true`"
    verdict = "backwards" if found.fault == "backwards" else "no better than chance"
    return f"{subject} ranks {verdict} (ROC AUC {found.auc:.2f} on {cases}). {advice}."
