"""Fixtures that every area shares, and the rule that CI skips nothing."""

import os

import pytest

from tests.support.kafka import Kafka, MockKafka
from tests.support.kafka_cluster import KafkaCluster, KafkaUnavailable


@pytest.fixture(scope="session")
def _kafka_or_reason(tmp_path_factory):
    if brokers := os.environ.get("PRMONITOR_TEST_KAFKA"):
        yield Kafka(brokers)
        return
    try:
        with KafkaCluster(tmp_path_factory.mktemp("kafka")) as cluster:
            yield Kafka(cluster.brokers)
    except KafkaUnavailable as error:
        yield str(error)


@pytest.fixture(scope="session")
def kafka(_kafka_or_reason):
    """Apache Kafka, shared by all tests: use fresh topics, and never stop it."""
    if isinstance(_kafka_or_reason, str):
        pytest.skip(_kafka_or_reason)
    return _kafka_or_reason


@pytest.fixture(scope="session")
def any_kafka(_kafka_or_reason):
    """Apache Kafka where it can be had, and librdkafka's mock broker elsewhere."""
    return MockKafka() if isinstance(_kafka_or_reason, str) else _kafka_or_reason


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter.stats.get("skipped"):
        reporter.write_line("\nCI=true: a skipped test fails the run.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
