"""Files as people save them."""

import gzip
import itertools
import json
import os
import threading

import polars as pl
import pytest

from prmonitor.errors import InputError
from prmonitor.ingest.files import table
from tests.support.histories import apart, cases, cells, replayed

CLEAN = """\
id,score,country,label
007,0.9,DE,1
7,0.75,DE,0
8,0.25,FR,1
9,0.125,FR,0
10,0.5,FR,
"""
WEIGHTED = {"predictions": {"weight": "amount"}}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="events"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(params=[7, 1 << 20], ids=["tiny blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_BYTES", request.param)


def objects():
    return pl.read_csv(CLEAN.encode(), schema_overrides={"id": pl.String}).to_dicts()


FORMS = {
    "clean": CLEAN,
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace(",0.", ',"0,')
    .replace(",DE", '",DE')
    .replace(",FR", '",FR'),
    "title": "Scores, by id\nExported 2026-03-01\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "header case": CLEAN.replace("id,score,country,label", " ID ,Score,COUNTRY , Label"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",DE", ', "DE"'),
    "trailing commas": CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "no trailing comma": CLEAN.replace("FR,\n", "FR\n"),
    "CRLF and BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "line breaks in cells": CLEAN.replace("\n", ',"a\n""b"",\nc"\n'),
    "stray quotes": CLEAN.replace("\n", ',5" disk\n'),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": "".join(json.dumps(row) + "\n" for row in objects()),
    "untidy JSON Lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, objects())),
    "JSON array": json.dumps([row | {"note": '}\\"{['} for row in objects()]),
    "pretty JSON array": json.dumps(objects(), indent=2),
    "JSON array with a BOM": "\ufeff" + json.dumps(objects(), indent=2).replace("\n", "\r\n"),
    "a bad byte in a JSON array": json.dumps(objects())
    .replace("}", ', "ü": 1}', 1)
    .encode("cp1252"),
    "a bad byte in every JSON line": "\n".join(map(json.dumps, objects()))
    .replace("}", ', "note": "ü"}')
    .encode("cp1252"),
    "pretty JSON objects": "\n".join(json.dumps(row, indent=2) for row in objects()),
    "gzipped JSON array": gzip.compress(json.dumps(objects()).encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(saved, any_blocks, form):
    result = replayed(saved(FORMS[form]), segments=["country"])
    assert result["events"] == {"predictions": {"accepted": 5}, "labels": {"accepted": 4}}
    assert cells(result) == [1, 1, 1, 1]
    assert cells(result["segments"]["country"]["DE"]) == [1, 1, 0, 0]


def test_parquet_with_nested_and_narrow_types(tmp_path, saved):
    frame = pl.DataFrame(
        {"p": [0.7, 0.6], "Label": [True, False]}, {"p": pl.Float32, "Label": bool}
    )
    (folder := tmp_path / "parts" / "day=1").mkdir(parents=True)
    frame.select("Label", model=pl.struct("p")).write_parquet(path := folder / "a.parquet")
    for given in (path, saved(gzip.compress(path.read_bytes())), folder.parent):
        result = replayed(given, predictions={"score": "model.p"}, thresholds=[0.7])
        assert cells(result) == [1, 0, 0, 1]


def test_formats_mix_and_a_pipe_is_read(tmp_path):
    predictions, labels = apart(frame := cases(300))
    predictions.with_columns(pl.from_epoch("timestamp", "ms")).write_parquet(tmp_path / "p")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[labels.write_csv()], daemon=True).start()
    assert cells(replayed(tmp_path / "p", pipe)) == cells(replayed(frame))


@pytest.mark.parametrize(
    ("row", "reason", "detail"),
    [
        ("11,high,DE,", "bad_score", "high"),
        ("11,,DE,", "missing_score", "score"),
        ("11,0,5,DE,1", "malformed", "5 cells and the header 4"),
        ('11,0.5,"DE,1', "malformed", "quote is never closed"),
    ],
)
def test_a_bad_row_is_rejected_alone_with_its_line(saved, any_blocks, row, reason, detail):
    lines = ["A title", "", *CLEAN.replace("7,0.75,DE", '7,0.75,"D\nE"').split("\n")]
    path = saved("\n".join([*lines[:6], "", row, *lines[6:]]))
    result = replayed(path)
    assert cells(result) == [1, 1, 1, 1]
    assert result["events"]["predictions"] == {"accepted": 5, "rejected": 1}
    [rejection] = result["rejections"]
    assert (rejection["reason"], rejection["where"]) == (reason, f"{path}, line 8")
    assert detail in rejection["detail"]


def test_bad_json_is_rejected_alone_with_its_line(saved, any_blocks):
    lines = FORMS["JSON Lines"].split("\n")
    result = replayed(path := saved("\n".join([*lines[:2], "", '{"id": "x', *lines[2:]])))
    assert cells(result) == [1, 1, 1, 1]
    assert {rejection["where"] for rejection in result["rejections"]} == {f"{path}, line 4"}
    array = replayed(saved(FORMS["pretty JSON array"].replace("0.75", '"high"')))
    assert [rejection["where"] for rejection in array["rejections"]] == [f"{path}, line 8"]


@pytest.mark.parametrize(("form", "lines"), [("JSON Lines", (1, 2)), ("pretty JSON array", (2, 8))])
def test_json_text_that_is_not_utf8_is_rejected_alone(saved, any_blocks, form, lines):
    text = FORMS[form].replace("DE", "Zürich", 1).replace("DE", "Zärich")
    result = replayed(path := saved(text.encode("cp1252")), segments=["country"])
    assert list(result["segments"]["country"]) == ["FR"]
    assert result["events"]["predictions"] == {"accepted": 3, "rejected": 2}
    assert [e["where"] for e in result["rejections"]] == [f"{path}, line {n}" for n in lines]
    assert all("not UTF-8" in e["detail"] for e in result["rejections"])


def test_labels_may_first_appear_late_in_a_json_file(saved, any_blocks):
    events = [{"kind": "p", "id": i, "score": 0.9, "timestamp": 1000} for i in range(50)]
    events += [{"kind": "l", "id": i, "truth": 1, "at": 1000 + 700 * (i % 2)} for i in range(50)]
    result = replayed(
        saved("\n".join(map(json.dumps, events))),
        predictions={"where": {"kind": "p"}},
        source={"where": {"kind": "l"}, "label": "truth", "time": "at"},
    )
    assert result["events"]["labels"] == {"accepted": 25, "late": 25, "filtered": 50}


def test_labels_beside_predictions_use_their_id_and_time(saved):
    path = saved("Request ID,When,score,label\na,03/04/2026,0.9,1\na,03/04/2026,0.9,1\n")
    fields = {"id": "request_id", "time": "when", "time_format": "%d/%m/%Y"}
    result = replayed(path, predictions=fields)
    assert cells(result) == [1, 0, 0, 0]
    assert (result["first_event_at"], result["notes"]) == ("2026-04-03T00:00:00Z", [])


@pytest.mark.parametrize(
    ("text", "total"),
    [
        ("score;label;amount\n0,9;1;1.234\n0,9;1;2,5\n", 1236.5),
        ("score;label;amount\n0.9;1;1.234\n0.9;1;2\n", 3.234),
        ("score;label;amount\n0,9;1;1 234,5\n0,9;1;1.000.000\n", 1_001_234.5),
        ('score,label,amount\n0.9,1,"1,234"\n0.9,1,"1,000.5"\n', 2234.5),
        ("score,label,amount\n1,1,1.234\n", 1.234),
    ],
)
def test_the_other_numbers_say_what_a_separator_means(saved, any_blocks, text, total):
    assert cells(replayed(saved(text), **WEIGHTED))[0] == pytest.approx(total)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (
            "id,scores,label\n1,1,1",
            {},
            r"no column 'score' \(predictions.score\); did you mean 'scores'",
        ),
        ('{"model": {"prob": 1}, "label": 1}', {}, "did you mean 'model.prob'"),
        ("id,score\n1,1", {}, "no column 'label'.*--labels"),
        (CLEAN, {"segments": ["county"]}, "did you mean 'country'"),
        ("score,label,created_at\n1,1,1", {"predictions": {"time": "ts"}}, "mean 'created_at'"),
        ("Score,SCORE,label\n1,1,1", {}, r"could be columns 1 \('Score'\) and 2"),
        ('score,label,amount\n1,1,"1,234"', WEIGHTED, "line 2: amount '1,234' could be 1234 or"),
        ("score;label;amount\n1;1;1.234", WEIGHTED, "line 2: amount '1.234' could be 1234 or"),
        ("score,label,timestamp\n1,1,46082.5", {}, "46082.5 look like a spreadsheet's day"),
        ("score,label,timestamp\n1,1,20260301", {}, "20260301 look like YYYYMMDD"),
        ("score,label,timestamp\n1,1,03/04/2026", {}, "(?s)None of the predictions.*time_format"),
        ("score,label\n1,fraud", {}, "(?s)None of the labels.*line 2.*fraud"),
        (CLEAN, {"source": {"value": 1}}, "fixed `value`"),
        ("\n", {}, "it is empty"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN.encode("utf-16-le"), {}, "not UTF-8"),
        (FORMS["JSON Lines"].encode("utf-16"), {}, "not UTF-8"),
        (CLEAN.replace("DE", "Zürich").encode("cp1252"), {}, "not UTF-8"),
        ((CLEAN * 999 + "ü").encode("cp1252"), {}, "not UTF-8 text, at line 5995"),
        (gzip.compress(CLEAN.replace("FR", "ü").encode("cp1252")), {}, "UTF-8 text, at line 4"),
        ('{"score": 1, "label": "ü"}'.encode("cp1252"), {}, "line 1: a value is not UTF-8"),
        (
            '{"score": 1, "label": 1, "größe": 1}'.encode("cp1252"),
            {"segments": ["größe"]},
            "(?s)no column 'größe'.*names are not UTF-8",
        ),
        (b"PK\3\4\x14\0\6\0", {}, "an Excel workbook"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "ended before"),
        (b"PAR1 and no more", {}, "Cannot read"),
        (FORMS["pretty JSON array"][:-20], {}, "line 26: expected a complete JSON object"),
    ],
    ids=itertools.count(),  # A gzip holds the time, and parallel workers must agree on the names.
)
def test_what_cannot_be_read_is_explained(saved, content, settings, message):
    with pytest.raises(InputError, match=message):
        replayed(saved(content), **settings)


