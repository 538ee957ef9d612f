"""Kafka messages as records: paths lead into the value, the key or a header."""

from functools import cached_property
from typing import Literal

import numpy as np

from prmonitor.config.values import Path
from prmonitor.core.events import Ints
from prmonitor.ingest.decode import scanner
from prmonitor.ingest.decode.cells import ABSENT, BARE, NULL, TEXT, TOMBSTONE, Cells
from prmonitor.ingest.decode.headers import header
from prmonitor.ingest.decode.records import Records, in_document
from prmonitor.ingest.decode.registry.transcoder import Transcoder
from prmonitor.ingest.decode.tree import Outline, Tree
from prmonitor.ingest.messages import Messages
from prmonitor.kernels.intrinsics import buffer

Part = Literal["key", "value"]


class TopicRecords(Records):
    def __init__(self, messages: Messages, outline: Outline, transcoder: Transcoder | None) -> None:
        super().__init__(len(messages), messages.timestamp, outline)
        self.messages = messages
        self.data = buffer(messages.data)
        self._transcoder = transcoder

    def find(self, path: Path) -> Cells:
        if path.root == "value":
            return in_document(self._values, path.steps)
        if path.root == "header":
            return self._header(str(path.steps[0]))
        if path.steps:
            return _absent_if_faulty(in_document(self._keys, path.steps))
        # A JSON serializer puts quotes around a key; a string serializer does not.
        is_quoted = self._keys.cells.kind == TEXT
        return self.texts("key").replaced(is_quoted, self._keys.cells[is_quoted])

    def place(self, row: int) -> str:
        messages = self.messages
        return f"{messages.topic} partition {messages.partition[row]} offset {messages.offset[row]}"

    def texts(self, part: Part) -> Cells:
        return self.once((Cells, part), lambda: self._texts(part))

    def formats(self) -> list[str]:
        """Of each value, as the `format` setting spells it."""
        if self._transcoder:
            return self._transcoder.formats(*self._framed("value"))
        return ["json"] * self.count

    def _texts(self, part: Part) -> Cells:
        return (
            self._transcoder.to_json(*self._framed(part)) if self._transcoder else self._raw(part)
        )

    def _framed(self, part: Part) -> tuple[Cells, Cells]:
        return self._raw(part), self._header(f"__{part}_schema_id")

    def _raw(self, part: Part) -> Cells:
        messages = self.messages
        if part == "key":
            return self._spans(messages.key_start, messages.key_length, NULL)
        return self._spans(messages.value_start, messages.value_length, TOMBSTONE)

    def _spans(self, start: Ints, length: Ints, null: int) -> Cells:
        kind = np.full(self.count, BARE, np.uint8)
        if length.min(initial=0) < 0:
            kind[length < 0] = null
            start, length = np.where(length < 0, 0, start), np.maximum(length, 0)
        return Cells(self.data, kind, np.ascontiguousarray(start), start + length)

    def _header(self, name: str) -> Cells:
        return header(self.data, self.messages.headers_start, name)

    @cached_property
    def _values(self) -> Tree:
        return Tree(scanner.documents(self.texts("value")), self.outline.below["value"])

    @cached_property
    def _keys(self) -> Tree:
        return Tree(scanner.documents(self.texts("key")), self.outline.below["key"])


def _absent_if_faulty(cells: Cells) -> Cells:
    """A key that is not JSON is ordinary, and just has no fields."""
    return Cells(cells.data, np.maximum(cells.kind, ABSENT), cells.start, cells.end)
