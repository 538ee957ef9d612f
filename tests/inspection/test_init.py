"""A config from `init`, unedited, must count what the events mean."""

import base64
import json
import math
import random
from uuid import UUID

import pytest

from prmonitor.alerting.plan import monitor_spec
from prmonitor.clock import Clock
from prmonitor.config.load import load_config
from prmonitor.errors import Failure, InputError
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.ingest.kafka.sample import Sample
from prmonitor.inspection.init.command import first_config, text_for
from prmonitor.join.join import JoinState
from prmonitor.model.batch import Batch
from prmonitor.monitor import Monitor
from tests.support import unfamiliar
from tests.support.messages import make_messages

NOW = 1_800_000_000_000
CASES = list(unfamiliar.cases(NOW))


@pytest.fixture
def init(tmp_path):
    def init(topics):
        samples = {topic: Sample(batch, len(batch)) for topic, batch in topics.items()}
        text = text_for(
            {"brokers": "a:1"}, samples, "p", sorted({*topics} - {"p"}) or ["p"], None, NOW
        )
        print(text)
        (tmp_path / "c.yaml").write_text(text)
        return text, load_config(tmp_path / "c.yaml").monitors["p"]

    return init


def counted(config, topics, threshold=0.5):
    monitor = Monitor(monitor_spec(config), JoinState(NOW - 3_000_000))
    for batch in topics.values():
        batch = Decoder({"m": config}, None, Clock()).decode(batch, NOW)["m"]
        assert not batch.rejections
        for events in batch.predictions:
            monitor.apply(Batch([events]))
        for events in batch.labels:
            monitor.apply(Batch(labels=[events]))
    monitor.apply(Batch(watermark_ms=NOW + config.labels.wait.ms + 2000))
    table = next(t for t in monitor.snapshot().tables if (t.window, t.view) == ("1h", "settled"))
    total = table.total[table.thresholds.index(threshold)]
    return [total.tp, total.fp, total.fn, total.tn]


@pytest.mark.parametrize("shape", unfamiliar.SHAPES)
def test_unfamiliar_shapes_give_the_right_counts(init, shape):
    topics = unfamiliar.messages(shape, CASES)
    _, config = init(topics)
    assert counted(config, topics) == unfamiliar.confusion(CASES)


def test_the_field_that_tells_models_apart_becomes_the_variant(init):
    text, config = init(unfamiliar.messages(unfamiliar.two_models, CASES))
    assert (config.predictions.variant.text, config.predictions.where) == ("model", {})
    assert "guess: 100% of" in text


def test_a_click_belongs_to_its_item_and_not_to_the_whole_request(init):
    def page(c):
        items = [{"item_id": i, "p": c.rng.random() ** 3} for i in c.rng.sample(range(500), 5)]
        clicked = [own["item_id"] for own in items if c.rng.random() < own["p"] / 2]
        clicks = [{"request_id": c.uid, "item_id": item} for item in clicked]
        return [{"request_id": c.uid, "items": items}], clicks

    scored = init(unfamiliar.messages(page, CASES))[1].predictions
    assert (scored.each.text, scored.score.text) == ("items", "p")
    assert {field.text for field in scored.id} == {"request_id", "item_id"}


def test_ids_times_segments_and_wait_are_guessed_and_marked(init):
    text, config = init(
        unfamiliar.messages(unfamiliar.nested, unfamiliar.cases(NOW, delay_ms=10**7))
    )
    assert (config.predictions.time.text, config.labels.sources[0].time.text) == ("seen", "closed")
    assert [field.text for field in config.predictions.id] == ["payment.no"]
    assert [field.text for field in config.segments] == ["payment.country"]
    assert config.labels.wait.text == "6h"
    unmarked = [
        line.split(":")[0].strip() for line in text.splitlines() if line and "#" not in line
    ]
    assert set(unmarked) == {
        "kafka", "brokers", "monitors", "p", "predictions", "labels", "topic",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("hours", "windows"),
    [(1, ["1h", "1d"]), (24, ["1d", "7d"]), (240, ["7d", "30d"]), (4800, ["30d", "90d"])],
)
def test_the_first_window_holds_enough_positives(init, hours, windows):
    cases = unfamiliar.cases(NOW, span_ms=hours * 3_600_000)  # About 180 are positive.
    _, config = init(unfamiliar.messages(unfamiliar.defaults, cases))
    assert [window.text for window in config.windows] == windows


