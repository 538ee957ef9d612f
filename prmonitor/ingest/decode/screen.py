"""Which events of a batch still stand, and why the others do not."""

from collections.abc import Callable

import numpy as np

from prmonitor.config.values import Field
from prmonitor.core.events import Rows
from prmonitor.core.reports import Refusal
from prmonitor.core.snapshot import Stream
from prmonitor.ingest.decode.cells import (
    ABSENT,
    EMPTY,
    MALFORMED,
    NULL,
    TOMBSTONE,
    TOO_DEEP,
    TOO_LARGE,
    UNKNOWN_SCHEMA,
    Cells,
    Mask,
)
from prmonitor.ingest.decode.limits import MAX_DEPTH, MAX_MESSAGE_BYTES
from prmonitor.ingest.decode.records import Records
from prmonitor.ingest.source import Delivery

EXAMPLES_PER_REASON = 3

_FAULTS = {
    MALFORMED: ("malformed", "the message cannot be parsed: {}"),
    TOO_LARGE: ("too_large", f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB"),
    TOO_DEEP: ("too_deep", f"the message is nested more than {MAX_DEPTH} deep"),
    UNKNOWN_SCHEMA: ("unknown_schema", "{}"),
    EMPTY: ("empty", "the message is empty"),
    TOMBSTONE: ("empty", "the message has a null value (a tombstone)"),
}
_REGISTRY_HINT = "; it begins like a Schema Registry message, so check `format`"


class Screen:
    """An event is counted under the first thing found against it."""

    def __init__(self, records: Records, stream: Stream, delivery: Delivery) -> None:
        self.records = records
        self.standing = np.ones(records.count, np.bool_)
        self._stream = stream
        self._delivery = delivery

    def rows(self) -> Rows:
        return slice(None) if self.standing.all() else np.flatnonzero(self.standing)

    def filter(self, rows: Mask) -> None:
        self._remove(rows, "filtered", "")

    def reject(self, rows: Mask, reason: str, explain: Callable[[int], str]) -> None:
        for row in self._remove(rows, "rejected", reason):
            place = self.records.place(row)
            self._delivery.examples.append(Refusal(self._stream, reason, explain(row), place))

    def reject_faults(self, rows: Mask, cells: Cells) -> None:
        """Reject those of these rows whose message could not be read as far as the cells."""
        rows = rows & (cells.kind < ABSENT)
        for kind in np.unique(cells.kind[rows]).tolist():
            self.reject(rows & (cells.kind == kind), _FAULTS[kind][0], lambda r: _fault(cells, r))

    def reject_field(self, rows: Mask, field: Field, noun: str, expected: str) -> None:
        """Reject rows where a field is unusable, as a fault, `missing_<noun>` or `bad_<noun>`."""
        if not np.count_nonzero(rows) or not (rows := rows & self.standing).any():
            return
        cells, name = self.records.cells(field), named(field)
        self.reject_faults(rows, cells)
        self.reject(
            rows & ~cells.is_present,
            f"missing_{noun}",
            lambda row: f"{name} is {'null' if cells.kind[row] == NULL else 'missing'}",
        )
        self.reject(rows, f"bad_{noun}", lambda row: f"{name} is {cells.shown(row)}, {expected}")

    def _remove(self, rows: Mask, outcome: str, reason: str) -> list[int]:
        """Return as many of the removed rows as are still wanted as examples."""
        if not (count := int(np.count_nonzero(rows := rows & self.standing))):
            return []
        self.standing ^= rows
        key = self._stream, outcome, reason
        wanted = EXAMPLES_PER_REASON - self._delivery.refused[key] if reason else 0
        self._delivery.refused[key] += count
        return np.flatnonzero(rows)[:wanted].tolist() if wanted > 0 else []


def named(field: Field) -> str:
    return " or ".join(f"`{path.text}`" for path in field.paths)


def _fault(cells: Cells, row: int) -> str:
    kind = int(cells.kind[row])
    if kind == UNKNOWN_SCHEMA:
        return cells.text(row)
    hint = _REGISTRY_HINT if kind == MALFORMED and cells.raw(row).startswith(b"\0") else ""
    return (
        _FAULTS[kind][1].format(cells[row : row + 1].shown(0) if kind == MALFORMED else "") + hint
    )
