"""What a sample shows about predictions and labels together."""

import numpy as np

from prmonitor.inspection.notes import Fact, Finding, Notes, finding
from prmonitor.inspection.ranking import separation
from prmonitor.inspection.survey import Survey
from prmonitor.inspection.words import percent, some, span
from prmonitor.model.events import Ints

NEAR_ZERO = 0.05
TOLERATED_LATE = 0.01
# So many labels of one kind are no accident.
ONE_SIDED_LABELS = 30
INVERTED_AUC, INVERTED_Z = 0.45, -2


def match_notes(survey: Survey) -> Notes:
    if survey.pairs is None or survey.labels is None:
        return
    scored, *sources = survey.feeds
    since_ms = scored.sample.since_ms
    # Earlier labels may belong to predictions from before the sample.
    sure_ms = 0 if since_ms is None else since_ms + survey.monitor.labels.wait.ms
    for i, feed in enumerate(sources):
        if not (own := survey.labels.source == i).any():
            continue
        is_sure = (sure := own & (survey.labels.arrival >= sure_ms)).any()
        found = survey.pairs.found[sure if is_sure else own]
        text = f"{percent(found.sum(), len(found))} of {len(found):,} labels find their prediction"
        if not is_sure:
            reach = span(survey.now_ms - (since_ms or 0))
            text += f"; more may, since the sample has all predictions of only the last {reach}"
        yield Fact("matched", f"{feed.config.topic}: " * (len(sources) > 1) + text)
        # When the sample is too short to tell the share, any match shows that the ids fit.
        if found.mean() < NEAR_ZERO and (is_sure or not found.any()):
            ids = f". Prediction ids: {some(scored.ids, 3)}. Label ids: {some(feed.ids, 3)}"
            yield finding(
                bool(is_sure) and not survey.pairs.found.any(), (*feed.at, "id"), text + ids
            )
        elif is_sure and found.mean() < 0.5:
            hint = ". If the others are for another model, leave them out with `where`"
            yield Finding("warning", (*feed.at, "id"), f"only {text}{hint}")


def delay_notes(survey: Survey) -> Notes:
    if (pairs := survey.pairs) is None or not len(pairs.rows):
        return
    wait = survey.monitor.labels.wait
    yield Fact("delay", f"by event time: {_spread(pairs.by_event_ms)}")
    yield Fact("delay", f"by arrival: {_spread(pairs.by_arrival_ms)}")
    # A label that comes first is held for the wait too.
    delays = np.maximum(pairs.by_event_ms, abs(pairs.by_arrival_ms))
    late = int(np.count_nonzero(delays > wait.ms))
    yield Fact(
        "delay", f"{percent(len(delays) - late, len(delays))} within the wait of {wait.text}"
    )
    if late >= TOLERATED_LATE * len(delays):
        yield finding(
            late == len(delays),
            ("labels", "wait"),
            f"{percent(late, len(delays))} of matched labels come too late to count; 99% come"
            f" within {span(np.quantile(delays, 0.99))}",
        )


def _spread(delays: Ints) -> str:
    median, high, longest = map(span, np.quantile(delays, [0.5, 0.99, 1]))
    return f"median {median}, 99% within {high}, longest {longest}"


def balance_notes(survey: Survey) -> Notes:
    monitor = survey.monitor
    if survey.labels is None or monitor.classes:
        return
    values, sources = survey.labels.value, monitor.labels.sources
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


def direction_notes(survey: Survey) -> Notes:
    if survey.pairs is None or survey.predictions is None:
        return
    monitor, pairs, scores = survey.monitor, survey.pairs, survey.predictions.score
    unlabelled = np.full(len(scores), monitor.labels.missing == "negative" and not monitor.classes)
    unlabelled[pairs.rows] = False
    for target, column in enumerate(scores.T):
        is_positive = pairs.labels.value == (target if monitor.classes else 1)
        labelled = column[pairs.rows]
        found = separation(labelled[is_positive], np.r_[labelled[~is_positive], column[unlabelled]])
        if found.auc < INVERTED_AUC and found.z < INVERTED_Z:
            evidence = f"lower than the rest (ROC AUC {found.auc:.2f})"
            if monitor.classes:
                text = f"cases of {monitor.classes[target]} score {evidence}; check the order"
                yield Finding("warning", ("classes",), text)
            else:
                yield Finding(
                    "warning",
                    ("predictions", "decision" if monitor.predictions.decision else "score"),
                    f"looks inverted: positives score {evidence}. Use the other class's score, or"
                    " swap the labels' positive and negative",
                )
