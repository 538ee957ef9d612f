"""What `check` can say from samples of the real topics."""

from dataclasses import replace

from prmonitor.clock import Clock
from prmonitor.config.footprint import memory_limit, size_text
from prmonitor.config.schema import Config
from prmonitor.errors import Failure
from prmonitor.ingest.decode.registry.client import RegistryUnavailable
from prmonitor.ingest.kafka.sample import samples_of
from prmonitor.inspection.check.findings import expected_bytes, monitor_notes
from prmonitor.inspection.check.notes import Fact, Finding, Notes
from prmonitor.inspection.dry_run import dry_run


def kafka_notes(config: Config, limit: int, clock: Clock) -> Notes:
    """`limit` is the number of messages to sample from each topic."""
    needed = 0.0
    try:
        for i, (name, monitor) in enumerate(config.monitors.items()):
            scored = monitor.predictions.topic or ""
            labelled = [source.topic or "" for source in monitor.labels.sources]
            # Twice the wait back, so that labels which come too late are seen to.
            earliest_ms = clock.now_ms() - 2 * monitor.labels.wait.ms
            samples = samples_of(config.kafka, clock, scored, labelled, limit, earliest_ms)
            run = dry_run(monitor, samples, config.kafka.schema_registry, clock.now_ms())
            if not i:
                yield Fact("kafka", f"connected to {', '.join(config.kafka.brokers)}")
            yield Fact("monitor", name)
            for note in monitor_notes(run):
                if isinstance(note, Finding):
                    note = replace(note, at=("monitors", name, *note.at))
                yield note
            needed += expected_bytes(run)
    except RegistryUnavailable as failure:
        yield Finding("error", ("kafka", "schema_registry"), str(failure))
    except Failure as failure:
        yield Finding("error", ("kafka",), str(failure))
    yield from memory_notes(config, needed)


def memory_notes(config: Config, needed: float) -> Notes:
    limit = memory_limit(config)
    # Replicas each hold a part, and how many there will be is not in the config.
    if needed > limit and config.cluster is None:
        yield Finding(
            "warning",
            ("state", "max_memory"),
            f"held predictions would take about {size_text(needed)}, and past {size_text(limit)}"
            " only a sample of ids is counted. Raise this, or shorten the wait",
        )
