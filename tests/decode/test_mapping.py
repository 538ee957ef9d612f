"""Paths, conditions, label values, classes and segments."""

import gc
import json
import math
import weakref

import pytest

from prmonitor.clock import Clock
from prmonitor.ingest.decode.column import MAX_SEGMENT_BYTES
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.ingest.decode.json import scanner
from prmonitor.model.events import MISSING_SEGMENT, RETRACTED
from tests.support.decoding import NOW, RECORD_TIME, decode, hashed, labels, monitor, predictions
from tests.support.messages import make_messages

SCORED = {"id": 1, "score": 1}
CLASSES = ["cat", "dog", "fox"]


def labelled(values, **settings):
    return labels([{"id": 1, "label": value} for value in values], **settings)


def test_a_key_is_text_or_json():
    keys = ["p1", '"p1"', "007", "1e5", "42.0", None]
    decoded = predictions([SCORED] * 6, keys, id="$key")
    assert decoded.id == hashed("p1", "p1", "007", "1e5", "42")
    keys = [{"id": 7}, {"schema": {}, "payload": {"id": 8}}, "plain"]
    decoded = predictions([SCORED] * 3, keys, id="$key.id")
    assert (decoded.id, decoded.dropped) == (hashed("7", "8"), {"missing_id": 1})


def test_the_last_header_of_a_name_stands():
    headers = [[("i", "a"), ("long", "x" * 200), ("ii", "b"), ("i", "c")], {"i": None}, {}]
    decoded = predictions([SCORED] * 3, headers=headers, id="$header.i")
    assert (decoded.id, decoded.dropped) == (hashed("c"), {"missing_id": 2})


def test_fields_may_be_called_key_and_value():
    decoded = predictions([{"key": "a", "value": 0.5}], ["b"], id=["key", "$key"], score="value")
    assert decoded.scores == [0.5]


def test_first_of_takes_the_first_that_is_not_null():
    values = [{"a": 0, "b": 2}, {"a": None, "b": 2}, {}, {}, "{"]
    headers = [{}, {}, {"p": "3"}, {}, {}]
    score = {"first_of": ["$header.p", "a", "b"]}
    decoded = predictions(values, ["k"] * 5, headers, id="$key", score=score)
    assert decoded.scores == [0, 2, 3]
    assert decoded.dropped == {"missing_score": 1, "malformed": 1}


def test_where_needs_every_path_to_have_one_of_its_values():
    pairs = [("a", 2), (" B ", "2"), ("a", 2.0), ("c", 2), ("a", 3), ("a", None), (["a"], 2)]
    values = [SCORED | {"model": model, "v": v} for model, v in pairs]
    decoded = predictions(values, where={"model": ["a", "b"], "v": 2})
    assert (len(decoded.id), decoded.dropped) == (3, {"filtered": 4})


def test_null_in_where_matches_a_missing_field():
    values = [SCORED, SCORED | {"shadow": None}, SCORED | {"shadow": True}, SCORED | {"shadow": []}]
    assert predictions(values, where={"shadow": [None]}).dropped == {"filtered": 2}


def test_a_filtered_event_is_never_rejected():
    values = [b"\xff", None, {"kind": "other"}, b"\xff", SCORED | {"kind": "mine"}]
    headers = [
        {"type": type} for type in ("request", "request", "response", "response", "response")
    ]
    decoded = predictions(values, None, headers, where={"kind": "mine", "$header.type": "response"})
    assert (len(decoded.id), decoded.dropped) == (1, {"filtered": 3, "malformed": 1})


def test_each_looks_in_the_item_and_then_in_the_message():
    rows = [{"id": "a", "score": 0.1}, {"id": "b", "score": 0.2, "c": "FR"}, {"id": "bad"}]
    values = [{"c": "DE", "rows": rows}, {"rows": []}, {"rows": 5}, {}, '{"rows": [1 2]}']
    values += [{"rows": [{"id": "c", "score": 0.3, "c": None}], "c": "DE"}]
    decoded = decode(monitor({"each": "rows"}, segments=["c"]), "p", values)
    assert decoded.id == hashed("a", "b", "c")
    assert decoded.segment() == ["DE", "FR", MISSING_SEGMENT]
    assert decoded.time == [RECORD_TIME] * 3
    assert decoded.dropped == {"missing_score": 1, "bad_each": 2, "malformed": 1}


