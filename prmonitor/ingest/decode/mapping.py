"""The field mapping: from a batch of any format to one stream's events."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.config.schema import MonitorConfig, StreamConfig
from prmonitor.config.values import Field, spelling
from prmonitor.core.events import RETRACTED, Labels, Predictions
from prmonitor.core.snapshot import Stream
from prmonitor.ingest.decode import fields
from prmonitor.ingest.decode.categories import categories
from prmonitor.ingest.decode.cells import ABSENT, TOMBSTONE, Mask
from prmonitor.ingest.decode.ids import id_texts
from prmonitor.ingest.decode.records import Records
from prmonitor.ingest.decode.scores import Scores, reject_several_rows
from prmonitor.ingest.decode.screen import Screen
from prmonitor.ingest.decode.vocabulary import IGNORED, UNKNOWN, Vocabulary
from prmonitor.ingest.source import Delivery
from prmonitor.kernels.hashing import SPREAD, Hashes


@dataclass(frozen=True)
class Role:
    """One stream of a monitor, as a topic or a file holds it."""

    source: int | None
    """The index of a label source, or None for the predictions."""
    has_id: bool = True
    """If not, events are numbered, so a row joins only with itself."""
    has_time: bool = True
    """If not, every event is at time 0."""
    optional: bool = False
    """A row without a label is no event, where it would otherwise be rejected."""


class StreamMapping(ABC):
    stream: Stream

    def __init__(self, config: StreamConfig, role: Role) -> None:
        self.config = config
        self.role = role
        self._numbered = 0
        self._where = fields.Conditions(config.where)

    @abstractmethod
    def deliver(self, records: Records, now_ms: int, delivery: Delivery) -> None: ...

    @property
    def needs_registry(self) -> bool:
        return self.config.format != "json"

    def events(self, records: Records) -> Records:
        return records.each(self.config.each) if self.config.each else records

    def select(self, records: Records, delivery: Delivery, spared: Mask | None = None) -> Screen:
        """Apply `each` and `where`. Rows in `spared` need not be readable."""
        screen = Screen(self.events(records), self.stream, delivery)
        needed = screen.standing.copy() if spared is None else ~spared
        if self.config.where:
            fails, looked_at = self._where.judge(screen.records)
            screen.filter(fails)
            for cells in looked_at:
                screen.reject_faults(needed, cells)
        if each := self.config.each:
            items = records.each(each).items
            screen.reject_faults(needed, items)
            detail = f"`{each.text}` is missing or not a list"
            screen.reject(items.kind == ABSENT, "bad_each", lambda _: detail)
        return screen

    def _ids(self, screen: Screen) -> Hashes:
        if self.role.has_id:
            return fields.read_ids(screen, self.config.id)
        first, self._numbered = self._numbered + 1, self._numbered + screen.records.count
        # An odd multiplier keeps them distinct and spreads them like hashes.
        return np.arange(first, self._numbered + 1, dtype=np.uint64) * SPREAD

    def _common(self, screen: Screen, now_ms: int, retracted: Mask | None) -> dict[str, Any]:
        """The time and weight columns."""
        if self.role.has_time:
            time = fields.read_times(screen, self.config, now_ms, retracted)
        else:
            time = np.zeros(screen.records.count, np.int64)
        arrival, weight = screen.records.arrival, self.config.weight
        if arrival is not None and arrival.min(initial=0) < 0:
            arrival = np.where(arrival < 0, time, arrival)
        return {
            "time": time,
            # A record dated in the future would otherwise be held until then.
            "arrival": time if arrival is None else np.minimum(arrival, now_ms),
            "weight": fields.read_weights(screen, weight, retracted) if weight else None,
        }


class PredictionMapping(StreamMapping):
    stream = "predictions"

    def __init__(self, monitor: MonitorConfig, role: Role) -> None:
        super().__init__(monitor.predictions, role)
        self._decision = monitor.predictions.decision
        self._scores = Scores(monitor.predictions, monitor.classes)
        self._vocabulary = Vocabulary(monitor.labels.sources[0], monitor.classes)
        self._classes = len(monitor.classes)
        self._segments = monitor.segments

    def deliver(self, records: Records, now_ms: int, delivery: Delivery) -> None:
        screen = self.select(records, delivery)
        ids = self._ids(screen)
        if self._decision:
            chosen = _meanings(screen, self._decision, self._vocabulary, "decision")
            targets = np.arange(self._classes) if self._classes else 1
            score = (chosen[:, None] == targets).astype(np.float64)
        else:
            score = self._scores.read(screen)
        common = self._common(screen, now_ms, None)
        segments = tuple(fields.read_segment(screen, field) for field in self._segments)
        events = Predictions(id=ids, score=score, segments=segments, **common)[screen.rows()]
        if len(events):
            delivery.predictions.append(events)


class LabelMapping(StreamMapping):
    stream = "labels"

    def __init__(self, monitor: MonitorConfig, role: Role) -> None:
        self.source = monitor.labels.sources[role.source or 0]
        super().__init__(self.source, role)
        self._vocabulary = Vocabulary(self.source, monitor.classes)
        self._retract = fields.Conditions(self.source.retract)

    def deliver(self, records: Records, now_ms: int, delivery: Delivery) -> None:
        if self.source.retract:
            screen, retracted = self._select_with_retractions(records, delivery)
        else:
            screen, retracted = self.select(records, delivery), None
        if self.role.optional and self.source.value is None:
            found = screen.records.read(categories, self.source.label)
            cells = screen.records.cells(self.source.label)
            unlabelled = found.map(lambda value: spelling(value) is None, np.bool_)
            unlabelled &= (cells.kind >= ABSENT) & ~cells.is_container
            screen.standing &= ~unlabelled if retracted is None else ~unlabelled | retracted
        value = self._values(screen, retracted)
        ids = self._ids(screen)
        common = self._common(screen, now_ms, retracted)
        source = np.full(len(ids), self.role.source, np.uint8)
        events = Labels(id=ids, value=value, source=source, **common)[screen.rows()]
        if len(events):
            delivery.labels.append(events)

    def _select_with_retractions(self, records: Records, delivery: Delivery) -> tuple[Screen, Mask]:
        events = self.events(records)
        fails, looked_at = self._retract.judge(events)
        tombstone = events.cells(self.source.label).kind == TOMBSTONE
        screen = self.select(records, delivery, spared=tombstone)
        for cells in looked_at:
            screen.reject_faults(~tombstone, cells)
        # A tombstone that names no id only follows a delete, which has done the retracting.
        for part in self.source.id:
            screen.filter(tombstone & ~events.read(id_texts, part).is_present)
        return screen, tombstone | ~fails

    def _values(self, screen: Screen, retracted: Mask | None) -> NDArray[np.int16]:
        if self.source.value is None:
            value = _meanings(screen, self.source.label, self._vocabulary, "label", retracted)
        else:
            fixed = self._vocabulary.meaning(self.source.value)
            value = np.full(screen.records.count, fixed, np.int16)
            detail = f"`value` is {self._vocabulary.expected}"
            screen.reject(value < 0, "bad_label", lambda _: detail)
        if retracted is not None:
            value[retracted] = RETRACTED
        return value


def _meanings(
    screen: Screen, field: Field, vocabulary: Vocabulary, noun: str, exempt: Mask | None = None
) -> NDArray[np.int16]:
    reject_several_rows(screen, field)
    found = screen.records.read(categories, field)
    value = found.map(vocabulary.meaning, np.int16)
    if value.min(initial=0) >= 0 and exempt is None and None not in found.values:
        return value
    cells = screen.records.cells(field)
    value[(cells.kind < ABSENT) | cells.is_container] = UNKNOWN
    if exempt is not None:
        value[exempt] = RETRACTED
    screen.filter(value == IGNORED)
    screen.reject_field(value == UNKNOWN, field, noun, vocabulary.expected)
    return value


def mapping_for(monitor: MonitorConfig, role: Role) -> StreamMapping:
    return (PredictionMapping if role.source is None else LabelMapping)(monitor, role)
