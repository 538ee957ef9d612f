"""The shards that one replica owns: restoring them, feeding them, and letting them go."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass

from kafka import TopicPartition

from prmonitor.alerting.plan import monitor_spec
from prmonitor.cluster.kafka import records
from prmonitor.cluster.kafka.member import Generation
from prmonitor.cluster.kafka.names import monitor_of
from prmonitor.cluster.kafka.records import CommitMarker, InternalRecord, Stored, value_of
from prmonitor.cluster.kafka.topics import InternalTopics
from prmonitor.cluster.shards.table import GlobalTable
from prmonitor.cluster.shards.totals import ShardSummary
from prmonitor.cluster.shuffle.exchange import ShuffleReader
from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.schema import Config
from prmonitor.daemon.counting import fresh_state, pool_name
from prmonitor.errors import Failure
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.reader import Poll
from prmonitor.model.batch import Batch, Loss, Problem
from prmonitor.model.events import STREAMS
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.items import IncompleteState
from prmonitor.state.pools import Pools

_NEVER_COMMITTED = CommitMarker(token="")


class Shard:
    """An ordinary monitor for each one in the config, fed from the shuffle."""

    def __init__(
        self,
        topics: InternalTopics,
        number: int,
        monitors: Mapping[str, MonitorConfig],
        stored: Mapping[str, Stored],
        now_ms: int,
        is_superseded: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """From its records in both topics, by monitor. Raises `IncompleteState`.

        What is left of monitors from before a reset is deleted.
        """
        self._is_superseded = is_superseded
        self.states: dict[str, CheckpointedState] = {}
        self.writer = records.ItemWriter(topics, number, stored)
        self._readers: dict[str, ShuffleReader] = {}
        # Format 1 marked a reset by the offset in the shuffle at which the new state begins.
        self._reset_at = {n: records.load(int, stored[n], records.RESET) or 0 for n in stored}
        self._unsaved: list[tuple[str, str, bytes | None]] = [
            (name, item, None)
            for name in filter(is_superseded, stored.keys() - monitors.keys())
            for item in stored[name]
            if "#" not in item
        ]

        def item_names(name: str) -> list[str]:
            own = stored.get(name, {})
            return sorted(n for n in own if "#" not in n and not n.startswith(records.OWN))

        def items(name: str) -> Iterator[tuple[str, bytes]]:
            return ((item, value_of(stored[name], item)) for item in item_names(name))

        for name, config in monitors.items():
            if item_names(name):
                state = CheckpointedState.restore(items(name))
                state.monitor.reconfigure(monitor_spec(config))
            else:
                state = fresh_state(config, now_ms)
            self.states[name] = state
            self._readers[name] = ShuffleReader(
                state.monitor, state.header.position or [0] * topics.shards
            )
        self._pools = Pools(items)
        joins = {name: (self.states[name].join, pool_name(own)) for name, own in monitors.items()}
        self._pools.arrange(joins, [n for n in stored if item_names(n) and not is_superseded(n)])
        for name, own in ((name, stored.get(name, {})) for name in monitors):
            for item in sorted(item for item in own if item.startswith(records.UNREAD)):
                self._readers[name].receive(value_of(own, item))
                self._unsaved.append((name, item, None))

    def receive(self, record: InternalRecord) -> None:
        name, value = record.key, record.value or b""
        if record.offset < self._reset_at.get(name, 0):
            return
        if name in self._readers:
            self._readers[name].receive(value)
        elif not self._is_superseded(name):
            # Sent just before its monitor left the config, and needed if the monitor returns.
            self._unsaved.append((name, f"{records.UNREAD}{record.offset:020}", bytes(value)))

    def lose(self, now_ms: int) -> None:
        """Shuffle batches are missing or damaged."""
        for state in self.states.values():
            since_ms = state.monitor.counts.watermark_ms
            state.monitor.apply(Batch(losses=[Loss(own, since_ms, now_ms) for own in STREAMS]))

    def save(self, generation: int) -> Iterator[InternalRecord]:
        """Unless all of these are committed, the shard must be restored."""
        unsaved, self._unsaved = self._unsaved, []
        for change in (*unsaved, *self._pools.changes()):
            yield from self.writer.records(*change)
        self._pools.saved()
        for name, state in self.states.items():
            reader = self._readers[name]
            state.header.position = reader.watermarks_ms
            caught_up_in = generation if reader.is_caught_up(generation) else None
            summary = records.dumps(ShardSummary.of(state.monitor, caught_up_in))
            for item, value in (*state.changes(), (records.SUMMARY, summary)):
                yield from self.writer.records(name, item, value)
            state.saved()


@dataclass
class _Restoring:
    """Collects a shard's records: those that every replica has, then those in the state topic."""

    stored: defaultdict[str, Stored]
    end: int

    def receive(self, record: InternalRecord) -> None:
        if record.offset < self.end:
            _, monitor, name = records.parse_key(record.key)
            records.put(self.stored[monitor], name, record.value)


