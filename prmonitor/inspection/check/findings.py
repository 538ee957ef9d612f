"""What a dry run shows about one monitor. Findings are located within its settings."""

from collections import Counter

import numpy as np

from prmonitor.aggregate.withheld import EXPLANATIONS
from prmonitor.alerting.plan import monitor_spec
from prmonitor.config.footprint import size_text
from prmonitor.config.streams import LabelSource, StreamConfig
from prmonitor.inspection.check.bounds import bound_notes
from prmonitor.inspection.check.notes import Fact, Finding, Notes, finding
from prmonitor.inspection.dry_run import DecodedStream, DryRun
from prmonitor.inspection.summaries import duration_text, percent, some, value_counts
from prmonitor.join.buffer import INDEX_BYTES_PER_ROW
from prmonitor.join.rows import RowLayout
from prmonitor.model.batch import conflict_advice
from prmonitor.model.events import MISSING_SEGMENT

# Fewer events, or a shorter period, say little about the range of scores or the rate.
ENOUGH_EVENTS = 100
ENOUGH_MS = 60_000
TOLERATED_SHARE = 0.01
NEAR_ZERO = 0.05
# So many labels of one kind are no accident.
ONE_SIDED_LABELS = 30


def monitor_notes(run: DryRun) -> Notes:
    for decoded in run.streams:
        yield from _stream_notes(run, decoded)
    if not run.predictions:
        yield from _balance_notes(run)
        return
    yield from _age_notes(run)
    yield from _score_notes(run)
    yield from _conflict_notes(run)
    yield from _match_notes(run)
    yield from _delay_notes(run)
    yield from _balance_notes(run)
    yield from _warning_notes(run)
    yield from bound_notes(run)
    yield from _segment_notes(run)
    if rate := _per_second(run):
        size, wait = size_text(expected_bytes(run)), run.monitor.labels.wait.text
        flow = f"{rate:,.1f} predictions a second"
        flow = flow if rate >= 0.1 else f"{rate * 86_400:,.0f} predictions a day"
        yield Fact("memory", f"about {size}, to hold {flow} for {wait}")
    else:
        yield Fact("memory", f"{_bytes_each(run)} bytes for each prediction held")


def _stream_notes(run: DryRun, decoded: DecodedStream) -> Notes:
    config, sample, at, batch = decoded.config, decoded.sample, decoded.at, decoded.batch
    # Another label source may still give something to count.
    is_fatal = not any(own.batch.size for own in run.streams if own.stream == decoded.stream)
    if sample.problem:
        # The watermark waits for every topic.
        yield Finding("error", (*at, "topic"), sample.problem)
        return
    if not (messages := sample.messages):
        yield Fact(decoded.stream, f"topic {config.topic} is empty")
        yield finding(is_fatal, (*at, "topic"), f"{config.topic} has no messages")
        return
    read = f"{len(messages):,} of {sample.total:,}" if sample.since_ms else f"all {len(messages):,}"
    age = duration_text(max(run.now_ms - int(messages.timestamp.max()), 0))
    yield Fact(decoded.stream, f"topic {config.topic}: {read} messages, the latest {age} ago")
    if sample.damaged:
        text = f"{sample.damaged:,} records are in damaged batches"
        yield Finding("warning", (*at, "topic"), text)
    rejected = Counter({reason: n for (_, _, reason), n in batch.dropped.items() if reason})
    if not (wanted := batch.size + rejected.total()):
        key = next((key for key in ("where", "each") if getattr(config, key)), "ignore")
        yield finding(is_fatal, (*at, key), "this leaves no event of the sample")
        return
    filtered = batch.dropped[decoded.stream, "filtered", ""]
    more = f"; {filtered:,} more were filtered out" if filtered else ""
    yield Fact("", f"{percent(batch.size, wanted)} of {wanted:,} events decoded{more}")
    if decoded.values:
        yield Fact("", f"values: {value_counts(decoded.values)}")
    for reason, count in rejected.most_common():
        example = next(own for own in batch.rejections if own.reason == reason)
        text = f"{count:,} rejected as {reason}, such as {example.where}: {example.detail}"
        if count < TOLERATED_SHARE * wanted:
            yield Fact("", text)
        else:
            yield finding(is_fatal, (*at, _setting_behind(reason, config)), text)


