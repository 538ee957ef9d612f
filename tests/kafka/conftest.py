import shutil

import pytest

from tests.support.kafka_cluster import free_ports
from tests.support.kafka_security import secured_cluster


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
