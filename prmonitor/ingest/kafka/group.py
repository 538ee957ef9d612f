"""Commits offsets to a consumer group, only so that lag tools can see them."""

import logging
from collections.abc import Mapping
from functools import partial

from kafka import TopicPartition

from prmonitor.ingest.kafka.brokers import Brokers
from prmonitor.ingest.kafka.connection import Address
from prmonitor.ingest.kafka.faults import Fault
from prmonitor.ingest.kafka.requests import commit, find_coordinator

log = logging.getLogger(__name__)

_QUIET_FAILURES = 2
"""A coordinator that is loading or moving fails an attempt or two."""


class Group:
    """A commit that fails is not retried: the next checkpoint brings newer offsets."""

    def __init__(self, name: str, brokers: Brokers) -> None:
        self._name = name
        self._brokers = brokers
        self._worker = brokers.worker("group")
        self._coordinator: Address | None = None
        self._waiting: Mapping[TopicPartition, int] = {}
        self._failures = 0

    def commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        self._waiting = offsets
        self._send()

    def flush(self, timeout_s: float) -> None:
        self._brokers.wait_while(lambda: self._worker.busy, timeout_s)

    def _send(self) -> None:
        if self._worker.busy or not self._waiting:
            return
        if self._coordinator is None:
            find = partial(find_coordinator, group=self._name)
            self._worker.submit(self._brokers.contact, find, self._found, self._failed)
        else:
            job = partial(commit, group=self._name, offsets=self._waiting)
            self._waiting = {}
            self._worker.submit(self._coordinator, job, self._committed, self._failed)

    def _found(self, coordinator: Address) -> None:
        self._coordinator = coordinator
        self._send()

    def _committed(self, _: None) -> None:
        if self._failures > _QUIET_FAILURES:
            log.info("Offsets are committed to group %s again.", self._name)
        self._failures = 0
        self._send()

    def _failed(self, fault: Fault) -> None:
        self._coordinator = None
        if self._failures == _QUIET_FAILURES:
            log.warning(
                "Cannot commit offsets to group %s: %s. Counts are not affected.", self._name, fault
            )
        self._failures += 1
