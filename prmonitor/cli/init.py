"""`prmonitor init`."""

import sys
from typing import Annotated

import typer

from prmonitor.clock import Clock


def init(
    predictions: Annotated[str, typer.Option(metavar="TOPIC", help="The topic with the scores.")],
    labels: Annotated[str, typer.Option(metavar="TOPIC", help="The topic with the truth.")],
    brokers: Annotated[str, typer.Option(metavar="HOST:PORT,...")] = "localhost:9092",
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "-X",
            metavar="KEY=VALUE",
            help="A Kafka option such as security_protocol=SSL, or a key under `kafka:` such as"
            " schema_registry.url=URL. May be repeated.",
        ),
    ] = None,
    messages: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many to sample from each topic.")
    ] = 20_000,
) -> None:
    """Sample two topics and print a config for them: prmonitor init ... > prmonitor.yaml"""
    from prmonitor.inspection.init.command import first_config

    text, variables = first_config(brokers, predictions, labels, settings or [], messages, Clock())
    sys.stdout.buffer.write(text.encode())
    if variables:
        print(f"Secrets are left out of the config. Set {', '.join(variables)}.", file=sys.stderr)
