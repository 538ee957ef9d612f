"""Both ends of the shuffle: deliveries into parcels for each shard, and parcels into a monitor."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from prmonitor.cluster import parcels
from prmonitor.core.arrivals import summarise
from prmonitor.core.events import Labels, Predictions, Segment
from prmonitor.core.monitor import Monitor
from prmonitor.core.reports import Loss
from prmonitor.core.rewind import rewind
from prmonitor.core.spec import MonitorSpec
from prmonitor.ingest.source import Delivery

_SECONDS_PER_PARCEL = 20_000
_LOSSES_PER_PARCEL = 10_000


@dataclass(frozen=True)
class News:
    """What a replica tells every shard after its events."""

    lanes: Sequence[int]
    clock_ms: int
    """Whatever reached these lanes before then has been sent."""
    caught_up_in: int | None = None
    """The group's generation, once the lanes have been read to their ends in it."""
    stragglers_until_ms: int = 0


class Outbox:
    """What one monitor has read since the last commit."""

    def __init__(self, spec: MonitorSpec, shards: int, clock_ms: int) -> None:
        self.clock_ms = clock_ms
        self._spec, self._shards = spec, shards
        self._waiting = Delivery()

    @property
    def size(self) -> int:
        return self._waiting.size

    def add(self, delivery: Delivery) -> None:
        """Holds are fixed here, so that they do not depend on how long the shuffle takes."""
        if delivery.rewind_ms is not None:
            self.clock_ms = self._waiting.rewind_ms = to_ms = delivery.rewind_ms
            for events in (*self._waiting.predictions, *self._waiting.labels):
                events.arrival.clip(None, to_ms, out=events.arrival)
        waiting, clock_ms = self._waiting, self.clock_ms
        for events in filter(len, delivery.predictions):
            waiting.predictions.append(replace(events, arrival=events.arrival.clip(clock_ms)))
        for labels in filter(len, delivery.labels):
            waiting.labels.append(replace(labels, arrival=labels.arrival.clip(clock_ms)))
        waiting.refused += delivery.refused
        waiting.losses += delivery.losses
        self.clock_ms = max(clock_ms, delivery.clock_ms or 0)

    def empty(self, news: News) -> Iterator[tuple[int, bytes]]:
        """Each parcel with the shard that it is for."""
        waiting, self._waiting = self._waiting, Delivery()
        predictions = Predictions.concatenate(waiting.predictions) if waiting.predictions else None
        labels = Labels.concatenate(waiting.labels) if waiting.labels else None
        first = list(self._arrivals(predictions, labels))
        if waiting.rewind_ms is not None:
            first.insert(
                0, parcels.pack({"kind": "rewind", "lanes": news.lanes, "ms": waiting.rewind_ms})
            )
        for parcel in first:
            yield from ((shard, parcel) for shard in range(self._shards))
        for events in filter(None, (predictions, labels)):
            for shard, own in enumerate(parcels.divide(events, self._shards)):
                yield from ((shard, p) for p in parcels.pack_events(own, self._spec.segments))
        if waiting.refused:
            counts = [(*key, int(count)) for key, count in waiting.refused.items()]
            yield news.lanes[0], parcels.pack({"kind": "refused", "counts": counts})
        losses = [astuple(loss) for loss in waiting.losses]
        last = [
            parcels.pack({"kind": "losses", "losses": losses[start : start + _LOSSES_PER_PARCEL]})
            for start in range(0, len(losses), _LOSSES_PER_PARCEL)
        ]
        for parcel in (*last, parcels.pack({"kind": "news", "news": vars(news)})):
            yield from ((shard, parcel) for shard in range(self._shards))

    def _arrivals(self, predictions: Predictions | None, labels: Labels | None) -> Iterator[bytes]:
        """Each shard follows the whole feeds: its own share of them would seem to have gaps."""
        if predictions:
            for name, segment in zip(self._spec.segments, predictions.segments, strict=True):
                common = _most_frequent(segment, self._spec.max_segment_values)
                yield parcels.pack({"kind": "common", "field": name, "values": common})
        for events in (own for own in (predictions, labels) if own):
            summary = summarise(events, self._spec.missing_is_negative)
            for start in range(0, len(summary), _SECONDS_PER_PARCEL):
                rows = summary[start : start + _SECONDS_PER_PARCEL]
                yield parcels.pack({"kind": "arrivals"}, {"summary": rows})


def _most_frequent(segment: Segment, limit: int) -> list[str]:
    frequency = np.bincount(segment.codes, minlength=len(segment.values))
    codes = np.argsort(-frequency, kind="stable")[: min(limit, np.count_nonzero(frequency))]
    return [segment.values[code] or " " for code in codes]


@dataclass
class Inbox:
    """One monitor of one shard, and how far each lane has got."""

    monitor: Monitor
    clocks_ms: list[int]
    caught_up_in: dict[int, int | None] = field(default_factory=dict)
    """By lane."""

    def __post_init__(self) -> None:
        self.monitor.is_shard = True

    def is_caught_up(self, generation: int) -> bool:
        return Counter(self.caught_up_in.values())[generation] == len(self.clocks_ms)

    def receive(self, parcel: bytes | memoryview) -> None:
        head, columns = parcels.unpack(parcel)
        monitor = self.monitor
        match head["kind"]:
            case "predictions":
                fields = monitor.spec.segments
                monitor.add_predictions(parcels.unpack_predictions(head, columns, fields))
            case "labels":
                monitor.add_labels(Labels(**columns))
            case "arrivals":
                monitor.note_arrivals(columns["summary"])
            case "common":
                self._give_places(head["field"], head["values"])
            case "refused":
                monitor.refuse({(s, outcome, why): n for s, outcome, why, n in head["counts"]})
            case "losses":
                for loss in head["losses"]:
                    monitor.lose(Loss(*loss))
            case "rewind":
                for lane in head["lanes"]:
                    self.clocks_ms[lane] = head["ms"]
                rewind(monitor, head["ms"])
            case "news":
                self._hear(News(**head["news"]))

    def _give_places(self, name: str, values: list[str]) -> None:
        """So that above the cap, all shards name the same values."""
        if places := self.monitor.counts.places.get(name):
            for value in values:
                if code := places.place(value, self.monitor.spec.max_segment_values):
                    held_s = self.monitor.clock_ms // 1000
                    places.last_held_s[code] = max(places.last_held_s[code], held_s)

    def _hear(self, news: News) -> None:
        for lane in news.lanes:
            self.clocks_ms[lane] = max(self.clocks_ms[lane], news.clock_ms)
            self.caught_up_in[lane] = news.caught_up_in
        self.monitor.expect_stragglers(news.stragglers_until_ms)
        self.monitor.advance(min(self.clocks_ms))
