"""Record batches written byte by byte, including those that no producer would send."""

import struct

from crc32c import crc32c
from kafka import codec

COMPRESSORS = {
    "none": (0, bytes),
    "gzip": (1, codec.gzip_encode),
    "snappy": (2, lambda body: codec.snappy_encode(body, xerial_compatible=False)),
    "xerial": (2, lambda body: codec.snappy_encode(body, xerial_blocksize=len(body) // 3 + 1)),
    "lz4": (3, codec.lz4_encode),
    "zstd": (4, codec.zstd_encode),
}
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
TIME_MS = 1_700_000_000_000


def varint(number):
    number = (number << 1) ^ (number >> 63)
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _sized(data):
    return varint(-1) if data is None else varint(len(data)) + data


def record(delta, value, key=None, headers=(), time_delta=0):
    parts = [b"\0", varint(time_delta), varint(delta), _sized(key), _sized(value)]
    parts += [varint(len(headers)), *(_sized(n.encode()) + _sized(v) for n, v in headers)]
    return _sized(b"".join(parts))


def batch(base, records, *, span=None, compression="none", flags=0, producer=-1, body=None):
    """`span` is the number of offsets covered: more than the records after compaction."""
    number, compress = COMPRESSORS[compression]
    last_delta = (span or len(records)) - 1
    fields = number | flags, last_delta, TIME_MS, TIME_MS + 999, producer, 0, 0, len(records)
    body = compress(b"".join(records)) if body is None else body
    return seal(struct.pack(">qiibI", base, 0, 0, 2, 0) + struct.pack(">hiqqqhii", *fields) + body)


def seal(data):
    """Make the length and the checksum agree with the rest."""
    length, checksum = struct.pack(">i", len(data) - 12), struct.pack(">I", crc32c(data[21:]))
    return bytes(data[:8] + length + data[12:17] + checksum + data[21:])


def marker(offset, producer, commit):
    end = record(0, bytes(6), key=struct.pack(">hh", 0, commit))
    return batch(offset, [end], flags=TRANSACTIONAL | CONTROL, producer=producer)
