"""A sample of a monitor's topics, put through the decoder and the join that `run` uses."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.verdict import Verdict
from prmonitor.clock import Clock
from prmonitor.config.document import Location
from prmonitor.config.monitor import MAX_VARIANTS, MonitorConfig
from prmonitor.config.schema import Endpoint
from prmonitor.config.streams import StreamConfig
from prmonitor.export.report import MonitorReport
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.ingest.decode.mapping import LabelMapping, Role, StreamMapping, mapping_for
from prmonitor.ingest.decode.mismatch import Mismatch, id_mismatch
from prmonitor.ingest.decode.values.categories import categories
from prmonitor.ingest.kafka.sample import Sample
from prmonitor.join.changes import Changes
from prmonitor.join.join import JoinState
from prmonitor.join.rows import LABEL, REMOVED, TIME
from prmonitor.kernels.hashing import Hashes
from prmonitor.labels.settlement import Settlement
from prmonitor.model.batch import Batch
from prmonitor.model.events import MAX_TIME_MS, RETRACTED, Ints, Labels, Predictions, Stream
from prmonitor.model.spec import FOREVER_MS, MonitorSpec
from prmonitor.monitor import Monitor

_EXAMPLE_IDS = 5


@dataclass(frozen=True)
class DecodedStream:
    """The predictions, or one label source."""

    stream: Stream
    at: Location
    """Its settings, within the monitor's."""
    config: StreamConfig
    sample: Sample
    batch: Batch = field(default_factory=Batch)
    ids: list[str] = field(default_factory=list)
    """The first few that pass `where`, accepted or not. Commas join the parts of each."""
    values: Counter[str] = field(default_factory=Counter)
    """Likewise of the label field, as they were written."""


@dataclass(frozen=True)
class Matches:
    """The index of each label that found a prediction, and of that prediction."""

    predictions: Ints
    labels: Ints
    outcomes: Counter[str]
    """Of all the predictions."""


@dataclass(frozen=True)
class DryRun:
    monitor: MonitorConfig
    now_ms: int
    streams: list[DecodedStream]
    """The predictions, then each label source."""
    predictions: Predictions
    labels: Labels
    """Without retractions."""
    matches: Matches

    def delays_ms(self) -> tuple[Ints, Ints, Ints]:
        """For each match: by event time, by arrival, and the wait that it needs."""
        scored = self.predictions[self.matches.predictions]
        labelled = self.labels[self.matches.labels]
        by_event, by_arrival = labelled.time - scored.time, labelled.arrival - scored.arrival
        # A label that comes first is held for the wait too.
        return by_event, by_arrival, np.maximum(by_event, abs(by_arrival))

    @cached_property
    def report(self) -> MonitorReport:
        """The counts of the whole sample, with late labels, once everything has settled."""
        windows = (("all", FOREVER_MS),)
        spec = replace(monitor_spec(self.monitor), wait_ms=MAX_TIME_MS, windows=windows, extra=())
        state = JoinState(int(self.predictions.time.max(initial=0)), settlement=Settlement(False))
        counter = Monitor(spec, state)
        for decoded in self.streams:
            counter.apply(Batch(decoded.batch.predictions, decoded.batch.labels))
        counter.finish()
        examples = tuple(self.streams[0].batch.rejections)
        return MonitorReport("", self.monitor, counter.snapshot(), Verdict(), rejections=examples)

    def mismatch(self) -> Mismatch | None:
        def lookup(stream: Stream, ids: Hashes) -> set[int]:
            events = self.predictions if stream == "predictions" else self.labels
            return set(ids[np.isin(ids, events.id)].tolist())

        return id_mismatch([own for each in self.streams for own in each.batch.id_examples], lookup)


