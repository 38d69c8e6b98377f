"""Positive definite systems: Cholesky's factor R, where R'R is the matrix, and conjugate gradients.

A matrix and its factor are held in their upper triangles, in C order. The lower triangles hold no meaning.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.jit import leaf

PIVOT_NOISE = 1e-14  # Of a diagonal entry. No pivot is known more finely.
JITTERS = (0.0, *np.logspace(-15, -1, 8).tolist())  # Shares of the diagonal to add, until a factor exists.

Operator = Callable[[Matrix], Matrix]


def cholesky(G: Matrix, ridge: Vector | float = 0.0, jitter: float = 0.0) -> Matrix | None:
    """The factor of G + diag(ridge), with G's diagonal raised by the share `jitter`. None if there is none."""
    from scipy.linalg import lapack  # Slow to import, and most fits of a kernel never come here.

    H = G.copy()
    diagonal = H.ravel()[:: len(H) + 1]
    diagonal += ridge + jitter * np.abs(diagonal) if jitter else ridge
    factor, failed = lapack.dpotrf(H.T, 1, 0, 1)  # Lower to LAPACK, which reads columns; not cleaned; in place.
    return None if failed else factor.T


def damped_cholesky(G: Matrix, ridge: float = 0.0) -> Matrix:
    """Like `cholesky`, with as much jitter as rounding makes necessary. A damped Newton step still goes downhill."""
    for jitter in JITTERS:
        if (R := cholesky(G, ridge, jitter)) is not None:
            return R
    return np.diag(np.sqrt(np.abs(G.diagonal()) + ridge))


def solve_positive(G: Matrix, ridge: float, b: Matrix) -> Matrix:
    """Solve (G + ridge I) s = b."""
    from scipy.linalg import lapack

    return lapack.dpotrs(damped_cholesky(G, ridge).T, b, 1)[0]


@leaf
def small_cholesky(G: Matrix, ridge: float, R: Matrix) -> None:
    """`damped_cholesky` for compiled code, into `R`."""
    n = np.uintp(len(G))
    for i in range(n):
        for j in range(i, n):
            R[i, j] = G[i, j]
        for k in range(i):
            above = R[k, i]
            for j in range(i, n):
                R[i, j] -= above * R[k, j]
        pivot = math.sqrt(ridge + max(abs(R[i, i]), PIVOT_NOISE * abs(G[i, i])))
        for j in range(i, n):
            R[i, j] /= pivot
        R[i, i] = pivot


@leaf
def forward_substitute(R: Matrix, x: Vector, size: int) -> None:
    """Solve R'y = x in place, for the first `size` unknowns."""
    for k in range(size):
        x[k] = solved = x[k] / R[k, k]
        for t in range(np.uintp(k + 1), np.uintp(size)):
            x[t] -= solved * R[k, t]


@leaf
def back_substitute(R: Matrix, x: Vector, size: int) -> None:
    """Solve R y = x in place, for the first `size` unknowns."""
    for k in range(size - 1, -1, -1):
        total = 0.0
        for t in range(np.uintp(k + 1), np.uintp(size)):
            total += R[k, t] * x[t]
        x[k] = (x[k] - total) / R[k, k]


@leaf
def remove_unknown(R: Matrix, size: int, gone: int) -> None:
    """Take a column out of R, and rotate pairs of rows until it is triangular again (Givens)."""
    for k in range(size):
        for t in range(np.uintp(max(gone, k - 1)), np.uintp(size - 1)):
            R[k, t] = R[k, t + np.uintp(1)]
    for k in range(gone, size - 1):
        norm = np.hypot(R[k, k], R[k + 1, k])
        cos = R[k, k] / norm
        sin = R[k + 1, k] / norm
        upper, lower = R[k], R[k + 1]
        for t in range(np.uintp(k), np.uintp(size - 1)):
            upper[t], lower[t] = cos * upper[t] + sin * lower[t], cos * lower[t] - sin * upper[t]


def conjugate_gradients(
    product: Operator, precondition: Operator, x: Matrix, residual: Matrix
) -> Iterator[tuple[Matrix, Matrix]]:
    """Yield each new point and its residual, from the point `x`. If it has two dimensions, each row is a system."""
    direction = np.zeros_like(x)
    before: Matrix | float = np.inf
    while True:
        z = precondition(residual)
        size = np.vecdot(residual, z)[..., None]
        direction = z + _ratio(size, before) * direction
        image = product(direction)
        step = _ratio(size, np.vecdot(direction, image)[..., None])
        x = x + step * direction
        residual = residual - step * image
        before = size
        yield x, residual


def _ratio(above: Matrix, below: Matrix | float) -> Matrix:
    """0 for a system that is solved already, so that the others can go on."""
    return above / np.where(below, below, np.inf)
