"""What a source hands to a monitor, and what it says about itself."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from prmonitor.model.counters import EventCounts
from prmonitor.model.events import OTHER_SEGMENT, Ints, Labels, Predictions, Rows, Stream

EXAMPLES_PER_REASON = 3
CONFLICT = "conflict"
"""The reason of an example that was not rejected, but repeats an id with another score."""
TAGS_OR_CORRECTIONS = (
    "A second label for one id is taken as a correction. Set `multilabel: true` if each is a tag, "
    "or `multilabel: false` if they are corrections"
)


@dataclass(frozen=True)
class Rejection:
    stream: Stream
    reason: str
    """From a small fixed set, because it becomes a metric label."""
    detail: str
    """A short sentence naming the field and the offending value."""
    where: str
    """Topic, partition and offset, or file and line."""


def conflict_advice(
    examples: Iterable[Rejection], has_variants: bool, variants: Collection[str] = ()
) -> str:
    """It names the field that tells the models apart, if that was found."""
    if OTHER_SEGMENT in variants:
        return f"Variants past `max_variants` are all {OTHER_SEGMENT}, so raise that"
    if has_variants:
        return "They have the same variant too, so check `predictions.variant` and the id"
    found = [example.detail for example in examples if example.reason == CONFLICT]
    return (
        found[-1]
        if found
        else (
            "If several models score one id, set `predictions.variant` to the field that names them"
        )
    )


@dataclass(frozen=True)
class Loss:
    """Events that reached Kafka in this period may be gone."""

    stream: Stream
    start_ms: int
    end_ms: int
    unread: bool = True
    """False for history that was already deleted at the first start, which is no incident."""


@dataclass(frozen=True)
class IdTexts:
    """The ids of some events as they were written. Each is a span of `data`."""

    hashes: NDArray[np.uint64]
    data: NDArray[np.uint8]
    start: Ints
    end: Ints
    stream: Stream | None = None

    def __getitem__(self, rows: Rows) -> "IdTexts":
        return IdTexts(self.hashes[rows], self.data, self.start[rows], self.end[rows], self.stream)


@dataclass
class Batch:
    """Everything that can happen to a monitor. It takes effect in the order of these fields."""

    rewind_ms: int | None = field(default=None, kw_only=True)
    """The watermark was in the future, and goes back to this time."""
    arrivals: Ints | None = field(default=None, kw_only=True)
    """For a shard, which gets only some of the events: `arrivals.summarise` of them all."""
    common_values: dict[str, list[str]] = field(default_factory=dict, kw_only=True)
    """Likewise, the most frequent values of each segment field, so that shards name the same."""
    common_variants: list[str] = field(default_factory=list, kw_only=True)
    id_examples: list[tuple[Stream, bytes]] = field(default_factory=list, kw_only=True)
    """The text of some ids in a stream's first batches, to explain why ids do not match."""
    id_texts: list[IdTexts] = field(default_factory=list, kw_only=True)
    """For examples. They lie in the source's buffers, and last only until it next reads."""
    score_warnings: list[str] = field(default_factory=list, kw_only=True)
    """Signs that the wrong number is read as the score. Only `check` and `replay` ask for them."""
    has_bad_segments: bool = field(default=False, kw_only=True)
    """Predictions were rejected that a monitor with fewer segment fields would count."""
    predictions: list[Predictions] = field(default_factory=list)
    labels: list[Labels] = field(default_factory=list)
    dropped: EventCounts = field(default_factory=Counter)
    """Events that were `filtered` or `rejected`."""
    rejections: list[Rejection] = field(default_factory=list)
    """A few examples for each reason."""
    losses: list[Loss] = field(default_factory=list)
    stragglers_until_ms: int = 0
    """Assume no negatives before then: producers that were cut off are still retrying."""
    watermark_ms: int | None = None
    """Everything that reached the monitor's topics before this time has been delivered."""

    @property
    def parts(self) -> list[Predictions | Labels]:
        """Those that have events."""
        return [*filter(len, self.predictions), *filter(len, self.labels)]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def concatenated(self) -> "Batch":
        """With at most one part of each stream, which is cheaper to join than many."""
        predictions, labels = list(filter(len, self.predictions)), list(filter(len, self.labels))
        scored = [Predictions.concatenate(predictions)] if predictions else []
        return replace(self, predictions=scored, labels=labels and [Labels.concatenate(labels)])

    def extend(self, other: "Batch") -> None:
        """With what was read, and not with what moves the time."""
        self.predictions += other.predictions
        self.labels += other.labels
        self.dropped.update(other.dropped)
        self.rejections += other.rejections
        self.id_examples += other.id_examples
        self.id_texts += other.id_texts
        self.score_warnings += other.score_warnings
        self.losses += other.losses
        self.has_bad_segments |= other.has_bad_segments


@dataclass(frozen=True)
class Problem:
    kind: str
    """From a small fixed set, because it becomes a metric label."""
    topic: str
    """Empty when it concerns no topic in particular."""
    detail: str

    @property
    def key(self) -> tuple[str, str]:
        """It is the same problem while this is, whatever the latest detail."""
        return self.kind, self.topic


@dataclass(frozen=True)
class SourceStatus:
    """By monitor."""

    lag: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """Unread messages by topic, where known."""
    problems: Mapping[str, tuple[Problem, ...]] = field(default_factory=dict)
    """What holds the watermark now."""
    caught_up: frozenset[str] = frozenset()
    """Those that have, since this start, once read every partition to its end."""
