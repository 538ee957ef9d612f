"""Driving a Monitor with the oracle's plain events."""

import random
from bisect import bisect_left
from collections import defaultdict
from operator import attrgetter

import numpy as np

from prmonitor.aggregate.confusion import CASES
from prmonitor.aggregate.histogram import Page
from prmonitor.model.batch import Batch
from prmonitor.model.events import RETRACTED, Labels, Predictions, Segment
from prmonitor.model.spec import MonitorSpec
from tests.support import oracle
from tests.support.oracle import Label, Prediction

BY_TIME = attrgetter("time")
T0 = 1_790_000_040_000
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000


def make_spec(**changes):
    settings = {
        "wait_ms": 10 * MINUTE,
        "missing_is_negative": False,
        "thresholds": ((0.29, 0.5, 0.7),),
        "windows": (("1h", HOUR),),
        "segments": ("region",),
    }
    return MonitorSpec(**(settings | changes))


def _common(events, arrivals):
    time = np.array([e.time for e in events], np.int64)
    return {
        "id": np.array([e.id for e in events], np.uint64) * np.uint64(0xD6E8FEB86659FD93),
        "time": time,
        "arrival": time if arrivals is None else np.broadcast_to(arrivals, time.shape).copy(),
        "weight": np.array([e.weight for e in events], np.float64),
    }


def as_predictions(events, fields, arrivals=None):
    values = tuple({e.segment: None for e in events})
    place = {value: code for code, value in enumerate(values)}
    segment = Segment(np.array([place[e.segment] for e in events], np.int32), values)
    score = np.array([e.score for e in events], np.float64).reshape(-1, 1)
    return Predictions(**_common(events, arrivals), score=score, segments=(segment,) * fields)


def as_labels(events, arrivals=None):
    value = np.array([RETRACTED if e.value is None else e.value for e in events], np.int16)
    source = np.array([e.source for e in events], np.uint8)
    return Labels(**_common(events, arrivals), value=value, source=source)


def predict(monitor, events, arrivals=None):
    monitor.apply(Batch([as_predictions(events, len(monitor.counts.spec.segments), arrivals)]))


def label(monitor, events, arrivals=None):
    monitor.apply(Batch(labels=[as_labels(events, arrivals)]))


def between(events, start_ms, end_ms):
    return events[
        bisect_left(events, start_ms, key=BY_TIME) : bisect_left(events, end_ms, key=BY_TIME)
    ]


def table(monitor, view, window="1h"):
    return next(t for t in monitor.snapshot().tables if (t.window, t.view) == (window, view))


def cells(confusion):
    return np.stack([confusion.tp, confusion.fp, confusion.fn, confusion.tn], axis=-1).tolist()


def outcomes(monitor, stream):
    events = monitor.counters().events
    return {outcome: n for (own, outcome, _), n in events.items() if own == stream and n}


def feed(monitor, predictions, labels, until_ms, step_ms):
    """Deliver events, sorted by time, as they happen, from the monitor's clock on."""
    while monitor.counts.watermark_ms < until_ms:
        now = min(monitor.counts.watermark_ms + step_ms, until_ms)
        for add, events in ((predict, predictions), (label, labels)):
            if due := between(events, monitor.counts.watermark_ms, now):
                add(monitor, due)
        monitor.apply(Batch(watermark_ms=now))


def traffic(seed, start_ms, end_ms, count, delay_ms, segments="abc", labelled=0.9):
    """Predictions and labels sorted by time, with some duplicates and corrections."""
    rng = random.Random(seed)
    predictions, labels = [], []
    for key in range(seed << 32, (seed << 32) + count):
        truth, time = rng.random() < 0.4, rng.randrange(start_ms, end_ms)
        score = round(rng.betavariate(4, 2) if truth else rng.betavariate(2, 4), 2)
        own = Prediction(key, time, score, rng.choice(segments))
        predictions += [own] * rng.choice([1] * 9 + [2])
        if rng.random() < labelled:
            for value in rng.choice([[truth]] * 8 + [[truth, truth], [not truth, truth]]):
                labels.append(Label(key, time + rng.randrange(delay_ms), int(value)))
    return sorted(predictions, key=BY_TIME), sorted(labels, key=BY_TIME)


def assert_counts(monitor, view, pairs, window="1h", assume=False):
    """The view equals the oracle's for these pairs, overall and by segment."""
    found = table(monitor, view, window)
    window_ms = dict(monitor.counts.spec.windows)[window]
    pairs = oracle.in_window(pairs, monitor.counts.end_ms(view), window_ms)
    assert cells(found.total) == [oracle.confusion(pairs, t, assume) for t in found.thresholds]
    by_value = defaultdict(list)
    for pair in pairs:
        by_value[pair[0].segment].append(pair)
    values, counts = found.segments["region"]
    assert set(values) >= set(by_value)
    for value, own in zip(values, cells(counts), strict=True):
        assert own == [oracle.confusion(by_value[value], t, assume) for t in found.thresholds]


def picture(monitor):
    """Everything that can be read from a monitor, in a form that compares."""

    def plain(counts):
        return np.broadcast_to(counts, (*counts.shape[:-1], 4)).tolist()

    tables = [
        (
            plain(t.total.cells),
            plain(t.curve.bins),
            t.curve.lowest.tolist(),
            {field: (values, plain(own.cells)) for field, (values, own) in t.segments.items()},
        )
        for t in monitor.snapshot().tables
    ]
    return monitor.counters(), tables


def page_of(first, lowest_bin, cells):
    amounts = cells.reshape(-1, cells.shape[-1])
    keys = np.flatnonzero(amounts[:, CASES] != 0)
    return Page(first, lowest_bin, cells.shape, keys, amounts[keys])
