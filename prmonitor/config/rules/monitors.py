"""Rules for a monitor's streams, classes and thresholds."""

from prmonitor.config.draft import Rule, Violation, either, is_set, says, unless_broken
from prmonitor.config.monitor import DECISION, Bound, MonitorConfig
from prmonitor.config.rules.common import Violations, exclusive, needs, not_a_class
from prmonitor.config.settings import Scalar
from prmonitor.config.streams import (
    Decision,
    LabelsConfig,
    LabelSource,
    PredictionsConfig,
    StreamConfig,
)
from prmonitor.config.values import DEFAULT_NEGATIVE, DEFAULT_POSITIVE, Field, as_text, spelling


def _id_type_is_used(stream: StreamConfig) -> Violations:
    paths = (path for field in stream.id for path in field.paths)
    if stream.id_type != "text" and not any(path.is_raw for path in paths):
        yield says("id_type", that="applies only to an id in $key or $header.NAME")


def _meanings_differ(source: LabelSource | Decision) -> Violations:
    meanings: dict[str | None, str] = {}
    for key in ("positive", "negative", "ignore"):
        values = getattr(source, key, None)
        for i, value in enumerate(() if values is None or values == "other" else values):
            if (first := meanings.setdefault(spelling(value), key)) != key:
                yield Violation((key, i), f"expected a value that is not also under {first}")


def _score_settings_fit(predictions: PredictionsConfig) -> Violations:
    if predictions.lower_is_positive and predictions.confidence_of is not None:
        yield says("lower_is_positive", that="does not apply to a confidence")
    if is_set(predictions, "decision") and not is_set(predictions, "score"):
        for key in ("lower_is_positive", "confidence_of", "absent_score"):
            if is_set(predictions, key):
                yield says(key, that="applies only to a score, and there is only a decision")


def _labels_fit_together(labels: LabelsConfig) -> Violations:
    if labels.unobservable and labels.missing != "negative":
        yield says("unobservable", that="applies only with missing: negative")
    for i, source in enumerate(labels.sources):
        if source.wait and source.wait.ms > labels.wait.ms:
            message = f"expected at most {labels.wait.text}, the wait beside sources"
            yield Violation(("sources", i, "wait"), message)


def _has_thresholds(monitor: MonitorConfig) -> Violations:
    if not is_set(monitor, "thresholds") and monitor.predictions.has_score:
        yield says("thresholds", that="required. The scores at which to count, such as [0.5, 0.9]")


def _decision_thresholds(monitor: MonitorConfig) -> Violations:
    if not monitor.predictions.has_score:
        listed = monitor.candidates(Bound())
        message = "expected above 0 and at most 1, or none at all: a decision counts as 1 or 0"
        if not all(0 < threshold <= 1 for threshold in listed):
            yield Violation(("thresholds",), message)
        for i, bound in enumerate(monitor.bounds):
            if bound.threshold <= 0 or 1 < bound.threshold < DECISION:
                yield Violation(("bounds", i, "threshold"), message)


def _estimates_have_scores(monitor: MonitorConfig) -> Violations:
    if not monitor.predictions.has_score:
        message = "needs predictions.score; a decision is not enough to estimate from"
        if monitor.estimate:
            yield says("estimate", that=message)
        for i, bound in enumerate(monitor.bounds):
            if bound.estimated:
                yield says("bounds", i, "estimated", that=message)


def _decision_has_values(monitor: MonitorConfig) -> Violations:
    decision, at = monitor.predictions.decision, ("predictions", "decision")
    if decision is None:
        return
    if monitor.classes and decision.positive:
        yield says(*at, "positive", that="does not apply with classes: a decision names a class")
    elif decision.negative and not (monitor.classes or decision.positive):
        yield says(*at, "negative", that="needs positive beside it")
    elif monitor.predictions.has_score and monitor.decision_borrows_other:
        message = "needs its own values, as {field: NAME, positive: [...]}, because the labels'"
        yield says(*at, that=f"{message} negative: other would take any decision for a no")


