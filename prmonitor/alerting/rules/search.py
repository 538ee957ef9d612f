"""The search of each series for the strongest span that fires or resolves its alert."""

import math
from typing import Any, NamedTuple

from prmonitor.alerting.plan import LONGEST_SPAN
from prmonitor.alerting.rules.habits import (
    RECORD_MARGIN,
    RECORDED_SPANS,
    deepest_dip,
    has_strayed,
    is_step,
    jump,
    mark_quiet,
)
from prmonitor.alerting.rules.spans import (
    SPANS,
    WINDOW_OUTCOMES,
    Series,
    independent,
    is_empty,
    log_likelihood_ratio,
    outcomes,
    rise,
    shortfall,
    typical_unit,
    window_is_past,
)
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.events import Floats, Ints
from prmonitor.model.spec import BUCKETS_PER_WINDOW

LIMIT, DRIFT, START, FIRING, ONSET, FIRED_GOOD, FIRED_TOTAL, EARLIER_GOOD, EARLIER_TOTAL = range(9)
"""The scan parameters, which say what to look for in a series. A LIMIT of NaN skips it.

START and ONSET are buckets of the bound's window. FIRED is the span that the alert fired on, and
EARLIER the part of its episode that may no longer be kept.
"""
PARAMETERS = EARLIER_TOTAL + 1
FINDINGS = 5
"""Evidence, good outcomes, all outcomes, and the buckets at which the span starts and stops."""
_BEST, _WORST = range(2)


class Rows(NamedTuple):
    """Where the buckets lie in the sums. Passed as a plain tuple, which numba takes in faster."""

    origin: int
    """The bucket at row 0."""
    first: int
    last: int
    width: int
    row_ms: float
    scale: float


