"""Bytes from Confluent's own serializers, with their schemas in a mock registry."""

import base64
import json
import random
import re
import ssl
import sys
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference

from prmonitor.clock import Clock
from prmonitor.config.schema import Endpoint
from prmonitor.ingest.decode.column import MAX_MESSAGE_BYTES
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.ingest.decode.json.tree import PathCache
from prmonitor.ingest.decode.registry import transcoder
from prmonitor.ingest.decode.registry.client import RegistryUnavailable
from prmonitor.ingest.decode.topic import TopicRecords
from tests.support.decoding import NOW, decode, hashed, monitor
from tests.support.kafka import eventually
from tests.support.kafka_security import PASSWORD, TokenEndpoint, make_certificates
from tests.support.messages import make_messages
from tests.support.registry import MockRegistry, compile_protos, record

PROTOS = {
    "common": """syntax = "proto3"; package shop;
        message Model { float p = 1; map<string, double> by_class = 2; }""",
    "confluent/type/decimal": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "events": """syntax = "proto3"; package shop;
        import "common.proto";
        import "confluent/type/decimal.proto";
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        message Plain { string id = 1; double score = 2; bool label = 3; }
        message Outer {
          message Rich {
            enum Tier { FREE = 0; PAID = 1; }
            uint64 id = 1; Model model = 2; google.protobuf.Timestamp at = 3; Tier tier = 4;
            optional double maybe = 5; google.protobuf.DoubleValue wrapped = 6;
            repeated Plain rows = 7; google.protobuf.Struct extra = 8;
            confluent.type.Decimal amount = 9;
          }
        }""",
}


AVRO = record(id="string", score="float")


@pytest.fixture
def registry():
    with MockRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def proto(tmp_path_factory):
    return compile_protos(tmp_path_factory.mktemp("protos"), **PROTOS)


def read(registry, format, values, headers=None, keys=None, top=None, **settings):
    config = monitor({"format": format} | settings, **(top or {}))
    return decode(config, "p", values, Endpoint(url=registry.url), headers=headers, keys=keys)


def serialized(registry, proto, format, events, in_header=False):
    if format == "protobuf":
        plain = proto("shop.Plain")
        return registry.serialize(format, plain, [plain(**e) for e in events], in_header)
    schema = AVRO if format == "avro" else {"title": "Event", "type": "object"}
    return registry.serialize(format, schema, events, in_header)


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize("format", ["avro", "protobuf", "json_schema"])
def test_each_format_with_the_id_in_either_place(registry, proto, format, in_header):
    events = [{"id": "é\n", "score": 0.7}, {"id": "b", "score": 0.0}]
    values, headers = serialized(registry, proto, format, events, in_header)
    decoded = read(registry, format, [*values, None], [*headers, []])
    assert (decoded.id, decoded.scores) == (hashed("é\n", "b"), [0.7, 0.0])
    assert decoded.dropped == {"empty": 1}
    keeping_all = transcoder.Transcoder(Endpoint(url=registry.url), None, Clock())
    records = TopicRecords(make_messages("t", values, None, headers), PathCache(), keeping_all)
    assert records.formats()[0] == format
    assert events[0].items() <= json.loads(records.texts("value").raw(0)).items()


@pytest.mark.parametrize("format", ["avro", "protobuf", "json_schema"])
def test_damaged_messages_leave_their_neighbours_alone(registry, proto, format):
    rng = random.Random(1)
    good, _ = serialized(registry, proto, format, [{"id": f"g{i}", "score": 2} for i in range(600)])
    values = []
    for value in good:
        cut = rng.randrange(5, len(value) - 1)
        values += [value, value[:cut] + rng.choice([b"", b"\xff" * 3, rng.randbytes(3)])]
    decoded = read(registry, format, values)
    assert [id for id, s in zip(decoded.id, decoded.scores, strict=True) if s == 2] == hashed(
        *(f"g{i}" for i in range(600))
    )
    assert decoded.dropped["malformed"] > 200
    assert len(decoded.id) + sum(decoded.dropped.values()) == len(values)


