"""Compilation of the loops that cannot be vectorised."""

import re
import sys
import zlib
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast, get_origin

from prmonitor.errors import Failure
from prmonitor.kernels.compiler import Callee, Kernel

Function = TypeVar("Function", bound=Callable[..., Any])
_IMPORT = re.compile(r"^from (prmonitor[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Indexes are not checked.

    A kernel cannot allocate arrays: without numba's runtime there is no reference counting,
    which would otherwise cost more than the work when kernels pass arrays to each other.
    """
    # numba checks only the kernel's own file, and would miss a change in one that it draws on.
    stamp = fingerprint(sys.modules[function.__module__])
    try:
        return cast(Function, Kernel(function, stamp))
    except RuntimeError as error:
        if "no locator available" not in str(error):  # numba has no class for this.
            raise
        message = "No folder for compiled code is writable. Name one in NUMBA_CACHE_DIR."
        raise Failure(message) from None


def inlined(function: Function) -> Function:
    """A step of a kernel's inner loop. Only kernels can call it."""
    return cast(Function, Callee(function, is_inlined=True))


@cache
def fingerprint(module: ModuleType) -> int:
    """Of a module's source, and of every module of ours that it may draw code or constants from.

    Only `from prmonitor... import` at the top level is followed. Dataclasses and type aliases are
    not, because no kernel can hold one.
    """
    source = Path(str(module.__file__)).read_bytes()
    drawn_on = set()
    for origin, names in _IMPORT.findall(source.decode()):
        for name in re.findall(r"\w+", names):
            value = getattr(sys.modules[origin], name, None)
            if not is_dataclass(value) and not get_origin(value):
                drawn_on.add(value if isinstance(value, ModuleType) else sys.modules[origin])
    return zlib.crc32(source + repr(sorted(map(fingerprint, drawn_on))).encode())
