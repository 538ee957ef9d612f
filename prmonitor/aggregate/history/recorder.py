"""Counting into the history. Changes gather in a table, and are folded into buckets in bulk."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from prmonitor.aggregate.cells import Columns
from prmonitor.aggregate.history.buckets import Buckets
from prmonitor.aggregate.history.cells import Cells, summed
from prmonitor.aggregate.history.pending import BinOf, Codes, Pending
from prmonitor.join.dictionary import Dictionary
from prmonitor.model.events import Ints
from prmonitor.model.spec import WHOLE, MonitorSpec, Part


class Recorder:
    """Follows one view's changes for good: see `Resolution.view`. Idle, it costs nothing."""

    def __init__(
        self, spec: MonitorSpec, dictionaries: Mapping[str, Dictionary], watermark_ms: int
    ) -> None:
        self.buckets = Buckets(self._merge, spec.history, watermark_ms)
        self.branches: dict[Part, Recorder] = {}
        self._spec, self._dictionaries, self._part = spec, dictionaries, WHOLE
        self._pending: Pending | None = None

    def branch(self, part: Part, spec: MonitorSpec) -> "Recorder":
        """For a part of the monitor. It counts into the same buckets, under its own name."""
        new = self.branches[part] = Recorder(spec, self._dictionaries, 0)
        new.buckets, new._part = self.buckets, part
        return new

    def add(
        self, target: int, times: Ints, columns: Columns, codes: Codes,
        top: NDArray[np.int32] | None, bin_of: BinOf, watermark_ms: int,
    ) -> None:  # fmt: skip
        """`top` is 1 where the class has the highest score."""
        names = [self._dictionaries[field].names for field in self._spec.segments]
        pending, moments = self._pending, columns[2].shape[1]
        if pending and (pending.is_full or (pending.names, pending.moments) != (names, moments)):
            self.buckets.age(watermark_ms)
            self.flush()
        self._pending = self._pending or Pending(self._spec, self._part, names, moments, bin_of)
        self._pending.add(target, self.buckets.starts(times), columns, codes, top)

    def flush(self) -> None:
        """Bring `buckets` up to date."""
        for branch in self.branches.values():
            branch.flush()
        pending, self._pending, buckets = self._pending, None, self.buckets
        if not pending or not (found := dict(pending.by_bucket())):
            return
        parts, named = defaultdict(list), self.named()
        # The buckets may have aged meanwhile.
        for span, cells in zip(buckets.spans(np.array([*found])), found.values(), strict=True):
            parts[span].append(cells)
        for span, own in parts.items():
            stored = [Cells.decode(buckets.values[span])] if span in buckets.values else []
            buckets.put(span, [summed(own + stored, named).encode()])

    def named(self) -> set[tuple[str, str]]:
        """The fields and values that have a code now."""
        return {(field, value) for field, own in self._dictionaries.items() for value in own.names}

    def _merge(self, values: Sequence[bytes]) -> bytes:
        return summed([Cells.decode(value) for value in values], self.named()).encode()
