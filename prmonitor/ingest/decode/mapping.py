"""The field mapping: from a batch of any format to one stream's events."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.streams import StreamConfig
from prmonitor.config.values import Field
from prmonitor.ingest.decode import fields, kinds
from prmonitor.ingest.decode.column import Column, Mask
from prmonitor.ingest.decode.conflicts import ConflictWatch
from prmonitor.ingest.decode.records import Records, first_of
from prmonitor.ingest.decode.score_warnings import score_warnings
from prmonitor.ingest.decode.scores import ScoreReader, class_scores
from prmonitor.ingest.decode.validator import RowValidator
from prmonitor.ingest.decode.values.categories import categories
from prmonitor.ingest.decode.values.ids import composite, hashes, id_examples
from prmonitor.ingest.decode.vocabulary import (
    IGNORED,
    Vocabulary,
    decision_vocabulary,
    read_meanings,
    read_tags,
)
from prmonitor.kernels.hashing import SPREAD, Hashes
from prmonitor.model.batch import Batch, IdTexts
from prmonitor.model.events import (
    MORE_TAGS,
    RETRACTED,
    TAGS,
    Floats,
    Labels,
    Predictions,
    Stream,
    tag_bits,
)

_ID_EXAMPLES_PER_BATCH, _BATCHES_WITH_EXAMPLES = 64, 16
_INSPECTED_EVENTS = 1000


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
    is_inspected: bool = False
    """Fill `Batch.score_warnings`. The fields that this looks at slow all later batches."""
    shared_ids: Hashes | None = None
    """Sorted. A row with one of these ids joins only with itself."""


class StreamMapping(ABC):
    stream: Stream

    def __init__(self, config: StreamConfig, role: Role, ignore_id_case: bool) -> None:
        self.config = config
        self.role = role
        self._ignore_id_case = ignore_id_case
        self._numbered = self._exemplified = 0
        self._where = fields.Conditions(config.where)

    @abstractmethod
    def deliver(self, records: Records, now_ms: int, batch: Batch) -> None: ...

    @property
    def needs_registry(self) -> bool:
        return self.config.format != "json"

    def events(self, records: Records) -> Records:
        return records.each(self.config.each) if self.config.each else records

    def select(self, records: Records, batch: Batch, spared: Mask | None = None) -> RowValidator:
        """Apply `each` and `where`. Rows in `spared` need not be readable."""
        validator = RowValidator(self.events(records), self.stream, batch)
        needed = validator.valid.copy() if spared is None else ~spared
        if self.config.where:
            fails, looked_at = self._where.evaluate(validator.records)
            validator.filter(fails)
            for column in looked_at:
                validator.reject_faults(needed, column)
        if each := self.config.each:
            items = records.each(each).items
            validator.reject_faults(needed, items)
            detail = f"`{each.text}` is missing or not a list"
            validator.reject(items.kind == kinds.ABSENT, "bad_each", lambda _: detail)
        return validator

    def id_parts(self, events: Records) -> list[Column]:
        config, ignore_case = self.config, self._ignore_id_case
        return [fields.id_part(events, part, config.id_type, ignore_case) for part in config.id]

    def _ids(self, validator: RowValidator, batch: Batch) -> Hashes:
        records, config = validator.records, self.config
        if not self.role.has_id:
            return self._row_hashes(records.count)
        parts = fields.read_ids(validator, config, self._ignore_id_case)
        if self._exemplified < _BATCHES_WITH_EXAMPLES:
            self._exemplified += 1
            examples = id_examples(parts, validator.valid, _ID_EXAMPLES_PER_BATCH)
            batch.id_examples += [(self.stream, text) for text in examples]
        texts = _composite(records, parts)
        ids = records.once((hashes, id(texts)), lambda: hashes(texts))
        if (shared := self.role.shared_ids) is not None:
            is_shared = shared.take(shared.searchsorted(ids), mode="clip") == ids
            ids = np.where(is_shared, self._row_hashes(records.count), ids)
        if self._ignore_id_case:
            written = [fields.id_part(records, own, config.id_type, False) for own in config.id]
            texts = _composite(records, written)
        found = IdTexts(ids, texts.data, texts.start, texts.end, self.stream)
        batch.id_texts.append(found[validator.rows()])
        return ids

    def _row_hashes(self, count: int) -> Hashes:
        first, self._numbered = self._numbered + 1, self._numbered + count
        # An odd multiplier keeps them distinct and spreads them like hashes.
        return np.arange(first, self._numbered + 1, dtype=np.uint64) * SPREAD

    def _common(
        self, validator: RowValidator, now_ms: int, retracted: Mask | None
    ) -> dict[str, Any]:
        """The time and weight columns."""
        if self.role.has_time:
            time = fields.read_times(validator, self.config, now_ms, retracted)
        else:
            time = np.zeros(validator.records.count, np.int64)
        arrival, weight = validator.records.arrival, self.config.weight
        if arrival is not None and arrival.min(initial=0) < 0:
            arrival = np.where(arrival < 0, time, arrival)
        return {
            "time": time,
            # A record dated in the future would otherwise be held until then.
            "arrival": time if arrival is None else np.minimum(arrival, now_ms),
            "weight": fields.read_weights(validator, weight, retracted) if weight else None,
        }


def _composite(records: Records, parts: list[Column]) -> Column:
    return records.once((composite, *map(id, parts)), lambda: composite(parts))


class PredictionMapping(StreamMapping):
    stream = "predictions"

    def __init__(self, monitor: MonitorConfig, role: Role) -> None:
        super().__init__(monitor.predictions, role, monitor.ignore_id_case)
        self._decision = decision = monitor.predictions.decision
        self._decided = decision and decision_vocabulary(monitor, decision)
        self._has_score, self._variant = monitor.predictions.has_score, monitor.predictions.variant
        self._takes_lists = monitor.takes_lists
        self._monitor, self._scores = monitor, ScoreReader(monitor)
        self._to_inspect = _INSPECTED_EVENTS if role.is_inspected else 0
        self._confidence_of = monitor.predictions.confidence_of
        self._vocabulary = Vocabulary(monitor.labels.sources[0], monitor.classes)
        self._classes = len(monitor.classes)
        self._segments = monitor.segments
        unobservable = monitor.labels.unobservable
        self._unobservable = fields.Conditions(unobservable) if unobservable else None
        taken = *self._scores.fields, monitor.predictions.time or fields.DEFAULT_TIME
        self._conflicts = ConflictWatch([path.text for field in taken for path in field.paths])

    def deliver(self, records: Records, now_ms: int, batch: Batch) -> None:
        validator = self.select(records, batch)
        ids = self._ids(validator, batch)
        decision = self._read_decisions(validator)
        if decision is not None and not self._has_score:
            score, decision = decision[:, 1:].astype(np.float64), None
        else:
            score = self._read_scores(validator)
        common = self._common(validator, now_ms, None)
        dropped = batch.dropped.total()
        segments = tuple(fields.read_segment(validator, field) for field in self._segments)
        batch.has_bad_segments |= batch.dropped.total() > dropped
        variant = (
            fields.read_segment(validator, self._variant, "variant") if self._variant else None
        )
        if self._unobservable:
            common["unobservable"] = ~self._unobservable.evaluate(validator.records)[0]
        events = Predictions(
            id=ids, score=score, segments=segments, variant=variant, decision=decision, **common
        )[validator.rows()]
        if len(events):
            batch.predictions.append(events)
            if self._to_inspect > 0:
                batch.score_warnings += score_warnings(self._monitor, validator)
                self._to_inspect = 0 if batch.score_warnings else self._to_inspect - len(events)
            if self.role.has_id and not self._variant:
                found = self._conflicts.examples(validator.records, validator.valid, events, now_ms)
                batch.rejections += found

    def _read_decisions(self, validator: RowValidator) -> Mask | None:
        """As `Predictions.decision`. Beside a score it may be absent: a shadow makes none."""
        if not (self._decision and self._decided):
            return None
        field, absent, tags = self._decision.field, None, None
        if self._has_score:
            # One that the labels would ignore must not take the score with it.
            meaning = validator.records.read(categories, field).map(self._decided.meaning, np.int16)
            absent = _is_absent(validator.records, field, self._decided) | (meaning == IGNORED)
        if self._takes_lists:
            value, tags = read_tags(validator, field, self._decided, "decision", absent)
        else:
            value = read_meanings(validator, field, self._decided, "decision", absent)
        if tags is None:
            flags = value[:, None] == (np.arange(self._classes) if self._classes else 1)
        else:
            bits = np.unpackbits(tags.view(np.uint8), axis=1, bitorder="little")
            flags = bits[:, : self._classes].astype(np.bool_)
        return np.column_stack([value >= 0, flags])

    def _read_scores(self, validator: RowValidator) -> Floats:
        score = self._scores.read(validator)
        if self._confidence_of is None:
            return score
        predicted = read_meanings(validator, self._confidence_of, self._vocabulary, "decision")
        # The labels' `negative` names no class to be confident in.
        is_none = predicted == TAGS
        validator.reject_field(is_none, self._confidence_of, "decision", self._vocabulary.expected)
        predicted[is_none] = 0
        return class_scores(score[:, 0], predicted, self._classes)


class LabelMapping(StreamMapping):
    stream = "labels"

    def __init__(self, monitor: MonitorConfig, role: Role) -> None:
        self.source = monitor.labels.sources[role.source or 0]
        super().__init__(self.source, role, monitor.ignore_id_case)
        self._vocabulary = Vocabulary(self.source, monitor.classes)
        self._takes_lists, self._multilabel = monitor.takes_lists, monitor.multilabel
        self._retract = fields.Conditions(self.source.retract)

    def deliver(self, records: Records, now_ms: int, batch: Batch) -> None:
        if self.source.retract:
            validator, retracted = self._select_with_retractions(records, batch)
        else:
            validator, retracted = self.select(records, batch), None
        if self.role.optional and self.source.value is None:
            unlabelled = _is_absent(validator.records, self.source.label, self._vocabulary)
            validator.valid &= ~unlabelled if retracted is None else ~unlabelled | retracted
        value, tags = self._values(validator, retracted)
        ids = self._ids(validator, batch)
        common = self._common(validator, now_ms, retracted)
        source = np.full(len(ids), self.role.source, np.uint8)
        common["partition"] = validator.records.partition
        events = Labels(id=ids, value=value, source=source, tags=tags, **common)[validator.rows()]
        if len(events):
            batch.labels.append(events)

    def _select_with_retractions(self, records: Records, batch: Batch) -> tuple[RowValidator, Mask]:
        events = self.events(records)
        fails, looked_at = self._retract.evaluate(events)
        tombstone = events.column(self.source.label).kind == kinds.TOMBSTONE
        validator = self.select(records, batch, spared=tombstone)
        for column in looked_at:
            validator.reject_faults(~tombstone, column)
        # A tombstone that names no id only follows a delete, which has done the retracting.
        for part in self.id_parts(events):
            validator.filter(tombstone & ~part.is_present)
        return validator, tombstone | ~fails

    def _values(
        self, validator: RowValidator, retracted: Mask | None
    ) -> tuple[NDArray[np.int16], NDArray[np.uint64] | None]:
        tags, is_one = None, np.ones(validator.records.count, np.bool_)
        if self.source.value is None and self._takes_lists:
            value, tags = read_tags(
                validator, self.source.label, self._vocabulary, "label", retracted
            )
            if self._multilabel and tags is not None:
                is_one = first_of(self.source.label, validator.records.container).kind != kinds.LIST
        elif self.source.value is None:
            value = read_meanings(
                validator, self.source.label, self._vocabulary, "label", retracted
            )
        else:
            fixed = self._vocabulary.meaning(self.source.value)
            value = np.full(validator.records.count, fixed, np.int16)
            detail = f"`value` is {self._vocabulary.expected}"
            validator.reject(value < 0, "bad_label", lambda _: detail)
        if retracted is not None:
            value[retracted] = RETRACTED
        if tags is None and (self._multilabel or (self._vocabulary.classes and TAGS in value)):
            tags = tag_bits(value, self._vocabulary.classes)
        if self._multilabel:
            value[is_one & (value >= 0)] = MORE_TAGS
        return value, tags


def _is_absent(records: Records, field: Field, vocabulary: Vocabulary) -> Mask:
    column, found = records.column(field), records.read(categories, field)
    is_absent: Mask = found.map(vocabulary.is_absent, np.bool_)
    return is_absent & (column.kind >= kinds.ABSENT) & ~column.is_container


def mapping_for(monitor: MonitorConfig, role: Role) -> StreamMapping:
    return (PredictionMapping if role.source is None else LabelMapping)(monitor, role)
