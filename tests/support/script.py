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

    def clock(self):
        return Clock(lambda: self.now_ms, lambda: self.now_ms)

    def open_source(self, *arguments):
        return _Source(self, *arguments)

    def daemon(self, folder, settings):
        return SteppedDaemon(folder, settings, self.clock(), self.open_source)

    def decode(self, config, predictions, labels):
        return Batch([as_predictions(predictions, len(config.segments))], [as_labels(labels)])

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
            events = (between(own, start, end) for own in (script.predictions, script.labels))
            batches[name] = script.decode(self._config.monitors[name], *events)
            batches[name].watermark_ms = end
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
