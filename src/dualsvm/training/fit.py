"""From rows and targets to a model: one machine, or one for each pair of classes."""

import dataclasses
import functools
from typing import Any

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.backends import Run
from dualsvm.gram.base import Gram
from dualsvm.model.model import Model
from dualsvm.rows import Index, Rows, Vector
from dualsvm.runtime.progress import TaskReport, progress
from dualsvm.runtime.threads import Pool
from dualsvm.training.calibration import calibrate
from dualsvm.training.formulations import Formulation, NuSVC, OneClass
from dualsvm.training.grams import make_gram
from dualsvm.training.lineup import Lineup
from dualsvm.training.machine import Machine, train_machine
from dualsvm.training.settings import Fit, Settings
from dualsvm.training.small_pairs import solve_small_pairs


@dataclasses.dataclass
class Job:
    """Train one machine and, with a `seed`, its sigmoid. A back end may call this in another process."""

    y: Vector
    weight: Vector
    formulation: Formulation
    limits: Settings
    guess: Vector | Machine | None
    seed: list[int] | None

    def __call__(self, gram: Gram, rows: Index, pool: Pool, report: TaskReport | None) -> Machine:
        y, weight, formulation, limits, guess, seed = vars(self).values()
        machine = train_machine(gram, rows, y, weight, formulation, limits, pool, guess, report)
        if seed is None:
            return machine
        C, rng = getattr(formulation, "C", 1 / machine.scale), np.random.default_rng(seed)
        sigmoid = calibrate(gram, rows, y, weight, C, machine, limits, pool, rng)
        finished = machine.optimality.converged and not pool.should_stop()  # The folds may have been cut short.
        return machine._replace(sigmoid=sigmoid, optimality=machine.optimality._replace(converged=finished))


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
    if isinstance(formulation, OneClass):  # Its values grow with the weights, so small weights need a tol to match.
        settings = dataclasses.replace(settings, tol=settings.tol * _unit(weight))
    return _fit(Lineup(kernel, weight, None, y), X, weight, formulation, settings, pool, previous, None)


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
    if isinstance(formulation, NuSVC):
        _check_nu(formulation.nu, np.trim_zeros(np.bincount(codes, weight), "b"))
        weight = weight / _unit(weight)  # The same model, but small weights would shrink its margin under tol.
    return _fit(Lineup(kernel, weight, codes), X, weight, formulation, settings, pool, previous, seed)


def _fit(
    lineup: Lineup,
    X: Rows,
    weight: Vector,
    formulation: Formulation,
    settings: Settings,
    pool: Pool,
    previous: Model | None,
    seed: int | None,
) -> Fit:
    lineup.start_from(previous)
    gram = make_gram(lineup.kernel, X, settings, pool)
    left = solve_small_pairs(lineup, gram, weight, formulation, settings, seed, pool)
    threads = max(1, min(pool.threads, len(left))) if lineup.suits_threads(gram) else 1
    limits = settings if threads == 1 else dataclasses.replace(settings, cache_size=settings.cache_size / threads)

    def fit_pair(task: int, run: Run) -> None:
        rows, y, guess = lineup.pose(pair := left[task])
        job = Job(y, weight[rows], formulation, limits, guess, None if seed is None else [seed, pair])
        lineup.record(pair, run(job, rows, functools.partial(report, task) if settings.verbose else None), y)

    with progress(settings.verbose, "Fitting", len(left) or 1) as report:
        report(0, float(not left), "")
        backend(settings.backend).each_pair(fit_pair, len(left), gram, threads > 1, pool)
    return lineup.finish(X, settings.tol, pool)


def _unit(weight: Vector) -> float:
    """The typical weight of a row, if that is under 1."""
    return min(1.0, weight.sum() / np.count_nonzero(weight))


def _check_nu(nu: float, totals: Vector) -> None:
    largest = 2 * totals.min() / (totals.min() + totals.max())
    if nu > largest * (1 + 1e-12):
        digits = 10.0 ** (3 - np.floor(np.log10(largest)))  # Rounded down, so that the advice works.
        raise ValueError(
            f"specified nu is infeasible: the smallest class must hold nu / 2 of each of its pairs, so the largest"
            f" feasible nu is {np.floor(largest * digits + 1e-9) / digits:g}."
        )
