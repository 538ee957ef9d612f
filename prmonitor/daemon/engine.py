"""What the daemon needs from whatever does the counting: one process, or a cluster."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.verdict import Verdict
from prmonitor.config.schema import Config
from prmonitor.model.batch import Problem, Rejection, SourceStatus
from prmonitor.model.counters import Counters


class Judging(Protocol):
    """A `Evaluator`, or one that stands for those of all replicas."""

    def evaluate(
        self, counts: Counts, counters: Counters, *, now_ms: int, problems: Sequence[Problem]
    ) -> Verdict: ...

    def state(self) -> Any: ...


class Engine(Protocol):
    """One thread drives it. Others may use `counts` and `counters` while they hold `lock`."""

    lock: threading.RLock
    checkpointed_at_ms: int | None

    def step(self, timeout_s: float) -> Mapping[str, Sequence[Rejection]]:
        """Count what is new, waiting at most about this long. Return examples of rejections."""

    def counts(self, monitor: str) -> Counts: ...

    def counters(self, monitor: str) -> Counters: ...

    def has_counts(self, monitor: str) -> bool:
        """If not, `counts` and `counters` are only blanks."""

    def is_ready(self) -> bool:
        """Has the stored state been read?"""

    def status(self) -> SourceStatus: ...

    def problems(self) -> tuple[Problem, ...]:
        """Of the daemon as a whole."""

    def saved_alerts(self, monitor: str) -> Any:
        """What was last given to `checkpoint` for this monitor, or None."""

    def judge(self, monitor: str, make: Callable[[Any], Evaluator]) -> Judging:
        """`make` builds the monitor's judge from a saved state, or from None."""

    def is_checkpoint_due(self) -> bool: ...

    def checkpoint(self, alerts: Mapping[str, Any]) -> None:
        """Make everything durable, with each monitor's alert state. Failure shows in `problems`."""

    def reconfigure(self, config: Config) -> None:
        """Called just after a checkpoint. Raises Failure if it changes nothing."""

    def close(self) -> None: ...
