"""Where every event went."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import add, sub
from typing import Annotated, Literal, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from prmonitor.model.events import Stream
from prmonitor.model.variants import Traffic

EventCounts = Annotated[
    Counter[tuple[Stream, str, str]],
    PlainValidator(lambda rows: Counter({tuple(key): count for *key, count in rows})),
    PlainSerializer(lambda counts: [[*key, int(count)] for key, count in counts.items()]),
]
"""By stream, outcome and reason. Only `rejected` has a reason."""
OUTCOMES = (
    "accepted", "duplicate", "conflict", "correction", "late", "too_old", "filtered", "sampled_out",
    "addition",
)  # fmt: skip
"""Every outcome but `rejected`, which comes with a reason."""
FATES = ("pending", "labelled", "assumed_negative", "unlabelled", "shed")
"""Where accepted predictions are now. `shed` ones were dropped from the sample while held."""
DELAY_BOUNDS_S = (
    1, 5, 15, 60, 300, 900, 3600, 14_400, 43_200, 86_400, 259_200, 604_800, 2_592_000, 7_776_000,
)  # fmt: skip


Missing = Literal["silent", "unmatched", "repeated", "rejected", "fewer"]
"""What came instead of the labels that are missing. With `fewer`, nothing did."""
ALL = 0.9
"""From this share on, a source's labels are as good as gone."""


@dataclass(frozen=True)
class LabelFault:
    cause: Missing
    since_ms: int
    share: float
    """Of the source's labels that were expected."""
    source: int = 0
    partition: int | None = None

    @property
    def is_total(self) -> bool:
        return self.share >= ALL and self.partition is None


class Suspicion(NamedTuple):
    """A fall that one shard has too few labels to blame on the feed or on the model."""

    fault: LabelFault
    evidence: float
    """For the feed, as a log likelihood ratio. Those of the shards add."""


class BlindSpot(NamedTuple):
    """The predictions of this period may lack up to this share of a source's labels."""

    start_ms: int
    end_ms: int
    share: float = 1.0
    is_certain: bool = True
    """Otherwise it is too soon to tell the gap from chance."""


@dataclass(frozen=True)
class FeedState:
    last_ms: int | None = None
    """When the latest event before the watermark arrived; None if none ever has."""
    usual_gap_ms: int = 1000
    """The longest silence that the feed's own history shows to be normal."""
    stopped: bool = False
    """Silent for far longer than that. For labels: a source has all but no usable ones."""
    earliest_ms: int = 0
    latest_ms: int = 0
    """For predictions: between how soon and how long after their own time nearly all arrive."""
    stops_at_ms: int | None = None
    """When this may next change, if nothing more arrives."""
    faults: tuple[LabelFault, ...] = ()
    blind_spots: tuple[BlindSpot, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    """All three are for labels."""


@dataclass(frozen=True)
class Counters:
    """Since the state was created."""

    watermark_ms: int
    events: EventCounts
    fates: Mapping[str, int]
    matched_labels: int
    """Accepted labels that found their prediction."""
    orphan_labels: int
    """Accepted labels that never did."""
    delay_counts: tuple[int, ...]
    """First labels by delay in event time, per DELAY_BOUNDS_S and one beyond; not cumulative."""
    delay_sum_s: float
    feeds: Mapping[Stream, FeedState]
    held: int
    """Predictions and labels in memory."""
    held_bytes: int
    sample_share: float
    """The share of ids that is kept: 1 until memory runs out."""
    losses: int
    """How often events were deleted or damaged in Kafka before they were read."""
    last_loss_ms: int | None
    """The watermark at the latest loss."""
    variants: Mapping[str, Traffic] = field(default_factory=dict)


@dataclass(frozen=True)
class CounterOffset:
    """The difference between two `Counters`, in all that adds up. It is stored."""

    events: EventCounts
    fates: dict[str, int]
    delay_counts: tuple[int, ...]
    delay_sum_s: float
    totals: dict[str, int]

    @staticmethod
    def between(base: Counters, own: Counters) -> "CounterOffset":
        events, names = own.events.copy(), ("matched_labels", "orphan_labels", "losses")
        events.subtract(base.events)
        return CounterOffset(
            events,
            {fate: own.fates[fate] - base.fates[fate] for fate in FATES},
            tuple(map(sub, own.delay_counts, base.delay_counts)),
            own.delay_sum_s - base.delay_sum_s,
            {name: getattr(own, name) - getattr(base, name) for name in names},
        )

    def added_to(self, base: Counters) -> Counters:
        events = base.events.copy()
        events.update(self.events)
        totals = {name: getattr(base, name) + more for name, more in self.totals.items()}
        return replace(
            base,
            events=events,
            fates={fate: base.fates[fate] + self.fates[fate] for fate in FATES},
            delay_counts=tuple(map(add, base.delay_counts, self.delay_counts)),
            delay_sum_s=base.delay_sum_s + self.delay_sum_s,
            last_loss_ms=base.last_loss_ms if totals["losses"] else None,
            **totals,
        )
