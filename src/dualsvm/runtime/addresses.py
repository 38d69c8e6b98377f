"""Functions and data by address.

The solver's loop reaches kernels, caches and Python through addresses. So it compiles once, whatever the kernel and the
precision, and each part compiles only when a fit first needs it.

Every function that is called in this way takes the address of a record and two integers, and says whether it succeeded.
An address keeps nothing alive, so Python must hold all that it hands over.
"""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

UNKNOWN = 1 << 40  # Stands for the length of an array of which only the address is known.
WORD = ir.IntType(64)
_SIGNATURE = (types.int64,) * 3
_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_int64] * 3)


def record(**fields: Any) -> np.dtype[Any]:
    """The type of a C struct. Compiled code reads and writes its fields as attributes."""
    return np.dtype(list(fields.items()), align=True)


@functools.cache
def function_address(function: Any) -> int:
    """The address of a leaf, which is compiled now if it has not been yet."""
    function.compile(_SIGNATURE)
    return types.CompileResultWAP(function.overloads[_SIGNATURE]).address


def array_address(array: Any) -> int:
    flags = array.flags
    if flags.carray and array.size:  # This way takes a third of the time.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return array.ctypes.data


def numpy_at(address: int, count: int, dtype: Any) -> Any:
    """`array_at`, for Python."""
    size = int(count) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(int(address)), dtype)


class Callback:
    """A Python function that compiled code can call. An exception cannot pass through that, so it waits in `errors`."""

    def __init__(self, function: Callable[[int, int, int], None], errors: list[BaseException]) -> None:
        def guarded(address: int, first: int, second: int) -> bool:
            try:
                function(address, first, second)
            except BaseException as error:
                errors.append(error)
                return False
            return True

        self._pointer = _C_FUNCTION(guarded)
        self.address = ctypes.c_int64.from_buffer(self._pointer).value


@intrinsic
def call(_: Any, function: Any, address: Any, first: Any, second: Any) -> Any:
    """Call the function at an address. Return whether it succeeded."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(1), [WORD] * 3).as_pointer())
        return builder.call(pointer, arguments[1:])

    return types.boolean(types.int64, *_SIGNATURE), write


@intrinsic
def address_of(_: Any, data: Any) -> Any:
    """Of a record, of an array's first entry, or of a copy of a tuple that lives as a `new_record` does."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = arguments[0]
        if isinstance(data, types.Array):
            pointer = context.make_array(data)(context, builder, pointer).data
        elif isinstance(data, types.BaseTuple):
            pointer = cgutils.alloca_once_value(builder, pointer)
        return builder.ptrtoint(pointer, WORD)

    return types.int64(data), write


@intrinsic
def record_at(_: Any, address: Any, dtype: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype), write


@intrinsic
def new_record(_: Any, dtype: Any) -> Any:
    """A record of zeros, which lives until the function that asked for it returns."""

    def write(context: Any, builder: Any, *_: Any) -> Any:
        words = ir.ArrayType(WORD, -(-dtype.dtype.size // 8))
        return builder.bitcast(cgutils.alloca_once_value(builder, words(None)), context.get_value_type(dtype.dtype))

    return dtype.dtype(dtype), write


@intrinsic
def tuple_at(_: Any, address: Any, kind: Any) -> Any:
    """The tuple whose `address_of` was taken. `kind` is the `tuple_type` of one like it."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], context.get_value_type(kind.instance_type).as_pointer()))

    return kind.instance_type(types.int64, kind), write


def tuple_type(example: tuple[Any, ...]) -> Any:
    return typeof(example)


def array_type(shape: Any, dtype: Any) -> tuple[Any, Any]:
    """For an intrinsic: the types of a length or a pair of lengths, and of a contiguous array of that shape."""
    is_matrix = isinstance(shape, types.BaseTuple)
    return types.UniTuple(types.int64, 2) if is_matrix else types.int64, types.Array(dtype.dtype, 1 + is_matrix, "C")


def write_array(context: Any, builder: Any, kind: Any, address: Any, lengths: list[Any]) -> Any:
    """For an intrinsic: the array at an address."""
    entry = context.get_data_type(kind.dtype)
    size = WORD(context.get_abi_sizeof(entry))
    strides = [builder.mul(lengths[1], size), size] if len(lengths) == 2 else [size]
    array, data = context.make_array(kind)(context, builder), builder.inttoptr(address, entry.as_pointer())
    return populate_array(array, data, lengths, strides, size, None)._getvalue()


@intrinsic
def array_at(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """The contiguous array at an address. `shape` is a length or a pair of lengths."""
    shape, kind = array_type(shape, dtype)

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, arguments[1]) if kind.ndim == 2 else [arguments[1]]
        return write_array(context, builder, kind, arguments[0], lengths)

    return kind(types.int64, shape, dtype), write


def _atomic(operation: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic `f(counters, index, value)` on one entry of an array of integers that threads share."""

    def define(_: Any, counters: Any, index: Any, value: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = context.make_array(counters)(context, builder, arguments[0]).data
            return operation(builder, builder.gep(first, [arguments[1]]), arguments[2])

        return types.int64(counters, types.int64, types.int64), write

    return intrinsic(define)


fetch_and_add = _atomic(lambda builder, entry, value: builder.atomic_rmw("add", entry, value, "acq_rel"))
exchange = _atomic(lambda builder, entry, value: builder.atomic_rmw("xchg", entry, value, "acq_rel"))
excess_over = _atomic(lambda builder, entry, value: builder.sub(builder.load_atomic(entry, "acquire", 8), value))


@intrinsic
def pause(_: Any) -> Any:
    """Tell an x86 core that this loop only waits, so that its other thread may have the time."""

    def write(context: Any, builder: Any, *_: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])

    return types.void(), write
