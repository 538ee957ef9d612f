"""Driving a Monitor with the oracle's plain events."""

import numpy as np

from prmonitor.core.events import RETRACTED, Labels, Predictions, Segment
from prmonitor.core.spec import MonitorSpec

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


def predict(monitor, events, arrivals=None):
    values = tuple({e.segment: None for e in events})
    place = {value: code for code, value in enumerate(values)}
    segment = Segment(np.array([place[e.segment] for e in events], np.int32), values)
    score = np.array([e.score for e in events], np.float64).reshape(-1, 1)
    segments = (segment,) * len(monitor.spec.segments)
    monitor.add_predictions(
        Predictions(**_common(events, arrivals), score=score, segments=segments)
    )


def label(monitor, events, arrivals=None):
    value = np.array([RETRACTED if e.value is None else e.value for e in events], np.int16)
    source = np.array([e.source for e in events], np.uint8)
    monitor.add_labels(Labels(**_common(events, arrivals), value=value, source=source))


def table(monitor, view, window="1h"):
    return next(t for t in monitor.snapshot().tables if (t.window, t.view) == (window, view))


def cells(confusion):
    return np.stack([confusion.tp, confusion.fp, confusion.fn, confusion.tn], axis=-1).tolist()


def outcomes(monitor, stream):
    events = monitor.ledger().events
    return {outcome: n for (own, outcome, _), n in events.items() if own == stream and n}
