import json
from dataclasses import fields, replace

from prmonitor.model.spec import HistogramSpec
from prmonitor.state.records import HEADER, Header, histogram_key

PLAIN = HistogramSpec("live", 3_600_000, None)
OTHERS = {
    "view": "settled",
    "window_ms": 60_000,
    "thresholds": (0.5,),
    "buckets": 7,
    "target": 1,
    "top": True,
    "ages_ms": 1000,
    "segment": "a/b#c,top=1",
}


def test_a_key_names_only_the_settings_in_use():
    assert histogram_key(PLAIN) == "live,window=3600000,buckets=61"


def test_every_field_of_a_histogram_is_in_its_key():
    assert OTHERS.keys() == {field.name for field in fields(HistogramSpec)}
    keys = {histogram_key(replace(PLAIN, **{name: value})) for name, value in OTHERS.items()}
    assert len(keys | {histogram_key(PLAIN), histogram_key(PLAIN, 1)}) == len(OTHERS) + 2
    assert not set("".join(keys)) & set("/#")


def test_a_where_that_format_1_stored_still_matches_and_is_not_stored_again():
    identity = {"labels.sources": "t (label key=['hunter2']), t (label key=['public'])"}
    stored = HEADER.validate_json(json.dumps({"identity": identity}))
    assert stored == Header(identity) == HEADER.validate_json(HEADER.dump_json(stored))
    assert b"hunter2" not in HEADER.dump_json(stored)
