"""The options that may be passed on to kafka-python.

Only those that have an effect on how prmonitor reads. They are listed here so that checking a
config need not import the library; a test compares the names with its own.
"""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, PlainValidator, SecretStr, ValidationInfo

from prmonitor.config.settings import File, Model, Secret, Setting, Switch, Text, listed, whole


def _version(value: object) -> tuple[int, ...]:
    text = ".".join(map(str, listed(value)))
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,2}){1,3}", text):
        raise ValueError("expected a Kafka version, such as 2.8 or [2, 8]")
    return tuple(map(int, text.split(".")))


Version = Annotated[tuple[int, ...], Setting(_version, {"type": ["string", "number", "array"]})]
Timeout = Annotated[int, whole(1, 2**31 - 1)]
FetchSize = Annotated[int, whole(1, 100 << 20)]
AnyCase = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
Protocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal[
    "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"
]

_OWN_OFFSETS = "cannot be set: prmonitor keeps its own offsets, together with its counts"
_NO_GROUP = "cannot be set; to show offsets to lag tools, name a group in kafka.group"


class KafkaOptions(Model):
    """Passed to kafka-python's clients, under its own names."""

    security_protocol: Annotated[Protocol, AnyCase] | None = None
    ssl_cafile: File | None = None
    ssl_certfile: File | None = None
    ssl_keyfile: File | None = None
    ssl_crlfile: File | None = None
    ssl_password: Secret | None = None
    ssl_check_hostname: Switch | None = None
    sasl_mechanism: Annotated[Mechanism, AnyCase] | None = None
    sasl_plain_username: Text | None = None
    sasl_plain_password: Secret | None = None
    sasl_kerberos_name: Text | None = None
    sasl_kerberos_service_name: Text | None = None
    sasl_kerberos_domain_name: Text | None = None
    api_version: Version | None = None
    client_id: Text | None = None
    proxy_url: Secret | None = None
    request_timeout_ms: Timeout | None = None
    socket_connection_setup_timeout_ms: Timeout | None = None
    fetch_max_bytes: FetchSize | None = None
    max_partition_fetch_bytes: FetchSize | None = None

    refused: ClassVar = {
        "auto_offset_reset": _OWN_OFFSETS,
        "enable_auto_commit": _OWN_OFFSETS,
        "auto_commit_interval_ms": _OWN_OFFSETS,
        "isolation_level": "cannot be set: only committed events are counted",
        "allow_auto_create_topics": "cannot be set: reading never creates a topic",
        "check_crcs": "cannot be set: damaged batches are never counted",
        "group_id": _NO_GROUP,
        "group_instance_id": _NO_GROUP,
        "partition_assignment_strategy": _NO_GROUP,
        "session_timeout_ms": _NO_GROUP,
        "heartbeat_interval_ms": _NO_GROUP,
        "max_poll_interval_ms": _NO_GROUP,
        "bootstrap_servers": "cannot be set here; use kafka.brokers",
        "sasl_oauth_token_provider": "cannot be set here; use kafka.oauth",
        "sasl_jaas_config": "is Java's; use sasl_plain_username and sasl_plain_password",
    }


def _keywords(value: Any, info: ValidationInfo) -> dict[str, Any]:
    def plain(option: object) -> object:
        if isinstance(option, SecretStr):
            return option.get_secret_value()
        return option if isinstance(option, int | tuple) else str(option)

    options = KafkaOptions.model_validate(value, context=info.context)
    return {name: plain(option) for name, option in options if option is not None}


Options = Annotated[dict[str, Any], PlainValidator(_keywords, json_schema_input_type=KafkaOptions)]
