"""Guesses that follow once ids, score and label are known."""

from collections.abc import Collection

import numpy as np

from prmonitor.config.values import Duration, Path
from prmonitor.inspection.candidates import INPUT_WORDS, LABEL_WORDS
from prmonitor.inspection.columns import Column, Condition, Table
from prmonitor.inspection.ranking import separation
from prmonitor.model.events import MAX_AHEAD_MS, Floats

DAY_MS = 86_400_000
MAX_KINDS = 20
MAX_SEGMENTS = 3
USUAL_THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
WAITS: tuple[str, ...] = (
    "10m",
    "30m",
    "1h",
    "3h",
    "6h",
    "12h",
    "1d",
    "3d",
    "7d",
    "14d",
    "30d",
    "60d",
    "90d",
)
WAITS += ("180d", "1y", "2y", "5y", "10y")


def _kinds(table: Table) -> list[Column]:
    """Fields with few values, which could say what kind of event a row is."""
    return [c for c in table.glance.columns if 0 < len(c.counts) <= MAX_KINDS]


def kind_that_has(table: Table, field: Path) -> Condition | None:
    """What sets the events that have the field apart from others on the topic."""
    has = np.array([text is not None for text in table.glance[field].texts])
    if has.all() or not has.any():
        return None
    for column in _kinds(table):
        texts = np.array(column.texts, object)
        for text in column.counts if column.path != field else ():
            is_kind = texts == text
            if min(has[is_kind].mean(), is_kind[has].mean(), (~is_kind[~has]).mean()) > 0.95:
                return column.path, column.written(text)
    return None


def one_model(table: Table, id_: Path, taken: Collection[Path]) -> Condition | None:
    """Where several models score each id: the commonest value of the field that names them."""
    ids = table[id_]
    if len(ids.counts) > 0.75 * ids.counts.total():
        return None
    for column in _kinds(table):
        both = set(zip(ids.texts, table[column.path].texts, strict=True))
        if column.path not in taken and len(both) > 0.95 * len(table):
            return column.path, column.written(column.counts.most_common(1)[0][0])
    return None


def time_field(table: Table) -> Path | None:
    """The date that lies closest before the record's own time."""
    glance = table.glance
    lags = {}
    for column in glance.columns:
        if column.filled < 0.9 or not column.is_time:
            continue
        lag = float(np.nanmedian(glance.arrivals - column.times))
        # History that was sent later is far behind, but unlike a birthday it is in order.
        times = column.times[np.isfinite(column.times)]
        first, second = np.array_split(times, 2)
        is_history = separation(second, first).auc > 0.8
        if lag > -MAX_AHEAD_MS and (lag < DAY_MS or is_history) and not _is_local(column, lag):
            lags[column.path] = abs(lag) + 1000 * (column.path.text != "timestamp")
    return min(lags, key=lambda path: lags[path], default=None)


def _is_local(column: Column, lag_ms: float) -> bool:
    """Text that is behind by whole hours, or half ones, is on the clock of another zone."""
    is_text = not column.is_numeric
    return is_text and 1_700_000 < lag_ms < DAY_MS and (lag_ms + 60_000) % 1_800_000 < 120_000


def times_of(table: Table, field: Path | None) -> Floats:
    return table.arrivals.astype(np.float64) if field is None else table[field].times


def wait_for(delays_ms: Floats) -> str:
    """Twice the longest usual delay, because a sample misses the slowest labels."""
    needed = 2 * np.quantile(delays_ms, 0.999)
    return next((wait for wait in WAITS if Duration.parse(wait).ms >= needed), WAITS[-1])


def thresholds_for(scores: Floats) -> list[float]:
    scores = scores[np.isfinite(scores)]
    if scores.min() >= 0 and scores.max() <= 1 and np.ptp(np.quantile(scores, [0.01, 0.99])) > 0.4:
        return list(USUAL_THRESHOLDS)
    levels = np.quantile(scores, [0.5, 0.75, 0.9, 0.99])
    for digits in range(2, 16):
        rounded = {float(f"{level:.{digits}g}") for level in levels}
        if len(rounded) == len(set(levels)):
            break
    return sorted(rounded)


def segment_fields(table: Table, score: Path, taken: Collection[Path]) -> list[Column]:
    scores = table.glance[score].numbers

    def is_segment(column: Column) -> bool:
        if column.path in taken or column.is_named(f"{INPUT_WORDS} {LABEL_WORDS}"):
            return False
        if column.filled < 0.9 or not 2 <= len(column.counts) <= len(column.values) / 5:
            return False
        if column.is_numeric or column.is_time:
            return False
        # A decision made from the score would only split the cases by their score again.
        texts = np.array(column.texts, object)
        aucs = (separation(scores[texts == v], scores[texts != v]).auc for v in column.counts)
        return all(abs(auc - 0.5) < 0.49 for auc in aucs)

    return list(filter(is_segment, _kinds(table)))[:MAX_SEGMENTS]
