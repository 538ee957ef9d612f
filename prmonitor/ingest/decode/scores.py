"""Reading scores: one number, or one for each class."""

from collections.abc import Sequence

import numpy as np

from prmonitor.config.schema import PredictionsConfig
from prmonitor.config.values import Field, Path
from prmonitor.core.events import Floats
from prmonitor.ingest.decode.cells import ABSENT, LIST, Mask
from prmonitor.ingest.decode.numbers import numbers
from prmonitor.ingest.decode.records import Records
from prmonitor.ingest.decode.screen import Screen, named
from prmonitor.ingest.decode.tree import Step

_ROW_LISTS = ("predictions", "instances", "ndarray")
"""Serving protocols put one item for each row under these names."""
_FLAT_TENSORS = ("data", "values")
"""And under these, the numbers of all rows in one list, beside its `shape`."""


class Scores:
    def __init__(self, config: PredictionsConfig, classes: Sequence[str]) -> None:
        setting = config.score
        self._surplus: Field | None = None
        if isinstance(setting, dict):
            self.columns = [setting[name] for name in classes]
        elif isinstance(setting, tuple):
            self.columns = list(setting)
        elif classes:
            self.columns = [_inside(setting, name, i) for i, name in enumerate(classes)]
            self._surplus = _inside(setting, len(classes))
        else:
            self.columns = [setting]
        self._settings = [setting] if isinstance(setting, Field) else self.columns

    def read(self, screen: Screen) -> Floats:
        records = screen.records
        for field in self._settings:
            reject_several_rows(screen, field)
        if self._surplus:
            detail = f"{named(self._settings[0])} has more scores than there are classes"
            screen.reject(records.cells(self._surplus).is_present, "bad_score", lambda _: detail)
        columns = [records.read(numbers, field) for field in self.columns]
        for field, column in zip(self.columns, columns, strict=True):
            screen.reject_field(np.isnan(column), field, "score", "not a finite number")
        return columns[0][:, None] if len(columns) == 1 else np.stack(columns, axis=1)


def reject_several_rows(screen: Screen, field: Field) -> None:
    """A path that picks from the first row must not hide that there are others."""

    def explain(row: int) -> str:
        return f"{named(field)} is in the first of several rows under one id"

    for path in field.paths:
        for depth, step in enumerate(path.steps):
            if isinstance(step, int):
                several = _has_several_rows(screen.records, path, depth)
                screen.reject(several, "several_rows", explain)


def _has_several_rows(records: Records, path: Path, depth: int) -> Mask:
    above, index = path.steps[:depth], path.steps[depth]
    name = above[-1] if above else None
    several = np.zeros(records.count, np.bool_)
    if index == 0:
        second = records.at(Path.of(path.root, (*above, 1)))
        several |= second.kind > ABSENT if name in _ROW_LISTS else second.kind == LIST
    if name in _FLAT_TENSORS:
        rows, width = (records.at(Path.of(path.root, (*above[:-1], "shape", i))) for i in (0, 1))
        several |= (numbers(rows) > 1) & (width.is_present | (index == 0))
    return several


def _inside(field: Field, *steps: Step) -> Field:
    return Field(
        tuple(Path.of(path.root, (*path.steps, step)) for path in field.paths for step in steps)
    )
