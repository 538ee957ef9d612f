import tracemalloc
from itertools import product
from types import SimpleNamespace

import numpy as np
from prometheus_client import Metric, generate_latest

from prmonitor.config import footprint
from prmonitor.export import metric_names as names
from prmonitor.export.prometheus import Exposition, render
from prmonitor.export.windows import WindowReport
from tests.export import scenes
from tests.export.programs import client

AWKWARD = ('a"b', "back\\slash", "new\nline", '\n"', "{0}", "}{", "%s", "é\r\t", "")
LAST = tuple(map(str, range(70)))
"""So many that their lines are written in several goes."""


def test_the_text_is_what_prometheus_client_writes():
    out, families = Exposition(), []
    for family in names.ALL:
        families.append(Metric(family.name.removesuffix("_total"), family.help, family.kind))
        out.add(family, {}, True)
        families[-1].add_sample(family.name, {}, 1)
    family, values = names.ALL[0], np.arange(len(AWKWARD) * len(LAST)) / 3
    values[[3, 600]] = np.nan
    for fixed in AWKWARD:
        out.add_each(family, {"z": AWKWARD, "m": fixed, "m_2": LAST, "monitor": fixed}, values)
        for (z, last), value in zip(product(AWKWARD, LAST), values, strict=True):
            if not np.isnan(value):
                labels = {"z": z, "m": fixed, "m_2": last, "monitor": fixed}
                families[0].add_sample(family.name, labels, value)
        out.add(family, {"monitor": fixed}, 2)
        families[0].add_sample(family.name, {"monitor": fixed}, 2)
    assert b"".join(out.pieces()) == generate_latest(SimpleNamespace(collect=lambda: families))


def test_a_scrape_never_holds_its_text_and_has_the_series_that_check_states():
    values = tuple(f"v{i}" for i in range(50))
    settings = scenes.FRAUD | {"thresholds": [i / 100 for i in range(1, 100)], "bounds": []}
    report = scenes.report_of(scenes.simulate("wide", settings, minutes=15, values=values))
    size = lines = 0
    tracemalloc.start()
    try:
        for piece in render(report):
            size, lines = size + len(piece), lines + piece.count(b"\nprmonitor_")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size > 8e6 and peak < size / 2
    assert 0.95 < lines / footprint.series(report.monitors[0].config) <= 1.01


def test_a_scrape_works_out_nothing_that_only_the_page_shows(monkeypatch):
    monkeypatch.delattr(WindowReport, "curve")
    monkeypatch.delattr(WindowReport, "history")
    text = b"".join(render(scenes.report_of(scenes.firing(), scenes.animals())))
    assert b"prmonitor_average_precision_ratio{" in text


def test_a_scrape_is_compressed_when_asked(serve):
    url = serve(scenes.report_of(scenes.firing())).url + "/metrics"
    plain, packed = (client.get(url, headers={"Accept-Encoding": e}) for e in ("identity", "gzip"))
    assert "Content-Encoding" not in plain.headers and packed.headers["Content-Encoding"] == "gzip"
    assert packed.text.partition("process_")[0] == plain.text.partition("process_")[0]
    assert packed.num_bytes_downloaded < plain.num_bytes_downloaded / 5
