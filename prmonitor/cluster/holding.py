"""The shards that one replica holds: restoring them, feeding them, and letting them go."""

from dataclasses import dataclass

from prmonitor.cluster import records
from prmonitor.cluster.board import Board
from prmonitor.cluster.member import Term
from prmonitor.cluster.records import Record, Seal
from prmonitor.cluster.shard import Restoring, Shard
from prmonitor.cluster.topics import Topics
from prmonitor.config.schema import Config
from prmonitor.errors import Failure
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.reader import Reader, Round
from prmonitor.ingest.kafka.requests import Place
from prmonitor.model.batch import Problem
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import IncompleteState

_NEVER_COMMITTED = Seal(token="")


@dataclass
class Held:
    seal: Seal
    """Of the last commit that it was restored from or handed to."""
    cursor: Cursor
    """In the state topic while it is being restored, and then in the shuffle."""
    shard: Restoring | Shard


class Holding:
    def __init__(self, config: Config, topics: Topics, reader: Reader, board: Board) -> None:
        self.held: dict[int, Held] = {}
        self._config, self._topics, self._reader = config, topics, reader
        self._board, self._clock = board, reader.clock
        self._incomplete: set[str] = set()

    def take_over(self, term: Term) -> bool:
        """Call once the board has passed the term's end, until it says that all are restored.

        Raises `IncompleteState` when it takes a new term to tell whether the state is damaged.
        """
        seals = self._board.seals
        for number, held in list(self.held.items()):
            stored = seals.get(number, _NEVER_COMMITTED)
            if number not in term.shards or held.seal.token != stored.token:
                self._reader.remove(self.held.pop(number).cursor)
        for number in set(term.shards) - self.held.keys():
            place = Place(self._topics.state, number)
            if cursor := records.follow(self._reader, place, 0):
                restoring = Restoring(self._board.stored[number], term.ends[place])
                self.held[number] = Held(seals.get(number, _NEVER_COMMITTED), cursor, restoring)
        for number, held in list(self.held.items()):
            if isinstance(held.shard, Restoring) and (held.cursor.offset or 0) >= held.shard.end:
                self._restore(number, held, held.shard)
        return len(self.shards()) == len(term.shards)

    def shards(self) -> dict[int, Shard]:
        return {n: held.shard for n, held in self.held.items() if isinstance(held.shard, Shard)}

    def monitors(self) -> dict[str, Monitor]:
        return {
            f"{name} (shard {number})": kept.monitor
            for number, shard in self.shards().items()
            for name, kept in shard.kept.items()
        }

    def receive(self, record: Record) -> None:
        self.held[record.partition].shard.receive(record)

    def note_damage(self, done: Round) -> None:
        """A former owner finds the shuffle trimmed by its successor, but cannot commit that."""
        damaged = [step.cursor for read in done.reads for step in read.steps if step.damage]
        for cursor in (*damaged, *(gap.cursor for gap in done.gaps)):
            if cursor.place.topic == self._topics.shuffle:
                self.shards()[cursor.place.partition].lose(self._clock.latest_ms())

    def problems(self) -> list[Problem]:
        cursors = [held.cursor for held in self.held.values()]
        return [
            problem
            for topic in (self._topics.state, self._topics.shuffle)
            for problem in self._reader.problems(
                topic, [cursor for cursor in cursors if cursor.place.topic == topic]
            )
        ]

    def close(self) -> None:
        while self.held:
            self._reader.remove(self.held.popitem()[1].cursor)

    def _restore(self, number: int, held: Held, restoring: Restoring) -> None:
        place = Place(self._topics.shuffle, number)
        if not (cursor := records.follow(self._reader, place, held.seal.offset)):
            return
        self._reader.remove(held.cursor)
        held.cursor = cursor
        try:
            monitors = self._config.monitors
            held.shard = Shard(
                self._topics, number, monitors, restoring.stored, self._clock.earliest_ms()
            )
        except IncompleteState:
            # If we were paused and another owner has written since, its commit has another token.
            self._reader.remove(self.held.pop(number).cursor)
            if held.seal.token in self._incomplete:
                raise Failure(
                    f"Records of shard {number} are missing from {self._topics.state} or "
                    f"{self._topics.results}. Stop all replicas and use `prmonitor reset`."
                ) from None
            self._incomplete.add(held.seal.token)
            raise
