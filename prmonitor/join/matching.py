"""The join: which prediction and which label stand for an id.

Two events meet when their holds overlap. That is decided from the holds themselves, never from
what happens to be in memory, so catching up gives the same counts as reading live.

The standing label lives in its prediction's row. Other labels of the id are kept in rows of their
own, "spares", because an earlier copy of the prediction or a retraction can bring them back.
"""

from typing import NamedTuple

from prmonitor.join import index
from prmonitor.join.buffer import BITS, Arrays, count, create, hold_of, release, time_of, touch
from prmonitor.join.rows import (
    ALIVE,
    DATED_AHEAD,
    EVER_LABELLED,
    HOLD,
    ID,
    LABEL,
    PREDICTION,
    SECOND_MASK,
    SOURCE_MASK,
    SOURCE_SHIFT,
    TIME,
    TIME_SHIFT,
    UNMATCHED,
    VALUE_MASK,
    VALUE_OFFSET,
)
from prmonitor.kernels.intrinsics import natural, prefetch
from prmonitor.kernels.jit import inlined, kernel
from prmonitor.model.counters import DELAY_BOUNDS_S, OUTCOMES
from prmonitor.model.events import MAX_AHEAD_MS, RETRACTED, Floats, Ints

ACCEPTED, DUPLICATE, CONFLICT, CORRECTION, LATE, TOO_OLD = map(
    OUTCOMES.index, ("accepted", "duplicate", "conflict", "correction", "late", "too_old")
)
MAX_LABELS_PER_ID = 32
"""Beyond this the oldest spare gives way, so one id cannot fill the memory."""
_RETRACTION = RETRACTED + VALUE_OFFSET
_DELAY_BOUNDS_MS = tuple(1000 * bound for bound in DELAY_BOUNDS_S)


class Rules(NamedTuple):
    wait_ms: int
    wait_s: int
    longest_hold_s: int
    """How long after a prediction's hold began an eligible label meets it, if it is still held.

    Longer than the wait where the label may be the backlog of an outage."""
    oldest_ms: int
    first_score: int
    end_of_scores: int
    end_of_prediction: int


class Work(NamedTuple):
    found: Ints
    """Scratch: the rows of the id at hand."""
    outcomes: Ints
    delays: Ints
    """Counts per bound, one beyond, and then the sum in milliseconds."""


@inlined
def _is_eligible(rows: Ints, prediction: int, label: int, rules: Rules) -> bool:
    return label >> TIME_SHIFT <= time_of(rows, prediction) + rules.wait_ms


@inlined
def _meets(rows: Ints, prediction: int, others: Ints, other: int, rules: Rules) -> bool:
    """Does a label, or another prediction, come while this one is held?"""
    before_s = after_s = rules.wait_s
    if rows[prediction, TIME] & DATED_AHEAD:
        before_s += MAX_AHEAD_MS // 1000
    if others[other, TIME] & DATED_AHEAD:
        after_s += MAX_AHEAD_MS // 1000
    elif not others[other, TIME] & PREDICTION:
        is_eligible = _is_eligible(rows, prediction, others[other, LABEL], rules)
        after_s = rules.longest_hold_s if is_eligible else after_s
    return -before_s <= hold_of(others, other) - hold_of(rows, prediction) <= after_s


@inlined
def _source(label: int) -> int:
    return label >> SOURCE_SHIFT & SOURCE_MASK


@inlined
def _rank(label: int) -> int:
    """Higher stands: an earlier source, then a later time."""
    return (SOURCE_MASK - _source(label)) << 48 | label >> TIME_SHIFT


@inlined
def _copy_label(rows: Ints, row: int, source: Ints, original: int, rules: Rules) -> None:
    rows[row, LABEL] = source[original, LABEL]
    if rules.end_of_prediction < rows.shape[1]:
        rows[row, rules.end_of_prediction] = source[original, rules.end_of_prediction]


