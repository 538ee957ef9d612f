"""Finding the field that tells two models apart, when both score one id.

The join counts such conflicts, but it has only hashes. So now and then a few predictions are
remembered here, whole, and compared with any that repeat their ids.
"""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from prmonitor.config.values import Path
from prmonitor.ingest.decode import kinds
from prmonitor.ingest.decode.column import MAX_SEGMENT_BYTES, Mask
from prmonitor.ingest.decode.records import Records
from prmonitor.model.batch import CONFLICT, Rejection
from prmonitor.model.events import Predictions

_ROUND_MS, _ROUND_BATCHES, _ROUND_EVENTS = 60_000, 64, 200_000
"""A round begins this often, and ends after this much. It takes a few milliseconds."""
_NEXT_ROUND_EVENTS = 2_000_000
"""Or after so many, as in a replay, where the time stands still."""
_REMEMBERED, _ENOUGH_PAIRS = 32, 4
_LARGEST_BYTES = 1 << 16
_FILTER_SHIFT = 52
"""A table of the hashes' top bits rules out nearly all ids, and is quicker than a search."""
_USUAL_NAME = re.compile(r"model|version|variant|role|deploy|experiment|arm", re.IGNORECASE)


class ConflictWatch:
    def __init__(self, taken: Collection[str]) -> None:
        """`taken` are the paths that have another use."""
        self._taken = taken
        self._begin(-_ROUND_MS)

    def _begin(self, now_ms: int) -> None:
        self._began_ms, self._batches, self._events = now_ms, 0, 0
        self._first: dict[int, tuple[list[float], bytes]] = {}
        self._pairs: list[tuple[bytes, bytes]] = []

    def examples(
        self, records: Records, rows: Mask, events: Predictions, now_ms: int
    ) -> list[Rejection]:
        """One that names the field, at most once a round. `events` were read from these rows."""
        if abs(now_ms - self._began_ms) >= _ROUND_MS or self._events >= _NEXT_ROUND_EVENTS:
            self._begin(now_ms)
        is_over = self._batches >= _ROUND_BATCHES or self._events >= _ROUND_EVENTS
        self._batches, self._events = self._batches + 1, self._events + len(events)
        if is_over:
            return []
        ids = events.id[:_ROUND_EVENTS]
        may_repeat = np.zeros(1 << 64 - _FILTER_SHIFT, np.bool_)
        watched = np.array([*self._first, *ids[: _REMEMBERED - len(self._first)]], np.uint64)
        may_repeat[watched >> _FILTER_SHIFT] = True
        candidates = np.flatnonzero(may_repeat[(ids >> _FILTER_SHIFT).view(np.int64)])
        if not len(found := candidates[np.isin(ids[candidates], watched)][: 8 * _REMEMBERED]):
            return []
        whole = records.whole(numbers := np.flatnonzero(rows)[found])
        for own, (i, row) in enumerate(zip(found.tolist(), numbers.tolist(), strict=True)):
            if whole.kind[own] != kinds.MAP or whole.end[own] - whole.start[own] > _LARGEST_BYTES:
                continue
            score = events.score[i].tolist()
            first_score, first = self._first.setdefault(int(ids[i]), (score, whole.raw(own)))
            if score != first_score:
                self._pairs.append((first, whole.raw(own)))
            if len(self._pairs) == _ENOUGH_PAIRS:
                self._batches, field = _ROUND_BATCHES, self._telling_field()
                example = Rejection("predictions", CONFLICT, _advice(field), records.place(row))
                return [example] if field else []
        return []

    def _telling_field(self) -> str:
        """It differs within every pair, and has few values."""
        pairs = [[dict(_scalars(_parsed(text))) for text in pair] for pair in self._pairs]
        sizes = {
            path: len({own.get(path) for pair in pairs for own in pair})
            for path in {path for pair in pairs for own in pair for path in own} - {*self._taken}
            if all(first.get(path) != second.get(path) for first, second in pairs)
        }
        few = [p for p, n in sizes.items() if n <= _ENOUGH_PAIRS // 2 or _USUAL_NAME.search(p)]
        return min(
            few, key=lambda path: (not _USUAL_NAME.search(path), sizes[path], path), default=""
        )


def _advice(field: str) -> str:
    return (
        f"`{field}` tells apart the models that score one id. Set `predictions.variant: {field}` "
        "to count each on its own, or keep one with `where`"
    )


def _parsed(text: bytes) -> Any:
    """Our own parser takes a little more than JSON."""
    try:
        return json.loads(text.decode(errors="replace"), strict=False)
    except ValueError:
        return None


def _scalars(value: Any, steps: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name in filter(str.isprintable, filter(None, value)):
            yield from _scalars(value[name], (*steps, name))
    elif isinstance(value, str | int | float) and 0 < len("".join(steps)) <= MAX_SEGMENT_BYTES:
        yield Path.of("value", steps).text, value
