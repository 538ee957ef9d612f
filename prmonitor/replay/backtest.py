"""The alerts that the daemon would have raised over a history.

The rules are evaluated once a bucket. Most buckets change nothing, so over a long history a scout,
a second monitor with its own judge, runs a stride ahead. The evidence rule looks at spans that end
in any kept bucket, so the scout sees what happened within the stride, only too late. Such a
stride is then played again, bucket by bucket.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.alerting.judge import Judge
from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.tallies import CATCH_UP_BUCKETS
from prmonitor.alerting.verdict import Alert, Verdict
from prmonitor.config.schema import MonitorConfig
from prmonitor.core.counts import Counts
from prmonitor.core.events import Ints, Labels, Predictions
from prmonitor.core.monitor import Monitor
from prmonitor.core.snapshot import STREAMS, FeedState, Ledger, Stream
from prmonitor.core.spec import BUCKETS_PER_WINDOW
from prmonitor.ingest.files.reading import Progress
from prmonitor.replay.history import History
from prmonitor.replay.ordering import BATCH_ROWS, Batch
from prmonitor.replay.steps import Step, Stepper

SCOUT_BEYOND_BUCKETS = 2000
CURVE_STRIDE_BUCKETS = 15
"""For rules on the curve of one whole window, which remember nothing that has left it."""
_SKIPPED_STEPS = 32
_FEW_LABELS = 12
"""A silence in which no more than this many labels were to be expected is no outage."""
_NO_TIMES = np.zeros(0, np.int64)
_HOUR_MS = 3_600_000

Series = tuple[str, str, str, str]


def backtest(
    config: MonitorConfig, history: History, reference: Counts | None, progress: Progress
) -> Verdict:
    """Each alert of the verdict is one episode. The advice is that of the last instant."""
    run = _Backtest(_for_alerts(config), history, reference)
    stride = _stride(config)
    if history.last_ms - history.first_ms <= SCOUT_BEYOND_BUCKETS * run.bucket_ms:
        stride = 1
    play = run.play if stride == 1 else _Scout(run).play
    for step in run.stepper(history.first_ms, history.last_ms + 1, stride).cut(history.batches()):
        play(step)
        progress("Backtesting", history.share_before(step.clock_ms))
    return run.finish()


class _Backtest:
    def __init__(self, config: MonitorConfig, history: History, reference: Counts | None) -> None:
        self._config, self._history, self._reference = config, history, reference
        self.bucket_ms = max(min(w.ms for w in config.windows) // BUCKETS_PER_WINDOW, 1)
        self.monitor = self.new_monitor()
        self.judge = self.new_judge(None)
        self._episodes: dict[tuple[Series, int], Alert] = {}
        self._skipped: list[Step] = []
        self.recorded = Verdict()
        self.play(Step([], history.first_ms))

    def new_monitor(self) -> Monitor:
        return self._history.new_monitor(monitor_spec(self._config))

    def new_judge(self, state: Any) -> Judge:
        return Judge(
            self._config, evaluation_ms=self.bucket_ms, state=state, reference=self._reference
        )

    def stepper(self, start_ms: int, end_ms: int, buckets: int) -> Stepper:
        config = self._config
        lasting_ms = max(bound.window.ms + bound.for_.ms for bound in config.bounds)
        restless_ms = config.labels.wait.ms + lasting_ms + 2 * self.bucket_ms
        return Stepper(start_ms, end_ms, buckets * self.bucket_ms, restless_ms)

    def play(self, step: Step) -> None:
        self._catch_up()
        _apply(step, self.monitor)
        self._record(_evaluate(self.judge, self.monitor))

    def skip(self, step: Step, judge: Judge, verdict: Verdict) -> None:
        """Take the scout's word for a step. Its events are counted later, with many others."""
        self.judge = judge
        self._record(verdict)
        self._skipped.append(step)
        if len(self._skipped) >= _SKIPPED_STEPS or sum(map(len, self._skipped)) >= BATCH_ROWS:
            self._catch_up()

    def _catch_up(self) -> None:
        if self._skipped:
            events = Batch.join([batch for step in self._skipped for batch in step.events])
            _apply(Step([events], self._skipped[-1].clock_ms), self.monitor)
            self._skipped = []

    def _record(self, verdict: Verdict) -> None:
        if verdict is not self.recorded:
            self.recorded = verdict
            for alert in verdict.alerts:
                if alert.fired_at_ms is not None:
                    self._episodes[_series(alert), alert.fired_at_ms] = alert

    def finish(self) -> Verdict:
        self._catch_up()
        last = _evaluate(self.new_judge(self.judge.state()), self.monitor, advise=True)
        ends = self._history.ordering.last_ms
        # That a file ends is no news.
        moot_after = {
            "PredictionsStopped": ends.get(Predictions, 0),
            "LabelsUnmatched": ends.get(Predictions, 0),
            "LabelsStopped": ends.get(Labels, self._history.last_ms + 1),
        }
        episodes = (
            alert
            for (_, fired_ms), alert in sorted(self._episodes.items(), key=lambda e: e[0][::-1])
            if fired_ms <= moot_after.get(alert.name, fired_ms)
        )
        return Verdict(tuple(episodes), last.advice)


