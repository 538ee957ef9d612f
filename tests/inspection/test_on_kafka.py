"""`init`, `check` and `run` on real topics, as a new user meets them."""

import json
import time

import pytest
import yaml
from typer.testing import CliRunner

from prmonitor.cli.app import app
from prmonitor.errors import Failure
from tests.support import unfamiliar
from tests.support.configs import config_text
from tests.support.daemon import SteppedDaemon
from tests.support.registry import MockRegistry


def prmonitor(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    print(result.output)
    return result


def fill(kafka, shape, cases):
    topics = kafka.topic(3), kafka.topic(2)
    for topic, side in zip(topics, unfamiliar.columns(shape, cases), strict=True):
        kafka.produce(topic, **side)
    return topics


def init(kafka, topics, path, *more):
    where = "--brokers", kafka.brokers, "--predictions", topics[0], "--labels", topics[1]
    path.write_text(prmonitor("init", *where, *more).stdout)
    return yaml.safe_load(path.read_text())


@pytest.mark.parametrize("shape", [unfamiliar.nested, unfamiliar.key_and_header])
def test_from_unfamiliar_topics_to_correct_numbers_with_no_edits(kafka, tmp_path, shape):
    cases = list(unfamiliar.cases(int(time.time() * 1000)))
    settings = init(kafka, fill(kafka, shape, cases), tmp_path / "c.yaml")
    checked = prmonitor("check", tmp_path / "c.yaml")
    assert (checked.exit_code, checked.stdout.splitlines()[-1]) == (0, "No problems.")
    with SteppedDaemon(tmp_path, settings) as daemon:
        expected = unfamiliar.confusion(cases)
        daemon.until(lambda found: found.cells(window="1h", view="live", threshold=0.5) == expected)


def test_slow_rare_labels_are_matched_although_the_newest_predictions_have_none(kafka, tmp_path):
    def busy(c):
        return [{"ref": c.uid, "p": c.score}], [{"about": c.uid, "y": c.truth}] * (c.n % 20 == 0)

    now = int(time.time() * 1000)
    cases = list(unfamiliar.cases(now, count=8000, span_ms=7_200_000, delay_ms=1))
    for case in cases:
        case.told_at += 3_000_000
    topics = kafka.topic(3), kafka.topic(2)
    scored, _ = unfamiliar.columns(busy, cases)
    _, told = unfamiliar.columns(busy, [case for case in cases if case.told_at < now])
    kafka.produce(topics[0], **scored)
    kafka.produce(topics[1], **told)
    labels = init(kafka, topics, tmp_path / "c.yaml", "--messages", 1000)["monitors"][topics[0]][
        "labels"
    ]
    assert (labels["id"], labels["wait"]) == ("about", "3h")
    checked = prmonitor("check", tmp_path / "c.yaml", "--messages", 1000)
    assert "by arrival: median 50m" in checked.stdout and "No problems." in checked.stdout


def test_a_missing_topic_is_an_error_at_its_line(kafka, tmp_path):
    topic = kafka.topic()
    text = config_text(top=f"kafka: {{brokers: '{kafka.brokers}'}}")
    text = text.replace("topic: p", f"topic: {topic}").replace("topic: l", f"topic: {topic}x")
    (tmp_path / "c.yaml").write_text(text)
    checked = prmonitor("check", tmp_path / "c.yaml")
    assert checked.exit_code == 1
    assert f"c.yaml:3: monitors.m.predictions.topic: {topic} has no messages" in checked.stdout
    assert f"c.yaml:4: monitors.m.labels.topic: topic {topic}x does not exist" in checked.stdout


def test_settings_are_written_without_their_secrets(kafka, tmp_path, monkeypatch):
    topics = fill(kafka, unfamiliar.defaults, unfamiliar.cases(int(time.time() * 1000), count=50))
    monkeypatch.setenv("WHO", "me")
    given = ["client_id=${WHO}", "schema_registry=http://127.0.0.1:1", "schema_registry.token=abc"]
    settings = init(kafka, topics, tmp_path / "c.yaml", *(f"-X{setting}" for setting in given))
    assert settings["kafka"] == {
        "brokers": kafka.brokers,
        "options": {"client_id": "${WHO}"},
        "schema_registry": {"url": "http://127.0.0.1:1", "token": "${KAFKA_SCHEMA_REGISTRY_TOKEN}"},
    }


def test_avro_through_a_registry(kafka, tmp_path):
    cases = list(unfamiliar.cases(int(time.time() * 1000), count=100))
    fields = [{"name": "id", "type": "long"}, {"name": "score", "type": "double"}]
    schema = json.dumps({"type": "record", "name": "Scored", "fields": fields})
    topics, path = (kafka.topic(), kafka.topic()), tmp_path / "c.yaml"
    scored, told = unfamiliar.columns(unfamiliar.defaults, cases)
    with MockRegistry() as registry:
        scored["values"], _ = registry.serialize("avro", schema, scored["values"])
        kafka.produce(topics[0], **scored)
        kafka.produce(topics[1], **told)
        with pytest.raises(Failure, match=r"-X schema_registry\.url"):
            init(kafka, topics, path)
        settings = init(kafka, topics, path, f"-Xschema_registry.url={registry.url}")
        assert settings["monitors"][topics[0]]["predictions"]["format"] == "avro"
        assert "100% of 100 labels find their prediction" in prmonitor("check", path).stdout
    checked = prmonitor("check", path)
    assert checked.exit_code == 1 and "c.yaml:5: kafka.schema_registry: " in checked.stdout
