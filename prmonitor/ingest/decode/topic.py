"""Kafka messages as records: paths lead into the value, the key or a header."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from prmonitor.config.values import Path
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import Column
from prmonitor.ingest.decode.json import scanner
from prmonitor.ingest.decode.json.connect import in_document
from prmonitor.ingest.decode.json.tree import JsonTree, PathCache
from prmonitor.ingest.decode.records import Records
from prmonitor.ingest.decode.registry.transcoder import Transcoder
from prmonitor.ingest.messages import Messages
from prmonitor.kernels.intrinsics import Bytes, buffer, byte
from prmonitor.kernels.jit import kernel
from prmonitor.kernels.varint import read_varint
from prmonitor.model.events import Ints, Rows

Part = Literal["key", "value"]


class TopicRecords(Records):
    def __init__(
        self, messages: Messages, path_cache: PathCache, transcoder: Transcoder | None
    ) -> None:
        super().__init__(len(messages), messages.timestamp, path_cache, partial(_place, messages))
        self.messages, self.partition = messages, messages.partition
        self.data = buffer(messages.data)
        self._transcoder = transcoder

    def find(self, path: Path) -> Column:
        if path.root == "value":
            return in_document(self._tree("value"), path.steps)
        if path.root == "header":
            return self._header(str(path.steps[0]))
        if path.root == "timestamp":
            times = np.array(self.messages.timestamp)
            kind = np.where(times < 0, kinds.NULL, kinds.INSTANT).astype(np.uint8)
            return Column.of_values(kind, np.maximum(times, 0))
        if path.steps:
            # A key that is not JSON is ordinary, and just has no fields.
            column = in_document(self._tree("key"), path.steps)
            return replace(
                column, kind=np.where(column.kind < kinds.NOT_UTF8, kinds.ABSENT, column.kind)
            )
        # A JSON serializer puts quotes around a key; a string serializer does not.
        keys = self._tree("key").column
        return self.texts("key").replaced(keys.kind == kinds.TEXT, keys[keys.kind == kinds.TEXT])

    def raw(self, path: Path) -> Column | None:
        if not path.is_raw:
            return None
        return self._raw("key") if path.root == "key" else self.at(path)

    def whole(self, rows: Ints) -> Column:
        if not self._transcoder:
            return self._tree("value").column[rows]
        subject, raw, header = self._framed("value", rows)
        return scanner.documents(self._transcoder.to_json(subject, raw, header, is_whole=True))

    def texts(self, part: Part) -> Column:
        if not (transcoder := self._transcoder):
            return self._raw(part)
        return self.once((Column, part), lambda: transcoder.to_json(*self._framed(part)))

    def formats(self) -> list[str]:
        """Of each value, as the `format` setting spells it."""
        if self._transcoder:
            return self._transcoder.formats(*self._framed("value"))
        return ["json"] * self.count

    def _framed(self, part: Part, rows: Rows = slice(None)) -> tuple[str, Column, Column]:
        header = self._header(f"__{part}_schema_id", rows)
        return f"{self.messages.topic}-{part}", self._raw(part)[rows], header

    def _raw(self, part: Part) -> Column:
        messages = self.messages
        if part == "key":
            return self._spans(messages.key_start, messages.key_length, kinds.NULL)
        return self._spans(messages.value_start, messages.value_length, kinds.TOMBSTONE)

    def _spans(self, start: Ints, length: Ints, null: int) -> Column:
        kind = np.full(self.count, kinds.BARE, np.uint8)
        if length.min(initial=0) < 0:
            kind[length < 0] = null
            start, length = np.where(length < 0, 0, start), np.maximum(length, 0)
        return Column(self.data, kind, np.ascontiguousarray(start), start + length)

    def _header(self, name: str, rows: Rows = slice(None)) -> Column:
        """The last header of this name in each record, read from its encoding on the wire."""
        starts, wanted = np.ascontiguousarray(self.messages.headers_start[rows]), name.encode()
        column = Column.filled(len(starts), kinds.ABSENT, self.data)
        out = column.kind, column.start, column.end
        _find_header(self.data, starts, buffer(wanted), len(wanted), out)
        return column

    def _tree(self, part: Part) -> JsonTree:
        def parse() -> JsonTree:
            return JsonTree(scanner.documents(self.texts(part)), self.path_cache.below[part])

        return self.once((JsonTree, part), parse)


def _place(messages: Messages, row: int) -> str:
    return f"{messages.topic} partition {messages.partition[row]} offset {messages.offset[row]}"


def all_headers(data: Bytes, at: int) -> dict[str, str | None]:
    count, at = read_varint(data, at)
    texts: list[str | None] = []
    for _ in range(2 * count):
        length, at = read_varint(data, at)
        texts.append(str(data.data[at : at + length], "utf-8", "replace") if length >= 0 else None)
        at += max(length, 0)
    return {name or "": value for name, value in zip(texts[::2], texts[1::2], strict=True)}


@kernel
def _find_header(data: Bytes, headers_start: Ints, name: Bytes, name_length: int, out: Any) -> None:
    kind, start, end = out
    for row in range(len(headers_start)):
        count, at = read_varint(data, headers_start[row])
        for _ in range(count):
            length, at = read_varint(data, at)
            same = 0
            while same < length == name_length and byte(data, at + same) == byte(name, same):
                same += 1
            size, at = read_varint(data, at + length)
            if same == length == name_length:
                kind[row] = kinds.BARE if size >= 0 else kinds.NULL
                start[row], end[row] = at, at + max(size, 0)
            at += max(size, 0)
