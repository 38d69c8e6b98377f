"""For calibration: the decision values that a machine's rows get when it has not seen them."""

from typing import NamedTuple

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.rows import Index, Vector
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.tasks import Settings
from dualsvm.training.formulations import CSVC, Formulation
from dualsvm.training.machines import Trained, in_batches, train_machines
from dualsvm.training.problems import Machines, Problem, ranges, starts_of

FOLDS = 5
NEAR_FACTOR = 2  # The rows near the margin are, in each class, so many times its support vectors,
NEAR_EXTRA = 25  # and so many more.
LARGEST_C = 1e300  # Stands for an infinite one, which a weight of 0 would turn into NaN.


class HeldOut(NamedTuple):
    """Some machines, and a value for each of their entries."""

    machines: Machines
    values: Vector


def deal_folds(problem: Problem, seed: int) -> Index:
    """A fold for each row. The rows are shuffled within each class, and dealt round."""
    classes = np.arange(len(problem.counts)).repeat(problem.counts)
    shuffled = problem.order[np.argsort(classes + np.random.default_rng(seed).random(len(classes)))]
    folds = np.zeros(len(problem.weight), np.intp)
    folds[shuffled] = np.arange(len(shuffled)) % FOLDS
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
    values, outcomes = trained.values.copy(), trained.outcomes
    near, sizes = _near_margin(machines, trained)
    owners = sizes.nonzero()[0].repeat(FOLDS)  # The machine of each task.
    starts = starts_of(sizes)

    def hold_out(batch: slice, settings: Settings, pool: Pool, _: TaskReport) -> None:
        own = owners[batch]
        entries = near[ranges(starts[own], sizes[own])]
        tasks = machines._replace(guess=trained.coef, path=1).take(entries, sizes[own])
        is_held_out = folds[tasks.rows] == tasks.spread(np.arange(batch.start, batch.stop) % FOLDS)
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
    # With fewer rows than folds, leaving one out says more about the class balance than about the machine.
    wanted *= (counts.reshape(-1, 2).min(axis=1) >= FOLDS).repeat(2)
    margins = np.arctan(machines.y * trained.values) / np.pi  # Within half a unit of 0, so one sort does for all.
    by_margin = np.argsort(margins + 2 * np.arange(len(counts)).repeat(counts))
    return np.sort(by_margin[ranges(starts, wanted)]), wanted[::2] + wanted[1::2]
