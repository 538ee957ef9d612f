"""The options with which `replay` and `suggest` name a history, and reading it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prmonitor.clock import Clock
from prmonitor.errors import InputError
from prmonitor.model.text import escaped

if TYPE_CHECKING:
    from prmonitor.config.schema import Config, MonitorConfig
    from prmonitor.replay.history import History

PredictionsFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="CSV, TSV, JSON Lines, a JSON array or Parquet; gzip too."),
]
LabelFiles = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="Without it, labels are in the file of predictions. Repeat for each label source.",
    ),
]
MonitorName = Annotated[str | None, typer.Option(metavar="NAME", help="Only this monitor.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Read Kafka instead, from 7d ago, or from 2026-03-01T12:00."),
]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="With --since. By default now.")]


@dataclass(frozen=True)
class Past:
    predictions: Path | None
    labels: list[Path] | None
    since: str | None
    until: str | None

    def __post_init__(self) -> None:
        if (self.predictions is None) == (self.since is None):
            raise InputError("Give either --predictions FILE, or --since 7d to read Kafka.")
        if self.labels and self.since is not None:
            raise InputError("--labels goes with --predictions; --since reads labels from Kafka.")
        if self.until is not None and self.since is None:
            raise InputError("--until goes with --since; files are read whole.")

    def config(self, path: Path) -> "Config":
        from prmonitor.config.load import load_config

        return load_config(path, needs_kafka=self.since is not None)

    def read(
        self,
        config: "Config",
        monitors: Mapping[str, "MonitorConfig"],
        cleanup: ExitStack,
        progress: Callable[[str, float], None],
    ) -> dict[str, "History"]:
        from prmonitor.daemon.memory import tune_allocator

        tune_allocator()
        if self.predictions is not None:
            from prmonitor.ingest.files.reading import Input
            from prmonitor.replay.engine import histories_in_files

            first, *rest = (Input.of(p, cleanup) for p in (self.predictions, *(self.labels or ())))
            return histories_in_files(monitors, first, rest, cleanup, progress)
        clock = Clock()
        now_ms = clock.now_ms()
        since_ms = instant("--since", self.since or "", now_ms)
        until_ms = min(instant("--until", self.until or "0s", now_ms), now_ms)
        if since_ms >= until_ms:
            raise InputError("--since must be in the past, and before --until.")
        from prmonitor.replay.topics import histories_in_kafka

        return histories_in_kafka(config, monitors, (since_ms, until_ms), clock, cleanup, progress)


def instant(option: str, text: str, now_ms: int) -> int:
    from prmonitor.config.values import Duration

    try:
        return max(now_ms - Duration.parse(text).ms, 0)
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(
            f"{option}: got {text!r}, expected how long ago, such as 7d, or an ISO 8601 time, "
            "such as 2026-03-01T12:00Z."
        ) from None
    return max(round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), 0)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """On stderr, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda doing, done: bar.update(task, description=doing, completed=done)


def warn_about(histories: Mapping[str, "History"]) -> None:
    for name, history in histories.items():
        rejected = sum(n for (_, outcome, _), n in history.dropped.items() if outcome == "rejected")
        lines = [*history.notes, *(f"{e.where}: {e.detail}" for e in history.examples)]
        if rejected:
            lines.append(f"{rejected:,} rejected and left out of the counts.")
        for line in lines:
            safe = escaped(line)
            typer.echo(f"{name}: {safe}" if len(histories) > 1 else safe, err=True)
