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

import numba

from prmonitor.errors import Failure

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_IMPORT = re.compile(r"^from (prmonitor[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Indexes are not checked.

    A kernel cannot allocate arrays: without numba's runtime there is no reference counting,
    which would otherwise cost more than the work when kernels pass arrays to each other.
    """
    try:
        compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):  # numba has no class for this.
            raise
        message = "No folder for compiled code is writable. Name one in NUMBA_CACHE_DIR."
        raise Failure(message) from None
    # numba checks only the kernel's own file, and would miss a change in one that it draws on.
    compiled._cache._cache_file._source_stamp = fingerprint(sys.modules[function.__module__])
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A step of a kernel's inner loop. Only kernels can call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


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
