"""From rows and targets to a least-squares model, and to the value of each row when it is left out."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.base import SMALL
from dualsvm.gram.builtin import BuiltinGram
from dualsvm.gram.prediction import on_cpu
from dualsvm.kernels.formulas import Linear
from dualsvm.model.model import Model
from dualsvm.model.numpy_gram import shift
from dualsvm.rows import Index, Matrix, Rows, Vector, row_count, spans, take
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.least_squares import Solution, megabytes, solve_least_squares
from dualsvm.solvers.tasks import Settings
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit, Part, far_centre, finish
from dualsvm.training.machines import NOT_FINITE, OUTCOME, Trained, note_symptoms
from dualsvm.training.problems import Problem, nonzero

LOOSE = 1e-13  # An error in the kernel's values that so many support vectors would add up to more than `tol`.


def fit_least_squares(
    kernel: Any,
    X: Rows,
    codes: Index | None,
    targets: Matrix | None,
    cost: Vector,
    leave_one_out: bool,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
) -> tuple[Fit, Matrix | None]:
    """One machine for each pair of the classes in `codes`, or else for each column of `targets`.

    `cost` is C times each row's weight. The left-out values have a row for each row and a column for each machine.
    """
    problem = Problem(cost, codes, targets)
    guesses = problem.guesses(previous)
    count = len(problem.sizes)
    largest = int(problem.sizes.max())
    if leave_one_out and megabytes(largest) > settings.cache_size:
        raise ValueError(
            f"leave_one_out needs the whole factor of {largest:,} rows in memory."
            f" Raise cache_size to {math.ceil(megabytes(largest))}, or use cross-validation."
        )
    centre = far_centre(kernel, X)
    gram = backend(settings.backend).gram(kernel, X if centre is None else shift(X, centre), pool).exact(pool)
    if isinstance(gram, BuiltinGram) and gram.layout.error > LOOSE:
        gram = gram.refine(pool) or gram
    systems = spans(count, 1 if targets is None else count)  # The machines of each have the same rows.

    def solve(system: slice) -> tuple[Part, Index, Solution]:
        machines, entries = problem.machines(system, guesses)
        rows = machines.rows[: machines.starts[1]]
        y = machines.y.reshape(-1, len(rows))
        guess = None if machines.guess is None else machines.guess.reshape(y.shape)
        tell = functools.partial(report, system) if settings.verbose else None
        with np.errstate(all="ignore"):
            found = solve_least_squares(gram, rows, y, 1 / cost[rows], settings, pool, guess, leave_one_out, tell)
        if not np.isfinite(found.b).all():
            raise FloatingPointError
        trained = Trained(found.a.ravel(), found.values.ravel(), _outcomes(found, settings.tol))
        note_symptoms(machines, trained, targets is not None)
        report(system, float(found.converged.all()), "")
        return Part(nonzero(entries, trained.coef), trained.outcomes), rows, found

    # Pairs share the threads if the cache holds a factor for each thread. Otherwise each pair uses them all in turn.
    has_room = min(pool.threads, len(systems)) * megabytes(largest) <= settings.cache_size
    is_threaded = gram.callers != 1 and has_room and largest > SMALL // 2
    with one_blas_thread(), progress(settings.verbose, "Fitting", count) as report:
        try:
            parts, rows, solutions = zip(*(pool.map(solve, systems) if is_threaded else map(solve, systems)))
        except FloatingPointError:
            raise ValueError(NOT_FINITE) from None
    fit = finish(problem, parts, kernel, X, centre, pool)
    violation = float(np.concatenate([found.violation for found in solutions]).max())  # In the unit of `tol`.
    fit = fit._replace(optimality=fit.optimality._replace(kkt_violation=violation))
    if (
        isinstance(kernel, Linear)
        and not fit.optimality.converged
        and violation < settings.tol
        and not pool.should_stop()
    ):
        converged = _measured_violations(fit.model, problem, X) < fit.outcomes["tol"]
        fit.outcomes["converged"] = converged
        fit = fit._replace(optimality=fit.optimality._replace(converged=bool(converged.all())))
    if fit.diagnostics == [Diagnostic("constant")]:  # There is no epsilon to blame.
        fit = fit._replace(diagnostics=[Diagnostic("constant_least_squares")])
    if not leave_one_out:
        return fit, None
    values = _unseen_values(fit.model, X, rows, pool)
    for system, own, found in zip(systems, rows, solutions):
        values[own, system] = found.left_out.T
    return fit, values


def _outcomes(found: Solution, tol: float) -> Matrix:
    outcomes = np.zeros(len(found.b), OUTCOME)
    outcomes["violation"] = found.violation * found.unit
    outcomes["tol"] = tol * found.unit
    outcomes["gap"] = found.gap
    outcomes["converged"] = found.converged
    outcomes["steps"] = found.steps
    outcomes["b"] = found.b
    outcomes["scale"] = 1.0
    return outcomes


def _measured_violations(model: Model, problem: Problem, X: Rows) -> Vector:
    """For a linear kernel: each machine's violation, the larger by its own values and in extended precision.

    The bound on rounding is some ten times too wide, which on unscaled features would often decide.
    """
    guesses = problem.guesses(model)
    violations = np.empty(len(problem.sizes))
    for number in range(len(violations)):
        machine, _ = problem.machines(slice(number, number + 1), guesses)
        assert machine.guess is not None
        rows = X[machine.rows]
        own = model.machine(number).decision(rows)[:, 0]
        extended = rows @ (machine.guess.astype(np.longdouble) @ rows)
        violations[number] = np.ptp(machine.y - machine.guess / machine.weight - [own, extended], axis=1).max()
    return violations


def _unseen_values(model: Model, X: Rows, rows: Sequence[Index], pool: Pool) -> Matrix:
    """A machine that never saw a row gives it its ordinary value. `rows` are those of each system."""
    every = np.arange(row_count(X))
    values = np.full((len(every), len(model.intercept)), np.nan)
    unseen = every if len(rows) > 1 else np.setdiff1d(every, rows[0])
    with contextlib.suppress(Stopped):
        if len(unseen):
            values[unseen] = on_cpu(model).decision(take(X, unseen), pool)
    return values
