"""Counting the changes of a join into the parts of a monitor that they belong to."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.aggregator import Aggregator
from prmonitor.aggregate.carry_over import rewound
from prmonitor.aggregate.counts import Counts
from prmonitor.join.changes import Changes
from prmonitor.join.rows import CONFLICTED, LABEL, RELABELLED, TIME, RowLayout
from prmonitor.model.events import OTHER_SEGMENT, Ints
from prmonitor.model.spec import PAIR_FIELD, PAIR_VALUES, WHOLE, Kind, Part


class PartsAggregator:
    """A part's counts begin with its first prediction, and end with its variant."""

    def __init__(self, counts: Counts, layout: RowLayout) -> None:
        self.use(counts, layout)

    def use(self, counts: Counts, layout: RowLayout) -> None:
        self.counts, self._layout = counts, layout
        self._aggregators = {WHOLE: Aggregator(counts, layout)}

    def __call__(self, changes: Changes) -> None:
        if changes.watermark_ms > self.counts.watermark_ms:
            self.counts.slide(changes.watermark_ms)
            self._drop_unused(changes.variants)
        elif changes.watermark_ms < self.counts.watermark_ms:
            self.use(rewound(self.counts, changes.watermark_ms), self._layout)
        if changes.vacated:
            self.counts.vacate(*changes.vacated)
        if not len(changes.rows):
            return
        if changes.partners is not None:
            self._count_pairs(changes, changes.partners)
        elif self.counts.spec.max_variants:
            for code, own in _by_key(changes, self._layout.variants(changes.rows)):
                self._count(changes.variants[code], own)
        else:
            self._count("", changes)

    def _aggregator(self, part: Part) -> Aggregator:
        if part not in self._aggregators:
            self._aggregators[part] = Aggregator(self.counts.open(part), self._layout)
        return self._aggregators[part]

    def _drop_unused(self, variants: Sequence[str]) -> None:
        for part, counts in list(self.counts.parts.items()):
            is_gone = not {part.variant, part.other} <= {"", *variants}
            is_lasting = part.kind in ("scores", "decisions") and part.variant != OTHER_SEGMENT
            if is_gone or (not is_lasting and counts.is_untouched):
                self.counts.close(part)
                self._aggregators.pop(part, None)

    def _count(self, variant: str, changes: Changes) -> None:
        layout, rows = self._layout, changes.rows
        self._aggregator(Part(variant)).count(changes)
        if layout.spec.decisions:
            decisions = layout.decisions(rows)
            if len(known := np.flatnonzero(decisions[:, 0])):
                own = _picked(changes, known)
                layout.scores(own.rows)[:] = decisions[known, 1:]
                self._aggregator(Part(variant, "decisions")).count(own)
        if changes.has_doubts:
            doubts: dict[Kind, Ints] = {
                "conflicts": np.flatnonzero(rows[:, TIME] & CONFLICTED),
                "relabelled": np.flatnonzero(rows[:, LABEL] & RELABELLED),
            }
            for kind, doubted in doubts.items():
                if len(doubted):
                    self._aggregator(Part(variant, kind)).count(_picked(changes, doubted))

    def _count_pairs(self, changes: Changes, partners: Ints) -> None:
        layout, names = self._layout, changes.variants
        first, second = (layout.variants(own).astype(np.int64) for own in (changes.rows, partners))
        keys = first * len(names) + second
        for key in np.unique(keys).tolist():
            chosen, owners = np.flatnonzero(keys == key), divmod(key, len(names))
            scores = {
                names[code]: layout.scores(rows)[chosen]
                for code, rows in zip(owners, (changes.rows, partners), strict=True)
            }
            variant, other = sorted(scores)
            own = _picked(changes, np.tile(chosen, len(PAIR_VALUES)))
            least = np.maximum if self.counts.spec.lower_is_positive else np.minimum
            sides = scores[variant], scores[other], least(scores[variant], scores[other])
            layout.scores(own.rows)[:] = np.concatenate(sides)
            groups = np.arange(len(PAIR_VALUES), dtype=np.uint16).repeat(len(chosen))
            self._aggregator(Part(variant, "pairs", other)).count(own, {PAIR_FIELD: groups})


def _picked(changes: Changes, indexes: Ints) -> Changes:
    """With copies of these rows."""
    fates = None if changes.fates is None else changes.fates[indexes]
    return changes._replace(rows=changes.rows.take(indexes, axis=0), fates=fates)


def _by_key(changes: Changes, keys: NDArray[np.uint16]) -> Iterator[tuple[int, Changes]]:
    present = np.flatnonzero(np.bincount(keys)).tolist()
    for key in present:
        yield key, _picked(changes, np.flatnonzero(keys == key)) if present[1:] else changes
