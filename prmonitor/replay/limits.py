"""The tightest limits at which a bound keeps to its budget of pages on a history."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.checks import BoundCheck, checks_of
from prmonitor.alerting.episode import Breach
from prmonitor.alerting.rules.evidence import EvidenceRule
from prmonitor.alerting.rules.spans import BUDGET_PERIOD_MS
from prmonitor.config.monitor import MonitorConfig
from prmonitor.ingest.files.reading import Progress
from prmonitor.model.counters import BlindSpot
from prmonitor.replay.backtest import alerts_spec, backtest, bucket_ms, for_alerts
from prmonitor.replay.history import History
from prmonitor.replay.steps import steps

_STEP = 0.01
_TRIED_AT_ONCE = 10
_BUCKETS_PER_LOOK = 20
"""While many limits are tried. The one that is chosen is then backtested bucket by bucket."""

Key = tuple[str, str]
"""A bound's name and a metric."""


@dataclass(frozen=True)
class Limit:
    value: float
    first_page: Breach | None = None
    """Of the configured limit, if that did not keep to the budget."""


def tightest_limits(
    config: MonitorConfig, history: History, progress: Progress
) -> tuple[dict[Key, Limit], int]:
    """For each `min` of the config, that or a lower one; and how often they page together.

    Where no limit keeps to the budget, the configured one stays.
    """
    config = for_alerts(config)
    checks: dict[Key, BoundCheck] = {(c.bound.name, c.metric): c for c in checks_of(config)}
    months = (history.last_ms - history.first_ms) / BUDGET_PERIOD_MS
    # The limits of one bound share a budget, which leaves room for months unlike these.
    allowed = {
        key: math.floor(months * check.bound.false_alerts / len(check.bound.limits))
        for key, check in checks.items()
    }
    options = {key: _ladder(check.setting) for key, check in checks.items()}
    quiet, first_pages = _search(config, history, checks, options, allowed, progress)
    while True:
        limits = {key: quiet[key][0] if quiet[key] else c.setting for key, c in checks.items()}
        fired = backtest(_with_limits(config, limits), history, None, progress).alerts
        pages = Counter((alert.bound, alert.name, alert.variant) for alert in fired if alert.bound)
        noisy = {
            key
            for (bound, name, _), count in pages.items()
            for key, check in checks.items()
            if (bound, name) == (key[0], check.name) and quiet[key] and count > allowed[key]
        }
        if not noisy:
            return {k: Limit(own, first_pages.get(k)) for k, own in limits.items()}, pages.total()
        for key in noisy:
            del quiet[key][0]


def _ladder(tightest: float) -> list[float]:
    steps = range(math.ceil(round(tightest / _STEP, 9)) - 1, 0, -1)
    return [tightest, *(round(step * _STEP, 9) for step in steps)]


def _search(
    config: MonitorConfig,
    history: History,
    checks: Mapping[Key, BoundCheck],
    options: Mapping[Key, Sequence[float]],
    allowed: Mapping[Key, int],
    progress: Progress,
) -> tuple[dict[Key, list[float]], dict[Key, Breach | None]]:
    """The options below the loosest that pages too often. A far tighter one may never resolve.

    And where the first option is too noisy, its first page.
    """
    first_pages: dict[Key, Breach | None] = {}
    unknown = {key: range(len(own)) for key, own in options.items()}
    while any(unknown.values()):
        tried = {
            key: own[:: math.ceil(len(own) / _TRIED_AT_ONCE) or 1] for key, own in unknown.items()
        }
        trials = {
            (key, i): (replace(checks[key], setting=options[key][i]), allowed[key])
            for key, own in tried.items()
            for i in own
        }
        noisy = _too_noisy(config, history, trials, progress)
        first_pages |= {key: page for (key, i), page in noisy.items() if i == 0}
        for key, own in tried.items():
            last = max((i for i in own if (key, i) in noisy), default=None)
            start = unknown[key].start if last is None else last + 1
            stop = start if last is None else min(last + own.step, unknown[key].stop)
            unknown[key] = range(start, stop)
    return {key: list(options[key][own.start :]) for key, own in unknown.items()}, first_pages


def _too_noisy(
    config: MonitorConfig,
    history: History,
    trials: Mapping[tuple[Key, int], tuple[BoundCheck, int]],
    progress: Progress,
) -> dict[tuple[Key, int], Breach | None]:
    """The checks that page more often than each may, or do not fit, with their first pages."""
    monitor, evaluation_ms = history.new_monitor(alerts_spec(config)), bucket_ms(config)
    left = {name: _Trial(*own, evaluation_ms) for name, own in trials.items()}
    every = dict(left)
    for step in steps(history, evaluation_ms * _BUCKETS_PER_LOOK, lambda: monitor.join.due_ms):
        if not left:
            break
        monitor.apply(step)
        counts, counters = monitor.counts, monitor.counters()
        if counters.matched_labels and not counters.feeds["labels"].stopped:
            variants = {p.variant: own for p, own in counts.parts.items() if p.kind == "scores"}
            counted = variants or {"": counts}, counters.feeds["labels"].blind_spots
            left = {name: own for name, own in left.items() if own.holds(*counted)}
        progress("Trying limits", history.share_before(counts.watermark_ms))
    return {name: own.first_page for name, own in every.items() if name not in left or own.misfits}


class _Trial:
    """One limit. Each variant has a rule and a budget of its own."""

    def __init__(self, check: BoundCheck, allowed: int, evaluation_ms: int) -> None:
        self.first_page: Breach | None = None
        self._allowed, self._pages = allowed, Counter[str]()
        self._rules = defaultdict[str, EvidenceRule](
            partial(EvidenceRule, check, evaluation_ms, None)
        )

    def holds(self, variants: Mapping[str, Counts], blind_spots: tuple[BlindSpot, ...]) -> bool:
        """Evaluate these, and return whether all are still within the budget."""
        for variant, counts in variants.items():
            rule = self._rules[variant]
            rule.blind_spots = blind_spots
            rule.follow(counts)
            episode = rule.episodes[""]
            if rule.evaluate(counts, counts.watermark_ms, catching_up=False) and episode.firing:
                self._pages[variant] += 1
                self.first_page = self.first_page or episode.breach
        return max(self._pages.values(), default=0) <= self._allowed

    @property
    def misfits(self) -> bool:
        """An alert that never resolves is a single page."""
        return any(rule.learned.days.mostly_broken() for rule in self._rules.values())


def _with_limits(config: MonitorConfig, limits: Mapping[Key, float]) -> MonitorConfig:
    bounds = tuple(
        bound.model_copy(
            update={
                metric: limit.model_copy(update={"min": limits[bound.name, metric]})
                for metric, limit in bound.limits.items()
            }
        )
        for bound in config.bounds
    )
    return config.model_copy(update={"bounds": bounds})
