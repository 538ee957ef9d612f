"""The model of one monitor. Attribute docstrings become the JSON Schema's descriptions."""

import math
from typing import Annotated, Any, Literal, Self

import pydantic

from prmonitor.config import settings
from prmonitor.config.alert_labels import AlertLabels, Annotations
from prmonitor.config.settings import (
    FieldSetting,
    Model,
    Name,
    Threshold,
    duration,
    one_or_more,
)
from prmonitor.config.streams import (
    Fields,
    LabelsConfig,
    LabelSource,
    PredictionsConfig,
    StreamConfig,
)
from prmonitor.config.values import Duration, Field

MAX_CLASSES = 255
MAX_SEGMENT_VALUES = 10_000
MAX_THRESHOLDS = 1000
MAX_WINDOWS = 16
MAX_EXAMPLES = 200
MAX_SEGMENTS = 32
MAX_VARIANTS = 255
MOST_COMPARED = 10
"""Past this many thresholds, variants are compared only at those of bounds and the middle one."""
DECISION_THRESHOLD = 0.5
"""A decision is read as a score of 1 or 0."""
DECISION = math.inf
"""Stands for `threshold: decision`. No threshold that can be written is infinite."""

Metric = Literal["precision", "recall", "f_score", "average_precision", "flagged"]
METRICS: tuple[Metric, ...] = ("precision", "recall", "f_score", "average_precision", "flagged")
Goal = Literal["precision", "recall", "flagged", "top"]
GOALS: tuple[Goal, ...] = ("precision", "recall", "flagged", "top")
Fraction = Annotated[
    float,
    settings.number(
        "a number between 0 and 1, such as 0.9", lambda x: 0 < x < 1, minimum=0, maximum=1
    ),
]
Thresholds = Annotated[tuple[Threshold, ...], one_or_more(Threshold, 1, MAX_THRESHOLDS)]


class Limit(Model):
    """The range in which a ratio must stay."""

    min: settings.Share | None = None
    """Alert when the ratio is below this."""
    max: settings.Share | None = None
    """Alert when the ratio is above this."""
    max_drop: settings.Share | None = None
    """Alert when the ratio is more than this below its baseline; 0.05 is five points."""


class FScoreLimit(Limit):
    """The range in which F-beta must stay."""

    beta: Annotated[
        float, settings.number("a number from 0.01 to 100", lambda x: 0.01 <= x <= 100)
    ] = 1.0
    """How many times as much recall matters as precision."""


class At(Model):
    """A point on the tradeoff, whatever threshold it takes. Set one of these."""

    precision: Fraction | None = None
    """The threshold with the most recall, of those that have this precision."""
    recall: Fraction | None = None
    """The threshold with the most precision, of those that have this recall."""
    flagged: Fraction | None = None
    """The threshold that flags this share of predictions."""
    top: Annotated[int, settings.whole(1, 10**12)] | None = None
    """The threshold that flags this many predictions of a window."""

    @property
    def goal(self) -> tuple[Goal, float]:
        name = max(GOALS, key=lambda own: getattr(self, own) is not None)
        return name, getattr(self, name) or 0

    @property
    def text(self) -> str:
        name, value = self.goal
        phrases = {"top": f"among the top {value:,}", "flagged": f"at a flagged share of {value:g}"}
        return phrases.get(name, f"at {name} {value:g}")


