"""Explicit vectors for Numba. Python arithmetic on a `Value` writes LLVM instructions.

LLVM splits each vector into the registers that the CPU has, so nothing here is tied to x86.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32
HAS_BYTE_PRODUCTS = ("+avx512vnni" if REGISTER_BYTES == 64 else "+avxvnni") in _FEATURES.split(",")
INDICES = 1 << 14  # The low bits of a key hold an index below this. It bounds the size of a block.

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Value:
    """An integer, or a vector of floats, in the code being written."""

    def __init__(self, code: "Code", value: Any) -> None:
        self.code, self.value = code, value

    def like(self, other: Any) -> Any:
        """`other` as an operand of this value's type."""
        if isinstance(other, Value):
            return other.value
        kind = self.value.type
        return kind([float(other)] * kind.count) if isinstance(kind, ir.VectorType) else kind(other)

    def _apply(self, name: str, left: Any, right: Any) -> "Value":
        operands = self.like(left), self.like(right)
        if isinstance(getattr(self.value.type, "element", self.value.type), ir.IntType):
            return Value(self.code, getattr(self.code.builder, name)(*operands))
        # Constant factors may be gathered, but sums keep their order: `exp` rounds by adding.
        flags = ["contract", "reassoc", "nsz"] if name == "mul" else ["contract"]
        return Value(self.code, getattr(self.code.builder, "f" + name)(*operands, flags=flags))

    def __add__(self, other: Any) -> "Value":
        return self._apply("add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self._apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self._apply("sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self._apply("mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self._apply("div", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self._apply("div", other, self)

    def __divmod__(self, other: Any) -> tuple["Value", "Value"]:
        """Of integers that are not negative."""
        return self._apply("udiv", self, other), self._apply("urem", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return Value(self.code, self.code.builder.fneg(self.value))

    def __abs__(self) -> "Value":
        return self.code.call("fabs", self)

    def _compare(self, relation: str, other: Any) -> Any:
        builder = self.code.builder
        compare = builder.icmp_signed if isinstance(self.value.type, ir.IntType) else builder.fcmp_ordered
        return compare(relation, self.value, self.like(other))

    def __lt__(self, other: Any) -> Any:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Any:
        return self._compare("<=", other)


class Variable:
    """A value that a loop changes. LLVM keeps it in registers."""

    def __init__(self, first: Value) -> None:
        self.code = first.code
        self.cell = cgutils.alloca_once_value(self.code.builder, first.value)

    def get(self) -> Value:
        return Value(self.code, self.code.builder.load(self.cell))

    def set(self, value: Value) -> None:
        self.code.builder.store(value.value, self.cell)

    def add(self, term: Value) -> None:
        self.set(self.get() + term)


class Memory:
    """The entries of a contiguous array."""

    def __init__(self, code: "Code", pointer: Any) -> None:
        self.code, self.pointer = code, pointer

    def __add__(self, offset: Value | int) -> "Memory":
        step = offset.value if isinstance(offset, Value) else _I64(offset)
        return Memory(self.code, self.code.builder.gep(self.pointer, [step], inbounds=True))

    def __getitem__(self, offset: Value | int) -> Value:
        """One entry: an integer, or a float repeated in every lane."""
        builder = self.code.builder
        entry = builder.load((self + offset).pointer)
        if isinstance(entry.type, ir.IntType):
            return Value(self.code, builder.sext(entry, _I64))
        first = builder.insert_element(ir.VectorType(entry.type, self.code.lanes)(None), entry, _I32(0))
        return Value(self.code, builder.shuffle_vector(first, first, ir.VectorType(_I32, self.code.lanes)(None)))

    def _vector(self) -> Any:
        return self.code.builder.bitcast(
            self.pointer, ir.VectorType(self.pointer.type.pointee, self.code.lanes).as_pointer()
        )

    def _alignment(self) -> int:
        return 4 if self.pointer.type.pointee == ir.FloatType() else 8

    def load(self) -> Value:
        return Value(self.code, self.code.builder.load(self._vector(), align=self._alignment()))

    def store(self, vector: Value) -> None:
        self.code.builder.store(vector.value, self._vector(), align=self._alignment())


@functools.cache
def _exp2_series(single: bool) -> list[float]:
    """Coefficients of (2^f - 1) / f on [-1/2, 1/2], good to the last bit or two, highest power first."""
    ratio = np.polynomial.Polynomial([math.log(2) ** (k + 1) / math.factorial(k + 1) for k in range(18)])
    economised = ratio.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev).cutdeg(4 if single else 10)
    return list(economised.convert(kind=np.polynomial.Polynomial).coef[::-1])


class Code:
    """Writes code on vectors of `lanes` floats. To a kernel's trace it stands in for the `numpy` module."""

    def __init__(self, builder: Any, dtype: Any, lanes: int) -> None:
        self.builder, self.dtype, self.lanes, self.single = builder, dtype, lanes, dtype == np.float32
        self.zero = Value(self, ir.VectorType(ir.FloatType() if self.single else ir.DoubleType(), lanes)(None))

    def wrap(self, context: Any, kinds: Any, values: Any) -> list[Any]:
        """An intrinsic's arguments as `Value`s, `Memory`s and lists of those."""

        def one(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return self.wrap(context, kind, cgutils.unpack_tuple(self.builder, value))
            if isinstance(kind, types.Array):
                return Memory(self, context.make_array(kind)(context, self.builder, value).data)
            return Value(self, value)

        return list(map(one, kinds, values))

    @contextlib.contextmanager
    def range(self, start: Value | int, stop: Value, step: Value | int = 1) -> Iterator[Value]:
        with cgutils.for_range_slice(self.builder, stop.like(start), stop.value, stop.like(step)) as (index, _):
            yield Value(self, index)

    def scratch(self, size: int) -> Memory:
        """Room for this many floats, on the stack."""
        pointer = cgutils.alloca_once(self.builder, self.zero.value.type.element, size)
        pointer.align = 64
        return Memory(self, pointer)

    def call(self, name: str, *operands: Value) -> Value:
        kind = operands[0].value.type
        name = f"llvm.{name}.v{self.lanes}f{32 if self.single else 64}"
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(kind, [kind] * len(operands)), name
        )
        return Value(self, self.builder.call(function, [operand.value for operand in operands]))

    def where(self, condition: Any, yes: Any, no: Value) -> Value:
        return Value(self, self.builder.select(condition, no.like(yes), no.value))

    def registers(self, x: Value) -> list[Value]:
        """The bits of a vector, as registers of 32-bit integers."""
        count, size = self.lanes * np.dtype(self.dtype).itemsize // 4, REGISTER_BYTES // 4
        bits = self.builder.bitcast(x.value, ir.VectorType(_I32, count))
        picks = (ir.VectorType(_I32, size)(list(range(first, first + size))) for first in range(0, count, size))
        return [Value(self, self.builder.shuffle_vector(bits, bits, pick)) for pick in picks]

    def add_byte_products(self, total: Value, x: Value, z: Value) -> Value:
        """To each 32 bits of a register, add the four products (x + 128) z of its signed bytes."""
        kind = total.value.type
        name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
        function = cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(kind, [kind] * 3), name)
        unsigned = self.builder.xor(x.value, kind([-0x7F7F7F80] * kind.count))
        return Value(self, self.builder.call(function, [total.value, unsigned, z.value]))

    def from_registers(self, low: Value, high: Value) -> Value:
        """Two registers of integers as a vector of floats. A float64 lane gets the sum of its two."""
        step = np.dtype(self.dtype).itemsize // 4
        picks = (ir.VectorType(_I32, self.lanes)(list(range(k, step * self.lanes, step))) for k in range(step))
        parts = [self.builder.shuffle_vector(low.value, high.value, pick) for pick in picks]
        return Value(self, self.builder.sitofp(functools.reduce(self.builder.add, parts), self.zero.value.type))

    def interleave(self, x: Value, y: Value) -> list[Value]:
        """x[0], y[0], x[1], y[1] and so on, as two vectors."""
        order = np.arange(2 * self.lanes).reshape(2, -1).T.reshape(2, -1).tolist()
        picks = map(ir.VectorType(_I32, self.lanes), order)
        return [Value(self, self.builder.shuffle_vector(x.value, y.value, pick)) for pick in picks]

    def widen(self, x: Value) -> Value:
        return Value(self, self.builder.fpext(x.value, ir.VectorType(ir.DoubleType(), self.lanes)))

    def narrow(self, x: Value) -> Value:
        return Value(self, self.builder.fptrunc(x.value, self.zero.value.type))

    def maximum(self, x: Value, floor: Any) -> Value:
        return self.where(x < floor, floor, x)  # NaN stays NaN.

    def minimum(self, x: Value, ceiling: Any) -> Value:
        return self.where(Value(self, x.like(ceiling)) < x, ceiling, x)

    def sqrt(self, x: Value) -> Value:
        return self.call("sqrt", x)

    def rounded_square(self, x: Value) -> Value:
        """x * x, never fused with a later sum. Numba would add its own flags to an instruction that has none."""
        return Value(self, self.builder.fmul(x.value, x.value, flags=["nsz"]))

    def log(self, x: Value) -> Value:
        """In float64. With x = 2^power * m and m near 1, log(m) is the series of 2 artanh((m - 1) / (m + 1))."""
        builder = self.builder
        integers = ir.VectorType(_I64, self.lanes)
        fraction_bits = integers([52] * self.lanes)
        least_m = integers([int(np.sqrt(0.5).view(np.int64))] * self.lanes)
        lift = 64  # Powers of two that make a subnormal number normal.
        is_small = x < 1
        bits = builder.bitcast(self.where(is_small, x * 2.0**lift, x).value, integers)
        power = builder.ashr(builder.sub(bits, least_m), fraction_bits)
        m = Value(self, builder.bitcast(builder.sub(bits, builder.shl(power, fraction_bits)), x.value.type))
        t = (m - 1) / (m + 1)
        series = self._polynomial([2 / k for k in range(21, 0, -2)], t * t)  # The next term is under 1e-18.
        exponent = Value(self, builder.sitofp(power, x.value.type)) - self.where(is_small, lift, self.zero)
        finite = self.where(x < math.inf, exponent * math.log(2) + t * series, x)
        return self.where(x < 0, math.nan, self.where(x <= 0, -math.inf, finite))

    def _polynomial(self, coefficients: list[float], x: Value) -> Value:
        """By Horner's rule. The highest power comes first."""
        first, *rest = coefficients
        return functools.reduce(lambda total, c: total * x + c, rest, Value(self, x.like(first)))

    def exp(self, x: Value) -> Value:
        power, fraction, series = self._exp_parts(x)
        return power * (series * fraction + 1)

    def tanh(self, x: Value) -> Value:
        power, fraction, series = self._exp_parts(-2 * abs(x))
        expm1 = power * fraction * series + (power - 1)  # Keeps the digits of a small x.
        return self.call("copysign", expm1 / (expm1 + 2), x)

    def _exp_parts(self, x: Value) -> tuple[Value, Value, Value]:
        """exp(x) = power * (1 + fraction * series), with `power` a power of two. Numba's own exp is scalar."""
        bits, bias, integer = (23, 127, _I32) if self.single else (52, 1023, _I64)
        t = x * math.log2(math.e)
        # The float32 floor keeps later products clear of slow subnormals; float64 reaches 0 and infinity.
        t = self.maximum(t, -60) if self.single else self.minimum(self.maximum(t, -bias), bias + 1)
        magic = 1.5 * 2.0**bits + bias  # Adding it leaves the exponent of 2^round(t) in the low bits.
        shifted = t + magic
        fraction = t - (shifted - magic)
        series = self._polynomial(_exp2_series(self.single), fraction)
        integers = ir.VectorType(integer, self.lanes)
        exponent = self.builder.shl(self.builder.bitcast(shifted.value, integers), integers([bits] * self.lanes))
        return Value(self, self.builder.bitcast(exponent, x.value.type)), fraction, series


# For plain loops, which LLVM vectorises itself.


def _float64_function(name: str, count: int, flags: list[str]) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        function = builder.module.declare_intrinsic(name, [double], ir.FunctionType(double, [double] * count))
        return builder.call(function, arguments, fastmath=flags)

    return types.float64(*[types.float64] * count), write


@intrinsic
def larger(_: Any, x: Any, y: Any) -> Any:
    """max(x, y) in float64. Numba's own keeps the order of NaNs, so it stays scalar. Here a NaN gives anything."""
    return _float64_function("llvm.maxnum", 2, ["nnan", "nsz"])


@intrinsic
def smaller(_: Any, x: Any, y: Any) -> Any:
    return _float64_function("llvm.minnum", 2, ["nnan", "nsz"])


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x * y + z in float64."""
    return _float64_function("llvm.fmuladd", 3, [])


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
        key = builder.or_(builder.and_(bits, integer(-INDICES)), index)
        return builder.select(builder.icmp_signed(">", key, best), key, best)

    return key_type(key_type, score, key_type), write


@intrinsic
def index_of(_: Any, key: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        index = builder.and_(arguments[0], arguments[0].type(INDICES - 1))
        return context.cast(builder, index, key, types.intp)

    return types.intp(key), write


@intrinsic
def lowest_key(_: Any, like: Any) -> Any:
    """A key below that of any score of this type."""
    key_type = types.int32 if like == types.float32 else types.int64
    return key_type(like), lambda context, *_: context.get_constant(key_type, key_type.minval)
