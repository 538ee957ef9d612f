"""What the Avro and Protobuf readers share: each gives its library a whole batch in one call."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from prmonitor.core.events import Ints
from prmonitor.ingest.decode.cells import BARE, MALFORMED, Cells, copy_spans
from prmonitor.ingest.decode.machine import buffer

_VARINT_SHIFTS = np.array([0, 7, 14, 21])
"""Four bytes hold any length within the limit, and both formats allow the padding."""


def delimited(payloads: Cells, head: bytes, lengths: Ints, tail: bytes = b"") -> tuple[bytes, Ints]:
    """Lay out each payload as head, length, payload and tail. Also give where each begins."""
    sizes = payloads.end - payloads.start + len(head) + len(_VARINT_SHIFTS) + len(tail)
    begin = np.cumsum(sizes) - sizes
    out = np.empty(int(sizes.sum()), np.uint8)
    at = begin
    continued = [lengths >> shift & 0x7F | 0x80 for shift in _VARINT_SHIFTS[:-1]]
    for value in (*head, *continued, lengths >> _VARINT_SHIFTS[-1]):
        out[at], at = value, at + 1
    copy_spans(payloads.data, payloads.start, payloads.end, out, at)
    tails = np.zeros(len(payloads), np.int64)
    copy_spans(buffer(tail), tails, tails + len(tail), out, begin + sizes - len(tail))
    return out.tobytes(), begin


def as_json(values: Sequence[Any], payloads: Cells, failed: list[int]) -> Cells:
    """The rows in `failed` keep their payload, to be shown as malformed."""
    data = buffer(msgspec.json.Encoder(decimal_format="number").encode_lines(values))
    end = np.flatnonzero(data == ord("\n"))
    texts = Cells(data, np.full(len(end), BARE, np.uint8), np.append(0, end[:-1] + 1), end)
    if not failed:
        return texts
    rows = np.isin(np.arange(len(texts)), failed)
    broken = payloads[rows]
    broken.kind[:] = MALFORMED
    return texts.replaced(rows, broken)
