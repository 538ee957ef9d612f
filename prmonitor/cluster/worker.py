"""A replica's share of the work: its lanes and its shards, committed together once a second.

Memory is only a cache of Kafka. Whatever goes wrong, the worker begins a new term: it reads its
lanes again from their committed positions, and restores each shard that differs from its commit.
"""

import logging
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from prmonitor.cluster import records
from prmonitor.cluster.board import DECIDER, Board
from prmonitor.cluster.holding import Holding
from prmonitor.cluster.identity import check_identity, fingerprint
from prmonitor.cluster.lanes import Lanes
from prmonitor.cluster.member import TRANSACTION_MS, Commit, Member, Term
from prmonitor.cluster.records import Record, Seal, dumps, json_of
from prmonitor.cluster.topics import Topics
from prmonitor.config.schema import Config
from prmonitor.daemon import memory
from prmonitor.ingest.kafka.reader import Reader
from prmonitor.ingest.kafka.requests import Place
from prmonitor.model.batch import Problem
from prmonitor.state.checkpoint import IncompleteState

log = logging.getLogger(__name__)

COMMIT_EVENTS = 500_000
"""So many are committed at once, and no more are read until they are on their way."""
COMMIT_BYTES = 128 << 20
"""Past this, further shards wait for the next commit, so that none outlasts its timeout."""
_BUSY_EVENTS = 50_000
_CATCH_UP_MS = 30_000
_STUCK_S = 1.5 * TRANSACTION_MS / 1000


class Pace(NamedTuple):
    """Seconds from one commit to the next, and from one that saves the shards to the next."""

    commit_s: float
    save_s: float


def pace(waiting: int, behind_ms: int) -> Pace:
    """Under load, saving less often writes more rows only once, label and all.

    In catch-up nobody needs fresh counts, and fuller parcels are cheaper to join. A replica that
    has stopped reading to wait for the cluster's clock is not under load, so the clock moves.
    """
    if waiting < _BUSY_EVENTS:
        return Pace(1.0, 0.0)
    return Pace(2.0, 5.0) if behind_ms > _CATCH_UP_MS else Pace(1.0, 2.5)


