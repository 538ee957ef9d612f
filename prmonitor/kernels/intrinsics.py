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
_WIDE = 2 * BLOCK

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_NO = ir.IntType(1)(0)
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


def _byte(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, _I8.as_pointer())
        return builder.zext(builder.load(address), _I64)

    return numba.int64(data, numba.int64), generate


def _write_word(context: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, _I64.as_pointer())
        builder.store(arguments[2], address, align=1)

    return numba.void(array, numba.int64, numba.int64), generate


def _unchecked_word(context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, _I64.as_pointer())
        return builder.load(address, align=1)

    return numba.uint64(data, numba.int64), generate


def _unchecked_between(context: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high = (_splat(builder, bound, BLOCK) for bound in arguments[2:])
        address = _address(context, builder, signature, arguments, _LANES.as_pointer())
        above = builder.sub(builder.load(address, align=1), low)
        hits = builder.icmp_unsigned("<=", above, builder.sub(high, low))
        return builder.zext(builder.bitcast(hits, _I32), _I64)

    return numba.int64(data, numba.int64, numba.uint8, numba.uint8), generate


def _alike(context: Any, data: Any, at: Any, earlier: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(_I8, _WIDE).as_pointer()
        block, other = (
            builder.load(_address(context, builder, signature, own, lanes), align=1)
            for own in (arguments, arguments[::2])
        )
        return builder.cttz(builder.bitcast(builder.icmp_unsigned("!=", block, other), _I64), _NO)

    return numba.int64(data, numba.int64, numba.int64), generate


def _rarely(context: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_NO.type, [_NO.type] * 2)
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(hint, [arguments[0], _NO])

    return numba.boolean(numba.boolean), generate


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
unchecked_word: Callable[[Bytes, int], np.uint64] = intrinsic(_unchecked_word)
"""`word`, where the caller knows that all eight bytes are in the buffer."""
unchecked_between: Callable[[Bytes, int, int, int], int] = intrinsic(_unchecked_between)
"""Likewise `between`."""
_store_word: Callable[[Bytes, int, Any], None] = intrinsic(_write_word)
_count_alike: Callable[[Bytes, int, int], int] = intrinsic(_alike)
rarely: Callable[[Any], bool] = intrinsic(_rarely)
"""The same condition. The compiler keeps its registers for the case that it is false."""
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


@inlined
def word(data: Bytes, at: int) -> np.uint64:
    """Eight bytes from `at`, little-endian. Near the end, it loads from further back."""
    inside = min(at, len(data) - 8)
    return unchecked_word(data, inside) >> np.uint64(8 * (at - inside) & 63)


@inlined
def put_word(array: Bytes, at: int, value: Any) -> None:
    """Write eight bytes at `at`. Those that would leave the array fall on its last eight."""
    _store_word(array, min(at, len(array) - 8), value)


@inlined
def between(data: Bytes, at: int, low: int, high: int) -> int:
    """A bit for each of the BLOCK bytes from `at`, set where `low <= byte <= high`."""
    inside = min(at, len(data) - BLOCK)
    return unchecked_between(data, inside, low, high) >> at - inside


@inlined
def repeats(data: Bytes, at: int, earlier: int, length: int) -> bool:
    """Are so many bytes from `at` the same as those from `earlier`?"""
    while not rarely(max(at, earlier) + _WIDE > len(data)):
        same = _count_alike(data, at, earlier)
        if not rarely(same < length):
            return True
        if same < _WIDE:
            return False
        at, earlier, length = at + _WIDE, earlier + _WIDE, length - _WIDE
    while length > 0 and byte(data, at + length - 1) == byte(data, earlier + length - 1):
        length -= 1
    return length == 0
