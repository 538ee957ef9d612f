"""Which field is the score and which the label: the two that agree best, helped by their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from typing import Any

import numpy as np
import polars as pl

from prmonitor.config.values import EACH_CLASS, Choice, Path, Step, spelling
from prmonitor.ingest.decode.column import Mask
from prmonitor.inspection.init import candidates
from prmonitor.inspection.init.candidates import Candidates, polarity, score_fields
from prmonitor.inspection.init.events import FieldProfile, Texts
from prmonitor.inspection.init.ids import JoinKey
from prmonitor.inspection.init.paths import MAX_LIST_ITEMS
from prmonitor.inspection.summaries import separation
from prmonitor.model.events import Floats

SHORTLIST = 5
# With fewer pairs, agreement says nothing and a field cannot be ruled out by it.
FEW_PAIRS = 30


@dataclass(frozen=True)
class Task:
    """What the model predicts and what the labels say."""

    merit: float
    score: Path
    label: Path | None = None
    """None if every label event is a positive."""
    positive: tuple[Any, ...] = ()
    negative: tuple[Any, ...] = ()
    ignore: tuple[Any, ...] = ()
    classes: tuple[Any, ...] = ()
    class_scores: tuple[Path, ...] = ()
    """Instead of `score`, when each class has a field of its own."""
    is_decision: bool = False
    confidence_of: Path | None = None
    """The predicted class, if the score is the confidence in it."""
    is_top_k: bool = False
    """The score of the positive class is left out when others are higher."""
    is_multilabel: bool = False
    is_inverted: bool = False
    """Positives have the lower scores, if only by chance."""


def best_task(key: JoinKey, like: Task | None = None) -> Task | None:
    """None if the predictions hold nothing like a score or a decision, or not that of `like`."""
    scores = [c for c in score_fields(key.predictions) if c[0] not in key.prediction_id]
    scores = [(like.score, 0.0)] if like else scores
    labels = [c for c in candidates.label_fields(key.labels) if c[0] not in key.label_id]
    few_scores, few_labels = _shortlist(key, scores, labels)
    found = [
        task
        for path, prior in few_labels
        for task in _with_label(key, key.labels[path], prior, few_scores)
    ]
    if like:
        found = [task for task in found if fits(task, like)]
    if not found and not (like and like.classes):
        found = list(_positives_only(key, scores))

    def merit(task: Task) -> float:
        return task.merit + (like is not None and task.is_inverted == like.is_inverted)

    return max(found, key=merit, default=None)


def fits(task: Task, like: Task) -> bool:
    """Do its labels suit predictions that are read as `like` reads them?"""
    if like.classes:
        known = {*map(spelling, like.classes)}
        return bool(task.classes) and known.issuperset(map(spelling, task.classes))
    if not task.negative:
        return not task.classes
    return (task.score, task.confidence_of) == (like.score, like.confidence_of)


def _shortlist(
    key: JoinKey, scores: Candidates, labels: Candidates
) -> tuple[Candidates, Candidates]:
    """Of each, the few that look the part and the few that go most with one of the others."""
    predictions, labelled = key.matched
    if not (scores and labels and key.pairs):
        return scores[:SHORTLIST], labels[:SHORTLIST]
    ranks = np.array([pl.Series(predictions[path].numbers).rank() for path, _ in scores])
    ranks -= (len(predictions) + 1) / 2
    strength = np.zeros((len(scores), len(labels)))
    for i, (path, _) in enumerate(labels):
        texts = labelled[path].texts
        for text, count in labelled[path].counts.most_common(MAX_LIST_ITEMS):
            # In proportion to the z of a rank-sum test of this value against the rest.
            z = abs(ranks @ (texts == text)) / np.sqrt(count * (len(texts) - count) + 1)
            strength[:, i] = np.maximum(strength[:, i], z)

    def few(found: Candidates, best: Floats) -> Candidates:
        chosen = {*range(SHORTLIST), *np.argsort(-best)[:SHORTLIST].tolist()}
        return [entry for i, entry in enumerate(found) if i in chosen]

    return few(scores, strength.max(axis=1)), few(labels, strength.max(axis=0))


def agreement(positives: Floats, negatives: Floats) -> float:
    """From 0 for none beyond chance to 1. An inverted score counts for less."""
    found = separation(positives, negatives)
    lead = found.auc - 0.5
    # The small signed part settles the direction even when there are only a few pairs.
    return 2 * max(abs(lead) - 3 * found.error, 0) * (1 if lead > 0 else 0.8) + lead / 100


def _with_label(
    key: JoinKey, field: FieldProfile, prior: float, scores: Candidates
) -> Iterator[Task]:
    undecided = candidates.undecided(field)
    values = [text for text, _ in field.counts.most_common() if text not in undecided]
    ignore = tuple(field.written(text) for text in field.counts if text in undecided)
    is_named = field.is_named(candidates.LABEL_WORDS)
    if len(values) == 1:
        # Read the field all the same: a value that the sample lacks must not count as a positive.
        if polarity(values[0]) and is_named:
            positive = (field.written(values[0]),) if polarity(values[0]) > 0 else ()
            for task in _positives_only(key, scores):
                yield Task(task.merit / 2, task.score, field.path, positive, ignore=ignore)
        return
    texts = key.matched[1][field.path].texts
    found = [
        *_binary(key, field, values, texts, scores),
        *_classes(key, field, values, texts),
        *_decisions(key, field, values, texts),
        *_confidences(key, field, values, texts, scores),
    ]
    is_plausible = len(texts) < FEW_PAIRS and (prior > 0 or len(values) == 2)
    for strength, task in found:
        if strength > 0.05 or is_named or is_plausible:
            yield replace(task, merit=task.merit + strength + prior, ignore=ignore)


def _splits(values: list[str]) -> list[list[str]]:
    """The sets of values that could mean yes."""
    yes = [value for value in values if polarity(value) > 0]
    # With 0, 1 and 2, nothing says that 1 is the positive.
    if yes and (len(values) == 2 or not all(value.isdigit() for value in values)):
        return [yes] if len(yes) < len(values) else []
    return [[value] for value in reversed(values) if polarity(value) >= 0]


def _split(field: FieldProfile, values: list[str], yes: list[str], score: Path) -> Task:
    positive = tuple(map(field.written, yes))
    negative = tuple(field.written(value) for value in values if value not in yes)
    # Of two mirrored readings, the one in which positives are rare is the usual.
    rarity = 1 - sum(field.counts[value] for value in yes) / field.counts.total()
    return Task(rarity / 1000, score, field.path, positive, negative)


def _binary(
    key: JoinKey, field: FieldProfile, values: list[str], texts: Texts, scores: Candidates
) -> Iterator[tuple[float, Task]]:
    for yes in _splits(values):
        is_yes = np.isin(texts, yes)
        is_no = np.isin(texts, values) & ~is_yes
        for path, prior in scores:
            numbers = key.matched[0][path].numbers
            # A field that is named after its class, and is sometimes left out, is from a top k.
            is_named = not {*map(_name, path.steps)}.isdisjoint(yes)
            is_top_k = is_named and bool(np.isnan(numbers).any() and not (numbers < 0).any())
            numbers = np.nan_to_num(numbers) if is_top_k else numbers
            is_inverted = separation(numbers[is_yes], numbers[is_no]).auc < 0.5
            task = replace(_split(field, values, yes, path), is_top_k=is_top_k)
            task = replace(task, merit=task.merit + prior, is_inverted=is_inverted)
            yield agreement(numbers[is_yes], numbers[is_no]), task


def _name(step: Step) -> str | None:
    if isinstance(step, int):
        return None
    return spelling(step.value if isinstance(step, Choice) else step)


def _confidences(
    key: JoinKey, field: FieldProfile, values: list[str], texts: Texts, scores: Candidates
) -> Iterator[tuple[float, Task]]:
    """A predicted class, and a score that is the confidence in that class, whichever it is."""
    for path, prior in scores:
        confidence = key.matched[0][path].numbers
        is_share = not ((confidence < 0) | (confidence > 1)).any()
        if not is_share or not key.predictions.preview[path].is_named(candidates.SCORE_WORDS):
            continue
        if len(values) > 2:
            for strength, task in _decisions(key, field, values, texts):
                task = replace(task, score=path, confidence_of=task.score, is_decision=False)
                yield strength, replace(task, merit=task.merit + 0.2 + prior)
        # Of two classes, the predicted one has at least half.
        if len(confidence) and np.mean(confidence < 0.5) < 0.05:
            for strength, task in _two_confidences(key, field, values, texts, path):
                yield strength, replace(task, merit=task.merit + prior)


def _two_confidences(
    key: JoinKey, field: FieldProfile, values: list[str], texts: Texts, score: Path
) -> Iterator[tuple[float, Task]]:
    """The predicted class may be in words of its own, such as LABEL_1, which join the labels'."""
    confidence = key.matched[0][score].numbers
    for own in key.predictions.fields:
        if len(own.counts) != 2 or (key.predictions is key.labels and own.path == field.path):
            continue
        for yes, (pro, contra) in product(_splits(values), permutations(own.counts)):
            is_yes, flagged = np.isin(texts, yes), key.matched[0][own.path].texts == pro
            if contra in yes or (pro in values and pro not in yes) or _is_copy(flagged, is_yes):
                continue
            chance = np.where(flagged, confidence, 1 - confidence)
            task = _split(field, values, yes, score)
            positive = task.positive if pro in values else (*task.positive, own.written(pro))
            negative = task.negative if contra in values else (*task.negative, own.written(contra))
            task = replace(task, positive=positive, negative=negative, confidence_of=own.path)
            if separation(chance[is_yes], chance[~is_yes]).auc > 0.5:
                yield agreement(chance[is_yes], chance[~is_yes]), task