@inlined
def _copy_prediction(rows: Ints, row: int, source: Ints, original: int, rules: Rules) -> None:
    rows[row, TIME] = source[original, TIME]
    for word in range(HOLD, rules.end_of_prediction):
        rows[row, word] = source[original, word]


@inlined
def _set_hold(rows: Ints, row: int, hold: int) -> None:
    rows[row, HOLD] = rows[row, HOLD] & ~SECOND_MASK | hold


@inlined
def _enter(t: Arrays, row: int, work: Work) -> None:
    """Count a prediction that has changed, and the delay of its first label."""
    if t.rows[row, LABEL] and not t.rows[row, TIME] & EVER_LABELLED:
        t.rows[row, TIME] |= EVER_LABELLED
        delay = max(0, (t.rows[row, LABEL] >> TIME_SHIFT) - time_of(t.rows, row))
        place = 0
        for bound in _DELAY_BOUNDS_MS:
            place += delay > bound
        work.delays[place] += 1
        work.delays[len(_DELAY_BOUNDS_MS) + 1] += delay
    touch(t, row)
    count(t, row, 1)


@inlined
def _reading_order(rows: Ints, row: int, rules: Rules) -> tuple[int, int, int, int, int]:
    """Only the hold says when a label was read. The rest makes the order the same in any index."""
    flags, label = rows[row, TIME], rows[row, LABEL]
    weight = rows[row, -1] if rules.end_of_prediction < rows.shape[1] else 0
    return hold_of(rows, row), flags & PREDICTION, label, flags & UNMATCHED, weight


@kernel
def _gather_labels(rows: Ints, found: Ints, size: int, owner: int, hold: int, rules: Rules) -> int:
    """Keep in `found` the labels that meet the owner, or else `hold`, as they were read.

    Return how many there are.
    """
    kept = 0
    for row in found[:size]:
        if rows[row, TIME] & PREDICTION:
            belongs = row == owner and rows[row, LABEL] != 0
        elif owner >= 0:
            belongs = _meets(rows, owner, rows, row, rules)
        else:
            belongs = abs(hold_of(rows, row) - hold) <= rules.wait_s
        if belongs:
            place, order = kept, _reading_order(rows, row, rules)
            while place and _reading_order(rows, found[place - 1], rules) > order:
                found[place] = found[place - 1]
                place -= 1
            found[place] = row
            kept += 1
    return kept


@kernel
def _drop_superseded(t: Arrays, owner: int, found: Ints, size: int, rules: Rules) -> int:
    """Labels of one source and time may first meet at their prediction. The last read stays."""
    rows, kept = t.rows, 0
    for place in range(size):
        row, is_superseded = found[place], False
        for later in found[place + 1 : size]:
            is_superseded |= _rank(rows[later, LABEL]) == _rank(rows[row, LABEL])
        if not is_superseded or not _is_eligible(rows, owner, rows[row, LABEL], rules):
            found[kept] = row
            kept += 1
        elif row == owner:
            rows[row, LABEL] = 0
        else:
            touch(t, row)
            release(t, row)
    return kept


@kernel
def _standing(rows: Ints, owner: int, labels: Ints, rules: Rules) -> int:
    """The row of the latest eligible label of the first source that has not retracted, or -1."""
    retracted = -1
    while True:
        best = -1
        for row in labels:
            label = rows[row, LABEL]
            counts = _source(label) > retracted and _is_eligible(rows, owner, label, rules)
            if counts and (best < 0 or _rank(label) > _rank(rows[best, LABEL])):
                best = row
        if best < 0 or rows[best, LABEL] & VALUE_MASK != _RETRACTION:
            return best
        retracted = _source(rows[best, LABEL])


