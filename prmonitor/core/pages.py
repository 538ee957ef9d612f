"""Tallies as stored items: each holds the absolute counts of a few buckets."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from prmonitor.core.counts import Counts
from prmonitor.core.events import Floats
from prmonitor.core.spec import TallySpec
from prmonitor.core.tally import Tally

PREFIX = "counts/"
_HEADER_WORDS = 7


class Page(NamedTuple):
    """The arguments of `Tally.absorb`."""

    first: int
    lowest_bin: int
    cells: Floats

    def to_bytes(self) -> bytes:
        """Only the cells that are not zero."""
        flat = self.cells.reshape(-1)
        used = np.flatnonzero(flat != 0)
        header = np.array([self.first, self.lowest_bin, *self.cells.shape], np.int64)
        return header.tobytes() + flat[used].tobytes() + used.astype(np.uint32).tobytes()

    @staticmethod
    def from_bytes(value: bytes) -> "Page":
        first, lowest_bin, *shape = np.frombuffer(value, np.int64, _HEADER_WORDS).tolist()
        start = 8 * _HEADER_WORDS
        size = (len(value) - start) // 12
        cells = np.zeros(shape)
        used = np.frombuffer(value, np.uint32, size, start + 8 * size)
        cells.reshape(-1)[used] = np.frombuffer(value, np.float64, size, start)
        return Page(first, lowest_bin, cells)


@cache
def tally_name(spec: TallySpec, generation: int = 0) -> str:
    """Generation 0 is the tally itself, and the others are what it inherited."""
    return f"{hashlib.sha256(json.dumps(astuple(spec)).encode()).hexdigest()[:16]}.{generation}"


def parse_key(key: str) -> tuple[str, int]:
    """The tally's name and the page's number."""
    name, page = key.removeprefix(PREFIX).split("/")
    return name, int(page)


def _buckets_per_page(spec: TallySpec) -> int:
    """Pages of a few kilobytes: fewer items to write, yet little that has not changed."""
    return 1 if spec.thresholds is None else 4 if spec.segment else 32


@dataclass
class _Stored:
    tally: Tally
    version: int = 0
    pages: set[int] = field(default_factory=set)


class Pages:
    def __init__(self) -> None:
        self._stored: dict[str, _Stored] = {}
        self._pending = self._stored

    def __len__(self) -> int:
        """The number of items, once the latest `changes` are saved."""
        return sum(len(stored.pages) for stored in self._pending.values())

    def changes(self, counts: Counts) -> Iterator[tuple[str, bytes | None]]:
        """Items to write, and with None, to delete. Nothing is forgotten until `saved`."""
        self._pending = {}
        for spec in counts.tallies:
            for generation, tally in enumerate(counts.family(spec)):
                name, size = tally_name(spec, generation), _buckets_per_page(spec)
                before = self._stored.get(name)
                if before is None or before.tally is not tally:
                    before = _Stored(tally)
                pages = {page for page in before.pages if page >= tally.first // size}
                for page, first, cells in tally.pages(size, before.version):
                    pages.add(page)
                    yield f"{PREFIX}{name}/{page}", Page(first, tally.lowest_bin, cells).to_bytes()
                self._pending[name] = _Stored(tally, tally.version, pages)
        for name, stored in self._stored.items():
            kept = self._pending[name].pages if name in self._pending else set()
            for page in stored.pages - kept:
                yield f"{PREFIX}{name}/{page}", None

    def saved(self) -> None:
        self._stored = self._pending

    def load(self, tallies: dict[str, Tally], key: str, value: bytes) -> None:
        name, page = parse_key(key)
        stored = self._stored.setdefault(name, _Stored(tallies[name]))
        stored.tally.absorb(*Page.from_bytes(value))
        stored.pages.add(page)
        stored.version = stored.tally.version
