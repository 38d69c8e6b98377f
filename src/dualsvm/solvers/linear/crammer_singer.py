"""Crammer and Singer's (2001) machine for many classes, with one row of `W` for each:

    minimise  |W|^2 / 2 + sum_i C_i max_m (S_im - S_iy),    where  S = X W' + (m != y)

Each row's multipliers are a distribution `P_i` over the classes, and `W' = X' C (Y - P)` at the optimum. The methods
are those for two classes, with a projection on the simplex in place of a clip to the bounds.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.solvers.linear.cholesky import solve_positive
from dualsvm.solvers.linear.coordinate import OVERSHOOT, PASSES, descend, intercept_share
from dualsvm.solvers.linear.hessian import LARGEST_FACTOR, conjugate_gradients, few_features
from dualsvm.solvers.linear.newton import MAX_STEPS, narrow_down
from dualsvm.solvers.linear.problem import Certificate, clip, relative
from dualsvm.solvers.linear.rounds import until_stalled, while_improving, while_quick
from dualsvm.solvers.linear.rows import Arrays, add, dot, inlined, prefetch
from dualsvm.solvers.linear.table import Table


@inlined
def _project_row(V: Matrix, i: int) -> None:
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
                total, squares, count = total + Q[i, m], squares + Q[i, m] ** 2, count + 1
        curvature += C[i] * (squares - total**2 / count)
    return slope, curvature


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
        violation, slack[i] = clip(top - least, violation, np.inf), clip(least - unused, 0.0, np.inf)
        for m in range(S.shape[1]):
            gap += C[i] * P[i, m] * (top - S[i, m])
            S[i, m] = least - S[i, m]
    return loss, gap, violation


@leaf
def _sweep(
    X: Arrays,
    active: Index,
    y: Index,
    C: Vector,
    norms: Vector,
    W: Matrix,
    P: Matrix,
    behind: Matrix,
    owed: Vector,
    constant: float,
    share: float,
    pressed: float,
    negligible: float,
) -> tuple[int, float]:
    """Optimise each active row's distribution in turn, as `coordinate._sweep` does for two classes.

    A class that is `behind` by more than `pressed` is left out of that row, so most rows score only a few.
    `owed` is how far each class's last weight lags.
    """
    count, worst, k, lag = 0, 0.0, len(W), (1 - share) * constant
    S = np.empty((1, k))
    for place, i in enumerate(active):
        prefetch(X, active[place + 1 if place + 1 < len(active) else place])
        rising, falling = -np.inf, np.inf
        for m in range(k):
            S[0, m] = dot(X, i, W[m]) + (m != y[i]) if P[i, m] > 0 or behind[i, m] <= pressed else -np.inf
            rising = clip(S[0, m], rising, np.inf) if P[i, m] < 1 else rising
            falling = clip(S[0, m], -np.inf, falling) if P[i, m] > 0 else falling
        for m in range(k):
            behind[i, m] = falling - S[0, m]
            S[0, m] = P[i, m] + S[0, m] / (C[i] * norms[i] + 1e-100)
        if rising - falling > negligible:
            worst = clip(rising - falling, worst, np.inf)
            _project_row(S, 0)
            for m in range(k):
                change, P[i, m] = C[i] * (P[i, m] - S[0, m]), S[0, m]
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
    return count, worst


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


def _times(X: Table, W: Matrix) -> Matrix:
    """X W'. On sparse rows, one class at a time keeps its weights in the cache."""
    return X.source @ W.T if X.dense else np.column_stack([X.times(w) for w in W])


def _combine(X: Table, A: Matrix) -> Matrix:
    """A'X."""
    return A.T @ X.source if X.dense else np.array([X.combine(a) for a in A.T.copy()])


