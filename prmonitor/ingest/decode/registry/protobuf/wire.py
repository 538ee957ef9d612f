"""The kernel that writes one level of Protobuf messages as JSON, and the tables that it goes by."""

from typing import Any

import numpy as np

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.json.tokens import COMMA
from prmonitor.ingest.decode.registry import writer
from prmonitor.ingest.decode.registry.writer import integer, put, write
from prmonitor.kernels.intrinsics import Bytes, put_word, signed, unsigned, word
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.kernels.spans import copy
from prmonitor.kernels.varint import varint
from prmonitor.model.events import Ints

# The wire types.
VARINT, FIXED64, SIZED, GROUP, _GROUP_END, FIXED32 = range(6)
# How the bits on the wire make a number. NEGATED turns a decimal's scale into an exponent.
AS_IS, INT32, UINT32, SINT32, SINT64, BOOL, NEGATED = range(7)
# Off the wire, an IMPLICIT field is its zero, and any other is its `unset` text.
IMPLICIT, OPTIONAL, REPEATED = range(3)
CONTINUED = 0
"""The message type of a further piece of the message before it. It has no fields and no text."""


def _table(columns: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in columns.split()])


MESSAGE = _table("fields fields_end is_timestamp closing closing_end")
FIELD = _table(
    "number slot form before before_end unset unset_end "
    "wire_type coding how message symbols symbols_end is_closed"
)
"""The fields of a oneof share a `slot`. `before`, `unset` and `closing` are spans of literals."""
SYMBOL = _table("number name name_end")
SEEN = _table("field first_tag number start end")
"""For each slot: which field is set, where that first occurs, and its last value."""

_LOW_HALF = 0xFFFF_FFFF
_NULL = int.from_bytes(b"null", "little")
_MAX_SECONDS = 9 * 10**15
"""More would overflow as milliseconds."""


@inlined
def _value(data: Bytes, at: int, end: int, wire_type: int) -> tuple[int, int, int]:
    """As a number and as a span. It ends past `end` if it is damaged."""
    if wire_type in (FIXED64, FIXED32):
        return signed(word(data, at)), at, at + (8 if wire_type == FIXED64 else 4)
    zigzag, at = varint(data, at, end)
    number = zigzag << 1 ^ zigzag >> 63
    if wire_type == VARINT:
        return number, at, at
    return number, at, at + number if wire_type == SIZED and 0 <= number <= end - at else end + 1


@kernel
def _group(data: Bytes, at: int, end: int, tag: int) -> tuple[int, int]:
    """Where the group that this tag opened stops, and where its closing tag does."""
    depth = 1
    while at < end:
        inner, _, after = _value(data, at, end, VARINT)
        depth += (inner & 7 == GROUP) - (inner & 7 == _GROUP_END)
        if not depth:
            return at, after if inner == tag + 1 else end + 1
        at = after if GROUP <= inner & 7 <= _GROUP_END else _value(data, after, end, inner & 7)[2]
    return end, end + 1


@inlined
def _next(data: Bytes, at: int, end: int) -> tuple[int, int, int, int, int]:
    """A tag, its value as a number and as a span, and where the next tag is, or past `end`."""
    tag, _, at = _value(data, at, end, VARINT)
    if at > end or not 8 <= tag <= _LOW_HALF:
        return tag, 0, end, end, end + 1
    if tag & 7 == GROUP:
        stop, after = _group(data, at, end, tag)
        return tag, 0, at, stop, after
    number, start, stop = _value(data, at, end, tag & 7)
    return tag, number, start, stop, stop


@inlined
def _is_of(field: Any, tag: int) -> bool:
    """A value of another wire type counts as an unknown field, unless it is a packed list."""
    if tag >> 3 != field.number:
        return False
    is_packed = tag & 7 == SIZED and field.form == REPEATED and field.wire_type != GROUP
    return bool(tag & 7 == field.wire_type or is_packed)


@inlined
def _decoded(number: int, coding: int) -> int:
    if coding == AS_IS:
        return number
    if coding == BOOL:
        return min(number & _LOW_HALF | number >> 32 & _LOW_HALF, 1)
    if coding in (INT32, NEGATED):
        return number << 32 >> 32 if coding == INT32 else -(number << 32 >> 32)
    number = number if coding == SINT64 else number & _LOW_HALF
    return number if coding == UINT32 else number >> 1 & 2**63 - 1 ^ -(number & 1)


