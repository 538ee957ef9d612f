"""Which events of each topic belong together, and what they say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from prmonitor.config.values import Path
from prmonitor.errors import Failure
from prmonitor.inspection.init import candidates
from prmonitor.inspection.init.candidates import kind_that_has
from prmonitor.inspection.init.events import EventSet, Where
from prmonitor.inspection.init.ids import JoinKey, join_keys, rounded_id
from prmonitor.inspection.init.tags import tag_tasks
from prmonitor.inspection.init.task import Task, best_task, fits
from prmonitor.inspection.summaries import some


@dataclass(frozen=True)
class Pairing:
    """The predictions and one source of labels."""

    key: JoinKey
    task: Task
    variant: Where | None = None
    """If several models score one id: the one that `key` is narrowed to."""

    @property
    def is_change_log(self) -> bool:
        """Debezium's envelope."""
        ops = set(self.key.labels.preview[Path.parse("op")].counts)
        return bool(ops) and ops <= set("crudt")


def leading(predictions: EventSet, sources: Sequence[EventSet]) -> tuple[int, Pairing]:
    """The source that shows most about the predictions, which then decides how they are read."""
    found, failures = [], []
    for i, labels in enumerate(sources):
        try:
            found.append((i, _first_pairing(predictions, labels)))
        except Failure as failure:
            failures.append(failure)
    if not found:
        raise failures[0]

    def worth(entry: tuple[int, Pairing]) -> tuple[bool, bool, bool, float]:
        i, own = entry
        return own.key.pairs > 0, sources[i] is predictions, bool(own.task.negative), own.task.merit

    return max(found, key=worth)


def following(lead: Pairing, labels: EventSet) -> Pairing:
    """Another source, for predictions that are read as `lead` reads them."""
    if labels.topic is lead.key.predictions.topic:
        labels = _divided(labels)[1]
    keys = join_keys(lead.key.predictions, labels, lead.key)
    if not (found := _best(keys, lead.task)):
        ids = ", ".join(path.text for path in lead.key.prediction_id)
        raise Failure(
            f"Nothing in {labels.topic.messages.topic} looks like the predictions' id ({ids}) with"
            " a label that fits their score. Leave it out, and add it under `sources` by hand."
        )
    return _narrowed(found, found.key.predictions, lead.task)


def _first_pairing(predictions: EventSet, labels: EventSet) -> Pairing:
    if predictions is labels:
        predictions, labels = _divided(predictions)
    found = _best(join_keys(predictions, labels), None)
    if not (found and found.key.pairs):
        _refuse_rounded_ids(predictions)
        _refuse_rounded_ids(labels)
    if not found:
        fields = some([field.path.text for field in predictions.fields], 12)
        raise Failure(
            f"Nothing in the predictions looks like a score. Their fields: {fields or 'none'}."
            if labels.fields
            else "The labels have no fields to join on. They must be JSON, or have a registry."
        )
    key, task = found.key, found.task
    predictions = key.predictions
    if not task.classes and not task.is_top_k:
        predictions = predictions.keeping(kind_that_has(predictions, task.score))
    model = None
    if len(key.prediction_id) == 1:
        model = candidates.one_model(predictions, key.prediction_id[0], task.score)
        predictions = predictions.keeping(model)
    return replace(_narrowed(found, predictions, None), variant=model)


def _refuse_rounded_ids(events: EventSet) -> None:
    if field := rounded_id(events):
        raise Failure(
            f"No label matches a prediction. In {events.topic.messages.topic}, "
            f"{field.path.text} is a float that has lost digits; write ids as text."
        )


def _best(keys: Sequence[JoinKey], like: Task | None) -> Pairing | None:
    found = (Pairing(key, task) for key in keys if (task := _task(key, like)))
    # Two counters may overlap as well as the ids do, but they join the wrong cases.
    return max(found, key=lambda own: (own.key.merit + 1e-9) * (0.5 + own.task.merit), default=None)


def _task(key: JoinKey, like: Task | None) -> Task | None:
    tasks = [task for task in tag_tasks(key) if like is None or (like.classes and fits(task, like))]
    return max(
        filter(None, [best_task(key, like), *tasks]), key=lambda own: own.merit, default=None
    )


def _narrowed(found: Pairing, predictions: EventSet, like: Task | None) -> Pairing:
    """To these predictions, and to the kind of event that has the label."""
    key, task, labels = found.key, found.task, found.key.labels
    if task.label and not found.is_change_log:
        labels = labels.keeping(kind_that_has(labels, task.label))
    if predictions is key.predictions and labels is key.labels:
        return found
    key = replace(key, predictions=predictions, labels=labels)
    return Pairing(key, _task(key, like) or task)


def _divided(both: EventSet) -> tuple[EventSet, EventSet]:
    """Left together, every field of a shared topic would join with itself."""
    if not (scores := candidates.score_fields(both)):
        return both, both
    has_score = both[scores[0][0]].has_value
    scored = kind_that_has(both, scores[0][0])
    if has_score.mean() > 0.95 and not scored:
        return both, both
    predictions, others = both.take(has_score), both.take(~has_score)
    kinds = (kind_that_has(both, path) for path, _ in candidates.label_fields(others))
    labelled = next(filter(None, kinds), None)
    if labelled is None and scored and (field := others[scored[0]]).counts:
        labelled = field.path, field.written(field.counts.most_common(1)[0][0])
    return predictions.keeping(scored), others.keeping(labelled)
