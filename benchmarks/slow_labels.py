"""How well slow labels are projected and alerted on: python -m benchmarks.slow_labels [FILE]

FILE is a CSV of real cases with `time` and `delay` in seconds, `score` and `label`.
"""

import sys
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import polars as pl

from prmonitor.aggregate.projection import TP
from tests.support.faults import END, FAULT, MENDED, faulty, traffic
from tests.support.feeds import DAY, HOUR, MINUTE, MONDAY, SECOND, Cases, Run
from tests.support.scenes import make_config
from tests.support.slow import add_errors, projection_errors, slow_run

BOX = {"precision": {"min": 0.8}, "recall": {"min": 0.7}}
SEEDS, FAULT_SEEDS, YEARS = 2, 40, 3
_Errors = dict[str, tuple[list[float], ...]]


def _row(title: str, found: list[_Errors]) -> None:
    for metric in found[0]:
        errors, held, live = (np.concatenate([own[metric][i] for own in found]) for i in range(3))
        figures = f"{errors.mean():+.3f} | {np.abs(errors).mean():.3f} | {held.mean():.0%}"
        figures += f" | {np.nanmean(live):+.3f}"
        print(f"| {title} | {metric} | {len(errors)} | {figures} |", flush=True)


def projections() -> None:
    print(
        "| Labels | Ratio | Cohorts | Bias | Mean error | Interval held | Bias of the live ratio |"
    )
    for title, weekends in (("At all hours", False), ("In office hours", True)):
        draws = (Cases.draw(180 * DAY, 720_000, seed, precision=0.8) for seed in range(SEEDS))
        _row(title, [projection_errors(own, weekends, range(68, 180)) for own in draws])


def collapses() -> None:
    """Eight days apart, so one begins on each day of the week."""
    print("| Labels | Collapse of | Days to the page, Monday first | Days to its end |")
    days = 70 + 8 * np.arange(7)
    for weekends, metric, seed in product((False, True), ("Recall", "Precision"), range(SEEDS)):
        cases = Cases.draw(130 * DAY, 260_000, seed)
        for day in days:
            cases.score[cases.between(day * DAY, (day + 1) * DAY)] = metric == "Precision"
        run = slow_run(cases, weekends, BOX, step_ms=3 * HOUR, lag_ms=0)
        run.until(66 * DAY, evaluate=False).until(130 * DAY)
        times = np.array([run.fired(f"{metric}Low"), run.resolved(f"{metric}Low")], float) / DAY
        fired, ended = times - days[days.searchsorted(times[0]) - 1]
        title = "In office hours" if weekends else "At all hours"
        print(f"| {title} | {metric} | {fired.round(1)} | {ended.min():.1f} to {ended.max():.1f} |")


def false_pages() -> None:
    for weekends, seed in product((False, True), range(YEARS)):
        cases = Cases.draw(425 * DAY, 850_000, seed, precision=0.8, recall=0.7)
        run = slow_run(cases, weekends, BOX).until(425 * DAY)
        names = Counter(name for name, at_ms in run.episodes if at_ms > 60 * DAY)
        print(f"On both limits for a year, weekends {weekends}: {dict(names)}", flush=True)


def _knowable_s(run: Run, cases: Cases, kept: float, sides: list[bool]) -> float:
    """When a sequential test that is told the fault's start, size and rates has odds of 150 to 1.

    Labels of flagged cases can also go because of the model, so it may read only the others.
    """
    is_seen, flagged = np.isin(cases.id, run.events[1].id), cases.score > 0.5
    rate = np.where(flagged, *(cases.truth[flagged == side].mean() for side in (True, False)))
    odds = np.where(is_seen, np.log(kept), np.log((1 - kept * rate) / (1 - rate)))
    odds *= cases.between(FAULT, MENDED) & np.isin(flagged, sides)
    return float(cases.time[(odds.cumsum() > 5).argmax()] - FAULT) / SECOND