class Bound(Model):
    """One operating point and the box it must stay in."""

    name: Name = ""
    """The `bound` label of its alerts. By default made from what it bounds."""
    threshold: Annotated[float, settings.threshold_or("decision", DECISION)] = math.nan
    """A number, or `decision`. May be left out when the monitor lists only one."""
    at: At | None = None
    """Instead of a threshold: the point on the curve that has this precision, recall or volume."""
    window: settings.Window = Duration("", 0)
    """By default the monitor's first."""
    precision: Limit | None = None
    """Limits on precision."""
    recall: Limit | None = None
    """Limits on recall."""
    f_score: FScoreLimit | None = None
    """Limits on F-beta."""
    f1: Limit | None = None
    """Short for f_score with a beta of 1."""
    average_precision: Limit | None = None
    """Limits on the area under the curve, which needs no threshold."""
    flagged: Limit | None = None
    """Limits on the share of predictions at or above the threshold, which needs no labels."""
    severity: Name = "warning"
    """The `severity` label of its alerts."""
    alert_labels: AlertLabels = pydantic.Field(default_factory=dict)
    """Labels for its alerts, such as team, to route them by. They override the monitor's."""
    annotations: Annotations = pydantic.Field(default_factory=dict)
    """Annotations for them, such as runbook_url."""
    target: Name | None = pydantic.Field(default=None, alias="class")
    """With classes: the one that is bounded. Without it, each class is."""
    per: settings.PathText | None = None
    """A segment field. The limits then hold for each of its values."""
    baseline: Annotated[
        Literal["reference", "champion"] | Duration, duration("1s", "reference", "champion")
    ] = Duration.parse("7d")
    """What `max_drop` compares with: a trailing period, the `reference`, or the `champion`."""
    estimated: settings.Switch = False
    """Also judge the estimate that is made before labels arrive."""
    false_alerts: Annotated[float, settings.number("a number above 0", lambda x: x > 0)] = 1.0
    """How many false alerts in 30 days to accept from a model that sits on the limit."""
    rule: Literal["evidence", "plain"] = "evidence"
    """`evidence` waits until chance is ruled out; `plain` compares the window's ratio."""
    view: Literal["live", "settled"] | None = None
    """Plain rule only: which view of the window to compare."""
    for_: Annotated[Duration, duration("0s")] = pydantic.Field(
        default=Duration("0s", 0), alias="for"
    )
    """Plain rule only: how long the breach must last."""
    min_labels: Annotated[int, settings.whole(0, 10**12)] = 1
    """Plain rule only: the fewest cases that the ratio must rest on."""

    @property
    def limits(self) -> dict[Metric, Limit]:
        return {metric: limit for metric in METRICS if (limit := getattr(self, metric))}

    @property
    def needs_threshold(self) -> bool:
        limits = self.precision, self.recall, self.f_score, self.f1, self.flagged
        return self.at is None and any(limit is not None for limit in limits)


class Reference(Model):
    """Files of past predictions and labels, read with the monitor's own field mapping."""

    predictions: settings.File
    """A file of predictions, of any type that replay reads."""
    labels: settings.File | None = None
    """A file of labels. Without it they are in the file of predictions."""


class ExportConfig(Model):
    """How much of a monitor /metrics has. The page and the alerts always have everything."""

    segments: Literal["all", "bounds", "none"] = "all"
    """With `bounds`, segments have series only at the thresholds and windows that a bound uses."""


