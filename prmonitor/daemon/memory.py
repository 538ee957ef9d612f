"""Staying within the memory limit, and keeping the allocator out of the way."""

import ctypes
import logging
import os
import platform
from collections.abc import Mapping
from pathlib import Path

from prmonitor.core.monitor import Monitor
from prmonitor.core.sampling import HIGHEST_LEVEL

log = logging.getLogger(__name__)

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ROOM_TO_DOUBLE = 0.8
"""A doubled sample must fit with this margin, or sampling would go up and down."""
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def default_limit() -> int:
    """Half of the machine's memory, or of the container's."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits) // 2


def keep_within(limit: int, monitors: Mapping[str, Monitor]) -> None:
    """Sample the monitor that holds the most, until all fit; sample less once there is room."""
    while (used := sum(monitor.held.nbytes for monitor in monitors.values())) > limit:
        name, largest = max(monitors.items(), key=lambda item: item[1].held.nbytes)
        if largest.sampling.level == HIGHEST_LEVEL:
            break
        largest.shed()
        log.warning(
            "Monitor %s reached state.max_memory (%d bytes) and now keeps 1 id in %d.",
            name, limit, 2**largest.sampling.level,
        )  # fmt: skip
    sampled = [monitor for monitor in monitors.values() if monitor.sampling.level]
    if used + sum(monitor.held.nbytes for monitor in sampled) < _ROOM_TO_DOUBLE * limit:
        for monitor in sampled:
            monitor.ease_sampling()


def tune_allocator() -> None:
    """Have glibc reuse the buffers of each fetch instead of faulting in new pages for them."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in (
            (_TRIM_THRESHOLD, 64 << 20),
            (_MMAP_THRESHOLD, 32 << 20),
            (_ARENA_MAX, 1),
        ):
            ctypes.CDLL(None).mallopt(option, value)
