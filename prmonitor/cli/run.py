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

    from prmonitor.config.extras import runnable
    from prmonitor.config.load import read_despite_includes

    # Mistakes are reported at once, before the slow imports.
    read_despite_includes(path).take_up({}, runnable)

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
    Daemon(lambda: read_despite_includes(path), open_counts, read_reference, Clock()).run()


def reset(
    path: ConfigPath,
    monitors: Annotated[
        list[str],
        typer.Option("--monitor", metavar="NAME", help="To start afresh. May be repeated."),
    ],
) -> None:
    """Delete a monitor's stored state. A running daemon or cluster also reloads its config."""
    from prmonitor.config.load import read_despite_includes

    config = read_despite_includes(path).config
    if config.cluster:
        from prmonitor.cluster.reset import reset_monitors

        reset_monitors(config, monitors, Clock())
    else:
        from prmonitor.daemon.resets import reset_folder

        reset_folder(config.state.path, monitors, Clock())
    for name in monitors:
        print(f"Monitor {name} is reset. Whenever it runs, it reads back from Kafka.")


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

    warm_up(with_variants=True, with_pools=True, formats=frozenset({"avro", "protobuf"}))
