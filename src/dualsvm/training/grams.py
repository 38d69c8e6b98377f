"""From a kernel's name and the rows to a kernel, and from both to a Gram."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from dualsvm.data import CHUNK, Matrix, Rows, Vector, float_rows, row_count, spans
from dualsvm.kernels.formulas import NAMED, Kernel, Linear
from dualsvm.kernels.given import CallableGram, PrecomputedGram
from dualsvm.kernels.gram import Gram
from dualsvm.kernels.layout import FEW
from dualsvm.kernels.linear import LinearGram
from dualsvm.kernels.tiled import TiledGram
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool
from dualsvm.training.settings import Settings

SMALL = 256  # Up to this many rows, every kernel and storage takes the same steps in float64.
NOT_FINITE = (
    "The dual coefficients or intercepts are not finite. The input data may contain large values and need to be"
    " preprocessed."
)


def make_kernel(kernel: Any, gamma: float | str, degree: int, coef0: float, X: Rows, weight: Vector, pool: Pool) -> Any:
    """The `Kernel` that a name stands for. Anything else is returned as it is."""
    if not isinstance(kernel, str) or kernel not in NAMED:
        return kernel
    names = [field.name for field in dataclasses.fields(NAMED[kernel])]
    if "gamma" in names and isinstance(gamma, str):
        spread = variance(X, weight, pool) if gamma == "scale" else 1.0
        if not np.isfinite(spread):
            raise ValueError(NOT_FINITE)
        gamma = 1 / (X.shape[1] * spread) if spread > 1e-308 else 1.0
    given = {"gamma": gamma, "degree": degree, "coef0": coef0}
    return NAMED[kernel](**{name: given[name] for name in names})


def variance(X: Rows, weight: Vector, pool: Pool) -> float:
    """The variance of all the entries, with each row counted as often as its weight says."""
    (n, d), total = X.shape, float(weight.sum())
    if isinstance(X, np.ndarray) or n * d <= FEW:
        shift = float(X[int(weight.argmax()), 0])  # Sums about a typical value do not cancel.
        parts = pool.map(lambda part: _moments(float_rows(X[part]), weight[part], shift), spans(n, CHUNK // 4 // d))
        mean, square = (sum(moment) / (total * d) for moment in zip(*parts))
        return square - mean * mean
    counts = np.repeat(weight, np.diff(X.indptr))
    mean = np.sum(counts * X.data) / (total * d)
    return float(np.sum(counts * (X.data - mean) ** 2) + (total * d - counts.sum()) * mean**2) / (total * d)


@leaf
def _moments(X: Matrix, weight: Vector, shift: float) -> tuple[float, float]:
    first = second = 0.0
    for i in range(len(X)):
        for f in range(X.shape[1]):
            x = X[i, f] - shift
            first, second = first + weight[i] * x, second + weight[i] * x * x
    return first, second


def make_gram(kernel: Any, X: Rows, settings: Settings, pool: Pool) -> Gram:
    """The fastest Gram that can meet `settings.tol`."""
    n = row_count(X)
    if isinstance(kernel, Linear) and n > SMALL:
        return LinearGram(X, pool)
    if isinstance(kernel, Kernel):
        return TiledGram(kernel, X, np.float32 if n > SMALL else np.float64, pool)
    if callable(kernel):
        gram = CallableGram(kernel, X)
        if n > 4 * SMALL:
            return gram
        X = gram.values(np.arange(n), np.arange(n), pool)
    sample = float_rows(X[:: n // SMALL + 1, :: n // SMALL + 1])
    if np.abs(sample - sample.T).max() > 1e-5 * np.abs(sample).max():  # SMO need not end on such a matrix.
        warnings.warn("The kernel matrix is not symmetric. The fit uses (K + K.T) / 2.", stacklevel=2)
        X = X / 2 + X.T / 2
    return PrecomputedGram(X)
