"""Kafka Connect's JSON: `{"schema": ..., "payload": ...}`, with decimals in base64."""

import base64
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from prmonitor.config.values import Step
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import Column
from prmonitor.ingest.decode.json.tree import JsonTree
from prmonitor.ingest.decode.values.categories import are_equal, grouped
from prmonitor.ingest.decode.values.ids import plain_number
from prmonitor.ingest.decode.values.numbers import unscaled_decimal

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_SCALE = "io.debezium.data.VariableScaleDecimal"
_Scales = dict[tuple[str, ...], int | None]


def in_document(tree: JsonTree, steps: tuple[Step, ...]) -> Column:
    """Follow a path, looking inside the payload as well."""
    column = tree.values(steps)
    if not column.has(kinds.ABSENT):
        return column
    payload = tree.at(["payload"])
    if not payload.column.has(kinds.MAP) and not payload.column.has(kinds.TEXT):
        return column
    schemas = tree.at(["schema"]).column
    values = _with_decimals(payload.values(steps), schemas, steps)
    if column.has_only(kinds.ABSENT) and not schemas.has(kinds.ABSENT):
        return values
    rows = (column.kind == kinds.ABSENT) & (schemas.kind != kinds.ABSENT)
    return column.replaced(rows, values[rows])


def _with_decimals(values: Column, schemas: Column, steps: tuple[Step, ...]) -> Column:
    """Every message repeats its schema, so each different one is parsed once."""
    if not schemas.has(kinds.MAP) or not (values.has(kinds.TEXT) or values.has(kinds.MAP)):
        return values
    name = tuple(step for step in steps if isinstance(step, str))
    is_one_schema = are_equal(schemas.data, schemas.start, schemas.end)
    if is_one_schema and name not in _scales(schemas.raw(0)):
        return values
    rows = ((values.kind == kinds.TEXT) | (values.kind == kinds.MAP)) & (schemas.kind == kinds.MAP)
    codes, first = grouped(
        replace(schemas, kind=np.where(rows, kinds.BARE, kinds.NULL).astype("B"))
    )
    scales = [_scales(schemas.raw(row)) if rows[row] else {} for row in first.tolist()]
    rows = np.array([name in own for own in scales])[codes]
    decimals = np.flatnonzero(rows).tolist()
    numbers = [_number(values.raw(row), scales[codes[row]][name]) for row in decimals]
    rows[rows] = [bool(number) for number in numbers]
    return values.replaced(rows, Column.of_bytes([*filter(None, numbers)], kinds.NUMBER))


def _number(raw: bytes, scale: int | None) -> bytes:
    """Without a scale in the schema, the value is a map that has one. Empty if it is damaged."""
    try:
        if scale is None:
            parts = json.loads(raw)
            raw, scale = parts["value"], int(parts["scale"])
        number = unscaled_decimal(base64.b64decode(raw, validate=True), scale)
        # Spelled 1.2E+17, an id would pass for a rounded float.
        return plain_number(str(number)).encode()
    except (ValueError, TypeError, KeyError, ArithmeticError):
        return b""


@lru_cache(maxsize=16)
def _scales(schema: bytes) -> _Scales:
    """Of each decimal, by the names that lead to it."""
    try:
        return dict(_decimals(json.loads(schema), ())) if b"Decimal" in schema else {}
    except (ValueError, TypeError, KeyError, AttributeError):  # It is some other kind of schema.
        return {}


def _decimals(schema: Any, name: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int | None]]:
    if schema.get("name") == _DECIMAL:
        yield name, int(schema["parameters"]["scale"])
    elif schema.get("name") == _VARIABLE_SCALE:
        yield name, None
    elif "items" in schema:
        yield from _decimals(schema["items"], name)
    for field in schema.get("fields", ()):
        yield from _decimals(field, (*name, field["field"]))
