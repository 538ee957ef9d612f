"""The `prmonitor` command."""

import atexit
import gc
import sys

import typer

from prmonitor.cli import check, init, replay, run, schema, suggest
from prmonitor.errors import Failure

# Tracebacks stay plain: rich ones can show local variables, and so secrets.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _about() -> None:
    """Live precision and recall from Kafka, with alerts on the tradeoff."""


app.command()(run.run)
app.command()(run.demo)
app.command()(replay.replay)
app.command()(suggest.suggest)
app.command()(init.init)
app.command()(check.check)
app.command()(run.reset)
app.command()(schema.schema)
app.command("compile")(run.compile_kernels)


def main() -> None:
    # numba and polars make a great many objects that live to the end. Searching them for garbage,
    # as they load and again at exit, took a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="prmonitor")
    except Failure as failure:
        print(failure, file=sys.stderr)
        sys.exit(failure.exit_code)
