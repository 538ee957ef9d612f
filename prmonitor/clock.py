"""The time. The wall clock is checked against the monotonic clock and the times of records.

A monitor that ran ahead of the true time would drop its windows, and one that ran behind would
reject events as future. So while the clocks disagree, watermarks go by the earliest reading and
events are admitted by the latest. docs/operations.md has the rules.
"""

import time
from collections.abc import Callable, Iterable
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
    """It goes on while the machine sleeps, which Linux's CLOCK_MONOTONIC does not."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)) // 1_000_000


class _Witness(NamedTuple):
    """The newest record read from a topic."""

    offset_ms: int
    is_testimony: bool
    """It came while the clocks disagreed."""


class Clock:
    """Any thread may read it. One resumes it, tells it what was read, and reviews it.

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
        self._objections: tuple[float, float] | None = None
        """When a punctual topic first and last denied the downtime that the wall clock claims."""
        self._witnesses: dict[str, _Witness] = {}
        self._delays_ms: dict[str, int] = {}
        """By topic, the least age that a live record has had."""
        self.punctual: set[str] = set()
        """The topics whose latest record was on time. It is stored."""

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
        if self._wall_is_confirmed or (newest_ms := self._newest_ms()) is None:
            return latest
        recorded = self._monotonic() + newest_ms
        return recorded if latest < recorded <= latest + _FURTHEST_MS else latest

    def disagreement_ms(self) -> int:
        """How far the wall clock is ahead of what speaks against it, or 0 if nothing does."""
        wall, own = self._readings()
        if wall < own or (wall > own and self._is_known):
            return wall - own
        behind_ms = self.latest_ms() - wall
        return -behind_ms if behind_ms > _FAR_MS else 0

    def is_unsure(self) -> bool:
        """How long were we down? It takes at most a minute after the topics are read to tell."""
        return not self._is_known and not self.disagreement_ms()

    def is_in_the_future(self, time_ms: int) -> bool:
        """Do both clocks, and records read since `resume`, agree that this time is yet to come?"""
        now_ms = max(self._readings())
        return time_ms > now_ms + 2 * SKEW_MS and self._is_recorded(now_ms - self._monotonic())

    def resume(self, watermark_ms: int, punctual: Iterable[str]) -> None:
        """The stored state had reached this time. Only at a start is that about a downtime."""
        if not self._has_resumed:
            self._offset_ms, self._is_known = watermark_ms - self._monotonic(), False
            self.punctual.update(punctual)
        self._has_resumed, self._witnesses = True, {}

    def note_watermark(self, watermark_ms: int) -> None:
        """Of any replica. Only another's can be ahead of us, and so bear out a step forward."""
        wall, own = self._readings()
        if own < wall and max((own + wall) // 2, wall - SKEW_MS) < watermark_ms <= wall + SKEW_MS:
            self._offset_ms, self._is_known = wall - self._monotonic(), True

    def note_record(self, topic: str, time_ms: int, is_last: bool, is_live: bool) -> None:
        """`is_last` says that its partitions have no more."""
        wall, own = self._readings()
        age_ms = wall - time_ms
        if is_last and abs(age_ms) <= SKEW_MS:
            self._wall_is_confirmed = True
            self.punctual.add(topic)
        if is_live and wall == own:
            self._delays_ms[topic] = max(min(age_ms, self._delays_ms.get(topic, age_ms)), 0)
            if age_ms > SKEW_MS:
                self.punctual.discard(topic)
        is_objection = is_live and topic in self.punctual and age_ms > 2 * SKEW_MS
        if is_objection and not self._is_known and time_ms >= own - SKEW_MS:
            self._doubted_at = now_s = self.timer_s()
            self._objections = self._objections[0] if self._objections else now_s, now_s
        witness = _Witness(time_ms - self._monotonic(), wall != own)
        self._witnesses = self._witnesses | {topic: witness}

    def review(self, is_caught_up: bool) -> None:
        """Believe the wall clock unless there is reason not to."""
        wall_offset_ms, self._has_resumed = self._wall() - self._monotonic(), True
        if self._doubted_at is None:
            self._doubted_at = self.timer_s()
        if self._believes(wall_offset_ms, self.timer_s() - self._doubted_at, is_caught_up):
            self._offset_ms, self._is_known, self._doubted_at = wall_offset_ms, True, None

    def _readings(self) -> tuple[int, int]:
        """The wall clock, and the time that we believed plus what has passed since."""
        wall, own = self._wall(), self._monotonic() + self._offset_ms
        return wall, wall if abs(wall - own) <= STEP_MS else own

    def _newest_ms(self) -> int | None:
        return max((witness.offset_ms for witness in self._witnesses.values()), default=None)

    def _is_recorded(self, offset_ms: int, at_most_ms: int = SKEW_MS) -> bool:
        """Is the newest record of about this time?"""
        newest_ms = self._newest_ms()
        return newest_ms is not None and -_FAR_MS <= newest_ms - offset_ms <= at_most_ms

    def _believes(self, wall_ms: int, doubted_s: float, is_caught_up: bool) -> bool:
        if abs(step_ms := wall_ms - self._offset_ms) <= STEP_MS:
            return True
        if not self._is_known and step_ms > 0:
            return self._believes_downtime(wall_ms, doubted_s, is_caught_up)
        if not self._is_known:
            return step_ms > -2 * SKEW_MS or (is_caught_up and self._is_recorded(wall_ms))
        if doubted_s < _STEP_LASTS_S:
            return False
        heard = {t: own.offset_ms for t, own in self._witnesses.items() if own.is_testimony}
        if step_ms < 0:
            return bool(heard) and self._is_recorded(wall_ms, min(SKEW_MS, -step_ms // 2))
        # The promptest topics speak for all. What made the others late may pass at any moment.
        prompt_ms = min(self._delays_ms.values(), default=0) + SKEW_MS
        shown = ((self._delays_ms.get(topic, 0), ms) for topic, ms in heard.items())
        return any(d <= prompt_ms and ms + d > wall_ms - step_ms // 2 for d, ms in shown)

    def _believes_downtime(self, wall_ms: int, doubted_s: float, is_caught_up: bool) -> bool:
        """Records show how much time has passed at least, and punctual ones how much at most."""
        self._offset_ms = max(self._offset_ms, min(self._newest_ms() or self._offset_ms, wall_ms))
        if (unexplained_ms := wall_ms - self._offset_ms) <= STEP_MS:
            return True
        if not is_caught_up:
            self._doubted_at = self.timer_s()
            return False
        if self._objections and self._objections[1] - self._objections[0] >= _STEP_LASTS_S:
            self._is_known = unexplained_ms > 2 * SKEW_MS
            return not self._is_known
        return doubted_s >= min(_DOWNTIME_SHARE * unexplained_ms / 1000, _LONGEST_DOUBT_S)
