"""A replica's share of the source topics. Each shard comes with a lane: some of the partitions."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from prmonitor.alerting.plan import monitor_spec
from prmonitor.clock import Clock
from prmonitor.cluster.parcels import Sender
from prmonitor.cluster.shuffle import Outbox
from prmonitor.config.schema import Config, KafkaConfig
from prmonitor.daemon.local import stragglers_until_ms
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.progress import AHEAD_MS, read_back_ms
from prmonitor.ingest.kafka.reader import Reader, Round
from prmonitor.ingest.kafka.requests import Place
from prmonitor.ingest.kafka.source import KafkaSource
from prmonitor.model.batch import Problem, Rejection

AHEAD_EVENTS = 6_000_000
"""How much a replica may read beyond the cluster's clock, which reaches it some seconds late."""
_EXAMPLES = 30
_REVIEW_EVERY_S = 1.0

Lane = Mapping[str, Any]
"""What `Lanes.stored` gives for one lane and monitor."""


def lane_of(place: Place, lanes: int) -> int:
    """Each topic starts at another lane, so that small ones do not all fall to the first."""
    return (place.partition + zlib.crc32(place.topic.encode())) % lanes


class _ShareReader(Reader):
    """To its users, the partitions of other replicas are always read to their ends."""

    def __init__(self, config: KafkaConfig, clock: Clock, is_ours: Callable[[Place], bool]) -> None:
        super().__init__(config, clock)
        self._is_ours = is_ours
        self._foreign: set[Cursor] = set()

    def add(self, cursor: Cursor) -> None:
        if self._is_ours(cursor.place):
            super().add(cursor)
        else:
            cursor.offset = None
            self._foreign.add(cursor)

    def remove(self, cursor: Cursor) -> None:
        if cursor in self._foreign:
            self._foreign.remove(cursor)
        else:
            super().remove(cursor)

    def lag(self, cursor: Cursor) -> int | None:
        return 0 if cursor in self._foreign else super().lag(cursor)

    def problems(self, topic: str, cursors: Iterable[Cursor]) -> list[Problem]:
        return super().problems(topic, (c for c in cursors if c not in self._foreign))

    def read(self, timeout_s: float) -> Round:
        done = super().read(timeout_s)
        # Not beyond the last survey: a partition added since then may be ours.
        for cursor in self._foreign:
            cursor.reached_ms = max(cursor.reached_ms, self.brokers.surveyed_ms)
            cursor.at_end = bool(self.brokers.surveys)
        return done


def merge_positions(stored: Mapping[int, Lane], lanes: int) -> dict[str, Any] | None:
    """One position for a `KafkaSource`, from lanes that different replicas may have left."""
    if not stored:
        return None
    topics = {topic for lane in stored.values() for topic in lane["position"]}
    return {topic: _merge_topic(topic, stored, lanes) for topic in topics}


def _merge_topic(topic: str, stored: Mapping[int, Lane], lanes: int) -> dict[str, Any]:
    known = {number: lane["position"][topic] for number, lane in stored.items()}
    ids = {own["id"] for own in known.values()} - {None}
    since_ms = min(own["since_ms"] for own in known.values())

    def partition(index: int) -> dict[str, Any]:
        own = known.get(lane := lane_of(Place(topic, index), lanes))
        if own is None or not own["count"]:
            return {"offset": None, "reached_ms": since_ms, "since_ms": since_ms}
        added = {"offset": 0, "reached_ms": stored[lane]["clock_ms"]}
        fields: dict[str, Any] = own["partitions"].get(str(index), added)
        return fields

    return {
        # If only some lanes saw the topic created anew, all are made to see it again.
        "id": "several" if len(ids) > 1 else next(iter(ids), None),
        "since_ms": since_ms,
        "partitions": [partition(i) for i in range(max(own["count"] for own in known.values()))],
    }


def split_position(position: Mapping[str, Any], lane: int, lanes: int) -> dict[str, Any]:
    return {
        topic: own
        | {
            "count": len(own["partitions"]),
            "partitions": {
                str(index): fields
                for index, fields in enumerate(own["partitions"])
                if lane_of(Place(topic, index), lanes) == lane
            },
        }
        for topic, own in position.items()
    }


