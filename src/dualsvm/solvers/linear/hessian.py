"""Newton's equations, (I + X' diag(weight) X / h) s = b, solved in the way that suits the shape of X."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.cholesky import solve_positive
from dualsvm.solvers.linear.table import Table

LARGEST_FACTOR = 4000  # A Cholesky factorisation of this order takes 128 MB and about half a second.
BLAS_GAIN = 20  # How many multiplications BLAS does while a pass over the rows does one.


def few_features(d: int, size: int) -> bool:
    """Whether a d x d factorisation costs no more than a few passes over `size` entries."""
    return d <= 64 or (d <= LARGEST_FACTOR and d**3 <= 200 * size)


def conjugate_gradients(
    product: Callable[[Vector], Vector], diagonal: Vector, b: Vector, limit: int, pool: Pool
) -> tuple[Vector, bool]:
    """Solve product(s) = b roughly. Also tell whether `limit` steps were enough."""
    # The whole diagonal would scatter the many eigenvalues at 1 (Hsia, Chiang and Lin, 2018).
    scale = 1 / (0.99 + 0.01 * diagonal)
    s, r = np.zeros(len(b)), b.copy()
    direction = scale * r
    size = first = r.dot(direction)
    for _ in range(limit):
        if not size > 1e-4 * first:
            return s, True
        pool.check()
        image = product(direction)
        step = size / direction.dot(image)
        s += step * direction
        r -= step * image
        z = scale * r
        before = size
        size = r.dot(z)
        direction = z + size / before * direction
    return s, False


class Hessian:
    """Keeps X' diag(weight) X from one step to the next, when few weights change."""

    def __init__(self, X: Table) -> None:
        self.X = X
        # Whether every step is a d x d factorisation. Sparse passes are slow for their size, which favours that.
        self.narrow = few_features(X.d, X.size if X.dense else 8 * X.size)
        self.G: Matrix | None = None
        self.weight = np.zeros(X.n)  # The weights that G holds.
        self.stiff = False  # Conjugate gradients have proved dearer than a factorisation.

    def solve(self, weight: Vector, h: float, b: Vector) -> Vector:
        if self.narrow:
            return solve_positive(self.gram(weight), h, h * b)
        rows = np.flatnonzero(weight != 0)
        if not len(rows):
            return b.copy()
        F, curvature = self.X.subset(rows), weight[rows] / h
        order = min(F.n, F.d)
        # What a factorisation costs, in steps of conjugate gradients.
        price = order / 4 / (BLAS_GAIN if F.dense else 2) + order**3 / 12 / BLAS_GAIN / (F.size + 4 * F.d)
        possible = order <= LARGEST_FACTOR
        if not possible or (price > 10 and not self.stiff):
            s, solved = conjugate_gradients(
                lambda v: v + F.combine(curvature * F.times(v)),
                1 + F.gram_diagonal(curvature),
                b,
                int(price) if possible else 1000,
                F.pool,
            )
            if solved or not possible:
                return s
            self.stiff = True
        return solve_positive(self.gram(weight), h, h * b) if F.d <= F.n else _by_rows(F, curvature, b)

    def gram(self, weight: Vector) -> Matrix:
        """X' diag(weight) X in the upper triangle. The caller must not change it."""
        rows = (weight != self.weight).nonzero()[0]
        if self.G is None or len(rows) >= np.count_nonzero(weight != 0):
            self.G = self.X.gram(weight)
        else:
            self.X.add_gram(rows, weight[rows] - self.weight[rows], self.G)
        self.weight[:] = weight
        return self.G


def _by_rows(F: Table, curvature: Vector, b: Vector) -> Vector:
    """With fewer rows than columns, Woodbury's identity leaves a system with one unknown for each row."""
    Z, root = F.matrix(curvature), np.sqrt(curvature)
    K = Z @ Z.T
    return b - F.combine(root * solve_positive(K.toarray() if sp.issparse(K) else K, 1.0, root * F.times(b)))
