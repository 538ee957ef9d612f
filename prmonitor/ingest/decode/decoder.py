"""Decoding Kafka messages for every monitor that reads their topic."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from prmonitor.clock import Clock
from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.schema import Endpoint
from prmonitor.config.values import Choice, Field, Path
from prmonitor.ingest.decode.json.tree import PathCache
from prmonitor.ingest.decode.mapping import Role, StreamMapping, mapping_for
from prmonitor.ingest.decode.registry.transcoder import Transcoder
from prmonitor.ingest.decode.scores import IMPLIED_NAMES
from prmonitor.ingest.decode.topic import TopicRecords
from prmonitor.ingest.messages import Messages
from prmonitor.model.batch import Batch

_IMPLIED_NAMES = ("timestamp", "shape", "schema", "payload", *IMPLIED_NAMES)
"""Read although no setting names them."""


class _Reader(NamedTuple):
    """Monitors that split predictions by `where` mostly read the same labels."""

    mapping: StreamMapping
    settings: object
    monitors: list[str]


def _label_settings(monitor: MonitorConfig, source: int) -> object:
    own = monitor.labels.sources[source]
    return source, own, monitor.classes, monitor.multilabel, monitor.ignore_id_case


class Decoder:
    """Batches may share arrays with each other and with the messages: do not write to them."""

    def __init__(
        self,
        monitors: Mapping[str, MonitorConfig],
        registry: Endpoint | None,
        clock: Clock,
        *,
        inspects: bool = False,
    ) -> None:
        self._readers: defaultdict[str | None, list[_Reader]] = defaultdict(list)
        for name, monitor in monitors.items():
            for source in (None, *range(len(monitor.labels.sources))):
                mapping = mapping_for(monitor, Role(source, is_inspected=inspects))
                readers = self._readers[mapping.config.topic]
                settings = name if source is None else _label_settings(monitor, source)
                if alike := next((own for own in readers if own.settings == settings), None):
                    alike.monitors.append(name)
                else:
                    readers.append(_Reader(mapping, settings, [name]))
        self._path_caches: defaultdict[str, PathCache] = defaultdict(PathCache)
        self._transcoder = None
        if registry and any(r.mapping.needs_registry for on in self._readers.values() for r in on):
            self._transcoder = Transcoder(
                registry, {*_names(list(monitors.values())), *_IMPLIED_NAMES}, clock
            )

    def decode(
        self, messages: Messages, now_ms: int, monitors: Collection[str] | None = None
    ) -> dict[str, Batch]:
        """Parse once for all monitors on the topic, or for those named.

        Raises RegistryUnavailable when the same messages must be tried again later.
        """
        parsed: dict[bool, TopicRecords] = {}
        batches: defaultdict[str, Batch] = defaultdict(Batch)
        for mapping, _, names in self._readers[messages.topic]:
            if names := [name for name in names if monitors is None or name in monitors]:
                if mapping.needs_registry not in parsed:
                    parsed[mapping.needs_registry] = self.records(messages, mapping)
                own = Batch() if names[1:] else batches[names.pop()]
                mapping.deliver(parsed[mapping.needs_registry], now_ms, own)
                for name in names:
                    batches[name].extend(own)
        return dict(batches)

    def records(self, messages: Messages, mapping: StreamMapping) -> TopicRecords:
        transcoder = self._transcoder if mapping.needs_registry else None
        return TopicRecords(messages, self._path_caches[messages.topic], transcoder)


def _names(setting: object) -> Iterator[str]:
    """Every name that a path in these settings may pass through, classes included."""
    if isinstance(setting, Path):
        yield from (step for step in setting.steps if isinstance(step, str))
        yield from (step.name for step in setting.steps if isinstance(step, Choice))
    elif isinstance(setting, Field | BaseModel):
        yield from _names(list(vars(setting).values()))
        yield from getattr(setting, "classes", ())
    elif isinstance(setting, dict | list | tuple):
        for part in setting.items() if isinstance(setting, dict) else setting:
            yield from _names(part)
