"""From rows and targets to a least-squares model, and to the value of each row when it is left out."""

import functools
import math
from typing import Any

import numpy as np

from dualsvm.gram.base import SMALL
from dualsvm.gram.prediction import on_cpu
from dualsvm.model.model import Model
from dualsvm.rows import Index, Matrix, Rows, Vector, take
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.least_squares import megabytes, solve_least_squares
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.grams import NOT_FINITE, make_gram
from dualsvm.training.lineup import Lineup
from dualsvm.training.machine import Machine
from dualsvm.training.settings import Fit, Settings


def fit_least_squares(
    kernel: Any,
    X: Rows,
    codes: Index,
    y: Vector | None,
    cost: Vector,
    leave_one_out: bool,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
) -> tuple[Fit, Matrix | None]:
    """One machine for each pair of the classes in `codes`; or one for the target `y`, with `codes` all zero.

    `cost` is C times each row's weight. The left-out values have a row for each row and a column for each machine.
    """
    lineup = Lineup(kernel, cost, codes, y)
    lineup.start_from(previous)
    count = len(lineup.pairs)
    largest = int(np.sort(np.diff(lineup.starts))[-2:].sum())  # The rows of the largest pair.
    if leave_one_out and megabytes(largest) > settings.cache_size:
        raise ValueError(
            f"leave_one_out needs the whole factor of {largest:,} rows in memory."
            f" Raise cache_size to {math.ceil(megabytes(largest))}, or use cross-validation."
        )
    gram = make_gram(kernel, X, settings, pool).exact(pool)

    def fit_pair(pair: int) -> tuple[Index, Vector]:
        rows, target, guess = lineup.pose(pair)
        tell = functools.partial(report, pair) if settings.verbose else None
        with np.errstate(all="ignore"):
            found = solve_least_squares(gram, rows, target, 1 / cost[rows], settings, pool, guess, leave_one_out, tell)
        if not np.isfinite(found.b):
            raise FloatingPointError
        lineup.record(pair, Machine(found.a, found.b, found.values, 1.0, found.optimality, found.steps), target)
        report(pair, float(found.optimality.converged), "")
        return rows, found.left_out

    # Pairs share the threads if the cache holds a factor for each thread. Otherwise each pair uses them all in turn.
    room = min(pool.threads, count) * megabytes(largest) <= settings.cache_size
    threaded = gram.threadsafe and room and largest > SMALL // 2
    with one_blas_thread(), progress(settings.verbose, "Fitting", count) as report:
        try:
            results = pool.map(fit_pair, range(count)) if threaded else list(map(fit_pair, range(count)))
        except FloatingPointError:
            raise ValueError(NOT_FINITE) from None
    fit = lineup.finish(X, settings.tol, pool)
    if fit.doubts == [Diagnostic("constant")]:  # There is no epsilon to blame.
        fit = fit._replace(doubts=[Diagnostic("constant_least_squares")])
    return fit, _left_out(fit.model, X, len(codes), results, pool) if leave_one_out else None


def _left_out(model: Model, X: Rows, n: int, results: list[tuple[Index, Vector]], pool: Pool) -> Matrix:
    """A machine that never saw a row gives it its ordinary value."""
    values = np.full((n, len(results)), np.nan)
    unseen = np.arange(n) if len(results) > 1 else np.setdiff1d(np.arange(n), results[0][0])
    try:
        if len(unseen):
            values[unseen] = on_cpu(model).decision(take(X, unseen), pool)
    except Stopped:
        return values
    for pair, (rows, left_out) in enumerate(results):
        values[rows, pair] = left_out
    return values
