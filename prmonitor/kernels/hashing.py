"""XXH64. The hashes of ids are stored, so it is part of the state format."""

import numpy as np
from numpy.typing import NDArray

from prmonitor.kernels.intrinsics import Bytes, byte, unchecked_word, word
from prmonitor.kernels.jit import inlined, kernel

Hashes = NDArray[np.uint64]

SPREAD = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio: multiples of it differ in their high bits."""

_P1, _P2, _P3 = map(np.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9))
_P4, _P5 = map(np.uint64, (0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5))
_NOTHING, _LOW_HALF = np.uint64(0), np.uint64(0xFFFFFFFF)


@inlined
def _rotated(bits: np.uint64, by: int) -> np.uint64:
    return bits << np.uint64(by) | bits >> np.uint64(64 - by)


@inlined
def _round(state: np.uint64, lane: np.uint64) -> np.uint64:
    return _rotated(state + lane * _P2, 31) * _P1


@inlined
def xxh64(data: Bytes, at: int, end: int) -> np.uint64:
    """With seed 0. The xxhash package would cost a Python call for each id."""
    state, length = _P5, np.uint64(end - at)
    if end - at >= 32:
        a, b, c, d = _P1 + _P2, _P2, _NOTHING, _NOTHING - _P1
        while end - at >= 32:
            a, b = _round(a, unchecked_word(data, at)), _round(b, unchecked_word(data, at + 8))
            c, d = (
                _round(c, unchecked_word(data, at + 16)),
                _round(d, unchecked_word(data, at + 24)),
            )
            at += 32
        state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(_NOTHING, lane)) * _P1 + _P4
    state += length
    while end - at >= 8:
        state, at = (
            _rotated(state ^ _round(_NOTHING, unchecked_word(data, at)), 27) * _P1 + _P4,
            at + 8,
        )
    if end - at >= 4:
        state, at = _rotated(state ^ (word(data, at) & _LOW_HALF) * _P1, 23) * _P2 + _P3, at + 4
    for i in range(at, end):
        state = _rotated(state ^ np.uint64(byte(data, i)) * _P5, 11) * _P1
    state = (state ^ state >> np.uint64(33)) * _P2
    state = (state ^ state >> np.uint64(29)) * _P3
    return state ^ state >> np.uint64(32)


@kernel
def hash_spans(data: Bytes, start: NDArray[np.int64], end: NDArray[np.int64], out: Hashes) -> None:
    for row in range(len(out)):
        out[row] = xxh64(data, start[row], end[row])