@kernel
def _restate(t: Arrays, owner: int, labels: Ints, rules: Rules) -> None:
    """Give the spares the owner's hold, and move the standing label into its row."""
    rows = t.rows
    for row in labels:
        _set_hold(rows, row, hold_of(rows, owner))
        if _is_eligible(rows, owner, rows[row, LABEL], rules):
            rows[row, TIME] &= ~UNMATCHED
        touch(t, row)
    best = _standing(rows, owner, labels, rules)
    if best == owner:
        return
    if best >= 0:
        for word in (LABEL, rules.end_of_prediction):
            if word < rows.shape[1]:
                rows[owner, word], rows[best, word] = rows[best, word], rows[owner, word]
        if not rows[best, LABEL]:
            release(t, best)
    elif rows[owner, LABEL]:
        rows[create(t, rows, owner), TIME] = ALIVE
        rows[owner, LABEL] = 0


@kernel
def _place_prediction(
    t: Arrays, new: Ints, scores: Floats, held_scores: Floats, i: int, size: int, rules: Rules,
    work: Work,
) -> int:  # fmt: skip
    """The general case, with `size` rows of the id in `work.found`."""
    rows, hold, owner, outcome = t.rows, hold_of(new, i), -1, ACCEPTED
    for row in work.found[:size]:
        is_copy = rows[row, TIME] & PREDICTION != 0 and _meets(rows, row, new, i, rules)
        if is_copy and (owner < 0 or hold_of(rows, row) < hold_of(rows, owner)):
            owner = row
    if owner < 0:
        owner = create(t, new, i)
    else:
        word = rules.first_score
        while word < rules.end_of_scores - 1 and scores[i, word] == held_scores[owner, word]:
            word += 1
        outcome = DUPLICATE if scores[i, word] == held_scores[owner, word] else CONFLICT
        # At equal times the higher score stands, so that the order of reading does not matter.
        if (-time_of(new, i), scores[i, word]) <= (-time_of(rows, owner), held_scores[owner, word]):
            return outcome
        count(t, owner, -1)
        # It keeps the place of the copy that was read first: its hold and its sampling weight.
        hold, flags = hold_of(rows, owner), rows[owner, TIME] & (1 << TIME_SHIFT) - 1
        _copy_prediction(rows, owner, new, i, rules)
        _set_hold(rows, owner, hold)
        rows[owner, TIME] = time_of(new, i) << TIME_SHIFT | flags
    size = _gather_labels(rows, work.found, size, owner, hold, rules)
    size = _drop_superseded(t, owner, work.found, size, rules)
    _restate(t, owner, work.found[:size], rules)
    _enter(t, owner, work)
    return outcome


@kernel
def _store_label(
    t: Arrays, new: Ints, i: int, size: int, rules: Rules, work: Work
) -> tuple[int, int]:
    """Add a label to the `size` in `work.found`. Return its outcome and their new number."""
    rows, label = t.rows, new[i, LABEL]
    best = twin = oldest = -1
    for row in work.found[:size]:
        other = rows[row, LABEL]
        if _rank(other) == _rank(label):
            twin = row
        if best < 0 or _rank(other) > _rank(rows[best, LABEL]):
            best = row
        if not rows[row, TIME] & PREDICTION and (oldest < 0 or other < rows[oldest, LABEL]):
            oldest = row
    outcome, previous = ACCEPTED, twin if twin >= 0 else best
    if previous >= 0:
        outcome = CORRECTION if (rows[previous, LABEL] ^ label) & VALUE_MASK else DUPLICATE
    if twin >= 0 or size >= MAX_LABELS_PER_ID:
        row = twin if twin >= 0 else oldest
        _copy_label(rows, row, new, i, rules)
        touch(t, row)
        return outcome, size
    work.found[size] = create(t, new, i)
    return outcome, size + 1


