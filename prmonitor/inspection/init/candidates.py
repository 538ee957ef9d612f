"""Which fields could be a score, a label, a condition, a time or a segment."""

import re
from collections.abc import Collection

import numpy as np

from prmonitor.config.values import DEFAULT_NEGATIVE, DEFAULT_POSITIVE, Path, spelling
from prmonitor.ingest.decode.vocabulary import NULLS
from prmonitor.inspection.init.events import EventSet, FieldProfile, Where
from prmonitor.inspection.init.ids import ID_WORDS
from prmonitor.inspection.init.paths import MAX_LIST_ITEMS
from prmonitor.inspection.summaries import separation
from prmonitor.model.events import MAX_AHEAD_MS

SCORE_WORDS = (
    "score scores prob proba probas probs probability probabilities p confidence conf risk logit"
    " likelihood propensity pred prediction predictions output outputs ndarray yhat certainty"
)
LABEL_WORDS = "label labels truth actual outcome target verdict class y"
INPUT_WORDS = "feature features input inputs instances before"
# In spelling's form. Anything like not_fraud is negative too.
_YES = {*map(spelling, DEFAULT_POSITIVE), "y", "pos", "positive", "fraud", "fraudulent", "spam"}
_NO = {*map(spelling, DEFAULT_NEGATIVE), "n", "neg", "negative", "legit", "legitimate", "ham", "ok"}
_YES |= {"anomaly", "anomalous", "outlier", "toxic", "malicious"}
_NO |= {"normal", "inlier", "benign"}
_UNDECIDED = {"pending", "unknown", "unsure", "undecided", "unclear", "inconclusive", "skipped"}
DAY_MS = 86_400_000
MAX_KINDS = 20
MAX_SEGMENTS = 3

Candidates = list[tuple[Path, float]]


def score_fields(events: EventSet) -> Candidates:
    """With how much each looks like a score, best first."""
    found = []
    for field in events.fields:
        if not field.is_numeric or field.is_time or field.id_type != "text":
            continue
        numbers = field.numbers[np.isfinite(field.numbers)]
        is_whole = bool((numbers == numbers.round()).all())
        if is_whole and (len(field.counts) <= 2 or field.is_named(ID_WORDS)):
            continue
        is_share = numbers.min() >= 0 and numbers.max() <= 1
        prior = 0.3 * field.is_named(SCORE_WORDS) + 0.2 * is_share
        prior -= 0.3 * field.is_named(INPUT_WORDS) + (len(field.counts) == 1 < len(numbers))
        found.append((field.path, float(prior)))
    return sorted(found, key=lambda entry: -entry[1])


def label_fields(events: EventSet) -> Candidates:
    """With how much each looks like a label, best first."""
    found = []
    for field in events.fields:
        values = set(field.counts) - undecided(field)
        is_varied = len(field.counts) > max(2, field.counts.total() / 2)
        if 0 < len(values) <= MAX_LIST_ITEMS and not is_varied and field.id_type == "text":
            is_known = all(polarity(value) for value in values)
            prior = 0.3 * field.is_named(LABEL_WORDS) + 0.2 * is_known
            prior -= 0.3 * field.is_named(f"{INPUT_WORDS} {SCORE_WORDS}")
            found.append((field.path, prior))
    return sorted(found, key=lambda entry: -entry[1])


def undecided(field: FieldProfile) -> set[str]:
    """Those of its values that are no verdict. Listed as negative, a null would count as one."""
    alike = field.counts.keys() & map(spelling, NULLS)
    return field.counts.keys() & _UNDECIDED | {text for text in alike if field.raw(text) in NULLS}


def polarity(text: str) -> int:
    """1 for a word that means yes, -1 for one that means no, and 0 for any other."""
    if text in _YES:
        return 1
    return -1 if text in _NO or re.match(r"no[tn]?[-_ ]", text) else 0


def _kinds(events: EventSet) -> list[FieldProfile]:
    """Fields with few values, which could say what kind of event a row is."""
    fields = (field for field in events.fields if field.id_type == "text")
    return [field for field in fields if 0 < len(field.counts) <= MAX_KINDS]


def kind_that_has(events: EventSet, path: Path) -> Where | None:
    """What sets the events that have the field apart from others on the topic."""
    has = events.preview[path].has_value
    if has.all() or not has.any():
        return None
    for field in _kinds(events):
        if field.path == path:
            continue
        for text in field.counts:
            is_kind = field.texts == text
            if min(has[is_kind].mean(), is_kind[has].mean(), (~is_kind[~has]).mean()) > 0.95:
                return field.path, field.written(text)
    return None


def one_model(events: EventSet, id_: Path, score: Path) -> Where | None:
    """Where several models score each id: the commonest value of the field that names them."""
    ids = events[id_]
    if (repeats := ids.counts.total() - len(ids.counts)) < max(0.01 * len(events), 4):
        return None
    for field in _kinds(events):
        both = set(zip(ids.texts, events[field.path].texts, strict=True))
        if field.path != score and len(both) - len(ids.counts) > 0.8 * repeats:
            return field.path, field.written(field.counts.most_common(1)[0][0])
    return None


def time_field(events: EventSet) -> Path | None:
    """The date that lies closest before the record's own time."""
    arrivals = events.topic.messages.timestamp[events.preview.message_rows]
    lags = {}
    for field in events.fields:
        if field.has_value.mean() < 0.9 or not field.is_time:
            continue
        lag = float(np.nanmedian(arrivals - field.times))
        # History that was sent later is far behind, but unlike a birthday it is in order.
        times = field.times[np.isfinite(field.times)]
        first, second = np.array_split(times, 2)
        # Ids of 13 or 16 digits may be in order too.
        is_history = separation(second, first).auc > 0.8 and not field.is_named(ID_WORDS)
        if lag > -MAX_AHEAD_MS and (lag < DAY_MS or is_history) and not _is_local(field, lag):
            lags[field.path] = abs(lag) + 1000 * (field.path.text != "timestamp")
    return min(lags, key=lambda path: lags[path], default=None)


def _is_local(field: FieldProfile, lag_ms: float) -> bool:
    """Text that is behind by whole hours, or half ones, is the local time of another zone."""
    is_text = not field.is_numeric
    return is_text and 1_700_000 < lag_ms < DAY_MS and (lag_ms + 60_000) % 1_800_000 < 120_000


def segment_fields(events: EventSet, score: Path, taken: Collection[Path]) -> list[FieldProfile]:
    scores = events.preview[score].numbers

    def is_segment(field: FieldProfile) -> bool:
        if field.path in taken or field.is_named(f"{INPUT_WORDS} {LABEL_WORDS}"):
            return False
        if field.has_value.mean() < 0.9 or not 2 <= len(field.counts) <= len(scores) / 5:
            return False
        if field.is_numeric or field.is_time:
            return False
        # A decision made from the score would only split the cases by their score again.
        texts = field.texts
        aucs = (separation(scores[texts == v], scores[texts != v]).auc for v in field.counts)
        return all(abs(auc - 0.5) < 0.49 for auc in aucs)

    return list(filter(is_segment, _kinds(events)))[:MAX_SEGMENTS]
