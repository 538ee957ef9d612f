"""Zigzag varints, as in Kafka's records and the Schema Registry's framing."""

from typing import Any

import numpy as np

from prmonitor.kernels.intrinsics import Bytes
from prmonitor.kernels.jit import inlined, kernel


@inlined
def varint(data: Bytes, at: int, end: int) -> tuple[Any, int]:
    """The value and the place after it, which is past `end` if it does not fit."""
    value = np.uint64(0)
    shift = np.uint64(0)
    while at < end and shift < 64:
        byte = np.uint64(data[np.uint64(at)])
        at += 1
        value |= (byte & np.uint64(0x7F)) << shift
        if byte < 0x80:
            return np.int64(value >> np.uint64(1)) ^ -np.int64(value & np.uint64(1)), at
        shift += np.uint64(7)
    return np.int64(0), end + 1


@kernel
def read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """`varint` up to the end of the data. Python can call this one."""
    return varint(data, at, len(data))
