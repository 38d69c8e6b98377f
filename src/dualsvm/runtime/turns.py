"""Threads take turns at Python, so that none has to sleep on the GIL.

Waking a thread takes longer than most steps of a small fit, and made two threads slower than one. So a leaf
gives up the turn when it starts, and waits for it in a short spin before it returns. The flag is only
advice: the GIL still guards the interpreter, and a turn that nobody gives back costs one spin.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dualsvm.runtime.jit import leaf

SPINS = 3_000_000  # About a millisecond.
_taken = np.zeros(1, np.int32)
binding.add_symbol("dualsvm_turn", _taken.ctypes.data)  # By name, since cached code cannot hold an address.
_I32 = ir.IntType(32)


def _flag(builder: Any) -> Any:
    return builder.module.globals.get("dualsvm_turn") or ir.GlobalVariable(builder.module, _I32, "dualsvm_turn")


@intrinsic
def give_turn(_: Any) -> Any:
    def write(context: Any, builder: Any, *_: Any) -> None:
        builder.atomic_rmw("xchg", _flag(builder), _I32(0), "monotonic")

    return types.void(), write


@intrinsic
def _peek(_: Any, counter: Any) -> Any:
    """counter[0], read afresh each time."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(context.make_array(counter)(context, builder, arguments[0]).data, "monotonic", 8)

    return types.int64(counter), write


@intrinsic
def take_turn(_: Any) -> Any:
    def write(context: Any, builder: Any, *_: Any) -> None:
        flag, done = _flag(builder), builder.append_basic_block()
        with (
            cgutils.for_range(builder, _I32(SPINS)),
            builder.if_then(cgutils.is_null(builder, builder.load_atomic(flag, "monotonic", 4))),
            builder.if_then(cgutils.is_null(builder, builder.atomic_rmw("xchg", flag, _I32(1), "monotonic"))),
        ):
            builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)

    return types.void(), write


@leaf
def linger(counter: Any, wanted: int) -> None:
    """Stay awake until another thread has raised `counter` to `wanted`, or for one spin."""
    give_turn()
    for _ in range(SPINS):
        if _peek(counter) >= wanted:
            take_turn()
            return