class Worker:
    def __init__(
        self,
        config: Config,
        config_name: str,
        topics: Topics,
        reader: Reader,
        board: Board,
    ) -> None:
        self._counting = fingerprint(config)
        self.holding = Holding(config, topics, reader, board)
        self.term: Term | None = None
        self.committed_at_ms: int | None = None
        self.failure: Problem | None = None
        self._config, self._config_name, self._topics = config, config_name, topics
        self._reader, self._board, self._clock = reader, board, reader.clock
        self._cut_off_ms = 0
        """When no broker last answered. A long outage ends the term, and the lanes with it."""
        self._limit = memory.MemoryLimit(config)
        self._lanes: Lanes | None = None
        """There once the term's shards are restored."""
        self._save_order: list[int] = []
        self._member = Member(topics, self._counting, self._clock)
        self._turn: Future[Term] | None = None
        self._turn_began = self._term_began = self._saved_at = -math.inf
        self._is_committing = False

    def does(self, config: Config) -> bool:
        """Is this config the same to us?"""
        return fingerprint(config) == self._counting and config.state == self._config.state

    def deciding_term(self) -> Term | None:
        """The present term, if in it we decide the alerts."""
        return self.term if self._lanes and self.term and DECIDER in self.term.shards else None

    def read(self, timeout_s: float) -> bool:
        """Return whether there was anything to wait for."""
        lanes = self._lanes
        clocks = {name: total.counters.watermark_ms for name, total in self._board.totals.items()}
        if not lanes or lanes.waiting >= COMMIT_EVENTS or lanes.is_far_ahead(clocks):
            return False
        lanes.read(timeout_s)
        return True

    def attend(self, alerts: Callable[[], Mapping[str, Any]]) -> None:
        """Follow the group, and commit when it is time. `alerts` gives what we have decided."""
        totals = [total.counts for total in self._board.totals.values()]
        self._limit.enforce(self.holding.monitors(), totals)
        if self._reader.brokers.problem:
            self._cut_off_ms = self._clock.now_ms()
        waited_s = self._clock.timer_s() - self._turn_began
        if self._turn and self._turn.done():
            self._end_turn()
        elif self._turn and waited_s > _STUCK_S:
            # The library waits for a commit without any limit.
            self._member.close()
            self._member, self._turn = Member(self._topics, self._counting, self._clock), None
            self._fail(TimeoutError("Kafka does not answer"))
        if self._turn:
            return
        if self.term and not self._lanes:
            self._take_over(self.term)
        term, lanes = self.term, self._lanes
        if waited_s >= self._pace().commit_s or (lanes and lanes.waiting >= COMMIT_EVENTS):
            self._begin_turn(self._commit(term, lanes, alerts()) if term and lanes else None)

    def close(self) -> None:
        """What is not committed is done again by the next owner."""
        self._member.close()
        self._set_term(None)
        self.holding.close()

    def _begin_turn(self, commit: Commit | None) -> None:
        writers = {seal.writer for seal in self._board.seals.values()}
        self._turn = self._member.turn(self.term, commit, writers)
        self._turn_began, self._is_committing = self._clock.timer_s(), commit is not None

    def _end_turn(self) -> None:
        assert self._turn
        turn, self._turn = self._turn, None
        if error := turn.exception():
            self._fail(error)
            return
        if self._is_committing and self._lanes:
            self._lanes.committed()
            self.committed_at_ms = self._clock.now_ms()
        if self._is_committing or not turn.result().shards:
            self.failure = None
        if turn.result() is not self.term:
            self._set_term(turn.result())

    def _fail(self, error: BaseException) -> None:
        detail = f"This replica cannot commit to cluster {self._topics.group}: {error!r}"
        if not self.failure or self.failure.detail != detail:
            log.warning("%s. It goes back to its last commit.", detail)
        self.failure = Problem("commit_failed", "", detail)
        self._set_term(None)

    def _set_term(self, term: Term | None) -> None:
        if self._lanes:
            self._lanes.close()
        self.term, self._lanes, self._term_began = term, None, self._clock.timer_s()
        if term and term.outvoted:
            who = "This replica" if term.is_outvoted else f"{term.outvoted} other replica(s)"
            log.warning("%s will stand by: the counting config differs from the cluster's.", who)
        if term and not term.shards:
            self.holding.close()

    def _take_over(self, term: Term) -> None:
        board, topics = self._board, self._topics
        if not term.shards or (board.cursor.offset or 0) < term.ends[Place(topics.results, 0)]:
            return
        check_identity(self._config, self._config_name, board)
        try:
            if not self.holding.take_over(term):
                return
        except IncompleteState:
            self._set_term(None)
            return
        stored = {
            name: {
                number: lane
                for number in term.shards
                if (lane := json_of(board.stored[number][name], records.LANE))
            }
            for name in self._config.monitors
        }
        self._lanes = Lanes(self._config, term.shards, topics.shards, stored, self._clock)
        self._lanes.expect_stragglers(self._config.monitors, self._cut_off_ms)
        self._save_order = list(term.shards)
        held = sum(len(monitor.join.buffer) for monitor in self.holding.monitors().values())
        log.info(
            "Holding shards %s of %d, with %d events, after %.1f s.",
            ", ".join(map(str, term.shards)), topics.shards, held,
            self._clock.timer_s() - self._term_began,
        )  # fmt: skip

    def _pace(self) -> Pace:
        watermark_ms = max(total.counters.watermark_ms for total in self._board.totals.values())
        return pace(self._lanes.waiting if self._lanes else 0, self._clock.now_ms() - watermark_ms)

    def _commit(self, term: Term, lanes: Lanes, alerts: Mapping[str, Any]) -> Commit:
        topics, shards, held = self._topics, self.holding.shards(), self.holding.held
        room = COMMIT_BYTES if self._clock.timer_s() >= self._saved_at + self._pace().save_s else 0
        out = [
            Record(topics.shuffle, shard, name, parcel)
            for name, shard, parcel in lanes.parcels(term.generation)
        ]
        for name, number, lane in lanes.stored():
            out += shards[number].writer.records(name, records.LANE, dumps(lane))
        for name, decided in alerts.items():
            out += shards[DECIDER].writer.records(name, records.ALERTS, dumps(decided))
        for number in list(self._save_order):
            offset = held[number].seal.offset
            if room > 0:
                self._saved_at = self._clock.timer_s()
                out += (saved := list(shards[number].save(term.generation)))
                room -= sum(len(record.value or b"") for record in saved)
                offset = held[number].cursor.offset or 0
                self._save_order.append(self._save_order.pop(0))
            held[number].seal = Seal(offset, writer=term.shards[0])
            out.append(held[number].seal.record(topics, number))
        return Commit(out, {number: held[number].seal.offset for number in term.shards})
