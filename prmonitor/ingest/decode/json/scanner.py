"""Reading JSON one level at a time, for a whole batch, taking only the members that are wanted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_MESSAGE_BYTES, Column, prefetch_ahead
from prmonitor.ingest.decode.json import tokens
from prmonitor.ingest.decode.json.tokens import peek, skip_space, string, unescape, value
from prmonitor.kernels.hashing import xxh64
from prmonitor.kernels.intrinsics import (
    BLOCK,
    Bytes,
    buffer,
    byte,
    rarely,
    repeats,
    signed,
    unsigned,
    word,
)
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.kernels.spans import copy
from prmonitor.model.events import Ints

_BOM = int.from_bytes("\ufeff".encode(), "little")
_LONGEST_ESCAPE = 6
_PREFIX = np.dtype([(name, np.int64) for name in ("start", "length", "name", "next")])
"""What stands between two values of a map, such as `, "id":`, and the slot of the one after it."""
_PREFIX_BITS = 12


def lines(text: bytes) -> Column:
    """What follows the last line break is a line too, even if it is empty."""
    data = buffer(text)
    end = np.append(np.flatnonzero(data == ord("\n")), len(text))
    return Column(data, np.full(len(end), kinds.BARE, np.uint8), np.append(0, end[:-1] + 1), end)


def documents(texts: Column) -> Column:
    """Take each span as a JSON document. A list or map is checked when it is opened."""
    column = Column(texts.data, texts.kind.copy(), texts.start.copy(), texts.end.copy())
    _documents(column.data, column.kind, column.start, column.end)
    return _unescaped(column)


class MemberNames:
    """Member names, laid out for the scanner."""

    def __init__(self, names: Sequence[str]) -> None:
        encoded = [name.encode() for name in names]
        self.column = Column.of_bytes(encoded)
        self.tags = np.array([_tag_of(name) for name in encoded], np.uint64)
        self.longest = max(map(len, encoded))


def members(maps: Column, names: MemberNames) -> list[Column]:
    """The column under each name. Of members with one name the last stands."""
    shape = len(names.tags), len(maps)
    kind = np.full(shape, kinds.ABSENT, np.uint8)
    start, end = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    scratch = np.empty(max(names.longest * _LONGEST_ESCAPE, BLOCK), np.uint8)
    wanted = names.column.data, names.column.start, names.column.end, names.tags, scratch
    prefixes = np.zeros((1 << _PREFIX_BITS) + 1, _PREFIX)
    _members(maps.data, maps.kind, maps.start, maps.end, wanted, prefixes, (kind, start, end))
    return [_unescaped(Column(maps.data, *found)) for found in zip(kind, start, end, strict=True)]


def items(lists: Column) -> tuple[Ints, Column]:
    """How many items each row has, and all of them.

    A row that is not a list has one item, which is ABSENT or a fault.
    """
    counts = np.empty(len(lists), np.int64)
    found = Column.filled(0, kinds.ABSENT, lists.data)
    for _ in ("count", "fill"):
        out = found.kind, found.start, found.end
        total = _items(lists.data, lists.kind, lists.start, lists.end, counts, out)
        if total > len(found):
            found = Column.filled(total, kinds.ABSENT, lists.data)
    return counts, _unescaped(found)


def _unescaped(column: Column) -> Column:
    """It changes the column's arrays."""
    if not column.has(kinds.ESCAPED):
        return column
    out = np.empty(int((column.end - column.start).sum()) + BLOCK, np.uint8)
    _unescape_all(column.data, column.kind, column.start, column.end, out)
    return Column(buffer(out), column.kind, column.start, column.end)


@kernel
def _unescape_all(data: Bytes, kind: Any, start: Ints, end: Ints, out: Any) -> None:
    to = 0
    for row in range(len(kind)):
        if kind[row] == kinds.ESCAPED:
            kind[row], after = kinds.TEXT, unescape(data, start[row], end[row], out, to)
        else:
            after = copy(out, to, data, start[row], end[row])
        start[row], end[row], to = to, after, after


@kernel
def _documents(data: Bytes, kind: Any, start: Ints, end: Ints) -> None:
    for row in range(len(kind)):
        prefetch_ahead(data, start, row)
        at, stop = start[row], end[row]
        if kind[row] <= kinds.NULL:
            continue
        if stop - at > MAX_MESSAGE_BYTES:
            kind[row] = kinds.TOO_LARGE
            continue
        if stop - at >= 3 and signed(word(data, at)) & 0xFFFFFF == _BOM:
            at += 3
        at = skip_space(data, at, stop)
        if at == stop:
            kind[row] = kinds.EMPTY
        elif byte(data, at) == tokens.OPEN_MAP:
            kind[row], start[row] = kinds.MAP, at
        elif byte(data, at) == tokens.OPEN_LIST:
            kind[row], start[row] = kinds.LIST, at
        else:
            found, after = value(data, at, stop)
            kind[row] = found if skip_space(data, after, stop) == stop else kinds.MALFORMED
            if kind[row] != kinds.MALFORMED:
                quotes = byte(data, at) == tokens.QUOTE
                start[row], end[row] = at + quotes, after - quotes


def _tag_of(name: bytes) -> int:
    """The first seven bytes and the length: all of a short name, in one comparison."""
    return int.from_bytes(name[:7], "little") << 8 | min(len(name), 255)


