"""The dual of the soft-margin SVM, solved by sequential minimal optimisation (SMO) in plain NumPy.

    maximise  W(alpha) = sum_i alpha_i - 1/2 sum_ij alpha_i alpha_j y_i y_j K_ij
    subject to  0 <= alpha_i <= C  and  sum_i alpha_i y_i = 0

Each function is one step of the derivation in docs/tutorial.md. It holds all of K, so for real work use `SVC`.
"""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualsvm.kernels.formulas import NAMED
from dualsvm.rows import Index, Matrix, Vector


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
    wall_i = C if y[i] > 0 else 0.0
    wall_j = 0.0 if y[j] > 0 else C
    room_i = abs(wall_i - alpha[i])
    room_j = abs(wall_j - alpha[j])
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


def smo(alpha: Vector, y: Vector, K: Matrix, b_i: Vector, C: float, tol: float) -> Iterator[Step]:
    """Move the worst pair until the KKT conditions hold to within `tol`. `alpha` and `b_i` change in place."""
    while True:
        i, j = worst_pair(alpha, y, b_i, C)
        violation = float(b_i[i] - b_i[j])
        if violation < tol:
            return
        t = move_pair(alpha, y, K, b_i, C, i, j)
        b_i -= t * (K[i] - K[j])  # The new offsets, from just two rows of K.
        yield Step(i, j, float(alpha[i]), float(alpha[j]), violation)


def replay(start: Vector, steps: list[Step], counts: Index) -> Iterator[Vector]:
    """The multipliers after each of these numbers of steps, which ascend."""
    alpha = start.copy()
    for done, count in itertools.pairwise([0, *counts]):
        for step in steps[done:count]:
            alpha[step.i] = step.alpha_i
            alpha[step.j] = step.alpha_j
        yield alpha.copy()


class Problem(NamedTuple):
    """Classes, regression and outliers are one problem. Constraint i asks for f(x) to be on side y_i of a goal."""

    K: Matrix  # Between the constraints' points.
    y: Vector
    goal: Vector
    C: float
    start: Vector  # Allowed multipliers. They fix sum_i alpha_i y_i.
    points: Index  # The point of each constraint.

    def offsets(self, alpha: Vector) -> Vector:
        """b_i: the b that would put f exactly on goal i."""
        return self.goal - self.K @ (alpha * self.y)

    def objectives(self, alpha: Vector, b: float) -> tuple[float, float]:
        """The primal's value and the dual's. The optimum lies between them."""
        a = alpha * self.y
        b_i = self.offsets(alpha)
        norm_squared = a @ (self.goal - b_i)
        slack = np.maximum(0, self.y * (b_i - b))
        return float(norm_squared / 2 + self.C * slack.sum() + b * a.sum()), float(a @ self.goal - norm_squared / 2)


def classification(K: Matrix, y: Vector, C: float) -> Problem:
    """f >= 1 at the points of class +1, and f <= -1 at the others."""
    return Problem(K, y, y, C, np.zeros(len(y)), np.arange(len(y)))


def regression(K: Matrix, targets: Vector, C: float, epsilon: float) -> Problem:
    """Each point has two constraints: f >= target - epsilon, and f <= target + epsilon."""
    points = np.tile(np.arange(len(K)), 2)
    y = np.repeat([1.0, -1.0], len(K))
    return Problem(K[np.ix_(points, points)], y, targets[points] - y * epsilon, C, np.zeros(len(y)), points)


def one_class(K: Matrix, nu: float) -> Problem:
    """f >= 0 at every point. The multipliers are at most 1 each, and add up to nu n."""
    points = np.arange(len(K))
    return Problem(K, np.ones(len(K)), np.zeros(len(K)), 1.0, np.clip(nu * len(K) - points, 0, 1), points)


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
    alpha = np.zeros(len(y))
    b_i = offsets(alpha, y, K)
    steps = list(itertools.islice(smo(alpha, y, K, b_i, C, tol), max_steps))
    i, j = worst_pair(alpha, y, b_i, C)
    violation = float(b_i[i] - b_i[j])
    if violation >= tol:
        warnings.warn(f"Not optimal after {max_steps:,} steps. Scale the features, or lower C.", stacklevel=2)
    return Solution(alpha, intercept(alpha, y, b_i, C), steps, X, y, kernel, C, tol, violation)


def _checked(X: Any, y: Any, kernel: Any, C: float) -> tuple[Matrix, Vector, Any, Matrix]:
    X = np.asarray(X)
    y = np.asarray(y)
    kernel = NAMED[kernel]() if kernel in list(NAMED) else kernel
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
