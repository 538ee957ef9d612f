"""`prmonitor replay` and `prmonitor suggest`: the commands that read past events."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prmonitor.cli.run import ConfigPath
from prmonitor.clock import Clock
from prmonitor.errors import InputError
from prmonitor.model.text import escaped

if TYPE_CHECKING:
    from prmonitor.config.schema import Config
    from prmonitor.ingest.files.reading import Progress
    from prmonitor.replay.history import History, IdUse

PredictionsFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="CSV, TSV, JSON Lines, a JSON array or Parquet; gzip too."),
]
_LABELS_HELP = "Without it, labels are in the file of predictions. Repeat for each label source."
LabelFiles = Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_LABELS_HELP)]
MonitorName = Annotated[str | None, typer.Option(metavar="NAME", help="Only this monitor.")]
Since = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN", help="From 7d ago, or 2026-03-01T12:00. Reads Kafka if there is no file."
    ),
]
Until = Annotated[
    str | None, typer.Option(metavar="WHEN", help="By default now, or the end of the file.")
]
Goal = Annotated[
    float | None, typer.Option(metavar="RATIO", help="Find the best threshold that gives this.")
]


def replay(
    path: ConfigPath,
    predictions: PredictionsFile = None,
    labels: LabelFiles = None,
    monitor: MonitorName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report with charts.")
    ] = None,
    cases: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write each counted prediction, as .parquet or .csv."
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Count past events, and list the alerts that they would have raised."""
    options = _HistoryOptions(predictions, labels, since, until)
    config = options.config(path)
    inputs = [path, predictions, *(labels or ())]
    _check_output("--html", html, inputs)
    _check_output("--cases", cases, [*inputs, html])

    from rich.console import Console

    from prmonitor.replay.engine import check_cases, chosen_monitors, replay_histories

    ids: IdUse = "report" if html else "alerts"
    if cases:
        check_cases(cases, chosen_monitors(config, monitor))
        ids = "cases"
    with ExitStack() as cleanup, _progress_bar() as progress:
        histories = options.read(config, monitor, cleanup, progress, ids)
        result = replay_histories(config, histories, progress, cases)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        console = Console()
        # A file has no width, and counts must not be cut short to fit one.
        console.width = console.width if console.is_terminal else 200
        console.print(result)
    _warn_about(histories, {name: own.report.warnings for name, own in result.monitors.items()})
    if html:
        title = f"Replay of {predictions.name if predictions else 'Kafka'}"
        try:
            html.write_text(result.to_html(title), encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {html}: {error.strerror}.") from None


def _check_output(option: str, path: Path | None, inputs: list[Path | None]) -> None:
    """Before the work, which may take minutes."""
    if path and not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path and any(given and given.resolve() == path.resolve() for given in inputs):
        raise InputError(f"{option} {path} would overwrite an input.")


def suggest(
    path: ConfigPath,
    predictions: PredictionsFile = None,
    labels: LabelFiles = None,
    monitor: MonitorName = None,
    min_precision: Goal = None,
    min_recall: Goal = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Print bounds that past events support, and how soon they would catch a fall."""
    given = {"precision": min_precision, "recall": min_recall}
    goals = {metric: goal for metric, goal in given.items() if goal is not None}
    for metric, goal in goals.items():
        if not 0 < goal < 1:
            raise InputError(f"--min-{metric}: got {goal:g}, expected a ratio between 0 and 1.")
    options = _HistoryOptions(predictions, labels, since, until)
    config = options.config(path)
    if monitor is None and len(config.monitors) > 1:
        raise InputError(f"Choose one with --monitor: {', '.join(config.monitors)}.")

    from prmonitor.replay import suggestion

    with ExitStack() as cleanup:
        with _progress_bar() as progress:
            histories = options.read(config, monitor, cleanup, progress)
        [(name, history)] = histories.items()
        _warn_about(histories, {name: ()})
        with _progress_bar() as progress:
            block = suggestion.suggest(config.monitors[name], history, goals, progress, _warn)
    print(block)


@dataclass(frozen=True)
class _HistoryOptions:
    predictions: Path | None
    labels: list[Path] | None
    since: str | None
    until: str | None

    def __post_init__(self) -> None:
        if self.predictions is None and self.since is None:
            raise InputError("Give either --predictions FILE, or --since 7d to read Kafka.")
        if self.labels and self.predictions is None:
            raise InputError("--labels goes with --predictions; --since reads labels from Kafka.")

    def config(self, path: Path) -> "Config":
        from prmonitor.config.load import load_config

        return load_config(path, needs_kafka=self.predictions is None)

    def read(
        self,
        config: "Config",
        monitor: str | None,
        cleanup: ExitStack,
        progress: "Progress",
        ids: "IdUse" = "nothing",
    ) -> dict[str, "History"]:
        from prmonitor.daemon.memory import tune_allocator
        from prmonitor.ingest.files.reading import Input
        from prmonitor.replay.engine import chosen_monitors, histories_in_files, histories_in_kafka
        from prmonitor.replay.history import Wanted

        monitors = chosen_monitors(config, monitor)
        clock = Clock()
        wanted = Wanted(self._period_ms(clock.now_ms()), ids)
        tune_allocator()
        if self.predictions is not None:
            first, *rest = (Input.of(p, cleanup) for p in (self.predictions, *(self.labels or ())))
            return histories_in_files(monitors, first, rest, cleanup, progress, wanted)
        return histories_in_kafka(config, monitors, wanted, clock, cleanup, progress)

    def _period_ms(self, now_ms: int) -> tuple[int, int] | None:
        from prmonitor.config.values import instant
        from prmonitor.model.events import MAX_TIME_MS

        if self.since is None and self.until is None:
            return None
        end_ms = now_ms if self.predictions is None else MAX_TIME_MS
        since_ms = 0 if self.since is None else instant("--since", self.since, now_ms)
        until_ms = end_ms if self.until is None else instant("--until", self.until, now_ms)
        if since_ms >= min(until_ms, now_ms):
            raise InputError("--since must be in the past, and before --until.")
        return since_ms, min(until_ms, end_ms)


@contextmanager
def _progress_bar() -> Iterator["Progress"]:
    """On stderr, if that is a terminal."""
    from rich import progress
    from rich.console import Console

    console, title = Console(stderr=True), progress.TextColumn("{task.description}", markup=False)
    columns = title, progress.BarColumn(), progress.TaskProgressColumn()
    hidden = not console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda doing, done: bar.update(task, description=doing, completed=done)


def _warn(warning: str) -> None:
    typer.echo(escaped(f"Warning: {warning}"), err=True)


def _warn_about(histories: Mapping[str, "History"], warnings: Mapping[str, Sequence[str]]) -> None:
    for name, history in histories.items():
        rejected = sum(n for (_, outcome, _), n in history.dropped.items() if outcome == "rejected")
        lines = [*history.notes, *(f"{e.where}: {e.detail}" for e in history.examples)]
        if rejected:
            lines.append(f"{rejected:,} rejected and left out of the counts.")
        lines += [f"Warning: {warning}" for warning in warnings[name]]
        for line in lines:
            safe = escaped(line)
            typer.echo(f"{name}: {safe}" if len(histories) > 1 else safe, err=True)
