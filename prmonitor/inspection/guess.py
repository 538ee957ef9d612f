"""From samples of two topics to the settings of a monitor, each with the reason for it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prmonitor.config.values import DEFAULT_NEGATIVE, DEFAULT_POSITIVE, Path, as_text, spelling
from prmonitor.errors import Failure
from prmonitor.inspection import guess_rest as rest
from prmonitor.inspection.candidates import label_fields, score_fields
from prmonitor.inspection.columns import Table
from prmonitor.inspection.guess_ids import Join, joins
from prmonitor.inspection.guess_truth import Truth, best_truth
from prmonitor.inspection.words import percent, some, span, tally


@dataclass(frozen=True)
class Guess:
    key: str
    value: Any
    why: str


@dataclass(frozen=True)
class Guesses:
    predictions: list[Guess]
    labels: list[Guess]
    monitor: list[Guess]


@dataclass(frozen=True)
class _Reading:
    """One way to understand the samples."""

    join: Join
    truth: Truth


def guess(predictions: Table, labels: Table) -> Guesses:
    """Pass one table twice if one topic holds both."""
    reading = _read(predictions, labels)
    join = reading.join
    times = rest.time_field(join.predictions), rest.time_field(join.labels)
    return Guesses(
        [*_predictions(reading), *_time(times[0])],
        [*_labels(reading), *_time(times[1]), _wait(join, times), _missing(reading.truth)],
        list(_monitor(reading)),
    )


def _read(predictions: Table, labels: Table) -> _Reading:
    if predictions is labels:
        predictions, labels = _divided(predictions)
    found = [(join, truth) for join in joins(predictions, labels) if (truth := best_truth(join))]
    if not found:
        fields = some([column.path.text for column in predictions.glance.columns], 12)
        raise Failure(
            f"Nothing in the predictions looks like a score. Their fields: {fields or 'none'}."
            if labels.glance.columns
            else "The labels have no fields to join on. They must be JSON, or have a registry."
        )
    # Two counters may overlap as well as the ids do, but they join the wrong cases.
    join, truth = max(found, key=lambda pair: (pair[0].merit + 1e-9) * (0.5 + pair[1].merit))
    predictions, labels = join.predictions, join.labels
    if not truth.classes:
        predictions = predictions.keeping(rest.kind_that_has(predictions, truth.score))
    if len(join.prediction_id) == 1:
        model = rest.one_model(predictions, join.prediction_id[0], [truth.score])
        predictions = predictions.keeping(model)
    if truth.label and not _is_change_log(join):
        labels = labels.keeping(rest.kind_that_has(labels, truth.label))
    if predictions is join.predictions and labels is join.labels:
        return _Reading(join, truth)
    join = replace(join, predictions=predictions, labels=labels)
    return _Reading(join, best_truth(join) or truth)


def _divided(both: Table) -> tuple[Table, Table]:
    """Left together, every field of a shared topic would join with itself."""
    if not (scores := score_fields(both)):
        return both, both
    has_score = np.array([text is not None for text in both[scores[0][0]].texts])
    if has_score.mean() > 0.95 and not rest.kind_that_has(both, scores[0][0]):
        return both, both
    predictions, others = (both.take(np.flatnonzero(x).tolist()) for x in (has_score, ~has_score))
    scored = rest.kind_that_has(both, scores[0][0])
    told = next(filter(None, (rest.kind_that_has(both, p) for p, _ in label_fields(others))), None)
    if told is None and scored and (column := others[scored[0]]).counts:
        told = column.path, column.written(column.counts.most_common(1)[0][0])
    return predictions.keeping(scored), others.keeping(told)


def _is_change_log(join: Join) -> bool:
    """Debezium's envelope."""
    ops = set(join.labels.glance[Path.parse("op")].counts)
    return bool(ops) and ops <= set("crudt")


def _stream(table: Table) -> Iterator[Guess]:
    if table.each:
        yield Guess("each", table.each.text, "each item of this list has its own id")
    if table.where:
        where = {path.text: value for path, value in table.where}
        yield Guess("where", where, "the topic has other kinds of event, or other models")


def _id(paths: tuple[Path, ...]) -> Any:
    return paths[0].text if len(paths) == 1 else [path.text for path in paths]


