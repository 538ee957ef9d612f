"""The subcommands of `prmonitor`."""

from typing import Annotated

import typer

from prmonitor.cli import config, replay, run

# Tracebacks stay plain: rich ones can show local variables, and so secrets.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"prmonitor {version('prmonitor')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Live precision and recall from Kafka, with alerts on the tradeoff."""


app.command()(run.run)
app.command()(run.demo)
app.command()(replay.replay)
app.command()(replay.suggest)
app.command()(config.init)
app.command()(config.check)
app.command()(run.reset)
app.command()(config.schema)
app.command("compile")(run.compile_kernels)
