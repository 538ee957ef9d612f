"""Range queries say which buckets they really cover."""

import pytest

from prmonitor.aggregate.confusion import CASES
from prmonitor.model.spec import HistogramSpec
from tests.support.scenes import DAY, HOUR, MINUTE, START, Scene, make_config

BY_MINUTE = HistogramSpec("live", HOUR, (0.5,))
BY_24_MINUTES = HistogramSpec("live", DAY, (0.5,))


@pytest.fixture(scope="module")
def counts():
    """200 predictions a minute for 100 minutes."""
    config = make_config(windows=["1h", "1d"], segments=["country"])
    return Scene(config, step_ms=MINUTE).run(100).monitor.counts


def at(minute):
    return START + round(minute * MINUTE)


@pytest.mark.parametrize(
    ("asked", "covered"),
    [((50, 60), (50, 60)), ((50.5, 60.5), (50, 61)), ((0, 45), (39, 45)), ((90, 500), (90, 100))],
)
def test_select_covers_the_kept_buckets_that_overlap(counts, asked, covered):
    found = counts.select(BY_MINUTE, tuple(map(at, asked)))
    assert (found.start_ms, found.end_ms) == tuple(map(at, covered))
    assert found.series(0).both().tolist() == [200] * (covered[1] - covered[0])
    assert found.at(0.5).both().tolist() == [200 * (covered[1] - covered[0])]


@pytest.mark.parametrize("asked", [(0, 30), (200, 300), (60, 50)])
def test_a_time_that_is_not_kept_has_no_counts(counts, asked):
    assert not counts.select(BY_MINUTE, tuple(map(at, asked))).total().both().any()
    assert counts.within([BY_MINUTE], *map(at, asked)) is None


@pytest.mark.parametrize(
    ("asked", "spec", "covered"),
    [((50.5, 60.5), BY_MINUTE, (51, 60)), ((0, 50), BY_24_MINUTES, (0, 48))],
)
def test_within_takes_whole_buckets_of_the_histogram_that_covers_most(counts, asked, spec, covered):
    found = counts.within([BY_MINUTE, BY_24_MINUTES], *map(at, asked))
    assert (found.spec, found.start_ms, found.end_ms) == (spec, *map(at, covered))


def test_segments_scores_and_curves_add_up_to_the_same_table(counts):
    period = at(50), at(70)
    table = counts.select(BY_MINUTE, period).at(0.5)[0]
    split = counts.select(HistogramSpec("live", HOUR, (0.5,), segment="country"), period)
    fine = counts.select(HistogramSpec("live", HOUR, None), period)
    assert (split.at(0.5).sum().cells == table.cells).all()
    assert (fine.curves()[0].at(0.5).cells == table.cells).all()
    assert fine.by_score().of(moment=CASES).sum() == split.cases().sum() == 4000
    thresholds, tables = split.sweep(code := split.values.index("DE"))
    assert (thresholds.tolist(), tables.tp[0]) == ([0.5], split.at(0.5).tp[code])
