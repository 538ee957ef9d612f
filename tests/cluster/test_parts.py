import random
from pathlib import Path

import numpy as np
import pytest
from kafka import TopicPartition

from prmonitor.cluster.kafka import records
from prmonitor.cluster.kafka.assignor import Claim, divide, fingerprint
from prmonitor.cluster.kafka.topics import MAX_VALUE_BYTES, InternalTopics
from prmonitor.cluster.shuffle import batches
from prmonitor.cluster.shuffle.exchange import shard_of
from prmonitor.cluster.shuffle.sources import (
    AssignmentRecord,
    ReadStatus,
    assigned_shard,
    merge_positions,
    split_position,
)
from prmonitor.config.load import load_config
from prmonitor.config.schema import ClusterConfig, KafkaConfig
from prmonitor.ingest.kafka.progress import PartitionPosition, TopicPosition
from prmonitor.join.sampling import in_sample
from prmonitor.model.batch import Batch, Rejection
from prmonitor.model.events import MAX_TIME_MS, Predictions, Segment


@pytest.mark.parametrize(
    ("count", "classes", "values"), [(1, 1, 1), (90_000, 1, 90_000), (900, 400, 3)]
)
def test_events_of_any_size_pass_through_batches_that_kafka_accepts(count, classes, values):
    rng = np.random.default_rng(count)
    names = tuple(f"value é {i}" for i in range(values))
    sent = Predictions(
        id=rng.integers(2**64, size=count, dtype=np.uint64),
        time=rng.integers(MAX_TIME_MS, size=count),
        arrival=rng.integers(MAX_TIME_MS - 70_000, MAX_TIME_MS, size=count),
        weight=rng.random(count),
        score=rng.normal(size=(count, classes)),
        segments=(Segment(rng.integers(values, size=count, dtype=np.int32), names),),
    )
    packed = list(batches.encode(Batch([sent]), batches.BatchOrigin(), ["region"]))
    assert max(map(len, packed)) <= MAX_VALUE_BYTES
    found = Predictions.concatenate(
        [part for p in packed for part in batches.decode(p, ["new", "region"])[0].predictions]
    )
    for column in ("id", "time", "arrival", "weight", "score"):
        np.testing.assert_array_equal(getattr(found, column), getattr(sent, column), strict=True)
    new, region = found.segments
    assert new.values == ("__other__",)
    assert [region.values[c] for c in region.codes] == [names[c] for c in sent.segments[0].codes]


def test_shards_are_even_within_a_sample():
    ids = np.random.default_rng(1).integers(2**64, size=400_000, dtype=np.uint64)
    sizes = np.bincount(shard_of(ids[in_sample(ids, 3)], 12))
    assert len(sizes) == 12 and sizes.max() < 1.1 * sizes.min()


@pytest.mark.parametrize("name", ["rows/1", "counts/1"])
def test_an_item_larger_than_a_record_is_replaced_and_deleted_whole(name):
    topics, stored = InternalTopics(KafkaConfig(), ClusterConfig(name="c", shards=1)), {}
    for size in (3 * MAX_VALUE_BYTES, MAX_VALUE_BYTES + 1, MAX_VALUE_BYTES, 10, 2_000_000, None):
        value = size and random.randbytes(size)
        for record in records.ItemWriter(topics, 0, {"m": stored}).records("m", name, value):
            assert len(record.value or b"") <= MAX_VALUE_BYTES
            records.put(stored, records.parse_key(record.key)[2], record.value)
        assert records.value_of(stored, name) == value if size else not stored


def test_shards_are_divided_evenly_and_few_move():
    rng, owned = random.Random(1), {"a": []}
    for generation in range(200):
        members = dict(owned)
        if len(members) > 1 and rng.random() < 0.5:
            del members[rng.choice(list(members))]
        else:
            members[f"m{generation}"] = []
        owned = divide({m: Claim("x", tuple(own), generation) for m, own in members.items()}, 12)
        sizes = [len(own) for own in owned.values()]
        assert sorted(s for own in owned.values() for s in own) == list(range(12))
        assert max(sizes) - min(sizes) <= 1
        for member, own in owned.items():
            assert set(own) <= set(members[member]) or set(own) >= set(members[member])


def test_a_woken_replica_does_not_displace_its_successor():
    claims = {"a": Claim("x", (0, 1), 3), "b": Claim("x", (0, 1), 4), "c": Claim("x", (2, 3), 4)}
    owned = divide(claims, 4)
    assert len(owned["a"]) == 1 and set(owned["b"]) <= {0, 1}


def test_the_config_of_most_replicas_works_and_in_a_tie_the_one_at_work():
    old = Claim("old", (0, 1), 5)
    assert divide({"a": old, "b": Claim("younger")}, 2) == {"a": [0, 1]}
    assert divide({"a": old, "b": Claim("new"), "c": Claim("new")}, 2) == {"b": [0], "c": [1]}


def committed(shard, partitions, topic_id="id"):
    cursors = [PartitionPosition(100 * shard + i, 50) for i in range(partitions)]
    position = split_position("t", TopicPosition(topic_id, 10, cursors), shard, 2)
    return records.loads(AssignmentRecord, records.dumps(AssignmentRecord({"t": position}, 40)))


def test_a_shard_that_has_not_seen_a_new_partition_reads_it_from_the_start():
    merged = merge_positions("t", {0: committed(0, 2), 1: committed(1, 4)}, 2)
    expected = [
        100 + i if assigned_shard(TopicPartition("t", i), 2) else i * (i < 2) for i in range(4)
    ]
    assert [cursor.offset for cursor in merged.partitions] == expected


def test_offsets_of_a_deleted_topic_are_never_used_in_its_successor():
    merged = merge_positions("t", {0: committed(0, 2, "old"), 1: committed(1, 2, "new")}, 2)
    assert merged.id not in ("old", "new", None)


def test_a_rejection_that_quotes_half_a_character_can_be_committed():
    status = ReadStatus({}, (), [Rejection("labels", "bad_id", "id is '\ud800'", "here")])
    assert records.loads(ReadStatus, records.dumps(status)) == status


def test_every_example_config_has_a_fingerprint_of_its_own():
    paths = sorted(Path(__file__).parents[2].glob("config/shapes/*.yaml"))
    prints = [fingerprint(load_config(path)) for path in paths]
    assert len(set(prints)) == len(paths) > 3
