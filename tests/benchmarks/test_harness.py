"""The harness must refuse a wrong count, or its speeds mean nothing."""

import re

import polars as pl
import pytest
from sklearn.metrics import confusion_matrix

from benchmarks.daemon import Scrape, one_monitor
from benchmarks.harness import WrongTotals, check_totals, run_daemon, run_peer
from benchmarks.peers.job import THRESHOLDS
from benchmarks.topics import filled
from benchmarks.workload import Workload, expected_confusion, generate


@pytest.mark.parametrize("weighted", [False, True])
def test_expected_counts_are_those_of_scikit_learn(weighted):
    pairs = generate(Workload(3000)).with_columns(pl.col("score").round(1))
    expected = expected_confusion(pairs, weighted=weighted)
    for country, own in (("", pairs), ("DE", pairs.filter(country="DE"))):
        weights = own["amount"] if weighted else None
        for threshold, cells in zip(THRESHOLDS, expected[country], strict=True):
            flagged = (own["score"] >= threshold).cast(int)
            (tn, fp), (fn, tp) = confusion_matrix(own["label"], flagged, sample_weight=weights)
            assert cells.tolist() == [tp, fp, fn, tn]


def test_right_totals_pass_and_one_wrong_count_is_refused(kafka):
    scrapes = []
    with filled(kafka, Workload(2000, compression="zstd")) as backlog:
        settings = one_monitor(backlog)
        run_daemon(backlog, settings, inspect=lambda _, scrape: scrapes.append(scrape.text))
        run_peer("tuned_loop", backlog)
        backlog.pairs[0, "predictions_ms"] += 600_000
        with pytest.raises(WrongTotals, match="by minute"):
            run_daemon(backlog, settings)
        backlog.pairs[0, "predictions_ms"] -= 600_000
        backlog.pairs[0, "label"] = 1 - backlog.pairs[0, "label"]
        with pytest.raises(WrongTotals, match="tuned_loop"):
            run_peer("tuned_loop", backlog)
    with pytest.raises(WrongTotals, match="where the workload gives"):
        check_totals(Scrape(scrapes[0]), backlog.pairs, settings)
    one_lost = re.sub(r'(outcome="accepted".*) 2000.0', r"\1 1999.0", scrapes[0], count=1)
    with pytest.raises(WrongTotals, match="1,999"):
        check_totals(Scrape(one_lost), backlog.pairs, settings)
