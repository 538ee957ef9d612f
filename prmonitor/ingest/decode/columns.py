"""A data frame as records: paths lead to a column, and on into what it holds."""

from collections.abc import Callable

import numpy as np
import polars as pl

from prmonitor.config.values import Path
from prmonitor.ingest.decode import scanner
from prmonitor.ingest.decode.cells import (
    ABSENT,
    BARE,
    BOOLEAN,
    FLOAT,
    INSTANT,
    INTEGER,
    LOCAL_TIME,
    NULL,
    NUMBER,
    Cells,
)
from prmonitor.ingest.decode.records import Records
from prmonitor.ingest.decode.tree import Outline, Step, Tree
from prmonitor.kernels.intrinsics import buffer

_FALSE_TRUE = buffer(b"falsetrue")


class FrameRecords(Records):
    def __init__(self, frame: pl.DataFrame, outline: Outline, place: Callable[[int], str]) -> None:
        super().__init__(frame.height, None, outline)
        self._frame, self._place, self._names = frame, place, set(frame.columns)

    def place(self, row: int) -> str:
        return self._place(row)

    def find(self, path: Path) -> Cells:
        column, steps = self._locate(path)
        if column is None:
            return Cells.filled(self.count, ABSENT)
        if steps or column.dtype.is_nested():
            return self._tree(column, path.steps[: len(path.steps) - len(steps)]).at(steps).cells
        return _cells(column)

    def container(self, path: Path) -> Cells:
        column, steps = self._locate(path)
        return self.at(path) if column is None or steps else self._tree(column, path.steps).cells

    def _locate(self, path: Path) -> tuple[pl.Series | None, tuple[Step, ...]]:
        """The column named by the longest beginning of the path, and the steps that remain."""
        for taken in range(len(path.steps), -1 if path.root == "key" else 0, -1):
            text = (
                path.text
                if taken == len(path.steps)
                else Path.of(path.root, path.steps[:taken]).text
            )
            texts = [text, *path.steps[:1]] if taken == 1 and path.root == "value" else [text]
            for name in texts:
                if isinstance(name, str) and name in self._names:
                    return _into_structs(self._frame[name], path.steps[taken:])
        return None, ()

    def _tree(self, column: pl.Series, steps: tuple[Step, ...]) -> Tree:
        key = f"{column.name}{steps}"
        return self.once((Tree, key), lambda: _as_json(column, self.outline.below[key]))


def shortest_decimals(float32s: pl.Series) -> pl.Series:
    """So that a float32 0.7 is 0.7, which meets a threshold of 0.7, and not 0.699999988."""
    return float32s.cast(pl.String).cast(pl.Float64)


def _into_structs(column: pl.Series, steps: tuple[Step, ...]) -> tuple[pl.Series, tuple[Step, ...]]:
    while steps and column.dtype == pl.Struct and steps[0] in column.struct.fields:
        column, steps = column.struct.field(str(steps[0])), steps[1:]
    return column, steps


def _as_json(column: pl.Series, outline: Outline) -> Tree:
    """Lists are read through their JSON text, as are those in the cells of a CSV file."""
    if column.dtype.is_nested():
        texts = column.to_frame("value").to_struct().struct.json_encode()
        return Tree(scanner.documents(Cells.of_strings(texts, BARE)), outline).at(["value"])
    cells = scanner.documents(_cells(column).spelled())
    np.maximum(cells.kind, ABSENT, out=cells.kind)  # Plain text just has no fields.
    return Tree(cells, outline)


def _cells(column: pl.Series) -> Cells:
    dtype = column.dtype
    if dtype == pl.Float32:
        column = shortest_decimals(column)
    if dtype.is_float():
        column = column.cast(pl.Float64).fill_nan(None)
        return _values(column, FLOAT)
    if dtype in (pl.UInt64, pl.Int128, pl.UInt128) or dtype.is_decimal():
        return Cells.of_strings(column.cast(pl.String), NUMBER)
    if dtype.is_integer():
        return _values(column.cast(pl.Int64), INTEGER)
    if dtype in (pl.Datetime, pl.Date):
        has_zone = isinstance(dtype, pl.Datetime) and dtype.time_zone
        return _values(column.dt.epoch("ms"), INSTANT if has_zone else LOCAL_TIME)
    if dtype == pl.Boolean:
        truth = _values(column.cast(pl.Int64), BOOLEAN)
        return Cells(_FALSE_TRUE, truth.kind, 5 * truth.start, 5 + 4 * truth.start)
    if dtype == pl.Binary:
        cells = Cells.of_bytes(column.fill_null(b"").to_list(), BARE)
    else:
        cells = Cells.of_strings(column.cast(pl.String), BARE)
    cells.kind[cells.start == cells.end] = NULL
    return cells


def _values(column: pl.Series, kind: int) -> Cells:
    kinds = np.full(len(column), kind, np.uint8)
    if column.has_nulls():
        kinds[column.is_null().to_numpy()] = NULL
    return Cells.of_values(kinds, column.fill_null(0).to_numpy(writable=True).view(np.int64))
