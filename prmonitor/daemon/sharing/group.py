"""Monitors on one join, and what they must have in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from prmonitor.config.monitor import MonitorConfig
from prmonitor.model.counters import Counters
from prmonitor.model.spec import MonitorSpec
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.shared import SharedJoin

T = TypeVar("T")
States = dict[str, CheckpointedState]


def shared_settings(config: MonitorConfig, spec: MonitorSpec, is_apart: bool) -> object:
    """Those in which the monitors of a group agree."""
    decoding = config.predictions, config.labels, config.ignore_id_case, config.classes
    return spec.join.fixed, *decoding, config.multilabel, is_apart and {*spec.segments}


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

    @property
    def has_mixed_segments(self) -> bool:
        return len({frozenset(own.counts.spec.segments) for own in self.monitor.with_followers}) > 1

    def counters(self, name: str) -> Counters:
        """With the monitor's share of what is held."""
        whole, size = self.monitor.counters(), len(self.states)
        if offset := self.states[name].header.offset:
            whole = offset.added_to(whole)
        return replace(whole, held=round(whole.held / size), held_bytes=whole.held_bytes // size)
