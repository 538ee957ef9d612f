"""The Protobuf reader against Google's parser, on random and on damaged messages."""

import base64
import json
import math
import random
from functools import cache

import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.registry.client import Schema
from prmonitor.ingest.decode.registry.protobuf.reader import ProtobufReader
from tests.support.binary import any_float, any_integer, any_text, damaged, fenced
from tests.support.registry import compile_protos

SCALARS = "double float int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64"
TYPES = [*SCALARS.split(), "bool", "string", "bytes", "Tier", "Event"]


def fields(label, prefix, first):
    return " ".join(f"{label} {own} {prefix}_{own} = {first + i};" for i, own in enumerate(TYPES))


PROTOS = {
    "three": f"""syntax = "proto3"; package three;
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        message Event {{
          {fields("", "plain", 1)} {fields("optional", "maybe", 21)}
          {fields("repeated", "many", 41)} oneof choice {{ {fields("", "one", 3001)} }}
          map<string, Event> by_name = 61; map<sint32, float> by_number = 62;
          google.protobuf.Timestamp at = 63; google.protobuf.FloatValue wrapped = 64;
          google.protobuf.Struct extra = 536870911; map<bool, bool> by_truth = 65;
        }}
        enum Tier {{ option allow_alias = true; FREE = 0; PAID = 5; ALIAS = 5; OWING = -1; }}""",
    "two": f"""syntax = "proto2"; package two;
        message Event {{
          {fields("optional", "maybe", 21)} {fields("repeated", "many", 41)}
          optional int32 preset = 1 [default = 7]; map<int64, string> by_number = 62;
          optional group Inner = 2 {{ optional Event plain_Event = 3; }}
          repeated group Rows = 4 {{ optional string plain_string = 5; }}
        }}
        enum Tier {{ FREE = 0; PAID = 5; }}""",
}
OTHER_DECIMAL = """syntax = "proto3"; package confluent.type;
    message Decimal { bytes value = 1; Decimal scale = 3; }"""
SOME = {f"{prefix}_{own}" for prefix in ("plain", "many", "one") for own in TYPES[::2]}
SOME |= {"at", "by_name", "rows"}


@pytest.fixture(scope="module")
def proto(tmp_path_factory):
    return compile_protos(tmp_path_factory.mktemp("protos"), **PROTOS, other=OTHER_DECIMAL)


@cache
def reader(event, names):
    text = base64.b64encode(event.DESCRIPTOR.file.serialized_pb).decode()
    return ProtobufReader(Schema("PROTOBUF", text, {}), names)


def read(event, payloads, names=None):
    """The value of each, or the kind of its fault in a tuple."""
    texts = reader(event, names and frozenset(names))(fenced(payloads), (), False)
    return [
        json.loads(texts.raw(row).decode(errors="replace")) if kind > kinds.NULL else (kind,)
        for row, kind in enumerate(texts.kind.tolist())
    ]


def is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def any_scalar(rng, field):
    if field.enum_type:
        return rng.choice([0, 5] if field.enum_type.is_closed else [0, 5, -1, 9])
    if field.type == Field.TYPE_BYTES:
        return rng.randbytes(rng.randrange(5))
    return {
        Field.CPPTYPE_INT32: lambda: any_integer(rng, 32),
        Field.CPPTYPE_INT64: lambda: any_integer(rng, 64),
        Field.CPPTYPE_UINT32: lambda: any_integer(rng, 32, False),
        Field.CPPTYPE_UINT64: lambda: any_integer(rng, 64, False),
        Field.CPPTYPE_FLOAT: lambda: any_float(rng, np.float32),
        Field.CPPTYPE_DOUBLE: lambda: any_float(rng, np.float64),
        Field.CPPTYPE_BOOL: lambda: rng.random() < 0.5,
        Field.CPPTYPE_STRING: lambda: any_text(rng),
    }[field.cpp_type]()


def filled(rng, message, depth):
    message.SetInParent()
    listed = list(message.DESCRIPTOR.fields)
    for field in rng.choices(listed, k=3 * depth):
        own = getattr(message, field.name)
        if is_map(field):
            key, value = field.message_type.fields
            if value.message_type:
                filled(rng, own[any_scalar(rng, key)], depth - (len(listed) > 6))
            else:
                own[any_scalar(rng, key)] = any_scalar(rng, value)
        elif field.message_type:
            filled(rng, own.add() if field.is_repeated else own, depth - 1)
        elif field.is_repeated:
            own.extend(any_scalar(rng, field) for _ in range(rng.randrange(4)))
        else:
            setattr(message, field.name, any_scalar(rng, field))
        depth -= message.DESCRIPTOR.name == "Struct" and depth > 1
    return message


def expected(message, names):
    """What Google's parser read, as JSON has it."""
    descriptor = message.DESCRIPTOR
    maps = {own.number for own in descriptor.fields if is_map(own)}
    if any(own.field_number in maps for own in UnknownFieldSet(message)):
        raise DecodeError("Python's parser drops an entry with an unknown field. Java's keeps it.")
    if descriptor.name == "Timestamp":
        seconds = max(min(message.seconds, 9 * 10**15), -9 * 10**15)
        return seconds * 1000 + message.nanos // 1_000_000
    if descriptor.name == "Value":
        name = message.WhichOneof("kind") or "null_value"
        is_null = name == "null_value"
        return message.null_value or None if is_null else member(message, name, names)
    if descriptor.name in ("Struct", "ListValue", "FloatValue"):
        return member(message, descriptor.fields[0].name, names)
    kept = (own.name for own in descriptor.fields if names is None or own.name in names)
    return {name: member(message, name, names) for name in kept}