def test_a_dozen_events_are_enough(init):
    animals = ["cat" if letter == "C" else "dog" for letter in "CCCDCDCCDDDD"]
    scored = [{"pic": i, "sure": round(0.95 - 0.07 * i, 2)} for i in range(12)]
    told = [{"pic": i, "animal": animal} for i, animal in enumerate(animals)]
    topics = {t: make_messages(t, v, timestamps=NOW) for t, v in (("p", scored), ("l", told))}
    _, config = init(topics)
    assert counted(config, topics) == [5, 2, 1, 4]


@pytest.mark.parametrize("as_map", [False, True])
def test_classes_are_put_in_the_order_of_their_scores(init, as_map):
    names = ["outage", "billing", "other"]

    def tickets(c):
        truth = c.rng.randrange(3)
        scores = [c.rng.random() * 0.6 + 0.3 * (i == truth) for i in range(3)]
        out = dict(zip(names, scores, strict=True)) if as_map else scores
        return [{"t": c.uid, "out": out}], [{"t": c.uid, "queue": names[truth]}]

    _, config = init(unfamiliar.messages(tickets, CASES))
    assert config.predictions.score.text == "out"
    assert list(config.classes) == (sorted(names) if as_map else names)


def test_a_field_for_each_class(init):
    def animals(c):
        truth = c.pick("cat", "dog", "fox")
        scores = {
            f"p_{a}": c.rng.random() * 0.6 + 0.3 * (a == truth) for a in ("fox", "cat", "dog")
        }
        return [{"t": c.uid} | scores], [{"t": c.uid, "was": truth}]

    _, config = init(unfamiliar.messages(animals, CASES))
    assert [field.text for field in config.predictions.score] == [f"p_{a}" for a in config.classes]
    assert len(config.classes) == 3


def test_a_nameless_score_is_found_behind_hundreds_of_features(init):
    def wide(c):
        scored = {"id": c.uid, "x": {f"f{i}": c.rng.random() for i in range(320)}}
        told = {f"c{i}": c.pick(True, False) for i in range(20)} | {"id": c.uid}
        return [scored | {"r": {"v": 9 * c.score - 5}}], [told | {"end": "AB"[c.truth]}]

    _, config = init(unfamiliar.messages(wide, CASES[:200]))
    assert (config.predictions.score.text, config.labels.sources[0].positive) == ("r.v", ("B",))


def test_thresholds_follow_scores_that_are_no_probabilities(init):
    def points(c):
        return [{"id": c.uid, "points": int(1000 * c.score)}], [{"id": c.uid, "y": c.truth}]

    thresholds = init(unfamiliar.messages(points, CASES))[1].thresholds
    assert len(thresholds) == 4 and all(300 < t < 1000 for t in thresholds)


def test_without_any_match_names_decide_and_the_config_says_so(init):
    def strangers(c):
        return [{"tx_id": c.uid, "prob": c.score}], [{"tx_id": f"old{c.n}", "label": c.truth}]

    text, config = init(unfamiliar.messages(strangers, CASES))
    assert config.labels.sources[0].id[0].text == "tx_id"
    unsure = [line.split(":")[0].strip() for line in text.splitlines() if "UNSURE" in line]
    assert unsure == ["id", "wait", "windows"]


def test_ids_that_match_but_for_case_are_joined(init):
    def shouted(c):
        return [{"id": f"a{c.n}", "prob": c.score}], [{"id": f"A{c.n}", "label": c.truth}]

    text, config = init(topics := unfamiliar.messages(shouted, CASES))
    assert "ignore_id_case: true" in text
    assert counted(config, topics) == unfamiliar.confusion(CASES)


def ranked(c):
    """Each class with its probability, the likelier first."""
    return sorted([("bad", c.score), ("fine", 1 - c.score)], key=lambda pair: -pair[1])


def triton(c):
    logit = math.log(c.score / (1 - c.score))
    outputs = [("probabilities", [1 - c.score, c.score]), ("logits", [0, logit])]
    c.rng.shuffle(outputs)
    return {"outputs": [{"name": name, "shape": [1, 2], "data": data} for name, data in outputs]}


