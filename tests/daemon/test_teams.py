"""Several teams' files in one daemon: what one team does leaves the others' counts exact."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from prmonitor.cli.run import reset
from prmonitor.daemon.announcer import Announcer
from prmonitor.errors import InputError
from tests.export.programs import client
from tests.support import oracle
from tests.support.kafka import eventually
from tests.support.monitors import HOUR, MINUTE, T0, between, traffic
from tests.support.script import Script, settings

EVENTS = traffic(5, T0, T0 + HOUR, 6000, MINUTE)
MAIN = {"include": "conf.d/*.yaml", "defaults": settings()["monitors"]["m"]}


@pytest.fixture
def write(tmp_path):
    def write(team, **monitor):
        (tmp_path / "conf.d").mkdir(exist_ok=True)
        own = {"monitors": {team: {"alert_labels": {"team": team}} | monitor}}
        (tmp_path / f"conf.d/{team}.yaml").write_text(yaml.safe_dump(own, sort_keys=False))

    write("ads")
    write("fraud")
    return write


def expected(script):
    read = (between(events, 0, script.now_ms) for events in (script.predictions, script.labels))
    return oracle.confusion(oracle.standing(*read, 2 * MINUTE), 0.5)


def live(metrics, monitor):
    return metrics.cells(monitor=monitor, view="live", window="1h", threshold=0.5)


def reset_while_running(daemon, script, *monitors):
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(reset, daemon.path, list(monitors))
        eventually(lambda: script.play(daemon, script.now_ms + 1000) and command.done())
        command.result()


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ({"window": "1h"}, "ads.yaml:5: monitors.ads.window: unknown key"),
        ({"predictions": {"topic": "q"}}, "ads.yaml:2: monitors.ads: cannot keep its state"),
        ({"reference": {"predictions": "gone.csv"}}, "ads.yaml:2: monitors.ads: "),
    ],
)
def test_a_broken_file_keeps_its_last_good_config_on_reload_and_at_start(
    tmp_path, write, inbox, mistake, says
):
    script, main = Script(*EVENTS), MAIN | {"alertmanagers": [inbox.url]}
    with script.daemon(tmp_path, main) as daemon:
        assert script.play(daemon, T0 + 5 * MINUTE).value("alert_firing") == 0
        write("ads", **mistake)
        write("fraud", thresholds=[0.5, 0.9])
        write("new")
        daemon.reload()
        metrics = script.play(daemon, T0 + 10 * MINUTE)
        assert [live(metrics, name) for name in ("ads", "fraud", "new")] == [expected(script)] * 3
        assert metrics.find("confusion", monitor="fraud", threshold=0.9)
        alert = eventually(lambda: inbox.alerts)[0]
    labels = {"alert": "ConfigFileBroken", "file": "conf.d/ads.yaml", "team": "ads"}
    assert alert["labels"] == labels | {"alertname": "ConfigFileBroken", "severity": "warning"}
    assert says in alert["annotations"]["summary"]
    assert "keep their last good config: ads." in alert["annotations"]["description"]

    with script.daemon(tmp_path, main) as daemon:
        metrics = script.play(daemon, T0 + 15 * MINUTE)
        assert live(metrics, "ads") == live(metrics, "fraud") == expected(script)
        assert metrics.value("alert_firing", **labels) == metrics.value("alert_firing") == 1
        assert says in metrics.find("alert_annotation", annotation="fault")[0].labels["text"]
        assert says in daemon.status().problems[0].detail
        write("ads")
        daemon.reload()
        assert daemon.metrics().value("alert_firing", **labels) == 0


def test_variables_are_not_stored_and_a_last_good_config_reads_them_again(
    tmp_path, write, monkeypatch
):
    monkeypatch.setenv("KEY", "hunter2")
    (tmp_path / "token").write_text("swordfish")
    main = MAIN | {"defaults": MAIN["defaults"] | {"annotations": {"a": "${file:token} $${x}"}}}
    write("ads", predictions={"where": {"key": ["${KEY}"]}})
    script = Script(*EVENTS)
    with script.daemon(tmp_path, main) as daemon:
        good = daemon.config.monitors
        assert good["ads"].annotations == {"a": "swordfish ${x}"}
        script.play(daemon, T0 + MINUTE)
    for team in ("ads", "fraud"):
        write(team, windows="soon")
    with script.daemon(tmp_path, main) as daemon:
        assert daemon.config.monitors == good
        monkeypatch.delenv("KEY")
        daemon.reload()
        assert daemon.config.monitors == good
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert b"${KEY}" in stored and b"hunter2" not in stored and b"swordfish" not in stored
    with script.daemon(tmp_path, main) as daemon:
        assert list(daemon.config.monitors) == ["fraud"]


def test_a_daemon_whose_files_were_never_good_runs_and_says_so(tmp_path, write):
    write("ads", windows="soon")
    write("fraud", windows="soon")
    (tmp_path / os.fsdecode(b"conf.d/latin-\xe9.yaml")).touch()
    script = Script(*EVENTS)
    with script.daemon(tmp_path, MAIN) as daemon:
        metrics = script.play(daemon, T0 + MINUTE)
        assert (metrics.value("alert_firing"), metrics.value("confusion")) == (3, None)
        answer = client.get(f"{daemon.web.url}/api/v1/monitors").raise_for_status().json()
        assert (answer["monitors"], len(answer["problems"])) == ([], 3)
        write("fraud")
        daemon.reload()
        metrics = script.play(daemon, T0 + 5 * MINUTE)
    assert (metrics.value("alert_firing"), live(metrics, "fraud")) == (2, expected(script))


def test_a_reset_of_a_running_daemon_applies_the_refused_change_to_that_monitor(tmp_path, write):
    script = Script(*EVENTS)
    with script.daemon(tmp_path, MAIN) as daemon:
        script.play(daemon, T0 + 10 * MINUTE)
        write("ads", predictions={"id": "request"})
        daemon.reload()
        with pytest.raises(InputError, match=r"no state for monitor 'add'\. It has: ads, fraud\."):
            reset_while_running(daemon, script, "add")
        assert daemon.metrics().firing() == {"ConfigFileBroken"}

        # Kafka has deleted the first minutes, so only a monitor that kept its state has them.
        script.predictions = between(EVENTS[0], T0 + 5 * MINUTE, T0 + HOUR)
        reset_while_running(daemon, script, "ads")
        assert daemon.config.monitors["ads"].predictions.id[0].text == "request"
    with script.daemon(tmp_path, MAIN) as daemon:
        metrics = script.play(daemon, T0 + 30 * MINUTE)
    assert "ConfigFileBroken" not in metrics.firing()
    assert live(metrics, "ads") == expected(script)
    script.predictions = EVENTS[0]
    assert live(metrics, "fraud") == expected(script) != live(metrics, "ads")
    assert {path.name for path in (tmp_path / "state").iterdir()} <= {
        "state.sqlite",
        "state.sqlite-journal",
    }


def test_a_reset_leaves_the_labels_that_the_monitor_shared_to_the_others(tmp_path, write):
    script = Script(*EVENTS)
    with script.daemon(tmp_path, MAIN) as daemon:
        for minutes, name in ((10, "ads"), (11, "fraud"), (12, "ads")):
            script.play(daemon, T0 + minutes * MINUTE)
            reset_while_running(daemon, script, name)
    with script.daemon(tmp_path, MAIN) as daemon:
        metrics = script.play(daemon, T0 + 20 * MINUTE)
    assert live(metrics, "ads") == live(metrics, "fraud") == expected(script)


def test_a_reset_happens_even_while_another_change_keeps_the_config_refused(tmp_path):
    script, monitor = Script(*EVENTS), settings()["monitors"]["m"]
    moved = monitor | {"predictions": {"topic": "q"}}
    with script.daemon(tmp_path, {"monitors": {"a": monitor, "b": monitor}}) as daemon:
        script.play(daemon, T0 + 10 * MINUTE)
        config = yaml.safe_load(daemon.path.read_text()) | {"monitors": {"a": moved, "b": moved}}
        daemon.path.write_text(yaml.safe_dump(config))
        script.predictions = []
        reset_while_running(daemon, script, "a")
        metrics = script.play(daemon, T0 + 20 * MINUTE)
        assert sum(live(metrics, "a")) == 0 < sum(live(metrics, "b"))
        assert metrics.value("config_last_reload_successful") == 0
        reset_while_running(daemon, script, "a", "b")
        assert [own.predictions.topic for own in daemon.config.monitors.values()] == ["q", "q"]


def test_a_quiet_monitor_is_evaluated_seldom_and_its_next_event_at_once(tmp_path, monkeypatch):
    evaluations, evaluate = [], Announcer.evaluate
    monkeypatch.setattr(Announcer, "evaluate", lambda *a: evaluations.append(evaluate(*a)))
    script = Script(*(between(events, T0, T0 + MINUTE) for events in EVENTS))
    with script.daemon(tmp_path, settings()) as daemon:

        def evaluated(seconds):
            evaluations.clear()
            script.play(daemon, script.now_ms + 1000 * seconds, step_ms=1000)
            return len(evaluations)

        assert evaluated(60) == 60
        evaluated(30)
        assert evaluated(60) == 4
        script.predictions = [EVENTS[0][-1]._replace(time=script.now_ms)]
        assert evaluated(1) == 1


def test_the_room_of_a_catch_up_is_given_back_and_no_held_event_with_it(tmp_path):
    script = Script(*traffic(6, T0, T0 + HOUR, 30_000, MINUTE), now_ms=T0 + 50 * MINUTE)
    for seconds in (1, 30, 180):
        with script.daemon(tmp_path, settings()) as daemon:
            metrics = script.play(daemon, script.now_ms + 1000 * seconds, step_ms=5000)
            buffer = daemon._counts._groups.state("m").join.buffer
            assert 900 < len(buffer) <= len(buffer.table.rows) < 5000
        assert live(metrics, "m") == expected(script)


def test_a_secret_in_where_reaches_no_state_log_or_page(tmp_path, write, monkeypatch, caplog):
    sources = [{"topic": "l", "where": {"key": key}} for key in ("${TENANT_KEY}", "public")]
    write("ads", labels={"wait": "2m", "missing": "unknown", "sources": sources})
    monkeypatch.setenv("TENANT_KEY", "hunter2")
    script = Script(*EVENTS)
    with script.daemon(tmp_path, MAIN) as daemon:
        script.play(daemon, T0 + MINUTE)
        monkeypatch.setenv("TENANT_KEY", "hunter3")
        daemon.reload()
        shown = repr(daemon.status().file_alerts) + caplog.text
    assert "labels.sources changed" in shown and "hunter" not in shown
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert any(b"labels.sources" in own for own in stored)
    assert not any(b"hunter" in own for own in stored)
