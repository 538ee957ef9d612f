"""Reading the file: YAML as people write it, variables, secrets and limits."""

import codecs
import json
import random
from pathlib import Path

import pytest

from prmonitor.config.load import config_from, load_config
from prmonitor.errors import InputError
from tests.support.configs import LABELS, config_text

SECRET = "hunter2"
FULL = Path(__file__).parents[2] / "config" / "full.yaml"


def test_every_problem_is_reported_at_once_and_in_order(errors):
    text = config_text(
        predictions="id: a..b, score: [x, y]",
        labels="wait: soon, missing: unknown, positive: cat",
        thresholds="[0.5, 0.7]",
        bound="recall: {min: 2}, precision: {min: 0.9, max: 0.1}, for: 1m",
        monitor="segmnts: [a]",
        top="web: {listen: '${PRMONITOR_UNSET}', tls: {key_file: k}}",
    )
    found = [line.replace("monitors.m.", "").split(": ")[:2] for line in errors(text)]
    assert [place for place, _ in found] == sorted(place for place, _ in found)
    assert {key for _, key in found} == {
        "predictions.id", "predictions.score", "labels.wait", "labels.positive",
        "bounds[0].recall.min", "bounds[0].precision.min", "bounds[0].for", "bounds[0].threshold",
        "segmnts", "web.listen", "web.tls.cert_file",
    }  # fmt: skip


def test_values_mean_what_they_say(read):
    text = config_text(
        predictions="id: 007, where: {country: [NO, on, 007, 1.10, 42, 0.5, true, 12:30], on: ~}",
        thresholds="[1e-3, .5, 010, '0.7', -0.0]",
        monitor="estimate: on",
        top="web: {basic_auth: {username: 1.5, password: 0123}}",
    )
    config = read(text).config
    monitor = config.monitors["m"]
    assert {path.text: values for path, values in monitor.predictions.where.items()} == {
        "country": ("NO", "on", "007", "1.10", 42, 0.5, True, "12:30"),
        "on": (None,),
    }
    assert monitor.predictions.id[0].text == "007"
    assert repr(monitor.thresholds) == "(0.0, 0.001, 0.5, 0.7, 10.0)"
    assert monitor.estimate is True
    assert config.web.basic_auth.username == "1.5"
    assert config.web.basic_auth.password.get_secret_value() == "0123"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}\n---\n".encode(),
        lambda text: text.replace("thresholds: ", "thresholds:\t").replace("\n", " \t\n").encode(),
    ],
)
def test_how_the_file_was_saved_changes_nothing(read, save):
    text = config_text(monitor="segments: [größe]")
    assert read(save(text)).config == read(text).config


def test_another_encoding_is_refused_with_its_line(errors):
    (message,) = errors(config_text(monitor="segments: [größe]").encode("cp1252"))
    assert message.startswith("c.yaml:7: ") and message.endswith("save the file as UTF-8")


def test_anchors_and_merge_keys(read):
    config = read("""
x-quick: &quick {wait: 1m}
x-labels: &labels {topic: l, wait: 1h, missing: unknown}
monitors:
  a: &a
    predictions: {topic: p}
    labels: {<<: [*quick, *labels]}
    thresholds: 0.5
  b:
    thresholds: 0.9
    <<: *a
""").config
    assert [m.thresholds for m in config.monitors.values()] == [(0.5,), (0.9,)]
    assert config.monitors["b"].labels.wait.text == "1m"


