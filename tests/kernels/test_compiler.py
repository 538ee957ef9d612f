"""Our changes to numba's compiler, on kernels in a file and a cache of their own."""

import errno
import importlib.util
import sys

import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from prmonitor.kernels.compiler import NotCached, cached_only

SOURCE = """
from prmonitor.kernels.jit import inlined, kernel

@inlined
def scaled(value, factor):
    return value * factor

@kernel
def total(values, factor):
    found = 0
    for value in values:
        found += scaled(value, factor)
    return found

@kernel
def both(values):
    return total(values, 2) + total(values, factor=3) + scaled(1, 100)
"""
VALUES = np.arange(5)


@pytest.fixture
def load(tmp_path, monkeypatch):
    (path := tmp_path / "sums.py").write_text(SOURCE)

    def as_a_new_process_would():
        spec = importlib.util.spec_from_file_location("sums", path)
        monkeypatch.setitem(sys.modules, "sums", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return as_a_new_process_would


def test_a_callee_is_compiled_once_whatever_its_constants(load):
    sums = load()
    assert sums.both(VALUES) == 150
    assert len(sums.scaled.signatures) == 1
    assert not sums.total.signatures  # Python has not called it.
    assert sums.total(VALUES, 7) == 70
    with pytest.raises(TypeError, match="Only kernels can call scaled"):
        sums.scaled(1, 2)


def test_cached_only_loads_and_never_compiles(load):
    sums = load()
    with cached_only(), pytest.raises(NotCached, match="both"):
        sums.both(VALUES)
    assert sums.both(VALUES) == 150
    with cached_only():
        assert load().both(VALUES) == 150


def test_a_full_disk_stops_nothing_and_leaves_no_code_of_the_version_before(
    load, tmp_path, monkeypatch, caplog
):
    def disk_is_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert load().both(VALUES) == 150
    (tmp_path / "sums.py").write_text(SOURCE.replace("100", "1000"))
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", disk_is_full)
        assert load().both(VALUES) == 1050
    assert "No space left on device. " in caplog.text
    assert load().both(VALUES) == 1050
