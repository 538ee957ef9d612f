import json
import socket
from contextlib import closing
from dataclasses import replace

import pytest

from prmonitor.alerting.verdict import Alert
from prmonitor.clock import Clock, wall_ms
from prmonitor.config.schema import Endpoint
from prmonitor.errors import InputError
from prmonitor.export import alertmanager
from prmonitor.export.alertmanager import AlertsToSend, Notifier
from prmonitor.export.report import Sends
from tests.export import programs
from tests.export.programs import Webhook, client
from tests.support.kafka import eventually
from tests.support.kafka_cluster import free_ports
from tests.support.monitors import MINUTE

LOW = Alert(
    "RecallLow",
    "critical",
    "production",
    firing=True,
    fired_at_ms=MINUTE,
    summary="Recall is low",
    description="Try another threshold.",
    cause="threshold",
    suggested_threshold=0.00001,
    details={"value": "0.4"},
)


def notifier(*endpoints, speed=1):
    return closing(
        Notifier([Endpoint.model_validate(endpoint) for endpoint in endpoints], Clock(speed=speed))
    )


def spans(to_send, minute):
    return [(a["startsAt"][14:16], a["endsAt"][14:16]) for a in to_send.body(minute * MINUTE)]


def test_what_is_sent():
    to_send = AlertsToSend()
    to_send.update({"fraud": [LOW, Alert("PrecisionLow", "critical")]}, 2 * MINUTE)
    assert to_send.body(3 * MINUTE) == [
        {
            "labels": {
                "alertname": "RecallLow",
                "alert": "RecallLow",
                "monitor": "fraud",
                "bound": "production",
                "severity": "critical",
            },
            "annotations": {
                "summary": "Recall is low",
                "description": "Try another threshold.",
                "cause": "threshold",
                "suggested_threshold": "0.00001",
                "value": "0.4",
                "runbook_url": "docs/runbook.md#recalllow",
            },
            "startsAt": "1970-01-01T00:01:00Z",
            "endsAt": "1970-01-01T00:07:00Z",
        }
    ]


@pytest.mark.parametrize("after", [{"fraud": [replace(LOW, firing=False)]}, {"fraud": []}, {}])
def test_an_episode(after):
    to_send = AlertsToSend()
    assert to_send.update({"fraud": [LOW]}, 2 * MINUTE)
    assert not to_send.update({"fraud": [replace(LOW, summary="Lower")]}, 3 * MINUTE)
    assert to_send.update({"fraud": [replace(LOW, cause="model")]}, 4 * MINUTE)
    assert spans(to_send, 10) == [("01", "14")]
    assert to_send.update(after, 11 * MINUTE)
    assert not to_send.update(after, 15 * MINUTE)
    assert spans(to_send, 15) == [("01", "11")]
    assert not to_send.update(after, 16 * MINUTE)
    assert spans(to_send, 16) == []


def test_firing_again_replaces_the_resolution():
    to_send = AlertsToSend()
    to_send.update({"fraud": [LOW]}, 2 * MINUTE)
    to_send.update({}, 3 * MINUTE)
    assert to_send.update({"fraud": [replace(LOW, fired_at_ms=4 * MINUTE)]}, 4 * MINUTE)
    assert spans(to_send, 4) == [("04", "08")]


def test_a_silent_alertmanager_delays_no_other_and_closing_resolves_nothing():
    with socket.create_server(("127.0.0.1", 0)) as silent, Webhook() as good:
        stuck = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with notifier(stuck, good.url + "/") as sender:
            sender.update({"fraud": [LOW]})
            eventually(lambda: sender.sends()[good.url].total)
        # Its first request is still waiting, so neither the other one nor `close` waited for it.
        assert sender.sends() == {stuck: Sends(0, 0), good.url: Sends(1, 0)}
        assert len(good.posts) == 1


def test_failures_are_retried_counted_and_logged_once(caplog):
    with (
        Webhook(503, 401) as hook,
        notifier({"url": hook.url, "token": "s3cret"}, speed=1000) as sender,
    ):
        sender.update({"fraud": [LOW]})
        eventually(lambda: sender.sends() == {hook.url: Sends(3, 2)})
    assert hook.headers[-1]["Authorization"] == "Bearer s3cret"
    assert caplog.text.count(f"Cannot send alerts to {hook.url}") == 1
    assert "HTTP 503" in caplog.text and "s3cret" not in caplog.text


