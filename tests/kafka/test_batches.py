import random
import struct
import tracemalloc

import numpy as np
import pytest
from kafka.record import MemoryRecords
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from prmonitor.ingest.decode.topic import all_headers
from prmonitor.ingest.kafka import batches
from prmonitor.ingest.kafka.batches import MAX_BATCH_BYTES, Fetched, Splitter
from tests.support.kafka_batches import (
    COMPRESSORS,
    CONTROL,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    batch,
    marker,
    record,
    seal,
)

LOG_END = 10_000_000
SPLITTER = Splitter()


def split(data, offset=0, aborted=()):
    SPLITTER.start_round()
    fetched = Fetched(0, offset, LOG_END, memoryview(data), aborted)
    messages, [piece] = SPLITTER.split("topic", [fetched])
    return messages, piece


def rows(messages):
    def span(start, length):
        assert length >= -1 and 0 <= start <= len(messages.data) - max(length, 0)
        return None if length < 0 else messages.data[start : start + length].tobytes()

    return [
        (
            messages.offset[i],
            messages.timestamp[i],
            span(messages.key_start[i], messages.key_length[i]),
            span(messages.value_start[i], messages.value_length[i]),
        )
        for i in range(len(messages))
    ]


def stock(data, offset=0):
    found, parser = [], MemoryRecords(data)
    while parser.has_next():
        one = parser.next_batch()
        assert one.validate_crc()
        found += [r for r in one if r.offset >= offset and not one.is_control_batch]
    return found


def plain(records):
    return [(r.offset, r.timestamp, r.key, r.value) for r in records]


def numbered(base, count, **options):
    return batch(base, [record(i, b"%d" % (base + i)) for i in range(count)], **options)


def random_log(rng, compressions):
    """Batches with nulls, headers, gaps inside and between them, and some left empty."""

    def maybe(size):
        return rng.choice([None, b"", rng.randbytes(rng.randrange(size))])

    log, base = [], rng.randrange(1000)
    for _ in range(rng.randrange(1, 6)):
        span = rng.choice([1, 5, 150])
        records = [
            record(
                delta,
                maybe(400),
                maybe(20),
                [(f"h{i}", b"v%d" % delta) for i in range(rng.randrange(3))],
                rng.choice([0, -5000, 2**40]),
            )
            for delta in sorted(rng.sample(range(span), rng.randint(0, span)))
        ]
        compression = rng.choice(compressions) if records else "none"
        flags = rng.choice([0, LOG_APPEND_TIME])
        log.append(
            (base, span, batch(base, records, span=span, compression=compression, flags=flags))
        )
        base += span + rng.choice([0, 7])
    return log


@pytest.mark.parametrize("compressions", [*([name] for name in COMPRESSORS), list(COMPRESSORS)])
def test_matches_the_library_parser(compressions):
    rng = random.Random(1)
    for _ in range(60):
        log = random_log(rng, compressions)
        offset = log[0][0] + rng.randrange(-3, log[0][1])
        data = b"".join(data for _, _, data in log)
        cut_short = numbered(LOG_END - 9, 9)[: rng.randrange(100)]
        messages, piece = split(data + cut_short, max(offset, 0))
        expected = stock(data, offset)
        assert rows(messages) == plain(expected)
        headers = [all_headers(messages.data, int(start)) for start in messages.headers_start]
        assert headers == [{name: value.decode() for name, value in r.headers} for r in expected]
        assert (piece.next_offset, piece.damage) == (log[-1][0] + log[-1][1], ())


def test_partitions_share_one_messages():
    logs = [numbered(0, 3), b"", numbered(7, 2, compression="zstd"), numbered(4, 1)]
    SPLITTER.start_round()
    fetches = [Fetched(i, 0, LOG_END, memoryview(log)) for i, log in enumerate(logs)]
    first, _ = SPLITTER.split("first", fetches[:1])
    messages, pieces = SPLITTER.split("second", fetches)
    assert rows(first) == plain(stock(logs[0]))
    assert rows(messages) == [row for log in logs for row in plain(stock(log))]
    assert messages.partition.tolist() == [0, 0, 0, 2, 2, 3]
    assert [piece.next_offset for piece in pieces] == [3, 0, 9, 5]


def test_only_committed_transactions_are_read():
    def part(base, producer):
        return numbered(base, 2, flags=TRANSACTIONAL, producer=producer)

    log = [part(0, 1), marker(2, 1, commit=True), part(3, 1), part(5, 2), numbered(7, 1)]
    log += [part(8, 1), marker(10, 1, commit=False), part(11, 1), marker(13, 2, commit=True)]
    log += [marker(14, 1, commit=True), batch(15, [], span=1, flags=TRANSACTIONAL | CONTROL)]
    messages, piece = split(b"".join(log), aborted=[(1, 3)])
    assert messages.offset.tolist() == [0, 1, 5, 6, 7, 11, 12]
    assert (piece.next_offset, piece.damage) == (16, ())
    assert split(b"".join(log[5:]), 9, aborted=[(1, 3)])[0].offset.tolist() == [11, 12]


