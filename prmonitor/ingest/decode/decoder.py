"""Decoding Kafka messages for every monitor that reads their topic."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from prmonitor.config.schema import Endpoint, MonitorConfig
from prmonitor.config.values import Field, Path
from prmonitor.ingest.decode.column import Column
from prmonitor.ingest.decode.json.tree import PathCache
from prmonitor.ingest.decode.mapping import LabelMapping, Role, StreamMapping, mapping_for
from prmonitor.ingest.decode.registry.client import RegistryUnavailable
from prmonitor.ingest.decode.registry.transcoder import Transcoder, require_extra
from prmonitor.ingest.decode.topic import TopicRecords, all_headers
from prmonitor.ingest.decode.values.categories import categories
from prmonitor.ingest.decode.values.ids import id_texts
from prmonitor.ingest.messages import Messages
from prmonitor.model.batch import Batch
from prmonitor.model.events import Stream

__all__ = ["Decoder", "RegistryUnavailable", "Seen"]

_SAMPLE_IDS = 5
_IMPLIED_NAMES = ("timestamp", "shape")
"""Read although no setting names them."""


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
            for source in (None, *range(len(monitor.labels.sources))):
                mapping = mapping_for(monitor, Role(source))
                self._readers[mapping.config.topic].append((name, mapping))
        self._path_caches: defaultdict[str, PathCache] = defaultdict(PathCache)
        self._sampler = Transcoder(registry, None) if registry else None
        self._transcoder = None
        if registry and any(m.needs_registry for on in self._readers.values() for _, m in on):
            require_extra()
            self._transcoder = Transcoder(
                registry, {*_names(list(monitors.values())), *_IMPLIED_NAMES}
            )

    def decode(
        self, messages: Messages, now_ms: int, monitors: Collection[str] | None = None
    ) -> dict[str, Batch]:
        """Parse once for all monitors on the topic, or for those named.

        Raises RegistryUnavailable when the same messages must be tried again later.
        """
        parsed: dict[bool, TopicRecords] = {}
        batches: defaultdict[str, Batch] = defaultdict(Batch)
        for name, mapping in self._readers[messages.topic]:
            if monitors is None or name in monitors:
                if mapping.needs_registry not in parsed:
                    parsed[mapping.needs_registry] = self._records(messages, mapping)
                mapping.deliver(parsed[mapping.needs_registry], now_ms, batches[name])
        return dict(batches)

    def survey(self, messages: Messages, monitor: str) -> list[Seen]:
        """For `check`: what each of the monitor's streams on this topic finds in the messages."""
        return [
            _survey(mapping, self._records(messages, mapping))
            for name, mapping in self._readers[messages.topic]
            if name == monitor
        ]

    def sample(self, messages: Messages) -> list[dict[str, Any]]:
        """For `init`: the `value`, `key`, `headers` and `format` of each message, as plain Python.

        A key or value that cannot be parsed is given as text.
        """
        records = TopicRecords(messages, PathCache(), self._sampler)
        values, keys = records.texts("value"), records.texts("key")
        return [
            {
                "value": _plain(values, row),
                "key": _plain(keys, row),
                "headers": all_headers(records.data, int(messages.headers_start[row])),
                "format": format,
            }
            for row, format in enumerate(records.formats())
        ]

    def _records(self, messages: Messages, mapping: StreamMapping) -> TopicRecords:
        transcoder = self._transcoder if mapping.needs_registry else None
        return TopicRecords(messages, self._path_caches[messages.topic], transcoder)


def _names(setting: object) -> Iterator[str]:
    """Every name that a path in these settings may pass through, classes included."""
    if isinstance(setting, Path):
        yield from (step for step in setting.steps if isinstance(step, str))
    elif isinstance(setting, Field | BaseModel):
        yield from _names(list(vars(setting).values()))
        yield from getattr(setting, "classes", ())
    elif isinstance(setting, dict | list | tuple):
        for part in setting.items() if isinstance(setting, dict) else setting:
            yield from _names(part)


def _survey(mapping: StreamMapping, records: TopicRecords) -> Seen:
    validator = mapping.select(records, Batch())
    parts = [validator.records.read(id_texts, part) for part in mapping.config.id]
    has_id = np.all([validator.valid, *(part.is_scalar for part in parts)], axis=0)
    rows = np.flatnonzero(has_id)[:_SAMPLE_IDS].tolist()
    ids = [",".join(part.text(row) for part in parts) for row in rows]
    if not isinstance(mapping, LabelMapping):
        return Seen(mapping.stream, 0, ids, Counter())
    labels: Counter[str] = Counter()
    if mapping.source.value is None:
        found = validator.records.read(categories, mapping.source.label)
        values = (found.values[code] for code in found.codes[validator.valid])
        labels.update(value for value in values if value is not None)
    return Seen(mapping.stream, mapping.role.source or 0, ids, labels)


def _plain(texts: Column, row: int) -> Any:
    if not texts[row : row + 1].is_present[0]:
        return None
    try:
        return json.loads(texts.raw(row))
    except (ValueError, RecursionError):
        return texts.text(row)
