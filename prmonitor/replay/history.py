"""One monitor's past events, decoded once and kept so that they can be played in order."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from prmonitor.config.schema import MonitorConfig
from prmonitor.core.events import Events, Labels, Predictions
from prmonitor.core.monitor import Monitor
from prmonitor.core.outages import Outages
from prmonitor.core.reports import Loss, Refusal
from prmonitor.core.snapshot import Stream
from prmonitor.core.spec import MonitorSpec
from prmonitor.errors import InputError
from prmonitor.ingest.files.ahead import ahead
from prmonitor.ingest.files.reading import Input, Progress, Reading
from prmonitor.ingest.source import Delivery
from prmonitor.replay.ordering import Batch, E, Ordering

EXAMPLES_PER_REASON = 3
_IN_MEMORY_BYTES = 16 << 20


class _NoLabelOutages(Outages):
    """Labels that do not say when they came cannot show that their feed was down."""

    def _is_overdue(self, now_s: int, predicted: int) -> bool:
        return False


@dataclass
class History:
    ordering: Ordering
    is_dated: bool = True
    labels_are_dated: bool = True
    count_before_ms: int | None = None
    """Predictions that arrived later are still waiting for labels, and in no total."""
    refused: Counter[tuple[Stream, str, str]] = field(default_factory=Counter)
    examples: list[Refusal] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the reader of the result should know about how the input was understood."""

    @staticmethod
    def empty(cleanup: ExitStack) -> "History":
        scratch = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        return History(Ordering(cleanup.enter_context(scratch)))

    @property
    def first_ms(self) -> int:
        return self.ordering.first_ms if self.is_dated else 0

    @property
    def last_ms(self) -> int:
        return max(self.ordering.last_ms.values(), default=0) if self.is_dated else 0

    def share_before(self, time_ms: int) -> float:
        return (time_ms - self.first_ms + 1) / (self.last_ms - self.first_ms + 1)

    def add(self, delivery: Delivery) -> None:
        for predictions in delivery.predictions:
            self.ordering.add(predictions)
        for labels in delivery.labels:
            self.ordering.add(labels)
        self.refused.update(delivery.refused)
        self.losses += delivery.losses
        for new in delivery.examples:
            alike = sum((e.stream, e.reason) == (new.stream, new.reason) for e in self.examples)
            if alike < EXAMPLES_PER_REASON:
                self.examples.append(new)

    def batches(self) -> Iterator[Batch]:
        for batch in ahead(self.ordering.batches()):
            # Times that only the labels have still decide their order, and so which one stands.
            yield batch if self.is_dated else Batch(batch.predictions, _undated(batch.labels))

    def new_monitor(self, spec: MonitorSpec) -> Monitor:
        outages = Outages() if self.labels_are_dated else _NoLabelOutages()
        monitor = Monitor(spec, self.first_ms, outages=outages)
        for loss in self.losses:
            monitor.lose(loss)
        return monitor

    def require_usable(self) -> None:
        """An empty result would hide that the input was not understood at all."""
        kinds: dict[Stream, type[Events]] = {"predictions": Predictions, "labels": Labels}
        for stream, kind in kinds.items():
            examples = [f"{e.where}: {e.detail}" for e in self.examples if e.stream == stream]
            if examples and kind not in self.ordering.last_ms:
                raise InputError("\n  ".join([f"None of the {stream} can be read:", *examples]))


def read_files(
    config: MonitorConfig,
    predictions: Input,
    labels: Sequence[Input],
    cleanup: ExitStack,
    progress: Progress,
) -> History:
    reading = Reading(config, predictions, labels)
    history = History.empty(cleanup)
    history.is_dated, history.notes = reading.is_dated, reading.notes
    history.labels_are_dated = reading.is_dated and reading.labels_are_dated
    undated = History.empty(cleanup).ordering
    for delivery in ahead(reading.deliveries(progress)):
        for part in list(delivery.labels) if reading.is_dated else ():
            if int(part.source[0]) in reading.undated_sources:
                undated.add(part)
                delivery.labels = [other for other in delivery.labels if other is not part]
        history.add(delivery)
    if undated.last_ms:
        _date_by_predictions(undated, history.ordering)
    history.require_usable()
    return history


def _date_by_predictions(undated: Ordering, ordering: Ordering) -> None:
    """Give each label the time of its prediction. One that has none gets that of some other."""
    known = [pl.DataFrame({"id": part.id, "time": part.time}) for part in ordering.predictions()]
    table = pl.concat(known).sort("id", "time") if known else pl.DataFrame({"id": 0, "time": 0})
    ids, times = table["id"].to_numpy(), table["time"].to_numpy()
    for batch in undated.batches():
        if (labels := batch.labels) is not None:
            # Searching in order of id stays within the cache.
            order, time = labels.id.argsort(), np.empty_like(labels.time)
            time[order] = times.take(ids.searchsorted(labels.id[order]), mode="clip")
            ordering.add(replace(labels, time=time, arrival=time))


def _undated(events: E | None) -> E | None:
    if events is None:
        return None
    return replace(events, time=np.zeros_like(events.time), arrival=np.zeros_like(events.time))
