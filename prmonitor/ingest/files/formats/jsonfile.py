"""JSON Lines, and JSON arrays or pretty-printed objects, which are turned into JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from prmonitor.errors import InputError
from prmonitor.ingest.files import table
from prmonitor.ingest.files.table import Chunk, Name, Projection
from prmonitor.kernels.jit import kernel
from prmonitor.model.events import Ints

SAMPLED_LINES = 20
_NEWLINE, _SPACE, _QUOTE, _BACKSLASH, _COMMA = b'\n "\\,'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"


class JsonTable:
    unit = "line"

    def __init__(self, title: str, path: Path, projection: Projection, *, in_lines: bool) -> None:
        self.title = title
        self._path = path
        self._projection = projection
        self._in_lines = in_lines

    def names(self) -> list[Name]:
        """Events differ, so look for each wanted field until it turns up or the file ends."""
        found: dict[Name, None] = {}
        missing = self._projection.names - {()}
        for number, chunk in enumerate(self.chunks()):
            assert isinstance(chunk.rows, bytes)
            for name in sorted(missing) if number else [(), *sorted(missing)]:
                key = json.dumps(name[-1], ensure_ascii=False) if name else "{"
                if name in found:
                    continue
                for line in islice(_lines_with(chunk.rows, key.encode()), SAMPLED_LINES):
                    found |= dict.fromkeys(_names_in(line))
            if not (missing := missing.difference(found)):
                break
        return list(found)

    def chunks(self) -> Iterator[Chunk]:
        size = self._path.stat().st_size
        with table.opened(self._path) as (content, file):
            for chunk in self._lines(content) if self._in_lines else self._objects(content):
                yield replace(chunk, done=file.tell() / size)

    def _lines(self, content: IO[bytes]) -> Iterator[Chunk]:
        line = 1
        for block in table.whole_lines(self.title, content):
            if b"\n" not in block:
                block = block.replace(b"\r", b"\n")
            first, line = line, line + table.count_lines(block)
            yield Chunk(block, range(first, line + 1))

    def _objects(self, content: IO[bytes]) -> Iterator[Chunk]:
        line, rest = 1, b""
        # The kernel reads bytes, so only the start, where a BOM may be, goes through the codec.
        new = (
            content.read(4)
            .decode(table.ENCODING, "surrogateescape")
            .encode(errors="surrogateescape")
        )
        while new := new + content.read(table.BLOCK_BYTES):
            block, new = rest + new, b""
            places = np.empty(block.count(b"}") + 1, np.int64)
            flat = np.empty(len(block) + len(places), np.uint8)
            objects, size, used = _flatten(np.frombuffer(block, np.uint8), flat, places)
            yield Chunk(flat[:size].tobytes(), (places[:objects] + line).tolist())
            line, rest = line + block.count(b"\n", 0, used), block[used:]
            stray = re.match(rb"[\s,\[\]]*+([^{])", rest)
            if stray or len(rest) > table.MAX_LINE_BYTES:
                break
        if unread := rest.lstrip(b"[], \t\r\n"):
            line += rest.count(b"\n", 0, len(rest) - len(unread))
            # Without line ends to go by, nothing after this point can be trusted.
            raise InputError(
                f"{self.title}, line {line}: expected a complete JSON object of at most "
                f"{table.MAX_LINE_BYTES >> 20} MB, found {unread[:40].decode(errors='replace')!r}."
            )


@kernel
def _flatten(
    data: NDArray[np.uint8], flat: NDArray[np.uint8], places: Ints
) -> tuple[int, int, int]:
    """Copy the complete outermost objects, one a line, and note the line on which each began.

    Return their number, the size of the copy, and how many bytes of the data they took.
    """
    objects = size = used = out = depth = line = 0
    quoted = escaped = False
    for i in range(len(data)):
        byte = data[i]
        line += byte == _NEWLINE
        if depth == 0:
            if byte <= _SPACE or byte in (_COMMA, _OPEN_LIST, _CLOSE_LIST):
                continue
            if byte != _OPEN_OBJECT:
                break
            places[objects] = line
        flat[out] = _SPACE if byte == _NEWLINE else byte
        out += 1
        if quoted:
            quoted = escaped or byte != _QUOTE
            escaped = not escaped and byte == _BACKSLASH
        elif byte == _QUOTE:
            quoted = True
        elif byte == _OPEN_OBJECT:
            depth += 1
        elif byte == _CLOSE_OBJECT:
            depth -= 1
            if depth == 0:
                flat[out] = _NEWLINE
                out += 1
                objects, size, used = objects + 1, out, i + 1
    return objects, size, used


def _lines_with(block: bytes, text: bytes) -> Iterator[bytes]:
    end = 0
    while (hit := block.find(text, end)) >= 0:
        end = block.find(b"\n", hit) + 1 or len(block)
        yield block[block.rfind(b"\n", 0, hit) + 1 : end]


def _names_in(line: bytes) -> list[Name]:
    def walk(name: Name, value: object) -> Iterator[Name]:
        if isinstance(value, dict):
            for key, member in value.items():
                yield (inner := (*name, *key.split(".")))
                yield from walk(inner, member)
        elif isinstance(value, list):
            for item in value:
                yield from walk(name, item)

    try:
        return list(walk((), json.loads(line.decode(table.ENCODING, "replace"), strict=False)))
    except (ValueError, RecursionError):
        return []
