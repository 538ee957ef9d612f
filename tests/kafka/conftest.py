import shutil

import pytest

from prmonitor.ingest.kafka import brokers, feed, fetcher, patience, reader, source
from tests.support.kafka_cluster import free_ports
from tests.support.kafka_security import secured_cluster


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    """The same pacing, about ten times as fast."""
    monkeypatch.setattr(reader, "TICK_S", 0.025)
    monkeypatch.setattr(reader, "BUSY_TICK_S", 0.01)
    monkeypatch.setattr(brokers, "SURVEY_EVERY_S", 0.1)
    monkeypatch.setattr(fetcher, "RETRY_AFTER_S", 0.1)
    monkeypatch.setattr(feed, "REGISTRY_RETRY_S", 0.2)
    monkeypatch.setattr(source, "GRACE_S", 0.4)
    monkeypatch.setattr(patience, "PATIENCE_S", 3)


@pytest.fixture(scope="package")
def cluster(kafka, tmp_path_factory):
    """A secured broker of our own, to break and mend. Its listener ASTRAY advertises a dead port.

    Asking for `kafka` skips where there can be none.
    """
    if not shutil.which("openssl"):
        pytest.skip("certificates are made with `openssl`")
    cluster = secured_cluster(tmp_path_factory.mktemp("own"), ASTRAY="PLAINTEXT")
    cluster.advertised["ASTRAY"] = f"127.0.0.1:{free_ports(1)[0]}"
    with cluster:
        yield cluster
