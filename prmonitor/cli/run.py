"""`prmonitor run`, `reset`, `demo` and `compile`."""

import signal
from pathlib import Path
from typing import Annotated, Literal

import typer

from prmonitor.clock import Clock
from prmonitor.errors import InputError

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config file.")]


def run(
    path: ConfigPath,
    log_format: Annotated[Literal["text", "json"], typer.Option(help="Of stderr.")] = "text",
) -> None:
    """Read Kafka, serve /metrics and send alerts, until stopped."""
    # A reload asked for this early must not kill us, and the config is read again below anyway.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from prmonitor.config.footprint import fitting
    from prmonitor.config.load import read_config

    fitting(read_config(path))  # Mistakes are reported at once, before the slow imports.

    from prmonitor.config.schema import Config
    from prmonitor.daemon import logs, memory
    from prmonitor.daemon.counting import CountSource
    from prmonitor.daemon.loop import Daemon
    from prmonitor.daemon.standalone import Standalone
    from prmonitor.ingest.kafka.source import KafkaSource
    from prmonitor.replay.reference import read_reference

    def open_counts(config: Config, clock: Clock) -> CountSource:
        if config.cluster is None:
            return Standalone(config, str(path), KafkaSource, clock)
        from prmonitor.cluster.replica import Replica

        return Replica(config, str(path), clock)

    logs.configure(as_json=log_format == "json")
    memory.tune_allocator()
    Daemon(lambda: fitting(read_config(path)), open_counts, read_reference, Clock()).run()


def reset(
    path: ConfigPath,
    monitor: Annotated[str, typer.Option(metavar="NAME", help="The monitor to start afresh.")],
) -> None:
    """Delete one monitor's stored state. The daemon, or every replica, must be stopped."""
    from prmonitor.config.load import load_config

    config = load_config(path)
    if config.cluster:
        from prmonitor.cluster.reset import reset_monitor

        reset_monitor(config, monitor, Clock())
    else:
        _reset_folder(config.state.path, monitor)
    print(f"Deleted the state of monitor {monitor}. Its next start reads back from Kafka.")


def _reset_folder(folder: Path, monitor: str) -> None:
    from contextlib import closing

    from prmonitor.state.sqlite import Store

    if not folder.is_dir():
        raise InputError(f"There is no state in {folder}.")
    with closing(Store(folder)) as store:
        if monitor not in (stored := store.monitors()):
            known = ", ".join(stored) or "none"
            raise InputError(f"{folder} has no state for monitor {monitor!r}. It has: {known}.")
        store.forget(monitor)


def demo(
    kafka: Annotated[
        str | None, typer.Option(metavar="BROKERS", help="Send the traffic through real topics.")
    ] = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT")] = "127.0.0.1:8990",
    traffic_only: Annotated[
        bool, typer.Option("--traffic-only", help="With --kafka: produce, and run no daemon.")
    ] = False,
) -> None:
    """Watch a simulated fraud model drift and recover. Needs no broker."""
    if traffic_only and not kafka:
        raise InputError("--traffic-only needs --kafka BROKERS.")
    from prmonitor.demo.show import run_demo

    run_demo(kafka, listen, traffic_only)


def compile_kernels() -> None:
    """Fill numba's cache now, so that the first start is as quick as later ones."""
    from prmonitor.daemon.warmup import warm_up

    warm_up()
