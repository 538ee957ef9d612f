"""The clock of a partition in catch-up, when its records are not in order of time."""

from types import SimpleNamespace

import numpy as np
import pytest
from kafka import TopicPartition

from prmonitor.ingest.kafka.batches import FetchOutcome
from prmonitor.ingest.kafka.cursor import Cursor
from prmonitor.ingest.kafka.partition import Partition

START, HOUR = 10**12, 3_600_000
NOW = START + HOUR


def hour_of(count):
    return START + np.arange(count) * HOUR // count


def clocks(times, per_fetch):
    """Each offset at which a fetch ends short of the end offset, and the time reached there."""
    partition = Partition(TopicPartition("t", 0), None)
    partition.cursors.append(cursor := Cursor("m", partition.tp, None, 0, START))
    partition.note_end_offset(len(times), NOW, NOW)
    reached = {}
    for start in range(0, len(times), per_fetch):
        reached[start] = cursor.watermark_ms
        own = times[start : start + per_fetch]
        piece = FetchOutcome(range(len(own)), start + len(own), -1)
        partition.advance(start, piece, SimpleNamespace(timestamp=own))
    assert cursor.watermark_ms == NOW
    return reached


@pytest.mark.parametrize("per_fetch", [1, 7, 100])
@pytest.mark.parametrize("date", [-1, 0, NOW - 1, NOW + HOUR])
@pytest.mark.parametrize("offset", [0, 499])
def test_one_misdated_record_neither_hurries_nor_holds_the_clock(per_fetch, date, offset):
    true = hour_of(1000)
    dated = np.where(np.arange(1000) == offset, date, true)
    for read, watermark_ms in clocks(dated, per_fetch).items():
        assert true[max(read - 51, 0)] <= watermark_ms <= true[read]


def test_a_large_batch_from_a_producer_with_a_fast_clock_does_not_hurry_it():
    true = hour_of(100_000)
    dated = true.copy()
    dated[18_000:20_000] += HOUR // 2
    assert all(ms <= true[read] for read, ms in clocks(dated, 20_000).items())


def test_history_back_filled_in_no_order_holds_it():
    dated = np.random.default_rng(1).permutation(hour_of(400_000))
    assert max(clocks(dated, 20_000).values()) < START + 15_000


def test_a_steady_share_of_undated_records_does_not_hold_it():
    true = hour_of(10_000)
    dated = np.where(np.arange(10_000) % 20, true, 0)
    assert clocks(dated, 1000)[9000] > true[8000]
