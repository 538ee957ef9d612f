"""One shard in memory: an ordinary monitor for each one in the config, fed from the shuffle."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from prmonitor.alerting.plan import monitor_spec
from prmonitor.cluster import records
from prmonitor.cluster.records import ItemWriter, Record, Stored, json_of, value_of
from prmonitor.cluster.report import Report
from prmonitor.cluster.shuffle import Inbox
from prmonitor.cluster.topics import Topics
from prmonitor.config.schema import MonitorConfig
from prmonitor.daemon.local import fresh_state
from prmonitor.model.batch import Batch, Loss
from prmonitor.model.events import STREAMS
from prmonitor.state.checkpoint import CheckpointedState


class Shard:
    def __init__(
        self,
        topics: Topics,
        number: int,
        monitors: Mapping[str, MonitorConfig],
        stored: Mapping[str, Stored],
        now_ms: int,
    ) -> None:
        """From its records in both topics, by monitor. Raises `IncompleteState`."""
        self.kept: dict[str, CheckpointedState] = {}
        self.writer = ItemWriter(topics, number, stored)
        self._inboxes: dict[str, Inbox] = {}
        self._reset_at = {n: json_of(own, records.RESET) or 0 for n, own in stored.items()}
        self._unsaved: list[tuple[str, str, bytes | None]] = []
        for name, config in monitors.items():
            own = stored.get(name, {})
            names = sorted(n for n in own if "#" not in n and not n.startswith(records.OWN))
            if names:
                kept = CheckpointedState.restore((item, value_of(own, item)) for item in names)
                kept.monitor.reconfigure(monitor_spec(config))
            else:
                kept = fresh_state(config, now_ms)
            self.kept[name] = kept
            self._inboxes[name] = Inbox(kept.monitor, kept.header.position or [0] * topics.shards)
            for item in sorted(item for item in own if item.startswith(records.PARCEL)):
                self._inboxes[name].receive(value_of(own, item))
                self._unsaved.append((name, item, None))

    def receive(self, record: Record) -> None:
        name, parcel = record.key, record.value or b""
        if record.offset < self._reset_at.get(name, 0):
            return
        if name in self._inboxes:
            self._inboxes[name].receive(parcel)
        else:
            # Sent just before its monitor left the config, and needed if the monitor returns.
            self._unsaved.append((name, f"{records.PARCEL}{record.offset:020}", bytes(parcel)))

    def lose(self, now_ms: int) -> None:
        """Parcels are missing or damaged."""
        for kept in self.kept.values():
            since_ms = kept.monitor.counts.watermark_ms
            kept.monitor.apply(Batch(losses=[Loss(own, since_ms, now_ms) for own in STREAMS]))

    def save(self, generation: int) -> Iterator[Record]:
        """Unless all of these are committed, the shard must be restored."""
        unsaved, self._unsaved = self._unsaved, []
        for change in unsaved:
            yield from self.writer.records(*change)
        for name, kept in self.kept.items():
            inbox = self._inboxes[name]
            kept.header.position = inbox.watermarks_ms
            report = Report.of(kept.monitor, generation if inbox.is_caught_up(generation) else None)
            for item, value in (*kept.changes(), (records.REPORT, report.dump())):
                yield from self.writer.records(name, item, value)
            kept.saved()


class Restoring:
    """Collects a shard's records: those that every replica has, then those in the state topic."""

    def __init__(self, results: Mapping[str, Stored], end: int) -> None:
        self.stored = defaultdict[str, Stored](dict, {n: dict(own) for n, own in results.items()})
        self.end = end

    def receive(self, record: Record) -> None:
        if record.offset < self.end:
            _, monitor, name = records.parse_key(record.key)
            records.put(self.stored[monitor], name, record.value)
