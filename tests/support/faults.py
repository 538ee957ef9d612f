"""Label feeds that fail for nine minutes, at 20 predictions a second."""

from dataclasses import replace

import numpy as np

from tests.support.feeds import MINUTE, SECOND, Cases, Run
from tests.support.scenes import make_config

BOX = {"precision": {"min": 0.8}, "recall": {"min": 0.7}, "severity": "critical"}
FAULT, MENDED, END = 12 * MINUTE, 21 * MINUTE, 29 * MINUTE


def traffic(seed=0):
    return Cases.draw(END, 20 * END // SECOND, seed)


def start(cases, *labels, wait="20s", missing="negative", bound=BOX, **options):
    config = make_config(bound, wait=wait, missing=missing, windows=["10m", "11m"])
    return Run(config, cases.predictions(), *labels, step_ms=10 * SECOND, **options)


def faulty(cases, fault, missing="negative", **options):
    """From FAULT until MENDED."""
    time = cases.time + cases.rng.integers(3 * SECOND, size=len(cases.id))
    sent, partition = cases.truth | (missing == "unknown"), cases.id % np.uint64(12)
    during = (time >= FAULT) & (time < MENDED)
    third = during & (partition < 4)
    labels = cases.labels(time, sent, partition=partition)
    if fault == "ids":
        labels = replace(labels, id=labels.id + during[sent].astype(np.uint64))
    elif fault == "repeat":
        first = np.flatnonzero(during[sent])[0]
        copies = labels[np.where(during[sent], first, np.arange(len(labels)))]
        labels = replace(copies, arrival=labels.arrival)
    elif fault in ("partitions", "one of twelve"):
        silent = third if fault == "partitions" else during & (partition == 0)
        labels = labels[~silent[sent]]
    elif fault in ("rejected", "vanished"):
        lost = during & cases.some(1 / 3)
        labels = labels[~lost[sent]]
        options["rejected_ms"] = time[lost & sent] if fault == "rejected" else ()
    elif fault in ("late", "after settling"):
        delay_ms = (during & cases.some(1 / 3))[sent] * (MINUTE if fault == "late" else 6 * MINUTE)
        labels = replace(labels, time=labels.time + delay_ms, arrival=labels.arrival + delay_ms)
    return start(cases, labels, missing=missing, **options)
