"""CPU time of one evaluation: once a bucket as in replay, and once a second as in the daemon.

python -m benchmarks.alert_cost
"""

import time

from tests.support.scenes import MINUTE, Scene, make_config

LIMITS = {"precision": {"min": 0.7}, "recall": {"min": 0.8}}
PER = LIMITS | {"per": "country"}
CASES = {
    "no bounds": make_config(),
    "precision and recall": make_config(LIMITS),
    "clicks, 15h wait": make_config(LIMITS, wait="15h", missing="negative"),
    "clicks, 60d wait": make_config(LIMITS, wait="60d", missing="negative"),
    "weights": make_config(LIMITS, predictions={"weight": "w"}),
    "per, 50 values": make_config(PER),
    "per, clicks, 15h wait": make_config(PER, wait="15h", missing="negative"),
    "max_drop": make_config({"recall": {"max_drop": 0.05}}),
    "max_drop per": make_config({"recall": {"max_drop": 0.05}, "per": "country", "baseline": "3h"}),
    "plain": make_config(LIMITS | {"rule": "plain"}),
    "average precision": make_config({"average_precision": {"min": 0.8}}),
    "estimates": make_config(estimate=True, segments=["country"]),
    "estimated bound": make_config(LIMITS | {"estimated": True}),
}


def microseconds(scene, minutes, **options):
    spent, evaluate = [], scene.evaluator.evaluate

    def timed(*arguments, **keywords):
        start = time.thread_time()
        verdict = evaluate(*arguments, **keywords)
        spent.append(time.thread_time() - start)
        return verdict

    scene.evaluator.evaluate = timed
    scene.run(minutes, **options)
    scene.evaluator.evaluate = evaluate
    return round(1e6 * sum(spent) / len(spent))


if __name__ == "__main__":
    print("microseconds: replay, daemon, replay while firing")
    for name, config in CASES.items():
        values = tuple(map(str, range(50)))
        scene = Scene(config, step_ms=10 * MINUTE, per_minute=600, values=values, delay_ms=MINUTE)
        scene.run(1000, advise=True).step_ms = MINUTE
        replay = microseconds(scene, 300)
        scene.step_ms = 1000
        daemon = microseconds(scene, 5, advise=True)
        scene.step_ms = MINUTE
        print(f"{name}: {replay}, {daemon}, {microseconds(scene, 300, shift=-1)}", flush=True)
