"""Which field is the score and which the label: the two that agree best, helped by their names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prmonitor.config.values import DEFAULT_NEGATIVE, DEFAULT_POSITIVE, Path, spelling
from prmonitor.core.events import Floats
from prmonitor.inspection.columns import MAX_LIST_ITEMS, Column, Table
from prmonitor.inspection.guess_ids import ID_WORDS, Join
from prmonitor.inspection.ranking import separation

SCORE_WORDS = (
    "score scores prob proba probas probs probability probabilities p confidence conf risk logit"
    " likelihood propensity pred prediction predictions output outputs ndarray yhat"
)
LABEL_WORDS = "label labels truth actual outcome target verdict class y"
INPUT_WORDS = "feature features input inputs instances before"
# In spelling's form. Anything like not_fraud is negative too.
_YES = {*map(spelling, DEFAULT_POSITIVE), "y", "pos", "positive", "fraud", "fraudulent", "spam"}
_NO = {*map(spelling, DEFAULT_NEGATIVE), "n", "neg", "negative", "legit", "legitimate", "ham", "ok"}
_UNDECIDED = {"pending", "unknown", "unsure", "undecided", "unclear", "inconclusive", "skipped"}
# With fewer pairs, agreement says nothing and a field cannot be ruled out by it.
FEW_PAIRS = 30
MAX_FIELDS = 40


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
    is_decision: bool = False


def score_fields(table: Table) -> list[tuple[Path, float]]:
    """With how much each looks like a score, best first."""
    found = []
    for column in table.glance.columns:
        numbers = column.numbers[np.isfinite(column.numbers)]
        if not column.is_mostly(column.numbers) or column.is_mostly(column.times):
            continue
        is_whole = bool((numbers == numbers.round()).all())
        if is_whole and (len(column.counts) <= 2 or column.is_named(ID_WORDS)):
            continue
        is_share = numbers.min() >= 0 and numbers.max() <= 1
        prior = 0.3 * column.is_named(SCORE_WORDS) + 0.2 * is_share
        prior -= 0.3 * column.is_named(INPUT_WORDS) + (len(column.counts) == 1 < len(numbers))
        found.append((column.path, float(prior)))
    return sorted(found, key=lambda entry: -entry[1])[:MAX_FIELDS]


def label_fields(table: Table) -> list[tuple[Column, float]]:
    """With how much each looks like a label, best first."""
    found = []
    for column in table.glance.columns:
        values = set(column.counts) - _UNDECIDED
        is_varied = len(column.counts) > max(2, column.counts.total() / 2)
        if 0 < len(values) <= MAX_LIST_ITEMS and not is_varied:
            is_known = all(_leaning(value) for value in values)
            prior = 0.3 * column.is_named(LABEL_WORDS) + 0.2 * is_known
            found.append((column, prior - 0.3 * column.is_named(INPUT_WORDS + " " + SCORE_WORDS)))
    found.sort(key=lambda entry: -entry[1])
    return [(table[column.path], prior) for column, prior in found[:MAX_FIELDS]]


def _leaning(text: str) -> int:
    return 1 if text in _YES else -(text in _NO or bool(re.match(r"no[tn]?[-_ ]", text)))


def best_truth(join: Join) -> Truth | None:
    """None if the predictions hold nothing like a score or a decision."""
    scores = [
        entry for entry in score_fields(join.predictions) if entry[0] not in join.prediction_id
    ]
    found = [
        truth
        for column, prior in label_fields(join.labels)
        if column.path not in join.label_id
        for truth in _with_label(join, column, prior, scores)
    ]
    return max(found or _positives_only(join, scores), key=lambda t: t.merit, default=None)


def _agreement(positives: Floats, negatives: Floats) -> tuple[float, float | None]:
    """From 0 for none beyond chance to 1, and the ROC AUC. An inverted score counts for less."""
    positives, negatives = (x[np.isfinite(x)] for x in (positives, negatives))
    if not len(positives) or not len(negatives):
        return 0, None
    found = separation(positives, negatives)
    lead = found.auc - 0.5
    # The small signed part settles the direction even when there are only a few pairs.
    return 2 * max(abs(lead) - 3 * found.error, 0) * (
        1 if lead > 0 else 0.8
    ) + lead / 100, found.auc


def _with_label(
    join: Join, column: Column, prior: float, scores: list[tuple[Path, float]]
) -> Iterator[Truth]:
    values = [text for text, _ in column.counts.most_common() if text not in _UNDECIDED]
    ignore = tuple(column.written(text) for text in column.counts if text in _UNDECIDED)
    is_named = column.is_named(LABEL_WORDS)
    if len(values) == 1:
        if is_named and _leaning(values[0]):
            found = _positives_only(join, scores)
            yield from (replace(truth, merit=truth.merit / 2, label=column.path) for truth in found)
        return
    texts = np.array(join.matched[1][column.path].texts, object)
    candidates = [
        *_binary(join, column, values, texts, scores),
        *_classes(join, column, values, texts, scores),
        *_decisions(join, column, values, texts),
    ]
    for agreement, truth in candidates:
        if (
            agreement > 0.05
            or is_named
            or (len(texts) < FEW_PAIRS and (prior > 0 or len(values) == 2))
        ):
            yield replace(truth, merit=truth.merit + agreement + prior, ignore=ignore)


def _splits(values: list[str]) -> list[list[str]]:
    """The sets of values that could mean yes."""
    yes = [value for value in values if _leaning(value) > 0]
    # With 0, 1 and 2, nothing says that 1 is the positive.
    if yes and (len(values) == 2 or not all(value.isdigit() for value in values)):
        return [yes] if len(yes) < len(values) else []
    return [[value] for value in reversed(values) if _leaning(value) >= 0]


def _split(column: Column, values: list[str], yes: list[str], score: Path) -> Truth:
    positive = tuple(map(column.written, yes))
    negative = tuple(column.written(value) for value in values if value not in yes)
    # Of two mirrored readings, the one in which positives are rare is the usual.
    rarity = 1 - sum(column.counts[value] for value in yes) / column.counts.total()
    return Truth(rarity / 1000, score, None, column.path, positive, negative)


def _binary(
    join: Join, column: Column, values: list[str], texts: Any, scores: list[tuple[Path, float]]
) -> Iterator[tuple[float, Truth]]:
    for yes in _splits(values):
        is_yes = np.isin(texts, yes)
        is_no = np.isin(texts, values) & ~is_yes
        for path, prior in scores:
            numbers = join.matched[0][path].numbers
            agreement, auc = _agreement(numbers[is_yes], numbers[is_no])
            truth = _split(column, values, yes, path)
            yield agreement, replace(truth, merit=truth.merit + prior, auc=auc)


def _classes(
    join: Join, column: Column, values: list[str], texts: Any, scores: list[tuple[Path, float]]
) -> Iterator[tuple[float, Truth]]:
    """A list or a map with one score for each of three or more label values."""
    groups: dict[Path, list[Path]] = {}
    for path, _ in scores:
        if len(path.steps) > 1:
            groups.setdefault(Path.of(path.root, path.steps[:-1]), []).append(path)
    for parent, members in groups.items():
        members.sort(key=lambda path: f"{path.steps[-1]:>4}")
        if not len(members) >= len(values) > 2:
            continue
        numbers = [join.matched[0][path].numbers for path in members]
        fit = [{v: _agreement(x[texts == v], x[texts != v]) for v in values} for x in numbers]
        names = [path.steps[-1] for path in members]
        if not set(values) <= set(map(spelling, names)):
            if names != list(range(len(values))):
                continue
            order = [max(row, key=lambda value: row[value][1] or 0) for row in fit]
            if len(set(order)) < len(values):
                continue
            names = list(map(column.written, order))
        own = [
            row[text][0]
            for row, name in zip(fit, names, strict=True)
            if (text := spelling(name)) in row
        ]
        # It explains every label value, which one score against the rest does not.
        yield float(np.mean(own)), Truth(1.0, parent, None, column.path, classes=tuple(names))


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
        agreement, auc = _agreement(flagged[is_yes], flagged[~is_yes])
        truth = replace(_split(column, values, yes, own.path), auc=auc, is_decision=True)
        if len(values) > 2:
            truth = replace(
                truth, positive=(), negative=(), classes=tuple(map(column.written, values))
            )
        # A copy of the label agrees perfectly, and is no decision.
        if auc != 1 or len(texts) < FEW_PAIRS:
            yield (
                agreement,
                replace(truth, merit=0.1 * own.is_named(SCORE_WORDS + " decision predicted") - 0.2),
            )


def _positives_only(join: Join, scores: list[tuple[Path, float]]) -> Iterator[Truth]:
    for path, prior in scores:
        agreement, auc = _agreement(join.matched[0][path].numbers, join.unmatched[path].numbers)
        yield Truth(agreement + prior, path, auc)
