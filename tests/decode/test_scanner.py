"""The scanner against Python's json."""

import itertools
import json
import math
import random

import pytest

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_DEPTH, MAX_MESSAGE_BYTES
from prmonitor.ingest.decode.json.scanner import documents
from prmonitor.ingest.decode.json.tree import JsonTree, PathCache
from tests.support.binary import fenced
from tests.support.decoding import decode, hashed, monitor, predictions

NAMES = ["a", "b", "", "país", "seven77", "eight888", "eight889", 'q"\\', "long" * 12, "😀"]
PIECES = ['"', "\\", "\\\\", "{", "}", "[", "]", ",", ":", "é", "\n", "😀", "\0", "x" * 29, "y"]
ABSENT = object()


def any_value(rng, depth):
    choice = rng.randrange(7 if depth else 4)
    if choice == 0:
        return rng.choice([None, True, False, math.inf, -math.inf])
    if choice == 1:
        return rng.choice([0, -7, 10**40, rng.random(), -rng.random() * 1e-9, 1e22])
    if choice < 4:
        return "".join(rng.choices(PIECES, k=rng.randrange(6)))
    if choice == 4:
        return [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return any_map(rng, depth - 1)


def any_map(rng, depth):
    names = NAMES[:3] if rng.random() < 0.5 else rng.sample(NAMES, rng.randrange(6))
    return {name: any_value(rng, depth) for name in names}


def written(rng, value):
    layout = rng.choice([{}, {"separators": (",", ":")}, {"indent": "\t"}])
    return json.dumps(value, ensure_ascii=rng.random() < 0.5, **layout).encode()


def follow(value, steps):
    for step in steps:
        keys = range(len(value)) if isinstance(value, list) else value
        if not isinstance(value, list | dict) or step not in keys:
            return ABSENT
        value = value[step]
    return value


def as_python(column, row):
    if column.kind[row] == kinds.ABSENT:
        return ABSENT
    return column.text(row) if column.kind[row] == kinds.TEXT else json.loads(column.raw(row))


def damaged(rng, text):
    text = bytearray(text)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(text) + 1)
        new = rng.choice([b"", bytes([rng.randrange(256)]), rng.choice('"\\{}[],:0e-. ').encode()])
        text[at : at + rng.choice([0, 1, 1, 500])] = new
    return bytes(text)


def tree_of(texts, path_cache=None):
    return JsonTree(documents(fenced(texts)), path_cache or PathCache())


@pytest.mark.parametrize("seed", range(3))
def test_every_path_finds_what_json_finds(seed):
    rng, path_cache = random.Random(seed), PathCache()
    paths = [rng.choices([*NAMES, "a", "b", 0, 1, 2], k=rng.randint(1, 3)) for _ in range(60)]
    for _ in range(2):  # The second batch takes all names in one pass.
        values = [any_map(rng, 3) if rng.random() < 0.9 else any_value(rng, 2) for _ in range(300)]
        tree = tree_of([written(rng, value) for value in values], path_cache)
        for steps in paths:
            column = tree.at(steps).column
            found = [as_python(column, row) for row in range(len(values))]
            assert found == [follow(value, steps) for value in values]


def test_a_damaged_map_is_refused_exactly_when_json_refuses_it():
    rng = random.Random(1)
    texts = [damaged(rng, written(rng, any_map(rng, 0))) for _ in range(20_000)]
    # What lies inside a nested value is only checked when a path leads there.
    texts = [t for t in texts if t[:1] == b"{" and t.count(b"{") == 1 and b"[" not in t]
    column = tree_of(texts).at(["a"]).column
    refused = 0
    for row, text in enumerate(texts):
        try:
            expected = json.loads(text.decode("latin-1"), strict=False)
        except ValueError:
            refused += 1
            assert column.kind[row] == kinds.MALFORMED, text
        else:
            assert (column.kind[row] > kinds.ABSENT) == ("a" in expected), text
            assert column.kind[row] >= kinds.ABSENT, text
    assert 1000 < refused < len(texts) - 1000


def test_a_number_is_refused_exactly_when_json_refuses_it():
    short = ("".join(own) for n in range(1, 6) for own in itertools.product("01-./e+", repeat=n))
    long = (
        f"{'-' * (n % 2)}{'7' * n}{end}" for n in range(28, 36) for end in ("", ".", ".5", "e1")
    )
    numbers = [*short, *long, "NaN", "-NaN", "Nan", "Infinity", "-Infinity", "Infinit", "-true"]
    column = tree_of([f'{{"a":{number}}}'.encode() for number in numbers]).at(["a"]).column
    for row, number in enumerate(numbers):
        try:
            json.loads(number)
        except ValueError:
            assert column.kind[row] == kinds.MALFORMED, number
        else:
            assert (column.kind[row], column.text(row)) == (kinds.NUMBER, number)


