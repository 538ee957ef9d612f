"""When events came, by the second: all that the watch for outages needs to know of them."""

from collections.abc import Iterator

import numpy as np

from prmonitor.core.events import Ints, Labels, Predictions

PREDICTED = 0
"""The channel of predictions. Label source n has 2n + 1 for arrivals and 2n + 2 for own times."""


def summarise(events: Predictions | Labels, with_times: bool) -> Ints:
    """Rows of a channel, a second, and a number of events."""
    if isinstance(events, Predictions):
        return _by_second(PREDICTED, events.arrival)
    parts = []
    for source in range(int(events.source.min()), int(events.source.max()) + 1):
        own = events.source == source
        if own.any():
            parts.append(_by_second(2 * source + 1, events.arrival[own]))
            parts += [_by_second(2 * source + 2, events.time[own])] if with_times else []
    return np.concatenate(parts)


def channels(summary: Ints) -> Iterator[tuple[int, Ints]]:
    """Each channel with its rows of a second and a number of events."""
    for channel in np.flatnonzero(np.bincount(summary[:, 0])).tolist():
        yield channel, summary[summary[:, 0] == channel, 1:]


def _by_second(channel: int, times_ms: Ints) -> Ints:
    seconds = (times_ms + 999) // 1000
    low = int(seconds.min())
    if seconds.max() - low > 4 * len(seconds) + 64:
        present, counts = np.unique(seconds, return_counts=True)
    else:  # Close together, as they mostly are, they need no sorting.
        counts = np.bincount(seconds - low)
        present = np.flatnonzero(counts)
        present, counts = present + low, counts[present]
    rows = np.empty((len(present), 3), np.int64)
    rows[:, 0], rows[:, 1], rows[:, 2] = channel, present, counts
    return rows
