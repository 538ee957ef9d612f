"""Pairs of a prediction and its label, from a seed, and the counts that they must give."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.peers.job import THRESHOLDS, Cell

COUNTRIES = ["US", "DE", "FR", "GB", "BR", "IN", "JP", "ES"]
MORE_COUNTRIES = ["IT", "NL", "PL", "SE", "CA", "MX", "AR", "AU", "KR", "ID", "NG", "ZA"]
PARTITIONS = 16
STREAMS = ("predictions", "labels")
CELLS = ("tp", "fp", "fn", "tn")

Encoding = Literal["json", "iso", "nested", "flat", "rich", "avro", "protobuf"]
"""`iso` has times as text, `nested` and `flat` have 2 KB predictions, and `rich` has a weight and
three classes."""


@dataclass(frozen=True)
class Workload:
    pairs: int
    encoding: Encoding = "json"
    compression: Literal["none", "lz4", "zstd"] = "none"
    batch_records: int = 1_000_000
    """A producer batch ends at this many records, or at 64 KiB."""
    malformed: float = 0.0
    """The share of messages that is damaged."""
    span_ms: int = 3_600_000
    max_delay_ms: int = 600_000
    seed: int = 1
    countries: tuple[str, ...] = tuple(COUNTRIES)
    partitions: int = PARTITIONS


def generate(workload: Workload, start_ms: int | None = None) -> pl.DataFrame:
    """One row a pair, in order of prediction. By default the last label is due now."""
    count, rng = workload.pairs, np.random.default_rng(workload.seed)
    if start_ms is None:
        start_ms = time.time_ns() // 1_000_000 - workload.span_ms - workload.max_delay_ms
    predicted = start_ms + np.arange(count) * workload.span_ms // count
    label, countries = rng.random(count) < 0.1, pl.Series(workload.countries)
    return pl.DataFrame(
        {
            "id": _uuids(rng, count),
            "partition": rng.integers(workload.partitions, size=count, dtype=np.int32),
            "predictions_ms": predicted,
            "labels_ms": predicted + rng.integers(workload.max_delay_ms + 1, size=count),
            "score": rng.beta(np.where(label, 4, 2), np.where(label, 2, 5)).round(6),
            "country": countries.gather(rng.integers(len(countries), size=count)),
            "amount": rng.integers(1, 500, size=count),
            "label": label.astype(np.int64),
            **{f"{s}_malformed": rng.random(count) < workload.malformed for s in STREAMS},
        }
    )


def _uuids(rng: np.random.Generator, count: int) -> pl.Series:
    digits = np.frombuffer(rng.bytes(18 * count).hex().encode(), np.uint8).reshape(-1, 36).copy()
    digits[:, [8, 13, 18, 23]] = ord("-")
    return pl.Series(digits.view("S36").ravel()).cast(pl.String)


def _intact(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.drop("id").filter(~pl.any_horizontal(f"{s}_malformed" for s in STREAMS))


def expected_cells(pairs: pl.DataFrame) -> dict[Cell, int]:
    """What a peer must report."""
    rank = pl.sum_horizontal(pl.col("score") >= threshold for threshold in THRESHOLDS)
    keys = pl.col("predictions_ms") // 60_000, "country", rank, "label"
    return {row[:4]: row[4] for row in _intact(pairs).group_by(keys).len().rows()}


def expected_by_period(
    pairs: pl.DataFrame, starts_ms: Sequence[float], thresholds: Sequence[float], weighted: bool
) -> NDArray[np.float64]:
    """For the predictions from each start to the next, a row of CELLS at each threshold."""
    pairs, shape = _intact(pairs), (len(starts_ms), len(thresholds) + 1, 2)
    period = np.searchsorted(starts_ms, pairs["predictions_ms"].to_numpy(), side="right") - 1
    rank = np.searchsorted(thresholds, pairs["score"].to_numpy(), side="right")
    cell = np.ravel_multi_index((period, rank, 1 - pairs["label"].to_numpy()), shape)
    weights = pairs["amount"].to_numpy() if weighted else None
    below = np.bincount(cell, weights, np.prod(shape)).reshape(shape).cumsum(axis=1, dtype=float)
    return np.concatenate([below[:, -1:] - below[:, :-1], below[:, :-1]], axis=2)


def expected_confusion(
    pairs: pl.DataFrame, thresholds: Sequence[float] = THRESHOLDS, weighted: bool = False
) -> dict[str, NDArray[np.float64]]:
    """For each country, and for all as "", a row of CELLS at each threshold."""
    found = {
        country: expected_by_period(own, [0], thresholds, weighted)[0]
        for (country,), own in pairs.group_by("country")
    }
    return found | {"": np.sum(list(found.values()), axis=0)}
