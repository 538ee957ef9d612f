"""A batch of events that answers paths, whatever it was read from."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from prmonitor.config.values import Choice, Field, Path, spelling
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_ID_BYTES, Column, Mask
from prmonitor.ingest.decode.json import scanner
from prmonitor.ingest.decode.json.embedded import unwrapped
from prmonitor.ingest.decode.json.tree import JsonTree, PathCache
from prmonitor.ingest.decode.values.categories import categories
from prmonitor.model.events import Ints

Result = TypeVar("Result")
Place = Callable[[int], str]
"""Where the user can find the event in a row."""
_WHOLE = Path.of("value", ())


class Records(ABC):
    """Whatever is worked out from a batch is kept, because monitors share topics and fields."""

    def __init__(
        self, count: int, arrival: Ints | None, path_cache: PathCache, place: Place
    ) -> None:
        self.count = count
        self.arrival = arrival
        """None in files."""
        self.partition: NDArray[np.int32] | None = None
        """Likewise."""
        self.path_cache = path_cache
        self.place = place
        self._known: dict[Hashable, Any] = {}

    @abstractmethod
    def find(self, path: Path) -> Column:
        """For a path of names and indexes."""

    def raw(self, path: Path) -> Column | None:
        """The very bytes of a key or a header. Files have none."""
        return None

    def whole(self, rows: Ints) -> Column:
        """These few events, with the fields that no setting names as well."""
        return self.at(_WHOLE)[rows]

    def container(self, path: Path) -> Column:
        """Like `at`, for a field that is meant to hold a list or a map."""
        return unwrapped(self.at(path))

    def items_at(self, path: Path) -> tuple[Ints, Column]:
        """The row that each item of a list belongs to, and the items. See `scanner.items`."""

        def opened() -> tuple[Ints, Column]:
            counts, items = scanner.items(self.container(path))
            return np.repeat(np.arange(self.count), counts), items

        return self.once((scanner.items, path.text), opened)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._known:
            self._known[key] = compute()
        return cast(Result, self._known[key])

    def at(self, path: Path) -> Column:
        return self.once(path.text, lambda: self._follow(path))

    def column(self, field: Field) -> Column:
        if len(field.paths) == 1:
            return self.at(field.paths[0])
        return self.once(field, lambda: first_of(field, self.at))

    def read(self, convert: Callable[..., Result], field: Field, *options: Hashable) -> Result:
        column = self.column(field)
        return self.once((convert, id(column), options), lambda: convert(column, *options))

    def each(self, path: Path) -> "Items":
        return self.once((Items, path), lambda: Items(self, path))

    def _follow(self, path: Path) -> Column:
        for depth, step in enumerate(path.steps):
            if isinstance(step, Choice):
                lists = Path.of(path.root, path.steps[:depth])
                path_cache = self.path_cache.below[f"$chosen.{lists.text}"]
                chosen = _Documents(self._chosen(lists, step), path_cache, self.place)
                return chosen.at(Path.of("value", path.steps[depth + 1 :]))
        return self.find(path)

    def _chosen(self, lists: Path, choice: Choice) -> Column:
        """The first item with this name in each row's list."""
        owner, items = self.items_at(lists)
        names = self.once(
            (Choice, lists, choice.name), lambda: self._item_names(lists, choice.name)
        )
        found = self.once((categories, id(names)), lambda: categories(names))
        wanted = spelling(choice.value)
        is_wanted = found.map(lambda name: spelling(name) == wanted, np.bool_)
        hits = np.flatnonzero(is_wanted | (names.kind < kinds.ABSENT))
        hits = hits[np.diff(owner[hits], prepend=-1) > 0]
        chosen = items[hits]
        np.copyto(chosen.kind, names.kind[hits], where=names.kind[hits] < kinds.ABSENT)
        rows = np.zeros(self.count, np.bool_)
        rows[owner[hits]] = True
        return Column.filled(self.count, kinds.ABSENT, items.data).replaced(rows, chosen)

    def _item_names(self, lists: Path, name: str) -> Column:
        """What each item is called: by a member of its own, or else by a list beside its list."""
        owner, items = self.items_at(lists)
        names = JsonTree(items, self.path_cache.below[f"$names.{lists.text}"]).values([name])
        for path in beside(lists, name):
            if (is_open := names.kind == kinds.ABSENT).any():
                other_owner, others = self.items_at(path)
                sizes = (np.bincount(own, minlength=self.count) for own in (owner, other_owner))
                is_parallel = np.equal(*sizes)
                rows = is_open & is_parallel[owner]
                others = others[is_parallel[other_owner]][is_open[is_parallel[owner]]]
                others.kind[~others.is_scalar] = kinds.ABSENT
                names = names.replaced(rows, others)
        return names


def first_of(field: Field, at: Callable[[Path], Column]) -> Column:
    column = at(field.paths[0])
    for path in field.paths[1:]:
        if column.has_only(kinds.ABSENT):
            column = at(path)
        elif (is_open := ~column.is_present & (column.kind != kinds.NOT_UTF8)).any():
            others = at(path)
            # With no value anywhere, a fault is the better explanation.
            rows = is_open & (others.is_present | (others.kind < column.kind))
            column = column.replaced(rows, others[rows])
    return column


def beside(lists: Path, name: str) -> list[Path]:
    """Where a list of names may be. For `a.p[0]`, that is `a.NAME[0]` and then `a.NAME`."""
    steps = lists.steps
    depth = max((i for i, step in enumerate(steps) if not isinstance(step, int)), default=None)
    if depth is None or lists.root == "header":
        return []
    endings = dict.fromkeys([steps[depth + 1 :], ()])
    return [Path.of(lists.root, (*steps[:depth], name, *ending)) for ending in endings]


class _Documents(Records):
    """JSON values that were taken from other records."""

    def __init__(self, values: Column, path_cache: PathCache, place: Place) -> None:
        super().__init__(len(values), None, path_cache, place)
        self._tree = JsonTree(values, path_cache)

    def find(self, path: Path) -> Column:
        return self._tree.values(path.steps)


class Items(Records):
    """The items of a list in each message, as events. Paths fall back to the message."""

    def __init__(self, messages: Records, path: Path) -> None:
        # They keep these items, and a cycle would hold the batch until the next collection.
        self.messages: Records = weakref.proxy(messages)
        owner, self.items = messages.items_at(path)
        self.owner = owner
        arrival = None if messages.arrival is None else messages.arrival[owner]
        path_cache, place = messages.path_cache.below[f"$each.{path.text}"], messages.place
        super().__init__(len(owner), arrival, path_cache, lambda row: place(int(owner[row])))
        self.partition = None if messages.partition is None else messages.partition[owner]
        self._own = _Documents(self.items, path_cache, self.place)

    def raw(self, path: Path) -> Column | None:
        column = self.messages.raw(path)
        return None if column is None else column[self.owner]

    def _follow(self, path: Path) -> Column:
        """The item and the message each make their own choices."""
        return self.find(path)

    def find(self, path: Path) -> Column:
        if path.root != "value":
            return self._inherited(path, self.owner)
        column = self._own.at(path)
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
        return self._own.at(path).is_present
