"""What each kind of machine asks of the solver, and how it reads the answer."""

from dataclasses import dataclass

import numpy as np
from numba.extending import register_jitable

from dualsvm.rows import Vector
from dualsvm.solvers import problems
from dualsvm.solvers.problems import DualProblem
from dualsvm.solvers.solve import Solution


class Formulation:
    def pose(self, y: Vector, weight: Vector) -> DualProblem:
        raise NotImplementedError

    def guess(self, problem: DualProblem, coef: Vector) -> Vector:
        """Published coefficients, one for each row, as values of the problem's variables."""
        return coef if problem.rows is None else np.clip(coef[problem.rows], problem.low, problem.high)

    def read(self, solution: Solution, tol: float) -> tuple[float, float]:
        """The offset b, and the number by which it and the multipliers are divided before they are published."""
        return solution.offsets[1], 1.0


@dataclass(frozen=True)
class CSVC(Formulation):
    C: float

    def pose(self, y: Vector, weight: Vector) -> DualProblem:
        return problems.c_svc(y, self.C * weight)


@dataclass(frozen=True)
class NuSVC(Formulation):
    nu: float

    def pose(self, y: Vector, weight: Vector) -> DualProblem:
        return problems.nu_svc(y, weight, self.nu)

    def guess(self, problem: DualProblem, coef: Vector) -> Vector:
        return coef * (np.abs(problem.start).sum() / (np.abs(coef).sum() or 1))

    def read(self, solution: Solution, tol: float) -> tuple[float, float]:
        return centre_and_margin(solution.offsets, np.sign(solution.a[solution.a.nonzero()[0][0]]), tol)


@register_jitable
def centre_and_margin(offsets: Vector, first_label: float, tol: float) -> tuple[float, float]:
    """In a nu-SVC, the classes' offsets lie one margin on each side of b. Dividing by it gives the equivalent C-SVC."""
    return (offsets[0] + offsets[1]) / 2, max((offsets[1] - offsets[0]) / 2 * first_label, 1e-3 * tol)


@dataclass(frozen=True)
class EpsilonSVR(Formulation):
    C: float
    epsilon: float

    def pose(self, y: Vector, weight: Vector) -> DualProblem:
        return problems.epsilon_svr(y, self.C * weight, self.epsilon)


@dataclass(frozen=True)
class NuSVR(Formulation):
    C: float
    nu: float

    def pose(self, y: Vector, weight: Vector) -> DualProblem:
        if np.inf == self.C:
            raise ValueError("NuSVR needs a finite C, since its multipliers add up to C * nu * n.")
        return problems.nu_svr(y, self.C * weight, self.nu)

    def read(self, solution: Solution, tol: float) -> tuple[float, float]:
        return solution.offsets.mean(), 1.0  # The two offsets are the edges of the tube.


@dataclass(frozen=True)
class OneClass(Formulation):
    nu: float

    def pose(self, y: Vector, weight: Vector) -> DualProblem:
        return problems.one_class(weight, self.nu)

    def read(self, solution: Solution, tol: float) -> tuple[float, float]:
        """Move b just enough that only rows at their bound are outside: those are at most a fraction nu."""
        b = max(solution.offsets[1], solution.ceiling)
        return b + max(min(1e-7 * abs(b), tol / 4), 1e-13 * abs(b), 1e-300), 1.0