class MonitorConfig(Model):
    """One model to watch."""

    predictions: PredictionsConfig = pydantic.Field(default_factory=PredictionsConfig)
    """Where predictions come from and where their fields are."""
    labels: LabelsConfig
    """The ground truth: at least `wait` and `missing`."""
    ignore_id_case: settings.Switch = False
    """Join ids that differ only in upper and lower case."""
    classes: Annotated[tuple[Name, ...], one_or_more(Name, most=MAX_CLASSES)] = ()
    """The classes of a multi-class model, in the order of its scores."""
    multilabel: settings.Switch | None = None
    """Whether a case may have several classes. If so, each label event adds its class."""
    champion: Name | None = None
    """The variant to compare with. By default the one with most traffic before the newest came."""
    max_variants: Annotated[int, settings.whole(1, MAX_VARIANTS)] = 16
    """Further variants are counted together, until one ends."""
    thresholds: Annotated[
        tuple[float, ...] | dict[str, tuple[float, ...]],
        settings.by_shape(Thresholds, Thresholds, dict[Name, Thresholds]),
    ] = (DECISION_THRESHOLD,)
    """A score at or above one is flagged. With classes it may map each class to its own."""
    windows: Annotated[
        tuple[settings.Window, ...], one_or_more(settings.Window, 1, MAX_WINDOWS)
    ] = (Duration.parse("1h"),)
    """The spans of time over which to count."""
    segments: Annotated[Fields, one_or_more(FieldSetting, most=MAX_SEGMENTS)] = ()
    """Fields of the prediction to split the counts by, each on its own."""
    max_segment_values: Annotated[int, settings.whole(1, MAX_SEGMENT_VALUES)] = 50
    """Further values of a segment field are counted together."""
    bounds: Annotated[tuple[Bound, ...], one_or_more(Bound)] = ()
    """What to alert on."""
    reference: Reference | None = None
    """Past data, as a baseline for `max_drop` and to calibrate estimates."""
    estimate: settings.Switch = False
    """Export precision and recall as estimated before labels arrive."""
    export: ExportConfig = pydantic.Field(default_factory=ExportConfig)
    """How much of it /metrics has."""
    alert_labels: AlertLabels = pydantic.Field(default_factory=dict)
    """Labels for its alerts, such as team, to route them by. They override the top level's."""
    annotations: Annotations = pydantic.Field(default_factory=dict)
    """Annotations for them, such as runbook_url."""
    history: Annotated[Duration, duration("0s", longest="1100d")] = Duration.parse("90d")
    """How long to keep counts, curves and past alerts for the page and the API. `0s` keeps none."""
    examples: Annotated[int, settings.whole(0, MAX_EXAMPLES)] = 20
    """How many ids of false positives and of false negatives to show. 0 keeps no ids."""

    @property
    def takes_lists(self) -> bool:
        """May a label or a decision be a list of classes?"""
        return bool(self.classes) and self.multilabel is not False

    @property
    def decision_borrows_other(self) -> bool:
        """Then a decision in other words than the labels' would read as negative."""
        decision, source = self.predictions.decision, self.labels.sources[0]
        return bool(
            decision and not decision.positive and source.negative == "other" and not self.classes
        )

    @property
    def has_decision_bounds(self) -> bool:
        return any(bound.threshold == DECISION for bound in self.bounds)

    def of_scores(self) -> "MonitorConfig":
        """As if no decision stood beside the score."""
        if not self.predictions.has_both:
            return self
        bounds = tuple(bound for bound in self.bounds if bound.threshold != DECISION)
        predictions = self.predictions.model_copy(update={"decision": None})
        return self.model_copy(update={"predictions": predictions, "bounds": bounds})

    def of_decisions(self) -> "MonitorConfig":
        """As if the decision stood alone, with the bounds that are on it."""
        at = {"threshold": DECISION_THRESHOLD}
        kept = self.predictions.model_fields_set - {"score", "confidence_of", "lower_is_positive"}
        own = {name: getattr(self.predictions, name) for name in kept}
        changes = {
            "predictions": PredictionsConfig.model_construct(**own),
            "bounds": tuple(
                b.model_copy(update=at) for b in self.bounds if b.threshold == DECISION
            ),
            "thresholds": (DECISION_THRESHOLD,),
            "estimate": False,
        }
        return self.model_copy(update=changes)

    def thresholds_of(self, target: int) -> tuple[float, ...]:
        """Ascending, for the class with this index; 0 without classes."""
        return self._thresholds_for(self.classes[target] if self.classes else None)

    def segment_thresholds(self, window: str, name: str | None) -> tuple[float, ...]:
        """Those at which /metrics has the segments of this window and class."""
        counted = self._thresholds_for(name)
        if self.predictions.has_both:
            counted += (DECISION,)
        if self.export.segments == "all":
            return counted
        bounds = self.bounds if self.export.segments == "bounds" else ()
        used = {b.threshold for b in bounds if b.window.text == window and b.target in (None, name)}
        return tuple(threshold for threshold in counted if threshold in used)

    def _thresholds_for(self, name: str | None) -> tuple[float, ...]:
        """Without a name, those of any class."""
        listed = self.thresholds
        if isinstance(listed, dict):
            listed = tuple(t for key in listed if name in (None, key) for t in listed[key])
        return tuple(sorted(set(listed)))

    def candidates(self, bound: Bound) -> tuple[float, ...]:
        """The thresholds that a bound could mean."""
        unset = math.isnan(bound.threshold)
        return self._thresholds_for(bound.target) if unset else (bound.threshold,)

    def filled(self, bound: Bound) -> Bound:
        """The bound with the name, threshold and window that it has by default."""
        threshold = min(self.candidates(bound), default=DECISION_THRESHOLD)
        if threshold == DECISION and not self.predictions.has_score:
            threshold = DECISION_THRESHOLD
        window = bound.window if bound.window.ms else self.windows[0]
        window = next((known for known in self.windows if known.ms == window.ms), window)
        changes: dict[str, Any] = {"threshold": threshold, "window": window}
        if bound.f1 is not None:
            changes |= {"f_score": FScoreLimit(**vars(bound.f1)), "f1": None}
        bound = bound.model_copy(update=changes)
        return bound.model_copy(update={"name": bound.name or _default_name(bound)})

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        """Fill in the bounds, and add the thresholds, windows and segments that they name."""
        windows: dict[int, Duration] = {}
        for window in (*self.windows, *(b.window for b in self.bounds if b.window.ms)):
            windows.setdefault(window.ms, window)
        vars(self)["windows"] = tuple(windows.values())
        bounds = tuple(map(self.filled, self.bounds))

        def thresholds(name: str | None) -> tuple[float, ...]:
            named = (bound.threshold for bound in bounds if bound.target in (None, name))
            return tuple(sorted({*self._thresholds_for(name), *named} - {DECISION}))

        segments: dict[str, Field] = {}
        for field in (*self.segments, *(Field.parse(b.per) for b in bounds if b.per)):
            segments.setdefault(field.text, field)
        by_class = {name: thresholds(name) for name in self.classes}
        vars(self).update(
            bounds=bounds,
            thresholds=by_class or thresholds(None),
            segments=tuple(segments.values()),
            estimate=self.estimate or any(bound.estimated for bound in bounds),
        )
        return self


