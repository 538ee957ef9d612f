"""Following paths into a batch of JSON documents, opening each level once."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from prmonitor.core.events import Ints
from prmonitor.ingest.decode import scanner
from prmonitor.ingest.decode.cells import ABSENT, Cells

Step = str | int


class Outline:
    """The names that earlier batches were asked for, so that one pass finds them all."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.below: defaultdict[Step | None, Outline] = defaultdict(Outline)

    def learn(self, name: str) -> None:
        if name not in self.names:
            self.names.append(name)
            self.prepared = scanner.Names(self.names)


class Tree:
    def __init__(self, cells: Cells, outline: Outline) -> None:
        self.cells = cells
        self._outline = outline
        self._children: dict[Step, Tree] = {}

    def at(self, steps: Iterable[Step]) -> "Tree":
        tree = self
        for step in steps:
            if step not in tree._children:
                tree._open(step)
            tree = tree._children[step]
        return tree

    def _open(self, step: Step) -> None:
        outline = self._outline
        if isinstance(step, int):
            self._children[step] = Tree(self._item(step), outline.below[step])
            return
        is_new = step not in outline.names
        outline.learn(step)
        names = [step] if is_new else outline.names
        found = scanner.members(self.cells, scanner.Names(names) if is_new else outline.prepared)
        for name, cells in zip(names, found, strict=True):
            self._children.setdefault(name, Tree(cells, outline.below[name]))

    @cached_property
    def _items(self) -> tuple[Ints, Cells]:
        return scanner.items(self.cells)

    def _item(self, index: int) -> Cells:
        counts, items = self._items
        if not len(items):
            return Cells.filled(len(counts), ABSENT, items.data)
        first = np.cumsum(counts) - counts
        cells = items[np.minimum(first + np.where(index < counts, index, 0), len(items) - 1)]
        is_fault = (cells.kind < ABSENT) & (counts > 0)
        cells.kind[(index >= counts) & ~is_fault] = ABSENT
        return cells
