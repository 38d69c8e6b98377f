"""A kernel's arithmetic as data: what its `term` and `formula` do to stand-ins for their arguments.

The tiles are compiled from this record and not from the kernel's class. Every number that the kernel uses, be it a
field, a global or a closure's, becomes a constant that is read when the tile runs. So two kernels share compiled code
exactly when they take the same steps, and an operation that is not recorded here is refused.
"""

import functools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dualsvm.kernels.formulas import Kernel

OPERATORS = ("add", "sub", "mul", "truediv", "neg", "abs", "lt", "le")  # By their names in `operator`.
FUNCTIONS = ("exp", "log", "sqrt", "tanh", "minimum", "maximum", "where")  # By their names in `xp`.
RULES = (
    "A kernel's term and formula may use numbers, + - * / **, abs, xp.exp, xp.log, xp.sqrt, xp.tanh, xp.minimum,"
    " xp.maximum, and xp.where on < <= > >=. For anything else, pass a function of two sets of rows as the kernel."
)


class Step(NamedTuple):
    operation: str  # "input", "constant", or one of OPERATORS and FUNCTIONS.
    operands: tuple[int, ...]  # The positions of earlier steps; or of the input, or the constant.


class Program(NamedTuple):
    steps: tuple[Step, ...]
    result: int  # The position of a step.

    def run(self, inputs: Sequence[Any], constants: Any, xp: Any) -> Any:
        """Take the same steps on any values that have the `OPERATORS`, with the `FUNCTIONS` of `xp`."""
        values: list[Any] = []
        for operation, operands in self.steps:
            if operation == "input":
                values.append(inputs[operands[0]])
            elif operation == "constant":
                values.append(constants[operands[0]])
            else:
                function = getattr(operator if operation in OPERATORS else xp, operation)
                values.append(function(*(values[position] for position in operands)))
        return values[self.result]

    def uses(self, *operations: str) -> bool:
        return any(step.operation in operations for step in self.steps)


class Trace(NamedTuple):
    term: Program  # Of x and z.
    formula: Program  # Of s, |x|^2 and |z|^2.
    constants: tuple[float, ...]


def trace(kernel: Kernel) -> Trace:
    """Record a kernel. Raise TypeError if it breaks the `RULES`, and ValueError if it is not symmetric.

    >>> from dualsvm.kernels import RBF
    >>> found = trace(RBF(gamma=0.5))
    >>> [step.operation for step in found.formula.steps if step.operation != "input"], found.constants
    (['constant', 'mul', 'exp'], (-0.5,))
    """
    if kernel.is_builtin:
        return _record_builtin(kernel)
    found = _record(kernel)
    _check_symmetry(kernel)
    return found


def _record(kernel: Kernel) -> Trace:
    constants: list[float] = []
    try:
        term = _Recorder(constants).record(kernel.term, inputs=2)
        formula = _Recorder(constants).record(kernel.evaluate, inputs=3)
    except (TypeError, AttributeError) as error:
        raise TypeError(f"The kernel {type(kernel).__name__} cannot be compiled: {error}. {RULES}") from error
    return Trace(term, formula, tuple(constants))


_record_builtin = functools.lru_cache(_record)  # Ours depend on their fields alone.


def _check_symmetry(kernel: Kernel) -> None:
    """The solver need not end on a matrix that is not symmetric, and the tile computes only half of a block."""
    X = np.random.default_rng(0).random((4, 3))
    norms = (X * X).sum(axis=1)
    with np.errstate(all="ignore"):
        terms = np.broadcast_to(kernel.term(X[:, None], X, np), (4, 4, 3))
        K = kernel.evaluate(terms.sum(axis=2), norms[:, None], norms, np)
    if not np.allclose(K, np.transpose(K), atol=0, equal_nan=True):
        raise ValueError(f"The kernel {type(kernel).__name__} is not symmetric: k(x, z) must equal k(z, x).")


class _Recorder:
    """Collects the steps of one program. To the kernel it stands in for the `numpy` module."""

    def __init__(self, constants: list[float]) -> None:
        self.constants = constants
        self.steps: list[Step] = []

    def __getattr__(self, name: str) -> Any:
        if name not in FUNCTIONS:
            raise AttributeError(f"it uses xp.{name}")
        return functools.partial(self.apply, name)

    def record(self, function: Callable[..., Any], inputs: int) -> Program:
        arguments = [_Number(self, self._append("input", k)) for k in range(inputs)]
        result = self._position(function(*arguments, self))
        return Program(tuple(self.steps), result)

    def apply(self, operation: str, *operands: Any) -> Any:
        if operation == "where":
            condition, *choices = operands
            if not isinstance(condition, _Condition):
                raise TypeError("xp.where is not given a comparison")
            positions = [condition.position, *map(self._position, choices)]
        else:
            positions = [*map(self._position, operands)]
        kind = _Condition if operation in ("lt", "le") else _Number
        return kind(self, self._append(operation, *positions))

    def _position(self, value: Any) -> int:
        if isinstance(value, _Number):
            return value.position
        if not isinstance(value, numbers.Real):
            raise TypeError(f"it uses a {type(value).__name__.strip('_').lower()} as a number")
        self.constants.append(float(value))
        return self._append("constant", len(self.constants) - 1)

    def _append(self, operation: str, *operands: int) -> int:
        self.steps.append(Step(operation, operands))
        return len(self.steps) - 1


class _Symbol:
    """The outcome of a step. It has no value yet, so Python may not branch on it."""

    __array_ufunc__ = None  # NumPy's scalars then leave their arithmetic to us.

    def __init__(self, recorder: _Recorder, position: int) -> None:
        self.recorder = recorder
        self.position = position

    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on a value of the rows")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("it tests a value of the rows for equality")


class _Condition(_Symbol):
    """Only `xp.where` takes one."""


def _operator(operation: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: _Symbol, *others: Any) -> Any:
        return self.recorder.apply(operation, *((*others, self) if reflected else (self, *others)))

    return method


class _Number(_Symbol):
    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", reflected=True)
    __truediv__ = _operator("truediv")
    __rtruediv__ = _operator("truediv", reflected=True)
    __neg__ = _operator("neg")
    __abs__ = _operator("abs")
    __lt__ = _operator("lt")
    __gt__ = _operator("lt", reflected=True)
    __le__ = _operator("le")
    __ge__ = _operator("le", reflected=True)

    def __pow__(self, exponent: Any) -> Any:
        xp = self.recorder
        if not isinstance(exponent, numbers.Real) or 2 * float(exponent) % 1:
            return xp.exp(exponent * xp.log(self))
        if exponent < 0:
            return 1 / self**-exponent
        if exponent % 1:
            return xp.sqrt(self) ** (2 * exponent)
        if exponent < 2:
            return self if exponent else 1.0
        root = self ** (exponent // 2)
        return root * root * self if exponent % 2 else root * root

    def __rpow__(self, base: Any) -> Any:
        return self.recorder.exp(self * self.recorder.log(base))
