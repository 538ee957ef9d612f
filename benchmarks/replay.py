"""`prmonitor replay` beside pandas and scikit-learn, for the same table from the same files.

    python benchmarks/replay.py [--rows 10000000] [--runs 3] [--shuffled]
    python benchmarks/replay.py --year [--rows 2000000]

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
ALERTING = {"bounds": [BOUND, {**BOUND, "per": "country"}]}


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    peak_mb: float


def write_files(folder: Path, rows: int, days: int, shuffled: bool) -> None:
    """Nine predictions in ten get a label, up to five minutes later. Recall dips for half a day."""
    import numpy as np
    import polars as pl
    from sklearn.metrics import average_precision_score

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
        frame.write_csv(folder / f"{name}.csv")
        frame.write_parquet(folder / f"{name}.parquet")
    truth, scores = truth[labelled], scores[labelled]
    cells = [np.bincount(2 * truth + (scores >= t), minlength=4) for t in THRESHOLDS]
    print(json.dumps(_table(cells, average_precision_score(truth, scores))))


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
    found = json.loads(output)["monitors"]["m"]
    pairs = zip(found["thresholds"], expected["thresholds"], strict=True)
    counts_hold = all(row.items() >= cells.items() for row, cells in pairs)
    if not counts_hold or abs(found["average_precision"] - expected["average_precision"]) > 0.002:
        sys.exit(f"{' '.join(command)} gave wrong totals.")
    return Run(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compare(commands: dict[str, list[str]], expected: dict[str, Any], runs: int) -> None:
    # The first run fills the page cache, and numba's cache of compiled code.
    measure(commands["prmonitor"], expected)
    results: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            results[name].append(measure(command, expected))
    medians = {
        name: Run(*map(statistics.median, zip(*(vars(run).values() for run in own), strict=True)))
        for name, own in results.items()
    }
    ours = medians["prmonitor"]
    for name, run in medians.items():
        print(
            f"  {name:<14}{run.wall_s:7.1f} s ({run.wall_s / ours.wall_s:4.1f}x)"
            f"{run.cpu_s:7.1f} CPU s ({run.cpu_s / ours.cpu_s:4.1f}x)"
            f"{run.peak_mb:7.0f} MB ({run.peak_mb / ours.peak_mb:4.1f}x)",
            flush=True,
        )


def main(folder: Path, options: argparse.Namespace) -> None:
    # A child's peak memory starts from its parent's, so this process stays small.
    job = [str(folder), options.rows, 365 if options.year else 1, options.shuffled]
    written = subprocess.check_output([sys.executable, __file__, "--write", json.dumps(job)])
    expected = json.loads(written)["monitors"]["m"]
    config = folder / "config.yaml"
    config.write_text(json.dumps({"monitors": {"m": MONITOR | (ALERTING if options.year else {})}}))
    for kind in ("parquet",) if options.year else ("csv", "parquet"):
        predictions, labels = (str(folder / f"{name}.{kind}") for name in ("predictions", "labels"))
        ours = ["-m", "prmonitor", "replay", str(config), "--json"]
        commands = {"prmonitor": [*ours, "--predictions", predictions, "--labels", labels]}
        if not options.year:
            for name, tuned in (("pandas", False), ("pandas, tuned", True)):
                commands[name] = [__file__, "--peer", json.dumps([predictions, labels, tuned])]
        print(f"{options.rows:,} predictions, {kind}" + ", a year with alerts" * options.year)
        compare(commands, expected, options.runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--shuffled", action="store_true", help="files not in order of time")
    parser.add_argument("--year", action="store_true", help="backtest bounds over a year instead")
    parser.add_argument("--write", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--peer", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write:
        write_files(Path(arguments.write[0]), *arguments.write[1:])
    elif arguments.peer:
        peer(*arguments.peer)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), arguments)
