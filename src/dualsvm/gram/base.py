"""The kernel matrix as an operator. Solvers and models know nothing else about kernels, storage or devices."""

from typing import Any

import numpy as np

from dualsvm.model.model import Coefficients
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, row_count, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.runtime.turns import give_turn, take_turn

SMALL = 256  # Up to this many rows, every kernel and storage takes the same steps in float64.


class Gram:
    """K[i, j] = k(x_i, x_j) over the training rows. It is never stored whole.

    A subclass gives `size`, `block` and `cross`. The products follow from those, unless it has faster ones.
    """

    size: int
    dtype: Any = np.float64
    cost: float = 0.0  # Of computing one value, in multiply-adds. It decides whether a cache pays.
    batch: int = 144  # The fewest new variables that are worth the fixed cost of a round.
    threadsafe: bool = True

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        """K[rows][:, at], in C order and in `dtype`. If `rows is at`, it may save the work of one half."""
        raise NotImplementedError

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        """Like `block`, with the new rows `X` in place of `at`."""
        raise NotImplementedError

    def exact(self, pool: Pool) -> "Gram":
        """The same matrix in float64."""
        return self

    def refine(self, error: float, pool: Pool) -> "Gram | None":
        """A slower float64 Gram, if this one's values may be off by more than `error`, and that one's not."""
        return None

    def error_scale(self, rows: Index) -> Vector:
        """How the rounding errors of these rows compare in size. Only a float32 Gram is asked."""
        return np.ones(len(rows))

    def duplicate_rows(self, pool: Pool) -> Index | None:
        """A number for each row that equal rows share, or None if too few are equal to matter."""
        return None

    def diagonal(self, pool: Pool) -> Vector:
        blocks = np.array_split(np.arange(self.size), self.size // 64 + 1)
        return np.concatenate([self.block(rows, rows, pool).diagonal() for rows in blocks], dtype=np.float64)

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        """K[at][:, rows] @ coef, in float64. `rows` may repeat; `at` does not."""
        out = np.zeros(len(at))
        for there in spans(len(at), 4096):
            for part in spans(len(rows), CHUNK // 4096):
                pool.check()
                add_rows(self.block(rows[part], at[there], pool), np.arange(len(rows[part])), coef[part], out[there])
        return out

    def predict(self, coef: Coefficients, X: Rows, pool: Pool) -> Matrix:
        """k(X, training rows) @ coef, in float64. Each kernel value is computed once for all the machines."""
        out = np.zeros((coef.count, row_count(X)))
        for part in spans(self.size, 4 * CHUNK // row_count(X)):
            add_to_machines(self.cross(np.arange(part.start, part.stop), X, pool), coef.part(part), out)
        return out.T


@leaf
def gather(K: Matrix, rows: Index, columns: Index) -> Matrix:
    """K[rows][:, columns]"""
    give_turn()
    out = np.empty((len(rows), len(columns)), K.dtype)
    for i in range(len(rows)):
        row = K[rows[i]]
        for j in range(len(columns)):
            out[i, j] = row[np.uintp(columns[j])]
    take_turn()
    return out


@leaf
def add_rows(K: Matrix, rows: Index, coef: Vector, out: Vector) -> None:
    """out += coef @ K[rows]"""
    give_turn()
    for t in range(0, len(rows) - 1, 2):
        first, second, c, d = K[rows[t]], K[rows[t + 1]], coef[t], coef[t + 1]
        for j in range(len(out)):
            out[j] += c * first[j] + d * second[j]
    if len(rows) % 2:
        last, c = K[rows[-1]], coef[-1]
        for j in range(len(out)):
            out[j] += c * last[j]
    take_turn()


@leaf
def add_to_machines(K: Matrix, coef: Coefficients, out: Matrix) -> None:
    """out += coef.T @ K"""
    give_turn()
    for t in range(len(K)):
        for entry in range(coef.starts[t], coef.starts[t + 1]):
            machine, value = np.uintp(coef.machines[entry]), out.dtype.type(coef.values[entry])
            if K.shape[1] == 1:  # For one row, entering the loop costs more than its work.
                out[machine, 0] += value * K[t, 0]
                continue
            for j in range(K.shape[1]):
                out[machine, j] += value * K[t, j]
    take_turn()
