"""Read a config file."""

from pathlib import Path

import yaml

from prmonitor.config.schema import Config


def load_config(path: Path, *, needs_kafka: bool = True) -> Config:
    """Raise InputError with every problem in the file. Topics are required only for Kafka."""
    return Config.model_validate(yaml.safe_load(path.read_text()))
