"""Everything we take from kafka-python beyond its protocol classes and SASL mechanisms.

None of this is public, which is why pyproject.toml pins the library's minor version.
"""

import socket
import ssl
import time
from collections.abc import Mapping
from typing import Any

from kafka.cluster import collect_hosts
from kafka.net.inet import create_connection
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport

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
