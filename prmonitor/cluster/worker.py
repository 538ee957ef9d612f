"""A replica's share of the work: source partitions and shards, committed together once a second.

Memory is only a cache of Kafka. Whatever goes wrong, the worker begins a new generation: it reads
the sources again from their committed positions, and restores each shard unlike its last commit.
"""

import logging
import math
from concurrent.futures import Future
from dataclasses import replace

from kafka.errors import InconsistentGroupProtocolError

from prmonitor.cluster.kafka import names, records
from prmonitor.cluster.kafka.assignor import fingerprint
from prmonitor.cluster.kafka.member import TRANSACTION_MS, Commit, Generation, GroupMember
from prmonitor.cluster.kafka.records import ASSIGNMENT, CommitMarker, InternalRecord, dumps, load
from prmonitor.cluster.shards.manager import ShardManager
from prmonitor.cluster.shards.table import GlobalTable
from prmonitor.cluster.shuffle.sources import AssignmentRecord, SourceTask
from prmonitor.config.schema import Config
from prmonitor.daemon.announcer import ABOUT_THE_DAEMON, AlertState, Leadership
from prmonitor.daemon.memory import MemoryLimit
from prmonitor.model.batch import Problem
from prmonitor.state.items import IncompleteState

log = logging.getLogger(__name__)

LEADER_SHARD = 0
"""Its owner decides the alerts, and stores them with it."""
COMMIT_EVENTS = 500_000
"""So many are committed at once, and no more are read until they are on their way."""
COMMIT_BYTES = 128 << 20
"""Past this, further shards wait for the next commit, so that none outlasts its timeout."""
_BUSY_EVENTS = 50_000
_CATCH_UP_MS = 30_000
_STUCK_S = 1.5 * TRANSACTION_MS / 1000
_CONFIG_DIFFERS = Problem(
    "config_differs",
    "",
    "This replica's counting config differs from that of most others, so it takes no shards. "
    "It shows their counts only if it has the same thresholds, windows, segments and bounds.",
)
_VERSION_DIFFERS = Problem(
    "version_differs",
    "",
    "Replicas of a release with another state format hold the shards. This one stands by, and "
    "sends the alerts that they commit. It counts once the last of them has stopped.",
)


