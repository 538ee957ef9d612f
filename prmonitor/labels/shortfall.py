"""Gaps in the labels of one source that find their prediction, while its feed seems alive.

A cumulative sum (CUSUM) finds where matched labels fall short of those expected. It is the feed's
fault if wasted labels make up the difference, or if both sides of the threshold lose alike while
the scores stay as they were. A model moves labels between the sides, or loses those of one.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from prmonitor.kernels.jit import kernel
from prmonitor.labels.delays import StoredFloats
from prmonitor.labels.expectation import (
    ARRIVED,
    DUE,
    HIGH_DUE,
    LOW_DUE,
    LOW_MATCHED,
    OWN,
    PACE,
    PREDICTED,
    REJECTED,
    REPEATED,
    SECONDS,
    Expectation,
    busy_s,
    matched,
    own_due,
)
from prmonitor.labels.gaps import HICCUP_S, Debt, Gap, GapLog, least_loss_s
from prmonitor.labels.rhythm import (
    DAY_S,
    SLOW_GAP_S,
    Lulls,
    allowance_s,
    doubt_after_s,
    stop_after_s,
)
from prmonitor.model.counters import ALL, LabelFault, Missing, Suspicion
from prmonitor.model.events import MAX_TIME_MS, Floats
from prmonitor.model.spec import SourceSpec

_RECENT, _LONG, _EPISODE, _WORST, _MARKS = range(5)
"""Rows of the state: the sums of two baselines, the open episode, and its part up to the peak."""
_START, _PEAK_AT, _PEAK, _REVIEW, _ARRIVED_AT, _SILENCE, _EVIDENCE = range(7)
"""The marks. _SILENCE is the longest time in the episode in which nothing at all arrived."""
_SIDES_DUE, _SIDES_MATCHED = slice(LOW_DUE, HIGH_DUE + 1), slice(LOW_MATCHED, REPEATED)

LONG_AGO_MS = 1
"""The first answer of a source that had begun before its matches were followed."""
_FALL = 2 / 3
"""The CUSUM is tuned to this ratio, and so follows any shortfall above 18%."""
_BASELINE_LABELS, _RECENT_S, _LONG_S = 2000, 300, 7 * DAY_S
_FEWEST_LABELS = 50
_LEAST_REACH_S, _DELAYS_SEEN = 900, 300
"""After so many labels, under 1% are to be expected later than all of them."""
_NOTABLE, _RECOVERED = 5.0, 10.0
"""In the CUSUM's nats."""
SUSPECT, CERTAIN, BOTH_SIDES = 8.0, 18.0, 5.0
"""Log likelihood ratios. A suspicion must come before the evidence that fires a bound."""
_UNDECIDED_S = 240
"""How long settlement waits for the thinner side to show whose fault it is, for each shard."""
_SHARDED = 1.5
"""Duplicates too keep a join's own predictions somewhat below those that arrived."""
_MOSTLY = 0.85
"""What arrived shows a fall if more than this of it is usually matched, and less has come."""
_REVIEWS = 32
"""An open episode is judged again after this part of its length."""
_ABRUPT_S = 1800
"""Without wasted labels, a fall that takes longer to show may be the daily cycle."""
_LEVEL_S = 3 * DAY_S
"""After this, such a fall is the new level. A weekend must be seen to end, to be learned."""


@kernel
def _scale(sums: Floats, base: Floats) -> float:
    """How many times a baseline's labels were due. A surge of traffic may be of a kind that gets
    none, and delays may have changed, so it is no more than the clock or the predictions say."""
    if matched(base) < _FEWEST_LABELS:
        return 0.0
    due, own = own_due(sums) / max(own_due(base), 1.0), max(sums[OWN], 0.0) / max(base[OWN], 1.0)
    return float(min(due, own, sums[SECONDS] / base[SECONDS]))


@kernel
def _shards(base: Floats) -> float:
    """One in so many ids is this join's."""
    return float(max(base[PREDICTED] / max(base[OWN], 1.0), 1.0))


