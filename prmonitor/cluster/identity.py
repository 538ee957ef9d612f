"""Whether a config may join a cluster, and whether it counts as the other replicas do."""

import hashlib

from prmonitor.alerting.plan import monitor_spec
from prmonitor.cluster.board import Board
from prmonitor.cluster.records import json_of
from prmonitor.config.schema import Config
from prmonitor.daemon import kept


def fingerprint(config: Config) -> str:
    """Of everything that decides what an event counts as. The limits of bounds do not."""
    counting = [
        (name, own.predictions, own.labels, own.segments, monitor_spec(own))
        for name, own in sorted(config.monitors.items())
    ]
    return hashlib.sha256(repr(counting).encode()).hexdigest()[:16]


def check_identity(config: Config, config_name: str, board: Board) -> None:
    """Raises `InputError` for a change that the stored state cannot survive."""
    identities = {}
    for name in config.monitors:
        stored = (json_of(shard[name], kept.KEY) for shard in board.stored)
        if found := next(filter(None, stored), None):
            identities[name] = found["identity"]
    kept.refuse_conflicts(identities, config, config_name)
