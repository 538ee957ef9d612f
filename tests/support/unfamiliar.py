"""The same cases as many teams would write them, with decoys, and the counts they must give."""

import random
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tests.support.messages import make_messages


@dataclass
class Case:
    n: int
    uid: str
    truth: bool
    score: float
    at: int
    told_at: int
    rng: random.Random

    def iso(self, ms):
        return datetime.fromtimestamp(ms / 1000, UTC).isoformat()

    def pick(self, *values):
        return self.rng.choice(values)


@dataclass
class Event:
    value: object
    key: object = None
    headers: dict = field(default_factory=dict)


def cases(now_ms, count=600, span_ms=1_200_000, delay_ms=200_000):
    rng = random.Random(7)
    for n in range(count):
        truth = rng.random() < 0.3
        score = round(rng.betavariate(*((4, 2) if truth else (2, 4))), 4)
        at = now_ms - span_ms - delay_ms + n * span_ms // count
        uid = str(uuid.UUID(int=rng.getrandbits(128)))
        yield Case(n, uid, truth, score, at, at + rng.randrange(delay_ms), rng)


def defaults(c):
    return [{"id": c.n, "score": c.score}], [{"id": str(c.n), "label": int(c.truth)}]


def nested(c):
    user, amount = f"u{c.rng.randrange(200)}", round(c.rng.uniform(1, 900), 2)
    scored = {
        "trace": uuid.UUID(int=c.rng.getrandbits(128)).hex,
        "user_id": user,
        "amount": amount,
        "signed_up": c.iso(c.at - c.rng.randrange(10**11)),
        "features": {"velocity": c.rng.random(), "is_new": c.pick(True, False)},
        "payment": {"no": c.uid, "country": c.pick("DE", "NO", "US")},
        "model": {"name": "v7", "zeta": c.score, "action": "block" if c.score > 0.5 else "pass"},
        "seen": c.iso(c.at),
    }
    told = {
        "case": c.uid,
        "user_id": user,
        "amount": amount,
        "desk": c.pick("east", "west"),
        "finding": "SCHWINDEL" if c.truth else "sauber",
        "closed": c.told_at / 1000,
    }
    return [scored], [
        told,
        *([told | {"finding": "pending", "closed": c.at / 1000}] * (c.n % 9 == 0)),
    ]


def key_and_header(c):
    scored = Event({"predictions": [[round(1 - c.score, 4), c.score]]}, headers={"ce_id": c.uid})
    request = Event({"instances": [[c.rng.random()]]}, headers={"ce_id": c.uid, "ce_type": "req"})
    scored.headers["ce_type"] = "resp"
    return [request, scored], [Event({"was_right_to_block": c.truth}, key=c.uid)]


def clicks(c):
    click = {"impression": c.uid, "is_mobile": c.pick(True, False), "status": c.pick("a", "b")}
    return [{"imp": c.uid, "ctr": c.score, "bid": c.rng.random()}], [click] * c.truth


def chargebacks(c):
    return [{"tx": c.uid, "p": c.score}], [{"tx": c.uid, "outcome": "Fraud"}] * c.truth


def counters(c):
    """The table's own key overlaps with the predictions' ids as much as the real reference does."""
    row = {"id": c.n * 7 % 600, "order_id": c.n, "returned": "Y" if c.truth else "N"}
    change = {"op": "c", "before": None, "after": row, "source": {"ts_ms": c.told_at}}
    return [{"id": c.n, "risk": c.score}], [{"schema": {}, "payload": change}]


def slots(c):
    key = {"request": f"r{c.n // 4}", "slot": c.n % 4}
    return [key | {"s": c.score}], [key | {"bought": c.truth}]


def lists(c):
    items = [{"item_id": c.uid, "p": c.score}, {"item_id": f"unseen{c.n}", "p": c.rng.random()}]
    return [{"page": c.n, "items": items}], [{"item": c.uid, "y": c.truth}]


def two_models(c):
    scored = [{"id": c.uid, "model": "live", "p": c.score}]
    scored += [{"id": c.uid, "model": "shadow", "p": c.rng.random()}] * (c.n % 5 > 0)
    return scored, [{"id": c.uid, "y": c.truth}]


def odd_names(c):
    scored = {"a.b: #c": c.uid, "${HOME}": {"[x]\n": c.score}, "no": c.pick("'", '"', "\x1b[2J")}
    return [scored], [{"007": c.uid, "größe 🐈": "${X}, {y}" if c.truth else "~\u2028#"}]


def one_topic(c):
    scored = {"kind": "scored", "ref": c.uid, "proba": c.score}
    return [scored, {"kind": "told", "ref": c.uid, "actual": "yes" if c.truth else "no"}], []


def few_labels(c):
    """One topic, on which labels are one event in fifty."""
    others = [{"kind": "scored", "ref": f"{c.n}-{i}", "proba": c.rng.random()} for i in range(48)]
    return [*one_topic(c)[0], *others], []


def one_event(c):
    return [{"row_id": c.n, "y_prob": c.score, "y_true": int(c.truth)}], []


def decisions(c):
    word = {True: "spam", False: "ham"}
    return [{"mail": c.uid, "said": word[c.score >= 0.5]}], [{"mail": c.uid, "is": word[c.truth]}]


SHAPES = [
    defaults, nested, key_and_header, clicks, counters, slots, lists, two_models, odd_names,
    one_topic, one_event, decisions, chargebacks, few_labels,
]  # fmt: skip


def columns(shape, all_cases):
    """For predictions and for labels, the arguments of `make_messages` and `Kafka.produce`."""
    sides = [], []
    for case in all_cases:
        for side, events, at in zip(sides, shape(case), (case.at, case.told_at), strict=True):
            side += [(at, e if isinstance(e, Event) else Event(e)) for e in events]
    for side in sides:
        side.sort(key=lambda entry: entry[0])
        yield {
            "values": [event.value for _, event in side],
            "keys": [event.key for _, event in side],
            "headers": [event.headers for _, event in side],
            "timestamps": [at for at, _ in side],
        }


def messages(shape, all_cases):
    """By topic: p, and l unless p holds the labels too."""
    sides = zip("pl", columns(shape, all_cases), strict=True)
    return {topic: make_messages(topic, **side) for topic, side in sides if side["values"]}


def confusion(all_cases, threshold=0.5):
    """tp, fp, fn, tn."""
    found = [(case.score >= threshold, case.truth) for case in all_cases]
    return [found.count((flagged, truth)) for flagged in (True, False) for truth in (True, False)]
