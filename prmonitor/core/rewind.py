"""Taking a monitor back from a time that has not come."""

import numpy as np

from prmonitor.core.counts import Counts
from prmonitor.core.held import HORIZON
from prmonitor.core.monitor import Monitor
from prmonitor.core.outages import Outages
from prmonitor.core.reconfigure import count_held, without_held
from prmonitor.core.rows import HOLD, LABEL, PREDICTION, SECOND_MASK, TIME, TIME_SHIFT


def rewind(monitor: Monitor, to_ms: int) -> None:
    """Held events stay, and so do the settled counts of buckets that had ended by then."""
    old, spec, totals, to_s = monitor.counts, monitor.spec, monitor.totals, -(-to_ms // 1000)
    if to_ms >= old.clock_ms:
        return
    new = Counts(spec, to_ms)
    new.ranges, new.places = old.ranges, old.places
    for own, settled in without_held(monitor, set(old.tallies)).items():
        new.tallies[own].inherit(settled, before_ms=to_ms)
        for part in old.inherited.get(own, ()):
            new.inherited.setdefault(own, []).append(heir := new.new_tally(part.spec))
            heir.inherit(part, before_ms=to_ms)
    for rows in monitor.held.slices():
        dated = np.where(rows[:, TIME] & PREDICTION, rows[:, TIME], rows[:, LABEL]) >> TIME_SHIFT
        hold_s = rows[:, HOLD] & SECOND_MASK
        rows[:, HOLD] -= np.maximum(hold_s - np.maximum(-(-dated // 1000), to_s), 0)
    monitor.held.table.registers[HORIZON] = to_ms + spec.ahead_ms
    monitor.held.rebuild()
    monitor.held.is_rewritten = True
    monitor.use(new)
    count_held(monitor, list(new.tallies.values()), remove=False)
    totals.settled_before_s = min(totals.settled_before_s, to_s - spec.wait_s)
    totals.last_loss_ms = totals.last_loss_ms and min(totals.last_loss_ms, to_ms)
    sampling = monitor.sampling
    sampling.changed_ms = sampling.changed_ms and min(sampling.changed_ms, to_ms)
    blind = [[start, min(end, to_ms)] for start, end in monitor.outages.blind if start < to_ms]
    monitor.outages = Outages(blind=blind)
