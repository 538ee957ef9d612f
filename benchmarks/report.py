"""Results as a Markdown table."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import Run

HEADER = "| Work | prmonitor | Compared with | Result |\n|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    against: str = ""
    result: str = ""

    def __str__(self) -> str:
        return f"| {self.work} | {self.measured} | {self.against} | {self.result} |"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory / 2**30:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}"
    )


def speed(run: Run, events: int) -> str:
    rate = round(events / run.cpu_s, -3)
    return f"{rate:,.0f} events/CPU-s, {run.peak_rss / 2**20:,.0f} MiB"
