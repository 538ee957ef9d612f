"""Installing each peer on first use, and the command that runs it."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmarks.topics import Backlog

ROOT = Path(__file__).parents[2]
_INSTALLED = ROOT / ".cache" / "peers"
_REQUIREMENTS = {
    "bytewax": ["bytewax[kafka]==0.21.*", "msgspec"],
    "quix": ["quixstreams==3.28.*"],
}
"""Of the peers that need a venv of their own."""
_COLLECTOR = ["-XX:+UseSerialGC", "-XX:+UseTransparentHugePages"]
_LARGE_HEAP = ["-Xms6g", "-Xmx6g", "-Xmn1g"]
_JVM = {
    "java": ["-Xms1g", "-Xmx4g", "-Xmn256m", "peers.TunedLoop"],
    "flink": [*_LARGE_HEAP, "peers.Flink"],
    "streams": [*_LARGE_HEAP, "-DinMemory=true", "peers.Streams"],
}


@contextmanager
def peer_command(name: str, backlog: Backlog) -> Iterator[list[str]]:
    source, pairs = [backlog.brokers, *backlog.topics.values()], str(backlog.workload.pairs)
    if name not in _JVM:
        module = f"benchmarks.peers.{name}"
        yield [_python_of(name), "-m", module, *source, backlog.workload.encoding, pairs]
        return
    with tempfile.TemporaryDirectory() as folder:
        java = ["java", *_COLLECTOR, f"-Djava.io.tmpdir={folder}", "-cp", _jar()]
        yield [*java, *_JVM[name], *source, pairs]


@cache
def _jar() -> str:
    build = ["mvn", "-B", "-q", "package", f"-Dout={_INSTALLED / 'jvm'}"]
    subprocess.run(build, cwd=Path(__file__).with_name("jvm"), stdout=sys.stderr, check=True)
    return str(_INSTALLED / "jvm" / "peers.jar")


def _python_of(peer: str) -> str:
    if peer not in _REQUIREMENTS:
        return sys.executable
    venv = _INSTALLED / peer
    python, installed = venv / "bin" / "python", venv / "installed"
    if not installed.exists():
        print(f"Installing {peer} in {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        install = [str(python), "-m", "pip", "install", "--quiet", *_REQUIREMENTS[peer]]
        subprocess.run(install, stdout=sys.stderr, check=True)
        installed.touch()
    return str(python)
