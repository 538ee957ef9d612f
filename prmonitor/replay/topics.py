"""History from Kafka. It joins no group, stores nothing and notifies no one."""

from collections.abc import Mapping
from contextlib import ExitStack

from prmonitor.clock import Clock
from prmonitor.config.schema import Config, MonitorConfig
from prmonitor.ingest.files.reading import Progress
from prmonitor.ingest.kafka.history import read_history
from prmonitor.model.events import Predictions
from prmonitor.model.text import iso
from prmonitor.replay.history import History


def histories_in_kafka(
    config: Config,
    monitors: Mapping[str, MonitorConfig],
    period_ms: tuple[int, int],
    clock: Clock,
    cleanup: ExitStack,
    progress: Progress,
) -> dict[str, History]:
    (since_ms, until_ms), now_ms = period_ms, clock.now_ms()
    histories = {name: History.empty(cleanup) for name in monitors}
    for batches in read_history(config, clock, monitors, since_ms, until_ms):
        for name, batch in batches.items():
            histories[name].add(batch)
        watermark_ms = min((d.watermark_ms or since_ms for d in batches.values()), default=since_ms)
        progress("Reading Kafka", (watermark_ms - since_ms) / (until_ms - since_ms))
    for name, history in histories.items():
        history.require_usable()
        _mind_the_wait(history, monitors[name], now_ms)
    return histories


def _mind_the_wait(history: History, config: MonitorConfig, now_ms: int) -> None:
    """Unlike a file, a topic has not ended: its latest predictions may yet get labels."""
    wait = config.labels.wait
    ripe_ms = now_ms - wait.ms
    if history.ordering.last_ms.get(Predictions, 0) <= ripe_ms:
        return
    recent = f"Predictions since {iso(ripe_ms - ripe_ms % 1000)} have not yet waited {wait.text}"
    if config.labels.missing == "negative":
        history.count_before_ms = ripe_ms
        history.notes.append(f"{recent}, so the totals leave them out as filtered.")
    else:
        history.notes.append(f"{recent}, so slow labels are under-represented. See --until.")
