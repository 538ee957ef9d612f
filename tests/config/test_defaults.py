"""What loading fills in, and the value types."""

import json
import math
import random

import pytest
from kafka import KafkaConsumer
from kafka.net.manager import KafkaConnectionManager

from prmonitor.config.kafka_options import KafkaOptions
from prmonitor.config.monitor import counting_identity
from prmonitor.config.values import Duration, Path
from tests.support.configs import LABELS, config_text

RECALL = "recall: {min: 0.8}"


@pytest.fixture
def monitor(read):
    return lambda **parts: read(config_text(**parts)).config.monitors["m"]


def test_a_bound_adds_what_it_names(monitor):
    found = monitor(bound=f"threshold: 0.2, window: 1d, per: a.b, estimated: true, {RECALL}")
    assert found.thresholds_of(0) == (0.2, 0.5)
    assert [window.text for window in found.windows] == ["1h", "1d"]
    assert [field.text for field in found.segments] == ["a.b"]
    assert found.estimate


@pytest.mark.parametrize("thresholds", ["0.5", "{a: 0.5, b: [0.5]}"])
def test_with_classes_a_threshold_is_added_to_the_class_that_is_bounded(monitor, thresholds):
    bounds = f"class: b, threshold: 0.2, {RECALL}}}, {{threshold: 0.9, {RECALL}"
    found = monitor(monitor="classes: [a, b]", thresholds=thresholds, bound=bounds)
    assert (found.thresholds_of(0), found.thresholds_of(1)) == ((0.5, 0.9), (0.2, 0.5, 0.9))


def test_equal_windows_are_one(monitor):
    found = monitor(monitor="windows: [15m, 1h, 60m]", bound=f"window: 3600s, {RECALL}")
    assert [window.text for window in found.windows] == ["15m", "1h"]
    assert found.bounds[0].window.text == "1h"


def test_default_names_do_not_depend_on_order(monitor):
    entries = [RECALL, f"{RECALL}, severity: critical", "average_precision: {min: 0.5}"]
    names = ["recall-0.5-1h", "recall-0.5-1h-critical", "average_precision-1h"]
    for step in (1, -1):
        bounds = monitor(bound="}, {".join(entries[::step])).bounds
        assert [bound.name for bound in bounds] == names[::step]


def test_average_precision_needs_no_threshold(monitor):
    found = monitor(thresholds="[0.3, 0.7]", bound="average_precision: {min: 0.5}")
    assert found.thresholds_of(0) == (0.3, 0.7)


def test_f1_is_an_f_score(monitor):
    assert monitor(bound="f1: {min: 0.5}") == monitor(bound="f_score: {min: 0.5, beta: 1}")


def test_decisions_need_no_thresholds(monitor):
    found = monitor(predictions="decision: blocked", thresholds="", bound=RECALL)
    assert found.thresholds_of(0) == (found.bounds[0].threshold,) == (0.5,)


@pytest.mark.parametrize(("written", "meant"), [("other", "other"), ("[other]", ("other",))])
def test_negative_other(monitor, written, meant):
    found = monitor(labels=f"{LABELS}, positive: cat, negative: {written}")
    assert found.labels.sources[0].negative == meant


@pytest.mark.parametrize("brokers", ["'a:1, b,[::1]:3'", "[a:1, 'b:9092', '[::1]:3']"])
def test_brokers(read, brokers):
    config = read(config_text(top=f"kafka: {{brokers: {brokers}}}")).config
    assert config.kafka.brokers == ("a:1", "b:9092", "[::1]:3")


@pytest.mark.parametrize(
    ("listen", "address"),
    [(":8990", ("0.0.0.0", 8990)), ("localhost:0", ("localhost", 0)), ("[::1]:80", ("::1", 80))],
)
def test_listen(read, listen, address):
    assert read(config_text(top=f"web: {{listen: '{listen}'}}")).config.web.address == address


@pytest.mark.parametrize(("size", "meant"), [("2Gi", 2 << 30), ("1.5 GB", 15e8), ("500m", 5e8)])
def test_sizes(read, size, meant):
    assert read(config_text(top=f"state: {{max_memory: {size}}}")).config.state.max_memory == meant


