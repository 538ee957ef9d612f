"""Labels that take ten days on average, and how well their end is foreseen."""

import numpy as np

from tests.support.feeds import DAY, HOUR, MONDAY, Cases, Run, in_office_hours
from tests.support.scenes import make_config


def slow_run(cases, weekends, *bounds, mean_ms=10 * DAY, window="1d", step_ms=6 * HOUR, **options):
    time = cases.delayed(mean_ms)
    time = in_office_hours(cases.rng, time) if weekends else time
    cases.truth &= time <= cases.time + 60 * DAY  # Later ones do not count.
    config = make_config(*bounds, wait="60d", missing="negative", windows=[window], history="0s")
    return Run(config, cases.predictions(), cases.labels(time), step_ms=step_ms, **options)


def add_errors(found, table, metric, at, final):
    """Projected less final, whether the interval held, and the ratio so far less final."""
    lower, upper = (own[at] for own in table.interval(metric).values())
    found[0].append(table.ratios[metric][at] - final)
    found[1].append(lower - 1e-9 <= final <= upper + 1e-9)
    found[2].append(getattr(table.projection.seen, metric)[at] - final)


def cohort_errors(run, cases, times_ms, age_ms):
    """For the bucket of this age at each time."""
    found = {"precision": ([], [], []), "recall": ([], [], [])}
    for now_ms in times_ms:
        if (projected := run.until(now_ms, evaluate=False).window("projected")) is None:
            continue
        table = projected.history()
        spans = np.array(table.rows) - MONDAY
        row = spans[:, 0].searchsorted(now_ms - age_ms, side="right") - 1
        for metric, final in cases.ratios(cases.between(*spans[row])).items():
            if not table.reasons[metric][row, 0]:
                add_errors(found[metric], table, metric, (row, 0), final)
    return found


def projection_errors(cases, weekends, days):
    """Of one day's predictions, six days after that day's middle."""
    run = slow_run(cases, weekends, window="60d", step_ms=12 * HOUR)
    return cohort_errors(run, cases, [day * DAY + 12 * HOUR for day in days], 6 * DAY)


def hits_first(missing, *bounds):
    cases = Cases.draw(30 * DAY, 90_000, recall=0.6)
    time = np.where(cases.score > 0.5, cases.time, cases.delayed(2 * DAY))
    labels = cases.labels(time, (cases.truth | (missing == "unknown")))
    config = make_config(*bounds, wait="14d", missing=missing, windows=["3d"])
    return cases, Run(config, cases.predictions(), labels, step_ms=6 * HOUR)
