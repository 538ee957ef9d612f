"""The counting rules in plain Python, sharing no code with the product."""

from collections import defaultdict
from typing import NamedTuple


class Prediction(NamedTuple):
    id: object
    time: int
    score: float
    segment: str = "a"
    weight: float = 1.0


class Label(NamedTuple):
    id: object
    time: int
    value: int | None
    """None retracts."""
    source: int = 0
    weight: float = 1.0


def standing(predictions, labels, wait_ms):
    """Each id's prediction and its label or None. Labels are given in the order of reading."""
    first = {}
    for p in predictions:
        if p.id not in first or (p.time, -p.score) < (first[p.id].time, -first[p.id].score):
            first[p.id] = p
    latest = defaultdict(dict)
    for label in labels:
        if label.id in first and label.time <= first[label.id].time + wait_ms:
            by_source = latest[label.id]
            if label.source not in by_source or label.time >= by_source[label.source].time:
                by_source[label.source] = label
    pairs = []
    for p in first.values():
        said = [label for _, label in sorted(latest[p.id].items()) if label.value is not None]
        pairs.append((p, said[0] if said else None))
    return pairs


def in_window(pairs, end_ms, window_ms):
    last = end_ms * 60 // window_ms
    return [(p, label) for p, label in pairs if last - 60 <= p.time * 60 // window_ms <= last]


def confusion(pairs, threshold, missing_is_negative=False):
    """[tp, fp, fn, tn]"""
    cells = [0, 0, 0, 0]
    for p, label in pairs:
        if label is not None or missing_is_negative:
            positive = label is not None and label.value == 1
            weight = p.weight * (label.weight if label else 1)
            cells[2 * (p.score < threshold) + (not positive)] += weight
    return cells