@kernel
def _absorb(state: Floats, second: float) -> None:
    """The episode joins the baselines, and a new one begins."""
    episode = state[_EPISODE]
    for row, memory_s in ((_RECENT, _RECENT_S), (_LONG, _LONG_S)):
        age = min(episode[SECONDS] / memory_s, matched(episode) / _BASELINE_LABELS)
        kept = math.exp(-age)
        for column in range(PACE):
            state[row, column] = kept * state[row, column] + episode[column]
    for column in range(PACE):
        state[_EPISODE, column] = state[_WORST, column] = 0.0
    marks = state[_MARKS]
    marks[_START], marks[_PEAK], marks[_REVIEW] = second, 0.0, second + HICCUP_S
    marks[_ARRIVED_AT], marks[_SILENCE], marks[_EVIDENCE] = second, 0.0, 0.0


@kernel
def _follow(state: Floats, totals: Floats, start: int) -> tuple[int, bool]:
    """From the row after `start`, until an episode has to be judged.

    Return that row, or one past the last, and whether the episode is over.
    """
    recent, long, episode, marks = state[_RECENT], state[_LONG], state[_EPISODE], state[_MARKS]
    for i in range(start + 1, len(totals)):
        second = totals[i, SECONDS]
        if not marks[_START]:
            _absorb(state, totals[i - 1, SECONDS])
        for column in range(PACE):
            episode[column] += totals[i, column] - totals[i - 1, column]
        marks[_SILENCE] = max(marks[_SILENCE], second - marks[_ARRIVED_AT])
        if totals[i, ARRIVED] > totals[i - 1, ARRIVED]:
            marks[_ARRIVED_AT] = second
        expected = min(
            _scale(episode, recent) * matched(recent), _scale(episode, long) * matched(long)
        )
        level = (1 - _FALL) * expected + math.log(_FALL) * matched(episode)
        if level > marks[_PEAK]:
            marks[_PEAK], marks[_PEAK_AT] = level, second
            for column in range(PACE):
                state[_WORST, column] = episode[column]
        # One batch of a feed that comes in batches is no recovery.
        has_lasted = second - marks[_PEAK_AT] >= min(max(episode[SECONDS] / 3, 10.0), 120.0)
        is_over = level <= 0 or (level < marks[_PEAK] - _RECOVERED and has_lasted)
        is_notable = marks[_PEAK] * _shards(long) > _NOTABLE
        if is_notable and (is_over or second >= marks[_REVIEW]):
            return i, is_over
        if is_over:
            _absorb(state, second)
    return len(totals), False


def warm_up() -> None:
    """The kernels that Python calls only once labels fall short."""
    state = np.zeros((_MARKS + 1, PACE))
    _absorb(state, own_due(state[0]) + _scale(state[0], state[0]) + _shards(state[0]))


def _fall_evidence(seen: float, expected: float, baseline: float) -> float:
    """The log likelihood ratio of a fall, against a rate that rests on `baseline` labels."""
    pooled = (seen + baseline) / (expected + baseline)
    return (seen * math.log(seen / expected) if seen else 0) - (seen + baseline) * math.log(pooled)


def _fall_in_all_shards(sums: Floats, base: Floats) -> float:
    """The evidence in what arrived, which every shard knows, where nearly all of that matches."""
    scale = min(sums[own] / max(base[own], 1) for own in (SECONDS, DUE, PREDICTED))
    seen, expected = sums[ARRIVED], scale * base[ARRIVED]
    is_telling = _shards(base) * matched(base) > _MOSTLY * base[ARRIVED]
    is_telling &= seen < _MOSTLY * expected
    return _fall_evidence(seen, expected, base[ARRIVED]) if is_telling else 0.0


def _both_sides(sums: Floats, base: Floats, scale: float, kept: float) -> float:
    """The evidence that a side has kept only this share, and not all. The weaker of the two."""
    seen, expected = np.maximum(sums[_SIDES_MATCHED], 0), base[_SIDES_MATCHED] * scale
    if not (expected > 0).all():
        return 0.0
    return float((seen * math.log(kept) + (1 - kept) * expected).min())


def _scores_explain(sums: Floats, base: Floats, share: float) -> bool:
    """Have predictions moved to the side with fewer labels, as they do when positives get rarer?"""
    rates = base[_SIDES_MATCHED] / np.maximum(base[_SIDES_DUE], 1)
    now, before = (rates @ own[_SIDES_DUE] / max(own_due(own), 1) for own in (sums, base))
    return bool(now < before * (1 - share / 3))


