"""A batch of events that answers paths, whatever it was read from."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from prmonitor.config.values import Field, Path
from prmonitor.core.events import Ints
from prmonitor.ingest.decode import scanner
from prmonitor.ingest.decode.cells import ABSENT, INTEGER, MAP, Cells, Mask
from prmonitor.ingest.decode.limits import MAX_ID_BYTES
from prmonitor.ingest.decode.tree import Outline, Step, Tree

Result = TypeVar("Result")


class Records(ABC):
    """Whatever is worked out from a batch is kept, because monitors share topics and fields."""

    def __init__(self, count: int, arrival: Ints | None, outline: Outline) -> None:
        self.count = count
        self.arrival = arrival
        """None in files."""
        self.outline = outline
        self._known: dict[Hashable, Any] = {}

    @abstractmethod
    def find(self, path: Path) -> Cells: ...

    @abstractmethod
    def place(self, row: int) -> str:
        """Where the user can find this event."""

    def container(self, path: Path) -> Cells:
        """Like `at`, for a field that is meant to hold a list or a map."""
        return self.at(path)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._known:
            self._known[key] = compute()
        return cast(Result, self._known[key])

    def at(self, path: Path) -> Cells:
        return self.once(path.text, lambda: self.find(path))

    def cells(self, field: Field) -> Cells:
        if len(field.paths) == 1:
            return self.at(field.paths[0])
        return self.once(field, lambda: self._first_of(field.paths))

    def read(self, convert: Callable[..., Result], field: Field, *options: Hashable) -> Result:
        cells = self.cells(field)
        return self.once((convert, id(cells), options), lambda: convert(cells, *options))

    def each(self, path: Path) -> "Items":
        return self.once((Items, path), lambda: Items(self, path))

    def _first_of(self, paths: tuple[Path, ...]) -> Cells:
        cells = self.at(paths[0])
        for path in paths[1:]:
            if (is_open := ~cells.is_present).any():
                others = self.at(path)
                # With no value anywhere, a fault is the better explanation.
                rows = is_open & (others.is_present | (others.kind < cells.kind))
                cells = cells.replaced(rows, others[rows])
        return cells


class Items(Records):
    """The items of a list in each message, as events. Paths fall back to the message."""

    def __init__(self, messages: Records, path: Path) -> None:
        # They keep these items, and a cycle would hold the batch until the next collection.
        self.messages: Records = weakref.proxy(messages)
        counts, self.items = scanner.items(messages.container(path))
        self.owner = np.repeat(np.arange(messages.count), counts)
        arrival = None if messages.arrival is None else messages.arrival[self.owner]
        super().__init__(len(self.owner), arrival, messages.outline.below[f"$each.{path.text}"])
        self._tree = Tree(self.items, self.outline)

    def find(self, path: Path) -> Cells:
        if path.root != "value":
            return self._inherited(path, self.owner)
        cells = self._tree.at(path.steps).cells
        if not (rows := cells.kind == ABSENT).any():
            return cells
        return cells.replaced(rows, self._inherited(path, self.owner[rows]))

    def _inherited(self, path: Path, owners: Ints) -> Cells:
        """Cut just past the longest usable value, or one long field would cost every item."""
        cells = self.messages.at(path)[owners]
        np.minimum(
            cells.end, cells.start + MAX_ID_BYTES + 1, out=cells.end, where=cells.kind < INTEGER
        )
        return cells

    def place(self, row: int) -> str:
        return self.messages.place(int(self.owner[row]))

    def has_own(self, path: Path) -> Mask:
        """Where the item itself has this field."""
        if path.root != "value":
            return np.zeros(self.count, np.bool_)
        return self._tree.at(path.steps).cells.is_present


def in_document(tree: Tree, steps: tuple[Step, ...]) -> Cells:
    """Follow a path, looking inside Kafka Connect's `{"schema": ..., "payload": ...}` as well."""
    cells = tree.at(steps).cells
    if not cells.has(ABSENT) or not (payload := tree.at(["payload"])).cells.has(MAP):
        return cells
    rows = (cells.kind == ABSENT) & (tree.at(["schema"]).cells.kind != ABSENT)
    return cells.replaced(rows, payload.at(steps).cells[rows])