@pytest.mark.parametrize("format", ["avro", "protobuf"])
def test_long_and_short_messages_in_one_batch(registry, proto, format):
    events = [{"id": "x" * length, "score": 1} for length in (1, 200, 20_000, MAX_MESSAGE_BYTES, 2)]
    decoded = read(registry, format, serialized(registry, proto, format, events)[0])
    assert decoded.id == hashed("x", "x" * 200, "xx")
    assert decoded.dropped == {"bad_id": 1, "too_large": 1}


def test_schemas_evolve_within_a_batch_and_are_fetched_once(registry):
    [old], _ = registry.serialize("avro", AVRO, [{"id": "a", "score": 0.1}])
    later = record(note=["null", "string"], p=["null", "double"], id="long")
    [new], _ = registry.serialize("avro", later, [{"note": None, "p": 0.2, "id": 2**62 + 1}])
    config = monitor({"format": "avro", "score": {"first_of": ["score", "p"]}})
    decoder = Decoder({"m": config}, Endpoint(url=registry.url), Clock())
    registry.requests.clear()
    for _ in range(2):
        [events] = decoder.decode(make_messages("p", [old, new, old]), NOW)["m"].predictions
        assert events.score.ravel().tolist() == [0.1, 0.2, 0.1]
        assert events.id.tolist() == hashed("a", str(2**62 + 1), "a")
    assert registry.requests == ["/schemas/ids/1", "/schemas/ids/2"]


