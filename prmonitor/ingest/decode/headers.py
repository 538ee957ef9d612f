"""Kafka record headers, in the encoding they have on the wire."""

from typing import Any

import numpy as np

from prmonitor.core.events import Ints
from prmonitor.ingest.decode.cells import ABSENT, BARE, NULL, Cells
from prmonitor.kernels.intrinsics import Bytes, buffer, byte
from prmonitor.kernels.jit import kernel
from prmonitor.kernels.varint import read_varint


def header(data: Bytes, headers_start: Ints, name: str) -> Cells:
    """The last header of this name in each record."""
    cells, wanted = Cells.filled(len(headers_start), ABSENT, data), name.encode()
    out = cells.kind, cells.start, cells.end
    _find(data, np.ascontiguousarray(headers_start), buffer(wanted), len(wanted), out)
    return cells


def all_headers(data: Bytes, at: int) -> dict[str, str | None]:
    count, at = read_varint(data, at)
    texts: list[str | None] = []
    for _ in range(2 * count):
        length, at = read_varint(data, at)
        texts.append(
            data[at : at + length].tobytes().decode(errors="replace") if length >= 0 else None
        )
        at += max(length, 0)
    return {name or "": value for name, value in zip(texts[::2], texts[1::2], strict=True)}


@kernel
def _find(data: Bytes, headers_start: Ints, name: Bytes, name_length: int, out: Any) -> None:
    kind, start, end = out
    for row in range(len(headers_start)):
        count, at = read_varint(data, headers_start[row])
        for _ in range(count):
            length, at = read_varint(data, at)
            same = 0
            while same < length == name_length and byte(data, at + same) == byte(name, same):
                same += 1
            size, at = read_varint(data, at + length)
            if same == length == name_length:
                kind[row] = BARE if size >= 0 else NULL
                start[row], end[row] = at, at + max(size, 0)
            at += max(size, 0)
