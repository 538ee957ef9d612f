import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.configs import config_text

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
MSK = "kafka: {options: {security_protocol: SASL_SSL, sasl_mechanism: AWS_MSK_IAM}}"
PROTO = {"predictions": "format: protobuf", "top": "kafka: {schema_registry: 'http://127.0.0.1:1'}"}


@pytest.mark.parametrize(
    ("command", "parts", "module", "says"),
    [
        (["check", "--offline"], PROTO, "google", "2: monitors.m: protobuf needs the registry"),
        (["run"], PROTO, "google", "2: monitors.m: protobuf needs the registry"),
        (["check", "--offline"], {"top": MSK}, "botocore", "8: kafka.options.sasl_mechanism: AWS"),
    ],
)
def test_a_missing_package_fails_with_a_command_that_needs_no_index_of_ours(
    read, command, parts, module, says
):
    path = read(config_text(**parts)).path
    script = f"import sys; sys.modules['{module}'] = None; import prmonitor.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, *command, path], capture_output=True, text=True, timeout=30
    )
    assert done.returncode == 2 and done.stderr.startswith(f"c.yaml:{says}")
    remedy = shlex.split(done.stderr.partition("Run: ")[2])
    assert remedy[:4] == [sys.executable, "-m", "pip", "install"]
    offered = {package.partition(">")[0] for package in remedy[4:]}
    extras = PROJECT["optional-dependencies"]
    assert {"google": "protobuf"}.get(module, module) in offered
    assert offered <= {p.partition(">")[0] for p in extras["registry"] + extras["msk"]}