SERVED = {
    "Hugging Face": lambda c: {"out": [{"label": k, "score": p} for k, p in ranked(c)]},
    "its top class": lambda c: {"out": [{"label": k, "score": p} for k, p in ranked(c)[:1]]},
    "Triton": triton,
    "Vertex AI": lambda c: dict(zip(("tags", "p"), zip(*ranked(c), strict=True), strict=True)),
    "confidence": lambda c: {"said": ranked(c)[0][0], "prediction_score": ranked(c)[0][1]},
    "in other words": lambda c: {"k": f"LABEL_{c.score >= 0.5:d}", "score": ranked(c)[0][1]},
    "a probability and its class": lambda c: {"said": ranked(c)[0][0], "score": c.score},
    "top-k map": lambda c: {"scores": {k: p for k, p in ranked(c) if p > 0.3}},
    "JSON in text": lambda c: {"body": json.dumps({"predictions": [c.score]})},
    "base64": lambda c: {"body": base64.b64encode(b'{"p": %a}' % c.score).decode()},
    "Jackson's time": lambda c: {"score": c.score, "timestamp": [2027, 1, 15, 8, 0, 0]},
}


@pytest.mark.parametrize("server", SERVED)
def test_what_model_servers_write_gives_the_right_counts(init, server):
    def shape(c):
        return [{"id": c.uid} | SERVED[server](c)], [{"id": c.uid, "y": ("fine", "bad")[c.truth]}]

    _, config = init(topics := unfamiliar.messages(shape, CASES[:200]))
    assert counted(config, topics) == unfamiliar.confusion(CASES[:200])
    assert not config.segments


@pytest.mark.parametrize(
    ("kept", "score", "confidence_of"),
    [
        (3, "out[label=*].score", None),
        (2, "out[label=*].score", None),
        (1, "out[0].score", "out[0].label"),
    ],
)
def test_the_top_k_of_several_classes(init, kept, score, confidence_of):
    def shape(c):
        truth = c.pick("cat", "dog", "fox")
        scores = {a: c.rng.random() * 0.6 + 0.3 * (a == truth) for a in ("fox", "cat", "dog")}
        top = sorted(scores, key=scores.get, reverse=True)[:kept]
        out = [{"label": name, "score": scores[name]} for name in top]
        return [{"t": c.uid, "out": out}], [{"t": c.uid, "was": truth}]

    _, config = init(unfamiliar.messages(shape, CASES[:200]))
    found = config.predictions.confidence_of
    assert (config.predictions.score.text, found and found.text) == (score, confidence_of)
    assert sorted(config.classes) == ["cat", "dog", "fox"]


@pytest.mark.parametrize("labels", [(0, 1), ("normal", "anomaly")])
def test_a_backwards_score_is_read_as_such(init, labels):
    def shape(c):
        return [{"id": c.uid, "score": 0.5 - c.score}], [{"id": c.uid, "label": labels[c.truth]}]

    _, config = init(topics := unfamiliar.messages(shape, CASES))
    assert counted(config, topics, threshold=0) == unfamiliar.confusion(CASES)


@pytest.mark.parametrize("as_list", [True, False])
@pytest.mark.parametrize("as_map", [True, False])
def test_several_classes_for_one_case(init, as_list, as_map):
    names = ["spam", "abuse"] if as_map else ["spam", "abuse", "nsfw"]

    def shape(c):
        tags = [name for name in names if c.rng.random() < 0.4]
        scores = [c.rng.random() * 0.6 + 0.35 * (name in tags) for name in names]
        out = dict(zip(names, scores, strict=True)) if as_map else scores
        told = [{"id": c.uid, "was": own} for own in ([tags] if as_list else tags)]
        return [{"id": c.uid, "out": out}], told

    _, config = init(unfamiliar.messages(shape, CASES[:200]))
    assert (config.multilabel, config.labels.sources[0].label.text) == (True, "was")
    assert list(config.classes) == (sorted(names) if as_map else names)


def test_a_score_that_tells_nothing_is_an_error(init):
    def shape(c):
        return [{"id": c.uid, "score": c.rng.random()}], [{"id": c.uid, "label": c.truth}]

    with pytest.raises(Failure, match="no better than chance"):
        init(unfamiliar.messages(shape, CASES))