class _Scout:
    def __init__(self, run: _Backtest) -> None:
        self._run = run
        self._monitor = run.new_monitor()
        self._unanswered = 0
        """Predictions since the latest label."""
        self._follow()

    def play(self, stride: Step) -> None:
        run, before, state = self._run, self._monitor.ledger(), self._judge.state()
        _apply(stride, self._monitor)
        verdict = _evaluate(self._judge, self._monitor)
        if not self._feeds_falter(stride, before) and _firing(verdict.alerts) == self._firing:
            run.skip(stride, self._judge, verdict)
            return
        run.judge = run.new_judge(state)
        for step in run.stepper(before.clock_ms, stride.clock_ms, 1).cut(stride.events):
            run.play(step)
        self._follow()

    def _feeds_falter(self, stride: Step, before: Ledger) -> bool:
        """Does a feed begin here, or end a silence so long that it may have raised an alert?"""
        predicted, labelled = (_arrivals(stride, stream) for stream in STREAMS)
        before_each = predicted.searchsorted(labelled)
        between = np.diff(before_each, prepend=-self._unanswered, append=len(predicted))
        self._unanswered = int(between[-1])
        feed = before.feeds["labels"]
        if feed.last_ms is None and len(labelled):
            return True
        # With a wide margin on the core's own test, which these figures only approach.
        share = before.matched_labels / max(before.events["predictions", "accepted", ""], 1)
        missed = between[:-1] * share > _FEW_LABELS
        stopped = _long_gaps(predicted, before.feeds["predictions"])
        return bool(stopped.any() or (missed & _long_gaps(labelled, feed)).any())

    def _follow(self) -> None:
        """Take over the state of the judge that has seen every bucket."""
        self._judge = self._run.new_judge(self._run.judge.state())
        self._firing = _firing(self._run.recorded.alerts)


def _for_alerts(config: MonitorConfig) -> MonitorConfig:
    """Without the windows and estimates that only dashboards read."""
    windows = tuple(dict.fromkeys(bound.window for bound in config.bounds))
    return config.model_copy(update={"windows": windows, "estimate": False})


def _stride(config: MonitorConfig) -> int:
    if any(bound.rule == "plain" for bound in config.bounds):
        return 1
    reads_curves = any(bound.estimated or bound.average_precision for bound in config.bounds)
    return CURVE_STRIDE_BUCKETS if reads_curves else CATCH_UP_BUCKETS


def _apply(step: Step, monitor: Monitor) -> None:
    for batch in step.events:
        batch.feed(monitor)
    monitor.advance(step.clock_ms)


def _evaluate(judge: Judge, monitor: Monitor, *, advise: bool = False) -> Verdict:
    return judge.evaluate(monitor.counts, monitor.ledger(), now_ms=monitor.clock_ms, advise=advise)


def _series(alert: Alert) -> Series:
    return alert.name, alert.bound, alert.target, alert.segment_value


def _firing(alerts: Iterable[Alert]) -> set[tuple[Series, int | None]]:
    return {(_series(alert), alert.fired_at_ms) for alert in alerts if alert.firing}


def _arrivals(stride: Step, stream: Stream) -> Ints:
    parts = (getattr(batch, stream) for batch in stride.events)
    return np.concatenate([_NO_TIMES, *(part.arrival for part in parts if part is not None)])


def _long_gaps(times: Ints, feed: FeedState) -> NDArray[np.bool_]:
    """For each arrival: is it the feed's first, or did a silence far above the usual end in it?"""
    gaps = np.diff(times, prepend=feed.last_ms or 0)
    return gaps > feed.usual_gap_ms + min(feed.usual_gap_ms, 6 * _HOUR_MS)
