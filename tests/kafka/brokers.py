"""The wire tests on other versions of Kafka: `python -m tests.kafka.brokers [BUILD...]`."""

import os
import subprocess
import sys
from pathlib import Path

BUILDS = ["2.8.2", "3.7.2-tiered", "4.4.0"]
WIRE_TESTS = [
    "test_wire.py",
    "test_answers.py",
    "test_source.py",
    "test_differential.py",
    "test_faults.py",
]


def passes(build):
    files = WIRE_TESTS + ["tiered_storage.py"] * build.endswith("-tiered")
    # With CI=true a skip fails, so a version that cannot be had does not pass.
    settings = os.environ | {"PRMONITOR_TEST_KAFKA_VERSION": build, "CI": "true"}
    settings.pop("PRMONITOR_TEST_KAFKA", None)
    print(f"Apache Kafka {build}", flush=True)
    paths = [Path(__file__).with_name(name) for name in files]
    return subprocess.call([sys.executable, "-m", "pytest", "-q", *paths], env=settings) == 0


if __name__ == "__main__":
    if failed := [build for build in sys.argv[1:] or BUILDS if not passes(build)]:
        sys.exit(f"Failed on Apache Kafka {', '.join(failed)}")
