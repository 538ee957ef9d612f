"""pandas frames as polars ones. `polars.from_pandas` needs pyarrow, and refuses mixed columns."""

from typing import Any

import numpy as np
import polars as pl

from prmonitor.errors import InputError


def from_pandas(frame: Any) -> pl.DataFrame:
    """A named index counts as a column."""
    columns = {str(name): frame.index.get_level_values(name) for name in frame.index.names if name}
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The data frame has two columns named {twice!r}. Rename one of them.")
    columns = {name: index.to_series() for name, index in columns.items()}
    columns |= {str(name): column for name, column in frame.items()}
    return pl.DataFrame([_series(name, column) for name, column in columns.items()])


def _series(name: str, column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None):
        instants = column.dt.tz_convert("UTC").dt.tz_localize(None).dt.as_unit("us")
        return pl.Series(name, instants.to_numpy()).dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
        values = column.dt.as_unit("us") if column.dtype.kind == "M" else column
        return pl.Series(name, values.to_numpy(), nan_to_null=True)
    values = column.astype(object).to_numpy(na_value=None).tolist()
    narrow = pl.Float32 if str(column.dtype) in ("Float32", "float[pyarrow]") else None
    try:
        return pl.Series(name, values, narrow)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        return pl.Series(name, [None if value is None else str(value) for value in values])
