"""A batch of events that answers paths, whatever it was read from."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from prmonitor.config.values import Field, Path
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_ID_BYTES, Column, Mask
from prmonitor.ingest.decode.json import scanner
from prmonitor.ingest.decode.json.tree import JsonTree, PathCache, Step
from prmonitor.model.events import Ints

Result = TypeVar("Result")
Place = Callable[[int], str]
"""Where the user can find the event in a row."""


class Records(ABC):
    """Whatever is worked out from a batch is kept, because monitors share topics and fields."""

    def __init__(
        self, count: int, arrival: Ints | None, path_cache: PathCache, place: Place
    ) -> None:
        self.count = count
        self.arrival = arrival
        """None in files."""
        self.path_cache = path_cache
        self.place = place
        self._known: dict[Hashable, Any] = {}

    @abstractmethod
    def find(self, path: Path) -> Column: ...

    def container(self, path: Path) -> Column:
        """Like `at`, for a field that is meant to hold a list or a map."""
        return self.at(path)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._known:
            self._known[key] = compute()
        return cast(Result, self._known[key])

    def at(self, path: Path) -> Column:
        return self.once(path.text, lambda: self.find(path))

    def column(self, field: Field) -> Column:
        if len(field.paths) == 1:
            return self.at(field.paths[0])
        return self.once(field, lambda: self._first_of(field.paths))

    def read(self, convert: Callable[..., Result], field: Field, *options: Hashable) -> Result:
        column = self.column(field)
        return self.once((convert, id(column), options), lambda: convert(column, *options))

    def each(self, path: Path) -> "Items":
        return self.once((Items, path), lambda: Items(self, path))

    def _first_of(self, paths: tuple[Path, ...]) -> Column:
        column = self.at(paths[0])
        for path in paths[1:]:
            if (is_open := ~column.is_present & (column.kind != kinds.NOT_UTF8)).any():
                others = self.at(path)
                # With no value anywhere, a fault is the better explanation.
                rows = is_open & (others.is_present | (others.kind < column.kind))
                column = column.replaced(rows, others[rows])
        return column


class Items(Records):
    """The items of a list in each message, as events. Paths fall back to the message."""

    def __init__(self, messages: Records, path: Path) -> None:
        # They keep these items, and a cycle would hold the batch until the next collection.
        self.messages: Records = weakref.proxy(messages)
        counts, self.items = scanner.items(messages.container(path))
        self.owner = owner = np.repeat(np.arange(messages.count), counts)
        arrival = None if messages.arrival is None else messages.arrival[owner]
        path_cache, place = messages.path_cache.below[f"$each.{path.text}"], messages.place
        super().__init__(len(owner), arrival, path_cache, lambda row: place(int(owner[row])))
        self._tree = JsonTree(self.items, self.path_cache)

    def find(self, path: Path) -> Column:
        if path.root != "value":
            return self._inherited(path, self.owner)
        column = self._tree.values(path.steps)
        if not (rows := column.kind == kinds.ABSENT).any():
            return column
        return column.replaced(rows, self._inherited(path, self.owner[rows]))

    def _inherited(self, path: Path, owners: Ints) -> Column:
        """Cut just past the longest usable value, or one long field would cost every item."""
        column = self.messages.at(path)[owners]
        np.minimum(
            column.end,
            column.start + MAX_ID_BYTES + 1,
            out=column.end,
            where=column.kind < kinds.INTEGER,
        )
        return column

    def has_own(self, path: Path) -> Mask:
        """Where the item itself has this field."""
        if path.root != "value":
            return np.zeros(self.count, np.bool_)
        return self._tree.at(path.steps).column.is_present


def in_document(tree: JsonTree, steps: tuple[Step, ...]) -> Column:
    """Follow a path, looking inside Kafka Connect's `{"schema": ..., "payload": ...}` as well."""
    column = tree.values(steps)
    if not column.has(kinds.ABSENT) or not (payload := tree.at(["payload"])).column.has(kinds.MAP):
        return column
    rows = (column.kind == kinds.ABSENT) & (tree.at(["schema"]).column.kind != kinds.ABSENT)
    return column.replaced(rows, payload.values(steps)[rows])
