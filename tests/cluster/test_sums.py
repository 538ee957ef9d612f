"""Shards against one monitor, with lists in place of topics."""

import random
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest

from prmonitor.aggregate.history.buckets import Span
from prmonitor.aggregate.history.past import Past
from prmonitor.alerting.plan import monitor_spec
from prmonitor.cluster.kafka import records
from prmonitor.cluster.kafka.records import InternalRecord
from prmonitor.cluster.kafka.topics import InternalTopics
from prmonitor.cluster.shards.manager import Shard
from prmonitor.cluster.shards.totals import GlobalCounts
from prmonitor.cluster.shuffle.batches import BatchOrigin
from prmonitor.cluster.shuffle.exchange import ShuffleWriter, shard_of
from prmonitor.config.monitor import MonitorConfig
from prmonitor.config.schema import ClusterConfig, KafkaConfig
from prmonitor.daemon.counting import fresh_state
from prmonitor.ingest.kafka.progress import read_back_ms
from prmonitor.model.batch import Batch, Loss
from prmonitor.model.spec import ExampleGroup
from prmonitor.model.variants import incumbent
from tests.support import oracle
from tests.support.examples import config_with, decoded, errors_of, weighted_traffic
from tests.support.monitors import (
    HOUR,
    MINUTE,
    SECOND,
    T0,
    as_labels,
    as_predictions,
    assert_counts,
    assert_variants,
    between,
    cells,
    table,
    traffic,
    with_variants,
)


def make_config(missing="unknown", weight=None, **changes):
    predictions = {"topic": "p"} | ({"weight": weight} if weight else {})
    labels = {"topic": "l", "wait": "1m", "missing": missing}
    rest = {"thresholds": [0.3, 0.5], "windows": ["5m"], "segments": ["region"]}
    return MonitorConfig.model_validate(
        {"predictions": predictions, "labels": labels} | rest | changes
    )


class Paper:
    """A cluster on paper, and a single monitor that is given the same."""

    def __init__(self, config, shards=3, seed=0):
        self.rng, self.numbers = random.Random(seed), range(shards)
        self.topics = InternalTopics(KafkaConfig(), ClusterConfig(name="c", shards=shards))
        self.now_ms = T0 + read_back_ms(config)
        self.single = fresh_state(config, self.now_ms).monitor
        self.stored = [defaultdict(dict) for _ in self.numbers]
        self.shuffle = [[] for _ in self.numbers]
        self.configure(config)

    def configure(self, config):
        self.config, self.spec = config, monitor_spec(config)
        self.single.reconfigure(self.spec)
        self.writers = [
            ShuffleWriter(self.spec, len(self.numbers), self.single.counts.watermark_ms)
            for _ in self.numbers
        ]
        self.shards = [self.restore(number) for number in self.numbers]
        self.total, self.changed = GlobalCounts(self.spec, T0), set()

    def restore(self, number, name="m"):
        return Shard(self.topics, number, {name: self.config}, self.stored[number], self.now_ms)

    def send(self, predictions, labels, watermark_ms, losses=()):
        """Each event comes from any shard's partitions; the labels of one id keep their order."""

        def batch(own_predictions, own_labels, own_losses):
            fields = len(self.spec.segments)
            events = (
                [as_predictions(own_predictions, fields)],
                [as_labels(own_labels, classes=len(self.spec.classes))],
            )
            return Batch(*events, losses=list(own_losses), watermark_ms=watermark_ms)

        self.single.apply(batch(predictions, labels, losses))
        sources = [self.rng.choice(self.numbers) for _ in predictions]
        for source in self.rng.sample(self.numbers, len(self.numbers)):
            own = [p for p, chosen in zip(predictions, sources, strict=True) if chosen == source]
            told = [label for label in labels if label.id % len(self.numbers) == source]
            self.writers[source].add(batch(own, told, losses if source == 0 else ()))
            for shard, value in self.writers[source].flush(BatchOrigin((source,), 1)):
                self.shuffle[shard].append(value)

    def commit(self, *numbers):
        for number in numbers or self.numbers:
            for offset, value in enumerate(self.shuffle[number]):
                self.shards[number].receive(InternalRecord("", number, "m", value, offset))
            self.shuffle[number].clear()
            for record in self.shards[number].save(generation=1):
                _, monitor, name = records.parse_key(record.key)
                records.put(self.stored[number][monitor], name, record.value)
                self.changed.add(name)

    def add_up(self):
        self.total.update([stored["m"] for stored in self.stored], self.changed)
        self.changed = set()

    def run(self, predictions, labels, until_ms, step_ms=10 * SECOND):
        """Shards fall behind, and move, at random."""
        for start in range(self.single.counts.watermark_ms, until_ms, step_ms):
            end = start + step_ms
            self.send(between(predictions, start, end), between(labels, start, end), end)
            self.commit(number := self.rng.choice(self.numbers))
            if self.rng.random() < 0.1:
                self.shards[number] = self.restore(number)
            self.add_up()
        self.commit()
        self.add_up()

    def assert_same(self):
        assert picture(self.total.counts) == picture(self.single.counts)
        assert past_picture(self.total.counts) == past_picture(self.single.counts)
        # Which label of an id is the first to meet its prediction depends on the order of reading.
        aside = {"delay_counts": (), "delay_sum_s": 0}
        assert replace(self.total.counters, **aside) == replace(self.single.counters(), **aside)
        assert sum(self.total.counters.delay_counts) == sum(self.single.counters().delay_counts)