def _setting_behind(reason: str, config: StreamConfig) -> str:
    if reason == "bad_label" and isinstance(config, LabelSource) and config.positive:
        return "positive"
    if reason == "several_rows":
        return "each"
    noun = reason.partition("_")[2]
    if noun in type(config).model_fields:
        return noun
    return "where" if noun == "segment" else "format"


def _age_notes(run: DryRun) -> Notes:
    monitor, predictions = run.monitor, run.predictions
    reach = monitor.labels.wait.ms + max(window.ms for window in monitor.windows)
    if (age := run.now_ms - predictions.time.max()) > reach:
        is_stale = run.now_ms - predictions.arrival.max() > reach
        yield Finding(
            "error",
            ("predictions", "topic" if is_stale else "time"),
            f"the latest prediction is dated {duration_text(age)} ago, and the longest window and"
            f" the wait reach back only {duration_text(reach)}",
        )


def _score_notes(run: DryRun) -> Notes:
    monitor, predictions = run.monitor, run.predictions
    for text in run.streams[0].batch.score_warnings:
        yield Finding("warning", ("predictions", "score"), text)
    for target, scores in enumerate(predictions.score.T):
        name = f"{monitor.classes[target]}: " if monitor.classes else ""
        low, median, high = np.quantile(scores, [0, 0.5, 1])
        if predictions.decision is not None:
            is_made, flags = predictions.decision[:, 0], predictions.decision[:, 1 + target]
            if is_made.any():
                yield Fact("decisions", f"{name}{percent(flags.sum(), is_made.sum())} say yes")
            elif not target:
                yield Finding("warning", ("predictions", "decision"), "no prediction has one")
        if not monitor.predictions.has_score:
            yield Fact("decisions", f"{name}{percent(scores.sum(), len(scores))} say yes")
            continue
        yield Fact("scores", f"{name}{low:.4g} to {high:.4g}, median {median:.4g}")
        thresholds = monitor.thresholds_of(target)
        edge = high if monitor.predictions.lower_is_positive else low  # It would flag them all.
        is_split = any(low <= t <= high and t != edge for t in thresholds)
        if len(scores) >= ENOUGH_EVENTS and not is_split:
            text = f"{name}none lies within the scores, which run from {low:.4g} to {high:.4g}"
            yield Finding("warning", ("thresholds",), text)


def _conflict_notes(run: DryRun) -> Notes:
    if variant := run.predictions.variant:
        sizes = Counter(variant.values[code] for code in variant.codes)
        yield Fact("variants", value_counts(sizes))
        if set(sizes) == {MISSING_SEGMENT}:
            yield Finding("warning", ("predictions", "variant"), "no prediction has this field")
    conflicts, count = run.matches.outcomes["conflict"], len(run.predictions)
    if conflicts >= TOLERATED_SHARE * count or any(
        w.misread == "conflicts" for w in run.report.windows()
    ):
        advice = conflict_advice(run.streams[0].batch.rejections, variant is not None)
        yield Finding(
            "warning",
            ("predictions", "id"),
            f"{percent(conflicts, count)} of predictions repeat an id with another score, and"
            f" only the earliest counts. {advice}",
        )


def _match_notes(run: DryRun) -> Notes:
    scored, *sources = run.streams
    if mismatch := run.mismatch():
        yield finding(mismatch.is_fatal, ("predictions", "id"), mismatch.text)
        if mismatch.is_fatal:
            return
    is_matched = np.isin(np.arange(len(run.labels)), run.matches.labels)
    since_ms = scored.sample.since_ms
    # Earlier labels may belong to predictions from before the sample.
    sure_ms = 0 if since_ms is None else since_ms + run.monitor.labels.wait.ms
    for i, decoded in enumerate(sources):
        if not (own := run.labels.source == i).any():
            continue
        is_sure = (sure := own & (run.labels.arrival >= sure_ms)).any()
        found = is_matched[sure if is_sure else own]
        text = f"{percent(found.sum(), len(found))} of {len(found):,} labels find their prediction"
        if not is_sure:
            reach = duration_text(run.now_ms - (since_ms or 0))
            text += f"; more may, since the sample has all predictions of only the last {reach}"
        yield Fact("matched", f"{decoded.config.topic}: {text}" if len(sources) > 1 else text)
        # When the sample is too short to tell the share, any match shows that the ids fit.
        if found.mean() < NEAR_ZERO and (is_sure or not found.any()):
            ids = f". Prediction ids: {some(scored.ids, 3)}. Label ids: {some(decoded.ids, 3)}"
            yield finding(bool(is_sure) and not is_matched.any(), (*decoded.at, "id"), text + ids)
        elif is_sure and found.mean() < 0.5:
            hint = ". If the others are for another model, leave them out with `where`"
            yield Finding("warning", (*decoded.at, "id"), f"only {text}{hint}")


