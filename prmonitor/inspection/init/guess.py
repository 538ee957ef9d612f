"""From samples of two topics to the settings of a monitor, each with the reason for it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any

import numpy as np

from prmonitor.config.load import section_from
from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.values import (
    DEFAULT_NEGATIVE,
    DEFAULT_POSITIVE,
    RECORD_TIME,
    Duration,
    Path,
    spelling,
)
from prmonitor.errors import Failure
from prmonitor.ingest.decode.fields import DEFAULT_TIME
from prmonitor.inspection.dry_run import DryRun
from prmonitor.inspection.init import candidates
from prmonitor.inspection.init.events import EventSet, Where
from prmonitor.inspection.init.pairing import Pairing, following, leading
from prmonitor.inspection.init.task import Task
from prmonitor.inspection.summaries import duration_text, percent, some, value_counts
from prmonitor.model.events import Floats

USUAL_THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
WAITS = "10m 30m 1h 3h 6h 12h 1d 3d 7d 14d 30d 60d 90d 180d 1y 2y 5y 10y"
WINDOWS = ("1h", "1d", "7d", "30d", "90d")
POSITIVES_PER_WINDOW = 100
"""With fewer, the 95% interval of a recall near 0.8 is wider than 0.08 each way."""


@dataclass(frozen=True)
class Guess:
    key: str
    value: Any
    """A tuple is a section of further guesses, and `Sections` a list of those."""
    why: str = ""
    """Empty for what is certain."""


class Sections(list[tuple[Guess, ...]]):
    """The entries of `sources`."""


def guess(
    predictions: EventSet, labels: Sequence[EventSet], try_out: Callable[[MonitorConfig], DryRun]
) -> tuple[Guess, ...]:
    """Pass one set twice if one topic holds both. What is said of matches comes from `try_out`."""
    first, lead = leading(predictions, labels)
    sources = [lead if i == first else following(lead, own) for i, own in enumerate(labels)]
    if lead.task.is_decision or lead.task.confidence_of:
        # The predicted class is read like the first source's labels.
        sources.insert(0, sources.pop(first))

    def given(run: DryRun | None, is_lower: bool) -> tuple[Guess, ...]:
        scored = Guess("predictions", tuple(_predictions(lead, run, is_lower)))
        labelled = Guess("labels", tuple(_labels(sources, run)))
        return scored, labelled, *_monitor(lead, sources, is_lower), _windows(run)

    def tried(is_lower: bool) -> DryRun:
        return try_out(section_from(MonitorConfig, _settings(given(None, is_lower))))

    run, task = tried(False), lead.task
    is_backwards = {found.fault for found in run.report.rankings.values()} == {"backwards"}
    if is_lower := is_backwards and not task.is_decision and not task.confidence_of:
        _refuse_confidence(task.score, run.predictions.score)
        run = tried(True)
    # One weak class among several is the model's own affair, and `check` warns of it.
    if (rankings := run.report.rankings) and all(found.fault for found in rankings.values()):
        raise Failure(
            f"No field of the predictions fits the labels. The likeliest is {task.score.text}. "
            f"{run.report.ranking_warnings[0]}"
        )
    return given(run if len(run.matches.labels) else None, is_lower)


def _refuse_confidence(path: Path, scores: Floats) -> None:
    """A model is less sure of rare cases, so its confidence in any class ranks backwards."""
    if any(top / 2 <= scores.min() and scores.max() <= top for top in (1, 100)):
        raise Failure(
            f"{path.text} ranks backwards and runs from {scores.min():.3g} to {scores.max():.3g}, "
            "like the confidence in whichever class was predicted. That needs a confidence from 0 "
            "to 1, and the class in a field for `confidence_of`."
        )


def _settings(value: Any) -> Any:
    if isinstance(value, tuple):
        return {own.key: _settings(own.value) for own in value}
    return [*map(_settings, value)] if isinstance(value, Sections) else value


def _stream(events: EventSet, variant: Where | None = None) -> Iterator[Guess]:
    topic = events.topic
    yield Guess("topic", topic.messages.topic)
    formats = Counter(compress(topic.formats(), topic.texts("value").is_present))
    if (commonest := max(formats, key=formats.__getitem__, default="json")) != "json":
        yield Guess("format", commonest)
    if events.each:
        yield Guess("each", events.each.text, "each item of this list has its own id")
    if where := {path.text: value for path, value in events.where if (path, value) != variant}:
        yield Guess("where", where, "the topic has other kinds of event")
    if variant:
        yield Guess("variant", variant[0].text, "it tells apart the models that score one id")


def _id(paths: tuple[Path, ...]) -> Any:
    return paths[0].text if len(paths) == 1 else [path.text for path in paths]


def _id_type(events: EventSet, paths: tuple[Path, ...]) -> Iterator[Guess]:
    for id_type in sorted({events[path].id_type for path in paths} - {"text"})[:1]:
        yield Guess("id_type", id_type, "it is binary, and of that length")


def _predictions(lead: Pairing, run: DryRun | None, is_lower: bool) -> Iterator[Guess]:
    key = lead.key
    yield from _stream(key.predictions, lead.variant)
    ids = key.predictions[key.prediction_id[0]]
    example = some(map(ids.raw, list(ids.counts)[:1]))
    yield Guess("id", _id(key.prediction_id), f"such as {example}")
    yield from _id_type(key.predictions, key.prediction_id)
    yield from _score(key.predictions, lead.task, run)
    if is_lower:
        yield Guess("lower_is_positive", True, "positives have the lower scores")
    yield from _time(key.predictions)


def _score(predictions: EventSet, task: Task, run: DryRun | None) -> Iterator[Guess]:
    if task.is_decision:
        yield Guess("decision", task.score.text, "it has the labels' values, and no score was seen")
    elif task.class_scores:
        yield Guess("score", [path.text for path in task.class_scores], "one for each class")
    elif task.classes and not task.confidence_of:
        yield Guess("score", task.score.text, "it has a number for each class")
    else:
        scores = predictions.preview[task.score].numbers
        why = "by its name and range"
        if run and (found := run.report.rankings.get("")) and found.has_enough:
            why = f"ROC AUC {found.auc:.2f}"
        reach = f"{np.nanmin(scores):.3g} to {np.nanmax(scores):.3g}"
        yield Guess("score", task.score.text, f"{reach}, {why}")
    if task.confidence_of:
        yield Guess("confidence_of", task.confidence_of.text, "the score is for this class")
    if task.is_top_k:
        yield Guess("absent_score", 0, "some predictions leave this class out")


def _labels(sources: Sequence[Pairing], run: DryRun | None) -> Iterator[Guess]:
    each = Sections(tuple(_source(own, i, run)) for i, own in enumerate(sources))
    if len(each) == 1:
        yield from each[0]
    yield _wait(run)
    yield _missing([own.task for own in sources])
    if len(each) > 1:
        yield Guess("sources", each, "an earlier one overrides a later one")


def _source(source: Pairing, index: int, run: DryRun | None) -> Iterator[Guess]:
    key = source.key
    yield from _stream(key.labels)
    why = "UNSURE: by name only; no sampled label matches a prediction"
    if run and (matched := np.sum(run.labels.source[np.unique(run.matches.labels)] == index)):
        count = int(np.sum(run.labels.source == index))
        why = f"{percent(int(matched), count)} of {count:,} labels match"
    first = key.label_id[0]
    if source.is_change_log and first.steps[:1] == ("after",) and len(key.label_id) == 1:
        before = Path.of("value", ("before", *first.steps[1:]))
        yield Guess("id", {"first_of": [first.text, before.text]}, why)
    else:
        yield Guess("id", _id(key.label_id), why)
    yield from _id_type(key.labels, key.label_id)
    if source.is_change_log:
        yield Guess("retract", {"op": "d"}, "a deleted row withdraws its label")
    yield from _label_values(key.labels, source.task)
    yield from _time(key.labels)


def _label_values(labels: EventSet, task: Task) -> Iterator[Guess]:
    if task.label is None:
        yield Guess("value", True, "no field looks like a label, so every event is a positive")
        return
    field = labels[task.label]
    seen = Counter({field.raw(text): n for text, n in field.counts.items()})
    yield Guess("label", task.label.text, value_counts(seen) or "it lists the classes")
    usual = zip((task.positive, task.negative), (DEFAULT_POSITIVE, DEFAULT_NEGATIVE), strict=True)
    if any(not {*map(spelling, own)} <= {*map(spelling, known)} for own, known in usual):
        yield Guess("positive", list(task.positive), "what a high score stands for")
        yield Guess("negative", list(task.negative) or "other", "the other values")
    if task.ignore:
        yield Guess("ignore", list(task.ignore), "no verdict yet")


def _time(events: EventSet) -> Iterator[Guess]:
    if path := candidates.time_field(events):
        yield Guess("time", path.text, "the date closest to the Kafka record's time")
    elif events.preview[DEFAULT_TIME.paths[0]].column.is_present.any():
        yield Guess("time", RECORD_TIME.text, "the record's own, as `timestamp` is not close to it")


def _wait(run: DryRun | None) -> Guess:
    if not run:
        return Guess("wait", "1d", "UNSURE: set how long after a prediction its label may come")
    *_, delays = run.delays_ms()
    # Twice the longest usual delay, because a sample misses the slowest labels.
    needed, waits = 2 * np.quantile(delays, 0.999), WAITS.split()
    wait = next((wait for wait in waits if Duration.parse(wait).ms >= needed), waits[-1])
    why = f"sampled labels took up to {duration_text(delays.max())}; raise it if some take longer"
    return Guess("wait", wait, why)


def _windows(run: DryRun | None) -> Guess:
    """The shortest that holds enough positives, and the next."""
    if not run or not (per_ms := _positives_per_ms(run)):
        why = f"UNSURE: the first should hold {POSITIVES_PER_WINDOW} positives"
        return Guess("windows", list(WINDOWS[:2]), why)
    for pair in pairwise(WINDOWS):
        if (expected := per_ms * Duration.parse(pair[0]).ms) >= POSITIVES_PER_WINDOW:
            break
    return Guess("windows", list(pair), f"{pair[0]} holds about {expected:,.0f} positives")


def _positives_per_ms(run: DryRun) -> float:
    """Of the source that has most, since several may report one case. With classes, for each."""
    rates, classes = [0.0], len(run.monitor.classes)
    for source in np.unique(run.labels.source):
        own = run.labels[run.labels.source == source]
        positives = len(own) / classes if classes else np.count_nonzero(own.value)
        if span_ms := int(np.ptp(own.time)):
            rates.append(positives / span_ms)
    return max(rates)


def _missing(tasks: Sequence[Task]) -> Guess:
    if any(task.label is None or (task.positive and not task.negative) for task in tasks):
        return Guess("missing", "negative", "only positives are reported, so no label means no")
    return Guess("missing", "unknown", "set to negative if no label within the wait means no")


def _monitor(lead: Pairing, sources: Sequence[Pairing], is_lower: bool) -> Iterator[Guess]:
    key, task, events = lead.key, lead.task, lead.key.predictions
    if any(source.key.ignore_case for source in sources):
        yield Guess("ignore_id_case", True, "many ids match only so")
    if task.classes:
        yield Guess("classes", list(task.classes), "the label values, in the order of the scores")
    if any(source.task.is_multilabel for source in sources):
        yield Guess("multilabel", True, "a case may have several classes")
    if task.confidence_of or task.is_top_k or (task.classes and not task.is_decision):
        yield Guess("thresholds", list(USUAL_THRESHOLDS), "add the ones you act on")
    elif not task.is_decision:
        thresholds = _thresholds(events.preview[task.score].numbers, is_lower)
        yield Guess("thresholds", thresholds, "spread over the scores; add the one you act on")
    taken = {task.score, *key.prediction_id, *filter(None, (task.label, task.confidence_of))}
    if fields := candidates.segment_fields(events, task.score, taken):
        sizes = ", ".join(str(len(field.counts)) for field in fields)
        yield Guess("segments", [c.path.text for c in fields], f"fields with few values ({sizes})")


def _thresholds(scores: Floats, is_lower: bool) -> list[float]:
    scores = scores[np.isfinite(scores)]
    if scores.min() >= 0 and scores.max() <= 1 and np.ptp(np.quantile(scores, [0.01, 0.99])) > 0.4:
        return list(USUAL_THRESHOLDS)
    shares = np.array([0.5, 0.75, 0.9, 0.99])
    levels = np.quantile(scores, 1 - shares if is_lower else shares)
    for digits in range(2, 16):
        rounded = {float(f"{level:.{digits}g}") for level in levels}
        if len(rounded) == len(set(levels)):
            break
    # Logits and decision functions change their verdict at 0.
    return sorted(rounded | {0.0} if scores.min() < 0 < scores.max() else rounded)
