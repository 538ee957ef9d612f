"""From the bytes of a fetch to `Messages`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from prmonitor.ingest.kafka import layout
from prmonitor.ingest.kafka.compression import Decompressor, TooLarge, Undecodable
from prmonitor.ingest.kafka.layout import CORRUPT, OLD_FORMAT, READ, SKIP, TOO_LARGE
from prmonitor.ingest.messages import Messages

MAX_BATCH_BYTES = 64 << 20
"""After decompression."""
MAX_BATCH_RECORDS = 1_000_000
ROUND_BYTES = 32 << 20
ROUND_RECORDS = 250_000
"""No further batch is opened past these. What is left over is fetched again."""

_REJECTIONS = {
    CORRUPT: ("corrupt_batch", "the record batch fails its checksum or is malformed"),
    OLD_FORMAT: ("corrupt_batch", "the record is in a message format from before Kafka 0.11"),
    TOO_LARGE: (
        "too_large",
        f"the record batch is over {MAX_BATCH_BYTES >> 20} MiB decompressed"
        f" or {MAX_BATCH_RECORDS:,} records",
    ),
}

Batches = NDArray[Any]


@dataclass(frozen=True)
class Fetched:
    """What a broker sent for one partition."""

    partition: int
    offset: int
    """The one asked for, which may be in the middle of the first batch."""
    log_end: int
    """The high watermark stated with them. The batches may be newer."""
    records: memoryview
    aborted: Sequence[tuple[int, int]] = ()
    """Producer id and first offset of each aborted transaction."""


@dataclass(frozen=True)
class Damage:
    """A batch that could not be read. Its times are what its header claims."""

    partition: int
    first_offset: int
    next_offset: int
    first_ms: int
    last_ms: int
    reason: str
    detail: str


@dataclass(frozen=True)
class FetchOutcome:
    """What became of one `Fetched`."""

    rows: range
    next_offset: int
    epoch: int
    """The leader epoch of the last batch, or -1."""
    damage: tuple[Damage, ...] = ()
    jumps: tuple[tuple[int, int], ...] = ()
    """The expected and the stated offset of the first and last batch, where those differ.

    No checksum covers them. Those of other batches are borne out by their neighbours.
    """


class Splitter:
    """The `data` of its messages is one buffer, which `start_round` gives up for reuse."""

    def __init__(self) -> None:
        # Only pages that are written take memory, and reusing them avoids page faults.
        self._data = np.empty(ROUND_BYTES + MAX_BATCH_BYTES, np.uint8)
        self._decompressor = Decompressor()
        self.start_round()

    def start_round(self) -> None:
        self._bytes = self._records = self._wasted = 0

    def is_full(self) -> bool:
        return self._bytes + self._wasted >= ROUND_BYTES or self._records >= ROUND_RECORDS

    def split(self, topic: str, fetches: Sequence[Fetched]) -> tuple[Messages, list[FetchOutcome]]:
        origin = self._bytes
        tables = [self._unpack(fetched.records, _find(fetched), origin) for fetched in fetches]
        data = self._data[origin : self._bytes]
        room = sum(int(table["records"][table["fate"] == READ].sum()) for table in tables)
        columns = np.empty((7, room), np.int64)
        partition = np.empty(room, np.int32)
        outcomes, row = [], 0
        for fetched, table in zip(fetches, tables, strict=True):
            first, row = row, layout.split_records(data, table, columns, row)
            partition[first:row] = fetched.partition
            outcomes.append(_outcome(fetched, table, range(first, row)))
        return Messages(topic, data, partition[:row], *columns[:, :row]), outcomes

    def _unpack(self, records: memoryview, table: Batches, origin: int) -> Batches:
        """Put the records of as many batches as fit into the buffer, and return those batches."""
        if self.is_full() or not len(table):
            return table[:0]
        counts = np.where(table["fate"] == READ, table["records"], 0)
        table = table[: 1 + np.searchsorted(counts.cumsum(), ROUND_RECORDS - self._records)]
        size = int(table["end"][-1])
        if (table["attributes"] & layout.CODEC).any() or size > MAX_BATCH_BYTES:
            table = self._decompress(records, table)
        else:
            self._data.data[self._bytes : self._bytes + size] = records[:size]
            table["body_start"] = table["start"] + (self._bytes + layout.HEADER_BYTES)
            table["body_end"] = table["end"] + self._bytes
            self._bytes += size
        table["body_start"] -= origin
        table["body_end"] -= origin
        self._records += int(counts[: len(table)].sum())
        return table

    def _decompress(self, records: memoryview, table: Batches) -> Batches:
        decompress, buffer, at = self._decompressor.into, self._data.data, self._bytes
        edges = [at]
        for fate, codec, start, end in zip(
            table["fate"].tolist(),
            (table["attributes"] & layout.CODEC).tolist(),
            (table["start"] + layout.HEADER_BYTES).tolist(),
            table["end"].tolist(),
            strict=True,
        ):
            if at + self._wasted >= ROUND_BYTES:
                break
            try:
                if fate == READ:
                    at += decompress(codec, records[start:end], buffer[at : at + MAX_BATCH_BYTES])
            except Undecodable:
                table["fate"][len(edges) - 1] = CORRUPT
                self._wasted += 32 * (end - start)
            except TooLarge:
                table["fate"][len(edges) - 1] = TOO_LARGE
                self._wasted += MAX_BATCH_BYTES
            edges.append(at)
        self._bytes = at
        table = table[: len(edges) - 1]
        table["body_start"], table["body_end"] = edges[:-1], edges[1:]
        return table


def _find(fetched: Fetched) -> Batches:
    data = np.frombuffer(fetched.records.toreadonly(), np.uint8)
    wanted = data, fetched.offset, fetched.log_end
    table = np.zeros(layout.find_batches(*wanted, np.zeros(0, layout.BATCH)), layout.BATCH)
    layout.find_batches(*wanted, table)
    records, fate = fetched.records, table["fate"]
    spans = zip((table["start"] + layout.CRC_FROM).tolist(), table["end"].tolist(), strict=True)
    checksums = np.array([crc32c(records[start:end]) for start, end in spans], np.int64)
    fate[(checksums != table["crc"]) & (fate != OLD_FORMAT)] = CORRUPT
    fate[(table["records"] > MAX_BATCH_RECORDS) & (fate == READ)] = TOO_LARGE
    if (fate == CORRUPT).any():
        table = _end_at_corruption(table, fetched.log_end)
    if fetched.aborted:
        _skip_aborted(table, fetched.aborted)
    return table


def _end_at_corruption(table: Batches, log_end: int) -> Batches:
    """A corrupt header may misstate its offsets or hide the end of a transaction.

    So it is taken alone, from a fetch that begins with it. The batch after it says where it
    really ends, and the fetch after that says what was aborted.
    """
    i = int(np.argmax(table["fate"] == CORRUPT))
    if i > 0:
        return table[:i]
    if len(table) > 1 and table["first_offset"][0] < table["stated_offset"][1] < log_end:
        table["next_offset"][0] = table["stated_offset"][1]
    return table[:1]


def _skip_aborted(table: Batches, aborted: Sequence[tuple[int, int]]) -> None:
    """An aborted transaction lasts from its first offset to its producer's next control batch."""
    waiting = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting = set()
    rows = np.flatnonzero(
        (table["attributes"] & layout.TRANSACTIONAL != 0) & (table["fate"] != CORRUPT)
    )
    described = table[["producer", "next_offset", "attributes"]][rows].tolist()
    for row, (producer, next_offset, attributes) in zip(rows, described, strict=True):
        while waiting and waiting[-1][1] < next_offset:
            aborting.add(waiting.pop()[0])
        if attributes & layout.CONTROL:
            aborting.discard(producer)
        elif producer in aborting:
            table["fate"][row] = SKIP


def _outcome(fetched: Fetched, table: Batches, rows: range) -> FetchOutcome:
    if not len(table):
        return FetchOutcome(rows, fetched.offset, -1)
    last = table[-1]
    if last["fate"] >= CORRUPT and last["next_offset"] > fetched.log_end:
        last["next_offset"] = last["first_offset"] + 1
    fields = ["first_offset", "next_offset", "first_time", "max_time", "fate"]
    damaged = table[table["fate"] >= CORRUPT][fields].tolist()
    damage = tuple(
        Damage(fetched.partition, first, following, first_ms, last_ms, *_REJECTIONS[fate])
        for first, following, first_ms, last_ms, fate in damaged
    )
    epoch = int(last["epoch"]) if last["fate"] < CORRUPT else -1
    expected, stated = [fetched.offset, *table["next_offset"][-2:-1].tolist()], table["base_offset"]
    edges = zip(expected, (int(stated[0]), int(stated[-1])), strict=False)
    jumps = tuple(edge for edge in edges if edge[0] != edge[1])
    return FetchOutcome(rows, int(last["next_offset"]), epoch, damage, jumps)
