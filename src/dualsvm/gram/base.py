"""The kernel matrix as an operator. Solvers and models know nothing else about kernels, storage or devices."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from dualsvm.gram.handle import REQUEST, Handle, make_handle
from dualsvm.gram.machines import add_to_machines
from dualsvm.model.model import Coefficients
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, row_count, spans
from dualsvm.runtime.addresses import Callback, numpy_at
from dualsvm.runtime.threads import Pool

SMALL = 256  # Up to this many rows, every kernel and storage takes the same steps in float64.
BLOCK_WIDTH = 4096  # The columns of a block from which a product is taken.
DIAGONAL_BLOCK = 64  # The rows of a block from which the diagonal is read.
GIVEN_ROUNDINGS = 2  # How many last digits a value may be off, where its way of computing is not known.
_INDICES = ("rows", "row_count"), ("at", "at_count")


class Rounding(NamedTuple):
    """For each row: |K[i, j]| <= sizes[i] * sizes[j], and its rounding error is at most errors[i] * sizes[j]."""

    sizes: Vector
    errors: Vector


class Request(NamedTuple):
    """For `matvec`, or with no `coef` for `block`."""

    rows: Index
    coef: Vector | None
    at: Index


class Gram:
    """K[i, j] = k(x_i, x_j) over the training rows.

    A subclass gives `size`, `block` and `cross`. All else follows from those, unless it has faster ways.
    """

    size: int
    dtype: Any = np.float64
    cost: float = 0.0  # Of computing one value, in multiply-adds.
    least_round: int = 0  # The fewest new variables that are worth the fixed cost of a request, if that is high.
    longest: float = 1e9  # The most multiply-adds in one request, so that Ctrl-C is heard.
    callers: int | None = None  # How many tasks should be under way at once, if not one for each core.
    threadsafe: bool = True  # If not, the requests of the tasks are gathered for `serve`.

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        """K[rows][:, at], in C order and in `dtype`. If `rows is at`, it may save the work of one half."""
        raise NotImplementedError

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        """Like `block`, with the new rows `X` in place of `at`."""
        raise NotImplementedError

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        """K[at][:, rows] @ coef, in float64. `rows` may repeat; `at` does not."""
        out = np.zeros(len(at))
        for there in spans(len(at), BLOCK_WIDTH):
            for part in spans(len(rows), CHUNK // BLOCK_WIDTH):
                pool.check()
                out[there] += np.einsum("i,ij->j", coef[part], self.block(rows[part], at[there], pool))
        return out

    def predict(self, coef: Coefficients, X: Rows, pool: Pool) -> Matrix:
        """k(X, training rows) @ coef, in float64. Each kernel value is computed once for all the machines."""
        out = np.zeros((coef.count, row_count(X)))
        for part in spans(self.size, 4 * CHUNK // row_count(X)):
            add_to_machines(self.cross(np.arange(part.start, part.stop), X, pool), coef.part(part), out)
        return out.T

    def serve(self, requests: Sequence[Request], pool: Pool) -> list[Matrix]:
        """Answer the requests of several tasks. A Gram with a round trip does that in one."""
        return [
            self.block(rows, at, pool) if coef is None else self.matvec(rows, coef, at, pool)
            for rows, coef, at in requests
        ]

    def handle(self, pool: Pool) -> Handle:
        """This Gram for compiled code, which calls back to `serve`."""
        errors: list[BaseException] = []
        queue = None if self.threadsafe else vars(self).setdefault("_queue", _Queue())

        def answer(request: Request) -> Matrix:
            return queue.answer(request, self, pool) if queue else self.serve([request], pool)[0]

        def respond(address: int, *_: int) -> None:
            asked = numpy_at(address, 1, REQUEST)[0]
            rows, at = (numpy_at(asked[name], asked[count], np.intp).copy() for name, count in _INDICES)
            if not len(rows) or not len(at):
                return
            if not asked["stride"]:
                coef = numpy_at(asked["coef"], len(rows), np.float64).copy()
                numpy_at(asked["out"], len(at), np.float64)[:] += answer(Request(rows, coef, at))
                return
            out = numpy_at(asked["out"], len(rows) * asked["stride"], self.dtype).reshape(len(rows), -1)
            for part in spans(len(rows), 4 * CHUNK // len(at)):
                is_whole = asked["rows"] == asked["at"] and part.stop - part.start == len(at)
                out[part, : len(at)] = answer(Request(at if is_whole else rows[part], None, at))

        callback = Callback(respond, errors)
        return make_handle(callback.address, callback.address, 0, self.cost, callback)._replace(errors=errors)

    def exact(self, pool: Pool) -> "Gram":
        """The same matrix in float64."""
        return self

    def refine(self, pool: Pool) -> "Gram | None":
        """A slower Gram with smaller rounding errors than this float64 one, if there is any."""
        return None

    def rounding(self, pool: Pool) -> Rounding:
        """Values that are given in float64 have only their last digits to lose."""
        if "_rounding" not in vars(self):
            sample = np.arange(0, self.size, self.size // DIAGONAL_BLOCK + 1)
            typical = np.median(np.abs(self.block(sample, sample, pool)).max(axis=1))  # The diagonal may be 0.
            sizes = np.sqrt(np.maximum(np.abs(self.diagonal(pool)), max(typical, np.finfo(float).tiny)))
            self._rounding = Rounding(sizes, GIVEN_ROUNDINGS * np.finfo(float).eps * sizes)
        return self._rounding

    def duplicate_rows(self, pool: Pool) -> Index | None:
        """A number for each row that equal rows share, or None if too few are equal to matter."""
        return None

    def diagonal(self, pool: Pool) -> Vector:
        blocks = np.array_split(np.arange(self.size), self.size // DIAGONAL_BLOCK + 1)
        return np.concatenate([self.block(rows, rows, pool).diagonal() for rows in blocks], dtype=np.float64)


class _Queue:
    """Requests gather here while one thread is serving. The next thread to get its turn serves them all."""

    def __init__(self) -> None:
        self.waiting: list[tuple[Request, Future[Matrix]]] = []
        self.turn = threading.Lock()

    def answer(self, request: Request, gram: Gram, pool: Pool) -> Matrix:
        own: Future[Matrix] = Future()
        self.waiting.append((request, own))
        with self.turn:
            if not own.done():
                requests, futures = zip(*[self.waiting.pop() for _ in range(len(self.waiting))])
                try:
                    for future, result in zip(futures, gram.serve(requests, pool)):
                        future.set_result(result)
                except BaseException as error:
                    for future in futures:
                        future.set_exception(error)
        return own.result()