def test_avro_references_and_logical_types(registry):
    model = record(
        "shop.Model", p={"type": "array", "items": ["null", "float"]}, next=["null", "Model"]
    )
    registry.client.register_schema("a/model", Schema(json.dumps(model), "AVRO"))
    schema = record(
        id={"type": "string", "logicalType": "uuid"},
        model="shop.Model",
        shadow="shop.Model",
        at={"type": "long", "logicalType": "timestamp-micros"},
        amount={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    )
    schema = Schema(json.dumps(schema), "AVRO", [SchemaReference("shop.Model", "a/model", 1)])
    scores = {"p": [None, 0.7], "next": None}
    event = {"id": str(UUID(int=1)), "model": scores, "shadow": scores, "amount": Decimal("12.50")}
    values, _ = registry.serialize(
        "avro", schema, [event | {"at": datetime.fromtimestamp(9e8, UTC)}]
    )
    decoded = read(registry, "avro", values, score="model.p[1]", time="at", weight="amount")
    assert (decoded.scores, decoded.time, decoded.weight) == ([0.7], [9e11], [12.5])


def test_keys_with_a_schema_and_without(registry):
    values, _ = registry.serialize("avro", AVRO, [{"id": "unused", "score": 1}] * 3)
    [whole], _ = registry.serialize("avro", '"string"', ["a"], part="key")
    [nested], _ = registry.serialize("avro", record("Key", n="int"), [{"n": 7}], part="key")
    keys, id = [whole, nested, "plain"], {"first_of": ["$key.n", "$key"]}
    assert read(registry, "avro", values, keys=keys, id=id).id == hashed("a", "7", "plain")


def test_a_binary_key_is_not_taken_for_a_schema_id(registry):
    values, _ = registry.serialize("avro", AVRO, [{"id": "unused", "score": 1}] * 2)
    keys = [n.to_bytes(8) for n in (7, 1 << 24)]
    assert "`id_type: integer`" in read(registry, "avro", values, keys=keys, id="$key").details[-1]
    found = read(registry, "avro", values, keys=keys, id="$key", id_type="integer")
    assert found.id == hashed("7", str(1 << 24))


def test_proto3_zeros_are_values(registry, proto):
    plain = proto("shop.Plain")
    values, _ = registry.serialize("protobuf", plain, [plain(id="a")])
    config = monitor(labels={"format": "protobuf"})
    assert decode(config, "l", values, Endpoint(url=registry.url)).value == [0]


def test_protobuf_imports_nesting_and_presence(registry, proto):
    rich = proto("shop.Outer.Rich")
    full = rich(id=2**64 - 1, tier="PAID", maybe=0, wrapped={"value": 0.4}, extra={"p": 0.6})
    full.model.p = 0.7
    full.model.by_class.update(cat=0.3, dog=0.7)
    full.at.FromMilliseconds(NOW - 1)
    full.rows.add(id="x", score=0.1), full.rows.add(id="y")
    values, _ = registry.serialize("protobuf", rich, [rich(id=1), full])

    def found(**settings):
        return read(registry, "protobuf", values, **settings)

    decoded = found(score="model.p", time="at", top={"segments": ["tier"]})
    assert (decoded.id, decoded.scores) == (hashed(str(2**64 - 1)), [0.7])
    assert (decoded.time, decoded.segment()) == ([NOW - 1], ["PAID"])
    for path, score in {"maybe": 0, "wrapped": 0.4, "extra.p": 0.6}.items():
        assert (found(score=path).scores, found(score=path).dropped) == (
            [score],
            {"missing_score": 1},
        )
    assert found(each="rows").scores == [0.1, 0]
    assert found(score="model.by_class", top={"classes": ["cat", "dog"]}).score == [[0.3, 0.7]]


def test_two_protobuf_messages_of_one_schema_and_one_that_is_not_in_it(registry, proto):
    plain, rich = proto("shop.Plain"), proto("shop.Outer.Rich")
    [first], _ = registry.serialize("protobuf", plain, [plain(id="a", score=0.1)])
    [second], _ = registry.serialize("protobuf", rich, [rich(id=2, maybe=0.2)])
    values = [second, first, first[:5] + b"\2\x7e" + first[6:], first[:5] + b"\1"]
    decoded = read(registry, "protobuf", values, score={"first_of": ["score", "maybe"]})
    assert (decoded.scores, decoded.dropped) == ([0.2, 0.1], {"malformed": 2})


def test_an_unknown_or_unusable_schema_rejects_only_its_messages(registry):
    values, _ = registry.serialize("avro", AVRO, [{"id": "a", "score": 1}])
    registry.client.register_schema("broken", Schema('{"type": "nonsense"}', "AVRO"))
    decoded = read(registry, "avro", [b"\0\0\0\0\x63", *values, b"\0\0\0\0\2"])
    assert (decoded.id, decoded.dropped) == (hashed("a"), {"unknown_schema": 2})
    assert decoded.details[0] == "the registry has no schema 99"


@pytest.fixture
def attempt(registry):
    values, _ = registry.serialize("avro", AVRO, [{"id": "a", "score": 1}])

    def prepare(url=registry.url, clock=None, **endpoint):
        monitors = {"m": monitor({"format": "avro"})}
        decoder = Decoder(monitors, Endpoint(url=url, **endpoint), clock or Clock())
        return lambda: decoder.decode(make_messages("p", values), NOW)["m"].predictions

    return prepare


def succeeds(decode):
    try:
        return decode()
    except RegistryUnavailable:
        return None


@pytest.mark.parametrize("status", [404, 429, 500])
def test_an_outage_rejects_nothing_and_passes(registry, attempt, status):
    registry.status, decode = status, attempt()
    with pytest.raises(RegistryUnavailable, match=f"answered {status}"):
        decode()
    registry.status = None
    assert eventually(lambda: succeeds(decode))
    registry.status = status
    assert decode()


class SteppedClock(Clock):
    """Its timer moves only when told to, and a wait of any length takes `real_wait_s`."""

    now_s, real_wait_s = 1.0, 10.0

    def timer_s(self):
        return self.now_s

    def real_s(self, duration_s):
        return self.real_wait_s


def test_an_unknown_schema_is_asked_for_again_after_a_minute(registry):
    config, clock = monitor({"format": "json_schema"}), SteppedClock()
    decoder = Decoder({"m": config}, Endpoint(url=registry.url), clock)
    messages = make_messages("p", [b'\0\0\0\0\1{"id": 1, "score": 1}'])

    def is_read_within_two_tries():
        return any(decoder.decode(messages, NOW)["m"].predictions for _ in range(2))

    assert not is_read_within_two_tries()
    registry.client.register_schema("late", Schema('{"type": "object"}', "JSON"))
    assert not is_read_within_two_tries()
    clock.now_s += 61
    assert is_read_within_two_tries()


def test_a_silent_registry_is_waited_for_once(registry, attempt):
    registry.answering.clear()
    decode = attempt(clock=(clock := SteppedClock()))
    clock.real_wait_s = 0.01
    with pytest.raises(RegistryUnavailable, match="has not answered"):
        decode()
    clock.real_wait_s = 600
    assert not succeeds(decode)
    registry.answering.set()
    assert eventually(lambda: succeeds(decode))


def test_authentication(registry, attempt):
    registry.authorization = f"Basic {base64.b64encode(b'me:right').decode()}"
    assert attempt(basic_auth={"username": "me", "password": "right"})()
    with pytest.raises(RegistryUnavailable, match="401") as raised:
        attempt(basic_auth={"username": "me", "password": "hunter2"})()
    assert "hunter2" not in str(raised.value)
    registry.authorization = "Bearer t0ken"
    assert attempt(token="t0ken")()


def test_oauth(registry, attempt):
    with TokenEndpoint() as tokens:
        oauth = {"token_url": tokens.url, "client_id": "monitor", "client_secret": PASSWORD}
        assert attempt(oauth=oauth | {"extensions": {"logicalCluster": "lsrc-1"}})()
        assert registry.headers["Authorization"].startswith("Bearer ey")
        assert registry.headers["target-sr-cluster"] == "lsrc-1"
        with pytest.raises(RegistryUnavailable, match=r"oauth\.token_url answered 401"):
            attempt(oauth=oauth | {"client_secret": "wrong"})()


def test_mutual_tls(tmp_path, attempt, registry):
    make_certificates(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    own = {"cert_file": tmp_path / "client.pem", "key_file": tmp_path / "client.key"}
    with MockRegistry(tls) as secured:
        secured.schemas = registry.schemas
        trusted = {"url": secured.url, "ca_file": tmp_path / "ca.pem"}
        assert attempt(**trusted, **own, key_password=PASSWORD)()
        assert not succeeds(attempt(**trusted)) and not succeeds(attempt(**trusted, **own))


def test_one_id_in_two_contexts_is_two_schemas(registry):
    def stored(subject, schema, id=1, **more):
        return {"subject": subject, "id": id, "version": 1, "schema": json.dumps(schema), **more}

    reference = {"name": "Score", "subject": "score", "version": 1}
    registry.schemas += [
        stored("l-value", record(label="int", id="int")),
        stored(":.eu:p-value", record(id="int", score="Score"), references=[reference]),
        stored(":.eu:score", record("Score", p="int"), id=2),
    ]
    config = monitor({"format": "avro", "score": "score.p"}, {"format": "avro"})
    decoder = Decoder({"m": config}, Endpoint(url=registry.url), Clock())
    p, told = (decoder.decode(make_messages(t, [b"\0\0\0\0\1\2\6"]), NOW)["m"] for t in "pl")
    assert (p.predictions[0].id.tolist(), p.predictions[0].score.tolist()) == (hashed("1"), [[3]])
    assert told.labels[0].id.tolist() == hashed("3")


@pytest.mark.parametrize("as_text", [[], ["events"], ["events", "common"]])
def test_proto_text_is_compiled_and_decimals_are_numbers(registry, proto, as_text):
    rich = proto("shop.Outer.Rich")
    event = rich(id=1, model={"p": 0.7}, amount={"value": b"\x04\xe2", "scale": 2})
    values, _ = registry.serialize("protobuf", rich, [event])
    for found in registry.schemas:
        name = "events" if found["subject"] == "topic-value" else found["subject"][:-6]
        found["text"] = name in as_text and PROTOS[name]
    decoded = read(registry, "protobuf", values, score="model.p", weight="amount")
    assert (decoded.scores, decoded.weight) == ([0.7], [12.5])


@pytest.mark.parametrize(("name", "words"), [("a.proto", "a.proto:1:"), ("../a", "not the name")])
def test_proto_text_that_cannot_be_compiled_says_why(registry, name, words):
    text = {"schemaType": "PROTOBUF", "version": 1, "schema": "", "text": "message {"}
    references = [{"name": name, "subject": "a", "version": 1}]
    registry.schemas += [text | {"subject": s, "id": i} for i, s in enumerate("ap")]
    registry.schemas[1]["references"] = references
    assert words in read(registry, "protobuf", [b"\0\0\0\0\1\0"]).details[0]


def test_avro_fixed_types_that_an_unread_field_defines(registry):
    money = {"type": "fixed", "name": "Money", "size": 4, "logicalType": "decimal"}
    key = {"type": "fixed", "name": "Key", "size": 16, "logicalType": "uuid"}
    schema = record(fee=money | {"precision": 6, "scale": 2}, score="Money", id=key)
    registry.client.register_schema("p-value", Schema(json.dumps(schema), "AVRO"))
    decoded = read(registry, "avro", [b"\0\0\0\0\1" + bytes(7) + b"\x4b" + UUID(int=5).bytes])
    assert (decoded.scores, decoded.id) == ([0.75], hashed(str(UUID(int=5))))


@pytest.mark.parametrize("format", ["json", "avro"])
def test_other_registries_framings_are_named(registry, format):
    values = [b"\0" + (7).to_bytes(8) + b"\2a", b"\3\0" + bytes(range(16)) + b"\2a"]
    details = " ".join(read(registry, format, values).details)
    assert "Apicurio's 8-byte" in details and "AWS Glue" in details


def test_only_protobuf_asks_for_the_extra(registry, proto, monkeypatch):
    events = [{"id": "a", "score": 1}]
    values = [serialized(registry, proto, own, events)[0][0] for own in ("avro", "protobuf")]
    monkeypatch.setitem(sys.modules, "google", None)
    decoded = read(registry, "avro", values)
    assert (decoded.id, decoded.dropped) == (hashed("a"), {"unknown_schema": 1})
    assert re.search(r"registry extra.* pip install protobuf", decoded.details[0])


@pytest.mark.parametrize("format", ["avro", "protobuf"])
def test_a_field_that_no_setting_names_is_found_to_tell_models_apart(registry, proto, format):
    plain, schema = proto("shop.Plain"), record(id="string", score="float", label="boolean")
    events = [{"id": str(i // 2), "score": i % 2, "label": i % 2 > 0} for i in range(20)]
    given = (schema, events) if format == "avro" else (plain, [plain(**own) for own in events])
    config = monitor({"format": format}, {"label": "truth"})
    decoded = decode(config, "p", registry.serialize(format, *given)[0], Endpoint(url=registry.url))
    assert decoded.details[0].startswith("`label` tells apart")


def test_text_that_is_not_utf8_harms_only_where_it_is_read(registry):
    schema = record(id="string", score="int", note="string")
    registry.client.register_schema("p-value", Schema(json.dumps(schema), "AVRO"))
    decoded = read(registry, "avro", [b"\0\0\0\0\1\2a\2\2\xff", b"\0\0\0\0\1\2\xff\2\0"])
    assert (decoded.id, decoded.dropped) == (hashed("a"), {"malformed": 1})
