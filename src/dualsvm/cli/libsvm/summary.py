"""The lines that svm-train prints about each machine."""

import itertools
from collections.abc import Iterator

import numpy as np

from dualsvm.rows import Vector
from dualsvm.training.formulations import CSVC, EpsilonSVR, Formulation, NuSVC, NuSVR
from dualsvm.training.settings import Fit


def summary(formulation: Formulation, fit: Fit, rhos: Vector, sizes: Vector, weights: Vector) -> Iterator[str]:
    """`sizes` and `weights` have an entry for each class, or one in all if there are no classes."""
    model = fit.model
    coef = np.split(np.abs(model.dual_coef), model.n_support.cumsum()[:-1], axis=1)
    # For each machine, each of its classes and the row of `dual_coef` that holds that class's multipliers.
    sides = [[(i, j - 1), (j, i)] for i, j in itertools.combinations(range(len(sizes)), 2)] or [[(0, 0)]]
    for machine, outcome, rho in zip(sides, fit.outcomes, rhos):
        classes = [c for c, _ in machine]
        C = getattr(formulation, "C", 1 / outcome["scale"]) * weights[classes]
        alpha = np.concatenate([coef[c][row] for c, row in machine])
        bounded = alpha >= C.repeat(model.n_support[classes]) * (1 - 1e-12)
        yield f"*\noptimization finished, #iter = {outcome['steps']}"
        if isinstance(formulation, NuSVC):
            yield f"C = {1 / outcome['scale']:f}"
        elif isinstance(formulation, NuSVR):
            yield f"epsilon = {outcome['tube']:f}"
        elif isinstance(formulation, CSVC | EpsilonSVR) and C[0] == C[-1]:
            yield f"nu = {alpha.sum() / (C[0] * sizes[classes].sum()):f}"
        yield f"obj = {-outcome['objective']:f}, rho = {rho:f}"  # LIBSVM minimises.
        yield f"nSV = {np.count_nonzero(alpha)}, nBSV = {np.count_nonzero(bounded)}"