def test_an_anchor_may_be_defined_again(read):
    text = config_text(thresholds="[&t 0.1, *t, &t 0.2]", bound="threshold: *t, recall: {min: 0.8}")
    assert read(text).config.monitors["m"].bounds[0].threshold == 0.2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (1 << 21), "1: the file is larger than 1 MiB"),
        ("a: " + "[" * 40 + "]" * 40, "1: nested more than 32 levels deep"),
        (
            "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)),
            "32: nested more than 32 levels deep",
        ),
        (
            "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(20)),
            "7: more than 100,000 values, counting what aliases repeat",
        ),
        (
            f"a: &a {'x' * 500_000}\nb: [{'*a,' * 1000}]",
            "2: more than 4 MiB of text, counting what aliases repeat",
        ),
        (
            "a0: &a0 {k: 1, k: 2}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i},' * 9}]}}\n" for i in range(7)),
            "7: more than 100,000 values, counting what aliases repeat",
        ),
        ("a: &a [*a]", "1: no such anchor above; quote a value that begins with *"),
        (
            "",
            "1: monitors: required. One entry for each model to watch, under a name of your choice",
        ),
    ],
    ids=[
        "size",
        "depth",
        "alias depth",
        "alias count",
        "alias text",
        "merged repeats",
        "cycle",
        "empty",
    ],
)
def test_limits(errors, text, message):
    assert errors(text) == [f"c.yaml:{message}"]


def test_variables_are_text_and_never_yaml(read, monkeypatch):
    monkeypatch.setenv("PASSWORD", "a: [b] #c ${HOME}")
    monkeypatch.setenv("LEVEL", "0.25")
    monkeypatch.setenv("EMPTY", "")
    Path("secret").write_text("007\r\n")
    text = config_text(
        thresholds="${LEVEL}",
        top="""
state:
  path: ${EMPTY:-a}/$${b}/$c
web:
  basic_auth:
    username: ${file:secret}
    password: ${PASSWORD}
""",
    )
    config = read(text).config
    assert config.monitors["m"].thresholds == (0.25,)
    assert config.state.path == Path("a/${b}/$c")
    assert config.web.basic_auth.username == "007"
    assert config.web.basic_auth.password.get_secret_value() == "a: [b] #c ${HOME}"


def test_files_alone_need_no_topics_and_no_secrets(read):
    text = "kafka: {brokers: '${PRMONITOR_UNSET}'}\nmonitors: {m: {labels: {%s}, thresholds: 1}}"
    assert read(text % LABELS, needs_kafka=False).config.monitors["m"].predictions.topic is None


@pytest.mark.parametrize(
    "top",
    [
        f"web:\n  basic_auth:\n    password: '{SECRET}",
        f"web:\n  basic_auth:\n    password: {SECRET}: x",
        f"web:\n  basic_auth:\n    password: *{SECRET}",
        f"web:\n  basic_auth:\n    password: !{SECRET}",
        f"web:\n  basic_auth:\n    password: @{SECRET}",
        f"web:\n  basic_auth:\n    password: [{SECRET}]",
        f"web:\n  basic_auth:\n    password: a${{{SECRET}",
        f"web:\n  basic_auth:\n    pasword: {SECRET}",
        f"web: {{basic_auth: 'me:{SECRET}'}}",
        f"web: {{basic_auth: {{me:{SECRET}}}}}",
        f"web: {{basic_auth: {{me: {SECRET}}}}}",
        f"web:\n  basic_auth:\n  - password:{SECRET}",
        f"web:\n  password:{SECRET}",
        f"kafka: {{options: {{sasl_plain_password: a,{SECRET}}}}}",
        f"kafka: {{options: {{request_timeout_ms: {SECRET}}}}}",
        f"kafka: {{options: 'sasl_plain_password={SECRET}'}}",
        f"kafka: {{brokers: 'me:{SECRET}@host:9092'}}",
        f"alertmanagers: ['https://me:{SECRET}@host']",
        f"alertmanagers: ['https://me:{SECRET}/x@host']",
        f"alertmanagers: ['host?token={SECRET}']",
        "web: {listen: '${PRMONITOR_SECRET}'}",
        f"alertmanagers: {{url: 'http://a', token: {SECRET}é}}",
        f'kafka: {{schema_registry: {{url: "http://a", token: "{SECRET}\\nmore"}}}}',
        f"kafka: {{options: {{proxy_url: a, socks5_proxy: 'socks5://me:{SECRET}@a'}}}}",
    ],
)
def test_no_message_repeats_a_secret(errors, monkeypatch, top):
    monkeypatch.setenv("PRMONITOR_SECRET", SECRET)
    assert SECRET not in "".join(errors(config_text(top=top)))


