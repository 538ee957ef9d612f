"""The options that may be passed on to kafka-python.

They are listed here so that checking a config need not import the library; a test compares the
names with its own.
"""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, PlainValidator, SecretStr, ValidationInfo

from prmonitor.config.settings import File, Model, Secret, Setting, Switch, Text, listed, whole


def _version(value: object) -> tuple[int, ...] | None:
    text = re.sub(r" *, *", ".", ".".join(map(str, listed(value))).strip("()[] "))
    if text == "auto":
        return None
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,2}){0,3}", text):
        raise ValueError("expected a Kafka version, such as 2.8 or [2, 8]")
    version = tuple(map(int, text.split(".")))
    if version < (0, 11):
        raise ValueError("expected 0.11 or later; leave it out and the brokers are asked")
    return version if len(version) > 1 else (*version, 0)


def _socket_options(value: Any) -> tuple[tuple[int, ...], ...]:
    rows = [tuple(listed(row)) for row in listed(value)]
    if not all(len(row) == 3 and all(isinstance(n, int) for n in row) for row in rows):
        raise ValueError("expected a list of [level, option, value], each a whole number")
    return tuple(rows)


Version = Annotated[tuple[int, ...], Setting(_version, {"type": ["string", "number", "array"]})]
SocketOptions = Annotated[tuple[tuple[int, ...], ...], Setting(_socket_options, {"type": "array"})]
Amount = Annotated[int, whole(-1, 2**53)]
Timeout = Annotated[int, whole(1, 2**31 - 1)]
FetchSize = Annotated[int, whole(1, 100 << 20)]
AnyCase = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
Protocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal[
    "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"
]

_OWN_OFFSETS = "cannot be set: prmonitor keeps its own offsets, together with its counts"
_NO_GROUP = "cannot be set; to show offsets to lag tools, name a group in kafka.group"
_OBJECTS = (
    *("key_deserializer", "value_deserializer", "default_offset_commit_callback", "kafka_client"),
    *("metric_reporters", "selector", "ssl_context"),
)


class UnusedOptions(Model):
    """They tune parts of kafka-python's consumer that prmonitor does without.

    They are accepted so that the settings of another consumer can be copied.
    """

    allow_auto_create_topics: Switch | None = None
    bootstrap_timeout_ms: Amount | None = None
    check_crcs: Switch | None = None
    client_dns_lookup: Text | None = None
    client_rack: Text | None = None
    connections_max_idle_ms: Amount | None = None
    consumer_timeout_ms: Amount | None = None
    enable_incremental_fetch_sessions: Switch | None = None
    exclude_internal_topics: Switch | None = None
    fetch_max_wait_ms: Amount | None = None
    fetch_min_bytes: Amount | None = None
    heartbeat_interval_ms: Amount | None = None
    max_in_flight_requests_per_connection: Amount | None = None
    max_poll_interval_ms: Amount | None = None
    max_poll_records: Amount | None = None
    metadata_max_age_ms: Amount | None = None
    metric_group_prefix: Text | None = None
    metrics_enabled: Switch | None = None
    metrics_num_samples: Amount | None = None
    metrics_sample_window_ms: Amount | None = None
    receive_buffer_bytes: Amount | None = None
    receive_message_max_bytes: Amount | None = None
    reconnect_backoff_max_ms: Amount | None = None
    reconnect_backoff_ms: Amount | None = None
    retry_backoff_ms: Amount | None = None
    send_buffer_bytes: Amount | None = None
    session_timeout_ms: Amount | None = None


class KafkaOptions(UnusedOptions):
    """Passed to kafka-python's clients, under its own names."""

    security_protocol: Annotated[Protocol, AnyCase] | None = None
    ssl_cafile: File | None = None
    ssl_certfile: File | None = None
    ssl_keyfile: File | None = None
    ssl_crlfile: File | None = None
    ssl_password: Secret | None = None
    ssl_check_hostname: Switch | None = None
    ssl_ciphers: Text | None = None
    sasl_mechanism: Annotated[Mechanism, AnyCase] | None = None
    sasl_plain_username: Text | None = None
    sasl_plain_password: Secret | None = None
    sasl_kerberos_name: Text | None = None
    sasl_kerberos_service_name: Text | None = None
    sasl_kerberos_domain_name: Text | None = None
    api_version: Version | None = None
    client_id: Text | None = None
    proxy_url: Secret | None = None
    socks5_proxy: Secret | None = None
    socket_options: SocketOptions | None = None
    request_timeout_ms: Timeout | None = None
    socket_connection_setup_timeout_ms: Timeout | None = None
    fetch_max_bytes: FetchSize | None = None
    max_partition_fetch_bytes: FetchSize | None = None

    refused: ClassVar = {
        "auto_offset_reset": _OWN_OFFSETS,
        "enable_auto_commit": _OWN_OFFSETS,
        "auto_commit_interval_ms": _OWN_OFFSETS,
        "isolation_level": "cannot be set: only committed events are counted",
        "group_id": _NO_GROUP,
        "group_instance_id": _NO_GROUP,
        "partition_assignment_strategy": _NO_GROUP,
        "bootstrap_servers": "cannot be set here; use kafka.brokers",
        "sasl_oauth_token_provider": "cannot be set here; use kafka.oauth",
        "sasl_jaas_config": "is Java's; use sasl_plain_username and sasl_plain_password",
        **dict.fromkeys(_OBJECTS, "cannot be set: it takes a Python object"),
    }


def _keywords(value: Any, info: ValidationInfo) -> dict[str, Any]:
    def plain(option: object) -> object:
        if isinstance(option, SecretStr):
            return option.get_secret_value()
        return option if isinstance(option, int | tuple) else str(option)

    options = KafkaOptions.model_validate(value, context=info.context)
    return {name: plain(option) for name, option in options if option is not None}


Options = Annotated[dict[str, Any], PlainValidator(_keywords, json_schema_input_type=KafkaOptions)]
