"""The kernel estimators' dual with a linear kernel, whose offsets carry no penalty.

Each group's offset is the weight of a constant column. Its penalty is centred afresh after each round, so it
vanishes at the optimum, and the group's sum of multipliers tends to the value that the problem fixes.
"""

import numpy as np

from dualsvm.rows import Index, Rows, Vector
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.design_matrix import DesignMatrix, pack
from dualsvm.solvers.linear.newton import few_features
from dualsvm.solvers.linear.problem import DualityCheck, LinearProblem, rough_median
from dualsvm.solvers.linear.rounds import converge, l2_rounds
from dualsvm.solvers.tasks import DualProblem

MAX_ROUNDS = 1000
HARD_MARGIN = 1e6  # Stands in for an infinite bound. If no multiplier reaches it, it made no difference.


def _restore_sum(a: Vector, low: Vector, high: Vector, g: Vector, total: float) -> None:
    """Make `a` add up to `total`: through the free multipliers if they can, or else through the least reluctant."""
    missing = total - a.sum()
    bound = high if missing > 0 else low
    room = np.abs(bound - a)
    share = np.minimum(a - low, high - a)
    if share.sum() > abs(missing):
        a += missing / share.sum() * share
    elif abs(missing) > 1e-15 * np.abs(a).sum():
        order = np.argsort(-g if missing > 0 else g, kind="stable")
        full = min(np.searchsorted(np.cumsum(room[order]), abs(missing)), len(a) - 1)
        a[order[:full]] = bound[order[:full]]
        a[order[full]] += total - a.sum()
    np.clip(a, low, high, out=a)


def _violation(a: Vector, low: Vector, high: Vector, g: Vector) -> float:
    return np.where(a < high, g, -np.inf).max() - np.where(a > low, g, np.inf).min()


def _table(X: Rows, rows: Index, split: int, total_C: float, pool: Pool) -> tuple[DesignMatrix, float]:
    """The row of each variable, with a constant column for each group; and the height of those columns."""
    source = pack(X)[0]
    table = DesignMatrix(source, pool, rows)
    if table.dense:  # With the sums fixed, a shift of all rows changes nothing.
        table = DesignMatrix(source, pool, rows, centre=table.combine(np.ones(table.n)) / table.n)
    # Tall columns free the offsets sooner, but worsen the condition of Newton's equations.
    height = max(4 * rough_median(table.norms), 100 / total_C) ** 0.5
    return DesignMatrix(
        source, pool, rows, height, np.arange(len(rows)) >= split if split else None, table.centre
    ), height


def _relax(problem: DualProblem, table: DesignMatrix, height: float, groups: list[slice]) -> LinearProblem:
    """The problem with a penalty on each offset, and no fixed sums."""
    _, p, low, high, start, _ = problem
    p, origin = p.copy(), np.zeros(table.d)
    origin[: len(table.centre)] = start.sum() * table.centre
    for column, group in enumerate(groups, -len(groups)):
        p[group] -= p[group].mean()
        origin[column] = -height * start[group].sum()
    unit = np.abs(p).mean() or table.times(origin + table.combine(start)).std() or 1.0
    return LinearProblem(table, p, low, high, high - low, origin, unit=float(unit))


def linear_start(problem: DualProblem, X: Rows, tol: float, pool: Pool) -> Vector | None:
    """From a feasible `problem.a`, return one, with a KKT violation under `tol` if float64 and time allow.

    Return None if the arithmetic overflows, or if a multiplier with no bound grows past `HARD_MARGIN`.
    """
    rows, p, low, high, start, split = problem
    if 3 * len(rows) < X.shape[0]:  # A small pair of classes is read faster from a copy, and may have fewer columns.
        X, rows = X[rows], np.arange(len(rows))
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
    a[moving] = _solve(bounded, X, tol, pool)
    return a if (np.abs(a) < np.where(high - low < np.inf, np.inf, HARD_MARGIN)).all() else None


def _solve(problem: DualProblem, X: Rows, tol: float, pool: Pool) -> Vector:
    rows, _, low, high, start, split = problem
    groups = [slice(split), slice(split, None)] if split else [slice(None)]
    with one_blas_thread(), np.errstate(all="ignore"):
        table, height = _table(X, rows, split, (high - low).sum(), pool)
        relaxed = _relax(problem, table, height, groups)
        origin, offsets = relaxed.origin, slice(-len(groups), None)
        totals = np.array([start[group].sum() for group in groups])
        narrow = few_features(table.d, table.size)
        a = start.copy()
        w = origin + table.combine(a)

        def feasible() -> Vector:
            out, g = a.copy(), relaxed.p - table.times(w)
            for group, total in zip(groups, totals):
                _restore_sum(out[group], low[group], high[group], g[group], total)
            return out

        def done(check: DualityCheck) -> bool:
            origin[offsets] = w[offsets] - height * totals
            # With long rows, a violation of `tol` may be most of the objective. Another round is cheap here.
            if not check.violation * relaxed.unit <= tol or (narrow and check.gap > tol):
                return False
            out = feasible()
            g = relaxed.p - table.times(origin + table.combine(out))
            return all(_violation(out[k], low[k], high[k], g[k]) < 0.9 * tol for k in groups)

        converge(lambda: l2_rounds(relaxed, w, a, tol / 2 / relaxed.unit), (), done, MAX_ROUNDS, pool)
        return feasible() if np.isfinite(w).all() else np.full(len(a), np.nan)