def test_a_long_field_is_not_copied_for_every_item():
    value = {"c": "é" * 500_000, "rows": [{"id": i, "score": 1} for i in range(50_000)]}
    value["rows"][0]["c"] = "DE"
    decoded = decode(monitor({"each": "rows"}, segments=["c"]), "p", [value])
    assert (decoded.segment(), decoded.dropped) == (["DE"], {"bad_segment": 49_999})


def test_items_that_would_share_the_messages_id_are_rejected():
    rows = [{"score": 0.1, "model": "a"}, {"score": 0.2, "model": "b"}]
    values = [{"id": 1, "rows": rows}, {"id": 2, "rows": rows[:1]}]
    decoded = predictions(values, each="rows")
    assert (decoded.id, decoded.dropped) == (hashed("2"), {"several_rows": 2})
    assert predictions(values, each="rows", where={"model": "b"}).scores == [0.2]


@pytest.mark.parametrize(
    ("path", "one", "several"),
    [
        ("p[0][1]", {"p": [[0.1, 0.9]]}, {"p": [[0.1, 0.9], [0.5, 0.5]]}),
        ("predictions[0]", {"predictions": [0.9]}, {"predictions": [0.9, 0.5]}),
        ("predictions[0].p", {"predictions": [{"p": 0.9}]}, {"predictions": [{"p": 0.9}, {}]}),
        ("data[1]", {"shape": [1, 2], "data": [0, 0.9]}, {"shape": [2, 2], "data": [0, 0.9, 0, 1]}),
        ("data[0]", {"shape": [1], "data": [0.9]}, {"shape": [2], "data": [0.9, 0.5]}),
    ],
)
def test_several_rows_under_one_id_are_never_read_as_the_first(path, one, several):
    decoded = predictions([one | {"id": 1}, several | {"id": 2}], score=path)
    assert (decoded.scores, decoded.dropped) == ([0.9], {"several_rows": 1})


def test_an_index_into_class_scores_or_outputs_is_ordinary():
    value = {"id": 1, "probs": [0.9, 0.1], "outputs": [{"p": 0.9}, {"p": 0.2}]}
    for path in ("probs[0]", "outputs[0].p"):
        assert predictions([value], score=path).scores == [0.9]


def test_default_label_values_in_any_spelling():
    yes = [1, "1", 1.0, "1.0", True, "True", "TRUE", " yes "]
    no = [0, "0", 0.0, -1, "-1", False, "false", "No"]
    assert labelled(yes + no).value == [1] * len(yes) + [0] * len(no)


def test_a_label_in_neither_set_is_rejected_and_named():
    decoded = labelled(
        [" Fraud ", "ok", "maybe", 1, None, "wait"], positive="fraud", negative="ok", ignore="wait"
    )
    assert decoded.value == [1, 0]
    assert decoded.dropped == {"bad_label": 2, "missing_label": 1, "filtered": 1}
    assert '`label` is "maybe", neither positive (fraud) nor negative (ok)' in decoded.details


def test_negative_other_does_not_take_the_lack_of_a_value():
    values = ["fraud", "refund", 7, None, "", " ", math.nan, ["fraud"]]
    decoded = labelled(values, positive="fraud", negative="other")
    assert decoded.value == [1, 0, 0]
    assert sum(decoded.dropped.values()) == 5


def test_a_fixed_value_needs_no_label_field():
    assert labels([{"id": 1}, {"id": 2, "label": 0}], value=1).value == [1, 1]
    assert labels([{"id": 1}], value=False).value == [0]


def test_sources_that_share_a_topic_keep_their_rank():
    sources = [
        {"topic": "l", "where": {"by": "bank"}, "value": 1},
        {"topic": "l", "where": {"by": "staff"}},
    ]
    values = [{"id": 1, "by": "staff", "label": 0}, {"id": 1, "by": "bank"}]
    decoded = decode(monitor(labels={"sources": sources}), "l", values)
    assert (decoded.source, decoded.value) == ([0, 1], [1, 0])


