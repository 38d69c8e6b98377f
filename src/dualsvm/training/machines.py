"""Train machines: merge their equal rows, pose them as tasks, solve, and read the answers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from dualsvm.gram.base import SMALL, Gram
from dualsvm.gram.duplicates import WORTHWHILE, number_distinct
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.progress import Report, TaskReport, silent
from dualsvm.runtime.threads import WAKING_WORK, Pool
from dualsvm.solvers.routes import solve_best
from dualsvm.solvers.tasks import CONVERGED, FROM_LAST_TASK, Settings
from dualsvm.training.formulations import Formulation
from dualsvm.training.problems import Machines, starts_of

Result = TypeVar("Result")

LEAST_BATCH = 6000  # Entries. Python's share of a smaller batch would be large,
LARGEST_BATCH = 60_000  # and the arrays of a larger one would leave the CPU's cache.
TASK_WORK = 3e5  # What a machine costs however small it is, in multiply-adds.
MEMORISED = 0.02  # A row's value comes from its own multiplier alone, if the others add less than this share of it.
MEMORISING = 0.7  # A machine only memorises, if this share of its rows do,
MEMORISING_FROM = 20  # and it has so many.
CONSTANT = 0.01  # Of the target's standard deviation. Values that span less are almost a constant.
NOT_FINITE = (
    "The dual coefficients or intercepts are not finite. The input data may contain large values and need to be"
    " preprocessed."
)

OUTCOME = np.dtype(  # Of one machine.
    [
        ("violation", float),
        ("tol", float),
        ("gap", float),
        ("converged", bool),
        ("steps", np.intp),
        ("work", float),  # The kernel values that it used.
        ("b", float),
        ("scale", float),  # What the solver's multipliers were divided by.
        ("objective", float),  # The dual's, over scale squared.
        ("tube", float),  # Half the distance between the offsets of two groups: a nu-SVR's epsilon.
        ("memorises", bool),
        ("constant", bool),
        ("side", np.intp),  # 1 if all its rows have the sign of the first, -1 if all have the other, or else 0.
    ]
)


class Trained(NamedTuple):
    coef: Vector  # For each entry of the machines,
    values: Vector  # and f(x) there.
    outcomes: Matrix  # An `OUTCOME` for each machine.


def in_batches(
    train: Callable[[slice, Settings, Pool, TaskReport], Result],
    sizes: Index,
    gram: Gram,
    settings: Settings,
    pool: Pool,
    report: Report = silent,
) -> list[Result]:
    """Cut machines of these sizes into batches, and `train` each on one thread. Idle threads help with its products.

    Each batch reports as the tasks that it holds.
    """
    work = float(sizes @ np.minimum(sizes, SMALL)) * gram.cost + len(sizes) * TASK_WORK
    if gram.callers:
        pool = pool.resized(gram.callers)
    elif work < 2 * WAKING_WORK:
        pool = pool.resized(1)
    starts, batches, first = starts_of(sizes), [], 0
    while first < len(sizes):  # They shrink towards the end, so that the threads finish together.
        left = starts[-1] - starts[first]
        size = min(max(left // (2 * pool.threads), LEAST_BATCH) if pool.threads > 1 else left, LARGEST_BATCH)
        last = max(first + 1, int(starts.searchsorted(starts[first] + size, "right")) - 1)
        batches.append(slice(first, last))
        first = last
    if (sharers := min(pool.threads, len(batches))) > 1:
        settings = dataclasses.replace(settings, cache_size=settings.cache_size / sharers)

    def task(batch: slice) -> Result:
        return train(batch, settings, pool, functools.partial(report, batch))

    return pool.map(task, batches, sliced=not gram.callers)


def train_machines(
    machines: Machines,
    formulation: Formulation,
    gram: Gram,
    settings: Settings,
    pool: Pool,
    report: TaskReport | None = None,
    unit: Vector | None = None,
) -> Trained:
    """Solve each machine to `settings.tol` times its `unit`, which is the formulation's unless it is given."""
    unit_or_one = formulation.unit(machines) if unit is None else unit
    merged, numbers = _merge_equal_rows(machines, gram, pool)
    centre: Vector | float = 0.0
    if formulation.regresses:  # A target far from 0 would take the gradient's digits.
        firsts = merged.starts[:-1]
        centre = np.clip(0.0, np.minimum.reduceat(merged.y, firsts), np.maximum.reduceat(merged.y, firsts))
        merged = merged._replace(y=merged.y - merged.spread(centre))
    tasks = formulation.pose(merged)
    table = tasks.table
    table["tol"] = settings.tol * unit_or_one
    if machines.path > 1:
        table["status"].reshape(-1, machines.path)[:, 1:] = FROM_LAST_TASK
    solve_best(tasks, gram, settings, pool, report)
    if np.isnan(table["violation"]).any():
        raise ValueError(NOT_FINITE)

    b, scale = formulation.read(table, merged)
    coef = functools.reduce(np.add, formulation.rows_of(merged, tasks.a))
    values = formulation.rows_of(merged, tasks.p - tasks.g)[0] + merged.spread(b + centre)
    if numbers is not None:
        sides = np.where(coef < 0, *formulation.sides)[numbers]
        coef = _share(coef, numbers, sides * formulation.bounds(machines.weight))
        values = values[numbers]
    if isinstance(scale, np.ndarray):
        coef, values = coef / machines.spread(scale), values / machines.spread(scale)
    outcomes = np.zeros(len(table), OUTCOME)
    for name in ("violation", "tol", "gap", "steps", "work"):
        outcomes[name] = table[name]
    outcomes["converged"] = table["status"] == CONVERGED
    outcomes["b"], outcomes["scale"] = b / scale + centre, scale
    outcomes["objective"] = table["objective"] / scale**2
    if formulation.regresses:
        outcomes["tube"] = np.abs(table["offset_0"] - table["offset_1"]) / 2
    return note_symptoms(machines, Trained(coef, values, outcomes), formulation.regresses)


