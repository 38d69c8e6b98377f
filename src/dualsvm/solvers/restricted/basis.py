"""The basis: orthonormal coordinates in its span, and the choice of its vectors by their gain."""

from typing import NamedTuple

import numpy as np
import scipy.linalg as la
from scipy.linalg.lapack import dpstrf, dtrtri

from dualsvm.rows import Index, Matrix

DEPENDENT = 1e-11  # A vector adds nothing if this share of the largest k(x, x), or less, lies outside the span.


class Basis(NamedTuple):
    rows: Index
    factor: Matrix  # L, where L L' is the kernel matrix of the rows. So w = L' coef.
    inverse: Matrix  # Of L. A row's coordinates are inverse @ k(rows, x).


def orthonormal(rows: Index, K: Matrix) -> tuple[Basis, Index]:
    """A basis for the span of `rows`, whose kernel matrix is K; and the positions of those that it keeps."""
    if K.diagonal().max() <= 0:  # The vectors are all 0, so any factor will do.
        K = np.ones((1, 1))
    L, order, rank, _ = dpstrf(K, tol=DEPENDENT * K.diagonal().max(), lower=True)
    kept = order[:rank].astype(np.intp) - 1
    L = np.tril(L[:rank, :rank])
    return Basis(rows[kept], L, dtrtri(L, lower=True)[0]), kept


def with_ridge(H: Matrix) -> Matrix:
    """A positive semi-definite matrix, made definite in spite of its rounding."""
    return H + np.diag(DEPENDENT * H.diagonal() + (H.diagonal() == 0))


def exchange(H: Matrix, pull: Matrix, held: int, added: int, limit: int) -> Index:
    """Choose `limit` variables to minimise the sum of c.H.c / 2 - pull.c over the columns of `pull`.

    To the first `held`, add `added` others one by one, each the one that gains most (Keerthi, Chapelle and DeCoste,
    JMLR 7, 2006). Then remove, one by one, those whose loss is least.
    """
    L = la.cholesky(H[:held, :held], lower=True, check_finite=False)
    solved = la.solve_triangular(L, np.hstack([H[:held, held:], pull[:held]]), lower=True, check_finite=False)
    across, known = np.hsplit(solved, [len(H) - held])
    best = _eliminate(H[held:, held:] - across.T @ across, pull[held:] - across.T @ known, added, 1)
    chosen = np.append(np.arange(held), held + best)
    root = dtrtri(la.cholesky(H[np.ix_(chosen, chosen)], lower=True, check_finite=False), lower=True)[0]
    inverse = root.T @ root
    return np.delete(chosen, _eliminate(inverse, inverse @ pull[chosen], len(chosen) - limit, -1))


def _eliminate(A: Matrix, b: Matrix, count: int, sign: int) -> Index:
    """The pivots of `count` steps of Gaussian elimination on [A b], each with the largest `sign * |b_j|^2 / A_jj`.

    On a Hessian and a gradient, a step adds a variable. On the inverse Hessian and the solution, it removes one.
    """
    count = max(0, min(count, len(A)))
    pivots = np.empty(count, np.intp)
    columns = np.empty((count, len(A)))
    diagonal = A.diagonal().copy()
    for step in range(count):
        left = np.flatnonzero(diagonal > 0)
        if not len(left):
            return pivots[:step]
        j = pivots[step] = left[np.argmax(sign * np.einsum("ij,ij->i", b, b)[left] / diagonal[left])]
        root = np.sqrt(diagonal[j])
        columns[step] = (A[j] - columns[:step, j] @ columns[:step]) / root
        b = la.blas.dger(-1 / root, b[j].copy(), columns[step], a=b.T, overwrite_a=True).T
        diagonal -= columns[step] ** 2
        diagonal[j] = 0
    return pivots
