"""The field mapping: from a batch of any format to one stream's events."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.config.schema import MonitorConfig, StreamConfig
from prmonitor.config.values import Field
from prmonitor.core.events import RETRACTED, Labels, Predictions
from prmonitor.core.snapshot import Stream
from prmonitor.ingest.decode import fields
from prmonitor.ingest.decode.categories import categories
from prmonitor.ingest.decode.cells import ABSENT, TOMBSTONE, Mask
from prmonitor.ingest.decode.ids import Hashes, id_texts
from prmonitor.ingest.decode.records import Records
from prmonitor.ingest.decode.scores import Scores, reject_several_rows
from prmonitor.ingest.decode.screen import Screen
from prmonitor.ingest.decode.vocabulary import IGNORED, UNKNOWN, Vocabulary
from prmonitor.ingest.source import Delivery


@dataclass(frozen=True)
class Given:
    """What the caller knows beyond the events."""

    now_ms: int
    first_id: int | None = None
    """For a file without ids: number its events from here."""
    time_ms: int | None = None
    """For a file without times: the time of all its events."""
    labels_are_optional: bool = False
    """For a file that holds predictions too: a row without a label is just not labelled."""


class StreamMapping(ABC):
    stream: Stream

    def __init__(self, config: StreamConfig) -> None:
        self.config = config
        self._where = fields.Conditions(config.where)

    @property
    @abstractmethod
    def required(self) -> Sequence[Field]:
        """The fields, besides id and time, without which no event is accepted."""

    @abstractmethod
    def deliver(self, records: Records, given: Given, delivery: Delivery) -> None: ...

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

    def _ids(self, screen: Screen, given: Given) -> Hashes:
        if given.first_id is None:
            return fields.read_ids(screen, self.config.id)
        numbers = np.arange(given.first_id, given.first_id + screen.records.count, dtype=np.uint64)
        # An odd multiplier keeps them distinct and spreads them like hashes.
        return (numbers + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)

    def _common(self, screen: Screen, given: Given, retracted: Mask | None) -> dict[str, Any]:
        """The time and weight columns."""
        if given.time_ms is None:
            time = fields.read_times(screen, self.config, given.now_ms, retracted)
        else:
            time = np.full(screen.records.count, given.time_ms)
        arrival, weight = screen.records.arrival, self.config.weight
        if arrival is not None and arrival.min(initial=0) < 0:
            arrival = np.where(arrival < 0, time, arrival)
        return {
            "time": time,
            # A record dated in the future would otherwise be held until then.
            "arrival": time if arrival is None else np.minimum(arrival, given.now_ms),
            "weight": fields.read_weights(screen, weight, retracted) if weight else None,
        }


class PredictionMapping(StreamMapping):
    stream = "predictions"

    def __init__(self, monitor: MonitorConfig) -> None:
        super().__init__(monitor.predictions)
        self._decision = monitor.predictions.decision
        self._scores = Scores(monitor.predictions, monitor.classes)
        self._vocabulary = Vocabulary(monitor.labels.sources[0], monitor.classes)
        self._classes = len(monitor.classes)
        self._segments = monitor.segments

    @property
    def required(self) -> Sequence[Field]:
        return [self._decision] if self._decision else self._scores.columns

    def deliver(self, records: Records, given: Given, delivery: Delivery) -> None:
        screen = self.select(records, delivery)
        if not screen.standing.any():
            return
        ids = self._ids(screen, given)
        if self._decision:
            chosen = _meanings(screen, self._decision, self._vocabulary, "decision")
            targets = np.arange(self._classes) if self._classes else 1
            score = (chosen[:, None] == targets).astype(np.float64)
        else:
            score = self._scores.read(screen)
        common = self._common(screen, given, None)
        segments = tuple(fields.read_segment(screen, field) for field in self._segments)
        events = Predictions(id=ids, score=score, segments=segments, **common)[screen.rows()]
        if len(events):
            delivery.predictions.append(events)


class LabelMapping(StreamMapping):
    stream = "labels"

    def __init__(self, monitor: MonitorConfig, index: int) -> None:
        self.source = monitor.labels.sources[index]
        super().__init__(self.source)
        self.index = index
        self._vocabulary = Vocabulary(self.source, monitor.classes)
        self._retract = fields.Conditions(self.source.retract)

    @property
    def required(self) -> Sequence[Field]:
        return [self.source.label] if self.source.value is None else []

    def deliver(self, records: Records, given: Given, delivery: Delivery) -> None:
        if self.source.retract:
            screen, retracted = self._select_with_retractions(records, delivery)
        else:
            screen, retracted = self.select(records, delivery), None
        if not screen.standing.any():
            return
        if given.labels_are_optional and self.source.value is None:
            unlabelled = ~screen.records.cells(self.source.label).is_present
            screen.standing &= ~unlabelled if retracted is None else ~unlabelled | retracted
        value = self._values(screen, retracted)
        ids = self._ids(screen, given)
        common = self._common(screen, given, retracted)
        source = np.full(len(ids), self.index, np.uint8)
        events = Labels(id=ids, value=value, source=source, **common)[screen.rows()]
        if len(events):
            delivery.labels.append(events)

    def _select_with_retractions(self, records: Records, delivery: Delivery) -> tuple[Screen, Mask]:
        events = self.events(records)
        fails, looked_at = self._retract.judge(events)
        body = [*looked_at, *(events.cells(field) for field in self.required)]
        tombstone = np.any([cells.kind == TOMBSTONE for cells in body], axis=0)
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
    if value.min() >= 0 and exempt is None and None not in found.values:
        return value
    cells = screen.records.cells(field)
    value[(cells.kind < ABSENT) | cells.is_container] = UNKNOWN
    if exempt is not None:
        value[exempt] = RETRACTED
    screen.filter(value == IGNORED)
    screen.reject_field(value == UNKNOWN, field, noun, vocabulary.expected)
    return value


def mappings(monitor: MonitorConfig) -> list[StreamMapping]:
    sources = range(len(monitor.labels.sources))
    return [PredictionMapping(monitor), *(LabelMapping(monitor, index) for index in sources)]
