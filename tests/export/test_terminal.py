from dataclasses import replace

from rich.console import Console
from sklearn.metrics import precision_score, recall_score

from prmonitor.export import terminal
from tests.export import scenes


def shown(renderable, width=80):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(renderable)
    return capture.get()


def test_each_threshold_has_a_line_with_both_ratios():
    scene = scenes.firing()
    text = shown(terminal.tradeoff(scene.report, "live"))
    for threshold in scene.report.config.thresholds:
        [line] = [line for line in text.splitlines() if line.startswith(str(threshold))]
        flagged = scene.score[:, 0] >= threshold
        assert f"{precision_score(scene.truth, flagged):.3f}" in line
        assert f"{recall_score(scene.truth, flagged):.3f}" in line
    assert "* production: precision >= 0.7, recall >= 0.7" in text


def test_a_withheld_ratio_is_explained():
    text = shown(terminal.tradeoff(scenes.clicks().report, view="live"))
    assert "No precision: Only positives get labels" in text and "nan" not in text


def test_classes_each_have_a_table():
    text = shown(terminal.tradeoff(scenes.animals().report))
    assert all(part in text for part in ("class cat", "class owl", "macro average"))


def test_alerts_say_what_to_do_and_when_they_ended():
    [alert] = [a for a in scenes.firing().report.verdict.alerts if a.firing]
    text = shown(terminal.alerts([alert]))
    assert "FIRING RecallLow (production)" in text
    assert f"Cause: threshold. Suggested threshold: {alert.suggested_threshold}." in text
    ended = replace(alert, firing=False, fired_at_ms=1500, resolved_at_ms=61_000)
    assert "1970-01-01T00:00:01Z to 1970-01-01T00:01:01Z" in shown(terminal.alerts([ended]), 120)
    assert shown(terminal.alerts(scenes.empty().report.fired_alerts)) == "No alerts.\n"


def test_users_text_stays_text():
    report = scenes.marked_up().report
    for renderable in (
        terminal.tradeoff(report, title=report.name),
        terminal.segments(report),
        terminal.alerts(report.fired_alerts),
    ):
        text = shown(renderable, 200)
        assert scenes.MARKUP in text and "\x1b" not in text
