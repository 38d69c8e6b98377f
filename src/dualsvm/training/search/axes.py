"""The values that each parameter may take: those that the user gave, or powers of two about a centre from the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.kernels.formulas import NAMED
from dualsvm.rows import CHUNK, Rows, Vector, float_rows, narrow, spans


class Axis(NamedTuple):
    values: Sequence[Any]  # The smoothest model's first.
    coarse: Sequence[int]  # The positions of the values to try first.
    far: Sequence[int]  # And next, if those all score alike.
    given: bool


class Powers(NamedTuple):
    """Exponents of two, counted from the centre."""

    limits: range
    coarse: Sequence[int]
    far: Sequence[int]
    usual: tuple[int, int]  # What a grid of so many values spans.


POWERS = {
    "C": Powers(range(-12, 19), (0, 2, 4, 6), (2, 8), (-3, 11)),
    "gamma": Powers(range(-16, 17), (-4, -2, 0, 2), (0, 4, 6, 8), (-7, 3)),
    "epsilon": Powers(range(3, -8, -1), (0,), (0,), (-3, 2)),
}


def make_axis(name: str, wanted: Any, centre: float) -> Axis:
    """`wanted` is None for an open search, a count, or the values."""
    limits, coarse, far, usual = POWERS[name]
    if wanted is None:
        values = [centre * 2.0**power for power in limits]
        return Axis(values, list(map(limits.index, coarse)), list(map(limits.index, far)), False)
    if isinstance(wanted, int):
        wanted = (centre * 2 ** np.linspace(*usual, wanted)).tolist() if wanted > 1 else [centre]
    values = sorted(dict.fromkeys(wanted), key=lambda x: centre if isinstance(x, str) else x, reverse=limits.step < 0)
    return Axis(values, range(len(values)), range(len(values)), True)


def has_gamma(kernel: Any) -> bool:
    return isinstance(kernel, str) and hasattr(NAMED.get(kernel), "gamma")


def centres(kernel: Any, X: Rows, y: Vector | None, weight: Vector) -> dict[str, float]:
    """Where each search starts. The centres follow the units of the features, and of a regression target `y`."""
    spread = 1.0 if y is None else float(np.sqrt(column_moments(y[:, None], weight)[0][0])) or 1.0
    found = {"C": spread, "epsilon": spread / 10}
    if kernel == "linear" or has_gamma(kernel):
        typical = NAMED[kernel].gamma_unit(*column_moments(X, weight))
        found["gamma"] = float(1 / typical) if 1e-300 < typical < np.inf else 1.0
        found["C"] *= found["gamma"] if kernel == "linear" else 1  # Here C alone answers for the features' units.
    return found


def column_moments(X: Rows, weight: Vector, keep: bool = False) -> tuple[Vector, Vector]:
    """Each column's variance and mean."""
    share = weight / weight.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        if not isinstance(X, np.ndarray):
            X = X if keep else narrow(X)[0] if X.nnz else X[:, :1]
            means = share @ X
            return np.maximum(share @ X.power(2) - means**2, 0), means
        parts, origin = spans(len(X), CHUNK // X.shape[1]), X[weight.argmax()].astype(np.float64)
        means = origin + sum(share[part] @ (float_rows(X[part]) - origin) for part in parts)
        return np.sum([share[part] @ (float_rows(X[part]) - means) ** 2 for part in parts], axis=0), means
