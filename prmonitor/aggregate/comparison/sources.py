"""Where a comparison gets its counts: a window's histograms, or any period of the history."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from prmonitor.aggregate.comparison.entries import Binned, Entries, SideBySide
from prmonitor.aggregate.confusion import CASES, STATES
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.curve import fine_grid
from prmonitor.aggregate.history.buckets import Span, covering
from prmonitor.aggregate.history.cells import Cells
from prmonitor.aggregate.history.past import Past, SeriesCells, bins_among, parts_of
from prmonitor.model.events import Floats
from prmonitor.model.spec import PAIR_FIELD, PAIR_VALUES, HistogramSpec, Part, View


def of_windows(counts: Counts) -> dict[tuple[str, View, int], SideBySide]:
    """Copies, by window, view and class. Empty unless there are two variants to compare."""
    scored = {part.variant: own for part, own in counts.parts.items() if part.kind == "scores"}
    paired = {(p.variant, p.other): own for p, own in counts.parts.items() if p.kind == "pairs"}
    return {
        (name, spec.view, spec.target): SideBySide(
            counts.select(spec).starts_ms,
            {variant: _binned(own, spec, 1)[0] for variant, own in scored.items()},
            {
                names: _binned(own, replace(spec, segment=PAIR_FIELD), len(PAIR_VALUES))
                for names, own in paired.items()
            },
            {variant: own.ranges[spec.target].copy() for variant, own in scored.items()},
        )
        for name, spec in counts.spec.window_specs()
        if len(scored) > 1
    }


def _binned(counts: Counts, spec: HistogramSpec, values: int) -> tuple[Binned, ...]:
    found = []
    for own in (replace(spec, thresholds=None), spec):
        page = counts.histograms[own].page(slice(spec.buckets))
        bucket, value, score_bin, state = np.unravel_index(page.keys, np.maximum(page.shape[:4], 1))
        columns = bucket, score_bin + page.lowest_bin, state, page.amounts
        chosen = ((value == code) & (page.amounts[:, CASES] > 0) for code in range(values))
        found.append([Entries(*(column[rows] for column in columns)) for rows in chosen])
    return tuple(map(Binned, *found))


def of_period(past: Past, period: Span) -> list[SideBySide]:
    """For each class."""
    _, spans = covering(past.buckets, period)
    found: dict[tuple[int, str, str, str], list[tuple[int, SeriesCells]]] = defaultdict(list)
    for bucket, span in enumerate(spans):
        for part in parts_of(Cells.decode(past.buckets[span]), lambda own: own.kind == "curve"):
            if (own := part[0]).counted in ("scores", "pairs"):
                found[own.target, own.variant, own.other, own.value].append((bucket, part))

    def binned(target: int, variant: str, other: str = "", value: str = "") -> Binned:
        parts = found.get((target, variant, other, value), [])
        edges = fine_grid(), np.array(past.spec.thresholds[target])
        return Binned(*(Entries.joined([_entries(*p, own) for p in parts]) for own in edges))

    names = {(variant, other) for _, variant, other, _ in found}
    variants = [variant for variant, other in names if not other]
    return [
        SideBySide(
            np.array([span.start_ms for span in spans], np.int64),
            {variant: binned(target, variant) for variant in variants},
            {two: tuple(binned(target, *two, v) for v in PAIR_VALUES) for two in names if two[1]},
            {variant: past.ranges(Part(variant), target) for variant in variants},
        )
        for target in range(len(past.spec.thresholds))
    ]


def _entries(bucket: int, part: SeriesCells, edges: Floats) -> Entries:
    series, cells, amounts = part
    return Entries(
        np.full(len(cells), bucket), bins_among(edges, series, cells), cells % STATES, amounts
    )
