"""Whether a config may join a cluster, and whether it counts as the other replicas do."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

from prmonitor.alerting.plan import monitor_spec
from prmonitor.cluster.board import Board
from prmonitor.cluster.records import json_of
from prmonitor.cluster.report import spec_name
from prmonitor.config.schema import Config
from prmonitor.daemon.local import refuse_conflicts
from prmonitor.state.checkpoint import HEADER


def fingerprint(config: Config) -> str:
    """Of everything that decides what an event counts as. The limits of bounds do not."""
    counting = {
        name: [_settings((own.predictions, own.labels, own.segments)), spec_name(monitor_spec(own))]
        for name, own in config.monitors.items()
    }
    return hashlib.sha256(json.dumps(counting, sort_keys=True).encode()).hexdigest()[:16]


def _settings(value: Any) -> Any:
    """Without defaults, so that replicas agree across a release that adds a setting."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {key: _settings(own) for key, own in value if own != fields[key].default}
    if isinstance(value, dict):
        return {_settings(key): _settings(own) for key, own in value.items()}
    if isinstance(value, tuple):
        return [_settings(own) for own in value]
    return getattr(value, "text", value)


def check_identity(config: Config, config_name: str, board: Board) -> None:
    """Raises `InputError` for a change that the stored state cannot survive."""
    identities = {}
    for name in config.monitors:
        stored = (json_of(shard[name], HEADER) for shard in board.stored)
        if found := next(filter(None, stored), None):
            identities[name] = found["identity"]
    refuse_conflicts(identities, config, config_name)
