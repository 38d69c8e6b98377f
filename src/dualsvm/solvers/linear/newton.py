"""Newton's method inside the method of multipliers (Rockafellar, 1976; for SVMs, Yan and Li, 2020).

A round maximises the dual less a multiple of `sum((a - a_before)^2 / C)`. In the primal, that rounds the hinge's corner
to a width `h`, so Newton's method with an exact line search ends after finitely many steps, whatever the scale of
the features. The corner is centred afresh in each round, so the answer is exact although `h` never reaches 0.
Only the free rows enter the Hessian, and the other multipliers lie exactly on their bounds.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import Matrix, Vector, float_rows
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linalg import (
    Operator,
    back_substitute,
    conjugate_gradients,
    forward_substitute,
    small_cholesky,
    solve_positive,
)
from dualsvm.solvers.linear.design_matrix import DesignMatrix, RowArrays, add, add_outer, dot
from dualsvm.solvers.linear.problem import (
    DualityCheck,
    LinearProblem,
    Loss,
    check_duality,
    clip,
    rough_median,
    soft_threshold,
)

# Newton's equations.
ALWAYS_FEW = 64  # Features that are factorised whatever the rows.
FACTOR_WORK = 200  # Of d^3 for each entry: a factorisation then costs a few passes over the rows.
SPARSE_COST = 8  # Of a sparse entry in a pass, in dense ones.
LARGEST_FACTOR = 4000  # A Cholesky factorisation of this order takes 128 MB and about half a second.
BLAS_GAIN = 20  # How many multiplications BLAS does while a pass over the rows does one.
CHEAP_FACTOR = 10  # In steps of conjugate gradients, which seldom end sooner.
MAX_CG_STEPS = 1000  # Where no factorisation is possible.
CG_TOL = 1e-4  # Of the first squared residual.
DIAGONAL_SHARE = 0.01  # The whole diagonal would scatter the many eigenvalues at 1 (Hsia, Chiang and Lin, 2018).
DOMINANT = 1e6  # A column whose sum of squares is this many times the usual one swamps the rows' dot products.
MOST_DOMINANT = 64  # Columns that are set apart for that.
SMALL_WORK = 1 << 23  # Multiplications in a Hessian, below which BLAS and threads gain nothing.

# The steps of a round.
MAX_STEPS = 50
MAX_TRIALS = 60  # In a line search.
LINE_TOL = 1e-3  # Of the slope at the start.
ROUGH_GAIN = 0.03  # A rough round ends when a step promises less than this share of the round's gain so far.
SOLVED = 1e-12  # A squared gradient under this share of |w|^2 is rounding.

# The corner's width, in typical residuals.
NARROWEST = 1e-9  # Below this, rounding in the residuals would decide which rows are free.
EASY_CONDITION = 100  # Of C |x|^2 / h, at the start: conjugate gradients then need few steps.
HARD_CONDITION = 1e6  # From this C |x|^2, a squared loss on many features needs rounds as the hinge does.
QUICK_ROUND = 5  # Among many features, the width stays while each round cuts the violation by this factor,
SMALLEST_VIOLATION = 1e-10  # or is down to this.


def few_features(d: int, size: int) -> bool:
    """Whether a d x d factorisation costs no more than a few passes over `size` entries."""
    return d <= ALWAYS_FEW or (d <= LARGEST_FACTOR and d**3 <= FACTOR_WORK * size)


def solve_roughly(product: Operator, diagonal: Vector, b: Vector, limit: int, pool: Pool) -> tuple[Vector, bool]:
    """Solve product(s) = b by conjugate gradients. Also tell whether `limit` steps were enough."""
    scale = 1 / (1 - DIAGONAL_SHARE + DIAGONAL_SHARE * diagonal)
    enough = CG_TOL * b.dot(scale * b)
    s = np.zeros(len(b))
    points = conjugate_gradients(product, scale.__mul__, s, b)
    for s, residual in itertools.islice(points, limit):
        if not residual.dot(scale * residual) > enough:
            return s, True
        pool.check()
    return s, False


class Hessian:
    """Solves (I + X' diag(weight) X / h) s = b in the way that suits the shape of X.

    It keeps X' diag(weight) X from one step to the next, when few weights change.
    """

    def __init__(self, X: DesignMatrix) -> None:
        self.X = X
        self.narrow = few_features(X.d, X.size if X.dense else SPARSE_COST * X.size)  # Then each step factorises.
        self.G: Matrix | None = None
        self.weight = np.zeros(X.n)  # The weights that G holds.
        self.prefer_factor = False  # Conjugate gradients have proved dearer than a factorisation.

    def solve(self, weight: Vector, h: float, b: Vector) -> Vector:
        if self.narrow:
            return solve_positive(self.gram(weight), h, h * b)
        rows = np.flatnonzero(weight != 0)
        if not len(rows):
            return b.copy()
        F = self.X.subset(rows)
        curvature = weight[rows] / h
        can_factorise = min(F.n, F.d) <= LARGEST_FACTOR
        cost = _factor_cost(F)
        if not can_factorise or (cost > CHEAP_FACTOR and not self.prefer_factor):
            s, solved = solve_roughly(
                lambda v: v + F.combine(curvature * F.times(v)),
                1 + F.gram_diagonal(curvature),
                b,
                int(cost) if can_factorise else MAX_CG_STEPS,
                F.pool,
            )
            if solved or not can_factorise:
                return s
            self.prefer_factor = True
        return solve_positive(self.gram(weight), h, h * b) if F.d <= F.n else _solve_by_rows(F, curvature, b)

    def gram(self, weight: Vector) -> Matrix:
        """X' diag(weight) X in the upper triangle. The caller must not change it."""
        rows = (weight != self.weight).nonzero()[0]
        if self.G is None or len(rows) >= np.count_nonzero(weight != 0):
            self.G = self.X.gram(weight)
        else:
            self.X.add_gram(rows, weight[rows] - self.weight[rows], self.G)
        self.weight[:] = weight
        return self.G


def _factor_cost(F: DesignMatrix) -> float:
    """Of forming the smaller of F'F and F F' and factorising it, in steps of conjugate gradients."""
    order = min(F.n, F.d)
    forming = order / 4 / (BLAS_GAIN if F.dense else 2)
    return forming + order**3 / 12 / BLAS_GAIN / (F.size + 4 * F.d)


def _solve_by_rows(F: DesignMatrix, curvature: Vector, b: Vector) -> Vector:
    """With fewer rows than columns, Woodbury's identity leaves a system with one unknown for each row.

    Dominant columns, such as one far from zero, are left out of it and solved for by their Schur complement.
    """
    Z = F.matrix(curvature)
    squares = F.gram_diagonal(curvature)
    dominant = np.flatnonzero(squares > DOMINANT * (1 + rough_median(np.append(squares[squares > 0], 0))))
    dominant = dominant[np.argsort(-squares[dominant])[:MOST_DOMINANT]]
    D = float_rows(Z[:, dominant]) if len(dominant) else np.empty((F.n, 0))
    if F.dense:
        Z[:, dominant] = 0
    elif len(dominant):
        Z.data[np.isin(Z.indices, dominant)] = 0
    K = Z @ Z.T
    solved = solve_positive(K.toarray() if sp.issparse(K) else K, 1.0, np.column_stack([Z @ b, D]))
    if not len(dominant):
        return b - solved[:, 0] @ Z
    own = solve_positive(D.T @ solved[:, 1:], 1.0, b[dominant] - D.T @ solved[:, 0])
    s = b - (solved[:, 0] + solved[:, 1:] @ own) @ Z
    s[dominant] = own
    return s


class Round(NamedTuple):
    """The state of one round. Each array has an entry for each row."""

    h: float
    unclipped: Vector  # The multipliers, before the tube and the bounds.
    a: Vector
    a_before: Vector  # At the round's start.
    weight: Vector  # In the Hessian: C for a free row, or else 0.


def newton_rounds(
    problem: LinearProblem, w: Vector, a: Vector, check: DualityCheck, tol: float
) -> Iterator[DualityCheck]:
    """Improve `w` and `a`, whose `check` this is, in place. Yield after each round."""
    X, p, _, _, C, origin, softness, _, unit = problem
    hessian = Hessian(X)
    r = p - X.times(w)
    condition = 0.0 if hessian.narrow else rough_median(C * X.norms) / (softness or unit)
    # A squared loss has no corner, so one round solves it if its equations keep enough digits.
    is_direct = bool(softness) and condition < HARD_CONDITION

    def solve(width: float, rough: bool) -> tuple[int, DualityCheck]:
        nonlocal check, r
        h = softness if is_direct else softness + width * (softness or unit)
        steps = newton_round(hessian, problem, w, a, r, h, rough and not is_direct)
        gap_before = check.gap
        check, r = check_duality(problem, w, a)
        if not check.gap < gap_before:
            hessian.G = None  # Taking out a row far larger than the rest may have left only rounding behind.
        if not is_direct and check.violation < tol / 100 and check.gap > tol and not origin.any():
            # Beside a tiny penalty, even margins that fall short by a hair are costly. A longer `w` clears them.
            longer = w * (1 + 2 * check.violation + SOLVED)
            if (verdict := check_duality(problem, longer, a))[0].gap <= tol:
                w[:] = longer
                check, r = verdict
        return steps, check

    return narrowing_rounds(solve, check, tol, condition)


def narrowing_rounds(
    solve: Callable[[float, bool], tuple[int, DualityCheck]], check: DualityCheck, tol: float, condition: float
) -> Iterator[DualityCheck]:
    """Yield rounds of `solve(width, rough)`, which returns its steps and the new check.

    A narrow corner needs fewer rounds, but more steps in each. `condition` is a typical C |x|^2 if the features are
    many, or else 0. There the multipliers lie far below C, and a wide corner keeps the equations easy.
    """
    width = max(2 * min(check.gap, 1.0) ** 0.5, condition / EASY_CONDITION)  # From a cold start, it covers every row.
    while True:
        width = max(width, NARROWEST)
        before = check.violation
        steps, check = solve(width, before > tol)
        yield check
        is_quick = condition and check.violation <= max(before / QUICK_ROUND, SMALLEST_VIOLATION)
        if steps < MAX_STEPS and not is_quick:
            width /= _narrowing(steps, width)


def _narrowing(steps: int, width: float) -> float:
    """The fewer steps a round took, the narrower the next can afford to be."""
    if steps >= 8:
        return 1.5
    if steps > 2:
        return 3
    return 8 if width < 100 else 50  # So wide a corner is far from any residual.


def newton_round(
    hessian: Hessian, problem: LinearProblem, w: Vector, a: Vector, r: Vector, h: float, rough: bool
) -> int:
    """Minimise the loss whose corner has width `h`, softness included, and is centred on `a`. Return the steps taken.

    `w` and `a` move in place. `r` holds the residuals at the start, and is overwritten.
    """
    X = problem.X
    loss = problem.loss
    state = Round(h, a * (1 - problem.softness / h), a, a.copy(), np.zeros(X.n))
    _move(loss, state, r, -1.0)
    downhill = problem.origin + X.combine(a) - w
    if X.size * X.d <= SMALL_WORK and hessian.narrow:
        G = hessian.gram(state.weight) if hessian.G is None else hessian.G
        return _small_steps(X.arrays, loss, state, rough, w, downhill, G, hessian.weight)
    for steps in range(1, MAX_STEPS + 1):
        X.pool.check()
        s = hessian.solve(state.weight, h, downhill)
        q = X.times(s)
        error_before = downhill.dot(downhill)
        is_over = _step(loss, state, rough, s, q, w, downhill)
        if is_over and (rough or hessian.narrow):
            return steps
        downhill += X.combine(q)
        if is_over and not worth_repeating(downhill, error_before, w):
            return steps
    return MAX_STEPS


def worth_repeating(downhill: Matrix, error_before: float, w: Matrix) -> bool:
    """Whether an inexact solve has at least halved the squared gradient, and left more than rounding."""
    return bool(SOLVED * np.vdot(w, w) < np.vdot(downhill, downhill) < error_before / 2)


@leaf
def _small_steps(
    X: RowArrays, loss: Loss, state: Round, rough: bool, w: Vector, downhill: Vector, G: Matrix, held: Vector
) -> int:
    """The steps of a round in one call, where the interpreter would be most of the work. G has the weights `held`."""
    R = np.empty(G.shape)
    s = np.empty(len(w))
    q = np.empty(len(held))
    h = state.h
    weight = state.weight
    for steps in range(1, MAX_STEPS + 1):
        for i in range(len(held)):
            if weight[i] != held[i]:
                add_outer(X, i, weight[i] - held[i], G)
                held[i] = weight[i]
        small_cholesky(G, h, R)
        for j in range(len(s)):
            s[j] = h * downhill[j]
        forward_substitute(R, s, len(s))
        back_substitute(R, s, len(s))
        for i in range(len(q)):
            q[i] = dot(X, i, s)
        if _step(loss, state, rough, s, q, w, downhill):
            return steps
        for i in range(len(q)):
            if q[i] != 0:
                add(X, i, q[i], downhill)
    return MAX_STEPS


@leaf
def _step(loss: Loss, state: Round, rough: bool, s: Vector, q: Vector, w: Vector, downhill: Vector) -> bool:
    """Step along `s`, where `q = X s`. Tell whether the round is over.

    `q` then holds the change in `a`, and `downhill` still lacks X'q.
    """
    descent = square = 0.0
    for j in range(len(s)):
        descent += s[j] * downhill[j]
        square += s[j] ** 2
    if not descent > 0:
        for i in range(len(q)):
            q[i] = 0.0
        return True
    t = _step_length(loss, state, q, descent, square)
    switched = _move(loss, state, q, t)
    for j in range(len(s)):
        w[j] += t * s[j]
        downhill[j] -= t * s[j]
    if not switched or not rough:
        return not switched
    C = loss.C
    a = state.a
    a_before = state.a_before
    distance = 0.0
    for i in range(len(a)):
        distance += (a[i] - a_before[i]) ** 2 / C[i]
    return descent < ROUGH_GAIN * state.h * distance  # The next round will move the target anyway.


@leaf
def _step_length(loss: Loss, state: Round, q: Vector, descent: float, square: float) -> float:
    """Find where the slope along the step, which is piecewise linear and rising, crosses zero."""
    low, high, C, _, tube = loss
    h, unclipped, a, _, _ = state
    t = 1.0
    left, right = 0.0, np.inf
    for _ in range(MAX_TRIALS):
        slope = t * square - descent
        curvature = square
        for i in range(len(a)):
            gain = C[i] * (1 / h)
            new, is_free = _multiplier(unclipped[i] - t * gain * q[i], low[i], high[i], tube, gain)
            slope -= q[i] * (new - a[i])
            curvature += gain * q[i] ** 2 if is_free else 0.0
        if not abs(slope) > LINE_TOL * descent:
            return t
        t, left, right = next_trial(t, slope, curvature, left, right)
    return left


@leaf
def next_trial(t: float, slope: float, curvature: float, left: float, right: float) -> tuple[float, float, float]:
    """One step towards the zero of a rising slope: Newton's, if it stays in the bracket. Also return the bracket."""
    left, right = (t, right) if slope < 0 else (left, t)
    t -= slope / curvature
    if not left < t < right:
        t = (left + right) / 2 if left else right / 8  # With no left end yet, the zero may be orders smaller.
    return t, left, right


@leaf
def _move(loss: Loss, state: Round, q: Vector, t: float) -> int:
    """Move the unclipped multipliers by `-t C q / h`, and overwrite `q` with the change in `a`.

    Return how many rows became free or ceased to be.
    """
    low, high, C, _, tube = loss
    h, unclipped, a, _, weight = state
    switched = 0
    for i in range(len(a)):
        price = C[i]
        moved = unclipped[i] - (t / h) * price * q[i]
        new, is_free = _multiplier(moved, low[i], high[i], tube, price * (1 / h))
        switched += is_free != (weight[i] != 0)
        q[i] = new - a[i]
        unclipped[i] = moved
        a[i] = new
        weight[i] = price if is_free else 0.0
    return switched


@leaf
def _multiplier(unclipped: float, low: float, high: float, tube: float, gain: float) -> tuple[float, bool]:
    """The multiplier, and whether it is free. `gain` is its C / h."""
    is_outside = True
    if tube:  # The compiler lifts this test out of the loops, so that a hinge does not pay for it.
        is_outside = abs(unclipped) >= tube * gain
        unclipped = soft_threshold(unclipped, tube * gain)
    return clip(unclipped, low, high), (low < unclipped) & (unclipped < high) & is_outside
