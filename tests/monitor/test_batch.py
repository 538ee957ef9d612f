from dataclasses import replace

import pytest

from prmonitor.model.batch import Batch
from tests.support.monitors import T0, as_labels
from tests.support.oracle import Label


@pytest.mark.parametrize("order", [1, -1])
def test_labels_of_a_source_without_weights_weigh_one_beside_those_with(order):
    weighted = as_labels([Label(1, T0, 1, weight=5.0)])
    plain = replace(as_labels([Label(2, T0, 1, source=1)]), weight=None)
    (labels,) = Batch(labels=[weighted, plain][::order]).concatenated().labels
    assert labels.weight.tolist() == [5.0, 1.0][::order]
