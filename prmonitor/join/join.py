"""Batches go in, and changes to the set of counted predictions come out. One thread owns it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from prmonitor.join import news, rewriting, segments
from prmonitor.join.buffer import BATCH, HORIZON, NEVER, WITH_LABEL, WITHOUT_LABEL, JoinBuffer
from prmonitor.join.changes import Changes, settled
from prmonitor.join.dictionary import Dictionary
from prmonitor.join.matcher import Matcher
from prmonitor.join.matching import CONFLICT, CORRECTION, DUPLICATE
from prmonitor.join.pool import LabelPool, Member
from prmonitor.join.rows import (
    HOLD,
    ID,
    LABEL,
    PREDICTION,
    SECOND_MASK,
    TIME,
    TIME_SHIFT,
    RowLayout,
    last_hold_s,
    removals,
)
from prmonitor.join.sampling import Sampling, in_sample
from prmonitor.join.variants import Variants
from prmonitor.kernels.hashing import Hashes
from prmonitor.labels.arrivals import REPEATED, summarise
from prmonitor.labels.settlement import LONGEST_HOLD_S, Settlement
from prmonitor.model.batch import Batch
from prmonitor.model.counters import DELAY_BOUNDS_S, FATES, OUTCOMES, Counters, EventCounts
from prmonitor.model.events import (
    ASSUMED,
    MAX_TIME_MS,
    STREAMS,
    UNLABELLED,
    Ints,
    Labels,
    Predictions,
    Stream,
)
from prmonitor.model.spec import BUCKETS_PER_WINDOW, JoinSpec, bucket_at, start_of

_NO_EVENTS: EventCounts = Counter({(s, outcome, ""): 0 for s in STREAMS for outcome in OUTCOMES})


@dataclass
class JoinState:
    """All but the rows. It is stored under these names."""

    watermark_ms: int
    settled_before_s: int = 0
    """Rows held since before this are gone."""
    events: EventCounts = field(default_factory=Counter)
    fates: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FATES, 0))
    orphans: int = 0
    delay_counts: list[int] = field(default_factory=lambda: [0] * (len(DELAY_BOUNDS_S) + 1))
    delay_sum_ms: int = 0
    shared_labels: int = 0
    """Delays of labels that had matched another variant's prediction before."""
    losses: int = 0
    last_loss_ms: int | None = None
    dictionaries: dict[str, Dictionary] = field(default_factory=dict)
    settlement: Settlement = field(default_factory=Settlement)
    sampling: Sampling = field(default_factory=Sampling)
    variants: Variants = field(default_factory=Variants)
    has_tags: bool = False
    pool: str = ""
    member: str = ""
    """The names of the pool that has its waiting labels, and of its part in it."""