def _settings_have_their_fields(monitor: MonitorConfig) -> Violations:
    for key in ("champion", "max_variants"):
        if is_set(monitor, key) and monitor.predictions.variant is None:
            yield says(key, that="needs predictions.variant, the field that names each model")
    if monitor.multilabel and not monitor.classes:
        yield says("multilabel", that="needs classes")


def _classes_differ(monitor: MonitorConfig) -> Violations:
    if len(monitor.classes) == 1:
        message = "expected two or more; for a yes-or-no model leave classes out"
        yield Violation(("classes",), message)
    spellings = [spelling(name) for name in monitor.classes]
    for i, name in enumerate(spellings):
        if name in spellings[:i]:
            yield Violation(("classes", i), "expected each class once, whatever its case")


def _one_for_each_class(setting: object, classes: tuple[str, ...], *at: str) -> Violations:
    if not isinstance(setting, dict):
        return
    if not classes:
        yield says(*at, that="a mapping by class applies only when the monitor has classes")
        return
    for name in setting:
        if name not in classes:
            yield says(*at, name, that=not_a_class(name, classes))
    if absent := [name for name in classes if name not in setting]:
        yield says(*at, that=f"expected an entry for every class; none for {either(absent)}")


def _thresholds_fit_classes(monitor: MonitorConfig) -> Violations:
    yield from _one_for_each_class(monitor.thresholds, monitor.classes, "thresholds")


def _scores_fit_classes(monitor: MonitorConfig) -> Violations:
    score, classes, at = monitor.predictions.score, monitor.classes, ("predictions", "score")
    yield from _one_for_each_class(score, classes, *at)
    if isinstance(score, tuple) and not classes:
        yield Violation(at, "expected one path, or {first_of: [...]}; a list needs classes")
    elif isinstance(score, tuple) and len(score) != len(classes):
        yield Violation(at, f"expected {len(classes)} paths, one for each class")


def _score_is_one_field(monitor: MonitorConfig) -> Violations:
    score, at = monitor.predictions.score, ("predictions", "score")
    is_one = isinstance(score, Field) and not score.is_per_class
    if monitor.predictions.confidence_of is not None and not is_one:
        yield Violation(at, "expected one number, the confidence, beside confidence_of")
    elif isinstance(score, Field) and score.is_per_class and not monitor.classes:
        yield Violation(at, "expected the positive class in place of *, which needs classes")


def _labels_fit_classes(monitor: MonitorConfig) -> Violations:
    for i, source in enumerate(monitor.labels.sources):
        with unless_broken:
            at = ("labels", "sources", i)
            if monitor.classes and is_set(source, "positive"):
                yield says(*at, "positive", that="does not apply with classes: labels name a class")
            if source.negative and not (monitor.classes or is_set(source, "positive")):
                yield says(*at, "negative", that="needs positive beside it")
            if source.value is None or source.negative == "other":
                continue
            known: tuple[Scalar, ...] = monitor.classes or (
                *(source.positive or DEFAULT_POSITIVE),
                *(source.negative or DEFAULT_NEGATIVE),
            )
            if spelling(source.value) not in map(spelling, known):
                words = either(as_text(value) or "null" for value in known)
                yield Violation((*at, "value"), f"expected {words}")


RULES: dict[type, list[Rule]] = {
    StreamConfig: [exclusive("time_unit", "time_format"), _id_type_is_used],
    Decision: [_meanings_differ],
    PredictionsConfig: [_score_settings_fit],
    LabelSource: [
        exclusive("label", "value"),
        needs("positive", "negative", "; negative: other takes every other value"),
        _meanings_differ,
    ],
    LabelsConfig: [_labels_fit_together],
    MonitorConfig: [
        _has_thresholds,
        _decision_thresholds,
        _estimates_have_scores,
        _decision_has_values,
        _settings_have_their_fields,
        _classes_differ,
        _thresholds_fit_classes,
        _scores_fit_classes,
        _score_is_one_field,
        _labels_fit_classes,
    ],
}
