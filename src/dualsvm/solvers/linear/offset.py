"""The kernel estimators' dual with a linear kernel, whose offsets carry no penalty.

Each group's offset is the weight of a constant column. Its penalty is centred afresh after each round, so it
vanishes at the optimum, and the group's sum of multipliers tends to the value that the problem fixes.
"""

import numpy as np

from dualsvm.rows import Rows, Vector
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.design_matrix import DesignMatrix, pack
from dualsvm.solvers.linear.newton import few_features
from dualsvm.solvers.linear.problem import DualityCheck, LinearProblem, rough_median
from dualsvm.solvers.linear.rounds import converge, l2_rounds
from dualsvm.solvers.tasks import DualProblem

MAX_ROUNDS = 1000
HARD_MARGIN = 1e6  # Stands in for an infinite bound. If no multiplier reaches it, it made no difference.
COPY_SHARE = 1 / 3  # Fewer of the rows than this are read faster from a copy, which may also have fewer columns.
HEIGHT = 2  # Of a constant column, in typical rows' lengths. A taller one frees its offset sooner, but costs condition.
LEAST_OFFSET_GAIN = 100  # height^2 times the sum of the bounds: with a tiny C, an offset must still be able to move.
HEADROOM = 0.9  # Of `tol`, so that the kernel solver's own check agrees.
SUM_ROUNDING = 1e-15  # Of the sizes of a sum's terms.


def linear_start(problem: DualProblem, X: Rows, tol: float, pool: Pool) -> Vector | None:
    """From a feasible `problem.a`, return one, with a KKT violation under `tol` if float64 and time allow.

    Return None if the arithmetic overflows, or if a multiplier with no bound grows past `HARD_MARGIN`.
    """
    rows, p, low, high, start, split = problem
    if len(rows) < COPY_SHARE * X.shape[0]:
        X = X[rows]
        rows = np.arange(len(rows))
    moving = np.flatnonzero(low < high)  # A row of weight 0 stays at 0.
    moving = moving[np.lexsort([rows[moving], moving >= split])]  # Each group reads memory from front to back.
    bounded = DualProblem(
        rows[moving],
        p[moving],
        np.nan_to_num(low[moving], neginf=-HARD_MARGIN),
        np.nan_to_num(high[moving], posinf=HARD_MARGIN),
        start[moving],
        int(np.count_nonzero(moving < split)) % len(moving),
    )
    a = start.copy()
    with one_blas_thread(), np.errstate(all="ignore"):
        a[moving] = _solve(bounded, _with_constants(bounded, X, pool), tol)
    return a if (np.abs(a) < np.where(high - low < np.inf, np.inf, HARD_MARGIN)).all() else None


def _with_constants(problem: DualProblem, X: Rows, pool: Pool) -> DesignMatrix:
    """The row of each variable, with a constant column for each group."""
    rows, _, low, high, _, split = problem
    source = pack(X)[0]
    plain = DesignMatrix(source, pool, rows)
    if plain.dense:  # With the sums fixed, a shift of all rows changes nothing.
        plain = DesignMatrix(source, pool, rows, centre=plain.combine(np.ones(plain.n)) / plain.n)
    height = max(HEIGHT**2 * rough_median(plain.norms), LEAST_OFFSET_GAIN / (high - low).sum()) ** 0.5
    second = np.arange(len(rows)) >= split if split else None
    return DesignMatrix(source, pool, rows, height, second, plain.centre)


def _relax(problem: DualProblem, X: DesignMatrix, groups: list[slice]) -> LinearProblem:
    """The problem with a penalty on each offset, and no fixed sums."""
    _, p, low, high, start, _ = problem
    p = p.copy()
    origin = np.zeros(X.d)
    origin[: len(X.centre)] = start.sum() * X.centre
    for column, group in enumerate(groups, -len(groups)):
        p[group] -= p[group].mean()
        origin[column] = -X.arrays.height * start[group].sum()
    unit = np.abs(p).mean() or X.times(origin + X.combine(start)).std() or 1.0
    return LinearProblem(X, p, low, high, high - low, origin, unit=float(unit))


def _solve(problem: DualProblem, X: DesignMatrix, tol: float) -> Vector:
    _, _, low, high, start, split = problem
    groups = [slice(split), slice(split, None)] if split else [slice(None)]
    totals = np.array([start[group].sum() for group in groups])
    offsets = slice(-len(groups), None)
    relaxed = _relax(problem, X, groups)
    origin = relaxed.origin
    a = start.copy()
    w = origin + X.combine(a)

    def feasible() -> Vector:
        restored = a.copy()
        g = relaxed.p - X.times(w)
        for group, total in zip(groups, totals):
            _restore_sum(restored[group], low[group], high[group], g[group], total)
        return restored

    def recentre_and_judge(check: DualityCheck) -> bool:
        """Centre each offset's penalty where the offset is now. Tell whether the problem with fixed sums is solved."""
        origin[offsets] = w[offsets] - X.arrays.height * totals
        # With long rows, a violation of `tol` may be most of the objective. On few features, another round is cheap.
        if not check.violation * relaxed.unit <= tol or (check.gap > tol and few_features(X.d, X.size)):
            return False
        restored = feasible()
        g = relaxed.p - X.times(origin + X.combine(restored))
        rising = np.where(restored < high, g, -np.inf)
        falling = np.where(restored > low, g, np.inf)
        return all(rising[group].max() - falling[group].min() < HEADROOM * tol for group in groups)

    converge(lambda: l2_rounds(relaxed, w, a, tol / 2 / relaxed.unit), (), recentre_and_judge, MAX_ROUNDS, X.pool)
    return feasible() if np.isfinite(w).all() else np.full(len(a), np.nan)


def _restore_sum(a: Vector, low: Vector, high: Vector, g: Vector, total: float) -> None:
    """Make `a` add up to `total`: through the free multipliers if they can, or else through the least reluctant.

    Unlike `kkt.project_feasible`, it spreads the change thinly, so that a point that is nearly optimal stays so.
    """
    missing = total - a.sum()
    bound = high if missing > 0 else low
    share = np.minimum(a - low, high - a)
    if share.sum() > abs(missing):
        a += missing / share.sum() * share
    elif abs(missing) > SUM_ROUNDING * np.abs(a).sum():
        order = np.argsort(-g if missing > 0 else g, kind="stable")
        full = min(np.searchsorted(np.cumsum(np.abs(bound - a)[order]), abs(missing)), len(a) - 1)
        a[order[:full]] = bound[order[:full]]
        a[order[full]] += total - a.sum()
    np.clip(a, low, high, out=a)