def _scores_moved(sums: Floats, base: Floats) -> bool:
    now, before = (own[HIGH_DUE] / max(own_due(own), 1) for own in (sums, base))
    return bool(abs(now - before) > min(before, 1 - before) / 5)


def _waste(sums: Floats, base: Floats, scale: float, missing: float) -> tuple[Missing | None, bool]:
    """What became of the missing labels, if they came; and whether hardly anything came."""
    offered, usual = (own[ARRIVED] + own[REJECTED] for own in (sums, base))
    shards = min(_shards(base), usual / matched(base))
    excess = offered - scale * usual + shards * missing
    wasted, sampled = max(usual - shards * matched(base), 0), shards * max(shards - 1, 0)
    chance = 4 * math.sqrt(scale * (wasted + sampled * matched(base)) + 4)
    is_all = matched(sums) < (1 - ALL) * missing
    if excess < max(chance, 0 if is_all else shards * missing / 3):
        return None, offered < (1 - ALL) * scale * usual
    rise = sums - scale * base
    if rise[REJECTED] > excess / 2:
        return "rejected", False
    if shards * rise[REPEATED] > excess / 2:
        return "repeated", False
    # The labels of other models on the topic rise and fall by themselves.
    others = wasted * sums[SECONDS] / base[SECONDS]
    return "unmatched" if is_all or shards * missing > others / 2 else None, False


@dataclass(frozen=True)
class _Fall:
    """What the open episode shows up to its peak."""

    gap: Gap
    busy_s: int
    owed: float
    shards: float
    own_evidence: float
    evidence: float
    sides: float
    cause: Missing | None
    is_silence: bool
    is_model: bool
    is_one_sided: bool
    """One side has plainly lost nothing, whatever the episode's start suggested."""

    @staticmethod
    def of(state: Floats) -> "_Fall":
        sums, marks = state[_WORST], state[_MARKS]
        base = min(state[:_EPISODE], key=lambda own: _scale(sums, own) * matched(own))
        scale, seen, shards = _scale(sums, base), matched(sums), _shards(base)
        expected = scale * matched(base)
        own = _fall_evidence(seen, expected, matched(base))
        evidence = max(own, _fall_in_all_shards(sums, base) if shards > _SHARDED else 0)
        gap = Gap(int(marks[_START]), int(marks[_PEAK_AT]), 1 - seen / expected)
        length_s = gap.end_s - gap.start_s
        sides = _both_sides(sums, base, scale, max(1 - gap.share, 0.01))
        cause, is_silence = _waste(sums, base, scale, expected - seen)
        is_silence |= cause is None and 2 * marks[_SILENCE] > length_s
        # Old labels that are sent again as a model loses those of one side are a coincidence.
        is_lopsided = sides < -BOTH_SIDES and cause in (None, "unmatched")
        is_model = cause is None and _scores_explain(sums, base, gap.share)
        is_model |= is_lopsided and not (cause and _scores_moved(sums, base))
        is_one_sided = cause is None and not _scores_moved(sums, base)
        is_one_sided &= _both_sides(sums, base, scale, _FALL) < -BOTH_SIDES
        return _Fall(
            gap, length_s if cause else busy_s(length_s, scale * base[SECONDS], 1.0),
            expected - seen, shards, own, evidence, sides, cause, is_silence,
            is_model and gap.share < ALL, is_one_sided,
        )  # fmt: skip

    @property
    def is_in_shard(self) -> bool:
        return self.shards > _SHARDED