def faults() -> None:
    print("| Fault | Median seconds | 9 in 10 | Runs within two minutes | Of an ideal test |")
    ideal = {"one of twelve": (11 / 12, [False, True]), "vanished": (2 / 3, [False])}
    every = "partitions", "one of twelve", "rejected", "late", "vanished"
    # A silence is reported sooner under a short wait.
    for fault, wait in [*product(every, ["50s"]), *product(every[:2], ["5m"])]:
        taken, behind = [], []
        for cases in map(traffic, range(FAULT_SEEDS)):
            run = faulty(cases, fault, wait=wait).until(FAULT, evaluate=False)
            run.step_ms, now_ms = 2 * SECOND, FAULT
            while now_ms < MENDED and not run.monitor.counters().feeds["labels"].faults:
                run.until(now_ms := now_ms + run.step_ms, evaluate=False)
            taken.append((now_ms - FAULT) / SECOND)
            knowable_s = _knowable_s(run, cases, *ideal[fault]) if fault in ideal else 0
            behind.append(taken[-1] - knowable_s)
        figures = *np.quantile(taken, [0.5, 0.9]), *np.less_equal([taken, behind], 120).sum(axis=1)
        print(f"| {fault}, {wait} | {' | '.join(f'{own:.0f}' for own in figures)} |", flush=True)


def collapses_blamed_on_the_feed() -> None:
    """Flagged cases lose 70% of their labels, and the others none."""
    blamed = 0
    for seed in range(FAULT_SEEDS):
        cases = Cases.draw(END, 20 * END // SECOND, seed, recall=0.87)
        cases.truth &= ~(cases.between(FAULT) & (cases.score > 0.5) & cases.some(0.7))
        blamed += any("Labels" in name for name in faulty(cases, None).until(MENDED).names)
    print(f"Collapses that raised a label alert: {blamed} of {FAULT_SEEDS}", flush=True)


def _young_errors(run: Run, cases: Cases, times_ms: range) -> dict[str, _Errors]:
    """Of the whole window, and of its periods that are shown with under 90% of their labels."""
    found: dict[str, _Errors] = defaultdict(lambda: defaultdict(lambda: ([], [], [])))
    for now_ms in times_ms:
        if (projected := run.until(now_ms).window("projected")) is None:
            continue
        history, now_ms = projected.history(), run.monitor.counts.watermark_ms - MONDAY
        spans = np.minimum(np.array(history.rows) - MONDAY, now_ms + 1)
        young = np.flatnonzero(projected.projection.buckets.shares[:, 0, TP] < 0.9)
        places = [("periods", history, (row, 0), spans[row]) for row in young]
        for name, table, at, span in [("window", projected.total, 0, spans.flat[[0, -1]]), *places]:
            for metric, final in cases.ratios(cases.between(*span)).items():
                if not table.reasons[metric][at]:
                    add_errors(found[name][metric], table, metric, at, final)
    return found


def real(path: str) -> None:
    frame = pl.read_csv(path).sort("time")
    time, delay = ((1000 * frame[name].to_numpy()).astype(np.int64) for name in ("time", "delay"))
    time -= time[0] // (7 * DAY) * 7 * DAY - (-MONDAY) % (7 * DAY)
    rng, truth = np.random.default_rng(0), frame["label"].to_numpy() == 1
    ids = rng.integers(1, 2**64, len(time), np.uint64)
    cases, end_ms = Cases(rng, ids, time, frame["score"].to_numpy(), truth), int(time[-1])
    # As they are, and stretched so that they average ten days.
    for stretch, wait_ms, window, step_ms in (
        (1.0, 12 * HOUR, "2d", 48 * MINUTE),
        (10 * DAY / delay.mean(), 60 * DAY, "60d", 12 * HOUR),
    ):
        delays = (delay * stretch).astype(np.int64)
        cases.truth = truth & (delays <= wait_ms)
        for missing in ("negative", "unknown"):
            config = make_config(
                wait=f"{wait_ms}ms", missing=missing, windows=[window], history="0s"
            )
            labels = cases.labels(time + delays, truth | (missing == "unknown"))
            run = Run(config, cases.predictions(), labels, step_ms=step_ms)
            # At 20:00 UTC the youngest periods have traffic.
            times_ms = range(int(time[0]) // DAY * DAY + 20 * HOUR, end_ms, DAY)
            title = f"Real, x{stretch:.0f}, `missing: {missing}`"
            for name, errors in _young_errors(run, cases, times_ms).items():
                _row(f"{title}, {name}", [errors])
            print(f"Health alerts in {end_ms // DAY} days: {dict(Counter(run.names))}; "
                  f"{run.monitor.counters().fates['unlabelled']} unlabelled")  # fmt: skip


if __name__ == "__main__":
    if sys.argv[1:]:
        real(sys.argv[1])
    else:
        faults()
        collapses_blamed_on_the_feed()
        projections()
        collapses()
        false_pages()
