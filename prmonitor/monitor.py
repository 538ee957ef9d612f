"""A join and those who follow its changes. Every event of every command goes through `apply`."""

from collections.abc import Callable, Iterable

from prmonitor.aggregate.carry_over import reconfigured
from prmonitor.aggregate.comparison.sources import of_windows
from prmonitor.aggregate.counts import Counts, Snapshot
from prmonitor.aggregate.parts import PartsAggregator
from prmonitor.join.changes import Changes
from prmonitor.join.join import Join, JoinState
from prmonitor.model.batch import Batch
from prmonitor.model.counters import Counters
from prmonitor.model.spec import MonitorSpec


class Monitor:
    def __init__(
        self, spec: MonitorSpec, state: JoinState, *subscribers: Callable[[Changes], None]
    ) -> None:
        self.join = Join(spec.join, state)
        self._aggregator = PartsAggregator(Counts(spec, state.watermark_ms, state.dictionaries))
        self._subscribers = subscribers

    @property
    def counts(self) -> Counts:
        return self._aggregator.counts

    def apply(self, batch: Batch) -> None:
        self.counts.examples.ids.current = batch.id_texts
        self._publish(self.join.apply(batch))
        self.counts.end_batch(batch)

    def finish(self) -> None:
        self._publish(self.join.finish())

    def shed(self) -> None:
        self._publish(self.join.shed())

    def leave_pool(self) -> None:
        self._publish(self.join.leave_pool())

    def reconfigure(self, spec: MonitorSpec) -> None:
        """Held predictions are counted afresh. Classes and the use of weights must not change."""
        if spec == self.counts.spec:
            return
        self._publish(self.join.held(remove=True))
        self.join.reconfigure(spec.join)
        state = self.join.state
        settled_ms = 1000 * (state.settled_before_s - 1)
        self._aggregator.use(reconfigured(self.counts, spec, state.dictionaries, settled_ms))
        self._publish(self.join.held())

    def counters(self) -> Counters:
        return self.join.counters()

    def snapshot(self) -> Snapshot:
        counts = self.counts
        return Snapshot(counts.spec, counts.tables(), self.counters(), of_windows(counts))

    def _publish(self, changes: Iterable[Changes]) -> None:
        for own in changes:
            self._aggregator(own)
            # Pairs are no predictions of their own.
            for subscriber in self._subscribers if own.partners is None else ():
                subscriber(own)
