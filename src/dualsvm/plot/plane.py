"""Rows as points on a page: as they are with two columns, and otherwise projected."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.plot.fitted import Fitted, dense
from dualsvm.plot.shorten import plain
from dualsvm.rows import Matrix, Rows, Vector, narrow


class Plane(NamedTuple):
    """One or two columns in the user's units, and the way from there to what the kernel sees."""

    points: Matrix
    names: list[str]
    features_of: Callable[[Matrix], Rows]


def plane(fitted: Fitted) -> Plane | None:
    """None unless the model reads just one or two columns of numbers."""
    if fitted.table:
        steps = getattr(fitted.table.cleaning, "steps", ())
        if not 1 <= len(steps) <= 2 or any(step.column.kind != "number" for step in steps):
            return None
        mean, scale = np.array([(step.mean, step.scale) for step in steps]).T
        return Plane(fitted.X * scale + mean, list(map(plain, fitted.features)), lambda G: (G - mean) / scale)
    given: Any = fitted.given if hasattr(fitted.given, "shape") or not fitted.features else np.asarray(fitted.given)
    if not fitted.features or len(getattr(given, "shape", ())) != 2 or given.shape[1] > 2:
        return None
    points = given.toarray() if sp.issparse(given) else np.asarray(given)
    if points.dtype.kind not in "biuf" or not np.isfinite(points).all():
        return None

    def features_of(G: Matrix) -> Rows:
        return fitted.features_of(type(given)(dict(zip(given.columns, G.T))) if hasattr(given, "columns") else G)

    return Plane(points.astype(float), column_names(given), features_of)


def column_names(X: Any) -> list[str]:
    return [plain(name) for name in getattr(X, "columns", [f"x{j}" for j in range(min(2, X.shape[1]))])]


def components(X: Rows) -> Matrix:
    """The rows along their first two principal components."""
    from sklearn.utils.extmath import randomized_svd

    if sp.issparse(X):  # Centring would fill it, so only its fullest columns count.
        X = narrow(sp.csr_array(X))[0]
        X = X[:, np.argsort(-np.bincount(X.indices, X.data**2, X.shape[1]))[:1000]]
    centred = dense(X)
    centred = np.pad(centred - centred.mean(axis=0), ((0, 2), (0, 2)))  # Room for two, however few rows or columns.
    U, lengths, _ = randomized_svd(centred, 2, n_iter=4, random_state=0)
    return (U * lengths)[:-2]


def spread(values: Vector, count: int) -> Vector:
    """Evenly spaced numbers that cover the values, with some room at each end."""
    room = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - room, values.max() + room, count)


def grid(points: Matrix, count: int) -> tuple[Vector, Vector, Matrix]:
    """The two axes of a grid around the points, and its nodes as rows."""
    xs, ys = spread(points[:, 0], count), spread(points[:, 1], count)
    return xs, ys, np.column_stack([np.tile(xs, count), ys.repeat(count)])
