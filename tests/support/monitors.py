"""Driving a Monitor with the oracle's plain events."""

import random
from bisect import bisect_left
from collections import defaultdict
from itertools import permutations, product
from operator import attrgetter

import numpy as np

from prmonitor.aggregate.confusion import CASES
from prmonitor.aggregate.histogram import Page
from prmonitor.aggregate.paired import paired
from prmonitor.model.batch import Batch
from prmonitor.model.events import (
    ASSUMED,
    MORE_TAGS,
    NEGATIVE,
    POSITIVE,
    RETRACTED,
    TAGS,
    Labels,
    Predictions,
    Segment,
)
from prmonitor.model.spec import HistogramSpec, MonitorSpec
from prmonitor.state.checkpoint import CheckpointedState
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


def _coded(names):
    place = {value: code for code, value in enumerate(dict.fromkeys(names))}
    return Segment(np.array([place[name] for name in names], np.int32), tuple(place))


def as_predictions(events, fields, arrivals=None):
    """A score is a number, or a tuple with one for each class."""
    score = np.array([e.score for e in events], np.float64)
    decisions = [(e.decision is not None, bool(e.decision)) for e in events]
    return Predictions(
        **_common(events, arrivals),
        score=score[:, None] if score.ndim == 1 else score,
        segments=(_coded([e.segment for e in events]),) * fields,
        variant=_coded([e.variant for e in events]) if events and events[0].variant else None,
        decision=np.array(decisions) if any(made for made, _ in decisions) else None,
    )


def as_labels(events, arrivals=None, classes=0):
    value = [RETRACTED if e.value is None else e.value for e in events]
    tags = np.zeros((len(events), -(-classes // 64)), np.uint64)
    for row, e in enumerate(events):
        if isinstance(e.value, frozenset):
            value[row] = MORE_TAGS if e.adds else TAGS
            for tag in e.value:
                tags[row, tag // 64] |= np.uint64(1 << tag % 64)
    source, has_tags = np.array([e.source for e in events], np.uint8), {TAGS, MORE_TAGS} & {*value}
    columns = {"value": np.array(value, np.int16), "tags": tags if has_tags else None}
    return Labels(**_common(events, arrivals), source=source, **columns)


def predict(monitor, events, arrivals=None):
    monitor.apply(Batch([as_predictions(events, len(monitor.counts.spec.segments), arrivals)]))


def label(monitor, events, arrivals=None):
    monitor.apply(Batch(labels=[as_labels(events, arrivals, len(monitor.counts.spec.classes))]))


def between(events, start_ms, end_ms):
    return events[
        bisect_left(events, start_ms, key=BY_TIME) : bisect_left(events, end_ms, key=BY_TIME)
    ]


def table(monitor, view, window="1h", variant="", target=""):
    wanted = window, view, variant, target
    return next(
        t for t in monitor.counts.tables() if (t.window, t.view, t.variant, t.target) == wanted
    )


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


def assert_counts(monitor, view, pairs, window="1h", assume=False, found=None):
    """The view equals the oracle's for these pairs, overall and by segment."""
    found = found or table(monitor, view, window)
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


def with_variants(seed, predictions):
    """v1 decides most cases and a canary the rest. A shadow scores half, a little later."""
    found = []
    for p in predictions:
        rng = random.Random(f"{seed} {p.id}")
        variant, decision = (
            rng.choice(["v1", "v1", "v1", "canary"]),
            rng.choice([True, False, None]),
        )
        found.append(p._replace(variant=variant, decision=decision))
        if rng.random() < 0.5:
            score = round(p.score + rng.gauss(0, 0.2), 2)
            found.append(
                p._replace(variant="shadow", score=score, time=p.time + rng.randrange(2, 2000))
            )
    return sorted(found, key=BY_TIME)


def assert_variants(monitor, view, variants, window="1h", assume=False):
    """As `assert_counts`, for the pairs of each variant, for its decisions, and for any two."""
    counts, window_ms = monitor.counts, dict(monitor.counts.spec.windows)[window]
    for name, pairs in variants.items():
        found = table(monitor, view, window, name)
        assert_counts(monitor, view, pairs, window, assume, found)
        if oracle.decided(pairs):
            assert_counts(
                monitor, view, oracle.decided(pairs), window, assume, found.beside["decisions"]
            )
    for first, second in permutations(variants, 2):
        shared = oracle.both_scored(variants[first], variants[second])
        shared = oracle.in_window(shared, counts.end_ms(view), window_ms)
        spec = HistogramSpec(view, window_ms, counts.spec.thresholds[0])
        if (found := paired(counts, first, second, spec)) is None:
            assert not shared
            continue
        for column, threshold in enumerate(spec.thresholds):
            for flags in product((0, 1), repeat=2):
                own = [c[:2] for c in shared if tuple(s >= threshold for s in c[2]) == flags]
                positives, negatives, *_ = oracle.confusion(own, -np.inf, assume)
                assert found.total().of(POSITIVE)[column, *flags] == positives
                assert found.total().of(NEGATIVE, ASSUMED)[column, *flags] == negatives


def picture(monitor):
    """Everything that can be read from a monitor, in a form that compares."""

    def plain(counts):
        return np.broadcast_to(counts, (*counts.shape[:-1], 4)).tolist()

    tables = [
        (
            t.variant,
            plain(t.total.cells),
            {
                kind: plain(own.total.cells)
                for kind, own in t.beside.items()
                if own.total.cells.any()
            },
            plain(t.curve.bins),
            t.curve.lowest.tolist(),
            {field: (values, plain(own.cells)) for field, (values, own) in t.segments.items()},
        )
        for t in monitor.snapshot().tables
    ]
    return monitor.counters(), tables


def save(checkpointer, items):
    """Return the bytes written."""
    written = 0
    for key, value in checkpointer.changes():
        if value is None:
            del items[key]
        else:
            items[key] = bytes(value)
            written += len(value)
    checkpointer.saved()
    return written


def restore(items):
    return CheckpointedState.restore(sorted(items.items()))


def page_of(first, lowest_bin, cells):
    amounts = cells.reshape(-1, cells.shape[-1])
    keys = np.flatnonzero(amounts[:, CASES] != 0)
    return Page(first, lowest_bin, cells.shape, keys, amounts[keys])
