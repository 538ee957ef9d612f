"""A daemon on scripted events and a fake clock."""

from prmonitor.clock import Clock
from prmonitor.model.batch import Batch, SourceStatus
from tests.support.daemon import SteppedDaemon
from tests.support.monitors import T0, as_labels, as_predictions, between


def settings(**changes):
    monitor = {
        "predictions": {"topic": "p"},
        "labels": {"topic": "l", "wait": "2m", "missing": "unknown"},
        "thresholds": [0.5],
        "segments": ["region"],
    }
    return {"monitors": {"m": monitor | changes}}


class Script:
    """Topics that hold these events, sorted by time, as far as `now_ms` has come."""

    def __init__(self, predictions, labels, now_ms=T0):
        self.predictions, self.labels, self.now_ms = predictions, labels, now_ms
        self.read_step_ms, self.connections = float("inf"), 0

    def daemon(self, folder, settings):
        clock = Clock(lambda: self.now_ms, lambda: self.now_ms)
        return SteppedDaemon(folder, settings, clock, lambda *a: _Source(self, *a))

    def play(self, daemon, until_ms, step_ms=10_000):
        while self.now_ms < until_ms:
            self.now_ms = min(self.now_ms + step_ms, until_ms)
            daemon.step(0)
        return daemon.metrics()


class _Source:
    def __init__(self, script, config, positions, watermarks_ms, clock):
        self._script, self._config = script, config
        self._read_to = {name: positions[name] or ms for name, ms in watermarks_ms.items()}
        self._caught_up = set()
        script.connections += 1

    def poll(self, timeout_s):
        script, batches = self._script, {}
        for name, start in self._read_to.items():
            self._read_to[name] = end = min(script.now_ms, start + script.read_step_ms)
            fields = len(self._config.monitors[name].segments)
            predictions = as_predictions(between(script.predictions, start, end), fields)
            labels = as_labels(between(script.labels, start, end))
            batches[name] = Batch([predictions], [labels], watermark_ms=end)
            if end == script.now_ms:
                self._caught_up.add(name)
        return batches

    def positions(self):
        return dict(self._read_to)

    def checkpointed(self):
        pass

    def status(self):
        return SourceStatus(caught_up=frozenset(self._caught_up))

    def close(self):
        pass
