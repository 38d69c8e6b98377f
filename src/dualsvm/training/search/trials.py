"""Fit and score points of the search on every fold."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.data import Matrix, Rows, Vector
from dualsvm.runtime.pool import Pool, Stopped
from dualsvm.runtime.progress import progress
from dualsvm.training.fit import fit_classifier, fit_single
from dualsvm.training.formulations import CSVC, EpsilonSVR
from dualsvm.training.grams import make_kernel
from dualsvm.training.search.axes import Axis
from dualsvm.training.search.plan import Point, plan
from dualsvm.training.settings import Fit, Settings

Parameters = dict[str, Any]


class Fold(NamedTuple):
    X: Rows
    y: Matrix  # Targets, or classes numbered from 0.
    weight: Vector  # 0 for the rows that are held out.
    score: Callable[[Parameters, Fit], float]


class Trial(NamedTuple):
    """One point on one fold."""

    score: float = np.nan
    fit_time: float = 0.0
    score_time: float = 0.0
    kkt_violation: float = np.nan
    fault: str = ""


def parameters(axes: dict[str, Axis], point: Point) -> Parameters:
    return {name: axis.values[at] for (name, axis), at in zip(axes.items(), point)}


def search(
    axes: dict[str, Axis],
    folds: Sequence[Fold],
    kernel: tuple[Any, int, float],
    settings: Settings,
    seed: int | None,
    pool: Pool,
) -> dict[Point, list[Trial]]:
    trials: dict[Point, list[Trial]] = {}
    scores: dict[Point, Vector] = {}
    limits = dataclasses.replace(settings, verbose=False, cache_size=settings.cache_size / pool.threads)

    def run(task: tuple[Fold, list[Point]]) -> list[Trial]:
        (fold, path), done, model = task, [], None
        for point in path:
            chosen, began = parameters(axes, point), time.perf_counter()
            try:
                formula = make_kernel(kernel[0], chosen.get("gamma", 1.0), *kernel[1:], fold.X, fold.weight, pool)
                data = formula, fold.X, fold.y, fold.weight
                if "epsilon" in chosen:
                    fit = fit_single(*data, EpsilonSVR(chosen["C"], chosen["epsilon"]), limits, pool, model)
                else:
                    fit = fit_classifier(*data, CSVC(chosen["C"]), limits, pool, model, seed)
                if pool.should_stop():
                    break
                fitted, model = time.perf_counter(), fit.model
                score = fold.score(chosen, fit)
                done.append(Trial(score, fitted - began, time.perf_counter() - fitted, fit.optimality.kkt_violation))
            except Stopped:
                break
            except ValueError as error:
                done.append(Trial(fault=str(error)))
        return done

    with progress(settings.verbose, "Searching", 1):
        for batch in plan(list(axes.values()), scores):
            for _, group in itertools.groupby(sorted(batch, key=lambda point: point[::-1]), lambda point: point[1:]):
                path = list(group)
                for point, *row in zip(path, *pool.map(run, [(fold, path) for fold in folds], join=False)):
                    trials[point], scores[point] = row, np.array([trial.score for trial in row])
            if pool.should_stop():
                break
    return trials
