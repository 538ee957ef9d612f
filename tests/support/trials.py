"""Many months of counts through the real evaluator, without the cost of events.

Each trial is a segment value of one monitor, with a false-alert budget of its own.
"""

from dataclasses import replace

import numpy as np

from prmonitor.aggregate.confusion import BELOW, FLAGGED, STATES
from prmonitor.alerting.checks import checks_of
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.plan import baseline_histogram, monitor_spec, scanned_histograms
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.model.events import NEGATIVE, POSITIVE
from prmonitor.monitor import Monitor
from tests.support.monitors import page_of
from tests.support.scenes import MINUTE, START, World, make_config, make_events

MONTH = 30 * 24 * 60


class Trials:
    def __init__(self, count, limits, per_hour, seed=0, budget=None, weights=None, looks=1):
        """`weights(rng, side, size)` draws the weights of cases; `budget` is for all trials.

        `looks` is how often a minute they are evaluated. Lower it later to pass time quickly.
        """
        bound = limits | {"per": "trial", "false_alerts": budget or count}
        config = make_config(bound, wait="1m", max_segment_values=count)
        self.count, self.per_hour, self.weights = count, per_hour, weights
        self.rng, self.minute, self.looks = np.random.default_rng(seed), 0, looks
        self.fired = [[] for _ in range(count)]
        """For each trial, the minutes at which an alert fired."""
        self.firing = [False] * count
        monitor = Monitor(monitor_spec(config), JoinState(START - 1))
        self._counts = monitor.counts
        self._evaluator = Evaluator(config, evaluation_ms=MINUTE // looks)
        self._counters, self._verdict = _healthy_counters(), None
        for trial in range(1, count):
            self._counts.dictionaries["trial"].code(str(trial), count)
        self._codes = {name: i for i, name in enumerate(self._counts.dictionaries["trial"].names)}
        (check,) = checks_of(config)
        read = scanned_histograms(check) + [baseline_histogram(check)] * (check.kind == "max_drop")
        self._histograms = [self._counts.histograms[spec] for spec in read]

    def run(self, minutes, recall, false_alarms=0.0):
        """`false_alarms` are per positive."""
        shares = {(FLAGGED, POSITIVE): recall, (BELOW, POSITIVE): 1 - recall}
        shares[FLAGGED, NEGATIVE] = false_alarms
        for step in range(minutes * self.looks):
            look = step % self.looks
            self.minute += not look
            watermark_ms = (
                START + (self.minute - 1) * MINUTE + (look + 1) * MINUTE // self.looks - 1
            )
            self._counts.slide(watermark_ms)
            cells = self._draw(shares)
            for histogram in self._histograms:
                end_ms = min(watermark_ms, self._counts.end_ms(histogram.spec.view))
                histogram.merge(page_of(histogram.bucket(end_ms), 0, cells))
            verdict = self._evaluator.evaluate(
                self._counts,
                replace(self._counters, watermark_ms=watermark_ms),
                now_ms=watermark_ms,
                advise=False,
            )
            if verdict is not self._verdict:
                self._note(verdict)
        return self

    def _draw(self, shares):
        cells = np.zeros((1, self.count, 2, STATES, 4 if self.weights else 1))
        for (side, state), share in shares.items():
            cell, mean = cells[0, :, side, state], self.per_hour / 60 / self.looks * share
            if not self.weights:
                cell[:, 0] = self.rng.poisson(mean, self.count)
                continue
            typical = self.weights(self.rng, side, 0)[1]
            cell[:, 0] = cases = self.rng.poisson(mean / typical, self.count)
            drawn = self.weights(self.rng, side, cases.sum())[0]
            owner = np.repeat(np.arange(self.count), cases)
            cell[:, 1] = cell[:, 2] = np.bincount(owner, drawn, self.count)
            cell[:, 3] = np.bincount(owner, drawn**2, self.count)
        return cells

    def _note(self, verdict):
        self._verdict = verdict
        for alert in verdict.alerts:
            if alert.bound:
                trial = self._codes[alert.segment_value]
                if alert.firing and not self.firing[trial]:
                    self.fired[trial].append(self.minute)
                self.firing[trial] = alert.firing

    @property
    def alerts(self):
        return sum(map(len, self.fired))


def amounts(rng, side, size):
    """Weights and their mean."""
    return rng.lognormal(-0.5, 1, size), 1


def audit(rng, side, size):
    """One unflagged case in ten is labelled, and stands for ten."""
    weight = 10.0 if side == BELOW else 1.0
    return np.full(size, weight), weight


def _healthy_counters():
    config = make_config()
    monitor = Monitor(monitor_spec(config), JoinState(START))
    predictions, labels = make_events(
        config, World(), np.random.default_rng(0), START, START + MINUTE
    )
    monitor.apply(Batch([predictions]))
    monitor.apply(Batch(labels=[labels]))
    monitor.apply(Batch(watermark_ms=START + MINUTE))
    return monitor.counters()


def fault(count, per_hour, fallen, minutes, seed=0):
    """From 0.85 under `min: 0.80`: minutes to the first alert, and alerts, for each trial."""
    trials = Trials(count, {"recall": {"min": 0.8}}, per_hour, seed).run(960, 0.85)
    trials.run(minutes, fallen).run(960, 0.85)
    after = [[minute - 960 for minute in fired if minute > 960] for fired in trials.fired]
    return [fired[0] if fired else np.inf for fired in after], [len(fired) for fired in after]
