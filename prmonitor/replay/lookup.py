"""Finding ids among millions."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from prmonitor.model.events import Ints, Predictions
from prmonitor.replay.ordering import Ordering

Ids = NDArray[np.uint64]


def find(known: Ids, ids: Ids) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each id its first place among the sorted known ones, or a neighbour's, and which."""
    # Searching in order stays within the cache.
    order, places = ids.argsort(), np.empty(len(ids), np.intp)
    places[order] = np.minimum(known.searchsorted(ids[order]), len(known) - 1)
    return places, known[places] == ids


def prediction_arrivals(ordering: Ordering) -> tuple[Ids, Ints]:
    """Sorted by id, and then by arrival."""
    parts = [pl.DataFrame({"id": p.id, "arrival": p.arrival}) for p in ordering.events(Predictions)]
    table = pl.concat(parts).sort("id", "arrival")
    return table["id"].to_numpy(), table["arrival"].to_numpy()
