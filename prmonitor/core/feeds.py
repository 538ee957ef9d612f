"""The rhythm of a feed: how long a silence its own history makes plausible. Times in seconds."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field, fields
from typing import Any

import numpy as np

from prmonitor.core.events import Ints

DAY_S = 86_400
MEMORY_S = 8 * DAY_S
"""Long enough to remember a weekly batch."""
SHORTEST_STOP_S = 10
_ENOUGH_GAPS = 20
_SLOW_GAP_S = 600
"""A feed with gaps this long shows its rhythm in a few of them."""


def distinct(seconds: Ints) -> tuple[Ints, Ints]:
    """Like `np.unique` with counts, but without sorting when the values lie close together."""
    low = int(seconds.min())
    if seconds.max() - low > 4 * len(seconds) + 64:
        return np.unique(seconds, return_counts=True)
    counts = np.bincount(seconds - low)
    present = np.flatnonzero(counts)
    return present + low, counts[present]


@dataclass
class Feed:
    first_s: int | None = None
    last_s: int | None = None
    events: int = 0
    """Up to `last_s`."""
    gaps_seen: int = 0
    ordinary: list[list[int]] = field(default_factory=list)
    """The day and length of each recent day's longest gap."""
    stops: list[list[int]] = field(default_factory=list)
    """The same for each recent gap that was taken for an outage."""
    upcoming: InitVar[Sequence[list[int]]] = ()
    """Second and number of events, for those that were read ahead of the clock."""

    def __post_init__(self, upcoming: Sequence[list[int]]) -> None:
        self._read = [np.array(upcoming, np.int64).reshape(-1, 2)]

    def note(self, seconds: Ints) -> None:
        self.note_counts(*distinct(seconds))

    def note_counts(self, seconds: Ints, counts: Ints) -> None:
        self._read.append(np.stack([seconds, counts], axis=1))

    def to_json(self) -> dict[str, Any]:
        read = np.concatenate(self._read)
        seconds, places = np.unique(read[:, 0], return_inverse=True)
        self._read = [np.stack([seconds, np.bincount(places, read[:, 1]).astype(np.int64)], axis=1)]
        saved = {own.name: getattr(self, own.name) for own in fields(self)}
        return saved | {"upcoming": self._read[0].tolist()}

    def take(self, now_s: int) -> tuple[Ints, Ints]:
        """The seconds with events up to now, in order, and the number of events up to each."""
        read = self._read[0] if len(self._read) == 1 else np.concatenate(self._read)
        due = read[:, 0] <= now_s
        past, self._read = read[due], [read[~due]]
        past = past[np.argsort(past[:, 0], kind="stable")]
        return past[:, 0], self.events + np.cumsum(past[:, 1])

    @property
    def usual_gap_s(self) -> int:
        # One outage teaches nothing; a second of the same length is the feed's habit.
        repeated = sorted(length for _, length in self.stops)[-2:-1]
        return max([1, *repeated, *(length for _, length in self.ordinary)])

    @property
    def has_rhythm(self) -> bool:
        return self.gaps_seen >= (_ENOUGH_GAPS if self.usual_gap_s < _SLOW_GAP_S else 2)

    def is_late(self, now_s: int) -> bool:
        """A little later than ever."""
        return self.last_s is not None and now_s - self.last_s > 1.25 * self.usual_gap_s + 1

    def limit_s(self, patience_s: int) -> float:
        """The silence after which the feed has stopped.

        Until it has run for `patience_s` it may be inside its first batch, and gets that long.
        """
        usual = self.usual_gap_s
        if self.first_s is None or self.last_s is None or not self.has_rhythm:
            return np.inf
        limit = max(min(3 * usual, usual + DAY_S // 2), SHORTEST_STOP_S)
        patience_s = min(patience_s, DAY_S + 3600)
        return limit if self.last_s - self.first_s >= patience_s else max(limit, patience_s)

    def learn(self, end_s: int, length_s: int, was_stop: bool) -> None:
        day = end_s // DAY_S
        for history in (self.ordinary, self.stops):
            history[:] = [gap for gap in history if day - gap[0] <= MEMORY_S // DAY_S]
        if was_stop:
            self.stops = sorted([*self.stops, [day, length_s]], key=lambda gap: gap[1])[-8:]
        elif self.ordinary and self.ordinary[-1][0] == day:
            self.ordinary[-1][1] = max(self.ordinary[-1][1], length_s)
        else:
            self.ordinary.append([day, length_s])

    def pass_over(self, seconds: Ints, totals: Ints) -> int:
        """Take in arrivals up to the first that ends a gap worth learning; return its index."""
        if self.last_s is None:
            return 0
        gaps = np.diff(seconds, prepend=self.last_s)
        day, longest = self.ordinary[-1] if self.ordinary else (0, 0)
        notable = np.flatnonzero((gaps > longest) | (seconds >= (day + 1) * DAY_S))
        size = int(notable[0]) if len(notable) else len(seconds)
        if size:
            self.gaps_seen += int(np.count_nonzero(gaps[:size]))
            self.last_s, self.events = int(seconds[size - 1]), int(totals[size - 1])
        return size

    def arrive(self, second: int, total: int, was_stop: bool) -> None:
        if self.last_s is None:
            self.first_s = second
        elif second > self.last_s:
            self.gaps_seen += 1
            self.learn(second, second - self.last_s, was_stop)
        self.last_s, self.events = second, total
