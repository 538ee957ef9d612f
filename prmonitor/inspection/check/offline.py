"""What `check` can say without Kafka. Nothing here may import numba or polars."""

import os
from collections.abc import Iterator
from pathlib import Path

from prmonitor.config import footprint
from prmonitor.config.document import Location
from prmonitor.config.kafka_options import UnusedOptions
from prmonitor.config.schema import Config
from prmonitor.config.settings import Model
from prmonitor.inspection.check.notes import Fact, Finding, Notes


def config_notes(config: Config) -> Notes:
    bounds = sum(len(monitor.bounds) for monitor in config.monitors.values())
    yield Fact("config", f"valid; monitors: {len(config.monitors)}, bounds: {bounds}")
    # Only a warning: the config is often checked where its certificates are not.
    for at, path in _files(config, ()):
        if not os.access(path, os.R_OK):
            yield Finding("warning", at, f"{path} cannot be read from here")
    for name in config.kafka.options:
        if name in UnusedOptions.model_fields:
            yield Finding("warning", ("kafka", "options", name), "has no effect on prmonitor")


def size_notes(config: Config) -> Notes:
    """Under heavy traffic, with as many segment values as `max_segment_values` allows."""
    most, limit = footprint.total_bytes(config, footprint.FULL), footprint.memory_limit(config)
    size, allowed = footprint.size_text(most), footprint.size_text(limit)
    has_variants = any(own.predictions.variant for own in config.monitors.values())
    variants = f" with {footprint.FULL.variants} variants at once" if has_variants else ""
    shared = f"{variants} on a replica with one shard" if config.cluster else variants
    yield Fact(
        "memory", f"count tables grow to at most about {size}{shared}; the limit is {allowed}"
    )
    past = footprint.total_past_bytes(config)
    if past:
        yield Fact("history", f"with examples, at most about {footprint.size_text(past)} more")
    series = sum(map(footprint.series, config.monitors.values()))
    yield Fact("series", f"at most about {series:,}{variants}")
    if most > limit:
        name, advice = footprint.largest(config, footprint.FULL)
        text = f"count tables may grow to {size}, past the limit of {allowed}; {advice}"
        yield Finding("warning", ("monitors", name), text)
    elif most + past > limit:
        name = max(
            config.monitors, key=lambda n: footprint.past_bytes(config.monitors[n], footprint.FULL)
        )
        text = (
            f"count tables, history and examples may grow to {footprint.size_text(most + past)}, "
            f"past the limit of {allowed}; reduce this monitor's history or examples"
        )
        yield Finding("warning", ("monitors", name), text)


def _files(setting: object, at: Location) -> Iterator[tuple[Location, Path]]:
    if isinstance(setting, Model | dict):
        for key, child in dict(setting).items():
            yield from _files(child, (*at, key))
    elif isinstance(setting, tuple):
        for i, child in enumerate(setting):
            yield from _files(child, (*at, i))
    elif isinstance(setting, Path) and at != ("state", "path"):
        yield at, setting
    elif at[:2] == ("kafka", "options") and str(at[-1]).endswith("file"):
        yield at, Path(str(setting))
