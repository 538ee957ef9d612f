"""Staying within the memory limit, and keeping the allocator out of the way."""

import ctypes
import logging
import platform
from collections.abc import Collection, Iterable, Mapping

from prmonitor.aggregate.counts import Counts
from prmonitor.config.footprint import memory_limit
from prmonitor.config.schema import Config
from prmonitor.join.sampling import HIGHEST_LEVEL
from prmonitor.monitor import Monitor

log = logging.getLogger(__name__)

_ROOM_TO_DOUBLE = 0.8
"""A doubled sample must fit with this margin, or sampling would go up and down."""
_COPY_WEIGHT = 16
"""A copy is sampled before any monitor that holds less than so many times as much."""
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


class MemoryLimit:
    """Held events get what count tables leave of `state.max_memory`, and at least half of it.

    Sampling does not shrink the tables. Without that floor, large ones would take it to no ids.
    """

    def __init__(self, config: Config) -> None:
        self._limit = memory_limit(config)
        self._has_warned = False

    def enforce(
        self,
        monitors: Mapping[str, Monitor],
        totals: Iterable[Counts] = (),
        copies: Collection[str] = (),
    ) -> None:
        """Sample the monitor that holds the most, until all fit; sample less once there is room.

        `totals` are a replica's sums over all shards. `copies` name the monitors that were added
        to hold what an older one holds.
        """
        counts = [*totals, *(m.counts for own in monitors.values() for m in own.with_followers)]
        while True:
            tables = sum(own.nbytes for own in counts)
            held = sum(monitor.join.nbytes for monitor in monitors.values())
            room = max(self._limit - tables, self._limit // 2)
            if held <= room or not self._shed(monitors, copies, is_forced=held > self._limit):
                break
        if held + tables > self._limit and not self._has_warned:
            self._has_warned = True
            log.warning(
                "Count tables take %d bytes and held events %d, which is past state.max_memory"
                " (%d). Raise it, or count less: `prmonitor check` names what to reduce.",
                tables, held, self._limit,
            )  # fmt: skip
        sampled = [monitor for monitor in monitors.values() if monitor.join.state.sampling.level]
        if held + sum(monitor.join.nbytes for monitor in sampled) < _ROOM_TO_DOUBLE * room:
            for monitor in sampled:
                monitor.join.ease_sampling()

    def _shed(
        self, monitors: Mapping[str, Monitor], copies: Collection[str], is_forced: bool
    ) -> bool:
        name = max(monitors, key=lambda n: monitors[n].join.nbytes * _COPY_WEIGHT ** (n in copies))
        largest = monitors[name]
        # A sample is counted with weights, which may take more than the dropped half gives back.
        weights = sum(own.counts.weights_bytes for own in largest.with_followers)
        cost = 0 if largest.join.state.sampling.has_begun else weights
        if largest.join.state.sampling.level == HIGHEST_LEVEL or (
            cost > largest.join.nbytes // 2 and not is_forced
        ):
            return False
        largest.shed()
        log.warning(
            "Monitor %s reached state.max_memory (%d bytes) and now keeps 1 id in %d.",
            name, self._limit, 2**largest.join.state.sampling.level,
        )  # fmt: skip
        return True


def tune_allocator() -> None:
    """Have glibc reuse the buffers of each fetch instead of faulting in new pages for them."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in (
            (_TRIM_THRESHOLD, 64 << 20),
            (_MMAP_THRESHOLD, 32 << 20),
            (_ARENA_MAX, 1),
        ):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed() -> None:
    """After a burst. Left to itself, glibc gives back only the top of its heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
