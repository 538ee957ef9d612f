"""Rules between the settings that concern Kafka and other services."""

import re
from collections.abc import Iterator

from prmonitor.config.document import Location
from prmonitor.config.draft import Rule, unless_broken
from prmonitor.config.kafka_options import KafkaOptions
from prmonitor.config.rules import MONITOR_RULES, Faults, exclusive, is_set, needs, says
from prmonitor.config.schema import Config, Endpoint, KafkaConfig, StreamConfig
from prmonitor.config.settings import NAME_PATTERN, Model


def _protocol_fits_options(options: KafkaOptions) -> Faults:
    """Otherwise kafka-python would ignore them and connect in the clear."""
    protocol = options.security_protocol or ""
    for part, choices in (("SSL", "SSL or SASL_SSL"), ("SASL", "SASL_SSL or SASL_PLAINTEXT")):
        keys = [key for key in KafkaOptions.model_fields if key.startswith(part.lower())]
        if part not in protocol and (used := [key for key in keys if is_set(options, key)]):
            yield says(used[0], that=f"has no effect unless security_protocol is {choices}")


def _has_credentials(options: KafkaOptions) -> Faults:
    mechanism = options.sasl_mechanism or ""
    if mechanism.startswith(("PLAIN", "SCRAM")):
        for key in ("sasl_plain_username", "sasl_plain_password"):
            if not is_set(options, key):
                yield says(key, that=f"required. {mechanism} needs it")


def _sasl_is_complete(kafka: KafkaConfig) -> Faults:
    # In a draft the options are still a model.
    options = dict(kafka.options)
    sasl = "SASL" in (options.get("security_protocol") or "")
    mechanism = options.get("sasl_mechanism")
    if kafka.oauth is not None:
        if not sasl or mechanism not in (None, "OAUTHBEARER"):
            wanted = "security_protocol: SASL_SSL and sasl_mechanism: OAUTHBEARER"
            yield says("oauth", that=f"needs kafka.options with {wanted}")
    elif mechanism == "OAUTHBEARER":
        yield says("options", "sasl_mechanism", that="OAUTHBEARER needs kafka.oauth")
    elif sasl and mechanism is None:
        message = "required. SASL needs one, such as PLAIN or SCRAM-SHA-512"
        yield says("options", "sasl_mechanism", that=message)


def _certificates_are_used(endpoint: Endpoint) -> Faults:
    if endpoint.ca_file is not None and not endpoint.url.startswith("https://"):
        yield says("ca_file", that="has no effect unless url begins with https://")


def _monitors_are_named(config: Config) -> Faults:
    for name in config.monitors:
        if not re.fullmatch(NAME_PATTERN, str(name)):
            yield says("monitors", name, that="expected a name of 1 to 128 characters on one line")


def _streams(config: Config) -> Iterator[tuple[Location, StreamConfig]]:
    for name, monitor in config.monitors.items():
        with unless_broken:
            yield ("monitors", name, "predictions"), monitor.predictions
            for i, source in enumerate(monitor.labels.sources):
                yield ("monitors", name, "labels", "sources", i), source


def _streams_can_be_read(config: Config) -> Faults:
    for at, stream in _streams(config):
        with unless_broken:
            if stream.topic is None:
                yield says(*at, "topic", that="required. The Kafka topic to read")
            if stream.format != "json" and config.kafka.schema_registry is None:
                yield says(*at, "format", that=f"{stream.format} needs kafka.schema_registry")


def all_rules(needs_kafka: bool) -> dict[type[Model], list[Rule]]:
    return MONITOR_RULES | {
        KafkaOptions: [
            _protocol_fits_options,
            _has_credentials,
            exclusive("proxy_url", "socks5_proxy"),
            needs("ssl_certfile", "ssl_keyfile", ", even if one file holds both"),
            needs("ssl_keyfile", "ssl_certfile"),
            needs("ssl_password", "ssl_keyfile"),
        ],
        KafkaConfig: [_sasl_is_complete],
        Endpoint: [exclusive("basic_auth", "token"), _certificates_are_used],
        Config: [_monitors_are_named, *([_streams_can_be_read] if needs_kafka else [])],
    }
