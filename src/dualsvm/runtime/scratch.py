"""Temporary arrays for compiled code that does not count references.

Counting them took most of a small problem's time, and much of the compiler's. Instead each array joins a list, and
whoever read `scratch.last` before a step frees all that the step has made, with `release`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dualsvm.runtime.addresses import WORD, address_of, array_at, array_type, record, write_array
from dualsvm.runtime.jit import inner

SCRATCH = record(last=np.int64)
ALIGNMENT = 64  # In bytes: a cache line.
KEPT = 30 << 20  # Bytes, just under the most that glibc will keep for reuse.

# Once it has freed an array of some size, glibc keeps smaller ones for reuse (mallopt(3), "dynamic mmap threshold").
# Until then it gives them back to the system, and page faults take up to a tenth of a fit. This one is never touched.
np.empty(KEPT, np.uint8)

_free = types.ExternalFunction("free", types.void(types.int64))


def _allocator(zeroed: bool) -> Any:
    def allocate(_: Any, scratch: Any, shape: Any, dtype: Any) -> Any:
        shape, kind = array_type(shape, dtype)

        def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            lengths = cgutils.unpack_tuple(builder, arguments[1]) if kind.ndim == 2 else [arguments[1]]
            size = WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
            for length in lengths:
                size = builder.mul(size, length)
            malloc = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(cgutils.voidptr_t, [WORD]), "malloc"
            )
            memory = builder.call(malloc, [builder.add(size, WORD(ALIGNMENT))])
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, memory)):
                context.call_conv.return_user_exc(builder, MemoryError)
            last, address = builder.bitcast(arguments[0], WORD.as_pointer()), builder.ptrtoint(memory, WORD)
            builder.store(builder.load(last), builder.bitcast(memory, WORD.as_pointer()))  # The link to the one before.
            builder.store(address, last)
            address = builder.and_(builder.add(address, WORD(ALIGNMENT)), WORD(-ALIGNMENT))
            if zeroed:
                cgutils.memset(builder, builder.inttoptr(address, cgutils.voidptr_t), size, 0)
            return write_array(context, builder, kind, address, lengths)

        return kind(scratch, shape, dtype), write

    return intrinsic(allocate)


empty, zeros = _allocator(zeroed=False), _allocator(zeroed=True)  # As NumPy's, with the scratch list first.


@inner
def release(scratch: Any, last: int) -> None:
    """Free the arrays that were made since `scratch.last` had this value."""
    while scratch.last != last:
        link = array_at(scratch.last, 1, np.int64)
        scratch.last = link[0]
        _free(address_of(link))
