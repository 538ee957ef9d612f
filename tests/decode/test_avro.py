"""The Avro reader against fastavro, on random schemas and on damaged messages."""

import base64
import io
import itertools
import json
import math
import random
from datetime import date, datetime
from decimal import Decimal

import fastavro
import numpy as np
import pytest

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_DEPTH
from prmonitor.ingest.decode.registry.avro import AvroReader
from prmonitor.ingest.decode.registry.client import Schema, Unreadable
from tests.support.binary import any_float, any_integer, any_text, damaged, fenced
from tests.support.messages import varint
from tests.support.registry import record

NAMES = ["a", "b", "c", "d", "e", "f"]
PRIMITIVES = ["null", "boolean", "int", "long", "float", "double", "string", "bytes"]


def read(schema, payloads, names=None):
    """The value of each, or the kind of its fault in a tuple."""
    reader = AvroReader(Schema("AVRO", json.dumps(schema), {}), names)
    texts = reader(fenced(payloads), (), False)
    return [
        json.loads(texts.raw(row).decode(errors="surrogateescape"))
        if kind > kinds.NULL
        else (kind,)
        for row, kind in enumerate(texts.kind.tolist())
    ]


def any_schema(rng, depth, numbers, kind=None):
    """A schema, and a function that draws a value of it, for fastavro to write."""
    kind = kind or rng.choice(
        [*PRIMITIVES, "enum", "fixed", *["record", "array", "map", "union"] * 3 * (depth > 0)]
    )
    name = f"T{next(numbers)}"
    if kind == "record":
        parts = {own: any_schema(rng, depth - 1, numbers) for own in rng.sample(NAMES, 4)}
        schema = record(name, **{own: part for own, (part, _) in parts.items()})
        return schema, lambda: {own: draw() for own, (_, draw) in parts.items()}
    if kind in ("array", "map"):
        inner, draw = any_schema(rng, depth - 1, numbers)
        if kind == "map":
            return {"type": kind, "values": inner}, lambda: {
                any_text(rng): draw() for _ in range(rng.randrange(3))
            }
        return {"type": kind, "items": inner}, lambda: [draw() for _ in range(rng.randrange(4))]
    if kind == "union":
        chosen = rng.sample(["null", "boolean", "long", "string", "array", "record"], 3)
        parts = [any_schema(rng, depth - 1, numbers, own) for own in chosen]
        return [part for part, _ in parts], lambda: rng.choice(parts)[1]()
    more = {"enum": {"name": name, "symbols": NAMES}, "fixed": {"name": name, "size": 3}}
    return {"type": kind, **more[kind]} if kind in more else kind, {
        "null": lambda: None,
        "boolean": lambda: rng.random() < 0.5,
        "int": lambda: any_integer(rng, 32),
        "long": lambda: any_integer(rng, 64),
        "float": lambda: any_float(rng, np.float32),
        "double": lambda: any_float(rng, np.float64),
        "string": lambda: any_text(rng),
        "bytes": lambda: rng.randbytes(rng.randrange(5)),
        "enum": lambda: rng.choice(NAMES),
        "fixed": lambda: rng.randbytes(3),
    }[kind]


def encoded(schema, value):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


def expected(schema, value, names):
    """What fastavro read, as JSON has it."""
    if isinstance(schema, list):
        shapes = {dict: "record", list: "array"}
        own = (s for s in schema if isinstance(s, dict) and s["type"] == shapes.get(type(value)))
        return expected(next(own, "other"), value, names)
    if isinstance(value, list):
        return [expected(schema["items"], item, names) for item in value]
    if isinstance(value, dict) and "values" in schema:
        return {key: expected(schema["values"], item, names) for key, item in value.items()}
    if isinstance(value, dict):
        kept = (f for f in schema["fields"] if names is None or f["name"] in names)
        return {f["name"]: expected(f["type"], value[f["name"]], names) for f in kept}
    if isinstance(value, float):
        value = float(str(np.float32(value))) if schema == "float" else value
        return value if math.isfinite(value) else None
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def by_fastavro(schema, payload):
    stream = io.BytesIO(payload)
    return fastavro.schemaless_reader(stream, schema, None, handle_unicode_errors="surrogateescape")


@pytest.mark.parametrize("names", [None, NAMES[:3]])
def test_random_schemas_give_what_fastavro_reads(names):
    rng = random.Random(1)
    for _ in range(150):
        schema, draw = any_schema(rng, 3, itertools.count())
        parsed = fastavro.parse_schema(schema)
        payloads = [encoded(parsed, draw()) for _ in range(10)]
        wanted = [expected(schema, by_fastavro(parsed, own), names) for own in payloads]
        assert read(schema, payloads, names) == wanted


@pytest.mark.parametrize("names", [None, NAMES[:3]])
def test_a_damaged_message_is_refused_or_read_as_fastavro_reads_it(names):
    rng, accepted, refused = random.Random(2), 0, 0
    for _ in range(60):
        schema, draw = any_schema(rng, 3, itertools.count(), "record")
        parsed = fastavro.parse_schema(schema)
        whole = encoded(parsed, draw())
        cuts = [whole[:cut] for cut in range(len(whole))]
        assert read(schema, [*cuts, whole], names)[:-1] == [(kinds.MALFORMED,)] * len(cuts)
        payloads = [damaged(rng, whole) for _ in range(60)]
        together = read(schema, payloads, names)
        assert [read(schema, [own], names)[0] for own in payloads[:10]] == together[:10]
        for payload, found in zip(payloads, together, strict=True):
            if found == (kinds.MALFORMED,):
                refused += 1
            else:
                accepted += 1
                assert found == expected(schema, by_fastavro(parsed, payload), names)
    assert min(accepted, refused) > 500


