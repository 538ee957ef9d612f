"""What every kind of file offers: the names of its fields, and its rows in chunks."""

import codecs
import csv
import gzip
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol, cast

import numpy as np
import polars as pl

from prmonitor.errors import InputError

Name = tuple[str, ...]
"""The keys that lead to a field. List indexes are left out."""

ENCODING = "utf-8-sig"
SAVE_AS = "Save it as UTF-8 (in Excel: CSV UTF-8)"
BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 32 << 20


@dataclass(frozen=True)
class Chunk:
    rows: pl.DataFrame | bytes
    """A frame, or JSON Lines."""
    places: Sequence[int]
    """The number of each row's line, or of the row where there are no lines."""
    done: float = 0.0
    """The share of the file that has been read."""
    broken: Mapping[int, str] = field(default_factory=dict)
    """Lines that could not be made into rows, and why."""
    file: "InputTable | None" = None
    """In a folder, the file that it is from."""
    partition: Mapping[str, str] = field(default_factory=dict)
    """Columns that have one value for that whole file."""


class InputTable(Protocol):
    title: str
    unit: str
    """What `Chunk.places` counts."""

    def names(self) -> Collection[Name]:
        """The fields on offer. Those that were asked for are spelled as they were asked for."""

    def chunks(self) -> Iterator[Chunk]: ...


@dataclass(frozen=True)
class Projection:
    """The fields that will be read."""

    names: frozenset[Name]
    texts: frozenset[str]
    """Their paths as written."""
    numbers: frozenset[str]
    """Those that hold numbers or classes, in which a comma may be a decimal mark."""
    ids: frozenset[str]
    """Those that hold ids."""
    types: Mapping[str, type[pl.DataType]]
    """Those whose spelling does not matter, so that text may be parsed as it is read."""

    def columns(self) -> set[str]:
        """A dotted path names a flat column, or leads into a nested one."""
        starts = {".".join(name[:n]) for name in self.names for n in range(1, len(name) + 1)}
        return starts | self.texts


def folded(name: str) -> str:
    """`Request ID`, `request_id` and `requestId` are one column."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


@contextmanager
def opened(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, unzipped if need be, and the file itself, whose position is the progress."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file, file


@contextmanager
def explained(title: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        why = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"Cannot read {title}: {why}.") from error


def whole_lines(title: str, content: IO[bytes]) -> Iterator[bytes]:
    """Blocks that end with a line, whether in LF, CRLF or CR. A BOM is left out."""
    rest = content.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    while new := content.read(BLOCK_BYTES):
        # A CR at the very end may be the first half of a CRLF.
        if end := new.rfind(b"\n") + 1 or new.rfind(b"\r", 0, -1) + 1:
            yield b"".join([rest, memoryview(new)[:end]])
            rest = new[end:]
        else:
            rest += new
        if len(rest) >= MAX_LINE_BYTES:
            raise InputError(f"{title}: a line is longer than {MAX_LINE_BYTES >> 20} MB.")
    if rest:
        yield rest


def count_lines(data: bytes) -> int:
    """Several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def match_columns(title: str, header: Sequence[str], projection: Projection) -> dict[str, int]:
    """The position of each wanted column that exists. Its exact spelling wins over others."""
    spellings = [folded(name) for name in header]
    found = {}
    for column in sorted(projection.columns()):
        alike = [i for i, spelling in enumerate(spellings) if spelling == folded(column)]
        positions = [i for i in alike if header[i] == column] or alike
        if len(positions) > 1:
            listed = " and ".join(f"{i + 1} ({header[i]!r})" for i in positions)
            raise InputError(f"{title}: {column!r} could be columns {listed}. Rename one of them.")
        if positions:
            found[column] = positions[0]
    return found
