"""The field mapping over the rows of a file or a data frame."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from prmonitor.config.schema import MonitorConfig
from prmonitor.config.values import Path
from prmonitor.ingest.decode import scanner
from prmonitor.ingest.decode.cells import ABSENT, EMPTY, Cells
from prmonitor.ingest.decode.columns import FrameRecords
from prmonitor.ingest.decode.mapping import Role, mapping_for
from prmonitor.ingest.decode.records import Records, in_document
from prmonitor.ingest.decode.tree import Outline, Tree
from prmonitor.ingest.source import Delivery

__all__ = ["Role", "TableDecoder"]


class TableDecoder:
    """Decodes one file, batch after batch."""

    def __init__(self, monitor: MonitorConfig, now_ms: int, roles: Sequence[Role]) -> None:
        self._mappings = [mapping_for(monitor, role) for role in roles]
        self._now_ms = now_ms
        self._outline = Outline()

    def decode(self, rows: pl.DataFrame | bytes, place: Callable[[int], str]) -> Delivery:
        """Bytes are whole lines of JSON Lines. `place` names the row or line with this index."""
        records: Records
        if isinstance(rows, pl.DataFrame):
            records = FrameRecords(rows, self._outline, place)
        else:
            records = _Lines(rows, self._outline, place)
        delivery = Delivery()
        for mapping in self._mappings:
            mapping.deliver(records, self._now_ms, delivery)
        return delivery


class _Lines(Records):
    def __init__(self, lines: bytes, outline: Outline, place: Callable[[int], str]) -> None:
        cells = scanner.documents(scanner.lines(lines))
        self._lines = np.flatnonzero(cells.kind != EMPTY)
        super().__init__(len(self._lines), None, outline)
        self._tree = Tree(cells[self._lines], outline)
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
        return self._place(int(self._lines[row]))
