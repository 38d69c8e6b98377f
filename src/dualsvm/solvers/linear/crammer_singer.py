"""Crammer and Singer's (2001) machine for many classes, with one row of `W` for each:

    minimise  |W|^2 / 2 + sum_i C_i max_m (S_im - S_iy),    where  S = X W' + (m != y)

Each row's multipliers are a distribution `P_i` over the classes, and `W' = X' C (Y - P)` at the optimum. The methods
are those for two classes, with a projection on the simplex in place of a clip to the bounds.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import inlined, leaf
from dualsvm.solvers.linalg import solve_positive
from dualsvm.solvers.linear.coordinate import (
    OVERSHOOT,
    SHRINK_HELD,
    SHRINK_SOLVED,
    intercept_share,
    shuffle,
    sweep_rounds,
)
from dualsvm.solvers.linear.design_matrix import DesignMatrix, RowArrays, add, dot, look_ahead
from dualsvm.solvers.linear.newton import (
    LARGEST_FACTOR,
    MAX_STEPS,
    MAX_TRIALS,
    ROUGH_GAIN,
    few_features,
    narrowing_rounds,
    next_trial,
    solve_roughly,
    worth_repeating,
)
from dualsvm.solvers.linear.problem import DualityCheck, clip, relative_gap, rough_median
from dualsvm.solvers.linear.rounds import until_stalled, while_improving, while_quick

LINE_TOL = 0.03  # Of the slope at the start. A trial projects every row, so it is dearer than for two classes.
MAX_CG_STEPS = 500  # After which a factorisation takes over, if it can.
LEAST_CURVATURE = 1e-100  # For a row of zeros.


class CrammerSinger:
    """The problem, and the point `W`, `P` that its rounds improve in place."""

    def __init__(self, X: DesignMatrix, y: Index, C: Vector, W: Matrix, P: Matrix) -> None:
        self.X = X
        self.y = y
        self.C = C
        self.W = W
        self.P = P
        self.products = _Products(X)
        self.Y = np.eye(len(W))[y]
        self.held = np.empty(X.n)  # This and the next are as `_objectives` leaves them.
        self.behind = np.empty_like(P)
        self.prefer_factor = few_features(W.size, X.size * len(W))

    def rounds(self, tol: float) -> Iterator[DualityCheck]:
        """Yield the check of the start, and one after each round."""
        check = self._check()
        yield check
        opening = self._coordinate_rounds(tol)
        for check in while_improving(opening, 0.5, patience=1) if self.prefer_factor else while_quick(opening, self.X):
            yield check
        condition = 0.0 if self.prefer_factor else rough_median(self.C * self.X.norms)
        yield from until_stalled(narrowing_rounds(self._newton_round, check, tol, condition))

    def _scores(self) -> Matrix:
        return self.products.times(self.W) + (1 - self.Y)

    def _dual_weights(self) -> Matrix:
        """The weights that `P` stands for."""
        return self.products.combine(self.C[:, None] * (self.Y - self.P))

    def _check(self) -> DualityCheck:
        self.behind[:] = self._scores()
        loss, gap, violation = _objectives(self.behind, self.P, self.y, self.C, self.held)
        error = self._dual_weights() - self.W
        primal = loss + np.vdot(self.W, self.W) / 2
        return DualityCheck(violation, relative_gap(gap + np.vdot(error, error) / 2, primal))

    def _coordinate_rounds(self, tol: float) -> Iterator[DualityCheck]:
        X = self.X
        C = self.C
        W = self.W
        share, lengths = intercept_share(X, C)
        step = OVERSHOOT / (C * lengths + LEAST_CURVATURE)
        dual_weights = self._dual_weights()
        intercept_lag = dual_weights[:, -1] - W[:, -1]
        W[:, :-1] = dual_weights[:, :-1]
        sweeps = functools.partial(_sweeps, X.arrays, self.y, C, step, W, self.P, self.behind, intercept_lag, share)
        return sweep_rounds(sweeps, lambda: (self._check(), self.held), X, tol)

    def _newton_round(self, h: float, rough: bool) -> tuple[int, DualityCheck]:
        """Minimise the loss with its corners rounded to the width `h`. Return the steps taken, and the new check."""
        W = self.W
        P = self.P
        C = self.C
        P_before = P.copy()
        V = P + self._scores() / h  # The distributions, before their projection.
        _project(V, V, 0.0, C, P_before, P)
        error = np.inf
        is_over = False
        steps = 0
        while steps < MAX_STEPS:
            self.X.pool.check()
            downhill = self._dual_weights() - W
            if is_over and not worth_repeating(downhill, error, W):
                break
            steps += 1
            error = np.vdot(downhill, downhill)
            support = P > 0
            s = self._direction(support, h, downhill)
            descent = np.vdot(s, downhill)
            if not descent > 0:
                break
            self._step(V, s, h, descent)
            is_over = (support == (P > 0)).all()
            if rough and (is_over or descent < ROUGH_GAIN * h * (C @ (P - P_before) ** 2).sum()):
                break
        return steps, self._check()

    def _step(self, V: Matrix, s: Matrix, h: float, descent: float) -> None:
        """Move `W`, `V` and `P` along `s`, to near where the slope is zero."""
        Q = self.products.times(s) / h
        square = np.vdot(s, s)
        new = np.empty_like(V)
        t = 1.0
        left, right = 0.0, np.inf
        for trial in range(MAX_TRIALS):
            slope, curvature = _project(V, Q, t, self.C, self.P, new)
            slope = h * slope + t * square - descent
            if not abs(slope) > LINE_TOL * descent or trial == MAX_TRIALS - 1:
                break
            t, left, right = next_trial(t, slope, h * curvature + square, left, right)
        self.W += t * s
        V += t * Q
        self.P[:] = new

    def _direction(self, support: Matrix, h: float, b: Matrix) -> Matrix:
        """Solve Newton's equations. A row couples each pair of the classes that share its distribution."""
        rows = (support.sum(axis=1) > 1).nonzero()[0]
        solve = self._solve_by_factor if self.prefer_factor else self._solve_by_gradients
        s = solve(rows, support[rows], self.C[rows] / h, b).reshape(b.shape)
        return s - s.sum(axis=0) / len(s)  # What all the classes share changes no loss, so it stays at 0.

    def _solve_by_gradients(self, rows: Index, support: Matrix, weight: Vector, b: Matrix) -> Vector:
        F = _Products(self.X.subset(rows))
        share = support / support.sum(axis=1, keepdims=True)
        scaled = support * weight[:, None]

        def product(v: Vector) -> Vector:
            Q = F.times(v.reshape(b.shape))
            return v + F.combine(scaled * (Q - np.einsum("im,im->i", Q, share)[:, None])).ravel()

        diagonal = 1 + ((scaled * (1 - share)).T @ F.X.matrix() ** 2).ravel()
        s, solved = solve_roughly(product, diagonal, b.ravel(), MAX_CG_STEPS, self.X.pool)
        self.prefer_factor = not solved and b.size <= LARGEST_FACTOR
        return s

    def _solve_by_factor(self, rows: Index, support: Matrix, weight: Vector, b: Matrix) -> Vector:
        k, d = b.shape
        H = np.zeros((b.size, b.size))
        weight = weight / support.sum(axis=1)
        for m, n in itertools.combinations(range(k), 2):
            if len(shared := (support[:, m] & support[:, n]).nonzero()[0]):
                G = np.zeros((d, d))
                self.X.add_gram(rows[shared], weight[shared], G)
                _add_pair(H, G, m, n)
        # Nothing but the penalty resists a shift of all the classes together, and rounding could hide that.
        shifts = np.einsum("mjnj->mnj", H.reshape(k, d, k, d))  # A view.
        shifts += shifts.trace() / k**2
        return solve_positive(H, 1.0, b.ravel())


