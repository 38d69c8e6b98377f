"""Newton's method with an exact line search, on losses whose corners are rounded less and less.

The duality gap, which ends it, is that of the true losses.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg as la

from dualsvm.gram.backends import Ask
from dualsvm.gram.base import Gram
from dualsvm.rows import Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linalg import damped_cholesky
from dualsvm.solvers.linear.design_matrix import DesignMatrix
from dualsvm.solvers.linear.newton import Hessian, next_trial
from dualsvm.solvers.restricted.basis import Basis, exchange, orthonormal, with_ridge
from dualsvm.solvers.restricted.residuals import Functions, Losses, Sums
from dualsvm.solvers.restricted.sampling import Sample

NARROWING = 3.0  # The most by which a corner narrows at once. More would leave too few rows in it.
NARROWEST = 1e-9  # Of the first width. Below this, rounding would decide which rows lie in the corner.
OFFSET_HEIGHT = 10.0  # The offset is a constant feature, so many times the longest vector: the Hessian hardly damps it.
SHORT = 0.25  # A step that the line search cuts has left more to gain, though not without bound.
FLAT_ENOUGH = 1e-2  # A line search ends when the slope has fallen to this share.
MOST_TRIALS = 60  # Of one line search.
CANDIDATES = 2.0  # In one exchange, for each vector of the limit.
TRIAL_SHARE = 0.35  # Of the limit. So many candidates enter the basis before as many vectors leave it.
EXCHANGE_ROWS = 10  # In the Hessian of an exchange, for each vector of the limit.
EFFORT = 128, 500  # See `judged_as`.
FEWEST_ROWS = 5  # In any Hessian, for each vector of the limit.
EXCHANGE_WINDOW = 2.0  # In corner widths. An exchange moves further than a step, so more rows bend the objective.
LARGEST_SHIFT = 2.0  # That leaving a row out is believed to cause: from one margin to the other.
BEND_PARTS = 2  # That threads share of an exchange's Hessian. Each takes the memory of a whole one.
TRIANGLE_ROWS = 96  # Of a triangular matrix in one product. SciPy's triangular one would hold the interpreter lock.
ROWS_AT_ONCE = 512  # Whose coordinates one task computes.


class Newton:
    """The machines, their basis, and the sums over the rows that `start` was last given."""

    def __init__(
        self, X: Rows, losses: Losses, make_gram: Callable[[Rows, Pool], Gram], width: Vector, pool: Pool
    ) -> None:
        self.X = X
        self.losses = losses
        self.make_gram = make_gram
        self.width = width
        self.narrowest = NARROWEST * width
        self.pool = pool
        self.steps = 0
        self.expects_moves = False  # See `Residuals.curvatures`.

    def place(self, basis: Basis, functions: Functions) -> None:
        """Go to another point. A `start` must follow."""
        vectors = self.X[basis.rows]
        self.gram = self.make_gram(vectors, self.pool)
        self.basis = basis
        self.vectors = vectors
        self.functions = functions
        self.height = OFFSET_HEIGHT * basis.factor[0, 0]

    def start(self, ask: Ask) -> None:
        """Take the sums afresh from the `Residuals` that `ask` reaches."""
        self.ask = ask
        self.sums = Sums.plus(*ask("start", self.vectors, self.functions, self.width))

    @property
    def w(self) -> Matrix:
        return self.basis.factor.T @ self.functions.coef

    def primal(self) -> Vector:
        """Each machine's objective. It is too low if rows that were set aside have passed their corners."""
        loss = self.sums.slack + self.sums.gain.sum(axis=0)
        return (self.w**2).sum(axis=0) / 2 + loss

    def size(self) -> Vector:
        """What gaps and gains are shares of: the objective, unless a few wild targets would let any model pass."""
        return np.maximum((self.w**2).sum(axis=0) / 2 + self.sums.bulk, np.finfo(float).tiny)

    def dual(self) -> Vector:
        """A lower bound on each objective, in any case. The larger side of `a` is scaled down, so that sum(a) = 0."""
        sizes = np.abs(self.sums.total)
        scale = np.divide(sizes.min(axis=0), sizes, out=np.zeros_like(sizes), where=sizes > 0)
        pull = self.basis.inverse @ (scale[:, None] * self.sums.product).sum(axis=0)
        return np.maximum((scale * self.sums.gain).sum(axis=0) + (pull * (self.w - pull / 2)).sum(axis=0), 0)

    def gap(self, dual: Vector | None = None) -> Vector:
        size = self.size()
        return np.clip(self.primal() - (self.dual() if dual is None else dual), 0, size) / size

    def step(self, active: Matrix, rows: int, slack_aim: float) -> Vector:
        """Improve the `active` machines, by Hessians over at most so many `rows` of each class.

        A corner narrows once it adds more than `slack_aim` to the gap, and more than the step has gained.
        Return the share of each objective that such a step may gain, or infinity where the corner has narrowed.
        """
        objective = self.size()
        pull = self.basis.inverse @ self.sums.product.sum(axis=0)
        downhill = np.vstack([pull - self.w, self.height * self.sums.total.sum(axis=0)])

        # 1. The direction.
        sample = self.curvatures(self.width * active, rows)
        coordinates = self.coordinates(sample.rows)
        direction = downhill * active

        def solve(task: tuple[int, Index, Vector]) -> None:
            machine, members, weight = task
            hessian = Hessian(DesignMatrix(coordinates, self.pool, members, self.height))
            direction[:, machine] = hessian.solve(weight, 1.0, downhill[:, machine].copy())

        self.pool.map(solve, list(by_machine(sample, self.losses)))
        step = Functions(self.basis.inverse.T @ direction[:-1], self.height * direction[-1])

        # 2. Its length.
        self.ask("aim", step)
        descent = (direction * downhill).sum(axis=0)
        lengths = self._search_line(descent, (direction[:-1] ** 2).sum(axis=0))
        gained = lengths * descent / 2 / objective

        # 3. The next corners.
        slack = self.sums.slack / objective
        narrows = active & (slack > np.maximum(slack_aim, gained)) & (self.width > self.narrowest)
        width = self.width / np.where(narrows, np.minimum(NARROWING, 2 * slack / slack_aim), 1)
        rise = (self.sums.product * step.coef).sum(axis=1) + self.sums.total * step.intercept  # Of a.f, at the old a.
        self.sums = self.sums._replace(gain=self.sums.gain - lengths * rise).plus(*self.ask("move", lengths, width))
        self.functions = Functions(*(old + lengths * change for old, change in zip(self.functions, step)))
        self.width = width
        self.steps += 1
        return np.where(narrows, np.inf, gained / np.clip(lengths, SHORT, 1))

    def _search_line(self, descent: Vector, square: Vector) -> Vector:
        """Where each slope along the step, which is piecewise linear and rising, crosses zero."""
        searching = descent > 0
        lengths = searching.astype(float)
        left = np.zeros(len(lengths))
        right = np.full(len(lengths), np.inf)
        for _ in range(MOST_TRIALS):
            rise, curvature = np.sum(self.ask("slopes", lengths * searching), axis=0)
            slope = rise + lengths * square - descent
            searching &= np.abs(slope) > FLAT_ENOUGH * descent
            if not searching.any():
                break
            for j in np.flatnonzero(searching):
                bracket = left[j], right[j]
                lengths[j], left[j], right[j] = next_trial(lengths[j], slope[j], curvature[j] + square[j], *bracket)
        return np.where(searching, left, lengths)

    def coordinates(self, rows: Index) -> Matrix:
        """These rows, projected on the span of the basis."""
        X = self.X[rows]
        out = np.empty((len(rows), self.gram.size))

        def fill(some: slice) -> None:
            K = self.gram.cross(np.arange(self.gram.size), X[some], self.pool)
            for part in spans(self.gram.size, TRIANGLE_ROWS):  # The rest of these rows of the inverse is 0.
                out[some, part] = K[: part.stop].T @ self.basis.inverse[part, : part.stop].T

        self.pool.map(fill, spans(len(rows), ROWS_AT_ONCE))
        return out

    def left_out_values(self, rows: Index, codes: Index, C: Vector, corner: Sample | None) -> Matrix:
        """The values that a classifier's rows would get if each were left out: a column for each of its machines.

        One Newton step without the row gives them (Rad and Maleki, JRSS B 82, 2020). `corner` is the sample of
        `curvatures` for its Hessians. Without one, the values stand as they are.
        """
        coordinates = self.coordinates(rows)
        w = self.w
        values = np.empty(self.losses.machines[codes].shape)
        for code, machines in enumerate(self.losses.machines):
            values[codes == code] = coordinates[codes == code] @ w[:, machines] + self.functions.intercept[machines]
        if corner is None:
            return values
        bending = self.coordinates(corner.rows)
        labels = self.losses.labels[codes]
        machines = self.losses.machines[codes]
        share = np.clip(0.5 + (1 - labels * values) / self.width[machines], 0, 1)  # Of C: the multiplier.

        def shift(task: tuple[int, Index, Vector]) -> None:
            machine, members, weight = task
            L = damped_cholesky(DesignMatrix(bending, self.pool, members, self.height).gram(weight), 1.0).T
            own = np.nonzero((machines == machine) & (share > 0))
            features = DesignMatrix(coordinates, self.pool, own[0], self.height).matrix()
            leverage = C[own[0]] * (la.solve_triangular(L, features.T, lower=True, check_finite=False) ** 2).sum(axis=0)
            others = 1 - leverage * (share[own] < 1) / self.width[machine]  # The row's own curvature leaves with it.
            pull = share[own] * leverage
            values[own] -= labels[own] * pull / np.maximum(others, pull / LARGEST_SHIFT + np.finfo(float).tiny)

        self.pool.map(shift, list(by_machine(corner, self.losses)))
        return values

    def curvatures(self, window: Vector, rows: int) -> Sample:
        """At most about so many `rows` of each class, which stand for those in corners of this width."""
        return Sample.merged(self.ask("curvatures", window, rows, self.expects_moves), rows)

    def exchange(self, limit: int) -> None:
        """Try some support vectors as candidates, and keep the best basis of `limit` vectors. A `start` must follow.

        The machines are judged by quadratic models, which share the mean of their Hessians.
        """
        classes = len(self.losses.machines)
        machines = len(self.width)
        held = len(self.basis.rows)
        effort = judged_as(limit)
        quota = int(CANDIDATES * effort) // classes + 1
        candidates = np.setdiff1d(Sample.merged(self.ask("support", quota), quota).rows, self.basis.rows)
        sample = self.curvatures(
            EXCHANGE_WINDOW * self.width, max(EXCHANGE_ROWS * effort, FEWEST_ROWS * limit) // classes + 1
        )
        if not len(candidates) or not len(sample.rows):
            return
        rows = np.append(self.basis.rows, candidates)
        vectors = self.X[rows]
        every = np.arange(len(rows))
        gram = self.make_gram(vectors, self.pool)
        K = gram.block(every, every, self.pool)

        # Centring the kernel values takes the offset out of the model.
        values = gram.cross(every, self.X[sample.rows], self.pool)
        weight = sample.weights.sum(axis=1) / machines
        mean = values @ weight / weight.sum()
        values -= mean[:, None]
        values *= np.sqrt(weight)
        parts = np.array_split(values, BEND_PARTS, axis=1)
        bend = functools.reduce(np.add, self.pool.map(lambda part: part @ part.T, parts))
        H = with_ridge(K + bend)
        coef, intercept = self.functions
        product = np.vstack([self.sums.product.sum(axis=0), sum(self.ask("product", vectors[held:]))])
        pull = product - np.outer(mean, self.sums.total.sum(axis=0)) + bend[:, :held] @ coef

        chosen = exchange(H, pull, held, limit + int(TRIAL_SHARE * limit + 1) - held, limit)
        basis, kept = orthonormal(rows[chosen], K[np.ix_(chosen, chosen)])
        chosen = chosen[kept]
        # The models only choose. The next steps start from the old functions, as nearly as the new basis can.
        nearest = la.cho_solve(la.cho_factor(H[np.ix_(chosen, chosen)]), H[chosen, :held] @ coef)
        self.place(basis, Functions(nearest, intercept + mean[:held] @ coef - mean[chosen] @ nearest))


def judged_as(limit: int) -> int:
    """The limit that samples are sized for. Below the range they cost next to nothing; above it, the limit cubed."""
    return int(np.clip(limit, *EFFORT))


def by_machine(sample: Sample, losses: Losses) -> Iterator[tuple[int, Index, Vector]]:
    """Each machine that has weight in a sample, with the positions of its rows there and their weights."""
    members, columns = sample.weights.nonzero()
    machines = losses.machines[sample.codes[members], columns]
    groups = np.split(machines.argsort(kind="stable"), np.bincount(machines).cumsum()[:-1])
    for machine, group in enumerate(groups):
        if len(group):
            yield machine, members[group], sample.weights[members[group], columns[group]]
