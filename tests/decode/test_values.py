"""Numbers, ids and times, against float(), xxhash and datetime."""

import math
import random
import struct
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest
import xxhash

from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_ID_BYTES, Column
from prmonitor.ingest.decode.values.numbers import numbers
from prmonitor.model.events import MAX_AHEAD_MS
from tests.support.decoding import NOW, RECORD_TIME, decode, hashed, labels, monitor, predictions

NOON = int(datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()) * 1000


def parsed(texts):
    return numbers(Column.of_bytes([text.encode() for text in texts]))


def test_floats_are_rounded_as_python_rounds_them():
    rng = random.Random(1)
    texts = ["0.29", "-0.0", "5e-324", "1.7976931348623157e308", "9007199254740993", "1e23"]
    texts += [
        " +.5 ",
        "5.",
        "0" * 40 + "1",
        "0." + "0" * 40 + "1",
        "1" * 40,
        "1e-999999999999999999",
    ]
    for _ in range(10_000):
        anywhere, score = struct.unpack("d", rng.randbytes(8))[0], rng.random() ** 8
        halfway = (Decimal(score) + Decimal(math.nextafter(score, 1))) / 2
        texts += [repr(score), f"{score:.6f}", f"{halfway:.{rng.randint(15, 26)}e}"]
        texts += [str(rng.getrandbits(rng.randint(50, 70)))]
        texts += [repr(anywhere)] * math.isfinite(anywhere)
    assert parsed(texts).tobytes() == np.array([float(text) for text in texts]).tobytes()


def test_what_is_not_a_finite_number_gives_nan():
    texts = ["", ".", "-", "e5", "1e", "1e+", "1.2.3", "0,5", "1_0", "0x1", "1 2", "inf", "1e999"]
    assert np.isnan(parsed(texts)).all()


def test_unusable_scores_are_rejected_by_reason():
    scores = ["null", "NaN", "Infinity", '"high"', "true", "[0.1, 0.9]", '"0.29"', "-3.5"]
    decoded = predictions([f'{{"id": 1, "score": {score}}}' for score in scores])
    assert decoded.scores == [0.29, -3.5]
    assert decoded.dropped == {"missing_score": 1, "bad_score": 5}
    assert '`score` is "high", not a finite number' in decoded.details


def test_ids_are_hashed_with_xxh64():
    rng = random.Random(1)
    ids = ["".join(rng.choices("abcé", k=length)) for length in range(200)]
    assert hashed(*ids) == [xxhash.xxh64_intdigest(text.encode()) for text in ids]
    assert all(hashed(text) == [xxhash.xxh64_intdigest(text.encode())] for text in ids[:50])


@pytest.mark.parametrize(
    ("written", "text"),
    [
        *[(spelling, "42") for spelling in ("42", "42.0", '"42"', "4.2e1", '"\\u00342"')],
        ("9007199254740993", "9007199254740993"),
        ("123456789012345678901234567890.00", "123456789012345678901234567890"),
        ("-100", "-100"),
        ("1.50", "1.5"),
        ('"007"', "007"),
        ('"1e5"', "1e5"),
        ('"1.0"', "1.0"),
    ],
)
def test_ids_join_on_their_text(written, text):
    assert predictions([f'{{"id": {written}, "score": 1}}']).id == hashed(text)


def test_unusable_ids_are_rejected():
    ids = [None, "", math.nan, [1], {"a": 1}, "x" * (MAX_ID_BYTES + 1), "x" * MAX_ID_BYTES]
    decoded = predictions([{"id": id, "score": 1} for id in ids])
    assert decoded.id == hashed(ids[-1])
    assert decoded.dropped == {"missing_id": 1, "bad_id": 5}


def test_composite_ids_join_across_types_and_are_never_confused():
    pairs = [(1, 23), (12, 3), ("a,b", "c"), ("a", "b,c"), ("a\0", "b"), ("a", "\0b"), (23, 1)]
    scored = predictions([{"a": a, "b": b, "score": 1} for a, b in pairs], id=["a", "b"])
    assert len(set(scored.id)) == len(pairs)
    assert labels([{"b": "23", "label": 1}], keys=["1"], id=["$key", "b"]).id == scored.id[:1]


def times(values, **settings):
    return predictions([{"id": 1, "score": 1, "timestamp": value} for value in values], **settings)


