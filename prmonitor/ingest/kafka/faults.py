"""What can go wrong with Kafka, in words that say where to look."""

import ssl
from collections.abc import Mapping
from typing import Any

from kafka import errors

from prmonitor.model.batch import Problem

LASTING = frozenset({"authentication", "authorization", "tls", "topic_missing"})
"""Kinds of problem that a retry will not cure."""


class Fault(Exception):
    """A request came to nothing."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(kind, "", detail)


def explain(error: Exception, address: str, options: Mapping[str, Any]) -> Fault:
    """Turn whatever a conversation with a broker raised into a fault."""
    if isinstance(error, Fault):
        return error
    protocol = options["security_protocol"]
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "check kafka.options.ssl_cafile"
        return Fault("tls", f"{address} is not trusted: {error.verify_message}; {advice}")
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        advice = "check security_protocol, ssl_certfile and ssl_keyfile in kafka.options"
        return Fault("tls", f"TLS with {address} failed: {error.reason}; {advice}")
    if isinstance(error, TimeoutError):
        return Fault("unreachable", f"Kafka at {address} does not answer")
    if isinstance(error, ConnectionError | ssl.SSLEOFError):
        advice = f"if this lasts, check that the listener speaks {protocol}"
        if protocol.endswith("SSL") and not options["ssl_certfile"]:
            advice += " and needs no ssl_certfile"
        return Fault("unreachable", f"Kafka at {address} dropped the connection; {advice}")
    if isinstance(error, errors.KafkaConnectionError):
        return Fault("unreachable", f"cannot connect to Kafka at {address}: {error.args[0]}")
    return Fault("broker_error", f"Kafka at {address} cannot be read: {error!r}")


def problem_of(code: int, topic: str, partition: int | None = None) -> Problem:
    """The problem behind an error code in a response."""
    error = errors.for_code(code)
    if error is errors.TopicAuthorizationFailedError:
        detail = f"not authorized to read topic {topic}; grant Read on it to this principal"
        return Problem("authorization", topic, detail)
    if partition is None and error in (
        errors.UnknownTopicOrPartitionError,
        errors.InvalidTopicError,
    ):
        return Problem("topic_missing", topic, f"topic {topic} does not exist")
    tp = f"topic {topic}" if partition is None else f"{topic} partition {partition}"
    if error.invalid_metadata:
        return Problem("no_leader", topic, f"{tp} has no leader ({error.message})")
    return Problem("broker_error", topic, f"{tp} cannot be read ({error.message})")