def test_examples_of_all_shards_are_those_of_one_monitor():
    config = config_with(weight=True, examples=5, windows=["5m"])
    paper, (predictions, labels) = Paper(config), weighted_traffic(1, 6000, 2 * MINUTE)
    for start in range(T0, T0 + 6 * MINUTE, MINUTE):
        due = (between(events, start, start + MINUTE) for events in (predictions, labels))
        batch = decoded(config, *due, watermark_ms=start + MINUTE)
        paper.writers[0].add(batch)
        for shard, value in paper.writers[0].flush(BatchOrigin(tuple(paper.numbers), 1)):
            paper.shuffle[shard].append(value)
        paper.commit()
        paper.shards[1] = paper.restore(1)
        paper.add_up()
    past, group = Past.of(paper.total.counts), ExampleGroup(0, 0.5)
    found = [past.examples(Span(0, T0 + HOUR), "", group, ("", ""), error) for error in range(2)]
    expected = errors_of(oracle.standing(predictions, labels, 5 * MINUTE)).values()
    assert [[own.id for own in each[:5]] for each in found] == [ids[:5] for ids in expected]


def past_picture(counts):
    past = Past.of(counts)
    periods = [Span(T0 + start * MINUTE, T0 + (start + 3) * MINUTE) for start in range(0, 12, 2)]
    tables = [past.tables(period)[1][0] for period in periods]
    return [(table.total.cells.tolist(), table.curve.bins.tolist()) for table in tables]


def picture(counts):
    return [
        (
            table.total.cells.tolist(),
            table.curve.bins.tolist(),
            table.curve.lowest.tolist(),
            {
                field: (values, own.cells.tolist())
                for field, (values, own) in table.segments.items()
            },
        )
        for table in counts.tables()
    ]


@pytest.mark.parametrize("missing", ["unknown", "negative"])
@pytest.mark.parametrize("shards", [1, 4])
def test_shards_add_up_to_one_monitor(missing, shards):
    paper = Paper(make_config(missing), shards)
    predictions, labels = traffic(shards, T0, T0 + 8 * MINUTE, 4000, 50 * SECOND)
    for minutes in (3, 8):
        paper.run(predictions, labels, T0 + minutes * MINUTE)
        paper.assert_same()
    pairs = oracle.standing(predictions, labels, MINUTE)
    pairs = oracle.in_window(pairs, T0 + 7 * MINUTE, 5 * MINUTE)
    pairs = [pair for pair in pairs if pair[0].time <= T0 + 7 * MINUTE - SECOND]
    settled = next(table for table in paper.total.counts.tables() if table.view == "settled")
    if missing == "unknown":
        assert cells(settled.total)[1] == oracle.confusion(pairs, 0.5)


