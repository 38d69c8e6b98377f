"""Writes ONNX operators from arithmetic. To a formula, a `Graph` stands in for the `numpy` module."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from dualsvm.model.file import narrowest

Kind = tuple[Any, Any]  # A type of NumPy's, and a shape. None stands for a length, or a shape, that is not known.


class Tensor:
    """The output of an operator. Python's numbers count as float64 beside it, so integers come as NumPy's."""

    __array_ufunc__ = None  # NumPy's arrays then leave their arithmetic to us.

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph = graph
        self.name = name

    def _apply(self, operator: str, *others: Any) -> Any:
        return self.graph.apply(operator, self, *others)

    def _apply_reflected(self, operator: str, other: Any) -> Any:
        return self.graph.apply(operator, other, self)

    __add__ = __radd__ = partialmethod(_apply, "Add")
    __mul__ = __rmul__ = partialmethod(_apply, "Mul")
    __sub__ = partialmethod(_apply, "Sub")
    __rsub__ = partialmethod(_apply_reflected, "Sub")
    __truediv__ = partialmethod(_apply, "Div")
    __rtruediv__ = partialmethod(_apply_reflected, "Div")
    __matmul__ = partialmethod(_apply, "MatMul")
    __neg__ = partialmethod(_apply, "Neg")
    __abs__ = partialmethod(_apply, "Abs")
    __lt__ = partialmethod(_apply, "Less")
    __le__ = partialmethod(_apply, "LessOrEqual")
    __gt__ = partialmethod(_apply, "Greater")
    __ge__ = partialmethod(_apply, "GreaterOrEqual")

    def __getitem__(self, positions: Any) -> Any:
        return self.take(positions, axis=0)

    def take(self, positions: Any, axis: int) -> Any:
        return self.graph.apply("Gather", self, positions, axis=axis)

    def astype(self, dtype: Any) -> Any:
        return self.graph.apply("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def new_axis(self, axis: int) -> Any:
        return self.graph.apply("Unsqueeze", self, np.array([axis]))

    def argmax(self, axis: int) -> Any:
        return self.graph.apply("ArgMax", self, axis=axis, keepdims=1)

    @property
    def T(self) -> Any:
        return self.graph.apply("Transpose", self)


class Graph:
    """The operators and the constants of one model, and of the loops inside it.

    Arithmetic is float64, but `exp` and `tanh` are taken in `dtype`. In float64 they cost more than all the rest.
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        self.nodes: list[Any] = []  # Of the innermost loop that is being written.
        self.constants: list[Any] = []
        self.preamble: list[Any] = []
        self._numbers = itertools.count()

    def tensor(self) -> Tensor:
        return Tensor(self, f"t{next(self._numbers)}")

    def apply(self, operator: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        """One tensor, or a list of as many as `outputs` says. An input may be a number or an array."""
        names = [(value if isinstance(value, Tensor) else self.constant(value)).name for value in inputs]
        results = [self.tensor() for _ in range(outputs or 1)]
        self.nodes.append(helper.make_node(operator, names, [result.name for result in results], **attributes))
        return results if outputs else results[0]

    def constant(self, value: Any) -> Tensor:
        """It is stored in the narrowest type that holds it exactly."""
        array = np.asarray(float(value) if type(value) is int else value)
        narrow = narrowest(array.ravel())
        stored = self.tensor()
        values = array if narrow is None else array.astype(np.uint8 if narrow == "bits" else narrow)
        self.constants.append(numpy_helper.from_array(values, stored.name))
        if narrow is None:
            return stored
        with self.on_loading():
            return stored.astype(array.dtype)

    def on_loading(self) -> contextlib.AbstractContextManager[Any]:
        """Inside this, operators on constants are written outside every loop, where a runtime carries them out once."""
        return self._writing_to(self.preamble)

    def repeat(self, times: int, step: Callable[..., Sequence[Any]], *state: Tensor) -> list[Tensor]:
        """`step(turn, *state)` returns whether to go on, and the next state, which is float64."""
        kinds = [(bool, ()), *[(float, None)] * len(state)]
        body = self._body(lambda turn, _, *now: step(turn, *now), [(np.int64, ()), *kinds], kinds)
        return self.apply("Loop", np.int64(times), np.True_, *state, outputs=len(state), body=body)

    def by_blocks(
        self, X: Tensor, width: int, most: int, answer: Callable[[Tensor], Sequence[Tensor]], outputs: Sequence[Kind]
    ) -> list[Tensor]:
        """`answer` for up to `most` rows at a time. It gives matrices, whose rows become `outputs` of these kinds."""
        zero = np.array([0])
        one = np.array([1])
        n = self.apply("Shape", X, end=1)
        count = self.maximum((n + (most - one)) / (most * one), one)
        size = self.maximum((n + count - one) / count, one)  # Equal blocks need the least padding.
        padded = self.apply("Pad", X, self.concatenate([np.zeros(2, np.int64), count * size - n, zero]))
        blocks = self.apply("Reshape", padded, self.concatenate([count, size, width * one]))
        body = self._body(answer, [(float, (None, width))], [(dtype, (None, None)) for dtype, _ in outputs])
        results = self.apply("Scan", blocks, outputs=len(outputs), body=body, num_scan_inputs=1)
        joined = (self.apply("Reshape", result, np.array([-1, *shape])) for result, (_, shape) in zip(results, outputs))
        return [self.apply("Slice", result, zero, n) for result in joined]

    def _body(self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Kind], outputs: Sequence[Kind]) -> Any:
        """The subgraph that `function` writes, for a loop."""
        arguments = [self.tensor() for _ in inputs]
        with self._writing_to([]) as nodes:
            results = [self.apply("Identity", result) for result in function(*arguments)]
        taken = [describe(argument.name, *kind) for argument, kind in zip(arguments, inputs)]
        given = [describe(result.name, *kind) for result, kind in zip(results, outputs)]
        return helper.make_graph(nodes, self.tensor().name, taken, given)

    @contextlib.contextmanager
    def _writing_to(self, nodes: list[Any]) -> Iterator[list[Any]]:
        outer = self.nodes
        self.nodes = nodes
        yield nodes
        self.nodes = outer

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Any:
        return self.apply("Concat", *parts, axis=axis)

    def sum(self, x: Tensor, axis: int, keepdims: bool = False) -> Any:
        return self.apply("ReduceSum", x, np.array([axis]), keepdims=int(keepdims))

    def max(self, x: Tensor, axis: int, keepdims: bool = False) -> Any:
        return self.apply("ReduceMax", x, axes=[axis], keepdims=int(keepdims))

    def _in_dtype(self, operator: str, x: Any) -> Any:
        if self.dtype == np.float64:
            return self.apply(operator, x)
        return self.apply(operator, self.apply("Cast", x, to=TensorProto.FLOAT)).astype(float)

    log = partialmethod(apply, "Log")
    sqrt = partialmethod(apply, "Sqrt")
    exp = partialmethod(_in_dtype, "Exp")
    tanh = partialmethod(_in_dtype, "Tanh")
    minimum = partialmethod(apply, "Min")
    maximum = partialmethod(apply, "Max")
    where = partialmethod(apply, "Where")


def describe(name: str, dtype: Any, shape: Sequence[int | str] | None = None) -> Any:
    """An input or an output of a graph."""
    kind = TensorProto.STRING if np.dtype(dtype).kind in "OU" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)
