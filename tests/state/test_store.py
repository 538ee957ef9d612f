import gzip
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from prmonitor.errors import Failure
from prmonitor.state.records import FORMAT_VERSION
from prmonitor.state.sqlite import Store
from tests.support import oracle
from tests.support.monitors import MINUTE, T0, between, traffic
from tests.support.oracle import Label, Prediction
from tests.support.script import Script, settings

FORMATS = Path(__file__).with_name("formats")
CONFIG = settings(thresholds=[0.3, 0.5], bounds=[{"threshold": 0.5, "recall": {"min": 0.99}}])
SAVED_MS = T0 + 5 * MINUTE


def make_state(folder, events):
    script = Script(*events)
    with script.daemon(folder, CONFIG) as daemon:
        script.play(daemon, SAVED_MS)
    return folder / "state" / "state.sqlite"


def open_state(folder):
    with Script([], [], SAVED_MS).daemon(folder, CONFIG) as daemon:
        return daemon.metrics()


def unpack(folder, version):
    """Each was written by `make_state` on the events beside them. A released one never changes.

    Return topics with those that it has not read, and all predictions and labels.
    """
    (folder / "state").mkdir()
    stored = gzip.decompress((FORMATS / f"{version}.sqlite.gz").read_bytes())
    (folder / "state" / "state.sqlite").write_bytes(stored)
    events = json.loads(gzip.decompress((FORMATS / "events.json.gz").read_bytes()))
    predictions, labels = [Prediction(*e) for e in events[0]], [Label(*e) for e in events[1]]
    unread = (between(own, SAVED_MS, T0 + 60 * MINUTE) for own in (predictions, labels))
    return Script(*unread, now_ms=SAVED_MS), predictions, labels


@pytest.fixture
def database(tmp_path):
    return make_state(tmp_path, traffic(1, T0, SAVED_MS, 3000, MINUTE))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_state_of_every_format_opens_whole_and_carries_on(tmp_path, version):
    script, predictions, labels = unpack(tmp_path, version)
    with script.daemon(tmp_path, CONFIG) as daemon:
        assert daemon.metrics().firing() == {"RecallLow"}
        script.play(daemon, SAVED_MS + MINUTE)
    with script.daemon(tmp_path, CONFIG) as daemon:  # Now in today's format.
        assert daemon.metrics().firing() == {"RecallLow"}
        metrics = script.play(daemon, SAVED_MS + 5 * MINUTE)
        curve = daemon.status().monitors[0].snapshot.tables[0].curve
    pairs = oracle.standing(predictions, labels, 2 * MINUTE)
    for view in ("live", "settled"):
        assert metrics.cells(view=view, threshold=0.3) == oracle.confusion(pairs, 0.3)
    assert metrics.value("events_total") == len(predictions) + len(labels)
    assert curve.confusion.tp.tolist() == [oracle.confusion(pairs, t)[0] for t in curve.thresholds]


def test_monitors_of_format_1_come_to_share_a_join(tmp_path):
    script, predictions, labels = unpack(tmp_path, 1)
    with closing(Store(tmp_path / "state")) as store:
        store.write([("twin", *item) for item in store.items("m")])
    config = {"monitors": dict.fromkeys(["m", "twin"], CONFIG["monitors"]["m"])}
    with script.daemon(tmp_path, config) as daemon:
        script.play(daemon, SAVED_MS + MINUTE)
        assert len(daemon._counts._groups.by_leader) == 1
    with script.daemon(tmp_path, config) as daemon:
        assert daemon.metrics().value("alert_firing", alert="RecallLow") == 2
        metrics = script.play(daemon, SAVED_MS + 5 * MINUTE, MINUTE)
    expected = oracle.confusion(oracle.standing(predictions, labels, 2 * MINUTE), 0.3)
    for name in config["monitors"]:
        assert metrics.cells(monitor=name, view="settled", threshold=0.3) == expected
        assert metrics.value("events_total", monitor=name) == len(predictions) + len(labels)


def assert_refused_untouched(database, message):
    before = database.read_bytes()
    with pytest.raises(Failure, match=message):
        open_state(database.parents[1])
    assert database.read_bytes() == before


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 999", "format 999, written by a newer prmonitor"),
        ("PRAGMA application_id = 1", "belongs to another program"),
        ("UPDATE items SET value = zeroblob(44) WHERE key LIKE 'rows/%'", "fails its checksum"),
        ("DELETE FROM items WHERE key LIKE 'counts/%'", "items of monitor 'm' are missing"),
        ("DROP TABLE items; CREATE TABLE other (x)", "is damaged"),
    ],
)
def test_foreign_or_altered_state_is_refused(database, statement, message):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.executescript(statement)
    assert_refused_untouched(database, message)


@pytest.mark.parametrize("keep", [0.001, 0.5, 0.99])
def test_a_truncated_file_is_refused(database, keep):
    whole = database.read_bytes()
    database.write_bytes(whole[: int(keep * len(whole))])
    assert_refused_untouched(database, "is damaged")


def test_random_damage_is_refused_or_harmless(database):
    def counts(metrics):
        return metrics.find("confusion"), metrics.find("events_total")

    whole, rng, refused = database.read_bytes(), random.Random(0), 0
    expected = counts(open_state(database.parents[1]))
    for _ in range(40):
        start = rng.randrange(len(whole) // 2048) * 2048
        database.write_bytes(whole[:start] + rng.randbytes(2048) + whole[start + 2048 :])
        try:
            assert counts(open_state(database.parents[1])) == expected
        except Failure as failure:
            assert "left untouched" in str(failure)
            refused += 1
    assert refused > 10


def test_a_read_only_folder_is_refused_at_once(tmp_path, monkeypatch):
    Store(tmp_path).close()
    monkeypatch.setattr("os.access", lambda *_: False)  # Permissions would not stop root.
    with pytest.raises(Failure, match="this user cannot write to it"):
        Store(tmp_path)