def _is_copy(flagged: Mask, is_yes: Mask) -> bool:
    """A copy of the label agrees perfectly, and is no decision."""
    found = separation(flagged[is_yes].astype(np.float64), flagged[~is_yes].astype(np.float64))
    return found.auc == 1 and found.has_enough and len(is_yes) >= FEW_PAIRS


def _classes(
    key: JoinKey, field: FieldProfile, values: list[str], texts: Texts
) -> Iterator[tuple[float, Task]]:
    """A score for each of three or more label values."""
    if len(values) < 3:
        return
    paths = [path for path, _ in score_fields(key.predictions)]

    def fit(path: Path, value: str) -> float:
        numbers = np.nan_to_num(key.matched[0][path].numbers)  # A top k leaves classes out.
        return agreement(numbers[texts == value], numbers[texts != value])

    for score, by_class in class_scores(paths, list(map(field.written, values)), fit):
        own = [
            fit(path, text) for name, path in by_class.items() if (text := spelling(name)) in values
        ]
        # It explains every label value, which one score against the rest does not.
        task = Task(1.0, score or paths[0], field.path, classes=tuple(by_class))
        fields = () if score else tuple(by_class.values())
        yield float(np.mean(own)), replace(task, class_scores=fields)


def class_scores(
    paths: Sequence[Path], values: Sequence[Any], fit: Callable[[Path, str], float]
) -> Iterator[tuple[Path | None, dict[Any, Path]]]:
    """The list or map that holds them, if one does, and the path for each class in its order.

    `fit` says how well a score picks out a label value, given by its spelling.
    """
    by_text = {spelling(value) or "": value for value in values}
    groups: defaultdict[Path, dict[Step, Path]] = defaultdict(dict)
    for path in paths:
        for depth, step in enumerate(path.steps):
            if isinstance(step, Choice):
                steps = *path.steps[:depth], Choice(step.name, EACH_CLASS), *path.steps[depth + 1 :]
                groups[Path.of(path.root, steps)][step.value] = path
        if len(path.steps) > 1:
            groups[Path.of(path.root, path.steps[:-1])][path.steps[-1]] = path
    for parent, members in groups.items():
        is_map = all(isinstance(name, str) for name in members)
        if set(members) == set(range(len(values))):
            ordered = [members[i] for i in range(len(values))]
            best = {max(by_text, key=lambda text: fit(path, text)): path for path in ordered}
            if len(best) == len(values):
                yield parent, {by_text[text]: path for text, path in best.items()}
        elif is_map and set(by_text) <= {*map(spelling, members)}:
            yield parent, {name: members[name] for name in sorted(members, key=str)}
    # Fields such as p_cat, p_dog and p_fox: one stem, and each ends in a label value.
    stems: defaultdict[str, dict[Any, Path]] = defaultdict(dict)
    for path in paths:
        for text, value in by_text.items():
            if found := re.fullmatch(rf"(.*[_-]){re.escape(text)}", path.text.casefold()):
                stems[found[1]][value] = path
    yield from ((None, found) for found in stems.values() if len(found) == len(values))


