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
from dualsvm.runtime.jit import leaf
from dualsvm.solvers.linear.cholesky import solve_positive
from dualsvm.solvers.linear.coordinate import NEGLIGIBLE, OVERSHOOT, PRESSED, descend, intercept_share, shuffle, typical
from dualsvm.solvers.linear.hessian import LARGEST_FACTOR, conjugate_gradients, few_features
from dualsvm.solvers.linear.newton import MAX_STEPS, narrow_down, next_trial
from dualsvm.solvers.linear.problem import Certificate, clip, relative
from dualsvm.solvers.linear.rounds import until_stalled, while_improving, while_quick
from dualsvm.solvers.linear.rows import Arrays, add, dot, look_ahead
from dualsvm.solvers.linear.simplex import project, project_row
from dualsvm.solvers.linear.table import Table


@leaf
def _judge(S: Matrix, P: Matrix, y: Index, C: Vector, slack: Vector) -> tuple[float, float, float]:
    """Return the loss, the rows' share of the gap and the violation. `slack` is 0 unless one class holds a row.

    Overwrite each score with how far it is behind those of the classes in use.
    """
    loss = gap = violation = 0.0
    for i in range(len(S)):
        top, unused, least = -np.inf, -np.inf, np.inf
        for m in range(S.shape[1]):
            top = clip(S[i, m], top, np.inf)
            least = clip(S[i, m], -np.inf, least) if P[i, m] > 0 else least
            unused = clip(S[i, m], unused, np.inf) if P[i, m] < 1 else unused
        loss += C[i] * (top - S[i, y[i]])
        violation = clip(top - least, violation, np.inf)
        slack[i] = clip(least - unused, 0.0, np.inf)
        for m in range(S.shape[1]):
            gap += C[i] * P[i, m] * (top - S[i, m])
        for m in range(S.shape[1]):
            S[i, m] = least - S[i, m]
    return loss, gap, violation


@leaf
def _sweeps(
    X: Arrays,
    y: Index,
    C: Vector,
    step: Vector,
    W: Matrix,
    P: Matrix,
    behind: Matrix,
    owed: Vector,
    share: float,
    active: Index,
    worst: float,
    target: float,
    seed: int,
) -> tuple[Index, float, int]:
    """The `Sweeps` that optimise each active row's distribution in turn. `owed` is how far each last weight lags.

    A class that is far `behind` is left out of that row, so most rows score only a few.
    """
    k, lag, work = len(W), (1 - share) * X[-1], 0
    S = np.empty((1, k))
    while not work or (work < len(y) and worst > target):
        shuffle(active, seed + work)
        work += len(active) + 1
        pressed, count, worst = PRESSED * worst, 0, 0.0
        for place, i in enumerate(active):
            look_ahead(X, active, place)
            rising, falling = -np.inf, np.inf
            for m in range(k):
                S[0, m] = dot(X, i, W[m]) + (m != y[i]) if P[i, m] > 0 or behind[i, m] <= pressed else -np.inf
                rising = clip(S[0, m], rising, np.inf) if P[i, m] < 1 else rising
                falling = clip(S[0, m], -np.inf, falling) if P[i, m] > 0 else falling
            for m in range(k):
                behind[i, m] = falling - S[0, m]
                S[0, m] = P[i, m] + S[0, m] * step[i]
            if rising - falling > NEGLIGIBLE * target:
                worst = clip(rising - falling, worst, np.inf)
                project_row(S, 0)
                for m in range(k):
                    change = C[i] * (P[i, m] - S[0, m])
                    P[i, m] = S[0, m]
                    if change != 0:
                        add(X, i, change, W[m])
                        W[m, -1] -= lag * change
                        owed[m] += lag * change
            elif rising > falling or falling - rising > pressed:
                continue
            active[count] = i
            count += 1
        for m in range(k):
            W[m, -1] += share * owed[m]
            owed[m] -= share * owed[m]
        active = active[:count]
    return active, worst, work


@leaf
def _couple(H: Matrix, G: Matrix, m: int, n: int) -> None:
    """Add the curvature G, given by its upper triangle, along the difference of the classes m < n."""
    d = len(G)
    for i in range(d):
        for j in range(d):
            value = G[i, j] if i < j else G[j, i]
            H[m * d + i, m * d + j] += value
            H[n * d + i, n * d + j] += value
            H[m * d + i, n * d + j] -= value


class _Products:
    """A table's products with the weights of all the classes."""

    def __init__(self, X: Table) -> None:
        self.X = X
        self.array = X.matrix() if X.dense else None  # On sparse rows, one class at a time stays in the cache.

    def times(self, W: Matrix) -> Matrix:
        """X W'."""
        return np.column_stack([self.X.times(w) for w in W]) if self.array is None else self.array @ W.T

    def combine(self, A: Matrix) -> Matrix:
        """A'X."""
        return np.array([self.X.combine(a) for a in A.T.copy()]) if self.array is None else A.T @ self.array


