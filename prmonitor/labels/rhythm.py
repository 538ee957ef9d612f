"""The rhythm of a feed: how long a lull its own history makes plausible. Times in seconds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from prmonitor.kernels.jit import kernel
from prmonitor.model.events import Ints

DAY_S = 86_400
_WEEK_S = 7 * DAY_S
_MEMORY_DAYS = 8
"""Long enough to remember a weekly batch."""
_CALENDAR_S = 3 * _WEEK_S + DAY_S
"""A weekend is remembered across two holidays that moved it."""
SLOW_GAP_S = 600
_REMEMBERED_STOPS, _REMEMBERED_LULLS = 8, 24
_ANY_LENGTH = np.zeros(0, np.int64)


def stop_after_s(usual_gap_s: int) -> int:
    """Far longer than ever."""
    return min(3 * usual_gap_s, usual_gap_s + DAY_S // 2)


def doubt_after_s(usual_gap_s: int) -> float:
    """Longer than ever. A holiday must hold back early alerts before anyone is told of it."""
    return usual_gap_s + min(usual_gap_s / 4, 3600) + 1


def allowance_s(age_s: int, patience_s: int) -> int:
    """Until it has run this long, a feed may be in its first batch, and may pause as long."""
    patience_s = min(patience_s, DAY_S + 3600)
    return patience_s if age_s < patience_s else 0


@dataclass
class Lulls:
    """Those that a feed has come out of. Nights and weekends excuse only their own hours."""

    ordinary: list[list[int]] = field(default_factory=list)
    """The day and length of each recent day's longest that the calendar does not explain."""
    stops: list[list[int]] = field(default_factory=list)
    """The same for the longest recent ones that were taken for outages."""
    dated: list[list[int]] = field(default_factory=list)
    """The length and start of the longest, longest first."""

    def precedent(self, start_s: int) -> list[int]:
        """The longest of those at this time of the day, or if over a day long, of the week."""
        for lull in self.dated:
            length_s, since_s = lull
            period_s = DAY_S if length_s < DAY_S * 5 // 4 else _WEEK_S
            margin_s = min(length_s // 8, DAY_S // 6)
            later_s = start_s - since_s + margin_s
            if later_s >= period_s and later_s % period_s <= length_s + margin_s:
                return lull
        return [0, 0]

    def usual_s(self, start_s: int) -> int:
        """For a lull that starts then."""
        # One outage teaches nothing; a second of the same length is the feed's habit.
        lulls = *self.stops[-2:-1], *self.ordinary
        return max([1, self.precedent(start_s)[0], *(length for _, length in lulls)])

    def date(self, start_s: int, end_s: int) -> None:
        """Enter a lull in the calendar, whatever its cause."""
        dated = [lull for lull in self.dated if start_s - lull[1] <= _CALENDAR_S]
        dated += [[end_s - start_s, start_s]] * (end_s - start_s >= SLOW_GAP_S)
        self.dated = sorted(dated, reverse=True)[:_REMEMBERED_LULLS]

    def learn(self, start_s: int, end_s: int, length_s: int, is_outage: bool) -> int | None:
        """If it repeats an earlier one by the calendar, return the middle of that.

        `length_s` leaves out what a lull in the predictions explains.
        """
        day, (before_s, since_s) = end_s // DAY_S, self.precedent(start_s)
        for history in (self.ordinary, self.stops):
            history[:] = [lull for lull in history if day - lull[0] <= _MEMORY_DAYS]
        self.date(start_s, end_s)
        if length_s <= stop_after_s(before_s):
            return since_s + before_s // 2 if before_s <= stop_after_s(end_s - start_s) else None
        if is_outage:
            stops = sorted([*self.stops, [day, length_s]], key=lambda lull: lull[1])
            self.stops = stops[-_REMEMBERED_STOPS:]
        elif self.ordinary and self.ordinary[-1][0] == day:
            self.ordinary[-1][1] = max(self.ordinary[-1][1], length_s)
        else:
            self.ordinary.append([day, length_s])
        return None

    def unlearn(self, length_s: int) -> None:
        """The stop of this length was an outage beyond doubt, and is no habit however often."""
        self.stops = [lull for lull in self.stops if lull[1] != length_s]


@kernel
def _next_gap(
    rows: Ints, shortest: Ints, start: int, last_s: int, day: int, longest_s: int
) -> tuple[int, int, int]:
    """Pass row `start`, and stop at one that ends a gap to learn from, which is its day's longest.

    Return that row, and the numbers of events and of gaps that were passed.
    """
    events = gaps = 0
    for i in range(max(start, 0), len(rows)):
        length_s = rows[i, 1] - last_s if last_s else 0
        is_longest = length_s > longest_s or rows[i, 1] // DAY_S > day
        if i > start and is_longest and length_s >= (shortest[i] if len(shortest) else 2):
            return i, events, gaps
        last_s, events, gaps = rows[i, 1], events + rows[i, 2], gaps + (length_s > 0)
    return len(rows), events, gaps


@dataclass
class Rhythm(Lulls):
    """Of the gaps between a feed's events."""

    first_s: int = 0
    last_s: int = 0
    events: int = 0
    """Up to `last_s`. Without any, the times mean nothing."""
    gaps_seen: int = 0

    def walk(self, rows: Ints, shortest: Ints = _ANY_LENGTH) -> Iterator[int]:
        """Pass rows of a summary. Stop before each that ends a gap to learn from.

        `shortest` says for each how long such a gap is at least.
        """
        if len(rows) and not self.events:
            self.first_s = rows.item(0, 1)
        row = -1
        while len(rows):
            day, longest_s = self.ordinary[-1] if self.ordinary else (0, 0)
            row, events, gaps = _next_gap(rows, shortest, row, self.last_s, day, longest_s)
            self.last_s = rows.item(row - 1, 1) if row else self.last_s
            self.events, self.gaps_seen = self.events + events, self.gaps_seen + gaps
            if row == len(rows):
                return
            yield row

    @property
    def usual_gap_s(self) -> int:
        return self.usual_s(self.last_s)

    @property
    def has_rhythm(self) -> bool:
        if self.gaps_seen >= 20 or (self.gaps_seen >= 5 and self.events >= 50):
            return True
        return self.gaps_seen >= 2 and self.usual_gap_s >= SLOW_GAP_S

    @property
    def late_after_s(self) -> float:
        """A little longer than ever."""
        return 1.25 * self.usual_gap_s + 1

    @property
    def broken_after_s(self) -> float:
        return stop_after_s(self.usual_gap_s) if self.has_rhythm else np.inf

    def allowance_s(self, patience_s: int) -> int:
        return allowance_s(self.last_s - self.first_s, patience_s)

    def learn_gap(self, end_s: int, length_s: int, patience_s: int) -> int | None:
        """Call while standing at its start."""
        is_first_pause = self.last_s - self.first_s < length_s <= self.allowance_s(patience_s)
        is_outage = length_s > self.broken_after_s and not is_first_pause
        return self.learn(self.last_s, end_s, length_s, is_outage)