def _predictions(reading: _Reading) -> Iterator[Guess]:
    join, truth = reading.join, reading.truth
    yield from _stream(join.predictions)
    values = join.predictions[join.prediction_id[0]].values
    example = some([str(value) for value in values if value is not None][:1])
    yield Guess("id", _id(join.prediction_id), f"such as {example}")
    if truth.is_decision:
        yield Guess(
            "decision", truth.score.text, "it has the labels' values, and no score was seen"
        )
    elif truth.class_scores:
        yield Guess("score", [path.text for path in truth.class_scores], "one for each class")
    elif truth.classes:
        yield Guess("score", truth.score.text, "it has a number for each class")
    else:
        scores = join.predictions.glance[truth.score].numbers
        why = f"{np.nanmin(scores):.3g} to {np.nanmax(scores):.3g}"
        why += ", by its name and range" if truth.auc is None else f", ROC AUC {truth.auc:.2f}"
        yield Guess("score", truth.score.text, why)


def _labels(reading: _Reading) -> Iterator[Guess]:
    join, truth = reading.join, reading.truth
    yield from _stream(join.labels)
    matched = f"{percent(len(join.pairs), len(join.labels))} of {len(join.labels):,} labels match"
    why = matched if join.pairs else "UNSURE: by name only; no sampled label matches a prediction"
    first = join.label_id[0]
    if _is_change_log(join) and first.steps[:1] == ("after",) and len(join.label_id) == 1:
        before = Path.of("value", ("before", *first.steps[1:]))
        yield Guess("id", {"first_of": [first.text, before.text]}, why)
    else:
        yield Guess("id", _id(join.label_id), why)
    if _is_change_log(join):
        yield Guess("retract", {"op": "d"}, "a deleted row withdraws its label")
    if truth.label is None:
        yield Guess("value", True, "no field looks like a label, so every event is a positive")
        return
    column = join.labels[truth.label]
    seen = Counter({str(as_text(column.written(text))): n for text, n in column.counts.items()})
    yield Guess("label", truth.label.text, tally(seen))
    usual = zip((truth.positive, truth.negative), (DEFAULT_POSITIVE, DEFAULT_NEGATIVE), strict=True)
    if any(not {*map(spelling, own)} <= {*map(spelling, known)} for own, known in usual):
        yield Guess("positive", list(truth.positive), "what a high score stands for")
        yield Guess("negative", list(truth.negative) or "other", "the other values")
    if truth.ignore:
        yield Guess("ignore", list(truth.ignore), "no verdict yet")


def _time(field: Path | None) -> Iterator[Guess]:
    if field:
        yield Guess("time", field.text, "the date closest to the Kafka record's time")


def _wait(join: Join, times: tuple[Path | None, Path | None]) -> Guess:
    if not join.pairs:
        return Guess("wait", "1d", "UNSURE: set how long after a prediction its label may come")
    predictions, labels = join.matched
    by_event = rest.times_of(labels, times[1]) - rest.times_of(predictions, times[0])
    delays = np.fmax(by_event, abs(labels.arrivals - predictions.arrivals))
    return Guess(
        "wait",
        rest.wait_for(delays),
        f"sampled labels took up to {span(delays.max())}; raise it if some take longer",
    )


def _missing(truth: Truth) -> Guess:
    if truth.label is None or (truth.positive and not truth.negative):
        return Guess("missing", "negative", "only positives are reported, so no label means no")
    return Guess("missing", "unknown", "set to negative if no label within the wait means no")


def _monitor(reading: _Reading) -> Iterator[Guess]:
    table, truth = reading.join.predictions, reading.truth
    if truth.classes:
        yield Guess("classes", list(truth.classes), "the label values, in the order of the scores")
    if truth.classes and not truth.is_decision:
        yield Guess("thresholds", list(rest.USUAL_THRESHOLDS), "add the ones you act on")
    elif not truth.is_decision:
        thresholds = rest.thresholds_for(table.glance[truth.score].numbers)
        yield Guess("thresholds", thresholds, "spread over the scores; add the one you act on")
    taken = {truth.score, truth.label or truth.score, *reading.join.prediction_id}
    if columns := rest.segment_fields(table, truth.score, taken):
        sizes = ", ".join(str(len(column.counts)) for column in columns)
        yield Guess("segments", [c.path.text for c in columns], f"fields with few values ({sizes})")
