"""The wall clock. Code that tests must steer takes it as an argument, `now`."""

import time


def wall_ms() -> int:
    return time.time_ns() // 1_000_000