def test_a_retraction_needs_only_its_id():
    values = [{"op": "u", "label": 1, "at": NOW, "w": 2}, {"op": "d"}, None, None, b"{"]
    keys = ["a", "a", "b", None, "c"]
    decoded = labels(values, keys, id="$key", retract={"op": "d"}, time="at", weight="w")
    assert decoded.id == hashed("a", "a", "b")
    assert decoded.value == [1, RETRACTED, RETRACTED]
    assert decoded.time == [NOW, RECORD_TIME, RECORD_TIME]
    assert decoded.dropped == {"filtered": 1, "malformed": 1}


def test_a_tombstone_retracts_nothing_unless_asked():
    assert labels([None], ["a"], id="$key").dropped == {"empty": 1}
    assert labels([None], ["a"], id="$key", value=1).dropped == {"empty": 1}


def test_a_decision_is_a_score_of_one_or_zero():
    values = [{"id": 1, "flag": flag} for flag in (True, "no", "perhaps")]
    decoded = predictions(values, decision="flag")
    assert (decoded.scores, decoded.dropped) == ([1, 0], {"bad_decision": 1})
    config = monitor({"decision": "flag"}, classes=CLASSES)
    assert decode(config, "p", [{"id": 1, "flag": "dog"}]).score == [[0, 1, 0]]


def test_weights():
    values = [SCORED | {"w": weight} for weight in (2.5, "3", 0, -1, None, math.inf)]
    decoded = predictions(values, weight="w")
    assert (decoded.weight, decoded.dropped) == (
        [2.5, 3, 0],
        {"bad_weight": 2, "missing_weight": 1},
    )
    assert predictions(values).events.weight is None


def test_class_scores_as_a_list_or_a_map():
    scores = [[0.1, 0.2, 0.7], {"fox": 0.7, "cat": 0.1, "dog": 0.2}, [0.5, 0.5], [0.25] * 4, 0.5]
    decoded = decode(monitor(classes=CLASSES), "p", [{"id": 1, "score": s} for s in scores])
    assert decoded.score == [[0.1, 0.2, 0.7]] * 2
    assert decoded.dropped == {"missing_score": 2, "bad_score": 1}


@pytest.mark.parametrize("score", [["c", "d", "f"], {"fox": "f", "cat": "c", "dog": "d"}])
def test_class_scores_in_a_field_each(score):
    config = monitor({"score": score}, classes=CLASSES)
    assert decode(config, "p", [{"id": 1, "f": 0.7, "d": 0.2, "c": 0.1}]).score == [[0.1, 0.2, 0.7]]


def test_a_class_label_is_a_class_name():
    values = [{"id": 1, "label": label} for label in ("fox", " CAT", 1, "owl")]
    decoded = decode(monitor(classes=CLASSES), "l", values)
    assert (decoded.value, decoded.dropped) == ([2, 0], {"bad_label": 2})


def test_segment_values():
    texts = ["DE", " DE", "de", 7, "7", 7.0, True, None, "", "x" * (MAX_SEGMENT_BYTES + 1), ["DE"]]
    values = [SCORED | {"c": text} for text in texts] + [SCORED]
    decoded = decode(monitor(segments=["c"]), "p", values)
    assert decoded.segment() == ["DE", "DE", "de", "7", "7", "7", "true", *[MISSING_SEGMENT] * 3]
    assert decoded.dropped == {"bad_segment": 2}
    names = decoded.events.segments[0].values
    assert len(set(names)) == len(names)


def test_segment_values_that_look_alike_are_one():
    values = [SCORED | {"c": text} for text in ("Re\u0301union", "R\u00e9union\u00a0")]
    assert decode(monitor(segments=["c"]), "p", values).segment() == ["Réunion"] * 2


def in_cp1252(*events):
    return [json.dumps(event, ensure_ascii=False).encode("cp1252") for event in events]


