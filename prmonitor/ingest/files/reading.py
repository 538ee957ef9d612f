"""Read one monitor's predictions and labels from files or data frames."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from prmonitor.config.schema import MonitorConfig
from prmonitor.core.reports import Refusal
from prmonitor.errors import InputError
from prmonitor.ingest.decode.table import TableDecoder
from prmonitor.ingest.files.columns import Columns, Settings, wanted_by
from prmonitor.ingest.files.formats import explained, open_table, rereadable
from prmonitor.ingest.files.frames import FrameTable
from prmonitor.ingest.files.layout import Layout, layout_of
from prmonitor.ingest.files.table import Chunk, Table
from prmonitor.ingest.source import Delivery

Progress = Callable[[str, float], None]
"""Told what is being done, and what share of it is."""


def silent(task: str, done: float) -> None:
    """Progress that nobody watches."""


@dataclass(frozen=True)
class Input:
    title: str
    content: Path | pl.LazyFrame

    @staticmethod
    def of(path: Path, cleanup: ExitStack) -> "Input":
        return Input(str(path), rereadable(path, cleanup))


class Reading:
    """Finds out what the inputs hold, or refuses them, before any row is decoded."""

    def __init__(self, config: MonitorConfig, predictions: Input, labels: Sequence[Input]) -> None:
        """`labels` has an input for each label source, one for all, or none if they are inline."""
        sources = tuple(range(len(config.labels.sources)))
        if len(labels) not in (0, 1, len(sources)):
            raise InputError(
                f"Got {len(labels)} files of labels, and the config has {len(sources)} label "
                "source(s). Give one for each source, in order, or one for all."
            )
        self._files = [_open(config, predictions, True, () if labels else sources)]
        for index, given in enumerate(labels):
            self._files.append(_open(config, given, False, (index,) if labels[1:] else sources))
        first, *others = layouts = [layout for _, layout in self._files]
        self.is_dated = first.dates_predictions
        self.undated_sources = {s for o in layouts if not o.dates_labels for s in o.sources}
        self.labels_are_dated = not self.undated_sources and not first.shares_time
        """Their times are their own, and so say when they came."""
        self.notes = list(first.notes)
        if self.is_dated:
            self.notes += [note for layout in others for note in layout.notes]

    def deliveries(self, progress: Progress) -> Iterator[Delivery]:
        for table, layout in self._files:
            decoder = _decoder(layout)
            with explained(table.title):
                for chunk in table.chunks():
                    yield _decode(table, chunk, decoder, layout)
                    progress(f"Reading {table.title}", chunk.done)


def _open(
    config: MonitorConfig, given: Input, with_predictions: bool, sources: tuple[int, ...]
) -> tuple[Table, Layout]:
    streams: list[Settings] = [config.predictions] if with_predictions else []
    wanted = wanted_by(config, [*streams, *(config.labels.sources[i] for i in sources)])
    with explained(given.title):
        if isinstance(given.content, Path):
            table = open_table(given.title, given.content, wanted)
        else:
            table = FrameTable(given.title, given.content, wanted)
        columns = Columns(given.title, table.names(), wanted)
    return table, layout_of(config, columns, with_predictions, sources)


def _decoder(layout: Layout) -> TableDecoder:
    decoder = TableDecoder(layout.config, int(1000 * time.time()), layout.streams, layout.sources)
    decoder.decode_lines(b"{}", str)
    decoder.has_id = layout.has_id
    decoder.has_time = {
        stream: layout.dates_labels if stream == "labels" else layout.dates_predictions
        for stream in layout.streams
    }
    return decoder


def _decode(table: Table, chunk: Chunk, decoder: TableDecoder, layout: Layout) -> Delivery:
    def place(number: int) -> str:
        return f"{table.title}, {table.unit} {number}"

    if isinstance(chunk.rows, bytes):
        delivery = decoder.decode_lines(chunk.rows, lambda row: place(chunk.places[row]))
    else:
        delivery = decoder.decode(chunk.rows, lambda row: place(chunk.places[row]))
    for line, why in chunk.broken.items():
        delivery.refused[layout.streams[0], "rejected", "malformed"] += 1
        delivery.examples.append(Refusal(layout.streams[0], "malformed", why, place(line)))
    return delivery