@pytest.mark.parametrize("names", [None, ["last"]])
@pytest.mark.parametrize("items", ["double", "long"])
def test_arrays_in_several_blocks_with_their_sizes(names, items):
    schema = record(list={"type": "array", "items": items}, last="int")
    one = encoded(items, 7)
    payload = varint(-2) + varint(2 * len(one)) + 2 * one + varint(1) + one + varint(0) + varint(5)
    assert read(schema, [payload], names) == [expected(schema, by_fastavro(schema, payload), names)]


@pytest.mark.parametrize(
    ("kind", "logical", "values"),
    [
        ("int", "date", [date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31)]),
        (
            "long",
            "local-timestamp-millis",
            [datetime(2026, 3, 1), datetime(1960, 1, 2, 3, 4, 5, 6000)],
        ),
        ("long", "local-timestamp-micros", [datetime(2026, 3, 1, 23, 59, 59, 999_999)]),
    ],
)
def test_times_without_a_zone(kind, logical, values):
    schema = {"type": kind, "logicalType": logical}
    payloads = [*(encoded(schema, value) for value in values), varint(2**62)]
    assert read(schema, payloads) == [*(v.isoformat() for v in values), (kinds.MALFORMED,)]


def test_nanoseconds_without_a_zone():
    schema = {"type": "long", "logicalType": "local-timestamp-nanos"}
    assert read(schema, [varint(86_401_000_002_999)]) == ["1970-01-02T00:00:01.000002"]


def test_decimals():
    schema = {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 9}
    payloads = [encoded(schema, Decimal(text)) for text in ("-12.5", "0", "1e-9")]
    absurd = encoded("bytes", b"\x7f" * 9999)
    assert read(schema, [*payloads, absurd]) == [-12.5, 0, 1e-9, (kinds.MALFORMED,)]


def test_names_are_found_in_their_namespaces():
    inner = record("Id", n="int") | {"namespace": "other"}
    own = {"type": "enum", "name": "Id", "symbols": ["x"]}
    schema = record("shop.Event", a=inner, b=own, c="Id", d="other.Id", e={"type": "shop.Id"})
    value = {"a": {"n": 1}, "b": "x", "c": "x", "d": {"n": 2}, "e": "x"}
    assert read(schema, [b"\2\0\0\4\0"]) == [value]


def test_a_name_with_a_dot_is_whole_and_a_type_may_be_called_map():
    schema = record("a.Event", a=record("b.Id", n="int"), b=record("a.b.Id", s="string"), c="b.Id")
    schema["fields"] += record(d=record("map", n="int"), e="map")["fields"]
    assert read(schema, [b"\0\0\2\4\6"], [*"cen"]) == [{"c": {"n": 1}, "e": {"n": 3}}]


@pytest.mark.parametrize(
    "invalid",
    [{"logicalType": "uuid"}]
    + [
        {"logicalType": "decimal", "precision": 4, "scale": own} for own in (-127, None, "x", 2**70)
    ],
)
def test_an_invalid_logical_type_is_ignored(invalid):
    schema = record(odd={"type": "fixed", "name": "Odd", "size": 3} | invalid, n="int")
    assert read(schema, [b"abc\2"]) == [{"odd": "YWJj", "n": 1}]


@pytest.mark.parametrize("names", [None, []])
def test_nesting_is_limited(names):
    payloads = [b"\2" * (depth - 1) + b"\0" for depth in (MAX_DEPTH, MAX_DEPTH + 1, 10**6)]
    deepest, *others = read(record(next=["null", "Event"]), payloads, names)
    assert isinstance(deepest, dict) and others == [(kinds.TOO_DEEP,)] * 2


@pytest.mark.parametrize("names", [None, []])
def test_values_without_bytes_cannot_be_endless(names):
    nulls = record(list={"type": "array", "items": "null"})
    few, *endless = read(nulls, [varint(n) + b"\0\0" for n in (3, 2**62, -(2**63))], names)
    assert isinstance(few, dict) and endless == [(kinds.MALFORMED,)] * 2
    doubling = record("T0")
    for level in range(1, 60):
        doubling = record(f"T{level}", a=doubling, b=f"T{level - 1}")
    assert read(doubling, [b""], names) == [(kinds.MALFORMED,)]


def test_nothing_is_kept_of_a_damaged_message():
    """Or a huge count would have a value spelled for each of its bytes."""
    reader = AvroReader(Schema("AVRO", json.dumps({"type": "array", "items": "bytes"}), {}), None)
    good, bad = b"\2\2a\0", varint(2**60) + bytes(10_000)
    texts = reader(fenced([good, bad, good]), (), False)
    assert [texts.raw(row) for row in range(3)] == [b'["YQ=="]', b"", b'["YQ=="]']
    assert texts.kind[1] == kinds.MALFORMED


def test_text_that_is_far_longer_than_its_message():
    name = "n" * 500
    schema = {"type": "array", "items": record(**{name: "float"})}
    value = [{name: float(i)} for i in range(300)]
    assert read(schema, [encoded(schema, value)] * 3) == [value] * 3


@pytest.mark.parametrize(
    "schema",
    ["Unknown", 7, None, {}, {"type": "record"}, record(a=[{"type": "array"}])]
    + [{"type": "fixed", "name": "F", "size": size} for size in (-1, 2**70, math.inf, "x")],
)
def test_a_schema_that_is_not_one_is_refused(schema):
    with pytest.raises(Unreadable):
        read(schema, [b""])
