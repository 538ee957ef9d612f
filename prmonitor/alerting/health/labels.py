"""The alerts about labels that are missing, and their text."""

from collections import defaultdict
from collections.abc import Sequence

from prmonitor.config.monitor import MonitorConfig
from prmonitor.labels.shortfall import BOTH_SIDES
from prmonitor.model.counters import Counters, LabelFault, Suspicion
from prmonitor.model.text import duration, iso

STOPPED, UNMATCHED, MISSING = NAMES = "LabelsStopped", "LabelsUnmatched", "LabelsMissing"
WAITED_WITHOUT_LABEL = {"unknown": 100, "negative": 1000}
"""So many predictions must have waited before the lack of any label is more than chance."""
_FEWEST_LABELS = 20
_WEEK_MS, _LONG_WEEKEND_MS = 7 * 86_400_000, 4 * 86_400_000
_INSTEAD = {
    "silent": "Kafka is reachable and has been read to its end, so look at the producer.",
    "unmatched": "Labels arrive, but find no prediction in time. Check that both sides use the "
    "same id, and that labels come within {wait}.",
    "repeated": "What arrives instead repeats labels that are known, so look at the producer.",
    "rejected": "What arrives instead is rejected. The log gives the topic, offset and cause.",
    "fewer": "They are missing on both sides of the threshold, and the scores are as before. "
    "Either the feed is losing or delaying them, or positives have become rarer.",
}

Text = tuple[str, str]
"""Summary and description."""


def label_alerts(
    config: MonitorConfig, counters: Counters, first_ms: int | None, were_missing: bool
) -> dict[str, Text]:
    """Those that fire. `first_ms` is when the first prediction came."""
    feed = counters.feeds["labels"]
    if not counters.matched_labels and _many_have_waited(config, counters, first_ms):
        return _never_matched(config, counters)
    if not (faults := [*feed.faults] or _pooled(feed.suspicions, were_missing)):
        return {}
    # A source's shortfall may say what came instead, or be only the echo of a silent partition.
    faults.sort(key=lambda f: (not f.is_total, f.cause == "fewer", f.cause == "silent"))
    fault = faults[0]
    instead = _INSTEAD[fault.cause].format(wait=config.labels.wait.text)
    where, since = _where(config, faults), iso(fault.since_ms, "seconds")
    if not fault.is_total:
        summary = (
            f"No labels{where}"
            if fault.cause == "silent"
            else f"{_about(fault)} of labels{where} are missing"
        )
        effect = "Predictions whose labels may be among them are not taken for negatives."
        return {MISSING: (f"{summary} since {since}", f"{instead} {effect}")}
    text = f"{instead} Model alerts stand still until they return."
    if fault.cause == "unmatched":
        return {UNMATCHED: (f"{_about(fault)} of labels{where} find no prediction", text)}
    if fault.cause != "silent":
        return {STOPPED: (f"No usable labels{where} since {since}", text)}
    limit = config.labels.sources[fault.source].max_silence
    usual = f"The longest usual gap is {duration(feed.usual_gap_ms)}."
    usual = f"Its max_silence is {limit.text}." if limit else usual
    return {STOPPED: (f"No labels{where} since {since}", f"{usual} {text}")}


def weekend_ends_ms(config: MonitorConfig, counters: Counters, first_ms: int | None) -> int | None:
    """Until when the faults may be no more than the first weekend of labels that can wait."""
    faults, now_ms = counters.feeds["labels"].faults, counters.watermark_ms
    if not faults or first_ms is None or config.labels.wait.ms < _WEEK_MS:
        return None
    for fault in faults:
        is_lull = fault.cause in ("silent", "fewer") and fault.partition is None
        is_new = fault.since_ms < first_ms + _WEEK_MS
        if not (is_lull and is_new) or config.labels.sources[fault.source].max_silence:
            return None
    end_ms = min(fault.since_ms for fault in faults) + _LONG_WEEKEND_MS
    return end_ms if now_ms < end_ms else None


def _pooled(suspicions: Sequence[Suspicion], were_missing: bool) -> list[LabelFault]:
    """What the shards are sure of together. It stays while the evidence leans that way at all."""
    evidence: dict[int, float] = defaultdict(float)
    for own in suspicions:
        evidence[own.fault.source] += own.evidence
    needed = 0 if were_missing else BOTH_SIDES
    return [own.fault for own in suspicions if evidence[own.fault.source] > needed]


def _about(fault: LabelFault) -> str:
    """Round enough that the text seldom changes."""
    return f"{round(20 * fault.share) / 20:.0%}"


def _where(config: MonitorConfig, faults: Sequence[LabelFault]) -> str:
    fault, sources = faults[0], config.labels.sources
    name = sources[fault.source].topic or f"source {fault.source + 1}"
    if fault.partition is None:
        return f" from {name}" * (len(sources) > 1)
    numbers = sorted(
        f.partition for f in faults if f.source == fault.source and f.partition is not None
    )
    return f" from {name} partition {', '.join(map(str, numbers))}"


def _many_have_waited(config: MonitorConfig, counters: Counters, first_ms: int | None) -> bool:
    """Those that are held in case the feed has yet to begin are taken to have come evenly."""
    labels, fates = config.labels, counters.fates
    waited = float(fates["assumed_negative"] + fates["unlabelled"])
    if (
        labels.missing == "negative"
        and first_ms is not None
        and counters.feeds["labels"].blind_spots
    ):
        waited += fates["pending"] * max(
            1 - labels.wait.ms / max(counters.watermark_ms - first_ms, 1), 0
        )
    return waited >= WAITED_WITHOUT_LABEL[labels.missing]


def _never_matched(config: MonitorConfig, counters: Counters) -> dict[str, Text]:
    events, wait = counters.events, config.labels.wait.text
    if not counters.feeds["labels"].last_ms:
        text = (
            f"Predictions have waited the full {wait}. Check the label topic, and whether its "
            "events are being rejected or filtered."
        )
        return {STOPPED: ("Predictions arrive, but no label ever has", text)}
    # Labels for the predictions that `where` leaves out are expected to find nothing.
    own, filtered = (events["predictions", kind, ""] for kind in ("accepted", "filtered"))
    # While predictions are held for a feed that may yet begin, no label becomes an orphan.
    is_held = config.labels.missing == "negative" and counters.fates["pending"]
    failed = events["labels", "accepted", ""] if is_held else counters.orphan_labels
    failed += events["labels", "late", ""]
    if failed * own < _FEWEST_LABELS * max(own + filtered, 1):
        return {}
    return {
        UNMATCHED: ("100% of labels find no prediction", _INSTEAD["unmatched"].format(wait=wait))
    }
