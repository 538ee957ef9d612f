"""Decoding Kafka messages for every monitor that reads their topic."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prmonitor.config.schema import Endpoint, MonitorConfig
from prmonitor.core.snapshot import Stream
from prmonitor.errors import Failure
from prmonitor.ingest.decode.categories import categories
from prmonitor.ingest.decode.cells import Cells
from prmonitor.ingest.decode.headers import all_headers
from prmonitor.ingest.decode.ids import id_texts
from prmonitor.ingest.decode.mapping import Given, LabelMapping, StreamMapping, mappings
from prmonitor.ingest.decode.topic import TopicRecords
from prmonitor.ingest.decode.tree import Outline
from prmonitor.ingest.messages import Messages
from prmonitor.ingest.source import Delivery

__all__ = ["Decoder", "RegistryUnavailable", "Seen"]

_SAMPLE_IDS = 5


class RegistryUnavailable(Failure):
    """The messages must be tried again later."""


@dataclass(frozen=True)
class Seen:
    """Raw values among the events that pass `where`, whether or not they were accepted."""

    stream: Stream
    source: int
    """The index of the label source; 0 for predictions."""
    ids: list[str]
    """The first few, with the parts of a composite id joined by commas."""
    labels: Counter[str]


class Decoder:
    """Deliveries may share arrays with each other and with the messages: do not write to them."""

    def __init__(self, monitors: Mapping[str, MonitorConfig], registry: Endpoint | None) -> None:
        self._readers: defaultdict[str | None, list[tuple[str, StreamMapping]]] = defaultdict(list)
        for name, monitor in monitors.items():
            for mapping in mappings(monitor):
                self._readers[mapping.config.topic].append((name, mapping))
        self._outlines: defaultdict[tuple[str, str], Outline] = defaultdict(Outline)

    def decode(
        self, messages: Messages, now_ms: int, monitors: Collection[str] | None = None
    ) -> dict[str, Delivery]:
        """Parse once for all monitors on the topic, or for those named.

        Raises RegistryUnavailable when the same messages must be tried again later.
        """
        parsed: dict[str, TopicRecords] = {}
        deliveries: defaultdict[str, Delivery] = defaultdict(Delivery)
        given = Given(now_ms)
        for name, mapping in self._readers[messages.topic]:
            if monitors is None or name in monitors:
                format = mapping.config.format
                if format not in parsed:
                    parsed[format] = self._records(messages, format)
                mapping.deliver(parsed[format], given, deliveries[name])
        return dict(deliveries)

    def survey(self, messages: Messages, monitor: str) -> list[Seen]:
        """For `check`: what each of the monitor's streams on this topic finds in the messages."""
        return [
            _survey(mapping, self._records(messages, mapping.config.format))
            for name, mapping in self._readers[messages.topic]
            if name == monitor
        ]

    def sample(self, messages: Messages) -> list[dict[str, Any]]:
        """For `init`: the `value`, `key`, `headers` and `format` of each message, as plain Python.

        A key or value that cannot be parsed is given as text.
        """
        records = self._records(messages, "json")
        values, keys = records.texts("value"), records.texts("key")
        return [
            {
                "value": _plain(values, row),
                "key": _plain(keys, row),
                "headers": all_headers(records.data, int(messages.headers_start[row])),
                "format": "json",
            }
            for row in range(len(messages))
        ]

    def _records(self, messages: Messages, format: str) -> TopicRecords:
        return TopicRecords(messages, self._outlines[messages.topic, format], None)


def _survey(mapping: StreamMapping, records: TopicRecords) -> Seen:
    screen = mapping.select(records, Delivery())
    parts = [screen.records.read(id_texts, part) for part in mapping.config.id]
    has_id = np.all([screen.standing, *(part.is_scalar for part in parts)], axis=0)
    rows = np.flatnonzero(has_id)[:_SAMPLE_IDS].tolist()
    ids = [",".join(part.text(row) for part in parts) for row in rows]
    if not isinstance(mapping, LabelMapping):
        return Seen(mapping.stream, 0, ids, Counter())
    labels: Counter[str] = Counter()
    for field in mapping.required:
        found = screen.records.read(categories, field)
        values = (found.values[code] for code in found.codes[screen.standing])
        labels.update(value for value in values if value is not None)
    return Seen(mapping.stream, mapping.index, ids, labels)


def _plain(texts: Cells, row: int) -> Any:
    if not texts[row : row + 1].is_present[0]:
        return None
    try:
        return json.loads(texts.raw(row))
    except (ValueError, RecursionError):
        return texts.text(row)
