"""`prmonitor suggest`."""

from contextlib import ExitStack
from typing import Annotated

import typer

from prmonitor.cli import past
from prmonitor.cli.run import ConfigPath
from prmonitor.errors import InputError

Goal = Annotated[
    float | None, typer.Option(metavar="RATIO", help="Find the best threshold that gives this.")
]


def suggest(
    path: ConfigPath,
    predictions: past.PredictionsFile = None,
    labels: past.LabelFiles = None,
    monitor: past.MonitorName = None,
    min_precision: Goal = None,
    min_recall: Goal = None,
    since: past.Since = None,
    until: past.Until = None,
) -> None:
    """Print bounds that past events support, and how soon they would catch a fall."""
    given = {"precision": min_precision, "recall": min_recall}
    goals = {metric: goal for metric, goal in given.items() if goal is not None}
    for metric, goal in goals.items():
        if not 0 < goal < 1:
            raise InputError(f"--min-{metric}: got {goal:g}, expected a ratio between 0 and 1.")
    events = past.Past(predictions, labels, since, until)
    config = events.config(path)
    if monitor is None and len(config.monitors) > 1:
        raise InputError(f"Choose one with --monitor: {', '.join(config.monitors)}.")

    from prmonitor.replay import suggestion
    from prmonitor.replay.engine import chosen_monitors

    with ExitStack() as cleanup:
        with past.progress_bar() as progress:
            histories = events.read(config, chosen_monitors(config, monitor), cleanup, progress)
        past.warn_about(histories)
        [(name, history)] = histories.items()
        with past.progress_bar() as progress:
            block = suggestion.suggest(config.monitors[name], history, goals, progress)
    print(block)
