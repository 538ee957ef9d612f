"""Which values of a segment field are counted under their own name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from prmonitor.core.events import OTHER_SEGMENT, Segment

OVERFLOW = 0


@dataclass
class Places:
    names: list[str] = field(default_factory=lambda: [OTHER_SEGMENT])
    """By code. A place that was given up is ""."""
    last_held_s: list[int] = field(default_factory=lambda: [0])

    def __post_init__(self) -> None:
        self._codes = {name: code for code, name in enumerate(self.names) if name}

    def place(self, name: str, limit: int) -> int:
        if name not in self._codes and len(self._codes) <= limit:
            if len(self._codes) == len(self.names):
                self.names.append("")
                self.last_held_s.append(0)
            self._codes[name] = self.names.index("")
            self.names[self._codes[name]] = name
        return self._codes.get(name, OVERFLOW)

    def encode(
        self, segment: Segment, held_s: int, limit: int, idle: Callable[[], Iterable[int]]
    ) -> NDArray[np.uint16]:
        """Code each row. New values take free places, the most frequent first."""
        frequency = np.bincount(segment.codes, minlength=len(segment.values))
        present = np.flatnonzero(frequency)
        present = present[np.argsort(-frequency[present], kind="stable")].tolist()
        names = [segment.values[i] or " " for i in present]
        if len(self._codes) + sum(name not in self._codes for name in names) > limit + 1:
            for code in idle():
                if code != OVERFLOW and self.names[code] and self.names[code] not in names:
                    del self._codes[self.names[code]]
                    self.names[code] = ""
        codes = np.zeros(len(segment.values), np.uint16)
        codes[present] = placed = [self.place(name, limit) for name in names]
        for code in set(placed):
            self.last_held_s[code] = max(self.last_held_s[code], held_s)
        return codes.take(segment.codes)
