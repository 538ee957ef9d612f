"""Changing what a monitor counts without losing its history.

A new tally starts with the held predictions, plus the settled counts of the old tally that can
give it the most. A threshold that no old tally had gets no settled history.
"""

from dataclasses import replace

from prmonitor.core.counting import Counting
from prmonitor.core.counts import Counts
from prmonitor.core.held import HORIZON
from prmonitor.core.monitor import Monitor
from prmonitor.core.rows import Layout, removals
from prmonitor.core.spec import MonitorSpec, TallySpec
from prmonitor.core.tally import Tally


def reconfigure(monitor: Monitor, spec: MonitorSpec) -> None:
    """Classes and the use of weights must stay as they are."""
    old = monitor.counts
    if spec == old.spec:
        return
    new = Counts(spec, old.clock_ms)
    new.ranges = old.ranges
    new.places |= {name: old.places[name] for name in spec.segments if name in old.places}
    added = []
    for tally in new.tallies:
        if tally in old.tallies and (tally.view == "settled" or spec.ahead_ms == old.spec.ahead_ms):
            new.tallies[tally] = old.tallies[tally]
            new.inherited[tally] = old.inherited.get(tally, [])
        else:
            # Under a longer wait, what has already settled lies past the settled view's end.
            new.tallies[tally].slide(1000 * (monitor.totals.settled_before_s - 1))
            added.append(tally)

    donors = {tally: donor for tally in added if (donor := _best_donor(tally, old))}
    settled = without_held(monitor, set(donors.values()))
    for tally, donor in donors.items():
        for part in (settled[donor], *old.inherited.get(donor, ())):
            _hand_down(part, tally, new)

    if spec.segments != old.spec.segments:
        rows = Layout(spec).convert(monitor.held.table.rows, monitor.layout)
        monitor.held.replace_rows(rows)
    if spec.ahead_ms != old.spec.ahead_ms:
        monitor.held.table.registers[HORIZON] = new.clock_ms + spec.ahead_ms
        monitor.held.rebuild()
    monitor.use(new)
    count_held(monitor, [new.tallies[tally] for tally in added], remove=False)
    new.slide(new.clock_ms)


def _shared(a: TallySpec, b: TallySpec) -> tuple[float, ...]:
    return tuple(sorted(set(a.thresholds or ()) & set(b.thresholds or ())))


def _best_donor(spec: TallySpec, old: Counts) -> TallySpec | None:
    def fits(donor: TallySpec) -> bool:
        alike = replace(donor, window_ms=spec.window_ms, buckets=spec.buckets)
        same_kind = alike == spec or (
            replace(alike, thresholds=spec.thresholds) == spec and bool(_shared(spec, donor))
        )
        return same_kind and spec.window_ms % donor.window_ms == 0

    def worth(donor: TallySpec) -> tuple[bool, int, int]:
        return donor == spec, len(_shared(spec, donor)), donor.window_ms * donor.buckets

    return max(filter(fits, old.tallies), key=worth, default=None)


def without_held(monitor: Monitor, specs: set[TallySpec]) -> dict[TallySpec, Tally]:
    copies = {}
    for spec in specs:
        original = monitor.counts.tallies[spec]
        copies[spec] = copy = monitor.counts.new_tally(spec)
        copy.first = original.first
        copy.inherit(original)
    count_held(monitor, list(copies.values()), remove=True)
    return copies


def _hand_down(part: Tally, spec: TallySpec, counts: Counts) -> None:
    shared = _shared(spec, part.spec)
    if shared == (spec.thresholds or ()):
        counts.tallies[spec].inherit(part)
    elif shared and part.cases().any():
        heir = counts.new_tally(replace(spec, thresholds=shared))
        heir.first = counts.tallies[spec].first
        heir.inherit(part)
        counts.inherited.setdefault(spec, []).append(heir)


def count_held(monitor: Monitor, tallies: list[Tally], remove: bool) -> None:
    live = [tally for tally in tallies if tally.spec.view == "live"]
    counting = Counting(monitor.counts, live)
    for rows in monitor.held.slices() if live else ():
        rows = rows[monitor.held.counted(rows)]
        counting.add(removals(rows) if remove else rows, monitor.is_weighted_by_sampling)
