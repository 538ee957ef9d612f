"""The chance that a prediction is positive, given its score and perhaps a segment value."""

from dataclasses import dataclass

import numpy as np

from prmonitor.aggregate.confusion import CASES, ratio
from prmonitor.aggregate.counts import Counts
from prmonitor.aggregate.query import CountRange
from prmonitor.kernels.jit import kernel
from prmonitor.model.events import ASSUMED, NEGATIVE, POSITIVE, UNLABELLED, Floats, Ints
from prmonitor.model.spec import HistogramSpec

HALF_LIFE_WINDOWS = 2
HALF_LIFE_POSITIVES = 2000
"""Old labels fade more slowly where they are too few to do without."""
EQUAL_WEIGHT_POSITIVES = 1000
"""With this many settled, they count as much as the reference; with more, it fades."""
FEWEST_CASES = 50
"""Of each kind."""
CHANCE_Z = 2
"""A segment value that departs from the whole by less is not corrected."""

_POSITIVES, _LABELLED, _CASES = range(3)
LabelSums = dict[str, Floats]
"""By segment value, for each score bin: positive weight, labelled weight and labelled cases."""


@dataclass(frozen=True)
class Calibration:
    chance: Floats
    """For each bin of the fine grid."""
    known: slice
    """The bins from the lowest to the highest that has labels."""
    corrections: dict[str, dict[str, Floats]]
    """By segment field and value, what to add in each bin of the field's ladder."""
    best_field: str | None
    """The one that tells most about labels beyond the score, if any does."""


def calibrate(
    counts: Counts,
    histograms: list[HistogramSpec],
    reference: Counts | None,
    fixed: list[HistogramSpec],
) -> Calibration | None:
    """`histograms` are the settled fine grid and the ladders; `fixed` are the reference's."""
    fading = _fading(counts, histograms[0])
    samples = [_sample(counts.select(histogram), fading) for histogram in histograms]
    if reference is not None:
        whole = np.ones(fixed[0].buckets)
        priors = [_sample(reference.select(histogram), whole) for histogram in fixed]
        settled, prior = (max(_positive_cases(s[0][""]), 1) for s in (samples, priors))
        weight = min(1, EQUAL_WEIGHT_POSITIVES**2 / settled / prior)
        for sample, extra in zip(samples, priors, strict=True):
            for value, sums in extra.items():
                sample[value] = sample.get(value, 0) + weight * sums
    overall = samples[0][""]
    positives = _positive_cases(overall)
    if min(positives, overall[_CASES].sum() - positives) < FEWEST_CASES:
        return None
    labelled = np.flatnonzero(overall[_LABELLED])
    fitted = np.empty(len(labelled))
    ends = np.empty(len(labelled), np.int64)
    rising = slice(None, None, -1 if counts.spec.lower_is_positive else 1)
    bins = labelled[rising]
    _fit_rising(overall[_POSITIVES, bins], overall[_LABELLED, bins], ends, fitted)
    fields = {
        histogram.segment or "": _corrections(sample)
        for histogram, sample in zip(histograms[1:], samples[1:], strict=True)
    }
    helpful = {name: gain for name, (gain, _) in fields.items() if gain > 0}
    return Calibration(
        chance=np.interp(np.arange(overall.shape[1]), labelled, fitted[rising]),
        known=slice(int(labelled[0]), int(labelled[-1]) + 1),
        corrections={name: corrections for name, (_, corrections) in fields.items()},
        best_field=max(helpful, key=helpful.__getitem__, default=None),
    )


def _positive_cases(sums: Floats) -> float:
    return float(np.nansum(ratio(sums[_POSITIVES], sums[_LABELLED]) * sums[_CASES]))


def _fading(counts: Counts, histogram: HistogramSpec) -> Floats:
    """The weight of each bucket."""
    by_state = counts.select(histogram).cases().sum(axis=2)
    positives = by_state[POSITIVE]
    per_window = positives.sum() / max(np.count_nonzero(positives), 1)
    half_life = max(HALF_LIFE_WINDOWS, HALF_LIFE_POSITIVES / max(per_window, 1))
    # Age is counted in buckets with labels, so that a pause forgets nothing.
    weights: Floats = 0.5 ** (np.cumsum(positives[::-1] > 0)[::-1].clip(1) / half_life)
    weights /= 0.5 ** (1 / half_life)
    if counts.spec.missing_is_negative:
        # Where labels may have been lost, the positives that did arrive stand without negatives.
        weights[by_state[UNLABELLED] > 0.01 * by_state.sum(axis=0)] = 0
    return weights


def _sample(counts: CountRange, weights: Floats) -> LabelSums:
    bins = counts.by_score(weights[:, None].repeat(len(counts.values), axis=1))
    labelled = POSITIVE, NEGATIVE, ASSUMED
    columns = [bins.of(POSITIVE), bins.of(*labelled), bins.of(*labelled, moment=CASES)]
    return dict(zip(counts.values, np.stack(columns, axis=1), strict=True))


@kernel
def _fit_rising(positives: Floats, totals: Floats, ends: Ints, fitted: Floats) -> None:
    """Isotonic regression, by pooling adjacent violators. Overwrites its inputs."""
    pools = 0
    for i in range(len(totals)):
        positive, total = positives[i], totals[i]
        while pools and positives[pools - 1] * total >= positive * totals[pools - 1]:
            pools -= 1
            positive += positives[pools]
            total += totals[pools]
        positives[pools], totals[pools], ends[pools] = positive, total, i + 1
        pools += 1
    start = 0
    for pool in range(pools):
        for i in range(start, ends[pool]):
            fitted[i] = positives[pool] / totals[pool]
        start = ends[pool]


def _corrections(sample: LabelSums) -> tuple[float, dict[str, Floats]]:
    """The field's worth, and how far each value's chances lie from those of the whole.

    A value has one shift in log odds for each half of the ladder, shrunk by as much as chance
    explains. A figure for every bin would be mostly noise.
    """
    positives, labelled, cases = np.stack(list(sample.values()), axis=1)
    whole = np.nan_to_num(ratio(positives.sum(axis=0), labelled.sum(axis=0)))
    surplus = cases * np.nan_to_num(ratio(positives, labelled) - whole)
    variance = whole * (1 - whole)
    corrections, worth = np.zeros_like(cases), 0.0
    for half in np.array_split(np.arange(len(whole)), 2):
        gap, spread = surplus[:, half].sum(axis=1), cases[:, half] @ variance[half]
        excess = np.maximum(np.nan_to_num(ratio(gap**2, spread)) - CHANCE_Z**2, 0)
        shift = np.nan_to_num(ratio(gap, spread)) * excess / (excess + 1)
        corrections[:, half] = np.outer(shift, variance[half])
        worth += float(excess.sum())
    return worth, dict(zip(sample, corrections, strict=True))
