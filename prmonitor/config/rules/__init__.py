"""Rules between settings. They see drafts, so each stands alone: see draft.py."""

import re
from collections.abc import Iterator
from itertools import chain

from prmonitor.config.document import Location
from prmonitor.config.draft import Rule, is_set, required, says, unless_broken
from prmonitor.config.rules import bounds, connections, monitors
from prmonitor.config.rules.common import Violations
from prmonitor.config.schema import Config
from prmonitor.config.settings import NAME_PATTERN
from prmonitor.config.streams import StreamConfig


def _has_monitors(config: Config) -> Violations:
    if not is_set(config, "monitors", "include"):
        yield required(Config.model_fields["monitors"], "monitors")


def _monitors_are_named(config: Config) -> Violations:
    for name in config.monitors:
        if not re.fullmatch(NAME_PATTERN, str(name)):
            yield says("monitors", name, that="expected a name of 1 to 128 characters on one line")


def _streams(config: Config) -> Iterator[tuple[Location, StreamConfig]]:
    for name, monitor in config.monitors.items():
        with unless_broken:
            yield ("monitors", name, "predictions"), monitor.predictions
            for i, source in enumerate(monitor.labels.sources):
                yield ("monitors", name, "labels", "sources", i), source


def _streams_can_be_read(config: Config) -> Violations:
    for at, stream in _streams(config):
        with unless_broken:
            if stream.topic is None:
                yield says(*at, "topic", that="required. The Kafka topic to read")
            if stream.format != "json" and config.kafka.schema_registry is None:
                yield says(*at, "format", that=f"{stream.format} needs kafka.schema_registry")


def all_rules(needs_kafka: bool) -> dict[type, list[Rule]]:
    rules: dict[type, list[Rule]] = {Config: [_has_monitors, _monitors_are_named]}
    if needs_kafka:
        rules[Config].append(_streams_can_be_read)
    for model, own in chain(
        monitors.RULES.items(), bounds.RULES.items(), connections.RULES.items()
    ):
        rules.setdefault(model, []).extend(own)
    return rules
