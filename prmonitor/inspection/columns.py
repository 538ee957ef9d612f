"""Sampled messages as a table, with a column for each path that leads to a plain value."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from prmonitor.config.values import Path, Root, spelling
from prmonitor.model.events import Floats, Ints

# Feature vectors and maps keyed by data would otherwise give columns without end.
MAX_COLUMNS = 300
MAX_LIST_ITEMS = 32
MAX_DEPTH = 8
GLANCE_ROWS = 1000

Steps = tuple[str | int, ...]
Condition = tuple[Path, Any]


class Row(NamedTuple):
    value: Any
    key: Any
    header: dict[str, Any]
    arrival: int


@dataclass(frozen=True, eq=False)
class Column:
    path: Path
    values: list[Any]
    """None where a row has no plain value there."""

    def is_named(self, words: str) -> bool:
        """Is one of these words in the path? `isFraud` and `is_fraud` have the same two."""
        return not self._words.isdisjoint(words.split())

    @cached_property
    def _words(self) -> set[str]:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.path.text).lower()
        return set(re.findall(r"[a-z]+", spaced))

    @cached_property
    def texts(self) -> list[str | None]:
        return list(map(lru_cache(typed=True)(spelling), self.values))

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(text for text in self.texts if text is not None)

    @property
    def filled(self) -> float:
        return self.counts.total() / max(len(self.values), 1)

    def written(self, text: str) -> Any:
        """A value as the events have it, from its entry in `counts`."""
        value = self.values[self.texts.index(text)]
        return value.strip() if isinstance(value, str) else value

    @cached_property
    def numbers(self) -> Floats:
        return np.array(list(map(_number, self.values)), np.float64)

    @cached_property
    def times(self) -> Floats:
        """In milliseconds. NaN for what is no date after 2001."""
        return np.array(list(map(_time, self.values)), np.float64)

    @cached_property
    def is_numeric(self) -> bool:
        return self._mostly(_number)

    @cached_property
    def is_time(self) -> bool:
        return self._mostly(_time)

    def _mostly(self, read: Callable[[Any], float]) -> bool:
        few = [value for value in self.values if value is not None][:100]
        return sum(not math.isnan(read(value)) for value in few) > 0.9 * len(few)


@dataclass(frozen=True, eq=False)
class Table:
    rows: Sequence[Row]
    each: Path | None = None
    where: tuple[Condition, ...] = ()
    _columns: dict[Path, Column] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, path: Path) -> Column:
        if path not in self._columns:
            found = (_follow(getattr(row, path.root), path.steps) for row in self.rows)
            self._columns[path] = Column(path, [_plain(value) for value in found])
        return self._columns[path]

    def take(self, rows: Sequence[int]) -> "Table":
        return replace(self, rows=[self.rows[i] for i in rows])

    def keeping(self, condition: Condition | None) -> "Table":
        if condition is None:
            return self
        path, value = condition
        rows = [i for i, text in enumerate(self[path].texts) if text == spelling(value)]
        return replace(self.take(rows), where=(*self.where, condition))

    @cached_property
    def arrivals(self) -> Ints:
        return np.array([row.arrival for row in self.rows], np.int64)

    @cached_property
    def glance(self) -> "Table":
        """A few rows from all over: enough to tell what kind of field a column is."""
        if len(self) <= GLANCE_ROWS:
            return self
        # At random, because kinds of event often alternate.
        return self.take(
            np.sort(np.random.default_rng(0).choice(len(self), GLANCE_ROWS, False)).tolist()
        )

    @cached_property
    def columns(self) -> list[Column]:
        """The value's, then the key's and the headers'; the shallow before the deep."""
        roots: tuple[Root, ...] = ("value", "key", "header")
        seen = Counter(
            (root, steps)
            for row in self.glance.rows
            for root in roots
            for steps, value in _walk(getattr(row, root))
            if _plain(value) is not None and (steps or root == "key")
        )
        # A field among hundreds of siblings is a feature, and the first to go.
        siblings = Counter((root, steps[:-1]) for root, steps in seen)
        kept = sorted(seen, key=lambda at: siblings[at[0], at[1][:-1]] / seen[at])[:MAX_COLUMNS]
        kept.sort(key=lambda at: (roots.index(at[0]), len(at[1])))
        return [self[Path.of(*at)] for at in kept]

    def readings(self) -> Iterator["Table"]:
        """As it is, and with the items of each list of objects as the events."""
        yield self
        lists = Counter(
            steps
            for row in self.glance.rows
            for steps, value in _walk(row.value)
            if steps and isinstance(value, list) and value and isinstance(value[0], dict)
        )
        for steps, _ in lists.most_common(3):
            rows = [item for row in self.rows for item in _items(row, steps)]
            yield Table(rows, Path.of("value", steps), self.where)


def table_of(messages: Sequence[dict[str, Any]], arrivals: Sequence[int]) -> Table:
    """From what `Decoder.sample` gives, by rising arrival."""
    rows = [
        Row(_unwrapped(m["value"]), _unwrapped(m["key"]), dict(m["headers"]), arrival)
        for m, arrival in zip(messages, arrivals, strict=True)
    ]
    return Table(sorted(rows, key=lambda row: row.arrival))


def _unwrapped(value: Any) -> Any:
    """The decoder looks inside Kafka Connect's envelope by itself."""
    is_wrapped = isinstance(value, dict) and "schema" in value and "payload" in value
    return value["payload"] if is_wrapped else value


def _items(row: Row, steps: Steps) -> Iterator[Row]:
    items = _follow(row.value, steps)
    if isinstance(items, list) and isinstance(row.value, dict):
        outer = {key: value for key, value in row.value.items() if value is not items}
        yield from (row._replace(value=outer | item) for item in items if isinstance(item, dict))


def _walk(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    yield steps, value
    if len(steps) < MAX_DEPTH and isinstance(value, dict):
        for key, child in value.items():
            if key and _plain(key):
                yield from _walk(child, (*steps, key))
    elif len(steps) < MAX_DEPTH and isinstance(value, list):
        for i, child in enumerate(value[:MAX_LIST_ITEMS]):
            yield from _walk(child, (*steps, i))


def _follow(value: Any, steps: Steps) -> Any:
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        # JSON can hold half of a surrogate pair, which no YAML file can.
        return value if value.isascii() or not re.search("[\ud800-\udfff]", value) else None
    return value if isinstance(value, int | float) and value == value else None


def _number(value: Any) -> float:
    if value is not None and not isinstance(value, bool):
        with contextlib.suppress(ValueError, OverflowError):
            return number if math.isfinite(number := float(value)) else math.nan
    return math.nan


def _time(value: Any) -> float:
    if not math.isnan(number := _number(value)):
        in_ms = (number * scale for scale in (1e3, 1, 1e-3, 1e-6))
        return next((ms for ms in in_ms if 1e12 <= ms < 4e12), math.nan)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        moment = datetime.fromisoformat(value)
        return 1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return math.nan