@pytest.mark.parametrize("missing", ["unknown", "negative"])
def test_variants_decisions_and_pairs_add_up(missing):
    predictions = {"topic": "p", "score": "s", "decision": "d", "variant": "v"}
    paper = Paper(make_config(missing, predictions=predictions))
    predictions, labels = traffic(1, T0, T0 + 4 * MINUTE, 1500, 50 * SECOND)
    predictions = with_variants(1, predictions)
    paper.run(predictions, labels, T0 + 6 * MINUTE, 20 * SECOND)
    assert picture(paper.total.counts) == picture(paper.single.counts)
    variants = oracle.by_variant(predictions, labels, MINUTE)
    assert_variants(paper.total, "settled", variants, "5m", missing == "negative")
    assert incumbent(paper.total.counters.variants, 5 * MINUTE) == "v1"


def test_a_shard_keeps_the_labels_that_its_monitors_share():
    paper, names = Paper(make_config(), shards=1), ("m", "another")
    predictions, labels = traffic(1, T0, T0 + 20 * SECOND, 300, SECOND)

    def restore():
        configs = dict.fromkeys(names, paper.config)
        paper.shards = [Shard(paper.topics, 0, configs, paper.stored[0], paper.now_ms)]

    restore()
    paper.send([], labels, T0 + 30 * SECOND)
    for value in paper.shuffle[0]:
        paper.shards[0].receive(InternalRecord("", 0, "another", value, 0))
    paper.commit()
    restore()
    assert not any(state.monitor.join.buffer for state in paper.shards[0].states.values())
    paper.send(predictions, [], T0 + 40 * SECOND)
    paper.commit()
    paper.add_up()
    assert paper.total.counters.matched_labels > 200
    assert picture(paper.total.counts) == picture(paper.single.counts)


def test_tags_add_up():
    paper = Paper(make_config(classes=["x", "y"], multilabel=True))
    predictions, labels = traffic(1, T0, T0 + MINUTE, 500, 30 * SECOND)
    predictions = [p._replace(score=(p.score, 1 - p.score)) for p in predictions]
    labels = [own._replace(value=frozenset([own.value]), adds=True) for own in labels]
    paper.run(predictions, labels, T0 + 3 * MINUTE, 30 * SECOND)
    assert paper.total.counters.events["labels", "addition", ""] > 0
    assert picture(paper.total.counts) == picture(paper.single.counts)
    for tag, name in enumerate("xy"):
        scored = [p._replace(score=p.score[tag]) for p in predictions]
        pairs = [
            (p, told and told._replace(value=tag in told.value))
            for p, told in oracle.standing(scored, labels, MINUTE)
        ]
        found = table(paper.total, "settled", "5m", target=name)
        assert_counts(paper.total, "settled", pairs, "5m", found=found)