def member(message, name, names):
    field, own = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    if is_map(field):
        return {str(key): plain(field.message_type.fields[1], own[key], names) for key in own}
    if field.is_repeated:
        return [plain(field, item, names) for item in own]
    return None if field.has_presence and not message.HasField(name) else plain(field, own, names)


def plain(field, value, names):
    if field.message_type:
        return expected(value, names)
    if field.enum_type:
        return {0: "FREE", 5: "PAID", -1: "OWING"}.get(value, value)
    if isinstance(value, float):
        value = float(str(np.float32(value))) if field.type == Field.TYPE_FLOAT else value
        return value if math.isfinite(value) else None
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


@pytest.mark.parametrize("names", [None, SOME])
@pytest.mark.parametrize("syntax", PROTOS)
def test_random_messages_and_their_concatenations_give_what_google_reads(proto, syntax, names):
    rng, event = random.Random(1), proto(f"{syntax}.Event")
    payloads = [filled(rng, event(), 3).SerializeToString() for _ in range(300)]
    payloads += [b"".join(rng.sample(payloads, 5)) for _ in range(150)]
    wanted = [expected(event.FromString(own), names) for own in payloads]
    assert read(event, payloads, names) == wanted


@pytest.mark.parametrize("names", [None, SOME])
def test_a_damaged_message_is_refused_only_if_google_refuses_it(proto, names):
    rng, event = random.Random(2), proto("three.Event")
    wholes = [filled(rng, event(), 2).SerializeToString() for _ in range(200)]
    payloads = [whole[:cut] for whole in wholes[:10] for cut in range(len(whole))]
    cuts, accepted, refused = len(payloads), 0, 0
    payloads += [damaged(rng, whole) for whole in wholes for _ in range(15)]
    for row, (payload, found) in enumerate(
        zip(payloads, read(event, payloads, names), strict=True)
    ):
        try:
            wanted = expected(event.FromString(payload), names)
        except DecodeError:
            # Text is checked for UTF-8 later, and a message that is not read is not opened.
            refused += found == (kinds.MALFORMED,)
            assert row >= cuts or found == (kinds.MALFORMED,)
        else:
            accepted += 1
            assert found == wanted, payload
    assert min(accepted, refused) > 500


def test_a_damaged_message_at_the_end_of_its_buffer_reads_the_same(proto):
    rng, event = random.Random(3), proto("three.Event")
    wholes = [filled(rng, event(), 2).SerializeToString() for _ in range(300)]
    payloads = [damaged(rng, own)[: rng.randrange(len(own) + 2)] for own in wholes]
    assert [read(event, [own], SOME)[0] for own in payloads] == read(event, payloads, SOME)


def test_packed_and_unpacked_lists_are_alike(proto):
    two, three = proto("two.Event"), proto("three.Event")
    values = {"many_sint32": [-1, 2], "many_float": [0.5], "many_bool": [True, False]}
    both = two(**values).SerializeToString() + three(**values).SerializeToString()
    for event in (two, three):
        assert read(event, [both], values) == [{name: own * 2 for name, own in values.items()}]


def test_the_keys_of_a_map_of_bools_have_capitals(proto):
    event = proto("three.Event")
    payload = event(by_truth={True: False, False: True}).SerializeToString()
    assert read(event, [payload], ["by_truth"]) == [{"by_truth": {"True": False, "False": True}}]


def test_a_number_that_a_closed_enum_lacks_is_null(proto):
    two, three = proto("two.Event"), proto("three.Event")
    payload = three(maybe_Tier=9).SerializeToString()
    assert not two.FromString(payload).HasField("maybe_Tier")
    found = [read(event, [payload], ["maybe_Tier"]) for event in (two, three)]
    assert found == [[{"maybe_Tier": None}], [{"maybe_Tier": 9}]]


def test_a_message_with_only_the_name_of_a_decimal_is_an_ordinary_one(proto):
    other = proto("confluent.type.Decimal")
    message = other(value=b"a", scale={"value": b"b"})
    assert read(other, [message.SerializeToString()]) == [expected(message, None)]


def test_groups_are_passed_over_if_they_close(proto):
    whole = proto("two.Event")(inner={"plain_Event": {"inner": {}}}, maybe_int32=3)
    payload = whole.SerializeToString()
    payloads = [payload, payload.replace(b"\x14\x14", b"\x14\x1c"), b"\x13" * 10**6, b"\x14"]
    found = read(proto("three.Event"), payloads, ["maybe_int32"])
    assert found == [{"maybe_int32": 3}, *[(kinds.MALFORMED,)] * 3]


def test_nesting_is_limited(proto):
    def nested(levels):
        inner = top = event()
        for _ in range(levels - 1):
            (inner := inner.plain_Event).SetInParent()
        return top.SerializeToString()

    event = proto("three.Event")
    deepest, deeper = read(event, [nested(100), nested(101)], ["plain_Event"])
    assert isinstance(deepest, dict) and deeper == (kinds.TOO_DEEP,)
