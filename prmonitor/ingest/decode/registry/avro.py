"""Avro. A schema is compiled to a program, which a kernel runs on each message."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_DEPTH, MAX_MESSAGE_BYTES, Column
from prmonitor.ingest.decode.registry import writer
from prmonitor.ingest.decode.registry.client import Schema, Unreadable
from prmonitor.ingest.decode.registry.writer import SKIP, write
from prmonitor.kernels.intrinsics import Bytes, rarely, signed, unsigned, word
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.kernels.spans import copy
from prmonitor.kernels.varint import varint
from prmonitor.model.events import Ints

# An instruction writes its literal, reads so many bytes or one of these two, and then acts.
_VARINT, _SIZED = -1, -2
# An action is one of the ways in which `writer` writes a value, or one of these.
_JUMP, _BRANCH, _BOOLEAN, _CALL, _RETURN, _OPEN, _NEXT, _SKIP_BLOCKS, _STOP = range(-9, 0)

_PRIMITIVES = {
    "null": (0, SKIP),
    "boolean": (1, SKIP),
    "int": (_VARINT, writer.INTEGER),
    "long": (_VARINT, writer.INTEGER),
    "float": (4, writer.FLOAT),
    "double": (8, writer.DOUBLE),
    "string": (_SIZED, writer.STRING),
    "bytes": (_SIZED, writer.BYTES),
}
_LOGICAL = {
    ("int", "date"): writer.DATE,
    ("long", "local-timestamp-millis"): writer.LOCAL_MS,
    ("long", "local-timestamp-micros"): writer.LOCAL_US,
    ("long", "local-timestamp-nanos"): writer.LOCAL_NS,
    ("bytes", "decimal"): writer.DECIMAL,
    ("fixed", "decimal"): writer.DECIMAL,
    ("fixed", "uuid"): writer.UUID,
}
"""Other logical types are more useful as the number or text that carries them."""
_UUID_BYTES = 16


@dataclass(eq=False)
class _Type:
    kind: str
    width: int = 0
    how: int = SKIP
    scale: int = 0
    names: list[str] = field(default_factory=list)
    """Of a record's fields, or an enum's symbols."""
    parts: list["_Type"] = field(default_factory=list)
    """A record's fields, a union's branches, or what an array or a map holds."""


class AvroReader:
    def __init__(self, schema: Schema, names: Collection[str] | None) -> None:
        try:
            named: dict[str, _Type] = {}
            for text in (*schema.references.values(), schema.text):
                root = _parsed(json.loads(text), "", named)
            self._abridged, self._whole = (_Compiler(own).compile(root) for own in (names, None))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise Unreadable(repr(error)) from error

    def __call__(self, payloads: Column, indexes: tuple[int, ...], is_whole: bool) -> Column:
        program = self._whole if is_whole else self._abridged
        stack = np.empty(MAX_DEPTH, np.int64)
        return writer.transcode(partial(_transcode, program, stack), payloads)


def _parsed(schema: Any, namespace: str, named: dict[str, _Type]) -> _Type:
    if isinstance(schema, list):
        return _Type("union", parts=[_parsed(branch, namespace, named) for branch in schema])
    if isinstance(schema, str):
        is_primitive = schema in _PRIMITIVES
        return (
            _Type(schema, *_PRIMITIVES[schema])
            if is_primitive
            else _found(schema, namespace, named)
        )
    if not isinstance(kind := schema["type"], str):
        return _parsed(kind, namespace, named)
    if kind in ("array", "map"):
        inner = schema["items" if kind == "array" else "values"]
        return _Type(kind, parts=[_parsed(inner, namespace, named)])
    if kind in _PRIMITIVES:
        own = _Type(kind, *_PRIMITIVES[kind])
    elif kind in ("record", "error", "enum", "fixed"):
        own = _defined(schema, namespace, named)
    else:
        return _found(kind, namespace, named)
    _annotate(own, schema)
    return own


def _found(name: str, namespace: str, named: dict[str, _Type]) -> _Type:
    """A name with a dot is whole. Like Java, look for any other outside all namespaces too."""
    if found := named.get(name if "." in name else f"{namespace}.{name}") or named.get(name):
        return found
    raise Unreadable(f"it does not define the type {name!r}")


def _annotate(own: _Type, schema: dict[str, Any]) -> None:
    """A logical type that is invalid is ignored, as the specification asks."""
    how = _LOGICAL.get((own.kind, str(schema.get("logicalType"))), own.how)
    if how == writer.DECIMAL:
        with suppress(ValueError, TypeError, OverflowError):
            own.how, own.scale = how, _size(schema.get("scale", 0))
    elif how != writer.UUID or own.width == _UUID_BYTES:
        own.how = how


def _defined(schema: dict[str, Any], namespace: str, named: dict[str, _Type]) -> _Type:
    """It has its name before its fields are parsed, since they may refer to it."""
    given, _, name = str(schema["name"]).rpartition(".")
    namespace = given or schema.get("namespace", namespace) or ""
    own = named[f"{namespace}.{name}".lstrip(".")] = _Type(schema["type"])
    if own.kind == "fixed":
        own.width, own.how = _size(schema["size"]), writer.BYTES
    elif own.kind == "enum":
        own.names = list(map(str, schema["symbols"]))
    else:
        own.kind, own.names = "record", [str(part["name"]) for part in schema["fields"]]
        own.parts = [_parsed(part["type"], namespace, named) for part in schema["fields"]]
    return own


def _size(value: Any) -> int:
    if not 0 <= int(value) <= MAX_MESSAGE_BYTES:
        raise ValueError(f"{value} is not a size")
    return int(value)


class _Compiler:
    """Each record is a subroutine, or two: one that writes it and one that passes over it."""

    def __init__(self, names: Collection[str] | None) -> None:
        """Fields with other names are left out. With None, all are kept."""
        self._names = names
        self._code: list[list[int]] = []
        self._literals = writer.Literals()
        self._calls: list[tuple[int, _Type, bool]] = []

    def compile(self, root: _Type) -> tuple[Ints, Bytes]:
        self._value(root, "", True)
        self._add(_STOP)
        starts: dict[tuple[_Type, bool], int] = {}
        for call, record, is_kept in self._calls:  # It grows meanwhile.
            if (record, is_kept) not in starts:
                starts[record, is_kept] = len(self._code)
                self._record(record, is_kept)
            self._code[call][1] = starts[record, is_kept]
        return np.array(self._code), self._literals.data()

    def _add(self, action: int, literal: str = "", width: int = 0, argument: int = 0) -> int:
        self._code.append([action, argument, width, *self._literals.add(literal)])
        return len(self._code) - 1

    def _land(self, *jumps: int) -> None:
        """Lead these to the instruction that is added next."""
        for jump in jumps:
            self._code[jump][1] = len(self._code)

    def _record(self, record: _Type, is_kept: bool) -> None:
        separator = "{"
        for name, part in zip(record.names, record.parts, strict=True):
            if is_kept and (self._names is None or name in self._names):
                self._value(part, f"{separator}{json.dumps(name)}:", True)
                separator = ","
            else:
                self._value(part, "", False)
        self._add(_RETURN, ("}" if separator == "," else "{}") * is_kept)

    def _value(self, own: _Type, before: str, is_kept: bool) -> None:
        if own.kind == "record":
            self._calls.append((self._add(_CALL, before), own, is_kept))
        elif own.kind in ("array", "map"):
            self._items(own, before, is_kept)
        elif own.kind == "union":
            self._add(_BRANCH, before, _VARINT, len(own.parts))
            ends = []
            for jump, part in [(self._add(_JUMP), part) for part in own.parts]:
                self._land(jump)
                self._value(part, "", is_kept)
                ends.append(self._add(_JUMP))
            self._land(*ends)
        elif own.kind == "enum":
            self._add(_BRANCH, before, _VARINT, len(own.names))
            self._land(*[self._add(_JUMP, json.dumps(name) * is_kept) for name in own.names])
        elif not is_kept:
            self._add(SKIP, "", own.width)
        elif own.kind == "boolean":
            self._add(_BOOLEAN, before, own.width)
            self._land(self._add(_JUMP, "false"), self._add(_JUMP, "true"))
        else:
            self._add(own.how, before + "null" * (own.kind == "null"), own.width, own.scale)

    def _items(self, own: _Type, before: str, is_kept: bool) -> None:
        [item], is_map = own.parts, own.kind == "map"
        if item.width > 0 and not is_map and not is_kept:
            self._add(_SKIP_BLOCKS, argument=item.width)
            return
        opening, comma, colon, closing = ("{,:}" if is_map else "[,:]") if is_kept else [""] * 4
        self._add(_OPEN, before + opening)
        first = self._add(_NEXT)
        if is_map:
            self._add(writer.STRING if is_kept else SKIP, width=_SIZED)
        self._value(item, colon * is_map, is_kept)
        later = self._add(_NEXT)
        self._add(_JUMP, comma, argument=first + 1)
        self._land(first, later)
        self._add(SKIP, closing)


@inlined
def _read(data: Bytes, at: int, end: int, width: int) -> tuple[int, int, int]:
    """The value as a number and as a span. It ends past `end` if it is damaged."""
    if width >= 0:
        return signed(word(data, at)), at, at + width
    number, at = varint(data, at, end)
    if width == _VARINT:
        return number, at, at
    return number, at, at + number if 0 <= number <= end - at else end + 1


@inlined
def _block(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """How many items follow. After a negative count comes their size, which is not needed."""
    count, at = varint(data, at, end)
    return (-count, varint(data, at, end)[1]) if count < 0 else (count, at)


@inlined
def _run(
    program: Any, stack: Ints, data: Bytes, at: int, end: int, out: Any, row: int, to: int
) -> tuple[int, int]:
    """BARE or the message's fault, and where its text ends.

    For each level of nesting, the stack has where to return or how many items the block has left.
    """
    code, literals = program
    step = depth = 0
    # Nulls take no bytes, so a damaged count could ask for any number of them. This is enough for
    # an item and MAX_DEPTH records around each byte.
    budget = 2 * MAX_DEPTH * (end - at + MAX_DEPTH)
    while at <= end and budget >= 0:
        own = code[unsigned(step)]
        action, argument, step = own[0], own[1], step + 1
        to = copy(out[0], to, literals, own[3], own[4])
        number, first, at = _read(data, at, end, own[2])
        if at > end:
            break
        if action >= SKIP:
            number = argument if action == writer.DECIMAL else number
            to = write(out, row, to, action, number, data, first, at)
        elif action == _JUMP:
            step = argument
        elif action == _BRANCH:
            if not 0 <= number < argument:
                break
            step += number
        elif action == _BOOLEAN:
            step += number & 0xFF != 0
        elif action in (_CALL, _OPEN):
            if depth == MAX_DEPTH:
                return kinds.TOO_DEEP, to
            stack[depth], depth, budget = step * (action == _CALL), depth + 1, budget - 1
            step = argument if action == _CALL else step
        elif action == _RETURN:
            step, depth = stack[depth - 1], depth - 1
        elif action == _NEXT:
            left = stack[depth - 1]
            if not left:
                left, at = _block(data, at, end)
            if left:
                stack[depth - 1], budget = left - 1, budget - MAX_DEPTH
            else:
                step, depth = argument, depth - 1
        elif action == _SKIP_BLOCKS:
            left, at = _block(data, at, end)
            at = at + left * argument if 0 <= left <= end - at else end + 1
            step -= left > 0
        else:
            return kinds.BARE, to
    return kinds.MALFORMED, to


@kernel
def _transcode(
    program: Any, stack: Ints, data: Bytes, start: Ints, end: Ints, out: Any, texts: Any
) -> int:
    to, (kind, ends), noted = 0, texts, out[2]
    for row in range(len(start)):
        before = to, noted[0]
        kind[row], to = _run(program, stack, data, start[row], end[row], out, row, to)
        if rarely(kind[row] != kinds.BARE):  # A damaged count may have deferred millions of values.
            to, noted[0] = before
        ends[row] = to
    return to