class _Products:
    """A design matrix's products with the weights of all the classes."""

    def __init__(self, X: DesignMatrix) -> None:
        self.X = X
        self.array = X.matrix() if X.dense else None  # On sparse rows, one class at a time stays in the cache.

    def times(self, W: Matrix) -> Matrix:
        """X W'."""
        return np.column_stack([self.X.times(w) for w in W]) if self.array is None else self.array @ W.T

    def combine(self, A: Matrix) -> Matrix:
        """A'X."""
        return np.array([self.X.combine(a) for a in A.T.copy()]) if self.array is None else A.T @ self.array


@leaf
def _objectives(S: Matrix, P: Matrix, y: Index, C: Vector, held: Vector) -> tuple[float, float, float]:
    """Return the loss, the rows' share of the gap and the violation. `held` is 0 unless one class has a whole row.

    Overwrite each score with how far it is behind those of the classes in use.
    """
    loss = gap = violation = 0.0
    for i in range(len(S)):
        top = rising = -np.inf
        falling = np.inf
        for m in range(S.shape[1]):
            top = clip(S[i, m], top, np.inf)
            falling = clip(S[i, m], -np.inf, falling) if P[i, m] > 0 else falling
            rising = clip(S[i, m], rising, np.inf) if P[i, m] < 1 else rising
        loss += C[i] * (top - S[i, y[i]])
        violation = clip(top - falling, violation, np.inf)
        held[i] = clip(falling - rising, 0.0, np.inf)
        for m in range(S.shape[1]):
            gap += C[i] * P[i, m] * (top - S[i, m])
        for m in range(S.shape[1]):
            S[i, m] = falling - S[i, m]
    return loss, gap, violation


