"""The internal topics: their names, their settings, and making sure of both."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from prmonitor.config.schema import ClusterConfig, KafkaConfig
from prmonitor.errors import Failure
from prmonitor.ingest.kafka.client import client_options
from prmonitor.ingest.kafka.patience import PATIENCE_S, TopicsMissing, find_topics
from prmonitor.ingest.kafka.reader import Reader
from prmonitor.ingest.kafka.requests import Topic

MAX_VALUE_BYTES = 900_000
"""Fits, with its key and batch header, under Kafka's default limit."""
_MESSAGE_BYTES = 1_000_000

_COMPACTED = {
    "cleanup.policy": "compact",
    # A reader that is a moment behind must see whole commits.
    "min.compaction.lag.ms": "60000",
    "segment.ms": "600000",
}
# Owners delete what they have stored. A time limit would lose events while replicas are stopped.
_UNTIL_STORED = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_ESSENTIAL = tuple(_UNTIL_STORED)
"""Other settings only save space and time, and may be changed."""


@dataclass(frozen=True)
class Plan:
    name: str
    partitions: int
    settings: Mapping[str, str]


class Topics:
    def __init__(self, kafka: KafkaConfig, cluster: ClusterConfig) -> None:
        self.kafka, self.group, self.shards = kafka, cluster.name, cluster.shards
        self.names = [f"{cluster.name}-{role}" for role in ("shuffle", "state", "results")]
        self.shuffle, self.state, self.results = self.names

    def plans(self) -> list[Plan]:
        def plan(name: str, partitions: int, settings: dict[str, str], segment_mb: int) -> Plan:
            sizes = {"segment.bytes": segment_mb << 20, "max.message.bytes": _MESSAGE_BYTES}
            return Plan(name, partitions, settings | {k: str(v) for k, v in sizes.items()})

        return [
            plan(self.shuffle, self.shards, _UNTIL_STORED, 64),
            plan(self.state, self.shards, _COMPACTED, 64),
            plan(self.results, 1, _COMPACTED, 16),
        ]

    def transactional_id(self, shard: int) -> str:
        return f"{self.group}-{shard}"

    def client(self, kind: Any, **own: Any) -> Any:
        """One of kafka-python's clients, with those of the user's options that it knows."""
        options = {
            "request_timeout_ms": 10_000,
            "reconnect_backoff_max_ms": 1000,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            **client_options(self.kafka),
        }
        return kind(**{k: v for k, v in options.items() if k in kind.DEFAULT_CONFIG} | own)

    def prepare(self, reader: Reader) -> None:
        """Create the topics that are missing, and check all. The reader must be watching them."""
        try:
            found = self._find_or_create(reader)
            with closing(self.client(KafkaAdminClient)) as admin:
                faults = [f for p in self.plans() for f in self._faults(admin, p, found[p.name])]
        except errors.KafkaError as error:
            raise Failure(
                f"The topics of cluster {self.group} cannot be checked: {error}"
            ) from None
        if faults:
            raise Failure("\n".join(faults))

    def _find_or_create(self, reader: Reader) -> dict[str, Topic]:
        deadline = None
        while True:
            try:
                return find_topics(reader)
            except TopicsMissing as missing:
                if deadline is None:
                    self._create([plan for plan in self.plans() if plan.name in missing.topics])
                    deadline = reader.clock.timer_s() + 3 * PATIENCE_S
                elif reader.clock.timer_s() > deadline:
                    raise

    def _create(self, plans: list[Plan]) -> None:
        wanted = {p.name: {"num_partitions": p.partitions, "configs": p.settings} for p in plans}
        with closing(self.client(KafkaAdminClient)) as admin:
            answers = admin.create_topics(wanted, raise_errors=False)["topics"]
        # Another replica may have been quicker.
        refused = {
            answer["name"]: errors.for_code(answer["error_code"]).message
            for answer in answers
            if answer["error_code"] not in (0, errors.TopicAlreadyExistsError.errno)
        }
        if refused:
            raise Failure(
                "\n".join(
                    f"Topic {plan.name} cannot be created ({refused[plan.name]}). Run:\n"
                    + self._command("topics", f"--create --topic {plan.name}")
                    + f" --partitions {plan.partitions}"
                    + "".join(f" --config {key}={value}" for key, value in plan.settings.items())
                    for plan in plans
                    if plan.name in refused
                )
            )

    def _faults(self, admin: Any, plan: Plan, topic: Topic) -> list[str]:
        if len(topic.leaders) != plan.partitions:
            names = "|".join(self.names)
            return [
                f"Topic {plan.name} has {len(topic.leaders)} partitions, not {plan.partitions}. "
                "The number of shards of a cluster is fixed. Set it back, choose a new "
                "cluster.name, or stop all replicas and delete the cluster's history:\n"
                + self._command("topics", f"--delete --topic '{names}'")
            ]
        actual = self._settings(admin, plan.name)
        if not actual:
            return [
                f"The settings of topic {plan.name} cannot be read. Run:\n"
                + self._command("acls", "--add --allow-principal User:NAME")
                + f" --operation DescribeConfigs --topic {plan.name}"
            ]
        wrong = [k for k in _ESSENTIAL if k in plan.settings and actual[k] != plan.settings[k]]
        wrong += ["max.message.bytes"] * (int(actual["max.message.bytes"]) < _MESSAGE_BYTES)
        if not wrong:
            return []
        return [
            f"Topic {plan.name} has {', '.join(f'{key}={actual[key]}' for key in wrong)}, "
            "which would lose counts. Run:\n"
            + self._command("configs", f"--alter --topic {plan.name} --add-config ")
            + ",".join(f"{key}={plan.settings[key]}" for key in wrong)
        ]

    @staticmethod
    def _settings(admin: Any, topic: str) -> dict[str, str]:
        """Empty if we may not see them, or the broker asked has yet to hear of the topic."""
        for _ in range(10):
            described = admin.describe_configs(
                [ConfigResource("TOPIC", topic)], config_filter="all"
            )
            if found := described["topic"][topic]:
                return {key: setting["value"] for key, setting in found.items()}
            time.sleep(0.2)
        return {}

    def _command(self, tool: str, arguments: str) -> str:
        return f"  kafka-{tool}.sh --bootstrap-server {self.kafka.brokers[0]} {arguments}"
