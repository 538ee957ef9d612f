"""What a monitor counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_high
from typing import Literal, NamedTuple

from prmonitor.model.events import MAX_AHEAD_MS

View = Literal["live", "settled"]
VIEWS: tuple[View, ...] = ("live", "settled")
BUCKETS_PER_WINDOW = 60
FOREVER_MS = 60 << 44
"""A window so long that all of history falls into its first bucket."""
_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
HISTORY_TIERS = (
    (1000, 2 * _MINUTE), (10_000, 20 * _MINUTE), (_MINUTE, 3 * _HOUR), (10 * _MINUTE, _DAY),
    (_HOUR, 8 * _DAY), (6 * _HOUR, 32 * _DAY), (_DAY, FOREVER_MS),
)  # fmt: skip
"""The width of a bucket of history, and the age up to which it has it. Each divides the next."""
COHORTS, AGE_STEPS = 160, 40
"""At least so many cohorts are kept, and nearly two waits. Step n ends at wait x (n / steps)^4."""
_MATURITY_THRESHOLDS = 12
PAIR_FIELD, PAIR_VALUES = "flagged by", ("variant", "other", "both")
"""Paired cases are counted three times: by each one's score, and by the one that flags less."""

Kind = Literal["scores", "decisions", "conflicts", "relabelled", "pairs"]


class Part(NamedTuple):
    """Predictions of a monitor that are counted on their own. The default is all of them."""

    variant: str = ""
    kind: Kind = "scores"
    """`conflicts` and `relabelled` count once more those whose score or label is in doubt."""
    other: str = ""
    """For `pairs`, the second variant. Its name sorts after the first."""


WHOLE = Part()


def bucket_at(time_ms: int, window_ms: int) -> int:
    return time_ms * BUCKETS_PER_WINDOW // window_ms


def bucket_from(time_ms: int, window_ms: int) -> int:
    """The first bucket that starts at this time or later."""
    return bucket_at(time_ms - 1, window_ms) + 1


