"""One monitor: events and the clock go in, counts come out. One thread owns it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from prmonitor.core.arrivals import summarise
from prmonitor.core.confusion import ASSUMED, UNLABELLED
from prmonitor.core.counting import Counting
from prmonitor.core.counts import Counts
from prmonitor.core.events import MAX_TIME_MS, Ints, Labels, Predictions
from prmonitor.core.held import BATCH, NEVER, WITH_LABEL, WITHOUT_LABEL, Held
from prmonitor.core.join import Rules, Work, join_labels, join_predictions
from prmonitor.core.outages import LONGEST_HOLD_S, Outages
from prmonitor.core.reports import Loss
from prmonitor.core.rows import (
    HOLD,
    ID,
    LABEL,
    LEVEL_MASK,
    LEVEL_SHIFT,
    PREDICTION,
    SECOND_MASK,
    TIME,
    TIME_SHIFT,
    Layout,
    removals,
)
from prmonitor.core.sampling import Sampling, in_sample
from prmonitor.core.snapshot import DELAY_BOUNDS_S, OUTCOMES, STREAMS, Ledger, Snapshot, Stream
from prmonitor.core.spec import BUCKETS_PER_WINDOW, MonitorSpec

E = TypeVar("E", Predictions, Labels)
_MAX_ROWS_PER_ID = 1 << 16
_IDLE_CHECK_MS = 10_000


@dataclass
class Totals:
    assumed_negative: int = 0
    unlabelled: int = 0
    shed: int = 0
    orphans: int = 0
    delay_sum_ms: int = 0
    """With delays of years it outgrows the kernels' 64 bits."""
    losses: int = 0
    last_loss_ms: int | None = None
    settled_before_s: int = 0
    """Rows held since before this are gone."""


