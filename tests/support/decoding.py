"""Decode a few events under settings given as keywords."""

from prmonitor.clock import Clock
from prmonitor.config.monitor import MonitorConfig
from prmonitor.ingest.decode.column import Column
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.ingest.decode.values.ids import hashes as column_hashes
from prmonitor.model.events import Labels, Predictions
from tests.support.messages import make_messages

NOW = 1_790_000_000_000
RECORD_TIME = NOW - 5000


def monitor(predictions=None, labels=None, **settings):
    labels = labels or {}
    return MonitorConfig.model_validate(
        {
            "predictions": {"topic": "p"} | (predictions or {}),
            "labels": {"wait": "1h", "missing": "unknown"}
            | (labels if "sources" in labels else {"topic": "l"} | labels),
            "thresholds": [0.5],
        }
        | settings
    )


class Decoded:
    """A Batch as lists. An attribute is a column of the accepted events."""

    def __init__(self, batch):
        self.batch = batch
        self.dropped = {reason or outcome: n for (_, outcome, reason), n in batch.dropped.items()}
        self.details = [example.detail for example in batch.rejections]
        parts = batch.predictions or batch.labels
        kind = Predictions if batch.predictions else Labels
        self.events = kind.concatenate(parts) if parts else None

    def __getattr__(self, column):
        return [] if self.events is None else getattr(self.events, column).tolist()

    @property
    def scores(self):
        return [score for [score] in self.score]

    def segment(self, index=0):
        segment = self.events.segments[index]
        return [segment.values[code] for code in segment.codes]


def decode(config, topic, values, registry=None, timestamps=RECORD_TIME, **record):
    messages = make_messages(topic, values, timestamps=timestamps, **record)
    return Decoded(Decoder({"m": config}, registry, Clock()).decode(messages, NOW)["m"])


def predictions(values, keys=None, headers=None, **settings):
    return decode(monitor(settings), "p", values, keys=keys, headers=headers)


def labels(values, keys=None, headers=None, **settings):
    return decode(monitor(labels=settings), "l", values, keys=keys, headers=headers)


def hashed(*ids):
    return column_hashes(Column.of_bytes([text.encode() for text in ids])).tolist()