@inlined
def _write_one(
    tables: Any, field: Any, out: Any, row: int, to: int, data: Bytes, value: tuple[int, int, int]
) -> int:
    """An enum's number is written only if it has no name. In a closed enum that is no value."""
    _, _, symbols, literals = tables
    number, start, stop = value
    number = 0 if field.how == writer.DECIMAL else _decoded(number, field.coding)
    low, high = field.symbols, field.symbols_end
    while low < high:
        middle = low + high >> 1
        if symbols[middle].number == number:
            return copy(out[0], to, literals, symbols[middle].name, symbols[middle].name_end)
        low, high = (middle + 1, high) if symbols[middle].number < number else (low, middle)
    if field.is_closed:
        put_word(out[0], to, _NULL)
        return to + 4
    return write(out, row, to, field.how, number, data, start, stop)


@kernel
def _write_all(
    tables: Any, field: Any, own: Any, out: Any, row: int, to: int, data: Bytes, end: int
) -> tuple[bool, int]:
    """Each item of a list or a map, or each piece of a message. A packed list may be damaged."""
    count, at, packed_end = 0, own.first_tag, 0
    while at < own.end:
        if at < packed_end:
            number, start, stop = _value(data, at, packed_end, field.wire_type)
            if stop > packed_end:
                return False, to
            at = stop
        else:
            tag, number, start, stop, at = _next(data, at, end)
            if not _is_of(field, tag):
                continue
            if tag & 7 != field.wire_type:
                at, packed_end = start, stop
                continue
        if count and field.form == REPEATED:
            to = put(out[0], to, COMMA)
        if field.how == writer.MESSAGE:
            number = field.message if field.form == REPEATED or not count else CONTINUED
        to, count = _write_one(tables, field, out, row, to, data, (number, start, stop)), count + 1
    return True, to


@inlined
def _find(fields: Any, message: Any, seen: Any, data: Bytes, at: int, end: int) -> bool:
    """Fill in `seen`, and say whether the message is sound."""
    for index in range(message.fields, message.fields_end):
        seen[unsigned(index)].field = -1
    while at < end:
        tag, number, start, stop, after = _next(data, at, end)
        for index in range(message.fields, message.fields_end):
            if _is_of(fields[unsigned(index)], tag):
                own = seen[unsigned(fields[unsigned(index)].slot)]
                if own.field != index:
                    own.field, own.first_tag = index, at
                own.number, own.start, own.end = number, start, stop
                break
        at = after
    return at == end


@inlined
def _write_message(
    tables: Any, message: Any, seen: Any, out: Any, row: int, to: int, data: Bytes, end: int
) -> tuple[bool, int]:
    """Whether it is sound, and where its text ends."""
    _, fields, _, literals = tables
    is_sound, milliseconds = True, 0
    for index in range(message.fields, message.fields_end):
        field = fields[unsigned(index)]
        own = seen[unsigned(field.slot)]
        to, is_set = copy(out[0], to, literals, field.before, field.before_end), own.field == index
        value = (own.number, own.start, own.end) if is_set else (field.message, end, end)
        if message.is_timestamp:
            number = max(min(_decoded(value[0], field.coding), _MAX_SECONDS), -_MAX_SECONDS)
            milliseconds += number * 1000 if field.number == 1 else number // 1_000_000
        elif is_set and (field.form == REPEATED or field.how == writer.MESSAGE):
            is_whole, to = _write_all(tables, field, own, out, row, to, data, end)
            is_sound &= is_whole
        elif is_set or (field.form == IMPLICIT and own.field < 0):
            to = _write_one(tables, field, out, row, to, data, value)
        else:
            to = copy(out[0], to, literals, field.unset, field.unset_end)
    if message.is_timestamp:
        to = integer(out[0], to, milliseconds, True)
    return is_sound, copy(out[0], to, literals, message.closing, message.closing_end)


@kernel
def transcode(
    tables: Any, seen: Any, types: Ints, data: Bytes, start: Ints, end: Ints, out: Any, texts: Any
) -> int:
    messages, fields, _, _ = tables
    to, (kind, ends) = 0, texts
    for row in range(len(start)):
        message = messages[unsigned(types[row])]
        is_sound = _find(fields, message, seen, data, start[row], end[row])
        if is_sound:
            is_sound, to = _write_message(tables, message, seen, out, row, to, data, end[row])
        kind[row], ends[row] = kinds.BARE if is_sound else kinds.MALFORMED, to
    return to
