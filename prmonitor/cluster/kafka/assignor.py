"""How the group divides the shards: evenly, moving few, and among replicas that count alike."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.protocol.consumer import metadata as protocol
from pydantic import BaseModel

from prmonitor.alerting.plan import monitor_spec
from prmonitor.cluster.kafka.records import adapter, dumps, loads
from prmonitor.config.schema import Config
from prmonitor.model.spec import MonitorSpec


@dataclass(frozen=True)
class Claim:
    """What a replica says of itself when it joins."""

    counting: str
    """The fingerprint of its counting config."""
    shards: tuple[int, ...] = ()
    generation: int = -1
    """In which it was given them. A replica that was paused claims shards that have moved on."""


def leading_config(claims: Mapping[str, Claim]) -> str:
    """That of the most replicas; in a tie, the one that is at work."""
    votes = Counter(claim.counting for claim in claims.values())
    return max(
        claims.values(),
        key=lambda c: (votes[c.counting], c.generation if c.shards else -1, c.counting),
    ).counting


def divide(claims: Mapping[str, Claim], shards: int) -> dict[str, list[int]]:
    """The shards of each member that has the leading config."""
    leading, free = leading_config(claims), set(range(shards))
    owned: dict[str, list[int]] = {}
    for member in sorted(claims, key=lambda member: (-claims[member].generation, member)):
        if claims[member].counting == leading:
            owned[member] = sorted(free.intersection(claims[member].shards))
            free.difference_update(owned[member])
    members = sorted(owned, key=lambda member: -len(owned[member]))
    due = {member: len(range(rank, shards, len(members))) for rank, member in enumerate(members)}
    for member in members:
        # Taking every other one keeps a replica's source partitions from all being of one topic.
        ranked = owned[member][0::2] + owned[member][1::2]
        owned[member] = ranked[: due[member]]
        free.update(ranked[due[member] :])
    for shard in sorted(free):
        owned[min(members, key=lambda member: len(owned[member]) - due[member])].append(shard)
    return {member: sorted(own) for member, own in owned.items()}


class ShardAssignor(AbstractPartitionAssignor):  # type: ignore[misc]
    name = "prmonitor-2"
    """Kafka keeps a replica with another name out, so it is the version of the topics' formats."""

    def __init__(self, topic: str, shards: int, counting: str) -> None:
        self.claim = Claim(counting)
        self.is_outvoted = False
        self.outvoted = 0
        """How many replicas are."""
        self._topic, self._shards = topic, shards

    def metadata(self, topics: set[str]) -> Any:
        return protocol.ConsumerProtocolSubscription(0, list(topics), dumps(self.claim))

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        claims = {m.member_id: loads(Claim, m.metadata.user_data) for m in members}
        owned = divide(claims, self._shards)
        return {
            member: protocol.ConsumerProtocolAssignment(
                0,
                [(self._topic, owned.get(member, []))],
                dumps([member not in owned, len(claims) - len(owned)]),
            )
            for member in claims
        }

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self.is_outvoted, self.outvoted = json.loads(assignment.user_data)
        shards = tuple(tp.partition for tp in assignment.partitions())
        self.claim = replace(self.claim, shards=shards, generation=generation)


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


@cache
def spec_name(spec: MonitorSpec) -> str:
    """Defaults are left out, so that replicas agree across a release that adds a field."""
    text = adapter(MonitorSpec).dump_json(spec, exclude_defaults=True)
    return hashlib.sha256(text).hexdigest()[:16]
