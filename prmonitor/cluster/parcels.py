"""What travels through the shuffle: a JSON head, and any columns after it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from prmonitor.cluster.records import dumps
from prmonitor.cluster.topics import MAX_VALUE_BYTES
from prmonitor.core.events import OTHER_SEGMENT, Events, Predictions, Segment

E = TypeVar("E", bound=Events)
Head = dict[str, Any]
Columns = dict[str, NDArray[Any]]

# Another odd factor than those of the index and of sampling, so that a shard fills both evenly.
# Shards store their ids, so it must never change.
_MIXER = np.uint64(0xC2B2AE3D27D4EB4F)
_SEGMENT = "segment "


def shard_of(ids: NDArray[np.uint64], shards: int) -> NDArray[np.uint16]:
    mixed = ids * _MIXER
    mixed >>= np.uint64(32)
    mixed *= np.uint64(shards)
    mixed >>= np.uint64(32)
    return mixed.astype(np.uint16)


def divide(events: E, shards: int) -> list[E]:
    """The events of each shard, in their order."""
    owners = shard_of(events.id, shards)
    order = np.argsort(owners, kind="stable")
    ends = np.cumsum(np.bincount(owners, minlength=shards))
    return [events[rows] for rows in np.split(order, ends[:-1])]


def pack(head: Head, columns: Columns | None = None) -> bytes:
    """Signed integers go as offsets from their lowest, in the fewest bytes that hold them."""
    layout, blocks = {}, []
    for name, column in (columns or {}).items():
        base, sent = 0, np.ascontiguousarray(column)
        if column.dtype.kind == "i":
            base = int(column.min())
            sent = np.empty(column.shape, np.min_scalar_type(int(column.max()) - base))
            np.subtract(column, base, out=sent, casting="unsafe")
        layout[name] = column.dtype.str, sent.dtype.str, column.shape, base
        blocks.append(sent.data)
    text = dumps([head, layout])
    return b"".join([len(text).to_bytes(4), text, *blocks])


def unpack(parcel: bytes | memoryview) -> tuple[Head, Columns]:
    at = 4 + int.from_bytes(parcel[:4])
    head, layout = json.loads(bytes(parcel[4:at]))
    columns = {}
    for name, (dtype, sent_as, shape, base) in layout.items():
        sent = np.ndarray(shape, sent_as, parcel, at)
        columns[name] = sent.astype(dtype)
        if base:
            columns[name] += base
        at += sent.nbytes
    return head, columns


def pack_events(events: Events, fields: Sequence[str]) -> Iterator[bytes]:
    """As few parcels as hold them. `fields` names the segments."""
    if not len(events):
        return
    columns = {k: v for k, v in vars(events).items() if isinstance(v, np.ndarray)}
    # Times and codes nearly always shrink, so this seldom leaves a parcel too large.
    size = sum(column.nbytes for column in columns.values()) - 7 * len(events)
    if size <= MAX_VALUE_BYTES:
        values = {}
        for field, segment in zip(fields, getattr(events, "segments", ()), strict=False):
            own = _without_unused(segment)
            columns[_SEGMENT + field], values[field] = own.codes, own.values
        stream = "predictions" if isinstance(events, Predictions) else "labels"
        parcel = pack({"kind": stream, "values": values}, columns)
        if (size := len(parcel)) <= MAX_VALUE_BYTES:
            yield parcel
            return
    step = -(-len(events) // (size // MAX_VALUE_BYTES + 1))
    for start in range(0, len(events), step):
        yield from pack_events(events[start : start + step], fields)


def unpack_predictions(head: Head, columns: Columns, fields: Sequence[str]) -> Predictions:
    """A parcel from just before a segment field was configured counts under its overflow."""
    unknown = Segment(np.zeros(len(columns["id"]), np.int32), (OTHER_SEGMENT,))
    sent = {
        field: Segment(columns.pop(_SEGMENT + field), tuple(values))
        for field, values in head["values"].items()
    }
    return Predictions(**columns, segments=tuple(sent.get(field, unknown) for field in fields))


def _without_unused(segment: Segment) -> Segment:
    used = np.bincount(segment.codes, minlength=len(segment.values)) > 0
    if used.all():
        return segment
    codes = (np.cumsum(used, dtype=np.int32) - 1).take(segment.codes)
    return replace(
        segment, codes=codes, values=tuple(segment.values[i] for i in np.flatnonzero(used))
    )
