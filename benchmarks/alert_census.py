"""Alerts and estimates on NannyML's Massachusetts employment data, a row a second.

python -m benchmarks.alert_census FILE    # a CSV with year, age_band, score and label
"""

import sys

import numpy as np
import polars as pl

from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.plan import monitor_spec, reference_spec
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.model.events import Labels, Predictions, Segment
from prmonitor.monitor import Monitor
from tests.support.scenes import make_config

CHUNK = 5000
START = 360_000 * CHUNK * 1000


def events(config, rows, first, arrival=None):
    numbers = first + np.arange(len(rows))
    time = START + 1000 * numbers
    common = {
        "id": (numbers + 1).astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93),
        "time": time,
        "arrival": time if arrival is None else np.full(len(rows), arrival),
    }
    values, codes = np.unique(rows["age_band"].to_numpy(), return_inverse=True)
    segments = (Segment(codes.astype(np.int32), tuple(values)),) * len(config.segments)
    value = rows["label"].to_numpy().astype(np.int16)
    return (
        Predictions(**common, score=rows["score"].to_numpy()[:, None].copy(), segments=segments),
        Labels(**common, value=value, source=np.zeros(len(rows), np.uint8)),
    )


def episodes(rows):
    limits = {"precision": {"min": 0.7}, "recall": {"min": 0.75}}
    config = make_config(limits, segments=["age_band"])
    monitor, evaluator, firing = (
        Monitor(monitor_spec(config), JoinState(START)),
        Evaluator(config, evaluation_ms=60_000),
        {},
    )
    for first in range(0, len(rows), 60):
        predictions, labels = events(config, rows[first : first + 60], first)
        monitor.apply(Batch([predictions]))
        monitor.apply(Batch(labels=[labels]))
        monitor.apply(Batch(watermark_ms=START + 1000 * min(first + 60, len(rows)) - 1))
        verdict = evaluator.evaluate(
            monitor.counts, monitor.counters(), now_ms=monitor.counts.watermark_ms, advise=False
        )
        for alert in verdict.alerts:
            if alert.firing != firing.get(alert.name, False):
                firing[alert.name] = alert.firing
                change = "fires" if alert.firing else "resolves"
                print(f"row {first + 60}: {alert.name} {change}. {alert.description}")


def estimation_error(past, rows, segments, recalibrate):
    """Each chunk's labels are withheld until its estimate has been made, or for good."""
    config = make_config(wait="1s", windows=[f"{CHUNK}s"], estimate=True, segments=segments)
    reference = Monitor(reference_spec(config), JoinState(START))
    predictions, labels = events(config, past, 0)
    reference.apply(Batch([predictions]))
    reference.apply(Batch(labels=[labels]))
    reference.finish()
    monitor, errors = Monitor(monitor_spec(config), JoinState(START)), []
    evaluator = Evaluator(config, evaluation_ms=1000, reference=reference.counts)
    for first in range(0, len(rows), CHUNK):
        chunk, end_ms = rows[first : first + CHUNK], START + 1000 * (first + CHUNK)
        predictions, labels = events(config, chunk, first, end_ms)
        monitor.apply(Batch([predictions]))
        monitor.apply(Batch(watermark_ms=end_ms))
        verdict = evaluator.evaluate(monitor.counts, monitor.counters(), now_ms=end_ms)
        estimated = {estimate.metric: estimate.value for estimate in verdict.estimates}
        flagged, truth = predictions.score[:, 0] >= 0.5, labels.value == 1
        actual = {"precision": truth[flagged].mean(), "recall": flagged[truth].mean()}
        errors.append([abs(estimated[metric] - value) for metric, value in actual.items()])
        if recalibrate:
            monitor.apply(Batch(labels=[labels]))
        monitor.apply(Batch(watermark_ms=end_ms + 3000))
    return np.mean(errors, axis=0)


if __name__ == "__main__":
    everything = pl.read_csv(sys.argv[1])
    past, rows = everything.filter(year=2015), everything.filter(pl.col("year") > 2015)
    episodes(rows)
    for recalibrate in (False, True):
        for segments in ([], ["age_band"]):
            precision, recall = estimation_error(past, rows, segments, recalibrate)
            print(f"{recalibrate=} {segments=}: precision {precision:.5f}, recall {recall:.5f}")