def test_the_unit_follows_from_the_magnitude():
    time = NOON + 123
    values = [time / 1000, time, float(time), time * 1000 + 999, time * 10**6 + 999_999]
    assert times([*values, *map(str, values), f"{time:.12e}"]).time == [time] * 11
    assert times([NOON // 1000]).time == [NOON]


def test_a_declared_unit_stands():
    assert times([5000], time_unit="ms").time == [5000]
    assert times([NOON], time_unit="s").dropped == {"future_time": 1}


def test_iso_times_match_datetime():
    rng, texts, expected = random.Random(1), [], []
    for _ in range(3000):
        microseconds = rng.randrange(10**12, NOW * 1000)
        zone = timezone(timedelta(minutes=rng.randrange(-48, 57) * 15))
        moment = (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)).astimezone(
            zone
        )
        texts.append(moment.isoformat(rng.choice("T ")))
        expected.append(microseconds // 1000)
    assert times(texts).time == expected


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T12:00:00Z",
        "2026-03-01t12:00:00.000999999z",
        "2026-03-01 12:00",
        " 2026-03-01 12:00:00 UTC ",
        "2026-03-01 13:00:00 +0100",
        "2026-03-01T07:00:00,0-05",
        "20260301T120000Z",
        "2026-03-01T13:00+01:00[Europe/Paris]",
    ],
)
def test_spellings_of_noon(text):
    assert times([text]).time == [NOON]


def test_what_is_not_a_time_is_rejected():
    values = ["03/04/2026", "2026-02-29", "2026-13-01", "2026-03-01T25:00", "2026-03-01T12:61"]
    values += ["2026-03-01 12:00 CET", "2026-03-01 01:00 PM", "2026-03-01T", "2026-03-01 12:00+"]
    values += ["2026-03-01T12:00[Europe/Paris]", "1969-12-31", -1, True, [], 1e300, math.nan]
    decoded = times(values)
    assert decoded.dropped == {"bad_time": len(values)}
    assert '"03/04/2026"' in decoded.details[0] and "`time_format`" in decoded.details[0]


def test_a_declared_zone_applies_only_where_none_is_written():
    values = ["2026-03-01 13:00", "2026-03-01T12:00Z", NOON, "2026-03-29 02:30"]
    decoded = times(values, time_zone="Europe/Berlin")
    assert decoded.time == [NOON] * 3
    assert decoded.dropped == {"bad_time": 1}  # The clocks went forward over it.


@pytest.mark.parametrize(
    ("layout", "value", "time"),
    [
        ("%d/%m/%Y %H:%M", "01/03/2026 13:00", NOON),
        ("%m/%d/%Y", "03/01/2026", NOON - 13 * 3_600_000),
        ("%Y%m%d%H%M%S", 20260301130000, NOON),
        ("%d.%m.%Y %H:%M:%S.%f", "01.03.2026 13:00:00.25", NOON + 250),
        ("%Y-%m-%d %H:%M:%S,%f", "2026-03-01 13:00:00,25", NOON + 250),
        ("%d/%b/%Y:%H:%M:%S %z", "01/Mar/2026:07:00:00 -0500", NOON),
        ("%d/%m/%Y %I:%M %p", "01/03/2026 01:00 PM", NOON),
        ("%d/%m/%Y %H", "01/03/2026 13", NOON),
    ],
)
def test_a_declared_format(layout, value, time):
    decoded = times([value, "soon"], time_format=layout, time_zone="Europe/Berlin")
    assert (decoded.time, decoded.dropped) == ([time], {"bad_time": 1})


def test_the_record_time_stands_in_only_when_time_is_not_set():
    values = [
        {"id": 1, "score": 1} | time for time in ({}, {"timestamp": None}, {"timestamp": NOON})
    ]
    assert predictions(values).time == [RECORD_TIME, RECORD_TIME, NOON]
    assert predictions(values, time="timestamp").dropped == {"missing_time": 2}


def test_one_event_dated_tomorrow_is_rejected_alone():
    decoded = times([NOW + 86_400_000, NOW + MAX_AHEAD_MS + 1, NOW + MAX_AHEAD_MS, NOON])
    assert decoded.time == [NOW + MAX_AHEAD_MS, NOON]
    assert decoded.dropped == {"future_time": 2}
    assert "1440 minutes ahead" in decoded.details[0]


def test_arrival_is_never_in_the_future_or_unknown():
    dated, undated = {"id": 1, "score": 1, "timestamp": NOON}, {"id": 1, "score": 1}
    values, stamps = [dated, dated, undated, undated], [NOW * 2, -1, NOW * 2, -1]
    decoded = decode(monitor(), "p", values, timestamps=stamps)
    assert decoded.arrival == [NOW, NOON]
    assert decoded.dropped == {"future_time": 1, "missing_time": 1}


def test_a_nul_or_a_bad_byte_stays_in_its_own_text():
    texts = Column.of_bytes([b"1\x002", b"", b"\xe2\x82", "é".encode()]).strings()
    assert texts.to_list() == ["1\ufffd2", "", "\ufffd", "é"]


def test_text_is_utf8_exactly_when_python_says_so():
    rng = random.Random(1)
    pieces = [text.encode() for text in ("a", "x" * 29, "é", "ก", "中", "힣", "😀")] * 4
    pieces += [bytes([byte]) for byte in b"\x80\xa0\xbf\xc0\xc2\xdf\xe0\xe1\xec\xed\xf0\xf4\xff"]
    texts = [b"".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(50_000)]
    is_bad = Column.of_bytes(texts).utf8_checked().kind == kinds.NOT_UTF8
    assert is_bad.tolist() == [text.decode(errors="ignore").encode() != text for text in texts]
