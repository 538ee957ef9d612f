"""How often `replay` names the cause of a simulated fault, and how often its suggestion holds.

python -m benchmarks.alert_causes
"""

from collections import Counter

from tests.support.causes import CAUSES, trial

TRIALS = 200

if __name__ == "__main__":
    for positives in (2000, 300):
        for cause in CAUSES:
            named, held = zip(
                *(trial(cause, seed, positives) for seed in range(TRIALS)), strict=True
            )
            made = [each for each in held if each is not None]
            print(
                f"{positives} positives, {cause}: {dict(Counter(named))};",
                f"{sum(made)} of {len(made)} suggestions held",
                flush=True,
            )
