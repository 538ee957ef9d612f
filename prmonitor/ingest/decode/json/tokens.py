"""Kernels that find where one JSON value ends. None reads a byte at or after `end` as data."""

from typing import Any

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_DEPTH
from prmonitor.kernels.intrinsics import (
    BLOCK,
    Bytes,
    between,
    byte,
    rarely,
    signed,
    trailing_zeros,
    unchecked_between,
    word,
)
from prmonitor.kernels.jit import inlined, kernel

QUOTE, BACKSLASH, COMMA, COLON, PLUS, MINUS, POINT, ZERO, NINE = b'"\\,:+-.09'
OPEN_LIST, CLOSE_LIST, OPEN_MAP, CLOSE_MAP = b"[]{}"
LOWER_CASE = 32
"""The bit that makes a letter lower case."""
_SPACES = sum(1 << space for space in b" \t\r\n")
_E, _U = b"eu"
_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    int.from_bytes(text, "little") for text in (b"true", b"false", b"null", b"NaN", b"Infinity")
)
_ESCAPES = tuple(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))


@inlined
def peek(data: Bytes, at: int, end: int) -> int:
    return byte(data, at) if at < end else 0


@inlined
def is_sign(character: int) -> bool:
    return (character == PLUS) | (character == MINUS)


@inlined
def skip_space(data: Bytes, at: int, end: int) -> int:
    while at < end and rarely(byte(data, at) <= 32) and _SPACES >> byte(data, at) & 1:
        at += 1
    return at


@kernel
def _escape(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The code unit of the escape whose backslash is at `at`, or -1, and where it ends."""
    letter = peek(data, at + 1, end)
    for name, meaning in _ESCAPES:
        if letter == name:
            return meaning, at + 2
    code = 0
    for i in range(at + 2, at + 6):
        digit = peek(data, i, end)
        if letter == _U and ZERO <= digit <= NINE:
            code = code * 16 + digit - ZERO
        elif letter == _U and 97 <= digit | LOWER_CASE <= 102:
            code = code * 16 + (digit | LOWER_CASE) - 87
        else:
            return -1, end
    return code, at + 6


@kernel
def unescape(data: Bytes, at: int, end: int, out: Any, written: int) -> int:
    """Write a valid string's content as UTF-8, which is never longer, and return where it ends."""
    while at < end:
        if byte(data, at) != BACKSLASH:
            out[written] = byte(data, at)
            at, written = at + 1, written + 1
            continue
        code, at = _escape(data, at, end)
        if 0xD800 <= code < 0xDC00 and peek(data, at, end) == BACKSLASH:
            low, after = _escape(data, at, end)
            if 0xDC00 <= low < 0xE000:
                code, at = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF), after
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        out[written] = (0xFF80 >> more) & 0xFF | code >> 6 * more if more else code
        for i in range(1, more + 1):
            out[written + i] = 0x80 | (code >> 6 * (more - i)) & 0x3F
        written += more + 1
    return written


@kernel
def _escaped_string(data: Bytes, at: int, end: int) -> tuple[int, int]:
    while at < end and byte(data, at) != QUOTE:
        at = _escape(data, at, end)[1] if byte(data, at) == BACKSLASH else at + 1
    return (kinds.ESCAPED, at + 1) if at < end else (kinds.MALFORMED, end)


