"""Signs that a model is optimal and useless, each with its likely cause."""

import numpy as np

from dualsvm.rows import Vector
from dualsvm.runtime.jit import leaf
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


@leaf
def symptoms(coef: Vector, values: Vector, b: float) -> tuple[bool, int]:
    """Whether most rows get their value from their own multiplier alone; and the sign of all the values, or 0."""
    n, alone, positive = len(coef), 0, 0
    for t in range(n):
        alone, positive = alone + (abs(values[t] - b - coef[t]) < 0.02 * abs(coef[t])), positive + (values[t] > 0)
    return n >= 20 and alone > 0.7 * n, 1 if positive == n else -1 if positive == 0 else 0


def is_constant(machine: Machine, y: Vector) -> bool:
    return bool(np.ptp(y) > 0 and np.ptp(machine.values) < 0.01 * y.std())
