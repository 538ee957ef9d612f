"""`replay --cases`: a row for each prediction that was counted."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from prmonitor.errors import InputError
from prmonitor.join.changes import Changes
from prmonitor.join.dictionary import Dictionary
from prmonitor.join.rows import ID, LABEL, TIME, TIME_SHIFT, RowLayout
from prmonitor.model.events import ASSUMED, UNLABELLED, Predictions
from prmonitor.model.spec import MonitorSpec
from prmonitor.replay.history import History
from prmonitor.replay.ids import row_numbers

ROWS_IN_MEMORY = 1 << 20
_HASH = "\0hash"
"""No column of the user's can have these names."""
_SEGMENT = "\0segment "
_FORMULA = r"^([\s\x00-\x1f]*[=+\-@＝＋－＠]|[\t\r'])"  # noqa: RUF001
"""Spreadsheets run a cell that begins so. A leading `'` gets one too, so it can be undone."""
_NUMBER = r"^-[0-9]+$"


class _Shares:
    """Rows on disk, divided by their ids' hashes into shares that each fit into memory."""

    def __init__(self, count: int, cleanup: ExitStack) -> None:
        self._scratch = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._offsets: list[list[int]] = [[] for _ in range(count)]
        self._waiting: list[pl.DataFrame] = []
        self._rows = 0

    def add(self, frame: pl.DataFrame) -> None:
        self._waiting.append(frame)
        self._rows += len(frame)
        if self._rows >= ROWS_IN_MEMORY // 4:
            self._write()

    def __iter__(self) -> Iterator[pl.DataFrame | None]:
        self._write()
        for offsets in self._offsets:
            yield pl.concat(map(self._load, offsets)) if offsets else None

    def _write(self) -> None:
        frames, self._waiting, self._rows = self._waiting, [], 0
        share = (pl.col(_HASH) % len(self._offsets)).alias("\0share")
        for (index,), own in pl.concat(frames).group_by(share) if frames else ():
            self._offsets[index].append(self._scratch.tell())
            pickle.dump(own, self._scratch)

    def _load(self, offset: int) -> pl.DataFrame:
        self._scratch.seek(offset)
        frame: pl.DataFrame = pickle.load(self._scratch)
        return frame


