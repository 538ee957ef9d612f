"""Monitors on one join, and what they must have in common."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from prmonitor.config.monitor import MonitorConfig
from prmonitor.daemon.sharing.disputes import Dispute, agree
from prmonitor.model.counters import Counters
from prmonitor.model.spec import MonitorSpec
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.shared import SharedJoin

T = TypeVar("T")
States = dict[str, CheckpointedState]


def decoding(config: MonitorConfig) -> str:
    """All but its segments that makes events of messages. As text, in which `false` is not `0`."""
    streams = config.predictions, config.labels
    return repr((*streams, config.ignore_id_case, config.classes, config.multilabel))


@dataclass(frozen=True)
class Terms:
    """Which monitors of a config may be in one group."""

    configs: Mapping[str, MonitorConfig]
    specs: Mapping[str, MonitorSpec]
    disputes: Mapping[str, Collection[Dispute]]
    """Those that each monitor's join has met."""

    def shared_settings(self, name: str) -> object:
        config, join = self.configs[name], self.specs[name].join
        # Whether a missing label is a negative rests on the rates on each side of this threshold.
        middle = join.middle if join.missing_is_negative else None
        return join.fixed, decoding(config), middle

    def agree(self, names: Collection[str]) -> bool:
        """For monitors that have the same `shared_settings`."""
        met = {dispute for name in names for dispute in self.disputes.get(name, ())}
        return agree(met, [(self.configs[name], self.specs[name]) for name in names])

    def groups(self, names: Iterable[str]) -> Iterator[list[str]]:
        for rest in partition(names, self.shared_settings):
            while rest:
                group: list[str] = []
                for name in rest:
                    if self.agree([*group, name]):
                        group.append(name)
                rest = [name for name in rest if name not in group]
                yield group


def partition(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    """Settings can be compared, but not hashed."""
    keys: list[object] = []
    parts: list[list[T]] = []
    for item in items:
        if (own := key(item)) not in keys:
            keys.append(own)
            parts.append([])
        parts[keys.index(own)].append(item)
    return parts


class Group:
    """The first of its monitors leads it: the source knows the group by that name."""

    def __init__(self, alike: Sequence[States], stored: SharedJoin | None) -> None:
        """Each of `alike` has the counts of its first. A lone monitor stores its own join."""
        self.alike, self.stored = alike, stored
        self.states = {name: state for own in alike for name, state in own.items()}
        self.leader = next(iter(self.states))
        self.owner = stored.name if stored else self.leader
        self.token = object()
        """For `Leadership`: in another group, segment values may have other codes."""
        self.agreed: set[Dispute] = set()
        """Those that have come up, and that its monitors decide alike."""
        self.monitor, *followers = monitors = [next(iter(own.values())).monitor for own in alike]
        for number, own in enumerate(alike):
            monitors[number].followers = () if number else followers
            for state in own.values() if stored else ():
                state.monitor, state.header.counts = monitors[number], number
                state.share_join(self.owner)

    def reconfigure(self, specs: Mapping[str, MonitorSpec]) -> None:
        self.monitor.reconfigure(*(specs[next(iter(own))] for own in self.alike))

    def reads(self, configs: Mapping[str, MonitorConfig]) -> MonitorConfig:
        """The leader's config, with the segment fields of all."""
        fields = {field.text: field for name in self.states for field in configs[name].segments}
        segments = tuple(fields[name] for name in self.monitor.join.spec.segments)
        return configs[self.leader].model_copy(update={"segments": segments})

    def note_settings(self, terms: Terms, now_ms: int) -> None:
        text = repr(terms.shared_settings(self.leader))
        settings = hashlib.sha256(text.encode()).hexdigest()[:16]
        for header in (state.header for state in self.states.values()):
            if header.settings != settings:
                header.settings, header.since_ms = settings, now_ms

    @property
    def since_ms(self) -> int:
        """Since when its join has read as it does now."""
        return min(state.header.since_ms for state in self.states.values())

    def counters(self, name: str) -> Counters:
        """With the monitor's share of what is held."""
        whole, size = self.monitor.counters(), len(self.states)
        if offset := self.states[name].header.offset:
            whole = offset.added_to(whole)
        return replace(whole, held=round(whole.held / size), held_bytes=whole.held_bytes // size)
