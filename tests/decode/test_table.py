"""The same mapping over data frames and JSON Lines."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from prmonitor.ingest.decode.mapping import Role
from prmonitor.ingest.decode.table import TableDecoder
from prmonitor.model.events import MISSING_SEGMENT
from tests.support.decoding import NOW, Decoded, hashed, monitor

NOON = datetime(2026, 3, 1, 12)
NOON_MS = int(NOON.replace(tzinfo=UTC).timestamp()) * 1000


def read(columns, config=None, source=None):
    frame = pl.DataFrame(columns)
    usual = {"id": "a", "score": 0.5, "label": 1, "timestamp": NOON_MS}
    frame = frame.with_columns(pl.lit(v).alias(k) for k, v in usual.items() if k not in columns)
    return Decoded(TableDecoder(config or monitor(), NOW, [Role(source)]).decode(frame, str))


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        (pl.Series(["007", " 42 ", "42.0", "1e5", "é", "", None]), ["007", "42", "42", "1e5", "é"]),
        (pl.Series([42, None, -(2**63)]), ["42", str(-(2**63))]),
        (pl.Series([2**64 - 1], dtype=pl.UInt64), [str(2**64 - 1)]),
        (pl.Series([42.0, float("nan"), 1e15]), ["42", "1000000000000000"]),
        (pl.Series([Decimal("42.00")]), ["42"]),
        (pl.Series(["a"], dtype=pl.Categorical), ["a"]),
        (pl.Series([b"a", None]), ["a"]),
        (pl.Series([None]), []),
    ],
)
def test_ids_of_any_type_join_on_their_text(column, texts):
    assert read({"id": column}).id == hashed(*texts)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.String, pl.Decimal(5, 2)])
def test_scores_keep_their_decimal(dtype):
    decoded = read({"score": pl.Series(["0.7", "0.29", None]).cast(dtype)})
    assert (decoded.scores, decoded.dropped) == ([0.7, 0.29], {"missing_score": 1})


@pytest.mark.parametrize("values", [[1, 0], [1.0, -1.0], [True, False], ["Yes", "0.0"]])
def test_labels_of_any_type(values):
    decoded = read({"label": [*values, None]}, source=0)
    assert (decoded.value, decoded.dropped) == ([1, 0], {"missing_label": 1})


@pytest.mark.parametrize(
    ("value", "after_noon"),
    [
        (NOON.replace(tzinfo=UTC), 0),
        (NOON, -3_600_000),
        (date(2026, 3, 1), -13 * 3_600_000),
        (NOON_MS * 10**6 + 999_999, 0),
        (NOON_MS / 1000 + 0.123, 123),
        (float(NOON_MS + 1), 1),
        ("2026-03-01 13:00", 0),
    ],
)
def test_times_of_any_type(value, after_noon):
    decoded = read({"timestamp": [value, None]}, monitor({"time_zone": "Europe/Berlin"}))
    assert decoded.time == decoded.arrival == [NOON_MS + after_noon]
    assert decoded.dropped == {"missing_time": 1}


@pytest.mark.parametrize(
    "columns",
    [
        {"model.p[1]": [0.7]},
        {"model.p": ["[0.3, 0.7]"]},
        {"model.p": pl.Series([[0.3, 0.7]], dtype=pl.List(pl.Float32))},
        {"model": [{"p": [0.3, 0.7]}]},
        {"model": ['{"p": [0.3, 0.7]}']},
    ],
)
def test_a_path_names_a_column_or_leads_into_one(columns):
    config = monitor({"score": "model.p[1]", "id": "$header.ce_id"})
    decoded = read(columns | {"$header.ce_id": ["x"]}, config)
    assert (decoded.scores, decoded.id) == ([0.7], hashed("x"))


@pytest.mark.parametrize(
    "columns",
    [
        {"score": [[0.3, 0.7]]},
        {"score": [{"dog": 0.7, "cat": 0.3}]},
        {"score.cat": [0.3], "score.dog": [0.7]},
    ],
)
def test_class_scores(columns):
    assert read(columns, monitor(classes=["cat", "dog"])).score == [[0.3, 0.7]]


def test_fallbacks_conditions_and_segments_over_typed_columns():
    settings = {"score": {"first_of": ["a", "b"]}, "where": {"v": 2}}
    columns = {"a": [0.1, None, 0.3], "b": [None, "0.2", None], "v": [2.0, 2.0, 3.0]}
    columns |= {"tier": [7, None, 9], "day": [date(2026, 3, 1)] * 3}
    decoded = read(columns, monitor(settings, segments=["tier", "day"]))
    assert (decoded.scores, decoded.dropped) == ([0.1, 0.2], {"filtered": 1})
    assert decoded.segment() == ["7", MISSING_SEGMENT]
    assert decoded.segment(1) == ["2026-03-01"] * 2


@pytest.mark.parametrize("as_text", [False, True])
def test_each_over_a_list_column(as_text):
    rows = [{"id": "x", "score": 0.1}, {"id": "y", "score": 0.2}]
    decoded = read({"rows": [json.dumps(rows) if as_text else rows]}, monitor({"each": "rows"}))
    assert (decoded.id, decoded.time) == (hashed("x", "y"), [NOON_MS] * 2)


def test_rows_without_id_or_time_join_only_with_themselves():
    roles = [Role(None, False, False), Role(0, False, False, optional=True)]
    decoder = TableDecoder(monitor(), NOW, roles)
    frame = pl.DataFrame({"score": ["0.1", "0.2", "0.3"], "label": ["1", " ", "0"]})
    first, second = decoder.decode(frame, str), decoder.decode(frame, str)
    assert len({*first.predictions[0].id, *second.predictions[0].id}) == 6
    assert second.labels[0].id.tolist() == second.predictions[0].id[::2].tolist()
    assert not second.dropped and not second.labels[0].time.any()


def test_json_lines():
    lines = '\ufeff{"id": 1, "m": {"p": 0.1}}\r\n\r\n{"id": 2\n{"id": 3, "m.p": 0.3}'.encode()
    decoder = TableDecoder(monitor({"score": "m.p"}), NOW, [Role(None, has_time=False)])
    decoded = Decoded(decoder.decode(lines, lambda line: f"line {line + 1}"))
    assert (decoded.scores, decoded.dropped) == ([0.1, 0.3], {"malformed": 1})
    assert decoded.batch.rejections[0].where == "line 3"
