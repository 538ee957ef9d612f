"""What every peer is asked to do, and how it reports. Only the standard library is imported."""

import argparse
import json
import signal
import time
from collections.abc import Mapping

THRESHOLDS = [i / 10 for i in range(1, 10)]
TIMEOUT_S = 1200

Cell = tuple[int, str, int, int]
"""Minute of the prediction, country, number of thresholds at or below the score, label."""
Clocks = tuple[float, float]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in ("brokers", "predictions", "labels", "encoding"):
        parser.add_argument(name)
    parser.add_argument("pairs", type=int)
    signal.alarm(TIMEOUT_S)
    return parser.parse_args()


def clocks() -> Clocks:
    return time.process_time(), time.monotonic()


def peak_rss(pid: int | str = "self") -> int:
    """From /proc, because getrusage carries the parent's peak over into a child."""
    with open(f"/proc/{pid}/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def report(cells: Mapping[Cell, int], start: Clocks) -> None:
    """Print the counts, and their cost since `start`."""
    cpu_s, wall_s = (now - then for now, then in zip(clocks(), start, strict=True))
    cost = {"cpu_s": cpu_s, "wall_s": wall_s, "peak_rss": peak_rss()}
    print(json.dumps({"cells": list(cells.items()), "started": start[1], "cost": cost}), flush=True)
