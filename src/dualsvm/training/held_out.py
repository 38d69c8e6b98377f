"""For calibration: the decision values that a machine's rows get when it has not seen them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.model.model import Model
from dualsvm.rows import Index, Vector
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.tasks import Settings
from dualsvm.training.calibration import LEAST_CLASS, deal_folds, fit_sigmoids
from dualsvm.training.formulations import CSVC, Formulation
from dualsvm.training.machines import Trained, in_batches, train_machines
from dualsvm.training.problems import Machines, Problem, ranges, starts_of

NEAR_FACTOR = 2  # The rows near the margin are, in each class, so many times its support vectors,
NEAR_EXTRA = 25  # and so many more.
LARGEST_C = 1e300  # Stands for an infinite one, which a weight of 0 would turn into NaN.


class HeldOut(NamedTuple):
    """Some machines, and a value for each of their entries."""

    machines: Machines
    values: Vector


def calibrate(model: Model, problem: Problem, parts: Sequence[HeldOut]) -> Model:
    """`model` with probabilities. The `parts` hold all its machines, in order."""
    values = np.concatenate([part.values for part in parts])
    y = np.concatenate([part.machines.y for part in parts])
    rows = np.concatenate([part.machines.rows for part in parts])
    was_held_out = problem.counts[problem.classes].min(axis=1) >= LEAST_CLASS
    sigmoids = fit_sigmoids(values, y, problem.repeats()[rows], starts_of(problem.sizes), was_held_out)
    return dataclasses.replace(model, calibration=sigmoids, by_votes=problem.class_weights is not None)


def problem_folds(problem: Problem, seed: int) -> Index:
    """A fold for each row. Those with no weight take no turn."""
    folds = np.zeros(len(problem.weight), np.intp)
    folds[problem.order] = deal_folds(np.arange(len(problem.counts)).repeat(problem.counts), seed)
    return folds


def held_out_values(
    machines: Machines,
    trained: Trained,
    formulation: Formulation,
    folds: Index,
    gram: Gram,
    settings: Settings,
    pool: Pool,
) -> Vector:
    """Only the rows near the margin are cross-validated, since leaving out another would not change its value.

    A machine whose folds are cut short is marked as not converged.
    """
    values = trained.values.copy()
    outcomes = trained.outcomes
    near, sizes = _near_margin(machines, trained)
    fold_counts = (np.maximum.reduceat(folds[machines.rows], machines.starts[:-1]) + 1) * (sizes > 0)
    owners = np.arange(len(sizes)).repeat(fold_counts)  # The machine of each task,
    task_folds = ranges(0 * fold_counts, fold_counts)  # and its fold.
    starts = starts_of(sizes)

    def hold_out(batch: slice, settings: Settings, pool: Pool, _: TaskReport) -> None:
        own = owners[batch]
        entries = near[ranges(starts[own], sizes[own])]
        tasks = machines._replace(guess=trained.coef, path=1).take(entries, sizes[own])
        is_held_out = folds[tasks.rows] == tasks.spread(task_folds[batch])
        # Any formulation's machine is also a C-SVC, whose bounds were divided by its scale.
        bounds = np.minimum(formulation.bounds(tasks.weight) / tasks.spread(outcomes["scale"][own]), LARGEST_C)
        unit = np.maximum(outcomes["tol"][own] / settings.tol / outcomes["scale"][own], 1.0)
        found = train_machines(tasks._replace(weight=bounds * ~is_held_out), CSVC(1.0), gram, settings, pool, unit=unit)
        if pool.should_stop():  # The values of an unfinished fold may be anything.
            outcomes["converged"][own] = False
        else:
            values[entries[is_held_out]] = found.values[is_held_out]

    if pool.should_stop():
        outcomes["converged"] = False
    else:
        in_batches(hold_out, sizes[owners], gram, settings, pool)
    return values


def _near_margin(machines: Machines, trained: Trained) -> tuple[Index, Index]:
    """The entries that are cross-validated, and how many each machine has."""
    is_first = machines.y == machines.spread(machines.y[machines.starts[:-1]])
    first_counts = machines.sums(is_first).astype(np.intp)
    counts = np.column_stack([first_counts, machines.sizes - first_counts]).ravel()  # Of each class of each machine.
    starts = starts_of(counts)[:-1]
    wanted = np.minimum(NEAR_FACTOR * np.add.reduceat(trained.coef != 0, starts, dtype=np.intp) + NEAR_EXTRA, counts)
    wanted *= (counts.reshape(-1, 2).min(axis=1) >= LEAST_CLASS).repeat(2)
    margins = np.arctan(machines.y * trained.values) / np.pi  # Within half a unit of 0, so one sort does for all.
    by_margin = np.argsort(margins + 2 * np.arange(len(counts)).repeat(counts))
    return np.sort(by_margin[ranges(starts, wanted)]), wanted[::2] + wanted[1::2]
