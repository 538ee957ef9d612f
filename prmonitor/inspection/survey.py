"""A sample of a monitor's topics, decoded as `run` would decode it, and joined."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from prmonitor.config.document import Location
from prmonitor.config.schema import Endpoint, MonitorConfig, StreamConfig
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.inspection.sampling import Sample
from prmonitor.model.batch import Rejection
from prmonitor.model.events import RETRACTED, Ints, Labels, Predictions, Stream


@dataclass
class Feed:
    """The predictions, or one label source."""

    stream: Stream
    at: Location
    """Its settings, within the monitor's."""
    config: StreamConfig
    sample: Sample
    accepted: int = 0
    filtered: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Rejection] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list)
    values: Counter[str] = field(default_factory=Counter)
    """Of the label field, as they were written."""


@dataclass(frozen=True)
class Pairs:
    """Each label that found a prediction in the sample."""

    found: NDArray[np.bool_]
    """For every label."""
    rows: Ints
    """The prediction of each that did."""
    labels: Labels
    by_event_ms: Ints
    by_arrival_ms: Ints


@dataclass(frozen=True)
class Survey:
    monitor: MonitorConfig
    now_ms: int
    feeds: list[Feed]
    """The predictions, then each label source."""
    predictions: Predictions | None
    labels: Labels | None
    """Without retractions."""
    pairs: Pairs | None


def survey(
    monitor: MonitorConfig, samples: Mapping[str, Sample], registry: Endpoint | None, now_ms: int
) -> Survey:
    def feed(stream: Stream, config: StreamConfig, *at: str | int) -> Feed:
        return Feed(stream, (stream, *at), config, samples[config.topic or ""])

    feeds = [feed("predictions", monitor.predictions)]
    feeds += [feed("labels", s, "sources", i) for i, s in enumerate(monitor.labels.sources)]
    predictions: list[Predictions] = []
    labels: list[Labels] = []
    for own in feeds:
        decoder = Decoder({"": _reading_only(monitor, own)}, registry)
        for messages in own.sample.batches:
            batch = decoder.decode(messages, now_ms)[""]
            predictions += batch.predictions
            labels += [part[part.value != RETRACTED] for part in batch.labels]
            own.accepted += sum(map(len, [*batch.predictions, *batch.labels]))
            for (_, outcome, reason), count in batch.dropped.items():
                if outcome == "rejected":
                    own.rejected[reason] += count
                else:
                    own.filtered += count
            own.examples = {example.reason: example for example in batch.rejections} | own.examples
            (seen,) = decoder.survey(messages, "")
            own.ids = own.ids or seen.ids
            own.values += seen.labels
    scored = Predictions.concatenate(predictions) if predictions else None
    truth = Labels.concatenate(labels) if any(map(len, labels)) else None
    pairs = _join(scored, truth) if scored and truth else None
    return Survey(monitor, now_ms, feeds, scored, truth, pairs)


def _reading_only(monitor: MonitorConfig, feed: Feed) -> MonitorConfig:
    """Take the other feeds off the topic, so that every refusal is known to be this one's."""
    predictions, *sources = (
        config if config is feed.config else config.model_copy(update={"topic": None})
        for config in (monitor.predictions, *monitor.labels.sources)
    )
    labels = monitor.labels.model_copy(update={"sources": tuple(sources)})
    return monitor.model_copy(update={"predictions": predictions, "labels": labels})


def _join(predictions: Predictions, labels: Labels) -> Pairs:
    # Of several predictions with one id, the earliest stands.
    order = np.lexsort((predictions.time, predictions.id))
    rows = order[np.minimum(predictions.id[order].searchsorted(labels.id), len(order) - 1)]
    found = predictions.id[rows] == labels.id
    rows, labels = rows[found], labels[found]
    by_event, by_arrival = (
        labels.time - predictions.time[rows],
        labels.arrival - predictions.arrival[rows],
    )
    return Pairs(found, rows, labels, by_event, by_arrival)
