"""How far back a first start reads for the baseline of `max_drop`."""

import pytest

from prmonitor.config.load import config_from
from prmonitor.ingest.kafka.progress import read_back_ms
from tests.support.monitors import MINUTE, T0, traffic
from tests.support.script import Script, settings

DROP = {"recall": {"max_drop": 0.05}, "baseline": "4h"}


@pytest.mark.parametrize(
    ("bound", "minutes"),
    [
        ({"recall": {"min": 0.5}}, 2 + 60 + 1),
        (DROP, 2 + 60 + 240),
        ({"f1": {"max_drop": 0}, "baseline": "4h", "window": "10m"}, 2 + 10 + 240),
        (DROP | {"baseline": "7d"}, 10 * (2 + 60 + 1)),
    ],
)
def test_a_baseline_is_read_up_to_ten_times_as_far_as_the_windows(bound, minutes):
    assert read_back_ms(config_from(settings(bounds=[bound])).monitors["m"]) == minutes * MINUTE


@pytest.mark.parametrize("shares_a_join", [False, True])
def test_a_fall_just_before_the_first_start_fires(tmp_path, shares_a_join):
    now_ms, fall_ms = T0 + 300 * MINUTE, T0 + 230 * MINUTE
    healthy, labels = traffic(1, T0, now_ms, 6000, MINUTE)
    predictions = [p._replace(score=p.score - 0.3) if p.time > fall_ms else p for p in healthy]
    monitors = {"a": settings()["monitors"]["m"]} if shares_a_join else {}
    monitors |= settings(bounds=[DROP])["monitors"]
    script = Script(predictions, labels, now_ms)
    script.read_step_ms = 10 * MINUTE
    with script.daemon(tmp_path, {"monitors": monitors}) as daemon:
        script.play(daemon, now_ms + MINUTE, 1000)
        alerts = daemon.status().monitors[-1].fired_alerts
    assert [alert.name for alert in alerts if alert.bound and alert.firing] == ["RecallLow"]
