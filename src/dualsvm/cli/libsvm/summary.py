"""The lines that svm-train prints about each machine."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualsvm.cli.libsvm.scores import LAPLACE
from dualsvm.data import Vector
from dualsvm.formats.libsvm_model import LibsvmModel
from dualsvm.problems import DualProblem
from dualsvm.solvers.solve import Solution
from dualsvm.training import formulations
from dualsvm.training.settings import Fit


class Summary:
    """Train with `formulation`, which notes the figures of each solution. A model alone does not hold them."""

    def __init__(self, plain: formulations.Formulation) -> None:
        # Machines finish in any order, so each is known again by its offset and its steps.
        self._notes = notes = defaultdict[tuple[float, int], list[str]](list)
        posed = threading.local()

        class Noting(type(plain)):  # type: ignore[misc]
            def pose(self, y: Vector, weight: Vector) -> DualProblem:
                posed.problem = plain.pose(y, weight)
                return posed.problem

            def read(self, solution: Solution, tol: float) -> tuple[float, float]:
                b, scale = plain.read(solution, tol)
                notes[b / scale, solution.steps].append(_describe(plain, posed.problem, solution, scale))
                return b, scale

        self.formulation: Any = Noting(**vars(plain))

    def lines(self, saved: LibsvmModel, fit: Fit | None) -> Iterator[str]:
        if saved.sigma is not None:
            yield f"{LAPLACE} {saved.sigma:g}"
        if fit is None:
            yield "WARNING: training data in only one class."
        else:
            for b, steps, offset in zip(fit.model.intercept, fit.steps, saved.model.intercept):
                yield self._notes[b, steps].pop(0).format(rho=0.0 - offset)
        if saved.labels is not None:
            yield f"Total nSV = {len(saved.model.support)}"


def _describe(formulation: Any, problem: DualProblem, solution: Solution, scale: float) -> str:
    a, bound = solution.a, problem.high - problem.low
    objective = -(a * (problem.p + solution.gradient)).sum() / 2 / scale**2  # LIBSVM minimises.
    coef = np.abs(a if problem.rows is None else np.bincount(problem.rows, a))
    lines = ["*", f"optimization finished, #iter = {solution.steps}"]
    if isinstance(formulation, formulations.NuSVC):
        lines.append(f"C = {1 / scale:f}")
    elif isinstance(formulation, formulations.NuSVR):
        lines.append(f"epsilon = {abs(solution.offsets[1] - solution.offsets[0]) / 2:f}")
    elif hasattr(formulation, "C") and bound.min() == bound.max():
        lines.append(f"nu = {coef.mean() / bound[0]:f}")
    counts = f"nSV = {np.count_nonzero(coef)}, nBSV = {np.count_nonzero(coef >= bound[: len(coef)])}"
    return "\n".join([*lines, f"obj = {objective:f}, rho = {{rho:f}}", counts])
