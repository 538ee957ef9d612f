"""The time. The wall clock is checked against the monotonic clock and the times of records.

A monitor that ran ahead of the true time would drop its windows, and one that ran behind would
reject events as future. So while the clocks disagree, watermarks go by the earliest reading and
events are admitted by the latest. docs/operations.md has the rules.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

STEP_MS = 5000
"""A smaller change of the wall clock is followed at once."""
SKEW_MS = 30_000
"""The clocks of two healthy hosts may differ by this much."""
_FAR_MS = 300_000
_FURTHEST_MS = 26 * 3_600_000
"""The most by which a host in the wrong time zone is slow."""
_STEP_LASTS_S = 30
"""A producer on this host has the same clock, and would vouch for a step that is soon undone."""
_DOWNTIME_SHARE, _LONGEST_DOUBT_S = 0.1, 60
"""After a start, quiet topics get this long to contradict the wall clock."""


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


def monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class _Witness(NamedTuple):
    """The newest record read from a topic."""

    offset_ms: int
    delay_ms: int
    """How old the topic's records usually are when they reach Kafka."""
    is_live: bool


class Clock:
    """Any thread may read it. One calls `resume`, `note_record` and `review`.

    Every reading of the time is kept as its offset from the monotonic clock.
    """

    def __init__(
        self,
        wall: Callable[[], int] = wall_ms,
        monotonic: Callable[[], int] = monotonic_ms,
        speed: float = 1,
    ) -> None:
        """Timers, and so all polling and retrying, run at `speed`."""
        self._wall, self._monotonic, self._speed = wall, monotonic, speed
        self._offset_ms = wall() - monotonic()
        """That of the time which we last believed."""
        self._is_known = True
        """False while that is only the time of the stored state, before an unknown downtime."""
        self._has_resumed = self._wall_is_confirmed = False
        self._doubted_at: float | None = None
        self._witnesses: dict[str, _Witness] = {}

    def timer_s(self) -> float:
        """For deadlines."""
        return time.monotonic() * self._speed

    def real_s(self, duration_s: float) -> float:
        """How long to block for this much to pass on the timer."""
        return max(duration_s, 0) / self._speed

    def now_ms(self) -> int:
        wall, own = self._readings()
        return own if self._is_known else max(wall, own)

    def earliest_ms(self) -> int:
        return min(self._readings())

    def latest_ms(self) -> int:
        latest = max(self._readings())
        if self._wall_is_confirmed or not self._witnesses:
            return latest
        recorded = self._monotonic() + self._newest_ms()
        return recorded if latest < recorded <= latest + _FURTHEST_MS else latest

    def disagreement_ms(self) -> int:
        """How far the wall clock is ahead of what speaks against it, or 0 if nothing does."""
        wall, own = self._readings()
        if wall < own or (wall > own and self._is_known):
            return wall - own
        behind_ms = self.latest_ms() - wall
        return -behind_ms if behind_ms > _FAR_MS else 0

    def is_in_the_future(self, time_ms: int) -> bool:
        """Do the clock and the records agree that this time is yet to come?"""
        now_ms = self.now_ms()
        return time_ms > now_ms + 2 * SKEW_MS and self._is_recorded(now_ms - self._monotonic())

    def resume(self, watermark_ms: int) -> None:
        """The stored state had reached this time. Only the first call is about a downtime."""
        if not self._has_resumed:
            self._offset_ms, self._is_known = watermark_ms - self._monotonic(), False
        self._has_resumed = True

    def note_record(self, topic: str, time_ms: int, delay_ms: int, is_live: bool) -> None:
        """`delay_ms` is how far behind the watermark the topic's new records began."""
        if self._doubted_at is not None and topic in self._witnesses:
            delay_ms = self._witnesses[topic].delay_ms
        witness = _Witness(time_ms - self._monotonic(), max(delay_ms, 0), is_live)
        self._witnesses = self._witnesses | {topic: witness}

    def review(self, is_caught_up: bool) -> None:
        """Believe the wall clock unless there is reason not to."""
        wall_offset_ms = self._wall() - self._monotonic()
        if self._doubted_at is None:
            self._doubted_at = self.timer_s()
        if self._believes(wall_offset_ms, self.timer_s() - self._doubted_at, is_caught_up):
            self._offset_ms, self._is_known, self._doubted_at = wall_offset_ms, True, None
        self._wall_is_confirmed |= is_caught_up and any(
            abs(witness.offset_ms - wall_offset_ms) <= SKEW_MS
            for witness in self._witnesses.values()
        )

    def _readings(self) -> tuple[int, int]:
        """The wall clock, and the time that we believed plus what has passed since."""
        wall, own = self._wall(), self._monotonic() + self._offset_ms
        return wall, wall if abs(wall - own) <= STEP_MS else own

    def _newest_ms(self) -> int:
        return max(witness.offset_ms for witness in self._witnesses.values())

    def _is_recorded(self, offset_ms: int) -> bool:
        """Is the newest record of about this time?"""
        return bool(self._witnesses) and -_FAR_MS <= self._newest_ms() - offset_ms <= SKEW_MS

    def _believes(self, wall_ms: int, doubted_s: float, is_caught_up: bool) -> bool:
        step_ms, witnesses = wall_ms - self._offset_ms, self._witnesses.values()
        if abs(step_ms) <= STEP_MS:
            return True
        if not self._is_known and step_ms > 0:
            return self._believes_downtime(wall_ms, doubted_s, is_caught_up)
        if not self._is_known:
            return step_ms > -2 * SKEW_MS or (is_caught_up and self._is_recorded(wall_ms))
        halfway_ms = wall_ms - step_ms // 2
        if doubted_s < _STEP_LASTS_S:
            return False
        if step_ms > 0:
            return any(witness.offset_ms + witness.delay_ms > halfway_ms for witness in witnesses)
        return self._is_recorded(wall_ms) and self._newest_ms() < halfway_ms

    def _believes_downtime(self, wall_ms: int, doubted_s: float, is_caught_up: bool) -> bool:
        """The records show how much time has passed at least, and live ones how much at most."""
        shown = [(w.offset_ms + w.delay_ms, w.is_live) for w in self._witnesses.values()]
        self._offset_ms = max([self._offset_ms, *(min(ms, wall_ms) for ms, _ in shown)])
        unexplained_ms = wall_ms - self._offset_ms
        if unexplained_ms <= STEP_MS:
            return True
        if not is_caught_up:
            self._doubted_at = self.timer_s()
            return False
        live_ms = [ms for ms, is_live in shown if is_live]
        if unexplained_ms > 2 * SKEW_MS and any(ms >= self._offset_ms - SKEW_MS for ms in live_ms):
            self._is_known = True
            return False
        return doubted_s >= min(_DOWNTIME_SHARE * unexplained_ms / 1000, _LONGEST_DOUBT_S)
