"""Events as message values, a column at a time."""

import functools
import io
import itertools
import json
import random
import struct
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.peers.schemas import FIELDS, SCHEMA_IDS
from benchmarks.workload import Encoding

Bytes = NDArray[np.uint8]
Values = tuple[Bytes, NDArray[np.int64], NDArray[np.int64]]
"""The data, and where each value starts and ends in it."""

CLASSES = ["fraud", "legitimate", "disputed"]


def encode(pairs: pl.DataFrame, stream: str, encoding: Encoding) -> Values:
    events = pairs.with_columns(timestamp=f"{stream}_ms", version=pl.lit("v7"))
    if encoding in ("avro", "protobuf"):
        return _binary(events, stream, encoding)
    data, starts, ends = _json(events.select(_columns(stream, encoding, len(events))))
    # A third each: cut short, not JSON, and without its id.
    damaged = np.flatnonzero(pairs[f"{stream}_malformed"].to_numpy())
    ends[damaged[::3]] -= 7
    data[starts[damaged[1::3]]] = ord("<")
    data[starts[damaged[2::3]] + 2] = ord("x")
    return data, starts, ends


def fixed_width(texts: pl.Series) -> Bytes:
    """Texts of one length, as the rows of a matrix."""
    return np.frombuffer(texts.str.join().item().encode(), np.uint8).reshape(len(texts), -1)


def _columns(stream: str, encoding: Encoding, count: int) -> list[pl.Expr]:
    columns = {name: pl.col(name) for name in FIELDS[stream]}
    if encoding == "iso":
        instant = pl.col("timestamp").cast(pl.Datetime("ms"))
        columns["timestamp"] = instant.dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
    elif encoding in ("nested", "flat") and stream == "predictions":
        # After the id and before the score, so that a parser cannot stop early.
        features = _nested_features() if encoding == "nested" else _flat_features()
        sample = features.sample(count, with_replacement=True, seed=1)
        columns = {"id": columns["id"], "features": pl.lit(sample)} | columns
    elif encoding == "rich" and stream == "predictions":
        rest = ((1 - pl.col("score")) / 2).round(7)
        columns |= {"amount": pl.col("amount"), "scores": pl.concat_list("score", rest, rest)}
    elif encoding == "rich":
        place = (1 - pl.col("label")) * (1 + pl.col("amount") % 2)
        columns["verdict"] = pl.lit(pl.Series(CLASSES)).gather(place)
    return [column.alias(name) for name, column in columns.items()]


@functools.cache
def _nested_features() -> pl.Series:
    """A thousand times one member of about 1.9 KB."""
    rng = np.random.default_rng(1)

    def group() -> dict[str, object]:
        numbers = {f"feature_{i}": round(rng.normal(), 4) for i in range(12)}
        device = {"name": f'unit "{rng.integers(10**6)}"', "trusted": bool(rng.random() < 0.5)}
        return numbers | {"device": device, "embedding": rng.normal(size=21).round(4).tolist()}

    names = ("user", "merchant", "card", "session")
    return _members({"features": {name: group() for name in names}} for _ in range(1000))


@functools.cache
def _flat_features() -> pl.Series:
    """Ten thousand times 64 members of about 1.9 KB in all, as a feature store names them."""
    rng = random.Random(1)
    floats = [
        lambda: rng.gauss(0, 1),
        lambda: round(rng.gauss(0, 1), 4),
        lambda: round(rng.lognormvariate(3, 2), 2),
        lambda: rng.random() ** 3 if rng.random() < 0.9 else None,
    ]
    counts = [lambda: int(rng.lognormvariate(2, 2))] * 2
    others = [
        lambda: rng.random() < 0.5,
        lambda: rng.choice(["web", "ios", "android", "point of sale", f"{rng.getrandbits(64):x}"]),
    ]
    names = itertools.product(
        ("user", "merchant", "card", "ip"),
        ("amount_mean", "age", "distinct_devices_count", "ratio"),
        ("1h", "24h", "7d", "30d"),
    )
    draws = dict(
        zip(map("_".join, names), rng.sample((floats + counts + others) * 8, 64), strict=True)
    )
    return _members({name: draw() for name, draw in draws.items()} for _ in range(10_000))


def _members(objects: Iterable[dict[str, object]]) -> pl.Series:
    """The JSON text of each, without its braces."""
    return pl.Series([json.dumps(each, separators=(",", ":"))[1:-1] for each in objects])


def _json(events: pl.DataFrame) -> Values:
    text = io.BytesIO()
    if "features" in events.columns:
        rest = pl.struct(pl.exclude("id", "features")).struct.json_encode().str.slice(1)
        line = pl.concat_str(pl.lit('{"id":"'), "id", pl.lit('",'), "features", pl.lit(","), rest)
        events.select(line).write_csv(text, include_header=False, quote_style="never")
    else:
        events.write_ndjson(text)
    data = np.frombuffer(text.getbuffer(), np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    return data, np.append(0, ends[:-1] + 1), ends


def _binary(events: pl.DataFrame, stream: str, encoding: Encoding) -> Values:
    """In Schema Registry framing. Each field of this workload has one width in every event."""
    is_avro, count = encoding == "avro", len(events)

    def constant(*values: int) -> Bytes:
        return np.tile(np.array(values, np.uint8), (count, 1))

    parts = [constant(*struct.pack(">bi", 0, SCHEMA_IDS[encoding, stream]))]
    parts += [] if is_avro else [constant(0)]  # The first message of the file.
    for number, (name, kind) in enumerate(FIELDS[stream].items(), 1):
        if not is_avro:
            parts.append(constant(number << 3 | ("long", "double", "string").index(kind)))
        if kind == "string":
            text = fixed_width(events[name])
            parts += [constant(text.shape[1] << is_avro), text]
        elif kind == "double":
            parts.append(events[name].to_numpy().view(np.uint8).reshape(count, 8))
        else:
            parts.append(_varints(events[name].to_numpy() << is_avro))
    rows = np.hstack(parts)
    starts = np.arange(count) * rows.shape[1]
    return rows.ravel(), starts, starts + rows.shape[1]


def _varints(numbers: NDArray[np.int64]) -> Bytes:
    shifts = np.arange(0, int(numbers.max()).bit_length() or 1, 7)
    return np.asarray(numbers[:, None] >> shifts & 0x7F | 0x80 * (shifts < shifts[-1]), np.uint8)
