"""The `prmonitor` command."""

import atexit
import gc
import io
import os
import sys
from typing import NoReturn

from prmonitor.errors import Failure


def main() -> None:
    # numba and polars make a great many objects that live to the end. Searching them for garbage,
    # as they load and again at exit, took a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A segment value may be in any script.
    # Our matrices are small, and BLAS would keep a thread spinning on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        from prmonitor.cli.app import app  # Here, so that Ctrl-C during the import is quiet too.

        app(prog_name="prmonitor")
    except KeyboardInterrupt:
        sys.exit(130)
    except Failure as failure:
        _fail(failure)
    except OSError as error:  # Such as a full disk under stdout or a temporary file.
        _fail(Failure(str(error)))


def _fail(failure: Failure) -> NoReturn:
    print(failure, file=sys.stderr)
    sys.exit(failure.exit_code)
