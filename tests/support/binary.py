"""Random values and random damage, for the kernels that read messages."""

import ctypes
import mmap

import numpy as np

from prmonitor.ingest.decode.column import Column
from prmonitor.kernels.intrinsics import buffer

_PIECES = ['"', "\\", "\n", "\0", "\x1f", "\x7f", "é", "😀", ",", "y", "x" * 31]


def any_text(rng):
    return "".join(rng.choices(_PIECES, k=rng.randrange(5)))


def any_integer(rng, bits, is_signed=True):
    """Of any length, and often at an edge of its range or of a power of ten."""
    low = -(2 ** (bits - 1)) * is_signed
    high = low + 2**bits - 1
    size = rng.choice([rng.getrandbits(rng.randint(0, bits)), 10 ** rng.randrange(21)])
    return min(max(rng.choice([1, -1]) * (size - rng.randrange(2)), low), high)


def any_float(rng, dtype):
    any_bits = np.frombuffer(rng.randbytes(8), dtype)[0]
    return float(rng.choice([any_bits, dtype(round(rng.random(), 2)), 0.0, np.inf]))


def damaged(rng, payload):
    """With a few bits flipped, or bytes put in or taken out."""
    out = bytearray(payload or b"\0")
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(out))
        flipped = bytes([out[at] ^ 1 << rng.randrange(8)])
        out[at : at + 1] = rng.choice([flipped, flipped, rng.randbytes(2), b"\xff" * 9, b""])
        out = out or bytearray(1)
    return bytes(out)


def fenced(payloads):
    """A column whose last byte is just before a page that cannot be read without a crash."""
    column, whole = Column.of_bytes(payloads), b"".join(payloads)
    fence = (len(whole) // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, fence + mmap.PAGESIZE), np.uint8)
    shift = fence - len(whole)
    pages[shift:fence] = np.frombuffer(whole, np.uint8)
    address = ctypes.c_void_p(pages.ctypes.data + fence)
    assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    return Column(buffer(pages[:fence]), column.kind, column.start + shift, column.end + shift)
