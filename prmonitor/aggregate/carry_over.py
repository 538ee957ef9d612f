"""Settled counts under another spec, or at an earlier time. No held prediction may be in them."""

from collections.abc import Mapping
from dataclasses import replace

from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.histogram import Histogram
from prmonitor.join.dictionary import Dictionary
from prmonitor.model.events import MAX_TIME_MS
from prmonitor.model.spec import HistogramSpec, MonitorSpec


def reconfigured(
    old: Counts, spec: MonitorSpec, dictionaries: Mapping[str, Dictionary], settled_ms: int
) -> Counts:
    """A new histogram starts with the counts of the old one that can give it the most.

    A threshold that no old one had gets no history. Predictions have settled up to `settled_ms`.
    """
    new = Counts(spec, old.watermark_ms, dictionaries)
    new.ranges = old.ranges
    _hand_down_past(old, new, MAX_TIME_MS)
    # With variants the whole counts nothing, and cannot be divided among them.
    for own in new.histograms if bool(spec.max_variants) == bool(old.spec.max_variants) else ():
        if own.ages_ms and _changes_a_wait(old.spec, spec):
            continue  # Past cohorts got labels that would now be late, or the reverse.
        if own in old.histograms and (own.view == "settled" or spec.ahead_ms == old.spec.ahead_ms):
            new.histograms[own] = old.histograms[own]
            new.inherited[own] = old.inherited.get(own, [])
            continue
        # Under a longer wait, what has already settled lies past the settled view's end.
        new.histograms[own].slide(settled_ms)
        for part in old.family(donor) if (donor := _best_donor(own, old)) else ():
            _hand_down(part, own, new)
    for key, counts in old.parts.items():
        if spec.has_part(key):
            new.adopt(key, reconfigured(counts, spec.of(key.kind), dictionaries, settled_ms))
    new.slide(new.watermark_ms)
    return new


def rewound(old: Counts, to_ms: int) -> Counts:
    """With the buckets that had ended by then."""
    new = Counts(old.spec, to_ms, old.dictionaries)
    new.ranges = old.ranges
    _hand_down_past(old, new, to_ms)
    for key, counts in old.parts.items():
        new.adopt(key, rewound(counts, to_ms))
    new.inherited = {
        own: [new.new_histogram(h.spec) for h in older] for own, older in old.inherited.items()
    }
    for own in new.histograms:
        for heir, part in zip(new.family(own), old.family(own), strict=True):
            heir.inherit(part, before_ms=to_ms)
    return new


def _changes_a_wait(old: MonitorSpec, new: MonitorSpec) -> bool:
    sources = zip(old.sources, new.sources, strict=False)
    return any((a.wait_ms or old.wait_ms) != (b.wait_ms or new.wait_ms) for a, b in sources)


def _hand_down_past(old: Counts, new: Counts, before_ms: int) -> None:
    old.history.flush()
    if new.spec.history:
        new.history.buckets.values = old.history.buckets.before(before_ms)
    old.examples.flush()
    if new.spec.examples:
        new.examples.buckets.values = old.examples.buckets.before(before_ms)
        new.examples.ids = old.examples.ids


def _shared(a: HistogramSpec, b: HistogramSpec) -> tuple[float, ...]:
    return tuple(sorted(set(a.thresholds or ()) & set(b.thresholds or ())))


def _best_donor(spec: HistogramSpec, old: Counts) -> HistogramSpec | None:
    def fits(donor: HistogramSpec) -> bool:
        alike = replace(donor, window_ms=spec.window_ms, buckets=spec.buckets)
        same_kind = alike == spec or (
            replace(alike, thresholds=spec.thresholds) == spec and bool(_shared(spec, donor))
        )
        return same_kind and spec.window_ms % donor.window_ms == 0

    def worth(donor: HistogramSpec) -> tuple[bool, int, int]:
        return donor == spec, len(_shared(spec, donor)), donor.window_ms * donor.buckets

    return max(filter(fits, old.histograms), key=worth, default=None)


def _hand_down(part: Histogram, spec: HistogramSpec, counts: Counts) -> None:
    shared = _shared(spec, part.spec)
    if shared == (spec.thresholds or ()):
        counts.histograms[spec].inherit(part)
    elif shared and part.cases().any():
        heir = counts.new_histogram(replace(spec, thresholds=shared))
        heir.first = counts.histograms[spec].first
        heir.inherit(part)
        counts.inherited.setdefault(spec, []).append(heir)
