"""The label pools of a daemon or a shard. Each is stored like a monitor, under its own name."""

import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from pydantic import TypeAdapter

from prmonitor.join.join import Join
from prmonitor.join.pool import LabelPool, PoolState
from prmonitor.state import shared
from prmonitor.state.checkpoint import MONITOR, CheckpointedState, read_header
from prmonitor.state.items import IncompleteState, StoredItems
from prmonitor.state.journal import Journal
from prmonitor.state.shared import SharedJoin

PREFIX = "\x01"
"""Of a pool's name. No monitor's has a control character."""
_TOKEN = "\x02"
"""A member's name is that of its join's owner, this, and a token that no later join has."""

Change = tuple[str, str, bytes | memoryview | None]


@dataclass(frozen=True)
class PoolRecord:
    state: PoolState
    rows: int
    items: int


_RECORD = TypeAdapter(PoolRecord)


class Pools:
    """Write all of `changes` in the monitors' transaction, and call `saved` if it commits."""

    def __init__(self, items: Callable[[str], StoredItems]) -> None:
        """`items` reads what is stored under a name. Whatever reads raises `IncompleteState`."""
        self._items = items
        self._pools: dict[str, tuple[LabelPool, Journal]] = {}
        self._unsaved: list[Change] = []

    def arrange(self, joins: Mapping[str, tuple[Join, str]], stored: Collection[str]) -> None:
        """Put each join, by its owner, into the pool that is named with it, if it has company.

        `stored` names all that have items.
        """
        for name in (name for name in stored if name.startswith(PREFIX)):
            self._release_absent(name, {*stored} - joins.keys())
        for join, name in joins.values():
            if join.state.pool != name:
                self.withdraw(join)
        for pool, _ in self._pools.values():
            pool.members.clear()
        sizes = Counter(name for _, name in joins.values())
        for owner, (join, name) in joins.items():
            if name not in self._pools and sizes[name] > 1:
                pool = LabelPool.for_rows(join.layout)
                self._pools[name] = pool, Journal(pool.buffer)
            if name in self._pools:
                member = join.state.member or f"{owner}{_TOKEN}{uuid.uuid4().hex}"
                join.enter(self._pools[name][0], name, member)
        for name in [name for name in self._pools if sizes[name] < 2]:
            for join in (join for join, own in joins.values() if own == name):
                join.leave_pool()
            self._unsaved += [(name, key, None) for key in (MONITOR, *self._pools[name][1].keys())]
            del self._pools[name]

    def withdraw(self, join: Join) -> None:
        """It takes its waiting labels back, so that it can be stored or copied on its own."""
        name = join.state.pool
        # A pool is gone only once nobody has labels in it.
        if name in self._pools or (name and any(self._items(name))):
            join.enter(self._pool(name), name, join.state.member)
        join.leave_pool()

    def changes(self) -> Iterator[Change]:
        yield from self._unsaved
        for name, (pool, journal) in self._pools.items():
            yield from ((name, *own) for own in journal.changes(pool.state.settled_before_s))
            record = PoolRecord(pool.state, len(pool.buffer.table.rows), len(journal))
            yield name, MONITOR, _RECORD.dump_json(record)

    def saved(self) -> None:
        self._unsaved = []
        for _, journal in self._pools.values():
            journal.saved()

    def _release_absent(self, name: str, absent: Collection[str]) -> None:
        """A monitor that has left the config may return long after the pool has moved on."""
        for member in list(self._pool(name).state.members.names):
            owner = member.partition(_TOKEN)[0]
            state = _restore(owner, self._items) if owner in absent else None
            if state and state.join.state.member == member:
                self.withdraw(state.join)
                self._unsaved += [(owner, *change) for change in state.changes()]

    def _pool(self, name: str) -> LabelPool:
        if name not in self._pools:
            items = iter(self._items(name))
            key, value = next(items, ("", b""))
            if key != MONITOR:
                raise IncompleteState
            record = _RECORD.validate_json(value)
            pool = LabelPool(record.state)
            journal = Journal(pool.buffer)
            journal.restore(items, record.items, record.rows, record.state.settled_before_s)
            self._pools[name] = pool, journal
        return self._pools[name][0]


def _restore(
    owner: str, items: Callable[[str], StoredItems]
) -> SharedJoin | CheckpointedState | None:
    """None for a monitor that was reset, and has no join of its own any more."""
    if owner.startswith(shared.PREFIX):
        return SharedJoin.restore(owner, items(owner))
    return None if read_header(iter(items(owner))).join else CheckpointedState.restore(items(owner))
