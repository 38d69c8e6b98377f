"""Maxima that LLVM can vectorise. Numba's own must keep the order of NaNs, so they stay scalar."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

INDICES = {4: 1 << 12, 8: 1 << 16}  # By the bytes of a score: the low bits of its key hold an index below this.


@intrinsic
def best_key(_: Any, best: Any, score: Any, index: Any) -> Any:
    """The larger of `best` and an integer key that orders as `score` does and has `index` in its low bits.

    An arg-max does not vectorise, but a maximum of integers does.
    """
    key_type = types.int32 if score == types.float32 else types.int64

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best, score, index = arguments
        integer = ir.IntType(score_bits := key_type.bitwidth)
        bits = builder.bitcast(score, integer)
        bits = builder.xor(bits, builder.lshr(builder.ashr(bits, integer(score_bits - 1)), integer(1)))
        key = builder.or_(builder.and_(bits, integer(-INDICES[score_bits // 8])), index)
        return builder.select(builder.icmp_signed(">", key, best), key, best)

    return key_type(key_type, score, key_type), write


@intrinsic
def index_of(_: Any, key: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        index = builder.and_(arguments[0], arguments[0].type(INDICES[key.bitwidth // 8] - 1))
        return context.cast(builder, index, key, types.intp)

    return types.intp(key), write


@intrinsic
def lowest_key(_: Any, like: Any) -> Any:
    """A key below that of any score of this type."""
    key_type = types.int32 if like == types.float32 else types.int64
    return key_type(like), lambda context, *_: context.get_constant(key_type, key_type.minval)


@intrinsic
def larger(_: Any, x: Any, y: Any) -> Any:
    """max(x, y) of two float64s. If either is NaN, the result is not to be used."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        maximum = builder.module.declare_intrinsic("llvm.maxnum", [double], ir.FunctionType(double, [double] * 2))
        return builder.call(maximum, arguments, fastmath=["nnan", "nsz"])

    return types.float64(types.float64, types.float64), write