class CrammerSinger:
    """The problem, and the point `W`, `P` that its rounds improve in place."""

    def __init__(self, X: Table, y: Index, C: Vector, W: Matrix, P: Matrix) -> None:
        self.X, self.y, self.C, self.W, self.P = X, y, C, W, P
        self.products = _Products(X)
        self.Y = np.eye(len(W))[y]
        self.slack, self.behind = np.empty(X.n), np.empty_like(P)  # As `_judge` leaves them.
        self.stiff = few_features(W.size, X.size * len(W))  # Whether to factorise the Hessian.

    def _scores(self) -> Matrix:
        return self.products.times(self.W) + (1 - self.Y)

    def _pull(self) -> Matrix:
        """The weights that `P` stands for."""
        return self.products.combine(self.C[:, None] * (self.Y - self.P))

    def _certify(self) -> Certificate:
        self.behind[:] = self._scores()
        loss, gap, violation = _judge(self.behind, self.P, self.y, self.C, self.slack)
        error = self._pull() - self.W
        return Certificate(violation, relative(gap + np.vdot(error, error) / 2, loss + np.vdot(self.W, self.W) / 2))

    def rounds(self, aim: float) -> Iterator[Certificate]:
        """Yield the certificate of the start, and one after each round."""
        X, C, W = self.X, self.C, self.W
        certificate = self._certify()
        yield certificate
        share, lengths = intercept_share(X, C)
        step = OVERSHOOT / (C * lengths + 1e-100)
        pull = self._pull()
        owed = pull[:, -1] - W[:, -1]
        W[:, :-1] = pull[:, :-1]
        sweeps = functools.partial(_sweeps, X.arrays, self.y, C, step, W, self.P, self.behind, owed, share)
        opening = descend(sweeps, lambda: (self._certify(), self.slack), X, aim)
        for certificate in while_improving(opening, 0.5, 1) if self.stiff else while_quick(opening, X):
            yield certificate
        reach = 0.0 if self.stiff else typical(C * X.norms)
        yield from until_stalled(
            narrow_down(lambda h, rough: (self._newton_round(h, rough), self._certify()), certificate, aim, reach)
        )

    def _newton_round(self, h: float, rough: bool) -> int:
        """Minimise the loss with its corners rounded to the width `h`. Return the steps taken."""
        W, P, C = self.W, self.P, self.C
        before, new = P.copy(), np.empty_like(P)
        V = P + self._scores() / h
        project(V, V, 0.0, C, before, P)
        error, over = np.inf, False
        for steps in range(1, MAX_STEPS + 1):
            self.X.pool.check()
            downhill, support = self._pull() - W, P > 0
            before_error, error = error, np.vdot(downhill, downhill)
            if over and not 1e-12 * np.vdot(W, W) < error < before_error / 2:  # An inexact solve is worth repeating.
                return steps - 1
            s = self._direction(support, h, downhill)
            s -= s.sum(axis=0) / len(s)  # What all the classes share changes no loss, so it stays at 0.
            descent, square = np.vdot(s, downhill), np.vdot(s, s)
            if not descent > 0:
                break
            Q = self.products.times(s) / h
            t, left, right = 1.0, 0.0, np.inf
            for trial in range(60):
                slope, curvature = project(V, Q, t, C, P, new)
                slope = h * slope + t * square - descent
                if not abs(slope) > 0.03 * descent or trial == 59:
                    break
                t, left, right = next_trial(t, slope, h * curvature + square, left, right)
            W += t * s
            V += t * Q
            P[:] = new
            over = (support == (P > 0)).all()
            if rough and (over or descent < 0.03 * h * (C @ (P - before) ** 2).sum()):
                break
        return steps

    def _direction(self, support: Matrix, h: float, b: Matrix) -> Matrix:
        """Solve Newton's equations. A row couples each pair of the classes that share its distribution."""
        rows = (support.sum(axis=1) > 1).nonzero()[0]
        solve = self._by_factor if self.stiff else self._by_gradients
        return solve(rows, support[rows], self.C[rows] / h, b).reshape(b.shape)

    def _by_gradients(self, rows: Index, support: Matrix, weight: Vector, b: Matrix) -> Vector:
        F = _Products(self.X.subset(rows))
        share = support / support.sum(axis=1, keepdims=True)
        scaled = support * weight[:, None]

        def product(v: Vector) -> Vector:
            Q = F.times(v.reshape(b.shape))
            return v + F.combine(scaled * (Q - np.einsum("im,im->i", Q, share)[:, None])).ravel()

        diagonal = 1 + ((scaled * (1 - share)).T @ F.X.matrix() ** 2).ravel()
        s, solved = conjugate_gradients(product, diagonal, b.ravel(), 500, self.X.pool)
        self.stiff = not solved and b.size <= LARGEST_FACTOR
        return s

    def _by_factor(self, rows: Index, support: Matrix, weight: Vector, b: Matrix) -> Vector:
        k, d = b.shape
        H, weight = np.zeros((b.size, b.size)), weight / support.sum(axis=1)
        for m, n in itertools.combinations(range(k), 2):
            if len(shared := (support[:, m] & support[:, n]).nonzero()[0]):
                G = np.zeros((d, d))
                self.X.add_gram(rows[shared], weight[shared], G)
                _couple(H, G, m, n)
        # Nothing but the penalty resists a shift of all the classes together, and rounding could hide that.
        shifts = np.einsum("mjnj->mnj", H.reshape(k, d, k, d))  # A view.
        shifts += shifts.trace() / k**2
        return solve_positive(H, 1.0, b.ravel())
