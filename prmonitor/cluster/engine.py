"""Counting as one of several replicas, with all state in Kafka."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.plan import monitor_spec
from prmonitor.clock import Clock
from prmonitor.cluster.board import Board
from prmonitor.cluster.identity import check_identity
from prmonitor.cluster.judge import SharedJudge
from prmonitor.cluster.member import Term
from prmonitor.cluster.records import records_of
from prmonitor.cluster.topics import Topics
from prmonitor.cluster.total import Total
from prmonitor.cluster.worker import Worker
from prmonitor.config.schema import Config
from prmonitor.errors import InputError
from prmonitor.ingest.kafka.progress import read_back_ms
from prmonitor.ingest.kafka.reader import TICK_S, Reader
from prmonitor.model.batch import Problem, Rejection, SourceStatus
from prmonitor.model.counters import Counters

log = logging.getLogger(__name__)

_TURN_S = 0.08
"""The sources, the internal topics and the group share one thread, and none waits longer."""
_FIRST_ANSWER_S = 3.0
"""If Kafka has not answered by then, the replica starts, and says why it has no counts."""
_DIFFERS = (
    "This replica's counting config differs from that of most others, so it takes no shards. "
    "It shows their counts only if it has the same thresholds, windows, segments and bounds."
)


class ClusterEngine:
    def __init__(self, config: Config, config_name: str, clock: Clock) -> None:
        """Raises `Failure` if the topics or the state do not fit, as does `step` after a wait."""
        assert config.cluster
        self.lock = threading.RLock()
        self.checkpointed_at_ms: int | None = None
        self._config_name, self._clock = config_name, clock
        self._topics = Topics(config.kafka, config.cluster)
        self._judges: dict[str, SharedJudge] = {}
        self._caught_up: set[str] = set()
        self._silent: list[int] = []
        self._reader = Reader(config.kafka, clock)
        self._reader.watch(self._topics.names)
        self._board, self._is_loaded = Board(self._topics, clock), False
        self._unreachable: Problem | None = None
        self._start(config)
        try:
            deadline = clock.timer_s() + _FIRST_ANSWER_S
            while not (self._is_loaded or self._unreachable) and clock.timer_s() < deadline:
                self._load(TICK_S)
        except BaseException:
            self._reader.close()
            raise

    def step(self, timeout_s: float) -> Mapping[str, Sequence[Rejection]]:
        if not self._is_loaded:
            self._load(timeout_s)
            return {}
        board, worker = self._board, self._worker
        has_waited = worker.read(min(timeout_s, _TURN_S))
        done = self._reader.read(0 if has_waited else min(timeout_s, _TURN_S))
        worker.holding.note_damage(done)
        for record in records_of(done):
            (board if record.topic == self._topics.results else worker.holding).receive(record)
        with self.lock:
            board.close_round()
        worker.attend(self._decisions)
        self.checkpointed_at_ms = worker.committed_at_ms
        return board.take_examples()

    def counts(self, monitor: str) -> Counts:
        return self._board.totals[monitor].counts

    def counters(self, monitor: str) -> Counters:
        return self._board.totals[monitor].counters

    def has_counts(self, monitor: str) -> bool:
        return self._board.totals[monitor].is_whole

    def is_ready(self) -> bool:
        return self._is_loaded

    def status(self) -> SourceStatus:
        board = self._board
        self._caught_up |= {n for n, total in board.totals.items() if total.caught_up_in}
        if not self._is_loaded:
            shared = [self._unreachable] if self._unreachable else []
        elif shared := self._missing_shards():
            own = self._reader.problems(self._topics.results, [board.cursor])
            shared += own + self._worker.holding.problems()
        return SourceStatus(
            lag={name: board.lag(name) for name in board.totals},
            problems={
                name: tuple({(p.kind, p.topic): p for p in board.problems(name) + shared}.values())
                for name in board.totals
            },
            caught_up=frozenset(self._caught_up),
        )

    def problems(self) -> tuple[Problem, ...]:
        term, failure = self._worker.term, self._worker.failure
        differs = Problem("config_differs", "", _DIFFERS) if term and term.is_outvoted else None
        return tuple(problem for problem in (differs, failure) if problem)

    def saved_alerts(self, monitor: str) -> Any:
        return self._board.alerts(monitor)

    def judge(self, monitor: str, make: Callable[[Any], Evaluator]) -> SharedJudge:
        def mandate() -> Term | None:
            return self._worker.deciding_term() if self._board.totals[monitor].is_whole else None

        def is_caught_up() -> bool:
            term = self._worker.term
            return term is not None and self._board.totals[monitor].caught_up_in == term.generation

        judge = SharedJudge(make, lambda: self._board.alerts(monitor), mandate, is_caught_up)
        self._judges[monitor] = judge
        return judge

    def is_checkpoint_due(self) -> bool:
        return False

    def checkpoint(self, alerts: Mapping[str, Any]) -> None:
        """The worker commits by itself, and an alert is committed before any judge shows it."""

    def reconfigure(self, config: Config) -> None:
        if config.kafka != self._config.kafka:
            raise InputError("In a cluster, a change of kafka needs a restart.")
        check_identity(config, self._config_name, self._board)
        self._judges.clear()
        if self._worker.does(config):
            return
        self._worker.close()
        self._start(config)

    def close(self) -> None:
        self._worker.close()
        self._reader.close()

    def _load(self, timeout_s: float) -> None:
        """Read what the cluster has committed, if Kafka answers within this time."""
        reader, board = self._reader, self._board
        reader.read(timeout_s)
        if problem := reader.brokers.problem:
            if not self._unreachable or self._unreachable.kind != problem.kind:
                log.warning("Waiting for Kafka, which has the counts: %s", problem.detail)
            self._unreachable = problem
        elif reader.brokers.surveys:
            self._topics.prepare(reader)
            board.load(reader)
            check_identity(self._config, self._config_name, board)
            with self.lock:
                board.show(board.totals)
            self._is_loaded = True

    def _start(self, config: Config) -> None:
        self._config, now_ms = config, self._clock.earliest_ms()
        self._board.show(
            {
                name: Total(monitor_spec(own), max(now_ms - read_back_ms(own), 0))
                for name, own in config.monitors.items()
            }
        )
        self._worker = Worker(config, self._config_name, self._topics, self._reader, self._board)

    def _decisions(self) -> dict[str, Any]:
        return {name: own for name, judge in self._judges.items() if (own := judge.decision())}

    def _missing_shards(self) -> list[Problem]:
        silent = self._board.silent()
        listed = ", ".join(map(str, silent[:20])) + ", ..." * (len(silent) > 20)
        detail = f"No replica is committing shards {listed}"
        if silent and not self._silent:
            log.warning("%s. The clock holds until one does.", detail)
        elif self._silent and not silent:
            log.info("Every shard is being committed again.")
        self._silent = silent
        return [Problem("shard_unavailable", "", detail)] if silent else []