def test_above_the_cap_a_variant_is_shown_whole_or_not_at_all():
    predictions = {"topic": "p", "variant": "v"}
    paper = Paper(make_config(predictions=predictions, max_variants=3), shards=4)
    values = [f"v{i}" for i in range(8) for _ in range(8 // (i + 1))]
    predictions, labels = traffic(1, T0, T0 + MINUTE, 600, SECOND, values)
    predictions = [p._replace(variant=p.segment) for p in predictions]
    paper.run(predictions, labels, T0 + 2 * MINUTE, 5 * SECOND)
    pairs = oracle.standing(predictions, labels, MINUTE)
    found = {t.variant: cells(t.total)[1] for t in paper.total.counts.tables() if t.view == "live"}
    assert {"v0", "__other__"} <= found.keys() and len(found) <= 4
    for name, counted in found.items():
        own = [p for p in pairs if name == (p[0].variant if p[0].variant in found else "__other__")]
        assert counted == oracle.confusion(own, 0.5)


def test_a_label_outage_is_seen_as_by_one_monitor():
    """Each of 16 shards gets too few labels to tell an outage from chance."""
    paper = Paper(make_config("negative"), shards=16)
    predictions, labels = traffic(1, T0, T0 + 8 * MINUTE, 1500, 2 * SECOND)
    labels = [own for own in labels if not T0 + 3 * MINUTE < own.time < T0 + 5 * MINUTE]
    paper.run(predictions, labels, T0 + 5 * MINUTE, 30 * SECOND)
    assert paper.total.counters.feeds["labels"].stopped
    paper.run(predictions, labels, T0 + 8 * MINUTE, 30 * SECOND)
    assert paper.total.counters.fates["unlabelled"] > 100
    paper.assert_same()


def test_a_loss_counts_once_and_blinds_every_shard():
    paper = Paper(make_config("negative"))
    predictions, _ = traffic(1, T0, T0 + MINUTE, 300, SECOND)
    paper.send(predictions, [], T0 + MINUTE, [Loss("labels", T0, T0 + MINUTE)])
    paper.run([], [], T0 + 3 * MINUTE)
    assert (paper.total.counters.losses, paper.total.counters.fates["unlabelled"]) == (1, 300)


def test_shards_come_back_from_the_future():
    paper = Paper(make_config(labels={"topic": "l", "wait": "3h", "missing": "unknown"}))
    predictions, labels = traffic(1, T0, T0 + 2 * MINUTE, 600, SECOND)
    paper.run(predictions, labels, T0 + MINUTE)
    paper.run([], [], T0 + 61 * MINUTE, 60 * MINUTE)
    assert not paper.total.counts.tables()[0].total.cells.any()
    for receiver in (paper.single.apply, *(writer.add for writer in paper.writers)):
        receiver(Batch(rewind_ms=T0 + MINUTE))
    paper.run(predictions, labels, T0 + 3 * MINUTE)
    pairs = oracle.standing(predictions, labels, MINUTE)
    assert cells(paper.total.counts.tables()[0].total)[1] == oracle.confusion(pairs, 0.5)
    paper.assert_same()


def test_weights_leave_nothing_behind():
    paper = Paper(make_config(weight="w"))
    predictions, labels = traffic(1, T0, T0 + MINUTE, 500, 30 * SECOND)
    predictions = [p._replace(weight=0.1 * 10 ** (p.id % 9)) for p in predictions]
    paper.run(predictions, labels, T0 + 2 * MINUTE)
    for ours, theirs in zip(paper.total.counts.tables(), paper.single.counts.tables(), strict=True):
        np.testing.assert_allclose(ours.total.cells, theirs.total.cells, rtol=1e-6)
    paper.run([], [], T0 + 8 * MINUTE, MINUTE)
    assert not any(h.block(slice(None)).any() for h in paper.total.counts.histograms.values())


def test_above_the_cap_a_value_is_shown_whole_or_not_at_all():
    paper = Paper(make_config(max_segment_values=10), shards=4)
    values = [f"v{i}" for i in range(60) for _ in range(60 // (i + 1))]
    predictions, labels = traffic(1, T0, T0 + MINUTE, 3000, SECOND, values)
    paper.run(predictions, labels, T0 + 2 * MINUTE)
    pairs = oracle.standing(predictions, labels, MINUTE)
    names, counts = paper.total.counts.tables()[0].segments["region"]
    assert {"v0", "v1", "__other__"} <= set(names) and 6 <= len(names) <= 11
    for name, found in zip(names, cells(counts), strict=True):
        own = [p for p in pairs if name == (p[0].segment if p[0].segment in names else "__other__")]
        assert found[1] == oracle.confusion(own, 0.5)


def test_a_value_that_has_displaced_another_on_some_shards_has_a_place_in_the_sums():
    paper = Paper(make_config(max_segment_values=3), shards=4)
    early, _ = traffic(1, T0, T0 + 5 * SECOND, 40, SECOND, ["a", "b", "c"])
    late, _ = traffic(2, T0 + 20 * SECOND, T0 + 21 * SECOND, 2000, SECOND, ["real"])
    late = [p for p in late if shard_of(as_predictions([p], 1).id, 4)[0] == 1]
    paper.send(early, [], T0 + 10 * SECOND)
    paper.commit()
    paper.send(late, [], T0 + 30 * SECOND)
    paper.commit()
    paper.add_up()
    names, counts = paper.total.counts.tables()[0].segments["region"]
    shown = dict(zip(names, counts.both()[:, 0], strict=True))
    sent = Counter(p.segment for p in {*early, *late})
    assert "real" in shown
    assert all(count == sent[name] for name, count in shown.items() if name != "__other__")


def test_a_shard_that_is_behind_holds_the_watermark_and_leaves_no_bucket_half_counted():
    paper = Paper(make_config())
    predictions, labels = traffic(1, T0, T0 + MINUTE, 900, SECOND)
    paper.run(predictions, labels, T0 + 5 * MINUTE, MINUTE)
    paper.send([], [], T0 + 5 * MINUTE + 30 * SECOND)
    paper.commit(1)
    paper.add_up()
    assert paper.total.counts.watermark_ms == paper.total.counters.watermark_ms == T0 + 5 * MINUTE
    assert picture(paper.total.counts)[0] == picture(paper.single.counts)[0]


def test_a_new_config_keeps_history_and_is_never_added_to_the_old():
    paper = Paper(make_config())
    predictions, labels = traffic(1, T0, T0 + 6 * MINUTE, 2000, 20 * SECOND)
    paper.run(predictions, labels, T0 + 3 * MINUTE)
    paper.configure(make_config(thresholds=[0.3, 0.5, 0.8], windows=["5m", "10m"]))
    paper.commit(0)
    paper.add_up()
    assert not paper.total.is_whole
    assert not any(table.total.cells.any() for table in paper.total.counts.tables())
    paper.run(predictions, labels, T0 + 5 * MINUTE)
    assert paper.total.counts.inherited
    paper.assert_same()


def test_shuffled_events_wait_for_a_monitor_that_left_the_config():
    paper = Paper(make_config())
    predictions, labels = traffic(1, T0, T0 + MINUTE, 300, SECOND)
    paper.commit()
    paper.send(predictions, labels, T0 + MINUTE + SECOND)
    paper.shards = [paper.restore(number, "another") for number in paper.numbers]
    paper.commit()
    for _ in range(2):
        paper.configure(paper.config)
        paper.commit()
        paper.add_up()
        paper.assert_same()


def test_no_alert_is_decided_while_a_window_holds_only_some_shards():
    paper = Paper(make_config(windows=["1m"]))
    predictions, labels = traffic(1, T0, T0 + 3 * MINUTE, 3000, SECOND)
    paper.run(predictions, labels, T0 + MINUTE)
    assert paper.total.caught_up_in == 1
    for watermark_ms, caught_up_in in ((T0 + MINUTE + 3 * SECOND, 1), (T0 + 3 * MINUTE, None)):
        start_ms = paper.single.counts.watermark_ms
        paper.send(
            *(between(own, start_ms, watermark_ms) for own in (predictions, labels)), watermark_ms
        )
        paper.commit(1)
        paper.add_up()
        assert paper.total.caught_up_in == caught_up_in
    assert picture(paper.total.counts) != picture(paper.single.counts)
    paper.commit()
    paper.add_up()
    assert paper.total.caught_up_in == 1
    paper.assert_same()


@pytest.mark.parametrize("seed", range(3))
def test_shards_add_up_when_their_watermarks_differ_by_more_than_the_window(seed):
    """Predictions are read up to two windows ahead, and enter the counts as the watermark nears."""
    paper = Paper(make_config(windows=["1m"]), seed=seed)
    predictions, labels = traffic(seed, T0, T0 + 8 * MINUTE, 3000, 20 * SECOND)
    for start_ms in range(T0, T0 + 8 * MINUTE, 2 * MINUTE):
        paper.send(between(predictions, start_ms, start_ms + 2 * MINUTE), [], start_ms)
        paper.run([], labels, start_ms + 2 * MINUTE, 30 * SECOND)
        paper.assert_same()
