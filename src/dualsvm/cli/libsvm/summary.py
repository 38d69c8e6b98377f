"""The lines that svm-train prints about each machine."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualsvm.data import Vector
from dualsvm.problems import DualProblem
from dualsvm.solvers.solve import Solution
from dualsvm.training.formulations import CSVC, EpsilonSVR, Formulation, NuSVC, NuSVR
from dualsvm.training.settings import Fit


class Figures(NamedTuple):
    """What the solver knew of one machine, and its model does not hold."""

    objective: float
    scale: float  # What the multipliers were divided by.
    epsilon: float


class Summary:
    """Train with `formulation`, which notes each machine's `Figures`. All else is read from the model."""

    def __init__(self, plain: Formulation) -> None:
        # Pairs finish in any order, so each is known again by its offset and its steps.
        self._noted = noted = defaultdict[tuple[float, int], list[Figures]](list)
        posed = threading.local()

        class Noting(type(plain)):  # type: ignore[misc]
            def pose(self, y: Vector, weight: Vector) -> DualProblem:
                posed.problem = plain.pose(y, weight)
                return posed.problem

            def read(self, solution: Solution, tol: float) -> tuple[float, float]:
                b, scale = plain.read(solution, tol)
                objective = -solution.a @ (posed.problem.p + solution.gradient) / 2 / scale**2  # LIBSVM minimises.
                epsilon = abs(solution.offsets[1] - solution.offsets[0]) / 2
                noted[b / scale, solution.steps].append(Figures(float(objective), scale, epsilon))
                return b, scale

        self.formulation: Any = Noting(**vars(plain))

    def lines(self, fit: Fit, rhos: Vector, sizes: Vector, weights: Vector) -> Iterator[str]:
        """`sizes` and `weights` have an entry for each class, or one in all if there are no classes."""
        model, formulation = fit.model, self.formulation
        coef = np.split(np.abs(model.dual_coef), model.n_support.cumsum()[:-1], axis=1)
        # For each machine, each of its classes and the row of `dual_coef` that holds that class's multipliers.
        sides = [[(i, j - 1), (j, i)] for i, j in itertools.combinations(range(len(sizes)), 2)] or [[(0, 0)]]
        for machine, b, steps, rho in zip(sides, model.intercept, fit.steps, rhos):
            (objective, scale, epsilon), classes = self._figures(b, steps, len(sides)), [c for c, _ in machine]
            C = getattr(formulation, "C", 1 / scale) * weights[classes]
            alpha = np.concatenate([coef[c][row] for c, row in machine])
            bounded = alpha >= C.repeat(model.n_support[classes]) * (1 - 1e-12)
            yield f"*\noptimization finished, #iter = {steps}"
            if isinstance(formulation, NuSVC):
                yield f"C = {1 / scale:f}"
            elif isinstance(formulation, NuSVR):
                yield f"epsilon = {epsilon:f}"
            elif isinstance(formulation, CSVC | EpsilonSVR) and C[0] == C[-1]:
                yield f"nu = {alpha.sum() / (C[0] * sizes[classes].sum()):f}"
            yield f"obj = {objective:f}, rho = {rho:f}"
            yield f"nSV = {np.count_nonzero(alpha)}, nBSV = {np.count_nonzero(bounded)}"

    def _figures(self, b: float, steps: int, machines: int) -> Figures:
        # A regression's offset has moved since it was noted, but then there is only one machine.
        return (self._noted[b, steps] if machines > 1 else next(iter(self._noted.values()))).pop(0)
