"""The memory and series that a config calls for, known before anything is counted.

`check --offline` loads no numpy, so this follows `alerting/plan.py` in round numbers. A test holds
the two together.
"""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize

from prmonitor.config.load import ConfigFile
from prmonitor.config.monitor import MAX_SEGMENT_VALUES, MOST_COMPARED, Bound, MonitorConfig
from prmonitor.config.schema import Config
from prmonitor.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_BIN_BYTES, _WEIGHTED_BIN_BYTES = 40, 160
_LADDER_BINS = 34
_TABLES_PER_PAIR = 3
_WINDOW_BUCKETS, _EVIDENCE_BUCKETS, _CALIBRATION_BUCKETS = 73, 1220, 20
"""With the spare ones."""
_PAST_BUCKETS = ((0.125, 180), (1, 126), (8, 168), (32, 96))
"""Up to an age in days, how many buckets history adds if it starts with minutes. Then one a day."""
_PAST_BIN_BYTES, _WEIGHTED_PAST_BIN_BYTES, _EXAMPLE_BYTES = 6, 18, 75
"""Compressed."""
_DAY_MS = 86_400_000
_NEGLIGIBLE_BYTES = 64_000_000
"""Beside the process's own few hundred megabytes."""


class Occupancy(NamedTuple):
    """How much of the count tables the traffic fills."""

    values: int
    """In each segment field, as far as `max_segment_values` allows."""
    fine_bins: int
    """Of the fine grid, in each bucket. About 940 lie between scores of 0 and 1."""
    variants: int = 2
    """In use at once, as far as `max_variants` allows. That cap is for the unforeseen."""


LIGHT, USUAL = Occupancy(2, 100), Occupancy(20, 100)
FULL = Occupancy(MAX_SEGMENT_VALUES, 940, variants=3)
"""A champion, a canary and a shadow."""