@dataclass
class Shortfall(GapLog):
    state: StoredFloats = field(default_factory=lambda: np.zeros((_MARKS + 1, PACE)))
    lulls: Lulls = field(default_factory=Lulls)
    """Falls that left no wasted labels, such as those between the batches of a mixed feed."""
    open: Gap | None = None
    fault: LabelFault | None = None
    """Of the open gap, once it is beyond suspicion."""
    suspicion: Suspicion | None = None
    """Until then, in a shard that is sure of the fall but not of whose fault it is."""
    first_answered_ms: int | None = None
    """The time of the earliest prediction that it has labelled."""
    longest_delay_ms: int = 0
    usual_delay_ms: int = 0
    """The longest as it was before the gaps that are remembered, whose backlogs are later."""

    def reach_s(self, source: Expectation) -> int:
        """Older predictions have nothing more to expect of it. Rounded so that shards agree."""
        reach_s = _LEAST_REACH_S
        while 1000 * reach_s < 1.5 * (self.usual_delay_ms or self.longest_delay_ms):
            reach_s *= 2
        age_s = source.now[SECONDS] - source.first_s
        return reach_s if matched(source.now) >= _DELAYS_SEEN and age_s > reach_s else MAX_TIME_MS

    def advance(self, spec: SourceSpec, totals: Floats, source: Expectation) -> None:
        row, is_over = _follow(self.state, totals, 0)
        while row < len(totals):
            self._judge(spec, totals[row], source.first_s, is_over)
            row, is_over = _follow(self.state, totals, row)
        if self.gaps:
            labels, due = (totals[:, own].sum(axis=1) for own in (_SIDES_MATCHED, _SIDES_DUE))
            self.repay(totals[:, SECONDS], labels, due)

    def _judge(self, spec: SourceSpec, now: Floats, first_s: int, is_over: bool) -> None:
        marks, length_s = self.state[_MARKS], self.state[_EPISODE, SECONDS]
        fall = _Fall.of(self.state)
        was_fault = bool(self.fault) and not fall.is_one_sided
        # A shard's two kinds of evidence take turns, and must not let go of the predictions.
        marks[_EVIDENCE] = evidence = max(fall.evidence, marks[_EVIDENCE] * fall.is_in_shard)
        gap, cause, busy = fall.gap, fall.cause, fall.busy_s
        is_total, is_model = gap.share >= ALL, fall.is_model and not was_fault
        usual_s = stop_after_s(lull_s := self.lulls.usual_s(gap.start_s))
        if cause is None:
            allowed_s = allowance_s(gap.start_s - first_s, spec.wait_s)
            usual_s = max(spec.max_silence_s or usual_s, allowed_s)
        is_abrupt = evidence * _ABRUPT_S > CERTAIN * busy and spec.missing_is_negative
        is_feed = bool(cause) or is_abrupt or is_total or was_fault
        is_feed &= not (is_model or fall.is_silence)
        self.open = self.fault = self.suspicion = None
        if is_feed and evidence > SUSPECT and busy > usual_s * (usual_s > stop_after_s(1)):
            is_plain = bool(cause) or fall.sides > BOTH_SIDES or is_total or was_fault
            self.open = gap if is_plain or busy < _UNDECIDED_S * fall.shards else None
            if evidence > CERTAIN and busy > least_loss_s(spec.wait_s):
                fault = LabelFault(cause or "fewer", 1000 * gap.start_s, gap.share)
                self.fault = fault if is_plain else None
                if fall.is_in_shard and not is_plain:
                    self.suspicion = Suspicion(fault, fall.sides)
        elif is_feed and evidence > CERTAIN and lull_s >= SLOW_GAP_S:
            self.open = gap if busy > doubt_after_s(lull_s) else None
        if is_over and cause is None and not is_model and evidence > CERTAIN:
            self.forgive(self.lulls.learn(gap.start_s, gap.end_s, busy, busy > usual_s))
        is_level = cause is None and not fall.is_silence and length_s > max(_LEVEL_S, usual_s)
        if is_over or is_level or (is_model and fall.own_evidence > 2 * CERTAIN):
            self._close(gap, fall.owed, now)
        else:
            marks[_REVIEW] = now[SECONDS] + max(length_s / _REVIEWS, HICCUP_S / 5)

    def _close(self, gap: Gap, owed: float, now: Floats) -> None:
        if self.fault:
            before, sums = now[:PACE] - self.state[_EPISODE], self.state[_WORST]
            rate = (matched(sums) + owed) / max(own_due(sums), 1)
            debt = Debt(matched(before), own_due(before), rate, owed, gap.due_s())
            self.gaps.append(Gap(gap.start_s, gap.end_s, gap.share, debt))
        self.open = self.fault = self.suspicion = None
        _absorb(self.state, now[SECONDS])
