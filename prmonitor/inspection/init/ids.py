"""Which fields join two topics: those whose values overlap."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse, product

import numpy as np

from prmonitor.config.values import Path
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.fields import unusable_ids
from prmonitor.ingest.decode.values.ids import ROUNDED, composite_hashes, id_texts, lower_case
from prmonitor.inspection.dry_run import Matches, bare_events, match
from prmonitor.inspection.init.events import EventSet, FieldProfile
from prmonitor.kernels.hashing import Hashes
from prmonitor.model.events import Ints

ID_WORDS = "id uuid guid key ref reference requestid txn"
MAX_ID_FIELDS = 8
MAX_CANDIDATES = 6
# An id tells nearly all predictions apart; redelivery repeats a few.
UNIQUE = 0.9
MAX_PAIRS = 3000
_MOST_LABELS_FOR_AN_ID = 40


@dataclass(frozen=True, eq=False)
class JoinKey:
    predictions: EventSet
    labels: EventSet
    prediction_id: tuple[Path, ...]
    label_id: tuple[Path, ...]
    ignore_case: bool = False

    @cached_property
    def matches(self) -> Matches:
        scored, scored_ids = _ids(self.predictions, self.prediction_id, self.ignore_case)
        labelled, labelled_ids = _ids(self.labels, self.label_id, self.ignore_case)
        found = match(bare_events(scored_ids)[0], bare_events(labelled_ids)[1])
        return replace(found, predictions=scored[found.predictions], labels=labelled[found.labels])

    @property
    def pairs(self) -> int:
        return len(self.matches.labels)

    @cached_property
    def matched(self) -> tuple[EventSet, EventSet]:
        """Predictions and labels, row for row. Without any pairs there are none."""
        scored, labelled = self.matches.predictions[-MAX_PAIRS:], self.matches.labels[-MAX_PAIRS:]
        return self.predictions.take(scored), self.labels.take(labelled)

    @cached_property
    def unmatched(self) -> EventSet:
        rows = np.setdiff1d(np.arange(len(self.predictions)), self.matches.predictions)
        return self.predictions.take(rows).preview

    @property
    def uniqueness(self) -> float:
        return self.matches.outcomes["accepted"] / max(len(self.predictions), 1)

    @cached_property
    def merit(self) -> float:
        """About the number of predictions that get a label, less for what is no likely id."""
        likeness = _likeness(self.predictions.preview[self.prediction_id[0]])
        likeness *= _likeness(self.labels.preview[self.label_id[0]])
        # Enough fields tell any cases apart, so one that does it alone is more likely meant.
        # But an item of a list usually needs its message's id beside its own.
        parts = 1 if self.predictions.each else len(self.prediction_id)
        return len(np.unique(self.matches.predictions)) * self.uniqueness * likeness / parts


def _ids(events: EventSet, paths: tuple[Path, ...], ignore_case: bool) -> tuple[Ints, Hashes]:
    """The rows that have a usable id, and those ids."""
    parts = [id_texts(events[path].column) for path in paths]
    parts = [*map(lower_case, parts)] if ignore_case else parts
    rows = np.flatnonzero(~np.any([unusable_ids(part) for part in parts], axis=0))
    return rows, composite_hashes(parts)[rows]


def rounded_id(events: EventSet) -> FieldProfile | None:
    """A field that is named like an id, and has mostly lost digits to a float."""
    named = (field for field in events.fields if field.is_named(ID_WORDS))
    return next((f for f in named if np.mean(id_texts(f.column).kind == ROUNDED) > 0.5), None)


def _likeness(field: FieldProfile) -> float:
    if field.is_named(ID_WORDS):
        # A field is safer than the key that repeats it: it is also there in files.
        return 1.0 if field.path.root == "value" else 0.9
    is_fraction = (field.numbers[field.column.kind == kinds.NUMBER] % 1 > 0).any()
    return 0.05 if is_fraction or field.is_time else 0.8


def _id_like(messages: EventSet) -> list[tuple[EventSet, FieldProfile]]:
    """From the messages and from the items of their lists."""
    found, lists = [], list(messages.unnested())
    # The same field of every item would crowd out the rest, so the first item stands for all.
    inside = [own.each.steps for own in lists if own.each]

    def is_in_later_item(field: FieldProfile) -> bool:
        steps = field.path.steps
        return any(type(s) is int and s > 0 and steps[:i] in inside for i, s in enumerate(steps))

    for events in (messages, *lists):
        fields = list(filterfalse(is_in_later_item, events.fields))
        fields.sort(key=lambda field: -len(field.counts) * _likeness(field))
        found += [(events, field) for field in fields[:MAX_ID_FIELDS]]
    return found


def join_keys(
    predictions: EventSet, labels: EventSet, like: JoinKey | None = None
) -> list[JoinKey]:
    """The likeliest ways to join, best first. With `like`, those that keep its predictions' id."""
    scored = (
        [(predictions, predictions.preview[like.prediction_id[0]])]
        if like
        else _id_like(predictions)
    )
    labelled = _id_like(labels)
    exact, caseless = (_keys(scored, labelled, ignore_case) for ignore_case in (False, True))
    # Ids that differ only in case are told apart, unless that costs matches.
    is_better = caseless and caseless[0].merit > 1.01 * exact[0].merit
    keys = caseless if is_better or (like and like.ignore_case) else exact
    return [key for key in keys if like is None or key.prediction_id == like.prediction_id]


