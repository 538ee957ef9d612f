"""Which values of a segment field are counted under their own name."""

from collections.abc import Collection
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from prmonitor.join.traffic import Traffic
from prmonitor.model.events import OTHER_SEGMENT, Segment

OVERFLOW = 0


@dataclass
class Dictionary:
    names: list[str] = field(default_factory=lambda: [OTHER_SEGMENT])
    """By code. A code that was given up is ""."""
    last_held_s: list[int] = field(default_factory=lambda: [0])
    traffic: Traffic = field(default_factory=Traffic)

    def __post_init__(self) -> None:
        self.pins = WeakKeyDictionary[object, Collection[str]]()
        """Values that no busier one may displace, for as long as whoever asked for that exists."""
        self._codes = {name: code for code, name in enumerate(self.names) if name}

    @property
    def has_overflowed(self) -> bool:
        """Some value has gone without a place."""
        return bool(self.last_held_s[OVERFLOW])

    def code(self, name: str, limit: int, held_s: int = 0) -> int:
        """For a value that is held from this second. OVERFLOW if there is no room for it."""
        if name not in self._codes and len(self._codes) <= limit:
            if len(self._codes) == len(self.names):
                self.names.append("")
                self.last_held_s.append(0)
            self._codes[name] = self.names.index("")
            self.names[self._codes[name]] = name
        code = self._codes.get(name, OVERFLOW)
        self.last_held_s[code] = max(self.last_held_s[code], held_s)
        return code

    def release(self, name: str) -> None:
        self.names[self._codes.pop(name)] = ""

    def prefer(self, names: list[str], limit: int, held_s: int) -> None:
        for name in names:
            if self.code(name, limit) != OVERFLOW:
                self.code(name, limit, held_s)

    def overtaken(self, segment: Segment, limit: int, now_s: int, half_life_s: int) -> list[str]:
        """Note these rows, and return the values that should make room for busier ones of them."""
        sizes, codes = segment.sizes(), self._codes
        self.traffic.fade(now_s, half_life_s)
        self.traffic.add(sizes, codes)
        if len(codes) <= limit or not (contenders := sizes.keys() - codes.keys()):
            return []
        pinned = {OTHER_SEGMENT}.union(*self.pins.values())
        holders = [name for name in codes if name not in pinned]
        return self.traffic.overtaken(holders, sorted(contenders))

    def encode(
        self, segment: Segment, held_s: int, limit: int, unused_before_s: int
    ) -> NDArray[np.uint16]:
        """Code each row. New values take free codes, those with the most traffic first.

        A value that was last held before `unused_before_s` may lose its code to them.
        """
        present = segment.by_frequency()
        names = list(present.values())
        if len(self._codes) + sum(name not in self._codes for name in names) > limit + 1:
            for name, code in list(self._codes.items()):
                is_unused = code != OVERFLOW and self.last_held_s[code] < unused_before_s
                if is_unused and name not in names:
                    self.release(name)
        if len(self._codes) <= limit:
            new = (name for name in names if name not in self._codes)
            self.prefer(
                sorted(new, key=lambda name: -self.traffic.cases.get(name, 0)), limit, held_s
            )
        codes = np.zeros(len(segment.values), np.uint16)
        codes[list(present)] = [self.code(name, limit, held_s) for name in names]
        return codes.take(segment.codes)
