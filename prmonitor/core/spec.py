"""What a monitor counts."""

from dataclasses import dataclass
from typing import Literal

from prmonitor.core.events import MAX_AHEAD_MS

View = Literal["live", "settled"]
VIEWS: tuple[View, ...] = ("live", "settled")
BUCKETS_PER_WINDOW = 60
FOREVER_MS = 60 << 44
"""A window so long that all of history falls into its first bucket."""


@dataclass(frozen=True)
class TallySpec:
    """One table of counts by time bucket, segment value and score bin."""

    view: View
    """`live` ends now and holds every prediction; `settled` ends `wait` ago, with the settled."""
    window_ms: int
    """Buckets are a sixtieth of this wide: time t lies in bucket `t * 60 // window_ms`."""
    thresholds: tuple[float, ...] | None
    """Ascending. None stands for the fine grid."""
    buckets: int = BUCKETS_PER_WINDOW + 1
    """How many are kept, the one in progress included."""
    target: int = 0
    """The class that is counted against the rest; 0 without classes."""
    top: bool = False
    """Flag a prediction when the target has its highest score. `thresholds` must be (1.0,)."""
    segment: str | None = None
    """The segment field to split by."""


@dataclass(frozen=True)
class MonitorSpec:
    wait_ms: int
    missing_is_negative: bool
    thresholds: tuple[tuple[float, ...], ...]
    """Ascending, for each class; one entry without classes."""
    windows: tuple[tuple[str, int], ...]
    """Name and length in milliseconds."""
    classes: tuple[str, ...] = ()
    segments: tuple[str, ...] = ()
    max_segment_values: int = 50
    prediction_weights: bool = False
    label_weights: bool = False
    extra: tuple[TallySpec, ...] = ()
    """Kept besides the windows' own tallies: what alert rules and estimates read."""

    @property
    def wait_s(self) -> int:
        """Holds are kept in whole seconds, rounded up."""
        return -(-self.wait_ms // 1000)

    @property
    def longest_window_ms(self) -> int:
        return max((ms for _, ms in self.windows if ms != FOREVER_MS), default=0)

    @property
    def ahead_ms(self) -> int:
        """How far past the clock live tallies reach. Later predictions enter as it comes near."""
        return min(MAX_AHEAD_MS, *(ms for _, ms in self.windows))

    def window_tallies(self, window_ms: int, view: View, target: int) -> list[TallySpec]:
        """The curve, the totals, each segment field, and with classes the top-class counts."""
        thresholds = self.thresholds[target]
        specs = [TallySpec(view, window_ms, None, target=target)]
        for segment in (None, *self.segments):
            specs.append(TallySpec(view, window_ms, thresholds, target=target, segment=segment))
        if self.classes:
            specs.append(TallySpec(view, window_ms, (1.0,), target=target, top=True))
        return specs

    def tallies(self) -> list[TallySpec]:
        specs = [
            spec
            for _, window_ms in self.windows
            for view in VIEWS
            # A window that never ends is read once, when everything has settled.
            if view == "settled" or window_ms != FOREVER_MS
            for target in range(len(self.thresholds))
            for spec in self.window_tallies(window_ms, view, target)
        ]
        return list(dict.fromkeys([*specs, *self.extra]))