def _default_name(bound: Bound) -> str:
    """Made from the entry's own settings, so that reordering entries renames no alert."""
    threshold = "decision" if bound.threshold == DECISION else f"{bound.threshold:.15g}"
    parts = [
        "estimated" if bound.estimated else None,
        *bound.limits,
        threshold if bound.needs_threshold else None,
        "at-{}-{:.15g}".format(*bound.at.goal) if bound.at else None,
        "champion" if bound.baseline == "champion" else None,
        bound.window.text,
        bound.target,
        bound.per,
        bound.severity if bound.severity != "warning" else None,
    ]
    return "-".join(part for part in parts if part)


def counting_identity(monitor: MonitorConfig) -> dict[str, str]:
    """The settings that stored state cannot survive a change of, as text by config key."""
    predictions, sources = monitor.predictions, monitor.labels.sources
    return {
        "predictions.topic": predictions.topic or "",
        "predictions.id": _id(predictions) + (", in any case" if monitor.ignore_id_case else ""),
        "predictions.weight": _used(predictions.weight is not None),
        "labels.topic": ", ".join(source.topic or "" for source in sources),
        "labels.id": ", ".join(map(_id, sources)),
        "labels.weight": _used(any(source.weight is not None for source in sources)),
        "labels.sources": ", ".join(_which(source, sources) for source in sources),
        "predictions.lower_is_positive": "true" if predictions.lower_is_positive else "",
        "classes": ", ".join(monitor.classes),
    }


def join_identity(monitor: MonitorConfig) -> tuple[object, ...]:
    """Monitors for which it is the same hold each label once between them."""
    identity = counting_identity(monitor)
    keys = "predictions.topic", "predictions.id", "labels.topic", "labels.id", "labels.weight"
    return *map(identity.get, keys), len(monitor.classes), monitor.labels.wait.ms


def _id(stream: StreamConfig) -> str:
    fields = " + ".join(" or ".join(path.text for path in field.paths) for field in stream.id)
    return fields if stream.id_type == "text" else f"{fields} as {stream.id_type}"


def _used(used: bool) -> str:
    return "set" if used else "not set"


def _which(source: LabelSource, sources: tuple[LabelSource, ...]) -> str:
    """Held labels refer to their source by position, so two on one topic must not swap."""
    if sum(other.topic == source.topic for other in sources) == 1:
        return source.topic or ""
    where = sorted(f"{path.text}={list(values)}" for path, values in source.where.items())
    what = source.label.text if source.value is None else f"value={source.value}"
    return f"{source.topic or ''} ({' '.join([what, *where])})"
