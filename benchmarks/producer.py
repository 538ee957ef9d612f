"""A producer of whole record batches. A client that takes one record a call is ten times slower."""

import itertools
import socket
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import polars as pl
from crc32c import crc32c
from numpy.typing import NDArray

from benchmarks.encodings import Bytes, encode, fixed_width
from benchmarks.workload import Workload
from prmonitor.kernels.jit import inlined, kernel
from tests.support.kafka import Kafka
from tests.support.kafka_batches import COMPRESSORS

BATCH_BYTES = 65_536
_RECORD_OVERHEAD = 24
_PRODUCE, _VERSION = 0, 7
_PARTITION_ANSWER = struct.Struct(">ihqqq")

Ints = NDArray[np.int64]
Round = dict[int, bytes]
"""One batch for each of some partitions, which is all that one request may carry."""


def rounds(pairs: pl.DataFrame, stream: str, workload: Workload) -> list[Round]:
    """One stream of these pairs, keyed by id. A record's time is that of its event."""
    pairs = pairs.sort("partition", f"{stream}_ms")
    data, starts, ends = encode(pairs, stream, workload.encoding)
    keys, times = fixed_width(pairs["id"]), pairs[f"{stream}_ms"].to_numpy(writable=True)
    partitions = pairs["partition"].to_numpy(writable=True)
    out = np.empty(len(data) + keys.size + _RECORD_OVERHEAD * len(pairs), np.uint8)
    cuts = np.zeros((len(pairs) + 1, 2), np.int64)
    count = _write_records(
        out, cuts, data, starts, ends, keys, times, partitions, workload.batch_records
    )
    codec, compress = COMPRESSORS[workload.compression]
    batches = defaultdict(list)
    for (first, start), (after, end) in itertools.pairwise(cuts[: count + 1].tolist()):
        fields = codec, after - first - 1, times[first], times[after - 1], -1, -1, -1, after - first
        body = struct.pack(">hiqqqhii", *fields) + compress(out[start:end].tobytes())
        head = struct.pack(">qiibI", 0, len(body) + 9, -1, 2, crc32c(body))
        batches[int(partitions[first])].append(head + body)
    return [
        {partition: batch for partition, batch in zip(batches, row, strict=True) if batch}
        for row in itertools.zip_longest(*batches.values())
    ]


@inlined
def _varint(out: Bytes, at: int, number: int) -> int:
    number <<= 1
    while number > 0x7F:
        out[at] = number & 0x7F | 0x80
        at, number = at + 1, number >> 7
    out[at] = number
    return at + 1


@inlined
def _sized(out: Bytes, at: int, data: Bytes) -> int:
    at = _varint(out, at, len(data))
    target = out[at:]
    for i in range(len(data)):
        target[i] = data[i]
    return at + len(data)


@kernel
def _write_records(
    out: Bytes, cuts: Ints, data: Bytes, starts: Ints, ends: Ints, keys: Bytes, times: Ints,
    partitions: NDArray[np.int32], batch_records: int,
) -> int:  # fmt: skip
    """Note the row and the byte at which each batch starts in `cuts`. Return how many there are."""
    batch = at = first = 0
    for row in range(len(starts)):
        key, value = keys[row], data[starts[row] : ends[row]]
        size = at - cuts[batch, 1] + len(key) + len(value) + _RECORD_OVERHEAD
        is_full = size > BATCH_BYTES or row - first == batch_records
        if is_full or partitions[row] != partitions[first]:
            batch, first = batch + 1, row
            cuts[batch, 0], cuts[batch, 1] = row, at
        # With its key, every record is from 64 to 8191 bytes long: a length of two bytes.
        out[at + 2] = 0
        end = _varint(out, _varint(out, at + 3, times[row] - times[first]), row - first)
        end = _varint(out, _sized(out, _sized(out, end, key), value), 0)
        _varint(out, at, end - at - 2)
        at = end
    cuts[batch + 1, 0], cuts[batch + 1, 1] = len(starts), at
    return batch + 1


class Producer(ExitStack):
    """Writes to one topic, and waits for each answer. A context manager."""

    def __init__(self, kafka: Kafka, topic: str) -> None:
        super().__init__()
        self._name = struct.pack(">h", len(topic)) + topic.encode()
        cluster = kafka.admin.list_topics(topic, timeout=30)
        self._leaders = {i: p.leader for i, p in cluster.topics[topic].partitions.items()}
        self._sockets = {
            node: self.enter_context(socket.create_connection((broker.host, broker.port), 60))
            for node, broker in cluster.brokers.items()
        }

    def send(self, batches: Round) -> None:
        for node, connection in self._sockets.items():
            if own := {p: batch for p, batch in batches.items() if self._leaders[p] == node}:
                request = b"".join(self._request(own))
                connection.sendall(struct.pack(">i", len(request)) + request)
                with connection.makefile("rb") as reader:
                    answer = reader.read(int.from_bytes(reader.read(4)))
                results = list(_PARTITION_ANSWER.iter_unpack(answer[12 + len(self._name) : -4]))
                if len(results) != len(own) or any(error for _, error, *_ in results):
                    raise RuntimeError(f"Kafka refused a batch: {results}")

    def _request(self, batches: Round) -> Iterator[bytes]:
        # No client id and no transaction; acks=1; a timeout; one topic.
        yield struct.pack(">hhihhhii", _PRODUCE, _VERSION, 0, -1, -1, 1, 60_000, 1)
        yield self._name + struct.pack(">i", len(batches))
        for partition, batch in batches.items():
            yield struct.pack(">ii", partition, len(batch))
            yield batch
