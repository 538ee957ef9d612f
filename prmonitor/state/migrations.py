"""Records of released formats as today's. The next checkpoint then replaces what was stored.

Rows, pages and the header have not changed. `tests/state/formats` has a fixture of each format.
"""

import hashlib
import json
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from prmonitor.errors import Failure
from prmonitor.labels import expectation
from prmonitor.labels.arrivals import PREDICTED
from prmonitor.labels.expectation import ARRIVED, COLUMNS, DUE, PACE, SECONDS
from prmonitor.labels.shortfall import LONG_AGO_MS
from prmonitor.labels.silence import MISSED_LABELS, missed
from prmonitor.model.events import Floats
from prmonitor.model.spec import HistogramSpec, MonitorSpec
from prmonitor.state.records import FORMAT_VERSION, MONITOR, MonitorRecord, histogram_key

_OUTCOMES_1 = "accepted duplicate conflict correction late too_old filtered sampled_out"


def read_monitor_record(value: bytes) -> MonitorRecord:
    record = json.loads(value)
    if (version := record.get("format", 1)) > FORMAT_VERSION:
        raise Failure(f"The state has format {version}, written by a newer prmonitor. Upgrade.")
    return MONITOR.validate_python(_from_1(record) if version == 1 else record)


def upgrade_shuffle_head(head: dict[str, Any]) -> dict[str, Any]:
    """Of a record in a cluster's shuffle. In format 1, each had a kind."""
    match head:
        case {"kind": "common", "field": name, "values": values}:
            return {"common_values": {name: values}}
        case {"kind": "refused", "counts": counts}:
            return {"dropped": counts}
        case {"kind": "losses", "losses": losses}:
            names = "stream", "start_ms", "end_ms", "unread"
            return {"losses": [dict(zip(names, loss, strict=True)) for loss in losses]}
        case {"kind": "news", "news": dict(news)}:
            # No group of today's replicas has caught up in one of its generations.
            return news | {"sender": {"sources": news["lanes"]}, "watermark_ms": news["clock_ms"]}
    return head


def upgrade_outages(old: dict[str, Any]) -> dict[str, Any]:
    """As a `Settlement`. Format 1 did not follow matches, so a source with labels has begun."""
    predictions, names = old["predictions"], ("start_s", "end_s", "hole_s")
    new: dict[str, list[Any]] = {"sources": [], "expectations": [], "shortfalls": []}
    upcoming = [[PREDICTED, *row] for row in predictions["upcoming"]]
    for index, own in enumerate(old["sources"]):
        feed = own["feed"]
        upcoming += [[2 * index + 1, *row] for row in feed["upcoming"]]
        before = _totals(predictions, feed, feed["last_s"], own["answered"])
        now = _totals(predictions, feed, predictions["last_s"], predictions["events"])
        gaps = [dict(zip(names, gap, strict=True)) for gap in own["gaps"]]
        is_missed = missed(before, now, feed["events"]) > MISSED_LABELS
        since = {"missed_since_s": feed["last_s"] * is_missed}
        new["sources"].append(own | since | {"gaps": gaps, "before": before})
        new["expectations"].append({"now": now})
        new["shortfalls"].append({"first_answered_ms": LONG_AGO_MS if feed["events"] else None})
    return old | new | {"upcoming": [number for row in upcoming for number in row]}


def _totals(predictions: dict[str, Any], feed: dict[str, Any], second: int, count: int) -> Floats:
    """Format 1 expected labels at once."""
    totals, age_s = np.zeros(COLUMNS), predictions["last_s"] - predictions["first_s"] + 1
    totals[[SECONDS, DUE, expectation.PREDICTED, ARRIVED]] = second, count, count, feed["events"]
    totals[PACE] = predictions["events"] / age_s
    return totals


def _from_1(old: dict[str, Any]) -> dict[str, Any]:
    spec, totals = TypeAdapter(MonitorSpec).validate_python(old["spec"]), old["totals"]
    events = {tuple(key): count for key, count in old["refused"]}
    for stream, counts in old["outcomes"].items():
        for outcome, count in zip(_OUTCOMES_1.split(), counts, strict=True):
            events[stream, outcome, ""] = events.get((stream, outcome, ""), 0) + count
    fates = dict(zip(("pending", "labelled"), old["labelled"], strict=True))
    fates |= {fate: totals[fate] for fate in ("assumed_negative", "unlabelled", "shed")}
    join = totals | {
        "watermark_ms": old["clock_ms"],
        "events": [[*key, count] for key, count in events.items()],
        "fates": fates,
        "delay_counts": old["delays"][:-1],
        "delay_sum_ms": old["delays"][-1],
        "dictionaries": old["places"],
        "settlement": upgrade_outages(old["outages"]),
        "sampling": old["sampling"],
    }
    histograms = {
        histogram_key(own): [
            {"key": f"{_key_1(own)}.{generation}", "first": first, "thresholds": thresholds}
            for generation, (first, thresholds) in enumerate(stored)
        ]
        for own in spec.histograms()
        if (stored := old["tallies"].get(f"{_key_1(own)}.0"))
    }
    return old | {"join": join, "histograms": histograms}


def _key_1(h: HistogramSpec) -> str:
    fields = h.view, h.window_ms, h.thresholds, h.buckets, h.target, h.top, h.segment
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:16]
