"""Hints to Linux about large arrays. They change how fast memory is, never what it holds."""

import ctypes
import mmap
import sys
import threading

import numpy as np

from prmonitor.model.events import Ints

_HUGE_BYTES, _LARGE_BYTES, _SPARE_BYTES = 2 << 20, 4 << 20, 128 << 20
_HUGE_PAGES, _POPULATE_FOR_WRITING = 14, 23


def grown(array: Ints, rows: int) -> Ints:
    """With rows of zeros added. The old array must not be used again.

    A large one lies at the start of a longer mapping, whose untouched pages take no memory.
    Resizing it instead would split its huge pages each time.
    """
    shape, nbytes = (rows, array.shape[1]), rows * array.shape[1] * array.itemsize
    if nbytes <= _LARGE_BYTES:
        return np.concatenate([array, np.zeros((rows - len(array), shape[1]), array.dtype)])
    old = array.base if isinstance(array.base, mmap.mmap) else None
    if old is not None and nbytes <= len(old):
        return np.ndarray(shape, array.dtype, old)
    size = nbytes + max(nbytes // 2, _SPARE_BYTES)
    pages = mmap.mmap(-1, size - size % _HUGE_BYTES, mmap.MAP_PRIVATE)
    new: Ints = np.ndarray(shape, array.dtype, pages)
    _advise(np.frombuffer(pages, array.dtype), _HUGE_PAGES)
    source, target, step = array.reshape(-1), new.reshape(-1)[: array.size], _HUGE_BYTES // 8
    for start in range(0, array.size, step):
        target[start : start + step] = source[start : start + step]
        if old is not None:  # Never two copies at once.
            old.madvise(mmap.MADV_DONTNEED, 8 * start, _HUGE_BYTES)
    return new


def fault_in_background(array: Ints) -> None:
    """Have another core fetch the pages of an array that is about to be filled."""
    if array.nbytes > _LARGE_BYTES:
        threading.Thread(target=_advise, args=(array, _POPULATE_FOR_WRITING), daemon=True).start()


def untouched_like(array: Ints) -> Ints:
    """It takes memory only where it is written, unlike what the allocator has used before."""
    pages = mmap.mmap(-1, array.nbytes, mmap.MAP_PRIVATE)
    return np.frombuffer(pages, array.dtype).reshape(array.shape)


def _advise(array: Ints, advice: int) -> None:
    if sys.platform == "linux" and array.nbytes > _LARGE_BYTES:
        before = array.ctypes.data % mmap.PAGESIZE
        start = ctypes.c_void_p(array.ctypes.data - before)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(array.nbytes + before), advice)
