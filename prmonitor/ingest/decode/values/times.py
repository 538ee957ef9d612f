"""A column as milliseconds since the epoch."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import Column, prefetch_ahead, trim
from prmonitor.ingest.decode.json import tokens
from prmonitor.ingest.decode.json.tokens import LOWER_CASE, peek
from prmonitor.ingest.decode.values.numbers import TENS, decimal
from prmonitor.kernels.intrinsics import Bytes, byte
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats, Ints

NO_TIME = -(2**62)

_BY_MAGNITUDE = 99
_TO_MS = {"s": 3, "ms": 0, "us": -3, "ns": -6, None: _BY_MAGNITUDE}
"""As powers of ten."""
_IN_BULK = {".%f", *(f"%{letter}" for letter in "YmdbBHIpMSz")}
"""Directives that polars reads as Python does."""
_EPOCH = datetime.fromtimestamp(0, UTC)
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_SPACE, _T, _Z, _U, _C, _BRACKET = b" tzuc["


def times(column: Column, unit: str | None, layout: str | None, zone: str) -> Ints:
    """NO_TIME where a cell is not a time. `layout` is in the notation of strptime."""
    out, is_local = np.empty(len(column), np.int64), np.zeros(len(column), np.bool_)
    bits = column.start.view(np.float64)
    _times(column.data, column.kind, column.start, column.end, bits, _TO_MS[unit], out, is_local)
    if layout and (rows := column.is_present & (column.kind < kinds.INSTANT)).any():
        out[rows] = _laid_out(column[rows].spelled().strings().str.strip_chars(), layout)
        is_local[rows] = "%z" not in layout
    if zone != "UTC" and (rows := is_local & (out != NO_TIME)).any():
        local = pl.Series(out[rows]).cast(pl.Datetime("ms"))
        zoned = local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        out[rows] = _milliseconds(zoned)
    return out


def _laid_out(texts: pl.Series, layout: str) -> Ints:
    directives = set(re.findall(r"\.%f|%.?", layout))
    if directives <= _IN_BULK:
        bulk = layout.replace(".%f", "%.f")
        with suppress(pl.exceptions.PolarsError):  # It refuses some incomplete layouts.
            return _milliseconds(texts.str.to_datetime(bulk, time_unit="ms", strict=False))
    known = {text: _strptime(text, layout) for text in texts.unique()}
    return texts.replace_strict(known, return_dtype=pl.Int64).to_numpy()


def _strptime(text: str, layout: str) -> int:
    try:
        moment = datetime.strptime(text, layout)
    except (ValueError, re.error):
        return NO_TIME
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def _milliseconds(datetimes: pl.Series) -> Ints:
    return datetimes.dt.epoch("ms").fill_null(NO_TIME).to_numpy()


@inlined
def _unit_of(size: float, declared: int) -> int:
    """Each unit covers 1973 to 5138, so no date that matters can be taken for another."""
    if declared != _BY_MAGNITUDE:
        return declared
    return 3 if size < 1e11 else 0 if size < 1e14 else -3 if size < 1e17 else -6


@inlined
def _scaled(mantissa: int, exponent: int, declared: int) -> int:
    """In whole numbers, since a float cannot hold nanoseconds."""
    if mantissa < 0 or abs(exponent) > 18:
        return NO_TIME
    size = mantissa * float(TENS[exponent]) if exponent >= 0 else mantissa / TENS[-exponent]
    exponent += _unit_of(size, declared)
    if exponent < 0:
        return mantissa // TENS[min(-exponent, 18)]  # type: ignore[no-any-return]
    if exponent > 18 or mantissa * float(TENS[exponent]) > 1e18:
        return NO_TIME
    return mantissa * TENS[exponent]  # type: ignore[no-any-return]


@inlined
def _pair(data: Bytes, at: int, end: int) -> int:
    """Two digits, or a number too large for any part of a date."""
    tens, ones = peek(data, at, end) - tokens.ZERO, peek(data, at + 1, end) - tokens.ZERO
    return tens * 10 + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else 10_000


@inlined
def _date(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Days since the epoch, or NO_TIME, and where the date ends."""
    dash = peek(data, at + 4, end) == tokens.MINUS
    year = _pair(data, at, end) * 100 + _pair(data, at + 2, end)
    month, day = _pair(data, at + 4 + dash, end), _pair(data, at + 6 + 2 * dash, end)
    if year > 9999 or not 1 <= month <= 12 or (dash and peek(data, at + 7, end) != tokens.MINUS):
        return NO_TIME, end
    is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + (is_leap and month == 2):
        return NO_TIME, end
    past = year - 1
    days = past * 365 + past // 4 - past // 100 + past // 400 - 719_163
    return days + _DAYS_BEFORE[month - 1] + (is_leap and month > 2) + day, at + 8 + 2 * dash


