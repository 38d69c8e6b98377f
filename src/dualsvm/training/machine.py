"""One machine: one dual problem on some of the training rows."""

import math
from typing import NamedTuple

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.gram.duplicates import WORTHWHILE, number_distinct
from dualsvm.model.model import Optimality
from dualsvm.rows import Index, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.problems import stretch
from dualsvm.solvers.solve import Limits
from dualsvm.training.choice import solve_best
from dualsvm.training.formulations import Formulation
from dualsvm.training.grams import NOT_FINITE


class Machine(NamedTuple):
    coef: Vector  # One for each of its rows.
    intercept: float
    values: Vector  # f(x) at its rows.
    scale: float  # What the solver's multipliers were divided by.
    optimality: Optimality
    steps: int
    error: float = 0.0  # Of the values, as `Certificate` measures it.
    objective: float = math.nan  # The dual's, over scale squared.
    tube: float = math.nan  # Half the distance between the offsets of two groups: a nu-SVR's epsilon.
    sigmoid: tuple[float, float] | None = None


def train_machine(
    gram: Gram,
    rows: Index,
    y: Vector,
    weight: Vector,
    formulation: Formulation,
    limits: Limits,
    pool: Pool,
    guess: Vector | Machine | None = None,
    report: TaskReport | None = None,
) -> Machine:
    """`y` and `weight` have one entry for each of `rows`. A row of weight 0 only has its value computed.

    `guess` is a coefficient for each, or the same machine at a smaller C.
    """
    copies, weights, firsts = gram.duplicate_rows(pool) if len(rows) >= WORTHWHILE else None, weight, slice(None)
    start = guess.coef if isinstance(guess, Machine) else guess
    if copies is not None:  # A weight is a repeat count, so rows with equal features and targets become one.
        numbers, firsts = number_distinct(copies[rows], y)
        rows, y, weights = rows[firsts], y[firsts], np.bincount(numbers, weight)
        start = None if start is None else np.bincount(numbers, start)
    centre = min(max(0.0, y.min()), y.max())  # A target far from 0 would take the gradient's digits. It moves only b.
    problem = formulation.pose(y - centre, weights)
    start = None if start is None else formulation.guess(problem, start)
    if isinstance(guess, Machine) and start is not None:
        Ka = np.resize(guess.values[firsts] - guess.intercept, len(start))  # In regression, each row stands twice.
        known = stretch(problem, start, Ka, guess.error)
        problem, start = problem._replace(known=known), known.a
    solution = solve_best(problem, start, gram, rows, limits, pool, report)
    if math.isnan(solution.optimality.kkt_violation):
        raise ValueError(NOT_FINITE)
    (b, scale), (first, second), n = formulation.read(solution, limits.tol), solution.offsets.tolist(), len(rows)
    coef = solution.a if problem.rows is None else np.bincount(problem.rows, solution.a)
    values = problem.p[:n] - solution.gradient[:n] + b
    if copies is not None:
        coef, values = _share(coef, numbers, getattr(formulation, "C", 1.0) * weight), values[numbers]
    if scale != 1:
        coef, b, values = coef / scale, b / scale, values / scale
    figures = solution.steps, solution.error, solution.objective / scale**2, abs(first - second) / 2
    return Machine(coef, b + centre, values + centre, scale, solution.optimality, *figures)


@leaf
def _share(coef: Vector, numbers: Index, bounds: Vector) -> Vector:
    """Hand each merged multiplier back to its rows, filling one after another so that few become support vectors."""
    left, shares = np.abs(coef), np.zeros(len(numbers))
    for t, number in enumerate(numbers):
        rounding = 1e-13 * abs(coef[number])
        if left[number] > rounding:
            share = bounds[t] if left[number] > bounds[t] - rounding else left[number]
            shares[t], left[number] = np.copysign(share, coef[number]), left[number] - share
    return shares
