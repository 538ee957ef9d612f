"""The children that compile. The daemon would do their work itself, so a fault shows only here."""

from prmonitor.daemon import warmup
from prmonitor.kernels.jit import kernel
from prmonitor.labels import upcoming


def test_a_child_takes_its_steps_whatever_lies_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [folder for folder in warmup.sys.path if folder])
    with warmup._spawn([warmup._reading, warmup._alerting]) as child:
        assert child.wait(300) == 0


def test_a_child_ends_with_its_parent(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with warmup._spawn([warmup._alerting]) as child:
        child.stdin.close()
        assert child.wait(300) == 1
    assert not list(tmp_path.rglob("search.scan*"))


def test_a_start_compiles_the_kernel_that_only_a_checkpoint_lacks(tmp_path, monkeypatch):
    """As after a first start that was killed. pydantic calls it, and hides what it raises."""
    merge = upcoming._merge.py_func
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(upcoming, "_merge", kernel(merge))
    warmup.warm_up.__wrapped__()
    assert list(tmp_path.rglob("upcoming._merge*.nbc"))
