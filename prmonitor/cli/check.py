"""`prmonitor check`."""

from itertools import chain
from typing import Annotated

import typer

from prmonitor.cli.run import ConfigPath
from prmonitor.clock import Clock


def check(
    path: ConfigPath,
    offline: Annotated[bool, typer.Option("--offline", help="Only validate the file.")] = False,
    messages: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many to sample from each topic.")
    ] = 200_000,
) -> None:
    """Validate the config, then sample its topics and say what `run` would see."""
    from prmonitor.config.footprint import fitting
    from prmonitor.config.load import read_config
    from prmonitor.inspection.check.notes import report
    from prmonitor.inspection.check.offline import config_notes, size_notes

    file = read_config(path)
    notes = chain(config_notes(file.config), size_notes(fitting(file)))
    if not offline:
        from prmonitor.inspection.check.online import kafka_notes

        notes = chain(notes, kafka_notes(file.config, messages, Clock()))
    raise typer.Exit(0 if report(file, notes) else 1)