def machine_bytes() -> int:
    """The machine's memory, or the container's."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def memory_limit(config: Config) -> int:
    return config.state.max_memory or machine_bytes() // 2


def size_text(count: float) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")


def table_bytes(monitor: MonitorConfig, occupancy: Occupancy) -> int:
    """Once every window is full."""
    values, fine = min(occupancy.values, monitor.max_segment_values) + 1, occupancy.fine_bins
    split, targets = len(monitor.segments) * values, range(len(monitor.classes) or 1)
    bins = paired = 0
    for edges in (len(monitor.thresholds_of(target)) for target in targets):
        bins += 2 * _WINDOW_BUCKETS * (fine + (edges + 1) * (1 + split))
        paired += 2 * _WINDOW_BUCKETS * (fine + edges + 1) * len(monitor.windows)
        if monitor.estimate:
            ladders = (edges + _LADDER_BINS) * split
            bins += _WINDOW_BUCKETS * ladders + _CALIBRATION_BUCKETS * (fine + ladders)
    bins *= len(monitor.windows)
    # Bounds that look at the same counts share their tables.
    compared = {_counts_of(bound) for bound in monitor.bounds if bound.baseline == "champion"}
    for key in set(map(_counts_of, monitor.bounds)):
        _, window_ms, per, target = key
        waits = monitor.labels.wait.ms / window_ms
        evidence = 2 * int(_EVIDENCE_BUCKETS * min(1 + waits / 18, 3))
        ladder = _LADDER_BINS * _WINDOW_BUCKETS * (3 if waits > 0.5 else 2)
        each = values * (evidence + ladder) if per else evidence + _WINDOW_BUCKETS * fine
        classes = 1 if target else len(targets)
        bins += each * classes
        paired += evidence * classes * (key in compared)
    variants = _variants(monitor, occupancy)
    bins = bins * variants + paired * _TABLES_PER_PAIR * math.comb(variants, 2)
    return bins * (_WEIGHTED_BIN_BYTES if _is_weighted(monitor) else _BIN_BYTES)


def past_bytes(monitor: MonitorConfig, occupancy: Occupancy) -> int:
    """History and examples, once they reach back as far as they will."""
    windows_ms = [window.ms for window in monitor.windows]
    days = max(monitor.history.ms, monitor.labels.wait.ms + max(windows_ms)) / _DAY_MS
    buckets, since = max(days - _PAST_BUCKETS[-1][0], 0), 0.0
    for until, count in _PAST_BUCKETS:
        tier_days = max(min(days, until) - since, 0)
        # No bucket is much finer than those of the shortest window.
        most = tier_days * _DAY_MS / min(windows_ms) * _WINDOW_BUCKETS * 2
        buckets, since = buckets + min(count * tier_days / (until - since), most), until
    values = min(occupancy.values, monitor.max_segment_values) + 1
    targets, each = range(len(monitor.classes) or 1), 0
    if monitor.history.ms:
        split = len(monitor.segments) * values
        coarse = sum(len(monitor.thresholds_of(target)) + 1 for target in targets)
        bins = occupancy.fine_bins * len(targets) + coarse * split
        each += bins * (_WEIGHTED_PAST_BIN_BYTES if _is_weighted(monitor) else _PAST_BIN_BYTES)
    fields = {bound.per for bound in monitor.bounds if bound.per}
    samples = len({bound.threshold for bound in monitor.bounds}) or 1
    samples += len(fields) * min(values - 1, 5)
    each += 2 * samples * len(targets) * monitor.examples * _EXAMPLE_BYTES
    return int(buckets * each) * _variants(monitor, occupancy)


def _is_weighted(monitor: MonitorConfig) -> bool:
    return bool(monitor.predictions.weight or any(s.weight for s in monitor.labels.sources))


def _counts_of(bound: Bound) -> tuple[object, int, str | None, str | None]:
    return bound.threshold, bound.window.ms, bound.per, bound.target


def _variants(monitor: MonitorConfig, occupancy: Occupancy) -> int:
    return min(monitor.max_variants, occupancy.variants) if monitor.predictions.variant else 1


def series(monitor: MonitorConfig) -> int:
    """About how many `/metrics` has, with as many segment values as are allowed."""
    values = monitor.max_segment_values + 1
    targets = range(len(monitor.classes) or 1)
    thresholds = sum(len(monitor.thresholds_of(target)) for target in targets)
    each = 38 + 4 * monitor.estimate
    split = sum(
        len(monitor.segment_thresholds(window.text, name))
        for window in monitor.windows
        for name in monitor.classes or [None]
    )
    alerts = sum(
        len(bound.limits) * (1 if bound.target else len(targets)) * (values if bound.per else 1)
        for bound in monitor.bounds
    )
    per_window = thresholds * each + 4 * len(targets) + 12 * len(monitor.classes)
    per_window += 24 * len(targets) // len(monitor.windows)  # The maturity curve.
    own = len(monitor.windows) * per_window + 12 * len(monitor.segments) * values * split + alerts
    variants = _variants(monitor, FULL)
    return 70 + variants * own + (variants - 1) * _comparison_series(monitor)


def _comparison_series(monitor: MonitorConfig) -> int:
    """Of one variant beside the champion, in both views of each window."""
    listed = (len(monitor.thresholds_of(target)) for target in range(len(monitor.classes) or 1))
    compared = (n if n <= MOST_COMPARED else min(len(monitor.bounds) + 1, n) for n in listed)
    return 2 * len(monitor.windows) * sum(9 + 19 * thresholds for thresholds in compared)


def total_bytes(config: Config, occupancy: Occupancy) -> int:
    return _copies(config) * sum(table_bytes(own, occupancy) for own in config.monitors.values())


def total_past_bytes(config: Config) -> int:
    """At most. No config is refused for it: only months of heavy traffic fill every bucket."""
    return _copies(config) * sum(past_bytes(own, FULL) for own in config.monitors.values())


def _copies(config: Config) -> int:
    """A replica has the sum of all shards, and at least one shard."""
    return 2 if config.cluster else 1


def largest(config: Config, occupancy: Occupancy, among: Collection[str] = ()) -> tuple[str, str]:
    """The monitor with the largest tables, and advice on it."""
    name = max(among or config.monitors, key=lambda n: table_bytes(config.monitors[n], occupancy))
    monitor = config.monitors[name]
    factors = {
        "thresholds": max(len(monitor.thresholds_of(t)) for t in range(len(monitor.classes) or 1)),
        "windows": len(monitor.windows),
        "classes": len(monitor.classes),
        "segments": len(monitor.segments),
        "max_segment_values": monitor.max_segment_values if monitor.segments else 0,
        "bounds": len(monitor.bounds),
    }
    listed = ", ".join(f"{key} ({count:,})" for key, count in factors.items() if count > 1)
    remedies = [f"reduce this monitor's {listed}"] if listed else []
    remedies += [f"run fewer monitors ({len(config.monitors):,})"] * (len(config.monitors) > 1)
    remedies += ["raise state.max_memory" if config.state.max_memory else "add memory"]
    return name, "; or ".join(remedies)


def fitting(file: ConfigFile) -> Config:
    """The config, unless its count tables cannot fit. Raises `InputError`.

    `max_segment_values` is a cap and not a forecast. A limit that was set must allow for a usual
    number of values; without one, only what the machine cannot hold with the fewest is refused.
    """
    config = file.config
    if config.state.max_memory:
        occupancy, limit, room = USUAL, int(config.state.max_memory), "state.max_memory is"
    else:
        occupancy, limit, room = LIGHT, machine_bytes(), "this machine has"
    needed = total_bytes(config, occupancy)
    if needed <= max(limit, _NEGLIGIBLE_BYTES):
        return config
    # If changes in included files are what does not fit, one of them must give way, and not all.
    changed = {n: config.monitors[n] for own in file.included.values() for n in own.changed}
    rest = needed - total_bytes(config.model_copy(update={"monitors": changed}), occupancy)
    name, advice = largest(config, occupancy, changed if rest <= limit else ())
    own = config.monitors[name]
    assumed = f" with {min(occupancy.values, own.max_segment_values)} values in each segment field"
    reason = (
        f"count tables would grow to {size_text(needed)}"
        f"{assumed if own.segments else ''}, and {room} {size_text(limit)}; {advice}"
    )
    refusal = file.refusal({name: reason})
    raise refusal if name in changed else InputError(str(refusal))
