"""The map in front of an Auto model's SVM: each feature goes through a rising, piecewise-linear curve of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import Index, Matrix, Rows, Vector, canonical, select_columns, spans

CACHED_ENTRIES = 1 << 15  # `transform` passes over its rows once for each piece, so it takes what the cache holds.


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """A curve is 0 at its `origin`, and flat outside its knots. With knots at infinity it is a straight line.

    >>> steep_then_gentle = FeatureMap(np.array([1]), np.array([[0.0], [1], [3]]), np.array([[4.0], [1]]), np.zeros(1))
    >>> steep_then_gentle.transform(np.array([[7, 0.5], [7, 2], [7, 100]])).ravel().tolist()
    [2.0, 5.0, 6.0]
    """

    columns: Index  # The features that are used, ascending. The other arrays have a column for each.
    knots: Matrix  # Rising down each column. A curve with fewer pieces than the others repeats its last knot.
    slopes: Matrix  # Between one knot and the next.
    origin: Vector

    def formula(self, X: Any, xp: Any, at: Any = slice(None)) -> Any:
        """The curves of the used features `at`, applied to their values `X`."""
        Z = 0.0
        for low, high, slope in zip(self.knots[:-1, at], self.knots[1:, at], self.slopes[:, at]):
            Z = Z + (xp.minimum(xp.maximum(X, low), high) - self.origin[at].clip(low, high)) * slope
        return Z

    def transform(self, X: Rows) -> Rows:
        """The mapped rows, in float64. Sparse rows stay sparse if the origin is 0, as it is after a sparse fit."""
        if sp.issparse(X):
            X = select_columns(canonical(X), self.columns)[0]
            if self.origin.any():
                return self.formula(X.toarray(), np)
            for part in spans(X.nnz, CACHED_ENTRIES):
                X.data[part] = self.formula(X.data[part], np, X.indices[part])
            return X
        Z = np.empty((len(X), len(self.columns)))
        for part in spans(len(X), CACHED_ENTRIES // len(self.columns)):
            Z[part] = self.formula(np.asfortranarray(X[part][:, self.columns], np.float64), np)
        return Z
