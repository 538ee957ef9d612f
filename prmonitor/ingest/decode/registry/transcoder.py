"""From Confluent's framing to JSON text, so that every format shares the field mapping."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from prmonitor.clock import Clock
from prmonitor.config.extras import registry_remedy
from prmonitor.config.schema import Endpoint
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_DEPTH, MAX_MESSAGE_BYTES, Column
from prmonitor.ingest.decode.registry.avro import AvroReader
from prmonitor.ingest.decode.registry.client import Registry, Schema, SchemaKey, Unreadable, shown
from prmonitor.ingest.decode.validator import APICURIO
from prmonitor.ingest.decode.values.categories import are_equal, grouped
from prmonitor.kernels.intrinsics import Bytes, buffer
from prmonitor.kernels.jit import kernel
from prmonitor.kernels.varint import read_varint
from prmonitor.model.events import Ints

Reader = Callable[[Column, tuple[int, ...], bool], Column]
"""From payloads, their Protobuf message indexes and whether to keep all fields, to JSON text."""

_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json_schema"}
_SCHEMA_WAIT_S = 2.0
"""The longest that one batch waits for its schemas, and only while the registry seems well."""
_FORGET_UNKNOWN_S = 60
"""A registry replica may lag, so an id that it does not know is asked for again."""


class Transcoder:
    def __init__(self, endpoint: Endpoint, names: Collection[str] | None, clock: Clock) -> None:
        """Fields with other names than these may be left out. With None, all are kept."""
        self._registry = Registry(endpoint)
        self._names = names
        self._clock = clock
        self._readers: dict[SchemaKey, tuple[str, Reader]] = {}
        self._unusable: dict[SchemaKey, str] = {}
        self._forget_at = 0.0

    def to_json(self, subject: str, raw: Column, header: Column, is_whole: bool = False) -> Column:
        """Keys or values with no schema id, in a prefix or in the header, stay as they are."""
        groups = self._by_schema(subject, raw, header)
        parts = [part for group in groups for part in self._read(raw, header, is_whole, *group)]
        if len(parts) == 1 and len(parts[0][0]) == len(raw):
            return parts[0][1]
        picks, taken = np.full(len(raw), -1), 0
        for rows, _ in parts:
            picks[rows], taken = np.arange(taken, taken + len(rows)), taken + len(rows)
        unframed = np.flatnonzero(picks < 0)
        picks[unframed] = np.arange(taken, taken + len(unframed))
        return Column.concatenate([*(texts for _, texts in parts), raw[unframed]])[picks]

    def _read(
        self,
        raw: Column,
        header: Column,
        is_whole: bool,
        key: SchemaKey,
        rows: Ints,
        frames: Column,
    ) -> Iterator[tuple[Ints, Column]]:
        if key in self._unusable:
            cause = Column.of_bytes([self._unusable[key].encode()], kinds.UNKNOWN_SCHEMA)
            yield rows, cause[np.zeros(len(rows), np.int64)]
            return
        format, reader = self._readers[key]
        indexes, raw = _message_indexes(frames, format == "protobuf"), _taken(raw, rows)
        start = np.where(_taken(header, rows).is_present, raw.start, indexes.end)
        payloads = Column(raw.data, indexes.kind, start, raw.end)
        payloads.kind[payloads.end - payloads.start > MAX_MESSAGE_BYTES] = kinds.TOO_LARGE
        if not (usable := payloads.is_present).all():
            yield rows[~usable], payloads[~usable]
            rows, payloads, indexes = rows[usable], payloads[usable], indexes[usable]
        for encoded, group in _groups(indexes).items():
            own = _taken(payloads, group)
            texts = reader(own, _numbers(encoded), is_whole)
            # A rejection shows the bytes that could not be read.
            is_fault = ~texts.is_present
            yield rows[group], texts.replaced(is_fault, replace(own, kind=texts.kind)[is_fault])

    def formats(self, subject: str, raw: Column, header: Column) -> list[str]:
        formats = np.full(len(raw), "json", object)
        for key, rows, _ in self._by_schema(subject, raw, header):
            if key in self._readers:
                formats[rows] = self._readers[key][0]
        return list(formats)

    def _by_schema(
        self, subject: str, raw: Column, header: Column
    ) -> Iterator[tuple[SchemaKey, Ints, Column]]:
        """Each schema id, the rows that have it, and what follows it in their prefix or header."""
        in_header = header.is_present
        frames = raw.replaced(in_header, header[in_header])
        magic = frames.data.take(frames.start, mode="clip")
        after = frames.start + np.where(magic, 17, 5)  # A GUID or an id.
        rows = np.flatnonzero(raw.is_present & (magic <= 1) & (after <= frames.end))
        ids = _taken(Column(frames.data, frames.kind, frames.start + 1, after), rows)
        rest = Column(frames.data, frames.kind, after, frames.end)
        groups = {SchemaKey(subject, own): rows[group] for own, group in _groups(ids).items()}
        self._learn(groups)
        for key, group in groups.items():
            yield key, group, _taken(rest, group)
        # Only after a whole batch, or one with many unknown ids might never get through.
        if (now_s := self._clock.timer_s()) > self._forget_at:
            self._unusable, self._forget_at = {}, now_s + _FORGET_UNKNOWN_S

    def _learn(self, keys: Collection[SchemaKey]) -> None:
        deadline = self._clock.timer_s() + _SCHEMA_WAIT_S
        for key in keys:
            if key in self._readers or key in self._unusable:
                continue
            wait_s = self._clock.real_s(deadline - self._clock.timer_s())
            schema, name = self._registry.schema(key, wait_s), shown(key.id)
            if schema is None:
                hint = "" if any(key.id) else f"; {APICURIO}"
                if key.subject.endswith("-key"):
                    hint += ". If the key is a binary number, set `id_type: integer`"
                self._unusable[key] = f"the registry has no schema {name}{hint}"
                continue
            try:
                self._readers[key] = _FORMATS[schema.kind], _reader(schema, self._names)
            except (Unreadable, KeyError) as error:
                self._unusable[key] = f"schema {name} cannot be used: {error}"[:400]


def warm_up(schema: Schema) -> None:
    """Read one message, which is a double in Avro and has one as its first field in Protobuf."""
    indexes = _message_indexes(Column.of_bytes([b"\0"]), is_protobuf=True)
    _reader(schema, None)(Column.of_bytes([b"\x09" * 9]), _numbers(indexes.raw(0)), False)


def _reader(schema: Schema, names: Collection[str] | None) -> Reader:
    if schema.kind == "JSON":
        return lambda payloads, *_: payloads
    if schema.kind == "AVRO":
        return AvroReader(schema, names)
    if remedy := registry_remedy():
        raise Unreadable(f"Protobuf needs {remedy}")
    from prmonitor.ingest.decode.registry.protobuf.reader import ProtobufReader

    return ProtobufReader(schema, names)


def _taken(column: Column, rows: Ints) -> Column:
    """Of sorted rows, which are nearly always all."""
    return column if len(rows) == len(column) else column[rows]


def _groups(column: Column) -> dict[bytes, Ints]:
    """The rows that hold each distinct span."""
    if len(column) and are_equal(column.data, column.start, column.end):
        return {column.raw(0): np.arange(len(column))}
    codes, first = grouped(column)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    return dict(zip(map(column.raw, first.tolist()), rows, strict=False))


def _message_indexes(frames: Column, is_protobuf: bool) -> Column:
    """After the schema id, Protobuf has a count and that many indexes. The others have none."""
    end = (frames.end if is_protobuf else frames.start).copy()
    indexes = Column(frames.data, np.full(len(frames), kinds.BARE, np.uint8), frames.start, end)
    if is_protobuf:
        _end_indexes(indexes.data, indexes.kind, indexes.start, indexes.end)
    return indexes


def _numbers(encoded: bytes) -> tuple[int, ...]:
    numbers, at = [], 0
    while at < len(encoded):
        number, at = read_varint(buffer(encoded), at)
        numbers.append(number)
    return tuple(numbers[1:])


@kernel
def _end_indexes(data: Bytes, kind: Any, start: Ints, end: Ints) -> None:
    for row in range(len(kind)):
        count, at = read_varint(data, start[row])
        for _ in range(min(count, MAX_DEPTH)):
            at = read_varint(data, at)[1]
        if 0 <= count <= MAX_DEPTH and start[row] < at <= end[row]:
            end[row] = at
        else:
            kind[row], end[row] = kinds.MALFORMED, start[row]
