import queue
import re
import time
from functools import partial

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka import KafkaProducer
from kafka.protocol.metadata import MetadataRequest

from prmonitor.clock import wall_ms
from prmonitor.errors import Failure
from prmonitor.ingest.kafka import connection
from prmonitor.ingest.kafka.brokers import DEFAULTS
from prmonitor.ingest.kafka.client import client_options
from prmonitor.ingest.kafka.faults import explain
from prmonitor.ingest.kafka.requests import describe
from prmonitor.ingest.kafka.sample import sample_topics
from tests.support.kafka import Kafka
from tests.support.kafka_relay import Relay
from tests.support.kafka_security import PASSWORD, SESSION_MS, TokenEndpoint
from tests.support.kafka_tap import FastClock, Tap, config, labels, monitor, predictions

WRONG = "wrong-secret"
TLS = {"security_protocol": "SSL", "ssl_cafile": "ca.pem"}
CLIENT = {"ssl_certfile": "client.pem", "ssl_keyfile": "client.key", "ssl_password": PASSWORD}
SASL = TLS | {"security_protocol": "SASL_SSL"}


def login(mechanism, password=PASSWORD):
    user = {"sasl_plain_username": "monitor", "sasl_plain_password": password}
    return {"sasl_mechanism": mechanism, **user}


CLEAR = {"security_protocol": "SASL_PLAINTEXT"} | login("PLAIN")


class Site:
    def __init__(self, cluster):
        self.cluster, self.kafka = cluster, Kafka(cluster.brokers)
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            info = ScramCredentialInfo(mechanism, 4096)
            user = UserScramCredentialUpsertion("monitor", info, PASSWORD.encode())
            self.kafka.admin.alter_user_scram_credentials([user])["monitor"].result()
        self.topics = self.kafka.topic(), self.kafka.topic()
        self.kafka.produce(self.topics[0], predictions(range(3000)))
        self.kafka.produce(self.topics[1], labels(range(5)))

    def config(self, listener, options, topics=None, **kafka):
        files = {k: str(self.cluster.folder / v) for k, v in options.items() if k.endswith("file")}
        monitors = {"m": monitor(*(topics or self.topics))}
        return config(self.cluster.address(listener), monitors, options=options | files, **kafka)

    def allow(self, topic, operation):
        resource = ResourceType.TOPIC, topic, ResourcePatternType.LITERAL
        binding = AclBinding(*resource, "User:monitor", "*", operation, AclPermissionType.ALLOW)
        self.kafka.admin.create_acls([binding])[binding].result()


@pytest.fixture(scope="module")
def site(cluster):
    return Site(cluster)


def oauth(endpoint, secret=PASSWORD):
    return {
        "token_url": endpoint.url,
        "client_id": "monitor",
        "client_secret": secret,
        "scope": "s",
    }


def read(settings):
    with Tap(settings) as tap:
        tap.sync()
    return tap["m"].counts()


def refusal(settings, caplog):
    """The daemon and the commands must say the same, once, and without the secret."""
    with Tap(settings) as tap:
        problem = tap.problem()
    assert tap["m"].counts() == (0, 0)
    with pytest.raises(Failure) as raised:
        sample_topics(settings.kafka, FastClock(), ["any"])
    assert len([record for record in caplog.records if record.levelname == "WARNING"]) == 1
    for text in (problem.detail, str(raised.value), caplog.text):
        assert WRONG not in text and PASSWORD not in text
    return f"{problem.kind}: {problem.detail}"


