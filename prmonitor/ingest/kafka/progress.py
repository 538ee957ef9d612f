"""How far one monitor has read its topics: its cursors, its clock and its stored position."""

import heapq
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from prmonitor.config.schema import MonitorConfig
from prmonitor.ingest.kafka.cursor import Cursor, Gap
from prmonitor.ingest.kafka.reader import Reader
from prmonitor.ingest.kafka.requests import Place, Topic
from prmonitor.model.batch import Problem
from prmonitor.model.events import Stream
from prmonitor.model.spec import BUCKETS_PER_WINDOW

AHEAD_MS = 10_000
AHEAD_RECORDS = 250_000
"""Partitions this far ahead of the clock are paused once so many records were read ahead."""
_STORED = ("offset", "epoch", "reached_ms", "since_ms", "recreated")


def read_back_ms(config: MonitorConfig) -> int:
    """Enough to fill the settled view of the longest window, with its bucket in progress."""
    window_ms = max(window.ms for window in config.windows)
    return config.labels.wait.ms + window_ms + window_ms // BUCKETS_PER_WINDOW


def streams_by_topic(config: MonitorConfig) -> dict[str, list[Stream]]:
    streams: dict[str, list[Stream]] = {str(config.predictions.topic): ["predictions"]}
    for topic in dict.fromkeys(str(source.topic) for source in config.labels.sources):
        streams.setdefault(topic, []).append("labels")
    return streams


class Progress:
    def __init__(
        self,
        name: str,
        config: MonitorConfig,
        reader: Reader,
        watermark_ms: int,
        position: Mapping[str, Any] | None = None,
    ) -> None:
        """Without a position, reading starts at the clock."""
        self.name = name
        self.watermark_ms = watermark_ms
        self.streams = streams_by_topic(config)
        self.cursors: dict[str, list[Cursor]] = {topic: [] for topic in self.streams}
        self.held: set[str] = set()
        """Topics that must not be read for now."""
        self._reader = reader
        self._wait_ms = config.labels.wait.ms
        self._ahead: list[tuple[int, int]] = []
        self._records_ahead = 0
        self._missing_ms: dict[str, tuple[int, int]] = {}
        """When each topic that has never been read was first and last seen not to exist."""
        self._since_ms = dict.fromkeys(
            self.streams, watermark_ms - self._wait_ms if position else watermark_ms
        )
        for topic, stored in (position or {}).items():
            if topic in self.streams:
                self._since_ms[topic] = stored["since_ms"]
                for index, fields in enumerate(stored["partitions"]):
                    self._add(Cursor(name, Place(topic, index), stored["id"], **fields))

    def __iter__(self) -> Iterator[Cursor]:
        return chain.from_iterable(self.cursors.values())

    def position(self) -> dict[str, Any]:
        return {
            topic: {
                "id": cursors[0].topic_id if cursors else None,
                "since_ms": self._since_ms[topic],
                "partitions": [{key: getattr(c, key) for key in _STORED} for c in cursors],
            }
            for topic, cursors in self.cursors.items()
        }

    def follow(self) -> list[Gap]:
        """Keep a cursor in every partition that the topics have now."""
        brokers, gaps = self._reader.brokers, []
        for name, cursors in self.cursors.items():
            topic = brokers.topics.get(name)
            if not isinstance(topic, Topic):
                if topic and topic.kind == "topic_missing" and not cursors:
                    first_ms, _ = self._missing_ms.get(name, (brokers.surveyed_ms, 0))
                    self._missing_ms[name] = first_ms, brokers.surveyed_ms
                continue
            if not cursors:
                self._start(name, topic, self._since_ms[name], self._since_ms[name])
                gaps += self._absence(name)
            elif cursors[0].topic_id != topic.id:
                self._replace(name, topic)
            # A partition that was added is read from its first offset, whatever its dates.
            for index in range(len(self.cursors[name]), len(topic.leaders)):
                self._add(Cursor(self.name, Place(name, index), topic.id, 0, self.watermark_ms))
        return gaps

    def note_read(self, cursor: Cursor, records: int) -> None:
        if records and cursor.reached_ms > self.watermark_ms + AHEAD_MS:
            heapq.heappush(self._ahead, (cursor.reached_ms, records))
            self._records_ahead += records

    def advance(self) -> None:
        """Move the clock to the slowest partition, and pause those that are far ahead of it.

        The slowest is never paused for being ahead, so nothing waits in a circle.
        """
        if all(self.cursors.values()):
            self.watermark_ms = max(self.watermark_ms, min(cursor.reached_ms for cursor in self))
        horizon_ms = self.watermark_ms + AHEAD_MS
        while self._ahead and self._ahead[0][0] <= horizon_ms:
            self._records_ahead -= heapq.heappop(self._ahead)[1]
        is_full = self._records_ahead >= AHEAD_RECORDS
        for topic, cursors in self.cursors.items():
            is_held = topic in self.held
            for cursor in cursors:
                cursor.paused = is_held or (is_full and cursor.reached_ms > horizon_ms)
                if cursor.paused:
                    cursor.at_end = False

    def rewind(self, to_ms: int, read_again: bool) -> None:
        """Take back every claim to have read beyond this time."""
        self.watermark_ms, self._ahead, self._records_ahead = to_ms, [], 0
        for topic, cursors in self.cursors.items():
            self._since_ms[topic] = to_ms if read_again else min(self._since_ms[topic], to_ms)
            while read_again and cursors:
                self._reader.remove(cursors.pop())
            for cursor in cursors:
                cursor.reached_ms = min(cursor.reached_ms, to_ms)

    def is_at_end(self) -> bool:
        return all(self.cursors.values()) and all(cursor.at_end for cursor in self)

    def lag(self) -> dict[str, int]:
        lags = {t: [self._reader.lag(c) for c in cursors] for t, cursors in self.cursors.items()}
        return {t: sum(filter(None, own)) for t, own in lags.items() if own and None not in own}

    def problems(self) -> list[Problem]:
        found = [
            p for t, cursors in self.cursors.items() for p in self._reader.problems(t, cursors)
        ]
        return list(dict.fromkeys(found))

    def _add(self, cursor: Cursor) -> None:
        self.cursors[cursor.place.topic].append(cursor)
        self._reader.add(cursor)

    def _start(
        self, name: str, topic: Topic, since_ms: int, reached_ms: int, recreated: bool = False
    ) -> None:
        for index in range(len(topic.leaders)):
            place = Place(name, index)
            self._add(Cursor(self.name, place, topic.id, None, reached_ms, since_ms, -1, recreated))

    def _absence(self, name: str) -> list[Gap]:
        """A prediction whose whole wait passed with no topic for its label is no negative."""
        first_ms, last_ms = self._missing_ms.pop(name, (0, 0))
        if last_ms - first_ms <= self._wait_ms:
            return []
        period = self._since_ms[name], last_ms - self._wait_ms
        return [Gap(cursor, "before_start", *period) for cursor in self.cursors[name]]

    def _replace(self, name: str, topic: Topic) -> None:
        old, self.cursors[name] = self.cursors[name], []
        for cursor in old:
            self._reader.remove(cursor)
        if old[0].topic_id is None or topic.id is None:
            # The brokers were upgraded to a version with topic ids. It is the same topic.
            for cursor in old:
                cursor.topic_id = topic.id
                self._add(cursor)
            return
        # The new topic may be a copy of the old. Events since this time are still held, and so
        # are recognised as duplicates; earlier ones would count twice.
        since_ms = max(self.watermark_ms - self._wait_ms, self._since_ms[name])
        self._start(name, topic, since_ms, min(cursor.reached_ms for cursor in old), recreated=True)