@dataclass(eq=False)
class Monitor:
    spec: MonitorSpec
    start_ms: int
    orphan_ids: list[NDArray[np.uint64]] | None = None
    """Set it to a list to collect the ids of labels that found no prediction."""
    totals: Totals = field(default_factory=Totals)
    refused: Counter[tuple[Stream, str, str]] = field(default_factory=Counter)
    outages: Outages = field(default_factory=Outages)
    sampling: Sampling = field(default_factory=Sampling)
    is_shard: bool = False
    """It gets only some of the ids, and is told of the whole feeds by `note_arrivals`."""

    def __post_init__(self) -> None:
        self.held = Held(Layout(self.spec).width, self.start_ms + self.spec.ahead_ms)
        self.outcomes = {stream: np.zeros(len(OUTCOMES), np.int64) for stream in STREAMS}
        self.delays = np.zeros(len(DELAY_BOUNDS_S) + 2, np.int64)
        self._found = np.zeros(_MAX_ROWS_PER_ID, np.int64)
        self._idle_checked_ms: dict[str, int] = {}
        self.use(Counts(self.spec, self.start_ms))

    def use(self, counts: Counts) -> None:
        self.spec, self.counts, self.layout = counts.spec, counts, Layout(counts.spec)
        tallies = counts.tallies.values()
        self._live = Counting(counts, (t for t in tallies if t.spec.view == "live"))
        self._settled = Counting(counts, (t for t in tallies if t.spec.view == "settled"))

    @property
    def clock_ms(self) -> int:
        return self.counts.clock_ms

    @property
    def is_weighted_by_sampling(self) -> bool:
        return self.sampling.changed_ms is not None

    def add_predictions(self, events: Predictions) -> None:
        level = self.sampling.prediction_level(self.clock_ms, self.spec.wait_ms)
        events, held = self._admit("predictions", events, level)
        if not len(events):
            return
        codes = [
            self.counts.places[name].encode(
                segment, int(held.max()), self.spec.max_segment_values, partial(self._idle, name)
            )
            for name, segment in zip(self.spec.segments, events.segments, strict=True)
        ]
        rules, work = self._rules(), Work(self._found, self.outcomes["predictions"], self.delays)
        for start in range(0, len(events), BATCH):
            part = slice(start, start + BATCH)
            own = events if len(events) <= BATCH else events[part]
            new = self.layout.pack_predictions(own, held[part], [c[part] for c in codes], level)
            t = self.held.reserve(len(new))
            join_predictions(t, new, new.view(np.float64), t.rows.view(np.float64), rules, work)
            self._count_joined()

    def add_labels(self, events: Labels) -> None:
        events, held = self._admit("labels", events, self.sampling.label_level)
        rules, work = self._rules(), Work(self._found, self.outcomes["labels"], self.delays)
        for start in range(0, len(events), BATCH):
            part = slice(start, start + BATCH)
            own = events if len(events) <= BATCH else events[part]
            new = self.layout.pack_labels(own, held[part])
            # A retraction takes a row, and so does the label that it displaces.
            join_labels(self.held.reserve(2 * len(new)), new, rules, work)
            self._count_joined()

    def note_arrivals(self, summary: Ints) -> None:
        self.outages.note(self.spec, summary, self._now_s)

    def refuse(self, counts: Mapping[tuple[Stream, str, str], int]) -> None:
        self.refused.update({key: int(count) for key, count in counts.items()})

    def lose(self, loss: Loss) -> None:
        if loss.unread:
            self.totals.losses += 1
            self.totals.last_loss_ms = max(self.clock_ms, loss.end_ms)
        if loss.stream == "labels":
            self.outages.blind.append([loss.start_ms - self.spec.wait_ms, loss.end_ms])

    def expect_stragglers(self, until_ms: int) -> None:
        """Assume no negatives before then: producers that were cut off are still retrying."""
        self.outages.hold_until_s = max(self.outages.hold_until_s, until_ms // 1000)

    def advance(self, clock_ms: int) -> None:
        if clock_ms <= self.clock_ms:
            return
        before_s = self._now_s
        self.counts.slide(clock_ms)
        for rows in self.held.reveal(clock_ms + self.spec.ahead_ms):
            self._count_live(rows)
        if self._now_s == before_s:
            return
        self.outages.advance(self.spec, self._now_s)
        due_s = self.outages.settles_before(self.spec, self._now_s)
        if due_s > self.totals.settled_before_s:
            self.totals.settled_before_s = due_s
            for rows in self.held.expire(due_s):
                self._settle(rows)
        self.sampling.advance(clock_ms, self.spec.wait_ms)
        if self.outages.blind:
            forgotten = self._oldest_ms() - self.spec.wait_ms - 1000 * LONGEST_HOLD_S
            self.outages.blind = [p for p in self.outages.blind if p[1] >= forgotten]

    def settle_all(self) -> None:
        """The input has ended. Nothing may be added afterwards."""
        self.outages.finish(self.spec)
        for rows in self.held.reveal(MAX_TIME_MS):
            self._count_live(rows)
        for rows in self.held.expire(NEVER):
            self._settle(rows)

    def shed(self) -> None:
        """Halve the sample: drop half of the held ids, and double the weight of the others."""
        self.sampling.tighten(self.clock_ms)
        level, registers = self.sampling.level, self.held.table.registers
        for rows in self.held.slices():
            self._count_live(removals(rows[self.held.counted(rows)]))
            dropped = ~in_sample(rows[:, ID].view(np.uint64), level)
            labelled = rows[dropped & (rows[:, TIME] & PREDICTION != 0), LABEL] != 0
            registers[[WITH_LABEL, WITHOUT_LABEL]] -= labelled.sum(), (~labelled).sum()
            self.totals.shed += len(labelled)
            rows[dropped, TIME] = 0
            raised = np.maximum(level - (rows[:, TIME] >> LEVEL_SHIFT & LEVEL_MASK), 0)
            rows[:, TIME] += raised * (rows[:, TIME] & PREDICTION != 0) << LEVEL_SHIFT
            self._count_live(rows[self.held.counted(rows)])
        self.held.rebuild()
        self.held.is_rewritten = True

    def ease_sampling(self) -> None:
        """There is memory for twice the sample."""
        self.sampling.ease(self.clock_ms, self.spec.wait_ms)

    def ledger(self) -> Ledger:
        events = {
            (stream, outcome, ""): count
            for stream, counts in self.outcomes.items()
            for outcome, count in zip(OUTCOMES, counts.tolist(), strict=True)
        }
        for key, count in self.refused.items():
            events[key] = events.get(key, 0) + count
        registers, totals = self.held.table.registers, self.totals
        *delays, delay_sum_ms = self.delays.tolist()
        return Ledger(
            clock_ms=self.clock_ms,
            events=events,
            fates={
                "pending": int(registers[WITHOUT_LABEL]),
                "labelled": int(registers[WITH_LABEL]),
                "assumed_negative": totals.assumed_negative,
                "unlabelled": totals.unlabelled,
                "shed": totals.shed,
            },
            matched_labels=sum(delays),
            orphan_labels=totals.orphans,
            delay_counts=tuple(delays),
            delay_sum_s=(totals.delay_sum_ms + delay_sum_ms) / 1000,
            feeds=self.outages.states(self.spec, self._now_s),
            held=len(self.held),
            held_bytes=self.held.nbytes,
            sample_share=0.5 ** self.sampling.prediction_level(self.clock_ms, self.spec.wait_ms),
            losses=totals.losses,
            last_loss_ms=totals.last_loss_ms,
        )

    def snapshot(self) -> Snapshot:
        return Snapshot(self.spec, self.counts.tables(), self.ledger())

    @property
    def _now_s(self) -> int:
        return -(-self.clock_ms // 1000)

    def _admit(self, stream: Stream, events: E, level: int) -> tuple[E, Ints]:
        """Return the events in the sample, and the second from which each is held."""
        if not len(events):
            return events, events.time
        if not self.is_shard:
            self.note_arrivals(summarise(events, self.spec.missing_is_negative))
        held = np.maximum(events.arrival, events.time).clip(self.clock_ms)
        held += 999
        held //= 1000
        if not level:
            return events, held
        kept = in_sample(events.id, level)
        self.outcomes[stream][OUTCOMES.index("sampled_out")] += len(kept) - kept.sum()
        return events[kept], held[kept]

    def _oldest_ms(self) -> int:
        """Where the settled view of the longest window begins."""
        window_ms = max(ms for _, ms in self.spec.windows)
        last = self.counts.end_ms("settled") * BUCKETS_PER_WINDOW // window_ms
        return -(-(last - BUCKETS_PER_WINDOW) * window_ms // BUCKETS_PER_WINDOW)

    def _rules(self) -> Rules:
        spec, layout = self.spec, self.layout
        extra_s = LONGEST_HOLD_S * spec.missing_is_negative
        return Rules(
            spec.wait_ms, spec.wait_s, spec.wait_s + extra_s, self._oldest_ms(),
            layout.first_score, layout.end_of_scores, layout.end_of_prediction,
        )  # fmt: skip

    def _count_joined(self) -> None:
        self._count_live(self.held.take_log())
        self.totals.delay_sum_ms += int(self.delays[-1])
        self.delays[-1] = 0

    def _count_live(self, rows: Ints) -> None:
        self._live.add(rows, self.is_weighted_by_sampling)

    def _settle(self, rows: Ints) -> None:
        is_prediction = rows[:, TIME] & PREDICTION != 0
        if not is_prediction.all():
            ids = rows[~is_prediction, ID].view(np.uint64)
            ids = ids[in_sample(ids, self.sampling.level)]
            self.totals.orphans += len(ids)
            if self.orphan_ids is not None:
                self.orphan_ids.append(ids)
            rows = rows.compress(is_prediction, axis=0)
        bare = rows[:, LABEL] == 0
        if not bare.any():
            self._settled.add(rows, self.is_weighted_by_sampling)
            return
        fates = np.full(len(rows), UNLABELLED, np.int8)
        if self.spec.missing_is_negative:
            held_ms, time = 1000 * (rows[:, HOLD] & SECOND_MASK), rows[:, TIME] >> TIME_SHIFT
            fates[~self.outages.is_blind(self.spec, held_ms, time)] = ASSUMED
        self._settled.add(rows, self.is_weighted_by_sampling, fates)
        rows, fates = rows.compress(bare, axis=0), fates[bare]
        self._live.add(rows, self.is_weighted_by_sampling, fates)
        self._count_live(removals(rows))
        assumed = int(np.count_nonzero(fates == ASSUMED))
        self.totals.assumed_negative += assumed
        self.totals.unlabelled += len(rows) - assumed
        self.held.table.registers[WITHOUT_LABEL] -= len(rows)

    def _idle(self, name: str) -> list[int]:
        """The codes of a segment field that no held row and no kept bucket refers to."""
        if self.clock_ms < self._idle_checked_ms.get(name, 0) + _IDLE_CHECK_MS:
            return []
        self._idle_checked_ms[name] = self.clock_ms
        idle = np.array(self.counts.places[name].last_held_s) < self.totals.settled_before_s
        for spec in self.counts.tallies:
            for tally in self.counts.family(spec) if spec.segment == name and idle.any() else ():
                used = tally.cases().sum(axis=(0, 2)) > 0
                idle[: len(used)] &= ~used
        return list(np.flatnonzero(idle).tolist())
