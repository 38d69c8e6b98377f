"""The kernel estimators' dual with a linear kernel, whose offsets carry no penalty.

Each group's offset is the weight of a constant column. Its penalty is centred afresh after each round, so it
vanishes at the optimum, and the group's sum of multipliers tends to the value that the problem fixes.
"""

import numpy as np

from dualsvm.data import Rows, Vector
from dualsvm.problems import DualProblem
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.pool import Pool
from dualsvm.solvers.linear.hessian import few_features
from dualsvm.solvers.linear.packing import repack
from dualsvm.solvers.linear.problem import Certificate, LinearProblem
from dualsvm.solvers.linear.rounds import converge, l2_rounds
from dualsvm.solvers.linear.table import Table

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


def _relax(problem: DualProblem, X: Rows, groups: list[slice], pool: Pool) -> tuple[LinearProblem, float]:
    """The problem with a penalised constant column for each group, and the height of those columns."""
    p, low, high, start, _, rows = problem
    if len(groups) > 1 and rows is not None:
        X, rows = X[rows], None  # A row's two variables need different columns.
    member = np.zeros((X.shape[0], len(groups)))
    for k, group in enumerate(groups):
        member[group, k] = 1
    source, _ = repack(X, member)
    origin, C = np.zeros(source.shape[1]), high - low
    if dense := isinstance(source, np.ndarray):  # With the sums fixed, a shift of all rows changes nothing.
        origin[: -len(groups)] = source[:, : -len(groups)].mean(axis=0)
        source -= origin
        origin *= start.sum()
    table = Table(source, pool, rows)
    # Tall columns free the offsets sooner, but worsen the condition of Newton's equations.
    typical = float(np.median(Table(source, pool).norms)) - 1
    height = max(4 * typical, 100 / C.sum()) ** 0.5
    if dense:
        source[:, -len(groups) :] *= height
    else:
        source.data[source.indptr[1:] - 1] = height
    p = p.copy()
    for group in groups:
        p[group] -= p[group].mean()
    origin[-len(groups) :] = [-height * start[group].sum() for group in groups]
    unit = np.abs(p).mean() or table.times(origin + table.combine(start)).std() or 1.0
    return LinearProblem(table, p, low, high, C, 0.0, origin, unit, height if len(groups) == 1 else 0.0), height


def linear_start(problem: DualProblem, X: Rows, tol: float, pool: Pool) -> Vector | None:
    """Return feasible multipliers for the linear kernel, with a KKT violation under `tol` if float64 and time allow.

    Return None if the arithmetic overflows, or if a multiplier with no bound grows past `HARD_MARGIN`.
    """
    p, low, high, start, split, rows = problem
    a, moving = start.copy(), np.flatnonzero(low < high)  # A row of weight 0 stays at 0.
    if len(moving) < len(a):
        split, rows = int(np.searchsorted(moving, split)), moving if rows is None else rows[moving]
    low, high = np.nan_to_num(low[moving], neginf=-HARD_MARGIN), np.nan_to_num(high[moving], posinf=HARD_MARGIN)
    a[moving] = _solve(DualProblem(p[moving], low, high, start[moving], split % len(moving), rows), X, tol, pool)
    return a if (np.abs(a) < np.where(problem.high - problem.low < np.inf, np.inf, HARD_MARGIN)).all() else None


def _solve(problem: DualProblem, X: Rows, tol: float, pool: Pool) -> Vector:
    _, low, high, start, split, _ = problem
    groups = [slice(split), slice(split, None)] if split else [slice(None)]
    with one_blas_thread(), np.errstate(all="ignore"):
        relaxed, height = _relax(problem, X, groups, pool)
        table, origin, offsets = relaxed.X, relaxed.origin, slice(-len(groups), None)
        a, totals = start.copy(), np.array([start[group].sum() for group in groups])
        w, narrow = origin + table.combine(a), few_features(table.d, table.size)

        def feasible() -> Vector:
            out, g = a.copy(), relaxed.p - table.times(w)
            for group, total in zip(groups, totals):
                _restore_sum(out[group], low[group], high[group], g[group], total)
            return out

        def done(certificate: Certificate) -> bool:
            origin[offsets] = w[offsets] - height * totals
            # With long rows, a violation of `tol` may be most of the objective. Another round is cheap here.
            if not certificate.violation * relaxed.unit <= tol or (narrow and certificate.gap > tol):
                return False
            out = feasible()
            g = relaxed.p - table.times(origin + table.combine(out))
            return all(_violation(out[k], low[k], high[k], g[k]) < 0.9 * tol for k in groups)

        converge(lambda: l2_rounds(relaxed, w, a, tol / 2 / relaxed.unit), (), done, MAX_ROUNDS, pool)
        return feasible() if np.isfinite(w).all() else np.full(len(a), np.nan)
