"""Examples of errors: what one is, and which of a bucket's are kept."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import lz4.frame

from prmonitor.aggregate.history.ids import rank
from prmonitor.join.dictionary import Dictionary
from prmonitor.model.events import ASSUMED, NEGATIVE, PENDING, POSITIVE
from prmonitor.model.spec import ExampleGroup, Kind, MonitorSpec

FALSE_POSITIVE, FALSE_NEGATIVE, SUSPECT = range(3)
"""A suspect is flagged and waits for a label. If none comes, only it has the id's text."""
NO_ERROR = -1
SUSPECTS_PER_EXAMPLE = 5
"""Most turn out to be right."""
FULL_VALUES = 5
"""So many values of a field have a whole sample in each bucket. More of them share that room."""


class Example(NamedTuple):
    """It is stored in this order."""

    id: str
    id_hash: int
    time_ms: int
    score: float
    state: int
    weight: float
    segments: dict[str, str]
    variant: str
    counted: Kind
    target: int

    @property
    def rank(self) -> float:
        return float(rank(self.id_hash, self.weight))

    @property
    def key(self) -> tuple[object, ...]:
        """An id may be used again, and is in both states for a moment as it settles."""
        return self.id_hash, self.time_ms, self.state, self.variant, self.counted, self.target

    def error_at(self, threshold: float, spec: MonitorSpec) -> int:
        is_lower = spec.lower_is_positive and self.counted == "scores"
        is_flagged = self.score <= threshold if is_lower else self.score >= threshold
        return error_of(self.state, is_flagged, spec.missing_is_negative)


def error_of(state: int, is_flagged: bool, missing_is_negative: bool) -> int:
    if not is_flagged:
        return FALSE_NEGATIVE if state == POSITIVE else NO_ERROR
    if state == PENDING and missing_is_negative:
        return SUSPECT
    return FALSE_POSITIVE if state in (NEGATIVE, ASSUMED) else NO_ERROR


def encode(examples: Sequence[Example]) -> bytes:
    return bytes(lz4.frame.compress(json.dumps(examples).encode())) if examples else b""


def decode(value: bytes) -> list[Example]:
    return [Example(*row) for row in json.loads(lz4.frame.decompress(value))]


def rooms(size: int, codes: int, has_suspects: bool) -> tuple[int, int, int]:
    """Of each error in one bucket, for one segment value. One of the codes is the overflow."""
    share = min(max(FULL_VALUES * size // max(codes - 1, 1), 1), size)
    return share, share, SUSPECTS_PER_EXAMPLE * share if has_suspects else 0


class Sample(NamedTuple):
    """The examples of one kind of error, for one group, variant and value, highest first."""

    group: ExampleGroup
    variant: str
    value: str
    error: int
    examples: list[Example]


def samples(
    examples: Iterable[Example],
    groups: Sequence[ExampleGroup],
    spec: MonitorSpec,
    dictionaries: Mapping[str, Dictionary],
) -> Iterator[Sample]:
    """Of one bucket. What is in none of them is not kept."""
    alike = defaultdict(list)
    for example in sorted(examples, key=lambda own: -rank(own.id_hash, own.weight)):
        alike[example.counted, example.target].append(example)
    for group in groups:
        found = defaultdict(list)
        for own in alike[group.counted, group.target]:
            if (error := own.error_at(group.threshold, spec)) != NO_ERROR:
                found[own.variant, own.segments.get(group.per, ""), error].append(own)
        codes = len(dictionaries[group.per].names) if group.per else 1
        room = rooms(spec.examples.size if spec.examples else 0, codes, spec.missing_is_negative)
        for (variant, value, error), ranked in found.items():
            yield Sample(group, variant, value, error, ranked[: room[error]])
