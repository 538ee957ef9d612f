"""From a config and past events to a result."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.verdict import Verdict
from prmonitor.config.schema import Config, MonitorConfig
from prmonitor.errors import InputError
from prmonitor.export.status import MonitorStatus
from prmonitor.ingest.files.reading import Input, Progress
from prmonitor.model.text import closest
from prmonitor.replay.backtest import backtest
from prmonitor.replay.history import History, read_files
from prmonitor.replay.reconciliation import Orphans, final_counters
from prmonitor.replay.reference import read_reference
from prmonitor.replay.result import Replayed, Result
from prmonitor.replay.totals import settle, totals_spec


def chosen_monitors(config: Config, name: str | None) -> Mapping[str, MonitorConfig]:
    if name is None:
        return config.monitors
    if name not in config.monitors:
        close = closest(name, config.monitors, cutoff=0.6)
        hint = f"; did you mean {close!r}?" if close else "."
        raise InputError(
            f"No monitor is named {name!r}{hint} There are: {', '.join(config.monitors)}."
        )
    return {name: config.monitors[name]}


def histories_in_files(
    monitors: Mapping[str, MonitorConfig],
    predictions: Input,
    labels: Sequence[Input],
    cleanup: ExitStack,
    progress: Progress,
) -> dict[str, History]:
    histories = {}
    for name, config in monitors.items():
        try:
            histories[name] = read_files(config, predictions, labels, cleanup, progress)
        except InputError as error:
            if len(monitors) == 1:
                raise
            raise InputError(
                f"{error}\nThat is for monitor {name!r}; choose with --monitor."
            ) from None
    return histories


def replay_histories(
    config: Config, histories: Mapping[str, History], progress: Progress
) -> Result:
    return Result({n: _replay(n, config.monitors[n], h, progress) for n, h in histories.items()})


def _replay(name: str, config: MonitorConfig, history: History, progress: Progress) -> Replayed:
    is_dated = history.is_dated and bool(history.ordering.last_ms)
    verdict = Verdict()
    if is_dated and config.bounds:
        verdict = backtest(config, history, read_reference(config), progress)
    spec = totals_spec(monitor_spec(config), history)
    monitor = settle(spec, history, progress, orphans := Orphans())
    status = MonitorStatus(
        name,
        config,
        replace(monitor.snapshot(), counters=final_counters(monitor, orphans, history)),
        verdict,
        timelines=tuple(map(monitor.counts.timeline, spec.extra)),
        rejections=tuple(history.examples),
    )
    span_ms = (history.first_ms, history.last_ms) if is_dated else None
    return Replayed(status, span_ms, tuple(history.notes))