def test_two_files_need_ids(saved):
    with pytest.raises(InputError, match=r"labels has no column 'id' .*did you mean 'case_id'"):
        replayed(saved(CLEAN), saved("case_id,label\n7,1", "labels"))


def test_an_endless_line_is_refused(saved, monkeypatch):
    monkeypatch.setattr(table, "MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="a line is longer than"):
        replayed(saved(CLEAN + "x" * 200))


@pytest.mark.parametrize("kind", ["JSON Lines", "frame"])
def test_many_predictions_in_a_row(saved, kind):
    items = [{"slot": 0, "p": 0.9}, {"slot": 1, "p": 0.8}, {"slot": 2, "p": 0.1}]
    rows = [{"request": name, "items": items, "timestamp": 1_735_689_600} for name in "ab"]
    result = replayed(
        pl.DataFrame(rows) if kind == "frame" else saved("\n".join(map(json.dumps, rows))),
        saved("request,slot\na,0\nb,2\n", "clicks"),
        missing="negative",
        predictions={"each": "items", "id": ["request", "slot"], "score": "p"},
        source={"id": ["request", "slot"], "value": 1},
    )
    assert cells(result) == [1, 3, 1, 1]


def test_wrapped_changes_from_a_database(saved):
    changes = [
        {"op": "c", "before": None, "after": {"order": "007", "fraud": True}},
        {"op": "c", "before": None, "after": {"order": 8, "fraud": True}},
        {"op": "d", "before": {"order": 8}, "after": None},
    ]
    lines = "\n".join(json.dumps({"schema": {}, "payload": change}) for change in changes)
    source = {
        "id": {"first_of": ["after.order", "before.order"]},
        "label": "after.fraud",
        "retract": {"op": "d"},
    }
    assert cells(replayed(saved(CLEAN), saved(lines, "labels"), source=source)) == [1, 0, 0, 0]
