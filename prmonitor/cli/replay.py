"""`prmonitor replay`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from prmonitor.cli import past
from prmonitor.cli.run import ConfigPath
from prmonitor.errors import InputError


def replay(
    path: ConfigPath,
    predictions: past.PredictionsFile = None,
    labels: past.LabelFiles = None,
    monitor: past.MonitorName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a report with charts.")
    ] = None,
    since: past.Since = None,
    until: past.Until = None,
) -> None:
    """Count past events, and list the alerts that they would have raised."""
    events = past.Past(predictions, labels, since, until)
    config = events.config(path)
    if html:
        _check_report_path(html, [path, predictions, *(labels or ())])

    from rich.console import Console

    from prmonitor.replay.engine import chosen_monitors, replay_histories

    with ExitStack() as cleanup, past.progress_bar() as progress:
        histories = events.read(config, chosen_monitors(config, monitor), cleanup, progress)
        result = replay_histories(config, histories, progress)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        console = Console()
        # A file has no width, and counts must not be cut short to fit one.
        console.width = console.width if console.is_terminal else 200
        console.print(result)
    past.warn_about(histories)
    if html:
        title = f"Replay of {predictions.name if predictions else 'Kafka'}"
        try:
            html.write_text(result.to_html(title), encoding="utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {html}: {error.strerror}.") from None


def _check_report_path(html: Path, inputs: list[Path | None]) -> None:
    """Before the work, which may take minutes."""
    if not html.absolute().parent.is_dir():
        raise InputError(f"Cannot write {html}: there is no folder {html.parent}.")
    if any(given and given.resolve() == html.resolve() for given in inputs):
        raise InputError(f"--html {html} would overwrite an input.")
