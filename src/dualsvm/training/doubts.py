"""Signs that a model is optimal and useless."""

import numpy as np

from dualsvm.rows import Vector
from dualsvm.runtime.jit import leaf
from dualsvm.training.machine import Machine


@leaf
def symptoms(coef: Vector, values: Vector, b: float) -> tuple[bool, int]:
    """Whether most rows get their value from their own multiplier alone; and the sign of all the values, or 0."""
    n, alone, positive = len(coef), 0, 0
    for t in range(n):
        alone, positive = alone + (abs(values[t] - b - coef[t]) < 0.02 * abs(coef[t])), positive + (values[t] > 0)
    return n >= 20 and alone > 0.7 * n, 1 if positive == n else -1 if positive == 0 else 0


def is_constant(machine: Machine, y: Vector) -> bool:
    return bool(np.ptp(y) > 0 and np.ptp(machine.values) < 0.01 * y.std())
