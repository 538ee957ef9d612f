"""What a sample shows about each feed on its own."""

from collections import Counter

import numpy as np

from prmonitor.alerting.plan import monitor_spec
from prmonitor.config.schema import LabelSource
from prmonitor.inspection.notes import Fact, Finding, Notes, finding
from prmonitor.inspection.survey import Feed, Survey
from prmonitor.inspection.words import percent, span, tally
from prmonitor.join.buffer import INDEX_BYTES_PER_ROW
from prmonitor.join.rows import RowLayout
from prmonitor.model.events import MISSING_SEGMENT

# Fewer events, or a shorter stretch, say little about the range of scores or the rate.
ENOUGH_EVENTS = 100
ENOUGH_MS = 60_000
TOLERATED_SHARE = 0.01


def feed_notes(survey: Survey, feed: Feed) -> Notes:
    sample, at = feed.sample, feed.at
    # Another label source may still give something to count.
    is_fatal = not any(f.accepted for f in survey.feeds if f.stream == feed.stream)
    if sample.problem:
        # The clock waits for every topic.
        yield Finding("error", (*at, "topic"), sample.problem)
        return
    if not sample.count:
        yield Fact(feed.stream, f"topic {feed.config.topic} is empty")
        yield finding(is_fatal, (*at, "topic"), f"{feed.config.topic} has no messages")
        return
    read = f"{sample.count:,} of {sample.total:,}" if sample.since_ms else f"all {sample.count:,}"
    age = span(max(survey.now_ms - sample.newest_ms, 0))
    yield Fact(feed.stream, f"topic {feed.config.topic}: {read} messages, the latest {age} ago")
    if sample.damaged:
        yield Finding(
            "warning", (*at, "topic"), f"{sample.damaged:,} records are in damaged batches"
        )
    wanted = feed.accepted + feed.rejected.total()
    if not wanted:
        key = "where" if feed.config.where else "each" if feed.config.each else "ignore"
        yield finding(is_fatal, (*at, key), "this leaves no event of the sample")
        return
    filtered = f"; {feed.filtered:,} more were filtered out" * bool(feed.filtered)
    yield Fact("", f"{percent(feed.accepted, wanted)} of {wanted:,} events decoded{filtered}")
    if feed.values:
        yield Fact("", f"values: {tally(feed.values)}")
    for reason, count in feed.rejected.most_common():
        example = feed.examples[reason]
        text = f"{count:,} rejected as {reason}, such as {example.where}: {example.detail}"
        if count < TOLERATED_SHARE * wanted:
            yield Fact("", text)
        else:
            yield finding(is_fatal, (*at, _setting_behind(reason, feed)), text)


def _setting_behind(reason: str, feed: Feed) -> str:
    if reason == "bad_label" and isinstance(feed.config, LabelSource) and feed.config.positive:
        return "positive"
    if reason == "several_rows":
        return "each"
    noun = reason.partition("_")[2]
    if noun in type(feed.config).model_fields:
        return noun
    return "where" if noun == "segment" else "format"


def score_notes(survey: Survey) -> Notes:
    if (predictions := survey.predictions) is None:
        return
    monitor = survey.monitor
    for target, scores in enumerate(predictions.score.T):
        name = f"{monitor.classes[target]}: " if monitor.classes else ""
        low, median, high = np.quantile(scores, [0, 0.5, 1])
        if monitor.predictions.decision:
            yield Fact("decisions", f"{name}{percent(scores.sum(), len(scores))} say yes")
            continue
        yield Fact("scores", f"{name}{low:.4g} to {high:.4g}, median {median:.4g}")
        thresholds = monitor.thresholds_of(target)
        if len(scores) >= ENOUGH_EVENTS and not any(low < t <= high for t in thresholds):
            text = f"{name}none lies within the scores, which run from {low:.4g} to {high:.4g}"
            yield Finding("warning", ("thresholds",), text)


def conflict_notes(survey: Survey) -> Notes:
    if (predictions := survey.predictions) is None:
        return
    order = predictions.id.argsort()
    ids, scores = predictions.id[order], predictions.score[order]
    conflicts = int(np.sum((ids[1:] == ids[:-1]) & (scores[1:] != scores[:-1]).any(axis=1)))
    if conflicts >= TOLERATED_SHARE * len(ids):
        yield Finding(
            "warning",
            ("predictions", "id"),
            f"{percent(conflicts, len(ids))} of predictions repeat an id with another score, and"
            " only the earliest counts. Add a field to the id, or keep one model with `where`",
        )


def age_notes(survey: Survey) -> Notes:
    if (predictions := survey.predictions) is None:
        return
    monitor = survey.monitor
    reach = monitor.labels.wait.ms + max(window.ms for window in monitor.windows)
    if (age := survey.now_ms - predictions.time.max()) > reach:
        is_stale = survey.now_ms - predictions.arrival.max() > reach
        yield Finding(
            "error",
            ("predictions", "topic" if is_stale else "time"),
            f"the latest prediction is dated {span(age)} ago, and the longest window and the wait"
            f" reach back only {span(reach)}",
        )


def segment_notes(survey: Survey) -> Notes:
    if (predictions := survey.predictions) is None:
        return
    monitor = survey.monitor
    for i, (field, segment) in enumerate(zip(monitor.segments, predictions.segments, strict=True)):
        counts = np.bincount(segment.codes, minlength=len(segment.values)).tolist()
        sizes = +Counter(dict(zip(segment.values, counts, strict=True)))
        yield Fact("segments", f"{field.text}: {tally(sizes)}")
        if set(sizes) == {MISSING_SEGMENT}:
            yield Finding("warning", ("segments", i), f"no prediction has {field.text}")
        elif len(sizes) > monitor.max_segment_values:
            yield Finding(
                "warning",
                ("max_segment_values",),
                f"{field.text} has {len(sizes):,} values in the sample; those after the first"
                f" {monitor.max_segment_values:,} are counted together",
            )


def per_second(survey: Survey) -> float:
    """The rate of predictions, or 0 if the sample does not tell."""
    if (predictions := survey.predictions) is None:
        return 0
    sample = survey.feeds[0].sample
    covered_ms = survey.now_ms - sample.complete_from_ms
    # A short sample that is the whole topic may be one burst. Cut short, it shows a busy topic.
    if covered_ms < (ENOUGH_MS if sample.since_ms is None else 1):
        return 0
    return 1000 * int(np.sum(predictions.arrival >= sample.complete_from_ms)) / covered_ms


def bytes_each(survey: Survey) -> int:
    return 8 * RowLayout(monitor_spec(survey.monitor).join).width + INDEX_BYTES_PER_ROW


def expected_bytes(survey: Survey) -> float:
    return per_second(survey) * survey.monitor.labels.wait.ms / 1000 * bytes_each(survey)