def read_all(log):
    """Fetch again and again, as from a broker that has these batches, each with its end."""
    offset, found, damage = 0, [], []
    while offset < log[-1][0]:
        messages, piece = split(b"".join(data for end, data in log if end > offset), offset)
        assert piece.next_offset > offset
        offset = piece.next_offset
        found += messages.offset.tolist()
        damage += piece.damage
    return found, damage


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_any_flipped_byte_loses_only_its_batch(compression):
    middle = numbered(5, 5, compression=compression)
    # The checksum covers neither the base offset and length, which brokers index by, nor the epoch.
    for at in range(16, len(middle)):
        damaged = bytearray(middle)
        damaged[at] ^= 0x41
        found, damage = read_all([(5, numbered(0, 5)), (10, damaged), (15, numbered(10, 5))])
        assert found == [*range(5), *range(10, 15)]
        assert [(d.first_offset, d.next_offset, d.reason) for d in damage] == [
            (5, 10, "corrupt_batch")
        ]


def test_batches_past_the_watermark_are_read_unless_aborted_or_after_a_gap():
    aborted = numbered(LOG_END + 2, 2, flags=TRANSACTIONAL, producer=1)
    log = [numbered(LOG_END - 2, 4), aborted, marker(LOG_END + 4, 1, commit=False)]
    log += [numbered(LOG_END + 5, 1), numbered(LOG_END + 9, 1)]
    messages, piece = split(b"".join(log), LOG_END - 2, [(1, LOG_END + 2)])
    assert (messages.offset - LOG_END).tolist() == [-2, -1, 0, 1, 5]
    assert (piece.next_offset, piece.damage) == (LOG_END + 6, ())


def test_batches_before_the_offset_asked_for_are_passed_over():
    messages, piece = split(numbered(0, 5) + numbered(5, 5) + numbered(10, 2), 10)
    assert (messages.offset.tolist(), piece.damage) == ([10, 11], ())


def test_old_message_formats_are_rejected_by_name():
    builder = LegacyRecordBatchBuilder(magic=1, compression_type=0, batch_size=1000)
    builder.append(0, timestamp=1, key=None, value=b"old")
    found, [damage] = read_all([(1, bytes(builder.build())), (3, numbered(1, 2))])
    assert found == [1, 2]
    assert "before Kafka 0.11" in damage.detail


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_fuzzed_batches_stay_in_bounds(compression):
    rng = random.Random(2)
    outcomes = set()
    for _ in range(150):
        base, _, data = random_log(rng, [compression])[0]
        for _ in range(8):
            mutated = bytearray(data[: rng.choice([len(data), rng.randint(61, len(data))])])
            for _ in range(rng.randrange(4)):
                at = rng.randrange(rng.choice([min(80, len(mutated)), len(mutated)]))
                mutated[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
            # Mostly with a valid checksum, so that the damage reaches the splitter.
            messages, piece = split(seal(mutated) if rng.random() < 0.9 else mutated, base)
            offsets = [offset for offset, *_ in rows(messages)]
            assert offsets == sorted(set(offsets))
            assert all(base <= offset < piece.next_offset for offset in offsets)
            # Only a batch that is whole and begins in the log may end past the watermark.
            assert piece.next_offset <= LOG_END or (
                int.from_bytes(mutated[:8]) <= LOG_END and not piece.damage
            )
            assert not (offsets and piece.damage)
            outcomes.add(bool(piece.damage))
    assert outcomes == {False, True}


def test_a_false_record_count_takes_no_memory():
    data = bytearray(numbered(0, 1, span=5_000_000))
    data[57:61] = struct.pack(">i", 5_000_000)
    assert [damage.reason for damage in split(seal(data))[1].damage] == ["too_large"]


@pytest.mark.parametrize("compression", ["gzip", "snappy", "xerial", "lz4", "zstd"])
def test_a_batch_past_the_limit_is_rejected_within_the_limit(compression):
    bomb = batch(0, [record(0, bytes(MAX_BATCH_BYTES))], compression=compression)
    tracemalloc.start()
    found, damage = read_all([(1, bomb), (3, numbered(1, 2))])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, [d.reason for d in damage]) == ([1, 2], ["too_large"])
    assert peak < MAX_BATCH_BYTES / 4


@pytest.mark.parametrize("limit", [("ROUND_BYTES", 500), ("ROUND_RECORDS", 50)])
def test_a_full_round_leaves_the_rest_for_the_next(monkeypatch, limit):
    monkeypatch.setattr(batches, *limit)
    log = [(base + 20, numbered(base, 20, compression="zstd")) for base in range(0, 400, 20)]
    assert 20 <= len(split(b"".join(data for _, data in log))[0]) <= 80
    assert np.array_equal(read_all(log)[0], range(400))
