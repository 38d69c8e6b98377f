"""From rows and targets to a least-squares model, and to the value of each row when it is left out."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from dualsvm.data import Index, Matrix, Rows, Vector, take
from dualsvm.models.model import Model
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.pool import Pool, Stopped
from dualsvm.runtime.progress import progress
from dualsvm.solvers.least_squares import megabytes, solve_least_squares
from dualsvm.training import doubts
from dualsvm.training.fit import _by_row, assemble, by_class, worst
from dualsvm.training.grams import NOT_FINITE, SMALL, make_gram
from dualsvm.training.machine import Machine
from dualsvm.training.settings import Fit, Settings

CONSTANT = "The model predicts almost a constant. Likely causes: C or gamma is too small, or features are not scaled."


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
    order, starts = by_class(codes, cost)
    k, members = len(starts) - 1, np.split(order, starts[1:-1])
    pairs = list(itertools.combinations(range(k), 2)) or [(0, 0)]
    largest = int(np.sort(np.diff(starts))[-2:].sum())
    if leave_one_out and megabytes(largest) > settings.cache_size:
        raise ValueError(
            f"leave_one_out needs the whole factor of {largest:,} rows in memory."
            f" Raise cache_size to {math.ceil(megabytes(largest))}, or use cross-validation."
        )
    gram = make_gram(kernel, X, settings, pool).exact(pool)
    warm = previous is not None and len(previous.n_support) == k
    coef = _by_row(previous, len(codes)) if previous and warm else np.zeros((max(1, k - 1), len(codes)))

    def fit_pair(pair: int) -> tuple[Machine, Index, Vector]:
        i, j = pairs[pair]
        rows = members[0] if k == 1 else np.concatenate([members[i], members[j]])
        target = np.where(codes[rows] == (j if k == 2 else i), 1.0, -1.0) if y is None else y[rows]
        where = np.where(codes[rows] == i, j - 1, i), rows
        guess, tell = coef[where] if warm else None, functools.partial(report, pair) if settings.verbose else None
        with np.errstate(all="ignore"):
            found = solve_least_squares(gram, rows, target, 1 / cost[rows], settings, pool, guess, leave_one_out, tell)
        if not np.isfinite(found.b):
            raise FloatingPointError
        coef[where] = found.a
        report(pair, float(found.optimality.converged), "")
        return Machine(found.a, found.b, found.values, 1.0, found.optimality, found.steps), rows, found.left_out

    # Pairs share the threads if the cache holds a factor for each thread. Otherwise each pair uses them all in turn.
    room = min(pool.threads, len(pairs)) * megabytes(largest) <= settings.cache_size
    threaded = gram.threadsafe and room and largest > SMALL // 2
    with one_blas_thread(), progress(settings.verbose, "Fitting", len(pairs)) as report:
        try:
            results = pool.map(fit_pair, range(len(pairs))) if threaded else list(map(fit_pair, range(len(pairs))))
        except FloatingPointError:
            raise ValueError(NOT_FINITE) from None
    machines = [machine for machine, _, _ in results]
    model = assemble(kernel, X, order, starts, coef[:, order], np.array([machine.intercept for machine in machines]))
    optimality, steps = worst(tuple(machine.optimality for machine in machines)), [each.steps for each in machines]
    fit = Fit(model, optimality, np.array(steps), _doubts(kernel, machines, pairs, None if y is None else y[order]))
    return fit, _left_out(model, X, len(codes), results, pool) if leave_one_out else None


def _left_out(model: Model, X: Rows, n: int, results: list[tuple[Machine, Index, Vector]], pool: Pool) -> Matrix:
    """A machine that never saw a row gives it its ordinary value."""
    values = np.full((n, len(results)), np.nan)
    unseen = np.arange(n) if len(results) > 1 else np.setdiff1d(np.arange(n), results[0][1])
    try:
        if len(unseen):
            values[unseen] = model.decision(take(X, unseen), pool)
    except Stopped:
        return values
    for pair, (_, rows, left_out) in enumerate(results):
        values[rows, pair] = left_out
    return values


def _doubts(kernel: Any, machines: list[Machine], pairs: list[tuple[int, int]], y: Vector | None) -> list[str]:
    if all(doubts.memorises(kernel, machine) for machine in machines):
        return [doubts.MEMORISES]
    if y is not None:
        return [CONSTANT] if doubts.is_constant(machines[0], y) else []
    winners = [pair[side < 0] for pair, side in zip(pairs, map(doubts.sole_winner, machines)) if side]
    return [doubts.ONE_LABEL] if winners and np.bincount(winners).max() == pairs[-1][1] else []
