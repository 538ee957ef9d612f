"""Typed tables: Parquet files and data frames."""

from collections.abc import Iterator

import polars as pl

from prmonitor.ingest.files.header import match_columns
from prmonitor.ingest.files.table import Chunk, Name, Wanted

CHUNK_ROWS = 1 << 17


class FrameTable:
    unit = "row"

    def __init__(self, title: str, frame: pl.LazyFrame, wanted: Wanted) -> None:
        self.title = title
        self._frame = frame
        self._schema = frame.collect_schema()
        self._columns = match_columns(title, self._schema.names(), wanted)

    def names(self) -> list[Name]:
        renamed = {place: column for column, place in self._columns.items()}
        return [
            name
            for place, (column, dtype) in enumerate(self._schema.items())
            for name in _nested(tuple(renamed.get(place, column).split(".")), dtype)
        ]

    def chunks(self) -> Iterator[Chunk]:
        total = self._frame.select(pl.len()).collect().item()
        selected = self._frame.select(
            pl.nth(place).alias(column) for column, place in self._columns.items()
        )
        read = 0
        for rows in selected.collect_batches(chunk_size=CHUNK_ROWS):
            first, read = read + 1, read + len(rows)
            yield Chunk(rows, range(first, read + 1), read / max(total, 1))


def _nested(name: Name, dtype: object) -> Iterator[Name]:
    yield name
    if isinstance(dtype, pl.List | pl.Array):
        yield from _nested(name, dtype.inner)
    elif isinstance(dtype, pl.Struct):
        for member in dtype.fields:
            yield from _nested((*name, member.name), member.dtype)