class Worker:
    """Also an `AlertStore` and a `NoteStore`. It knows monitors by their stored names."""

    def __init__(self, config: Config, config_name: str, table: GlobalTable) -> None:
        self.manager = ShardManager(config, table)
        self.committed_at_ms: int | None = None
        self.last_good: bytes | None = None
        """For the leader to store."""
        self._config, self._config_name, self._counting = config, config_name, fingerprint(config)
        self._table, self._topics, self._clock = table, table.topics, table.reader.clock
        self._generation: Generation | None = None
        self._failure: Problem | None = None
        self._proposals: dict[str, AlertState] = {}
        self._notes: dict[tuple[str, str], bytes] = {}
        """Those kept in this generation. The table has them only once they are committed."""
        self._unsent_notes: set[tuple[str, str]] = set()
        self._cut_off_ms = 0
        """When no broker last answered. A long outage ends the generation, and its source task."""
        self._limit = MemoryLimit(config)
        self._task: SourceTask | None = None
        """There once the generation's shards are restored."""
        self._save_order: list[int] = []
        self._member = GroupMember(self._topics, self._counting, self._clock)
        self._turn: Future[Generation] | None = None
        self._turn_began = self._entered_at = self._saved_at = -math.inf

    def does(self, config: Config) -> bool:
        """Is this config the same to us?"""
        return fingerprint(config) == self._counting and config.state == self._config.state

    def problems(self) -> tuple[Problem, ...]:
        generation, failure = self._generation, self._failure
        differs = _CONFIG_DIFFERS if generation and generation.is_outvoted else None
        return tuple(problem for problem in (differs, failure) if problem)

    def committed(self, monitor: str) -> AlertState:
        stored = self._table.stored[LEADER_SHARD][monitor]
        return load(AlertState, stored, records.ALERTS) or AlertState()

    def leadership(self, monitor: str) -> Leadership | None:
        generation, total = self._generation, self._table.totals[monitor]
        if generation and LEADER_SHARD in generation.shards and self._task and total.is_whole:
            return Leadership(generation, total.caught_up_in == generation.number)
        return None

    def propose(self, monitor: str, state: AlertState) -> bool:
        """It goes into the next commit, unless the generation ends first."""
        shared = tuple(alert for alert in state.announced if alert.name not in ABOUT_THE_DAEMON)
        self._proposals[monitor] = replace(state, announced=shared)
        return False

    def note(self, monitor: str, name: str) -> bytes | None:
        stored, item = self._table.stored[LEADER_SHARD][monitor], records.NOTE + name
        own = self._notes.get((monitor, item))
        return own or (records.value_of(stored, item) if item in stored else None)

    def keep(self, monitor: str, name: str, value: bytes) -> None:
        if self.leadership(monitor):
            self._notes[monitor, records.NOTE + name] = value
            self._unsent_notes.add((monitor, records.NOTE + name))

    def read(self, timeout_s: float) -> bool:
        """Return whether there was anything to wait for."""
        task = self._task
        if not task or task.waiting >= COMMIT_EVENTS or task.is_far_ahead(self._watermarks_ms()):
            return False
        task.read(timeout_s)
        return True

    def attend(self) -> None:
        """Follow the group, and commit when it is time."""
        totals = [total.counts for total in self._table.totals.values()]
        self._limit.enforce(self.manager.monitors(), totals)
        for shard in self.manager.shards().values():
            for name in shard.states.keys() & self._table.totals.keys():
                pins = self._table.totals[name].counts.dictionaries
                for field, own in shard.states[name].monitor.counts.dictionaries.items():
                    own.pins = pins.get(field, own).pins
        if self._table.reader.brokers.problem:
            self._cut_off_ms = self._clock.now_ms()
        waited_s = self._clock.timer_s() - self._turn_began
        if self._turn and self._turn.done():
            self._end_turn(self._turn)
        elif self._turn and waited_s > _STUCK_S:
            # The library waits for a commit without any limit.
            self._member.close()
            self._member, self._turn = GroupMember(self._topics, self._counting, self._clock), None
            self._fail(TimeoutError("Kafka does not answer"))
        if self._turn:
            return
        if self._generation and not self._task:
            self._take_over(self._generation)
        generation, task, (commit_s, save_s) = self._generation, self._task, self._pace()
        if waited_s >= commit_s or (task and task.waiting >= COMMIT_EVENTS):
            commit = self._commit(generation, task, save_s) if generation and task else None
            writers = {marker.writer for marker in self._table.markers.values()}
            self._turn = self._member.turn(generation, commit, writers)
            self._turn_began = self._clock.timer_s()

    def close(self) -> None:
        self._member.close()
        self._enter(None)
        self.manager.close()

    def _end_turn(self, turn: Future[Generation]) -> None:
        """It carried a commit if there is a source task, as none is started during a turn."""
        self._turn = None
        if error := turn.exception():
            self._fail(error)
            return
        if self._task:
            self._task.source.checkpointed()
            self.committed_at_ms = self._clock.now_ms()
        if self._task or not turn.result().shards or self._failure is _VERSION_DIFFERS:
            self._failure = None
        if turn.result() is not self._generation:
            self._enter(turn.result())

    def _fail(self, error: BaseException) -> None:
        detail = f"This replica cannot commit to cluster {self._topics.group}: {error!r}"
        failure, advice = Problem("commit_failed", "", detail), ". It goes back to its last commit."
        if isinstance(error, InconsistentGroupProtocolError):
            failure, advice = _VERSION_DIFFERS, ""
        if failure != self._failure:
            log.warning("%s%s", failure.detail, advice)
        self._failure = failure
        self._enter(None)

    def _enter(self, generation: Generation | None) -> None:
        if self._task:
            self._task.source.close()
        self._generation, self._task, self._proposals = generation, None, {}
        self._notes, self._unsent_notes = {}, set()
        self._entered_at = self._clock.timer_s()
        if generation and (others := generation.outvoted):
            who = "This replica" if generation.is_outvoted else f"{others} other replica(s)"
            log.warning("%s will stand by: the counting config differs from the cluster's.", who)
        if generation and not generation.shards:
            self.manager.close()

    def _take_over(self, generation: Generation) -> None:
        table, topics, shards = self._table, self._topics, generation.shards
        if not shards or (table.cursor.offset or 0) < generation.ends[table.cursor.tp]:
            return
        table.check_identity(self._config, self._config_name)
        try:
            if not self.manager.take_over(generation):
                return
        except IncompleteState:
            self._enter(None)
            return
        stored = {name: self._positions(name, shards) for name in self._config.monitors}
        self._task = SourceTask(self._config, shards, topics.shards, stored, self._clock)
        self._task.expect_stragglers(self._config.monitors, self._cut_off_ms)
        self._save_order = list(shards)
        held = sum(monitor.counters().held for monitor in self.manager.monitors().values())
        log.info(
            "Holding shards %s of %d, with %d events, after %.1f s.",
            ", ".join(map(str, shards)), topics.shards, held,
            self._clock.timer_s() - self._entered_at,
        )  # fmt: skip

    def _positions(self, monitor: str, shards: tuple[int, ...]) -> dict[int, AssignmentRecord]:
        stored = {shard: self._table.stored[shard][monitor] for shard in shards}
        return {n: own for n in shards if (own := load(AssignmentRecord, stored[n], ASSIGNMENT))}

    def _watermarks_ms(self) -> dict[str, int]:
        return {name: total.counters.watermark_ms for name, total in self._table.totals.items()}

    def _pace(self) -> tuple[float, float]:
        """Seconds from one commit to the next, and from one that saves the shards to the next.

        Under load, saving less often writes more rows only once, label and all. In catch-up nobody
        needs fresh counts, and fuller batches are cheaper to join. A replica that has stopped
        reading to wait for the cluster's watermark is not under load, so the watermark moves.
        """
        if not self._task or self._task.waiting < _BUSY_EVENTS:
            return 1.0, 0.0
        behind_ms = self._clock.now_ms() - max(self._watermarks_ms().values())
        return (2.0, 5.0) if behind_ms > _CATCH_UP_MS else (1.0, 2.5)

    def _last_good_records(self, last_good: bytes) -> list[InternalRecord]:
        shared = self._table.shared
        if names.LAST_GOOD in shared and records.value_of(shared, names.LAST_GOOD) == last_good:
            return []
        writer = records.ItemWriter(self._topics, LEADER_SHARD, {names.SHARED: shared})
        return writer.records(names.SHARED, names.LAST_GOOD, last_good)

    def _commit(self, generation: Generation, task: SourceTask, save_s: float) -> Commit:
        topics, shards, owned = self._topics, self.manager.shards(), self.manager.owned
        room = COMMIT_BYTES if self._clock.timer_s() >= self._saved_at + save_s else 0
        batches = task.batches(generation.number)
        out = [InternalRecord(topics.shuffle, shard, name, value) for name, shard, value in batches]
        for name, number, position in task.positions():
            out += shards[number].writer.records(name, ASSIGNMENT, dumps(position))
        while self._proposals:
            name, state = self._proposals.popitem()
            out += shards[LEADER_SHARD].writer.records(name, records.ALERTS, dumps(state))
        while self._unsent_notes:
            key = self._unsent_notes.pop()
            out += shards[LEADER_SHARD].writer.records(*key, self._notes[key])
        if LEADER_SHARD in shards and self.last_good:
            out += self._last_good_records(self.last_good)
        for number in list(self._save_order):
            offset = owned[number].marker.offset
            if room > 0:
                self._saved_at = self._clock.timer_s()
                out += (saved := list(shards[number].save(generation.number)))
                room -= sum(len(record.value or b"") for record in saved)
                offset = owned[number].cursor.offset or 0
                self._save_order.append(self._save_order.pop(0))
            owned[number].marker = CommitMarker(offset, writer=generation.shards[0])
            out.append(owned[number].marker.record(topics, number))
        return Commit(out, {number: owned[number].marker.offset for number in generation.shards})