@pytest.mark.parametrize("as_uuid", [False, True])
def test_binary_keys_join_ids_in_json(init, as_uuid):
    ids = [UUID(int=c.n + 1) if as_uuid else c.n for c in CASES]
    keys = [own.bytes if as_uuid else own.to_bytes(8) for own in ids]
    told = [{"id": str(own), "label": c.truth} for own, c in zip(ids, CASES, strict=True)]
    topics = {
        "p": make_messages("p", [{"score": c.score} for c in CASES], keys, timestamps=NOW),
        "l": make_messages("l", told, timestamps=NOW),
    }
    assert counted(init(topics)[1], topics) == unfamiliar.confusion(CASES)


def test_every_topic_of_labels_becomes_a_source(init):
    events = {
        "p": [{"id": c.uid, "score": c.score} for c in CASES],
        "charges": [{"ref": c.uid} for c in CASES[300:] if c.truth],
        "reviews": [{"case": c.uid, "finding": "AB"[c.truth]} for c in CASES[:300]],
    }
    topics = {topic: make_messages(topic, own, timestamps=NOW) for topic, own in events.items()}
    text, config = init(topics)
    assert [source.topic for source in config.labels.sources] == ["charges", "reviews"]
    assert counted(config, topics) == unfamiliar.confusion(CASES)
    assert "100% of 300 labels match" in text


def test_a_framing_that_cannot_be_read_is_named(init):
    with pytest.raises(Failure, match="AWS Glue"):
        init({"p": make_messages("p", [b"\3\0" + bytes(20)])})


def test_any_events_give_a_valid_config_or_a_reason(init):
    rng = random.Random(3)
    leaves = [None, True, 0, 1, 2, 0.5, 1e300, 10**400, "", " ", "a", "\ud800", NOW, "2026-01-01"]

    def anything(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice([*leaves, rng.random(), rng.randrange(9)])
        if rng.random() < 0.3:
            return [anything(depth - 1) for _ in range(rng.randrange(4))]
        return {key: anything(depth - 1) for key in rng.sample(["id", "label", "", "p", "op"], 4)}

    written = 0
    for _ in range(80):
        topics = {
            t: make_messages(
                t,
                [{"x": anything(0)} | {"y": anything(2)} for _ in range(rng.randint(1, 9))]
                + [b"\xff", None],
                timestamps=NOW,
            )
            for t in rng.choice(["p", "pl"])
        }
        try:
            init(topics)
            written += 1
        except Failure as failure:
            assert not isinstance(failure, InputError)
    assert written > 25


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("hunter2", "-X takes KEY=VALUE"),
        ("security.protocol=SSL", "did you mean security_protocol?"),
        ("sasl_plain_password=hunter2", "has no effect unless security_protocol"),
    ],
)
def test_bad_settings_are_refused_before_connecting(setting, message):
    with pytest.raises(InputError, match=message) as refusal:
        first_config("127.0.0.1:1", "p", ["l"], [setting], 10, Clock())
    assert "hunter2" not in str(refusal.value)


def test_a_null_is_not_listed_as_a_negative(init):
    def shape(c):
        label = "\\N" if c.n % 4 == 0 else "bad" if c.truth else "ok"
        return [{"id": c.uid, "score": c.score}], [{"id": c.uid, "label": label}]

    _, config = init(topics := unfamiliar.messages(shape, CASES))
    assert counted(config, topics) == unfamiliar.confusion([c for c in CASES if c.n % 4])


def test_long_ids_in_order_are_no_times(init):
    def shape(c):
        id_ = 10**15 + 7919 * c.n
        return [{"id": id_, "score": c.score}], [{"id": id_, "label": int(c.truth)}]

    _, config = init(topics := unfamiliar.messages(shape, CASES))
    assert counted(config, topics) == unfamiliar.confusion(CASES)


def test_a_confidence_is_not_taken_for_a_lower_score(init):
    def shape(c):
        sure = 50 + 50 * abs(c.score - 0.63) / 0.63
        return [{"id": c.n, "confidence": sure}], [{"id": c.n, "label": int(c.truth)}]

    with pytest.raises(Failure, match="confidence in whichever class"):
        init(unfamiliar.messages(shape, CASES))


def test_rounded_ids_are_named_and_no_label_stands_in_for_them(init):
    def shape(c):
        scored = {"id": 1e18 + 100 * c.n, "score": c.score, "user": c.n}
        return [scored], [{"id": 10**18 + 100 * c.n, "label": int(c.truth)}]

    with pytest.raises(Failure, match="In p, id is a float that has lost digits"):
        init(unfamiliar.messages(shape, CASES))
