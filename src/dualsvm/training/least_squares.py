"""From rows and targets to a least-squares model, and to the value of each row when it is left out."""

import functools
import math
from typing import Any

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.base import SMALL
from dualsvm.gram.prediction import on_cpu
from dualsvm.model.model import Model
from dualsvm.model.numpy_gram import shift
from dualsvm.rows import Index, Matrix, Rows, Vector, take
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.least_squares import megabytes, solve_least_squares
from dualsvm.solvers.tasks import Settings
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit, Part, far_centre, finish
from dualsvm.training.machines import NOT_FINITE, OUTCOME, Trained, note_symptoms
from dualsvm.training.problems import Problem, nonzero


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
    problem = Problem(cost, codes) if y is None else Problem(cost, targets=y[:, None])
    guesses, count, largest = problem.guesses(previous), len(problem.sizes), int(problem.sizes.max())
    if leave_one_out and megabytes(largest) > settings.cache_size:
        raise ValueError(
            f"leave_one_out needs the whole factor of {largest:,} rows in memory."
            f" Raise cache_size to {math.ceil(megabytes(largest))}, or use cross-validation."
        )
    centre = far_centre(kernel, X)
    gram = backend(settings.backend).gram(kernel, X if centre is None else shift(X, centre), pool).exact(pool)
    parts: dict[int, Part] = {}

    def fit_pair(pair: int) -> tuple[Index, Vector]:
        machine, entries = problem.machines(slice(pair, pair + 1), guesses)
        rows, target, guess = machine.rows, machine.y, machine.guess
        tell = functools.partial(report, pair) if settings.verbose else None
        with np.errstate(all="ignore"):
            found = solve_least_squares(gram, rows, target, 1 / cost[rows], settings, pool, guess, leave_one_out, tell)
        if not np.isfinite(found.b):
            raise FloatingPointError
        outcome = np.zeros(1, OUTCOME)
        outcome["violation"], outcome["gap"], outcome["converged"] = found.optimality
        outcome["tol"], outcome["steps"], outcome["b"], outcome["scale"] = settings.tol, found.steps, found.b, 1.0
        note_symptoms(machine, Trained(found.a, found.values, outcome), y is not None)
        parts[pair] = Part(nonzero(entries, found.a), outcome)
        report(pair, float(found.optimality.converged), "")
        return rows, found.left_out

    # Pairs share the threads if the cache holds a factor for each thread. Otherwise each pair uses them all in turn.
    room = min(pool.threads, count) * megabytes(largest) <= settings.cache_size
    threaded = gram.callers != 1 and room and largest > SMALL // 2
    with one_blas_thread(), progress(settings.verbose, "Fitting", count) as report:
        try:
            results = pool.map(fit_pair, range(count)) if threaded else list(map(fit_pair, range(count)))
        except FloatingPointError:
            raise ValueError(NOT_FINITE) from None
    fit = finish(problem, [parts[pair] for pair in range(count)], kernel, X, centre, pool)
    if fit.diagnostics == [Diagnostic("constant")]:  # There is no epsilon to blame.
        fit = fit._replace(diagnostics=[Diagnostic("constant_least_squares")])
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
