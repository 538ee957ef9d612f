"""Tell the kind of a file from its content, whatever it is called."""

import csv
import re
import shutil
import string
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from prmonitor.errors import InputError
from prmonitor.ingest.files.formats.delimited import DelimitedTable
from prmonitor.ingest.files.formats.frames import FrameTable
from prmonitor.ingest.files.formats.jsonfile import JsonTable
from prmonitor.ingest.files.table import ENCODING, InputTable, Projection, opened

_HEAD_BYTES = 1 << 16
_SAVE_AS = "Save it as UTF-8 (in Excel: CSV UTF-8)"


def open_table(title: str, path: Path, projection: Projection) -> InputTable:
    if path.is_dir():
        parts = sorted(path.rglob("*.parquet"))
        if not parts:
            raise InputError(f"Cannot read {title}: it is a folder with no Parquet files in it.")
        return FrameTable(
            title, pl.scan_parquet(parts, glob=False, hive_partitioning=True), projection
        )
    with opened(path) as (content, file):
        head = content.read(_HEAD_BYTES)
        if head.startswith(b"PAR1"):
            source = path if content is file else head + content.read()
            return FrameTable(title, pl.scan_parquet(source, glob=False), projection)
    # The head may end within a character. Bad bytes are for the format's own reader to judge.
    text = head.decode(ENCODING, "replace").lstrip(string.whitespace)
    if not text:
        raise InputError(f"Cannot read {title}: it is empty.")
    if re.match(r"\[\s*[{\]]|\{\s*\n", text):
        return JsonTable(title, path, projection, in_lines=False)
    # The first line may be cut short, as `tail -c` leaves it.
    if re.match(r'([^\n]*\n\s*)?\{\s*"', text):
        return JsonTable(title, path, projection, in_lines=True)
    if b"\0" in head[:16]:
        raise InputError(
            f"Cannot read {title}: it is not UTF-8 text, so not CSV, TSV, JSON Lines or JSON, "
            f"and it is not Parquet. {_SAVE_AS}."
        )
    return DelimitedTable(title, path, projection)


@contextmanager
def explained(title: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read {title}: it is not UTF-8 text. {_SAVE_AS}.") from error
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        why = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"Cannot read {title}: {why}.") from error


def rereadable(path: Path, cleanup: ExitStack) -> Path:
    """A pipe is copied, because its start is read more than once."""
    if path.is_file() or path.is_dir():
        return path
    with explained(str(path)), path.open("rb") as pipe:
        copy = cleanup.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(pipe, copy)
        copy.flush()
    return Path(copy.name)
