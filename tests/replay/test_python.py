"""The Python API."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from prmonitor.errors import InputError
from prmonitor.replay import replay
from tests.support.histories import cases, cells, config_of, replayed


def test_pandas_and_lazy_frames_give_what_polars_does():
    frame = cases(500)
    expected = replayed(frame, segments=["country"])
    table = pd.DataFrame(frame.to_dict(as_series=False)).set_index("id")
    table["timestamp"] = pd.to_datetime(table["timestamp"], unit="ms", utc=True)
    table["timestamp"] = table["timestamp"].dt.tz_convert("Asia/Tokyo")
    table = table.astype({"country": "category", "label": "boolean"})
    assert replayed(table, segments=["country"]) == expected
    assert replayed(frame.lazy(), segments=["country"]) == expected


def test_untidy_pandas_columns():
    table = pd.DataFrame(
        {
            "id": pd.array([2**53, 2**53 + 1, 3, 4], "Int64"),
            "score": np.array([0.7, 0.7, 0.1, 0.9], np.float32),
            "label": [1, "no", True, np.nan],
            "unused": [object(), {}, [1], None],
        }
    )
    result = replayed(table, thresholds=[0.7])
    assert cells(result) == [1, 1, 1, 0]
    assert result["events"] == {"predictions": {"accepted": 4}, "labels": {"accepted": 3}}


def test_rows_of_probabilities_in_a_pandas_column():
    table = pd.DataFrame({"score": list(np.array([[0.9, 0.1], [0.3, 0.7]])), "label": ["a", "a"]})
    assert cells(replayed(table, classes=["a", "b"])["classes"]["a"]) == [1, 0, 1, 0]


def test_ids_that_pandas_made_floats_still_join():
    predictions = pd.DataFrame({"id": [1, 2], "score": [0.9, 0.1]})
    labels = pd.DataFrame({"id": [1, 2, None], "label": [1, 0, 1]})
    result = replayed(predictions, labels)
    assert cells(result) == [1, 0, 0, 1]
    assert result["rejections"][0]["where"] == "labels, row 3"


def test_no_rows_is_an_empty_result():
    result = replay(config_of(bounds=[{"recall": {"min": 0.8}}]), cases(10).clear())
    assert result.to_dict()["monitors"]["m"]["thresholds"][0]["precision"] is None
    assert "Predictions: none." in repr(result)
    assert "<html" in result.to_html()


def test_mistakes_are_input_errors():
    with pytest.raises(InputError, match="not dict"):
        replay(config_of(), {"score": [1]})
    with pytest.raises(InputError, match="did you mean"):
        replay(config_of(segmnts=["country"]), pl.DataFrame())


def test_importing_is_light():
    code = "import prmonitor.replay, sys; assert 'numpy' not in sys.modules\n"
    code += "import prmonitor.replay.reference; assert 'polars' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_documented_example_prints_what_it_says(capsys):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    code, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == printed
