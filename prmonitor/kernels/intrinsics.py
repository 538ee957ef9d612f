"""Processor instructions and hints to the compiler. Only kernels can call them."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic
from numpy.typing import NDArray

from prmonitor.kernels.jit import inlined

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


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointer: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointer)


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


def _inside(
    context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, size: int
) -> Any:
    """An address, which near the end of the buffer is further back, and by how many bytes."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    last = builder.sub(array.nitems, _I64(size))
    at = builder.select(builder.icmp_signed("<", arguments[1], last), arguments[1], last)
    address = builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())
    return address, builder.sub(arguments[1], at)


def _load(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, size: int) -> Any:
    address, back = _inside(context, builder, signature, arguments, kind, size)
    return builder.load(address, align=1), back


def _byte(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, _I8.as_pointer())
        return builder.zext(builder.load(address), _I64)

    return numba.int64(data, numba.int64), generate


def _word(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, back = _load(context, builder, signature, arguments, _I64, 8)
        return builder.lshr(value, builder.and_(builder.mul(back, _I64(8)), _I64(63)))

    return numba.uint64(data, numba.int64), generate


def _put_word(context: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, _ = _inside(context, builder, signature, arguments, _I64, 8)
        builder.store(arguments[2], address, align=1)

    return numba.void(array, numba.int64, numba.int64), generate


def _between(context: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high = (_splat(builder, bound, BLOCK) for bound in arguments[2:])
        block, back = _load(context, builder, signature, arguments, _LANES, BLOCK)
        hits = builder.icmp_unsigned("<=", builder.sub(block, low), builder.sub(high, low))
        return builder.lshr(builder.zext(builder.bitcast(hits, _I32), _I64), back)

    return numba.int64(data, numba.int64, numba.uint8, numba.uint8), generate


def _alike(context: Any, data: Any, at: Any, earlier: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block, back = _load(context, builder, signature, arguments, _LANES, BLOCK)
        other, _ = _load(context, builder, signature, arguments[::2], _LANES, BLOCK)
        hits = builder.zext(builder.bitcast(builder.icmp_unsigned("==", block, other), _I32), _I64)
        return builder.select(builder.icmp_signed("==", back, _I64(0)), hits, _I64(0))

    return numba.int64(data, numba.int64, numba.int64), generate


def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return numba.float64(numba.float64, numba.float64, numba.float64), generate


@inlined
def natural(number: int) -> int:
    """The same number, which the compiler now knows is not negative. Indexing by it is cheaper."""
    return number & 0xFFFF_FFFF_FFFF


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, _I32(0), _I32(3), _I32(1)])

    return numba.void(array, numba.intp), generate


def _match16(context: Any, array: Any, index: Any, mask: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(_I32, 16)
        address = _address(context, builder, signature, arguments, lanes.as_pointer())
        mask, value = (_splat(builder, builder.trunc(n, _I32), 16) for n in arguments[2:])
        masked = builder.and_(builder.load(address, align=4), mask)
        equal = builder.icmp_unsigned("==", masked, value)
        return builder.zext(builder.bitcast(equal, ir.IntType(16)), _I64)

    return numba.int64(array, numba.intp, numba.int64, numba.int64), generate


byte: Callable[[Bytes, int], int] = intrinsic(_byte)
"""`data[at]`, without the cost of allowing a negative index."""
word: Callable[[Bytes, int], np.uint64] = intrinsic(_word)
"""Eight bytes from `at`, little-endian."""
put_word: Callable[[Bytes, int, Any], None] = intrinsic(_put_word)
"""Write eight bytes at `at`. Those that would leave the array fall on its last eight."""
between: Callable[[Bytes, int, int, int], int] = intrinsic(_between)
"""A bit for each of the BLOCK bytes from `at`, set where `low <= byte <= high`."""
alike: Callable[[Bytes, int, int], int] = intrinsic(_alike)
"""A bit for each of the BLOCK bytes from `at` that equals the one from `earlier`, but none when
the block would pass the end of the buffer."""
fma: Callable[[float, float, float], float] = intrinsic(_fma)
"""`a * b + c`, rounded once."""
match16: Callable[[Any, int, int, int], int] = intrinsic(_match16)
"""Bit k says whether `array[index + k] & mask == value`, for 16 uint32 at once."""
unsigned: Callable[[Any], Any] = np.uint64
"""An unsigned index spares a hot loop the test for counting from the end."""
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""The same bits. Mixed with a signed number, an unsigned one would make a float."""
trailing_zeros: Callable[[int], int] = numbers.trailing_zeros
"""The index of the lowest set bit, or the width of the type. It has the type of its argument."""
prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
"""Start loading element `index` of a contiguous array into the cache."""
