"""Kafka, the daemon, Prometheus and Alertmanager together, on the files in deploy/."""

import json
import re
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.export import programs
from tests.export.programs import DEPLOY, Webhook, client
from tests.export.scenes import ANIMALS, BOUND
from tests.support.daemon import DaemonProcess
from tests.support.kafka import eventually
from tests.support.kafka_cluster import free_ports

SHIFT = 2.5


@dataclass
class Stack:
    kafka: object
    topics: tuple
    pager: Webhook
    slack: Webhook
    daemon: DaemonProcess = None
    prometheus: str = ""
    found: list = field(default_factory=list)
    """For each positive case sent so far, whether it was flagged."""

    def send(self, shift=0.0, size=300, over_ms=1):
        rng = np.random.default_rng(first := len(self.found))
        truth = rng.random(size) < 0.4
        score = 1 / (1 + np.exp(-rng.normal(np.where(truth, 2, -2) - shift)))
        times = time.time_ns() // 1_000_000 - np.sort(rng.integers(over_ms, size=size))[::-1]
        self.found += (score[truth] >= 0.5).tolist()
        rows = list(enumerate(zip(score.tolist(), truth.tolist(), strict=True)))
        predictions = [
            {
                "id": f"{first}-{i}",
                "score": p,
                "odds": [p, 1 - p],
                "country": "DE" if i % 2 else "US",
            }
            for i, (p, _) in rows
        ]
        labels = [
            {"id": f"{first}-{i}", "label": positive, "animal": "cat" if positive else "dog"}
            for i, (_, positive) in rows
        ]
        for topic, events in zip(self.topics, (predictions, labels), strict=True):
            self.kafka.produce(topic, events, timestamps=times.tolist())

    def send_until(self, condition, shift=0.0):
        """Traffic keeps coming, four times a second, so that no feed is taken for stopped."""
        due = 0

        def check():
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + 0.25
                self.send(shift)
                return condition()

        return eventually(check)

    def ask(self, path, **params):
        answer = client.get(f"{self.prometheus}/api/v1/{path}", params=params).json()
        assert answer["status"] == "success", (answer, params)
        return answer["data"]

    def query(self, expr):
        return [s for s in self.ask("query", query=expr)["result"] if s["value"][1] != "NaN"]

    def paged(self, status):
        return [a for post in self.pager.posts for a in post["alerts"] if a["status"] == status]


def monitors(scores, labels):
    labelled = {"topic": labels, "wait": "5s", "missing": "unknown"}
    return {
        "fraud": {
            "predictions": {"topic": scores},
            "labels": labelled,
            "thresholds": [0.1, 0.5, 2],
            "windows": ["1h", "1m"],
            "segments": ["country"],
            "estimate": True,
            "bounds": [BOUND | {"window": "1m"}],
        },
        "animals": ANIMALS
        | {
            "predictions": {"topic": scores, "score": "odds"},
            "labels": labelled | {"label": "animal"},
            "classes": ["cat", "dog"],
        },
        "rollout": {
            "predictions": {"topic": scores, "variant": "country"},
            "labels": labelled,
            "champion": "DE",
            "thresholds": [0.5],
            "bounds": [{"at": {"precision": 0.5}, "recall": {"min": 0.1}}],
        },
        "clicks": {
            "predictions": {"topic": scores},
            "labels": labelled | {"missing": "negative"},
            "thresholds": [0.5],
        },
        "misspelt": {
            "predictions": {"topic": f"{scores}-absent"},
            "labels": labelled,
            "thresholds": [0.5],
        },
    }


@pytest.fixture(scope="module")
def stack(kafka, tmp_path_factory):
    """A healthy minute, then scores sag until the alert is delivered."""
    folder, ports = tmp_path_factory.mktemp("stack"), free_ports(3)
    web, alerts = (f"127.0.0.1:{port}" for port in ports[:2])
    programs.shipped("prometheus/rules.yml", folder, {})
    changes = {"prmonitor:8990": web, "alertmanager:9093": alerts, "15s": "1s"}
    scraping = programs.shipped("prometheus/prometheus.yml", folder, changes)
    with ExitStack() as running:
        pager, slack = running.enter_context(Webhook()), running.enter_context(Webhook())
        routing = programs.routing(folder, pager, slack)
        stack = Stack(kafka, (kafka.topic(2), kafka.topic(1)), pager, slack)
        settings = {
            "kafka": {"brokers": kafka.brokers},
            "web": {"listen": web},
            "alertmanagers": [running.enter_context(programs.alertmanager(routing, ports[1]))],
            "monitors": monitors(*stack.topics),
        }
        stack.prometheus = running.enter_context(programs.prometheus(scraping, ports[2]))
        # Before the daemon starts, or it would take these for late, and wait a window for more.
        stack.send(size=6000, over_ms=60_000)
        stack.daemon = running.enter_context(DaemonProcess(folder, settings))
        stack.send_until(lambda: stack.query("prmonitor_estimated_recall_ratio"))
        assert not pager.posts
        stack.send_until(lambda: pager.posts, SHIFT)
        yield stack


