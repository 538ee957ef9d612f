"""Kafka's record batch format, version 2, in numba.

numba checks no bounds, so these loops check every length before they follow it.
"""

from typing import Any

import numpy as np

from prmonitor.kernels.intrinsics import Bytes
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.kernels.varint import varint
from prmonitor.model.events import Ints

PREFIX_BYTES = 12
"""The base offset and the length, which every format starts with."""
CRC_FROM = 21
HEADER_BYTES = 61
SMALLEST_BATCH_BYTES = 26
"""That of the oldest format."""
CODEC, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20
READ, SKIP, CORRUPT, OLD_FORMAT, TOO_LARGE = range(5)
"""What becomes of a batch. From CORRUPT on, its records are rejected."""

_FIELDS = """start end body_start body_end fate stated_offset base_offset first_offset next_offset
epoch crc attributes first_time max_time producer records"""
BATCH = np.dtype([(name, np.int64) for name in _FIELDS.split()])
"""`start` and `end` are places in the fetched bytes; the body is where its records were put.
Offsets from `first_offset` up to `next_offset` are wanted."""


@inlined
def _integer(data: Bytes, at: int, size: int) -> Any:
    value = np.int64(np.int8(data[at]))
    for i in range(1, size):
        value = (value << 8) | np.int64(data[at + i])
    return value


@inlined
def _span(data: Bytes, at: int, end: int) -> tuple[int, Any, int]:
    """Start and length of bytes that may be null, and the place after them."""
    length, start = varint(data, at, end)
    if length < -1 or length > end - start:
        return start, length, end + 1
    return start, length, start + max(length, 0)


@kernel
def find_batches(data: Bytes, offset: int, log_end: int, batches: Any) -> int:
    """Describe the whole batches that hold `offset` and later ones, and return their number.

    A fetch usually ends with part of a batch. With no room in `batches`, they are only counted.
    """
    count = at = 0
    while at + SMALLEST_BATCH_BYTES <= len(data):
        end = at + PREFIX_BYTES + _integer(data, at + 8, 4)
        if end < at + SMALLEST_BATCH_BYTES or end > len(data):
            break
        if count == 0 and _ends_before(data, at, end, offset):
            at = end
            continue
        if count < len(batches):
            batch = batches[count]
            batch["start"], batch["end"] = at, end
            _read_header(data, at, end, batch)
            # The base offset is outside the checksum, and only the first batch may straddle.
            # A broker notes its high watermark before it reads, so batches may go on past that,
            # but compaction leaves no gap there.
            lowest = offset if count else 0
            is_placed = lowest <= batch["base_offset"] <= max(offset, log_end)
            if not is_placed or batch["next_offset"] <= offset:
                batch["fate"] = CORRUPT
                batch["base_offset"], batch["next_offset"] = offset, offset + 1
            batch["first_offset"] = max(offset, batch["base_offset"])
            offset = batch["next_offset"]
        count += 1
        at = end
    return count


@inlined
def _ends_before(data: Bytes, at: int, end: int, offset: int) -> bool:
    if data[at + 16] != 2 or end - at < HEADER_BYTES:
        return False
    base, last_delta = _integer(data, at, 8), _integer(data, at + 23, 4)
    return bool(0 <= base < offset and 0 <= last_delta < offset - base)


@inlined
def _read_header(data: Bytes, at: int, end: int, batch: Any) -> None:
    batch["base_offset"] = batch["stated_offset"] = _integer(data, at, 8)
    batch["next_offset"] = batch["base_offset"] + 1
    if data[at + 16] != 2 or end - at < HEADER_BYTES:
        batch["fate"] = OLD_FORMAT if data[at + 16] < 2 else CORRUPT
        return
    batch["epoch"] = _integer(data, at + 12, 4)
    batch["crc"] = _integer(data, at + 17, 4) & 0xFFFFFFFF
    batch["attributes"] = _integer(data, at + 21, 2)
    batch["next_offset"] += _integer(data, at + 23, 4)
    batch["first_time"] = _integer(data, at + 27, 8)
    batch["max_time"] = _integer(data, at + 35, 8)
    batch["producer"] = _integer(data, at + 43, 8)
    batch["records"] = _integer(data, at + 57, 4)
    if not 0 <= batch["records"] <= batch["next_offset"] - batch["base_offset"]:
        batch["fate"] = CORRUPT
    elif batch["attributes"] & CONTROL or batch["records"] == 0:
        batch["fate"] = SKIP


@kernel
def split_records(data: Bytes, batches: Any, columns: Ints, row: int) -> int:
    """Fill `columns` from `row` on, and return the next row. A malformed batch adds nothing.

    The columns are those of `Messages` from `offset` on, with room for every record.
    """
    for i in range(len(batches)):
        batch = batches[i]
        if batch["fate"] == READ:
            after = _split_batch(data, batch, columns, row)
            if after < 0:
                batch["fate"] = CORRUPT
            else:
                row = after
    return row


@inlined
def _split_batch(data: Bytes, batch: Any, columns: Ints, row: int) -> int:
    at, body_end = batch["body_start"], batch["body_end"]
    base, first, following = batch["base_offset"], batch["first_offset"], batch["next_offset"]
    first_time, max_time = batch["first_time"], batch["max_time"]
    appended = batch["attributes"] & LOG_APPEND_TIME
    previous = -1
    for _ in range(batch["records"]):
        length, at = varint(data, at, body_end)
        if length < 0 or length > body_end - at:
            return -1
        end = at + length
        time_delta, at = varint(data, at + 1, end)
        delta, at = varint(data, at, end)
        key_start, key_length, at = _span(data, at, end)
        value_start, value_length, headers_start = _span(data, at, end)
        at = _skip_headers(data, headers_start, end)
        if at != end or not previous < delta < following - base:
            return -1
        previous = delta
        if base + delta >= first:
            columns[0, row] = base + delta
            columns[1, row] = max_time if appended else first_time + time_delta
            columns[2, row], columns[3, row] = key_start, key_length
            columns[4, row], columns[5, row] = value_start, value_length
            columns[6, row] = headers_start
            row += 1
    return row if at == body_end else -1


@inlined
def _skip_headers(data: Bytes, at: int, end: int) -> int:
    count, at = varint(data, at, end)
    if count < 0 or count > end - at:
        return end + 1
    for _ in range(count):
        _, name_length, at = _span(data, at, end)
        if name_length < 0:
            return end + 1
        _, _, at = _span(data, at, end)
    return at
