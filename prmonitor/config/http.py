"""The HTTP client for an endpoint. It stands apart so that loading a config needs no httpx."""

import functools
import ssl

import httpx

from prmonitor.config.schema import Endpoint

TIMEOUT_S = 10.0

# Reading them costs more than a request does.
_system_roots = functools.cache(ssl.create_default_context)


def http_client(endpoint: Endpoint) -> httpx.Client:
    """Paths start at the endpoint's URL. Raises OSError if `ca_file` cannot be used."""
    login, token, ca_file = endpoint.basic_auth, endpoint.token, endpoint.ca_file
    return httpx.Client(
        base_url=endpoint.url,
        auth=(login.username, login.password.get_secret_value()) if login else None,
        headers={"Authorization": f"Bearer {token.get_secret_value()}"} if token else {},
        verify=ssl.create_default_context(cafile=ca_file) if ca_file else _system_roots(),
        timeout=TIMEOUT_S,
    )
