"""The alerts that the daemon would have raised over a history, evaluated once a bucket."""

from dataclasses import replace
from functools import partial
from itertools import chain

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import checks_of
from prmonitor.alerting.parts import MonitorEvaluator
from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.verdict import Alert, Verdict, ended
from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.values import Duration
from prmonitor.ingest.files.reading import Progress
from prmonitor.model.batch import Batch
from prmonitor.model.events import Labels, Predictions
from prmonitor.model.spec import BUCKETS_PER_WINDOW, MonitorSpec
from prmonitor.replay.history import History
from prmonitor.replay.steps import steps


def backtest(
    config: MonitorConfig,
    history: History,
    reference: Counts | None,
    progress: Progress,
    buckets_per_step: int = 1,
) -> Verdict:
    """Each alert of the verdict is one episode. The advice is that of the last instant."""
    config = for_alerts(config)
    monitor, step_ms = history.new_monitor(alerts_spec(config)), bucket_ms(config)
    new_evaluator = partial(
        MonitorEvaluator,
        config,
        evaluation_ms=step_ms,
        reference=reference,
        rejections=lambda: history.examples,
    )
    evaluator, verdict, episodes = new_evaluator(), Verdict(), list[Alert]()

    def due_ms() -> float:
        return min(monitor.join.due_ms, evaluator.due_ms(counts, counters))

    for step in chain([Batch()], steps(history, step_ms * buckets_per_step, due_ms)):
        monitor.apply(step)
        counts, counters, before = monitor.counts, monitor.counters(), verdict
        now_ms = counts.watermark_ms
        verdict = evaluator.evaluate(counts, counters, now_ms=now_ms, advise=False)
        if verdict is not before:
            episodes += ended([a for a in before.alerts if a.firing], verdict.alerts, now_ms)
        progress("Backtesting", history.share_before(now_ms))
    refreshed = evaluator.evaluate(counts, counters, now_ms=now_ms).alerts
    latest = {(alert.identity, alert.fired_at_ms): alert for alert in refreshed if alert.firing}
    episodes += [latest.get((a.identity, a.fired_at_ms), a) for a in verdict.alerts if a.firing]
    # A new evaluator takes stock at once of the days that the other would at its next turn.
    last = new_evaluator(state=evaluator.state()).evaluate(counts, counters, now_ms=now_ms)
    episodes.sort(key=lambda alert: (alert.fired_at_ms, alert.identity))
    news = tuple(alert for alert in episodes if not _is_end_of_input(alert, history))
    return Verdict(news, last.advice, warnings=last.warnings)


def for_alerts(config: MonitorConfig) -> MonitorConfig:
    """Without the windows, estimates, history and examples that only people read."""
    windows = tuple(dict.fromkeys(bound.window for bound in config.bounds))
    unread = {"estimate": False, "history": Duration.parse("0s"), "examples": 0}
    return config.model_copy(update={"windows": windows} | unread)


def alerts_spec(config: MonitorConfig) -> MonitorSpec:
    """Learning the maturity at thresholds that no rule reads could take most of the time."""
    checks = list(checks_of(config.of_scores()))
    if any(check.reads_curve for check in checks):
        return monitor_spec(config)
    return replace(monitor_spec(config), projected=tuple(c.bound.threshold for c in checks))


def bucket_ms(config: MonitorConfig) -> int:
    return max(min(window.ms for window in config.windows) // BUCKETS_PER_WINDOW, 1)


def _is_end_of_input(alert: Alert, history: History) -> bool:
    ends = history.ordering.last_ms
    moot_after = {
        "PredictionsStopped": ends.get(Predictions, 0),
        "LabelsUnmatched": ends.get(Predictions, 0),
        "LabelsMissing": min(ends.values(), default=0),
        "LabelsStopped": ends.get(Labels, history.last_ms + 1),
    }
    return alert.name in moot_after and (alert.fired_at_ms or 0) > moot_after[alert.name]
