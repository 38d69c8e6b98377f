"""The five formulations. Each poses its machines as the same quadratic programme in signed multipliers:

maximise  p.a - a.K.a / 2    subject to  low <= a <= high,  and a fixed sum of `a` in each group.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.solvers.tasks import Tasks, make_tasks
from dualsvm.training.problems import Machines, ranges

LEAST_MARGIN = 1e-3  # Of `tol`. A nu-SVC that has no margin is divided by this.


class Formulation:
    """What a kind of machine asks of the solver, and how it reads the answer."""

    regresses: ClassVar[bool] = False  # Then a shift of the target moves only the offset.
    has_zero_sum: ClassVar[bool] = True  # Then a shift of the rows moves only the offset, with a linear kernel.

    def bounds(self, weight: Vector) -> Vector:
        """The size of each row's box."""
        return weight

    @property
    def sides(self) -> tuple[float, float]:
        """Factors of that size for a negative multiplier and for a positive one: for a row below the fit, and above."""
        return 1.0, 1.0

    def pose(self, machines: Machines) -> Tasks:
        raise NotImplementedError

    def unit(self, machines: Machines) -> Vector | float:
        """The size of each machine's gradient, where that is under 1. `tol` shrinks with it."""
        return 1.0

    def rows_of(self, machines: Machines, values: Vector) -> tuple[Vector, ...]:
        """One value for each variable, as the first variable of each row and then any second."""
        return (values,)

    def read(self, table: Matrix, machines: Machines) -> tuple[Vector, Vector | float]:
        """The offset b, and the number by which it and the multipliers are divided before they are published."""
        return table["offset_1"], 1.0


def _margin_tasks(machines: Machines, p: Vector, bounds: Vector) -> Tasks:
    """0 <= y * a <= bounds"""
    corner = machines.y * bounds
    tasks = make_tasks(machines.starts, machines.rows, p, np.minimum(corner, 0.0), np.maximum(corner, 0.0))
    if machines.guess is not None:
        tasks.a[:] = machines.guess
    return tasks


def _typical_weight(machines: Machines) -> Vector:
    return np.minimum(1.0, machines.sums(machines.weight) / machines.sums(machines.weight > 0))


@dataclass(frozen=True)
class CSVC(Formulation):
    """Soft margin: maximise y.a - a.K.a / 2 over 0 <= y * a <= C, with sum(a) = 0."""

    C: float

    def bounds(self, weight: Vector) -> Vector:
        return self.C * weight

    def pose(self, machines: Machines) -> Tasks:
        return _margin_tasks(machines, machines.y, self.bounds(machines.weight))


@dataclass(frozen=True)
class NuSVC(Formulation):
    """Minimise a.K.a over 0 <= y * a <= weight, where each class holds nu / 2 of the weight."""

    nu: float

    def pose(self, machines: Machines) -> Tasks:
        tasks = _margin_tasks(machines, np.zeros(len(machines.y)), machines.weight)
        first_sign = machines.y[machines.starts[:-1]]
        total = self.nu * machines.sums(machines.weight)
        tasks.table["split"] = machines.sums(machines.y == machines.spread(first_sign))
        tasks.table["total_0"] = first_sign * total / 2
        tasks.table["total_1"] = -first_sign * total / 2
        guessed = machines.sums(np.abs(tasks.a))  # Published coefficients were divided by the margin.
        tasks.a[:] *= machines.spread(total / np.where(guessed, guessed, 1))
        return tasks

    def unit(self, machines: Machines) -> Vector:
        return _typical_weight(machines)

    def read(self, table: Matrix, machines: Machines) -> tuple[Vector, Vector]:
        """The classes' offsets lie one margin on each side of b. Dividing by it gives the equivalent C-SVC."""
        margin = (table["offset_1"] - table["offset_0"]) / 2 * np.sign(table["total_0"])
        return (table["offset_0"] + table["offset_1"]) / 2, np.maximum(margin, LEAST_MARGIN * table["tol"])


