"""Signs that a model is optimal and useless, each with its likely cause."""

from typing import Any

import numpy as np

from dualsvm.data import Vector
from dualsvm.kernels.formulas import Kernel
from dualsvm.training.machine import Machine

ONE_LABEL = (
    "The model predicts one label for every training row. Likely causes: C or gamma is too small, the features are not"
    " scaled, or one class far outnumbers the rest (try class_weight='balanced')."
)
CONSTANT = (
    "The model predicts almost a constant. Likely causes: the target is not scaled, so C is too small or epsilon too"
    " large for it, or the features are not scaled."
)
MEMORISES = (
    "The model only memorises its training rows: the kernel is near zero between them, so new rows all get the same"
    " answer. gamma is too large for these features; scale them, or lower gamma."
)
NO_MARGIN = "nu is too small to leave a margin: the classes overlap by more than nu allows. Raise nu, or lower tol."


def memorises(kernel: Any, machine: Machine) -> bool:
    """Whether most rows get their value from their own multiplier alone."""
    coef, n = machine.coef, len(machine.coef)
    if n < 20 or not isinstance(kernel, Kernel) or not kernel.stationary or np.count_nonzero(coef) < 0.8 * n:
        return False
    return bool(np.mean(np.abs(machine.values - machine.intercept - coef) < 0.02 * np.abs(coef)) > 0.7)


def sole_winner(machine: Machine) -> int:
    """1 or -1 if all the machine's values have that sign; else 0."""
    positive = int(np.count_nonzero(machine.values > 0))
    return (positive == len(machine.values)) - (positive == 0)


def is_constant(machine: Machine, y: Vector) -> bool:
    return bool(np.ptp(y) > 0 and np.ptp(machine.values) < 0.01 * y.std())