@dataclass
class OwnedShard:
    marker: CommitMarker
    """Of the last commit that it was restored from or handed to."""
    cursor: Cursor
    """In the state topic while it is being restored, and then in the shuffle."""
    shard: _Restoring | Shard


class ShardManager:
    def __init__(self, config: Config, table: GlobalTable) -> None:
        self.owned: dict[int, OwnedShard] = {}
        self._config, self._table = config, table
        self._topics, self._reader, self._clock = table.topics, table.reader, table.reader.clock
        self._incomplete: set[str] = set()

    def take_over(self, generation: Generation) -> bool:
        """Call once the table has passed the generation's end, until it says that all are restored.

        Raises `IncompleteState` when it takes a new one to tell whether the state is damaged.
        """
        markers = {n: self._table.markers.get(n, _NEVER_COMMITTED) for n in generation.shards}
        for number, own in list(self.owned.items()):
            if number not in markers or own.marker.token != markers[number].token:
                self._reader.remove(self.owned.pop(number).cursor)
        for number in markers.keys() - self.owned.keys():
            tp = TopicPartition(self._topics.state, number)
            if cursor := records.follow(self._reader, tp, 0):
                restoring = _Restoring(deepcopy(self._table.stored[number]), generation.ends[tp])
                self.owned[number] = OwnedShard(markers[number], cursor, restoring)
        for number, own in list(self.owned.items()):
            if isinstance(own.shard, _Restoring) and (own.cursor.offset or 0) >= own.shard.end:
                self._restore(number, own, own.shard.stored)
        return len(self.shards()) == len(generation.shards)

    def shards(self) -> dict[int, Shard]:
        return {n: own.shard for n, own in self.owned.items() if isinstance(own.shard, Shard)}

    def monitors(self) -> dict[str, Monitor]:
        return {
            f"{monitor_of(name)} (shard {number})": state.monitor
            for number, shard in self.shards().items()
            for name, state in shard.states.items()
        }

    def receive(self, record: InternalRecord) -> None:
        self.owned[record.partition].shard.receive(record)

    def note_damage(self, done: Poll) -> None:
        """A former owner finds the shuffle trimmed by its successor, but cannot commit that."""
        damaged = [move.cursor for read in done.reads for move in read.moves if move.damage]
        for cursor in (*damaged, *(gap.cursor for gap in done.gaps)):
            if cursor.tp.topic == self._topics.shuffle:
                self.shards()[cursor.tp.partition].lose(self._clock.latest_ms())

    def problems(self) -> list[Problem]:
        found = []
        for topic in (self._topics.state, self._topics.shuffle):
            cursors = [own.cursor for own in self.owned.values() if own.cursor.tp.topic == topic]
            found += self._reader.problems(topic, cursors)
        return found

    def close(self) -> None:
        while self.owned:
            self._reader.remove(self.owned.popitem()[1].cursor)

    def _restore(self, number: int, own: OwnedShard, stored: Mapping[str, Stored]) -> None:
        tp = TopicPartition(self._topics.shuffle, number)
        if not (cursor := records.follow(self._reader, tp, own.marker.offset)):
            return
        self._reader.remove(own.cursor)
        own.cursor = cursor
        try:
            monitors, now_ms = self._config.monitors, self._clock.earliest_ms()
            is_superseded = self._table.is_superseded
            own.shard = Shard(self._topics, number, monitors, stored, now_ms, is_superseded)
        except IncompleteState:
            # If we were paused and another owner has written since, its commit has another token.
            self._reader.remove(self.owned.pop(number).cursor)
            if own.marker.token in self._incomplete:
                raise Failure(
                    f"Records of shard {number} are missing from {self._topics.state} or "
                    f"{self._topics.results}. Use `prmonitor reset`."
                ) from None
            self._incomplete.add(own.marker.token)
            raise
