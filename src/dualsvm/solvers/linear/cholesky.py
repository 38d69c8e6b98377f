"""Positive definite systems, given by their upper triangle: by LAPACK, or inside a leaf when they are small."""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.jit import leaf


def cholesky(G: Matrix, ridge: float = 0.0) -> Matrix:
    """Return an array whose lower triangle is L, where L L' = G + ridge I."""
    jitter = 0.0
    while jitter < 1:
        H = G.copy()
        diagonal = H.ravel()[:: len(H) + 1]
        diagonal += ridge + jitter * np.abs(diagonal) if jitter else ridge
        L, failed = dpotrf(H.T, 1, 0, 1)  # Lower, not cleaned, in place.
        if not failed:
            return L
        jitter = max(1e-15, 100 * jitter)  # Rounding has hidden the ridge. A damped step still goes downhill.
    return np.diag(np.sqrt(np.abs(G.diagonal()) + ridge))


def solve_positive(G: Matrix, ridge: float, b: Vector) -> Vector:
    """Solve (G + ridge I) s = b."""
    return dpotrs(cholesky(G, ridge), b, 1)[0]


@leaf
def factorise(G: Matrix, ridge: float, L: Matrix) -> None:
    """Fill the lower triangle of L so that L L' = G + ridge I."""
    for i in range(len(G)):
        for j in range(i + 1):
            rest = G[j, i]
            for k in range(j):
                rest -= L[i, k] * L[j, k]
            if j < i:
                L[i, j] = rest / L[j, j]
            else:
                noise = 1e-14 * abs(G[i, i])  # No pivot is known more finely.
                L[i, i] = math.sqrt(ridge + (abs(rest) if abs(rest) > noise else noise))


@leaf
def substitute(L: Matrix, b: Vector, scale: float, s: Vector) -> None:
    """Fill `s` so that L L' s = scale b."""
    for i in range(len(L)):
        rest = scale * b[i]
        for k in range(i):
            rest -= L[i, k] * s[k]
        s[i] = rest / L[i, i]
    for i in range(len(L) - 1, -1, -1):
        s[i] = solved = s[i] / L[i, i]
        for k in range(i):
            s[k] -= L[i, k] * solved


@leaf
def remove(L: Matrix, gone: int, cosine: Vector, sine: Vector) -> None:
    """Make L the factor of the system without one unknown, by rotating its column into the later ones."""
    for k in range(gone):
        L[gone, k] = 0.0
    for i in range(gone + 1, len(L)):
        spare, L[i, gone] = L[i, gone], 0.0
        for k in range(gone + 1, i):
            L[i, k], spare = cosine[k] * L[i, k] + sine[k] * spare, cosine[k] * spare - sine[k] * L[i, k]
        length = math.sqrt(L[i, i] ** 2 + spare**2)
        cosine[i], sine[i], L[i, i] = L[i, i] / length, spare / length, length
