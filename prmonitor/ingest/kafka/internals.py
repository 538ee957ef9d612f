"""Everything we take from kafka-python beyond its protocol classes and SASL mechanisms.

None of this is public, which is why pyproject.toml pins the library's minor version.
"""

import functools
import io
import socket
import ssl
import time
import types
from collections.abc import Mapping
from typing import Any

from kafka.cluster import collect_hosts
from kafka.net.inet import create_connection
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport
from kafka.protocol.consumer import FetchResponse

from prmonitor.ingest.kafka.faults import Fault

CONNECTION_DEFAULTS: Mapping[str, Any] = KafkaConnectionManager.DEFAULT_CONFIG


def parse_addresses(servers: list[str]) -> list[tuple[str, int]]:
    return [(host, port) for host, port, _ in collect_hosts(",".join(servers), randomize=False)]


def open_socket(host: str, port: int, options: Mapping[str, Any]) -> socket.socket:
    """Connect as the library would, through `proxy_url` if there is one."""
    deadline = time.monotonic() + options["socket_connection_setup_timeout_ms"] / 1000
    settings = options["socket_options"], options["proxy_url"], deadline
    net = NetworkSelector()
    try:
        opened: socket.socket = net.run(create_connection, net, host, port, *settings)
        return opened
    except ValueError:
        # The library's message would show the URL, with any password in it.
        raise Fault("unreachable", "kafka.options.proxy_url is not a socks5 or http URL") from None
    finally:
        net.close()


def tls_context(options: Mapping[str, Any]) -> ssl.SSLContext:
    # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
    settings = {**options, "ssl_password": options["ssl_password"] or "", "ssl_crlfile": None}
    context: ssl.SSLContext = KafkaSSLTransport._build_ssl_context(settings)
    # The library's own code for a revocation list raises TypeError.
    if options["ssl_crlfile"]:
        context.load_verify_locations(options["ssl_crlfile"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    # The library takes this option and never applies it.
    if ciphers := options.get("ssl_ciphers"):
        try:
            context.set_ciphers(ciphers)
        except ssl.SSLError:
            raise Fault("tls", "kafka.options.ssl_ciphers names no cipher of OpenSSL's") from None
    return context


def decode_response(request: Any, frame: memoryview) -> Any:
    """The records of a fetch are views of the frame, where the library would copy them."""
    kind = request.header.get_response_class()
    head = io.BytesIO(frame[:256])
    if kind.parse_header(head).correlation_id != request.header.correlation_id:
        raise ConnectionError("the answer is not Kafka's")
    if kind.API_KEY == FetchResponse.API_KEY:
        return _fetch_decoder(request.API_VERSION)(frame, head.tell())[0]
    return kind.decode(frame[head.tell() :])


@functools.cache
def _fetch_decoder(version: int) -> types.FunctionType:
    flexible = FetchResponse.flexible_version_q(version)
    stock = FetchResponse._struct.compiled_decode_from(version, flexible, flexible, FetchResponse)

    def keep(view: memoryview) -> bytes | memoryview:
        return bytes(view) if len(view) == 16 else view  # A topic id has to be bytes.

    return types.FunctionType(stock.__code__, stock.__globals__ | {"bytes": keep})
