"""The connections to a cluster's brokers, and what it last said about our topics."""

import contextlib
import math
import queue
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from prmonitor.clock import Clock
from prmonitor.config.schema import KafkaConfig
from prmonitor.ingest.kafka import internals
from prmonitor.ingest.kafka.client import client_options
from prmonitor.ingest.kafka.connection import Address, Connection, ConnectionWorker, Result
from prmonitor.ingest.kafka.faults import LASTING, Fault
from prmonitor.ingest.kafka.requests import Metadata, Topic, describe
from prmonitor.model.batch import Problem

METADATA_REFRESH_S = 1.0
_SECOND_OPINION_EVERY = 20
DEFAULTS = {
    **internals.CONNECTION_DEFAULTS,
    "request_timeout_ms": 10_000,
    "fetch_max_bytes": 8 << 20,
    "max_partition_fetch_bytes": 4 << 20,
}


class Brokers:
    """Used by one thread, which never waits except in `wait` and `call`."""

    def __init__(self, config: KafkaConfig, clock: Clock) -> None:
        self.clock = clock
        self.options = DEFAULTS | client_options(config)
        self.watched: frozenset[str] = frozenset()
        """The topics to ask about."""
        self.topics: Mapping[str, Topic | Problem] = {}
        self.refreshed_ms = self.refreshed_by_ms = 0
        """`topics` lists every partition that existed at the first time. The true time may have
        been as late as the second."""
        self.refreshes = 0
        self.problem: Problem | None = None
        """Why no broker answers."""
        self.is_doubted = False
        """Set while a leader is not where `topics` says."""
        # Not SimpleQueue: if a signal delays it past its timeout, it waits for ever.
        self._answers: queue.Queue[Callable[[], None]] = queue.Queue()
        self._workers: dict[Address | str, ConnectionWorker] = {}
        seeds = internals.parse_addresses(self.options["bootstrap_servers"])
        self._seeds = [Address(*seed) for seed in dict.fromkeys(seeds)]
        self._contacts = list(self._seeds)
        self._faults: dict[Address, Problem] = {}
        self._refresh_at = 0.0

    @property
    def contact(self) -> Address:
        """The broker to ask about the cluster: one that answered, if any did."""
        return self._contacts[0]

    def worker(self, key: Address | str) -> ConnectionWorker:
        if key not in self._workers:
            self._workers[key] = ConnectionWorker(self.options, self._answers)
        return self._workers[key]

    def refresh_metadata(self, slower: int = 1) -> None:
        """Ask about the watched topics, if it is time to, or so many times as long has passed."""
        worker = self.worker("metadata")
        if (
            worker.busy
            or self.clock.timer_s() < self._refresh_at + (slower - 1) * METADATA_REFRESH_S
        ):
            return
        self._refresh_at = self.clock.timer_s() + 0.95 * METADATA_REFRESH_S
        job = partial(describe, names=self.watched)
        done = partial(self._refreshed, self.clock.earliest_ms(), self.clock.now_ms())
        worker.submit(self.contact, job, done, self._refresh_failed)

    def wait_while(self, is_pending: Callable[[], bool], timeout_s: float = math.inf) -> None:
        deadline = self.clock.timer_s() + timeout_s
        while is_pending() and (left_s := deadline - self.clock.timer_s()) > 0:
            self.wait(min(left_s, 1))

    def wait(self, timeout_s: float) -> None:
        """Wait for one answer, then handle all there are."""
        with contextlib.suppress(queue.Empty):
            self._answers.get(timeout=self.clock.real_s(timeout_s))()
        while not self._answers.empty():
            self._answers.get()()

    def call(self, address: Address, job: Callable[[Connection], Result]) -> Result:
        """Run a job and wait for it, raising its `Fault`. This is for commands, not the daemon."""
        results: list[Result] = []
        faults: list[Fault] = []
        worker = self.worker(f"call {address}")
        worker.submit(address, job, results.append, faults.append)
        self.wait_while(lambda: worker.busy)
        if faults:
            raise faults[0]
        return results[0]

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _refreshed(self, asked_ms: int, asked_by_ms: int, metadata: Metadata) -> None:
        self.topics, self.problem = metadata.topics, None
        self.refreshed_ms, self.refreshed_by_ms = asked_ms, asked_by_ms
        self.refreshes += 1
        self._faults.clear()
        known = dict.fromkeys([self.contact, *self._seeds, *metadata.brokers])
        self._contacts = list(dict.fromkeys([*filter(known.__contains__, self._contacts), *known]))
        # A broker that is cut off from the others goes on answering with what it last knew.
        if self.is_doubted and self.refreshes % _SECOND_OPINION_EVERY == 0:
            self._contacts.append(self._contacts.pop(0))
        self._retire(metadata.brokers)

    def _refresh_failed(self, fault: Fault) -> None:
        self._faults[self.contact] = fault.problem
        self._contacts.append(self._contacts.pop(0))
        if self.contact not in self._faults:
            self._refresh_at = 0.0
            return
        problems = [self._faults[seed] for seed in self._seeds]
        self.problem = max(problems, key=lambda problem: problem.kind in LASTING)

    def _retire(self, brokers: Iterable[Address]) -> None:
        """Brokers that are replaced come back under new addresses."""
        for key in self._workers.keys() - set(brokers):
            if isinstance(key, Address) and not self._workers[key].busy:
                self._workers.pop(key).close()
