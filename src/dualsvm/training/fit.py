"""From rows and targets to a model: one machine, or one for each pair of classes."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from dualsvm.backends import backend
from dualsvm.backends.cpu import Run
from dualsvm.data import Index, Matrix, Rows, Vector, take
from dualsvm.kernels.formulas import Kernel
from dualsvm.kernels.gram import Gram
from dualsvm.models.model import Model
from dualsvm.problems import Optimality
from dualsvm.runtime.pool import Pool
from dualsvm.runtime.progress import progress
from dualsvm.training import doubts
from dualsvm.training.calibration import calibrate
from dualsvm.training.formulations import Formulation, NuSVC
from dualsvm.training.grams import SMALL, make_gram
from dualsvm.training.machine import Machine, train_machine
from dualsvm.training.settings import Fit, Settings


def fit_single(
    kernel: Any,
    X: Rows,
    y: Vector,
    weight: Vector,
    formulation: Formulation,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
) -> Fit:
    """Regression, or one class (with `y` all zero). The search starts from the multipliers of `previous`."""
    rows, gram = weight.nonzero()[0], make_gram(kernel, X, settings, pool)
    guess = None if previous is None else _by_row(previous, len(y))[0, rows]
    with progress(settings.verbose, "Fitting", 1) as report:
        machine = train_machine(
            gram,
            rows,
            y[rows],
            weight[rows],
            formulation,
            settings,
            pool,
            guess,
            functools.partial(report, 0) if settings.verbose else None,
        )
    model = assemble(kernel, X, rows, np.array([0, len(rows)]), machine.coef[None], np.array([machine.intercept]))
    found = {doubts.MEMORISES: doubts.memorises(kernel, machine), doubts.CONSTANT: doubts.is_constant(machine, y[rows])}
    return Fit(model, machine.optimality, np.array([machine.steps]), [doubt for doubt in found if found[doubt]][:1])


def fit_classifier(
    kernel: Any,
    X: Rows,
    codes: Index,
    weight: Vector,
    formulation: Formulation,
    settings: Settings,
    pool: Pool,
    previous: Model | None = None,
    seed: int | None = None,
) -> Fit:
    """`codes` numbers the classes from 0, and each has some weight. With a `seed`, the model is calibrated."""
    order, starts = by_class(codes, weight)
    k, weight = len(starts) - 1, weight[order]
    if isinstance(formulation, NuSVC):
        _check_nu(formulation.nu, np.add.reduceat(weight, starts[:-1]))
        weight = weight / min(
            1.0, weight.mean()
        )  # The same model, but small weights would shrink its margin under tol.
    pairs, gram = list(itertools.combinations(range(k), 2)), make_gram(kernel, X, settings, pool)
    members = [slice(*bounds) for bounds in itertools.pairwise(starts.tolist())]
    warm = previous is not None and len(previous.n_support) == k
    coef = _by_row(previous, len(codes))[:, order] if previous and warm else np.zeros((k - 1, len(order)))
    intercept, calibration = np.empty(len(pairs)), None if seed is None else np.empty((len(pairs), 2))
    threaded = gram.threadsafe and len(order) > SMALL and min(pool.threads, len(pairs)) > 1
    limits = (
        dataclasses.replace(settings, cache_size=settings.cache_size / min(pool.threads, len(pairs)))
        if threaded
        else settings
    )

    def fit_pair(pair: int, run: Run) -> tuple[Optimality, int, int, bool, bool]:
        (i, j), first, second = pairs[pair], members[pairs[pair][0]], members[pairs[pair][1]]
        rows, weights = np.concatenate([order[first], order[second]]), np.concatenate([weight[first], weight[second]])
        y, count = np.empty(len(rows)), first.stop - first.start
        y[:count], y[count:] = (-1, 1) if k == 2 else (1, -1)
        guess = np.concatenate([coef[j - 1, first], coef[i, second]]) if warm else None
        job = functools.partial(
            _train_pair, y, weights, formulation, limits, guess, None if seed is None else [seed, pair]
        )
        machine, sigmoid = run(job, rows, functools.partial(report, pair) if settings.verbose else None)
        coef[j - 1, first], coef[i, second], intercept[pair] = (
            machine.coef[:count],
            machine.coef[count:],
            machine.intercept,
        )
        if calibration is not None:
            calibration[pair] = sigmoid
        winner = (-1, i, j)[doubts.sole_winner(machine) * int(y[0])]
        return (
            machine.optimality,
            machine.steps,
            winner,
            doubts.memorises(kernel, machine),
            machine.scale < min(2 * settings.tol, 1),
        )

    with progress(settings.verbose, "Fitting", len(pairs)) as report:
        results = backend(settings.backend).each_pair(fit_pair, len(pairs), gram, threaded, pool)
        optimality, steps, winners, memorised, no_margin = zip(*results)
    found = {
        doubts.NO_MARGIN: any(no_margin),
        doubts.MEMORISES: all(memorised),
        doubts.ONE_LABEL: any(winners.count(winner) == k - 1 for winner in set(winners) - {-1}),
    }
    model = assemble(kernel, X, order, starts, coef, intercept, calibration)
    return Fit(model, worst(optimality), np.array(steps), [doubt for doubt in found if found[doubt]][:1])


def _train_pair(
    y: Vector,
    weight: Vector,
    formulation: Formulation,
    limits: Settings,
    guess: Vector | None,
    seed: list[int] | None,
    gram: Gram,
    rows: Index,
    pool: Pool,
    report: Any,
) -> tuple[Machine, tuple[float, float] | None]:
    """A machine and, with a `seed`, its sigmoid. A back end may run this in another process."""
    machine = train_machine(gram, rows, y, weight, formulation, limits, pool, guess, report)
    if seed is None:
        return machine, None
    C = getattr(formulation, "C", 1 / machine.scale)
    sigmoid = calibrate(gram, rows, y, weight, C, machine, limits, pool, np.random.default_rng(seed))
    if pool.should_stop():  # The folds were cut short.
        machine = machine._replace(optimality=machine.optimality._replace(converged=False))
    return machine, sigmoid


def by_class(codes: Index, weight: Vector) -> tuple[Index, Index]:
    """The rows that have weight, grouped by class, and where each class starts and the last one ends."""
    rows = weight.nonzero()[0]
    counts = np.bincount(codes[rows] + 1)
    return rows[codes[rows].astype(np.min_scalar_type(len(counts))).argsort(kind="stable")], counts.cumsum()


def assemble(
    kernel: Any, X: Rows, rows: Index, starts: Index, coef: Matrix, intercept: Vector, calibration: Matrix | None = None
) -> Model:
    """Keep those of `rows`, grouped as `by_class` gives them, that have a multiplier in some machine."""
    used = np.nonzero(coef.any(axis=0))[0]
    support, ends = rows[used], used.searchsorted(starts)
    vectors = take(X, support) if callable(kernel) else np.empty((0, 0))
    if isinstance(kernel, Kernel):
        vectors = np.asarray(vectors, np.float64) if isinstance(vectors, np.ndarray) else vectors
    return Model(kernel, support, vectors, ends[1:] - ends[:-1], coef.take(used, axis=1), intercept, calibration)


def worst(results: tuple[Optimality, ...]) -> Optimality:
    violations, gaps, converged = zip(*results)
    return Optimality(max(violations), max(gaps), all(converged))


def _by_row(model: Model, n: int) -> Matrix:
    """`dual_coef` with a column for each of `n` training rows. Any guess is safe, so the rows may have changed."""
    coef, known = np.zeros((len(model.dual_coef), n)), model.support < n
    coef[:, model.support[known]] = model.dual_coef[:, known]
    return coef


def _check_nu(nu: float, totals: Vector) -> None:
    largest = 2 * totals.min() / (totals.min() + totals.max())
    if nu > largest * (1 + 1e-12):
        digits = 10.0 ** (3 - np.floor(np.log10(largest)))  # Rounded down, so that the advice works.
        raise ValueError(
            f"specified nu is infeasible: the smallest class must hold nu / 2 of each of its pairs, so the largest"
            f" feasible nu is {np.floor(largest * digits + 1e-9) / digits:g}."
        )