def _delay_notes(run: DryRun) -> Notes:
    by_event, by_arrival, delays = run.delays_ms()
    if not len(delays):
        return
    for basis, own in (("event time", by_event), ("arrival", by_arrival)):
        median, high, most = map(duration_text, np.quantile(own, [0.5, 0.99, 1]))
        yield Fact("delay", f"by {basis}: median {median}, 99% within {high}, longest {most}")
    wait = run.monitor.labels.wait
    late = int(np.count_nonzero(delays > wait.ms))
    in_time = percent(len(delays) - late, len(delays))
    yield Fact("delay", f"{in_time} within the wait of {wait.text}")
    if late >= TOLERATED_SHARE * len(delays):
        yield finding(
            late == len(delays),
            ("labels", "wait"),
            f"{percent(late, len(delays))} of matched labels come too late to count; 99% come"
            f" within {duration_text(np.quantile(delays, 0.99))}",
        )


def _balance_notes(run: DryRun) -> Notes:
    monitor = run.monitor
    if not run.labels or monitor.classes:
        return
    values, sources = run.labels.value, monitor.labels.sources
    is_certain = len(values) >= ONE_SIDED_LABELS or all(s.value is not None for s in sources)
    if is_certain and values.all() and monitor.labels.missing == "unknown":
        yield Finding(
            "warning",
            ("labels", "missing"),
            f"all {len(values):,} labels are positive, so precision would always be 1. If no label"
            " within the wait means no, set this to negative",
        )
    elif is_certain and not values.any():
        text = f"none of {len(values):,} labels is positive, so recall would be undefined"
        yield Finding("warning", ("labels", "sources", 0, "positive"), text)


def _warning_notes(run: DryRun) -> Notes:
    """Those that the page and `replay` show."""
    of_scores = run.report.ranking_warnings
    for warning in run.report.warnings:
        at = ("predictions", "score") if warning in of_scores else ()
        if not warning.startswith(EXPLANATIONS["conflicts"]):
            yield Finding("warning", at, warning)


def _segment_notes(run: DryRun) -> Notes:
    monitor, predictions = run.monitor, run.predictions
    for i, (field, segment) in enumerate(zip(monitor.segments, predictions.segments, strict=True)):
        counts = np.bincount(segment.codes, minlength=len(segment.values)).tolist()
        sizes = +Counter(dict(zip(segment.values, counts, strict=True)))
        yield Fact("segments", f"{field.text}: {value_counts(sizes)}")
        if set(sizes) == {MISSING_SEGMENT}:
            yield Finding("warning", ("segments", i), f"no prediction has {field.text}")
        elif len(sizes) > monitor.max_segment_values:
            yield Finding(
                "warning",
                ("max_segment_values",),
                f"{field.text} has {len(sizes):,} values in the sample; all but the busiest"
                f" {monitor.max_segment_values:,} are counted together",
            )


def _per_second(run: DryRun) -> float:
    """The rate of predictions, or 0 if the sample does not tell."""
    predictions, sample = run.predictions, run.streams[0].sample
    covered_ms = run.now_ms - sample.complete_from_ms
    # A short sample that is the whole topic may be one burst. Cut short, it shows a busy topic.
    if covered_ms < (ENOUGH_MS if sample.since_ms is None else 1):
        return 0
    return 1000 * int(np.sum(predictions.arrival >= sample.complete_from_ms)) / covered_ms


def _bytes_each(run: DryRun) -> int:
    return 8 * RowLayout(monitor_spec(run.monitor).join).width + INDEX_BYTES_PER_ROW


def expected_bytes(run: DryRun) -> float:
    return _per_second(run) * run.monitor.labels.wait.ms / 1000 * _bytes_each(run)