@kernel
def _index_of(data: Bytes, at: int, end: int, wanted: Any) -> int:
    names, name_start, name_end, tags, _ = wanted
    length = end - at
    head = signed(word(data, at)) & (1 << 8 * min(length, 7)) - 1
    tag = np.uint64(head << 8 | min(length, 255))
    for i in range(len(tags)):
        if tags[i] == tag and name_end[i] - name_start[i] == length:
            same = 7
            while same < length and byte(data, at + same) == byte(names, name_start[i] + same):
                same += 1
            if same >= length:
                return i
    return -1


@kernel
def _read_name(data: Bytes, at: int, end: int, wanted: Any) -> tuple[int, int]:
    """Read past a name and its colon. Give the name's index, and the end or 0."""
    at = skip_space(data, at, end)
    kind, after = string(data, at + 1, end)
    colon = skip_space(data, after, end)
    if (
        kind < kinds.ABSENT
        or peek(data, at, end) != tokens.QUOTE
        or peek(data, colon, end) != tokens.COLON
    ):
        return -1, 0
    start, stop, scratch = at + 1, after - 1, wanted[4]
    if kind != kinds.ESCAPED:
        return _index_of(data, start, stop, wanted), colon + 1
    if stop - start > len(scratch):
        return -1, colon + 1
    return _index_of(scratch, 0, unescape(data, start, stop, scratch, 0), wanted), colon + 1


@inlined
def _open_map(
    data: Bytes, at: int, end: int, wanted: Any, prefixes: Any, out: Any, row: int
) -> int:
    """Note the wanted members of one map. Return MAP, or its fault.

    A producer writes its names in much the same order each time, so a prefix is first compared
    with the one that last came after the prefix before it. Slot 0 has the first.
    """
    out_kind, out_start, out_end = out
    slot = 0
    while True:
        prefix = prefixes[unsigned(slot)]
        length = prefix.length
        if at + 1 == end and byte(data, at) == tokens.CLOSE_MAP:
            return kinds.MAP
        if rarely(not 0 < length < end - at or not repeats(data, at, prefix.start, length)):
            mark = skip_space(data, at + (slot == 0), end)
            if peek(data, mark, end) == tokens.CLOSE_MAP:
                return kinds.MAP if skip_space(data, mark + 1, end) == end else kinds.MALFORMED
            if slot and peek(data, mark, end) != tokens.COMMA:
                return kinds.MALFORMED
            prefix.name, after = _read_name(data, mark + (slot > 0), end, wanted)
            prefix.start, prefix.length = at, max(after - at, 0)
            if not after:
                return kinds.MALFORMED
            prefix.next = 1 + signed(xxh64(data, at, after) >> unsigned(64 - _PREFIX_BITS))
            length = after - at
        at, slot = skip_space(data, at + length, end), prefix.next
        kind, after = value(data, at, end)
        if rarely(kind < kinds.ABSENT):
            return kind
        if prefix.name >= 0:
            quotes, cell = byte(data, at) == tokens.QUOTE, (unsigned(prefix.name), unsigned(row))
            out_kind[cell], out_start[cell], out_end[cell] = kind, at + quotes, after - quotes
        at = after


@kernel
def _members(
    data: Bytes, kind: Any, start: Ints, end: Ints, wanted: Any, prefixes: Any, out: Any
) -> None:
    out_kind, out_start, out_end = out
    for row in range(len(kind)):
        found = kind[row]
        if found == kinds.MAP:
            found = _open_map(data, start[row], end[row], wanted, prefixes, out, row)
        if found < kinds.ABSENT:
            for i in range(len(out_kind)):
                out_kind[i, row], out_start[i, row], out_end[i, row] = found, start[row], end[row]


@inlined
def _open_list(data: Bytes, at: int, end: int, out: Any, slot: int) -> tuple[int, int]:
    """Note the items of one list as far as there is room. Return LIST or its fault, and a count."""
    out_kind, out_start, out_end = out
    at, first = skip_space(data, at + 1, end), slot
    more = peek(data, at, end) != tokens.CLOSE_LIST
    while more:
        kind, after = value(data, at, end)
        if kind < kinds.ABSENT:
            return kind, 1
        if slot < len(out_kind):
            quotes = byte(data, at) == tokens.QUOTE
            out_kind[slot], out_start[slot], out_end[slot] = kind, at + quotes, after - quotes
        at, slot = skip_space(data, after, end), slot + 1
        more = peek(data, at, end) == tokens.COMMA
        if more:
            at = skip_space(data, at + 1, end)
    is_closed = peek(data, at, end) == tokens.CLOSE_LIST and skip_space(data, at + 1, end) == end
    return (kinds.LIST, slot - first) if is_closed else (kinds.MALFORMED, 1)


@kernel
def _items(data: Bytes, kind: Any, start: Ints, end: Ints, counts: Ints, out: Any) -> int:
    out_kind, out_start, out_end = out
    slot = 0
    for row in range(len(kind)):
        found, counts[row] = kind[row], 1
        if found == kinds.LIST:
            found, counts[row] = _open_list(data, start[row], end[row], out, slot)
        if found != kinds.LIST and slot < len(out_kind):
            out_kind[slot] = min(found, kinds.ABSENT)
            out_start[slot], out_end[slot] = start[row], end[row]
        slot += counts[row]
    return slot