@pytest.mark.parametrize(
    ("listener", "options"),
    [
        ("TLS", TLS),
        ("TLS", TLS | {"ssl_crlfile": "empty.crl"}),
        ("TLS", TLS | {"ssl_ciphers": "ECDHE+AESGCM", "socket_options": [[6, 1, 1]]}),
        ("MTLS", TLS | CLIENT),
        ("CLEAR", CLEAR),
        *(("SASL", SASL | login(name)) for name in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")),
    ],
)
def test_secured_listeners_are_read(site, listener, options):
    assert read(site.config(listener, options)) == (3000, 5)


@pytest.mark.parametrize(
    ("listener", "options", "expected"),
    [
        ("TLS", TLS | {"ssl_cafile": "stranger.pem"}, "tls: .* is not trusted: .*ssl_cafile"),
        ("TLS", TLS | {"ssl_crlfile": "revoked.crl"}, "tls: .*certificate revoked"),
        ("TLS", {"proxy_url": f"ftp://me:{WRONG}@127.0.0.1:1"}, "proxy_url is not a socks5"),
        ("TLS", {"socks5_proxy": f"ftp://me:{WRONG}@127.0.0.1:1"}, "proxy_url is not a socks5"),
        ("TLS", TLS | {"ssl_ciphers": "unheard-of"}, "tls: .*ssl_ciphers names no cipher"),
        ("TLS", {}, "unreachable: .*check that the listener speaks PLAINTEXT"),
        ("PLAINTEXT", TLS, "unreachable: .*check that the listener speaks SSL"),
        ("MTLS", TLS, "ssl_certfile"),
        ("MTLS", TLS | CLIENT | {"ssl_password": WRONG}, "tls: cannot load .*ssl_password"),
        ("SASL", TLS, "unreachable: .*check that the listener speaks SSL"),
        ("SASL", SASL | login("PLAIN", WRONG), "authentication: .*Invalid username or password"),
        ("SASL", SASL | login("SCRAM-SHA-512", WRONG), "authentication: .*invalid credentials"),
        ("CLEAR", CLEAR | login("SCRAM-SHA-256"), "authentication: .*the listener offers PLAIN"),
    ],
)
def test_a_wrong_setting_is_named(site, caplog, listener, options, expected):
    assert re.search(expected, refusal(site.config(listener, options), caplog))


def test_the_host_name_is_checked(site, caplog):
    settings = site.config("TLS", TLS)
    renamed = (settings.kafka.brokers[0].replace("127.0.0.1", "localhost"),)
    settings = settings.model_copy(
        update={"kafka": settings.kafka.model_copy(update={"brokers": renamed})}
    )
    assert "not valid for 'localhost'" in refusal(settings, caplog)


def test_oauth_asks_for_one_token(site):
    with TokenEndpoint() as endpoint:
        assert read(site.config("SASL", SASL, oauth=oauth(endpoint))) == (3000, 5)
    assert endpoint.forms == [{"grant_type": ["client_credentials"], "scope": ["s"]}]


def test_oauth_extensions_go_with_the_token(site, monkeypatch):
    sent, request = [], connection.SaslAuthenticateRequest
    monkeypatch.setattr(
        connection, "SaslAuthenticateRequest", lambda **kw: sent.append(kw) or request(**kw)
    )
    extensions = {"extensions": {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}}
    with TokenEndpoint() as endpoint:
        assert read(site.config("SASL", SASL, oauth=oauth(endpoint) | extensions)) == (3000, 5)
    assert sent[0]["auth_bytes"].endswith(b"\1logicalCluster=lkc-1\1identityPoolId=pool-2\1\1")


def test_oauth_renews_a_token(site):
    with TokenEndpoint(life_s=0) as endpoint:
        settings = site.config("SASL", SASL, oauth=oauth(endpoint))
        provider = client_options(settings.kafka)["sasl_oauth_token_provider"]
        assert provider.token() != provider.token()


@pytest.mark.parametrize(
    ("secret", "life_s", "expected"),
    [(WRONG, 3600, "token_url answered 401"), (PASSWORD, -3600, "invalid_token")],
)
def test_oauth_failures_are_named(site, caplog, secret, life_s, expected):
    with TokenEndpoint(life_s) as endpoint:
        said = refusal(site.config("SASL", SASL, oauth=oauth(endpoint, secret)), caplog)
    assert said.startswith("authentication") and expected in said


def test_the_same_options_serve_the_librarys_own_clients(site):
    options = SASL | {"max_poll_records": 10}  # A producer would refuse this one.
    with TokenEndpoint() as endpoint:
        producer = KafkaProducer(
            **client_options(site.config("SASL", options, oauth=oauth(endpoint)).kafka)
        )
        assert producer.send(site.kafka.topic(), b"x").get(30).offset == 0
        producer.close()


def test_a_sasl_session_is_renewed_before_the_broker_ends_it(site, monkeypatch):
    faults = []
    monkeypatch.setattr(connection, "explain", lambda *said: faults.append(said) or explain(*said))
    with Tap(site.config("CLEAR", CLEAR | {"client_id": "renewing"})) as tap:
        tap.sync()
        until_ms = wall_ms() + 1.5 * SESSION_MS
        tap.until(lambda: tap["m"].watermark_ms > until_ms)
        # The client of an earlier test may still be finishing a login that is meant to fail.
        assert [fault for fault, _, options in faults if options["client_id"] == "renewing"] == []


def test_a_sasl_session_that_ends_under_a_throttle_is_renewed(site):
    def throttle(_, response):
        response.throttle_time_ms = 0 if throttled else SESSION_MS + 200
        throttled.append(True)

    throttled, answers, results = [], queue.Queue(), []
    address = site.cluster.address("CLEAR")
    host, port = address.split(":")
    with Relay(address, {MetadataRequest: throttle}) as relay:
        options = DEFAULTS | client_options(site.config("CLEAR", CLEAR | relay.options).kafka)
        line, started = connection.ConnectionWorker(options, answers), time.monotonic()
        for _ in range(2):
            job = partial(describe, names=site.topics)
            line.submit(connection.Address(host, int(port)), job, results.append, results.append)
            answers.get(timeout=30)()
        line.close()
    assert [set(metadata.topics) for metadata in results] == [set(site.topics)] * 2
    assert time.monotonic() - started > SESSION_MS / 1000


def test_read_on_the_topics_is_needed_and_enough(site):
    topic = site.kafka.topic()
    site.kafka.produce(topic, labels(range(7)))
    site.allow(topic, AclOperation.DESCRIBE)
    settings = site.config("CLEAR", CLEAR, (site.topics[0], topic))
    with Tap(settings) as tap:
        problem = tap.problem()
        assert (problem.kind, problem.topic) == ("authorization", topic)
        with pytest.raises(Failure, match=f"not authorized to read topic {topic}"):
            sample_topics(settings.kafka, FastClock(), [topic])
        site.allow(topic, AclOperation.READ)
        tap.sync()
    assert tap["m"].counts() == (3000, 7)