def test_a_loaded_config_does_not_print_secrets(read):
    options = "security_protocol: sasl_ssl, sasl_mechanism: plain, sasl_plain_username: me"
    loaded = read(
        config_text(
            top=f"kafka: {{options: {{{options}, sasl_plain_password: {SECRET}}}}}\n"
            f"alertmanagers: {{url: 'http://a', token: {SECRET}}}"
        )
    )
    assert loaded.config.kafka.options["sasl_plain_password"] == SECRET
    assert SECRET not in f"{loaded} {loaded.config} {loaded.config!r}"


def test_files_start_at_the_configs_folder_and_state_at_the_working_directory(tmp_path):
    path = tmp_path / "c.yaml"
    top = "state: {path: s}\nkafka: {options: {security_protocol: SSL, ssl_cafile: ca.pem}}"
    path.write_text(config_text(monitor="reference: {predictions: old.csv}", top=top))
    config = load_config(path)
    assert config.monitors["m"].reference.predictions == tmp_path / "old.csv"
    assert config.kafka.options["ssl_cafile"] == str(tmp_path / "ca.pem")
    assert config.state.path == Path("s")


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match=r"c\.yaml: cannot read the config: No such file"):
        load_config(tmp_path / "c.yaml")


def test_any_setting_has_a_line(read):
    loaded = read(config_text(bound="recall: {min: 0.8}"))
    assert [
        loaded.where("monitors", "m", *location).replace("monitors.m.", "")
        for location in [
            ("labels", "sources", 0, "topic"),
            ("labels", "sources", 0, "id"),
            ("bounds", 0, "recall", "min"),
        ]
    ] == ["c.yaml:4: labels.topic", "c.yaml:4: labels.id", "c.yaml:6: bounds[0].recall.min"]


def test_data_gets_the_same_checks():
    monitor = {"labels": {"wait": "1m", "missing": "unknown"}, "thresholds": [0.5]}
    assert config_from({"monitors": {"m": monitor}}, needs_kafka=False).monitors["m"].windows
    with pytest.raises(InputError, match=r"monitors\.m\.predictions\.topic: required"):
        config_from({"monitors": {"m": monitor}})


def test_damaged_configs_load_or_are_refused_in_plain_words(read, monkeypatch):
    for name in ("KAFKA", "REGISTRY", "WEB"):
        monkeypatch.setenv(f"{name}_PASSWORD", SECRET)
    rng = random.Random(1)
    lines = FULL.read_text().splitlines()
    odd = ["", "[]", "{}", "[[1]]", "{a: {b: c}}", "-1", "x", "true", "${NO_SUCH}", "[~]", "''"]
    refused = 0
    for _ in range(200):
        damaged = lines.copy()
        for i in rng.sample(range(len(lines)), 2):
            key = damaged[i].partition(":")[0]
            indent = len(key) - len(key.lstrip(" -"))
            damaged[i] = f"{key}: {rng.choice(odd)}"
            while i + 1 < len(lines) and damaged[(i := i + 1)].startswith(" " * (indent + 1)):
                damaged[i] = ""
        try:
            read("\n".join(damaged))
        except InputError as error:
            refused += 1
            assert not any(word in str(error) for word in (SECRET, "Input should", "tuple", "None"))
    assert 100 < refused < 200


def with_thresholds(written):
    return f"monitors:\n  m:\n    labels: {{wait: 1m, missing: unknown}}\n    thresholds: {written}"


@pytest.mark.parametrize("written", ["[0,5]", "[0,5, 0,7]", "[0,5,0,7]", "[0.3, 0,5]"])
def test_a_decimal_comma_is_not_read_as_two_thresholds(errors, written):
    assert errors(with_thresholds(written), needs_kafka=False) == [
        "c.yaml:4: monitors.m.thresholds: 0,5 is ambiguous; "
        "write 0.5 for one threshold, or 0, 5 for two"
    ]


@pytest.mark.parametrize("written", ["[0, 5]", "[0,5,10]", "[0.3,0.5]", "[100,500]", "[-1,0,1]"])
def test_thresholds_need_no_spaces_otherwise(read, written):
    monitor = read(with_thresholds(written), needs_kafka=False).config.monitors["m"]
    assert list(monitor.thresholds) == json.loads(written)
