"""The field mapping over the rows of a file or a data frame."""

from collections.abc import Callable, Collection

import numpy as np
import polars as pl

from prmonitor.config.schema import MonitorConfig
from prmonitor.config.values import Field, Path
from prmonitor.core.snapshot import STREAMS, Stream
from prmonitor.ingest.decode import scanner
from prmonitor.ingest.decode.cells import ABSENT, BARE, EMPTY, Cells
from prmonitor.ingest.decode.columns import FrameRecords
from prmonitor.ingest.decode.fields import DEFAULT_TIME
from prmonitor.ingest.decode.machine import buffer
from prmonitor.ingest.decode.mapping import Given, LabelMapping, StreamMapping, mappings
from prmonitor.ingest.decode.records import Records, in_document
from prmonitor.ingest.decode.tree import Outline, Tree
from prmonitor.ingest.source import Delivery

TIMELESS_MS = 0
"""The time of every event in a file that has no times."""


class TableDecoder:
    """Decodes one file, batch after batch. The first batch settles what the file has."""

    def __init__(
        self,
        monitor: MonitorConfig,
        now_ms: int,
        streams: Collection[Stream] = STREAMS,
        sources: Collection[int] | None = None,
    ) -> None:
        """`sources` are the label sources in the file; by default all."""
        self.has_id = True
        """If not, each row is a case of its own, which joins only with itself."""
        self.has_time = dict.fromkeys(streams, True)
        """If not, every event of the stream is at TIMELESS_MS."""
        self.absent: list[Field] = []
        """The score, decision or label fields that the file lacks."""
        self._mappings = [
            mapping
            for mapping in mappings(monitor)
            if mapping.stream in streams
            and (
                sources is None or not isinstance(mapping, LabelMapping) or mapping.index in sources
            )
        ]
        self._now_ms = now_ms
        self._outline = Outline()
        self._seen = 0

    def decode(self, frame: pl.DataFrame, place: Callable[[int], str]) -> Delivery:
        """`place` says where the user can find the row with this index."""
        return self._deliver(FrameRecords(frame, self._outline, place))

    def decode_lines(self, lines: bytes, place: Callable[[int], str]) -> Delivery:
        """Whole lines of JSON Lines. Blank ones are no events, but `place` counts them."""
        data = buffer(lines)
        end = np.append(np.flatnonzero(data == ord("\n")), len(lines))
        start = np.append(0, end[:-1] + 1)
        cells = scanner.documents(Cells(data, np.full(len(end), BARE, np.uint8), start, end))
        rows = np.flatnonzero(cells.kind != EMPTY)
        return self._deliver(_JsonRecords(cells[rows], self._outline, lambda i: place(rows[i])))

    def _deliver(self, records: Records) -> Delivery:
        delivery = Delivery()
        if not records.count:
            return delivery
        if not self._seen:
            self._inspect(records)
        first_id = None if self.has_id else self._seen
        for mapping in self._mappings:
            time_ms = None if self.has_time[mapping.stream] else TIMELESS_MS
            given = Given(self._now_ms, first_id, time_ms, "predictions" in self.has_time)
            mapping.deliver(records, given, delivery)
        self._seen += max((m.events(records).count for m in self._mappings), default=0)
        return delivery

    def _inspect(self, records: Records) -> None:
        def has(mapping: StreamMapping, field: Field) -> bool:
            events = mapping.events(records)
            return any((events.at(path).kind > ABSENT).any() for path in field.paths)

        self.has_id = any(has(m, part) for m in self._mappings for part in m.config.id)
        timed = {m.stream for m in self._mappings if has(m, m.config.time or DEFAULT_TIME)}
        self.has_time = {stream: stream in timed for stream in self.has_time}
        self.absent = [field for m in self._mappings for field in m.required if not has(m, field)]


class _JsonRecords(Records):
    def __init__(self, documents: Cells, outline: Outline, place: Callable[[int], str]) -> None:
        super().__init__(len(documents), None, outline)
        self._tree = Tree(documents, outline)
        self._place = place

    def find(self, path: Path) -> Cells:
        """As in a table, a member may be named by the whole path."""
        if path.root != "value":
            return self._tree.at([path.text]).cells
        cells = in_document(self._tree, path.steps)
        if len(path.steps) > 1 and (rows := cells.kind == ABSENT).any():
            return cells.replaced(rows, self._tree.at([path.text]).cells[rows])
        return cells

    def place(self, row: int) -> str:
        return self._place(row)