@dataclass(frozen=True)
class _Tube(Formulation):
    """Each row has one variable that pulls up and one that pulls down. All those that pull up come first."""

    C: float
    regresses = True

    def bounds(self, weight: Vector) -> Vector:
        return self.C * weight

    def unit(self, machines: Machines) -> Vector:
        share = machines.weight / machines.spread(machines.sums(machines.weight))
        deviations = machines.y - machines.spread(machines.sums(share * machines.y))
        spread = machines.sums(share * np.abs(deviations)) * np.sqrt(np.pi / 2)  # A normal target's standard deviation.
        return np.where(spread > 0, np.minimum(spread, 1.0), 1.0)

    def rows_of(self, machines: Machines, values: Vector) -> tuple[Vector, ...]:
        return tuple(values[variables] for variables in self._variables(machines))

    def _variables(self, machines: Machines) -> tuple[Index, Index]:
        up = ranges(2 * machines.starts[:-1], machines.sizes)
        return up, up + machines.spread(machines.sizes)

    def _tube_tasks(self, machines: Machines, epsilon: float) -> Tasks:
        up, down = self._variables(machines)
        rows = np.empty(2 * len(up), np.intp)
        p, low, high = np.zeros((3, 2 * len(up)))
        rows[up] = rows[down] = machines.rows
        p[up] = machines.y - epsilon
        p[down] = machines.y + epsilon
        below, above = self.sides
        bounds = self.bounds(machines.weight)
        high[up] = above * bounds
        low[down] = -below * bounds
        tasks = make_tasks(2 * machines.starts, rows, p, low, high)
        tasks.table["row_count"] = machines.sizes
        if machines.guess is not None:
            tasks.a[up] = tasks.a[down] = machines.guess  # The box keeps the one of the right sign.
        return tasks


@dataclass(frozen=True)
class EpsilonSVR(_Tube):
    """A tube of half-width epsilon. For a quantile q, the pinball loss has the box [-(1 - q) C, q C]."""

    epsilon: float
    quantile: float | None = None

    @property
    def sides(self) -> tuple[float, float]:
        return super().sides if self.quantile is None else (1 - self.quantile, self.quantile)

    def pose(self, machines: Machines) -> Tasks:
        return self._tube_tasks(machines, self.epsilon)


@dataclass(frozen=True)
class NuSVR(_Tube):
    """The tube finds its own width: the variables that pull up, and those that pull down, each hold nu / 2 of C."""

    nu: float

    def pose(self, machines: Machines) -> Tasks:
        if np.inf == self.C:
            raise ValueError("NuSVR needs a finite C, since its multipliers add up to C * nu * n.")
        tasks = self._tube_tasks(machines, 0.0)
        tasks.table["split"] = machines.sizes
        tasks.table["total_0"] = self.nu * machines.sums(self.bounds(machines.weight)) / 2
        tasks.table["total_1"] = -tasks.table["total_0"]
        return tasks

    def read(self, table: Matrix, machines: Machines) -> tuple[Vector, float]:
        return (table["offset_0"] + table["offset_1"]) / 2, 1.0  # The two offsets are the edges of the tube.


@dataclass(frozen=True)
class OneClass(Formulation):
    """Minimise a.K.a over 0 <= a <= weight, where the multipliers hold nu of the weight."""

    nu: float
    has_zero_sum = False

    def pose(self, machines: Machines) -> Tasks:
        count = len(machines.y)
        tasks = _margin_tasks(machines._replace(y=np.ones(count)), np.zeros(count), machines.weight)
        tasks.table["total_1"] = self.nu * machines.sums(machines.weight)
        return tasks

    def unit(self, machines: Machines) -> Vector:
        return _typical_weight(machines)

    def read(self, table: Matrix, machines: Machines) -> tuple[Vector, float]:
        """Move b just past every row that is under its bound. Then at most a fraction nu of them lies outside."""
        b = np.maximum(table["offset_1"], table["ceiling"])
        rounding = np.clip(table["tol"] / 4, 1e-13 * np.abs(b), 1e-7 * np.abs(b))  # Of a prediction.
        return b + np.maximum(rounding, np.finfo(float).tiny), 1.0