@kernel
def _place_label(t: Arrays, new: Ints, i: int, size: int, rules: Rules, work: Work) -> int:
    """The general case, with `size` rows of the id in `work.found`."""
    rows, label, hold = t.rows, new[i, LABEL], hold_of(new, i)
    owner, distance, passed = -1, 0, False
    for row in work.found[:size]:
        if rows[row, TIME] & PREDICTION:
            # If the id was used again, the latest prediction before the label, else the next.
            age = hold - hold_of(rows, row)
            candidate = age if age >= 0 else SECOND_MASK - age
            if not _meets(rows, row, new, i, rules):
                passed |= age > 0
            elif owner < 0 or candidate < distance:
                owner, distance = row, candidate
    if owner < 0:
        if label >> TIME_SHIFT < rules.oldest_ms:
            return TOO_OLD
        size = _gather_labels(rows, work.found, size, owner, hold, rules)
        outcome, size = _store_label(t, new, i, size, rules, work)
        if outcome == ACCEPTED and label & VALUE_MASK != _RETRACTION and not passed:
            rows[work.found[0], TIME] |= UNMATCHED
        return LATE if passed else outcome
    if not _is_eligible(rows, owner, label, rules):
        return LATE
    count(t, owner, -1)
    size = _gather_labels(rows, work.found, size, owner, hold, rules)
    outcome, size = _store_label(t, new, i, size, rules, work)
    size = _drop_superseded(t, owner, work.found, size, rules)
    _restate(t, owner, work.found[:size], rules)
    _enter(t, owner, work)
    return outcome


@inlined
def _look_up(t: Arrays, new: Ints, i: int, work: Work) -> int:
    bits = t.registers[BITS]
    if i + 2 * index.LOOKAHEAD < len(new):
        prefetch(t.slots, index.home(t.slots, new[i + 2 * index.LOOKAHEAD, ID]))
        index.prefetch_row(t.slots, bits, t.rows, new[i + index.LOOKAHEAD, ID])
    # The last place is for the label that is being added.
    return index.find(t.slots, bits, t.rows, new[i, ID], work.found[:-1])


@inlined
def _pair_up(predictions: Ints, prediction: int, labels: Ints, row: int, rules: Rules) -> bool:
    label = labels[row, LABEL]
    return (
        _meets(predictions, prediction, labels, row, rules)
        and _is_eligible(predictions, prediction, label, rules)
        and label & VALUE_MASK != _RETRACTION
    )


@kernel
def join_predictions(
    t: Arrays, new: Ints, scores: Floats, held_scores: Floats, rules: Rules, work: Work
) -> None:
    """`scores` and `held_scores` are `new` and the table's rows, viewed as floats."""
    for i in range(len(new)):
        size, outcome = _look_up(t, new, i, work), ACCEPTED
        row = natural(work.found[0])
        if time_of(new, i) < rules.oldest_ms:
            outcome = TOO_OLD
        elif size == 0:
            count(t, create(t, new, i), 1)
        elif size == 1 and t.rows[row, TIME] & UNMATCHED and _pair_up(new, i, t.rows, row, rules):
            _copy_prediction(t.rows, row, new, i, rules)
            _enter(t, row, work)
        else:
            outcome = _place_prediction(t, new, scores, held_scores, i, size, rules, work)
        work.outcomes[outcome] += 1


@kernel
def join_labels(t: Arrays, new: Ints, rules: Rules, work: Work) -> None:
    for i in range(len(new)):
        size, outcome = _look_up(t, new, i, work), ACCEPTED
        row = natural(work.found[0])
        if size == 1 and not t.rows[row, LABEL] and _pair_up(t.rows, row, new, i, rules):
            count(t, row, -1)
            _copy_label(t.rows, row, new, i, rules)
            _enter(t, row, work)
        elif size == 0 and new[i, LABEL] >> TIME_SHIFT >= rules.oldest_ms:
            is_verdict = new[i, LABEL] & VALUE_MASK != _RETRACTION
            t.rows[create(t, new, i), TIME] |= UNMATCHED * is_verdict
        else:
            outcome = _place_label(t, new, i, size, rules, work)
        work.outcomes[outcome] += 1
