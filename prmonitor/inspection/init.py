"""`prmonitor init`: from two topics to a config."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prmonitor.clock import Clock
from prmonitor.config.draft import keys_of
from prmonitor.config.load import section_from, substitute
from prmonitor.config.schema import Endpoint, KafkaConfig, StreamConfig
from prmonitor.errors import Failure, InputError
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.inspection import sampling
from prmonitor.inspection.columns import Table, table_of
from prmonitor.inspection.guess import guess
from prmonitor.inspection.template import config_text

_SECRETS = ("password", "secret", "token", "proxy_url", "socks5_proxy")


def first_config(
    brokers: str, predictions: str, labels: str, settings: Sequence[str], limit: int, clock: Clock
) -> tuple[str, list[str]]:
    """The config's text, and the variables that stand in it for secrets given in `settings`."""
    for topic in (predictions, labels):
        section_from(StreamConfig, {"topic": topic})
    given, written, variables = _kafka_section(brokers, settings)
    kafka = section_from(KafkaConfig, given)
    samples = sampling.newest(kafka, clock, sorted({predictions, labels}), limit)
    for topic, sample in samples.items():
        if not sample.count:
            empty = f"topic {topic} has no messages to learn from yet"
            raise Failure(sample.problem or empty)
    since_ms = samples[labels].complete_from_ms
    samples[predictions] = sampling.with_earlier(
        kafka, clock, samples[predictions], since_ms, limit
    )
    return text_for(written, samples, predictions, labels, kafka.schema_registry), variables


def text_for(
    kafka: dict[str, Any],
    samples: dict[str, sampling.Sample],
    predictions: str,
    labels: str,
    registry: Endpoint | None,
) -> str:
    tables, known = {}, {}
    for topic, sample in samples.items():
        tables[topic], format_ = _read(sample, registry)
        known[topic] = {"topic": topic} | ({} if format_ == "json" else {"format": format_})
    found = guess(tables[predictions], tables[labels])
    return config_text(kafka, known[predictions], known[labels], found)


def _read(sample: sampling.Sample, registry: Endpoint | None) -> tuple[Table, str]:
    decoder = Decoder({}, registry)
    messages = [message for batch in sample.batches for message in decoder.sample(batch)]
    values = [message["value"] for message in messages]
    if sum(isinstance(value, str) and value.startswith("\0") for value in values) > len(values) / 2:
        raise Failure(
            f"The messages of {sample.batches[0].topic} look like a Schema Registry's."
            " Name the registry with -X schema_registry.url=URL."
        )
    arrivals = [ms for batch in sample.batches for ms in batch.timestamp.tolist()]
    formats = Counter(m["format"] for m in messages if m["value"] is not None)
    return table_of(messages, arrivals), max(formats, key=formats.__getitem__, default="json")


def _kafka_section(
    brokers: str, settings: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """To connect with; to write, with variables in place of secrets; and those variables."""
    given: dict[str, Any] = {}
    written: dict[str, Any] = {}
    variables = []
    for setting in (f"brokers={brokers}", *settings):
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError("-X takes KEY=VALUE, such as -X security_protocol=SSL.")
        steps = key.split(".")
        steps = steps if steps[0] in keys_of(KafkaConfig) else ["options", key]
        try:
            _put(given, steps, substitute(value, Path()))
        except ValueError as error:
            raise InputError(f"{key}: {error}") from None
        if key.endswith(_SECRETS) and not re.fullmatch(r"\$\{(\w+|file:[^}]+)\}", value):
            variables.append("_".join(["kafka", *key.split(".")]).upper())
            value = f"${{{variables[-1]}}}"
        elif key.endswith("file") and "${" not in value:
            # The config may be saved in another folder.
            value = str(Path(value).expanduser().absolute())
        _put(written, steps, value)
    return given, written, variables


def _put(section: dict[str, Any], steps: list[str], value: str) -> None:
    for step in steps[:-1]:
        if isinstance(inner := section.setdefault(step, {}), str):
            inner = section[step] = {"url": inner}
        section = inner
    section[steps[-1]] = value
