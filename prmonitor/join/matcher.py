"""Runs the kernels that suit a layout of rows, and takes what they have counted."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from prmonitor.join import pairs
from prmonitor.join.buffer import JoinBuffer
from prmonitor.join.fanout import MAX_SERVED, fan_labels, fan_predictions
from prmonitor.join.matching import Rules, Work
from prmonitor.join.pool import Member
from prmonitor.join.rows import SOURCE_MASK, RowLayout
from prmonitor.join.single import join_labels, join_predictions
from prmonitor.kernels import paging
from prmonitor.labels.settlement import LONGEST_HOLD_S
from prmonitor.model.counters import DELAY_BOUNDS_S, OUTCOMES
from prmonitor.model.events import Ints, Stream

_MAX_ROWS_PER_ID = 1 << 16


@dataclass
class Matcher:
    buffer: JoinBuffer
    layout: RowLayout

    def __post_init__(self) -> None:
        layout, spec = self.layout, self.layout.spec
        waits_ms = np.array(
            [spec.limits(n).wait_ms or spec.wait_ms for n in range(SOURCE_MASK + 1)]
        )
        self._rules = Rules(
            waits_ms, spec.wait_s, spec.wait_s + LONGEST_HOLD_S * spec.missing_is_negative, 0,
            layout.first_score, layout.end_of_scores, layout.end_of_prediction, layout.first_tag,
            layout.variant_slot * bool(spec.max_variants), int(spec.doubts_corrections),
        )  # fmt: skip
        self.work = Work(
            found=paging.untouched_like(np.empty(_MAX_ROWS_PER_ID, np.int64)),
            outcomes=np.zeros(len(OUTCOMES), np.int64),
            delays=np.zeros(len(DELAY_BOUNDS_S) + 3, np.int64),
            thresholds=np.array(spec.thresholds, np.float64),
            served=np.zeros(MAX_SERVED, np.int64),
        )

    def add(
        self, stream: Stream, new: Ints, oldest_ms: int, member: Member | None
    ) -> Iterator[Ints]:
        """Join up to BATCH packed rows, and yield the log."""
        if member and stream == "labels":
            for earlier, kept in member.offer(new, self.layout, self.work, oldest_ms):
                yield from self._join_again([earlier])
                yield from self._join(stream, kept, oldest_ms, self.work)
            return
        if member:
            yield from self._join_again(member.take(new, self.layout, self.work, is_matched=True))
        yield from self._join(stream, new, oldest_ms, self.work)

    def take_back(self, member: Member) -> None:
        """Hold all of its labels that are in the pool. None has a prediction, so none is logged."""
        deque(self._join_again(member.take_all(self.layout, self.work)), maxlen=0)

    def _join_again(self, labels: Iterable[Ints]) -> Iterator[Ints]:
        """They got their outcomes as they went into the pool."""
        for own in labels:
            work = self.work._replace(outcomes=np.zeros_like(self.work.outcomes))
            yield from self._join("labels", own, 0, work)

    def _join(self, stream: Stream, new: Ints, oldest_ms: int, work: Work) -> Iterator[Ints]:
        if oldest_ms != self._rules.oldest_ms:
            self._rules = self._rules._replace(oldest_ms=oldest_ms)
        rules, buffer = self._rules, self.buffer
        fans_out = self.layout.spec.max_variants or self.layout.has_tags
        while len(new):
            # A retraction takes a row, and so does the label that it displaces.
            room = len(new) * (1 + (stream == "labels")) + 2 * MAX_SERVED * bool(fans_out)
            t, done = buffer.reserve(room), len(new)
            floats = new.view(np.float64), t.rows.view(np.float64)
            if fans_out and stream == "labels":
                done = fan_labels(t, new, room, rules, work)
            elif fans_out:
                done = fan_predictions(t, new, *floats, room, rules, work)
            elif stream == "labels":
                join_labels(t, new, rules, work)
            else:
                join_predictions(t, new, *floats, rules, work)
            new = new[done:]
            yield buffer.take_log()

    def pairs_of_ids(self, ids: Ints) -> Ints:
        return pairs.pairs_of_ids(self.buffer.table, ids, self._rules, self.work.found)

    def pairs_of_rows(self, numbers: Ints) -> Ints:
        return pairs.pairs_of_rows(self.buffer.table, numbers, self._rules, self.work.found)
