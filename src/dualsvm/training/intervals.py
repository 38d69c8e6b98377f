"""Intervals about a regression's predictions, from its errors on rows that it has not seen.

A small model says how large a row's error is likely to be. The held-out errors, in units of that size, then give the
width for any coverage: normalised conformal prediction (Papadopoulos and Haralambous, Neural Networks 24, 2011).
"""

from typing import Any

import numpy as np

from dualsvm.model.steps import FeatureMap
from dualsvm.rows import Index, Matrix, Rows, Vector, float_rows

MOST_COLUMNS = 40  # That the size of the error may depend on, beside the prediction.
PIECES = 5  # Of each one's curve.
RIDGES = np.logspace(0, 5, 11)


def calibrate_intervals(X: Rows, predicted: Vector, errors: Vector, weight: Vector, columns: Index) -> dict[str, Any]:
    """The arrays of an `Intervals`. `columns` are the features that an error may depend on, the likeliest first."""
    columns = np.sort(columns[:MOST_COLUMNS])
    inputs = np.column_stack([float_rows(X[:, columns]), predicted])
    knots = np.quantile(inputs, np.linspace(0, 1, PIECES + 1), axis=0)
    widths = np.diff(knots, axis=0)
    widths[widths == 0] = np.inf
    ramps = ((inputs[:, None] - knots[:-1]) / widths).clip(0, 1).reshape(len(inputs), -1)
    # The floor keeps errors that happen to be near 0 from ruling the logarithms.
    log_sizes = np.log(np.abs(errors) + 0.1 * np.abs(errors).mean() + 1e-12)
    rises, left_out = _ridge(ramps, log_sizes)
    log_size = FeatureMap(np.arange(inputs.shape[1]), knots, rises.reshape(widths.shape) / widths, knots[0])
    offset = log_sizes.mean() - ramps.mean(axis=0) @ rises
    scores = np.abs(errors) / np.exp(left_out - offset)
    return {"columns": columns, "log_size": log_size, "predicted": predicted, "scores": scores, "weight": weight}


def _ridge(X: Matrix, y: Vector) -> tuple[Vector, Vector]:
    """The ridge regression with the least leave-one-out error: its coefficients, and each row's value when left out."""
    X = X - X.mean(axis=0)
    centred = y - y.mean()
    eigenvalues, directions = np.linalg.eigh(X.T @ X)
    rotated = X @ directions
    inverses = 1 / (eigenvalues[:, None] + RIDGES)  # From here on there is a column for each ridge.
    coefficients = inverses * (centred @ rotated)[:, None]
    leverages = rotated**2 @ inverses + 1 / (len(y) + 1)
    errors = (centred[:, None] - rotated @ coefficients) / (1 - leverages)
    best = (errors**2).sum(axis=0).argmin()
    return directions @ coefficients[:, best], y - errors[:, best]
