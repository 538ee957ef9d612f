"""The children that compile. The daemon would do their work itself, so a fault shows only here."""

from prmonitor.daemon import warmup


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
