"""The `kafka:` section of the config, as options for kafka-python."""

import logging
import threading
import time
from typing import Any

import httpx
from kafka.net.sasl.oauth import AbstractTokenProvider

from prmonitor.config.kafka_options import UnusedOptions
from prmonitor.config.schema import KafkaConfig, OAuth
from prmonitor.errors import Failure

# The library logs every retry, with tracebacks. We report each fault once, in our own words.
logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)


def client_options(config: KafkaConfig) -> dict[str, Any]:
    options: dict[str, Any] = {"bootstrap_servers": list(config.brokers), "client_id": "prmonitor"}
    if config.oauth:
        options["sasl_mechanism"] = "OAUTHBEARER"
        options["sasl_oauth_token_provider"] = ClientCredentials(config.oauth)
    options |= {k: v for k, v in config.options.items() if k not in UnusedOptions.model_fields}
    if "socks5_proxy" in options:
        options["proxy_url"] = options.pop("socks5_proxy")
    return options


class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    """Access tokens from the OAuth client credentials grant, each kept for half its life."""

    def __init__(self, oauth: OAuth) -> None:
        self._oauth = oauth
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0

    def token(self) -> str:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._token, life_s = self._request()
                self._renew_at = time.monotonic() + life_s / 2
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._oauth.extensions

    def _request(self) -> tuple[str, float]:
        oauth = self._oauth
        scope = {"scope": oauth.scope} if oauth.scope else {}
        form = {"grant_type": "client_credentials", **scope}
        login = oauth.client_id, oauth.client_secret.get_secret_value()
        # The URL and the body may hold secrets, so no message repeats them.
        try:
            response = httpx.post(oauth.token_url, data=form, auth=login, timeout=10)
            grant = response.raise_for_status().json()
            return str(grant["access_token"]), float(grant.get("expires_in", 60))
        except httpx.HTTPStatusError as error:
            raise Failure(f"kafka.oauth.token_url answered {error.response.status_code}") from None
        except httpx.HTTPError as error:
            raise Failure(f"kafka.oauth.token_url cannot be reached: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise Failure("kafka.oauth.token_url answered without an access token") from None
