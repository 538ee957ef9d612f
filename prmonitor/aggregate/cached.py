"""Confusion counts that remember their sums, for a table of which many ratios are read."""

from typing import Any

from prmonitor.aggregate.confusion import WEIGHT, Confusion
from prmonitor.model.events import Floats


class _Remembered:
    """`cached_property` without its lock, which in Python 3.11 costs as much as these sums."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name, self._work_out = name, getattr(Confusion, name).fget

    def __get__(self, table: Confusion, _: type) -> Any:
        value = vars(table)[self._name] = self._work_out(table)
        return value


class CachedConfusion(Confusion):
    """A report asks for the same few about a hundred times. What it returns is only for reading."""

    def __init__(self, cells: Floats) -> None:
        super().__init__(cells)
        self._sums: dict[tuple[int, ...], Floats] = {}
        # numpy is several times as quick on small arrays that are contiguous.
        last = cells.ndim - 1
        self._by_moment = cells.transpose(last, last - 2, last - 1, *range(last - 2)).copy()

    tp, fp, fn, tn = (_Remembered() for _ in range(4))
    precision, recall, f1 = (_Remembered() for _ in range(3))

    def of(self, side: int, *states: int, moment: int = WEIGHT) -> Floats:
        key = min(moment, len(self._by_moment) - 1), side, *states
        if (found := self._sums.get(key)) is None:
            by_state = self._by_moment[key[:2]]
            found = by_state[states[0]] if states else by_state.sum(axis=0)
            for state in states[1:]:
                found = found + by_state[state]
            self._sums[key] = found
        return found