class CrammerSinger:
    """The problem, and the point `W`, `P` that its rounds improve in place. `X` holds all the rows of its source."""

    def __init__(self, X: Table, constant: float, y: Index, C: Vector, W: Matrix, P: Matrix) -> None:
        self.constant = constant  # The value of the last column.
        self.X, self.y, self.C, self.W, self.P = X, y, C, W, P
        self.Y, self.slack, self.behind = np.eye(len(W))[y], np.empty(X.n), np.empty_like(P)
        self.stiff = few_features(W.size, X.size * len(W))  # Whether to factorise the Hessian.

    def _scores(self) -> Matrix:
        return _times(self.X, self.W) + (1 - self.Y)

    def _pull(self) -> Matrix:
        """The weights that `P` stands for."""
        return _combine(self.X, self.C[:, None] * (self.Y - self.P))

    def _certify(self) -> Certificate:
        self.behind = self._scores()
        loss, gap, violation = _judge(self.behind, self.P, self.y, self.C, self.slack)
        error = self._pull() - self.W
        return Certificate(violation, relative(gap + np.vdot(error, error) / 2, loss + np.vdot(self.W, self.W) / 2))

    def rounds(self, aim: float) -> Iterator[Certificate]:
        """Yield the certificate of the start, and one after each round."""
        X, C, W, P, constant = self.X, self.C, self.W, self.P, self.constant
        share, norms = intercept_share(X, constant, 0.0)
        norms /= OVERSHOOT

        def sweep(active: Index, *limits: float) -> tuple[int, float]:
            return _sweep(X.arrays, active, self.y, C, norms, W, P, self.behind, owed, constant, share, *limits)

        yield (certificate := self._certify())
        pull = self._pull()
        W[:, :-1], owed = pull[:, :-1], pull[:, -1] - W[:, -1]
        opening = descend(sweep, lambda: (self._certify(), self.slack), X, aim, PASSES)
        for certificate in while_improving(opening, 0.5, 1) if self.stiff else while_quick(opening, X):
            yield certificate
        reach = 0.0 if self.stiff else float(np.median(self.C * X.norms))
        yield from until_stalled(
            narrow_down(lambda h, rough: (self._newton_round(h, rough), self._certify()), certificate, aim, reach)
        )

    def _newton_round(self, h: float, rough: bool) -> int:
        """Minimise the loss with its corners rounded to the width `h`. Return the steps taken."""
        W, P, C, before, new = self.W, self.P, self.C, self.P.copy(), np.empty_like(self.P)
        V = P + self._scores() / h
        _project(V, V, 0.0, C, before, P)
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
            Q, t, left, right = _times(self.X, s) / h, 1.0, 0.0, np.inf
            for trial in range(60):
                slope, curvature = _project(V, Q, t, C, P, new)
                slope = h * slope + t * square - descent
                if not abs(slope) > 0.03 * descent or trial == 59:
                    break
                left, right = (t, right) if slope < 0 else (left, t)
                t -= slope / (h * curvature + square)
                t = t if left < t < right else (left + right) / 2 if left else right / 8
            W += t * s
            V += t * Q
            P[:] = new
            over = (support == (P > 0)).all()
            if rough and (over or descent < 0.03 * h * (C @ (P - before) ** 2).sum()):
                break
        return steps

    def _direction(self, support: Matrix, h: float, b: Matrix) -> Matrix:
        """Solve Newton's equations. A row couples each pair of the classes that share its distribution."""
        (k, d), sizes = b.shape, support.sum(axis=1)
        rows = (sizes > 1).nonzero()[0]
        support, sizes, weight = support[rows], sizes[rows], self.C[rows] / h
        if not self.stiff:
            F, share = Table(self.X.source[rows], self.X.pool), support / sizes[:, None]
            scaled = support * weight[:, None]

            def product(v: Vector) -> Vector:
                Q = _times(F, v.reshape(k, d))
                return v + _combine(F, scaled * (Q - np.einsum("im,im->i", Q, share)[:, None])).ravel()

            diagonal = 1 + ((scaled * (1 - share)).T @ (F.source * F.source)).ravel()
            s, solved = conjugate_gradients(product, diagonal, b.ravel(), 500, self.X.pool)
            self.stiff = not solved and b.size <= LARGEST_FACTOR
            return s.reshape(k, d)
        H, weight = np.zeros((b.size, b.size)), weight / sizes
        for m, n in itertools.combinations(range(k), 2):
            if len(shared := (support[:, m] & support[:, n]).nonzero()[0]):
                self.X.add_gram(rows[shared], weight[shared], G := np.zeros((d, d)))
                _couple(H, G, m, n)
        # Nothing but the penalty resists a shift of all the classes together, and rounding could hide that.
        shifts = np.einsum("mjnj->mnj", H.reshape(k, d, k, d))  # A view.
        shifts += shifts.trace() / k**2
        return solve_positive(H, 1.0, b.ravel()).reshape(k, d)
