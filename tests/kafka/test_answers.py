"""Odd answers from a broker, made by a relay. No single one may cost a record."""

import time
from contextlib import contextmanager

import pytest
from kafka import errors
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest

from tests.support.kafka_batches import seal
from tests.support.kafka_relay import Relay
from tests.support.kafka_tap import Tap, config, labels, monitor

BATCHES_OF_TEN = {"batch_num_messages": 10, "linger_ms": 1000, "compression_type": "gzip"}


@pytest.fixture(scope="module")
def topics(kafka):
    """No predictions, and 200 labels."""
    topics = kafka.topic(), kafka.topic()
    kafka.produce(topics[1], labels(range(200)), **BATCHES_OF_TEN)
    return topics


@contextmanager
def relayed(kafka, topics, edits, after=None, **options):
    with Relay(kafka.brokers, edits) as relay:
        settings = config(kafka.brokers, {"m": monitor(*topics)}, options=relay.options | options)
        with Tap(settings, after=after) as tap:
            yield tap


def partitions(response):
    return [answer for topic in response.responses for answer in topic.partitions]


def offsets(request):
    return [asked.fetch_offset for topic in request.topics for asked in topic.partitions]


def assert_whole(tap, count=200):
    assert (tap["m"].counts(), tap["m"].dropped, tap["m"].losses) == ((0, count), {}, [])


@pytest.mark.parametrize("by", [1, 25])
def test_batches_past_the_stated_watermark_count(kafka, topics, by):
    def lower(_, response):
        for answer in partitions(response):
            answer.high_watermark = max(answer.high_watermark - by, 0)
            answer.last_stable_offset = max(answer.last_stable_offset - by, 0)

    with relayed(kafka, topics, {FetchRequest: lower}) as tap:
        tap.sync()
    assert_whole(tap)


def flip(at, bits, sealed=False):
    def change(answer):
        records = bytearray(answer.records)
        records[at] ^= bits
        size = 12 + int.from_bytes(records[8:12])
        answer.records = seal(records[:size]) if sealed else bytes(records)

    return change


def shift(by):
    def change(answer):
        answer.records = (int.from_bytes(answer.records[:8]) + by).to_bytes(8) + answer.records[8:]

    return change


def refuse(error):
    def change(answer):
        answer.error_code, answer.records = error.errno, b""

    return change


def diverge(answer):
    answer.diverging_epoch, answer.records = answer.EpochEndOffset(epoch=0, end_offset=5), b""


def forget_watermarks(answer):
    answer.high_watermark, answer.last_stable_offset, answer.records = -1, -1, b""


ODDITIES = {
    "checksum": flip(70, 0x41),
    "undecodable": flip(61, 0x41, sealed=True),
    "old format": flip(16, 0x03),
    "length": flip(11, 0x10),
    "later offset": shift(64),
    "earlier offset": shift(-4),
    "offset past the end": shift(2**40),
    "diverging epoch": diverge,
    "no watermarks": forget_watermarks,
    "out of range": refuse(errors.OffsetOutOfRangeError),
    "fenced epoch": refuse(errors.FencedLeaderEpochError),
    "unknown epoch": refuse(errors.UnknownLeaderEpochError),
    "corrupt message": refuse(errors.CorruptRecordError),
}


@pytest.mark.parametrize("fetch_bytes", [1, 1000])
@pytest.mark.parametrize("oddity", ODDITIES)
def test_one_odd_answer_costs_nothing(kafka, topics, oddity, fetch_bytes):
    waiting = [ODDITIES[oddity]]

    def edit(request, response):
        for answer in partitions(response):
            if waiting and answer.records and max(offsets(request)) >= 10:
                waiting.pop()(answer)

    with relayed(kafka, topics, {FetchRequest: edit}, fetch_max_bytes=fetch_bytes) as tap:
        tap.until(lambda: tap.source.status().caught_up)
    assert not waiting
    assert_whole(tap)


def test_a_batch_that_is_damaged_in_every_answer_is_rejected(kafka, topics):
    def edit(_, response):
        for answer in partitions(response):
            if answer.records and int.from_bytes(answer.records[:8]) == 0:
                ends.append(int.from_bytes(answer.records[23:27]) + 1)
                ODDITIES["checksum"](answer)

    ends = []
    with relayed(kafka, topics, {FetchRequest: edit}) as tap:
        tap.sync()
    assert len(ends) == 2
    assert tap["m"].counts() == (0, 200 - ends[0])
    assert tap["m"].dropped == {("labels", "rejected", "corrupt_batch"): ends[0]}


