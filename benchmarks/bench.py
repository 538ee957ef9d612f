"""What the scenarios of one invocation share."""

import time
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.harness import progress
from benchmarks.topics import Backlog, filled
from benchmarks.workload import Workload
from tests.support.kafka import Kafka

FULL, MEDIUM, SMALL = 5_000_000, 2_000_000, 1_000_000
"""Pairs. Scenarios keep to a few sizes so that they can share topics."""


class Bench(ExitStack):
    """A context manager. Each workload is produced once, and its topics deleted at the end."""

    def __init__(self, kafka: Kafka, pairs: int | None, runs: int) -> None:
        super().__init__()
        self.kafka, self.runs, self._pairs = kafka, runs, pairs
        self._backlogs: dict[Workload, Backlog] = {}

    def size(self, pairs: int) -> int:
        """A scenario's own size, unless --pairs gave one."""
        return self._pairs or pairs

    def backlog(self, workload: Workload) -> Backlog:
        workload = replace(workload, pairs=self.size(workload.pairs))
        if workload not in self._backlogs:
            began = time.monotonic()
            self._backlogs[workload] = self.enter_context(filled(self.kafka, workload))
            progress(f"  produced {workload.pairs:,} pairs in {time.monotonic() - began:.0f} s")
        return self._backlogs[workload]