def fill_in(text, variables):
    return re.sub(r"\$(\w+)", lambda found: variables[found[1]], text)


def opening_values(stack, board, monitor):
    """What Grafana selects for each variable: "All", or else the first option, or else nothing."""
    chosen = {"__rate_interval": "10s", "__range": "1h"}
    for variable in board["templating"]["list"][1:]:
        query = fill_in(variable["query"], chosen)
        if listing := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
            options = sorted(stack.ask(f"label/{listing[2]}/values", **{"match[]": listing[1]}))
        else:
            results = stack.query(re.fullmatch(r"query_result\((.+)\)", query)[1])
            # The variable's regex passes over a series without the label.
            options = [own for series in results if (own := series["metric"].get(variable["name"]))]
        if variable["name"] == "monitor":
            options = [options[options.index(monitor)]]
        chosen[variable["name"]] = "|".join(options if variable["includeAll"] else options[:1])
    return chosen


@pytest.mark.parametrize("name", ["overview", "monitor"])
def test_every_dashboard_query_returns_data(stack, name):
    board = json.loads((DEPLOY / f"grafana/dashboards/{name}.json").read_text())
    # A panel about classes, variants or faults has data only for a monitor that has them.
    owners = {"By class": "animals", "Over all classes": "animals", "Problems": "misspelt"}
    opened = {m: opening_values(stack, board, m) for m in monitors(*stack.topics)}
    if name == "monitor":
        fraud = opened["fraud"]
        assert (fraud["window"], fraud["threshold"], fraud["class"]) == ("1m", "0.5", "")
        assert opened["animals"]["class"] == "cat"
        assert (fraud["view"], opened["clicks"]["view"]) == ("live", "settled")
    waiting = [fill_in(note["expr"], opened["fraud"]) for note in board["annotations"]["list"]]
    for panel in board["panels"]:
        for target in panel.get("targets", ()):
            is_rollout = re.search("prmonitor_(comparison_|champion|at_)", target["expr"])
            owner = owners.get(panel["title"], "rollout" if is_rollout else "fraud")
            waiting.append(fill_in(target["expr"], opened[owner]))
    assert len(waiting) > 10

    def all_answered():
        waiting[:] = [expr for expr in waiting if not stack.query(expr)]
        return not waiting

    try:
        stack.send_until(all_answered, SHIFT)
    finally:
        print("Without data:", *waiting, sep="\n")


def test_a_fall_in_recall_pages_once_and_resolves(stack):
    recall = 'prmonitor_recall_ratio{monitor="fraud", window="1h", view="live", threshold="0.5"}'
    expected = sum(stack.found) / len(stack.found)
    eventually(lambda: float(stack.query(recall)[0]["value"][1]) == expected)
    [series] = stack.send_until(
        lambda: stack.query("prmonitor_alert_firing{bound!=''} == 1"), SHIFT
    )
    page = stack.paged("firing")[0]
    own = {k: v for k, v in series["metric"].items() if k not in ("__name__", "job", "instance")}
    assert page["labels"] == own | {"alertname": "RecallLow"}
    assert "Recall" in page["annotations"]["summary"] and page["annotations"]["description"]
    assert programs.run("promtool", "check", "metrics", input=stack.daemon.metrics().text) == ""
    assert stack.query("ALERTS{alertstate='firing'}") == []

    [resolution] = stack.send_until(lambda: stack.paged("resolved"))
    assert (resolution["labels"], resolution["startsAt"]) == (page["labels"], page["startsAt"])
    assert [post["status"] for post in stack.pager.posts] == ["firing", "resolved"]
    assert "RecallLow" not in json.dumps(stack.slack.posts)
