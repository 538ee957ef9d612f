"""Run the demo, and show it in the terminal."""

import logging
import signal
import tempfile
from contextlib import ExitStack, suppress
from importlib.resources import files

import yaml
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from prmonitor.clock import Clock
from prmonitor.config.load import ConfigFile, config_from
from prmonitor.config.schema import Config
from prmonitor.daemon import logs
from prmonitor.daemon.loop import Daemon
from prmonitor.daemon.standalone import OpenSource, Standalone
from prmonitor.daemon.warmup import warm_up
from prmonitor.demo.source import MONITOR, SimulatedSource, producing
from prmonitor.demo.traffic import CYCLE_S, SimulatedTraffic
from prmonitor.export import terminal
from prmonitor.ingest.kafka.progress import read_back_ms
from prmonitor.ingest.kafka.source import KafkaSource

_PRINT_EVERY_MS = 10_000
"""When the output is not a terminal, and so cannot be redrawn."""


def demo_config(state: str, listen: str, brokers: str | None) -> Config:
    settings = yaml.safe_load(files(__package__).joinpath("config.yaml").read_bytes())
    settings |= {"web": {"listen": listen}, "state": {"path": state}}
    return config_from(settings | ({"kafka": {"brokers": brokers}} if brokers else {}))


def run_demo(brokers: str | None, listen: str, traffic_only: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        config = demo_config(stack.enter_context(tempfile.TemporaryDirectory()), listen, brokers)
        console, clock = Console(highlight=False), Clock()
        if not traffic_only:
            with Console(stderr=True).status("Starting. The first start compiles for a minute."):
                warm_up()
        traffic = SimulatedTraffic(clock.now_ms(), read_back_ms(config.monitors[MONITOR]))
        open_source: OpenSource = lambda *_: SimulatedSource(config, traffic, clock)  # noqa: E731
        if brokers:
            stack.enter_context(producing(config, traffic, clock.now_ms))
            open_source = KafkaSource
        if traffic_only:
            console.print("Producing the demo's traffic. Ctrl-C stops it.")
            signal.pause()
        daemon = Daemon(
            lambda: ConfigFile(config),
            lambda own, _: Standalone(own, "", open_source, clock),
            lambda _: None,
            clock,
        )
        live = stack.enter_context(Live(auto_refresh=False)) if console.is_terminal else None
        logs.configure(as_json=False, level=logging.ERROR if live else logging.INFO)
        shown_ms = 0

        def show() -> None:
            nonlocal shown_ms
            if clock.now_ms() - shown_ms >= (1000 if live else _PRINT_EVERY_MS):
                shown_ms, screen = clock.now_ms(), _screen(daemon, traffic)
                if live:
                    live.update(screen, refresh=True)
                else:
                    console.print(screen)

        daemon.run(show)


def _screen(daemon: Daemon, traffic: SimulatedTraffic) -> RenderableType:
    report, url = daemon.status(), daemon.web.url
    (monitor,) = report.monitors
    model = (
        Text("The model is drifting: its scores have sagged.", "bold yellow")
        if traffic.is_drifting(report.now_ms)
        else Text(f"The model is healthy. It drifts once every {CYCLE_S} seconds.")
    )
    title = "A simulated fraud model, over the last minute"
    return Group(
        terminal.tradeoff(monitor, "live", title),
        Text(),
        model,
        terminal.alerts(monitor.fired_alerts),
        Text(f"\nCharts: {url}/  Metrics: {url}/metrics  Ctrl-C stops.\n", "dim"),
    )
