"""A kernel reads one level of a batch's Protobuf messages, by tables made from their schema.

The messages inside them are deferred values, which the next call of the kernel reads together.
"""

import json
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import Column
from prmonitor.ingest.decode.registry import writer
from prmonitor.ingest.decode.registry.client import Schema
from prmonitor.ingest.decode.registry.protobuf import wire
from prmonitor.ingest.decode.registry.protobuf.descriptors import DECIMAL, message_types
from prmonitor.model.events import Ints

_MAX_LEVELS = 100
"""As in Google's parsers. Each entry of a map is a level."""
_TIMESTAMP, _VALUE = "google.protobuf.Timestamp", "google.protobuf.Value"
_NULL = f"{_VALUE}.null_value"
_UNWRAPPED = ("google/protobuf/wrappers.proto", "google/protobuf/struct.proto")
"""Each message of these files stands for the one value that it holds."""
_NO_MESSAGE = np.zeros((), wire.MESSAGE).item()
_TYPES = {
    Field.TYPE_DOUBLE: (wire.FIXED64, wire.AS_IS, writer.DOUBLE),
    Field.TYPE_FLOAT: (wire.FIXED32, wire.AS_IS, writer.FLOAT),
    Field.TYPE_INT64: (wire.VARINT, wire.AS_IS, writer.INTEGER),
    Field.TYPE_UINT64: (wire.VARINT, wire.AS_IS, writer.UNSIGNED),
    Field.TYPE_SINT64: (wire.VARINT, wire.SINT64, writer.INTEGER),
    Field.TYPE_FIXED64: (wire.FIXED64, wire.AS_IS, writer.UNSIGNED),
    Field.TYPE_SFIXED64: (wire.FIXED64, wire.AS_IS, writer.INTEGER),
    Field.TYPE_INT32: (wire.VARINT, wire.INT32, writer.INTEGER),
    Field.TYPE_UINT32: (wire.VARINT, wire.UINT32, writer.INTEGER),
    Field.TYPE_SINT32: (wire.VARINT, wire.SINT32, writer.INTEGER),
    Field.TYPE_FIXED32: (wire.FIXED32, wire.UINT32, writer.INTEGER),
    Field.TYPE_SFIXED32: (wire.FIXED32, wire.INT32, writer.INTEGER),
    Field.TYPE_BOOL: (wire.VARINT, wire.BOOL, writer.INTEGER),
    Field.TYPE_ENUM: (wire.VARINT, wire.INT32, writer.INTEGER),
    Field.TYPE_STRING: (wire.SIZED, wire.AS_IS, writer.STRING),
    Field.TYPE_BYTES: (wire.SIZED, wire.AS_IS, writer.BYTES),
    Field.TYPE_MESSAGE: (wire.SIZED, wire.AS_IS, writer.MESSAGE),
    Field.TYPE_GROUP: (wire.GROUP, wire.AS_IS, writer.MESSAGE),
}


class ProtobufReader:
    def __init__(self, schema: Schema, names: Collection[str] | None) -> None:
        self._types = message_types(schema)
        self._abridged, self._whole = (_Tables(self._types.values(), own) for own in (names, None))

    def __call__(self, payloads: Column, indexes: tuple[int, ...], is_whole: bool) -> Column:
        if not (message := self._types.get(indexes or (0,))):
            return Column.filled(len(payloads), kinds.MALFORMED)
        tables = self._whole if is_whole else self._abridged
        return _read(tables.arrays, 1, payloads, np.full(len(payloads), tables.index(message)))


def _read(tables: Any, level: int, payloads: Column, types: Ints) -> Column:
    if level > _MAX_LEVELS:
        return Column.filled(len(payloads), kinds.TOO_DEEP)
    if (is_continued := types == wire.CONTINUED).any():
        # A message that comes in several pieces is their concatenation.
        payloads, firsts = payloads.packed(), np.flatnonzero(~is_continued)
        payloads.end[firsts] = np.maximum.reduceat(payloads.end, firsts)
        payloads.end[is_continued] = payloads.start[is_continued]
    seen = np.empty(len(tables[1]), wire.SEEN)
    inner = {writer.MESSAGE: partial(_read, tables, level + 1)}
    return writer.transcode(partial(wire.transcode, tables, seen, types), payloads, inner)