@kernel
def _time_of_day(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """HH[:MM[:SS[.fff]]], colons optional, in milliseconds or as NO_TIME, and where it ends."""
    hour = _pair(data, at, end)
    if hour > 23:
        return NO_TIME, end
    total, at = hour * 3_600_000, at + 2
    for scale in (60_000, 1000):
        colon = peek(data, at, end) == tokens.COLON
        part = _pair(data, at + colon, end)
        if part > 59 + (scale == 1000):  # A leap second is written 60.
            return total, at
        total, at = total + part * scale, at + colon + 2
    if peek(data, at, end) in (tokens.POINT, tokens.COMMA):
        at, scale = at + 1, 100
        while 0 <= peek(data, at, end) - tokens.ZERO <= 9:
            total, at, scale = total + (byte(data, at) - tokens.ZERO) * scale, at + 1, scale // 10
    return total, at


@kernel
def _iso(data: Bytes, at: int, end: int) -> tuple[int, bool]:
    """The time, and whether it lacks a zone."""
    at, end = trim(data, at, end)
    days, at = _date(data, at, end)
    time = offset = 0
    if peek(data, at, end) | LOWER_CASE in (_T, _SPACE) and at < end:
        time, at = _time_of_day(data, at + 1, end)
    is_local = at == end
    at += peek(data, at, end) == _SPACE
    mark = peek(data, at, end)
    if mark in (tokens.PLUS, tokens.MINUS):
        offset, at = _time_of_day(data, at + 1, end)
    elif mark | LOWER_CASE == _Z:
        at += 1
    elif mark | LOWER_CASE == _U and peek(data, at + 1, end) | LOWER_CASE == _T:
        at += 3 * (peek(data, at + 2, end) | LOWER_CASE == _C)
    # Java adds the name of the zone after the offset: +01:00[Europe/Paris].
    is_whole = at == end or (mark != _BRACKET and peek(data, at, end) == _BRACKET)
    if not is_whole or min(days, time, offset) == NO_TIME:
        return NO_TIME, False
    return days * 86_400_000 + time + (offset if mark == tokens.MINUS else -offset), is_local


@kernel
def _times(
    data: Bytes, kind: Any, start: Ints, end: Ints, bits: Floats, unit: int, out: Ints, local: Any
) -> None:
    for row in range(len(kind)):
        prefetch_ahead(data, start, row)
        time = NO_TIME
        if kinds.NUMBER <= kind[row] <= kinds.BARE:
            sign, mantissa, exponent = decimal(data, start[row], end[row])
            if sign > 0:
                time = _scaled(mantissa, exponent, unit)
            elif sign == 0:
                time, local[row] = _iso(data, start[row], end[row])
        elif kind[row] == kinds.INTEGER:
            time = _scaled(start[row], 0, unit)
        elif kind[row] == kinds.FLOAT and 0 <= bits[row] < 1e19:
            # Rounded to the microsecond first: the float nearest to 0.123 s may lie below it.
            microseconds = bits[row] * 10.0 ** (_unit_of(bits[row], unit) + 3)
            time = int(min(microseconds + 0.5, 1e18)) // 1000
        elif kind[row] >= kinds.INSTANT:
            time, local[row] = start[row], kind[row] == kinds.LOCAL_TIME
        out[row] = time
