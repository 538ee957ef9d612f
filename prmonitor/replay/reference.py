"""The reference of a monitor: past data that baselines and estimates compare with."""

import logging
from contextlib import ExitStack

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.plan import reference_spec
from prmonitor.config.monitor import MonitorConfig
from prmonitor.errors import InputError

log = logging.getLogger(__name__)


def read_reference(config: MonitorConfig) -> Counts | None:
    """Raise InputError if the files cannot be read or hold no predictions."""
    if config.reference is None:
        return None
    # Most daemons have no reference, and start without the file readers.
    from prmonitor.ingest.files.reading import Input, silent
    from prmonitor.replay.history import read_files
    from prmonitor.replay.totals import settle

    # Every variant is compared with the same past, whose files need not name any.
    unused = {"variant": None}
    if config.predictions.has_score and not config.has_decision_bounds:
        unused["decision"] = None
    files = config.reference
    config = config.model_copy(update={"predictions": config.predictions.model_copy(update=unused)})
    predictions, labels = files.predictions, files.labels
    with ExitStack() as cleanup:
        first, *rest = (Input.of(path, cleanup) for path in (predictions, labels) if path)
        history = read_files(config, first, rest, cleanup, silent)
        monitor = settle(reference_spec(config), history, silent)
    for example in history.examples:
        log.warning("Left out of the reference: %s: %s", example.where, example.detail)
    if not monitor.counters().events["predictions", "accepted", ""]:
        raise InputError(f"The reference {predictions} holds no predictions for this monitor.")
    return monitor.counts