def _decisions(
    key: JoinKey, field: FieldProfile, values: list[str], texts: Texts
) -> Iterator[tuple[float, Task]]:
    """A field of the predictions that speaks the labels' words. Any real score is better."""
    for own in key.predictions.fields:
        is_same_field = key.predictions is key.labels and own.path == field.path
        if len(own.counts) < 2 or not set(own.counts) <= set(values) or is_same_field:
            continue
        said = key.matched[0][own.path].texts
        yes = _splits(values)[0] if _splits(values) else values[-1:]
        flagged, is_yes = np.isin(said, yes).astype(np.float64), np.isin(texts, yes)
        if _is_copy(flagged > 0, is_yes):
            continue
        task = _split(field, values, yes, own.path)
        if len(values) > 2:
            task = Task(0, own.path, field.path, classes=tuple(map(field.written, values)))
        merit = 0.1 * own.is_named(f"{candidates.SCORE_WORDS} decision predicted") - 0.2
        strength = agreement(flagged[is_yes], flagged[~is_yes])
        yield strength, replace(task, merit=merit, is_decision=True)


def _positives_only(key: JoinKey, scores: Candidates) -> Iterator[Task]:
    for path, prior in scores:
        strength = agreement(key.matched[0][path].numbers, key.unmatched[path].numbers)
        yield Task(strength + prior, path)