@inlined
def string(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """From just after the opening quote to just after the closing one."""
    while at < end:
        stops = between(data, at, QUOTE, QUOTE) | between(data, at, BACKSLASH, BACKSLASH)
        if stops:
            at += trailing_zeros(stops)
            if rarely(at >= end or byte(data, at) != QUOTE):
                return _escaped_string(data, at, end)
            return kinds.TEXT, at + 1
        at += BLOCK
    return kinds.MALFORMED, end


@inlined
def digits(data: Bytes, at: int, end: int) -> int:
    """Where the run of digits from `at` ends."""
    while at < end:
        run = trailing_zeros(~between(data, at, ZERO, NINE))
        at += run
        if run < BLOCK:
            break
    return min(at, end)


@inlined
def _literal(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Without a branch, which a random boolean would mispredict."""
    text = signed(word(data, at))
    is_null, is_false = text & 0xFFFFFFFF == _NULL, text & 0xFFFFFFFFFF == _FALSE
    after = at + 4 + is_false
    is_valid = ((text & 0xFFFFFFFF == _TRUE) | is_null | is_false) & (after <= end)
    return (kinds.NULL if is_null else kinds.BOOLEAN) if is_valid else kinds.MALFORMED, after


@inlined
def _number(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """One that fits a block and has no exponent is read from its masks, whatever its length."""
    if rarely(at >= len(data) - BLOCK):
        return _any_number(data, at, end)
    # The next value waits for this, and not for the checks.
    length = trailing_zeros(~unchecked_between(data, at, MINUS, NINE))
    digit, sign = unchecked_between(data, at, ZERO, NINE), byte(data, at) == MINUS
    others = ~digit & (1 << length) - 1 ^ sign
    point = others & -others & unchecked_between(data, at, POINT, POINT)
    lacks_digit = (1 << sign | point << 1) & ~digit
    has_leading_zero = (byte(data, at + sign) == ZERO) & (digit >> sign + 1)
    is_odd = others ^ point | lacks_digit | has_leading_zero != 0 or length >= min(end - at, BLOCK)
    if rarely(is_odd or byte(data, at + length) | LOWER_CASE == _E):
        return _any_number(data, at, end)
    return kinds.NUMBER, at + length


@kernel
def _any_number(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """NaN and Infinity are not JSON, but Python writes them."""
    first = at + (peek(data, at, end) == MINUS)
    after = digits(data, first, end)
    if after == first:
        if first + 8 <= end and signed(word(data, first)) == _INFINITY:
            return kinds.NUMBER, first + 8
        is_nan = at + 3 <= end and signed(word(data, at)) & 0xFFFFFF == _NAN
        return (kinds.NUMBER, at + 3) if is_nan else (kinds.MALFORMED, end)
    is_valid = byte(data, first) != ZERO or after == first + 1
    if peek(data, after, end) == POINT:
        first, after = after + 1, digits(data, after + 1, end)
        is_valid &= after > first
    if peek(data, after, end) | LOWER_CASE == _E:
        first = after + 1 + is_sign(peek(data, after + 1, end))
        after = digits(data, first, end)
        is_valid &= after > first
    return (kinds.NUMBER if is_valid else kinds.MALFORMED), after


@kernel
def _container(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Pass over a list or map a block at a time, checking only that quotes and brackets pair up.

    What is inside is checked if a path leads there, so features nobody reads cost little.
    """
    depth = maps = inside = escaped = 0
    while at < end:
        backslashes = between(data, at, BACKSLASH, BACKSLASH) & ~escaped
        while backslashes:
            first = backslashes & -backslashes
            escaped |= first << 1
            backslashes &= ~(first * 3)
        quoted = between(data, at, QUOTE, QUOTE) & ~escaped
        for shift in (1, 2, 4, 8, 16):  # A running parity: set from each opening quote on.
            quoted ^= quoted << shift
        quoted ^= inside
        opening = between(data, at, OPEN_LIST, OPEN_LIST) | between(data, at, OPEN_MAP, OPEN_MAP)
        brackets = between(data, at, CLOSE_LIST, CLOSE_LIST)
        brackets = (brackets | opening | between(data, at, CLOSE_MAP, CLOSE_MAP)) & ~quoted
        while brackets:
            i = trailing_zeros(brackets)
            is_map = peek(data, at + i, end) > CLOSE_LIST
            if at + i >= end:
                return kinds.MALFORMED, end
            if opening >> i & 1:
                depth, maps = depth + 1, maps << 1 | is_map
                if depth >= MAX_DEPTH:
                    return kinds.TOO_DEEP, end
            elif maps & 1 != is_map:
                return kinds.MALFORMED, end
            elif depth == 1:
                return (kinds.MAP if is_map else kinds.LIST), at + i + 1
            else:
                depth, maps = depth - 1, maps >> 1
            brackets &= brackets - 1
        inside, escaped = -(quoted >> BLOCK - 1 & 1), escaped >> BLOCK
        at += BLOCK
    return kinds.MALFORMED, end


@inlined
def value(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The kind of the value that begins at `at`, and where it ends."""
    first = peek(data, at, end)
    if first == QUOTE:
        return string(data, at + 1, end)
    if first < OPEN_LIST:
        return _number(data, at, end)
    if first | LOWER_CASE == OPEN_MAP:
        return _container(data, at, end)
    return _literal(data, at, end)
