"""False alerts and delays of the evidence rule, on simulated counts through the real evaluator.

python -m benchmarks.alert_rates [table] [extensions] [seconds]
"""

import sys

import numpy as np

from tests.support.trials import MONTH, Trials, amounts, audit, fault

TRIALS = 50
RECALL = {"recall": {"min": 0.8}}


def table():
    print(
        "positives/h | false alerts a month at 0.80, 0.82 | minutes to 0.75, 0.65, 0.30 | episodes"
    )
    for per_hour in (20, 200, 2000, 20_000):
        false = [
            Trials(TRIALS, RECALL, per_hour).run(MONTH, p).alerts / TRIALS for p in (0.8, 0.82)
        ]
        faults = [fault(TRIALS, per_hour, fallen, 1440) for fallen in (0.75, 0.65, 0.3)]
        delays = [np.median(delays).item() for delays, _ in faults]
        episodes = [round(np.mean([n for n in each if n] or [0]).item(), 2) for _, each in faults]
        print(per_hour, false, delays, episodes, sep=" | ", flush=True)


def extensions():
    """Every model sits exactly on its limit, with 2,000 positives an hour."""

    def report(name, trials, months=TRIALS, known=0):
        print(f"{name}: {(trials.alerts - known) / months:.2f} false alerts a month", flush=True)

    shared = [Trials(50, RECALL, 200, seed, budget=1).run(MONTH, 0.8).alerts for seed in range(4)]
    print(f"50 values under one budget, 200 positives an hour each: {shared} in four months")
    report("amounts", Trials(TRIALS, RECALL, 2000, weights=amounts).run(MONTH, 0.8))
    report("audit sample", Trials(TRIALS, RECALL, 2000, weights=audit).run(MONTH, 0.8))
    for beta in (1, 2):
        limits = {"f_score": {"min": 0.8, "beta": beta}}
        report(f"F{beta}", Trials(TRIALS, limits, 2000).run(MONTH, 0.8, false_alarms=0.2))
    for per_hour, baseline in ((2000, "7d"), (200, "2h")):
        # A trailing baseline follows the model, so only a drop of nothing keeps it on the limit.
        limits = {"recall": {"max_drop": 0}, "baseline": baseline}
        report(
            f"max_drop, {per_hour}/h, {baseline}", Trials(TRIALS, limits, per_hour).run(MONTH, 0.8)
        )


def seconds():
    """Evaluated once a second, as the daemon does: 400 models for a day, with every span full."""
    trials = Trials(400, RECALL, 200, looks=60)
    trials.looks = 1
    known = trials.run(960, 0.8).alerts
    trials.looks = 60
    alerts = trials.run(1440, 0.8).alerts - known
    print(f"once a second, 200/h: {alerts} false alerts in {400 / 30:.1f} months")


if __name__ == "__main__":
    for part in (table, extensions, seconds):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
