"""Simulated events for the guides. It fills the topics with their past, and goes on until Ctrl-C.

python examples/traffic.py fraud|clicks|rollout [BROKERS]
"""

import json
import math
import random
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import TopicAlreadyExistsError

MINUTE, HOUR, DAY = 60, 3600, 86_400

Event = tuple[float, str, dict[str, Any]]
"""Seconds from now, topic and value."""


def _score(logit: float) -> float:
    return round(1 / (1 + math.exp(-logit)), 4)


def fraud(rng: random.Random) -> Iterator[Event]:
    """720 payments a day. For the last ten days, the model has scored fraud from Brazil too low."""
    for i, at in enumerate(range(-150 * DAY, DAY, 2 * MINUTE)):
        is_fraud, country = rng.random() < 0.08, rng.choice(["BR", "DE", "US"])
        is_missed = country == "BR" and at > -10 * DAY
        score = _score(rng.gauss(1.2 if is_fraud and not is_missed else -2.2, 1))
        action = "decline" if score >= 0.95 else "review" if score >= 0.5 else "approve"
        key = {"payment_id": f"p-{i}"}
        yield at, "payments", key | {"p_fraud": score, "action": action, "country": country}
        if action == "review":
            verdict = "fraud" if is_fraud else "legit"
            yield at + rng.uniform(HOUR, DAY), "reviews", key | {"verdict": verdict}
        elif action == "approve" and is_fraud:
            yield at + min(rng.expovariate(1 / 8), 55) * DAY, "chargebacks", key


def clicks(rng: random.Random) -> Iterator[Event]:
    """A page of five items each second. For half an hour, the scores on phones have been noise."""
    for i, at in enumerate(range(-4 * HOUR, 2 * HOUR)):
        device, items = rng.choice(["phone", "desktop"]), []
        for item in rng.sample(range(1000), 5):
            chance, noise = (_score(rng.gauss(-2.5, 1.3)) for _ in range(2))
            is_broken = device == "phone" and at > -30 * MINUTE
            items.append({"item_id": item, "p_click": noise if is_broken else chance})
            if rng.random() < chance:
                delay = min(rng.expovariate(1 / 20), 4 * MINUTE)
                yield at + delay, "clicks", {"request_id": f"r-{i}", "item_id": item}
        yield at, "impressions", {"request_id": f"r-{i}", "device": device, "items": items}


def rollout(rng: random.Random) -> Iterator[Event]:
    """Two cases a second. For an hour v8 has scored them too: it ranks better, but scores lower."""
    for i in range(-6 * HOUR, 4 * HOUR):
        at, key, label, noise = i / 2, {"id": f"t{i}"}, rng.random() < 0.3, rng.gauss(0, 0.95)
        models = {"v7": (-1.2, 1.2)} | ({"v8": (-2.0, 0.8)} if at > -HOUR else {})
        for name, means in models.items():
            score = _score(rng.gauss(means[label] + noise, 0.3))
            yield at, "scores", key | {"model_version": name, "score": score}
        yield at + rng.uniform(1, 2 * MINUTE), "outcomes", key | {"label": label}


JOBS = {"fraud": fraud, "clicks": clicks, "rollout": rollout}


def events(job: str, now_s: float) -> list[tuple[str, dict[str, Any]]]:
    """Topics and values, in order of time."""
    found = sorted(JOBS[job](random.Random(0)), key=lambda event: event[0])
    return [(topic, own | {"timestamp": int(1000 * (now_s + at))}) for at, topic, own in found]


def send(job: str, brokers: str = "localhost:9092") -> None:
    timed, is_live = events(job, time.time()), False
    topics = sorted({topic for topic, _ in timed})
    # Kafka would soon delete records that are dated weeks back.
    settings = {"num_partitions": 1, "replication_factor": -1, "configs": {"retention.ms": "-1"}}
    with closing(KafkaAdminClient(bootstrap_servers=brokers)) as admin:
        try:
            admin.create_topics(dict.fromkeys(topics, settings))
        except TopicAlreadyExistsError:
            sys.exit(f"Nothing was sent: {', '.join(topics)} must not exist yet.")
    with closing(KafkaProducer(bootstrap_servers=brokers, linger_ms=50)) as producer:
        for topic, value in timed:
            if (ahead_s := value["timestamp"] / 1000 - time.time()) > 0:
                if not is_live:
                    is_live = True
                    producer.flush()
                    print(f"The past is in {', '.join(topics)}. Ctrl-C stops the rest.", flush=True)
                time.sleep(ahead_s)
            producer.send(topic, json.dumps(value).encode(), timestamp_ms=value["timestamp"])


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        send(*sys.argv[1:])
