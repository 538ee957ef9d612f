"""The simulated events. Each second's are a function of that second alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np

PREDICTIONS_PER_SECOND = 400
CYCLE_S, DRIFT_FROM_S, DRIFT_UNTIL_S = 120, 10, 35
_LONGEST_DELAY_S = 4
_COUNTRIES = {"US": 0.4, "DE": 0.2, "GB": 0.15, "BR": 0.15, "JP": 0.1}

Event = dict[str, Any]


class SimulatedTraffic:
    """History before `start_ms` is healthy. From then on, scores sag for part of each cycle."""

    def __init__(self, start_ms: int, history_ms: int) -> None:
        self._start_s, self._history_ms = start_ms // 1000, history_ms
        self._next_s = (start_ms - history_ms) // 1000
        self._waiting: dict[str, list[Event]] = {"predictions": [], "labels": []}

    @property
    def next_ms(self) -> int:
        """The first second that has not been generated."""
        return 1000 * self._next_s

    def is_drifting(self, time_ms: int) -> bool:
        age_s = time_ms // 1000 - self._start_s
        return age_s >= 0 and DRIFT_FROM_S <= age_s % CYCLE_S < DRIFT_UNTIL_S

    def until(self, now_ms: int) -> Iterator[tuple[str, list[Event]]]:
        """Each stream's events since the last call, in order of time."""
        # After the machine has slept, nobody needs more than the history.
        self._next_s = max(self._next_s, (now_ms - self._history_ms) // 1000)
        while self._next_s <= now_ms // 1000:
            self._generate(self._next_s)
            self._next_s += 1
        for stream, events in self._waiting.items():
            self._waiting[stream] = [event for event in events if event["timestamp"] >= now_ms]
            due = (event for event in events if event["timestamp"] < now_ms)
            yield stream, sorted(due, key=lambda event: event["timestamp"])

    def _generate(self, second: int) -> None:
        rng, size = np.random.default_rng(second), PREDICTIONS_PER_SECOND
        time = 1000 * second + rng.integers(1000, size=size)
        country = rng.choice(list(_COUNTRIES), size, p=list(_COUNTRIES.values()))
        fraud = rng.random(size) < 0.2
        # The drift lowers every score: the model still ranks well, but its threshold is off.
        shift = self.is_drifting(1000 * second) * np.where(country == "BR", 1.6, 1.2)
        logit = np.where(fraud, 1.5, -2.0) + 1.25 * rng.standard_normal(size) - shift
        score = np.round(1 / (1 + np.exp(-logit)), 6)
        labelled = time + rng.integers(200, 1000 * _LONGEST_DELAY_S, size=size)
        copies = rng.choice([0, 1, 2], size, p=[0.05, 0.93, 0.02])
        columns = (column.tolist() for column in (time, score, country, fraud, labelled, copies))
        for i, (at, p, place, truth, later, times) in enumerate(zip(*columns, strict=True)):
            key = f"{second}-{i}"
            self._waiting["predictions"].append(
                {"id": key, "timestamp": at, "score": p, "country": place}
            )
            self._waiting["labels"] += [{"id": key, "timestamp": later, "label": truth}] * times