@pytest.mark.parametrize("width", [70, 6000])
def test_wide_maps_with_long_names_that_come_and_go(width):
    rng = random.Random(3)
    names = [f"{'feature' * rng.randrange(25)}{i}" for i in range(width)]
    maps = [
        {name: any_value(rng, 0) for name in names if rng.random() < 0.9}
        for _ in range(20_000 // width)
    ]
    tree = tree_of([written(rng, own) for own in maps])
    for name in rng.sample(names, 20):
        found = [as_python(tree.at([name]).column, row) for row in range(len(maps))]
        assert found == [own.get(name, ABSENT) for own in maps]


def test_a_message_cut_anywhere_is_refused_whatever_follows_it():
    whole = json.dumps({"id": "a", "score": 0.5, "x": {"y": ['"]}', {}]}, "z": True}).encode()
    for cut in range(1, len(whole)):
        kind = tree_of([whole, whole[:cut], whole[cut:]]).at(["id"]).column.kind
        assert kind[:2].tolist() == [kinds.TEXT, kinds.MALFORMED]
        kind = tree_of([whole, whole[:cut]]).at(["id"]).column.kind
        assert kind.tolist() == [kinds.TEXT, kinds.MALFORMED]


@pytest.mark.parametrize(
    "settings",
    [
        {"time_zone": "Asia/Kolkata", "weight": "w", "where": {"kind": ["x", None]}},
        {"each": "rows", "id": ["$key", "n"], "score": {"first_of": ["p[0][1]", "score"]}},
        {"time_format": "%Y-%m-%dT%H:%M:%S", "time_zone": "Europe/Paris", "id": "$key.k"},
    ],
)
def test_fuzzed_events_are_accounted_for_and_leave_their_neighbours_alone(settings):
    rng = random.Random(2)
    config = monitor(settings, segments=["country"])
    good = {"id": 4.2e1, "timestamp": "2026-01-02T03:04:05", "score": 0.25, "w": 1e-3, "kind": "x"}
    good |= {"country": "é", "rows": [{"n": 1, "p": [[0.75, 0.25]]}]}
    values, keys = [], []
    for i in range(6000):
        swapped = good | {rng.choice(list(good)): any_value(rng, 2)}
        bad = rng.choice(
            [damaged(rng, written(rng, good)), written(rng, swapped), rng.randbytes(9)]
        )
        values += [bad, good | {"id": f"good{i}", "score": 2, "rows": [{"n": 1}]}]
        keys += [damaged(rng, b'{"k": 1e2}'), {"k": i}]
    decoded = decode(config, "p", values, keys=keys)
    alone = decode(config, "p", values[1::2], keys=keys[1::2])
    assert len(alone.id) == 6000 and set(alone.id) <= set(decoded.id)
    assert all(map(math.isfinite, decoded.scores))
    if "each" not in settings:
        assert len(decoded.id) + sum(decoded.dropped.values()) == len(values)
    assert all(detail.isprintable() and len(detail) < 600 for detail in decoded.details)


def test_ordinary_oddities_are_read():
    decoded = predictions(
        [
            b'\xef\xbb\xbf{"id": "bom", "score": 1}',
            '\r\n{\r\n  "id" : "pretty",\r\n  "score" : 1\r\n}\r\n',
            '{"id": "nan", "score": 1, "age": NaN, "features": [-Infinity, NaN]}',
            '{"id": "first", "score": 1, "id": "last"}',
            '{"\\u0069d": "\\ud83d\\ude00\\/\\n", "score": 1}',
        ]
    )
    assert decoded.id == hashed("bom", "pretty", "nan", "last", "😀/\n")


def test_unreadable_messages_are_rejected_alone():
    def nested(depth):
        return '{"id": "deep", "score": 1, "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    large = json.dumps({"id": "large", "score": 1, "x": "x" * MAX_MESSAGE_BYTES})
    values = [b"", b" \n", None, "{", "{}{}", "hello", large, nested(MAX_DEPTH + 1)]
    decoded = predictions([*values, nested(MAX_DEPTH)])
    assert decoded.id == hashed("deep")
    assert decoded.dropped == {"empty": 3, "malformed": 3, "too_large": 1, "too_deep": 1}


def test_a_registry_message_read_as_json_says_so():
    assert "check `format`" in predictions([b"\0\0\0\0\1\4p1"]).details[0]
