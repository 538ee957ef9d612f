"""A join and those who follow its changes. Every event of every command goes through `apply`."""

from collections.abc import Callable, Iterable, Sequence

from prmonitor.aggregate.carry_over import reconfigured
from prmonitor.aggregate.comparison.sources import of_windows
from prmonitor.aggregate.counts import Counts, Snapshot
from prmonitor.aggregate.parts import PartsAggregator
from prmonitor.join.changes import Changes
from prmonitor.join.dictionary import Dictionary
from prmonitor.join.join import Join, JoinState
from prmonitor.join.rows import RowLayout
from prmonitor.model.batch import Batch
from prmonitor.model.counters import Counters
from prmonitor.model.spec import JoinSpec, MonitorSpec


class Monitor:
    def __init__(
        self, spec: MonitorSpec, join: Join | JoinState, *subscribers: Callable[[Changes], None]
    ) -> None:
        """With a join that it shares, or the state of one of its own."""
        self.join = join if isinstance(join, Join) else Join(spec.join, join)
        self.followers: Sequence[Monitor] = ()
        """Others on the same join. They count what is applied to this one."""
        counts = Counts(spec, self.join.state.watermark_ms, self._dictionaries(spec))
        self._aggregator = PartsAggregator(counts, RowLayout(self.join.spec))
        self._subscribers = subscribers

    @property
    def counts(self) -> Counts:
        return self._aggregator.counts

    @property
    def with_followers(self) -> tuple["Monitor", ...]:
        return self, *self.followers

    def apply(self, batch: Batch) -> None:
        monitors = self.with_followers
        for own in monitors:
            own.counts.examples.ids.current = batch.id_texts
        self._publish(self.join.apply(batch), monitors)
        for own in monitors:
            own.counts.end_batch(batch)

    def finish(self) -> None:
        self._publish(self.join.finish(), self.with_followers)

    def shed(self) -> None:
        self._publish(self.join.shed(), self.with_followers)

    def reconfigure(self, *specs: MonitorSpec) -> None:
        """Its spec, and each follower's. Those whose spec changes count held predictions afresh.

        Classes and the use of weights must not change.
        """
        join, wanted = self.join, dict(zip(self.with_followers, specs, strict=True))
        changed = [own for own, spec in wanted.items() if spec != own.counts.spec]
        kept = join.spec if len(changed) < len(specs) else None
        self._publish(join.held(remove=True) if changed else (), changed)
        join.reconfigure(JoinSpec.serving([spec.join for spec in specs], kept))
        for own, spec in wanted.items():
            own._count_as(spec, is_changed=own in changed)
        self._publish(join.held() if changed else (), changed)

    def move_to(self, join: Join) -> None:
        """With its followers, to a join that `can_take_over` from theirs."""
        monitors = self.with_followers
        self._publish(self.join.held(remove=True), monitors)
        for own in monitors:
            own.join = join
            own.counts.recode(own._dictionaries(own.counts.spec))
            own._count_as(own.counts.spec, is_changed=True)
        self._publish(join.held(), monitors)

    def counters(self) -> Counters:
        return self.join.counters()

    def snapshot(self) -> Snapshot:
        counts = self.counts
        return Snapshot(counts.spec, counts.tables(), self.counters(), of_windows(counts))

    def _dictionaries(self, spec: MonitorSpec) -> dict[str, Dictionary]:
        return {name: self.join.state.dictionaries[name] for name in spec.segments}

    def _count_as(self, spec: MonitorSpec, is_changed: bool) -> None:
        counts, settled_ms = self.counts, 1000 * (self.join.state.settled_before_s - 1)
        if is_changed:
            counts = reconfigured(counts, spec, self._dictionaries(spec), settled_ms)
        self._aggregator.use(counts, RowLayout(self.join.spec))

    def _publish(self, changes: Iterable[Changes], monitors: Sequence["Monitor"]) -> None:
        for own in changes:
            for monitor in monitors:
                monitor._aggregator(own)
            # Pairs are no predictions of their own.
            for subscriber in self._subscribers if own.partners is None else ():
                subscriber(own)
