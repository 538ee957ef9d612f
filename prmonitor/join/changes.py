"""What a join tells those who count its predictions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prmonitor.join.rows import LABEL, removals
from prmonitor.model.events import Ints
from prmonitor.model.spec import View

Vacated = tuple[str, Sequence[int]]
"""A segment field, and codes whose counts belong to its overflow from now on."""


class Changes(NamedTuple):
    """Valid until the next ones are asked for."""

    watermark_ms: int
    view: View
    rows: Ints
    """Predictions that enter the view, or with the flag REMOVED, leave it."""
    is_sampled: bool
    fates: NDArray[np.int8] | None = None
    """For rows that have settled: the state that each has if it has no label."""
    orphans: NDArray[np.uint64] | None = None
    """The ids of labels that have found no prediction, and never will."""
    variants: Sequence[str] = ()
    """The name of each code that `RowLayout.variants` gives."""
    partners: Ints | None = None
    """If set, the rows stand for pairs, and these are the other variant's. See `pairs.py`."""
    has_doubts: bool = False
    """Some rows may be CONFLICTED or RELABELLED."""
    vacated: Vacated | None = None
    is_news: bool = False
    """They come of events, and not of settling or recounting. `news.happened_ms` says when."""


def settled(live: Changes, fates: NDArray[np.int8] | None) -> Iterator[Changes]:
    """These enter the settled view, and those without a label meet their fates in the live one."""
    yield live._replace(view="settled", fates=fates)
    if fates is not None:
        bare = live.rows[:, LABEL] == 0
        partners = None if live.partners is None else live.partners[bare]
        live = live._replace(rows=live.rows.compress(bare, axis=0), partners=partners, orphans=None)
        yield live._replace(fates=fates[bare])
        yield live._replace(rows=removals(live.rows))
