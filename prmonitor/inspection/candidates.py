"""Which fields could be a score or a label, going by their names and values."""

import re

import numpy as np

from prmonitor.config.values import DEFAULT_NEGATIVE, DEFAULT_POSITIVE, Path, spelling
from prmonitor.inspection.columns import MAX_LIST_ITEMS, Table
from prmonitor.inspection.guess_ids import ID_WORDS, Join
from prmonitor.model.events import Floats

SCORE_WORDS = (
    "score scores prob proba probas probs probability probabilities p confidence conf risk logit"
    " likelihood propensity pred prediction predictions output outputs ndarray yhat"
)
LABEL_WORDS = "label labels truth actual outcome target verdict class y"
INPUT_WORDS = "feature features input inputs instances before"
# In spelling's form. Anything like not_fraud is negative too.
_YES = {*map(spelling, DEFAULT_POSITIVE), "y", "pos", "positive", "fraud", "fraudulent", "spam"}
_NO = {*map(spelling, DEFAULT_NEGATIVE), "n", "neg", "negative", "legit", "legitimate", "ham", "ok"}
UNDECIDED = {"pending", "unknown", "unsure", "undecided", "unclear", "inconclusive", "skipped"}
SHORTLIST = 5

Candidates = list[tuple[Path, float]]


def score_fields(table: Table) -> Candidates:
    """With how much each looks like a score, best first."""
    found = []
    for column in table.glance.columns:
        if not column.is_numeric or column.is_time:
            continue
        numbers = column.numbers[np.isfinite(column.numbers)]
        is_whole = bool((numbers == numbers.round()).all())
        if is_whole and (len(column.counts) <= 2 or column.is_named(ID_WORDS)):
            continue
        is_share = numbers.min() >= 0 and numbers.max() <= 1
        prior = 0.3 * column.is_named(SCORE_WORDS) + 0.2 * is_share
        prior -= 0.3 * column.is_named(INPUT_WORDS) + (len(column.counts) == 1 < len(numbers))
        found.append((column.path, float(prior)))
    return sorted(found, key=lambda entry: -entry[1])


def label_fields(table: Table) -> Candidates:
    """With how much each looks like a label, best first."""
    found = []
    for column in table.glance.columns:
        values = set(column.counts) - UNDECIDED
        is_varied = len(column.counts) > max(2, column.counts.total() / 2)
        if 0 < len(values) <= MAX_LIST_ITEMS and not is_varied:
            is_known = all(leaning(value) for value in values)
            prior = 0.3 * column.is_named(LABEL_WORDS) + 0.2 * is_known
            found.append((column, prior - 0.3 * column.is_named(INPUT_WORDS + " " + SCORE_WORDS)))
    found.sort(key=lambda entry: -entry[1])
    return [(column.path, prior) for column, prior in found]


def leaning(text: str) -> int:
    return 1 if text in _YES else -(text in _NO or bool(re.match(r"no[tn]?[-_ ]", text)))


def shortlist(join: Join, scores: Candidates, labels: Candidates) -> tuple[Candidates, Candidates]:
    """Of each, the few that look the part and the few that go most with one of the others."""
    predictions, told = join.matched
    if not (scores and labels and join.pairs):
        return scores[:SHORTLIST], labels[:SHORTLIST]
    ranks = np.array([_centred_ranks(predictions[path].numbers) for path, _ in scores])
    strength = np.zeros((len(scores), len(labels)))
    for i, (path, _) in enumerate(labels):
        texts = np.array(told[path].texts, object)
        for text, count in told[path].counts.most_common(MAX_LIST_ITEMS):
            # In proportion to the z of a rank-sum test of this value against the rest.
            z = abs(ranks @ (texts == text)) / np.sqrt(count * (len(texts) - count) + 1)
            strength[:, i] = np.maximum(strength[:, i], z)

    def few(found: Candidates, best: Floats) -> Candidates:
        chosen = {*range(SHORTLIST), *np.argsort(-best)[:SHORTLIST].tolist()}
        return [entry for i, entry in enumerate(found) if i in chosen]

    return few(scores, strength.max(axis=1)), few(labels, strength.max(axis=0))


def _centred_ranks(numbers: Floats) -> Floats:
    ordered = np.sort(numbers)
    ranks = ordered.searchsorted(numbers, "left") + ordered.searchsorted(numbers, "right")
    return np.asarray(ranks - len(numbers), np.float64)