def dry_run(
    monitor: MonitorConfig, samples: Mapping[str, Sample], registry: Endpoint | None, now_ms: int
) -> DryRun:
    decoder = Decoder({"": monitor}, registry, Clock())
    roles = [Role(None, is_inspected=True), *map(Role, range(len(monitor.labels.sources)))]
    streams = [_decoded(decoder, mapping_for(monitor, role), samples, now_ms) for role in roles]
    no_predictions, no_labels = bare_events(np.empty(0, np.uint64))
    predictions = Predictions.concatenate(streams[0].batch.predictions or [no_predictions])
    parts = (replace(part, weight=None, tags=None) for own in streams for part in own.batch.labels)
    labels = Labels.concatenate([no_labels, *parts])
    labels = labels[labels.value != RETRACTED]
    return DryRun(monitor, now_ms, streams, predictions, labels, match(predictions, labels))


def _decoded(
    decoder: Decoder, mapping: StreamMapping, samples: Mapping[str, Sample], now_ms: int
) -> DecodedStream:
    """Into a batch of its own, so that every rejection is known to be this stream's."""
    config, source = mapping.config, mapping.role.source
    at = ("predictions",) if source is None else ("labels", "sources", source)
    decoded = DecodedStream(mapping.stream, at, config, samples[config.topic or ""])
    if decoded.sample.messages is None:
        return decoded
    records = decoder.records(decoded.sample.messages, mapping)
    mapping.deliver(records, now_ms, decoded.batch)
    selected = mapping.select(records, Batch())
    parts = mapping.id_parts(selected.records)
    has_id = np.all([selected.valid, *(part.is_scalar for part in parts)], axis=0)
    for row in np.flatnonzero(has_id)[:_EXAMPLE_IDS].tolist():
        decoded.ids.append(",".join(part.text(row) for part in parts))
    if isinstance(mapping, LabelMapping) and mapping.source.value is None:
        found = selected.records.read(categories, mapping.source.label)
        values = (found.values[code] for code in found.codes[selected.valid])
        decoded.values.update(value for value in values if value is not None)
    return decoded


def bare_events(ids: Hashes) -> tuple[Predictions, Labels]:
    """Events of either stream that have nothing but these ids. Of equal ids, the first stands."""
    order, zeros = np.arange(len(ids)), np.zeros(len(ids), np.int64)
    value, source = zeros.astype(np.int16), zeros.astype(np.uint8)
    return (
        Predictions(id=ids, time=order, arrival=order, score=np.zeros((len(ids), 1))),
        Labels(id=ids, time=zeros, arrival=zeros, value=value, source=source),
    )


def match(predictions: Predictions, labels: Labels) -> Matches:
    """Apply the events to a monitor that waits for ever, so that late labels are seen too."""
    thresholds, windows = ((0.5,),) * predictions.score.shape[1], (("all", FOREVER_MS),)
    spec = MonitorSpec(
        MAX_TIME_MS,
        False,
        thresholds,
        windows,
        prediction_weights=True,
        label_weights=True,
        max_variants=MAX_VARIANTS if predictions.variant else 0,
    )
    pairs = [np.empty((0, 2), np.int64)]

    def collect(changes: Changes) -> None:
        # A row ends with the two weights, which here are the events' indexes.
        rows = changes.rows
        rows = rows[(rows[:, LABEL] != 0) & (rows[:, TIME] & REMOVED == 0)]
        pairs.append(rows.view(np.float64)[:, -2:].astype(np.int64))

    monitor = Monitor(spec, JoinState(int(predictions.time.max(initial=0))), collect)
    predictions = replace(predictions, weight=np.arange(len(predictions), dtype=float), segments=())
    labels = replace(labels, weight=np.arange(len(labels), dtype=float))
    # In this order each label overrides those before it, and so shows in the changes.
    monitor.apply(Batch([predictions], [labels[np.lexsort((labels.time, ~labels.source))]]))
    events = monitor.counters().events.items()
    outcomes = Counter({kind: n for (stream, kind, _), n in events if stream == "predictions"})
    scored, labelled = np.concatenate(pairs).T
    return Matches(scored, labelled, outcomes)
