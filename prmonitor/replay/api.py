"""Replay for notebooks and scripts."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl

from prmonitor.config.load import config_from, load_config
from prmonitor.config.schema import Config
from prmonitor.errors import InputError
from prmonitor.ingest.files.formats.frames import from_pandas
from prmonitor.ingest.files.reading import Input, silent
from prmonitor.replay.engine import chosen_monitors, histories_in_files, replay_histories
from prmonitor.replay.result import Result


def replay(
    config: str | os.PathLike[str] | Mapping[str, Any] | Config,
    predictions: Any,
    labels: Any = None,
    *,
    monitor: str | None = None,
) -> Result:
    """Count past events and backtest the bounds, as `prmonitor replay` does.

    `config` is the path of a config file, or the same as a dict. `predictions` and `labels` are
    pandas or polars frames, or paths. Without `labels` they are beside the predictions; a list
    gives one input for each label source. Raises `prmonitor.errors.InputError`.
    """
    if isinstance(config, Mapping):
        config = config_from(config, needs_kafka=False)
    elif not isinstance(config, Config):
        config = load_config(Path(config), needs_kafka=False)
    monitors = chosen_monitors(config, monitor)
    listed = labels if isinstance(labels, list | tuple) else [] if labels is None else [labels]
    with ExitStack() as cleanup:
        first = _input("predictions", predictions, cleanup)
        rest = [_input("labels", each, cleanup) for each in listed]
        histories = histories_in_files(monitors, first, rest, cleanup, silent)
        return replay_histories(config, histories, silent)


def _input(title: str, given: Any, cleanup: ExitStack) -> Input:
    if isinstance(given, str | os.PathLike):
        return Input.of(Path(given), cleanup)
    if isinstance(given, pl.DataFrame | pl.LazyFrame):
        return Input(title, given.lazy())
    if hasattr(given, "iloc") and hasattr(given, "columns"):
        return Input(title, from_pandas(given).lazy())
    kind = type(given).__name__
    raise InputError(f"{title} must be a pandas or polars data frame or a path, not {kind}.")
