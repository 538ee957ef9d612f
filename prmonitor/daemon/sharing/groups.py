"""All the groups of a daemon, through changes of its config, merges and checkpoints."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

from prmonitor.alerting.plan import monitor_spec
from prmonitor.config.schema import Config
from prmonitor.daemon import counting
from prmonitor.daemon.sharing.disputes import REJECTION, Dispute, arisen
from prmonitor.daemon.sharing.group import Group, Terms, partition
from prmonitor.daemon.sharing.planner import Planner
from prmonitor.join.takeover import can_take_over
from prmonitor.model.batch import Batch, SourceStatus
from prmonitor.model.counters import CounterOffset
from prmonitor.model.text import first_few
from prmonitor.state import shared
from prmonitor.state.checkpoint import CheckpointedState, read_header
from prmonitor.state.pools import Change, Pools
from prmonitor.state.shared import SharedJoin
from prmonitor.state.sqlite import Store

log = logging.getLogger(__name__)

T = TypeVar("T")


class Groups:
    """Write all of `changes` in one transaction, and call `saved` if it commits.

    `adopt` and `merge` read the store, so it must be up to date. They raise `IncompleteState`.
    """

    def __init__(self, store: Store, disputes: dict[str, set[Dispute]]) -> None:
        """`disputes` are those that each monitor's join has met. It adds to them."""
        self.by_leader: dict[str, Group] = {}
        self.by_monitor: dict[str, Group] = {}
        self.latecomers: set[str] = set()
        """The leaders of groups that read as an older one does, and so hold a copy of its rows."""
        self.disputes, self._store, self._pools = disputes, store, Pools(store.items)
        self._terms = Terms({}, {}, disputes)
        self._deleted: list[Change] = []

    def state(self, monitor: str) -> CheckpointedState:
        return self.by_monitor[monitor].states[monitor]

    def as_read(self, config: Config) -> Config:
        """For the source: one monitor for each group."""
        monitors = {name: own.reads(config.monitors) for name, own in self.by_leader.items()}
        return config.model_copy(update={"monitors": monitors})

    def for_each(self, by_leader: Mapping[str, T]) -> dict[str, T]:
        """What the source says of a group goes for each of its monitors."""
        return {n: own for leader, own in by_leader.items() for n in self.by_leader[leader].states}

    def at_odds(self, batches: Mapping[str, Batch]) -> list[str]:
        """The groups in which some monitor may not have counted these as it would alone."""
        return [n for n, own in batches.items() if not self._agrees(self.by_leader[n], own)]

    def adopt(self, config: Config, config_name: str, afresh: Collection[str], now_ms: int) -> None:
        store, configs = self._store, config.monitors
        headers = {n: store.read(n, read_header) for n in store.monitors() if n not in afresh}
        known = {name: headers[name] for name in configs if name in headers}
        counting.refuse_conflicts(known, config, config_name)
        terms = Terms(configs, {n: monitor_spec(own) for n, own in configs.items()}, self.disputes)
        planner = Planner(store, self._pools, self.by_monitor, terms, headers)
        plans = [*planner.resumed(), *planner.begun(now_ms)]
        joins = {header.join for header in headers.values()}
        unused = [n for n in store.owners() if n.startswith(shared.PREFIX) and n not in joins]
        if afresh or unused:
            store.forget(*afresh, *unused)
        for name in sorted(headers.keys() - configs.keys()):
            log.info("Monitor %s is not in the config. `prmonitor reset` deletes its state.", name)
        self._terms, groups = terms, [Group(*plan) for plan in plans]
        for group in groups:
            group.note_settings(terms, now_ms)
        self._use(groups)

    def merge(self, status: SourceStatus) -> bool:
        """Let groups that have come level with an older one share its join. True if any did."""
        groups = [own for name, own in self.by_leader.items() if name in status.caught_up]
        groups.sort(key=_seniority)
        merged = [own for name, own in self.by_leader.items() if name not in status.caught_up]
        for rest in partition(groups, lambda own: self._reading(own.leader, status)):
            while rest:
                host, *rest = rest
                guests = self._guests(host, rest)
                rest = [own for own in rest if own not in guests]
                merged.append(self._merged(host, guests) if guests else host)
        if has_merged := len(merged) < len(self.by_leader):
            self._use(merged)
        return has_merged

    def changes(self) -> Iterator[Change]:
        yield from self._deleted
        for name, own in self._parts():
            yield from ((name, *change) for change in own.changes())
        yield from self._pools.changes()

    def saved(self) -> None:
        self._deleted = []
        self._pools.saved()
        for _, own in self._parts():
            own.saved()

    def _parts(self) -> Iterator[tuple[str, CheckpointedState | SharedJoin]]:
        for group in self.by_leader.values():
            yield from group.states.items()
            if group.stored:
                yield group.owner, group.stored

    def _reading(self, name: str, status: SourceStatus) -> object:
        return status.lag.get(name), self._terms.shared_settings(name)

    def _agrees(self, group: Group, batch: Batch) -> bool:
        met = arisen(group.monitor) | ({REJECTION} if batch.has_bad_segments else set())
        if not (new := met - group.agreed):
            return True
        for name in group.states:
            self.disputes.setdefault(name, set()).update(new)
        if self._terms.agree(group.states):
            group.agreed |= new
            return True
        log.info(
            "%s, so these monitors now share a join only with those that count the same: %s.",
            "; ".join(sorted(map(str, new))), first_few([*group.states], 10),
        )  # fmt: skip
        return False

    def _guests(self, host: Group, candidates: Sequence[Group]) -> list[Group]:
        guests, names = [], [*host.states]
        for own in candidates:
            is_welcome = self._terms.agree([*names, *own.states])
            if is_welcome and can_take_over(host.monitor.join, own.monitor.join):
                guests.append(own)
                names += own.states
        return guests

    def _use(self, groups: Sequence[Group]) -> None:
        for group in groups:
            group.reconfigure(self._terms.specs)
        self.by_leader = {group.leader: group for group in groups}
        self.by_monitor = {name: group for group in groups for name in group.states}
        self.latecomers = set()
        for alike in partition(groups, lambda own: self._terms.shared_settings(own.leader)):
            first_ms = min(own.since_ms for own in alike)
            self.latecomers |= {own.leader for own in alike if own.since_ms > first_ms}
        joins = {
            own.owner: (own.monitor.join, counting.pool_name(self._terms.configs[own.leader]))
            for own in groups
        }
        gone = {name for name, _, _ in self._deleted}
        self._pools.arrange(joins, [name for name in self._store.owners() if name not in gone])

    def _merged(self, host: Group, guests: Sequence[Group]) -> Group:
        join = host.monitor.join
        if not host.stored:
            self._pools.withdraw(join)  # It will have another owner.
        for guest in guests:
            self._pools.withdraw(guest.monitor.join)
            for name, state in guest.states.items():
                state.header.offset = CounterOffset.between(join.counters(), guest.counters(name))
            guest.monitor.move_to(join)
            self._deleted += guest.stored.deletions() if guest.stored else ()
        names = first_few([name for guest in guests for name in guest.states], 10)
        log.info("Now sharing the join of monitor %s: %s.", host.leader, names)
        alike = [own for group in (host, *guests) for own in group.alike]
        return Group(alike, host.stored or SharedJoin(join))


def _seniority(group: Group) -> tuple[int, int, int]:
    """The oldest keeps its join, and then the one that knows most of its feeds and variants."""
    join = group.monitor.join
    return (
        group.since_ms,
        -join.state.events["predictions", "accepted", ""],
        -len(join.spec.segments),
    )
