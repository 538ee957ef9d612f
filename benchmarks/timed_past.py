"""`prmonitor`, with a stopwatch on history and examples that is read into its log.

Their cost is smaller than the noise between two whole runs, unless the machine is idle.
"""

import logging
import time
from collections.abc import Callable
from typing import Any

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.history.recorder import Recorder
from prmonitor.aggregate.history.sampler import Sampler
from prmonitor.cli.main import main

_ENTRIES = {
    Counts: ("end_batch", "bring_past_up_to_date"),
    Recorder: ("add", "flush"),
    Sampler: ("add", "flush"),
}


class Stopwatch:
    """Of thread CPU time. Callers hold the daemon's lock, and a call within another counts once."""

    def __init__(self) -> None:
        self.spent_s, self._is_running = 0.0, False

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            if self._is_running:
                return function(*arguments)
            self._is_running, began = True, time.thread_time()
            try:
                return function(*arguments)
            finally:
                self.spent_s += time.thread_time() - began
                self._is_running = False

        return call

    def stamp(self, record: logging.LogRecord) -> bool:
        record.msg += f" [past: {self.spent_s:.6f}]"
        return True


if __name__ == "__main__":
    stopwatch = Stopwatch()
    for owner, names in _ENTRIES.items():
        for name in names:
            setattr(owner, name, stopwatch.timed(getattr(owner, name)))
    logging.getLogger("prmonitor.daemon.loop").addFilter(stopwatch.stamp)
    main()
