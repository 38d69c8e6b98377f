"""Maps of the rows in front of the machines: an Auto model's curves, and scikit-learn's scalers as arrays."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from dualsvm.model.file import Record, need, need_array
from dualsvm.model.numpy_gram import dense
from dualsvm.rows import Index, Matrix, Rows, Vector, canonical, select_columns, spans

CACHED_ENTRIES = 1 << 15  # `transform` passes over its rows once for each piece, so it takes what the cache holds.
SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer")
LEAST_NORM = 10 * np.finfo(float).eps  # scikit-learn leaves a shorter dense row as it is.


class Step(Protocol):
    """A map of the rows, in front of the machines."""

    columns: Index | None  # The features that it reads. None is all.

    def formula(self, X: Any, xp: Any) -> Any:
        """Of those columns, if they are dense, with the functions of `xp`."""

    def transform(self, X: Rows) -> Rows:
        """Of whole rows, dense or CSR."""


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Each feature goes through a rising, piecewise-linear curve of its own.

    A curve is 0 at its `origin`, and flat outside its knots. With knots at infinity it is a straight line.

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


def check_map(mapping: Any, width: int) -> None:
    need(isinstance(mapping, FeatureMap), "feature_map_ is not a map")
    pieces, used = mapping.slopes.shape
    need_array(mapping.columns, "columns", np.intp, used)
    need_array(mapping.knots, "knots", np.float64, pieces + 1, used, infinite=True)
    need_array(mapping.slopes, "slopes", np.float64, pieces, used)
    need_array(mapping.origin, "origin", np.float64, used)
    need((np.diff(mapping.columns, prepend=-1, append=width) > 0).all(), "the map's columns are out of order")


@dataclass(frozen=True, eq=False)
class Scaler:
    """Each feature becomes (x - centre) / scale + offset, and is then clipped to `limits` if there are any."""

    centre: Vector
    scale: Vector
    offset: Vector
    limits: tuple[float, float] | None = None
    columns: Index | None = None

    def formula(self, X: Any, xp: Any, at: Any = slice(None)) -> Any:
        """For the values `X` of the features `at`."""
        Z = (X - self.centre[at]) / self.scale[at] + self.offset[at]
        return Z if self.limits is None else xp.minimum(xp.maximum(Z, self.limits[0]), self.limits[1])

    def transform(self, X: Rows) -> Rows:
        if not sp.issparse(X) or self.centre.any() or self.offset.any():
            return self.formula(dense(X), np)
        return sp.csr_array((self.formula(X.data, np, X.indices), X.indices, X.indptr), shape=X.shape)


@dataclass(frozen=True)
class Normalizer:
    """Each row is divided by its norm: "l1", "l2" or "max"."""

    norm: str
    columns: Index | None = None

    def formula(self, X: Any, xp: Any) -> Any:
        if self.norm == "l2":
            norms = xp.sqrt(xp.sum(X * X, axis=1, keepdims=True))
        else:
            norms = (xp.sum if self.norm == "l1" else xp.max)(abs(X), axis=1, keepdims=True)
        return X / xp.where(norms < LEAST_NORM, 1.0, norms)

    def transform(self, X: Rows) -> Rows:
        if not sp.issparse(X):
            return self.formula(dense(X), np)
        rows = [self.formula(row[None], np)[0] for row in np.split(X.data, X.indptr[1:-1]) if len(row)]
        return sp.csr_array((np.concatenate([[], *rows]), X.indices, X.indptr), shape=X.shape)


def scaler_of(record: Record, width: int) -> Scaler | Normalizer:
    """Check the record of a fitted scaler, and return what it computes."""
    name = record["class"]
    parameters = record["parameters"]
    fitted = record["fitted"]

    def array(key: str, used: bool = True, otherwise: float = 0.0) -> Vector:
        if not used:
            return np.broadcast_to(otherwise, width)
        need_array(fitted[key], key, np.floating, width)
        return fitted[key].astype(np.float64)

    zeros = array("", used=False)
    match name:
        case "StandardScaler":
            return Scaler(array("mean_", parameters["with_mean"]), array("scale_", parameters["with_std"], 1), zeros)
        case "RobustScaler":
            centre = array("center_", parameters["with_centering"])
            return Scaler(centre, array("scale_", parameters["with_scaling"], 1), zeros)
        case "MaxAbsScaler":
            return Scaler(zeros, array("scale_"), zeros, (-1.0, 1.0) if parameters.get("clip") else None)
        case "MinMaxScaler":
            low, high = map(float, parameters["feature_range"])
            return Scaler(zeros, 1 / array("scale_"), array("min_"), (low, high) if parameters["clip"] else None)
    need(name == "Normalizer" and parameters["norm"] in ("l1", "l2", "max"), f"this release has no scaler {name}")
    return Normalizer(parameters["norm"])