class Cases:
    """Subscribes to a monitor's changes. The ids' texts are joined in at the end, by shares."""

    def __init__(self, spec: MonitorSpec, history: History, path: Path, cleanup: ExitStack) -> None:
        self._path = path
        self._spec, self._layout, self._history = spec, RowLayout(spec.join), history
        shares = history.ordering.rows(Predictions) // ROWS_IN_MEMORY + 1
        self._cases, self._texts = _Shares(shares, cleanup), _Shares(shares, cleanup)

    def __call__(self, changes: Changes) -> None:
        if changes.view == "settled" and len(changes.rows):
            self._cases.add(self._frame(changes))

    def write(self, dictionaries: Mapping[str, Dictionary]) -> None:
        path = self._path
        for hashes, texts in self._history.ids.blocks() if self._history.ids else ():
            self._texts.add(pl.DataFrame({_HASH: hashes, "id": pl.Series(texts, dtype=pl.String)}))
        nothing = self._frame(
            Changes(0, "settled", np.zeros((0, self._layout.width), np.int64), False)
        )
        is_csv = path.suffix.lower() == ".csv"
        try:
            with tempfile.TemporaryDirectory() as folder:
                parts: list[Path] = []
                for cases, texts_of_share in zip(self._cases, self._texts, strict=True):
                    frame = _finished(
                        nothing if cases is None else cases, texts_of_share, dictionaries
                    )
                    parts.append(Path(folder) / str(len(parts)))
                    (_as_text(frame) if is_csv else frame).write_parquet(
                        parts[-1], compression="lz4"
                    )
                whole = pl.scan_parquet(parts, glob=False)
                with path.open("wb") as out:
                    if is_csv:
                        whole.sink_csv(out, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")
                    else:
                        whole.sink_parquet(out)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None

    def _frame(self, changes: Changes) -> pl.DataFrame:
        spec, layout, rows = self._spec, self._layout, changes.rows
        is_labelled = rows[:, LABEL] != 0
        fates = np.full(len(rows), UNLABELLED) if changes.fates is None else changes.fates
        status = np.select([is_labelled, fates == ASSUMED], [0, 1], 2)
        suffixes = [f"_{name}" for name in spec.classes] or [""]
        columns = {
            _HASH: pl.Series(rows[:, ID].view(np.uint64).copy()),
            "time": self._times(rows[:, TIME], np.ones(len(rows), np.bool_)),
            **{
                f"score{s}": pl.Series(layout.scores(rows)[:, i].copy())
                for i, s in enumerate(suffixes)
            },
            "label": self._labels(changes).scatter(np.flatnonzero(status == 2), None),
            "label_time": self._times(rows[:, LABEL], is_labelled),
            "status": pl.Series(["labelled", "assumed_negative", "unlabelled"]).gather(status),
        }
        if spec.max_variants:
            columns["variant"] = pl.Series(changes.variants, dtype=pl.String).gather(
                layout.variants(rows)
            )
        if spec.prediction_weights or spec.label_weights:
            columns["weight"] = pl.Series(layout.weights(rows)[1].copy())
        if spec.decisions is not None:
            decisions = layout.decisions(rows).astype(np.int8)
            unknown = np.flatnonzero(decisions[:, 0] == 0)
            for i, suffix in enumerate(suffixes, 1):
                columns[f"decision{suffix}"] = pl.Series(decisions[:, i]).scatter(unknown, None)
        for field, codes in zip(spec.segments, layout.segments(rows).T.copy(), strict=True):
            columns[_SEGMENT + field] = pl.Series(codes)
        return pl.DataFrame(columns)

    def _times(self, words: np.ndarray, is_known: np.ndarray) -> pl.Series:
        unknown = np.flatnonzero(~(is_known & self._history.is_dated))
        return pl.Series(words >> TIME_SHIFT).scatter(unknown, None).cast(pl.Datetime("ms", "UTC"))

    def _labels(self, changes: Changes) -> pl.Series:
        """1 or 0; with classes, the names of those that are true, with `|` between."""
        layout, rows = self._layout, changes.rows
        if not self._spec.classes:
            return pl.Series(layout.is_positive(rows, 1).astype(np.int8))
        names = [
            pl.when(pl.Series(layout.is_positive(rows, target))).then(pl.lit(name))
            for target, name in enumerate(self._spec.classes)
        ]
        return pl.select(pl.concat_str(names, separator="|", ignore_nulls=True)).to_series()


def _finished(
    cases: pl.DataFrame, texts: pl.DataFrame | None, dictionaries: Mapping[str, Dictionary]
) -> pl.DataFrame:
    """With the texts of ids and of segment values."""
    if texts is None:
        cases = cases.with_columns(
            id=pl.Series(row_numbers(cases[_HASH].to_numpy())).cast(pl.String)
        )
    else:
        cases = cases.join(texts.unique(_HASH), on=_HASH, how="left", maintain_order="left")
    for field, dictionary in dictionaries.items():
        values = pl.Series(dictionary.names).gather(cases.get_column(_SEGMENT + field))
        name = f"segment_{field}" if field in cases.columns else field
        cases = cases.with_columns(values.alias(name))
    named = [name for name in cases.columns if name != "id" and not name.startswith("\0")]
    return pl.DataFrame(map(cases.get_column, ("id", *named))).sort("time", maintain_order=True)


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    def inert(texts: pl.Series) -> pl.Series:
        is_formula = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
        return ("'" + texts).zip_with(is_formula.fill_null(False), texts)

    columns = [inert(own) if own.dtype == pl.String else own for own in frame]
    return pl.DataFrame(dict(zip(inert(pl.Series(frame.columns)), columns, strict=True)))
