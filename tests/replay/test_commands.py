"""`prmonitor replay` and `prmonitor suggest`, as they are typed."""

import io
import json
import re
import sys
import time

import numpy as np
import polars as pl
import pytest
import yaml

from prmonitor.cli.main import main
from prmonitor.config.load import config_from
from prmonitor.config.values import instant
from prmonitor.daemon import memory
from tests.support.histories import DAY, HOUR, MINUTE, apart, cases, cells, config_of, replayed

PETS = "score,label\n" + "".join(
    f"{(12 - i) / 20},{int(pet == 'C')}\n" for i, pet in enumerate("CCCDCDCCDDDD")
)


@pytest.fixture
def prmonitor(tmp_path, monkeypatch, capsys):
    """Run a command on a config and, unless it is None, a file. Return code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(memory, "tune_allocator", lambda: None)

    def run(command, config, events, *options):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        if events is not None:
            text = events if isinstance(events, str) else events.write_csv()
            (tmp_path / "events.csv").write_text(text)
            options = ("--predictions", "events.csv", *options)
        monkeypatch.setattr(sys, "argv", ["prmonitor", command, "config.yaml", *options])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_json_of_six_cats_and_six_dogs(prmonitor, tmp_path):
    code, out, err = prmonitor("replay", config_of(thresholds=[0.4, 0.9]), PETS, "--json")
    result = json.loads(out)["monitors"]["m"]
    assert code == 0
    assert result["thresholds"] == [
        {"threshold": 0.4, "tp": 4, "fp": 1, "fn": 2, "tn": 5, "precision": 0.8, "recall": 4 / 6},
        {"threshold": 0.9, "tp": 0, "fp": 0, "fn": 6, "tn": 6, "precision": None, "recall": 0},
    ]
    assert result["average_precision"] == pytest.approx(0.877, abs=0.001)
    assert result["events"] == {"predictions": {"accepted": 12}, "labels": {"accepted": 12}}
    assert (result["segments"], result["classes"], result["alerts"]) == ({}, {}, [])
    assert "each row is one case" in err and "totals only" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.yaml", "events.csv"]


def test_tables_are_printed_under_an_ascii_locale(prmonitor, monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    frame = cases(200).with_columns(country=pl.lit("Türkiye"))
    code, _, _ = prmonitor("replay", config_of(segments=["country"]), frame)
    out.seek(0)
    assert code == 0
    assert re.search(r"0\.\d+ =+\.*.*T\\xfcrkiye", out.read(), re.DOTALL)


def test_tables_and_report_keep_text_as_text(prmonitor, tmp_path):
    frame = cases(10_000, 2 * HOUR, faults=[(HOUR, DAY)]).with_columns(
        pl.col("country").replace({"DE": "[bold]DE", "FR": "</script>\x1b[2J"})
    )
    config = config_of(segments=["country"], bounds=[{"recall": {"min": 0.8}}])
    events = frame.write_csv() + "x,1735689600000,\x1b[2J,US,\n"
    code, out, err = prmonitor("replay", config, events, "--html", "report.html")
    assert code == 0
    assert f"{cells(replayed(frame))[3]:,}" in out
    assert "[bold]DE" in out and "\x1b" not in out + err
    assert re.search(r"RecallLow.*Still firing at the end, after \d+m", out, re.DOTALL)
    assert "events.csv, line 10002" in err
    report = (tmp_path / "report.html").read_text()
    assert "RecallLow" in report and "</script>\\u001b" not in report


TWO = {
    "monitors": {
        "fraud": config_of()["monitors"]["m"],
        "spam": config_of(segments=["x"])["monitors"]["m"],
    }
}


@pytest.mark.parametrize(
    ("command", "events", "options", "message"),
    [
        ("replay", None, [], "Give either --predictions"),
        ("replay", PETS, ["--since", "7d"], "--since and --until need times"),
        ("replay", PETS, ["--cases", "cases.xlsx"], "must end in .parquet or .csv"),
        ("replay", None, ["--predictions", "gone.csv"], "Cannot read gone.csv: No such file"),
        ("replay", PETS, ["--monitor", "frod"], "did you mean 'fraud'"),
        ("replay", PETS, [], "for monitor 'spam'; choose with --monitor"),
        ("replay", PETS, ["--html", "events.csv"], "would overwrite an input"),
        ("replay", PETS, ["--html", "gone/report.html"], "there is no folder gone"),
        ("suggest", PETS, [], "Choose one with --monitor: fraud, spam"),
        ("suggest", PETS, ["--min-precision", "90"], "between 0 and 1"),
    ],
)
def test_mistakes_exit_with_2(prmonitor, command, events, options, message):
    code, out, err = prmonitor(command, TWO, events, *options)
    assert (code, out) == (2, "")
    assert message in err


def test_instants_are_durations_ago_or_utc():
    assert instant("--since", "1h", 10 * HOUR) == 9 * HOUR
    assert instant("--since", "1970-01-02", 0) == DAY
    assert instant("--since", "1970-01-02T01:00+01:00", 0) == DAY


def suggested(prmonitor, frame, *options, **settings):
    """The bounds, as the config loader reads what was printed."""
    code, out, err = prmonitor("suggest", config_of(**settings), frame, *options)
    assert code == 0, err
    config = config_from(config_of(**settings, **yaml.safe_load(out)), needs_kafka=False)
    return config.monitors["m"].bounds, out


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_suggested_thresholds_hold_on_fresh_data(prmonitor, metric):
    fresh = cases(400_000, seed=999)
    truth, scores, results = fresh["label"].to_numpy() == 1, fresh["score"].to_numpy(), []
    for seed in range(40):
        frame = cases(2000, seed=seed).drop("timestamp")
        [bound], _ = suggested(prmonitor, frame, f"--min-{metric}", "0.9")
        flagged = scores >= bound.threshold
        results.append(
            (flagged & truth).sum() / (flagged if metric == "precision" else truth).sum()
        )
    assert np.mean(np.array(results) >= 0.9) >= 0.95
    assert np.median(results) < 0.94


def test_suggested_bounds_are_quiet_and_catch_the_fall_they_promise(prmonitor):
    [bound], out = suggested(prmonitor, cases(30_000, 5 * HOUR))
    assert (bound.threshold, bound.window.text) == (0.5, "1h")
    assert out.endswith("same history: 0.\n")
    fall, minutes = re.findall(r"caught: to ([\d.]+) in (\d+)m", out)[1]
    faulty = cases(30_000, 5 * HOUR, seed=1, faults=[(3 * HOUR, DAY)], shift=-0.9)
    assert replayed(faulty[18_500:])["thresholds"][0]["recall"] == pytest.approx(
        float(fall), abs=0.03
    )
    [alert] = replayed(faulty, **yaml.safe_load(out))["alerts"]
    assert alert["fired_at"] <= f"2025-01-01T03:{2 * int(minutes):02}:00Z"


def test_suggest_bounds_each_class(prmonitor):
    frame = cases(3000).select(
        no=1 - pl.col("score"),
        yes="score",
        label=pl.col("label").replace_strict({0: "no", 1: "yes"}),
    )
    settings = {"classes": ["no", "yes"], "predictions": {"score": ["no", "yes"]}}
    bounds, _ = suggested(prmonitor, frame, "--min-precision", "0.85", **settings)
    assert [(bound.target, bound.precision.min) for bound in bounds] == [
        ("no", 0.85),
        ("yes", 0.85),
    ]


def test_suggest_does_not_reach_below_where_labels_go(prmonitor):
    reviewed = (pl.col("score") >= 0.5) | (pl.col("id") % 100 == 0)
    frame = cases(20_000).drop("timestamp").with_columns(label=pl.when(reviewed).then("label"))
    [bound], _ = suggested(prmonitor, frame, "--min-precision", "0.7")
    assert bound.threshold > 0.45 and bound.recall is None
    code, _, err = prmonitor("suggest", config_of(), frame, "--min-recall", "0.7")
    assert code == 1 and "Recall cannot be measured" in err


def test_a_goal_out_of_reach_says_what_is_in_reach(prmonitor):
    goals = "--min-precision", "0.95", "--min-recall", "0.95"
    code, out, err = prmonitor("suggest", config_of(), cases(5000), *goals)
    assert (code, out) == (1, "")
    assert re.search(r"nearest .* is precision 0\.8\d+ and recall 0\.8\d+", err)


def test_a_period_of_kafka_is_replayed_and_nothing_is_left_behind(prmonitor, kafka, tmp_path):
    start_ms = int(1000 * time.time()) - 3 * HOUR
    frame = cases(180).with_columns(timestamp=start_ms + MINUTE // 2 + MINUTE * pl.col("id"))
    predictions, labels = apart(frame)
    topics = kafka.topic(partitions=2), kafka.topic(partitions=3)
    for topic, events in zip(topics, (predictions, labels.filter(label=1)), strict=True):
        kafka.produce(topic, events.to_dicts(), timestamps=events["timestamp"].to_list())
    config = config_of("30m", "negative", {"topic": topics[1]}, predictions={"topic": topics[0]})
    config["kafka"] = {"brokers": kafka.brokers}

    def since(*options):
        code, out, err = prmonitor("replay", config, None, "--json", "--since", *options)
        assert code == 0, err
        return json.loads(out)["monitors"]["m"]

    def minute(number):
        return pl.from_epoch(pl.Series([start_ms + number * MINUTE]), "ms").item().isoformat()

    assert cells(since(minute(60), "--until", minute(120))) == cells(replayed(frame[60:120]))
    # The last half hour may yet get labels, so it is not taken for negatives.
    recent = since("4h")
    assert cells(recent) == cells(replayed(frame[:150]))
    assert recent["events"]["predictions"] == {"accepted": 150, "filtered": 30}
    assert recent["orphan_labels"] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]
    since("4h", "--cases", "cases.csv")
    written = pl.read_csv(tmp_path / "cases.csv").select("id", "label").sort("id")
    assert written.rows() == frame[:150].select("id", "label").rows()
