"""Processor instructions that numba does not offer. They can only be called from kernels."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

BLOCK = 32
"""Bytes compared at once. A buffer is at least this long, so that no load leaves it."""

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LANES = ir.VectorType(_I8, BLOCK)


def buffer(data: bytes | Bytes) -> Bytes:
    """The one array type that kernels read, so that each is compiled once."""
    array = np.frombuffer(data, np.uint8)
    if len(array) < BLOCK:
        array = np.concatenate([array, np.zeros(BLOCK, np.uint8)])
    array.flags.writeable = False
    return array


def _load(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, size: int) -> Any:
    """Near the end of the buffer, load from further back, and say by how many bytes."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    last = builder.sub(array.nitems, _I64(size))
    at = builder.select(builder.icmp_signed("<", arguments[1], last), arguments[1], last)
    address = builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())
    return builder.load(address, align=1), builder.sub(arguments[1], at)


def _byte(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        return builder.zext(builder.load(builder.gep(array.data, [arguments[1]])), _I64)

    return numba.int64(data, numba.int64), generate


def _word(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, back = _load(context, builder, signature, arguments, _I64, 8)
        return builder.lshr(value, builder.and_(builder.mul(back, _I64(8)), _I64(63)))

    return numba.uint64(data, numba.int64), generate


def _between(context: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def spread(value: Any) -> Any:
            first = builder.insert_element(_LANES(None), value, _I32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_I32, BLOCK)(None))

        block, back = _load(context, builder, signature, arguments, _LANES, BLOCK)
        above = builder.sub(block, spread(arguments[2]))
        hits = builder.icmp_unsigned("<=", above, spread(builder.sub(arguments[3], arguments[2])))
        return builder.lshr(builder.zext(builder.bitcast(hits, _I32), _I64), back)

    return numba.int64(data, numba.int64, numba.uint8, numba.uint8), generate


def _alike(context: Any, data: Any, at: Any, earlier: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block, back = _load(context, builder, signature, arguments, _LANES, BLOCK)
        other, _ = _load(context, builder, signature, arguments[::2], _LANES, BLOCK)
        hits = builder.zext(builder.bitcast(builder.icmp_unsigned("==", block, other), _I32), _I64)
        return builder.select(builder.icmp_signed("==", back, _I64(0)), hits, _I64(0))

    return numba.int64(data, numba.int64, numba.int64), generate


def _lowest_bit(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return numba.int64(numba.int64), generate


def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return numba.float64(numba.float64, numba.float64, numba.float64), generate


byte: Callable[[Bytes, int], int] = intrinsic(_byte)
"""`data[at]`, without the cost of allowing a negative index."""
word: Callable[[Bytes, int], np.uint64] = intrinsic(_word)
"""Eight bytes from `at`, little-endian."""
between: Callable[[Bytes, int, int, int], int] = intrinsic(_between)
"""A bit for each of the BLOCK bytes from `at`, set where `low <= byte <= high`."""
alike: Callable[[Bytes, int, int], int] = intrinsic(_alike)
"""A bit for each of the BLOCK bytes from `at` that equals the one from `earlier`, but none when
the block would pass the end of the buffer."""
lowest_bit: Callable[[int], int] = intrinsic(_lowest_bit)
"""The index of the lowest set bit, or 64."""
fma: Callable[[float, float, float], float] = intrinsic(_fma)
"""`a * b + c`, rounded once."""