@kernel
def _series(sums: Floats, rows: Rows, scratch: Floats) -> Series:
    unit = rows.scale * typical_unit(sums, rows.first, rows.last, scratch)
    window = max(BUCKETS_PER_WINDOW // rows.width, 1)
    return Series(sums, rows.first, rows.last, rows.width, window, rows.row_ms, rows.scale, unit)


@inlined
def _row(rows: Rows, bucket: float) -> int:
    return math.ceil(bucket / rows.width) - rows.origin


@inlined
def _is_kept(series: Series, span: int, start: int) -> bool:
    return start >= series.first and not (span and SPANS[span] * series.width > LONGEST_SPAN)


@inlined
def _note(found: Floats, evidence: float, series: Series, start: int, stop: int) -> None:
    good, bad = outcomes(series, start, stop)
    found[0], found[1], found[2], found[3], found[4] = evidence, good, good + bad, start, stop


@inlined
def _is_founded(series: Series, floor: int, stop: int, limit: float) -> bool:
    return stop - series.window >= floor and window_is_past(series, stop, limit)


@kernel
def _find_breach(
    best: Series, floor: int, first_stop: int, changed: Ints, limit: float, drift: float,
    record: Floats, quiet: Floats, found: Floats,
) -> None:  # fmt: skip
    """A span must rule out chance and, while the window is within the limit, beat the record."""
    following, shortest, reach, is_marked = 0, 0, 0, False
    for stop in range(max(first_stop, floor + 1), best.last + 1):
        # A breach is new only if it, or its window, holds a changed row.
        while following < len(changed) and best.first + changed[following] < stop:
            reach, shortest, following = best.first + changed[following], 0, following + 1
        while following and shortest < len(SPANS):
            if stop - max(SPANS[shortest], best.window) <= reach:
                break
            shortest += 1
        for span in range(len(SPANS) if is_empty(best, stop - 1, stop) else shortest, len(SPANS)):
            start = max(stop - SPANS[span], floor)
            if not _is_kept(best, span, start):
                break
            evidence = shortfall(best, start, stop, limit, drift, found[0])
            if evidence and span < RECORDED_SPANS and not _is_founded(best, floor, stop, limit):
                if not is_marked:
                    mark_quiet(best, limit, quiet)
                # Only what came before a span can excuse it, or a slow fault would excuse itself.
                usual, stops = evidence / RECORD_MARGIN, (0, min(start, stop - best.window))
                is_marked = True
                if (
                    record[span] > usual
                    or deepest_dip(best, quiet, SPANS[span], stops, limit, drift, usual) > usual
                    or has_strayed(best, SPANS[span], start, usual)
                ):
                    evidence = 0.0
            if evidence:
                _note(found, evidence, best, start, stop)
            if start == floor:
                break


@inlined
def _episode(best: Series, parameters: Floats, onset: int, stop: int) -> tuple[float, float]:
    """The independent outcomes of the episode before `stop`, which a recovery must differ from."""
    start = min(max(onset, best.first), stop)
    good, bad = independent(best, start, stop, 0.0)
    if onset < best.first:
        good += parameters[EARLIER_GOOD] / best.unit
        bad += (parameters[EARLIER_TOTAL] - parameters[EARLIER_GOOD]) / best.unit
    if good + bad > 0:
        return good, bad
    fired_bad = parameters[FIRED_TOTAL] - parameters[FIRED_GOOD]
    return parameters[FIRED_GOOD] / best.unit, fired_bad / best.unit


@inlined
def _is_clear(worst: Series, stop: int, limit: float) -> bool:
    """Has the window been within the limit for a whole window?"""
    for earlier in range(stop, max(stop - worst.window - 1, worst.first), -1):
        if window_is_past(worst, earlier, limit):
            return False
    return True


@inlined
def _lasting_recovery(
    worst: Series, start: int, stop: int, parameters: Floats, needed: float
) -> float:
    """For a clear span of a window or more, which after a false alarm has nothing to rise from."""
    good, bad = independent(worst, start, stop, 0.0)
    is_longest = 2 * (stop - start) * worst.width > LONGEST_SPAN
    enough = min(WINDOW_OUTCOMES, parameters[FIRED_TOTAL] / worst.unit)
    if is_longest and good + bad >= enough and not is_empty(worst, start, (start + stop) // 2):
        return 2 * needed
    return log_likelihood_ratio(good, bad, parameters[LIMIT])


@kernel
def _find_recovery(
    best: Series, worst: Series, mark: int, first_stop: int, onset: int, parameters: Floats,
    found: Floats,
) -> None:  # fmt: skip
    """A span must meet the limit and rise from the episode, either for long or in a clear step."""
    limit, needed = parameters[LIMIT], found[0]
    # A few lucky cases rise from a collapse too, so a step must rule out half the limit's odds.
    far_below = limit / (2 - limit)
    for stop in range(max(first_stop, mark + 1), worst.last + 1):
        for span in range(0 if is_empty(worst, stop - 1, stop) else len(SPANS)):
            start = max(stop - SPANS[span], mark)
            if not _is_kept(worst, span, start):
                break
            good, bad = since = independent(worst, start, stop, 0.0)
            if good + bad > 0 and good >= limit * (good + bad):
                evidence = rise(_episode(best, parameters, onset, start), since)
                if stop - start >= worst.window and _is_clear(worst, stop, limit):
                    evidence = max(
                        evidence, _lasting_recovery(worst, start, stop, parameters, needed)
                    )
                elif SPANS[span] > worst.window:
                    evidence = 0.0
                elif evidence > found[0]:
                    # In the bucket that it fired on, there is no earlier span to step from.
                    is_first = onset >= best.first and is_empty(best, min(onset, start), start)
                    step = evidence if is_first else jump(best, worst, start, stop)
                    is_near = log_likelihood_ratio(good, bad, far_below) > needed
                    if not (is_near and step > needed and is_step(best, stop - start, stop, step)):
                        evidence = 0.0
                if evidence > found[0]:
                    _note(found, evidence, worst, start, stop)
            if start == mark:
                break


@kernel
def _find_new_fault(
    best: Series, worst: Series, mark: int, first_stop: int, limit: float, needed: float,
    found: Floats,
) -> None:  # fmt: skip
    """A breach that is also a clear step down from a whole window of the open episode."""
    for stop in range(max(first_stop, mark + 1), best.last + 1):
        for rows in SPANS[: 0 if is_empty(best, stop - 1, stop) else len(SPANS)]:
            start = stop - rows
            if rows > best.window or start - best.window < max(mark, best.first):
                break
            if shortfall(best, start, stop, limit, 0.0, needed):
                before = independent(worst, start - best.window, start, 0.0)
                evidence = -rise(before, independent(best, start, stop, 0.0))
                if evidence > max(found[0], 2 * needed):
                    step = jump(worst, best, start, stop)
                    if step < -needed and is_step(best, rows, stop, step):
                        _note(found, evidence, best, start, stop)


@kernel
def scan(
    sums: Floats, packed: Any, parameters: Floats, first_stop: int, changed: Ints, needed: float,
    records: Floats, scratch: Floats, found: Floats,
) -> bool:  # fmt: skip
    """With no `changed` rows, every span is looked at. True if any has more than `needed`."""
    rows, any_found = Rows(*packed), False
    for code in range(len(sums)):
        own, result = parameters[code], found[code]
        result[0], limit = needed, own[LIMIT]
        if math.isnan(limit):
            continue
        best, start = _series(sums[code, _BEST], rows, scratch), _row(rows, own[START])
        if own[FIRING]:
            worst = _series(sums[code, _WORST], rows, scratch)
            _find_recovery(best, worst, start, first_stop, _row(rows, own[ONSET]), own, result)
            _find_new_fault(best, worst, start, first_stop, limit, needed, result)
        else:
            record = records[code]
            _find_breach(
                best, start, first_stop, changed, limit, own[DRIFT], record, scratch, result
            )
        any_found |= result[0] > needed
    return any_found


@inlined
def _is_broken(series: Series, stop: int, limit: float, drift: float, least: float) -> bool:
    """A sound limit is crossed by chance every day, where a window holds few outcomes."""
    if window_is_past(series, stop, limit):
        for rows in SPANS:
            start = max(stop - rows, series.first)
            if rows >= series.window and shortfall(series, start, stop, limit, drift, least):
                return True
    return False


@kernel
def survey(
    sums: Floats, packed: Any, parameters: Floats, least: float, scratch: Floats, dips: Floats,
    past: Floats,
) -> None:  # fmt: skip
    """Fill in each span's deepest dip among the rows that are about to go, if it has over `least`.

    And for each row, 1 if its window is past the limit by more than chance, -1 if it is not, and 0
    if the row is empty.
    """
    rows = Rows(*packed)
    for code in range(len(sums)):
        limit, drift = parameters[code, LIMIT], parameters[code, DRIFT]
        if math.isnan(limit):
            continue
        best = _series(sums[code, _BEST], rows, scratch)
        for stop in range(best.first + 1, best.last + 1):
            if not is_empty(best, stop - 1, stop):
                is_broken = _is_broken(best, stop, limit, drift, least)
                past[code, stop - 1 - best.first] = 2 * is_broken - 1
        mark_quiet(best, limit, scratch)
        for span in range(RECORDED_SPANS):
            # To be known as quiet, a span needs the two windows before its end.
            first = best.first + max(SPANS[span], 2 * best.window)
            stops = first, first + 2 * best.window
            dip = deepest_dip(best, scratch, SPANS[span], stops, limit, drift, least)
            dips[code, span] = dip if dip > least else 0.0
