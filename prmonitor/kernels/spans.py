"""Copying many runs of bytes at once."""

from typing import Any

import numpy as np

from prmonitor.kernels.intrinsics import Bytes, byte, put_word, word
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Ints


@kernel
def copy_spans(data: Bytes, start: Ints, end: Ints, out: Any, out_start: Ints) -> None:
    for row in range(len(start)):
        at, to = start[row], np.uint64(out_start[row])  # Unsigned, so that the loop is vectorised.
        for i in range(end[row] - at):
            out[to + np.uint64(i)] = byte(data, at + i)


@inlined
def copy(out: Any, to: int, data: Bytes, at: int, end: int) -> int:
    """Append one span, and return where it ends. It may overwrite a word past that."""
    while at < end:
        put_word(out, to, word(data, at))
        to, at = to + 8, at + 8
    return to + end - at