class Lanes:
    """Reads from where the lanes were last committed. Dropping it loses nothing."""

    def __init__(
        self,
        config: Config,
        numbers: Sequence[int],
        total: int,
        stored: Mapping[str, Mapping[int, Lane]],
        clock: Clock,
    ) -> None:
        """`stored` is by monitor and lane, for those that have been committed before."""
        self.waiting = 0
        """Events read since the last commit."""
        self._numbers, self._total, self._clock = numbers, total, clock
        self._specs = {name: monitor_spec(own) for name, own in config.monitors.items()}
        clocks = {
            name: min(
                stored[name][n]["clock_ms"]
                if n in stored[name]
                else clock.earliest_ms() - read_back_ms(own)
                for n in numbers
            )
            for name, own in config.monitors.items()
        }
        clocks = {name: max(watermark_ms, 0) for name, watermark_ms in clocks.items()}
        self._outboxes = {n: Outbox(spec, total, clocks[n]) for n, spec in self._specs.items()}
        self._examples: dict[str, list[Rejection]] = {name: [] for name in clocks}
        self._ahead: dict[str, deque[tuple[int, int]]] = {name: deque() for name in clocks}
        self._stragglers_ms = dict.fromkeys(clocks, 0)
        self._review_at = 0.0
        positions = {name: merge_positions(stored[name], total) for name in clocks}
        ours = frozenset(numbers)
        reader = _ShareReader(config.kafka, clock, lambda place: lane_of(place, total) in ours)
        self._source = KafkaSource(config, positions, clocks, clock, reader)

    def is_far_ahead(self, cluster_watermarks_ms: Mapping[str, int]) -> bool:
        """Shards hold what is read ahead of the cluster's clock, and cannot settle it."""
        for name, ahead in self._ahead.items():
            while ahead and ahead[0][0] <= cluster_watermarks_ms[name] + AHEAD_MS:
                ahead.popleft()
        # A replica that some monitor is waiting for goes on, or two could wait for each other.
        is_awaited = any(
            outbox.watermark_ms <= cluster_watermarks_ms[name] + AHEAD_MS
            for name, outbox in self._outboxes.items()
        )
        events = sum(size for ahead in self._ahead.values() for _, size in ahead)
        return not is_awaited and events >= AHEAD_EVENTS

    def read(self, timeout_s: float) -> None:
        for name, batch in self._source.poll(timeout_s).items():
            self._outboxes[name].add(batch)
            self._examples[name] = [*self._examples[name], *batch.rejections][:_EXAMPLES]
            self.waiting += batch.size
        if self._clock.timer_s() >= self._review_at:
            self._review_at, status = self._clock.timer_s() + _REVIEW_EVERY_S, self._source.status()
            self.expect_stragglers(
                filter(status.problems.get, status.caught_up), self._clock.now_ms()
            )

    def expect_stragglers(self, monitors: Iterable[str], cut_off_ms: int) -> None:
        for name in monitors:
            self._stragglers_ms[name] = stragglers_until_ms(self._specs[name], cut_off_ms)

    def parcels(self, generation: int) -> Iterator[tuple[str, int, bytes]]:
        """Monitor, shard and parcel of everything that is waiting."""
        caught_up, self.waiting = self._source.status().caught_up, 0
        for name, outbox in self._outboxes.items():
            within = generation if name in caught_up else None
            sender = Sender(tuple(self._numbers), within)
            if outbox.waiting.size:
                self._ahead[name].append((outbox.watermark_ms, outbox.waiting.size))
            yield from (
                (name, shard, parcel)
                for shard, parcel in outbox.empty(sender, self._stragglers_ms[name])
            )

    def stored(self) -> Iterator[tuple[str, int, Lane]]:
        """Monitor, lane and what to commit for it together with the parcels."""
        status = self._source.status()
        for name, position in self._source.positions().items():
            examples, self._examples[name] = self._examples[name], []
            said = {
                "lag": status.lag.get(name, {}),
                "problems": [asdict(problem) for problem in status.problems.get(name, ())],
                "examples": [asdict(example) for example in examples],
            }
            for lane in self._numbers:
                yield (
                    name,
                    lane,
                    {
                        "position": split_position(position, lane, self._total),
                        "clock_ms": self._outboxes[name].watermark_ms,
                        "status": said if lane == self._numbers[0] else None,
                    },
                )

    def committed(self) -> None:
        self._source.checkpointed()

    def close(self) -> None:
        self._source.close()
