"""History, examples and notes as stored items: each is one of their values, as it is."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.history.buckets import Buckets, Span

HISTORY, EXAMPLES, NOTES = "history/", "examples/", "notes/"
PREFIXES = (HISTORY, EXAMPLES)

Key = TypeVar("Key", Span, str)
StoredItems = Iterable[tuple[str, bytes]]
"""All of one owner's, in the order of their keys."""


class IncompleteState(Exception):
    """Some of the items are missing."""


def by_prefix(counts: Counts) -> dict[str, Buckets]:
    return {HISTORY: counts.history.buckets, EXAMPLES: counts.examples.buckets}


def parse_key(key: str) -> tuple[str, Span]:
    """The prefix and the bucket."""
    kind, start, end = key.split("/")
    return f"{kind}/", Span(int(start), int(end))


class Items(Generic[Key]):
    """Tells what has changed in a mapping whose values are replaced, never altered."""

    def __init__(self, prefix: str) -> None:
        self.stored: dict[Key, bytes] = {}
        self._prefix = prefix
        self._pending: dict[Key, bytes] = self.stored

    def __len__(self) -> int:
        """The number of items, once the latest `changes` are saved."""
        return len(self._pending)

    def changes(self, values: Mapping[Key, bytes]) -> Iterator[tuple[str, bytes | None]]:
        """Items to write, and with None, to delete. Nothing is forgotten until `saved`."""
        self._pending = dict(values)
        if self._pending != self.stored:
            for key in self._pending.keys() | self.stored.keys():
                if (value := values.get(key)) is not self.stored.get(key):
                    name = key if isinstance(key, str) else f"{key.start_ms}/{key.end_ms}"
                    yield self._prefix + name, value

    def saved(self) -> None:
        self.stored = self._pending
