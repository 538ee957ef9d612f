"""Where a multi-class model keeps the score of each class."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prmonitor.config.values import Path, spelling


def class_scores(
    paths: Sequence[Path], values: Sequence[Any], fit: Callable[[Path, str], float]
) -> Iterator[tuple[Path | None, dict[Any, Path]]]:
    """The list or map that holds them, if one does, and the path for each class in its order.

    `fit` says how well a score picks out a label value, given by its spelling.
    """
    by_text = {spelling(value) or "": value for value in values}
    groups: defaultdict[Path, dict[str | int, Path]] = defaultdict(dict)
    for path in paths:
        if len(path.steps) > 1:
            groups[Path.of(path.root, path.steps[:-1])][path.steps[-1]] = path
    for parent, members in groups.items():
        if set(members) == set(range(len(values))):
            ordered = [members[i] for i in range(len(values))]
            best = {max(by_text, key=lambda text: fit(path, text)): path for path in ordered}
            if len(best) == len(values):
                yield parent, {by_text[text]: path for text, path in best.items()}
        elif all(isinstance(name, str) for name in members) and set(by_text) <= {
            *map(spelling, members)
        }:
            yield parent, {name: members[name] for name in sorted(members)}
    # Fields such as p_cat, p_dog and p_fox: one stem, and each ends in a label value.
    stems: defaultdict[str, dict[Any, Path]] = defaultdict(dict)
    for path in paths:
        for text, value in by_text.items():
            if found := re.fullmatch(rf"(.*[_-]){re.escape(text)}", path.text.casefold()):
                stems[found[1]][value] = path
    yield from ((None, found) for found in stems.values() if len(found) == len(values))
