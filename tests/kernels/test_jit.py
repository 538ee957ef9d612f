"""A kernel's cache is stale after a change to what it draws on, and after no other."""

import sys
from types import ModuleType

import pytest

from prmonitor.kernels.jit import fingerprint

SOURCES = {
    "constants": "WIDTH = 8\n",
    "step": "from prmonitor.constants import (\n    WIDTH,\n)\ndef step(): return WIDTH\n",
    "aliases": "Numbers = list[int]\n",
    "neighbour": "OTHER = 1\n",
    "loop": "from prmonitor.aliases import Numbers\nfrom prmonitor.step import step\n",
}


@pytest.mark.parametrize("edited", SOURCES)
def test_what_makes_a_cache_stale(tmp_path, monkeypatch, edited):
    def of_loop(sources):
        for name, source in sources.items():
            path = tmp_path / f"{name}.py"
            path.write_text(source)
            module = ModuleType(f"prmonitor.{name}")
            module.__file__ = str(path)
            monkeypatch.setitem(sys.modules, module.__name__, module)
            exec(source, vars(module))
        return fingerprint(module)

    is_stale = of_loop(SOURCES) != of_loop(SOURCES | {edited: SOURCES[edited] + "# edited\n"})
    assert is_stale == (edited in ("constants", "step", "loop"))
