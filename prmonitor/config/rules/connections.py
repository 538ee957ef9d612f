"""Rules for how Kafka, HTTP endpoints and the page are reached."""

import re

from prmonitor.config.draft import Rule, Violation, is_set, says
from prmonitor.config.kafka_options import KafkaOptions
from prmonitor.config.rules.common import Violations, exclusive, needs
from prmonitor.config.schema import Endpoint, KafkaConfig, WebConfig


def _protocol_fits_options(options: KafkaOptions) -> Violations:
    """Otherwise kafka-python would ignore them and connect in the clear."""
    protocol = options.security_protocol or ""
    for part, choices in (("SSL", "SSL or SASL_SSL"), ("SASL", "SASL_SSL or SASL_PLAINTEXT")):
        keys = [key for key in KafkaOptions.model_fields if key.startswith(part.lower())]
        if part not in protocol and (used := [key for key in keys if is_set(options, key)]):
            yield says(used[0], that=f"has no effect unless security_protocol is {choices}")


def _has_credentials(options: KafkaOptions) -> Violations:
    mechanism = options.sasl_mechanism or ""
    if mechanism.startswith(("PLAIN", "SCRAM")):
        for key in ("sasl_plain_username", "sasl_plain_password"):
            if not is_set(options, key):
                yield says(key, that=f"required. {mechanism} needs it")


def _sasl_is_complete(kafka: KafkaConfig) -> Violations:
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


def _certificates_are_used(endpoint: Endpoint) -> Violations:
    for key in ("ca_file", "cert_file"):
        if is_set(endpoint, key) and not endpoint.url.startswith("https://"):
            yield says(key, that="has no effect unless url begins with https://")


def _links_can_be_made(web: WebConfig) -> Violations:
    if re.search("[?#]", web.external_url or ""):
        yield Violation(("external_url",), "expected the page's address with no ? or # part")


RULES: dict[type, list[Rule]] = {
    KafkaOptions: [
        _protocol_fits_options,
        _has_credentials,
        exclusive("proxy_url", "socks5_proxy"),
        needs("ssl_certfile", "ssl_keyfile", ", even if one file holds both"),
        needs("ssl_keyfile", "ssl_certfile"),
        needs("ssl_password", "ssl_keyfile"),
    ],
    KafkaConfig: [_sasl_is_complete],
    WebConfig: [_links_can_be_made],
    Endpoint: [
        exclusive("basic_auth", "token"),
        exclusive("basic_auth", "oauth"),
        exclusive("token", "oauth"),
        needs("cert_file", "key_file", ", even if one file holds both"),
        needs("key_file", "cert_file"),
        needs("key_password", "key_file"),
        _certificates_are_used,
    ],
}