def _keys(
    scored: list[tuple[EventSet, FieldProfile]],
    labelled: list[tuple[EventSet, FieldProfile]],
    ignore_case: bool,
) -> list[JoinKey]:
    """With no overlap at all, names decide."""
    sides = (
        [(own, f, set(_ids(own, (f.path,), ignore_case)[1].tolist())) for own, f in side]
        for side in (scored, labelled)
    )
    found: list[tuple[float, JoinKey]] = []
    for (left, p, ids), (right, q, others) in product(*sides):
        # Labels of 0 and 1 would all match a counter.
        if len(others) * _MOST_LABELS_FOR_AN_ID < len(right) and not q.is_named(ID_WORDS):
            continue
        same_name = p.path.steps[-1:] == q.path.steps[-1:]
        evidence = len(ids & others) + 0.01 * (1 + same_name)
        promise = evidence * _likeness(p) * _likeness(q) * len(ids) / len(left)
        found.append((promise, JoinKey(left, right, (p.path,), (q.path,), ignore_case)))
    found.sort(key=lambda entry: -entry[0])
    best = sorted((_completed(key) for _, key in found[:MAX_CANDIDATES]), key=lambda k: -k.merit)
    return [key for key in best if key.merit >= 0.3 * best[0].merit]


def _completed(key: JoinKey) -> JoinKey:
    """Add a second field to an id that several predictions share, such as a slot."""
    if key.uniqueness >= UNIQUE or not key.pairs:
        return key
    longer = (
        replace(key, prediction_id=(*key.prediction_id, p), label_id=(*key.label_id, q))
        for p, q in _alike(key)
    )
    fitting = (k for k in longer if k.uniqueness >= UNIQUE and k.pairs >= UNIQUE * key.pairs)
    return next(fitting, key)


def _alike(key: JoinKey) -> list[tuple[Path, Path]]:
    """Pairs of fields where the labels' values also occur among the predictions."""
    shared: Counter[tuple[Path, Path]] = Counter()
    for left in (field for field in key.predictions.fields if _likeness(field) > 0.5):
        for right in key.labels.fields:
            if len(common := left.counts.keys() & right.counts.keys()) > 1:
                same_name = left.path.steps[-1:] == right.path.steps[-1:]
                shared[left.path, right.path] = same_name + (len(common) == len(right.counts))
    fresh = [pair for pair, _ in shared.most_common() if pair[0] not in key.prediction_id]
    return fresh[:MAX_CANDIDATES]
