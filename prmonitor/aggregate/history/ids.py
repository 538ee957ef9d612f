"""The text of ids. The join holds only their hashes, so examples look here as they are made."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prmonitor.kernels.hashing import Hashes
from prmonitor.kernels.intrinsics import Bytes, buffer, prefetch, unsigned
from prmonitor.kernels.jit import kernel
from prmonitor.kernels.spans import copy_spans
from prmonitor.model.batch import Batch, IdTexts
from prmonitor.model.events import Events, Floats, Ints, Labels

Packed = tuple[Hashes, NDArray[np.uint8], Ints]
"""Hashes, their texts laid end to end, and the length of each."""

_NONE: Packed = np.zeros(0, np.uint64), np.zeros(0, np.uint8), np.zeros(0, np.int64)
SAMPLED_IDS = 1024
"""Of each part of a batch, where texts must be copied. As many again are of rare positives."""
_RARE = 0.05
_MOST_KEPT = 1 << 14
_MOST_TABLE_BITS = 20
_LAST_HASH = (1 << 64) - 1
SEPARATOR = b"\xff"
"""Between the fields of an id. No UTF-8 text holds it."""


def rank(id_hash: Any, weight: Any) -> Any:
    """The highest make the examples: the heaviest, and among equals those that the hash picks.

    Every shard, label and restart agrees on it, so a sample of samples is a sample of the whole.
    """
    return weight * (1 + (id_hash >> 32) * 2.0**-52)


def _shown(raw: bytes, fields: int | None) -> str:
    def text(part: bytes) -> str:
        try:
            decoded = part.decode()
        except UnicodeDecodeError:
            return part.hex()
        return part.hex() if "\0" in decoded else decoded

    return "|".join(map(text, raw.split(SEPARATOR)[:fields])) if fields else text(raw)


@kernel
def _lay_out(data: Bytes, start: Ints, end: Ints, new_start: Ints, new_end: Ints) -> int:
    """End to end. It also prefetches the texts, or copying would wait for each in turn."""
    size = 0
    for row in range(len(start)):
        prefetch(data, start[row])
        prefetch(data, end[row])
        new_start[row], size = size, size + end[row] - start[row]
        new_end[row] = size
    return size


def packed(texts: IdTexts) -> Packed:
    own = _copied(texts)
    lengths = own.end - own.start
    return own.hashes, own.data[: lengths.sum()], lengths  # A short buffer is padded.


def _copied(texts: IdTexts) -> IdTexts:
    start, end = np.empty((2, len(texts.hashes)), np.int64)
    data = np.empty(_lay_out(texts.data, texts.start, texts.end, start, end), np.uint8)
    copy_spans(texts.data, texts.start, texts.end, data, start)
    return IdTexts(texts.hashes, buffer(data), start, end)


def unpacked(hashes: Hashes, data: NDArray[np.uint8], lengths: NDArray[Any]) -> IdTexts:
    end = np.cumsum(lengths, dtype=np.int64)
    return IdTexts(hashes, buffer(data), end - lengths, end)


def concatenated(parts: Sequence[IdTexts]) -> IdTexts:
    """In a buffer of their own."""
    return unpacked(*map(np.concatenate, zip(_NONE, *map(packed, parts), strict=True)))


@kernel
def _among(
    hashes: Hashes, wanted: Hashes, may_have: NDArray[np.bool_], floor: np.uint64, rows: Ints
) -> int:
    """List the rows above `floor` or with a wanted hash. A table of last bits rules out most."""
    mask, likely, found = np.uint64(len(may_have) - 1), unsigned(0), 0
    for row in range(len(hashes)):  # Without a branch, which each hit would get wrong.
        rows[likely] = row
        likely += unsigned(may_have[hashes[row] & mask] | (hashes[row] > floor))
    for row in rows[:likely]:
        low, high = 0, (len(wanted) - 1) * int(hashes[row] <= floor)
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if wanted[middle] < hashes[row] else (low, middle)
        if hashes[row] > floor or wanted[low] == hashes[row]:
            rows[found], found = row, found + 1
    return found


def among(parts: Iterable[IdTexts], wanted: Hashes, highest: int = 0) -> Iterator[IdTexts]:
    """Of each part that has any, those with these hashes, and about so many of its highest."""
    wanted, bits = np.sort(wanted), min(len(wanted).bit_length() + 8, _MOST_TABLE_BITS)
    may_have = np.zeros(1 << bits, np.bool_)
    may_have[wanted.view(np.int64) & len(may_have) - 1] = True
    for own in parts:
        if size := len(own.hashes):
            # Hashes are even, so about as many lie above this as a sort would find.
            floor = np.uint64(_LAST_HASH * max(size - highest, 0) // size)
            rows = np.empty(size, np.int64)
            if found := _among(np.ascontiguousarray(own.hashes), wanted, may_have, floor, rows):
                yield own[rows[:found]]


def look_up(
    texts: Iterable[IdTexts], hashes: Collection[int], fields: int | None
) -> dict[int, str]:
    found: dict[int, str] = {}
    for own in among(texts, np.fromiter(hashes, np.uint64, len(hashes))) if hashes else ():
        found.update(zip(own.hashes.tolist(), as_text(own, fields), strict=True))
        if len(found) == len(hashes):
            break
    return found


def as_text(texts: IdTexts, fields: int | None) -> list[str]:
    """So many fields are joined by `|`. Bytes that are no text are written in hex."""
    copies = _copied(texts)
    raw, spans = copies.data.tobytes(), pairwise([0, *copies.end.tolist()])
    if raw.isascii() and b"\0" not in raw:  # Nearly all are, and it is several times faster.
        text = raw.decode()
        return [text[start:end] for start, end in spans]
    ids = (raw[start:end] for start, end in spans)
    return [_shown(own, fields) for own in ids]


def sampled(parts: Sequence[Events], texts: Sequence[IdTexts]) -> IdTexts:
    """Copies of the texts of those events that are the likeliest to become examples."""
    return concatenated([*among(texts, np.concatenate([_NONE[0], *_special(parts)]), SAMPLED_IDS)])


def _special(parts: Sequence[Events]) -> Iterator[Hashes]:
    """The ids that rank high for another reason than their hash."""
    yield from (_highest(own.id, own.weight) for own in parts if own.weight is not None)
    for own in (own for own in parts if isinstance(own, Labels) and len(own) > SAMPLED_IDS):
        # Every false negative is a positive, and a sample of all labels would lack rare ones.
        if np.count_nonzero(is_positive := own.value > 0) < _RARE * len(own):
            positives = own[is_positive]
            yield _highest(positives.id, positives.weight)


def _highest(ids: Hashes, weights: Floats | None) -> Hashes:
    if len(ids) <= SAMPLED_IDS:
        return ids
    ranks = ids if weights is None else rank(ids, weights)
    return ids[np.argpartition(ranks, -SAMPLED_IDS)[-SAMPLED_IDS:]]


class IdFinder:
    """Knows the ids of the batch at hand, and of a few that are counted or asked for only later."""

    def __init__(self) -> None:
        self.dropped: dict[int, str] = {}
        """Of examples that were just taken out. They may come back with a change."""
        self.current: Sequence[IdTexts] = ()
        self.earlier: list[IdTexts] = []
        """Copies that are kept until it is cleared."""
        self._ahead: list[tuple[int, IdTexts]] = []
        """In catch-up, events wait for the watermark. Some of their ids, and their latest time."""

    @property
    def is_full(self) -> bool:
        return _count(self.earlier) > 2 * _MOST_KEPT

    def find(self, hashes: Collection[int], fields: int | None) -> dict[int, str]:
        known = {key: self.dropped[key] for key in hashes if key in self.dropped}
        # The few that have waited, and then the labels, which come last and complete most cases.
        texts = *self.earlier, *(own for _, own in self._ahead), *reversed(self.current)
        return known | look_up(texts, [key for key in hashes if key not in known], fields)

    def end_batch(self, batch: Batch, wanted: Sequence[Hashes], horizon_ms: int) -> None:
        """Its buffers will be used again. Events from `horizon_ms` on are not counted yet."""
        self.current, self.dropped = (), {}
        self.earlier += [own for last_ms, own in self._ahead if last_ms < horizon_ms]
        self._ahead = [own for own in self._ahead if own[0] >= horizon_ms]
        if not batch.id_texts:
            return
        last_ms = max((int(own.time.max()) for own in batch.parts), default=0)
        if last_ms >= horizon_ms:
            hashes = np.concatenate([_NONE[0], *wanted, *_special(batch.parts)])
            found = among(batch.id_texts, hashes, SAMPLED_IDS)
            copies = [(last_ms, _copied(own)) for own in found]
            kept = _count([own for _, own in self._ahead + copies])
            while self._ahead and kept > _MOST_KEPT:
                self.earlier.append(self._ahead.pop(0)[1])
                kept -= len(self.earlier[-1].hashes)
            self._ahead += copies
        elif wanted:
            self.earlier += map(_copied, among(reversed(batch.id_texts), np.concatenate(wanted)))


def _count(parts: Iterable[IdTexts]) -> int:
    return sum(len(own.hashes) for own in parts)
