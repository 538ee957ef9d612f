"""A column as float64, correctly rounded."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import Column, prefetch_ahead, trim
from prmonitor.ingest.decode.json import tokens
from prmonitor.ingest.decode.json.tokens import LOWER_CASE, digits, is_sign, peek
from prmonitor.kernels.intrinsics import (
    Bytes,
    between,
    byte,
    fma,
    signed,
    trailing_zeros,
    unchecked_word,
    unsigned,
    word,
)
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats, Ints

TENS = 10 ** np.arange(19)

_E = ord("e")
_DIGITS = 18
_FULL = 10 ** (_DIGITS - 1)
"""A mantissa this large takes no more digits."""
_REACH = 250
"""Within this power of ten, no step of the conversion overflows or underflows."""
_EXACT = [Fraction(10) ** exponent for exponent in range(-_REACH, _REACH + 1)]
_POWERS = np.array([(float(p), float(p - Fraction(float(p)))) for p in _EXACT])
"""Powers of ten, each as the sum of two floats."""


def numbers(column: Column) -> Floats:
    """Numbers, and text that spells one. Anything else, and what is not finite, gives NaN."""
    out = np.empty(len(column))
    bits = column.start.view(np.float64)
    if _numbers(column.data, column.kind, column.start, column.end, bits, out):
        undecided = np.flatnonzero(np.isinf(out))
        out[undecided] = column[undecided].strings().str.strip_chars().cast(float, strict=False)
        out[np.isinf(out)] = np.nan
    return out


def shortest_decimals(float32s: pl.Series) -> pl.Series:
    """So that a float32 0.7 is 0.7, which meets a threshold of 0.7, and not 0.699999988."""
    return float32s.cast(pl.String).cast(pl.Float64)


def unscaled_decimal(digits: bytes, scale: int) -> Decimal:
    """Java's BigDecimal, as Kafka Connect writes it. Raises ValueError if it is absurdly long."""
    return Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}")


@inlined
def _eight(lanes: int) -> int:
    """The number that eight digits spell. A zero byte counts as a 0."""
    lanes = (lanes & 0x0F0F0F0F0F0F0F0F) * (10 << 8 | 1) >> 8 & 0x00FF00FF00FF00FF
    lanes = lanes * (100 << 16 | 1) >> 16 & 0x0000FFFF0000FFFF
    return lanes * (10_000 << 32 | 1) >> 32


@inlined
def _whole(data: Bytes, at: int, count: int) -> int:
    """The number that at most 18 digits spell."""
    first = count & 7
    number = _eight(signed(word(data, at)) << 56 - 8 * first << 8)
    if count >= 8:
        number = number * 10**8 + _eight(signed(unchecked_word(data, at + first)))
    if count >= 16:
        number = number * 10**8 + _eight(signed(unchecked_word(data, at + first + 8)))
    return number


@inlined
def _appended(mantissa: int, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Append these digits. Also give how many there was no room for."""
    while at < end and mantissa < _FULL:
        count = min(end - at, _DIGITS)
        while mantissa >= TENS[_DIGITS - count]:
            count -= 1
        mantissa, at = mantissa * TENS[count] + _whole(data, at, count), at + count
    return mantissa, end - at


@inlined
def decimal(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """A sign, 18 digits at most and a power of ten. The sign is 0 if this is not a number."""
    length = end - at
    if 0 < length <= _DIGITS + 1:
        others = ~between(data, at, tokens.ZERO, tokens.NINE) & (1 << length) - 1
        if not others and length <= _DIGITS:
            return 1, _whole(data, at, length), 0
        point = trailing_zeros(others | 1 << length)
        if others == 1 << point and length > 1 and byte(data, at + point) == tokens.POINT:
            places = length - point - 1
            head = _whole(data, at, point) * TENS[unsigned(places)]
            return 1, head + _whole(data, at + point + 1, places), -places
    return _any_decimal(data, at, end)


@kernel
def _any_decimal(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """With padding, a sign, an exponent or more digits."""
    at, end = trim(data, at, end)
    sign = -1 if peek(data, at, end) == tokens.MINUS else 1
    first = at + is_sign(peek(data, at, end))
    at = digits(data, first, end)
    mantissa, exponent = _appended(0, data, first, at)
    if peek(data, at, end) == tokens.POINT:
        first, point, at = first + 1, at + 1, digits(data, at + 1, end)
        mantissa, dropped = _appended(mantissa, data, point, at)
        exponent -= at - point - dropped
    if at == first:
        return 0, 0, 0
    if peek(data, at, end) | LOWER_CASE == _E:
        direction = -1 if peek(data, at + 1, end) == tokens.MINUS else 1
        first = at = at + 1 + is_sign(peek(data, at + 1, end))
        power = 0
        while 0 <= peek(data, at, end) - tokens.ZERO <= 9:
            power, at = min(power * 10 + byte(data, at) - tokens.ZERO, _FULL), at + 1
        sign, exponent = sign * (at > first), exponent + direction * power
    return sign * (at == end), mantissa, exponent


@inlined
def _nearest(mantissa: int, exponent: int) -> float:
    """Multiply with about 100 bits. Give infinity in the rare case that they do not decide."""
    # Both are exact, so this rounds once. A limit of 2**53 would split full-length floats evenly.
    if mantissa < 10**14 and -_DIGITS <= exponent <= 0:
        return mantissa / float(TENS[unsigned(-exponent)])
    if abs(exponent) > _REACH:
        return np.inf
    power, power_rest = _POWERS[exponent + _REACH, 0], _POWERS[exponent + _REACH, 1]
    head = float(mantissa)
    product = head * power
    rest = fma(head, power, -product) + head * power_rest + (mantissa - int(head)) * power
    doubt = product * 2.0**-95
    dropped = power if mantissa >= _FULL else 0.0
    low, high = product + (rest - doubt), product + (rest + doubt + dropped)
    return low if low == high else np.inf


@kernel
def _numbers(data: Bytes, kind: Any, start: Ints, end: Ints, bits: Floats, out: Floats) -> int:
    undecided = 0
    for row in range(len(kind)):
        prefetch_ahead(data, start, row)
        number = np.nan
        if kinds.NUMBER <= kind[row] <= kinds.BARE:
            sign, mantissa, exponent = decimal(data, start[row], end[row])
            if sign:
                number = sign * _nearest(mantissa, exponent)
                undecided += np.isinf(number)
        elif kind[row] == kinds.INTEGER:
            number = float(start[row])
        elif kind[row] == kinds.FLOAT and np.isfinite(bits[row]):
            number = bits[row]
        out[row] = number
    return undecided