class Election:
    """Answers as after five elections. A deposed leader still has epoch 0, and only 100 labels."""

    def __init__(self):
        self.is_deposed_named = False
        self.refreshes = 0
        self.edits = {
            MetadataRequest: self._describe,
            FetchRequest: self._fetch,
            ListOffsetsRequest: self._list,
        }

    def _describe(self, _, response):
        self.refreshes += 1
        for topic in response.topics:
            topic.partitions[0].leader_epoch = 0 if self.is_deposed_named else 5

    def _fetch(self, request, response):
        is_deposed = request.topics[0].partitions[0].current_leader_epoch == 0
        for answer in partitions(response):
            if is_deposed and answer.high_watermark and max(offsets(request)) > 100:
                refuse(errors.OffsetOutOfRangeError)(answer)
            elif answer.records:
                answer.records = _with_epoch(answer.records, 0 if is_deposed else 5)

    def _list(self, request, response):
        if request.topics[0].partitions[0].current_leader_epoch == 0:
            for topic in response.topics:
                topic.partitions[0].offset = min(topic.partitions[0].offset, 100)


def _with_epoch(records, epoch):
    records, at = bytearray(records), 0
    while at + 16 <= len(records):
        records[at + 12 : at + 16] = epoch.to_bytes(4)
        at += 12 + int.from_bytes(records[at + 8 : at + 12])
    return bytes(records)


def test_metadata_older_than_a_leader_already_seen_is_ignored(kafka, topics):
    election = Election()
    with relayed(kafka, topics, election.edits) as tap:
        tap.sync()
        election.is_deposed_named, election.refreshes = True, 0
        tap.until(lambda: election.refreshes > 5)
        tap.sync()
    assert_whole(tap)


def test_a_leader_older_than_the_stored_offset_is_believed_only_in_time(kafka, topics, monkeypatch):
    """A cluster that is restored from a backup does go back to earlier epochs."""
    election = Election()
    with relayed(kafka, topics, election.edits) as first:
        first.sync()
    election.is_deposed_named = True
    with relayed(kafka, topics, election.edits, after=first) as tap:
        tap.until(lambda: tap["m"].losses or tap.source.status().problems["m"])
        assert_whole(tap)
        assert tap.problem().kind == "no_leader"
        tap.until(lambda: tap["m"].losses)


def test_epochs_from_before_kafka_2_4_are_not_sent_back(kafka, topics):
    """Those brokers state old epochs during a reassignment, and then refuse them."""
    sent = set()

    def note(request, _):
        sent.update(p.current_leader_epoch for topic in request.topics for p in topic.partitions)

    with relayed(kafka, topics, {FetchRequest: note}, api_version="2.3") as tap:
        tap.sync()
    assert sent == {-1}


def test_a_partition_that_always_fails_does_not_keep_the_first_place(kafka):
    """Tiered storage serves only the first partition that needs it."""
    topics = kafka.topic(), kafka.topic(2)
    kafka.produce(topics[1], labels(range(20)))

    def serve_one(_, response):
        for place, answer in enumerate(p for p in partitions(response) if p.records):
            if place > 0:
                answer.records = b""
            elif answer.partition_index == 0:
                refuse(errors.UnknownError)(answer)

    with relayed(kafka, topics, {FetchRequest: serve_one}) as tap:
        assert tap.problem().kind == "broker_error"
    assert_whole(tap, 10)


def test_a_fetch_gives_remote_storage_time_and_does_not_wait_for_records(kafka, topics):
    waits = []

    def slow_storage(request, response):
        waits.append((request.min_bytes, request.max_wait_ms))
        for answer in partitions(response):
            answer.records = answer.records if request.max_wait_ms > 2000 else b""

    with relayed(kafka, topics, {FetchRequest: slow_storage}) as tap:
        tap.until(lambda: len(waits) > 5)
    assert_whole(tap)
    assert all(min_bytes == 0 and 0 < wait_ms < 10_000 for min_bytes, wait_ms in waits)


def test_slow_searches_by_time_do_not_add_up_to_a_timeout(kafka):
    topics = kafka.topic(), kafka.topic(23)
    kafka.produce(topics[1], labels(range(200)))

    def slow_storage(request, _):
        time.sleep(0.03 * sum(p.timestamp >= 0 for t in request.topics for p in t.partitions))

    with relayed(kafka, topics, {ListOffsetsRequest: slow_storage}, request_timeout_ms=600) as tap:
        tap.until(lambda: tap["m"].counts()[1] == 200 or tap.source.status().problems["m"])
    assert_whole(tap)
