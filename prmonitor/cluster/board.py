"""The results topic as every replica sees it: what each shard last committed, and the totals."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from prmonitor.clock import Clock
from prmonitor.cluster import records
from prmonitor.cluster.records import Record, Seal, Stored, json_of
from prmonitor.cluster.topics import Topics
from prmonitor.cluster.total import Total
from prmonitor.errors import Failure
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.patience import Patience
from prmonitor.ingest.kafka.reader import TICK_S, Reader
from prmonitor.ingest.kafka.requests import Place
from prmonitor.model.batch import Problem, Rejection

DECIDER = 0
"""The shard whose owner decides the alerts, and stores them with it."""
SILENT_S = 5.0
"""Owners commit every second or two."""


class Board:
    def __init__(self, topics: Topics, clock: Clock) -> None:
        self._clock = clock
        self.cursor = Cursor("cluster", Place(topics.results, 0), None, 0, reached_ms=0)
        """It stands still until `load`."""
        self.stored = [defaultdict[str, Stored](dict) for _ in range(topics.shards)]
        """By shard and monitor."""
        self.seals: dict[int, Seal] = {}
        self.totals: dict[str, Total] = {}
        self._staged = defaultdict[int, dict[tuple[str, str], bytes | None]](dict)
        self._changed = defaultdict[str, set[str]](set)
        self._awaited = set(range(topics.shards))
        self._sealed_at = [self._clock.timer_s()] * topics.shards
        self._statuses = defaultdict[str, dict[int, Any]](dict)
        self._examples = defaultdict[str, list[Rejection]](list)

    def load(self, reader: Reader) -> None:
        """Read the topic to its end. Raises `Failure`."""
        topic = self.cursor.place.topic
        cursor = records.follow(reader, self.cursor.place, 0)
        if cursor is None:
            raise Failure(f"Topic {topic} cannot be read.")
        self.cursor, patience = cursor, Patience(self._clock)
        while not cursor.at_end:
            for record in records.records_of(reader.read(TICK_S)):
                self.receive(record)
            patience.bear(reader.problems(topic, [cursor]))
        self._examples.clear()

    def receive(self, record: Record) -> None:
        shard, monitor, name = records.parse_key(record.key)
        value = None if record.value is None else bytes(record.value)
        if monitor:
            self._staged[shard][monitor, name] = value
        elif value:
            self._commit(shard, Seal(**json.loads(value)))

    def show(self, totals: Mapping[str, Total]) -> None:
        self.totals = dict(totals)
        self._add_up()

    def close_round(self) -> None:
        """Totals move only when every shard has committed again, so a missing one holds them."""
        if not self._awaited and self.cursor.at_end:
            self._awaited = set(range(len(self.stored)))
            self._add_up()

    def alerts(self, monitor: str) -> Any:
        return json_of(self.stored[DECIDER][monitor], records.ALERTS)

    def take_examples(self) -> Mapping[str, list[Rejection]]:
        examples, self._examples = self._examples, defaultdict(list)
        return {name: own for name, own in examples.items() if name in self.totals}

    def lag(self, monitor: str) -> dict[str, int]:
        """Of the topics for which every replica knows its own."""
        lags = [status["lag"] for status in self._statuses[monitor].values()]
        known = Counter(topic for lag in lags for topic in lag)
        return {t: sum(lag[t] for lag in lags) for t, times in known.items() if times == len(lags)}

    def problems(self, monitor: str) -> list[Problem]:
        """Several replicas may tell of the same one."""
        return [Problem(**p) for r in self._statuses[monitor].values() for p in r["problems"]]

    def silent(self) -> list[int]:
        since = self._clock.timer_s() - SILENT_S
        return [shard for shard, sealed_at in enumerate(self._sealed_at) if sealed_at < since]

    def _commit(self, shard: int, seal: Seal) -> None:
        staged = self._staged.pop(shard, {})
        for (monitor, name), value in staged.items():
            records.put(self.stored[shard][monitor], name, value)
            if monitor in self.totals:
                self._changed[monitor].add(name)
        for monitor in (monitor for monitor, name in staged if name == records.LANE):
            self._statuses[monitor].pop(shard, None)
            lane = json_of(self.stored[shard][monitor], records.LANE)
            if lane and (status := lane["status"]):
                self._statuses[monitor][shard] = status
                self._examples[monitor] += [Rejection(**own) for own in status["examples"]]
        self.seals[shard], self._sealed_at[shard] = seal, self._clock.timer_s()
        self._awaited.discard(shard)

    def _add_up(self) -> None:
        for name, total in self.totals.items():
            total.update([shard[name] for shard in self.stored], self._changed.pop(name, ()))
