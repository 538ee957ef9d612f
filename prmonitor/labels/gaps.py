"""Periods in which labels that were expected did not come, and whether they came afterwards."""

from dataclasses import dataclass, field

from prmonitor.model.events import Floats

HICCUP_S = 10
"""A gap this short is a delay and not a loss, unless it is a tenth of the wait."""
_REACH = 100
"""A gap matters to predictions while it is more than a hundredth of their age."""
_REPAID = 0.9
"""Of what a gap owes. The rate that it was reckoned from is not exact."""


@dataclass(frozen=True)
class Debt:
    """What must come for a gap to have been a pause. Counts are since the feed's start."""

    labels: float
    predictions: float
    """Those that had come, and those that had fallen due, as the gap began."""
    rate: float
    """Labels for each prediction."""
    owed: float
    due_s: int


@dataclass(frozen=True)
class Gap:
    start_s: int
    end_s: int
    share: float = 1.0
    """Of its source's labels."""
    debt: Debt | None = None
    hole_s: int = 0
    """While a backlog may fill it by its labels' own times: how long a hole in those is a loss."""
    taught_s: int = 0
    """The length of the stop that it was learned as, if that depends on its labels coming."""

    def is_lost(self, now_s: float) -> bool:
        """No backlog has filled most of it, and none will."""
        is_left = 2 * (self.end_s - self.start_s) > self.taught_s
        return is_left and not self.hole_s and now_s > self.due_s()

    def due_s(self) -> int:
        """A backlog may take twice as long to work off as it took to build up."""
        return self.end_s + 2 * (self.end_s - self.start_s)

    def is_repaid(self, seconds: Floats, labels: Floats, predictions: Floats) -> bool:
        """Given the counts up to each of these seconds."""
        if (debt := self.debt) is None or debt.due_s < seconds[0]:
            return False
        short = debt.rate * (predictions - debt.predictions) - (labels - debt.labels)
        is_in_time = (self.end_s <= seconds) & (seconds <= debt.due_s)
        return bool((is_in_time & (short <= (1 - _REPAID) * debt.owed)).any())

    def period_ms(self, most_s: int, weight: float) -> tuple[int, int]:
        """Of the predictions that it matters to. `weight` is its source's share of all labels."""
        reach_s = min(most_s, int(_REACH * (self.end_s - self.start_s) * self.share * weight))
        return 1000 * (self.start_s - reach_s), 1000 * self.end_s


@dataclass
class GapLog:
    gaps: list[Gap] = field(default_factory=list)

    def repay(self, seconds: Floats, labels: Floats, predictions: Floats) -> None:
        self.gaps = [gap for gap in self.gaps if not gap.is_repaid(seconds, labels, predictions)]

    def forgive(self, second: int | None) -> None:
        """The gap at this time has turned out to be the first of a habit."""
        if second is not None:
            self.gaps = [gap for gap in self.gaps if not gap.start_s <= second <= gap.end_s]


def least_loss_s(wait_s: int) -> float:
    return min(HICCUP_S, wait_s / 10)
