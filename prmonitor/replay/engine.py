"""From a config and past events to a result."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from prmonitor.aggregate.history.past import Past
from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.verdict import Verdict, segment_values
from prmonitor.clock import Clock
from prmonitor.config.load import config_from, load_config
from prmonitor.config.monitor import MonitorConfig, join_identity
from prmonitor.config.schema import Config
from prmonitor.errors import InputError
from prmonitor.export.periods import period_of
from prmonitor.export.report import MonitorReport, urgency
from prmonitor.ingest.files.formats.frames import from_pandas
from prmonitor.ingest.files.reading import Input, Progress, silent
from prmonitor.model.events import Predictions
from prmonitor.model.spec import MonitorSpec
from prmonitor.model.text import closest, iso
from prmonitor.replay.backtest import backtest
from prmonitor.replay.cases import Cases
from prmonitor.replay.history import History, Wanted, read_files
from prmonitor.replay.reconciliation import Orphans, final_counters
from prmonitor.replay.reference import read_reference
from prmonitor.replay.result import ReplayedMonitor, Result
from prmonitor.replay.totals import resolution_for, settle, totals_spec


def replay(
    config: str | os.PathLike[str] | Mapping[str, Any] | Config,
    predictions: Any,
    labels: Any = None,
    *,
    monitor: str | None = None,
    cases: str | os.PathLike[str] | None = None,
) -> Result:
    """Count past events and backtest the bounds, as `prmonitor replay` does.

    `config` is the path of a config file, or the same as a dict. `predictions` and `labels` are
    pandas or polars frames, or paths. Without `labels` they are beside the predictions; a list
    gives one input for each label source. `cases` is a file to write, as with `--cases`. Raises
    `prmonitor.errors.InputError`.
    """
    if isinstance(config, Mapping):
        config = config_from(config, needs_kafka=False)
    elif not isinstance(config, Config):
        config = load_config(Path(config), needs_kafka=False)
    monitors = chosen_monitors(config, monitor)
    path = None if cases is None else Path(cases)
    if path:
        check_cases(path, monitors)
    wanted = Wanted(ids="cases" if path else "report")
    if not isinstance(labels, list | tuple):
        labels = [] if labels is None else [labels]
    with ExitStack() as cleanup:
        first = _input("predictions", predictions, cleanup)
        rest = [_input("labels", each, cleanup) for each in labels]
        histories = histories_in_files(monitors, first, rest, cleanup, silent, wanted)
        return replay_histories(config, histories, silent, path)


def _input(title: str, given: Any, cleanup: ExitStack) -> Input:
    if isinstance(given, str | os.PathLike):
        return Input.of(Path(given), cleanup)
    if isinstance(given, pl.DataFrame | pl.LazyFrame):
        return Input(title, given.lazy())
    if hasattr(given, "iloc") and hasattr(given, "columns"):
        return Input(title, from_pandas(given).lazy())
    kind = type(given).__name__
    raise InputError(f"{title} must be a pandas or polars data frame or a path, not {kind}.")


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


def check_cases(cases: Path, monitors: Collection[str]) -> None:
    """Before the work, which may take minutes."""
    if cases.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--cases {cases}: the name must end in .parquet or .csv.")
    if len(monitors) > 1:
        raise InputError(
            f"--cases is for one monitor. Choose with --monitor: {', '.join(monitors)}."
        )


def histories_in_files(
    monitors: Mapping[str, MonitorConfig],
    predictions: Input,
    labels: Sequence[Input],
    cleanup: ExitStack,
    progress: Progress,
    wanted: Wanted,
) -> dict[str, History]:
    histories = {}
    for name, config in monitors.items():
        try:
            histories[name] = read_files(config, predictions, labels, cleanup, progress, wanted)
        except InputError as error:
            if len(monitors) == 1:
                raise
            raise InputError(
                f"{error}\nThat is for monitor {name!r}; choose with --monitor."
            ) from None
    return histories


def histories_in_kafka(
    config: Config,
    monitors: Mapping[str, MonitorConfig],
    wanted: Wanted,
    clock: Clock,
    cleanup: ExitStack,
    progress: Progress,
) -> dict[str, History]:
    """It joins no group, stores nothing and notifies no one."""
    # A replay of files starts without the Kafka client.
    from prmonitor.ingest.kafka.history import read_history

    assert wanted.period_ms
    (since_ms, until_ms), now_ms = wanted.period_ms, clock.now_ms()
    histories = {name: History.empty(own, wanted, cleanup) for name, own in monitors.items()}
    for batches in read_history(config, clock, monitors, since_ms, until_ms):
        for name, batch in batches.items():
            histories[name].add(batch)
        watermark_ms = min((b.watermark_ms or since_ms for b in batches.values()), default=since_ms)
        progress("Reading Kafka", (watermark_ms - since_ms) / (until_ms - since_ms))
    for name, history in histories.items():
        history.require_usable()
        _note_waiting(history, monitors[name], now_ms)
    return histories


def _note_waiting(history: History, config: MonitorConfig, now_ms: int) -> None:
    """Unlike a file, a topic has not ended: its latest predictions may yet get labels."""
    wait = config.labels.wait
    ripe_ms = now_ms - wait.ms
    if history.ordering.last_ms.get(Predictions, 0) <= ripe_ms:
        return
    recent = f"Predictions since {iso(ripe_ms, 'seconds')} have not yet waited {wait.text}"
    if config.labels.missing == "negative":
        history.count_before_ms = ripe_ms
        history.notes.append(f"{recent}, so the totals leave them out as filtered.")
    else:
        history.notes.append(f"{recent}, so slow labels are under-represented. See --until.")


def replay_histories(
    config: Config, histories: Mapping[str, History], progress: Progress, cases: Path | None = None
) -> Result:
    joins, results = {name: join_identity(config.monitors[name]) for name in histories}, {}
    for name, history in histories.items():
        others = [own for n, own in histories.items() if n != name and joins[n] == joins[name]]
        results[name] = _replay(name, config.monitors[name], history, others, progress, cases)
    return Result(results)


def _spec(config: MonitorConfig, history: History, verdict: Verdict) -> MonitorSpec:
    # Episodes begin and end with buckets, so that the report shows each exactly.
    cuts_ms = (ms for alert in sorted(verdict.alerts, key=urgency) for ms in period_of(alert) if ms)
    spec = monitor_spec(config)
    resolution = resolution_for(history, len(config.classes) or 1, cuts_ms)
    examples = None
    if spec.examples and history.ids is not None:
        examples = replace(spec.examples, resolution=resolution)
    return replace(totals_spec(spec), history=resolution, examples=examples)


def _replay(
    name: str,
    config: MonitorConfig,
    history: History,
    others: Sequence[History],
    progress: Progress,
    cases: Path | None,
) -> ReplayedMonitor:
    is_dated = history.is_dated and bool(history.ordering.last_ms)
    verdict = Verdict()
    if is_dated and config.bounds:
        verdict = backtest(config, history, read_reference(config), progress)
    spec, orphans = _spec(config, history, verdict), Orphans()
    with ExitStack() as cleanup:
        rows = [Cases(spec, history, cases, cleanup)] if cases else []
        monitor = settle(
            spec, history, progress, orphans, *rows, alerted=segment_values(verdict.alerts)
        )
        for own in rows:
            own.write(monitor.counts.dictionaries)
    if spec.examples and history.ids is not None:
        monitor.counts.examples.fill_in(history.ids.find)
    past = Past.of(monitor.counts)
    report = MonitorReport(
        name,
        config,
        replace(monitor.snapshot(), counters=final_counters(monitor, orphans, history, others)),
        verdict,
        rejections=tuple(history.examples),
        past=past,
        period=past.span,
    )
    span_ms = (history.first_ms, history.last_ms) if is_dated else None
    return ReplayedMonitor(report, span_ms, (*history.notes, *report.misreadings))
