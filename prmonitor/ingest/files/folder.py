"""A folder of files as one table: which files belong to it, and the columns in their paths."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from prmonitor.errors import InputError
from prmonitor.ingest.files.table import (
    Chunk,
    InputTable,
    Name,
    Projection,
    explained,
    match_columns,
    opened,
)
from prmonitor.model.text import first_few

_HIDDEN = re.compile(r"\.|_(?!.*=)|~\$|.*(\._COPYING_|\.tmp|\.inprogress)$")
"""As for Spark, `_day=1` is a partition. Excel's lock files begin with `~$`."""
_NO_DATA = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(committed|started)_.*|.*\.crc|\.DS_Store|\.git(keep|ignore)"
    r"|Thumbs\.db|desktop\.ini|.*_\$folder\$"
)
"""What writers and file browsers leave beside data. These are skipped without a word."""
_ABOUT_DATA = re.compile(r"(?i)(readme.*|.*\.md|.*manifest(\.\w+)?)(?<!\.parquet)")
_HEAD_BYTES = 64
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_FORMATS = {
    "_delta_log": "a Delta Lake table (polars.scan_delta reads one)",
    "metadata/*.metadata.json*": "an Iceberg table (polars.scan_iceberg reads one)",
    ".hoodie": "a Hudi table",
}


class FolderTable:
    """Files may differ in their columns and in their types."""

    unit = "row"

    def __init__(
        self,
        title: str,
        folder: Path,
        projection: Projection,
        open_file: Callable[[str, Path | pl.LazyFrame, Projection], InputTable],
    ) -> None:
        self.title = title
        self._projection = projection
        paths, skipped, is_parquet = _data_files(title, folder)
        if not paths:
            others = f" It has only {first_few(skipped, 5)}." if skipped else ""
            raise InputError(f"Cannot read {title}: it is a folder with no data files.{others}")
        self._files: dict[Path, InputTable] = {}
        self._names: dict[Path, list[Name]] = {}
        for _, group in groupby(paths, self._likeness if is_parquet else None):
            first, *rest = group
            name = f"{first} and the {len(rest):,} files after it" if rest else str(first)
            with explained(name):
                content: Path | pl.LazyFrame = first
                if rest:
                    content = pl.scan_parquet([first, *rest], glob=False, hive_partitioning=False)
                self._files[first] = open_file(name, content, projection)
                self._names[first] = list(self._files[first].names())
        self.notes = list(self._gaps())
        if skipped:
            self.notes.append(f"{title}: left out {first_few(skipped, 5)}.")

    def names(self) -> list[Name]:
        found = {name: None for names in self._names.values() for name in names}
        keys = (key for path in self._files for key in self._partition(path))
        return list(found | {tuple(key.split(".")): None for key in keys})

    def chunks(self) -> Iterator[Chunk]:
        wanted = self._projection.columns()
        for path, names in self._names.items():
            if names and wanted.isdisjoint([*map(".".join, names), "payload"]):
                raise InputError(
                    f"{path} has none of the columns that are read. If it is no data, move it "
                    "away or begin its name with _."
                )
        for number, (path, file) in enumerate(self._files.items()):
            with explained(file.title):
                for chunk in file.chunks():
                    done = (number + chunk.done) / len(self._files)
                    yield replace(chunk, done=done, file=file, partition=self._partition(path))

    def _gaps(self) -> Iterator[str]:
        """A column that was renamed looks like one that came later, and its rows lose labels."""
        has = {
            self._files[path].title: {*map(".".join, names), *self._partition(path)}
            for path, names in self._names.items()
            if names
        }
        for column in sorted(map(".".join, self._projection.names)):
            lacking = [title for title, columns in has.items() if column not in columns]
            if 0 < len(lacking) < len(has):
                yield f"{self.title}: there is no column {column!r} in {first_few(lacking, 3)}."

    def _likeness(self, path: Path) -> object:
        """Parquet files that are alike are scanned together, which is many times quicker."""
        try:
            return list(pl.read_parquet_schema(path).items()), self._partition(path)
        except (OSError, pl.exceptions.PolarsError):  # It is zipped, or will be explained.
            return path

    def _partition(self, path: Path) -> dict[str, str]:
        """Hive's `country=DE`, under the names that were asked for."""
        if not (pairs := dict(part.split("=", 1) for part in path.parent.parts if "=" in part)):
            return {}
        values = ["" if value == _HIVE_NULL else unquote(value) for value in pairs.values()]
        columns = match_columns(self.title, [*map(unquote, pairs)], self._projection)
        return {column: values[place] for column, place in columns.items()}


def _data_files(title: str, folder: Path) -> tuple[list[Path], list[str], bool]:
    """In the order of their names; what else might hold data; and whether they are Parquet."""
    for parent in folder.resolve().parents:
        _refuse_table_format(f"{title} is inside {parent}, which", parent)
    skipped: list[Path] = []
    heads = {path: _head(path) for path in _walk(folder, skipped, set())}
    # Spark zips its empty parts too.
    paths = [path for path, head in heads.items() if head.strip() or len(head) == _HEAD_BYTES]
    # Logs and summaries are often kept beside Parquet files. A damaged one is known by its name.
    if parquet := {p for p in paths if p.suffix == ".parquet" or heads[p].startswith(b"PAR1")}:
        skipped += [path for path in paths if path not in parquet]
        paths = [path for path in paths if path in parquet]
    return paths, [os.path.relpath(path, folder) for path in skipped], bool(parquet)


def _walk(folder: Path, skipped: list[Path], seen: set[Path]) -> Iterator[Path]:
    _refuse_table_format(str(folder), folder)
    for path in sorted(folder.iterdir()):
        if _NO_DATA.fullmatch(path.name):
            continue
        if _HIDDEN.match(path.name) or (path.is_file() and _ABOUT_DATA.fullmatch(path.name)):
            skipped.append(path)
        # A link such as `latest` would count its files twice.
        elif (real := path.resolve()) not in seen:
            seen.add(real)
            yield from _walk(path, skipped, seen) if path.is_dir() else [path]


def _refuse_table_format(subject: str, folder: Path) -> None:
    for sign, what in _TABLE_FORMATS.items():
        if any(folder.glob(sign)):
            raise InputError(
                f"{subject} is {what}. Its files include rows that were deleted or replaced, so "
                "export the table to Parquet, or pass it to prmonitor.replay.replay as a frame."
            )


def _head(path: Path) -> bytes:
    with explained(str(path)), opened(path) as (content, _):
        return content.read(_HEAD_BYTES)