def note_symptoms(machines: Machines, trained: Trained, regresses: bool) -> Trained:
    """Enter in the outcomes the signs that a machine, though optimal, is useless."""
    (coef, values, outcomes), sizes, firsts = trained, machines.sizes, machines.starts[:-1]
    is_alone = np.abs(values - coef - machines.spread(outcomes["b"])) < MEMORISED * np.abs(coef)
    outcomes["memorises"] = (machines.sums(is_alone) > MEMORISING * sizes) & (sizes >= MEMORISING_FROM)
    lowest, highest = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
    if regresses:
        deviations = np.array([y.std() * (np.ptp(y) > 0) for y in np.split(machines.y, firsts[1:])])
        outcomes["constant"] = highest - lowest < CONSTANT * deviations
    else:
        outcomes["side"] = machines.y[firsts] * (lowest > 0) - machines.y[firsts] * (highest <= 0)
    return trained


def _merge_equal_rows(machines: Machines, gram: Gram, pool: Pool) -> tuple[Machines, Index | None]:
    """A weight is a repeat count, so rows with equal features and targets become one. Also return which each became."""
    if gram.size < WORTHWHILE or machines.sizes.max() < WORTHWHILE or (copies := gram.duplicate_rows(pool)) is None:
        return machines, None
    keys = copies[machines.rows] + machines.spread(gram.size * np.arange(len(machines.sizes)))
    numbers, firsts = number_distinct(keys, machines.y)
    guess = None if machines.guess is None else np.bincount(numbers, machines.guess)
    starts, weight = firsts.searchsorted(machines.starts), np.bincount(numbers, machines.weight)
    return Machines(starts, machines.rows[firsts], machines.y[firsts], weight, guess, machines.path), numbers


@leaf
def _share(coef: Vector, numbers: Index, bounds: Vector) -> Vector:
    """Hand each merged multiplier back to its rows, filling one after another so that few become support vectors."""
    left = np.abs(coef)
    shares = np.zeros(len(numbers))
    for t, number in enumerate(numbers):
        rounding = 1e-13 * abs(coef[number])
        if left[number] > rounding:
            share = bounds[t] if left[number] > bounds[t] - rounding else left[number]
            shares[t] = np.copysign(share, coef[number])
            left[number] -= share
    return shares
