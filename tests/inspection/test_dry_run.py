"""What `check` and `init` take from the decoder and the join."""

import numpy as np

from prmonitor.config.values import Path
from prmonitor.ingest.decode.json.tree import PathCache
from prmonitor.ingest.decode.topic import TopicRecords
from prmonitor.ingest.kafka.sample import Sample
from prmonitor.inspection.dry_run import bare_events, dry_run, match
from prmonitor.inspection.init.events import EventSet
from tests.support.decoding import NOW, monitor
from tests.support.messages import make_messages


def test_a_dry_run_gives_raw_ids_and_labels():
    values = [{"id": i, "label": label, "k": i % 2} for i, label in enumerate("aXbXcY")]
    samples = {"p": Sample(), "l": Sample(make_messages("l", values))}
    _, seen = dry_run(monitor(labels={"where": {"k": 1}}), samples, None, NOW).streams
    assert (seen.stream, seen.ids, seen.values) == ("labels", ["1", "3", "5"], {"X": 2, "Y": 1})


def test_every_label_is_paired_with_the_first_prediction_of_its_id():
    rng = np.random.default_rng(0)
    scored, told = (rng.integers(1, n, 20_000).astype(np.uint64) for n in (300, 400))
    labels = bare_events(told)[1]
    labels.time[:], labels.source[:] = rng.integers(0, 50, len(told)), rng.integers(0, 3, len(told))
    found = match(bare_events(scored)[0], labels)
    first = {id_: row for row, id_ in reversed(list(enumerate(scored)))}
    expected = [(row, first[id_]) for row, id_ in enumerate(told) if id_ in first]
    assert sorted(zip(found.labels, found.predictions, strict=True)) == expected
    assert found.outcomes["accepted"] == len(first)


def test_fields_are_found_in_values_keys_and_headers():
    messages = make_messages(
        "t", [{"a": [1]}, "{", None], ["k", {"id": 1}, None], [{"h": "v"}, {}, {"h": None}]
    )
    events = EventSet(TopicRecords(messages, PathCache(), None), np.arange(3))
    assert [field.path.text for field in events.fields] == ["a[0]", "$key", "$key.id", "$header.h"]
    assert events[Path.parse("$key")].texts[0] == "k"
    for path, texts in [
        ("a[0]", ["1", None, None]),
        ("$key.id", [None, "1", None]),
        ("$header.h", ["v", None, None]),
    ]:
        assert events[Path.parse(path)].texts.tolist() == texts