def test_options_are_those_of_kafka_python_and_get_its_types(read):
    known = KafkaConsumer.DEFAULT_CONFIG | KafkaConnectionManager.DEFAULT_CONFIG
    assert set(KafkaOptions.model_fields) <= set(known)
    options = "security_protocol: ssl, ssl_check_hostname: no, api_version: 2.10, client_id: 7"
    assert read(config_text(top=f"kafka: {{options: {{{options}}}}}")).config.kafka.options == {
        "security_protocol": "SSL",
        "ssl_check_hostname": False,
        "api_version": (2, 10),
        "client_id": "7",
    }


def test_every_option_of_the_consumer_is_taken_or_refused_with_a_reason(read):
    assert set(KafkaConsumer.DEFAULT_CONFIG) <= {*KafkaOptions.model_fields, *KafkaOptions.refused}
    defaults = {
        name: value
        for name, value in KafkaConsumer.DEFAULT_CONFIG.items()
        if name in KafkaOptions.model_fields and value not in (None, "", math.inf)
    } | {"security_protocol": "SASL_SSL", "sasl_mechanism": "GSSAPI"}
    taken = read(
        config_text(top=f"kafka: {{options: {json.dumps(defaults)}}}")
    ).config.kafka.options
    assert json.dumps(taken, sort_keys=True) == json.dumps(defaults, sort_keys=True)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((text, (2, 3)) for text in ("2.3", "'2.3'", "[2, 3]", "(2, 3)", "'[2,3]'")),
        *(("3.9.1", (3, 9, 1)), ("4", (4, 0)), ("auto", None)),
    ],
)
def test_api_versions(read, written, meant):
    config = read(config_text(top=f"kafka:\n options:\n  api_version: {written}")).config
    assert config.kafka.options.get("api_version") == meant


def test_an_api_version_without_record_batches_is_refused(errors):
    [error] = errors(config_text(top="kafka: {options: {api_version: [0, 10, 1]}}"))
    assert "api_version: got [0, 10, 1], expected 0.11 or later" in error


@pytest.mark.parametrize(("text", "ms"), [("1h30m", 5_400_000), ("1.5 s", 1500), ("250ms", 250)])
def test_durations(text, ms):
    assert Duration.parse(text).ms == ms


@pytest.mark.parametrize(
    ("text", "root", "steps"),
    [
        ("a.b[0][12].c d", "value", ("a", "b", 0, 12, "c d")),
        ("[1].a", "value", (1, "a")),
        (r"model\.version", "value", ("model.version",)),
        (r"\$key", "value", ("$key",)),
        ("$key", "key", ()),
        ("$key.id", "key", ("id",)),
        ("$header.x.y[0]", "header", ("x.y[0]",)),
    ],
)
def test_paths(text, root, steps):
    assert Path.parse(text) == Path(text, root, steps) == Path.of(root, steps)


@pytest.mark.parametrize("text", ["", ".a", "a.", "a[", "a[-1]", "a[x]", "a]", "a[0]b", "$header"])
def test_what_is_no_path(text):
    with pytest.raises(ValueError, match="expected"):
        Path.parse(text)


def test_any_name_can_be_written_as_a_path():
    rng = random.Random(0)
    for _ in range(500):
        steps = tuple("".join(rng.choices("a.[]\\$0 \n", k=3)) for _ in range(2))
        assert Path.parse(Path.of("value", steps).text).steps == steps


CLICKS, VIEWS = (
    "{topic: t, where: {is: click}, value: 1}",
    "{topic: t, where: {is: view}, value: 0}",
)


@pytest.mark.parametrize(
    ("before", "after", "keys"),
    [
        ({}, {"thresholds": "0.9", "monitor": "segments: a", "predictions": "score: s"}, set()),
        ({}, {"labels": "wait: 1d, missing: negative, sources: [{topic: l, label: y}]"}, set()),
        ({}, {"predictions": "id: [a, b], weight: w"}, {"predictions.id", "predictions.weight"}),
        ({"predictions": "weight: a"}, {"predictions": "weight: b"}, set()),
        ({}, {"labels": f"{LABELS}, id: $key, weight: w"}, {"labels.id", "labels.weight"}),
        ({"monitor": "classes: [a, b]"}, {"monitor": "classes: [b, a]"}, {"classes"}),
        (
            {"labels": f"{LABELS}, sources: [{CLICKS}, {VIEWS}]"},
            {"labels": f"{LABELS}, sources: [{VIEWS}, {CLICKS}]"},
            {"labels.sources"},
        ),
    ],
)
def test_counting_identity(monitor, before, after, keys):
    old, new = counting_identity(monitor(**before)), counting_identity(monitor(**after))
    assert {key for key in old if old[key] != new[key]} == keys
