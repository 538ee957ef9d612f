"""Compilation of the loops that cannot be vectorised."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Indexes are not checked.

    A kernel cannot allocate arrays: without numba's runtime there is no reference counting,
    which would otherwise cost more than the work when kernels pass arrays to each other.
    """
    compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    # numba checks only the kernel's own file, and would miss a change in one that it draws on.
    folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
    compiled._cache._cache_file._source_stamp = sorted(map(_fingerprint, folders))
    return cast(Function, compiled)


@cache
def _fingerprint(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def inlined(function: Function) -> Function:
    """A step of a kernel's inner loop. Only kernels can call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


@inlined
def natural(number: int) -> int:
    """The same number, which the compiler now knows is not negative. Indexing by it is cheaper."""
    return number & 0xFFFF_FFFF_FFFF


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointer: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointer)


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])

    return numba.void(array, numba.intp), generate


def _match16(context: Any, array: Any, index: Any, mask: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        lanes = ir.VectorType(word, 16)
        address = _address(context, builder, signature, arguments, lanes.as_pointer())
        mask, value = (
            builder.shuffle_vector(
                builder.insert_element(lanes(None), builder.trunc(scalar, word), word(0)),
                lanes(None),
                lanes(None),
            )
            for scalar in arguments[2:]
        )
        equal = builder.icmp_unsigned(
            "==", builder.and_(builder.load(address, align=4), mask), value
        )
        return builder.zext(builder.bitcast(equal, ir.IntType(16)), ir.IntType(64))

    return numba.int64(array, numba.intp, numba.int64, numba.int64), generate


match16: Callable[[Any, int, int, int], int] = intrinsic(_match16)
"""In a kernel, bit k says whether `array[index + k] & mask == value`, for 16 uint32 at once."""
unsigned: Callable[[Any], Any] = np.uint64
"""An unsigned index spares a hot loop the test for counting from the end."""
trailing_zeros: Callable[[int], int] = numbers.trailing_zeros
prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
"""In a kernel, start loading element `index` of a contiguous array into the cache."""
