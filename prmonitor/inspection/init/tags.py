"""Cases that have several classes at once: in a list of labels, or in one label event each."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from prmonitor.config.values import Path, spelling
from prmonitor.inspection.init.candidates import label_fields, score_fields
from prmonitor.inspection.init.ids import JoinKey
from prmonitor.inspection.init.task import SHORTLIST, Task, agreement, class_scores
from prmonitor.model.events import Floats

_MERIT = 2.0
"""More than that of one class for each case, which the first item of each list would pass for."""
_SEVERAL_SHARE = 0.05
"""Of the cases. Fewer with several label events are corrections."""
_SUM_TOLERANCE = 0.05

Tags = list[set[str]]
"""For each matched pair, as the events spell them."""


def tag_tasks(key: JoinKey) -> Iterator[Task]:
    if not key.pairs:
        return
    for field in key.labels.fields:
        if field.path.root == "value" and field.path.steps[1:][-1:] == (0,):
            path = Path.of("value", field.path.steps[:-1])
            tags = key.matched[1].items_in(path)
            # A list that always has one item is only a wrapper.
            if any(len(own) != 1 for own in tags):
                yield from _tasks(key, path, tags, may_be_corrections=False)
    for path, _ in label_fields(key.labels)[:SHORTLIST]:
        tags = _by_case(key, path)
        if np.mean([len(own) > 1 for own in tags]) > _SEVERAL_SHARE:
            yield from _tasks(key, path, tags, may_be_corrections=True)


def _by_case(key: JoinKey, path: Path) -> Tags:
    scored, labelled = key.matched
    field, cases = labelled[path], defaultdict[int, set[str]](set)
    spellings = {text: field.raw(text) for text in field.counts}
    for row, text in zip(scored.rows.tolist(), field.texts, strict=True):
        cases[row] |= {spellings[text]} if text else set()
    return [cases[row] for row in scored.rows.tolist()]


def _tasks(key: JoinKey, label: Path, tags: Tags, *, may_be_corrections: bool) -> Iterator[Task]:
    values = {spelling(value): value for value in sorted(set().union(*tags))}
    if len(values) < 2:
        return
    spelled = [{*map(spelling, own)} for own in tags]
    paths = [path for path, _ in score_fields(key.predictions)]

    def scores(path: Path) -> Floats:
        return np.nan_to_num(key.matched[0][path].numbers)

    def fit(path: Path, text: str) -> float:
        has = np.array([text in own for own in spelled])
        return agreement(scores(path)[has], scores(path)[~has])

    for score, by_class in class_scores(paths, [*values.values()], fit):
        # Scores that add up to 1 are for classes that exclude each other.
        excess = abs(np.sum([scores(path) for path in by_class.values()], axis=0) - 1)
        if may_be_corrections and np.median(excess) < _SUM_TOLERANCE:
            continue
        texts = {spelling(name) or "": path for name, path in by_class.items()}
        fits = [fit(path, text) for text, path in texts.items() if text in values]
        yield Task(
            _MERIT + float(np.mean(fits)),
            score or paths[0],
            label,
            classes=tuple(by_class),
            class_scores=() if score else tuple(by_class.values()),
            is_multilabel=True,
        )
