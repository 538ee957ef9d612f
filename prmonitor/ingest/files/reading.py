"""Read one monitor's predictions and labels from files or data frames."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import polars as pl

from prmonitor.clock import wall_ms
from prmonitor.config.schema import MonitorConfig
from prmonitor.errors import InputError
from prmonitor.ingest.decode.table import TableDecoder
from prmonitor.ingest.files.columns import AvailableColumns, projection_of
from prmonitor.ingest.files.formats.detect import explained, open_table, rereadable
from prmonitor.ingest.files.formats.frames import FrameTable
from prmonitor.ingest.files.layout import FileLayout, layout_of, settings_of
from prmonitor.ingest.files.table import Chunk, InputTable
from prmonitor.model.batch import Batch, Rejection
from prmonitor.model.events import Stream

Progress = Callable[[str, float], None]
"""Told what is being done, and what share of it is."""

Item = TypeVar("Item")


def silent(task: str, done: float) -> None:
    """Progress that nobody watches."""


@dataclass(frozen=True)
class Input:
    title: str
    content: Path | pl.LazyFrame

    @staticmethod
    def of(path: Path, cleanup: ExitStack) -> "Input":
        return Input(str(path), rereadable(path, cleanup))


class InputReader:
    """Finds out what the inputs hold, or refuses them, before any row is decoded."""

    def __init__(self, config: MonitorConfig, predictions: Input, labels: Sequence[Input]) -> None:
        """`labels` has an input for each label source, one for all, or none if they are inline."""
        sources = tuple(range(len(config.labels.sources)))
        if len(labels) not in (0, 1, len(sources)):
            raise InputError(
                f"Got {len(labels)} files of labels, and the config has {len(sources)} label "
                "source(s). Give one for each source, in order, or one for all."
            )
        self._files = [_open(config, predictions, [None] if labels else [None, *sources])]
        for index, given in enumerate(labels):
            self._files.append(_open(config, given, [index] if labels[1:] else sources))
        layouts = [layout for _, layout in self._files]
        first, *others = (role for layout in layouts for role in layout.roles)
        self.is_dated = first.has_time
        self.undated_sources = {role.source for role in others if not role.has_time}
        self.labels_are_dated = not self.undated_sources and not layouts[0].shares_time
        """Their times are their own, and so say when they came."""
        self.notes = [n for each in (layouts if self.is_dated else layouts[:1]) for n in each.notes]

    def batches(self, progress: Progress) -> Iterator[Batch]:
        now_ms = wall_ms()
        for table, layout in self._files:
            decoder = TableDecoder(layout.config, now_ms, layout.roles)
            stream: Stream = "predictions" if layout.roles[0].source is None else "labels"
            with explained(table.title):
                for chunk in read_ahead(table.chunks()):
                    yield _decode(table, chunk, decoder, stream)
                    progress(f"Reading {table.title}", chunk.done)


def _open(
    config: MonitorConfig, given: Input, sources: Sequence[int | None]
) -> tuple[InputTable, FileLayout]:
    projection = projection_of(config, settings_of(config, sources))
    with explained(given.title):
        if isinstance(given.content, Path):
            table = open_table(given.title, given.content, projection)
        else:
            table = FrameTable(given.title, given.content, projection)
        columns = AvailableColumns(given.title, table.names(), projection)
    return table, layout_of(config, columns, sources)


def _decode(table: InputTable, chunk: Chunk, decoder: TableDecoder, stream: Stream) -> Batch:
    def place(number: int) -> str:
        return f"{table.title}, {table.unit} {number}"

    batch = decoder.decode(chunk.rows, lambda row: place(chunk.places[row]))
    for line, why in chunk.broken.items():
        batch.dropped[stream, "rejected", "malformed"] += 1
        batch.rejections.append(Rejection(stream, "malformed", why, place(line)))
    return batch


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made on another thread while the one before it is in use.

    polars, numpy and the kernels all release the GIL.
    """
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