class _Tables:
    """What the kernel needs to know of some messages, and of all that they may hold."""

    def __init__(self, roots: Collection[Any], names: Collection[str] | None) -> None:
        """Fields with other names are left out. With None, all are kept."""
        self._names = names
        self._literals = writer.Literals()
        self._indexes: dict[str, int] = {}
        self._waiting: list[Any] = []
        self._fields: list[tuple[int, ...]] = []
        self._symbols: list[tuple[int, ...]] = []
        for root in roots:
            self.index(root)
        messages = [_NO_MESSAGE, *map(self._message, self._waiting)]  # It grows meanwhile.
        self.arrays = (
            np.array(messages, wire.MESSAGE),
            np.array(self._fields, wire.FIELD),
            np.array(self._symbols, wire.SYMBOL),
            self._literals.data(),
        )

    def index(self, message: Any) -> int:
        if message.full_name not in self._indexes:
            self._waiting.append(message)
            self._indexes[message.full_name] = len(self._waiting)  # After CONTINUED.
        return self._indexes[message.full_name]

    def _message(self, message: Any) -> tuple[int, ...]:
        first, (befores, closing) = len(self._fields), self._layout(message)
        oneofs = {own.containing_oneof for own in befores} - {None}
        # One that is left out still unsets the others of its oneof.
        rivals = [own for oneof in oneofs for own in oneof.fields if own not in befores]
        slots: dict[Any, int] = {}
        for own in [*befores, *rivals]:
            slot = slots.setdefault(own.containing_oneof or own, len(self._fields))
            is_null = own not in rivals and not own.is_repeated and message.full_name != _VALUE
            literals = (
                *self._literals.add(befores.get(own, "")),
                *self._literals.add("null" * is_null),
            )
            kind = self._type(own, own in rivals)
            self._fields.append((own.number, slot, _form(own), *literals, *kind))
        return (
            first,
            len(self._fields),
            message.full_name == _TIMESTAMP,
            *self._literals.add(closing),
        )

    def _layout(self, message: Any) -> tuple[dict[Any, str], str]:
        """The fields that are kept, each with the text before it, and the text after the last."""
        by_number = message.fields_by_number
        if message.GetOptions().map_entry:
            quote = '"' * (by_number[1].type != Field.TYPE_STRING)
            return {by_number[1]: quote, by_number[2]: f"{quote}:"}, ""
        if _is_decimal(message):
            return {by_number[1]: "", by_number[3]: "e"}, ""
        is_plain = message.full_name != _TIMESTAMP and message.file.name not in _UNWRAPPED
        befores: dict[Any, str] = {}
        closing = ""
        for own in self._kept(message) if is_plain else message.fields:
            name = f"{',' if befores else '{'}{json.dumps(own.name)}:" * is_plain
            is_map = own.message_type and own.message_type.GetOptions().map_entry
            opening, after = ("{}" if is_map else "[]") if own.is_repeated else ("", "")
            befores[own], closing = closing + name + opening, after
        return befores, closing + ("}" if befores else "{}") * is_plain

    def _kept(self, message: Any) -> Iterator[Any]:
        return (own for own in message.fields if self._names is None or own.name in self._names)

    def _type(self, field: Any, is_left_out: bool) -> tuple[int, ...]:
        """Its columns of `FIELD` from `wire_type` on."""
        wire_type, coding, how = _TYPES[field.type]
        first = len(self._symbols)
        if is_left_out:
            return wire_type, coding, writer.SKIP, 0, first, first, False
        if _is_decimal(field.containing_type):
            coding, how = (coding, writer.DECIMAL) if field.number == 1 else (wire.NEGATED, how)
        names = _spellings(field)
        self._symbols += [(number, *self._literals.add(names[number])) for number in sorted(names)]
        message = self.index(field.message_type) if field.message_type else 0
        is_closed = bool(field.enum_type and field.enum_type.is_closed)
        return wire_type, coding, how, message, first, len(self._symbols), is_closed


def _is_decimal(message: Any) -> bool:
    """By its fields too, since any schema may define a message of this name."""
    if message.full_name != DECIMAL:
        return False
    types = {own.number: own.type for own in message.fields}
    return bool((types.get(1), types.get(3)) == (Field.TYPE_BYTES, Field.TYPE_INT32))


def _spellings(field: Any) -> dict[int, str]:
    """The texts that stand for a field's numbers."""
    if field.full_name == _NULL:
        return {0: "null"}
    if field.enum_type:
        return {own.number: json.dumps(own.name) for own in reversed(field.enum_type.values)}
    if field.type != Field.TYPE_BOOL:
        return {}
    is_key = field.containing_type.GetOptions().map_entry and field.number == 1
    return {0: "False", 1: "True"} if is_key else {0: "false", 1: "true"}


def _form(field: Any) -> int:
    if field.is_repeated:
        return wire.REPEATED
    is_always_set = field.containing_type.GetOptions().map_entry or field.full_name == _NULL
    return wire.OPTIONAL if field.has_presence and not is_always_set else wire.IMPLICIT
