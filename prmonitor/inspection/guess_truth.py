"""Which field is the score and which the label: the two that agree best, helped by their names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prmonitor.config.values import Path, spelling
from prmonitor.inspection.candidates import (
    LABEL_WORDS,
    SCORE_WORDS,
    UNDECIDED,
    Candidates,
    label_fields,
    leaning,
    score_fields,
    shortlist,
)
from prmonitor.inspection.columns import Column
from prmonitor.inspection.guess_classes import class_scores
from prmonitor.inspection.guess_ids import Join
from prmonitor.inspection.ranking import agreement

# With fewer pairs, agreement says nothing and a field cannot be ruled out by it.
FEW_PAIRS = 30


@dataclass(frozen=True)
class Truth:
    merit: float
    score: Path
    auc: float | None
    label: Path | None = None
    """None if every label event is a positive."""
    positive: tuple[Any, ...] = ()
    negative: tuple[Any, ...] = ()
    ignore: tuple[Any, ...] = ()
    classes: tuple[Any, ...] = ()
    class_scores: tuple[Path, ...] = ()
    """Instead of `score`, when each class has a field of its own."""
    is_decision: bool = False


def best_truth(join: Join) -> Truth | None:
    """None if the predictions hold nothing like a score or a decision."""
    scores = [
        entry for entry in score_fields(join.predictions) if entry[0] not in join.prediction_id
    ]
    labels = [entry for entry in label_fields(join.labels) if entry[0] not in join.label_id]
    few_scores, few_labels = shortlist(join, scores, labels)
    found = [
        truth
        for path, prior in few_labels
        for truth in _with_label(join, join.labels[path], prior, few_scores)
    ]
    return max(found or _positives_only(join, scores), key=lambda t: t.merit, default=None)


def _with_label(join: Join, column: Column, prior: float, scores: Candidates) -> Iterator[Truth]:
    values = [text for text, _ in column.counts.most_common() if text not in UNDECIDED]
    ignore = tuple(column.written(text) for text in column.counts if text in UNDECIDED)
    is_named = column.is_named(LABEL_WORDS)
    if len(values) == 1:
        # Read the field all the same: a value that the sample lacks must not count as a positive.
        if leaning(values[0]) and is_named:
            positive = (column.written(values[0]),) * (leaning(values[0]) > 0)
            for truth in _positives_only(join, scores):
                yield replace(
                    truth,
                    merit=truth.merit / 2,
                    label=column.path,
                    positive=positive,
                    ignore=ignore,
                )
        return
    texts = np.array(join.matched[1][column.path].texts, object)
    candidates = [
        *_binary(join, column, values, texts, scores),
        *_classes(join, column, values, texts),
        *_decisions(join, column, values, texts),
    ]
    for strength, truth in candidates:
        if (
            strength > 0.05
            or is_named
            or (len(texts) < FEW_PAIRS and (prior > 0 or len(values) == 2))
        ):
            yield replace(truth, merit=truth.merit + strength + prior, ignore=ignore)


def _splits(values: list[str]) -> list[list[str]]:
    """The sets of values that could mean yes."""
    yes = [value for value in values if leaning(value) > 0]
    # With 0, 1 and 2, nothing says that 1 is the positive.
    if yes and (len(values) == 2 or not all(value.isdigit() for value in values)):
        return [yes] if len(yes) < len(values) else []
    return [[value] for value in reversed(values) if leaning(value) >= 0]


def _split(column: Column, values: list[str], yes: list[str], score: Path) -> Truth:
    positive = tuple(map(column.written, yes))
    negative = tuple(column.written(value) for value in values if value not in yes)
    # Of two mirrored readings, the one in which positives are rare is the usual.
    rarity = 1 - sum(column.counts[value] for value in yes) / column.counts.total()
    return Truth(rarity / 1000, score, None, column.path, positive, negative)


def _binary(
    join: Join, column: Column, values: list[str], texts: Any, scores: Candidates
) -> Iterator[tuple[float, Truth]]:
    for yes in _splits(values):
        is_yes = np.isin(texts, yes)
        is_no = np.isin(texts, values) & ~is_yes
        for path, prior in scores:
            numbers = join.matched[0][path].numbers
            strength, auc = agreement(numbers[is_yes], numbers[is_no])
            truth = _split(column, values, yes, path)
            yield strength, replace(truth, merit=truth.merit + prior, auc=auc)


def _classes(
    join: Join, column: Column, values: list[str], texts: Any
) -> Iterator[tuple[float, Truth]]:
    """A score for each of three or more label values."""
    if len(values) < 3:
        return
    paths = [path for path, _ in score_fields(join.predictions)]

    def fit(path: Path, value: str) -> float:
        numbers = join.matched[0][path].numbers
        return agreement(numbers[texts == value], numbers[texts != value])[0]

    for score, by_class in class_scores(paths, list(map(column.written, values)), fit):
        own = [
            fit(path, text) for name, path in by_class.items() if (text := spelling(name)) in values
        ]
        # It explains every label value, which one score against the rest does not.
        truth = Truth(1.0, score or paths[0], None, column.path, classes=tuple(by_class))
        yield (
            float(np.mean(own)),
            replace(truth, class_scores=() if score else tuple(by_class.values())),
        )


def _decisions(
    join: Join, column: Column, values: list[str], texts: Any
) -> Iterator[tuple[float, Truth]]:
    """A field of the predictions that speaks the labels' words. Any real score is better."""
    for own in join.predictions.glance.columns:
        is_same_field = join.predictions.rows is join.labels.rows and own.path == column.path
        if len(own.counts) < 2 or not set(own.counts) <= set(values) or is_same_field:
            continue
        said = np.array(join.matched[0][own.path].texts, object)
        yes = _splits(values)[0] if _splits(values) else values[-1:]
        flagged, is_yes = np.isin(said, yes).astype(np.float64), np.isin(texts, yes)
        strength, auc = agreement(flagged[is_yes], flagged[~is_yes])
        truth = replace(_split(column, values, yes, own.path), auc=auc, is_decision=True)
        if len(values) > 2:
            truth = replace(
                truth, positive=(), negative=(), classes=tuple(map(column.written, values))
            )
        # A copy of the label agrees perfectly, and is no decision.
        if auc != 1 or len(texts) < FEW_PAIRS:
            yield (
                strength,
                replace(truth, merit=0.1 * own.is_named(SCORE_WORDS + " decision predicted") - 0.2),
            )


def _positives_only(join: Join, scores: Candidates) -> Iterator[Truth]:
    for path, prior in scores:
        strength, auc = agreement(join.matched[0][path].numbers, join.unmatched[path].numbers)
        yield Truth(strength + prior, path, auc)
