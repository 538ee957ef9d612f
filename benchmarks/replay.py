"""`prmonitor replay` beside pandas and scikit-learn, and a backtest beside a replay without one.

    python -m benchmarks.replay [--rows 10000000] [--runs 3] [--shuffled]
    python -m benchmarks.replay --stream FILE [--windows 7d 1d 1h]  # time, score, label and delay
    python -m benchmarks.replay --year [--rows 10000]

Every run is a fresh process, start-up included. Runs are interleaved, medians are reported, and a
run whose counts are wrong stops the benchmark.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

THRESHOLDS = [i / 10 for i in range(1, 10)]
START_MS = 1_735_689_600_000
DAY_MS = 86_400_000
MONITOR = {"labels": {"wait": "10m", "missing": "unknown"}, "thresholds": THRESHOLDS}
BOUND = {"threshold": 0.5, "window": "1h", "precision": {"min": 0.5}, "recall": {"min": 0.7}}
YEAR_BOUNDS = {
    "evidence": [BOUND, {**BOUND, "per": "country"}],
    "rule: plain": [{**BOUND, "rule": "plain"}],
}
BREACHED_PERCENT = 5
"""The limits for a real stream are those that so many of its windows are under."""


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    peak_mb: float
    alerts: float


def write_files(folder: str, rows: int, days: int, shuffled: bool) -> None:
    """Nine predictions in ten get a label, up to five minutes later. Recall dips for half a day."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(1)
    times = START_MS + np.sort(random.integers(0, days * DAY_MS, rows))
    truth, labelled = random.random(rows) < 0.3, random.random(rows) < 0.9
    dip = (days > 1) & (np.abs(times - START_MS - days * DAY_MS // 2) < DAY_MS // 4)
    logits = random.normal(np.where(truth, np.where(dip, -0.5, 1.3), -1.3), 1.2)
    scores = np.round(1 / (1 + np.exp(-logits)), 6)
    ids = "req-" + pl.Series(random.permutation(rows) + 10**9).cast(pl.String)
    countries = pl.Series([f"c{i}" for i in range(20)]).gather(random.integers(0, 20, rows))
    label_times = times + random.integers(0, 300_000, rows)
    predictions = pl.DataFrame(
        {"id": ids, "score": scores, "timestamp": times, "country": countries}
    )
    labels = pl.DataFrame({"id": ids, "label": truth.astype(np.int8), "timestamp": label_times})
    labels = labels.filter(labelled).sort("timestamp")
    for name, frame in (("predictions", predictions), ("labels", labels)):
        frame = frame.sample(fraction=1, shuffle=True, seed=1) if shuffled else frame
        frame.write_csv(Path(folder, f"{name}.csv"))
        frame.write_parquet(Path(folder, f"{name}.parquet"))
    print(json.dumps(_expected(truth[labelled], scores[labelled])))


def write_stream(folder: str, file: str, windows: list[str]) -> None:
    import polars as pl

    from tests.support.streams import Gauge, as_inputs

    stream = pl.read_csv(file).sort("time")
    for name, frame in zip(("predictions", "labels"), as_inputs(stream), strict=True):
        frame.write_csv(Path(folder, f"{name}.csv"))
    limits = {
        window: {
            metric: {"min": Gauge(stream, window, metric).percentile(BREACHED_PERCENT)}
            for metric in ("precision", "recall")
        }
        for window in windows
    }
    expected = _expected(stream["label"].to_numpy(), stream["score"].to_numpy())
    print(json.dumps(expected | {"limits": limits}))


def _expected(truth: Any, scores: Any) -> dict[str, Any]:
    import numpy as np
    from sklearn.metrics import average_precision_score

    cells = [np.bincount(2 * truth + (scores >= t), minlength=4) for t in THRESHOLDS]
    return _table(cells, average_precision_score(truth, scores))


def peer(predictions: str, labels: str, tuned: bool) -> None:
    """As it is usually written, or tuned: pyarrow's reader, and one sort for every threshold."""
    import numpy as np
    import pandas as pd
    from sklearn import metrics

    def read(path: str, column: str) -> Any:
        if path.endswith(".parquet"):
            return pd.read_parquet(path, columns=["id", column])
        return pd.read_csv(path, usecols=["id", column], engine="pyarrow" if tuned else "c")

    joined = read(predictions, "score").merge(read(labels, "label"), on="id")
    truth, scores = joined["label"].to_numpy(), joined["score"].to_numpy()
    if tuned:
        tn, fp, fn, tp, falling = metrics.confusion_matrix_at_thresholds(truth, scores)
        places = np.searchsorted(-falling, -np.array(THRESHOLDS), side="right") - 1
        cells = list(np.stack([tn, fp, fn, tp], axis=1)[places])
        area = np.diff(tp, prepend=0) @ (tp / (tp + fp)) / tp[-1]
    else:
        cells = [metrics.confusion_matrix(truth, scores >= t).ravel() for t in THRESHOLDS]
        area = metrics.average_precision_score(truth, scores)
    print(json.dumps(_table(cells, area)))


def _table(cells: list[Any], area: float) -> dict[str, Any]:
    rows = [dict(zip(("tn", "fp", "fn", "tp"), map(int, row), strict=True)) for row in cells]
    return {"monitors": {"m": {"thresholds": rows, "average_precision": float(area)}}}


def measure(command: list[str], expected: dict[str, Any]) -> Run:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    wall_s = time.perf_counter() - started
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    found, expected = json.loads(output)["monitors"]["m"], expected["monitors"]["m"]
    pairs = zip(found["thresholds"], expected["thresholds"], strict=True)
    counts_hold = all(row.items() >= cells.items() for row, cells in pairs)
    if not counts_hold or abs(found["average_precision"] - expected["average_precision"]) > 0.002:
        sys.exit(f"{' '.join(command)} gave wrong totals.")
    alerts = sum(bool(alert["bound"]) for alert in found.get("alerts", ()))
    return Run(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, alerts)


def compare(commands: dict[str, list[str]], expected: dict[str, Any], runs: int) -> None:
    """Ratios are to the first command."""
    # This run fills the page cache, and numba's cache of compiled code.
    measure(next(iter(commands.values())), expected)
    results: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            results[name].append(measure(command, expected))
    medians = {
        name: Run(*map(statistics.median, zip(*(vars(run).values() for run in own), strict=True)))
        for name, own in results.items()
    }
    ours = next(iter(medians.values()))
    for name, run in medians.items():
        print(
            f"  {name:<14}{run.wall_s:7.1f} s ({run.wall_s / ours.wall_s:4.1f}x)"
            f"{run.cpu_s:7.1f} CPU s ({run.cpu_s / ours.cpu_s:4.1f}x)"
            f"{run.peak_mb:7.0f} MB ({run.peak_mb / ours.peak_mb:4.1f}x)"
            + f"{run.alerts:5.0f} alerts"
            * bool(run.alerts),
            flush=True,
        )


def _job(name: str, *arguments: object) -> list[str]:
    return ["-m", "benchmarks.replay", "--job", json.dumps([name, *arguments], default=str)]


def _written(*job: Any) -> dict[str, Any]:
    """In a child, since a child's peak memory starts from its parent's."""
    return json.loads(subprocess.check_output([sys.executable, *_job(*job)]))


def _replay(folder: Path, kind: str, **settings: object) -> list[str]:
    config = folder / f"config-{len(list(folder.iterdir()))}.yaml"
    config.write_text(json.dumps({"monitors": {"m": MONITOR | settings}}))
    files = [f"--{name}={folder / name}.{kind}" for name in ("predictions", "labels")]
    return ["-m", "prmonitor", "replay", str(config), "--json", *files]


def against_pandas(folder: Path, options: argparse.Namespace) -> None:
    rows = options.rows or 10_000_000
    expected = _written("write_files", folder, rows, 1, options.shuffled)
    for kind in ("csv", "parquet"):
        files = [folder / f"{name}.{kind}" for name in ("predictions", "labels")]
        commands = {
            "prmonitor": _replay(folder, kind),
            "pandas": _job("peer", *files, False),
            "pandas, tuned": _job("peer", *files, True),
        }
        print(f"{rows:,} predictions, {kind}")
        compare(commands, expected, options.runs)


def backtest_stream(folder: Path, options: argparse.Namespace) -> None:
    expected = _written("write_stream", folder, options.stream, options.windows)
    for window, limits in expected["limits"].items():
        settings = {"labels": {"wait": "1d", "missing": "unknown"}, "windows": [window]}
        commands = {
            "no bounds": _replay(folder, "csv", **settings),
            "bounds": _replay(folder, "csv", **settings, bounds=[{"threshold": 0.5, **limits}]),
        }
        print(f"A window of {window}, {limits}")
        compare(commands, expected, options.runs)


def backtest_year(folder: Path, options: argparse.Namespace) -> None:
    """Ten times the events may take up to ten times as long, and the idle time nothing."""
    most = options.rows or 10_000
    for rows in (most // 100, most // 10, most):
        if rows < 30:  # They may have no positive, and so no average precision to check.
            continue
        expected = _written("write_files", folder, rows, 365, options.shuffled)
        commands = {"no bounds": _replay(folder, "parquet")}
        commands |= {name: _replay(folder, "parquet", bounds=b) for name, b in YEAR_BOUNDS.items()}
        print(f"{rows:,} predictions over a year")
        compare(commands, expected, options.runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shuffled", action="store_true", help="files not in order of time")
    parser.add_argument("--stream", metavar="FILE", help="backtest a real stream instead")
    parser.add_argument("--windows", nargs="+", default=["7d", "1d", "1h"])
    parser.add_argument("--year", action="store_true", help="backtest a sparse year instead")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        globals()[options.job[0]](*options.job[1:])
    else:
        run = backtest_stream if options.stream else backtest_year if options.year else None
        with tempfile.TemporaryDirectory() as scratch:
            (run or against_pandas)(Path(scratch), options)
