"""The optional packages that a config calls for. They are looked up, and not imported."""

import importlib.util
import shlex
import sys
from collections.abc import Iterable

from prmonitor.config.footprint import fitting
from prmonitor.config.load import ConfigFile
from prmonitor.config.schema import Config
from prmonitor.errors import InputError

_REGISTRY_MODULES = ("google", "google.protobuf")
_REGISTRY_PACKAGES = ("protobuf", "grpcio-tools")
_SASL_PACKAGES = {"AWS_MSK_IAM": "botocore", "GSSAPI": "gssapi"}


def registry_remedy() -> str | None:
    """What to do if the registry extra is missing."""
    if all(map(importlib.util.find_spec, _REGISTRY_MODULES)):
        return None
    # By their own names, as pip cannot fetch an extra of a package that is in no index.
    return f"the registry extra, which is not installed. Run: {_install(_REGISTRY_PACKAGES)}"


def runnable(file: ConfigFile) -> Config:
    """The config, unless this installation lacks a package or the memory. Raises `InputError`."""
    mechanism = str(file.config.kafka.options.get("sasl_mechanism"))
    if (package := _SASL_PACKAGES.get(mechanism)) and not importlib.util.find_spec(package):
        raise InputError(
            f"{file.where('kafka', 'options', 'sasl_mechanism')}: {mechanism} needs {package}, "
            f"which is not installed. Run: {_install([package])}"
        )
    with_protobuf = [
        name
        for name, monitor in file.config.monitors.items()
        for stream in (monitor.predictions, *monitor.labels.sources)
        if stream.format == "protobuf"
    ]
    if with_protobuf and (remedy := registry_remedy()):
        raise file.refusal(dict.fromkeys(with_protobuf, f"protobuf needs {remedy}"))
    return fitting(file)


def _install(packages: Iterable[str]) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])
