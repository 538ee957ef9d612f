"""One monitor's past events, decoded once and kept so that they can be played in order."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import IO, Literal

import numpy as np

from prmonitor.clock import wall_ms
from prmonitor.config.monitor import MonitorConfig
from prmonitor.errors import InputError
from prmonitor.ingest.decode.mismatch import id_mismatch
from prmonitor.ingest.files.reading import Input, InputReader, Progress, read_ahead
from prmonitor.join.changes import Changes
from prmonitor.join.join import JoinState
from prmonitor.kernels.hashing import Hashes
from prmonitor.labels.settlement import Settlement
from prmonitor.model.batch import EXAMPLES_PER_REASON, Batch, Loss, Rejection
from prmonitor.model.counters import EventCounts
from prmonitor.model.events import Events, Labels, Predictions, Stream
from prmonitor.model.spec import FOREVER_MS, MonitorSpec
from prmonitor.model.text import duration, escaped, iso
from prmonitor.monitor import Monitor
from prmonitor.replay.dating import date_by_predictions, is_midnight, place_within_days
from prmonitor.replay.ids import IdFile
from prmonitor.replay.ordering import Ordering
from prmonitor.replay.period import copy_period
from prmonitor.replay.repeats import mixed_ids

_IN_MEMORY_BYTES = 16 << 20
_KINDS: dict[Stream, type[Events]] = {"predictions": Predictions, "labels": Labels}
# From the year 2000 to 2100. Read as seconds they would all be in 1970, and no label ever late.
_DAY_NUMBERS = {"a spreadsheet's day numbers": (36_526, 73_051), "YYYYMMDD": (2e7, 2.1e7)}


IdUse = Literal["nothing", "alerts", "report", "cases"]
"""What the text of ids is needed for. Keeping it costs a sixth of a plain replay."""


@dataclass(frozen=True)
class Wanted:
    """What to keep of the input."""

    period_ms: tuple[int, int] | None = None
    """Of the predictions in files."""
    ids: IdUse = "nothing"


EVENTS_ONLY = Wanted()


@dataclass
class History:
    ordering: Ordering
    ids: IdFile | None = None
    is_dated: bool = True
    labels_are_dated: bool = True
    count_before_ms: int | None = None
    """Predictions that arrived later are still waiting for labels, and in no total."""
    predicted_ms: tuple[int, int] | None = None
    """The earliest and the latest of the predictions' own times."""
    dropped: EventCounts = field(default_factory=Counter)
    examples: list[Rejection] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    id_examples: list[tuple[Stream, bytes]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the reader of the result should know about how the input was understood."""

    @staticmethod
    def empty(config: MonitorConfig, wanted: Wanted, cleanup: ExitStack) -> "History":
        is_shown = wanted.ids == "report" or (wanted.ids == "alerts" and config.bounds)
        has_ids = wanted.ids == "cases" or (is_shown and config.examples)
        fields = len(config.predictions.id) if len(config.predictions.id) > 1 else None
        ids = IdFile(_scratch(cleanup), fields) if has_ids else None
        return History(Ordering(_scratch(cleanup)), ids)

    @property
    def first_ms(self) -> int:
        return self.ordering.first_ms if self.is_dated else 0

    @property
    def last_ms(self) -> int:
        return max(self.ordering.last_ms.values(), default=0) if self.is_dated else 0

    def share_before(self, time_ms: int) -> float:
        return (time_ms - self.first_ms + 1) / (self.last_ms - self.first_ms + 1)

    def add(self, batch: Batch) -> None:
        for events in batch.parts:
            self.ordering.add(events)
        for times in (own.time for own in batch.predictions if len(own)):
            ends = int(times.min()), int(times.max()), *(self.predicted_ms or ())
            self.predicted_ms = min(ends), max(ends)
        for texts in batch.id_texts:
            if self.ids is not None and texts.stream == "predictions":
                self.ids.add(texts)
        self.dropped.update(batch.dropped)
        self.losses += batch.losses
        self.id_examples += batch.id_examples
        self.notes += [f"{text}." for text in batch.score_warnings]
        for new in batch.rejections:
            alike = sum((e.stream, e.reason) == (new.stream, new.reason) for e in self.examples)
            if alike < EXAMPLES_PER_REASON:
                self.examples.append(new)

    def batches(self) -> Iterator[Batch]:
        for batch in read_ahead(self.ordering.batches()):
            # Times that only the labels have still decide their order, and so which one stands.
            yield (
                batch if self.is_dated else Batch(batch.predictions, [*map(_undated, batch.labels)])
            )

    def new_monitor(self, spec: MonitorSpec, *subscribers: Callable[[Changes], None]) -> Monitor:
        # Gaps in the labels change totals only where a missing label is a negative.
        is_totals = spec.longest_ms >= FOREVER_MS
        gaps_matter = spec.missing_is_negative or not is_totals
        settlement = Settlement(watches_labels=self.labels_are_dated and gaps_matter)
        monitor = Monitor(spec, JoinState(self.first_ms, settlement=settlement), *subscribers)
        monitor.apply(Batch(losses=self.losses))
        return monitor

    def require_usable(self) -> None:
        """An empty result would hide that the input was not understood at all."""
        for stream, kind in _KINDS.items():
            examples = [f"{e.where}: {e.detail}" for e in self.examples if e.stream == stream]
            if examples and kind not in self.ordering.last_ms:
                raise InputError("\n  ".join([f"None of the {stream} can be read:", *examples]))
        if mismatch := id_mismatch(self.id_examples, self._lookup):
            if mismatch.is_fatal:
                raise InputError(escaped(mismatch.text))
            self.notes.append(mismatch.text)

    def _lookup(self, stream: Stream, ids: Hashes) -> set[int]:
        parts = self.ordering.having(_KINDS[stream], np.sort(ids))
        return {found for part in parts for found in part.id.tolist()}


def _scratch(cleanup: ExitStack) -> IO[bytes]:
    return cleanup.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES))


def read_files(
    config: MonitorConfig,
    predictions: Input,
    labels: Sequence[Input],
    cleanup: ExitStack,
    progress: Progress,
    wanted: Wanted = EVENTS_ONLY,
) -> History:
    is_same = len(labels) == 1 and labels[0].is_same_as(predictions)
    if is_same and all(source.value is None for source in config.labels.sources):
        labels = ()
    reading = InputReader(config, predictions, labels)
    history = _read(reading, History.empty(config, wanted, cleanup), cleanup, progress)
    may_mix = reading.ids_may_mix_rows and not _is_log(history)
    if may_mix and len(mixed := mixed_ids(history.ordering)):
        reading.keep_rows_apart(mixed)
        history = _read(reading, History.empty(config, wanted, cleanup), cleanup, progress)
        if history.ids:
            history.ids.fields = len(config.predictions.id)  # Without the scores.
        history.notes.append(
            f"In {predictions.title}, ids repeat with other scores and labels ({len(mixed):,} of "
            "them), so each of their rows is a case of its own. Live, only the earliest counts."
        )
    history.require_usable()
    if not (config.predictions.time_unit or config.predictions.time_format):
        _refuse_day_numbers(history, predictions.title)
    if wanted.period_ms:
        _keep_period(history, wanted.period_ms, predictions.title, cleanup)
    if history.labels_are_dated and config.labels.missing == "negative":
        _note_early_end(history, config.labels.wait.ms)
    return history


def _read(
    reading: InputReader, history: History, cleanup: ExitStack, progress: Progress
) -> History:
    history.is_dated, history.notes = reading.is_dated, list(reading.notes)
    history.labels_are_dated = reading.is_dated and reading.labels_are_dated
    undated, by_day = Ordering(_scratch(cleanup)), Ordering(_scratch(cleanup))
    for batch in read_ahead(reading.batches(progress, wall_ms())):
        parts, batch.labels = batch.labels, []
        for part in parts:
            source = int(part.source[0])
            if reading.is_dated and source in reading.undated_sources:
                undated.add(part)
            elif (
                reading.is_dated
                and (days := is_midnight(part.time, reading.label_zones[source])).any()
            ):
                by_day.add(part[days])
                batch.labels.append(part[~days])
            else:
                batch.labels.append(part)
        history.add(batch)
    if Predictions in history.ordering.last_ms:
        # The gaps between days are no outages.
        history.labels_are_dated &= by_day.rows(Labels) <= history.ordering.rows(Labels)
        if undated.last_ms:
            date_by_predictions(undated, history.ordering)
        if by_day.last_ms:
            place_within_days(by_day, history.ordering)
    return history


def _keep_period(
    history: History, period_ms: tuple[int, int], title: str, cleanup: ExitStack
) -> None:
    if not history.is_dated:
        raise InputError(f"--since and --until need times, and {title} has none.")
    whole, kept = history.ordering, Ordering(_scratch(cleanup))
    history.dropped.update(copy_period(whole, *period_ms, kept))
    if Predictions not in kept.last_ms:
        span = " to ".join(iso(ms, "seconds") for ms in history.predicted_ms or ())
        raise InputError(f"{title} has no predictions in that period. It has {span or 'none'}.")
    history.ordering = kept
    history.predicted_ms = max(kept.first_ms, period_ms[0]), kept.last_ms[Predictions]


def _is_log(history: History) -> bool:
    """Most labels are in rows without a score, so they are meant to join by id."""
    reasons = "missing_score", "bad_score", "missing_decision"  # NULL is a bad score.
    unscored = sum(history.dropped["predictions", "rejected", reason] for reason in reasons)
    return 2 * unscored >= history.ordering.rows(Labels)


def _note_early_end(history: History, wait_ms: int) -> None:
    ends = history.ordering.last_ms
    if Labels in ends and (early_ms := ends.get(Predictions, 0) - ends[Labels]) > wait_ms:
        history.notes.append(
            f"The labels end {duration(early_ms)} before the predictions do. All predictions "
            "after that count as negatives."
        )


def _refuse_day_numbers(history: History, title: str) -> None:
    first_s, last_s = history.first_ms / 1000, history.last_ms / 1000
    for what, (lowest, highest) in _DAY_NUMBERS.items():
        if lowest <= first_s and last_s <= highest:
            raise InputError(
                f"{title}: times such as {first_s:.10g} look like {what}. Write them as ISO 8601 "
                "or name their `time_format`; if they are seconds since 1970, set `time_unit: s`."
            )


def _undated(labels: Labels) -> Labels:
    return replace(labels, time=np.zeros_like(labels.time), arrival=np.zeros_like(labels.time))
