"""Recent rejections: kept for the page, and logged without flooding."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable

from prmonitor.core.reports import Refusal

log = logging.getLogger(__name__)

LOG_EVERY_MS = 60_000
"""For each monitor, stream and reason."""
_KEPT_PER_REASON = 3


class Refusals:
    def __init__(self, monitor: str) -> None:
        self._monitor = monitor
        self._recent: dict[tuple[str, str], deque[Refusal]] = defaultdict(
            lambda: deque(maxlen=_KEPT_PER_REASON)
        )
        self._logged_ms: dict[tuple[str, str], int] = {}

    def add(self, examples: Iterable[Refusal], now_ms: int) -> None:
        for example in examples:
            key = example.stream, example.reason
            self._recent[key].append(example)
            if key not in self._logged_ms or abs(now_ms - self._logged_ms[key]) >= LOG_EVERY_MS:
                self._logged_ms[key] = now_ms
                log.warning(
                    "Monitor %s, %s, %s at %s: %s",
                    self._monitor, example.stream, example.reason, example.where, example.detail,
                    extra={"fields": {"monitor": self._monitor} | vars(example)},
                )  # fmt: skip

    def recent(self) -> tuple[Refusal, ...]:
        return tuple(example for kept in self._recent.values() for example in kept)
