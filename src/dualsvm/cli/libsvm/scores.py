"""The figures that LIBSVM prints for predictions."""

import numpy as np

from dualsvm.rows import Vector

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


def accuracy(predicted: Vector, y: Vector) -> tuple[float, int]:
    """The percentage and the number of labels that are right."""
    right = int(np.count_nonzero(predicted == y))
    return right / len(y) * 100, right


def regression_scores(predicted: Vector, y: Vector) -> tuple[float, float]:
    """The mean squared error, and the squared correlation, which is NaN if either side is constant."""
    u, v = predicted - predicted.mean(), y - y.mean()
    with np.errstate(all="ignore"):
        return float(np.mean((predicted - y) ** 2)), float((u * v).sum() ** 2 / ((u * u).sum() * (v * v).sum()))
