"""A batch of dual problems, as flat arrays. In signed multipliers `a = y * alpha`, each *task* is

maximise  p.a - a.K.a / 2    subject to  low <= a <= high,  and a fixed sum of `a` in each of one or two groups.
"""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import record

# How a task's next search begins, or why there is none.
FROM_GUESS, FROM_LAST_TASK, FROM_POINT, FROM_GRADIENT, SEARCHED, STALLED, ABANDONED, CONVERGED = range(8)

TASK = record(
    # The problem.
    first=np.intp,  # Its variables are `first:last` of the flat arrays.
    last=np.intp,
    row_count=np.intp,  # Its rows are those of its first variables. In regression each stands for a second variable.
    split=np.intp,  # So many variables are group 0, and the rest group 1.
    total_0=float,  # The sum of each group.
    total_1=float,
    tol=float,
    max_steps=np.intp,
    # The search.
    status=np.intp,
    aim=float,  # The violation to reach: below `tol`, which leaves room for rounding errors.
    steps=np.intp,
    moves=float,  # How often a variable has moved.
    work=float,  # The kernel values used so far.
    first_violation=float,
    support_share=float,  # In the last sample that was solved.
    peak=float,  # The largest |K[t, t]| seen.
    variation=float,  # The sum of change^2 |K[t, t]| over the gradient's updates.
    noise=float,  # An estimate of the rounding error that the gradient has gathered.
    drift=float,  # The size of all that the gradient has followed since its errors were last bounded.
    # The answer.
    violation=float,
    offset_0=float,  # The multiplier b of each group's sum.
    offset_1=float,
    ceiling=float,  # No variable of group 1 that may rise has a true gradient above this.
    objective=float,
    gap=float,
)


class DualProblem(NamedTuple):
    """One task's part of the arrays."""

    rows: Index
    p: Vector
    low: Vector
    high: Vector
    a: Vector
    split: int


class Tasks(NamedTuple):
    table: Matrix  # A `TASK` for each problem. The other arrays have an entry for each variable.
    rows: Index  # Its row of the Gram.
    p: Vector
    low: Vector
    high: Vector
    a: Vector  # Any guess at first, and the answer in the end.
    g: Vector  # The gradient p - K a,
    error: Vector  # and a bound on its rounding error.

    def one(self, k: int) -> "Tasks":
        """A batch of one of these tasks, which shares its arrays."""
        return self._replace(table=self.table[k : k + 1])

    def of(self, task: Any) -> "DualProblem":
        own = slice(task["first"], task["last"])
        return DualProblem(self.rows[own], self.p[own], self.low[own], self.high[own], self.a[own], int(task["split"]))


def make_tasks(starts: Index, rows: Index, p: Vector, low: Vector, high: Vector) -> Tasks:
    """Tasks that start from 0, with one group whose sum is 0. Each has the variables from its start to the next."""
    table = np.zeros(len(starts) - 1, TASK)
    table["first"], table["last"] = starts[:-1], starts[1:]
    table["row_count"] = starts[1:] - starts[:-1]
    return Tasks(table, rows, p, low, high, *np.zeros((3, len(p))))


@dataclass(frozen=True)
class Settings:
    """How a fit is run."""

    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float = 200.0  # In MB.
    verbose: bool | int = False
    backend: str = "cpu"

    @property
    def max_steps(self) -> int:
        return sys.maxsize if self.max_iter < 0 else self.max_iter
