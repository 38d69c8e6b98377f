"""Projection on the simplex: the nearest distribution to a row of scores."""

import numpy as np

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.jit import inlined, leaf
from dualsvm.solvers.linear.problem import clip


@inlined
def project_row(V: Matrix, i: int) -> None:
    """Move V[i] to the nearest distribution, by Michelot's (1986) method."""
    top = -np.inf
    for m in range(V.shape[1]):
        top = clip(V[i, m], top, np.inf)
    level, count = -1.0, -1
    while True:
        total, above = -1.0, 0
        for m in range(V.shape[1]):
            if V[i, m] - top > level:
                total += V[i, m] - top
                above += 1
        if above == count or not above:
            break
        level, count = clip(total / above, level, np.inf), above
    for m in range(V.shape[1]):
        V[i, m] = clip(V[i, m] - top - level, 0.0, 1.0)


@leaf
def project(V: Matrix, Q: Matrix, t: float, C: Vector, before: Matrix, P: Matrix) -> tuple[float, float]:
    """Set P to the projection of V + t Q. Return sum(C Q (P - before)), and its derivative in `t`."""
    slope = curvature = 0.0
    for i in range(len(V)):
        for m in range(V.shape[1]):
            P[i, m] = V[i, m] + t * Q[i, m]
        project_row(P, i)
        total = squares = count = 0.0
        for m in range(V.shape[1]):
            slope += C[i] * Q[i, m] * (P[i, m] - before[i, m])
            if P[i, m] > 0:
                total, squares, count = total + Q[i, m], squares + Q[i, m] ** 2, count + 1
        curvature += C[i] * (squares - total**2 / count)
    return slope, curvature
