"""A fault in a feed is the worst time to wait for the compiler."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
from prmonitor.daemon.warmup import warm_up
from prmonitor.kernels.compiler import Kernel
from tests.support.faults import END, faulty, traffic

def loaded():
    modules = [own for name, own in sys.modules.items() if name.startswith("prmonitor.labels")]
    kernels = (own for module in modules for own in vars(module).values() if type(own) is Kernel)
    return {(own.__name__, signature) for own in kernels for signature in own.signatures}

warm_up()
before = loaded()
for fault in ("vanished", "partitions"):
    faulty(traffic(), fault).until(END, evaluate=False).monitor.counters()
assert before and not loaded() - before, loaded() - before
"""


def test_a_fault_needs_no_kernel_that_a_start_has_not_loaded():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
