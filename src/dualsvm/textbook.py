"""The dual of the soft-margin SVM, solved by sequential minimal optimisation (SMO) in plain NumPy.

    maximise  W(alpha) = sum_i alpha_i - 1/2 sum_ij alpha_i alpha_j y_i y_j K_ij
    subject to  0 <= alpha_i <= C  and  sum_i alpha_i y_i = 0

Each function is one step of the derivation in docs/tutorial.md. It holds all of K, so for real work use `SVC`.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualsvm.kernels.formulas import NAMED
from dualsvm.rows import Matrix, Vector


def dual_objective(alpha: Vector, y: Vector, K: Matrix) -> float:
    """W(alpha): what is left of the Lagrangian once w and b are eliminated."""
    return float(alpha.sum() - (alpha * y) @ K @ (alpha * y) / 2)


def offsets(alpha: Vector, y: Vector, K: Matrix) -> Vector:
    """b_i: the b that would put point i exactly on its margin."""
    return y - K @ (alpha * y)


def worst_pair(alpha: Vector, y: Vector, b_i: Vector, C: float) -> tuple[int, int]:
    """The KKT conditions ask for b >= b_i at some points and b <= b_j at others. Return the strictest of each."""
    floors = np.where(y > 0, alpha < C, alpha > 0)
    ceilings = np.where(y > 0, alpha > 0, alpha < C)
    return int(np.where(floors, b_i, -np.inf).argmax()), int(np.where(ceilings, b_i, np.inf).argmin())


def move_pair(alpha: Vector, y: Vector, K: Matrix, b_i: Vector, C: float, i: int, j: int) -> float:
    """Raise y_i alpha_i and lower y_j alpha_j by the same t: to the top of W on that line, or to a wall of the box."""
    eta = max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-12)  # Two equal points give no curvature; then a wall stops us.
    wall_i, wall_j = (C if y[i] > 0 else 0.0), (0.0 if y[j] > 0 else C)
    room_i, room_j = abs(wall_i - alpha[i]), abs(wall_j - alpha[j])
    t = min((b_i[i] - b_i[j]) / eta, room_i, room_j)
    alpha[i] = wall_i if room_i <= t * (1 + 1e-12) else alpha[i] + y[i] * t  # Land on a wall exactly.
    alpha[j] = wall_j if room_j <= t * (1 + 1e-12) else alpha[j] - y[j] * t
    return float(t)


def intercept(alpha: Vector, y: Vector, b_i: Vector, C: float) -> float:
    """A point with 0 < alpha < C is on its margin, so its b_i is b. With none, b is midway from floor to ceiling."""
    free = (alpha > 0) & (alpha < C)
    return float(b_i[free].mean() if free.any() else b_i[list(worst_pair(alpha, y, b_i, C))].mean())


class Step(NamedTuple):
    """One move: the pair, its new multipliers, and by how much the floor was above the ceiling before it."""

    i: int
    j: int
    alpha_i: float
    alpha_j: float
    violation: float


@dataclass(frozen=True, eq=False)
class Solution:
    """The multipliers, the offset and the steps that led there, with the problem that they solve."""

    alpha: Vector
    b: float
    steps: list[Step] = field(repr=False)
    X: Any = field(repr=False)
    y: Vector = field(repr=False)
    kernel: Any = field(repr=False)
    C: float = field(repr=False)
    tol: float = field(repr=False)
    violation: float = field(repr=False)  # What is left of it.

    def decision_function(self, Z: Any) -> Vector:
        """f(z) = sum_i alpha_i y_i k(z, x_i) + b, for each row z. Only the support vectors add anything."""
        return self.kernel(np.asarray(Z), self.X) @ (self.alpha * self.y) + self.b

    def predict(self, Z: Any) -> Matrix:
        """The sign of f."""
        return np.where(self.decision_function(Z) > 0, 1, -1)


def train(
    X: Any, y: Any, kernel: Any = "linear", C: float = 1.0, tol: float = 1e-6, max_steps: int = 10**6
) -> Solution:
    """Solve the dual for labels -1 and +1.

    `kernel(A, B)` gives the matrix between two sets of rows. A name stands for that class of `dualsvm.kernels`
    with its defaults, so gamma is 1.

    >>> found = train([[0, 0], [1, 1], [3, 3], [4, 4]], [-1, -1, 1, 1], lambda A, B: A @ B.T, C=10)
    >>> found.alpha, round(found.b, 9), found.predict([[5, 2]])
    (array([0.  , 0.25, 0.25, 0.  ]), -2.0, array([1]))
    """
    X, y, kernel, K = _checked(X, y, kernel, C)
    alpha, steps = np.zeros(len(y)), list[Step]()
    b_i = offsets(alpha, y, K)
    while True:
        i, j = worst_pair(alpha, y, b_i, C)
        violation = float(b_i[i] - b_i[j])
        if violation < tol or len(steps) == max_steps:
            break
        t = move_pair(alpha, y, K, b_i, C, i, j)
        b_i -= t * (K[i] - K[j])  # The same as offsets(alpha, y, K), from two rows of K.
        steps.append(Step(i, j, float(alpha[i]), float(alpha[j]), violation))
    if violation >= tol:
        warnings.warn(f"Not optimal after {max_steps:,} steps. Scale the features, or lower C.", stacklevel=2)
    return Solution(alpha, intercept(alpha, y, b_i, C), steps, X, y, kernel, C, tol, violation)


def _checked(X: Any, y: Any, kernel: Any, C: float) -> tuple[Matrix, Vector, Any, Matrix]:
    X, y, kernel = np.asarray(X), np.asarray(y), NAMED[kernel]() if kernel in list(NAMED) else kernel
    if y.shape != X.shape[:1] or set(y.tolist()) != {-1, 1}:
        raise ValueError("y needs one label for each row of X, each -1 or +1, and some of both.")
    if not (callable(kernel) and C > 0):
        raise ValueError(f"C must be positive, and the kernel a function or one of {', '.join(NAMED)}.")
    if len(y) > 20_000:
        raise ValueError("The textbook solver holds the whole kernel matrix, so it takes 20,000 rows at most. Use SVC.")
    X = X.astype(float) if X.dtype.kind in "biuf" else X
    K = np.asarray(kernel(X, X), float)
    if K.shape != (len(y), len(y)) or not np.isfinite(K).all():
        raise ValueError(f"kernel(X, X) must be a finite {len(y)} x {len(y)} matrix. Does X hold NaN?")
    return X, y.astype(float), kernel, K