def test_a_firing_alert_is_resent_without_news():
    auth = {"username": "a", "password": "b"}
    with Webhook() as hook, notifier({"url": hook.url, "basic_auth": auth}, speed=1000) as sender:
        sender.update({"fraud": [LOW]})
        eventually(lambda: len(hook.posts) >= 3)
    assert hook.headers[0]["Authorization"] == "Basic YTpi"


@pytest.mark.parametrize(("pause_s", "resent_at"), [(0, 60), (300, 370)])
def test_a_resend_that_falls_due_during_a_pause_waits_for_fresh_news(pause_s, resent_at):
    class NoNews(Clock):
        now = 0

        def timer_s(self):
            return self.now

        def wait(self, timeout_s):
            self.now += timeout_s + pause_s * (self.now == 59)

    news = NoNews()
    alertmanager.wait_awake(news, 60, news)
    assert news.now == resent_at


def test_a_bad_ca_file_is_explained(tmp_path):
    with pytest.raises(InputError, match=r"cannot use .*ca\.pem"):
        notifier({"url": "https://127.0.0.1:1", "ca_file": str(tmp_path / "ca.pem")})


def test_a_later_cause_and_the_last_word_reach_the_receiver(tmp_path):
    route = {"receiver": "r", "group_by": ["alertname"], "group_wait": "0s", "group_interval": "1s"}
    first = replace(LOW, cause="unclear", fired_at_ms=wall_ms())
    later = replace(first, cause="model", updates=("cause is model",))
    with Webhook() as pager:
        receivers = [{"name": "r", "webhook_configs": [{"url": pager.url}]}]
        (path := tmp_path / "a.yml").write_text(
            json.dumps({"route": route, "receivers": receivers})
        )
        with programs.alertmanager(path, *free_ports(1)) as url, notifier(url) as sender:
            for count, alert in enumerate(
                [first, later, replace(later, firing=False, summary="Over")]
            ):
                sender.update({"fraud": [alert]})
                eventually(lambda count=count: len(pager.posts) > count)
    told = [
        {
            (a["status"], a["annotations"]["cause"], a["annotations"]["summary"])
            for a in post["alerts"]
        }
        for post in pager.posts
    ]
    assert told == [
        {("firing", "unclear", LOW.summary)},
        {("firing", "model", LOW.summary)},
        {("resolved", "model", "Over")},
    ]


def test_the_shipped_routing_sends_each_fault_one_way(tmp_path):
    stopped = Alert("LabelsStopped", "critical", firing=True)
    flagged = replace(LOW, name="FlaggedHigh", severity="warning", summary="For <!channel> & co")
    alerts = {
        "feed": [stopped, LOW, flagged],
        "model": [LOW, replace(LOW, name="PrecisionLow"), replace(LOW, name="EstimatedRecallLow")],
        "rollout": [
            replace(LOW, variant="old"),
            replace(LOW, name="EstimatedRecallLow", variant="new"),
        ],
    }
    with (
        Webhook() as pager,
        Webhook() as slack,
        programs.alertmanager(programs.routing(tmp_path, pager, slack), *free_ports(1)) as url,
        notifier(url) as sender,
    ):
        # Alertmanager skips `group_wait` for an old alert, and with it the time to inhibit.
        fresh = {"fired_at_ms": wall_ms()}
        sender.update({name: [replace(a, **fresh) for a in own] for name, own in alerts.items()})
        eventually(lambda: len(pager.posts) == 3 and slack.posts)
        held_back = client.get(f"{url}/api/v2/alerts", params={"active": "false"}).json()
    assert {(a["labels"]["monitor"], a["labels"]["alert"]) for a in held_back} == {
        ("feed", "RecallLow"),
        ("model", "EstimatedRecallLow"),
    }
    pages = sorted(sorted(a["labels"]["alertname"] for a in post["alerts"]) for post in pager.posts)
    both_variants = ["EstimatedRecallLow", "RecallLow"]
    assert pages == [both_variants, ["LabelsStopped"], ["PrecisionLow", "RecallLow"]]
    [message] = slack.posts[0]["attachments"]
    assert message["title"] == "FIRING: feed production"
    assert "*FlaggedHigh* (firing): For &lt;!channel> &amp; co" in message["text"]
