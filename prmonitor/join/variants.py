"""The variants that a join knows: their codes in its rows, and their traffic."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from prmonitor.join.dictionary import OVERFLOW, Dictionary
from prmonitor.model.events import OTHER_SEGMENT, Ints, Predictions, Segment
from prmonitor.model.variants import Traffic, retired

_RECENT_MS = 3_600_000
"""In recent traffic, a prediction fades by a factor of e in this time."""


@dataclass
class Variants:
    """It is stored under these names."""

    dictionary: Dictionary = field(default_factory=Dictionary)
    traffic: dict[str, Traffic] = field(default_factory=dict)
    recent: dict[str, float] = field(default_factory=dict)
    recent_ms: int = 0
    """When `recent` was true."""

    def encode(self, events: Predictions, held_s: int, limit: int) -> NDArray[np.uint16]:
        """Code each prediction, and note it in the traffic."""
        variant = events.variant or Segment(np.zeros(len(events), np.int32), (OTHER_SEGMENT,))
        seen_ms = np.maximum(events.arrival, events.time)
        latest_ms, names = int(seen_ms.max()), self.dictionary.names
        codes = self.dictionary.encode(variant, held_s, limit, 0)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            own, known = seen_ms[codes == code], self.traffic.get(names[code])
            if known is None:
                earlier = seen_ms < (first_ms := int(own.min()))
                before = self._recent_at(first_ms, codes[earlier], seen_ms[earlier])
                counted = sum(other.predictions for other in self.traffic.values())
                known = Traffic(first_ms, first_ms, 0, counted + int(earlier.sum()), before)
            last_ms = max(known.last_ms, int(own.max()))
            self.traffic[names[code]] = replace(known, last_ms=last_ms)
        for code, count in enumerate(np.bincount(codes).tolist()):
            if count:
                known = self.traffic[names[code]]
                self.traffic[names[code]] = replace(known, predictions=known.predictions + count)
        latest_ms = max(latest_ms, self.recent_ms)
        self.recent, self.recent_ms = self._recent_at(latest_ms, codes, seen_ms), latest_ms
        return codes

    def note_pairs(self, codes: NDArray[np.uint16], behind_ms: Ints, sign: int) -> None:
        """Add or take back pairs, by the variant of the later prediction and how late it is."""
        counts, sums = np.bincount(codes), np.bincount(codes, behind_ms.clip(0))
        for code in np.flatnonzero(counts).tolist():
            known = self.traffic[name := self.dictionary.names[code]]
            self.traffic[name] = replace(
                known,
                followed=known.followed + sign * int(counts[code]),
                behind_ms=known.behind_ms + sign * int(sums[code]),
            )

    def forget(self, unused_before_s: int, window_ms: int) -> None:
        """Retired variants that were last held before then give their places up."""
        dictionary = self.dictionary
        in_use = self.traffic.keys() - retired(self.traffic, window_ms)
        for code, name in enumerate(dictionary.names):
            if name and name not in in_use and dictionary.last_held_s[code] < unused_before_s:
                self.traffic.pop(name, None)
                self.recent.pop(name, None)
                dictionary.last_held_s[code] = 0
                if code != OVERFLOW:
                    dictionary.release(name)

    def until(self, watermark_ms: int) -> dict[str, Traffic]:
        """One whose partitions are read ahead of the watermark must not seem to outlast others."""
        return {
            name: replace(own, last_ms=max(min(own.last_ms, watermark_ms), own.first_ms))
            for name, own in self.traffic.items()
        }

    def rewind(self, to_ms: int) -> None:
        self.recent_ms = min(self.recent_ms, to_ms)
        for name, own in self.traffic.items():
            first_ms, last_ms = min(own.first_ms, to_ms), min(own.last_ms, to_ms)
            self.traffic[name] = replace(own, first_ms=first_ms, last_ms=last_ms)

    def _recent_at(self, at_ms: int, codes: NDArray[np.uint16], seen_ms: Ints) -> dict[str, float]:
        """With these predictions, none of which is later."""
        names, faded = self.dictionary.names, np.exp(min(self.recent_ms - at_ms, 0) / _RECENT_MS)
        gains = np.bincount(codes, np.exp((seen_ms - at_ms) / _RECENT_MS), len(names))
        sums = {n: float(faded * self.recent.get(n, 0) + gains[i]) for i, n in enumerate(names)}
        return {name: total for name, total in sums.items() if total}