class Join:
    """Methods that yield do their work as they are iterated."""

    def __init__(self, spec: JoinSpec, state: JoinState) -> None:
        self.spec, self.state, self.layout = spec, state, RowLayout(spec, state.has_tags)
        self.buffer = JoinBuffer(self.layout.width, state.watermark_ms + spec.horizon.ahead_ms)
        self._matcher = Matcher(self.buffer, self.layout)
        self._member: Member | None = None
        self.reconfigure(spec)

    def apply(self, batch: Batch) -> Iterator[Changes]:
        spec, state = self.spec, self.state
        if batch.rewind_ms is not None and batch.rewind_ms < state.watermark_ms:
            yield from self._rewind(batch.rewind_ms)
        if len(arrivals := summarise(batch, spec, state.watermark_ms)):
            state.settlement.note(spec, arrivals, self._now_s)
        for name in batch.common_values.keys() & state.dictionaries.keys():
            values = batch.common_values[name]
            state.dictionaries[name].prefer(values, spec.max_segment_values, self._now_s)
        if spec.max_variants:
            state.variants.dictionary.prefer(batch.common_variants, spec.max_variants, self._now_s)
        for events in batch.parts:
            yield from self._add(events)
        state.events.update(batch.dropped)
        for loss in batch.losses:
            if loss.unread:
                state.losses += 1
                state.last_loss_ms = max(state.watermark_ms, loss.end_ms)
            if loss.stream == "labels":
                state.settlement.blind.append([loss.start_ms - spec.wait_ms, loss.end_ms])
        until_s = batch.stragglers_until_ms // 1000
        state.settlement.hold_until_s = max(state.settlement.hold_until_s, until_s)
        if batch.watermark_ms is not None and batch.watermark_ms > state.watermark_ms:
            yield from self._advance(batch.watermark_ms)

    def finish(self) -> Iterator[Changes]:
        """The input has ended, so everything settles. Nothing may be applied afterwards."""
        self.state.settlement.finish()
        yield from self._reveal(MAX_TIME_MS)
        yield from self._expire(NEVER)

    def held(self, remove: bool = False) -> Iterator[Changes]:
        """Every held prediction enters the live view, or leaves it."""
        for rows in self.buffer.slices():
            rows = rows[self.buffer.counted(rows)]
            yield self._live(removals(rows) if remove else rows)
        for numbers in self.buffer.predictions() if self._has_pairs else ():
            yield self._paired(self._matcher.pairs_of_rows(numbers), remove)

    def reconfigure(self, spec: JoinSpec) -> None:
        """While no held prediction is counted. Scores and the use of weights stay as they are."""
        state, buffer = self.state, self.buffer
        if self.spec.max_variants and not spec.max_variants:
            pairs = map(self._matcher.pairs_of_rows, buffer.predictions())
            conflicts = rewriting.merge_variants(buffer, pairs, state.fates)
            state.events["predictions", "conflict", ""] += conflicts
            state.variants = Variants()
        self._lay_out(RowLayout(spec, state.has_tags))
        if spec.horizon.ahead_ms != self.spec.horizon.ahead_ms:
            buffer.table.registers[HORIZON] = state.watermark_ms + spec.horizon.ahead_ms
            buffer.rebuild()
        state.dictionaries = {n: state.dictionaries.get(n) or Dictionary() for n in spec.segments}
        self.spec = spec

    def shed(self) -> Iterator[Changes]:
        """Halve the sample: drop half of the held ids, and double the weight of the others."""
        yield from self.held(remove=True)
        sampling = self.state.sampling
        sampling.tighten(self.state.watermark_ms)
        rewriting.sample(self.buffer, sampling.level, self.state.fates)
        if self._member:
            self._member.shed(sampling.level)
        yield from self.held()

    def ease_sampling(self) -> None:
        """There is memory for twice the sample."""
        self.state.sampling.ease(self.state.watermark_ms, self.spec.wait_ms)

    def enter(self, pool: LabelPool, name: str, member: str) -> None:
        state = self.state
        state.pool, state.member = name, member
        self._member = Member(pool, member, self.buffer, state, self._note_orphans)

    def leave_pool(self) -> None:
        if self._member:
            self._matcher.take_back(self._member)
            self._member.leave()
        self._member, self.state.pool, self.state.member = None, "", ""

    @property
    def nbytes(self) -> int:
        """With its share of the pool."""
        member = self._member
        return self.buffer.nbytes + (
            round(member.share * member.pool.buffer.nbytes) if member else 0
        )

    @property
    def due_ms(self) -> int:
        """No row settles before the watermark is here. One that is held longer may at any time."""
        return 1000 * (self.buffer.oldest_s + self.spec.wait_s) + 1

    def counters(self) -> Counters:
        state, member = self.state, self._member
        return Counters(
            watermark_ms=state.watermark_ms,
            events=Counter({**_NO_EVENTS, **state.events}),
            fates=dict(state.fates),
            matched_labels=sum(state.delay_counts) - state.shared_labels,
            orphan_labels=state.orphans,
            delay_counts=tuple(state.delay_counts),
            delay_sum_s=state.delay_sum_ms / 1000,
            feeds=state.settlement.states(self.spec, self._now_s),
            held=len(self.buffer)
            + (round(member.share * len(member.pool.buffer)) if member else 0),
            held_bytes=self.nbytes,
            sample_share=0.5**self._prediction_level,
            losses=state.losses,
            last_loss_ms=state.last_loss_ms,
            variants=state.variants.until(state.watermark_ms),
        )

    @property
    def _now_s(self) -> int:
        return -(-self.state.watermark_ms // 1000)

    @property
    def _prediction_level(self) -> int:
        return self.state.sampling.prediction_level(self.state.watermark_ms, self.spec.wait_ms)

    @property
    def _oldest_ms(self) -> int:
        """Where the settled view of the longest window begins."""
        window_ms = self.spec.horizon.window_ms
        last = bucket_at(self.state.watermark_ms - self.spec.wait_ms, window_ms)
        return start_of(last - BUCKETS_PER_WINDOW, window_ms)

    @property
    def _has_pairs(self) -> bool:
        return len(self.state.variants.traffic) > 1

    def _live(self, rows: Ints) -> Changes:
        state = self.state
        # The matcher's outcomes may not have been taken over yet.
        outcomes, events = self._matcher.work.outcomes, state.events
        conflicts = events["predictions", "conflict", ""] or outcomes[CONFLICT]
        corrections = events["labels", "correction", ""] or outcomes[CORRECTION]
        return Changes(
            state.watermark_ms, "live", rows, state.sampling.has_begun,
            variants=state.variants.dictionary.names,
            has_doubts=bool(conflicts or (corrections and self.spec.scores > 1)),
        )  # fmt: skip

    def _news(self, rows: Ints) -> Changes:
        if len(rows) and self.state.settlement.watches_labels:
            self.state.settlement.note_joined(*news.summarise(rows, self.layout))
        return self._live(rows)._replace(is_news=True)

    def _paired(self, pairs: Ints, remove: bool = False, horizon_ms: int = 0) -> Changes:
        """Those of these pairs that are counted, or will be at this horizon."""
        t = self.buffer.table
        pairs = pairs[
            t.rows[pairs[:, 0], TIME] >> TIME_SHIFT <= max(horizon_ms, t.registers[HORIZON])
        ]
        rows, partners = (t.rows.take(numbers, axis=0) for numbers in pairs.T)
        return self._live(removals(rows) if remove else rows)._replace(partners=partners)

    def _pairs_of(self, ids: Ints, remove: bool = False) -> Changes:
        """Before or after events for these ids are joined."""
        pairs, rows = self._matcher.pairs_of_ids(ids), self.buffer.table.rows
        first_ms, second_ms = rows[pairs.T, TIME] >> TIME_SHIFT
        codes = self.layout.variants(rows.take(pairs[:, 1], axis=0))
        self.state.variants.note_pairs(codes, second_ms - first_ms, -1 if remove else 1)
        return self._paired(pairs, remove)

    def _lay_out(self, layout: RowLayout) -> None:
        if layout == self.layout:
            return
        if layout.fields != self.layout.fields:
            self.buffer.replace_rows(layout.convert(self.buffer.table.rows, self.layout))
        self.layout, self.state.has_tags = layout, layout.has_tags
        self._matcher = Matcher(self.buffer, layout)

    def _note_orphans(self, ids: Hashes) -> Hashes:
        ids = ids[in_sample(ids, self.state.sampling.level)]
        self.state.orphans += len(ids)
        return ids

    def _add(self, events: Predictions | Labels) -> Iterator[Changes]:
        spec, state = self.spec, self.state
        stream: Stream = "labels" if isinstance(events, Labels) else "predictions"
        level = state.sampling.label_level if stream == "labels" else self._prediction_level
        if level:
            kept = in_sample(events.id, level)
            state.events[stream, "sampled_out", ""] += len(kept) - int(kept.sum())
            if not len(events := events[kept]):
                return
        now_ms = state.watermark_ms
        if isinstance(events, Predictions):
            named, held_s, now_s = state.dictionaries, last_hold_s(events, now_ms), self._now_s
            for rows, vacated in segments.make_room(events, named, self.buffer, self.layout, now_s):
                yield self._live(rows)._replace(vacated=vacated)
            codes = segments.encode(events, named, spec, held_s, state.settled_before_s, now_s)
            if spec.max_variants:
                codes.append(state.variants.encode(events, held_s, spec.max_variants))
        elif events.tags is not None:
            self._lay_out(RowLayout(spec, has_tags=True))
        for start in range(0, len(events), BATCH):
            part = slice(start, start + BATCH)
            own = events if len(events) <= BATCH else events[part]
            if isinstance(own, Predictions):
                new = self.layout.pack_predictions(own, now_ms, [c[part] for c in codes], level)
            else:
                new = self.layout.pack_labels(own, now_ms)
            if self._has_pairs:
                yield self._pairs_of(new[:, ID], remove=True)
            for log in self._matcher.add(stream, new, self._oldest_ms, self._member):
                yield self._news(log)
            if stream == "labels" and (repeats := self._matcher.work.outcomes[DUPLICATE]):
                state.settlement.note_joined(np.array([[REPEATED, new[:, HOLD].max(), repeats]]))
            self._count(stream)
            if self._has_pairs:
                yield self._pairs_of(new[:, ID])

    def _count(self, stream: Stream) -> None:
        """Take over what the kernels have counted. Sums of years would outgrow their 64 bits."""
        state, registers, work = self.state, self.buffer.table.registers, self._matcher.work
        for outcome, count in zip(OUTCOMES, work.outcomes.tolist(), strict=True):
            state.events[stream, outcome, ""] += count
        *delays, sum_ms, shared = work.delays.tolist()
        state.delay_counts = [a + b for a, b in zip(state.delay_counts, delays, strict=True)]
        state.delay_sum_ms += sum_ms
        state.shared_labels += shared
        work.outcomes[:] = work.delays[:] = 0
        for fate, register in (("pending", WITHOUT_LABEL), ("labelled", WITH_LABEL)):
            state.fates[fate] += int(registers[register])
            registers[register] = 0

    def _advance(self, watermark_ms: int) -> Iterator[Changes]:
        spec, state, before_s = self.spec, self.state, self._now_s
        settlement = state.settlement
        state.watermark_ms = watermark_ms
        if spec.max_variants:
            unused_s = min(state.settled_before_s, self._oldest_ms // 1000)
            state.variants.forget(unused_s, spec.horizon.window_ms)
        yield self._live(self.buffer.take_log())  # No rows, but the windows slide.
        yield from self._reveal(watermark_ms + spec.horizon.ahead_ms)
        if self._now_s == before_s:
            return
        settlement.advance(spec, before_s, self._now_s)
        if (due_s := settlement.settles_before(spec, self._now_s)) > state.settled_before_s:
            state.settled_before_s = due_s
            yield from self._expire(due_s)
            if self._member:
                self._member.pool.settle()
        state.sampling.advance(watermark_ms, spec.wait_ms)
        settlement.forget(self._oldest_ms - spec.wait_ms - 1000 * LONGEST_HOLD_S)

    def _reveal(self, horizon_ms: int) -> Iterator[Changes]:
        for numbers in self.buffer.hidden(horizon_ms) if self._has_pairs else ():
            yield self._paired(self._matcher.pairs_of_rows(numbers), horizon_ms=horizon_ms)
        yield from map(self._news, self.buffer.reveal(horizon_ms))

    def _expire(self, before_s: int) -> Iterator[Changes]:
        state = self.state
        for numbers in self.buffer.predictions(before_s) if self._has_pairs else ():
            pairs = self._paired(self._matcher.pairs_of_rows(numbers))
            yield from settled(pairs, self._fates(pairs.rows))
        for rows in self.buffer.expire(before_s):
            orphans = None
            if not (is_prediction := rows[:, TIME] & PREDICTION != 0).all():
                orphans = self._note_orphans(rows[~is_prediction, ID].view(np.uint64))
                rows = rows.compress(is_prediction, axis=0)
            if (fates := self._fates(rows)) is not None:
                bare = fates[rows[:, LABEL] == 0]
                assumed = int(np.count_nonzero(bare == ASSUMED))
                state.fates["assumed_negative"] += assumed
                state.fates["unlabelled"] += len(bare) - assumed
                state.fates["pending"] -= len(bare)
            yield from settled(self._live(rows)._replace(orphans=orphans), fates)

    def _fates(self, rows: Ints) -> NDArray[np.int8] | None:
        """None if all have labels."""
        if rows[:, LABEL].all():
            return None
        fates = np.full(len(rows), UNLABELLED, np.int8)
        if self.spec.missing_is_negative:
            held_ms, time = 1000 * (rows[:, HOLD] & SECOND_MASK), rows[:, TIME] >> TIME_SHIFT
            is_blind = self.state.settlement.is_blind(self.spec, held_ms, time)
            fates[~is_blind & self.layout.is_observable(rows)] = ASSUMED
        return fates

    def _rewind(self, to_ms: int) -> Iterator[Changes]:
        """Held events stay, held from that time or their own."""
        if self._member:
            self._matcher.take_back(self._member)
        yield from self.held(remove=True)
        state, buffer = self.state, self.buffer
        state.watermark_ms = to_ms
        buffer.table.registers[HORIZON] = to_ms + self.spec.horizon.ahead_ms
        rewriting.hold_from(buffer, self._now_s)
        state.settled_before_s = min(state.settled_before_s, self._now_s - self.spec.wait_s)
        state.last_loss_ms = state.last_loss_ms and min(state.last_loss_ms, to_ms)
        state.variants.rewind(to_ms)
        sampling = state.sampling
        sampling.changed_ms = sampling.changed_ms and min(sampling.changed_ms, to_ms)
        state.settlement = state.settlement.rewound(self.spec, to_ms)
        yield self._live(buffer.take_log())
        yield from self.held()
