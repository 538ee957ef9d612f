"""Decoding Kafka messages for every monitor that reads their topic."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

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
        self._readers: defaultdict[str | None, list[tuple[str, StreamMapping]]] = defaultdict(list)
        for name, monitor in monitors.items():
            for source in (None, *range(len(monitor.labels.sources))):
                mapping = mapping_for(monitor, Role(source, is_inspected=inspects))
                self._readers[mapping.config.topic].append((name, mapping))
        self._path_caches: defaultdict[str, PathCache] = defaultdict(PathCache)
        self._transcoder = None
        if registry and any(m.needs_registry for on in self._readers.values() for _, m in on):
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
        for name, mapping in self._readers[messages.topic]:
            if monitors is None or name in monitors:
                if mapping.needs_registry not in parsed:
                    parsed[mapping.needs_registry] = self.records(messages, mapping)
                mapping.deliver(parsed[mapping.needs_registry], now_ms, batches[name])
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
