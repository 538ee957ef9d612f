"""Cutting a history into the steps after which the alert rules are evaluated."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prmonitor.replay.ordering import NOTHING, Batch

# Once nothing is left to settle or to slide out of a window, a silence is crossed in steps of
# this share of its length so far.
_IDLE_DIVISOR = 8


@dataclass(frozen=True)
class Step:
    events: list[Batch]
    clock_ms: int

    def __len__(self) -> int:
        return sum(len(part) for batch in self.events for part in batch.parts)


class Stepper:
    """Steps end on multiples of their length, and the last one just after the last event."""

    def __init__(self, start_ms: int, end_ms: int, step_ms: int, restless_ms: int) -> None:
        """`restless_ms` is how long after an event the counts may still change because of it."""
        self._clock_ms = self._last_event_ms = start_ms
        self._end_ms, self._step_ms, self._restless_ms = end_ms, step_ms, restless_ms

    def cut(self, batches: Iterable[Batch]) -> Iterator[Step]:
        source = iter(batches)
        ahead = next(source, NOTHING)
        while self._clock_ms < self._end_ms:
            self._clock_ms = self._next_stop(ahead.first_ms if ahead else self._end_ms)
            events = []
            while ahead and ahead.first_ms < self._clock_ms:
                due, ahead = ahead.split(self._clock_ms)
                events.append(due)
                self._last_event_ms = due.last_ms
                ahead = ahead or next(source, NOTHING)
            yield Step(events, self._clock_ms)

    def _next_stop(self, next_event_ms: int) -> int:
        idle_ms = max(self._clock_ms - self._last_event_ms - self._restless_ms, 0)
        leap_ms = min(self._clock_ms + idle_ms // _IDLE_DIVISOR, next_event_ms - self._step_ms)
        stop_ms = (max(self._clock_ms, leap_ms) // self._step_ms + 1) * self._step_ms
        return min(stop_ms, self._end_ms)
