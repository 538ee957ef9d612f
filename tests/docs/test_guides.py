"""Each guide's config, on its simulated events, raises the alerts that the guide shows."""

import re
import shlex
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
import typer
import yaml

from examples import traffic
from prmonitor.cli.app import app
from prmonitor.replay import replay
from tests.export.programs import run

ROOT = Path(__file__).parents[2]
NOW_S = 1_767_225_600
READ_BACK_S = 90 * traffic.DAY
"""As the daemon of the fraud guide does."""


def blocks(guide, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / f"docs/{guide}.md").read_text())


@pytest.mark.parametrize(
    ("guide", "fault_s", "whose"),
    [
        ("fraud", 10 * traffic.DAY, {"bound": "production"}),
        ("clicks", 30 * traffic.MINUTE, {"segment_value": "phone"}),
        ("rollout", traffic.HOUR, {"variant": "v8"}),
    ],
)
def test_the_fault_pages_and_nothing_before_it(tmp_path, guide, fault_s, whose):
    (config := tmp_path / "config.yaml").write_text("".join(blocks(guide, "yaml")))
    (monitor,) = yaml.safe_load(config.read_text())["monitors"].values()
    topics = defaultdict(list)
    for topic, event in traffic.events(guide, NOW_S):
        if 0 <= NOW_S - event["timestamp"] / 1000 <= READ_BACK_S:
            topics[topic].append(event)
    streams = monitor["predictions"], *monitor["labels"].get("sources", [monitor["labels"]])
    scored, *labels = (pl.DataFrame(topics[stream["topic"]]) for stream in streams)
    (found,) = replay(config, scored, labels).to_dict()["monitors"].values()

    shown = re.findall(r"(?m)^(\w+Low)  ", "".join(blocks(guide, "text")))
    assert sorted(alert["alert"] for alert in found["alerts"]) == shown != []
    for alert in found["alerts"]:
        assert whose.items() <= alert.items() and alert["resolved_at"] is None
        assert datetime.fromisoformat(alert["fired_at"]).timestamp() > NOW_S - fault_s


@pytest.mark.parametrize("guide", traffic.JOBS)
def test_the_commands_exist_with_these_options(guide):
    lines = "".join(blocks(guide, "sh")).splitlines()
    assert f"python examples/traffic.py {guide}" in lines
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("prmonitor ")]
    assert ["run", f"{guide}.yaml"] in commands
    for name, *arguments in commands:
        typer.main.get_command(app).commands[name].make_context(name, arguments)


def test_prometheus_and_alertmanager_take_their_configs():
    run("promtool", "check", "config", ROOT / "examples/prometheus.yml")
    run("amtool", "check-config", ROOT / "examples/alertmanager.yml")
