"""Batches go in, and changes to the set of counted predictions come out. One thread owns it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prmonitor.join.buffer import BATCH, HORIZON, NEVER, WITH_LABEL, WITHOUT_LABEL, JoinBuffer
from prmonitor.join.dictionary import Dictionary
from prmonitor.join.matching import Rules, Work, join_labels, join_predictions
from prmonitor.join.rows import (
    HOLD,
    ID,
    LABEL,
    LEVEL_MASK,
    LEVEL_SHIFT,
    PREDICTION,
    SECOND_MASK,
    TIME,
    TIME_SHIFT,
    RowLayout,
    removals,
)
from prmonitor.join.sampling import Sampling, in_sample
from prmonitor.labels.rhythm import summarise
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
from prmonitor.model.spec import BUCKETS_PER_WINDOW, JoinSpec, View, bucket_at, start_of

_MAX_ROWS_PER_ID = 1 << 16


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
    losses: int = 0
    last_loss_ms: int | None = None
    dictionaries: dict[str, Dictionary] = field(default_factory=dict)
    settlement: Settlement = field(default_factory=Settlement)
    sampling: Sampling = field(default_factory=Sampling)


class Join:
    """Methods that yield do their work as they are iterated."""

    def __init__(self, spec: JoinSpec, state: JoinState) -> None:
        self.spec, self.state, self.layout = spec, state, RowLayout(spec)
        self.buffer = JoinBuffer(self.layout.width, state.watermark_ms + spec.horizon.ahead_ms)
        self._found = np.zeros(_MAX_ROWS_PER_ID, np.int64)
        self.reconfigure(spec)

    def apply(self, batch: Batch) -> Iterator[Changes]:
        spec, state = self.spec, self.state
        if batch.rewind_ms is not None and batch.rewind_ms < state.watermark_ms:
            yield from self._rewind(batch.rewind_ms)
        if batch.arrivals is not None:
            state.settlement.note(spec, batch.arrivals, self._now_s)
        for name in batch.common_values.keys() & state.dictionaries.keys():
            values = batch.common_values[name]
            state.dictionaries[name].prefer(values, spec.max_segment_values, self._now_s)
        for events in batch.parts:
            if batch.arrivals is None:
                arrivals = summarise(events, spec.missing_is_negative)
                state.settlement.note(spec, arrivals, self._now_s)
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
        self.state.settlement.finish(self.spec)
        yield from map(self._live, self.buffer.reveal(MAX_TIME_MS))
        for rows in self.buffer.expire(NEVER):
            yield from self._settle(rows)

    def held(self, remove: bool = False) -> Iterator[Changes]:
        """Every held prediction enters the live view, or leaves it."""
        for rows in self.buffer.slices():
            rows = rows[self.buffer.counted(rows)]
            yield self._live(removals(rows) if remove else rows)

    def reconfigure(self, spec: JoinSpec) -> None:
        """While no held prediction is counted. Scores and the use of weights stay as they are."""
        state, buffer, layout = self.state, self.buffer, RowLayout(spec)
        if spec.segments != self.spec.segments:
            buffer.replace_rows(layout.convert(buffer.table.rows, self.layout))
        if spec.horizon.ahead_ms != self.spec.horizon.ahead_ms:
            buffer.table.registers[HORIZON] = state.watermark_ms + spec.horizon.ahead_ms
            buffer.rebuild()
        state.dictionaries = {n: state.dictionaries.get(n) or Dictionary() for n in spec.segments}
        self.spec, self.layout = spec, layout

    def shed(self) -> Iterator[Changes]:
        """Halve the sample: drop half of the held ids, and double the weight of the others."""
        yield from self.held(remove=True)
        sampling, fates = self.state.sampling, self.state.fates
        sampling.tighten(self.state.watermark_ms)
        for rows in self.buffer.slices():
            dropped = ~in_sample(rows[:, ID].view(np.uint64), sampling.level)
            labelled = rows[dropped & (rows[:, TIME] & PREDICTION != 0), LABEL] != 0
            fates["labelled"] -= int(labelled.sum())
            fates["pending"] -= int((~labelled).sum())
            fates["shed"] += len(labelled)
            rows[dropped, TIME] = 0
            raised = np.maximum(sampling.level - (rows[:, TIME] >> LEVEL_SHIFT & LEVEL_MASK), 0)
            rows[:, TIME] += raised * (rows[:, TIME] & PREDICTION != 0) << LEVEL_SHIFT
        self.buffer.rebuild()
        self.buffer.is_rewritten = True
        yield from self.held()

    def ease_sampling(self) -> None:
        """There is memory for twice the sample."""
        self.state.sampling.ease(self.state.watermark_ms, self.spec.wait_ms)

    def counters(self) -> Counters:
        state = self.state
        events = Counter({(stream, outcome, ""): 0 for stream in STREAMS for outcome in OUTCOMES})
        events.update(state.events)
        return Counters(
            watermark_ms=state.watermark_ms,
            events=events,
            fates=dict(state.fates),
            matched_labels=sum(state.delay_counts),
            orphan_labels=state.orphans,
            delay_counts=tuple(state.delay_counts),
            delay_sum_s=state.delay_sum_ms / 1000,
            feeds=state.settlement.states(self.spec, self._now_s),
            held=len(self.buffer),
            held_bytes=self.buffer.nbytes,
            sample_share=0.5**self._prediction_level,
            losses=state.losses,
            last_loss_ms=state.last_loss_ms,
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

    def _live(self, rows: Ints) -> Changes:
        return Changes(self.state.watermark_ms, "live", rows, self.state.sampling.has_begun)

    def _add(self, events: Predictions | Labels) -> Iterator[Changes]:
        spec, state, layout = self.spec, self.state, self.layout
        stream: Stream = "labels" if isinstance(events, Labels) else "predictions"
        level = state.sampling.label_level if stream == "labels" else self._prediction_level
        if level:
            kept = in_sample(events.id, level)
            state.events[stream, "sampled_out", ""] += len(kept) - int(kept.sum())
            if not len(events := events[kept]):
                return
        held = np.maximum(events.arrival, events.time).clip(state.watermark_ms)
        held += 999
        held //= 1000
        codes = self._encode(events, int(held.max())) if isinstance(events, Predictions) else []
        longest_hold_s = spec.wait_s + LONGEST_HOLD_S * spec.missing_is_negative
        words = layout.first_score, layout.end_of_scores, layout.end_of_prediction
        rules = Rules(spec.wait_ms, spec.wait_s, longest_hold_s, self._oldest_ms, *words)
        outcomes = np.zeros(len(OUTCOMES), np.int64)
        work = Work(self._found, outcomes, np.zeros(len(DELAY_BOUNDS_S) + 2, np.int64))
        for start in range(0, len(events), BATCH):
            part = slice(start, start + BATCH)
            own = events if len(events) <= BATCH else events[part]
            if isinstance(own, Predictions):
                new = layout.pack_predictions(own, held[part], [c[part] for c in codes], level)
                t = self.buffer.reserve(len(new))
                join_predictions(t, new, new.view(np.float64), t.rows.view(np.float64), rules, work)
            else:
                # A retraction takes a row, and so does the label that it displaces.
                new = layout.pack_labels(own, held[part])
                join_labels(self.buffer.reserve(2 * len(new)), new, rules, work)
            yield self._live(self.buffer.take_log())
        self._count(stream, work)

    def _encode(self, events: Predictions, held_s: int) -> list[NDArray[np.uint16]]:
        spec, state = self.spec, self.state
        codes, fields = [], zip(spec.segments, spec.horizon.segments_ms, strict=True)
        for (name, kept_ms), segment in zip(fields, events.segments, strict=True):
            unused_s = min(state.settled_before_s, self._now_s - 1 - kept_ms // 1000)
            dictionary = state.dictionaries[name]
            codes.append(dictionary.encode(segment, held_s, spec.max_segment_values, unused_s))
        return codes

    def _count(self, stream: Stream, work: Work) -> None:
        """Take over what the kernels have counted. Sums of years would outgrow their 64 bits."""
        state, registers = self.state, self.buffer.table.registers
        for outcome, count in zip(OUTCOMES, work.outcomes.tolist(), strict=True):
            state.events[stream, outcome, ""] += count
        *delays, sum_ms = work.delays.tolist()
        state.delay_counts = [a + b for a, b in zip(state.delay_counts, delays, strict=True)]
        state.delay_sum_ms += sum_ms
        for fate, register in (("pending", WITHOUT_LABEL), ("labelled", WITH_LABEL)):
            state.fates[fate] += int(registers[register])
            registers[register] = 0

    def _advance(self, watermark_ms: int) -> Iterator[Changes]:
        spec, state, before_s = self.spec, self.state, self._now_s
        settlement = state.settlement
        state.watermark_ms = watermark_ms
        yield self._live(self.buffer.take_log())  # No rows, but the windows slide.
        yield from map(self._live, self.buffer.reveal(watermark_ms + spec.horizon.ahead_ms))
        if self._now_s == before_s:
            return
        settlement.advance(spec, self._now_s)
        if (due_s := settlement.settles_before(spec, self._now_s)) > state.settled_before_s:
            state.settled_before_s = due_s
            for rows in self.buffer.expire(due_s):
                yield from self._settle(rows)
        state.sampling.advance(watermark_ms, spec.wait_ms)
        if settlement.blind:
            forgotten_ms = self._oldest_ms - spec.wait_ms - 1000 * LONGEST_HOLD_S
            settlement.blind = [period for period in settlement.blind if period[1] >= forgotten_ms]

    def _settle(self, rows: Ints) -> Iterator[Changes]:
        state, orphans = self.state, None
        if not (is_prediction := rows[:, TIME] & PREDICTION != 0).all():
            orphans = rows[~is_prediction, ID].view(np.uint64)
            orphans = orphans[in_sample(orphans, state.sampling.level)]
            state.orphans += len(orphans)
            rows = rows.compress(is_prediction, axis=0)
        settled = self._live(rows)._replace(view="settled", orphans=orphans)
        if not (bare := rows[:, LABEL] == 0).any():
            yield settled
            return
        fates = np.full(len(rows), UNLABELLED, np.int8)
        if self.spec.missing_is_negative:
            held_ms, time = 1000 * (rows[:, HOLD] & SECOND_MASK), rows[:, TIME] >> TIME_SHIFT
            fates[~state.settlement.is_blind(self.spec, held_ms, time)] = ASSUMED
        yield settled._replace(fates=fates)
        rows, fates = rows.compress(bare, axis=0), fates[bare]
        yield self._live(rows)._replace(fates=fates)
        yield self._live(removals(rows))
        assumed = int(np.count_nonzero(fates == ASSUMED))
        state.fates["assumed_negative"] += assumed
        state.fates["unlabelled"] += len(rows) - assumed
        state.fates["pending"] -= len(rows)

    def _rewind(self, to_ms: int) -> Iterator[Changes]:
        """Held events stay, held from that time or their own."""
        yield from self.held(remove=True)
        state, buffer = self.state, self.buffer
        state.watermark_ms = to_ms
        for rows in buffer.slices():
            word = np.where(rows[:, TIME] & PREDICTION, rows[:, TIME], rows[:, LABEL])
            latest_s = np.maximum(-(-(word >> TIME_SHIFT) // 1000), self._now_s)
            rows[:, HOLD] -= np.maximum((rows[:, HOLD] & SECOND_MASK) - latest_s, 0)
        buffer.table.registers[HORIZON] = to_ms + self.spec.horizon.ahead_ms
        buffer.rebuild()
        buffer.is_rewritten = True
        state.settled_before_s = min(state.settled_before_s, self._now_s - self.spec.wait_s)
        state.last_loss_ms = state.last_loss_ms and min(state.last_loss_ms, to_ms)
        sampling = state.sampling
        sampling.changed_ms = sampling.changed_ms and min(sampling.changed_ms, to_ms)
        blind = [[start, min(end, to_ms)] for start, end in state.settlement.blind if start < to_ms]
        state.settlement = Settlement(blind=blind)
        yield self._live(buffer.take_log())
        yield from self.held()