@pytest.mark.parametrize(
    ("settings", "segments"),
    [
        ({}, ["c"]),
        ({}, [{"first_of": ["c", "id"]}]),
        ({}, ["$key.c"]),
        ({"each": "rows"}, ["c"]),
        ({"id": ["id", "c"]}, []),
        ({"where": {"c": ["Zürich", "Bern"]}}, []),
    ],
)
def test_text_that_is_read_must_be_utf8(settings, segments):
    cities = ["Zürich", "Bern", "ü", "x" * 70 + "ÿ"]
    events = [SCORED | {"c": city, "unread": "ü", "rows": [SCORED]} for city in cities]
    values = [json.dumps(events[0], ensure_ascii=False), *in_cp1252(*events)]
    decoded = decode(monitor(settings, segments=segments), "p", values, keys=values)
    assert (len(decoded.id), decoded.dropped) == (2, {"malformed": 3})
    assert [e.where[-1] for e in decoded.batch.rejections] == ["1", "3", "4"]
    assert decoded.details[0] == "a value is not UTF-8 text: Z\\ufffdrich"


def test_a_label_that_is_not_utf8_is_not_taken_for_any_other():
    decoded = labels(in_cp1252({"id": 1, "label": "böse"}), positive="böse", negative="other")
    assert (decoded.value, decoded.dropped) == ([], {"malformed": 1})


def test_keys_and_headers_may_hold_any_bytes():
    keys = [b"\xfc", b"\xe4", b'"\xe9"']
    config = monitor({"id": "$key"}, segments=["$header.c"])
    decoded = decode(config, "p", [SCORED] * 3, keys=keys, headers=[{"c": key} for key in keys])
    assert len(set(decoded.id)) == 3
    assert decoded.segment() == ["\\xfc", "\\xe4", '"\\xe9"']


def test_segments_with_many_values():
    names = [f"{'customer-' * (i % 3)}{i % 700}" for i in range(3000)]
    decoded = decode(monitor(segments=["c"]), "p", [SCORED | {"c": name} for name in names])
    assert decoded.segment() == names


def test_a_few_examples_say_where_to_look():
    decoded = predictions([SCORED, *[{"id": 1, "score": "\x1b[2J" * 50}] * 100])
    assert decoded.dropped == {"bad_score": 100}
    assert [e.where for e in decoded.batch.rejections] == [
        f"p partition 0 offset {i}" for i in (1, 2, 3)
    ]
    assert all(detail.isprintable() and len(detail) < 200 for detail in decoded.details)


def test_a_batch_is_freed_without_the_garbage_collector():
    decoder = Decoder({"m": monitor({"each": "rows"})}, None, Clock())
    messages = make_messages("p", [{"rows": [SCORED]}, "{"])
    decoder.decode(messages, NOW)  # Compiling keeps frames alive.
    batch = weakref.ref(messages := messages[:])
    gc.disable()
    try:
        decoder.decode(messages, NOW)
        del messages
        assert batch() is None
    finally:
        gc.enable()


def test_no_messages():
    assert decode(monitor({"each": "rows", "id": ["a", "b[0]"]}, segments=["c"]), "p", []).id == []
    assert labels([], retract={"op": "d"}).id == []


def test_monitors_on_one_topic_share_one_parse(monkeypatch):
    monitors = {str(i): monitor({"score": f"p{i}"}, {"topic": "p"}) for i in range(20)}
    decoder = Decoder(monitors, None, Clock())
    messages = make_messages("p", [{"id": 1, "label": 1} | {f"p{i}": i for i in range(20)}])
    decoder.decode(messages, NOW)
    passes, members = [], scanner.members
    monkeypatch.setattr(scanner, "members", lambda *given: passes.append(1) or members(*given))
    batches = decoder.decode(messages, NOW)
    assert len(passes) == 1
    assert [d.predictions[0].score.item() for d in batches.values()] == list(range(20))
    assert all(d.labels[0].value.tolist() == [1] for d in batches.values())
    assert list(decoder.decode(messages, NOW, ["3"])) == ["3"]
