"""Labels that wait for a prediction, held once for all monitors on the same topics.

With `where`, most labels are for other monitors' predictions, but each monitor must keep them in
case its own comes. So a label whose id a join lacks goes here, under that monitor's bit, and is
handed back just before the join meets the id. A monitor only ever gets what it has read itself:
it counts as it would alone, however far ahead or behind the others are, and whoever comes or goes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from prmonitor.join import waiting
from prmonitor.join.buffer import BATCH, NEVER, JoinBuffer
from prmonitor.join.dictionary import Dictionary
from prmonitor.join.matching import Work
from prmonitor.join.rows import ALIVE, HOLD, ID, TIME, RowLayout
from prmonitor.join.sampling import Sampling, in_sample
from prmonitor.kernels.hashing import Hashes
from prmonitor.model.events import Ints

_MASK_BITS = 63
"""Of each word. The sign is left out."""


@dataclass
class PoolState:
    """All but the rows. It is stored under these names."""

    first_mask: int
    masks: int = 1
    settled_before_s: int = 0
    members: Dictionary = field(default_factory=Dictionary)
    """Each one's code is its bit. One that was reset keeps it until its labels have expired."""


class LabelPool:
    def __init__(self, state: PoolState) -> None:
        self.state, self.buffer = state, JoinBuffer(state.first_mask + state.masks, 0)
        self.members: list[Member] = []

    @staticmethod
    def for_rows(layout: RowLayout) -> "LabelPool":
        widest = RowLayout(layout.spec, has_tags=layout.spec.scores > 1)
        return LabelPool(PoolState(waiting.FIRST_EXTRA + widest.width - widest.end_of_prediction))

    def admit(self, member: "Member") -> int:
        """Return its code."""
        state, codes = self.state, self.state.members
        present = {own.name for own in (*self.members, member)}
        for name, last_held_s in list(zip(codes.names, codes.last_held_s, strict=True))[1:]:
            if name and name not in present and last_held_s < state.settled_before_s:
                codes.release(name)
        self.members = [*(own for own in self.members if own.name != member.name), member]
        code = codes.code(member.name, len(codes.names))
        if code >= state.masks * _MASK_BITS:
            state.masks += 1
            self.buffer.replace_rows(np.pad(self.buffer.table.rows, ((0, 0), (0, 1))))
        return code

    def settle(self) -> None:
        """Let go of what every member has."""
        state, before_s = self.state, min(own.state.settled_before_s for own in self.members)
        if before_s < state.settled_before_s and not self.buffer:
            # A member is reading back, or the clock has gone back.
            state.settled_before_s, self.buffer.is_rewritten = before_s, True
        if before_s > state.settled_before_s:
            state.settled_before_s = before_s
            for rows in self.buffer.expire(before_s):
                for member in self.members:
                    member.note_orphans(rows[member.waits_for(rows), ID].view(np.uint64))


class Progress(Protocol):
    """What a pool reads of a join's state."""

    settled_before_s: int
    sampling: Sampling


@dataclass(eq=False)
class Member:
    """One join's part in a pool."""

    pool: LabelPool
    name: str
    buffer: JoinBuffer
    state: Progress
    note_orphans: Callable[[Hashes], object]

    def __post_init__(self) -> None:
        word, bit = divmod(self.pool.admit(self), _MASK_BITS)
        self._word, self._bit = self.pool.state.first_mask + word, 1 << bit

    @property
    def share(self) -> float:
        """Of the pool's memory."""
        level = self.state.sampling.level
        return 1 / sum(0.5 ** (own.state.sampling.level - level) for own in self.pool.members)

    def leave(self) -> None:
        """Once it has taken all of its labels."""
        self.pool.members.remove(self)
        self.pool.state.members.release(self.name)

    def waits_for(self, rows: Ints) -> NDArray[np.bool_]:
        return np.asarray(rows[:, self._word] & self._bit != 0)

    def take(self, new: Ints, layout: RowLayout, work: Work, is_matched: bool) -> Iterator[Ints]:
        """Its labels with the ids of these rows, in its layout."""
        while len(new) and self.pool.buffer:
            out = np.empty((BATCH, layout.width), np.int64)
            access, table = self._access(layout, 0), self.pool.buffer.table
            done, taken = waiting.take_labels(table, new, is_matched, access, work, out)
            new = new[done:]
            yield layout.with_class_tags(out[:taken])

    def take_all(self, layout: RowLayout, work: Work) -> Iterator[Ints]:
        for rows in self.pool.buffer.slices():
            own = rows[self.waits_for(rows) & (rows[:, TIME] & ALIVE != 0)]
            yield from self.take(own, layout, work, is_matched=False)

    def offer(
        self, new: Ints, layout: RowLayout, work: Work, oldest_ms: int
    ) -> Iterator[tuple[Ints, Ints]]:
        """Pool some of these labels. Yield earlier ones that it gets back, and those it keeps."""
        pool, access = self.pool, self._access(layout, oldest_ms)
        if new[:, HOLD].min() < access.earliest_hold_s:
            # It is reading back. A label that it keeps must meet later ones among these.
            access = access._replace(earliest_hold_s=NEVER)
        pool.state.members.code(self.name, 0, int(new[:, HOLD].max()))
        while len(new):
            out, places = np.empty((BATCH, layout.width), np.int64), np.empty(len(new), np.uint8)
            table, own = pool.buffer.reserve(len(new)), self.buffer.table
            done, taken = waiting.pool_labels(table, own, new, access, work, out, places)
            offered, places, new = new[:done], places[:done], new[done:]
            if len(created := offered.compress(places == waiting.CREATED, axis=0)):
                for other in (other for other in pool.members if other is not self):
                    waiting.note_matches(table, other.buffer.table, created, work)
            yield (
                layout.with_class_tags(out[:taken]),
                offered.compress(places == waiting.KEPT, axis=0),
            )

    def shed(self, level: int) -> None:
        """Give up the labels that are not in this sample."""
        buffer = self.pool.buffer
        for rows in buffer.slices():
            rows[~in_sample(rows[:, ID].view(np.uint64), level), self._word] &= ~self._bit
            rows[~rows[:, self.pool.state.first_mask :].any(axis=1), TIME] = 0
        buffer.rebuild()
        buffer.is_rewritten = True

    def _access(self, layout: RowLayout, oldest_ms: int) -> waiting.Access:
        state = self.pool.state
        return waiting.Access(
            self._word, self._bit, state.first_mask, layout.end_of_prediction, layout.spec.wait_s,
            oldest_ms, state.settled_before_s,
        )  # fmt: skip