def start_of(bucket: int, window_ms: int) -> int:
    return -(-bucket * window_ms // BUCKETS_PER_WINDOW)


@dataclass(frozen=True)
class Horizon:
    """How far from the watermark anything is counted."""

    window_ms: int
    """The longest. An event from before its settled view is too old."""
    ahead_ms: int
    """Later predictions are counted as the watermark comes this near."""
    segments_ms: tuple[int, ...]
    """For each segment field, how long the counts of a value are kept."""


class SourceLimits(NamedTuple):
    """What the config says of one label source."""

    wait_ms: int | None = None
    max_silence_ms: int | None = None


class SourceSpec(NamedTuple):
    """The same as settlement reads it."""

    wait_s: int
    max_silence_s: int | None
    missing_is_negative: bool


@dataclass(frozen=True)
class JoinSpec:
    """All that a join knows of those who count its changes."""

    wait_ms: int
    missing_is_negative: bool
    scores: int
    segments: tuple[str, ...]
    max_segment_values: int
    prediction_weights: bool
    label_weights: bool
    horizon: Horizon
    max_variants: int = 0
    decisions: bool = False
    thresholds: tuple[float, ...] = ()
    """Of any class, ascending. A conflict matters if one lies between its scores."""
    doubts_corrections: bool = False
    """A class that replaces another at once may be a second tag."""
    sources: tuple[SourceLimits, ...] = ()
    """Those beyond it have no limits of their own."""
    has_unobservable: bool = False
    middle: float = 0.5
    """The rate of labels is learned on each side of this threshold."""

    @property
    def fixed(self) -> "JoinSpec":
        """Without the settings in which monitors on one join may differ."""
        horizon = replace(self.horizon, segments_ms=())
        return replace(self, segments=(), thresholds=(), middle=0.0, horizon=horizon)

    @staticmethod
    def serving(specs: Sequence["JoinSpec"], kept: "JoinSpec | None" = None) -> "JoinSpec":
        """All of these, whose `fixed` settings agree. What `kept` has learned stays valid."""
        kept_ms: dict[str, int] = {}
        for own in specs:
            for name, ms in zip(own.segments, own.horizon.segments_ms, strict=True):
                kept_ms[name] = max(ms, kept_ms.get(name, 0))
        return replace(
            specs[0],
            segments=(*kept_ms,),
            horizon=replace(specs[0].horizon, segments_ms=(*kept_ms.values(),)),
            thresholds=tuple(sorted({edge for own in specs for edge in own.thresholds})),
            middle=kept.middle if kept else median_high(own.middle for own in specs),
        )

    def limits(self, source: int) -> SourceLimits:
        return self.sources[source] if source < len(self.sources) else SourceLimits()

    def source(self, index: int) -> SourceSpec:
        wait_ms, silence_ms = self.limits(index)
        wait_s = -(-(wait_ms or self.wait_ms) // 1000)
        return SourceSpec(wait_s, silence_ms and -(-silence_ms // 1000), self.missing_is_negative)

    @property
    def wait_s(self) -> int:
        """Holds are kept in whole seconds, rounded up."""
        return -(-self.wait_ms // 1000)


@dataclass(frozen=True)
class HistogramSpec:
    """One table of counts by time bucket, segment value and score bin."""

    view: View
    """`live` ends now and holds every prediction; `settled` ends `wait` ago, with the settled."""
    window_ms: int
    """Buckets are a sixtieth of this wide: time t lies in bucket `t * 60 // window_ms`."""
    thresholds: tuple[float, ...] | None
    """Ascending. None stands for the fine grid."""
    buckets: int = BUCKETS_PER_WINDOW + 1
    """How many are kept, the one in progress included."""
    target: int = 0
    """The class that is counted against the rest; 0 without classes."""
    top: bool = False
    """Flag a prediction when the target has its highest score. `thresholds` must be (1.0,)."""
    segment: str | None = None
    """The segment field to split by."""
    ages_ms: int = 0
    """If set, it is split by the age at which each change came, in AGE_STEPS up to this one."""


@dataclass(frozen=True)
class Resolution:
    """How the past is cut into buckets."""

    keep_ms: int
    finest_ms: int
    """One of the widths in HISTORY_TIERS."""
    edges_ms: tuple[int, ...] = ()
    """For a replay: fixed buckets, at every multiple of `finest_ms` and wherever else it likes."""

    @property
    def view(self) -> View:
        """Live, so that a long wait hides nothing. In a replay all settles, and is counted once."""
        return "settled" if self.edges_ms else "live"


class ExampleGroup(NamedTuple):
    """Errors at one threshold, of which examples are kept."""

    target: int
    threshold: float
    per: str = ""
    """A segment field, to keep some for each of its values."""
    counted: Kind = "scores"


@dataclass(frozen=True)
class ExampleSpec:
    size: int
    """Of each kind of error."""
    groups: tuple[ExampleGroup, ...]
    resolution: Resolution
    id_fields: int | None = None
    """How many an id has, if it has several. Alone, a binary one may hold their separator."""

    @property
    def has_ids_on_disk(self) -> bool:
        """As a replay has. They are filled in at the end."""
        return bool(self.resolution.edges_ms)


@dataclass(frozen=True)
class MonitorSpec:
    wait_ms: int
    missing_is_negative: bool
    thresholds: tuple[tuple[float, ...], ...]
    """Ascending, for each class; one entry without classes."""
    windows: tuple[tuple[str, int], ...]
    """Name and length in milliseconds."""
    classes: tuple[str, ...] = ()
    segments: tuple[str, ...] = ()
    max_segment_values: int = 50
    prediction_weights: bool = False
    label_weights: bool = False
    extra: tuple[HistogramSpec, ...] = ()
    """Beside the windows' own histograms: what alert rules and estimates read."""
    history: Resolution | None = None
    examples: ExampleSpec | None = None
    lower_is_positive: bool = False
    """Flag scores at or below a threshold. Scores and thresholds stay as the user wrote them."""
    max_variants: int = 0
    """0 without variants."""
    multilabel: bool | None = None
    """None if the config does not say."""
    decisions: tuple[HistogramSpec, ...] | None = None
    """With decisions beside the scores, the `extra` of their counts. Each is a score of 1 or 0."""
    paired: tuple[HistogramSpec, ...] = ()
    """The `extra` of the counts of pairs. Their segment is PAIR_FIELD."""
    kind: Kind = "scores"
    sources: tuple[SourceLimits, ...] = ()
    has_unobservable: bool = False
    learns_maturity: bool = False
    projected: tuple[float, ...] = ()
    """If any are named, the maturity is learned only for these thresholds."""

    def of(self, kind: Kind) -> "MonitorSpec":
        """The spec of a part."""
        if kind == "decisions":
            thresholds = ((0.5,),) * len(self.thresholds)
            scored = replace(self, thresholds=thresholds, lower_is_positive=False)
            return replace(scored, kind=kind, extra=self.decisions or ())
        if kind == "scores":
            return self
        if kind == "pairs":
            return replace(self, kind=kind, extra=self.paired)
        return replace(self, kind=kind, extra=())

    def has_part(self, part: Part) -> bool:
        is_off = {"decisions": self.decisions is None, "relabelled": self.multilabel is not None}
        return bool(part.variant) == bool(self.max_variants) and not is_off.get(part.kind)

    @cached_property
    def join(self) -> JoinSpec:
        kept_ms = dict.fromkeys(self.segments, 0)
        split = (*self.histograms(), *(self.decisions or ()))
        for own in (own for own in split if own.segment in kept_ms):
            reach_ms = start_of(own.buckets, own.window_ms) + self.wait_ms * (own.view == "settled")
            kept_ms[own.segment or ""] = max(kept_ms[own.segment or ""], reach_ms)
        horizon = Horizon(self.longest_ms, self.ahead_ms, (*kept_ms.values(),))
        edges = {edge for own in self.thresholds for edge in own}
        if self.lower_is_positive:
            edges = {math.nextafter(edge, math.inf) for edge in edges}
        return JoinSpec(
            self.wait_ms, self.missing_is_negative, len(self.thresholds), self.segments,
            self.max_segment_values, self.prediction_weights, self.label_weights, horizon,
            self.max_variants, self.decisions is not None,
            tuple(sorted(edges)),
            bool(self.classes) and self.multilabel is None, self.sources, self.has_unobservable,
            median_high(edges or [0.5]),
        )  # fmt: skip

    @property
    def longest_ms(self) -> int:
        return max(ms for _, ms in self.windows)

    @property
    def has_top_class(self) -> bool:
        return bool(self.classes) and not self.multilabel and self.kind == "scores"

    @property
    def ahead_ms(self) -> int:
        """How far past the watermark live histograms reach."""
        return min(MAX_AHEAD_MS, *(ms for _, ms in self.windows))

    def window_specs(self) -> list[tuple[str, HistogramSpec]]:
        """Each window's name with the histogram of its totals, for every view and class."""
        return [
            (name, HistogramSpec(view, window_ms, thresholds, target=target))
            for name, window_ms in self.windows
            for view in VIEWS
            # A window that never ends is read once, when everything has settled.
            if view == "settled" or window_ms != FOREVER_MS
            for target, thresholds in enumerate(self.thresholds)
        ]

    def development(self, target: int) -> HistogramSpec:
        """How each cohort's labels came in as it aged. The maturity is learned from it."""
        thresholds = self.thresholds[target]
        # Maturity changes slowly with the threshold, so a few stand for their neighbours.
        thresholds = thresholds[:: -(-len(thresholds) // _MATURITY_THRESHOLDS)]
        nearest = {min(thresholds, key=lambda own: abs(own - t)) for t in self.projected}
        thresholds = tuple(sorted(nearest)) or thresholds
        cohorts = max(COHORTS, math.ceil(110 * self.wait_ms / self.cohorts_ms))
        spec = HistogramSpec("live", self.cohorts_ms, thresholds, cohorts, target)
        return replace(spec, ages_ms=self.wait_ms)

    @cached_property
    def cohorts_ms(self) -> int:
        """The window whose buckets are cohorts: a second at least, and six hours if it can be.

        Arrivals are known only to the second, and longer cohorts would blur office hours.
        """
        return max(min(self.wait_ms, 15 * _DAY), self.wait_ms // 4, _MINUTE)

    def histograms(self) -> list[HistogramSpec]:
        """The curve, the totals, each segment field, and with classes the top-class counts."""
        specs = []
        for _, totals in self.window_specs():
            if self.kind == "pairs":
                specs += [
                    replace(totals, segment=PAIR_FIELD, thresholds=own)
                    for own in (totals.thresholds, None)
                ]
                continue
            specs += [replace(totals, thresholds=None), totals]
            specs += [replace(totals, segment=segment) for segment in self.segments]
            specs += [replace(totals, thresholds=(1.0,), top=True)] * self.has_top_class
        if self.learns_maturity and self.kind in ("scores", "decisions"):
            specs += map(self.development, range(len(self.thresholds)))
        return list(dict.fromkeys([*specs, *self.extra]))
