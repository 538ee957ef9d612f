"""Loading the kernels from numba's cache before the first event needs them.

If any is missing, two child processes compile them. That uses two cores, and the compiler's memory
goes when they end.
"""

import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache

import numpy as np
from kafka.record.default_records import DefaultRecordBatchBuilder

from prmonitor.aggregate import cells
from prmonitor.aggregate.history import pending
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.plan import monitor_spec
from prmonitor.alerting.rules import gaps, tradeoff
from prmonitor.clock import Clock
from prmonitor.config.extras import registry_remedy
from prmonitor.config.monitor import MonitorConfig
from prmonitor.ingest.decode.decoder import Decoder
from prmonitor.ingest.decode.registry import transcoder
from prmonitor.ingest.decode.registry.client import Schema
from prmonitor.ingest.kafka.batches import Fetched, Splitter
from prmonitor.join.join import JoinState
from prmonitor.kernels.compiler import cached_only
from prmonitor.labels import shortfall, silence
from prmonitor.model.batch import Batch
from prmonitor.model.events import Labels, Predictions, Segment
from prmonitor.monitor import Monitor
from prmonitor.state.checkpoint import CheckpointedState
from prmonitor.state.pools import PREFIX, Pools
from prmonitor.state.records import Header

_NOW_MS = 1_800_000_000_000
_STREAM = {"topic": "events", "id": ["id", "$header.id", "$key"], "each": "items"}
_MONITOR = {
    "predictions": _STREAM | {"score": "scores[0]"},
    "labels": _STREAM | {"wait": "1s", "missing": "unknown"},
    "thresholds": [0.5],
    "segments": ["place"],
    "bounds": [{"recall": {"min": 0.5}}, {"per": "place", "recall": {"min": 0.5}}],
    "estimate": True,
}
_PLAIN = MonitorConfig.model_validate(_MONITOR)
_WITH_VARIANTS = MonitorConfig.model_validate(
    _MONITOR | {"predictions": _STREAM | {"score": "scores[0]", "variant": "label"}}
)
_ONE_DOUBLE = "Ig4KAU0SCQoBeBgBIAEoAWIGcHJvdG8z"
"""The descriptor of `message M { double x = 1; }`, as a registry gives it."""


@cache
def warm_up(
    with_variants: bool = False, with_pools: bool = False, formats: frozenset[str] = frozenset()
) -> None:
    """Take a few events through all that a daemon does. Variants, tags and the rest take more."""
    # One half for each child, about equally slow. The first to need a kernel compiles it for both.
    wanted = (
        {_reading: True, _pools: with_pools, _avro: "avro" in formats},
        {_alerting: True, _variants: with_variants, _protobuf: "protobuf" in formats},
    )
    halves = [[step for step, is_wanted in half.items() if is_wanted] for half in wanted]
    steps = [*halves[0], *halves[1]]
    try:
        with cached_only():
            _take(steps)
    except Exception:  # NotCached, which a library on the way may have wrapped.
        with ExitStack() as children:
            for child in [children.enter_context(_spawn(half)) for half in halves]:
                child.wait()
        _take(steps)  # Any other fault, ours or a child's, shows here.


def _take(steps: Iterable[Callable[[], object]]) -> None:
    for step in steps:
        step()


def _spawn(steps: Iterable[Callable[[], object]]) -> subprocess.Popen[bytes]:
    """It imports from where we do, and ends when its input closes, as it does when we end."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *(step.__name__ for step in steps)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _reading() -> None:
    cells.warm_up()
    pending.warm_up()
    tradeoff.warm_up()
    _store(monitor := _counted(_PLAIN, _decoded(_PLAIN)))
    _ = monitor.counts.tables()[0].curve.average_precision


def _alerting() -> None:
    """On events like the decoder's, so as not to wait until that is compiled."""
    shortfall.warm_up()
    silence.warm_up()
    ids, times, zeros = np.arange(400, dtype=np.uint64), np.full(400, _NOW_MS), np.zeros(400, "i4")
    scores, place, truth = ids[:, None] / 399, Segment(zeros, ("é",)), (ids % 3 > 0).astype("i2")
    scored = Predictions(id=ids, time=times, arrival=times, score=scores, segments=(place,))
    labels = Labels(id=ids, time=times, arrival=times, value=truth, source=zeros.astype("u1"))
    _evaluate(_PLAIN, _counted(_PLAIN, Batch([scored], [labels])))


def _variants() -> None:
    gaps.warm_up()
    monitor = _counted(_WITH_VARIANTS, _decoded(_WITH_VARIANTS))
    _store(monitor)
    _evaluate(_WITH_VARIANTS, monitor)


def _pools() -> None:
    monitors = {name: _counted(_PLAIN, Batch()) for name in "ab"}
    Pools(lambda _: ()).arrange({n: (own.join, PREFIX) for n, own in monitors.items()}, ())
    batch = _decoded(_PLAIN)
    for own in (Batch(labels=batch.labels), Batch(batch.predictions)):
        monitors["a"].apply(own)


def _avro() -> None:
    transcoder.warm_up(Schema("AVRO", '"double"', {}))


def _protobuf() -> None:
    if not registry_remedy():
        transcoder.warm_up(Schema("PROTOBUF", _ONE_DOUBLE, {}))


def _decoded(config: MonitorConfig) -> Batch:
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    for i, time in enumerate([_NOW_MS, "2027-01-15T08:00:00Z"] * 200):
        item = {"id": i or "é", "scores": [i / 399], "label": i % 3 > 0, "timestamp": time}
        payload = {"items": [item], "place": "é"}
        value = json.dumps({"schema": {}, "payload": payload}).encode()
        builder.append(i, _NOW_MS, b"key", value, [("id", b"1")])
    messages = Splitter().split("events", [Fetched(0, 0, 400, memoryview(builder.build()))])[0]
    return Decoder({"": config}, None, Clock()).decode(messages, _NOW_MS)[""]


def _counted(config: MonitorConfig, batch: Batch) -> Monitor:
    monitor = Monitor(monitor_spec(config), JoinState(_NOW_MS))
    monitor.apply(batch)
    return monitor


def _store(monitor: Monitor) -> None:
    changes = CheckpointedState(monitor, Header()).changes()
    CheckpointedState.restore(sorted((key, bytes(value or b"")) for key, value in changes))


def _evaluate(config: MonitorConfig, monitor: Monitor) -> None:
    monitor.apply(Batch(watermark_ms=_NOW_MS + 60_000))
    Evaluator(config, evaluation_ms=1000).evaluate(
        monitor.counts, monitor.counters(), now_ms=_NOW_MS + 60_000
    )


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(100_000)  # As in `prmonitor` itself.
    _take(globals()[name] for name in sys.argv[1:])
    os._exit(0)  # Freeing what the compiler made would take half a second.
