"""Which fields join two topics: those whose values overlap."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prmonitor.config.values import Path
from prmonitor.inspection.columns import Column, Table

ID_WORDS = "id uuid guid key ref reference requestid txn"
MAX_ID_FIELDS = 8
MAX_CANDIDATES = 6
# An id tells nearly all predictions apart; redelivery repeats a few.
UNIQUE = 0.9
MAX_PAIRS = 3000

Ids = list[tuple[str, ...] | None]


@dataclass(frozen=True, eq=False)
class Join:
    predictions: Table
    labels: Table
    prediction_id: tuple[Path, ...]
    label_id: tuple[Path, ...]

    @cached_property
    def _first_rows(self) -> dict[tuple[str, ...], int]:
        ids = _ids(self.predictions, self.prediction_id)
        return {key: row for row, key in reversed(list(enumerate(ids))) if key}

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Rows of the predictions and of the labels."""
        rows, ids = self._first_rows, _ids(self.labels, self.label_id)
        return [(rows[key], row) for row, key in enumerate(ids) if key and key in rows]

    @cached_property
    def matched(self) -> tuple[Table, Table]:
        """Predictions and labels, row for row. Without any pairs there are none."""
        pairs = self.pairs[-MAX_PAIRS:]
        return self.predictions.take([p for p, _ in pairs]), self.labels.take([q for _, q in pairs])

    @cached_property
    def unmatched(self) -> Table:
        rows = set(range(len(self.predictions))) - {row for row, _ in self.pairs}
        return self.predictions.take(sorted(rows)).glance

    @property
    def uniqueness(self) -> float:
        return len(self._first_rows) / max(len(self.predictions), 1)

    @cached_property
    def merit(self) -> float:
        """About the number of predictions that get a label, less for what is no likely id."""
        sides = (self.predictions, self.prediction_id[0]), (self.labels, self.label_id[0])
        likeness = np.prod([_likeness(table.glance[path]) for table, path in sides])
        # Enough fields tell any cases apart, so one that does it alone is more likely meant.
        parts = len(self.prediction_id)
        return len({row for row, _ in self.pairs}) * self.uniqueness * float(likeness) / parts


def _ids(table: Table, paths: tuple[Path, ...]) -> Ids:
    parts = zip(*(table[path].texts for path in paths), strict=True)
    return [None if None in key else key for key in parts]


def _likeness(column: Column) -> float:
    if column.is_named(ID_WORDS):
        # A field is safer than the key that repeats it: it is also there in files.
        return 1.0 if column.path.root == "value" else 0.9
    is_fraction = any(
        isinstance(value, float) and not value.is_integer() for value in column.values
    )
    return 0.05 if is_fraction or column.is_time else 0.8


def _id_like(table: Table) -> list[Path]:
    def promise(column: Column) -> float:
        return len(column.counts) * _likeness(column)

    best = sorted(table.glance.columns, key=promise, reverse=True)[:MAX_ID_FIELDS]
    return [column.path for column in best]


def joins(predictions: Table, labels: Table) -> list[Join]:
    """The likeliest ways to join, best first. With no overlap at all, names decide."""
    found: list[tuple[float, Join]] = []
    label_readings = [(table, _id_like(table)) for table in labels.readings()]
    for left in predictions.readings():
        for p in _id_like(left):
            own = left[p]
            for right, paths in label_readings:
                for q in paths:
                    overlap = len(own.counts.keys() & right[q].counts.keys())
                    likeness = _likeness(left.glance[p]) * _likeness(right.glance[q])
                    same_name = p.steps[-1:] == q.steps[-1:]
                    evidence = overlap + 0.01 * (1 + same_name)
                    promise = evidence * likeness * len(own.counts) / len(left)
                    found.append((promise, Join(left, right, (p,), (q,))))
    found.sort(key=lambda entry: -entry[0])
    best = [_completed(join) for _, join in found[:MAX_CANDIDATES]]
    best.sort(key=lambda join: -join.merit)
    return [join for join in best if join.merit >= 0.3 * best[0].merit]


def _completed(join: Join) -> Join:
    """Add a second field to an id that several predictions share, such as a slot."""
    if join.uniqueness >= UNIQUE or not join.pairs:
        return join
    longer = (
        replace(join, prediction_id=(*join.prediction_id, p), label_id=(*join.label_id, q))
        for p, q in _alike(join)
    )
    good = (
        j for j in longer if j.uniqueness >= UNIQUE and len(j.pairs) >= UNIQUE * len(join.pairs)
    )
    return next(good, join)


def _alike(join: Join) -> Iterator[tuple[Path, Path]]:
    """Pairs of fields where the labels' values also occur among the predictions."""
    shared: Counter[tuple[Path, Path]] = Counter()
    for left in (column for column in join.predictions.glance.columns if _likeness(column) > 0.5):
        for right in join.labels.glance.columns:
            if len(common := left.counts.keys() & right.counts.keys()) > 1:
                same_name = left.path.steps[-1:] == right.path.steps[-1:]
                shared[left.path, right.path] = same_name + (len(common) == len(right.counts))
    fresh = (pair for pair, _ in shared.most_common() if pair[0] not in join.prediction_id)
    yield from list(fresh)[:MAX_CANDIDATES]