@leaf
def _sweeps(
    X: RowArrays,
    y: Index,
    C: Vector,
    step: Vector,
    W: Matrix,
    P: Matrix,
    behind: Matrix,
    intercept_lag: Vector,
    share: float,
    active: Index,
    worst: float,
    target: float,
    seed: int,
) -> tuple[Index, float, int]:
    """The `Sweeps` that optimise each active row's distribution in turn.

    A class that is far `behind` is left out of that row, so most rows score only a few.
    """
    k = len(W)
    withheld = (1 - share) * X.height
    S = np.empty((1, k))
    work = 0
    while not work or (work < len(y) and worst > target):
        shuffle(active, seed + work)
        work += len(active) + 1
        held_threshold = SHRINK_HELD * worst
        count = 0
        worst = 0.0
        for place, i in enumerate(active):
            look_ahead(X, active, place)
            rising, falling = -np.inf, np.inf
            for m in range(k):
                S[0, m] = dot(X, i, W[m]) + (m != y[i]) if P[i, m] > 0 or behind[i, m] <= held_threshold else -np.inf
                rising = clip(S[0, m], rising, np.inf) if P[i, m] < 1 else rising
                falling = clip(S[0, m], -np.inf, falling) if P[i, m] > 0 else falling
            for m in range(k):
                behind[i, m] = falling - S[0, m]
                S[0, m] = P[i, m] + S[0, m] * step[i]
            if rising - falling > SHRINK_SOLVED * target:
                worst = clip(rising - falling, worst, np.inf)
                _project_row(S, 0)
                for m in range(k):
                    change = C[i] * (P[i, m] - S[0, m])
                    P[i, m] = S[0, m]
                    if change != 0:
                        add(X, i, change, W[m])
                        W[m, -1] -= withheld * change
                        intercept_lag[m] += withheld * change
            elif rising > falling or falling - rising > held_threshold:
                continue
            active[count] = i
            count += 1
        for m in range(k):
            W[m, -1] += share * intercept_lag[m]
            intercept_lag[m] -= share * intercept_lag[m]
        active = active[:count]
    return active, worst, work


@leaf
def _add_pair(H: Matrix, G: Matrix, m: int, n: int) -> None:
    """Add the curvature G, given by its upper triangle, along the difference of the classes m < n."""
    d = len(G)
    for i in range(d):
        for j in range(d):
            value = G[i, j] if i < j else G[j, i]
            H[m * d + i, m * d + j] += value
            H[n * d + i, n * d + j] += value
            H[m * d + i, n * d + j] -= value


@inlined
def _project_row(V: Matrix, i: int) -> None:
    """Move V[i] to the nearest distribution, by Michelot's (1986) method."""
    top = -np.inf
    for m in range(V.shape[1]):
        top = clip(V[i, m], top, np.inf)
    level = -1.0
    count = -1
    while True:
        total = -1.0
        above = 0
        for m in range(V.shape[1]):
            if V[i, m] - top > level:
                total += V[i, m] - top
                above += 1
        if above == count or not above:
            break
        level = clip(total / above, level, np.inf)
        count = above
    for m in range(V.shape[1]):
        V[i, m] = clip(V[i, m] - top - level, 0.0, 1.0)


@leaf
def _project(V: Matrix, Q: Matrix, t: float, C: Vector, before: Matrix, P: Matrix) -> tuple[float, float]:
    """Set P to the projection of V + t Q. Return sum(C Q (P - before)), and its derivative in `t`."""
    slope = curvature = 0.0
    for i in range(len(V)):
        for m in range(V.shape[1]):
            P[i, m] = V[i, m] + t * Q[i, m]
        _project_row(P, i)
        total = squares = count = 0.0
        for m in range(V.shape[1]):
            slope += C[i] * Q[i, m] * (P[i, m] - before[i, m])
            if P[i, m] > 0:
                total += Q[i, m]
                squares += Q[i, m] ** 2
                count += 1
        curvature += C[i] * (squares - total**2 / count)
    return slope, curvature
